//! A takeover leaves alone what the former provider left behind.

use super::*;

const GROUP_PATH: &str = "networkSecurityGroups/cluster-nsg";

/// `now`, with the security rules that it had as `before` and an address that it no longer uses.
async fn with_leftovers(before: Annotations<'_>, now: Annotations<'_>) -> (Bed, Service, BTreeSet<String>) {
    let bed = Bed::new().await;
    let address = bed.ensure(&service(1, &[80], before)).await.unwrap();
    let mut stale = bed.get(GROUP_PATH)["properties"]["securityRules"][0].clone();
    let service = published(service(1, &[80], now), &address);
    bed.ensure(&service).await.unwrap();
    let needed = bed.state().security();
    stale["properties"]["priority"] = 900.into();
    tamper(&bed.simulator, GROUP_PATH, |group| push(group, "securityRules", stale));
    let tags = json!({"k8s-azure-service": "shop/s1", "k8s-azure-cluster-name": "prod"});
    add_address(&bed.simulator, GROUP, "unused", "203.0.113.7", "Standard", tags);
    bed.writes();
    (bed.restarted().await, Service { adopted: true, ..service }, needed)
}

fn is_tidy(bed: &Bed, needed: &BTreeSet<String>) -> bool {
    bed.state().security() == *needed && bed.get("publicIPAddresses/unused").is_null()
}

#[tokio::test(start_paused = true)]
async fn leftovers_stay_with_a_warning_until_the_service_is_edited() {
    for [before, now] in [[&[][..], &[NO_FLOATING_IP]], [&[NO_FLOATING_IP], &[]]] {
        let (bed, adopted, needed) = with_leftovers(before, now).await;
        assert_eq!(bed.plan(Bed::request(&adopted, &[]), false).await.unwrap(), []);
        let warnings = bed.send(Bed::request(&adopted, &[])).await.unwrap().warnings;
        assert_eq!(reasons(&warnings), ["LeftoverKept"; 2]);
        assert!(warnings[0].message.contains("k8s-azure-lb_allow_IPv4_"), "{warnings:?}");
        assert!(warnings[1].message.contains("public IP unused"), "{warnings:?}");
        assert!(bed.writes().is_empty());
        bed.ensure(&Service { adopted: false, ..adopted }).await.unwrap();
        assert!(is_tidy(&bed, &needed));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_takes_the_leftovers_along() {
    let (bed, adopted, _) = with_leftovers(&[], &[NO_FLOATING_IP]).await;
    bed.delete(&adopted).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_the_former_provider_never_carried_out_is_carried_out_whole() {
    let (bed, adopted, _) = with_leftovers(&[], &[NO_FLOATING_IP]).await;
    let edited = Service { ports: service(1, &[81], &[]).ports, annotations: [].into(), ..adopted };
    let address = bed.ensure(&edited).await.unwrap();
    assert!(is_tidy(&bed, &set([format!("Allow Tcp Internet>{address}:81")])));
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_is_too_wide_on_the_address_in_use_is_no_leftover() {
    let bed = Bed::new().await;
    let address = bed.ensure(&service(1, &[80], &[])).await.unwrap();
    let narrowed = service(1, &[80], &[("azure-allowed-ip-ranges", "198.51.100.0/24")]);
    bed.ensure(&Service { adopted: true, ..published(narrowed, &address) }).await.unwrap();
    assert_eq!(bed.state().security(), set([format!("Allow Tcp 198.51.100.0/24>{address}:80")]));
}
