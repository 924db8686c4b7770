//! Public addresses: which one a Service gets, whose it is, and when it goes.

use std::collections::{BTreeMap, BTreeSet};

use cloudgate_azure::{
    ResourceId, Tags,
    network::{PublicAddress, State},
};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{Situation, Step, World, defect, frontends, holdings::Holdings};
use crate::azure::{
    intent::{
        Goal, Half,
        addresses::{Choice, IpTags},
        annotations::{DNS_LABEL, IP_TAGS, full_name},
    },
    layout::{Family, Layout},
    names::{CLUSTER_TAG, DNS_TAG, SERVICE_TAG, TagKey},
};

pub const IP_TAGS_NOT_APPLIED: &str = "IpTagsNotApplied";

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
    let (owner, users) = (tag(&address.tags, CLUSTER_TAG), claimants(address));
    // A user's own `service=shop` is no claim of ours: ours always hold a namespace.
    let ours = (owner.is_empty() || owner.eq_ignore_ascii_case(cluster))
        && users.iter().all(|name| name.contains('/'));
    if ours { users } else { Vec::new() }
}

/// The names in an address's tag, whoever wrote it.
pub fn claimants(address: &PublicAddress) -> Vec<&str> {
    list(tag(&address.tags, SERVICE_TAG))
}

/// What holds an address. It can still name a frontend that has already let go of it.
pub fn holder<'a>(
    layout: &Layout,
    world: &World,
    address: &'a PublicAddress,
) -> Result<Option<&'a ResourceId>, Failure> {
    let Some((holder, site)) = address.holder().and_then(|holder| Some((holder, layout.site_of(holder)?)))
    else {
        return Ok(address.holder());
    };
    let balancer = world.balancer(layout.balancer(site))?;
    let public =
        balancer.and_then(|balancer| balancer.frontends.named(holder.name())?.view.public_address.as_ref());
    Ok(public.filter(|public| public.id == address.id).map(|_| holder))
}

/// The address that the user chose by name or number, if it exists.
pub fn pinned<'a>(listed: &'a [PublicAddress], choice: &Choice) -> Option<&'a PublicAddress> {
    match choice {
        Choice::Named { name, .. } => listed.iter().find(|public| public.id.is_named(name)),
        Choice::Fixed { address, .. } => listed.iter().find(|public| public.address() == Some(*address)),
        Choice::Any { .. } => None,
    }
}

/// The address that a public Service should be on.
#[derive(Clone)]
pub struct Target {
    /// As it should be.
    pub address: PublicAddress,
    needs_write: bool,
    /// Whether it must be deleted and made again.
    pub is_outdated: bool,
    pub warning: Option<Warning>,
}

impl Target {
    pub fn step(&self) -> Option<Step> {
        match self.address.state() {
            State::Changing => Some(Step::Await(self.address.id.clone())),
            _ => self.needs_write.then(|| Step::PutAddress(self.address.clone())),
        }
    }
}

pub fn target(
    situation: &Situation<'_>,
    goal: &Goal,
    half: &Half,
    holdings: &Holdings<'_>,
) -> Result<Target, Failure> {
    let (own, layout) = (&situation.intent.own, situation.layout);
    let collection = layout.settings.addresses(&own.address_group);
    let listed = situation.world.addresses_in(&collection)?;
    let chosen = |field: &str, what: String| {
        let message = format!("{field}: resource group {} has no public IP {what}", own.address_group);
        pinned(listed, &half.address)
            .ok_or_else(|| Failure::precondition("AddressNotFound", message).at(field))
    };
    // A label is unique, so it can follow the Service to a new address only once the old one has gone.
    let label = |id: &ResourceId| {
        let mut old = holdings
            .tagged
            .iter()
            .filter(|old| old.id != *id && Family::ipv6_if(old.is_ipv6()) == half.family);
        goal.dns_label
            .as_deref()
            .filter(|label| label.is_empty() || !old.any(|old| old.dns_label().eq_ignore_ascii_case(label)))
    };
    let (existing, field) = match &half.address {
        Choice::Named { name, field } => (chosen(field, format!("named {name}"))?, field.as_str()),
        Choice::Fixed { address, field } => {
            (chosen(field, format!("with the address {address}"))?, field.as_str())
        }
        Choice::Any { range } => {
            let name = own.prefix.address(&layout.cluster, range.as_ref().map(ResourceId::name))
                + own.suffix(half.family);
            let Some(existing) = listed.named(&name) else {
                let bare = new(situation, goal, half.family, collection.join(&name), range.as_ref())?;
                let address = adopted(situation, goal, label(&bare.id), &bare)?.unwrap_or(bare);
                return Ok(Target { address, needs_write: true, is_outdated: false, warning: None });
            };
            (existing, "spec.ipFamilies")
        }
    };
    let name = existing.id.name();
    if let Some(holder) = existing.holder().filter(|holder| layout.site_of(holder).is_none()) {
        return Err(Failure::precondition(
            "AddressInUse",
            format!("public IP {name} is attached to {holder}"),
        ));
    }
    if Family::ipv6_if(existing.is_ipv6()) != half.family {
        return Err(Failure::invalid(field, format!("public IP {name} is not {}", half.family)));
    }
    let edited = adopted(situation, goal, label(&existing.id), existing)?;
    let needs_write = edited.is_some() || existing.state() == State::Failed;
    let target = Target {
        address: edited.unwrap_or_else(|| existing.clone()),
        needs_write,
        is_outdated: false,
        warning: None,
    };
    with_ip_tags(situation, goal, half, holdings, target)
}

