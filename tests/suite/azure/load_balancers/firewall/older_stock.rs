//! The rules of a stock of before December 2023.

use super::*;

/// A Service on port 443 whose only rules are the `(head of the name, source)` given.
async fn served_by_older(bed: &Bed, annotations: Annotations<'_>, older: &[(&str, &str)]) -> Service {
    let web = bed.serve(service(1, &[443], annotations), &[]).await;
    let older = older.iter().zip(500..).map(|((head, source), priority)| {
        let name = format!("{head}-TCP-443-{}", source.replace('/', "_"));
        let (access, source) = if *source == "deny_all" { ("Deny", "*") } else { ("Allow", *source) };
        rule(&name, priority, access, source, &[address_of(&web)], "443")
    });
    bed.edit_rules(|rules| *rules = older.collect());
    bed.writes();
    web
}

#[tokio::test(start_paused = true)]
async fn an_older_rule_is_narrowed_with_its_service() {
    for head in [&prefix(1), "shared"] {
        let bed = Bed::new().await;
        let web = served_by_older(&bed, &[], &[(head, "Internet")]).await;
        bed.serve(edited(&web, &[443], &[OFFICE]), &[]).await;
        assert_eq!(
            bed.state().security(),
            set([format!("Allow Tcp 203.0.113.0/24>{}:443", address_of(&web))])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn older_rules_go_with_their_service() {
    for head in [&prefix(1), "shared"] {
        let bed = Bed::new().await;
        let web = served_by_older(&bed, &[OFFICE, DENY], &[(head, OFFICE.1), (head, "deny_all")]).await;
        bed.delete(&web).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn older_rules_that_do_what_is_asked_are_taken_over_without_a_write() {
    let halves = [(RANGES, "203.0.113.0/25,203.0.113.128/25"), DENY];
    for head in [&prefix(1), "shared"] {
        let bed = Bed::new().await;
        let older = [(head, "203.0.113.0/25"), (head, "203.0.113.128/25"), (head, "deny_all")];
        let web = Service { adopted: true, ..served_by_older(&bed, &halves, &older).await };
        assert_eq!(bed.send(Bed::request(&web, &[])).await.unwrap().warnings, []);
        assert!(bed.writes().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn an_older_deny_rule_does_not_cancel_a_source_that_is_added() {
    let bed = Bed::new().await;
    let head = prefix(1);
    let web = served_by_older(&bed, &[OFFICE, DENY], &[(&head, OFFICE.1), (&head, "deny_all")]).await;
    bed.serve(edited(&web, &[443], &[(RANGES, "203.0.113.0/24,198.51.100.0/24"), DENY]), &[]).await;
    assert!(bed.lets_in(STRANGER, address_of(&web), 443) && !bed.lets_in(NEIGHBOUR, address_of(&web), 443));
}

#[tokio::test(start_paused = true)]
async fn a_shared_older_rule_keeps_its_other_destinations() {
    let bed = Bed::new().await;
    let web = served_by_older(&bed, &[], &[("shared", "Internet")]).await;
    bed.edit_rules(|rules| {
        rules[0]["properties"]["destinationAddressPrefixes"] = json!([address_of(&web), "192.0.2.9"])
    });
    bed.delete(&web).await.unwrap();
    assert_eq!(bed.state().security(), set(["Allow Tcp Internet>192.0.2.9:443"]));
}

#[tokio::test(start_paused = true)]
async fn an_older_rule_that_was_edited_by_hand_is_replaced() {
    for (field, value) in [
        ("priority", json!(200)),
        ("destinationPortRange", json!("*")),
        ("destinationAddressPrefixes", json!(["0.0.0.0/0"])),
    ] {
        let bed = Bed::new().await;
        let web = served_by_older(&bed, &[], &[(&prefix(1), "Internet")]).await;
        bed.edit_rules(|rules| rules[0]["properties"][field] = value);
        bed.serve(web, &[]).await;
        assert_eq!(
            bed.names("securityRules"),
            set(["k8s-azure-lb_allow_IPv4_bc87afc9aeeece13e643801ad1da615f"]),
            "{field}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_older_rule_for_node_ports_follows_the_nodes() {
    let bed = Bed::new().await;
    bed.serve(service(1, &[443], &[NO_FLOATING_IP]), &[]).await;
    bed.edit_rules(|rules| rules[0]["name"] = format!("{}-TCP-443-Internet", prefix(1)).into());
    bed.sync(nodes([7]), None).await.unwrap();
    assert_eq!(bed.state().security(), set([format!("Allow Tcp Internet>{}:30010", node_address(7))]));
}
