//! Private Link Services. Azure allows them only where pools hold no addresses, so these send no nodes.

use cloudgate_simulators::azure::{Effect, Fault};

use super::*;

const LINK: (&str, &str) = ("azure-pls-create", "true");

async fn ensure(bed: &Bed, service: &Service) -> Result<Outcome, Failure> {
    bed.send(EnsureRequest { nodes: None, ..Bed::request(service, &[]) }).await
}

fn link_of(number: i32) -> String {
    format!("privateLinkServices/pls-{}", prefix(number))
}

#[tokio::test(start_paused = true)]
async fn a_link_is_made_edited_and_deleted_with_its_connections() {
    let bed = Bed::new().await;
    let settings = [
        INTERNAL,
        LINK,
        ("azure-pls-ip-configuration-ip-address-count", "2"),
        ("azure-pls-ip-configuration-ip-address", "10.224.9.9"),
        ("azure-pls-visibility", "a * b"),
        ("azure-pls-fqdns", "b.example a.example"),
        ("azure-pls-proxy-protocol", "true"),
    ];
    let local =
        Service { local_traffic_only: true, health_check_node_port: 32000, ..service(1, &[80], &settings) };
    let planned = bed.plan(EnsureRequest { nodes: None, ..Bed::request(&local, &[]) }, false).await.unwrap();
    assert!(planned.iter().any(|change| change.resource.ends_with(&link_of(1))) && bed.writes().is_empty());
    ensure(&bed, &local).await.unwrap();
    let (link, p) = (bed.get(&link_of(1)), prefix(1));
    assert_eq!(link["tags"], json!({"k8s-azure-cluster-name": "prod", "k8s-azure-owner-service": "shop/s1"}));
    assert_eq!(
        bed.names("ipConfigurations"),
        set([format!("nodes-pls-{p}-static-10.224.9.9"), format!("nodes-pls-{p}-dynamic-0")])
    );
    let properties = &link["properties"];
    assert_eq!(
        (&properties["visibility"]["subscriptions"], &properties["enableProxyProtocol"]),
        (&json!(["*"]), &json!(true))
    );
    assert_eq!(bed.names("probes"), set([format!("{p}-TCP-80")]), "kube-proxy cannot answer a proxied probe");
    bed.writes();
    ensure(&bed.restarted().await, &local).await.unwrap();
    assert!(bed.writes().is_empty());

    ensure(&bed, &service(1, &[80], &[INTERNAL, LINK])).await.unwrap();
    assert_eq!(bed.names("ipConfigurations"), set([format!("nodes-pls-{p}-dynamic-0")]));
    let renamed = ensure(&bed, &service(1, &[80], &[INTERNAL, LINK, ("azure-pls-name", "other")])).await;
    assert!(renamed.unwrap_err().detail().field.ends_with("azure-pls-name"));
    bed.simulator.connect_endpoint(&network_id(GROUP, &link_of(1)), "customer").unwrap();
    ensure(&bed, &service(1, &[81], &[INTERNAL])).await.unwrap();
    bed.delete(&service(1, &[81], &[INTERNAL])).await.unwrap();
    assert!(bed.get(&link_of(1)).is_null());
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_link_follows_its_frontend_to_a_new_address() {
    let bed = Bed::new().await;
    ensure(&bed, &service(1, &[80], &[INTERNAL, LINK])).await.unwrap();
    let moved = service(1, &[80], &[INTERNAL, LINK, ("azure-load-balancer-ipv4", "10.224.9.1")]);
    assert_eq!(ensure(&bed, &moved).await.unwrap().ingress[0].ip, "10.224.9.1");
    assert!(!bed.get(&link_of(1)).is_null());
    ensure(&bed, &service(1, &[80], &[])).await.unwrap();
    assert!(bed.get(&link_of(1)).is_null() && bed.get("loadBalancers/prod-internal").is_null());
}

#[tokio::test(start_paused = true)]
async fn sharers_may_use_a_link_but_not_set_it_up_and_it_goes_with_the_last() {
    let bed = Bed::new().await;
    let at = ("azure-load-balancer-ipv4", "10.224.9.1");
    let [owner, sharer] = [1, 2].map(|number| service(number, &[80 + number], &[INTERNAL, LINK, at]));
    ensure(&bed, &owner).await.unwrap();
    ensure(&bed, &sharer).await.unwrap();
    let bossy =
        ensure(&bed, &service(2, &[82], &[INTERNAL, LINK, at, ("azure-pls-fqdns", "a.example")])).await;
    assert!(bossy.unwrap_err().to_string().contains("shop/s1"));
    assert_eq!(bed.state().of_kind("privateLinkServices").len(), 1);
    tokio::try_join!(bed.delete(&owner), bed.delete(&sharer)).unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_users_link_is_never_changed_or_deleted() {
    let (bed, inner) = (Bed::new().await, service(1, &[80], &[INTERNAL, LINK]));
    ensure(&bed, &inner).await.unwrap();
    tamper(&bed.simulator, &link_of(1), |link| link["tags"] = json!({}));
    bed.writes();
    for failure in [ensure(&bed, &inner).await.unwrap_err(), bed.delete(&inner).await.unwrap_err()] {
        assert_eq!(failure.detail().reason, "PrivateLinkServiceInUse");
    }
    assert!(bed.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn without_the_right_to_read_links_a_service_can_still_be_deleted() {
    let (bed, web) = (Bed::new().await, service(1, &[80], &[]));
    bed.simulator.inject(Fault::on("GET", "privateLinkServices", Effect::refuse(403, "AuthorizationFailed")));
    bed.ensure(&web).await.unwrap();
    bed.delete(&web).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn whatever_a_link_refuses_is_refused_before_the_first_write() {
    let bed = Bed::new().await;
    let lost = service(1, &[80], &[INTERNAL, LINK, ("azure-pls-ip-configuration-subnet", "nowhere")]);
    assert!(ensure(&bed, &lost).await.is_err() && bed.writes().is_empty());
    ensure(&bed, &service(1, &[80], &[INTERNAL, LINK])).await.unwrap();
    tamper(&bed.simulator, &link_of(1), |link| link["tags"] = json!({}));
    bed.writes();
    assert!(ensure(&bed, &service(1, &[80], &[])).await.is_err() && bed.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_link_is_not_rebuilt_because_a_sharer_has_left() {
    let (bed, at) = (Bed::new().await, ("azure-load-balancer-ipv4", "10.224.9.1"));
    let (sharer, edited) = (
        service(2, &[443], &[INTERNAL, at]),
        service(1, &[80], &[INTERNAL, LINK, at, ("azure-load-balancer-internal-subnet", "nodes")]),
    );
    for service in [&service(1, &[80], &[INTERNAL, LINK, at]), &sharer, &edited] {
        ensure(&bed, service).await.unwrap();
    }
    bed.delete(&sharer).await.unwrap();
    bed.writes();
    assert!(ensure(&bed, &edited).await.is_ok() && bed.writes().is_empty());
}
