//! A write that ARM accepts and then fails for a part of it, which stays in the resource.

use std::sync::Arc;

use super::*;

const TIMEOUT: (&str, &str) = ("azure-load-balancer-tcp-idle-timeout", "77");

async fn three_services(bed: &Bed) -> Vec<Service> {
    let mut served = Vec::new();
    for number in 1..=3 {
        served.push(serve(bed, &service(number, &[80], &[])).await);
    }
    served
}

fn with_bad_port(bed: &Bed, served: &Service) -> Service {
    bed.simulator.inject(Fault::on("PUT", "loadBalancers", fails_later()).with_body("TCP-666"));
    Service { ports: service(1, &[80, 666], &[]).ports, ..served.clone() }
}

/// A new process, after one that died with the load balancer `Failed`.
async fn killed_while_failed(bed: &Bed, edited: &Service) -> Bed {
    let mut bed = bed.restarted().await;
    for writes in 1..10 {
        bed = killed_after(&bed, writes, edited).await.unwrap();
        if bed.get("loadBalancers/prod")["properties"]["provisioningState"] == "Failed" {
            return bed;
        }
    }
    panic!("the write never failed")
}

async fn assert_others_go_on(bed: &Bed, other: &Service, served_before: &BTreeSet<String>) {
    serve(bed, &annotated(other, &[OFFICE])).await;
    assert!(!bed.state().security().contains(&format!("Allow Tcp Internet>{}:80", address(other))));
    assert_eq!(bed.state().served(), *served_before);
    serve(bed, &service(4, &[80], &[])).await;
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_the_rule_that_spoils_a_load_balancer_is_found_and_the_others_go_on() {
    let bed = Bed::new().await;
    let served = three_services(&bed).await;
    let before = bed.state().served();
    let culprit = with_bad_port(&bed, &served[0]);
    let bed = killed_while_failed(&bed, &culprit).await;
    assert_others_go_on(&bed, &served[1], &before).await;
    bed.ensure(&culprit).await.unwrap_err();
    assert!(bed.state().served().is_superset(&before));
}

#[tokio::test(start_paused = true)]
async fn a_write_is_taken_back_after_an_outage_of_arm() {
    let bed = Bed::new().await;
    let served = three_services(&bed).await;
    let before = bed.state().served();
    let culprit = with_bad_port(&bed, &served[0]);
    let outage = |simulator: &Simulator| {
        simulator
            .inject(Fault::on("GET", "loadBalancers", Effect::refuse(503, "ServiceUnavailable")).times(4));
    };
    bed.simulator.inject(Fault::on("GET", "/operations/", Effect::Before(Arc::new(outage))).times(1));
    bed.ensure(&culprit).await.unwrap_err();
    sleep(Duration::from_secs(30)).await;
    assert_others_go_on(&bed, &served[1], &before).await;
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_a_setting_that_spoils_a_load_balancer_costs_its_service_no_traffic() {
    let bed = Bed::new().await;
    let served = three_services(&bed).await;
    let before = bed.state().served();
    bed.simulator
        .inject(Fault::on("PUT", "loadBalancers", fails_later()).with_body(r#""idleTimeoutInMinutes":77"#));
    let bed = killed_while_failed(&bed, &annotated(&served[0], &[TIMEOUT])).await;
    assert_others_go_on(&bed, &served[1], &before).await;
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_an_address_that_spoils_a_load_balancer_gives_way_to_the_published_one() {
    let bed = Bed::new().await;
    add_users_address(&bed, "cursed", "203.0.113.10");
    let served = three_services(&bed).await;
    let before = traffic(&bed);
    bed.simulator.inject(Fault::on("PUT", "loadBalancers", fails_later()).with_body("/cursed"));
    let culprit = annotated(&served[0], &[(PIP_NAME, "cursed")]);
    let bed = killed_while_failed(&bed, &culprit).await;
    bed.ensure(&culprit).await.unwrap_err();
    assert_eq!(traffic(&bed), before);
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_that_fails_every_write_loses_no_rule() {
    let bed = Bed::new().await;
    three_services(&bed).await;
    let before = bed.state().served();
    bed.simulator.inject(Fault::on("PUT", "loadBalancers", fails_later()));
    bed.ensure(&service(4, &[80], &[])).await.unwrap_err();
    assert_eq!(bed.state().served(), before);
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_the_rule_that_spoils_the_security_group_is_found_and_the_others_go_on() {
    let bed = Bed::new().await;
    let served = three_services(&bed).await;
    bed.simulator.inject(Fault::on("PUT", "networkSecurityGroups", fails_later()).with_body("\"666\""));
    let bed = killed_after(&bed, 3, &service(5, &[666], &[])).await.unwrap();
    assert_eq!(bed.get("networkSecurityGroups/cluster-nsg")["properties"]["provisioningState"], "Failed");
    assert_others_go_on(&bed, &served[1], &bed.state().served()).await;
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_a_label_that_spoils_a_public_ip_holds_up_no_other_service() {
    let bed = Bed::new().await;
    let web = serve(&bed, &service(1, &[80], &[])).await;
    bed.simulator.inject(Fault::on("PUT", "publicIPAddresses", fails_later()).with_body("reserved"));
    let bed = killed_after(&bed, 1, &annotated(&web, &[(LABEL, "reserved")])).await.unwrap();
    serve(&bed, &service(2, &[80], &[])).await;
    assert_eq!(bed.state().served().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_port_is_not_lost_with_a_setting_that_fails_wherever_the_process_dies() {
    for writes in 1..8 {
        let bed = Bed::new().await;
        let web = serve(&bed, &service(1, &[80, 81], &[])).await;
        let before = traffic(&bed);
        bed.simulator.inject(
            Fault::on("PUT", "loadBalancers", fails_later()).with_body(r#""idleTimeoutInMinutes":97"#),
        );
        let edited = service(1, &[80], &[("azure-load-balancer-tcp-idle-timeout", "97")]);
        let edited = Service { ingress: web.ingress, ..edited };
        let bed = killed_after(&bed, writes, &edited).await.unwrap_or(bed);
        bed.ensure(&edited).await.unwrap_err();
        assert_eq!(traffic(&bed), before, "after {writes} writes");
    }
}
