//! IPv6 and dual stack.

use super::*;
use crate::azure::instances::provider_id;

const BOTH: &[IpFamily] = &[IpFamily::Ipv4, IpFamily::Ipv6];

async fn bed(changes: Value) -> Bed {
    Bed::on(Simulator::with_dual_stack_cluster(Settings::default()).unwrap(), changes).await
}

fn with(families: &[IpFamily], service: Service) -> Service {
    Service { ip_families: families.iter().map(|family| (*family).into()).collect(), ..service }
}

fn dual_nodes(indices: impl IntoIterator<Item = usize> + Clone) -> NodeList {
    let mut list = nodes(indices.clone());
    for (node, index) in list.items.iter_mut().zip(indices) {
        node.internal_ips.push(format!("fd00::1:0:0:16:{index}"));
        node.provider_id = provider_id(&format!("virtualMachines/node-{index}"));
    }
    list
}

async fn ensure(bed: &Bed, service: &Service) -> Result<Vec<String>, Failure> {
    let outcome =
        bed.send(EnsureRequest { nodes: Some(dual_nodes(0..2)), ..Bed::request(service, &[]) }).await?;
    Ok(outcome.ingress.into_iter().map(|ingress| ingress.ip).collect())
}

#[tokio::test(start_paused = true)]
async fn each_family_gets_its_own_address_rule_pool_and_sources() {
    let (bed, p) = (bed(json!({})).await, prefix(1));
    let ranges = ("azure-allowed-ip-ranges", "198.51.100.0/24,2001:db8:a::/49,2001:db8:a:8000::/49");
    let web = with(BOTH, service(1, &[80], &[ranges, DENY, ("azure-dns-label-name", "web")]));
    let [v4, v6] = &ensure(&bed, &web).await.unwrap()[..] else { panic!() };
    assert_eq!(bed.names("frontendIPConfigurations"), set([p.clone(), format!("{p}-IPv6")]));
    assert_eq!(bed.names("probes"), set([format!("{p}-TCP-80"), format!("{p}-TCP-80-IPv6")]));
    assert_eq!(bed.pools()["prod/prod-IPv6"], set(["fd00::1:0:0:16:0", "fd00::1:0:0:16:1"]));
    assert_eq!(bed.pools()["prod/prod"], set([node_address(0), node_address(1)]));
    let public = bed.get(&format!("publicIPAddresses/prod-{p}-IPv6"));
    assert_eq!(
        (&public["properties"]["ipAddress"], &public["properties"]["dnsSettings"]["domainNameLabel"]),
        (&json!(v6), &json!("web"))
    );
    let expected = [
        format!("Allow Tcp 198.51.100.0/24>{v4}:80"),
        format!("Allow Tcp 2001:db8:a::/48>{v6}:80"),
        format!("Deny * *>{v4}:*"),
        format!("Deny * *>{v6}:*"),
    ];
    assert_eq!(bed.state().security(), set(expected));
    assert!(bed.names("securityRules").contains("k8s-azure-lb_deny-all_IPv6"));

    bed.writes();
    ensure(&bed.restarted().await, &web).await.unwrap();
    assert!(bed.writes().is_empty());
    assert_eq!(ensure(&bed, &with(&BOTH[..1], web.clone())).await.unwrap(), [v4.as_str()]);
    assert_eq!((bed.state().of_kind("publicIPAddresses").len(), bed.state().security().len()), (1, 2));
    bed.delete(&web).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_lone_ipv6_service_has_plain_names_and_keeps_its_private_address_when_it_gains_ipv4() {
    let (bed, p) = (bed(json!({})).await, prefix(1));
    let inner = with(&BOTH[1..], service(1, &[80], &[INTERNAL]));
    let v6 = ensure(&bed, &inner).await.unwrap().remove(0);
    assert_eq!(
        (bed.names("frontendIPConfigurations"), bed.names("backendAddressPools")),
        (set([&p]), set(["prod-IPv6"]))
    );
    let state = bed.state();
    let rule = &state.entries("loadBalancingRules")[0]["properties"];
    assert_eq!((&rule["backendPort"], &rule["enableFloatingIP"]), (&json!(30010), &json!(false)));

    let addresses = ensure(&bed, &with(BOTH, published(inner.clone(), &v6))).await.unwrap();
    assert!(addresses.len() == 2 && addresses.contains(&v6), "{addresses:?}");
    assert_eq!(ensure(&bed, &published(inner.clone(), &v6)).await.unwrap(), [v6]);
    bed.delete(&inner).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn node_rules_and_pools_follow_the_nodes_in_both_families() {
    let bed = bed(json!({})).await;
    let direct = with(BOTH, service(1, &[80], &[NO_FLOATING_IP]));
    ensure(&bed, &direct).await.unwrap();
    bed.sync(dual_nodes(1..3), None).await.unwrap();
    let nodes = [node_address(1), node_address(2), "fd00::1:0:0:16:1".into(), "fd00::1:0:0:16:2".into()];
    assert_eq!(
        bed.state().security(),
        set(nodes.clone().map(|node| format!("Allow Tcp Internet>{node}:30010")))
    );
    assert_eq!(bed.state().members(), set(nodes));
    bed.delete(&direct).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_machine_joins_each_pool_with_the_configuration_of_its_family() {
    let bed = bed(json!({"loadBalancerBackendPoolConfigurationType": null})).await;
    bed.simulator.add_dual_stack_fleet(2, 0, 0);
    ensure(&bed, &with(BOTH, service(1, &[80], &[]))).await.unwrap();
    let joined = bed.state().interfaces_in_pools();
    assert_eq!((joined.len(), joined.iter().filter(|id| id.ends_with("/ip1")).count()), (4, 2), "{joined:?}");
}

#[tokio::test(start_paused = true)]
async fn an_address_of_the_wrong_family_is_refused_or_named_as_ignored() {
    let bed = bed(json!({})).await;
    add_address(&bed.simulator, GROUP, "four", "203.0.113.10", "Standard", json!({}));
    for (key, value) in [("azure-load-balancer-ipv6", "203.0.113.10"), ("azure-pip-name-ipv6", "four")] {
        let failure = ensure(&bed, &with(BOTH, service(1, &[80], &[(key, value)]))).await.unwrap_err();
        assert!(failure.detail().field.ends_with(key) && bed.writes().is_empty(), "{failure}");
    }
    let outcome =
        bed.send(Bed::request(&service(1, &[80], &[("azure-load-balancer-ipv6", "2001:db8::1")]), &[])).await;
    assert_eq!(reasons(&outcome.unwrap().warnings), ["AnnotationWithoutEffect"]);
}
