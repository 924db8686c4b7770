//! Public addresses: which one a Service gets, whose it is, and when it goes.

use cloudgate_azure::{
    Tags,
    network::{PublicAddress, State},
};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{Situation, defect};
use crate::azure::{
    intent::{
        Goal,
        annotations::{ADDRESS_NAME, DNS_LABEL, full_name},
    },
    layout::Kind,
    names::{CLUSTER_TAG, DNS_TAG, SERVICE_TAG, TagKey},
};

/// The older key is read only where the current one is missing, since users set `service` too.
fn tag(tags: &Tags, [key, older]: TagKey) -> &str {
    tags.get(key).filter(|value| !value.is_empty()).or_else(|| tags.get(older)).unwrap_or_default().trim()
}

fn list(text: &str) -> Vec<&str> {
    text.split(',').map(str::trim).filter(|name| !name.is_empty()).collect()
}

/// The Services that this cluster keeps an address for. None for a user's address or another cluster's,
/// which are never tagged or deleted.
pub fn users<'a>(address: &'a PublicAddress, cluster: &str) -> Vec<&'a str> {
    let (owner, users) = (tag(&address.tags, CLUSTER_TAG), list(tag(&address.tags, SERVICE_TAG)));
    // A user's own `service=shop` is no claim of ours: ours always hold a namespace.
    let ours = (owner.is_empty() || owner.eq_ignore_ascii_case(cluster))
        && users.iter().all(|name| name.contains('/'));
    if ours { users } else { Vec::new() }
}

/// The address that a public Service should be on.
pub struct Target {
    /// As it should be.
    pub address: PublicAddress,
    pub needs_write: bool,
}

/// `held` are the addresses that are tagged for the Service.
pub fn target(situation: &Situation<'_>, goal: &Goal, held: &[&PublicAddress]) -> Result<Target, Failure> {
    let (own, layout) = (&situation.intent.own, situation.layout);
    let collection = layout.settings.addresses(&own.address_group);
    let listed = situation.world.addresses_in(&collection)?;
    let generated = own.prefix.address(&layout.cluster);
    let missing = |field: &str, what: String| {
        let message = format!("{field}: resource group {} has no public IP {what}", own.address_group);
        Failure::precondition("AddressNotFound", message).at(field)
    };
    let found = match (&goal.address_name, &goal.fixed) {
        (Some(name), _) => {
            let found = listed.iter().find(|address| address.id.is_named(name));
            Some(found.ok_or_else(|| missing(&full_name(ADDRESS_NAME), format!("named {name}")))?)
        }
        (None, Some(fixed)) => {
            let found = listed.iter().find(|address| address.address() == Some(fixed.address));
            Some(found.ok_or_else(|| missing(&fixed.field, format!("with the address {}", fixed.address)))?)
        }
        (None, None) => listed.iter().find(|address| address.id.is_named(&generated)),
    };
    // A label is unique, so it can follow the Service to a new address only once the old one has gone.
    let is_old = |address: &&&PublicAddress| found.is_none_or(|found| found.id != address.id);
    let is_free = |label: &&str| {
        label.is_empty() || !held.iter().filter(is_old).any(|old| old.dns_label().eq_ignore_ascii_case(label))
    };
    let label = goal.dns_label.as_deref().filter(is_free);
    let Some(existing) = found else {
        let mut json = json!({
            "id": collection.join(&generated),
            "name": generated,
            "location": layout.settings.network.location,
            "sku": {"name": "Standard"},
            "tags": {SERVICE_TAG[0]: own.name, CLUSTER_TAG[0]: layout.cluster},
            "properties": {"publicIPAllocationMethod": "Static", "publicIPAddressVersion": "IPv4"},
        });
        let zones = situation.world.zones.as_ref().map_err(Clone::clone)?;
        if !zones.is_empty() {
            json["zones"] = json!(zones);
        }
        let bare = PublicAddress::from_value(&json).map_err(defect)?;
        return Ok(Target {
            address: adopted(situation, goal, label, &bare)?.unwrap_or(bare),
            needs_write: true,
        });
    };
    if let Some(holder) = existing.holder().filter(|holder| !holder.is_within(&layout.balancer(Kind::Public)))
    {
        return Err(Failure::precondition(
            "AddressInUse",
            format!("public IP {} is attached to {holder}", existing.id.name()),
        ));
    }
    if existing.address().is_some_and(|address| address.is_ipv6()) {
        return Err(Failure::invalid(
            &full_name(ADDRESS_NAME),
            format!("public IP {} is not IPv4", existing.id.name()),
        ));
    }
    let edited = adopted(situation, goal, label, existing)?;
    let needs_write = edited.is_some() || existing.state() == State::Failed;
    Ok(Target { address: edited.unwrap_or_else(|| existing.clone()), needs_write })
}

