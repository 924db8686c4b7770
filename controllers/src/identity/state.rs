//! What is known of the cluster's identity at one moment, and whether a write may go ahead on it. No I/O.

use std::{collections::BTreeSet, time::Duration};

use cloudgate_runtime::Failure;
use tokio::time::Instant;

use super::{
    ACCEPT, MISMATCH,
    judge::{Keeper, Machines, Mismatch, Observed, Resources, judge},
    rivals::Rivals,
    tokens::Tokens,
};

/// Writes that come in a burst share one look.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// The looks at one service.
#[derive(Default)]
pub struct Looks<T> {
    /// Whether a controller is looking, or is about to.
    pub is_expected: bool,
    /// When the last look that has ended began.
    pub began: Option<Instant>,
    /// The last answer. It outlasts later failures, so that an error cannot lift a hold.
    pub seen: Option<T>,
    /// Why the last look failed, if it did.
    pub failure: Option<Failure>,
}

impl<T> Looks<T> {
    pub fn record(&mut self, began: Instant, result: Result<T, Failure>) {
        self.began = Some(began);
        self.failure = result.map(|seen| self.seen = Some(seen)).err();
    }

    fn has_answer(&self) -> bool {
        !self.is_expected || self.began.is_some()
    }

    fn has_evidence(&self) -> bool {
        !self.is_expected || self.seen.is_some()
    }

    fn is_fresh(&self, asked_at: Instant) -> bool {
        self.began.is_some_and(|began| began + FRESH_FOR >= asked_at)
    }
}

#[derive(Default)]
pub struct State {
    pub cluster_name: String,
    pub balancers: Looks<Resources>,
    pub routes: Looks<Resources>,
    pub machines: Looks<Machines>,
    pub rivals: Rivals,
    /// Whether the first answers have been waited for long enough. A service that hangs holds up no other.
    pub has_waited_enough: bool,
    /// Accepted ones too.
    pub found: Vec<Mismatch>,
    /// As the Namespace had them when it was last read.
    pub tokens: Tokens,
    /// Those of them that accept a mismatch.
    pub accepted: BTreeSet<String>,
    /// The tokens of the mismatches that were known when the annotation was last read.
    pub looked_up: BTreeSet<String>,
}

pub enum Decision {
    Go,
    Stop(Failure),
    LookAtResources,
    LookAtMachines,
    Wait,
}

impl State {
    pub fn looks(&self, keeper: Keeper) -> &Looks<Resources> {
        match keeper {
            Keeper::Balancers => &self.balancers,
            Keeper::Routes => &self.routes,
        }
    }

    pub fn looks_mut(&mut self, keeper: Keeper) -> &mut Looks<Resources> {
        match keeper {
            Keeper::Balancers => &mut self.balancers,
            Keeper::Routes => &mut self.routes,
        }
    }

    /// Their `token` is only a fingerprint as yet, which is the same each time that a mismatch occurs.
    fn findings(&self) -> Vec<Mismatch> {
        let nothing = Resources::default();
        judge(&Observed {
            cluster_name: &self.cluster_name,
            balancers: self.balancers.seen.as_ref().unwrap_or(&nothing),
            routes: self.routes.seen.as_ref().unwrap_or(&nothing),
            machines: self.machines.seen.as_ref().unwrap_or(&Machines::Unknown),
        })
    }

    pub fn fingerprints(&self) -> Vec<String> {
        self.findings().into_iter().map(|one| one.token).collect()
    }

    pub fn judge_again(&mut self) {
        let with_token = |one: Mismatch| Mismatch { token: self.tokens.token_for(&one.token), ..one };
        self.found = self.findings().into_iter().map(with_token).collect();
    }

    /// Takes in a reading of the Namespace that was made for these `fingerprints`. `None` if it has failed.
    pub fn record_review(&mut self, fingerprints: &[String], tokens: Option<Tokens>) {
        if let Some(tokens) = tokens {
            self.accepted = &tokens.in_use & &tokens.annotated;
            self.tokens = tokens;
        }
        self.looked_up = fingerprints.iter().map(|one| self.tokens.token_for(one)).collect();
        self.judge_again();
    }

