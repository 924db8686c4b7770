//! The Lease by which a cluster's writers take turns. All calls under way share one hold of it.

use std::{
    convert::Infallible,
    sync::{Mutex, OnceLock},
    time::Duration,
};

use cloudgate_proto::{common::v1::Warning, loadbalancer::v1::WriteLease as Terms};
use cloudgate_runtime::lock;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, Client, ResourceExt, api::ObjectMeta};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use crate::{
    Error,
    request::{Problem, bounded},
};

/// Bridges the gaps within a burst, and between a call and the one that overtakes it.
const LINGER: Duration = Duration::from_millis(250);
/// Stock's role may not watch Leases.
const POLL: Duration = Duration::from_secs(1);
const LONGEST_RENEWAL_PERIOD: Duration = Duration::from_secs(30);
/// A command that is interrupted holds the controllers up for this long.
const VISIT: Duration = Duration::from_secs(60);
const UNAVAILABLE: &str = "LeaseUnavailable";

#[derive(Clone, PartialEq)]
enum State {
    Free,
    Held,
    Blocked(Warning),
}

/// What a process that stops now leaves behind.
#[derive(Clone, Copy, PartialEq)]
enum Debt {
    Nothing,
    Release,
    /// A call that is cut off may go on in the service, so the Lease is left to the next leader.
    CallsUnderWay,
}

pub struct WriteLease {
    client: Client,
    terms: OnceLock<Terms>,
    /// How far back a renewal is dated, so that it runs out sooner. The duration itself must stay, since stock
    /// takes it as it finds it.
    backdating: Duration,
    turns: watch::Sender<usize>,
    state: watch::Sender<State>,
    debt: Mutex<Debt>,
}

/// Keeps the Lease wanted until it is dropped.
pub struct Turn<'a> {
    lease: &'a WriteLease,
    told: Option<Warning>,
}

impl Turn<'_> {
    /// `None` once the Lease is held. Until then, each new reason why it is not.
    pub async fn obstacle(&mut self) -> Option<Warning> {
        let mut states = self.lease.state.subscribe();
        let is_news = |state: &State| match state {
            State::Blocked(reason) => self.told.as_ref() != Some(reason),
            state => *state == State::Held,
        };
        let State::Blocked(reason) = states.wait_for(is_news).await.ok()?.clone() else { return None };
        Some(self.told.insert(reason).clone())
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.lease.turns.send_modify(|turns| *turns -= 1);
    }
}

