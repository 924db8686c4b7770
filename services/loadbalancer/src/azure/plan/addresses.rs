//! Public addresses: whose one is, and the tags that say so.

use std::collections::BTreeSet;

use cloudgate_azure::{ResourceId, Tags, network::PublicAddress};
use cloudgate_runtime::Failure;
use serde_json::json;

use super::{PlanInput, World, defect, owned::OwnedResources};
use crate::azure::{
    intent::addresses::{Choice, IpTags},
    layout::Layout,
    limits::TAG_LENGTH,
    names::{self, CLUSTER_TAG, DNS_TAG, HOME_TAG, PINNED_TAG, SERVICE_TAG, TagKey},
};

/// The older key is read only where the current one is missing, since users set `service` too.
pub fn tag(tags: &Tags, [key, older]: TagKey) -> &str {
    tags.get(key).filter(|value| !value.is_empty()).or_else(|| tags.get(older)).unwrap_or_default().trim()
}

/// The Services that this cluster keeps an address for. None for a user's address or another cluster's,
/// which are never tagged or deleted.
pub fn users<'a>(address: &'a PublicAddress, cluster: &str) -> Vec<&'a str> {
    let users = claimants(address);
    // A user's own `service=shop` is no claim of ours: ours always hold a namespace.
    let ours = other_cluster(address, cluster).is_none() && users.iter().all(|name| name.contains('/'));
    if ours { users } else { Vec::new() }
}

/// The cluster that an address is tagged for, unless it is this one.
pub fn other_cluster<'a>(address: &'a PublicAddress, cluster: &str) -> Option<&'a str> {
    Some(tag(&address.tags, CLUSTER_TAG))
        .filter(|owner| !owner.is_empty() && !owner.eq_ignore_ascii_case(cluster))
}

/// The names in an address's tag, whoever wrote it.
pub fn claimants(address: &PublicAddress) -> Vec<&str> {
    tag(&address.tags, SERVICE_TAG).split(',').map(str::trim).filter(|name| !name.is_empty()).collect()
}

pub fn is_first_user(address: &PublicAddress, cluster: &str, name: &str) -> bool {
    users(address, cluster).first().is_some_and(|first| first.eq_ignore_ascii_case(name))
}

/// Whether an address whose tag names the Service is kept for it, and not for a namesake.
///
/// Tags hold only names. Two clusters with the same name, resource group and manifests write the very same
/// tags, so an address that was made for another UID needs one more tie to this cluster.
pub fn is_kept_for(input: &PlanInput<'_>, public: &PublicAddress) -> bool {
    let layout = input.layout;
    let own = &input.intent.own;
    let is_tagged = other_cluster(public, &layout.cluster).is_none();
    if own.prefix.is_in(public.id.name()) {
        return is_tagged || input.intent.accepts_mismatch;
    }
    if users(public, &layout.cluster).is_empty() {
        return false;
    }
    let was_used = public.address().is_some_and(|address| input.has_used(address));
    if let Some(frontend) = public.holder().filter(|holder| holder.is_of_kind("loadBalancers")) {
        return layout.balancer_id_of(frontend).is_some() || was_used;
    }
    was_used
        || !needs_a_tie(input, public)
        || own.pins.values().any(|pin| pinned(std::slice::from_ref(public), pin).is_some())
}

/// Whether the address itself would not show that it is this cluster's once it is off the load balancer.
pub fn needs_a_tie(input: &PlanInput<'_>, public: &PublicAddress) -> bool {
    let name = public.id.name();
    names::uid_in(name).is_some() && !input.intent.own.prefix.is_in(name) && !is_at_home(input.layout, public)
}

pub fn is_at_home(layout: &Layout, public: &PublicAddress) -> bool {
    public.tags.get(HOME_TAG).is_some_and(|home| home.eq_ignore_ascii_case(&layout.home()))
}

pub fn with_home(layout: &Layout, public: &PublicAddress) -> Result<PublicAddress, Failure> {
    let mut tags = public.tags.clone();
    tags.set(HOME_TAG, &layout.home());
    with_tags(public, &tags)
}

/// Whether an address was made for the Service, or has passed to it from the one that it was made for.
pub fn is_own(input: &PlanInput<'_>, owned: &OwnedResources<'_>, public: &PublicAddress) -> bool {
    let own = &input.intent.own;
    if own.prefix.is_in(public.id.name()) {
        return true;
    }
    let is_published = public.address().is_some_and(|address| own.published.contains(&address));
    names::uid_in(public.id.name()).is_some()
        && is_first_user(public, &input.layout.cluster, &own.name)
        && (is_published || owned.frontend_on(public).is_some() || is_at_home(input.layout, public))
        && !is_left_behind(input, owned, public)
}

/// Whether the address has passed to the Service as a sharer, and the Service has yet to be served without its pin.
pub fn is_only_pinned_by(public: &PublicAddress, service: &str) -> bool {
    public.tags.get(PINNED_TAG).is_some_and(|sharer| sharer.eq_ignore_ascii_case(service))
}

