//! What the differential test found, as tests that need no peer. docs/differential.md lists stock's defects.

use super::*;
use crate::azure::instances::provider_id;

const MULTIPLE: &str = "multipleStandardLoadBalancerConfigurations";
const ON_BLUE: (&str, &str) = ("azure-load-balancer-configurations", "blue");

/// Two dual-stack machines.
async fn bed(changes: Value) -> Bed {
    let simulator = Simulator::with_dual_stack_cluster(Settings::default()).unwrap();
    simulator.add_dual_stack_fleet(2, 0, 0);
    Bed::on(simulator, changes).await
}

fn by_interface() -> Value {
    json!({"loadBalancerBackendPoolConfigurationType": "nodeIPConfiguration"})
}

fn several() -> Value {
    let entries =
        [json!({"name": "prod", "primaryVMSet": "a"}), json!({"name": "blue", "primaryVMSet": "b"})];
    json!({MULTIPLE: entries})
}

fn local(service: Service) -> Service {
    Service { local_traffic_only: true, health_check_node_port: 31_000, ..service }
}

fn dual_stack(service: Service) -> Service {
    Service { ip_families: vec![IpFamily::Ipv4.into(), IpFamily::Ipv6.into()], ..service }
}

fn fleet() -> NodeList {
    let mut list = nodes(0..2);
    for (index, node) in list.items.iter_mut().enumerate() {
        node.internal_ips.push(format!("fd00::1:0:0:16:{index}"));
        node.provider_id = provider_id(&format!("virtualMachines/node-{index}"));
        node.labels.insert("name".into(), node.name.clone());
    }
    list
}

async fn ensure(bed: &Bed, service: &Service, peers: &[&Service]) -> Service {
    let outcome =
        bed.send(EnsureRequest { nodes: Some(fleet()), ..Bed::request(service, peers) }).await.unwrap();
    Service { ingress: outcome.ingress, ..service.clone() }
}

fn is_on(bed: &Bed, balancer: &str, number: i32) -> bool {
    bed.get(&format!("loadBalancers/{balancer}")).to_string().contains(&prefix(number))
}

fn on_nodes(access: &str, port: &str) -> BTreeSet<String> {
    set([0, 1].map(|index| format!("{access}>{}:{port}", node_address(index))))
}

#[tokio::test(start_paused = true)]
async fn deleting_a_service_closes_its_node_ports_on_a_pool_of_interfaces() {
    let bed = bed(by_interface()).await;
    bed.sync(fleet(), None).await.unwrap();
    let guarded = [NO_FLOATING_IP, DENY, ("azure-allowed-ip-ranges", "198.51.100.0/24")];
    let first = ensure(&bed, &service(1, &[80], &guarded), &[]).await;
    let second = ensure(&bed, &service(2, &[80], &[NO_FLOATING_IP]), &[&first]).await;
    bed.delete_among(&first, &[&second], None).await.unwrap();
    assert_eq!(bed.state().security(), on_nodes("Allow Tcp Internet", "30020"));
}