impl WriteLease {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            terms: OnceLock::new(),
            backdating: Duration::ZERO,
            turns: watch::Sender::new(0),
            state: watch::Sender::new(State::Free),
            debt: Mutex::new(Debt::Nothing),
        }
    }

    /// Holds the Lease for one piece of work, under an identity that the controllers wait for too.
    pub async fn visit<T>(
        client: Client,
        terms: Option<Terms>,
        work: impl Future<Output = T>,
    ) -> Result<T, Error> {
        let backdating = terms.as_ref().map(duration_of).unwrap_or_default().saturating_sub(VISIT);
        let lease = Self { backdating, ..Self::new(client) };
        let holder = format!("cloudgate-command-{:08x}", fastrand::u32(..));
        let terms = terms.map(|terms| Terms { holder, ..terms });
        let mut turn = lease.turn();
        let working = async {
            while let Some(obstacle) = turn.obstacle().await {
                if obstacle.reason == UNAVAILABLE {
                    return Err(Error::WriteLease(obstacle.message));
                }
                tracing::warn!("{}", obstacle.message);
            }
            Ok(work.await)
        };
        let ended = tokio::select! {
            ended = working => ended?,
            never = lease.keep(terms) => match never {},
        };
        *lock(&lease.debt) = Debt::Release;
        lease.let_go().await;
        Ok(ended)
    }

    pub fn turn(&self) -> Turn<'_> {
        self.turns.send_modify(|turns| *turns += 1);
        Turn { lease: self, told: None }
    }

    /// Holds the Lease whenever there are turns, until it is dropped. Without terms every turn is granted.
    pub async fn keep(&self, terms: Option<Terms>) -> Infallible {
        let Some(terms) = terms else {
            self.state.send_replace(State::Held);
            return std::future::pending().await;
        };
        let terms = self.terms.get_or_init(|| terms);
        let mut turns = self.turns.subscribe();
        let duration = duration_of(terms) - self.backdating;
        let mut renewed_at = Instant::now();
        let mut due = Instant::now();
        loop {
            if *turns.borrow_and_update() == 0 {
                self.idle(&mut turns).await;
            }
            *lock(&self.debt) = Debt::CallsUnderWay;
            if due <= Instant::now() || *self.state.borrow() == State::Free {
                let began = Instant::now();
                let name = format!("the Lease {}/{}", terms.namespace, terms.name);
                let (state, wait) = match self.claim(terms).await {
                    Ok(None) => {
                        renewed_at = began;
                        (State::Held, (duration / 3).min(LONGEST_RENEWAL_PERIOD))
                    }
                    Ok(Some(holder)) => (
                        State::Blocked(Warning::new(
                            "WaitingForLease",
                            format!("{holder} holds {name}; writes wait for it"),
                        )),
                        POLL,
                    ),
                    Err(problem) if problem.code == Some(409) => {
                        (self.state.borrow().clone(), Duration::ZERO)
                    }
                    Err(_) if *self.state.borrow() == State::Held && renewed_at.elapsed() < duration / 2 => {
                        (State::Held, POLL)
                    }
                    Err(problem) => (
                        State::Blocked(Warning::new(UNAVAILABLE, format!("cannot take {name}: {problem}"))),
                        POLL,
                    ),
                };
                self.state.send_if_modified(|old| std::mem::replace(old, state.clone()) != state);
                due = Instant::now() + wait;
            }
            let _ = tokio::time::timeout_at(due, turns.wait_for(|turns| *turns == 0)).await;
        }
    }

    /// Lets go of the Lease unless a turn comes soon, and returns once there is one.
    async fn idle(&self, turns: &mut watch::Receiver<usize>) {
        let mut wait = LINGER;
        let owes = *lock(&self.debt) != Debt::Nothing;
        *lock(&self.debt) = if owes { Debt::Release } else { Debt::Nothing };
        while timeout(wait, turns.wait_for(|turns| *turns > 0)).await.is_err() {
            // A turn is counted before it looks at the state, so one of the two sees the other.
            self.state.send_replace(State::Free);
            if *turns.borrow() > 0 {
                return;
            }
            wait = if self.let_go().await { Duration::from_secs(3600) } else { POLL * 5 };
        }
    }

    /// Releases a hold that no call needs. Returns false if that failed.
    pub async fn let_go(&self) -> bool {
        let Some(terms) = self.terms.get().filter(|_| *lock(&self.debt) == Debt::Release) else {
            return true;
        };
        let leases = Api::<Lease>::namespaced(self.client.clone(), &terms.namespace);
        let releasing = async {
            let Some(mut lease) = leases.get_opt(&terms.name).await? else { return Ok(()) };
            let Some(spec) = lease.spec.as_mut().filter(|spec| is_ours(spec, terms)) else { return Ok(()) };
            spec.holder_identity = Some(String::new());
            if !terms.previous_holder_annotation.is_empty() {
                lease
                    .annotations_mut()
                    .insert(terms.previous_holder_annotation.clone(), terms.holder.clone());
            }
            leases.replace(&terms.name, &Default::default(), &lease).await.map(drop)
        };
        let released = bounded(releasing).await;
        match &released {
            Ok(()) => *lock(&self.debt) = Debt::Nothing,
            Err(error) => tracing::warn!(%error, "cannot release the Lease {}", terms.name),
        }
        released.is_ok()
    }

    /// Takes or renews the Lease, or else names who has it.
    async fn claim(&self, terms: &Terms) -> Result<Option<String>, Problem> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), &terms.namespace);
        let existing = bounded(leases.get_opt(&terms.name)).await?;
        let is_new = existing.is_none();
        let now = Timestamp::now();
        let metadata = ObjectMeta { name: Some(terms.name.clone()), ..ObjectMeta::default() };
        let mut lease = existing.unwrap_or(Lease { metadata, spec: None });
        let spec = lease.spec.get_or_insert_default();
        if !is_ours(spec, terms) {
            if let Some(holder) = live_holder(spec, now) {
                return Ok(Some(holder.into()));
            }
            (spec.holder_identity, spec.acquire_time) = (Some(terms.holder.clone()), Some(MicroTime(now)));
        }
        let renewed = now.checked_sub(self.backdating).unwrap_or(now);
        (spec.renew_time, spec.lease_duration_seconds) =
            (Some(MicroTime(renewed)), Some(terms.duration_seconds));
        // The resource version in the metadata makes the update conditional.
        if is_new {
            bounded(leases.create(&Default::default(), &lease)).await?;
        } else {
            bounded(leases.replace(&terms.name, &Default::default(), &lease)).await?;
        }
        Ok(None)
    }
}

fn duration_of(terms: &Terms) -> Duration {
    Duration::from_secs(terms.duration_seconds.max(1).unsigned_abs().into())
}

/// Only the leader writes under this identity, so a hold that this process did not take is a dead leader's.
fn is_ours(spec: &LeaseSpec, terms: &Terms) -> bool {
    spec.holder_identity.as_ref().is_some_and(|holder| holder.eq_ignore_ascii_case(&terms.holder))
}

/// By the wall clock, as the Lease's other users judge it. It lasts minutes, which dwarfs any skew.
fn live_holder(spec: &LeaseSpec, now: Timestamp) -> Option<&str> {
    let age = now.duration_since(spec.renew_time.as_ref()?.0);
    let is_live = age.as_secs() < spec.lease_duration_seconds?.into();
    spec.holder_identity.as_deref().filter(|holder| is_live && !holder.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_hold_counts_until_its_duration_has_passed() {
        let now = "2026-01-01T00:15:00Z".parse().unwrap();
        let cases = [
            ("aks", Some("2026-01-01T00:00:01.000000Z"), Some("aks")),
            ("aks", Some("2026-01-01T00:00:00.000000Z"), None),
            ("aks", None, None),
            ("", Some("2026-01-01T00:14:59.000000Z"), None),
        ];
        for (holder, renewed, expected) in cases {
            let spec = json!({"holderIdentity": holder, "renewTime": renewed, "leaseDurationSeconds": 900});
            assert_eq!(live_holder(&serde_json::from_value(spec).unwrap(), now), expected);
        }
    }
}
