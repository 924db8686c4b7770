//! A refused Service stays as it was, but an edit by hand must not leave it open for as long as the refusal lasts.

use cloudgate_common::patience::Patience;
use cloudgate_proto::loadbalancer::v1::Service;
use cloudgate_runtime::{CancellationToken, Failure};

use super::Executor;
use crate::azure::{
    intent::{Access, Intent},
    plan::{self, Memory, security_rules},
};

impl Executor {
    /// If this fails, the next attempt at the Service tries again.
    pub async fn undo_hand_edits(&self, service: &Service, cancel: &CancellationToken) {
        // Each drift check reads the security group, so a refusal costs no read while nothing is amiss.
        let is_edited = |world: &plan::World| {
            world.security.iter().any(|group| !security_rules::altered(group).is_empty())
        };
        if !self.observer.last_world().is_some_and(|world| is_edited(&world)) {
            return;
        }
        let intent = Intent::without_goal(service, &self.layout.settings);
        let access = Access::read(service, &mut Vec::new()).unwrap_or_default();
        let undone = async {
            let memory = Memory::default();
            let planning =
                self.study(&intent, None, &memory, |situation| plan::undo_hand_edits(situation, &access));
            let planned = cancel.run_until_cancelled(planning).await.ok_or_else(Failure::cancelled)?;
            let Some(step) = planned? else { return Ok(()) };
            self.run(step, None, Patience::default(), cancel).await.map(drop)
        };
        if let Err(failure) = undone.await {
            tracing::warn!(error = %failure, "cannot undo an edit by hand to the rules of a refused Service");
        }
    }
}
