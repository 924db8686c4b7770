//! Values that a template has lost, other clouds' annotations, and a load balancer that was renamed by hand.

use super::{traffic::OFFICE, *};

const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

#[tokio::test(start_paused = true)]
async fn what_replaces_a_restriction_and_has_no_effect_lifts_nothing() {
    for (restriction, slip) in [
        ((RANGES, OFFICE), (RANGES, "")),
        ((RANGES, OFFICE), ("service.beta.kubernetes.io/allowed-ip-ranges", OFFICE)),
        (INTERNAL, ("service.beta.kubernetes.io/aws-load-balancer-internal", "true")),
    ] {
        let bed = Bed::new("");
        let web = bed.serve(service(1, &[80], &[restriction])).await;
        bed.writes();
        let refusal = refusal(bed.ensure(&annotated(without(restriction.0, web), &[slip])).await);
        assert!(refusal.contains(slip.0) && bed.writes().is_empty(), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn empty_source_ranges_refuse_a_new_service_and_only_warn_one_that_is_open() {
    let bed = Bed::new("");
    assert!(refusal(bed.ensure(&service(1, &[80], &[(RANGES, "")])).await).contains("is empty"));
    bed.assert_nothing_is_left();
    bed.serve(limited_to(OFFICE, service(1, &[80], &[(RANGES, "")]))).await;
    let open = annotated(bed.serve(service(2, &[80], &[])).await, &[(RANGES, "")]);
    assert_eq!(reasons(&bed.ensure(&open).await.unwrap().warnings), ["EmptyAnnotation"]);
}

#[tokio::test(start_paused = true)]
async fn an_empty_keep_floatingip_keeps_the_address() {
    let bed = Bed::new("");
    let web = annotated(bed.serve(service(1, &[80], &[])).await, &[("keep-floatingip", "")]);
    bed.delete(&web).await.unwrap();
    assert_eq!(bed.only("floatingips")["floating_ip_address"], web.ingress[0].ip);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_flag_keeps_the_address_and_another_unknown_key_does_not() {
    for (slip, kept) in [(("retain-floating-address", "True"), 1), (("health-monitor-interval", "5"), 0)] {
        let bed = Bed::new("");
        let web = annotated(bed.serve(service(1, &[80], &[])).await, &[slip]);
        bed.delete(&web).await.unwrap();
        assert_eq!(bed.simulator.all("floatingips").len(), kept, "{slip:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_that_has_lost_its_name_and_tags_still_goes_with_its_service() {
    for is_repaired in [true, false] {
        let bed = Bed::new("");
        let web = bed.serve(service(1, &[80], &[])).await;
        let edit = json!({"loadbalancer": {"name": "nice", "tags": ["team"]}});
        bed.simulator.call("PUT", &format!("{BALANCERS}/{}", id_of(&web)), edit).unwrap();
        if is_repaired {
            assert_eq!(bed.ensure(&web).await.unwrap().ingress, web.ingress);
        }
        bed.delete(&web).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_certificate_does_not_switch_tls_off() {
    let bed = Bed::new("container-store=external");
    let web = bed.serve(service(1, &[443], &[("default-tls-container-ref", "vault://shop")])).await;
    bed.writes();
    let refusal = refusal(bed.ensure(&annotated(web, &[("default-tls-container-ref", "")])).await);
    assert!(refusal.contains("is empty") && bed.writes().is_empty(), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn a_sharer_leaves_its_address_only_once_its_annotation_is_clearly_gone() {
    let bed = Bed::new("");
    let owner = bed.serve(service(1, &[80], &[])).await;
    let guest = bed.serve(service(2, &[81], &[(ID, id_of(&owner))])).await;
    bed.writes();
    for slip in [(ID, ""), ("loadbalancer-id", id_of(&owner))] {
        let refusal = refusal(bed.ensure(&annotated(without(ID, guest.clone()), &[slip])).await);
        assert!(refusal.contains(slip.0) && bed.writes().is_empty(), "{refusal}");
    }
    assert_eq!(bed.ensure(&annotated(owner.clone(), &[(ID, "")])).await.unwrap().ingress, owner.ingress);
    assert_ne!(bed.serve(without(ID, guest)).await.ingress, owner.ingress);
}
