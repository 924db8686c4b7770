//! Services that want what the other has.

use super::*;

/// Services on `ports`, each pinned to one address, and then edited to pin the next one's.
async fn rotated(bed: &Bed, ports: &[i32], pins: &[Annotations<'_>]) -> Vec<Service> {
    let mut edited = Vec::new();
    for (index, (port, pin)) in ports.iter().zip(pins).enumerate() {
        let source = format!("198.51.100.{index}/32");
        let with_source = |pin: Annotations<'_>| {
            service(index as i32 + 1, &[*port], &[pin, &[(OFFICE.0, &source)]].concat())
        };
        let served = serve(bed, &with_source(pin)).await;
        edited.push(Service { ingress: served.ingress, ..with_source(pins[(index + 1) % ports.len()]) });
    }
    edited
}

async fn serve_all(bed: &Bed, services: &[Service]) -> Vec<Service> {
    let peers = Vec::from_iter(services);
    futures::future::join_all(services.iter().map(|service| serve_among(bed, service, &peers))).await
}

fn assert_each_has_the_next_address(bed: &Bed, before: &[Service], after: &[Service]) {
    let mut expected = [BTreeSet::new(), BTreeSet::new()];
    for (index, service) in after.iter().enumerate() {
        assert_eq!(service.ingress, before[(index + 1) % before.len()].ingress);
        let place = format!("{}:{}", address(service), service.ports[0].port);
        expected[0].insert(format!("Tcp {place}"));
        expected[1].insert(format!("Allow Tcp 198.51.100.{index}/32>{place}"));
    }
    assert_eq!(traffic(bed), expected);
}

async fn bed_with_addresses() -> Bed {
    let bed = Bed::new().await;
    for (name, last) in [("one", 1), ("two", 2), ("three", 3)] {
        add_users_address(&bed, name, &format!("203.0.113.{last}"));
    }
    bed
}