/// Whether one edit has dropped the Service's pin on another's address and named another load balancer.
/// That asks for a new address, as in stock. A Service that has stayed after dropping its pin keeps the address.
fn is_left_behind(input: &PlanInput<'_>, owned: &OwnedResources<'_>, public: &PublicAddress) -> bool {
    let own = &input.intent.own;
    let Some(goal) = input.intent.goal.as_ref().filter(|goal| goal.eligibility.is_named()) else {
        return false;
    };
    // A move that has failed puts the Service back on the address that it has published.
    if !is_only_pinned_by(public, &own.name) || input.memory.puts_back {
        return false;
    }
    if let Some(current) = owned.frontend_on(public) {
        return !own.prefix.owns(&current.frontend.name)
            && goal.eligibility.excludes(current.balancer_id.pair);
    }
    // The move is over but for the status, which still has the old address.
    let mut made_for_it = owned.tagged.iter().filter(|other| own.prefix.is_in(other.id.name()));
    made_for_it.any(|other| {
        other.is_ipv6() == public.is_ipv6()
            && owned.frontend_on(other).is_some_and(|current| current.balancer_id == input.balancer_id)
    })
}

/// What holds an address. It can still name a frontend that has already let go of it.
pub fn holder<'a>(
    layout: &Layout,
    world: &World,
    address: &'a PublicAddress,
) -> Result<Option<&'a ResourceId>, Failure> {
    let Some((holder, balancer_id)) =
        address.holder().and_then(|holder| Some((holder, layout.balancer_id_of(holder)?)))
    else {
        return Ok(address.holder());
    };
    let balancer = world.balancer(layout.balancer(balancer_id))?;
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

/// The public IP prefix that an address was taken from.
pub fn range_of(public: &PublicAddress) -> Option<ResourceId> {
    public.to_value().ok()?["properties"]["publicIPPrefix"]["id"].as_str().map(Into::into)
}

/// IP tags as text that is equal when the tags are.
pub fn spell_ip_tags<'a>(tags: impl Iterator<Item = (&'a String, &'a String)>) -> String {
    let pairs = BTreeSet::from_iter(tags.map(|(kind, value)| format!("{kind}={value}").to_lowercase()));
    Vec::from_iter(pairs).join(",")
}

/// The IP tags of an address, as far as they are to be compared with `wanted`.
pub fn ip_tags_of(public: &PublicAddress, wanted: &IpTags) -> String {
    let mut present = public.ip_tags();
    // Azure adds this one by itself in some subscriptions, and would add it to a replacement too.
    present.retain(|kind, _| kind != "FirstPartyUsage" || wanted.values.contains_key(kind));
    spell_ip_tags(present.iter())
}

/// A Service that starts or stops sharing an address. It can be applied to any later state of the address.
#[derive(Clone, Debug)]
pub struct Share {
    pub address: ResourceId,
    pub service: String,
    pub joins: bool,
}

/// Refuses a list of users that Azure would not take as a tag.
pub fn check_room(layout: &Layout, address: &PublicAddress, users: &[&str]) -> Result<(), Failure> {
    let needed = users.join(",").len();
    layout.settings.limits.check(&address.id, || [(TAG_LENGTH, 0)], [(TAG_LENGTH, needed)])
}

/// The address after as many of `shares` as can be made, unless none can. Planning again tells the rest why.
pub fn shared(
    layout: &Layout,
    address: &PublicAddress,
    shares: &[&Share],
) -> Result<Option<PublicAddress>, Failure> {
    let before = claimants(address);
    let mut users = before.clone();
    let mut tags = address.tags.clone();
    for share in shares.iter().filter(|share| share.joins && !before.is_empty()) {
        let with_it = [&users[..], &[share.service.as_str()]].concat();
        let is_new = !users.iter().any(|user| user.eq_ignore_ascii_case(&share.service));
        if is_new && check_room(layout, address, &with_it).is_ok() {
            users = with_it;
        }
    }
    for share in shares.iter().filter(|share| !share.joins) {
        // With an empty tag it would be a user's address. The last to leave deletes it instead.
        if users.iter().all(|user| user.eq_ignore_ascii_case(&share.service)) {
            continue;
        }
        users.retain(|user| !user.eq_ignore_ascii_case(&share.service));
        if tag(&address.tags, DNS_TAG).eq_ignore_ascii_case(&share.service) {
            DNS_TAG.iter().for_each(|key| tags.remove(key));
        }
    }
    if users == before {
        return Ok(None);
    }
    tags.set(SERVICE_TAG[0], &users.join(","));
    // Once its pin has gone from the spec, nothing else would show that the new first user had one.
    if let Some(first) = users.first().filter(|first| before.first() != Some(first)) {
        tags.remove(PINNED_TAG);
        if layout.settings.has_several_pairs() {
            tags.set(PINNED_TAG, first);
        }
    }
    match address.holder() {
        Some(_) => tags.remove(HOME_TAG),
        None => tags.set(HOME_TAG, &layout.home()),
    }
    with_tags(address, &tags).map(Some)
}

pub fn with_tags(address: &PublicAddress, tags: &Tags) -> Result<PublicAddress, Failure> {
    let mut json = address.to_value().map_err(defect)?;
    json["tags"] = json!(tags);
    PublicAddress::from_value(&json).map_err(defect)
}
