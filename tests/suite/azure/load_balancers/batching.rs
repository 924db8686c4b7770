//! Group commit under refusals, conflicts and late requests.

use std::{sync::Arc, time::Duration};

use cloudgate_simulators::azure::{Effect, Fault, Overlap};
use futures::{StreamExt, future::join_all};
use tokio::time::{sleep, timeout};

use super::*;

const GROUP_PATH: &str = "networkSecurityGroups/cluster-nsg";

fn count(writes: &[Record], kind: &str) -> usize {
    writes.iter().filter(|write| write.writes(kind)).count()
}

async fn ensure_all(bed: &Bed, services: &[Service]) -> Vec<Result<String, Failure>> {
    join_all(services.iter().map(|service| bed.ensure(service))).await
}

fn failed(results: &[Result<String, Failure>]) -> Vec<usize> {
    results.iter().enumerate().filter(|(_, result)| result.is_err()).map(|(index, _)| index).collect()
}

fn plain(numbers: std::ops::Range<i32>) -> Vec<Service> {
    numbers.map(|number| service(number, &[80], &[])).collect()
}

#[tokio::test(start_paused = true)]
async fn f01_a_new_service_does_not_queue_behind_the_check_of_the_others() {
    let bed =
        Bed::with(Settings { write_time: Duration::from_secs(2), ..Settings::default() }, json!({})).await;
    let services = plain(0..201);
    assert_eq!(failed(&ensure_all(&bed, &services[..200]).await), [0; 0]);
    bed.writes();
    // This is simulated time, so it is the same on any machine.
    let restarted = bed.restarted().await;
    let results = timeout(Duration::from_secs(6), ensure_all(&restarted, &services)).await.unwrap();
    assert_eq!((failed(&results).len(), bed.writes().len()), (0, 3));
}