#[tokio::test(start_paused = true)]
async fn two_services_swap_their_public_ips_in_one_write() {
    let bed = bed_with_addresses().await;
    let edited = rotated(&bed, &[80, 80], &[&[(PIP_NAME, "one")], &[(PIP_NAME, "two")]]).await;
    bed.writes();
    let served = serve_all(&bed, &edited).await;
    assert_each_has_the_next_address(&bed, &edited, &served);
    assert_eq!(bed.writes().iter().filter(|write| write.writes("loadBalancers")).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn three_services_rotate_their_private_addresses() {
    let bed = Bed::new().await;
    let pins = ["10.224.9.1", "10.224.9.2", "10.224.9.3"].map(|address| [INTERNAL, (FIXED, address)]);
    let edited = rotated(&bed, &[80; 3], &pins.each_ref().map(|pin| &pin[..])).await;
    assert_each_has_the_next_address(&bed, &edited, &serve_all(&bed, &edited).await);
}

#[tokio::test(start_paused = true)]
async fn services_on_different_ports_swap_one_after_the_other() {
    let bed = bed_with_addresses().await;
    let edited = rotated(&bed, &[80, 443], &[&[(PIP_NAME, "one")], &[(PIP_NAME, "two")]]).await;
    let served = [serve(&bed, &edited[0]).await, serve(&bed, &edited[1]).await];
    assert_each_has_the_next_address(&bed, &edited, &served);
    for service in &served {
        bed.delete(service).await.unwrap();
    }
    assert_eq!(bed.state().leftovers(), ["one", "three", "two"]);
}

#[tokio::test(start_paused = true)]
async fn no_swap_moves_a_service_whose_edit_is_refused() {
    let bed = bed_with_addresses().await;
    let edited = rotated(&bed, &[80, 80], &[&[(PIP_NAME, "one")], &[(PIP_NAME, "two")]]).await;
    let invalid = annotated(&edited[1], &[(PIP_NAME, "one"), ("azure-load-balancer-tcp-idle-timeout", "3")]);
    let before = bed.state();
    let (_, message) = failure_of(&bed, &edited[0], &[&invalid]).await;
    assert!(message.contains("Service shop/s2"), "{message}");
    assert_eq!(bed.state(), before);
}

#[tokio::test(start_paused = true)]
async fn a_swap_waits_until_azure_has_accepted_the_service_tags_of_both() {
    let bed = bed_with_addresses().await;
    let edited = rotated(&bed, &[80, 80], &[&[(PIP_NAME, "one")], &[(PIP_NAME, "two")]]).await;
    let tagged = |index: usize, pin, tag| {
        annotated(&edited[index], &[(PIP_NAME, pin), ("azure-allowed-service-tags", tag)])
    };
    let first = tagged(0, "two", "AzureCloud");
    let mistyped = tagged(1, "one", "AzureFrontDor");
    let before = bed.state().served();
    for (service, peer) in [(&first, &mistyped), (&mistyped, &first), (&first, &mistyped)] {
        failure_of(&bed, service, &[peer]).await;
        let frontends = bed.get("publicIPAddresses/one")["properties"]["ipConfiguration"].to_string();
        assert!(frontends.contains(&prefix(1)) && bed.state().served() == before);
    }
    let second = tagged(1, "one", "Storage");
    assert_eq!(serve_among(&bed, &second, &[&first]).await.ingress, first.ingress);
    assert_eq!(serve_among(&bed, &first, &[&second]).await.ingress, second.ingress);
    let asked = ["Allow Tcp AzureCloud>203.0.113.2:80", "Allow Tcp Storage>203.0.113.1:80"];
    assert_eq!(bed.state().security(), set(asked));
}

#[tokio::test(start_paused = true)]
async fn a_swapped_service_gets_its_own_sources_though_the_rest_of_its_edit_is_refused() {
    let bed = bed_with_addresses().await;
    let mut edited = rotated(&bed, &[80, 80], &[&[(PIP_NAME, "one")], &[(PIP_NAME, "two")]]).await;
    edited[0].annotations.extend(service(0, &[], &[(LABEL, "shop_1")]).annotations);
    let second = serve_among(&bed, &edited[1], &[&edited[0]]).await;
    let outcome = bed.send(Bed::request(&edited[0], &[&second])).await.unwrap();
    assert_eq!(outcome.unserved.len(), 1);
    assert_each_has_the_next_address(
        &bed,
        &edited,
        &[Service { ingress: outcome.ingress, ..edited[0].clone() }, second],
    );
}

#[tokio::test(start_paused = true)]
async fn two_services_swap_their_dns_labels() {
    let bed = Bed::new().await;
    let one = annotated(&serve(&bed, &service(1, &[80], &[(LABEL, "blue")])).await, &[(LABEL, "green")]);
    let two = annotated(&serve(&bed, &service(2, &[80], &[(LABEL, "green")])).await, &[(LABEL, "blue")]);
    let (outcome, message) = failure_of(&bed, &one, &[&two]).await;
    assert!(message.contains("Service shop/s2") && outcome.peer_addresses.contains(&address(&two).into()));
    serve_among(&bed, &two, &[&one]).await;
    serve_among(&bed, &one, &[&two]).await;
    assert_eq!([&labels(&bed)[address(&one)], &labels(&bed)[address(&two)]], ["green", "blue"]);
}

#[tokio::test(start_paused = true)]
async fn a_label_follows_its_service_from_one_users_address_to_another() {
    let bed = bed_with_addresses().await;
    let web = serve(&bed, &service(1, &[80], &[(PIP_NAME, "one"), (LABEL, "shop")])).await;
    serve(&bed, &annotated(&web, &[(PIP_NAME, "two"), (LABEL, "shop")])).await;
    assert_eq!(labels(&bed), [("203.0.113.2".into(), "shop".into())].into());
}

#[tokio::test(start_paused = true)]
async fn a_clash_on_a_tagged_address_names_the_other_service() {
    let bed = Bed::new().await;
    let first = serve(&bed, &service(1, &[80], &[(LABEL, "shop")])).await;
    for rival in [(FIXED, address(&first)), (LABEL, "shop")] {
        let (_, message) = failure_of(&bed, &service(2, &[80], &[rival]), &[]).await;
        assert!(message.contains("Service shop/s1"), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_clash_on_a_private_address_asks_for_the_other_service_and_then_names_it() {
    let bed = Bed::new().await;
    let pin = [INTERNAL, (FIXED, "10.224.9.1")];
    let first = serve(&bed, &service(1, &[80], &pin)).await;
    let (outcome, _) = failure_of(&bed, &service(2, &[80], &pin), &[]).await;
    assert_eq!(outcome.peer_addresses, ["10.224.9.1"]);
    let (_, message) = failure_of(&bed, &service(2, &[80], &pin), &[&first]).await;
    assert!(message.contains("Service shop/s1"), "{message}");
}