fn new(
    situation: &Situation<'_>,
    goal: &Goal,
    family: Family,
    id: ResourceId,
    range: Option<&ResourceId>,
) -> Result<PublicAddress, Failure> {
    let mut json = situation.layout.settings.located();
    (json["name"], json["id"], json["sku"]) = (json!(id.name()), json!(id), json!({"name": "Standard"}));
    json["tags"] =
        json!({SERVICE_TAG[0]: situation.intent.own.name, CLUSTER_TAG[0]: situation.layout.cluster});
    json["properties"] =
        json!({"publicIPAllocationMethod": "Static", "publicIPAddressVersion": family.to_string()});
    if let Some(range) = range {
        json["properties"]["publicIPPrefix"] = json!({"id": range});
    }
    if let Some(tags) = goal.ip_tags.as_ref().filter(|tags| !tags.values.is_empty()) {
        json["properties"]["ipTags"] = ip_tags_json(tags);
    }
    let zones = situation.world.zones.as_ref().map_err(Clone::clone)?;
    if !zones.is_empty() {
        json["zones"] = json!(zones);
    }
    PublicAddress::from_value(&json).map_err(defect)
}

fn ip_tags_json(tags: &IpTags) -> Value {
    tags.values.iter().map(|(kind, value)| json!({"ipTagType": kind, "tag": value})).collect()
}

/// Only an address that nobody has pinned or shares is replaced for its IP tags, and only once in a request.
fn with_ip_tags(
    situation: &Situation<'_>,
    goal: &Goal,
    half: &Half,
    holdings: &Holdings<'_>,
    mut target: Target,
) -> Result<Target, Failure> {
    let (own, address) = (&situation.intent.own, &target.address);
    let users = users(address, &situation.layout.cluster);
    let Some(wanted) = goal
        .ip_tags
        .as_ref()
        .filter(|tags| tags.complete && !users.is_empty() && address.state() != State::Changing)
    else {
        return Ok(target);
    };
    let (field, mut present) = (full_name(IP_TAGS), address.ip_tags());
    // Azure adds this one by itself in some subscriptions, and would add it to a replacement too.
    present.retain(|kind, _| kind != "FirstPartyUsage" || wanted.values.contains_key(kind));
    let was_replaced = situation.memory.deleted_addresses.contains(&address.id);
    let lower = |tags: &BTreeMap<String, String>| {
        BTreeSet::from_iter(tags.iter().map(|(kind, value)| format!("{kind}={value}").to_lowercase()))
    };
    if lower(&present) == lower(&wanted.values) {
        let message = format!("{field}: public IP {} was replaced to change its IP tags", address.id.name());
        target.warning = was_replaced.then(|| Warning::new("AddressChanged", message));
        return Ok(target);
    }
    let mut frontends = holdings.seats.iter().filter(|seat| seat.address == address.address());
    let is_shared = frontends.any(|seat| {
        frontends::foreign_rules(seat.balancer, &seat.frontend.name, &own.prefix).next().is_some()
    });
    if situation.layout.settings.balancing.edits_ip_tags
        && users.first().is_some_and(|first| first.eq_ignore_ascii_case(&own.name))
    {
        let mut json = address.to_value().map_err(defect)?;
        json["properties"]["ipTags"] = ip_tags_json(wanted);
        (target.address, target.needs_write) = (PublicAddress::from_value(&json).map_err(defect)?, true);
    } else if half.address.pin().is_none() && users.len() == 1 && !is_shared && !was_replaced {
        target.is_outdated = true;
    } else {
        let message = format!(
            "{field}: public IP {} has other IP tags, and stays, since it is pinned, shared or already a replacement",
            address.id.name()
        );
        target.warning = Some(Warning::new(IP_TAGS_NOT_APPLIED, message));
    }
    Ok(target)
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
        // Nothing says which tags a sharer asks for.
        if users.len() == 1 {
            let claims = [SERVICE_TAG, CLUSTER_TAG, DNS_TAG];
            let is_claim =
                |key: &str| claims.as_flattened().iter().any(|claim| claim.eq_ignore_ascii_case(key));
            situation
                .layout
                .settings
                .drop_stray_tags(&mut tags, |key| is_claim(key) || wanted.get(key).is_some());
        }
    }
    let mut new_label = None;
    if let Some(label) = label {
        // A user's address is never tagged, so there the Service whose label it has is the holder.
        let current = address.dns_label();
        let mut peers =
            situation.live_peers().filter(|_| users.is_empty() && !label.eq_ignore_ascii_case(current));
        let incumbent = peers.find(|peer| {
            peer.dns_label.as_ref().is_some_and(|label| label.eq_ignore_ascii_case(current))
                && address.address().is_some_and(|address| peer.footprint.published.contains(&address))
        });
        let holder = incumbent.map_or(tag(&address.tags, DNS_TAG), |peer| &peer.footprint.name);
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
    without_user(address, &situation.layout.cluster, &situation.intent.own.name)
}

pub fn without_user(address: &PublicAddress, cluster: &str, name: &str) -> Result<PublicAddress, Failure> {
    let (mut tags, mut users) = (address.tags.clone(), users(address, cluster));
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
