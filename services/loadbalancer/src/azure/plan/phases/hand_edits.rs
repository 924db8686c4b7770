//! Undoing edits by hand to the security rules of a Service that is refused.
//!
//! Its spec cannot be applied, so it no longer says which rules the Service has. But a rule's name is a hash of what
//! the rule was made to do. So a guess that fits the name is right, and restoring it applies nothing of the spec.

use std::collections::BTreeSet;

use cloudgate_runtime::Failure;

use super::Planner;
use crate::azure::{
    guard,
    intent::{Access, Ports, Transport},
    layout::Family,
    plan::{
        Situation, Step,
        holdings::Holdings,
        security_rules::{
            PROBES, Rule, ServiceEdit, Shape, Verdict, Wanted, intact_shape, is_widened, managed,
        },
    },
};

/// `access` is what the refused spec asks for, as far as that can be read.
pub fn undo_hand_edits(situation: &Situation<'_>, access: &Access) -> Result<Option<Step>, Failure> {
    let planner = Planner { situation, holdings: Holdings::of(situation)? };
    let frontends = BTreeSet::from_iter(planner.holdings.seats.iter().filter_map(|seat| seat.address));
    let node_ports = planner.holdings.served_node_ports();
    let mut edit = ServiceEdit::closing(&situation.intent.own.prefix, Vec::new());
    // A widened rule has lost the addresses that would show whose it is.
    for rule in
        managed(situation.world.security()?).filter(|rule| intact_shape(rule).is_none() && !is_widened(rule))
    {
        let Some(shape) = planner.original_shape(rule, access) else { continue };
        let named = rule.view.addresses();
        let is_for_its_nodes = !shape.ports().is_disjoint(&node_ports);
        let own = if is_for_its_nodes { named.clone() } else { named & &frontends };
        edit.rules.extend(Wanted::new(shape, &own, &BTreeSet::new()));
    }
    if edit.rules.is_empty() {
        return Ok(None);
    }
    edit.only_closes = false;
    let step = planner.edit(edit)?;
    guard::check(situation, &planner.holdings, step.as_slice())?;
    Ok(step)
}

impl Planner<'_> {
    /// Tries the sources and the ports that the rule still has, and those that the Service is known for.
    fn original_shape(&self, rule: &Rule, access: &Access) -> Option<Shape> {
        let listed = Vec::from_iter(rule.view.ports().filter_map(|port| port.parse::<u16>().ok()));
        let with_each_protocol = Transport::ALL
            .into_iter()
            .flat_map(|transport| listed.iter().map(move |port| (transport, *port)));
        let port_sets: [Ports; 2] =
            [with_each_protocol.collect(), self.holdings.ports_served_by(&self.situation.intent.own.prefix)];

        let mut guesses = Vec::new();
        for family in Family::BOTH {
            let mut source_sets = access.sources(family);
            source_sets.push(rule.view.sources().map(Into::into).collect());
            source_sets.extend(["Internet", PROBES].map(|tag| [tag.into()].into()));
            for verdict in source_sets.into_iter().map(Verdict::Allow).chain([Verdict::Deny]) {
                guesses.extend(port_sets.iter().flat_map(|ports| verdict.on(family, ports)));
            }
            guesses.push(Shape::DenyAll(family));
        }
        guesses.into_iter().find(|shape| rule.is_named(&shape.name()))
    }
}
