//! Undoing edits by hand to the security rules of a Service that is refused.
//!
//! Its spec cannot be applied, so it no longer says which rules the Service has. But a rule's name is a hash of what
//! the rule was made to do. So a guess that fits the name is right, and restoring it applies nothing of the spec.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_runtime::Failure;

use super::Planner;
use crate::azure::{
    guard,
    intent::{MeantSources, Ports, Transport, members::Members},
    plan::{
        PlanInput, Step,
        owned::OwnedResources,
        pools,
        security_rules::{
            PROBES, Rule, ServiceEdit, Shape, Verdict, Wanted, allowed_ports, family_of, intact_shape,
            is_widened, matched_ports, naming, reaches_unnamed, shared,
        },
    },
};

/// Where the load balancers send some of the Service's traffic, as the security group sees it.
struct Destination {
    addresses: BTreeSet<IpAddr>,
    ports: Ports,
    are_nodes: bool,
}

struct Repair<'a> {
    planner: Planner<'a>,
    meant: &'a MeantSources,
    destinations: Vec<Destination>,
    /// The shared rules, each with what it was made for if a guess fits its name.
    rules: Vec<(&'a Rule, Option<Shape>)>,
}

/// The next step, until none is left.
pub fn undo_hand_edits<'a>(
    input: &'a PlanInput<'a>,
    meant: &'a MeantSources,
) -> Result<Option<Step>, Failure> {
    let repair = Repair::new(input, meant)?;
    // A widened rule may have lost the addresses that show whose it is, so it gets them back first.
    let step = match repair.planner.edit(repair.narrowing()?)? {
        Some(step) => Some(step),
        None => repair.planner.edit(repair.restoring()?)?,
    };
    guard::check(input, &repair.planner.owned, step.as_slice())?;
    Ok(step)
}

impl<'a> Repair<'a> {
    fn new(input: &'a PlanInput<'a>, meant: &'a MeantSources) -> Result<Self, Failure> {
        let planner = Planner { input, owned: OwnedResources::of(input)? };
        let mut rules = Vec::new();
        for rule in shared(input.world.security()?) {
            let shape = intact_shape(rule).or_else(|| planner.original_shape(rule, meant));
            rules.push((rule, shape));
        }
        Ok(Self { destinations: planner.served_destinations()?, planner, meant, rules })
    }

    fn empty_edit(&self) -> ServiceEdit {
        ServiceEdit::closing(&self.planner.input.intent.own.prefix, Vec::new())
    }

    /// Gives single addresses back to the rules whose destinations were widened.
    fn narrowing(&self) -> Result<ServiceEdit, Failure> {
        let mut edit = self.empty_edit();
        for (rule, shape) in self.rules.iter().filter(|(rule, _)| is_widened(rule)) {
            let mut own = BTreeSet::new();
            for destination in &self.destinations {
                if self.depends_on(rule, shape.as_ref(), destination)? {
                    own.extend(&destination.addresses);
                }
            }
            own.retain(|address| reaches_unnamed(rule, *address));
            // Only its own Service can tell who needs such a rule.
            if shape.is_none() && own.is_empty() {
                continue;
            }
            if let Some(mut narrowing) = self.planner.narrowing_as(rule, shape.as_ref())? {
                narrowing.dependants.append(&mut own);
                edit.narrowings.push(narrowing);
            }
        }
        Ok(edit)
    }

    /// Whether the Service may have been among the destinations that an edit has overwritten.
    fn depends_on(
        &self,
        rule: &Rule,
        shape: Option<&Shape>,
        destination: &Destination,
    ) -> Result<bool, Failure> {
        let unopened = self.ports_without_rule(destination)?;
        let Some(shape) = shape else {
            // An internal Service that is open to its network has no rule either, and has lost none.
            let needs_a_rule = match destination.addresses.first() {
                Some(&frontend) if !destination.are_nodes => self.planner.is_closed_without_rule(frontend)?,
                _ => true,
            };
            let may_have_had_one = self.meant.lists_any() || needs_a_rule && self.meant.may_be_limited();
            return Ok(may_have_had_one && !matched_ports(&rule.view, &unopened).is_empty());
        };
        let has_its_ports = !shape.ports().is_disjoint(&destination.ports);
        // No other Service has its node ports.
        if destination.are_nodes {
            return Ok(has_its_ports);
        }
        let may_need_it = match shape.verdict() {
            Verdict::Allow(sources) if self.meant.listed(shape.family()).contains(sources) => {
                return Ok(has_its_ports);
            }
            Verdict::Allow(_) => !shape.ports().is_disjoint(&unopened),
            Verdict::Deny => self.meant.lists_any(),
        };
        let Some(&frontend) = destination.addresses.first() else { return Ok(false) };
        Ok(may_need_it && self.planner.may_depend_on(shape, frontend, &destination.ports)?)
    }

    /// The ports that no rule of a known purpose opens to clients.
    fn ports_without_rule(&self, destination: &Destination) -> Result<Ports, Failure> {
        let mut ports = destination.ports.clone();
        for rule in naming(self.planner.input.world.security()?, &destination.addresses) {
            let opened = match self.rules.iter().find(|(known, _)| known.name == rule.name) {
                Some((_, Some(shape))) if !shape.denies() && shape.sources().ne([PROBES]) => shape.ports(),
                Some(_) => Ports::new(),
                None => allowed_ports(&rule.view).unwrap_or_default(),
            };
            ports = &ports - &opened;
        }
        // A widened rule with the very sources that the Service lists is about to name it again.
        for (rule, shape) in &self.rules {
            let Some(shape) = shape else { continue };
            let Verdict::Allow(sources) = shape.verdict() else { continue };
            let is_reached = destination.addresses.iter().any(|address| reaches_unnamed(rule, *address));
            if is_reached && self.meant.listed(shape.family()).contains(sources) {
                ports = &ports - &shape.ports();
            }
        }
        Ok(ports)
    }

