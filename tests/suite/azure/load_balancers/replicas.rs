//! A replica that is out of reach, while another takes its Services over.

use std::time::Duration;

use cloudgate_simulators::azure::{Effect, Fault};
use tokio::time::{sleep, timeout};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_throttled_write_is_not_sent_after_its_service_was_deleted_through_another_replica() {
    let ranges = ("azure-allowed-ip-ranges", "203.0.113.0/24");
    for (annotations, throttled) in [
        (&[][..], "publicIPAddresses"),
        (&[], "networkSecurityGroups"),
        (&[INTERNAL], "loadBalancers"),
        (&[INTERNAL, ranges], "networkSecurityGroups"),
    ] {
        let cut_off = Bed::new().await;
        let web = service(1, &[80], annotations);
        let throttle = Effect::Throttle { cause: "ToTooManyCalls".into(), seconds: 300 };
        cut_off.simulator.inject(Fault::on("PUT", throttled, throttle).times(1));
        timeout(Duration::from_secs(20), cut_off.ensure(&web)).await.unwrap_err();
        cut_off.restarted().await.delete(&web).await.unwrap();
        sleep(Duration::from_secs(600)).await;
        cut_off.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn the_other_services_of_a_withdrawn_write_are_served() {
    let bed = Bed::new().await;
    let throttle = Effect::Throttle { cause: "ToTooManyCalls".into(), seconds: 300 };
    bed.simulator.inject(Fault::on("PUT", "loadBalancers", throttle).times(1));
    let [left, kept] = [1, 2].map(|number| service(number, &[80], &[INTERNAL]));
    let (leaving, staying) =
        tokio::join!(timeout(Duration::from_secs(20), bed.ensure(&left)), bed.ensure(&kept));
    assert!(leaving.is_err() && staying.is_ok(), "{staying:?}");
    assert_eq!(bed.names("frontendIPConfigurations"), set([prefix(2)]));
}
