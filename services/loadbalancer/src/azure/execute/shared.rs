//! The two kinds of resource that Services share.

use std::sync::Arc;

use cloudgate_azure::network::{Balancer, SecurityGroup, Shell};
use cloudgate_runtime::Failure;

use super::batches::Batches;
use crate::azure::{
    layout::{Kind, Layout, Settings},
    plan::{
        Draft, World,
        frontends::Source,
        placement::{self, Placement},
        security_rules::{self, Edit},
    },
};

pub struct BalancerBatches(pub Arc<Layout>, pub Kind);

impl Batches for BalancerBatches {
    type Job = Placement;
    type Resource = Balancer;

    const QUEUE: &'static str = "load_balancer";

    fn key(job: &Placement) -> &str {
        job.prefix.as_str()
    }

    fn names(job: &Placement) -> Vec<String> {
        let address = job.goal.as_ref().and_then(|(frontend, _)| match &frontend.source {
            Source::Public(id) => Some(id.to_string().to_lowercase()),
            Source::Private(private) => private.fixed.map(|address| address.to_string()),
        });
        address.into_iter().chain([job.prefix.as_str().into()]).collect()
    }

    fn only_removes(job: &Placement) -> bool {
        job.goal.is_none()
    }

    fn observed(&self, world: &World) -> Result<Balancer, Failure> {
        let Self(layout, kind) = self;
        placement::base(layout, *kind, world.balancer(&layout.balancer(*kind))?)
    }

    fn shell(balancer: &Balancer) -> &Shell {
        &balancer.shell
    }

    fn revert(balancer: &mut Balancer, before: &Balancer, after: &Balancer) {
        balancer.frontends.revert(&before.frontends, &after.frontends);
        balancer.rules.revert(&before.rules, &after.rules);
        balancer.probes.revert(&before.probes, &after.probes);
    }

    fn draft(&self, balancer: &Balancer, jobs: &[&Placement]) -> Result<Draft<Balancer>, Failure> {
        placement::draft(&self.0, balancer, jobs)
    }
}

pub struct SecurityBatches(pub Arc<Settings>);

impl Batches for SecurityBatches {
    type Job = Edit;
    type Resource = SecurityGroup;

    const QUEUE: &'static str = "security_group";

    fn key(job: &Edit) -> &str {
        job.key()
    }

    fn names(job: &Edit) -> Vec<String> {
        match job {
            Edit::Service { rules, .. } => rules.iter().map(|shape| shape.name().to_lowercase()).collect(),
            Edit::Nodes { .. } => Vec::new(),
        }
    }

    fn only_removes(job: &Edit) -> bool {
        matches!(job, Edit::Service { only_closes: true, .. })
    }

    fn observed(&self, world: &World) -> Result<SecurityGroup, Failure> {
        world.security().cloned()
    }

    fn shell(group: &SecurityGroup) -> &Shell {
        &group.shell
    }

    fn revert(group: &mut SecurityGroup, before: &SecurityGroup, after: &SecurityGroup) {
        group.rules.revert(&before.rules, &after.rules);
    }

    fn draft(&self, group: &SecurityGroup, jobs: &[&Edit]) -> Result<Draft<SecurityGroup>, Failure> {
        security_rules::draft(&self.0, group, jobs)
    }
}
