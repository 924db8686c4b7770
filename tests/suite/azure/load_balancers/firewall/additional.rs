//! `azure-additional-public-ips` opens no address that is somebody else's.

use super::*;

const ADDITIONAL: &str = "azure-additional-public-ips";
/// The frontend of something outside the cluster, which is what the annotation is for.
const GLOBAL: &str = "192.0.2.77";

#[tokio::test(start_paused = true)]
async fn another_services_address_is_refused_by_name_and_stays_as_it_is() {
    for annotations in [&[OFFICE][..], &[OFFICE, INTERNAL, DENY]] {
        let bed = Bed::new().await;
        let holder = bed.serve(service(1, &[443], annotations), &[]).await;
        let before = bed.state();
        let intruder = service(2, &[443], &[(ADDITIONAL, address_of(&holder))]);
        let refusal = bed.refusal(&intruder, &[&holder]).await.to_string();
        assert!(refusal.contains("Service shop/s1"), "{refusal}");
        assert_eq!(bed.refusal(&intruder, &[]).await.detail().reason, "ReachesBeyondService");
        bed.delete(&intruder).await.unwrap();
        assert_eq!(bed.state(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_nodes_address_is_refused_by_name_and_keeps_its_rules() {
    let bed = Bed::new().await;
    bed.serve(service(1, &[80], &[NO_FLOATING_IP]), &[]).await;
    let before = bed.state();
    let intruder = service(2, &[22, 30_010], &[(ADDITIONAL, &node_address(1))]);
    let refusal = bed.refusal(&intruder, &[]).await.to_string();
    assert!(refusal.contains("node node-1"), "{refusal}");
    bed.delete(&intruder).await.unwrap();
    assert_eq!(bed.state(), before);
}

#[tokio::test(start_paused = true)]
async fn a_private_address_is_refused_since_any_machine_may_have_it() {
    let bed = Bed::new().await;
    let refusal = bed.refusal(&service(1, &[22], &[(ADDITIONAL, NEIGHBOUR)]), &[]).await;
    assert_eq!(refusal.detail().reason, "ReachesBeyondService");
    bed.assert_nothing_is_left();
}

/// Asks for port 22 of `address`, in a cluster whose pods have 10.244.0.0/16.
async fn open_with_pod_range(bed: &Bed, address: &str) -> Result<Outcome, Failure> {
    let mut request = Bed::request(&service(1, &[22], &[(ADDITIONAL, address)]), &[]);
    request.cluster.as_mut().unwrap().pod_cidrs = vec!["10.244.0.0/16".into()];
    bed.send(request).await
}

#[tokio::test(start_paused = true)]
async fn a_private_address_is_opened_only_beyond_the_pods_and_the_security_groups_subnets() {
    let bed = Bed::new().await;
    bed.simulator.associate_security_group().unwrap();
    let group = json!({"id": network_id(GROUP, NSG)});
    let subnet = json!({"name": "theirs", "properties": {"addressPrefix": "172.16.0.0/24", "networkSecurityGroup": group}});
    let network = json!({"addressSpace": {"addressPrefixes": ["172.16.0.0/16"]}, "subnets": [subnet]});
    let id = network_id(GROUP, "virtualNetworks/other");
    bed.simulator.put(&id, json!({"location": LOCATION, "properties": network})).unwrap();

    for (address, why) in
        [("10.244.9.9", "10.244.0.0/16"), ("10.224.9.9", "subnet nodes"), ("172.16.0.9", "subnet theirs")]
    {
        let refusal = open_with_pod_range(&bed, address).await.unwrap_err();
        assert_eq!(refusal.detail().reason, "ReachesBeyondService");
        assert!(refusal.to_string().contains(why), "{refusal}");
        assert!(!bed.lets_in(STRANGER, address, 22));
    }
    let refusal = bed.refusal(&service(1, &[22], &[(ADDITIONAL, "192.168.0.1")]), &[]).await;
    assert!(refusal.to_string().contains("--cluster-cidr"), "{refusal}");

    open_with_pod_range(&bed, "192.168.0.1").await.unwrap();
    assert!(bed.lets_in(STRANGER, "192.168.0.1", 22));
}

#[tokio::test(start_paused = true)]
async fn no_private_address_is_opened_in_a_security_group_that_an_interface_has() {
    let bed = Bed::new().await;
    bed.simulator.associate_security_group().unwrap();
    let subnet = json!({"id": network_id(GROUP, "virtualNetworks/cluster-vnet/subnets/frontends")});
    let interface = json!({
        "networkSecurityGroup": {"id": network_id(GROUP, NSG)},
        "ipConfigurations": [{"name": "first", "properties": {"subnet": subnet}}],
    });
    let id = network_id(GROUP, "networkInterfaces/bastion");
    bed.simulator.put(&id, json!({"location": LOCATION, "properties": interface})).unwrap();
    let refusal = open_with_pod_range(&bed, "10.225.0.9").await.unwrap_err();
    assert!(refusal.to_string().contains("not attached to subnets alone"), "{refusal}");
}

/// Adds an address to the first rule and to the status, as stock does for the annotation.
fn grant(bed: &Bed, served: &Service, address: &str) -> Service {
    bed.edit_rules(|rules| {
        let rule = &mut rules.last_mut().unwrap()["properties"];
        rule["destinationAddressPrefixes"] = json!([rule["destinationAddressPrefix"].take(), address]);
    });
    let mut granted = edited(served, &[served.ports[0].port], &[(ADDITIONAL, address)]);
    granted.ingress.push(Ingress::at(address));
    granted
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_opened_earlier_is_closed_as_the_service_is_refused() {
    let bed = Bed::new().await;
    let intruder = grant(&bed, &bed.serve(service(1, &[22], &[]), &[]).await, &node_address(1));
    bed.refusal(&intruder, &[]).await;
    assert_eq!(bed.state().security(), set([format!("Allow Tcp Internet>{}:22", address_of(&intruder))]));
}

#[tokio::test(start_paused = true)]
async fn a_frontend_that_another_service_opened_earlier_is_closed_by_its_holder() {
    let bed = Bed::new().await;
    let holder = bed.serve(service(1, &[443], &[OFFICE]), &[]).await;
    let intruder = grant(&bed, &bed.serve(service(2, &[443], &[]), &[]).await, address_of(&holder));
    bed.serve(holder.clone(), &[&intruder]).await;
    assert!(!bed.lets_in(STRANGER, address_of(&holder), 443));
    assert!(bed.lets_in(STRANGER, address_of(&intruder), 443));
}

#[tokio::test(start_paused = true)]
async fn a_private_address_that_the_status_has_already_stays_open() {
    let bed = Bed::new().await;
    let web = grant(&bed, &bed.serve(service(1, &[443], &[]), &[]).await, NEIGHBOUR);
    assert!(!bed.has_work_for(&web, &[]).await);
}

#[tokio::test(start_paused = true)]
async fn a_port_of_an_additional_address_belongs_to_the_service_that_had_it_first() {
    let bed = Bed::new().await;
    let holder = bed.serve(service(2, &[443], &[OFFICE, (ADDITIONAL, GLOBAL)]), &[]).await;
    let sharer = bed.serve(service(1, &[80], &[(ADDITIONAL, GLOBAL)]), &[&holder]).await;
    let intruder = edited(&sharer, &[443], &[(ADDITIONAL, GLOBAL)]);
    let refusal = bed.refusal(&intruder, &[&holder]).await.to_string();
    assert!(refusal.contains("port 443") && refusal.contains("shop/s2"), "{refusal}");

    let moved = edited(&holder, &[443], &[(RANGES, "198.51.100.0/24"), (ADDITIONAL, GLOBAL)]);
    let moved = bed.serve(moved, &[&intruder]).await;
    assert!(!bed.lets_in(EMPLOYEE, GLOBAL, 443) && bed.lets_in(EMPLOYEE, GLOBAL, 80));
    bed.delete_among(&intruder, &[&moved], None).await.unwrap();
    assert!(bed.lets_in(STRANGER, GLOBAL, 443) && !bed.lets_in(STRANGER, GLOBAL, 80));
}

#[tokio::test(start_paused = true)]
async fn a_former_port_closes_on_an_additional_address_of_the_other_family() {
    let bed = Bed::new().await;
    let more = [(ADDITIONAL, "2001:db8::7")];
    let web = bed.serve(service(1, &[80], &more), &[]).await;
    let web = bed.serve(edited(&web, &[81], &more), &[]).await;
    let open = web.ingress.iter().map(|ingress| format!("Allow Tcp Internet>{}:81", ingress.ip));
    assert_eq!(bed.state().security(), open.collect());
}
