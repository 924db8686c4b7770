//! Closing the ports that were opened ahead of an edit which Azure has then refused.

use cloudgate_common::retry_budget::RetryBudget;
use cloudgate_runtime::{CancellationToken, Failure};
use tonic::Code;

use super::Executor;
use crate::azure::{
    intent::Intent,
    plan::{self, Memory},
};

impl Executor {
    /// If this fails too, the rules wait for the next attempt, which knows them by their names.
    pub(super) async fn withdraw_interim_rules(
        &self,
        intent: &Intent,
        ended: &Failure,
        cancel: &CancellationToken,
    ) {
        let is_passing = matches!(ended.code(), Code::Unavailable | Code::Aborted | Code::DeadlineExceeded);
        let is_refused = !is_passing && !ended.detail().cloud_code.is_empty();
        if !is_refused || intent.goal.is_none() || intent.own.published.is_empty() {
            return;
        }
        let withdrawn = async {
            let step = self.read_and_plan(intent, None, &Memory::default(), plan::after_refusal).await?;
            let Some(step) = step else { return Ok(()) };
            self.run(step, None, RetryBudget::default(), cancel).await.map(drop)
        };
        if let Err(failure) = withdrawn.await {
            tracing::warn!(error = %failure, "cannot close the ports of a refused edit");
        }
    }
}
