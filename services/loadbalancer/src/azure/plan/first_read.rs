//! What the cloud showed when a request began.
//!
//! What a request knows of other Services is as old as the request. A rule that has come since may be the work
//! of a Service that it knows nothing of, or of an edit that it has not heard of.

use std::{collections::BTreeSet, net::IpAddr};

use super::{PlanInput, guarded_port, ownerless, security_rules::wholly_denied};
use crate::azure::intent::Ports;

#[derive(Clone, Debug)]
pub struct FirstRead {
    /// The addresses in the deny-all rules.
    pub denied: BTreeSet<IpAddr>,
    pub ownerless_ports: Ports,
    /// The ports of the Service's own load-balancing rules.
    pub served_ports: Ports,
}

impl FirstRead {
    /// `None` while the security group or the load balancers cannot be read.
    pub fn of(input: &PlanInput<'_>) -> Option<Self> {
        let balancers = input.world.own_balancers(input.layout).ok()?;
        let rules = balancers.flat_map(|(_, balancer)| input.intent.own.prefix.entries(&balancer.rules));
        Some(Self {
            served_ports: rules.filter_map(|rule| guarded_port(&rule.view)).collect(),
            denied: wholly_denied(input.world.security().ok()?),
            ownerless_ports: ownerless::node_ports(input).ok()?,
        })
    }
}
