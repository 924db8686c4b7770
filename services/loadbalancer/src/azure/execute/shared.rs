//! The jobs for the resources that Services share.

use std::sync::Arc;

use cloudgate_azure::network::{Balancer, SecurityGroup, State};
use cloudgate_runtime::Failure;

use super::{batches::Batches, founders::Founders};
use crate::azure::{
    layout::{BalancerId, Layout, Settings},
    names::Prefix,
    plan::{
        Draft, World, Write, defect,
        frontends::Source,
        notes::Notes,
        placement::{self, Placement},
        security_rules::{self, Edit},
    },
};

pub struct BalancerBatches {
    pub layout: Arc<Layout>,
    pub balancer_id: BalancerId,
    pub founders: Arc<Founders>,
}

impl Batches for BalancerBatches {
    type Job = Placement;
    type Resource = Balancer;

    const QUEUE: &'static str = "load_balancer";

    fn key(job: &Placement) -> &str {
        job.prefix.as_str()
    }

    fn names(job: &Placement) -> Vec<String> {
        let addresses = job.desired_frontends.iter().filter_map(|desired| match &desired.frontend.source {
            Source::Public(id) => Some(id.to_string().to_lowercase()),
            Source::Private(private) => private.fixed.map(|address| address.to_string()),
        });
        addresses.chain([job.prefix.as_str().into()]).collect()
    }

    fn only_removes(job: &Placement) -> bool {
        job.only_removes()
    }

    fn observed(&self, world: &World) -> Result<Balancer, Failure> {
        placement::base(&self.layout, self.balancer_id, world)
    }

    fn unserved(job: &Placement) -> Option<Prefix> {
        job.is_unserved.then(|| job.prefix.clone())
    }

    fn draft(
        &self,
        world: &World,
        balancer: &Balancer,
        jobs: &[&Placement],
    ) -> Result<Draft<Balancer>, Failure> {
        self.founders.admit(&self.layout, world, jobs)?;
        placement::draft(&self.layout, self.balancer_id, world, balancer, jobs)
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

    fn draft(
        &self,
        world: &World,
        group: &SecurityGroup,
        jobs: &[&Edit],
    ) -> Result<Draft<SecurityGroup>, Failure> {
        security_rules::draft(&self.0, world, group, jobs)
    }
}

pub struct NoteBatches;

impl Batches for NoteBatches {
    type Job = Notes;
    type Resource = SecurityGroup;

    const QUEUE: &'static str = "security_group_tags";

    fn key(job: &Notes) -> &str {
        &job.owner
    }

    fn names(job: &Notes) -> Vec<String> {
        job.places.iter().cloned().collect()
    }

    fn only_removes(job: &Notes) -> bool {
        job.places.is_empty()
    }

    fn observed(&self, world: &World) -> Result<SecurityGroup, Failure> {
        world.security().cloned()
    }

    fn draft(
        &self,
        _: &World,
        before: &SecurityGroup,
        jobs: &[&Notes],
    ) -> Result<Draft<SecurityGroup>, Failure> {
        let mut after = before.clone();
        let mut refused = Vec::new();
        for (position, notes) in jobs.iter().enumerate() {
            match notes.applied(&after.shell.tags) {
                Ok(tags) => after.shell.tags = tags,
                Err(failure) => refused.push((position, failure)),
            }
        }
        let is_needed = !after.is_same(before) || before.shell.state == State::Failed;
        let json = is_needed.then(|| after.to_json()).transpose().map_err(defect)?;
        let write = json.map(|json| Write::Put {
            id: before.shell.id.clone(),
            etag: before.shell.etag.clone(),
            json,
        });
        Ok(Draft { write, refused, after })
    }
}
