//! Rules that somebody has moved by hand onto another Service's address.
//!
//! Such a rule would keep that Service from having the port, and the address from being released. Its own Service
//! cannot be relied on to take it back, since that may have a refused edit, or be on its way out too.

use std::net::IpAddr;

use cloudgate_azure::network::Balancer;
use cloudgate_runtime::Failure;
use serde_json::json;

use super::{
    entries, frontends,
    owned::{CurrentFrontend, OwnedResources},
};
use crate::azure::{layout::Family, names::Prefix};

#[derive(Clone, Debug, PartialEq)]
pub struct Stray {
    pub rule: String,
    from: String,
    /// The other frontend of its Service.
    home: String,
}

/// The strays on a frontend whose address is tagged for its Service alone.
pub fn on(owned: &OwnedResources<'_>, current: &CurrentFrontend<'_>) -> Vec<Stray> {
    let address = current.address.filter(|address| owned.is_sole_user(*address));
    address.map(|address| with_a_home(owned, current, address)).unwrap_or_default()
}

/// The strays that have a port which the Service asks for.
pub fn in_the_way(owned: &OwnedResources<'_>, current: &CurrentFrontend<'_>) -> Vec<Stray> {
    let input = owned.input;
    let rules = &current.balancer.rules;
    let Some(address) = current.address else { return Vec::new() };
    let is_in_the_way = |stray: &Stray| {
        let Some((rule, owner)) = rules.named(&stray.rule).zip(Prefix::of_name(&stray.rule)) else {
            return false;
        };
        let mut wanted = input.intent.own.ports.iter();
        let mut peers = input.live_peers().map(|peer| &peer.footprint);
        // A sharer's rule is in its place, and a frontend that serves others is one that its founder has left.
        wanted.any(|(transport, port)| rule.view.listens_on(transport.in_names(), *port))
            && !peers.any(|peer| peer.prefix == owner && owned.is_pinned_by(peer, address))
            && rules.iter().filter(|other| other.view.uses(&stray.home)).all(|other| owner.owns(&other.name))
    };
    with_a_home(owned, current, address).into_iter().filter(is_in_the_way).collect()
}

/// Other Services' rules on the frontend, if those Services have another one.
fn with_a_home(owned: &OwnedResources<'_>, current: &CurrentFrontend<'_>, address: IpAddr) -> Vec<Stray> {
    let input = owned.input;
    let from = &current.frontend.name;
    let home_of = |rule: &str| {
        let owner = Prefix::of_name(rule).filter(|owner| *owner != input.intent.own.prefix)?;
        let belongs = frontends::belongs_to(current.balancer, &owner);
        let mut others =
            current.balancer.frontends.iter().filter(|other| other.name != *from && belongs(other));
        others.find(|other| input.world.address_of(&other.view).map(Family::of) == Some(Family::of(address)))
    };
    let here = current.balancer.rules.iter().filter(|rule| rule.view.uses(from));
    here.filter_map(|rule| {
        Some(Stray { rule: rule.name.clone(), from: from.clone(), home: home_of(&rule.name)?.name.clone() })
    })
    .collect()
}

impl Stray {
    /// Does nothing if it has moved meanwhile, or if its port is no longer free there.
    pub fn send_home(&self, balancer: &mut Balancer) -> Result<(), Failure> {
        let Some(rule) = balancer.rules.named(&self.rule).filter(|rule| rule.view.uses(&self.from)) else {
            return Ok(());
        };
        let port = rule.view.frontend_port.unwrap_or_default();
        let is_taken = balancer
            .all_rules()
            .any(|other| other.view.uses(&self.home) && other.view.listens_on(&rule.view.protocol, port));
        if is_taken || balancer.frontends.named(&self.home).is_none() {
            return Ok(());
        }
        let home = balancer.shell.id.child(Balancer::FRONTENDS, &self.home);
        entries::set(&mut balancer.rules, &self.rule, &json!({"frontendIPConfiguration": {"id": home}}), &[])
    }
}
