//! A takeover leaves alone what the former provider left behind.

use cloudgate_simulators::azure::{Effect, Fault};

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
    assert_eq!(bed.state().security(), set([format!("Allow Tcp Internet>{address}:81")]));
    assert!(!bed.get("publicIPAddresses/unused").is_null());
}

#[tokio::test(start_paused = true)]
async fn such_an_edit_lets_go_of_the_addresses_in_the_status_even_if_it_is_cut_short() {
    let additional = [("azure-additional-public-ips", "203.0.113.9")];
    for now in [&[][..], &[("azure-load-balancer-internal", "true")]] {
        let bed = Bed::new().await;
        let ingress = bed.send(Bed::request(&service(1, &[80], &additional), &[])).await.unwrap().ingress;
        let edited = Service { adopted: true, ingress, ..service(1, &[80], now) };
        bed.simulator.inject(Fault::on("PUT", GROUP_PATH, Effect::refuse(403, "AuthorizationFailed")));
        bed.ensure(&edited).await.unwrap_err();
        bed.simulator.clear_faults();
        let bed = bed.restarted().await;
        let address = bed.ensure(&edited).await.unwrap();
        let if_public =
            BTreeSet::from_iter(now.is_empty().then(|| format!("Allow Tcp Internet>{address}:80")));
        assert_eq!(bed.state().security(), if_public);
        assert_eq!(bed.state().of_kind("publicIPAddresses").len(), if_public.len());
    }
}

#[tokio::test(start_paused = true)]
async fn leftovers_outlast_a_write_that_is_not_for_the_service() {
    let (bed, adopted, _) = with_leftovers(&[], &[NO_FLOATING_IP]).await;
    let mut balancer = bed.get("loadBalancers/prod");
    balancer["properties"]["provisioningState"] = "Failed".into();
    bed.simulator.load(balancer);
    let warnings = bed.send(Bed::request(&adopted, &[])).await.unwrap().warnings;
    assert_eq!(reasons(&warnings), ["LeftoverKept"; 2]);
    assert_eq!(bed.writes().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_is_too_wide_on_the_address_in_use_is_no_leftover() {
    let bed = Bed::new().await;
    let address = bed.ensure(&service(1, &[80], &[])).await.unwrap();
    let narrowed = service(1, &[80], &[("azure-allowed-ip-ranges", "198.51.100.0/24")]);
    bed.ensure(&Service { adopted: true, ..published(narrowed, &address) }).await.unwrap();
    assert_eq!(bed.state().security(), set([format!("Allow Tcp 198.51.100.0/24>{address}:80")]));
}
