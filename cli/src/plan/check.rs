//! Refusing the Services that Kubernetes would refuse, where a plan for them would mislead.

use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use k8s_openapi::{
    api::core::v1::{Service, ServiceSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::{Value, json};

/// Checks types and the names of fields.
pub fn shape(object: &Value) -> anyhow::Result<()> {
    for part in ["annotations", "labels"] {
        let mut pairs = object["metadata"][part].as_object().into_iter().flatten();
        if let Some((key, _)) = pairs.find(|(_, value)| !value.is_string() && !value.is_null()) {
            bail!("metadata.{part}.{key}: must be text; put the value in quotes");
        }
    }
    let object = without_nulls(object.clone());
    // Field by field, since an error does not say where it arose.
    for section in ["metadata", "spec", "status"] {
        for (key, value) in object[section].as_object().into_iter().flatten() {
            if let Err(error) = serde_json::from_value::<Service>(json!({section: {key: value}})) {
                bail!("{section}.{key}: {error}");
            }
        }
    }
    let known = serde_json::to_value(serde_json::from_value::<Service>(object.clone())?)?;
    // A newer Kubernetes writes fields into an export that are unknown here, and that nobody typed.
    let is_export = object["metadata"]["resourceVersion"].is_string();
    match unknown_field(&object, &known).filter(|_| !is_export) {
        Some(path) => bail!("{}: unknown field", path.trim_start_matches('.')),
        None => Ok(()),
    }
}

pub fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let set = fields.into_iter().filter(|(_, value)| !value.is_null());
            set.map(|(key, value)| (key, without_nulls(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        plain => plain,
    }
}

fn unknown_field(written: &Value, known: &Value) -> Option<String> {
    match written {
        Value::Object(fields) => fields.iter().find_map(|(key, value)| {
            let rest = known.get(key).map_or(Some(String::new()), |known| unknown_field(value, known))?;
            Some(format!(".{key}{rest}"))
        }),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| Some(format!("[{index}]{}", unknown_field(item, &known[index])?))),
        _ => None,
    }
}

/// Checks values, which would otherwise be read as their defaults.
pub fn values(metadata: &ObjectMeta, spec: &ServiceSpec) -> anyhow::Result<()> {
    for (field, text) in [("name", &metadata.name), ("namespace", &metadata.namespace)] {
        let text = text.as_deref().unwrap_or_default();
        ensure!(
            (1..=63).contains(&text.len())
                && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')),
            "metadata.{field}: must be 1 to 63 lower-case letters, digits or hyphens"
        );
    }
    let one_of = |field: &str, value: Option<&String>, allowed: &[&str]| {
        let wrong = value.filter(|value| !value.is_empty() && !allowed.contains(&value.as_str()));
        wrong.map_or(Ok(()), |value| bail!("spec.{field}: {value:?} is not one of {}", allowed.join(", ")))
    };
    one_of("type", spec.type_.as_ref(), &["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"])?;
    one_of("externalTrafficPolicy", spec.external_traffic_policy.as_ref(), &["Cluster", "Local"])?;
    one_of("sessionAffinity", spec.session_affinity.as_ref(), &["None", "ClientIP"])?;
    one_of(
        "ipFamilyPolicy",
        spec.ip_family_policy.as_ref(),
        &["SingleStack", "PreferDualStack", "RequireDualStack"],
    )?;
    for family in spec.ip_families.iter().flatten() {
        one_of("ipFamilies", Some(family), &["IPv4", "IPv6"])?;
    }
    for range in spec.load_balancer_source_ranges.iter().flatten() {
        ensure!(
            range.trim().parse::<ipnet::IpNet>().is_ok(),
            "spec.loadBalancerSourceRanges: {range:?} is not a CIDR range"
        );
    }
    let ports = spec.ports.as_deref().unwrap_or_default();
    let mut names = BTreeSet::new();
    ensure!(
        !ports.is_empty() || spec.type_.as_deref() != Some("LoadBalancer"),
        "spec.ports: must not be empty"
    );
    for (index, port) in ports.iter().enumerate() {
        one_of(&format!("ports[{index}].protocol"), port.protocol.as_ref(), &["TCP", "UDP", "SCTP"])?;
        ensure!((1..=65535).contains(&port.port), "spec.ports[{index}].port: must be from 1 to 65535");
        let name = port.name.as_deref().unwrap_or_default();
        ensure!(
            ports.len() == 1 || !name.is_empty() && names.insert(name),
            "spec.ports[{index}].name: each of several ports needs a name of its own"
        );
    }
    Ok(())
}
