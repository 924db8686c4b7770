//! From the service's documents to what a Node is told. A missing value comes as empty text.

use serde_json::{Map, Value, json};

use crate::compute::MachineId;

const FAMILIES: [&str; 2] = ["ipv4", "ipv6"];

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn first_address<'a>(instance: &'a Value, family: &str) -> &'a Value {
    &instance["network"]["interface"][0][family]["ipAddress"][0]
}

pub fn has_public_address(instance: &Value) -> bool {
    FAMILIES.iter().any(|family| text(&first_address(instance, family)["publicIpAddress"]).is_some())
}

pub fn describe(instance: &Value, balancer: &Value) -> Result<Value, String> {
    let compute = &instance["compute"];
    let required = |key: &str| text(&compute[key]).ok_or_else(|| format!("its reply has no compute.{key}"));
    let name = match (text(&compute["vmScaleSetName"]), text(&compute["osProfile"]["computerName"])) {
        (Some(_), Some(computer)) => computer.to_lowercase(),
        _ => required("name")?.into(),
    };
    let region = required("location")?.to_lowercase();
    let zone = match text(&compute["zone"]) {
        Some(zone) => format!("{region}-{zone}"),
        None => text(&compute["platformFaultDomain"]).unwrap_or("0").into(),
    };
    Ok(json!({
        "providerID": provider_id(required("resourceId")?).ok_or("its compute.resourceId is not a machine's id")?,
        "addresses": addresses(&name, instance, balancer)?,
        "name": name,
        "instanceType": required("vmSize")?,
        "zone": zone,
        "region": region,
        "labels": labels(compute),
    }))
}

/// Stock also lower-cases the subscription when it comes from this service.
fn provider_id(resource: &str) -> Option<String> {
    let subscription = resource.split('/').nth(2)?;
    let id = resource.replacen(subscription, &subscription.to_lowercase(), 1);
    MachineId::of(&id.as_str().into()).map(|machine| machine.provider_id())
}

fn addresses(name: &str, instance: &Value, balancer: &Value) -> Result<Vec<Value>, String> {
    let mut found = vec![("Hostname", name)];
    for own in FAMILIES.map(|family| first_address(instance, family)) {
        let private = text(&own["privateIpAddress"]);
        let public = text(&own["publicIpAddress"]).or_else(|| frontend(balancer, private?));
        found.extend(private.map(|address| ("InternalIP", address)));
        found.extend(public.map(|address| ("ExternalIP", address)));
    }
    if found.len() == 1 {
        return Err("its reply has no IP address for the first network interface".into());
    }
    Ok(found.into_iter().map(|(kind, address)| json!({"type": kind, "address": address})).collect())
}

/// The load balancer's address for a private one. Its document puts IPv6 in brackets.
fn frontend<'a>(balancer: &'a Value, private: &str) -> Option<&'a str> {
    let bare = |value: &'a Value| text(value).map(|address| address.trim_matches(['[', ']']));
    let mut pairs = items(&balancer["loadbalancer"]["publicIpAddresses"]).iter();
    bare(&pairs.find(|pair| bare(&pair["privateIpAddress"]) == Some(private))?["frontendIpAddress"])
}

fn labels(compute: &Value) -> Map<String, Value> {
    let group = items(&compute["tagsList"]).iter().find(|tag| tag["name"] == "Platform_Interconnect_Group");
    let labels = [
        ("sub-fault-domain", text(&compute["platformSubFaultDomain"])),
        ("interconnect-group", group.and_then(|tag| text(&tag["value"]))),
    ];
    let set = |(name, value): (&str, Option<&str>)| {
        Some((format!("topology.kubernetes.azure.com/{name}"), value?.into()))
    };
    labels.into_iter().filter_map(set).collect()
}
