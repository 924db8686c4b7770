//! Whether a Service may have an address that others are on.

use cloudgate_runtime::Failure;
use tonic::Code;

use super::{
    CloudView,
    address::refusal,
    service::{PlanInput, Wish},
};
use crate::{
    gce::{
        holders::{self, Claim},
        intent::ADDRESS,
        names::{Scheme, TRIAL, is_base_name},
        record::Record,
        rule::{ip_of, overlap},
        world::texts,
    },
    guard::Holder,
};

/// A failure with this reason undoes nothing, since the other Service goes by what it finds of this one.
pub const SWAP_PENDING: &str = "AddressSwapPending";

/// The holder of the address has asked for another, and has yet to leave.
pub struct Wait {
    ip: String,
    holder: Holder,
    /// Whether it still has its rule there, and not just a record of it.
    pub is_occupied: bool,
    /// Whether it waits for this Service's address in turn, and every new rule on the way has passed its trial.
    pub is_mutual: bool,
}

impl Wait {
    pub fn pending(&self) -> Failure {
        let message = format!("{ADDRESS}: waiting for {} to leave {}", self.holder, self.ip);
        Failure::new(Code::Aborted, SWAP_PENDING, message).at(ADDRESS)
    }

    pub fn refusal(&self) -> Failure {
        in_use(&self.ip, &self.holder)
    }
}

fn in_use(ip: &str, holder: &Holder) -> Failure {
    refusal("AddressInUse", format!("{ip} is in use by {holder}"))
}

/// A machine that has the address, or a load balancer that has nothing but the reservation to keep it by.
fn sole_holder(input: PlanInput<'_>, ip: &str) -> Option<Holder> {
    let PlanInput { cloud, current, address, .. } = input;
    if let Some(node) = cloud.hosts.addresses.get(ip) {
        return Some(Holder::Node(node.clone()));
    }
    let (link, reserved) = address.reservation(cloud, ip)?;
    if let Some(user) = texts(&reserved["users"]).find(|user| !user.contains("/forwardingRules/")) {
        return Some(Holder::Foreign(user.into()));
    }
    let has = |kind, name: &str| cloud.world.has(&cloud.settings.location.regional(kind).at(name));
    let has_backend = |name: &str| has("targetPools", name) || has("backendServices", name);
    let name = link.name();
    let is_between_rules = is_base_name(name)
        && !current.own().contains(&name)
        && has_backend(name)
        && !has("forwardingRules", name)
        && !has_backend(&format!("{name}{TRIAL}"));
    is_between_rules.then(|| holders::holder(&link, reserved))
}

/// The claims that the Service's rule cannot stand beside.
fn clashes(input: PlanInput<'_>, ip: &str) -> Vec<Claim> {
    let PlanInput { cloud, wish, current, address } = input;
    let mut claims = holders::claims(cloud, &current.own(), ip);
    let is_there = current.last_rule().is_some_and(|rule| ip_of(rule) == ip);
    let is_shareable = address.reservation(cloud, ip).is_some_and(|(link, reserved)| {
        // What is reserved in a Service's name goes with that Service, so no other may come to depend on it.
        let is_theirs = claims.iter().any(|claim| claim.owner == link.name().trim_end_matches(TRIAL));
        let is_for_sharing =
            wish.intent.scheme == Scheme::External || reserved["purpose"] == "SHARED_LOADBALANCER_VIP";
        is_for_sharing && (is_there || !is_theirs || !is_base_name(link.name().trim_end_matches(TRIAL)))
    });
    let wanted = wish.rule(&wish.backend);
    claims.retain(|claim| !is_shareable || overlap(&claim.rule, &wanted));
    claims
}

pub fn is_free(input: PlanInput<'_>, ip: &str) -> bool {
    sole_holder(input, ip).is_none() && clashes(input, ip).is_empty()
}

/// Follows who asks for whose address, from `owner` on, and says whether that ends at this Service.
fn leads_back(cloud: CloudView<'_>, wish: &Wish<'_>, owner: &str) -> bool {
    let rules = cloud.settings.location.regional("forwardingRules");
    let is_proven = |record: &Record| cloud.world.has(&rules.at(record.link.name()));
    let records = Vec::from_iter(Record::all(cloud.world).filter(|it| it.is_moving() && is_proven(it)));
    let first = records.iter().find(|record| record.owner() == owner);
    let next = |record: &&Record| records.iter().find(|other| record.asked.as_deref() == Some(other.ip()));
    std::iter::successors(first, next).take(records.len()).any(|record| record.owner() == wish.names.name)
}

/// Refuses an address that somebody else has and means to keep.
pub fn check(input: PlanInput<'_>) -> Result<Option<Wait>, Failure> {
    let PlanInput { cloud, wish, current, address } = input;
    let Some(ip) = &address.ip else { return Ok(None) };
    if let Some(holder) = sole_holder(input, ip) {
        return Err(in_use(ip, &holder));
    }
    let clashes = clashes(input, ip);
    let is_leaving = |claim: &Claim| wish.peers.get(&claim.owner).is_some_and(|asked| asked != ip);
    // A Service that has no address to give in return is simply tried again.
    if let Some(claim) = clashes.iter().find(|claim| !is_leaving(claim) || current.last_rule().is_none()) {
        return Err(in_use(ip, &claim.holder));
    }
    Ok(clashes.first().map(|first| Wait {
        ip: ip.clone(),
        holder: first.holder.clone(),
        is_occupied: clashes.iter().any(|claim| !claim.is_recorded),
        is_mutual: clashes.iter().all(|claim| leads_back(cloud, wish, &claim.owner)),
    }))
}
