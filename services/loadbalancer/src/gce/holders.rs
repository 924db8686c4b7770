//! Who else depends on an address.

use cloudgate_gce::Link;
use serde_json::Value;

use super::{
    names::{Scheme, TRIAL},
    plan::CloudView,
    record::Record,
    rule::{ip_of, place_of, scheme_of, service_of},
    world::World,
};
use crate::guard::Holder;

/// A forwarding rule on the address, or one that may have to be put back on it.
pub struct Claim {
    /// The name of its load balancer.
    pub owner: String,
    pub holder: Holder,
    pub rule: Value,
    /// Whether the rule is only in a record.
    pub is_recorded: bool,
    /// Whether that record is of a move to another address.
    pub is_moving: bool,
}

pub fn holder(link: &Link, resource: &Value) -> Holder {
    service_of(resource).map_or_else(|| Holder::Foreign(link.to_string()), Holder::Service)
}

/// The claims of all load balancers but the `own`.
pub fn claims(cloud: CloudView<'_>, own: &[&str], ip: &str) -> Vec<Claim> {
    let is_on_it = |rule: &Value| {
        let is_near = scheme_of(rule) == Scheme::External
            || rule["network"] == cloud.settings.location.network.as_str();
        ip_of(rule) == ip && is_near
    };
    let mut claims = Vec::new();
    for (link, rule) in cloud.world.all("forwardingRules").filter(|(_, rule)| is_on_it(rule)) {
        claims.push(Claim {
            owner: link.name().trim_end_matches(TRIAL).into(),
            holder: holder(&link, rule),
            rule: rule.clone(),
            is_recorded: false,
            is_moving: false,
        });
    }
    for record in Record::all(cloud.world).filter(|record| is_on_it(&record.rule)) {
        claims.push(Claim {
            owner: record.owner().into(),
            is_recorded: true,
            is_moving: record.is_moving(),
            holder: Holder::Service(record.service),
            rule: record.rule,
        });
    }
    claims.retain(|claim| !own.contains(&claim.owner.as_str()));
    claims
}

/// The address resource that keeps a rule's address while no rule has it.
pub fn reservation_of(world: &World, rule: &Value) -> Option<Link> {
    let keeps = |address: &Value| ip_of(address) == ip_of(rule) && place_of(address) == place_of(rule);
    world.all("addresses").find(|(_, address)| keeps(address)).map(|(link, _)| link)
}