    /// Whether a mismatch that is not found has ended.
    pub fn knows_every_mismatch(&self) -> bool {
        self.has_whole_evidence() && !self.is_finishing_move()
    }

    /// Whether every Service is in its new place, and some have yet to leave the old one.
    fn is_finishing_move(&self) -> bool {
        let mut evidence = self.balancers.seen.iter().flat_map(|seen| &seen.evidence);
        self.found.is_empty() && evidence.any(|one| !one.correction.is_empty() && !one.services.is_empty())
    }

    pub fn has_token_to_spend(&self) -> bool {
        let has_ended = |token: &String| self.found.iter().all(|one| one.token != *token);
        self.knows_every_mismatch() && self.tokens.in_use.iter().any(has_ended)
    }

    pub fn awaits_end_of_mismatch(&self) -> bool {
        self.awaits_acceptance() || !self.tokens.in_use.is_empty()
    }

    /// Whether a token would let anything go on.
    pub fn awaits_acceptance(&self) -> bool {
        self.unaccepted().any(|one| one.holds || !one.delays.is_empty())
    }

    fn unaccepted(&self) -> impl Iterator<Item = &Mismatch> {
        self.found.iter().filter(|one| !self.accepted.contains(&one.token))
    }

    pub fn record_resources(&mut self, keeper: Keeper, began: Instant, result: Result<Resources, Failure>) {
        if let (Keeper::Balancers, Ok(seen)) = (keeper, &result) {
            self.rivals.note(self.balancers.seen.as_ref(), seen, Instant::now());
        }
        self.looks_mut(keeper).record(began, result);
    }

    /// Why writes have to wait, though nothing is known against them yet.
    pub fn rival(&self, keeper: Keeper) -> Option<Failure> {
        if keeper == Keeper::Balancers { self.rivals.objection() } else { None }
    }

    /// As the Nodes of an accepted loss are deleted, those that are left are still the same mismatch.
    pub fn record_machines(&mut self, began: Instant, mut result: Result<Machines, Failure>) {
        if let (Ok(Machines::Gone(now)), Some(Machines::Gone(before))) = (&mut result, &self.machines.seen)
            && now.iter().all(|id| before.binary_search(id).is_ok())
        {
            now.clone_from(before);
        }
        self.machines.record(began, result);
    }

    pub fn has_first_answers(&self) -> bool {
        self.has_waited_enough
            || self.balancers.has_answer() && self.routes.has_answer() && self.machines.has_answer()
    }

    pub fn has_whole_evidence(&self) -> bool {
        self.balancers.has_evidence() && self.routes.has_evidence() && self.machines.has_evidence()
    }

    /// Whether [`Self::open`] can be relied on.
    pub fn is_decided(&self) -> bool {
        self.has_first_answers() && self.found.iter().all(|one| self.looked_up.contains(&one.token))
    }

    /// The mismatches that hold the cluster, and have not been accepted.
    pub fn open(&self) -> Vec<Mismatch> {
        self.unaccepted().filter(|one| one.holds).cloned().collect()
    }

    pub fn has_accepted_any(&self) -> bool {
        self.found.iter().any(|one| self.accepted.contains(&one.token))
            || !self.accepted.is_empty() && self.is_finishing_move()
    }

    /// The command that accepts every open mismatch, and keeps those that are accepted already.
    pub fn acceptance(&self) -> String {
        self.command_accepting(|one| one.holds)
    }

    fn command_accepting(&self, is_meant: impl Fn(&Mismatch) -> bool) -> String {
        let needed = self.found.iter().filter(|one| is_meant(one) || self.accepted.contains(&one.token));
        let tokens = Vec::from_iter(BTreeSet::from_iter(needed.map(|one| one.token.as_str()))).join(",");
        format!("kubectl annotate --overwrite namespace kube-system {ACCEPT}={tokens}")
    }

