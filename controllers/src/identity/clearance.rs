//! Waiting until a write may go ahead.

use cloudgate_runtime::Failure;
use tokio::time::Instant;

use super::{
    Identity, Keeper, is_hold,
    state::{Decision, State},
};

/// An error from its methods means that the identity cannot be checked just now.
pub struct Clearance<'a, F> {
    identity: &'a Identity,
    keeper: Keeper,
    has_proof: F,
    /// The Service whose load balancer the write deletes, as namespace/name.
    deleting: Option<String>,
    /// The one that the caller has been told of.
    hold: Option<Failure>,
}

impl<'a, F: Fn(&[&str]) -> bool> Clearance<'a, F> {
    pub(super) fn new(identity: &'a Identity, keeper: Keeper, has_proof: F) -> Self {
        Self { identity, keeper, has_proof, deleting: None, hold: None }
    }

    pub fn for_deletion_of(self, deleting: Option<String>) -> Self {
        Self { deleting, ..self }
    }

    fn delay(&self, state: &State) -> Option<Failure> {
        state.delay_of(self.deleting.as_deref()?)
    }

    /// Gives each hold once, for the caller to report. `None` means that the write may go ahead.
    pub async fn next_hold(&mut self) -> Result<Option<Failure>, Failure> {
        if self.hold.is_some() {
            let has_changed = |state: &State| state.hold().or_else(|| self.delay(state)) != self.hold;
            let _ = self.identity.state.subscribe().wait_for(has_changed).await;
        }
        let asked_at = Instant::now();
        let decide = |state: &State| match state.may_write(self.keeper, asked_at, &self.has_proof) {
            Decision::Go => self.delay(state).map_or(Decision::Go, Decision::Stop),
            other => other,
        };
        self.hold = match self.identity.decided(Some(self.keeper), decide).await {
            Err(failure) if !is_hold(&failure) => return Err(failure),
            decided => decided.err(),
        };
        Ok(self.hold.clone())
    }

    /// Waits out every hold.
    pub async fn granted(mut self) -> Result<(), Failure> {
        while self.next_hold().await?.is_some() {}
        Ok(())
    }
}
