//! Describes a Service's next steps to the guard, from the writes themselves and the observed cloud.

mod addresses;
mod balancer;
mod security;
mod traits;

use cloudgate_runtime::Failure;

use super::{
    intent::{Ports, Transport},
    plan::{PlanInput, Step, links::LinkStep, owned::OwnedResources},
};
use crate::guard::{self, Effect, Port, Protocol, Subject, Use};

/// What some steps would do, and who else depends on the addresses that they touch.
struct Report {
    subject: Subject,
    effects: Vec<Effect>,
    uses: Vec<Use>,
}

/// Refuses steps that would cost the Service its address, or reach beyond it.
pub fn check(input: &PlanInput<'_>, owned: &OwnedResources<'_>, steps: &[Step]) -> Result<(), Failure> {
    let mut report = Report { subject: subject(input), effects: Vec::new(), uses: Vec::new() };
    for step in steps {
        match step {
            Step::PutAddress(address) => addresses::describe_write(input, address, &mut report),
            Step::DeleteAddress(address) => addresses::describe_deletion(input, owned, address, &mut report)?,
            Step::Place { balancer_id, placement, .. } | Step::RemovePools { balancer_id, placement, .. } => {
                balancer::describe(input, owned, *balancer_id, placement, &mut report)?
            }
            Step::Link(_, LinkStep::Delete(link)) => {
                balancer::describe_unlinking(input, owned, link, &mut report)
            }
            Step::Secure(edit) => security::describe(input, edit, &mut report)?,
            _ => {}
        }
    }
    guard::check(&report.subject, &report.effects, &report.uses)
}

fn subject(input: &PlanInput<'_>) -> Subject {
    let intent = input.intent;
    Subject {
        name: intent.own.name.clone(),
        asks: traits::asked(intent),
        node_ports: ports(&intent.own.node_ports).collect(),
    }
}

fn ports(ports: &Ports) -> impl Iterator<Item = Port> {
    ports.iter().map(|&(transport, number)| match transport {
        Transport::Tcp => (Protocol::Tcp, number),
        Transport::Udp => (Protocol::Udp, number),
        Transport::Sctp => (Protocol::Sctp, number),
    })
}
