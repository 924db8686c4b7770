//! A refused Service stays as it was, but an edit by hand must not leave it open for as long as the refusal lasts.

use cloudgate_common::retry_budget::RetryBudget;
use cloudgate_proto::{
    common::v1::Warning,
    loadbalancer::v1::{Outcome, Service},
};
use cloudgate_runtime::{CancellationToken, Failure};

use super::{Executor, service::keeps_changing};
use crate::azure::{
    intent::{Intent, MeantSources},
    plan::{self, Memory, Shared, security_rules},
};

/// One narrows, one may be refused, and one restores. The rest is for reads that lag, and for the look that finds nothing left.
const MAX_PASSES: usize = 6;

impl Executor {
    /// If this fails, the next attempt at the Service tries again.
    pub async fn undo_hand_edits(
        &self,
        service: &Service,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) {
        // Each drift check reads the security group, so a refusal costs no read while nothing is amiss.
        let is_edited = |world: &plan::World| world.security.iter().any(security_rules::has_hand_edits);
        if !self.observer.last_world().is_some_and(|world| is_edited(&world)) {
            return;
        }
        if let Err(failure) = self.repair_rules(service, outcome, cancel).await {
            tracing::warn!(error = %failure, "cannot undo an edit by hand to the rules of a refused Service");
        }
    }

    async fn repair_rules(
        &self,
        service: &Service,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let intent = Intent::without_goal(service, &self.layout.settings);
        let mut meant = MeantSources::read(service);
        let mut memory = Memory::default();
        for _ in 0..MAX_PASSES {
            let planning =
                self.read_and_plan(&intent, None, &memory, |input| plan::undo_hand_edits(input, &meant));
            let planned = cancel.run_until_cancelled(planning).await.ok_or_else(Failure::cancelled)?;
            let Some(step) = planned? else { return Ok(()) };
            if let Err(failure) = self.run(step, None, RetryBudget::default(), cancel).await {
                // A service tag may be the very reason why the Service is refused.
                match meant.without_tags() {
                    Some(rest) if failure.detail().reason == "CloudRefused" => meant = rest,
                    _ => return Err(failure),
                }
                continue;
            }
            let is_first_write = memory.confirmed.insert(Shared::Security);
            if is_first_write {
                let group = self.layout.settings.security_group.name();
                let message =
                    format!("a rule in security group {group} was edited by hand, and has been put right");
                outcome.warnings.push(Warning::new(crate::access::DRIFTED, message));
            }
        }
        Err(keeps_changing())
    }
}
