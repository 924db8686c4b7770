//! One set through both providers, and then through each takeover.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{
    cache::remembered,
    compare::{Exactness, Fact, Picture, lines},
    coverage,
    defects::{self, Evidence},
    provider::Provider,
    run::Run,
    safer,
    scenario::Scenario,
    seeds::{Judgement, Verdict},
    session::Outcome,
    setup::Setup,
    story::{brief, story},
};

/// cloudgate follows nodes and neighbours with no Event. It is taken to be done after this long without a request.
const QUIET: Duration = Duration::from_secs(3);
/// Once it has what stock has, this long.
const GLANCE: Duration = Duration::from_millis(200);
const SAME: &str = "same end state";
pub const UNCHANGED: &str = "same end state, and neither takeover changes anything";
pub const ONLY_SAFER: &str = "the same, except that stock undoes a deny rule which is safer on purpose";

fn judge(
    setup: &Setup,
    outcomes: [&Outcome; 2],
    sides: [&str; 2],
    exactness: Exactness,
    explain: impl Fn(&Fact, bool, &Evidence) -> Option<&'static str>,
) -> Judgement {
    let pictures = outcomes.map(|outcome| Picture::of(outcome, exactness));
    let evidence = Evidence { setup, objects: &outcomes[0].objects, stock: &pictures[0], ours: &pictures[1] };
    let mut judgement = Judgement::default();
    for side in 0..2 {
        let mut facts = pictures[side].beyond(&pictures[1 - side]);
        facts.retain(|fact| {
            explain(fact, side == 0, &evidence).map(|defect| judgement.allowed.insert(defect)).is_none()
        });
        judgement.problems.extend(lines(sides[side], &facts, &pictures[side]));
    }
    judgement.problems.sort();
    judgement
}

fn judge_ends(setup: &Setup, stock: &Outcome, ours: &Outcome) -> Judgement {
    judge(setup, [stock, ours], ["stock", "cloudgate"], Exactness::UpToAllocation, defects::in_end_state)
}

fn refusals(provider: &str, outcome: &Outcome, is_expected: impl Fn(&String) -> bool) -> Vec<String> {
    let alone = outcome.refusals.iter().filter(|(what, _)| !is_expected(what));
    alone.map(|(what, reason)| format!("only {provider} refuses {what}: {}", brief(reason))).collect()
}

/// cloudgate's run. If it does not come to what stock has, it gets the second look that stock got,
/// which its drift timer would give it within a minute. Only the writes of that look are returned.
async fn follow(scenario: &Scenario, struck: &BTreeSet<String>, stock: &Outcome) -> Outcome {
    let mut run = Run::play(&Provider::Cloudgate, scenario, struck).await;
    let is_alike = async |run: &Run| {
        let (mut is_equal, mut last_request) = (false, Instant::now());
        while last_request.elapsed() < if is_equal { GLANCE } else { QUIET } {
            if run.requests() > 0 {
                is_equal = judge_ends(&scenario.setup, stock, &run.outcome()).problems.is_empty();
                last_request = Instant::now();
            }
            sleep(GLANCE / 4).await;
        }
        is_equal
    };
    if is_alike(&run).await {
        return Outcome { writes: Vec::new(), ..run.finish().await };
    }
    run.settle().await;
    run.finish().await
}

/// What stock does to cloudgate's result.
#[derive(PartialEq)]
enum HandedBack {
    Unchanged,
    DenyWidened,
    Changed,
}

struct Set<'a> {
    scenario: &'a Scenario,
    stock: Provider,
    /// All that goes into a run, for the cache.
    input: (String, Picture),
    verdict: Verdict,
    /// The steps that stock is spared, with the reason why one provider or both refused them.
    struck: BTreeMap<String, String>,
    /// Those that cloudgate is spared too, since it would carry them out, or only Azure refused them.
    struck_for_both: BTreeSet<String>,
}

