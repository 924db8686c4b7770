//! Mistakes in the annotations that name a resource group.

use super::*;

const IN_GROUP: &str = "azure-load-balancer-resource-group";

fn assert_no_note_is_left(bed: &Bed) {
    assert_eq!(bed.get("networkSecurityGroups/cluster-nsg")["tags"], Value::Null);
}

async fn bed_with_group() -> Bed {
    let bed = Bed::new().await;
    bed.simulator.add_group("wrong-rg");
    bed
}

#[tokio::test(start_paused = true)]
async fn an_address_in_a_group_that_is_no_longer_named_goes_wherever_the_process_dies() {
    for writes in 1.. {
        let bed = bed_with_group().await;
        let mistaken = service(1, &[80], &[(IN_GROUP, "wrong-rg")]);
        let Some(bed) = killed_after(&bed, writes, &mistaken).await else { break };
        serve(&bed, &annotated(&mistaken, &[])).await;
        let public = bed.get(&format!("publicIPAddresses/prod-{}", prefix(1)));
        assert_eq!(bed.state().of_kind("publicIPAddresses"), [&public], "after {writes} writes");
        assert_no_note_is_left(&bed);
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_that_is_left_for_another_group_goes_wherever_the_process_dies() {
    for writes in 1.. {
        let bed = bed_with_group().await;
        let corrected = annotated(&serve(&bed, &service(1, &[80], &[(IN_GROUP, "wrong-rg")])).await, &[]);
        let Some(bed) = killed_after(&bed, writes, &corrected).await else { break };
        bed.delete(&corrected).await.unwrap();
        bed.assert_nothing_is_left();
        assert_no_note_is_left(&bed);
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_in_another_group_is_an_orphan_once_its_service_has_vanished() {
    let bed = bed_with_group().await;
    bed.simulator.inject(Fault::on("PUT", "loadBalancers", Effect::refuse(400, "Odd")));
    bed.ensure(&service(1, &[80], &[(IN_GROUP, "wrong-rg")])).await.unwrap_err();
    for kind in ["/publicIPAddresses/", "/notes/"] {
        let listed = bed
            .api
            .list_orphans(Request::new(ListOrphansRequest { cluster: cluster(), services: Vec::new() }));
        let [orphan] = &listed.await.unwrap().into_inner().orphans[..] else { panic!("no {kind}") };
        assert!(orphan.resource.contains(kind));
        let request = DeleteOrphanRequest {
            cluster: cluster(),
            resource: orphan.resource.clone(),
            ..Default::default()
        };
        bed.api.delete_orphan(Request::new(request)).await.unwrap();
    }
    bed.assert_nothing_is_left();
    assert_no_note_is_left(&bed);
}

#[tokio::test(start_paused = true)]
async fn a_served_service_with_a_mistyped_group_can_be_deleted() {
    for (status, code) in [(404, "ResourceGroupNotFound"), (403, "AuthorizationFailed")] {
        let bed = Bed::new().await;
        let mistyped = annotated(&serve(&bed, &service(1, &[80], &[])).await, &[(IN_GROUP, "egde")]);
        bed.simulator.inject(Fault::on("GET", "/egde/", Effect::refuse(status, code)));
        bed.ensure(&mistyped).await.unwrap_err();
        bed.delete(&mistyped).await.unwrap();
        bed.assert_nothing_is_left();
        bed.restarted().await.delete(&mistyped).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_holds_the_address_and_cannot_be_read_ends_no_deletion() {
    let bed = bed_with_group().await;
    let web = serve(&bed, &service(1, &[80], &[(IN_GROUP, "wrong-rg")])).await;
    bed.simulator
        .inject(Fault::on("DELETE", "publicIPAddresses", Effect::refuse(409, "ScopeLocked")).times(1));
    bed.delete(&web).await.unwrap_err();
    bed.simulator.inject(Fault::on("GET", "/wrong-rg/", Effect::refuse(404, "ResourceGroupNotFound")));
    bed.restarted().await.delete(&web).await.unwrap_err();
    bed.simulator.clear_faults();
    bed.delete(&web).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_link_in_a_group_that_is_no_longer_named_goes_with_its_service() {
    let bed = bed_with_group().await;
    let elsewhere = service(1, &[80], &[INTERNAL, LINK, ("azure-pls-resource-group", "wrong-rg")]);
    let inner = without_nodes(&bed, &elsewhere).await.unwrap();
    let edited = annotated(&inner, &[INTERNAL, LINK]);
    // Only ARM's refusal shows where the link is, and a refused write is not repeated at once.
    let refusal = bed.delete(&edited).await.unwrap_err();
    assert!(bed.state().of_kind("privateLinkServices").is_empty());
    sleep(refusal.wait()).await;
    bed.delete(&edited).await.unwrap();
    bed.assert_nothing_is_left();
}
