//! A Service's steps for the security group.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_runtime::Failure;

use super::Planner;
use crate::azure::{
    intent::{Goal, Transport},
    plan::{
        Shared, Step, pools,
        security_rules::{Edit, Hold, Shape},
    },
};

impl Planner<'_> {
    /// The step that closes what could not be traced to the Service after a write to its load balancer.
    /// A live Service keeps the rules of its old address until the new one works.
    pub(super) fn close_first(&self) -> Result<Option<Step>, Failure> {
        let (intent, holdings) = (self.situation.intent, &self.holdings);
        let seated = holdings.seats.iter().filter(|_| intent.goal.is_none()).filter_map(|seat| seat.address);
        let untraceable = seated.filter(|address| !holdings.is_tagged(*address));
        let mut holds: Vec<Hold> = untraceable.map(|address| holdings.hold_on(address)).collect();
        if let Some(mut hold) = holdings.hold_on_nodes()? {
            if intent.goal.is_some() {
                // Rules with a port that is still in the spec can be found later, and are swapped in one write.
                hold.own_ports.retain(|port| !intent.own.node_ports.contains(port));
                hold.others_ports.extend(&intent.own.node_ports);
                hold.keeps_deny = true;
            }
            holds.push(hold);
        }
        self.edit(holds, Vec::new(), BTreeSet::new(), true)
    }

    /// The step that leaves the Service with exactly the security rules of `goal`, if one is needed.
    pub(super) fn secure(
        &self,
        goal: Option<&Goal>,
        address: Option<IpAddr>,
    ) -> Result<Option<Step>, Failure> {
        let (situation, own) = (self.situation, &self.situation.intent.own);
        let rules = goal.map(|goal| self.shapes(goal)).unwrap_or_default();
        let mut destinations: BTreeSet<IpAddr> =
            match situation.members.filter(|members| !members.named.is_empty()) {
                _ if own.floating => address.into_iter().collect(),
                Some(members) => members.named.keys().copied().collect(),
                None => pools::all_members(situation.layout, situation.world)?
                    .filter_map(|member| member.address())
                    .collect(),
            };
        if !own.floating {
            destinations = &destinations - &pools::frontend_addresses(situation.layout, situation.world)?;
        }
        let mut holds = self.holdings.holds_on_addresses();
        holds.extend(self.holdings.hold_on_nodes()?);
        for hold in holds
            .iter_mut()
            .filter(|hold| if hold.are_nodes { !own.floating } else { hold.addresses == destinations })
        {
            hold.kept_rules = rules.iter().map(Shape::name).collect();
            hold.keeps_deny |= rules.contains(&Shape::DenyAll);
        }
        self.edit(holds, rules, destinations, goal.is_none())
    }

    fn shapes(&self, goal: &Goal) -> Vec<Shape> {
        let mut shapes = Vec::new();
        for transport in Transport::ALL {
            let guarded =
                self.situation.intent.own.guarded_ports().iter().filter(|(known, _)| *known == transport);
            let ports: BTreeSet<String> = guarded.map(|(_, port)| port.to_string()).collect();
            let sources = goal.access.sources.iter().filter(|_| !ports.is_empty());
            shapes.extend(sources.map(|sources| Shape::Allow {
                transport,
                sources: sources.clone(),
                ports: ports.clone(),
            }));
        }
        shapes.extend(goal.access.deny_others.then_some(Shape::DenyAll));
        shapes
    }

    fn edit(
        &self,
        holds: Vec<Hold>,
        rules: Vec<Shape>,
        destinations: BTreeSet<IpAddr>,
        only_closes: bool,
    ) -> Result<Option<Step>, Failure> {
        let situation = self.situation;
        let group = situation.world.security()?;
        let depends_on_it = !rules.is_empty() || situation.intent.goal.is_none() && !holds.is_empty();
        let edit = Edit::Service {
            prefix: situation.intent.own.prefix.clone(),
            holds,
            rules,
            destinations,
            only_closes,
        };
        let differs = !edit.applied(&situation.layout.settings, group)?.is_same(group);
        let in_doubt = depends_on_it && self.is_in_doubt(Shared::Security, group.shell.state);
        Ok((differs || in_doubt).then_some(Step::Secure(edit)))
    }
}