pub async fn check(binary: &Path, scenario: &Scenario) -> Verdict {
    let start = Outcome { resources: scenario.setup.cloud().resources(), ..Outcome::default() };
    let mut set = Set {
        scenario,
        stock: Provider::Stock(binary.into()),
        input: (format!("{scenario:?}"), Picture::of(&start, Exactness::Exact)),
        verdict: Verdict::default(),
        struck: BTreeMap::new(),
        struck_for_both: BTreeSet::new(),
    };
    let Some((stock, ours)) = set.play().await else {
        return Verdict {
            counts: [("sets that stock cannot get through".into(), 1)].into(),
            ..Verdict::default()
        };
    };
    set.compare(&stock, &ours);
    let is_kept = set.hand_to_cloudgate(&stock, &ours).await;
    let handed_back = set.hand_to_stock(&ours).await;
    let Set { mut verdict, mut struck, .. } = set;
    let is_kept = is_kept && verdict.problems.is_empty();
    verdict.count(UNCHANGED, (is_kept && handed_back == HandedBack::Unchanged).into());
    verdict.count(ONLY_SAFER, (is_kept && handed_back == HandedBack::DenyWidened).into());
    struck.extend(stock.refusals);
    verdict.used = coverage::used(scenario, |number| !struck.contains_key(&number.to_string()));
    if !verdict.problems.is_empty() {
        verdict.problems = vec![story(scenario, &struck, &verdict.problems)];
    }
    verdict
}

