//! Services that share an address, or the nodes' addresses.

use cloudgate_simulators::azure::{Effect, Fault};

use super::*;

const OFFICE: (&str, &str) = ("azure-allowed-ip-ranges", "203.0.113.0/24");

/// Two published Services on the address that was made for the first.
async fn pair(bed: &Bed, first: &[(&str, &str)], second: &[(&str, &str)]) -> (Service, Service, String) {
    let a = service(1, &[80], first);
    let address = bed.ensure(&a).await.unwrap();
    let (a, b) =
        (published(a, &address), Service { load_balancer_ip: address.clone(), ..service(2, &[443], second) });
    assert_eq!(bed.ensure_among(&b, &[&a]).await.unwrap(), address);
    (a, published(b, &address), address)
}

#[tokio::test(start_paused = true)]
async fn a_sharer_that_the_caller_does_not_mention_loses_nothing() {
    let bed = Bed::new().await;
    let (a, _, address) = pair(&bed, &[OFFICE, DENY], &[OFFICE, DENY]).await;
    bed.delete(&a).await.unwrap();
    assert_eq!(bed.state().served(), set([format!("Tcp {address}:443")]));
    assert_eq!(
        bed.state().security(),
        set([format!("Allow Tcp 203.0.113.0/24>{address}:443"), format!("Deny * *>{address}:*")])
    );
}

#[tokio::test(start_paused = true)]
async fn sharers_deleted_at_once_leave_nothing_though_each_names_the_other() {
    for side in [("azure-load-balancer-internal", "false"), INTERNAL] {
        let bed = Bed::new().await;
        let (a, b, _) = pair(&bed, &[side, OFFICE, DENY], &[side, OFFICE, DENY]).await;
        let peers = ([&b], [&a]);
        tokio::try_join!(bed.delete_among(&a, &peers.0, None), bed.delete_among(&b, &peers.1, None)).unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_taken_port_is_refused_and_its_owner_keeps_it() {
    let bed = Bed::new().await;
    let (a, b, address) = pair(&bed, &[], &[]).await;
    let before = bed.state();
    let rival = Service { load_balancer_ip: address, ..service(3, &[80], &[]) };
    assert_eq!(bed.ensure_among(&rival, &[&a, &b]).await.unwrap_err().detail().reason, "PortInUse");
    bed.delete_among(&rival, &[&a, &b], None).await.unwrap();
    assert_eq!(bed.state(), before);
}

#[tokio::test(start_paused = true)]
async fn the_first_service_cannot_move_an_address_from_under_the_second() {
    let bed = Bed::new().await;
    add_address(&bed.simulator, GROUP, "mine", "203.0.113.10", "Standard", json!({}));
    let (a, b, _) = pair(&bed, &[], &[]).await;
    let before = bed.state();
    let moving = Service { load_balancer_ip: "203.0.113.10".into(), ..a };
    assert_eq!(bed.ensure_among(&moving, &[&b]).await.unwrap_err().detail().reason, "AddressShared");
    assert_eq!(bed.state(), before);
}

#[tokio::test(start_paused = true)]
async fn a_sharer_without_rules_keeps_its_frontend_and_port() {
    let bed = Bed::new().await;
    let (a, b, address) =
        pair(&bed, &[INTERNAL, OFFICE], &[INTERNAL, OFFICE, ("port_443_no_lb_rule", "true")]).await;
    bed.delete_among(&a, &[&b], None).await.unwrap();
    assert_eq!(bed.state().entries("frontendIPConfigurations").len(), 1);
    assert_eq!(bed.state().security(), set([format!("Allow Tcp 203.0.113.0/24>{address}:443")]));
    bed.delete(&b).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_holds_both_sharers_ports_is_narrowed_to_the_one_that_stays() {
    let bed = Bed::new().await;
    let (a, b, address) = pair(&bed, &[], &[]).await;
    tamper(&bed.simulator, "networkSecurityGroups/cluster-nsg", |group| {
        let rules = group["properties"]["securityRules"].as_array_mut().unwrap();
        rules.truncate(1);
        rules[0]["name"] = "k8s-azure-lb_allow_IPv4_556f7044ec033071ec0dfcf7cd85bc93".into();
        rules[0]["properties"]["destinationPortRanges"] = json!(["443", "80"]);
    });
    bed.delete_among(&a, &[&b], None).await.unwrap();
    assert_eq!(bed.state().security(), set([format!("Allow Tcp Internet>{address}:443")]));
}

#[tokio::test(start_paused = true)]
async fn without_floating_ip_the_rules_name_nodes_and_node_ports() {
    let bed = Bed::new().await;
    let on_nodes =
        |form: &dyn Fn(String) -> String| (0..3).map(node_address).map(form).collect::<BTreeSet<_>>();
    let (open, denied) = (
        on_nodes(&|node| format!("Allow Tcp Internet>{node}:30010")),
        &on_nodes(&|node| format!("Deny Tcp *>{node}:30020"))
            | &on_nodes(&|node| format!("Allow Tcp AzureLoadBalancer>{node}:30020")),
    );
    let office = on_nodes(&|node| format!("Allow Tcp 203.0.113.0/24>{node}:30020"));
    let (a, b) = (service(1, &[80], &[NO_FLOATING_IP]), service(2, &[80], &[NO_FLOATING_IP, OFFICE, DENY]));
    bed.ensure_among(&b, &[&a]).await.unwrap();
    let address = bed.ensure_among(&a, &[&b]).await.unwrap();
    assert_eq!(bed.state().security(), &(&open | &office) | &denied);

    // A change of type takes the node ports out of the spec.
    bed.delete_among(&Service { ports: Vec::new(), ..b }, &[&a], None).await.unwrap();
    assert_eq!(bed.state().security(), open);
    bed.ensure(&service(1, &[80], &[])).await.unwrap();
    assert_eq!(bed.state().security(), set([format!("Allow Tcp Internet>{address}:80")]));
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_is_slow_to_land_closes_nothing_of_a_sharer_that_another_replica_adds_meanwhile() {
    let bed = Bed::new().await;
    let address = bed.ensure(&service(1, &[80], &[])).await.unwrap();
    let (other, edited) = (bed.restarted().await, published(service(1, &[80], &[OFFICE]), &address));
    bed.simulator.inject(Fault::on("PUT", "cluster-nsg", Effect::Delay { seconds: 20 }).times(1));
    let arrival = async {
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        other.ensure(&Service { load_balancer_ip: address.clone(), ..service(2, &[443], &[]) }).await
    };
    tokio::try_join!(bed.ensure(&edited), arrival).unwrap();
    assert_eq!(
        bed.state().security(),
        set([format!("Allow Tcp 203.0.113.0/24>{address}:80"), format!("Allow Tcp Internet>{address}:443")])
    );
}

#[tokio::test(start_paused = true)]
async fn a_deletion_spares_a_sharer_that_only_the_tag_and_its_security_rule_show() {
    let bed = Bed::new().await;
    let (a, _, address) = pair(&bed, &[], &[OFFICE, DENY]).await;
    // As when the load balancer was read before the sharer's write, and the security group after it.
    tamper(&bed.simulator, "loadBalancers/prod", |balancer| {
        let rules = balancer["properties"]["loadBalancingRules"].as_array_mut().unwrap();
        rules.retain(|rule| !text(&rule["name"]).starts_with(&prefix(2)));
    });
    bed.delete(&a).await.unwrap();
    assert_eq!(
        bed.state().security(),
        set([format!("Allow Tcp 203.0.113.0/24>{address}:443"), format!("Deny * *>{address}:*")])
    );
}
