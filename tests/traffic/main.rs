//! Real packets through the simulated clouds. `scripts/test traffic` and `scripts/test steady` run this.

mod arrivals;
mod bed;
mod compute_engine;
mod forwarding;
mod nodes;
mod packets;
mod services;
mod steady;

use std::{panic::AssertUnwindSafe, process::ExitCode, time::Instant};

use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};

use self::bed::{Bed, Cloud};

type Case<'a> = (&'static str, LocalBoxFuture<'a, ()>);

macro_rules! case {
    ($module:ident::$function:ident($($argument:expr)?)) => {
        (concat!(stringify!($module), "::", stringify!($function)), $module::$function($($argument)?).boxed_local())
    };
}

/// Runs cases at once, and returns whether all passed.
async fn run(cases: Vec<Case<'_>>) -> bool {
    let run_one = async |(name, case): Case<'_>| {
        let began = Instant::now();
        let passed = AssertUnwindSafe(case).catch_unwind().await.is_ok();
        println!("{} {name} in {:.0?}", if passed { "ok    " } else { "FAILED" }, began.elapsed());
        passed
    };
    !join_all(cases.into_iter().map(run_one)).await.contains(&false)
}

async fn data_plane() -> bool {
    run(vec![case!(forwarding::follows_each_cloud())]).await
}

async fn cluster(bed: &Bed) -> bool {
    let mut settings = vec![
        case!(services::policy_cluster_uses_every_node_and_pod(bed)),
        case!(services::policy_local_avoids_nodes_without_a_pod(bed)),
        case!(services::source_ranges_let_in_only_their_clients(bed)),
        case!(services::two_services_share_an_address(bed)),
        case!(services::udp_is_answered(bed)),
        case!(services::an_internal_address_is_for_the_network_only(bed)),
        case!(services::affinity_keeps_a_client_on_one_node(bed)),
        case!(services::a_deletion_closes_the_port(bed)),
    ];
    if bed.cloud == Cloud::Azure {
        settings.push(case!(services::azure_serves_without_a_floating_ip_and_with_ha_ports(bed)));
    }
    run(vec![case!(nodes::pods_reach_each_other_only_through_routes(bed))]).await
        && run(settings).await
        && run(vec![case!(nodes::an_excluded_node_gets_no_traffic(bed))]).await
        && run(vec![case!(nodes::losing_the_leaders_node_stops_nothing(bed))]).await
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let part = std::env::args().nth(1).unwrap_or_default();
    if part == "data-plane" {
        return ExitCode::from(u8::from(!data_plane().await));
    }
    let bed = Bed::start().await;
    let passed = match part.as_str() {
        "cluster" => cluster(&bed).await,
        "steady" => run(vec![case!(steady::no_connection_fails(&bed))]).await,
        _ => panic!("the argument must be data-plane, cluster or steady"),
    };
    if !passed {
        bed.show().await;
    }
    ExitCode::from(u8::from(!passed))
}
