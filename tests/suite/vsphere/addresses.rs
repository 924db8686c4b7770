//! Which addresses a node gets.

use super::*;

/// The addresses after the hostname, as `I` or `E` and the address, or the error.
async fn chosen(bed: &Bed, provided: &[&str]) -> String {
    let node = Node { provided_ips: provided.iter().map(|it| it.to_string()).collect(), ..identified(1) };
    bed.backend.metadata(&node).await.map_or_else(described, |metadata| {
        let (hostname, others) = metadata.addresses.split_first().unwrap();
        assert_eq!([&hostname.r#type, &hostname.address], ["Hostname", "node-1"]);
        Vec::from_iter(others.iter().map(|it| format!("{:.1} {}", it.r#type, it.address))).join(" ")
    })
}

#[tokio::test(start_paused = true)]
async fn the_choice_is_stocks() {
    let nics = [
        ("", "172.17.0.1"),
        ("R&D", "127.0.0.1 169.254.0.1 fe80::1 10.0.0.5 fd00::5 10.0.1.5"),
        ("Public", "203.0.113.5"),
    ];
    for (nodes, global, expected) in [
        ("", "", "I 10.0.0.5 E 10.0.0.5"),
        ("", "  ipFamily: [ipv6, ipv4]", "I fd00::5 E fd00::5 I 10.0.0.5 E 10.0.0.5"),
        ("internalNetworkSubnetCidr: '10.0.1.0/24,10.0.0.0/24'", "", "I 10.0.1.5"),
        ("internalNetworkSubnetCidr: 172.17.0.0/16", "", "I 10.0.0.5 E 10.0.0.5"),
        ("externalVmNetworkName: PUBLIC", "", "E 203.0.113.5"),
        ("internalVmNetworkName: r&d, externalVmNetworkName: public", "", "I 10.0.0.5 E 203.0.113.5"),
        ("internalVmNetworkName: r&d, internalNetworkSubnetCidr: 203.0.113.0/24", "", "I 203.0.113.5"),
        ("excludeInternalNetworkSubnetCidr: 10.0.0.0/24", "", "I 10.0.1.5 E 10.0.0.5"),
        ("internalVmNetworkName: a, externalVmNetworkName: b", "", "MachineIncomplete"),
    ] {
        let text = config_text(&format!("nodes: {{{nodes}}}")) + global;
        let bed = Bed::of(Config::parse("f".as_ref(), &text, &environment()).unwrap());
        bed.east.world().add(1).nics(&nics);
        assert_eq!(chosen(&bed, &[]).await.split(": ").next(), Some(expected), "{nodes}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_has_said_nothing_yet_is_present_but_has_no_metadata() {
    let bed = Bed::new("");
    bed.east.world().add(1).set("guest.hostName", "").nics(&[("a", "fe80::1")]);
    assert_has(&chosen(&bed, &[]).await, "has no hostname yet");
    bed.east.world().at("vm-1").set("guest.hostName", "node-1");
    assert_has(&chosen(&bed, &[]).await, "has no usable IPv4 address yet");
    assert_eq!(bed.state(1).await, "Present");
}

#[tokio::test(start_paused = true)]
async fn static_addresses_come_first_however_extra_config_is_read() {
    for lacks_keyed_paths in [false, true] {
        let bed = Bed::new("");
        bed.east.world().lacks_keyed_paths = lacks_keyed_paths;
        let metadata = "network: {ethernets: {id0: {addresses: [10.9.9.9/8, 10.0.0.21/24]}}}";
        bed.east.world().add(1).nics(&[("a", "10.0.0.100 10.0.0.21")]).metadata(metadata);
        assert_eq!(chosen(&bed, &[]).await, "I 10.0.0.21 E 10.0.0.21");
        bed.east.world().at("vm-1").metadata("a: [");
        assert_has(&chosen(&bed, &[]).await, "has guestinfo.metadata that is neither YAML nor JSON");
    }
}

#[tokio::test(start_paused = true)]
async fn f29_the_kubelets_address_wins_over_a_virtual_ip_in_any_order() {
    let [shared, own, bridge] = ["10.0.0.100", "10.0.0.21", "172.17.0.1"];
    let excluding = Bed::new("nodes: {exclude-internal-network-subnet-cidr: '10.0.0.100/32,172.17.0.0/16'}");
    let warning = "nodes.exclude-internal-network-subnet-cidr: read as excludeInternalNetworkSubnetCidr";
    assert_has(&excluding.config.warnings.concat(), warning);
    let plain = Bed::new("");
    for mut order in [[shared, own, bridge], [shared, bridge, own], [own, shared, bridge]] {
        for _ in 0..2 {
            order.reverse();
            for (bed, provided) in
                [(&plain, &[own][..]), (&excluding, &[own]), (&excluding, &[]), (&excluding, &[shared])]
            {
                bed.east.world().add(1).nics(&[("a", &order.join(" "))]);
                assert!(chosen(bed, provided).await.starts_with("I 10.0.0.21 "), "{order:?} {provided:?}");
            }
        }
    }
}