    /// Sets the Service's rules back, and puts them in order.
    fn restoring(&self) -> Result<ServiceEdit, Failure> {
        let mut edit = self.empty_edit();
        let mut unknown = BTreeSet::new();
        for (rule, shape) in self.rules.iter().filter(|(rule, _)| !is_widened(rule)) {
            for destination in &self.destinations {
                let named = rule.view.addresses() & &destination.addresses;
                let is_others = |shape: &Shape| shape.ports().is_disjoint(&destination.ports);
                let shapes = match shape {
                    _ if named.is_empty() => continue,
                    Some(shape) if destination.are_nodes && is_others(shape) => continue,
                    Some(shape) => vec![shape.clone()],
                    // The spec lets everybody in, so no edit of the sources can have gone beyond it.
                    None if !self.meant.may_be_limited() => continue,
                    None if self.is_for_a_sharer(rule, destination) => continue,
                    None => {
                        unknown.insert(&rule.name);
                        self.replacements(rule, destination)?
                    }
                };
                let wanted = |shape| Wanted::new(shape, &named, &BTreeSet::new());
                edit.rules.extend(shapes.into_iter().filter_map(wanted));
            }
        }
        if !unknown.is_empty() {
            let owned = &self.planner.owned;
            let frontends = owned.current_frontends.iter().filter_map(|current| current.address);
            edit.claims.extend(frontends.map(|address| owned.claim_on(address)));
            edit.claims.extend(owned.claim_on_nodes()?);
            let all = self.planner.input.world.security()?.rules.iter().map(|rule| &rule.name);
            edit.spared = all.filter(|name| !unknown.contains(name)).cloned().collect();
        }
        edit.only_closes = edit.rules.is_empty();
        Ok(edit)
    }

    /// Whether the rule's ports are those of another Service at the same destination, and none of this one's.
    fn is_for_a_sharer(&self, rule: &Rule, destination: &Destination) -> bool {
        let owned = &self.planner.owned;
        let others = if destination.are_nodes {
            owned.others_node_ports()
        } else {
            destination.addresses.iter().flat_map(|address| owned.others_ports_at(*address)).collect()
        };
        matched_ports(&rule.view, &destination.ports).is_empty()
            && !matched_ports(&rule.view, &others).is_empty()
    }

    /// For a rule whose sources are lost, since both they and the spec's were changed. The Service gets those that
    /// it lists now. If none can be read, its ports are denied: that also goes on showing that it had a limit.
    fn replacements(&self, rule: &Rule, destination: &Destination) -> Result<Vec<Shape>, Failure> {
        let family = family_of(rule);
        let ports = self.ports_without_rule(destination)?;
        let mut verdicts = Vec::from_iter(self.meant.listed(family).into_iter().map(Verdict::Allow));
        if verdicts.is_empty() {
            verdicts.push(Verdict::Deny);
        }
        Ok(verdicts.iter().flat_map(|verdict| verdict.on(family, &ports)).collect())
    }
}

impl Planner<'_> {
    /// Each of the Service's addresses, and the nodes if it has rules without floating IP.
    fn served_destinations(&self) -> Result<Vec<Destination>, Failure> {
        let input = self.input;
        let own = &input.intent.own;
        let node_ports = self.owned.served_node_ports();
        let ports = &self.owned.ports_served_by(&own.prefix) - &node_ports;
        let frontends = self.owned.current_frontends.iter().filter_map(|current| current.address);
        let additional = own.additional.iter().copied().filter(|address| own.published.contains(address));
        let at =
            |address| Destination { addresses: [address].into(), ports: ports.clone(), are_nodes: false };
        let mut destinations = Vec::from_iter(frontends.chain(additional).map(at));
        if !node_ports.is_empty() {
            let mut addresses = pools::addresses(input.layout, input.world)?;
            addresses.extend(input.members.into_iter().flat_map(Members::addresses));
            destinations.push(Destination { addresses, ports: node_ports, are_nodes: true });
        }
        Ok(destinations)
    }

    /// Tries the sources and the ports that the rule still has, and those that the Service is known for.
    fn original_shape(&self, rule: &Rule, meant: &MeantSources) -> Option<Shape> {
        let family = family_of(rule);
        let listed = Vec::from_iter(rule.view.ports().filter_map(|port| port.parse::<u16>().ok()));
        let with_each_protocol = Transport::ALL
            .into_iter()
            .flat_map(|transport| listed.iter().map(move |port| (transport, *port)));
        let port_sets: [Ports; 2] =
            [with_each_protocol.collect(), self.owned.ports_served_by(&self.input.intent.own.prefix)];

        let mut source_sets = meant.guesses(family);
        source_sets.push(rule.view.sources().map(Into::into).collect());
        source_sets.extend(["Internet", PROBES].map(|tag| [tag.into()].into()));

        let mut guesses = vec![Shape::DenyAll(family)];
        for verdict in source_sets.into_iter().map(Verdict::Allow).chain([Verdict::Deny]) {
            guesses.extend(port_sets.iter().flat_map(|ports| verdict.on(family, ports)));
        }
        let fitting = guesses.into_iter().find(|shape| rule.is_named(&shape.name()));
        fitting.or_else(|| self.shape_by_name(rule))
    }
}