impl Set<'_> {
    /// Both end states. `None` if stock fails by a listed defect even without the steps that set it off.
    async fn play(&mut self) -> Option<(Outcome, Outcome)> {
        loop {
            let (stock, spared) = (self.play_stock().await?, &self.struck_for_both);
            let ours = remembered(
                &Provider::Cloudgate,
                (&self.input, spared),
                follow(self.scenario, spared, &stock),
            )
            .await;
            let mut fresh = ours.refusals.clone();
            fresh.retain(|step, _| !self.struck.contains_key(step));
            let (by_both, mut by_ours): (BTreeMap<_, _>, _) =
                fresh.into_iter().partition(|(step, _)| stock.refusals.contains_key(step));
            by_ours.retain(|_, reason| defects::protection(reason).is_some());
            if !by_ours.is_empty() {
                for why in by_ours.values().filter_map(|reason| defects::protection(reason)) {
                    self.verdict.count(&format!("struck steps: {why}"), 1);
                }
                self.struck.extend(by_ours);
            } else if !by_both.is_empty()
                && !judge_ends(&self.scenario.setup, &stock, &ours).problems.is_empty()
            {
                self.verdict.count(&format!("struck steps: {}", defects::HALF_DONE), by_both.len());
                let by_azure = by_both.iter().filter(|(_, reason)| reason.starts_with("write "));
                self.struck_for_both.extend(by_azure.map(|(step, _)| step.clone()));
                self.struck.extend(by_both);
            } else {
                return Some((stock, ours));
            }
        }
    }

    async fn play_stock(&mut self) -> Option<Outcome> {
        loop {
            let struck = self.struck.keys().cloned().collect();
            let stock = remembered(&self.stock, (&self.input, &struck), async {
                let mut run = Run::play(&self.stock, self.scenario, &struck).await;
                run.settle().await;
                run.finish().await
            });
            let stock = stock.await;
            let failures = stock
                .refusals
                .iter()
                .filter_map(|(what, reason)| Some((what, reason, defects::failure(reason)?)));
            let failures: Vec<_> = failures.collect();
            // Later failures may only follow from the first.
            let first =
                failures.iter().filter_map(|failure| Some((failure.0.parse::<usize>().ok()?, failure))).min();
            match first {
                Some((_, &(step, reason, defect))) if !struck.contains(step) => {
                    self.verdict.count(&format!("struck steps: {defect}"), 1);
                    self.struck.insert(step.clone(), reason.clone());
                    self.struck_for_both.insert(step.clone());
                }
                None if defects::has_mixed_up_frontends(&stock.objects) => return None,
                _ => return failures.is_empty().then_some(stock),
            }
        }
    }

    fn compare(&mut self, stock: &Outcome, ours: &Outcome) {
        let Judgement { problems, allowed } = judge_ends(&self.scenario.setup, stock, ours);
        let by_stock = refusals("stock", stock, |step| ours.refusals.contains_key(step));
        let by_ours = refusals("cloudgate", ours, |step| {
            stock.refusals.contains_key(step) || self.struck.contains_key(step)
        });
        self.verdict.count(
            "same end state only after a second look",
            (problems.is_empty() && !ours.writes.is_empty()).into(),
        );
        let by_both = ours.refusals.values().filter(|reason| defects::protection(reason).is_none());
        self.verdict.count("steps that both refuse", by_both.count());
        self.verdict.count(
            "same end state with no allowance",
            (problems.is_empty() && allowed.is_empty() && self.struck.is_empty()).into(),
        );
        self.verdict.conclude(SAME, Judgement { problems: [by_stock, by_ours, problems].concat(), allowed });
    }

    /// Whether cloudgate neither writes nor changes a status. It must keep stock's leftovers. It may mend what
    /// a listed defect broke, but only to what its own run ended with.
    async fn hand_to_cloudgate(&mut self, stock: &Outcome, ours: &Outcome) -> bool {
        let input = (&self.input, Picture::of(stock, Exactness::Exact));
        let taken = remembered(
            &Provider::Cloudgate,
            input,
            Run::take_over(&Provider::Cloudgate, &self.scenario.setup, stock),
        )
        .await;
        let mut judgement = judge(
            &self.scenario.setup,
            [stock, &taken],
            ["before", "after"],
            Exactness::Exact,
            defects::in_our_takeover,
        );
        let [before, after, goal] =
            [stock, &taken, ours].map(|outcome| Picture::of(outcome, Exactness::UpToAllocation));
        let (surplus, lacking) = (before.beyond(&goal), goal.beyond(&before));
        let mut lost = before.beyond(&after);
        lost.retain(|fact| {
            !surplus.iter().any(|known| known == fact || known.field.is_empty() && known.path == fact.path)
        });
        let gained = Vec::from_iter(after.beyond(&before).into_iter().filter(|fact| !lacking.contains(fact)));
        if judgement.problems.is_empty() {
            judgement.problems = [lines("before", &lost, &before), lines("after", &gained, &after)].concat();
        }
        // A deletion that Azure refused for stock is tried again.
        let is_deleting =
            stock.objects.iter().any(|object| object["metadata"]["deletionTimestamp"].is_string());
        if judgement.problems.is_empty() && judgement.allowed.is_empty() && !is_deleting {
            judgement.problems.extend(taken.writes.iter().map(|write| format!("needless {}", brief(write))));
        }
        judgement.problems.extend(refusals("cloudgate", &taken, |_| false));
        let is_unchanged = taken.writes.is_empty() && judgement.allowed.is_empty();
        self.verdict.count("cloudgate takes over with no write", is_unchanged.into());
        self.verdict.conclude("cloudgate takes over", judgement);
        is_unchanged
    }

    /// No leftover is allowed for here, so whatever stock needs and cloudgate
    /// lacks shows as a change.
    async fn hand_to_stock(&mut self, ours: &Outcome) -> HandedBack {
        let before = Picture::of(ours, Exactness::Exact);
        let taken = remembered(
            &self.stock,
            (&self.input, &before),
            Run::take_over(&self.stock, &self.scenario.setup, ours),
        )
        .await;
        let mut judgement = judge(
            &self.scenario.setup,
            [&taken, ours],
            ["after", "before"],
            Exactness::Exact,
            defects::in_stocks_takeover,
        );
        judgement.allowed.extend(taken.refusals.values().filter_map(|reason| defects::failure(reason)));
        judgement.problems.extend(refusals("stock", &taken, |service| {
            defects::failure(&taken.refusals[service]).is_some()
        }));
        let is_unchanged = taken.refusals.is_empty() && before == Picture::of(&taken, Exactness::Exact);
        self.verdict.count("stock takes over with no change", is_unchanged.into());
        let on_purpose = BTreeSet::from([safer::DENIES_OWN_PORTS, safer::DENIES_WHERE_IT_ARRIVES]);
        let is_only_deny = !judgement.allowed.is_empty() && judgement.allowed.is_subset(&on_purpose);
        self.verdict.conclude("stock takes over", judgement);
        match (is_unchanged, is_only_deny) {
            (true, _) => HandedBack::Unchanged,
            (_, true) => HandedBack::DenyWidened,
            _ => HandedBack::Changed,
        }
    }
}
