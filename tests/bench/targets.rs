//! Holds the stored figures against the targets.

use crate::{
    provider::{CLOUDGATE, PROCESSES, STOCK},
    results::{Cost, Results},
    scale::{FULL, STEPS, TENTH},
    services::{BY_INTERFACE, MANY, NODE_ADDED, NODES_JOIN, ONE_MORE, REAL_TIMES, RESTART, case},
};

const TIMES_AS_FAST: f64 = 100.0;
const MAX_SHARED_WRITES: f64 = 10.0;
const MAX_SECONDS_TO_POOL: f64 = 3.0;
const MAX_MEBIBYTES_AT_SCALE: f64 = 500.0;

/// A figure and the most that it may be. A case that has never run has none, and misses its target.
struct Target {
    what: String,
    figure: Option<f64>,
    most: Option<f64>,
}

type Measure = (&'static str, fn(Cost) -> f64);

const SECONDS: Measure = ("seconds", |cost| cost.seconds);
const MEMORY: Measure = ("MiB", |cost| cost.mebibytes);
const CALLS: Measure = ("ARM calls", |cost| (cost.reads + cost.writes) as f64);
const WRITES: Measure = ("writes", |cost| cost.writes as f64);
const THROTTLED: Measure = ("429s", |cost| cost.throttled as f64);
const SHARED_WRITES: Measure =
    ("writes to one shared resource", |cost| cost.balancer_writes.max(cost.security_writes) as f64);

fn all(results: &Results) -> Vec<Target> {
    let mut targets = Vec::new();
    let mut hold = |case: &str, provider: &str, (unit, measure): Measure, most: Option<f64>| {
        let figure = results.of(case, provider).map(measure);
        targets.push(Target { what: format!("{case} ({provider}): {unit}"), figure, most });
    };
    let stock =
        |case: &str, (_, measure): Measure, share: f64| Some(measure(results.of(case, STOCK)?) * share);
    for action in ["create", "delete"] {
        let one = case(action, 1, "");
        hold(&one, CLOUDGATE, SECONDS, stock(&one, SECONDS, 1.0));
        for (variant, provider) in [("", CLOUDGATE), (BY_INTERFACE, CLOUDGATE), ("", PROCESSES)] {
            let many = case(action, MANY, variant);
            hold(&many, provider, SECONDS, stock(&many, SECONDS, 1.0 / TIMES_AS_FAST));
            hold(&many, provider, THROTTLED, Some(0.0));
            hold(&many, provider, SHARED_WRITES, Some(MAX_SHARED_WRITES));
        }
        hold(&case(action, MANY, REAL_TIMES), CLOUDGATE, SHARED_WRITES, Some(MAX_SHARED_WRITES));
        hold(&case(action, MANY, REAL_TIMES), CLOUDGATE, THROTTLED, Some(0.0));
        for (count, variant) in [(1, ""), (20, ""), (MANY, ""), (MANY, BY_INTERFACE)] {
            let case = case(action, count, variant);
            hold(&case, CLOUDGATE, MEMORY, stock(&case, MEMORY, 0.5));
        }
    }
    hold(NODE_ADDED, CLOUDGATE, SECONDS, Some(MAX_SECONDS_TO_POOL));
    hold(NODE_ADDED, CLOUDGATE, WRITES, Some(1.0));
    hold(RESTART, CLOUDGATE, WRITES, Some(0.0));
    hold(ONE_MORE, CLOUDGATE, SECONDS, stock(&case("create", 1, ""), SECONDS, 1.0));
    for case in [NODE_ADDED, NODES_JOIN, RESTART] {
        hold(case, CLOUDGATE, MEMORY, stock(case, MEMORY, 0.5));
    }
    let growth = (FULL.services / TENTH.services) as f64;
    for step in STEPS {
        for measure in [SECONDS, MEMORY, CALLS] {
            let at_a_tenth = results.of(&TENTH.case(step), PROCESSES).map(measure.1);
            hold(&FULL.case(step), PROCESSES, measure, at_a_tenth.map(|figure| figure * growth));
        }
        hold(&FULL.case(step), PROCESSES, MEMORY, Some(MAX_MEBIBYTES_AT_SCALE));
    }
    targets
}

/// Prints the targets that are missed, and returns whether there is none.
pub fn are_met(results: &Results) -> bool {
    let (targets, mut missed) = (all(results), 0);
    for Target { what, figure, most } in &targets {
        match figure.zip(*most) {
            Some((figure, most)) if figure <= most => continue,
            Some((figure, most)) => println!("MISSED {what}: {figure:.2}, and the target is {most:.2}"),
            None => println!("MISSED {what}: not measured"),
        }
        missed += 1;
    }
    println!("{} of {} targets for these figures are met.", targets.len() - missed, targets.len());
    missed == 0
}
