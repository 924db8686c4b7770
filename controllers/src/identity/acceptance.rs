//! Hearing that a mismatch is accepted, and recording the use of its token.

use std::{collections::BTreeSet, time::Duration};

use kube::Client;
use tokio::{sync::watch, time::sleep};

use super::{namespace, state::State, tokens::Tokens};
use crate::request::Problem;

/// Reading one Namespace takes fewer rights than watching it, and is needed only during a hold.
const POLL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The cluster's provider, which keeps the record on the Namespace.
    Provider,
    /// It leaves the Namespace to the provider.
    Guest,
    /// The bootstrap pod. It sees too little to tell that a mismatch has ended, and goes by the provider's record.
    StandIn,
}

struct Reviewer<'a> {
    client: &'a Client,
    role: Role,
    /// The annotation's tokens when this process first read it.
    inherited: Option<BTreeSet<String>>,
    /// What the record would say, if this process has not been able to write it.
    unrecorded: Tokens,
}

/// Reads the Namespace at the start, whenever a mismatch begins or an accepted one ends, and during a hold.
pub async fn follow(state: &watch::Sender<State>, client: &Client, role: Role) {
    let mut reviewer = Reviewer { client, role, inherited: None, unrecorded: Tokens::default() };
    let mut changes = state.subscribe();
    let _ = changes.wait_for(State::has_first_answers).await;
    loop {
        let found = state.borrow().fingerprints();
        let are_all = state.borrow().knows_every_mismatch();
        let reviewed = reviewer.review(&found, are_all).await;
        let reviewed =
            reviewed.inspect_err(|error| tracing::warn!(%error, "cannot check accepted mismatches"));
        let has_failed = reviewed.is_err();
        state.send_modify(|state| state.record_review(&found, reviewed.ok()));

        let is_held = state.borrow().awaits_acceptance();
        let is_news = |state: &State| {
            let begins_hold = !is_held && state.awaits_acceptance();
            let is_spending_due = role != Role::StandIn && !has_failed && state.has_token_to_spend();
            !state.is_decided() || begins_hold || is_spending_due
        };
        tokio::select! {
            _ = async { changes.wait_for(is_news).await.map(drop) } => {}
            () = sleep(POLL), if is_held || has_failed => {}
        }
    }
}

impl Reviewer<'_> {
    /// A token takes effect only once its use is on record, so that no crash leaves it good for a second time.
    async fn review(&mut self, found: &[String], are_all: bool) -> Result<Tokens, Problem> {
        let Some(namespace) = namespace::read(self.client).await? else { return Ok(Tokens::default()) };
        let mut tokens = namespace::tokens_of(&namespace);
        if self.role == Role::StandIn {
            return Ok(tokens.advanced(found, false));
        }
        if self.role == Role::Guest {
            // They are for the provider's mismatches.
            tokens.in_use.clear();
        }
        let inherited = self.inherited.get_or_insert_with(|| tokens.annotated.clone());
        tokens.in_use.extend(self.unrecorded.in_use.clone());
        tokens.spend(self.unrecorded.spent.clone());
        let next = tokens.advanced(found, are_all);
        if next == tokens {
            return Ok(next);
        }
        if self.role == Role::Provider {
            match namespace::record_tokens(self.client, &namespace, &next).await {
                Err(problem) if problem.code == Some(403) => {
                    tracing::warn!(
                        "a token counts only until the next restart, since its use cannot be recorded: {problem}"
                    );
                }
                recorded => return recorded.map(|()| next),
            }
        }
        // Without a record, any token from before this process may have been used already.
        tokens.spend(&*inherited - &tokens.in_use);
        self.unrecorded = tokens.advanced(found, are_all);
        Ok(self.unrecorded.clone())
    }
}
