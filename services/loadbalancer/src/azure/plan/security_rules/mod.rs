//! Editing the security group. Services with the same protocol, sources and ports share one rule and
//! differ only as its destinations, so ownership is mostly of a destination and not of a rule. The exceptions
//! are named after their Service: interim rules, and those of an older stock.

mod claim;
mod crowding;
mod flipped;
mod foreign;
mod group;
mod nodes;
mod older;
mod reading;
mod shape;
mod widened;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

pub use claim::RuleClaim;
use cloudgate_azure::network::{SecurityGroup, State};
use cloudgate_runtime::Failure;
pub use flipped::let_in_by_hand;
pub use foreign::{Clients, Traffic, has_foreign_deny_rule};
pub use nodes::{Backends, NodeEdit, node_port_pools};
pub use reading::{
    Rule, allowed_ports, denies, family_of, intact_shape, listed_ports, managed, matched_ports, naming,
    shared, wholly_denied, with_wildcards,
};
pub use shape::{Admitted, PROBES, Shape, Verdict};
pub use widened::{Narrowing, is_widened, reaches_unnamed};

use super::{
    Draft, World, Write,
    clashes::{self, ADDRESS_SHARED},
    defect,
};
use crate::azure::{
    intent::Ports,
    layout::{Family, Settings},
    limits,
    names::{self, Interim, Prefix},
};

/// The reason for which an edit has to be planned again.
pub const EDITED_MEANWHILE: &str = "SecurityGroupEdited";

/// The names of our rules that somebody has edited by hand.
pub fn altered(group: &SecurityGroup) -> BTreeSet<String> {
    let edited = managed(group).filter(|rule| intact_shape(rule).is_none() || is_widened(rule));
    edited.map(|rule| rule.name.clone()).collect()
}

/// Whether any rule of ours shows an edit by hand, be it only of its priority.
pub fn has_hand_edits(group: &SecurityGroup) -> bool {
    !altered(group).is_empty() || managed(group).any(|rule| group::is_misplaced(group, rule))
}

/// The destinations of the deny-all rules that somebody has edited to do less.
pub fn denied_by_altered(group: &SecurityGroup) -> BTreeSet<IpAddr> {
    let is_altered = |rule: &&Rule| reading::is_deny_all(rule) && intact_shape(rule).is_none();
    managed(group).filter(is_altered).flat_map(|rule| rule.view.addresses()).copied().collect()
}

/// A rule that a Service needs, with its destinations in that rule's family.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    name: String,
    pub shape: Shape,
    pub addresses: BTreeSet<IpAddr>,
    pub nodes: BTreeSet<IpAddr>,
}

impl Wanted {
    /// `None` if no destination is of the shape's family.
    pub fn new(shape: Shape, addresses: &BTreeSet<IpAddr>, nodes: &BTreeSet<IpAddr>) -> Option<Self> {
        let addresses = shape.family().among(addresses);
        let nodes = shape.family().among(nodes);
        (!addresses.is_empty() || !nodes.is_empty()).then(|| Self {
            name: shape.name(),
            shape,
            addresses,
            nodes,
        })
    }