/// The address with the Service's tags and DNS label, unless it has them already.
fn adopted(
    situation: &Situation<'_>,
    goal: &Goal,
    label: Option<&str>,
    address: &PublicAddress,
) -> Result<Option<PublicAddress>, Failure> {
    let name = situation.intent.own.name.as_str();
    let (mut tags, mut users) = (address.tags.clone(), users(address, &situation.layout.cluster));
    if !users.is_empty() {
        if !users.iter().any(|user| user.eq_ignore_ascii_case(name)) {
            users.push(name);
            tags.set(SERVICE_TAG[0], &users.join(","));
        }
        // Sharers that disagree about a tag must not overwrite each other for ever, so the first wins.
        let mut wanted = goal.address_tags.clone();
        if users.first().is_some_and(|first| !first.eq_ignore_ascii_case(name)) {
            address.tags.iter().for_each(|(key, _)| wanted.remove(key));
        }
        tags.include(&wanted);
    }
    let mut new_label = None;
    if let Some(label) = label {
        let holder = tag(&address.tags, DNS_TAG);
        if !holder.is_empty() && !holder.eq_ignore_ascii_case(name) {
            let field = full_name(DNS_LABEL);
            let message = format!(
                "{field}: Service {holder} already sets the DNS label of public IP {}",
                address.id.name()
            );
            return Err(Failure::precondition("DnsLabelInUse", message).at(&field));
        }
        new_label = Some(label).filter(|label| !label.eq_ignore_ascii_case(address.dns_label()));
        if !users.is_empty() && !label.is_empty() && holder.is_empty() {
            tags.set(DNS_TAG[0], name);
        } else if !users.is_empty() && new_label == Some("") {
            DNS_TAG.iter().for_each(|key| tags.remove(key));
        }
    }
    (tags != address.tags || new_label.is_some()).then(|| edited(address, &tags, new_label)).transpose()
}

/// A shared address without the Service's claims on it.
pub fn left(situation: &Situation<'_>, address: &PublicAddress) -> Result<PublicAddress, Failure> {
    let name = &situation.intent.own.name;
    let (mut tags, mut users) = (address.tags.clone(), users(address, &situation.layout.cluster));
    users.retain(|user| !user.eq_ignore_ascii_case(name));
    tags.set(SERVICE_TAG[0], &users.join(","));
    if tag(&address.tags, DNS_TAG).eq_ignore_ascii_case(name) {
        DNS_TAG.iter().for_each(|key| tags.remove(key));
    }
    edited(address, &tags, None)
}

fn edited(address: &PublicAddress, tags: &Tags, label: Option<&str>) -> Result<PublicAddress, Failure> {
    let mut json = address.to_value().map_err(defect)?;
    if *tags != address.tags {
        json["tags"] = json!(tags);
    }
    if let (Some(label), Some(properties)) = (label, json["properties"].as_object_mut()) {
        let old = properties.remove("dnsSettings");
        if !label.is_empty() {
            let mut settings = old.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
            settings.remove("fqdn");
            settings.insert("domainNameLabel".into(), label.into());
            properties.insert("dnsSettings".into(), settings.into());
        }
    }
    PublicAddress::from_value(&json).map_err(defect)
}
