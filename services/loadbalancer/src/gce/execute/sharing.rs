//! Keeps the deletion of what is shared from pulling it away under a request that has just found it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
};

use cloudgate_gce::Link;
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::{
    CancellationToken, Failure,
    batch::{Batcher, Committer, Ticket},
    lock,
};
use tokio::sync::{RwLock, RwLockReadGuard};

use super::{Executor, ReadScope, Task};
use crate::gce::{
    guard::Scope,
    hosts::RequestNodes,
    names::{Scheme, Shared},
    plan::{
        CloudView, Plan,
        sweep::{self, Claims, Sweep},
    },
};

#[derive(Default)]
struct State {
    claims: Mutex<Vec<Weak<Claims>>>,
    /// Held for writing while shared resources are being deleted.
    gate: RwLock<()>,
}

impl State {
    fn claims(&self) -> Claims {
        lock(&self.claims)
            .iter()
            .filter_map(Weak::upgrade)
            .flat_map(|claims| Claims::clone(&claims))
            .collect()
    }
}

pub struct Sharing {
    state: Arc<State>,
    sweeps: Batcher<Sweeper>,
}

impl Sharing {
    pub fn new(executor: Arc<Executor>) -> Self {
        let state = Arc::<State>::default();
        Self { sweeps: Batcher::new(Sweeper { executor, state: state.clone() }), state }
    }

    /// None of these is deleted for as long as the result is kept.
    pub async fn claim(&self, claims: Claims) -> Arc<Claims> {
        let claims = Arc::new(claims);
        {
            let mut all = lock(&self.state.claims);
            all.retain(|claims| claims.strong_count() > 0);
            all.push(Arc::downgrade(&claims));
        }
        drop(self.pause().await);
        claims
    }

    pub fn claims(&self) -> Claims {
        self.state.claims()
    }

    /// Makes deletions wait. Unlike after a claim, they then go ahead.
    pub async fn pause(&self) -> RwLockReadGuard<'_, ()> {
        self.state.gate.read().await
    }

    pub async fn sweep(
        &self,
        shared: &Shared,
        sweep: Sweep,
        cancel: &CancellationToken,
    ) -> Result<Vec<Warning>, Failure> {
        if sweep.is_empty() {
            Ok(Vec::new())
        } else {
            self.sweeps.submit((shared.clone(), sweep), cancel).await
        }
    }
}

struct Sweeper {
    executor: Arc<Executor>,
    state: Arc<State>,
}

impl Sweeper {
    /// What a sweep may have to delete.
    async fn shared_resources(&self, shared: &Shared, sweep: &Sweep) -> Result<Vec<Link>, Failure> {
        let location = &self.executor.settings.location;
        let probes = sweep.schemes.iter().map(|scheme| shared.probe(location, *scheme));
        let mut links = Vec::from_iter(probes.flat_map(|probe| [probe.check, probe.firewall]));
        if sweep.schemes.contains(&Scheme::Internal) {
            for protocol in ["TCP", "UDP"] {
                links.extend(
                    [false, true].map(|has_affinity| shared.backend(location, protocol, has_affinity)),
                );
            }
        }
        if sweep.concerns_groups() {
            let zones = self.executor.reader.finder.inventory.zones().await?;
            links.extend(zones.iter().map(|zone| location.zonal(zone, "instanceGroups").at(&shared.group())));
        }
        Ok(links)
    }

    async fn sweep(&self, shared: &Shared, sweep: &Sweep) -> Result<Vec<Warning>, Failure> {
        let group = shared.group();
        let expected = self.shared_resources(shared, sweep).await?;
        let groups = sweep.concerns_groups().then_some(group.as_str());
        let read_scope = ReadScope { groups, expected: &expected, ..ReadScope::default() };
        // Nearly always others still use it all, and nobody need wait.
        let claims = self.state.claims();
        let snapshot = self.executor.snapshot(read_scope, &RequestNodes::default()).await?;
        if sweep::plan(snapshot.cloud(), shared, sweep, &claims).steps.is_empty() {
            return self.unswept_zones(snapshot.cloud(), shared, sweep, &claims);
        }
        let _closed = self.state.gate.write().await;
        // Taken before the cloud is read, so that a request is among the claims or its work is in the reading.
        let claims = self.state.claims();
        let mut whole = Plan::default();
        let task = Task {
            read_scope,
            request_nodes: &RequestNodes::default,
            scope: Scope::Cluster(shared, &[]),
            planner: &|cloud| Ok(sweep::plan(cloud, shared, sweep, &claims)),
        };
        self.executor.converge(task, &mut whole, &CancellationToken::new()).await?;
        if sweep.concerns_groups() {
            let snapshot = self.executor.snapshot(read_scope, &RequestNodes::default()).await?;
            whole.warn(self.unswept_zones(snapshot.cloud(), shared, sweep, &claims)?);
        }
        Ok(whole.warnings)
    }

    /// A zone with nodes has a group, so the deletion waits for that zone. Any other seldom has one.
    fn unswept_zones(
        &self,
        cloud: CloudView<'_>,
        shared: &Shared,
        sweep: &Sweep,
        claims: &Claims,
    ) -> Result<Vec<Warning>, Failure> {
        let unread = &cloud.world.unread_zones;
        if unread.is_empty() || !sweep::ends_groups(cloud, shared, sweep, claims) {
            return Ok(Vec::new());
        }
        let node_zones = lock(&self.executor.node_zones);
        let may_have_nodes = |zone: &String| node_zones.as_ref().is_none_or(|zones| zones.contains(zone));
        match unread.iter().find(|(zone, _)| may_have_nodes(zone)) {
            Some((_, failure)) => Err(failure.clone()),
            None => Ok(sweep::unread_zones(cloud)),
        }
    }
}

impl Committer for Sweeper {
    type Job = (Shared, Sweep);
    type Output = Vec<Warning>;

    const QUEUE: &'static str = "shared";

    async fn commit(&mut self, batch: Vec<Ticket<Self::Job, Self::Output>>) {
        let mut clusters = BTreeMap::<_, (Sweep, Vec<_>)>::new();
        for ticket in batch {
            let (sweep, tickets) = clusters.entry(ticket.job.0.clone()).or_default();
            sweep.include(&ticket.job.1);
            tickets.push(ticket);
        }
        for (shared, (sweep, tickets)) in clusters {
            let result = self.sweep(&shared, &sweep).await;
            tickets.into_iter().for_each(|ticket| ticket.answer(result.clone()));
        }
    }

    fn crowd(&self) -> usize {
        1
    }
}
