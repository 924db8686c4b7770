//! The security rules that a Service should have.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::Pool;
use cloudgate_runtime::Failure;

use super::Planner;
use crate::azure::{
    intent::{Goal, Ports, Rule, Transport},
    layout::Family,
    plan::{
        assignment::PoolAssignment,
        pools,
        security_rules::{PROBES, RuleClaim, ServiceEdit, Shape, Verdict, Wanted, wholly_denied},
    },
};

/// Where a Service's rules go.
#[derive(Default)]
struct Destinations {
    addresses: BTreeSet<IpAddr>,
    nodes: BTreeSet<IpAddr>,
}

impl Destinations {
    /// For both families: an additional address, or a rule that stock made, can be of one that the Service lacks.
    fn rules(&self, shapes: impl Fn(Family) -> Vec<Shape>) -> impl Iterator<Item = Wanted> {
        let shapes = Family::BOTH.into_iter().flat_map(shapes);
        shapes.filter_map(|shape| Wanted::new(shape, &self.addresses, &self.nodes))
    }
}

impl Planner<'_> {
    /// The edit that gives the Service the rules of `goal` and no others. With `keeps_deny_all`, nothing leaves
    /// the deny-all rule only because narrower rules would do.
    pub(super) fn whole_edit(
        &self,
        goal: Option<&Goal>,
        frontends: &[IpAddr],
        keeps_deny_all: bool,
    ) -> Result<ServiceEdit, Failure> {
        let own = &self.input.intent.own;
        let mut edit = ServiceEdit::closing(&own.prefix, self.owned.claims_on_addresses()?);
        edit.claims.extend(self.owned.claim_on_nodes()?);
        edit.drops_own_rules = true;
        if let Some(goal) = goal {
            edit.only_closes = false;
            let mut open =
                Destinations { addresses: self.addresses_to_open(frontends), ..Default::default() };
            let mut elsewhere = BTreeSet::new();
            if !own.floating {
                (open.nodes, elsewhere) = self.nodes(goal)?;
            }
            mark_in_use(&mut edit.claims, &open.addresses, own.floating, &elsewhere);
            edit.rules.extend(open.rules(|family| {
                let verdicts = goal.access.sources(family).into_iter().map(Verdict::Allow);
                verdicts.flat_map(|verdict| verdict.on(family, own.guarded_ports())).collect()
            }));
            self.deny(goal, &open, keeps_deny_all, &mut edit)?;
            self.deny_on_other_path(goal, frontends, &mut edit)?;
            edit.claims.iter_mut().for_each(|claim| keep(claim, &edit.rules));
        }
        edit.narrowings = self.narrowings(&edit)?;
        Ok(edit)
    }

    /// Deny rules are there to overrule Azure's default rules, which let in the virtual network and the probes.
    ///
    /// Stock denies every port of each destination. That is kept where it touches nobody else: on an address of
    /// the Service's own, and on a public one, which the virtual network reaches only by way of the internet.
    /// On nodes it would cut off kubelets and every other Service, and on a shared private address the other
    /// users. There, only the Service's own ports are denied.
    fn deny(
        &self,
        goal: &Goal,
        open: &Destinations,
        keeps_deny_all: bool,
        edit: &mut ServiceEdit,
    ) -> Result<(), Failure> {
        let own = &self.input.intent.own;
        let denies = goal.access.deny_others;
        let denied = wholly_denied(self.input.world.security()?);
        let mut whole = Destinations { addresses: open.addresses.clone(), ..Default::default() };
        let mut by_port = Destinations { nodes: open.nodes.clone(), ..Default::default() };
        for claim in &mut edit.claims {
            let is_shared_and_private = !claim.others_ports.is_empty()
                && claim.addresses.iter().all(|address| self.input.world.is_private(address));
            if !claim.is_in_use || !claim.are_nodes && !is_shared_and_private {
                continue;
            }
            let suits_all = !claim.are_nodes && denies && !claim.has_open_user;
            claim.keeps_deny_all = suits_all || keeps_deny_all && (claim.keeps_deny_all || denies);
            let staying = if claim.keeps_deny_all { &claim.addresses & &denied } else { BTreeSet::new() };
            if claim.are_nodes {
                by_port.nodes = &by_port.nodes - &staying;
            } else if staying.is_empty() {
                whole.addresses = &whole.addresses - &claim.addresses;
                by_port.addresses.extend(&claim.addresses);
            }
        }
        if !denies {
            return Ok(());
        }
        let probed = Destinations { nodes: by_port.nodes.clone(), ..Default::default() };
        let probes = Verdict::Allow([PROBES.into()].into());
        edit.rules.extend(probed.rules(|family| probes.on(family, &self.probed_node_ports(goal, family))));
        edit.rules.extend(whole.rules(|family| vec![Shape::DenyAll(family)]));
        edit.rules.extend(by_port.rules(|family| Verdict::Deny.on(family, own.guarded_ports())));
        Ok(())
    }

    /// Two kinds of load-balancing rule ignore what the Service says about floating IP. An internal IPv6 rule always
    /// sends to node ports, and an HA rule for IPv4 never does. Azure's default rules let that traffic in from the
    /// virtual network, so a Service that denies needs its rules on that path too.
    fn deny_on_other_path(
        &self,
        goal: &Goal,
        frontends: &[IpAddr],
        edit: &mut ServiceEdit,
    ) -> Result<(), Failure> {
        let own = &self.input.intent.own;
        let Some(family) = self.family_on_other_path(goal) else { return Ok(()) };
        let mut path = Destinations::default();
        let allowing = goal.access.sources(family).into_iter().map(Verdict::Allow);
        let mut shapes = Vec::new();
        if own.floating {
            path.nodes = self.nodes(goal)?.0;
            let rules =
                goal.family_specs.iter().flat_map(|spec| &spec.rules.rules).filter(|rule| !rule.floats());
            let sent_to =
                |rule: &Rule| Some((rule.transport, u16::try_from(rule.properties.backend_port?).ok()?));
            let ports: Ports = rules.filter_map(sent_to).collect();
            shapes.extend(allowing.chain([Verdict::Deny]).flat_map(|verdict| verdict.on(family, &ports)));
            shapes.extend(
                Verdict::Allow([PROBES.into()].into()).on(family, &self.probed_node_ports(goal, family)),
            );
        } else {
            path.addresses = family.among(&frontends.iter().copied().collect());
            shapes.extend(allowing.flat_map(|verdict| verdict.on(family, &own.ports)));
            shapes.push(Shape::DenyAll(family));
        }
        edit.rules
            .extend(shapes.into_iter().filter_map(|shape| Wanted::new(shape, &path.addresses, &path.nodes)));
        for claim in &mut edit.claims {
            claim.is_in_use |=
                if claim.are_nodes { own.floating } else { claim.addresses.is_subset(&path.addresses) };
        }
        Ok(())
    }

    /// Only if the Service denies, since otherwise the path makes no difference.
    fn family_on_other_path(&self, goal: &Goal) -> Option<Family> {
        let floats = self.input.intent.own.floating;
        // An HA rule for IPv6 sends every port to the nodes, and those are not the Service's to deny.
        let differs = |rule: &Rule| rule.floats() != floats && (rule.floats() || rule.port != 0);
        let spec = goal.family_specs.iter().find(|spec| spec.rules.rules.iter().any(differs))?;
        goal.access.deny_others.then_some(spec.family)
    }

    /// None if the Service lets nobody in, or lets the probes in anyway.
    fn probed_node_ports(&self, goal: &Goal, family: Family) -> Ports {
        let sources = goal.access.sources(family);
        if sources.is_empty() || sources.iter().flatten().any(|source| source.eq_ignore_ascii_case(PROBES)) {
            return Ports::new();
        }
        let specs = goal.family_specs.iter().filter(|spec| spec.family == family);
        let probes = specs.flat_map(|spec| spec.rules.probes.values());
        let ports = probes.filter_map(|probe| Some((Transport::Tcp, u16::try_from(probe.port).ok()?)));
        &ports.collect() & &self.input.intent.own.node_ports
    }

    /// The nodes that get the Service's traffic, and those that are known not to.
    pub(super) fn nodes(&self, goal: &Goal) -> Result<(BTreeSet<IpAddr>, BTreeSet<IpAddr>), Failure> {
        let input = self.input;
        let layout = input.layout;
        let members = input.members.filter(|members| members.named().next().is_some());
        let assignment =
            members.map(|members| PoolAssignment::new(layout, input.world, members)).transpose()?;
        let mut nodes = BTreeSet::new();
        let mut elsewhere = BTreeSet::new();
        let empty = Pool::default();
        for id in self.pools(goal) {
            let pool = pools::find(layout, &id, input.world)?.map_or(&empty, |(_, pool)| &pool.view);
            let is_fixed = layout.is_node_pool(&id.name)
                && layout.settings.is_preconfigured(id.balancer_id.kind)
                && pool.addresses().next().is_some();
            match &assignment {
                Some(assignment) if !is_fixed => {
                    let pool_members = assignment.of(&id, pool, &goal.hosts);
                    nodes.extend(pool_members.named.keys());
                    elsewhere.extend(&pool_members.elsewhere);
                }
                _ => nodes.extend(pool.addresses()),
            }
        }
        // While an excluded node is still in a pool, the sync that takes it out closes its rules.
        if let Some(members) = members.filter(|members| !members.barred.is_empty()) {
            let in_use = &(&pools::addresses(layout, input.world)? | &nodes) | &members.lingering;
            elsewhere.extend(&members.barred - &in_use);
        }
        let frontends = pools::frontend_addresses(layout, input.world)?;
        Ok((&nodes - &frontends, &elsewhere - &frontends))
    }
}

/// The nodes that belong `elsewhere` get a hold of their own, which is not in use.
fn mark_in_use(
    claims: &mut Vec<RuleClaim>,
    addresses: &BTreeSet<IpAddr>,
    floats: bool,
    elsewhere: &BTreeSet<IpAddr>,
) {
    let mut unused = None;
    for claim in claims.iter_mut() {
        if claim.are_nodes && !elsewhere.is_empty() {
            unused = Some(RuleClaim { addresses: elsewhere.clone(), ..claim.clone() });
            claim.addresses = &claim.addresses - elsewhere;
        }
        claim.is_in_use = if claim.are_nodes { !floats } else { claim.addresses.is_subset(addresses) };
    }
    claims.extend(unused);
}

/// Lets a hold that is in use keep the rules that are wanted on its addresses.
fn keep(claim: &mut RuleClaim, rules: &[Wanted]) {
    if !claim.is_in_use {
        return;
    }
    let is_here = |wanted: &&Wanted| match claim.are_nodes {
        true => !wanted.nodes.is_empty(),
        false => claim.addresses.is_subset(&wanted.addresses),
    };
    claim.kept = rules.iter().filter(is_here).map(|wanted| wanted.shape.clone()).collect();
}