#[tokio::test(start_paused = true)]
async fn f02_a_culprit_is_kept_out_until_its_back_off_ends_or_it_changes() {
    let bed = Bed::new().await;
    add_address(&bed.simulator, GROUP, "basic", "203.0.113.1", "Basic", json!({}));
    let mut services = plain(0..10);
    services[4] = service(4, &[80], &[("azure-pip-name", "basic")]);
    assert_eq!(failed(&ensure_all(&bed, &services).await), [4]);

    let mut waits = Vec::new();
    for _ in 0..3 {
        sleep(Duration::from_secs(waits.last().copied().unwrap_or(5))).await;
        let failure = bed.ensure(&services[4]).await.unwrap_err();
        assert_eq!(failure.detail().cloud_code, "PublicIPAndLBSkuDoNotMatch");
        waits.push(failure.wait().as_secs());
        bed.writes();
        assert!(bed.ensure(&services[4]).await.is_err() && bed.writes().is_empty());
    }
    assert_eq!(waits, [10, 20, 40]);
    bed.ensure(&service(4, &[80], &[])).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_culprit_that_arm_does_not_name_is_found_by_halving() {
    // The entry itself: a mere mention could be a read-only back reference, which ARM ignores.
    let frontend = format!(r#""name":"{}""#, prefix(11));
    let faults = [
        Fault::on("PUT", "networkSecurityGroups", Effect::refuse(403, "RequestDisallowedByPolicy"))
            .with_body("\"8011\""),
        Fault::on("PUT", "loadBalancers", Effect::refuse(400, "Odd")).with_body(&frontend),
        Fault::on("PUT", "loadBalancers", Effect::FailOperation { code: "Odd".into() }).with_body(&frontend),
        Fault::on("PUT", "networkSecurityGroups", Effect::FailOperation { code: "Odd".into() })
            .with_body("\"8011\""),
        Fault::on("PUT", "networkSecurityGroups", Effect::refuse(400, "Odd")).with_body("\"8011\""),
    ];
    for fault in faults {
        let bed = Bed::new().await;
        bed.simulator.inject(fault);
        let services: Vec<_> = (0..16).map(|number| service(number, &[8000 + number], &[])).collect();
        assert_eq!(failed(&ensure_all(&bed, &services).await), [11]);
        // What a failed operation left on the load balancer must not spoil later writes.
        sleep(Duration::from_secs(5)).await;
        assert!(bed.ensure(&services[11]).await.is_err());
        bed.ensure(&service(16, &[80], &[])).await.unwrap();
        bed.delete(&services[11]).await.unwrap();
        assert_eq!((bed.state().served().len(), bed.state().security().len()), (16, 16));
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_fails_after_it_was_accepted_is_taken_back() {
    let bed = Bed::new().await;
    let address = bed.ensure(&service(1, &[80], &[])).await.unwrap();
    bed.simulator.inject(
        Fault::on("PUT", "loadBalancers", Effect::FailOperation { code: "Odd".into() }).with_body("TCP-666"),
    );
    assert!(bed.ensure(&service(1, &[666], &[])).await.is_err());
    let other = bed.ensure(&service(2, &[80], &[])).await.unwrap();
    assert_eq!(bed.state().served(), set([format!("Tcp {address}:80"), format!("Tcp {other}:80")]));
}

#[tokio::test(start_paused = true)]
async fn at_a_quota_those_that_fit_are_served() {
    let bed = Bed::with(Settings { max_frontends: 7, ..Settings::default() }, json!({})).await;
    let failures: Vec<_> =
        ensure_all(&bed, &plain(0..10)).await.into_iter().filter_map(Result::err).collect();
    assert_eq!(
        failures.iter().map(|failure| failure.detail().reason.as_str()).collect::<Vec<_>>(),
        ["QuotaExceeded"; 3]
    );
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_the_whole_write_is_not_bisected() {
    let bed = Bed::new().await;
    bed.simulator.inject(Fault::on("PUT", "loadBalancers", Effect::refuse(403, "AuthorizationFailed")));
    let services: Vec<_> = (0..16).map(|number| service(number, &[80], &[INTERNAL])).collect();
    assert_eq!(failed(&ensure_all(&bed, &services).await).len(), 16);
    assert!(bed.writes().len() <= 2);
}

#[tokio::test(start_paused = true)]
async fn f08_a_stale_write_is_refused_and_foreign_rules_keep_every_field() {
    let rule = |name: &str, priority: i32| {
        let groups = |name| json!([{"id": network_id(GROUP, &format!("applicationSecurityGroups/{name}"))}]);
        json!({"name": name, "properties": {
            "priority": priority, "access": "Allow", "direction": "Inbound", "protocol": "TCP",
                "futureField": {"a": [1, null]},
            "sourcePortRange": "*", "destinationPortRange": "5432", "description": "ours",
            "sourceApplicationSecurityGroups": groups("web"), "destinationApplicationSecurityGroups": groups("db"),
        }})
    };
    let (bed, web) = (Bed::new().await, service(1, &[80], &[]));
    tamper(&bed.simulator, GROUP_PATH, |group| push(group, "securityRules", rule("web-to-db", 600)));
    let meanwhile = move |simulator: &Simulator| {
        tamper(simulator, GROUP_PATH, |group| push(group, "securityRules", rule("late", 500)))
    };
    bed.simulator.inject(Fault::on("PUT", GROUP_PATH, Effect::Before(Arc::new(meanwhile))).times(1));
    let assert_intact = |total| {
        let rules = bed.get(GROUP_PATH)["properties"]["securityRules"].clone();
        assert_eq!(rules.as_array().unwrap().len(), total);
        for (index, original) in [rule("web-to-db", 600), rule("late", 500)].iter().enumerate() {
            original["properties"]
                .as_object()
                .unwrap()
                .iter()
                .for_each(|(key, value)| assert_eq!(&rules[index]["properties"][key], value));
        }
        rules
    };
    bed.ensure(&web).await.unwrap();
    let statuses: Vec<u16> = bed
        .writes()
        .iter()
        .filter(|write| write.writes("networkSecurityGroups"))
        .map(|write| write.status)
        .collect();
    assert_eq!(statuses, [412, 200]);
    assert_eq!(assert_intact(3)[2]["properties"]["priority"], 501);
    bed.delete(&web).await.unwrap();
    assert_intact(2);
}

#[tokio::test(start_paused = true)]
async fn two_replicas_at_once_lose_nothing() {
    for overlap in [Overlap::RefuseNewer, Overlap::RefuseNewerAsBusy, Overlap::CancelOlder] {
        let first = Bed::with(Settings { overlap, ..Settings::default() }, json!({})).await;
        let (second, services) = (first.restarted().await, plain(0..20));
        let (ours, theirs) =
            tokio::join!(ensure_all(&first, &services[..10]), ensure_all(&second, &services[10..]));
        assert_eq!(failed(&[ours, theirs].concat()), [0; 0]);
        assert_eq!((first.state().served().len(), first.state().security().len()), (20, 20));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_to_any_write_makes_nothing_twice() {
    for path in ["publicIPAddresses", "loadBalancers", "backendAddressPools", "networkSecurityGroups"] {
        let (bed, web) = (Bed::new().await, service(1, &[80], &[]));
        bed.simulator.inject(Fault::on("PUT", path, Effect::LoseReply).times(1));
        assert_eq!(bed.ensure(&web).await.unwrap(), "198.18.0.10");
        bed.simulator.inject(Fault::on("DELETE", path, Effect::LoseReply).times(1));
        bed.delete(&web).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_at_any_moment_of_a_creation_leaves_nothing_and_no_late_ensure_undoes_it() {
    let (web, order) = (service(1, &[80], &[]), |sequence| Some(Order { epoch: 1, sequence }));
    let early = EnsureRequest { order: order(1), ..Bed::request(&web, &[]) };
    for tenths in 0..36 {
        let bed = Bed::new().await;
        let _ = timeout(Duration::from_millis(100) * tenths, bed.send(early.clone())).await;
        bed.delete_among(&web, &[], order(2)).await.unwrap();
        assert_eq!(bed.send(early.clone()).await.unwrap_err().detail().reason, "Superseded");
        sleep(Duration::from_secs(10)).await;
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_deposed_leader_starts_no_further_write() {
    let bed = Bed::new().await;
    let old = EnsureRequest {
        order: Some(Order { epoch: 1, sequence: 1 }),
        ..Bed::request(&service(1, &[80], &[]), &[])
    };
    let fence = async {
        sleep(Duration::from_millis(500)).await;
        bed.api.fence(Request::new(FenceRequest { epoch: 2, ..Default::default() })).await.unwrap();
    };
    assert!(tokio::join!(bed.send(old.clone()), fence).0.is_err());
    assert_eq!(bed.send(old).await.unwrap_err().detail().reason, "StaleLeader");
    let writes = bed.writes();
    assert_eq!((writes.len(), count(&writes, "publicIPAddresses")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_fence_for_one_service_ends_after_its_write_and_spares_the_others() {
    let bed = Bed::new().await;
    let request = |number| EnsureRequest {
        order: Some(Order { epoch: 1, sequence: 1 }),
        ..Bed::request(&service(number, &[80], &[]), &[])
    };
    let fence = async {
        sleep(Duration::from_millis(500)).await;
        let fence = FenceRequest { epoch: 1, service_uid: service(1, &[], &[]).uid, sequence: 2 };
        bed.api.fence(Request::new(fence)).await.unwrap();
        bed.get(&format!("publicIPAddresses/prod-{}", prefix(1)))["properties"]["provisioningState"].clone()
    };
    let (stopped, other, state) = tokio::join!(bed.send(request(1)), bed.send(request(2)), fence);
    assert!(stopped.is_err() && other.is_ok() && state == "Succeeded");
    assert!(bed.send(request(1)).await.is_err());
    assert_eq!(bed.names("frontendIPConfigurations"), set([prefix(2)]));
}

#[tokio::test(start_paused = true)]
async fn many_services_get_their_own_results_and_news_of_throttling() {
    let bed = Bed::new().await;
    let throttle = Effect::Refuse { status: 429, code: "TooManyRequests".into(), retry_after: Some(90) };
    bed.simulator.inject(Fault::on("PUT", "publicIPAddresses", throttle).times(1));
    let services = [service(1, &[80], &[]), service(2, &[], &[])];
    let items = services.map(|service| EnsureItem { service: Some(service), ..Default::default() }).into();
    let request =
        EnsureManyRequest { cluster: cluster(), items, nodes: Some(nodes(0..3)), ..Default::default() };
    let replies: Vec<_> = bed
        .api
        .ensure_many(Request::new(request))
        .await
        .unwrap()
        .into_inner()
        .map(Result::unwrap)
        .collect()
        .await;
    assert_eq!(
        replies.iter().map(|reply| (reply.index, reply.error.is_some())).collect::<Vec<_>>(),
        [(Some(1), true), (None, false), (Some(0), false)]
    );
    assert_eq!(
        replies[1].delay.as_ref().unwrap().message,
        "Microsoft.Network throttled writes for 90 s (TooManyRequests)"
    );
}

#[tokio::test(start_paused = true)]
async fn five_hundred_services_stay_inside_the_rate_limits() {
    let bed = Bed::with(
        Settings { max_rules_per_interface: 500, ..Settings::default() },
        json!({"cloudgateLimits": {"rulesPerInterface": 500}}),
    )
    .await;
    assert_eq!(failed(&ensure_all(&bed, &plain(0..500)).await), [0; 0]);
    let records = bed.simulator.take_records();
    assert_eq!(records.iter().filter(|record| record.status == 429).count(), 0);
    assert_eq!(bed.state().served().len(), 500);
}

#[tokio::test(start_paused = true)]
async fn a_fault_of_the_whole_resource_costs_a_bounded_number_of_writes_and_stops_no_deletion() {
    let (bed, old) = (Bed::new().await, service(200, &[81], &[INTERNAL]));
    bed.ensure(&old).await.unwrap();
    bed.writes();
    bed.simulator.inject(Fault::on("PUT", "loadBalancers", Effect::refuse(400, "Odd")).with_body("TCP-80"));
    let services: Vec<_> = (0..100).map(|number| service(number, &[80], &[INTERNAL])).collect();
    let (results, deleted) = tokio::join!(ensure_all(&bed, &services), bed.delete(&old));
    assert!(failed(&results).len() == 100 && deleted.is_ok());
    assert!(bed.writes().len() <= 52);
}
