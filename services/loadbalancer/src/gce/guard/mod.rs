//! Describes a plan's writes to the guard. It reads the writes and the cloud, and none of the planners' reasons.

mod balancer;
mod firewall;
mod ingress;
#[cfg(test)]
mod tests;

use cloudgate_gce::{Link, Verb};
use cloudgate_runtime::Failure;
use serde_json::Value;

pub use self::ingress::Ingress;
use super::{
    intent::Intent,
    names::{Names, Shared},
    plan::{CloudView, Plan, Step, service::NODE_HEALTH_PORT},
};
use crate::guard::{self, BEYOND_SERVICE, Effect, Protocol, Subject, Use};

/// Whom a plan is for.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// A Service that is to be as it asks.
    Edit(&'a Names, &'a Intent),
    /// A Service that is to stay where it is, while its nodes change or an edit is taken back.
    Upkeep(&'a Names),
    Removal(&'a Names),
    /// What the cluster's load balancers share, and the backends of these Services.
    Cluster(&'a Shared, &'a [Names]),
    Ingress(Ingress<'a>),
}

/// What one write does, and who depends on the addresses that it touches.
#[derive(Default)]
struct Impact {
    effects: Vec<Effect>,
    uses: Vec<Use>,
}

impl Impact {
    fn check(&self, subject: &Subject) -> Result<(), Failure> {
        guard::check(subject, &self.effects, &self.uses)
    }
}

fn body(step: &Step) -> &Value {
    step.bodies.first().unwrap_or(&Value::Null)
}

fn is_shared(link: &Link, shared: &Shared) -> bool {
    let name = link.name();
    name.starts_with(&shared.group())
        || name.starts_with(&shared.backend_prefix())
        || name.starts_with(&format!("k8s-{}-node", shared.0))
}

/// Whether the plan releases the reservation too.
fn releases(plan: &Plan, link: &Link) -> bool {
    plan.steps.iter().any(|step| step.verb == Verb::Delete && step.link == *link)
}

fn not_ours(link: &Link) -> Failure {
    Failure::precondition(BEYOND_SERVICE, format!("this would change {link}, which belongs to somebody else"))
}

fn cluster(cloud: CloudView<'_>, shared: &Shared, services: &[Names], plan: &Plan) -> Result<(), Failure> {
    for step in &plan.steps {
        let is_a_backend = || step.verb == Verb::Patch && services.iter().any(|it| it.backend == step.link);
        if !is_shared(&step.link, shared) && !is_a_backend() {
            return Err(not_ours(&step.link));
        }
        if step.link.kind() == "firewalls" {
            let subject =
                Subject { node_ports: [(Protocol::Tcp, NODE_HEALTH_PORT)].into(), ..Subject::default() };
            firewall::shared(cloud, shared, step).check(&subject)?;
        }
    }
    Ok(())
}

/// Refuses a plan that would cost an address, or reach beyond whom it is for.
pub fn check(cloud: CloudView<'_>, scope: Scope<'_>, plan: &Plan) -> Result<(), Failure> {
    if plan.steps.is_empty() {
        return Ok(());
    }
    match scope {
        Scope::Edit(names, intent) => {
            balancer::check(cloud, names, vec![balancer::asks(intent)], intent.local, plan)
        }
        Scope::Upkeep(names) => balancer::check(cloud, names, vec![Default::default()], None, plan),
        Scope::Removal(names) => balancer::check(cloud, names, Vec::new(), None, plan),
        Scope::Cluster(shared, services) => cluster(cloud, shared, services, plan),
        Scope::Ingress(ingress) => ingress.check(cloud, plan),
    }
}
