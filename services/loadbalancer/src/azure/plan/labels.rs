//! DNS labels. A label is unique in its region, and belongs to one of the Services on its address.

use cloudgate_azure::network::PublicAddress;
use cloudgate_runtime::Failure;

use super::{PlanInput, Step, addresses, clashes, defect, frontends, owned::OwnedResources};
use crate::azure::{
    intent::{
        Goal, Peer,
        annotations::{DNS_LABEL, full_name},
    },
    names::DNS_TAG,
};

pub const LABEL_IN_USE: &str = "DnsLabelInUse";

fn refusal(problem: &str) -> Failure {
    let field = full_name(DNS_LABEL);
    Failure::precondition(LABEL_IN_USE, format!("{field}: {problem}")).at(&field)
}

/// Another address that has `label`, among those that were read. A name has one record in each family.
pub fn rival<'a>(input: &PlanInput<'a>, address: &PublicAddress, label: &str) -> Option<&'a PublicAddress> {
    if label.is_empty() || address.dns_label().eq_ignore_ascii_case(label) {
        return None;
    }
    let region = |public: &PublicAddress| {
        Some(public.to_value().ok()?["location"].as_str()?.replace(' ', "").to_lowercase())
    };
    input.world.addresses.values().flatten().flatten().find(|other| {
        other.dns_label().eq_ignore_ascii_case(label)
            && other.is_ipv6() == address.is_ipv6()
            && region(other) == region(address)
    })
}

/// Whoever else has a say in the label that an address has now.
pub fn other_owner(input: &PlanInput<'_>, address: &PublicAddress) -> Option<String> {
    let own = &input.intent.own;
    if let Some(cluster) = addresses::other_cluster(address, &input.layout.cluster) {
        return Some(format!("cluster {cluster}"));
    }
    let tagged = addresses::tag(&address.tags, DNS_TAG);
    if !tagged.is_empty() {
        return (!tagged.eq_ignore_ascii_case(&own.name)).then(|| format!("Service {tagged}"));
    }
    let current = address.dns_label();
    if current.is_empty() {
        return None;
    }
    // A user's address is never tagged, so there the Service that asks for the label has it.
    let asks_for_it =
        |peer: &&Peer| peer.dns_label.as_ref().is_some_and(|label| label.eq_ignore_ascii_case(current));
    if let Some(peer) = clashes::peers_on(input, address).find(asks_for_it) {
        return Some(format!("Service {}", peer.footprint.name));
    }
    // A label that nobody asks for any more is still in use. It is the first user's.
    if let Some(first) = addresses::users(address, &input.layout.cluster).first() {
        return (!first.eq_ignore_ascii_case(&own.name)).then(|| format!("Service {first}"));
    }
    let (balancer, frontend) = clashes::frontend_with(input, address.address()?)?;
    if own.prefix.owns(&frontend.name) {
        return None;
    }
    let rule = frontends::foreign_rules(balancer, &frontend.name, &own.prefix).next()?;
    Some(clashes::owner_of(input, rule).to_string())
}

/// The address that the Service is leaving, if that still has the label.
fn left_behind<'a>(
    input: &PlanInput<'a>,
    owned: &OwnedResources<'_>,
    goal: &Goal,
    address: &PublicAddress,
) -> Option<&'a PublicAddress> {
    let old = rival(input, address, goal.dns_label.as_deref()?)?;
    let is_ours = owned.tagged.iter().any(|tagged| tagged.id == old.id)
        || owned.frontend_on(old).is_some()
        || old.address().is_some_and(|old| input.has_used(old));
    (is_ours && other_owner(input, old).is_none()).then_some(old)
}

/// A label is written before its address takes traffic, so that a refusal costs nothing. It waits if the
/// Service's old address has it, and after a swap, where traffic has moved already.
pub fn has_to_wait(
    input: &PlanInput<'_>,
    owned: &OwnedResources<'_>,
    goal: &Goal,
    address: &PublicAddress,
) -> Result<bool, Failure> {
    let published = &input.intent.own.published;
    let is_unpublished = address.address().is_some_and(|address| !published.contains(&address));
    if is_unpublished && !published.is_empty() && owned.frontend_on(address).is_some() {
        return Ok(true);
    }
    let follows = left_behind(input, owned, goal, address).is_some();
    if follows {
        refuse_if_owned(input, address)?;
    }
    Ok(follows)
}