    /// The same, in a rule that only this Service has.
    pub fn ahead_of_time(self, prefix: &Prefix) -> Self {
        Self { name: prefix.interim_rule(Interim::Next, &self.name), ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn destinations(&self) -> BTreeSet<IpAddr> {
        &self.addresses | &self.nodes
    }

    /// Whether its rule exists, and has any of its destinations.
    fn has_begun(&self, group: &SecurityGroup) -> bool {
        let rule = group.rules.named(&self.name);
        rule.is_some_and(|rule| !rule.view.addresses().is_disjoint(&self.destinations()))
    }

    fn open(&self, group: &mut SecurityGroup) -> Result<(), Failure> {
        let mut destinations = self.addresses.clone();
        if !self.nodes.is_empty() {
            destinations.extend(crowding::uncovered(group, &self.shape, &self.nodes));
        }
        group::join_named(group, &self.name, &self.shape, &destinations)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceEdit {
    prefix: Prefix,
    pub narrowings: Vec<Narrowing>,
    pub claims: Vec<RuleClaim>,
    pub rules: Vec<Wanted>,
    /// Whether the rules that are named after the Service go, apart from the `spared`.
    pub drops_own_rules: bool,
    /// The names of rules that stay as they are.
    pub spared: BTreeSet<String>,
    pub only_closes: bool,
    /// What [`Self::sharers_in`] gave when it was planned.
    pub sharers: BTreeSet<Prefix>,
    /// What [`altered`] gave when it was planned.
    pub altered: Option<BTreeSet<String>>,
    /// Other Services' ports on each address that [`let_in_by_hand`] gave.
    pub others_served: BTreeMap<IpAddr, Ports>,
    /// The nodes among what [`denied_by_altered`] gave. Putting that rule right would cut them off.
    pub spared_nodes: BTreeSet<IpAddr>,
}

impl ServiceEdit {
    pub fn closing(prefix: &Prefix, claims: Vec<RuleClaim>) -> Self {
        Self {
            prefix: prefix.clone(),
            narrowings: Vec::new(),
            claims,
            rules: Vec::new(),
            drops_own_rules: false,
            spared: BTreeSet::new(),
            only_closes: true,
            sharers: BTreeSet::new(),
            altered: None,
            others_served: BTreeMap::new(),
            spared_nodes: BTreeSet::new(),
        }
    }

    /// The other Services on the private addresses of which it denies every port.
    pub fn sharers_in(&self, world: &World) -> BTreeSet<Prefix> {
        let denying = self.rules.iter().filter(|wanted| matches!(wanted.shape, Shape::DenyAll(_)));
        let mut sharers = BTreeSet::new();
        for &address in denying.flat_map(|wanted| &wanted.addresses) {
            for balancer in world.balancers.iter().flatten() {
                let here = balancer
                    .frontends
                    .iter()
                    .filter(|frontend| frontend.view.private_address == Some(address));
                sharers.extend(here.flat_map(|frontend| clashes::services_on(balancer, &frontend.name)));
            }
        }
        sharers.remove(&self.prefix);
        sharers
    }

    pub fn destinations(&self) -> BTreeSet<IpAddr> {
        self.rules.iter().flat_map(Wanted::destinations).collect()
    }

    fn close(&self, group: &mut SecurityGroup) -> Result<(), Failure> {
        self.narrowings.iter().try_for_each(|narrowing| narrowing.apply(group))?;
        for family in Family::BOTH {
            group::withdraw(group, &names::deny_all_rule(family), &self.spared_nodes);
        }
        let is_spared = |rule: &Rule| self.spared.contains(&rule.name);
        if self.drops_own_rules {
            group.rules.remove_if(|rule| {
                self.prefix.owns(&rule.name) && reading::is_managed(rule) && !is_spared(rule)
            });
        }
        // Its name proves a rule the Service's for good, so there is never a reason to close it early.
        let stays = |rule: &Rule| is_spared(rule) || self.prefix.owns(&rule.name);
        self.claims.iter().try_for_each(|claim| claim.close(group, stays))
    }
}

/// One job for the security group. It can be applied to any later state of it.
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Service(ServiceEdit),
    Nodes(NodeEdit),
}

impl Edit {
    pub fn key(&self) -> &str {
        match self {
            Self::Service(edit) => edit.prefix.as_str(),
            // Sorts after every prefix, so that it also covers the rules that its batch adds.
            Self::Nodes(_) => "nodes",
        }
    }

    /// Undoes edits by hand to the Service's rules on nodes. Another Service of the batch cannot tell what such a
    /// rule was made for, and would keep what the edit has opened.
    fn put_right(&self, group: &mut SecurityGroup) -> Result<(), Failure> {
        let Self::Service(edit) = self else { return Ok(()) };
        for wanted in edit.rules.iter().filter(|wanted| !wanted.nodes.is_empty()) {
            let names_only_addresses =
                |rule: &Rule| rule.view.addresses().len() == rule.view.destination_count();
            if group
                .rules
                .named(&wanted.name)
                .is_some_and(|rule| names_only_addresses(rule) && !rule.view.has_application_groups())
            {
                group::restore(group, &wanted.name, &wanted.shape)?;
            }
        }
        Ok(())
    }

    fn close(&self, group: &mut SecurityGroup) -> Result<(), Failure> {
        match self {
            Self::Service(edit) => edit.close(group),
            Self::Nodes(_) => Ok(()),
        }
    }

    /// Refuses an edit that the load balancers have outdated: one that denies every port of a private address which
    /// another Service has come to share, or one for the nodes of a Service that has moved.
    fn check_balancers(&self, world: &World) -> Result<(), Failure> {
        match self {
            Self::Service(edit) if !edit.sharers_in(world).is_subset(&edit.sharers) => Err(
                Failure::precondition(ADDRESS_SHARED, "another Service has just come to share the address"),
            ),
            Self::Nodes(edit) if edit.is_outdated(world) => Err(Failure::new(
                tonic::Code::Aborted,
                "CloudConflict",
                "a Service has just moved to another pool",
            )),
            _ => Ok(()),
        }
    }

    /// An edit makes up only for the edits by hand that its planner has seen.
    fn check_altered(&self, now: &BTreeSet<String>) -> Result<(), Failure> {
        match self {
            Self::Service(ServiceEdit { altered: Some(seen), .. }) if !now.is_subset(seen) => {
                let message = "somebody has just edited one of the provider's security rules";
                Err(Failure::new(tonic::Code::Aborted, EDITED_MEANWHILE, message))
            }
            _ => Ok(()),
        }
    }

    /// `original` is the group before any edit of the batch.
    fn open(
        &self,
        settings: &Settings,
        original: &SecurityGroup,
        group: &mut SecurityGroup,
    ) -> Result<(), Failure> {
        let before = group.clone();
        let nodes = match self {
            Self::Service(ServiceEdit { only_closes: true, .. }) => return Ok(()),
            Self::Service(ServiceEdit { rules, others_served, .. }) => {
                settings.tag_shared(&mut group.shell.tags);
                rules.iter().try_for_each(|wanted| wanted.open(group))?;
                flipped::keep_carried(original, group, others_served)?;
                &rules.iter().flat_map(|wanted| &wanted.nodes).copied().collect()
            }
            Self::Nodes(edit) => edit.apply(group).map(|()| &edit.live)?,
        };
        if group.rules.is_same(&before.rules) {
            return Ok(());
        }
        crowding::relieve(settings, group, nodes)?;
        settings.limits.check(
            &settings.security_group,
            || limits::of_security_group(original),
            limits::of_security_group(group),
        )
    }

    pub fn applied(&self, settings: &Settings, before: &SecurityGroup) -> Result<SecurityGroup, Failure> {
        let mut group = before.clone();
        self.put_right(&mut group)?;
        self.close(&mut group)?;
        self.open(settings, before, &mut group)?;
        Ok(group)
    }
}

/// The one write that makes all the edits that can be made. Their order does not matter.
pub fn draft(
    settings: &Settings,
    world: &World,
    before: &SecurityGroup,
    edits: &[&Edit],
) -> Result<Draft<SecurityGroup>, Failure> {
    let mut ordered: Vec<_> = edits.iter().enumerate().collect();
    ordered.sort_by_key(|(_, edit)| edit.key());
    let mut refused = Vec::new();
    let edited_by_hand = altered(before);
    let group = loop {
        // All closing comes first, so that one Service cannot close what another has just opened.
        let mut group = before.clone();
        let blame = |position| move |failure| (position, failure);
        let mut jobs = ordered.iter().enumerate();
        let closed = [Edit::put_right, Edit::close].into_iter().try_for_each(|stage| {
            jobs.clone()
                .try_for_each(|(position, (_, edit))| stage(edit, &mut group).map_err(blame(position)))
        });
        match closed.and_then(|()| {
            jobs.try_for_each(|(position, (_, edit))| {
                edit.check_balancers(world)
                    .and_then(|()| edit.check_altered(&edited_by_hand))
                    .and_then(|()| edit.open(settings, before, &mut group))
                    .map_err(blame(position))
            })
        }) {
            Ok(()) => break group,
            Err((position, failure)) => refused.push((ordered.remove(position).0, failure)),
        }
    };
    let rewrite = before.shell.state == State::Failed;
    let json = (rewrite || !group.is_same(before)).then(|| group.to_json()).transpose().map_err(defect)?;
    let write = json.map(|json| Write::Put {
        id: settings.security_group.clone(),
        etag: before.shell.etag.clone(),
        json,
    });
    Ok(Draft { write, refused, after: group })
}
