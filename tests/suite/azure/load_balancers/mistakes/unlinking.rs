//! A Service that no longer asks for its Private Link Service.

use super::*;

const OPEN_TO_ALL: [(&str, &str); 2] =
    [("azure-pls-visibility", "*"), ("azure-pls-auto-approval", "partner")];

fn link(bed: &Bed) -> Value {
    bed.get(&format!("privateLinkServices/pls-{}", prefix(1)))
}

async fn linked(side: (&str, &str)) -> (Bed, Service) {
    let bed = Bed::new().await;
    let web = without_nodes(&bed, &service(1, &[80], &[side, LINK, OPEN_TO_ALL[0], OPEN_TO_ALL[1]])).await;
    (bed, web.unwrap())
}

fn connect(bed: &Bed) {
    bed.simulator.connect_endpoint(text(&link(bed)["id"]), "customer").unwrap();
}

async fn outcome_of(bed: &Bed, service: &Service, peers: &[&Service]) -> Outcome {
    bed.send(EnsureRequest { nodes: None, ..Bed::request(service, peers) }).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_link_without_connections_goes_with_its_annotation() {
    let switched_off = ("azure-pls-create", "false");
    for (side, edit) in
        [(INTERNAL, &[INTERNAL][..]), (INTERNAL, &[INTERNAL, switched_off]), (NO_FLOATING_IP, &[])]
    {
        let (bed, web) = linked(side).await;
        assert_eq!(without_nodes(&bed, &annotated(&web, edit)).await.unwrap().ingress, web.ingress);
        assert!(link(&bed).is_null(), "{edit:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_with_connections_stays_takes_no_more_and_opens_again_with_its_annotation() {
    let (bed, web) = linked(INTERNAL).await;
    connect(&bed);
    let outcome = outcome_of(&bed, &annotated(&web, &[INTERNAL]), &[]).await;
    assert!(reasons(&outcome.unserved).contains(&"PrivateLinkServiceInUse"));
    let access = |bed: &Bed| {
        ["visibility", "autoApproval"]
            .map(|list| items(&link(bed)["properties"][list]["subscriptions"]).len())
    };
    assert_eq!((access(&bed), bed.names("privateEndpointConnections").len()), ([0, 0], 1));
    bed.writes();
    outcome_of(&bed, &annotated(&web, &[INTERNAL]), &[]).await;
    assert!(bed.writes().is_empty());
    without_nodes(&bed, &web).await.unwrap();
    assert_eq!((access(&bed), bed.names("privateEndpointConnections").len()), ([1, 1], 1));
}

#[tokio::test(start_paused = true)]
async fn a_public_service_does_not_get_floating_ip_while_its_link_has_connections() {
    let (bed, web) = linked(NO_FLOATING_IP).await;
    connect(&bed);
    let before = (traffic(&bed), link(&bed));
    let refusal = without_nodes(&bed, &annotated(&web, &[])).await.unwrap_err();
    assert_eq!(refusal.detail().reason, "PrivateLinkServiceInUse");
    assert_eq!((traffic(&bed), link(&bed)), before);
}

#[tokio::test(start_paused = true)]
async fn a_link_stays_as_it_is_after_a_slip_of_the_pen_or_a_takeover() {
    let (bed, web) = linked(INTERNAL).await;
    let mut wrong_prefix = annotated(&web, &[INTERNAL]);
    wrong_prefix.annotations.insert("service.kubernetes.io/azure-pls-create".into(), "true".into());
    bed.writes();
    for edited in [
        annotated(&web, &[INTERNAL, ("azure-pls-craete", "true")]),
        annotated(&web, &[INTERNAL, ("azure-private-link", "true")]),
        annotated(&web, &[INTERNAL, ("azure-pls-create", "")]),
        wrong_prefix,
        Service { adopted: true, ..annotated(&web, &[INTERNAL]) },
    ] {
        let warnings = outcome_of(&bed, &edited, &[]).await.warnings;
        assert!(
            warnings.iter().any(|warning| warning.message.contains("Private Link Service")),
            "{edited:?}"
        );
        assert!(bed.writes().is_empty(), "{edited:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_stays_for_as_long_as_a_sharer_asks_for_it() {
    let (bed, web) = linked(INTERNAL).await;
    let pin = (FIXED, address(&web));
    let mut sharer = service(2, &[443], &[INTERNAL, LINK, pin]);
    sharer.ingress = outcome_of(&bed, &sharer, &[&web]).await.ingress;
    let edited = annotated(&web, &[INTERNAL]);
    let before = link(&bed);
    for peers in [&[][..], &[&sharer]] {
        outcome_of(&bed, &edited, peers).await;
        assert_eq!(link(&bed), before);
    }
    outcome_of(&bed, &annotated(&sharer, &[INTERNAL, pin]), &[&edited]).await;
    outcome_of(&bed, &edited, &[&annotated(&sharer, &[INTERNAL, pin])]).await;
    assert!(link(&bed).is_null());
}

#[tokio::test(start_paused = true)]
async fn a_link_in_another_group_goes_though_all_its_annotations_go_at_once() {
    let bed = Bed::new().await;
    bed.simulator.add_group("edge");
    let web = service(1, &[80], &[INTERNAL, LINK, ("azure-pls-resource-group", "edge")]);
    let edited = annotated(&without_nodes(&bed, &web).await.unwrap(), &[INTERNAL]);
    let planned = bed.plan(EnsureRequest { nodes: None, ..Bed::request(&edited, &[]) }, false).await.unwrap();
    assert!(planned.iter().any(|change| change.resource.contains("privateLinkServices")), "{planned:?}");
    without_nodes(&bed.restarted().await, &edited).await.unwrap();
    assert!(bed.state().of_kind("privateLinkServices").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_link_whose_owner_has_gone_goes_with_the_last_sharers_annotation() {
    let (bed, web) = linked(INTERNAL).await;
    let pin = (FIXED, address(&web));
    let mut sharer = Service { peers_are_complete: true, ..service(2, &[443], &[INTERNAL, LINK, pin]) };
    sharer.ingress = outcome_of(&bed, &sharer, &[&web]).await.ingress;
    outcome_of(&bed, &annotated(&sharer, &[INTERNAL, pin]), &[&web]).await;
    bed.delete_among(&web, &[&sharer], None).await.unwrap();
    outcome_of(&bed, &sharer, &[]).await;
    assert!(!link(&bed).is_null());
    assert_eq!(outcome_of(&bed, &annotated(&sharer, &[INTERNAL, pin]), &[]).await.ingress, web.ingress);
    assert!(link(&bed).is_null());
}

#[tokio::test(start_paused = true)]
async fn a_restored_service_does_not_lose_its_address_with_its_link() {
    let (bed, old) = linked(INTERNAL).await;
    let restored = Service { uid: service(9, &[], &[]).uid, ingress: Vec::new(), ..old.clone() };
    let restored = without_nodes(&bed, &restored).await.unwrap();
    let outcome = outcome_of(&bed, &annotated(&restored, &[INTERNAL]), &[]).await;
    assert_eq!(outcome.ingress, old.ingress);
    assert!(outcome.unserved.iter().any(|cause| cause.message.contains(FIXED)));
    let pinned = annotated(&restored, &[INTERNAL, (FIXED, address(&old))]);
    assert_eq!(outcome_of(&bed, &pinned, &[]).await.ingress, old.ingress);
    assert!(link(&bed).is_null());
}

#[tokio::test(start_paused = true)]
async fn a_narrowing_does_not_wait_for_the_list_of_links() {
    let bed = Bed::new().await;
    let web = serve(&bed, &service(1, &[80], &[NO_FLOATING_IP])).await;
    bed.simulator.inject(Fault::on("GET", "privateLinkServices", Effect::refuse(503, "ServerBusy")));
    let failure = bed.ensure(&annotated(&web, &[NO_FLOATING_IP, OFFICE])).await.unwrap_err();
    assert_eq!(failure.code(), tonic::Code::Unavailable);
    assert!(bed.state().security().iter().all(|rule| rule.contains(OFFICE.1)));
}
