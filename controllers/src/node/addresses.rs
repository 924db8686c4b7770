//! Which addresses a Node gets.

use std::net::IpAddr;

use cloudgate_proto::instances::v1::Address;
use cloudgate_runtime::Failure;
use k8s_openapi::api::core::v1::NodeAddress;

use super::tracked::{PROVIDED_IPS, Tracked};

/// The cloud's addresses. Those that the kubelet chose come first, and replace the others of their type.
pub fn wanted(node: &Tracked, from_cloud: &[Address]) -> Result<Vec<NodeAddress>, Failure> {
    if from_cloud.is_empty() {
        return Ok(node.addresses.clone());
    }
    let mut chosen: Vec<&Address> = Vec::new();
    for text in &node.node.provided_ips {
        let provided: IpAddr = text
            .parse()
            .map_err(|_| Failure::invalid(PROVIDED_IPS, format!("{text:.60?} is no IP address")))?;
        // `0.0.0.0` and `::` only state a preference for a family.
        if !provided.is_unspecified() {
            // One address can be of two types.
            let before = chosen.len();
            chosen.extend(from_cloud.iter().filter(|address| address.address.parse() == Ok(provided)));
            if chosen.len() == before {
                return Err(Failure::invalid(
                    PROVIDED_IPS,
                    format!("{provided} is not an address of the machine"),
                ));
            }
        }
    }
    let others =
        from_cloud.iter().filter(|address| !chosen.iter().any(|chosen| chosen.r#type == address.r#type));
    let convert =
        |address: &Address| NodeAddress { type_: address.r#type.clone(), address: address.address.clone() };
    let mut addresses: Vec<NodeAddress> = chosen.iter().copied().chain(others).map(convert).collect();
    let is_hostname = |address: &NodeAddress| address.type_ == "Hostname";
    if !addresses.iter().any(is_hostname) {
        addresses.extend(node.addresses.iter().find(|address| is_hostname(address)).cloned());
    }
    Ok(addresses)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kubelets_choice_comes_first_and_must_be_the_machines() {
        let cloud = [("InternalIP", "10.0.0.4"), ("ExternalIP", "203.0.113.4"), ("InternalIP", "fd00::4")];
        let cloud = cloud.map(|(kind, address)| Address { r#type: kind.into(), address: address.into() });
        let given = |provided: &str| {
            let addresses = vec![NodeAddress { type_: "Hostname".into(), address: "own".into() }];
            let node = serde_json::json!({"metadata": {"annotations": {PROVIDED_IPS: provided}}});
            wanted(&Tracked { addresses, ..Tracked::of(serde_json::from_value(node).unwrap(), &[]) }, &cloud)
                .map(|all| all.into_iter().map(|address| address.address).collect::<Vec<_>>().join(" "))
                .ok()
        };
        assert_eq!(given("").as_deref(), Some("10.0.0.4 203.0.113.4 fd00::4 own"));
        assert_eq!(given("fd00:0::4,10.0.0.4").as_deref(), Some("fd00::4 10.0.0.4 203.0.113.4 own"));
        assert_eq!(given("10.0.0.4").as_deref(), Some("10.0.0.4 203.0.113.4 own"));
        assert_eq!((given("10.0.0.5"), given("nonsense")), (None, None));
    }

    #[test]
    fn the_kubelets_choice_keeps_each_of_its_types() {
        let cloud = [("InternalIP", "10.0.0.4"), ("ExternalIP", "10.0.0.4"), ("ExternalIP", "fd00::4")];
        let cloud = cloud.map(|(kind, address)| Address { r#type: kind.into(), address: address.into() });
        let node = serde_json::json!({"metadata": {"annotations": {PROVIDED_IPS: "10.0.0.4"}}});
        let all = wanted(&Tracked::of(serde_json::from_value(node).unwrap(), &[]), &cloud).unwrap();
        assert_eq!(Vec::from_iter(all.iter().map(|it| &it.type_)), ["InternalIP", "ExternalIP"]);
        assert!(all.iter().all(|it| it.address == "10.0.0.4"));
    }
}