    /// Why writes are held, if they are. The same words go in the condition, Events and errors.
    pub fn explanation(&self) -> Option<String> {
        let sentences =
            self.open().into_iter().map(|one| format!("Found that {}; {}.", one.found, one.correction));
        let findings = sentences.reduce(|all, one| format!("{all} {one}"))?;
        let command = self.acceptance();
        Some(format!("Cloud writes and Node deletions are held. {findings} If this is meant, run: {command}"))
    }

    pub fn hold(&self) -> Option<Failure> {
        self.explanation().map(|message| Failure::precondition(MISMATCH, message))
    }

    /// Why the deletion of one Service has to wait, while all else goes on.
    pub fn delay_of(&self, service: &str) -> Option<Failure> {
        let cause = self.unaccepted().find(|one| one.delays.iter().any(|name| name == service))?;
        let Mismatch { found, correction, .. } = cause;
        let command = self.command_accepting(|one| one == cause);
        let message = format!(
            "The deletion of this Service's load balancer waits. Found that {found}; {correction}. \
             If this is meant, run: {command}"
        );
        Some(Failure::precondition(MISMATCH, message))
    }

    fn has_our_services(&self) -> bool {
        self.balancers.seen.as_ref().is_some_and(Resources::has_our_services)
    }

    /// Waits or stops, unless nothing speaks against writing.
    fn objection(&self) -> Option<Decision> {
        if !self.is_decided() {
            return Some(Decision::Wait);
        }
        self.hold().map(Decision::Stop)
    }

    /// For `has_proof`, see [`super::Identity::clearance`].
    pub fn may_write(
        &self,
        keeper: Keeper,
        asked_at: Instant,
        has_proof: impl Fn(&[&str]) -> bool,
    ) -> Decision {
        if let Some(objection) = self.objection() {
            return objection;
        }
        let looks = self.looks(keeper);
        // Until a shared resource has something of ours, another cluster of this name can take it up.
        let is_proven = looks.seen.as_ref().is_some_and(|seen| {
            let names = seen.configured().flat_map(|evidence| keeper.proof(evidence));
            seen.evidence.is_empty() || has_proof(&Vec::from_iter(names.map(String::as_str)))
        });
        let rival = self.rival(keeper);
        if (!is_proven || rival.is_some()) && !looks.is_fresh(asked_at) {
            return Decision::LookAtResources;
        }
        if let Some(rival) = rival {
            return Decision::Stop(rival);
        }
        let seen = match (&looks.seen, &looks.failure) {
            (_, Some(failure)) if !is_proven => return Decision::Stop(failure.clone()),
            (Some(seen), _) => seen,
            (None, _) => return Decision::LookAtResources,
        };
        // With addresses or routes at stake and no Service found, only the machines can show that this is the
        // place. A route's name cannot, since clusters from one template have Nodes of the same names.
        let is_at_stake = match keeper {
            Keeper::Balancers => seen.published > 0 || seen.configured().any(|one| one.other_services > 0),
            Keeper::Routes => {
                seen.configured().any(|one| !one.nodes.is_empty() || !one.other_machines.is_empty())
            }
        };
        if is_at_stake && !self.has_our_services() && self.machines.seen.is_none() {
            return match &self.machines.failure {
                Some(failure) if self.machines.is_fresh(asked_at) => Decision::Stop(failure.clone()),
                _ => Decision::LookAtMachines,
            };
        }
        Decision::Go
    }

    /// The instance service may have restarted with another login, so no earlier look counts.
    pub fn may_delete_nodes(&self, asked_at: Instant) -> Decision {
        if let Some(objection) = self.objection() {
            return objection;
        }
        if self.machines.began.is_none_or(|began| began < asked_at) {
            return Decision::LookAtMachines;
        }
        if let Some(failure) = &self.machines.failure {
            return Decision::Stop(failure.clone());
        }
        // Without Services in place, `Gone` is a mismatch, and one that has been accepted if this is reached.
        match self.machines.seen {
            Some(Machines::Gone(_)) if self.has_our_services() => {
                let message = "The login finds no machine of any Node, so no Node is deleted until it finds \
                    one. If they are all gone, delete the Nodes with kubectl";
                Decision::Stop(Failure::precondition("NodeDeletionHeld", message))
            }
            _ => Decision::Go,
        }
    }
}
