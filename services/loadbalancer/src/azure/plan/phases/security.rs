//! A Service's steps for the security group.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::Pool;
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;

use super::{Planner, leftover};
use crate::azure::{
    intent::{Goal, Transport},
    layout::{Family, Kind},
    plan::{
        Shared, Step, pools,
        rosters::Rosters,
        security_rules::{Edit, Hold, ServiceEdit, Shape},
    },
};

impl Planner<'_> {
    /// The step that closes what could not be traced to the Service after a write to its load balancer.
    /// A live Service keeps the rules of its old address until the new one works.
    pub(super) fn close_first(&self, is_moving: bool) -> Result<Option<Step>, Failure> {
        let (intent, holdings) = (self.situation.intent, &self.holdings);
        let seated = holdings.seats.iter().filter(|_| intent.goal.is_none()).filter_map(|seat| seat.address);
        let untraceable = seated.filter(|address| !holdings.is_tagged(*address));
        let mut holds: Vec<Hold> = untraceable.map(|address| holdings.hold_on(address)).collect();
        holds.extend(holdings.holds_on_lost().into_iter().filter(|_| !holdings.seats.is_empty()));
        if let Some(mut hold) = holdings.hold_on_nodes()? {
            if intent.goal.is_some() {
                // Rules with a port that is still in the spec are swapped later in one write, unless the
                // load balancer will forget the port, which the spec may then do too.
                let mut spared = intent.own.node_ports.clone();
                if is_moving || intent.own.floating {
                    spared = &spared - &holdings.served_node_ports();
                }
                hold.own_ports.retain(|port| !spared.contains(port));
                hold.others_ports.extend(spared);
                hold.keeps_deny |= !intent.own.floating;
            }
            holds.push(hold);
        }
        self.edit(ServiceEdit::closing(&intent.own.prefix, holds))
    }

    /// Between two load balancers a private address is free, and whoever gets it must not get its rules too.
    pub(super) fn close_before_move(&self) -> Result<Option<Step>, Failure> {
        let (holdings, site) = (&self.holdings, self.situation.site);
        let left = holdings.seats.iter().filter(|seat| seat.site != site && seat.site.kind == Kind::Internal);
        let left = left.filter(|_| site.kind == Kind::Internal).filter_map(|seat| seat.address);
        let holds = left.map(|address| Hold { keeps_deny: true, ..holdings.hold_on(address) }).collect();
        self.edit(ServiceEdit::closing(&self.situation.intent.own.prefix, holds))
    }

    /// The step that takes frontend addresses out of the Service's rules, if one is needed.
    pub(super) fn close(&self, addresses: impl Iterator<Item = IpAddr>) -> Result<Option<Step>, Failure> {
        let holds = addresses.map(|address| self.holdings.hold_on(address)).collect();
        self.edit(ServiceEdit::closing(&self.situation.intent.own.prefix, holds))
    }

    /// The step that leaves the Service with exactly the security rules of `goal`, if one is needed.
    pub(super) fn secure(&self, goal: Option<&Goal>, frontends: &[IpAddr]) -> Result<Option<Step>, Failure> {
        let mut edit = self.whole_edit(goal, frontends)?;
        if self.keeps_old_rules(frontends) {
            let destinations = &edit.addresses | &edit.nodes;
            edit.holds.retain(|hold| !hold.addresses.is_disjoint(&destinations));
        }
        self.edit(edit)
    }

    /// Not if the Service is moving or losing an address, since an edit that the former provider never
    /// carried out makes old rules of its own.
    fn keeps_old_rules(&self, frontends: &[IpAddr]) -> bool {
        let own = &self.situation.intent.own;
        let stays = |address| frontends.contains(address) || own.additional.contains(address);
        self.is_adopted() && !self.situation.memory.has_moved && own.published.iter().all(stays)
    }

    /// Names the rules that `secure` has spared, once it has no more to do.
    pub(super) fn left_open(&self, goal: &Goal, frontends: &[IpAddr]) -> Result<Option<Warning>, Failure> {
        if !self.keeps_old_rules(frontends) {
            return Ok(None);
        }
        let group = self.situation.world.security()?;
        let edit = Edit::Service(self.whole_edit(Some(goal), frontends)?);
        // Closing may need room that the group lacks, which is no reason to fail a Service that needs nothing.
        let Ok(tidied) = edit.applied(&self.situation.layout.settings, group) else { return Ok(None) };
        let changed =
            tidied.rules.changes_since(&group.rules).filter_map(|[old, _]| Some(old?.name.as_str()));
        let names = Vec::from_iter(changed).join(", ");
        Ok((!names.is_empty()).then(|| leftover(format!("more open than this Service needs, in {names}"))))
    }

    fn whole_edit(&self, goal: Option<&Goal>, frontends: &[IpAddr]) -> Result<ServiceEdit, Failure> {
        let own = &self.situation.intent.own;
        let mut edit = ServiceEdit::closing(&own.prefix, self.holdings.holds_on_addresses());
        edit.holds.extend(self.holdings.hold_on_nodes()?);
        let Some(goal) = goal else { return Ok(edit) };
        (edit.rules, edit.only_closes) = (self.shapes(goal), false);
        edit.addresses =
            own.additional.iter().chain(frontends.iter().filter(|_| own.floating)).copied().collect();
        if !own.floating {
            let elsewhere;
            (edit.nodes, elsewhere) = self.nodes(goal)?;
            let on_nodes = edit.holds.iter_mut().find(|hold| hold.are_nodes && !elsewhere.is_empty());
            let rest = on_nodes.map(|hold| {
                hold.addresses = &hold.addresses - &elsewhere;
                Hold { addresses: elsewhere, ..hold.clone() }
            });
            keep(&mut edit, |hold| hold.are_nodes);
            edit.holds.extend(rest);
        }
        let addresses = edit.addresses.clone();
        keep(&mut edit, |hold| !hold.are_nodes && hold.addresses.is_subset(&addresses));
        Ok(edit)
    }

    /// The nodes that get the Service's traffic, and those that are known not to.
    fn nodes(&self, goal: &Goal) -> Result<(BTreeSet<IpAddr>, BTreeSet<IpAddr>), Failure> {
        let (situation, layout) = (self.situation, self.situation.layout);
        let members = situation.members.filter(|members| members.named().next().is_some());
        let rosters = members.map(|members| Rosters::new(layout, situation.world, members)).transpose()?;
        let (mut nodes, mut elsewhere, empty) = (BTreeSet::new(), BTreeSet::new(), Pool::default());
        for id in self.pools(goal) {
            let pool = pools::find(layout, &id, situation.world)?.map_or(&empty, |(_, pool)| &pool.view);
            let is_fixed = layout.is_node_pool(&id.name)
                && layout.settings.is_preconfigured(id.site.kind)
                && pool.addresses().next().is_some();
            match rosters.as_ref().filter(|_| !is_fixed).map(|rosters| rosters.of(&id, pool, &goal.hosts)) {
                Some(roster) => {
                    nodes.extend(roster.named.keys());
                    elsewhere.extend(&roster.elsewhere);
                }
                None => nodes.extend(pool.addresses()),
            }
        }
        // While an excluded node is still in a pool, the sync that takes it out closes its rules.
        if let Some(members) = members.filter(|members| !members.barred.is_empty()) {
            let in_use = &(&pools::addresses(layout, situation.world)? | &nodes) | &members.lingering;
            elsewhere.extend(&members.barred - &in_use);
        }
        let frontends = pools::frontend_addresses(layout, situation.world)?;
        Ok((&nodes - &frontends, &elsewhere - &frontends))
    }

    /// For both families: an additional address, or a rule that stock made, can be of one that the Service lacks.
    fn shapes(&self, goal: &Goal) -> Vec<Shape> {
        let mut shapes = Vec::new();
        for family in Family::BOTH {
            for transport in Transport::ALL {
                let guarded =
                    self.situation.intent.own.guarded_ports().iter().filter(|(known, _)| *known == transport);
                let ports: BTreeSet<String> = guarded.map(|(_, port)| port.to_string()).collect();
                let sources = if ports.is_empty() { Vec::new() } else { goal.access.sources(family) };
                shapes.extend(sources.into_iter().map(|sources| Shape::Allow {
                    family,
                    transport,
                    sources,
                    ports: ports.clone(),
                }));
            }
            shapes.extend(goal.access.deny_others.then_some(Shape::DenyAll(family)));
        }
        shapes
    }

    fn edit(&self, edit: ServiceEdit) -> Result<Option<Step>, Failure> {
        let situation = self.situation;
        let group = situation.world.security()?;
        let depends_on_it =
            !edit.rules.is_empty() || situation.intent.goal.is_none() && !edit.holds.is_empty();
        let mut edit = Edit::Service(edit);
        let differs = !edit.applied(&situation.layout.settings, group)?.is_same(group);
        let in_doubt = depends_on_it && self.is_in_doubt(Shared::Security, group.shell.state);
        if !differs && !in_doubt {
            return Ok(None);
        }
        if let Edit::Service(edit) = &mut edit {
            edit.holds.iter_mut().for_each(|hold| hold.note_rules(group));
        }
        Ok(Some(Step::Secure(edit)))
    }
}

/// Lets the holds that are still wanted keep the edit's rules.
fn keep(edit: &mut ServiceEdit, is_wanted: impl Fn(&Hold) -> bool) {
    let denies = edit.rules.iter().any(|shape| matches!(shape, Shape::DenyAll(_)));
    for hold in edit.holds.iter_mut().filter(|hold| is_wanted(hold)) {
        hold.kept.clone_from(&edit.rules);
        hold.keeps_deny |= denies;
    }
}