/// Takes the label off the address that the Service has left, so that it can follow.
pub fn release(
    input: &PlanInput<'_>,
    owned: &OwnedResources<'_>,
    goal: &Goal,
    address: &PublicAddress,
) -> Result<Option<Step>, Failure> {
    let old = left_behind(input, owned, goal, address);
    old.map(|old| with_label(input, old, "").map(Step::PutAddress)).transpose()
}

fn refuse_if_owned(input: &PlanInput<'_>, address: &PublicAddress) -> Result<(), Failure> {
    other_owner(input, address).map_or(Ok(()), |owner| {
        Err(refusal(&format!("{owner} already sets the DNS label of public IP {}", address.id.name())))
    })
}

/// The address with the Service's label, unless it has that already.
pub fn labelled(
    input: &PlanInput<'_>,
    goal: &Goal,
    address: &PublicAddress,
) -> Result<Option<PublicAddress>, Failure> {
    let Some(label) = goal.dns_label.as_deref() else { return Ok(None) };
    let has_it = address.dns_label().eq_ignore_ascii_case(label);
    let is_tagged = !addresses::tag(&address.tags, DNS_TAG).is_empty();
    if !has_it || is_tagged {
        refuse_if_owned(input, address)?;
    }
    if has_it {
        let is_managed = !addresses::users(address, &input.layout.cluster).is_empty();
        let claims_it =
            is_managed && !is_tagged && !label.is_empty() && other_owner(input, address).is_none();
        return claims_it.then(|| with_label(input, address, label)).transpose();
    }
    match rival(input, address, label) {
        None => with_label(input, address, label).map(Some),
        // Of Services that swap their labels, each would wait for the other. One has to let go first.
        Some(_) if is_swap(input, address, label) => with_label(input, address, "").map(Some),
        Some(other) => {
            let user = clashes::user_of(input, other).map(|user| format!(", which {user} uses"));
            let problem =
                format!("public IP {} has the label {label}{}", other.id.name(), user.unwrap_or_default());
            Err(refusal(&problem))
        }
    }
}

/// Whether each Service that has a wanted label wants the next one's, until one wants that of `address`.
fn is_swap(input: &PlanInput<'_>, address: &PublicAddress, label: &str) -> bool {
    let next = |label: &&str| {
        let holder = rival(input, address, label)?;
        clashes::peers_on(input, holder).find_map(|peer| peer.dns_label.as_deref())
    };
    let mut wanted = std::iter::successors(Some(label), next).take(input.intent.peers.len() + 1);
    wanted.any(|label| !label.is_empty() && label.eq_ignore_ascii_case(address.dns_label()))
}

fn with_label(input: &PlanInput<'_>, address: &PublicAddress, label: &str) -> Result<PublicAddress, Failure> {
    let mut edited = address.clone();
    if !addresses::users(address, &input.layout.cluster).is_empty() {
        let mut tags = address.tags.clone();
        if label.is_empty() {
            DNS_TAG.iter().for_each(|key| tags.remove(key));
        } else if addresses::tag(&tags, DNS_TAG).is_empty() {
            tags.set(DNS_TAG[0], &input.intent.own.name);
        }
        edited = addresses::with_tags(address, &tags)?;
    }
    if address.dns_label().eq_ignore_ascii_case(label) { Ok(edited) } else { relabelled(&edited, label) }
}

/// An empty `label` clears it.
pub fn relabelled(address: &PublicAddress, label: &str) -> Result<PublicAddress, Failure> {
    let mut json = address.to_value().map_err(defect)?;
    if let Some(properties) = json["properties"].as_object_mut() {
        let old = properties.remove("dnsSettings");
        if !label.is_empty() {
            let mut settings = old.as_ref().and_then(|old| old.as_object()).cloned().unwrap_or_default();
            settings.remove("fqdn");
            settings.insert("domainNameLabel".into(), label.into());
            properties.insert("dnsSettings".into(), settings.into());
        }
    }
    PublicAddress::from_value(&json).map_err(defect)
}
