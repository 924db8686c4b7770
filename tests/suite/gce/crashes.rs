//! The address outlives the process, wherever that dies.

use std::{
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use tokio::sync::Notify;

use super::*;

/// Runs `Ensure` in a process that dies as it has sent its `count`th write. Says whether it did.
pub async fn dies_in(bed: &mut Bed, service: &Service, count: usize) -> bool {
    let (inner, left, death) =
        (bed.cloud.transport(), Arc::new(AtomicUsize::new(count)), Arc::new(Notify::new()));
    let tell = death.clone();
    let mortal = tower::service_fn(move |request: cloudgate_http::Request| {
        let (inner, left, tell) = (inner.clone(), left.clone(), tell.clone());
        async move {
            if left.load(Ordering::SeqCst) > 0 {
                let is_write = request.uri().query().is_some_and(|query| query.contains("requestId"));
                let is_last = is_write && left.fetch_sub(1, Ordering::SeqCst) == 1;
                let reply = cloudgate_http::send(&inner, request).await;
                if !is_last {
                    return reply;
                }
                tell.notify_one();
            }
            std::future::pending().await
        }
    });
    bed.restart_on(cloudgate_http::Client::new(mortal)).await;
    let has_died = tokio::select! {
        () = death.notified() => true,
        _ = bed.try_ensure(service) => false,
    };
    bed.restart().await;
    has_died
}

#[tokio::test(start_paused = true)]
async fn a_crash_after_any_write_loses_no_address_whether_the_edit_stays_or_is_undone() {
    for (annotations, is_undone) in [(&[][..], false), (&[], true), (&[INTERNAL], false), (&[INTERNAL], true)]
    {
        let before = service(1, &[80], annotations);
        let mut after =
            Service { client_ip_affinity: true, local_traffic_only: true, ..service(1, &[53], annotations) };
        after.ports[0].set_protocol(Protocol::Udp);
        for count in 1.. {
            let mut bed = Bed::start().await;
            let address = bed.ensure(&before).await;
            if !dies_in(&mut bed, &after, count).await {
                assert!(count > 8, "only {count} writes");
                break;
            }
            let last = if is_undone { &before } else { &after };
            assert_eq!(bed.ensure(last).await, address, "after write {count}");
            // What the dead process started has ended by now, and drift repair mends what it undid.
            tokio::time::sleep(Duration::from_secs(60)).await;
            assert_eq!(bed.ensure(last).await, address, "after write {count}");
            assert_eq!((bed.served_by(1), bed.cloud.all("addresses").len()), (bed.node_names(), 0));
            bed.delete(last).await;
            bed.assert_nothing_is_left();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_right_after_a_crash_leaves_nothing() {
    for annotations in [&[][..], &[INTERNAL]] {
        for count in 1.. {
            let (mut bed, web) = (Bed::start().await, service(1, &[80], annotations));
            let has_died = dies_in(&mut bed, &web, count).await;
            bed.delete(&web).await;
            bed.assert_nothing_is_left();
            if !has_died {
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_reservation_stays_while_a_dead_processs_rule_may_yet_fail() {
    let (mut bed, after) = (Bed::start().await, service(1, &[81], &[]));
    let address = bed.ensure(&service(1, &[80], &[])).await;
    // The record, the reservation, the trial with its proof of the firewall rule, and the old rule.
    assert!(dies_in(&mut bed, &after, 5).await);
    tokio::time::sleep(Duration::from_secs(60)).await;
    bed.cloud.inject("POST", "forwardingRules", Effect::FailOperation(503, "internalError"), 1);
    assert!(dies_in(&mut bed, &after, 1).await);
    assert_eq!(bed.rule(1)["portRange"], "81-81");
    assert_eq!(bed.ensure(&after).await, address);
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(bed.rule(1)["IPAddress"], address);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_its_user_has_reserved_since_is_found_again_by_the_status() {
    let mut bed = Bed::start().await;
    let address = bed.ensure(&service(1, &[80], &[])).await;
    bed.reserve("promoted", json!({"address": address}));
    let after = Service { ingress: vec![Ingress::at(&address)], ..service(1, &[81], &[]) };
    assert!(dies_in(&mut bed, &after, 4).await);
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(bed.cloud.get(&regional("forwardingRules", &name(1))), None);
    assert_eq!(bed.ensure(&after).await, address);
    bed.delete(&after).await;
    assert_eq!(bed.cloud.made(), [regional("addresses", "promoted")]);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_write_is_not_sent_after_its_service_was_deleted_through_another_replica() {
    for annotations in [&[][..], &[INTERNAL]] {
        let mut bed = Bed::start().await;
        let web = service(1, &[80], annotations);
        bed.cloud.inject(
            "POST",
            "",
            cloudgate_simulators::gce::Effect::Refuse(429, "rateLimitExceeded"),
            1000,
        );
        tokio::time::timeout(Duration::from_secs(21), bed.try_ensure(&web)).await.unwrap_err();
        // The first replica's task runs on.
        bed.restart().await;
        bed.delete(&web).await;
        bed.cloud.clear_faults();
        tokio::time::sleep(Duration::from_secs(600)).await;
        bed.assert_nothing_is_left();
    }
}
