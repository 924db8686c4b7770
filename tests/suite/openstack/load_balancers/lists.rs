//! Lists that lag or come back empty.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::sleep;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);
/// Every service, Octavia alone, and Neutron alone.
const TARGETS: [&str; 3] = ["", "/load-balancer", "/network"];

fn habits() -> impl Iterator<Item = Fault> {
    let effects = [Effect::EmptyList, Effect::LaggingList(MINUTE)];
    effects.into_iter().flat_map(|effect| TARGETS.map(|target| Fault::on("GET", target, effect.clone())))
}

/// Retries as the controller does. The lists are whole again after a minute.
async fn despite<T>(bed: &Bed, fault: &Fault, attempt: impl AsyncFn() -> Result<T, Failure>) -> T {
    bed.simulator.inject(fault.clone());
    for _ in 0..6 {
        if let Ok(ended) = attempt().await {
            bed.simulator.clear_faults();
            return ended;
        }
        sleep(MINUTE / 6).await;
    }
    bed.simulator.clear_faults();
    attempt().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_service_is_made_once_and_deleted_whole() {
    let reference = Bed::new(GROUPS);
    reference.serve(service(1, &[80], &[MONITOR])).await;
    for fault in habits() {
        let bed = Bed::new(GROUPS);
        sleep(MINUTE).await;
        let mut web = service(1, &[80], &[MONITOR]);
        let outcome = despite(&bed, &fault, async || bed.ensure(&web).await).await;
        assert_eq!((bed.census(), bed.served()), (reference.census(), reference.served()));
        web.annotations.extend(outcome.set_annotations);
        web.ingress = outcome.ingress;
        despite(&bed, &fault, async || bed.delete(&web).await).await;
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn with_empty_lists_a_new_process_overwrites_nothing_and_leaks_nothing() {
    for target in TARGETS {
        // Without its annotations, the Service is as a crash before their write has left it.
        for is_recorded in [true, false] {
            let first = Bed::new(GROUPS);
            let new = service(1, &[80], &[MONITOR]);
            let served = first.serve(new.clone()).await;
            let web = if is_recorded { &served } else { &new };
            let fault = Fault::on("GET", target, Effect::EmptyList);
            let bed = first.restarted(GROUPS);
            bed.writes();
            let outcome = despite(&bed, &fault, async || bed.ensure(web).await).await;
            assert_eq!((outcome.ingress, bed.writes()), (served.ingress.clone(), vec![]), "{target}");
            let bed = first.restarted(GROUPS);
            despite(&bed, &fault, async || bed.delete(web).await).await;
            bed.assert_nothing_is_left();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_takes_effect_and_a_sharer_is_spared() {
    for fault in habits() {
        let bed = Bed::new("");
        sleep(MINUTE).await;
        let web = bed.serve(service(1, &[80], &[])).await;
        let guest = bed.serve(service(2, &[81], &[(ID, id_of(&web))])).await;
        let lone = bed.serve(service(3, &[82], &[])).await;
        let inner = annotated(lone, &[INTERNAL]);
        despite(&bed, &fault, async || bed.ensure(&inner).await).await;
        assert_eq!(bed.only("floatingips")["floating_ip_address"], guest.ingress[0].ip);
        despite(&bed, &fault, async || bed.delete(&web).await).await;
        let ports = Vec::from_iter(bed.served().iter().map(|line| line[..6].to_owned()));
        assert_eq!(ports, ["TCP 81", "TCP 82"]);
        bed.assert_settled(&[&guest]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_served_and_deleted_while_lists_lag() {
    let bed = Bed::new("");
    sleep(MINUTE).await;
    bed.simulator.inject(Fault::on("GET", "", Effect::LaggingList(MINUTE)));
    let all = join_all((1..=10).map(|number| bed.serve(service(number, &[80], &[])))).await;
    assert_eq!(bed.census()[..5], [10, 10, 10, 0, 10]);
    for ended in join_all(all.iter().map(|service| bed.delete(service))).await {
        ended.unwrap();
    }
    bed.assert_nothing_is_left();
}
