//! The chart on real pods. `scripts/test cluster` runs this on the node of a new cluster.
//!
//! The cases share one cluster, in this order. Naming some as arguments runs only those and the ones they need.

mod access;
mod bed;
mod calls;
mod failures;
mod install;
mod metrics;
mod pods;
mod storage;
mod traces;
mod upgrade;

use std::{panic::AssertUnwindSafe, process::ExitCode, time::Instant};

use futures::{FutureExt, future::LocalBoxFuture};

use self::bed::Bed;

struct Case {
    name: &'static str,
    /// Whether later cases build on it.
    is_needed: bool,
    run: fn(&Bed) -> LocalBoxFuture<'_, ()>,
}

macro_rules! case {
    ($is_needed:expr, $module:ident::$function:ident) => {
        Case {
            name: concat!(stringify!($module), "::", stringify!($function)),
            is_needed: $is_needed,
            run: |bed| $module::$function(bed).boxed_local(),
        }
    };
}

const CASES: &[Case] = &[
    case!(false, install::hangs_without_the_bootstrap_pod),
    case!(true, install::brings_a_new_cluster_up),
    case!(false, access::the_roles_allow_the_work_and_little_more),
    case!(false, access::wrong_callers_are_refused),
    case!(false, traces::form_one_tree_across_three_processes),
    case!(false, traces::an_unreachable_collector_slows_nothing),
    case!(false, failures::losing_the_leader_or_a_gateway_loses_nothing),
    case!(true, upgrade::under_load_loses_nothing_and_keeps_the_certificates),
    case!(false, upgrade::a_deleted_certificate_is_renewed_without_a_restart),
    case!(false, storage::the_adapters_make_volumes),
    case!(false, failures::each_service_fails_alone),
    case!(false, metrics::prometheus_scrapes_every_pod),
    case!(true, install::uninstalling_changes_nothing_in_the_cloud),
    case!(true, install::read_only_from_a_host_path_writes_nothing),
    case!(false, metrics::the_rules_are_sound_and_every_named_metric_was_scraped),
    case!(false, install::the_simulator_value_gives_a_service_an_address),
];

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let wanted = Vec::from_iter(std::env::args().skip(1));
    if let Some(unknown) = wanted.iter().find(|part| !CASES.iter().any(|case| case.name.contains(*part))) {
        eprintln!("No case matches {unknown}. There are:");
        CASES.iter().for_each(|case| eprintln!("  {}", case.name));
        return ExitCode::from(2);
    }
    let is_wanted = |case: &Case| wanted.is_empty() || wanted.iter().any(|part| case.name.contains(part));
    let last = CASES.iter().rposition(is_wanted).unwrap();
    let (bed, mut failed) = (Bed::start().await, Vec::new());
    for case in CASES[..=last].iter().filter(|case| case.is_needed || is_wanted(case)) {
        let began = Instant::now();
        let passed = AssertUnwindSafe((case.run)(&bed)).catch_unwind().await.is_ok();
        println!("{} {} in {:.0?}", if passed { "ok    " } else { "FAILED" }, case.name, began.elapsed());
        if !passed {
            failed.push(case.name);
            bed.show_pods().await;
            if case.name.ends_with("brings_a_new_cluster_up") {
                break;
            }
        }
    }
    println!("{} failed {failed:?}", failed.len());
    ExitCode::from(u8::from(!failed.is_empty()))
}
