//! Taking back the writes of a request that the cloud has refused part-way.
//!
//! Recovery does not rest on this journal. An edit that moves traffic is recorded in the cloud, from where
//! `plan::restore` takes back whatever a crash or a failed rollback has left. Any other edit leaves the Service
//! served wherever it stops.

use cloudgate_openstack::Service;
use cloudgate_runtime::{CancellationToken, Failure};
use tonic::Code;

use super::{Executor, writer::Made};
use crate::openstack::{
    model::{FloatingIp, Kind},
    plan::{
        SWAP_PENDING,
        step::{JUST_MADE, Step, Write},
    },
};

#[derive(Default)]
pub struct Journal {
    /// What undoes each write so far, and on which load balancer.
    entries: Vec<(Step, Option<String>)>,
    /// Whether the Service is served as it asks, and the last step only removed a leftover.
    pub is_cleaning_up: bool,
}

impl Journal {
    pub fn begin(&mut self, step: &Step) {
        self.is_cleaning_up = step.is_cleanup;
        if step.is_cleanup {
            self.forget();
        }
    }

    /// `made` is the id of what the step has made, if anything.
    pub fn record(&mut self, mut undo: Step, balancer: Option<&str>, made: Option<&String>) {
        if let (Write::Delete { id, .. }, Some(made)) = (&mut undo.write, made)
            && id == JUST_MADE
        {
            id.clone_from(made);
        }
        self.entries.push((undo, balancer.map(Into::into)));
    }

    /// For when the old state is gone for good.
    pub fn forget(&mut self) {
        self.entries.clear();
    }
}

/// After any other failure the last write may have been carried out, and a rollback could remove what it uses.
pub fn is_refusal(failure: &Failure) -> bool {
    if failure.detail().reason == SWAP_PENDING {
        return false;
    }
    matches!(failure.code(), Code::FailedPrecondition | Code::InvalidArgument | Code::PermissionDenied)
        || ["QuotaExceeded", "CloudConflict", "CloudOperationFailed"]
            .contains(&failure.detail().reason.as_str())
}

impl Executor {
    /// Stops at the first failure: an address must not return to a listener that is still opened wide.
    pub(super) async fn roll_back(&self, journal: Journal) {
        for (step, balancer) in journal.entries.into_iter().rev() {
            tracing::info!(resource = step.change.resource, "taking back a write");
            if let Err(failure) = self.undo(step, balancer.as_deref()).await {
                tracing::warn!(%failure, "a write could not be taken back");
                return;
            }
        }
    }

    async fn undo(&self, mut step: Step, balancer: Option<&str>) -> Result<(), Failure> {
        // Neutron would move a floating IP that somebody has taken since it was detached.
        if let (Kind::FloatingIp, Write::Update { id, revision, fields }) = (step.kind, &mut step.write)
            && !fields["port_id"].is_null()
        {
            let floating = self.read_and_plan(|world| world.get::<FloatingIp>(id)).await?;
            let Some(free) = floating.filter(|floating| floating.port_id.is_empty()) else {
                return Err(Failure::precondition(
                    "AddressInUse",
                    format!("floating IP {id} is no longer free"),
                ));
            };
            *revision = free.revision_number;
        }
        let never = CancellationToken::new();
        let is_octavias = step.kind.service() == Service::LoadBalancer;
        self.write(step, &mut Made::new(), &never).await?;
        if is_octavias && let Some(id) = balancer {
            self.wait(id, self.max_wait, &never).await?;
        }
        Ok(())
    }
}