#[tokio::test(start_paused = true)]
async fn the_nodes_of_a_deleted_load_balancer_join_another_and_its_security_rules() {
    let mut config = several();
    config[MULTIPLE][1]["nodeSelector"] = json!({"matchLabels": {"name": "node-1"}});
    let bed = bed(config).await;
    bed.sync(fleet(), None).await.unwrap();
    ensure(&bed, &service(1, &[80], &[NO_FLOATING_IP]), &[]).await;
    let on_blue = ensure(&bed, &service(2, &[80], &[ON_BLUE]), &[]).await;
    assert_eq!(bed.pools()["prod/prod"], set([node_address(0)]));
    assert!(!bed.state().security().iter().any(|line| line.contains(&node_address(1))));
    bed.delete(&on_blue).await.unwrap();
    assert_eq!(bed.pools()["prod/prod"], set([0, 1].map(node_address)));
    assert_eq!(bed.state().security(), on_nodes("Allow Tcp Internet", "30010"));
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_was_left_on_a_node_of_another_load_balancer_does_not_spread() {
    let mut config = several();
    config[MULTIPLE][1]["nodeSelector"] = json!({"matchLabels": {"name": "node-1"}});
    let bed = bed(config).await;
    ensure(&bed, &service(2, &[80], &[ON_BLUE]), &[]).await;
    ensure(&bed, &service(1, &[80], &[NO_FLOATING_IP, ("azure-allowed-ip-ranges", "198.51.100.0/24")]), &[])
        .await;
    let rule = json!({"name": "k8s-azure-lb_allow_IPv4_left", "properties": {"priority": 900, "access": "Allow",
        "direction": "Inbound", "protocol": "Tcp", "sourcePortRange": "*", "sourceAddressPrefix": "Internet",
        "destinationPortRanges": ["30010"], "destinationAddressPrefix": node_address(1)}});
    tamper(&bed.simulator, "networkSecurityGroups/cluster-nsg", |group| push(group, "securityRules", rule));
    let before = bed.state().security();
    bed.sync(fleet(), None).await.unwrap();
    assert_eq!(bed.state().security(), before);
}

#[tokio::test(start_paused = true)]
async fn among_load_balancers_with_equally_many_rules_the_first_listed_is_taken() {
    let bed = bed(several()).await;
    for (number, balancer) in [(1, "prod"), (2, "blue"), (3, "blue"), (4, "prod")] {
        ensure(&bed, &service(number, &[80], &[]), &[]).await;
        assert!(is_on(&bed, balancer, number), "{number}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_moves_to_a_pinned_address_is_placed_anew_and_then_stays() {
    let bed = bed(several()).await;
    ensure(&bed, &service(1, &[80], &[INTERNAL]), &[]).await;
    assert!(is_on(&bed, "prod-internal", 1));
    let pinned = service(1, &[80], &[INTERNAL, ("azure-load-balancer-ipv4", "10.224.200.1")]);
    for _ in 0..2 {
        ensure(&bed, &pinned, &[]).await;
        assert!(is_on(&bed, "blue-internal", 1) && !is_on(&bed, "prod-internal", 1));
    }
}

#[tokio::test(start_paused = true)]
async fn one_edit_can_change_the_ip_tags_and_add_a_family() {
    let bed = bed(json!({})).await;
    ensure(&bed, &service(2, &[80], &[]), &[]).await;
    let ingress = ensure(&bed, &service(1, &[80], &[]), &[]).await.ingress;
    let tagged = dual_stack(service(1, &[80], &[("azure-pip-ip-tags", "RoutingPreference=Internet")]));
    let after = ensure(&bed, &Service { ingress: ingress.clone(), ..tagged }, &[]).await.ingress;
    assert!(after.len() == 2 && !after.contains(&ingress[0]));
}

#[tokio::test(start_paused = true)]
async fn a_key_in_the_tags_map_is_spelt_as_it_is_there() {
    let bed = bed(json!({"tags": "Cost=1", "tagsMap": {"cost": "2"}})).await;
    ensure(&bed, &service(1, &[80], &[]), &[]).await;
    assert_eq!(bed.get("loadBalancers/prod")["tags"], json!({"cost": "2"}));
}

#[tokio::test(start_paused = true)]
async fn an_internal_service_tags_the_public_load_balancer_too() {
    let untagged = bed(json!({})).await;
    ensure(&untagged, &service(1, &[80], &[]), &[]).await;
    let bed = Bed::on(untagged.simulator, json!({"tags": "team=a"})).await;
    ensure(&bed, &service(2, &[80], &[INTERNAL]), &[]).await;
    assert_eq!(bed.get("loadBalancers/prod")["tags"], json!({"team": "a"}));
}

#[tokio::test(start_paused = true)]
async fn a_local_pool_follows_the_endpoints_on_a_pre_configured_load_balancer() {
    let mut config = several();
    config["preConfiguredBackendPoolLoadBalancerTypes"] = "all".into();
    let bed = bed(config).await;
    for index in [0, 1] {
        let endpoint_nodes = Some(NodeNames { items: vec![format!("node-{index}")] });
        ensure(&bed, &Service { endpoint_nodes, ..local(service(1, &[80], &[NO_FLOATING_IP])) }, &[]).await;
        assert_eq!(bed.pools()["prod/shop-s1"], set([node_address(index)]));
        assert_eq!(
            bed.state().security(),
            set([format!("Allow Tcp Internet>{}:30010", node_address(index))])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn node_ports_open_on_exactly_the_nodes_in_a_pre_configured_pool_of_interfaces() {
    let (owner, mut only_first) = (bed(by_interface()).await, fleet());
    only_first.items.truncate(1);
    let plain = EnsureRequest { nodes: Some(only_first), ..Bed::request(&service(2, &[80], &[]), &[]) };
    owner.send(plain).await.unwrap();
    let mut config = by_interface();
    config["preConfiguredBackendPoolLoadBalancerTypes"] = "all".into();
    let bed = Bed::on(owner.simulator.clone(), config).await;
    let open = || Vec::from_iter(bed.state().security().into_iter().filter(|line| line.ends_with(":30010")));

    let on_nodes = ensure(&bed, &service(1, &[80], &[NO_FLOATING_IP]), &[]).await;
    let on_first = [format!("Allow Tcp Internet>{}:30010", node_address(0))];
    assert_eq!(open(), on_first);
    // Nobody takes an excluded node out of such a pool, so it still gets traffic.
    let mut list = fleet();
    list.excluded.push(list.items.remove(0));
    bed.sync(list.clone(), None).await.unwrap();
    assert_eq!(open(), on_first);
    bed.send(EnsureRequest { nodes: Some(list), ..Bed::request(&on_nodes, &[]) }).await.unwrap();
    assert_eq!(open(), on_first);
    bed.delete(&on_nodes).await.unwrap();
    assert_eq!(open(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_draining_node_keeps_its_open_port_though_another_pool_is_pre_configured() {
    let owner = bed(by_interface()).await;
    ensure(&owner, &service(2, &[80], &[("azure-load-balancer-internal", "true")]), &[]).await;
    let mut config = by_interface();
    config["preConfiguredBackendPoolLoadBalancerTypes"] = "internal".into();
    let bed = Bed::on(owner.simulator.clone(), config).await;
    ensure(&bed, &service(1, &[80], &[NO_FLOATING_IP]), &[]).await;
    let (open, mut list) = (bed.state().security(), fleet());
    list.draining.push(list.items.remove(0));
    bed.sync(list, None).await.unwrap();
    assert_eq!(bed.state().security(), open);
}

#[tokio::test(start_paused = true)]
async fn unlike_stock_it_closes_the_old_rules_and_opens_only_the_services_family() {
    let bed = bed(by_interface()).await;
    let ingress = ensure(&bed, &service(1, &[80], &[]), &[]).await.ingress;
    ensure(&bed, &Service { ingress, ..service(1, &[80], &[NO_FLOATING_IP]) }, &[]).await;
    assert_eq!(bed.state().security(), on_nodes("Allow Tcp Internet", "30010"));
}

#[tokio::test(start_paused = true)]
async fn unlike_stock_it_keeps_a_deny_rule_that_another_service_needs() {
    let bed = bed(json!({})).await;
    let guarded = [NO_FLOATING_IP, DENY, ("azure-allowed-ip-ranges", "198.51.100.0/24")];
    let first = ensure(&bed, &service(1, &[80], &guarded), &[]).await;
    ensure(&bed, &service(2, &[80], &[NO_FLOATING_IP]), &[&first]).await;
    assert!(bed.state().security().is_superset(&on_nodes("Deny Tcp *", "30010")));
}

#[tokio::test(start_paused = true)]
async fn unlike_stock_it_releases_the_addresses_of_a_former_group_and_family_and_moves_the_label() {
    let (bed, label) = (bed(json!({})).await, ("azure-dns-label-name", "web"));
    bed.simulator.add_group("edge");
    let elsewhere = service(1, &[80], &[label, ("azure-load-balancer-resource-group", "edge")]);
    let ingress = ensure(&bed, &dual_stack(elsewhere), &[]).await.ingress;
    ensure(&bed, &Service { ingress, ..service(1, &[80], &[label]) }, &[]).await;
    let address = bed.get(&format!("publicIPAddresses/prod-{}", prefix(1)));
    assert_eq!(bed.state().of_kind("publicIPAddresses"), [&address]);
    assert_eq!(address["properties"]["dnsSettings"]["domainNameLabel"], "web");
}

#[tokio::test(start_paused = true)]
async fn unlike_stock_it_keeps_the_shared_probe_for_those_that_use_it() {
    let bed = bed(json!({"clusterServiceLoadBalancerHealthProbeMode": "shared"})).await;
    ensure(&bed, &service(1, &[80], &[]), &[]).await;
    ensure(&bed, &service(2, &[80], &[("port_80_no_probe_rule", "true")]), &[]).await;
    assert_eq!(bed.names("probes"), set(["cluster-service-shared-health-probe"]));
}

#[tokio::test(start_paused = true)]
async fn unlike_stock_it_moves_a_dual_stack_service_and_ends_its_local_policy() {
    let bed = bed(several()).await;
    let ingress = ensure(&bed, &dual_stack(local(service(1, &[80], &[]))), &[]).await.ingress;
    assert_eq!(bed.names("backendAddressPools"), set(["shop-s1", "shop-s1-ipv6"]));
    for annotations in [&[][..], &[ON_BLUE]] {
        let edited = Service { ingress: ingress.clone(), ..dual_stack(service(1, &[80], annotations)) };
        assert_eq!(ensure(&bed, &edited, &[]).await.ingress, ingress);
        assert_eq!(bed.names("backendAddressPools"), set(["prod", "prod-IPv6"]));
    }
    assert!(is_on(&bed, "blue", 1) && !is_on(&bed, "prod", 1));
}

#[tokio::test(start_paused = true)]
async fn unlike_stock_it_serves_both_families_from_pre_configured_pools_of_interfaces() {
    let mut config = by_interface();
    config["preConfiguredBackendPoolLoadBalancerTypes"] = "all".into();
    let bed = bed(config).await;
    ensure(&bed, &dual_stack(service(1, &[80], &[])), &[]).await;
    ensure(&bed, &service(2, &[80], &[]), &[]).await;
    assert_eq!(bed.state().served().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn unlike_stock_it_keeps_the_frontend_of_the_family_that_stays() {
    let bed = bed(by_interface()).await;
    let both = ensure(&bed, &dual_stack(service(1, &[80], &[INTERNAL])), &[]).await;
    let ipv6 = Vec::from_iter(both.ingress.iter().filter(|ingress| ingress.ip.contains(':')).cloned());
    let single = ensure(&bed, &Service { ip_families: vec![IpFamily::Ipv6.into()], ..both }, &[]).await;
    assert_eq!((single.ingress, bed.names("frontendIPConfigurations").len()), (ipv6, 1));
}

#[tokio::test(start_paused = true)]
async fn unlike_stock_it_replaces_an_address_and_adds_a_private_link_service_in_one_edit() {
    let bed = bed(by_interface()).await;
    let ingress = ensure(&bed, &service(1, &[80], &[]), &[]).await.ingress;
    let edits =
        [("azure-pip-ip-tags", "RoutingPreference=Internet"), ("azure-pls-create", "true"), NO_FLOATING_IP];
    ensure(&bed, &Service { ingress, ..service(1, &[80], &edits) }, &[]).await;
    let state = bed.state();
    assert_eq!(state.of_kind("publicIPAddresses")[0]["properties"]["ipTags"][0]["tag"], "Internet");
    assert_eq!((state.of_kind("privateLinkServices").len(), state.served().len()), (1, 1));
}
