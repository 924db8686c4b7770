//! An edit takes a write to the load balancer and one to the security group, and Azure may refuse either.

use cloudgate_simulators::azure::{Effect, Fault};

use super::*;

const NO_SUCH_TAG: (&str, &str) = ("azure-allowed-service-tags", "AzureFrontDor");

fn reach(bed: &Bed) -> [BTreeSet<String>; 2] {
    let state = bed.state();
    [state.served(), state.security()]
}

#[tokio::test(start_paused = true)]
async fn a_mistyped_service_tag_leaves_the_rest_of_the_edit_undone() {
    let other_subnet = ("azure-load-balancer-internal-subnet", "frontends");
    let cases: [(Annotations<'_>, i32, Annotations<'_>); 5] = [
        (&[], 81, &[NO_SUCH_TAG]),
        (&[], 80, &[NO_SUCH_TAG, NO_FLOATING_IP]),
        (&[NO_FLOATING_IP], 80, &[NO_SUCH_TAG]),
        (&[], 80, &[NO_SUCH_TAG, ("azure-pip-name", "mine")]),
        (&[INTERNAL, OFFICE], 80, &[NO_SUCH_TAG, INTERNAL, other_subnet]),
    ];
    for (working, port, refused) in cases {
        let bed = Bed::new().await;
        add_address(&bed.simulator, GROUP, "mine", "203.0.113.10", "Standard", json!({}));
        let web = bed.serve(service(1, &[80], working), &[]).await;
        let before = reach(&bed);
        bed.refusal(&edited(&web, &[port], refused), &[]).await;
        assert_eq!(reach(&bed), before, "{refused:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_that_a_policy_forbids_in_the_security_group_does_not_cost_the_old_port() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[]), &[]).await;
    let before = reach(&bed);
    bed.simulator.inject(Fault::on("PUT", NSG, Effect::refuse(403, "RequestDisallowedByPolicy")));
    bed.refusal(&edited(&web, &[22], &[]), &[]).await;
    assert_eq!(reach(&bed), before);
}

/// A Service on two node ports, and an edit of it that the load balancer has refused.
async fn refused_by_the_load_balancer(ports: &[i32], annotations: Annotations<'_>) -> (Bed, [Service; 2]) {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80, 443], &[NO_FLOATING_IP, OFFICE, DENY]), &[]).await;
    let before = reach(&bed);
    bed.simulator.inject(Fault::on("PUT", "loadBalancers/prod", Effect::refuse(400, "InvalidRequestFormat")));
    let refused = edited(&web, ports, annotations);
    bed.refusal(&refused, &[]).await;
    bed.simulator.clear_faults();
    assert_eq!(reach(&bed), before, "{ports:?} {annotations:?}");
    (bed.restarted().await, [web, refused])
}

const EDITS: [(&[i32], Annotations<'_>); 3] = [
    (&[80], &[NO_FLOATING_IP, OFFICE, DENY]),
    (&[80, 443, 8080], &[NO_FLOATING_IP, OFFICE, DENY]),
    (&[80, 443], &[]),
];

#[tokio::test(start_paused = true)]
async fn node_ports_stay_as_they_are_while_the_load_balancer_refuses_an_edit() {
    for (ports, annotations) in EDITS {
        let (bed, [_, refused]) = refused_by_the_load_balancer(ports, annotations).await;
        bed.delete(&refused).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn interim_rules_go_when_a_refused_edit_is_taken_back() {
    for (ports, annotations) in EDITS {
        let (bed, [web, _]) = refused_by_the_load_balancer(ports, annotations).await;
        let before = reach(&bed);
        bed.serve(web, &[]).await;
        assert_eq!(reach(&bed), before);
        assert!(bed.names("securityRules").iter().all(|name| name.starts_with("k8s-azure-lb_")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_that_closed_the_last_rule_is_repeated_before_the_service_is_ready() {
    let bed = Bed::new().await;
    let web = bed.serve(service(1, &[80], &[INTERNAL, OFFICE]), &[]).await;
    let closed = edited(&web, &[80], &[INTERNAL]);
    let failure = Effect::FailOperation { code: "InternalServerError".into() };
    bed.simulator.inject(Fault::on("PUT", NSG, failure));
    bed.refusal(&closed, &[]).await;
    bed.simulator.clear_faults();
    bed.serve(closed, &[]).await;
    assert_eq!(
        bed.state().of_kind("networkSecurityGroups")[0]["properties"]["provisioningState"],
        "Succeeded"
    );
}

#[tokio::test(start_paused = true)]
async fn nothing_is_opened_ahead_on_a_private_address_that_was_never_published() {
    let bed = Bed::new().await;
    bed.serve(service(1, &[80], &[INTERNAL, OFFICE]), &[]).await;
    bed.simulator.inject(Fault::on("PUT", "loadBalancers/prod", Effect::refuse(400, "InvalidRequestFormat")));
    bed.simulator.take_records();
    bed.refusal(&service(1, &[81], &[INTERNAL, OFFICE]), &[]).await;
    assert!(!bed.simulator.take_records().iter().any(|record| record.writes("networkSecurityGroups")));
}
