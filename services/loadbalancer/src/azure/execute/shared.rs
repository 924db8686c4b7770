//! The two kinds of resource that Services share.

use std::sync::Arc;

use cloudgate_azure::network::{Balancer, SecurityGroup, Shell};
use cloudgate_runtime::Failure;

use super::batches::Batches;
use crate::azure::{
    layout::{Layout, Settings, Site},
    plan::{
        Draft, World,
        frontends::Source,
        placement::{self, Placement},
        security_rules::{self, Edit},
    },
};

pub struct BalancerBatches(pub Arc<Layout>, pub Site);

impl Batches for BalancerBatches {
    type Job = Placement;
    type Resource = Balancer;

    const QUEUE: &'static str = "load_balancer";

    fn key(job: &Placement) -> &str {
        job.prefix.as_str()
    }

    fn names(job: &Placement) -> Vec<String> {
        let addresses = job.berths.iter().filter_map(|berth| match &berth.frontend.source {
            Source::Public(id) => Some(id.to_string().to_lowercase()),
            Source::Private(private) => private.fixed.map(|address| address.to_string()),
        });
        addresses.chain([job.prefix.as_str().into()]).collect()
    }

    fn only_removes(job: &Placement) -> bool {
        job.berths.is_empty()
    }

    fn observed(&self, world: &World) -> Result<Balancer, Failure> {
        placement::base(&self.0, self.1, world)
    }

    fn shell(balancer: &Balancer) -> &Shell {
        &balancer.shell
    }

    fn revert(balancer: &mut Balancer, before: &Balancer, after: &Balancer) {
        balancer.frontends.revert(&before.frontends, &after.frontends);
        balancer.rules.revert(&before.rules, &after.rules);
        balancer.probes.revert(&before.probes, &after.probes);
    }

    fn draft(
        &self,
        world: &World,
        balancer: &Balancer,
        jobs: &[&Placement],
    ) -> Result<Draft<Balancer>, Failure> {
        placement::draft(&self.0, self.1, world, balancer, jobs)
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
            Edit::Service(edit) => edit.rules.iter().map(|shape| shape.name().to_lowercase()).collect(),
            Edit::Nodes(_) => Vec::new(),
        }
    }

    fn only_removes(job: &Edit) -> bool {
        matches!(job, Edit::Service(edit) if edit.only_closes)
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

    fn draft(
        &self,
        _: &World,
        group: &SecurityGroup,
        jobs: &[&Edit],
    ) -> Result<Draft<SecurityGroup>, Failure> {
        security_rules::draft(&self.0, group, jobs)
    }
}
