//! Putting machines into a `nodeIPConfiguration` pool and taking them out. Each one fails alone.

mod catch_up;
mod departures;
mod marks;
mod preview;
mod release;

use std::{
    collections::{BTreeMap, BTreeSet},
    future::ready,
    sync::Arc,
};

use cloudgate_azure::{
    Arm, ArmError, ResourceId,
    compute::{Machine, MachineId, WITH_INSTANCE_VIEW},
    network::Balancer,
};
use cloudgate_common::retry_budget::RetryBudget;
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::{
    Failure,
    isolate::{Quarantine, Standing},
};
use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{NOT_IN_POOL, Observer, failure};
use crate::azure::{
    intent::members::Members,
    layout::Layout,
    plan::{
        Needs,
        interfaces::{Change, Holder, MISSING, UNLISTED},
        pools::{self, PoolId},
    },
};

pub const STILL_IN_POOL: &str = "NodeStillInPool";
const WRITES_AT_ONCE: usize = 16;
/// Unlike the instances of a scale set, these have no parent that queues their writes. Stock writes them all at once.
const INTERFACES_AT_ONCE: usize = 32;
const MAX_WARNINGS: usize = 5;

/// A machine that is no instance of a uniform scale set.
struct Single {
    interface: Holder,
    flexible_set: Option<Holder>,
    /// A digest of its `vmId`.
    incarnation: String,
}

impl Single {
    fn entry(machine: &Machine) -> Option<(ResourceId, Self)> {
        let single = Self {
            interface: Holder::Interface(machine.primary_interface()?.clone()),
            flexible_set: machine.flexible_set().cloned().map(Holder::Model),
            incarnation: marks::incarnation_of(machine),
        };
        Some((machine.id.clone(), single))
    }
}

/// What has been read before, so that a settled pool costs no compute read.
#[derive(Default)]
pub struct Known {
    singles: BTreeMap<ResourceId, Single>,
    /// The same digest for each scale set instance that has a Node.
    incarnations: BTreeMap<ResourceId, String>,
    /// Pools, and the models that name them.
    joined_models: BTreeSet<(ResourceId, Holder)>,
    /// Those that ARM would not let into a pool.
    refused: Quarantine<()>,
    /// Those of them that have yet to be tried together with the other pool of the pair.
    missed: BTreeSet<(ResourceId, Holder)>,
    /// Former members that were seen not to name a pool, so that retries for another do not read them again.
    seen_out: BTreeSet<(ResourceId, Holder)>,
    /// Migrated pools that no machine names any more.
    released: BTreeSet<ResourceId>,
    /// Those that could not join a pool at the last look, with its time and the reason.
    left_out: BTreeMap<(ResourceId, Holder), (Instant, Failure)>,
}

pub struct Interfaces {
    layout: Arc<Layout>,
    arm: Arm,
    observer: Arc<Observer>,
    /// Both pools are named in the same interfaces, so their changes take turns.
    known: Arc<Mutex<Known>>,
}

impl Known {
    /// What must name the pool for a machine to be in it, and the model behind that.
    fn holders(&self, machine: &MachineId) -> Option<(Holder, Option<Holder>)> {
        match machine {
            MachineId::Single(id) => {
                self.singles.get(id).map(|single| (single.interface.clone(), single.flexible_set.clone()))
            }
            MachineId::InSet { set, .. } => {
                Some((Holder::Instance(machine.resource()), Some(Holder::Model(set.clone()))))
            }
        }
    }

    fn note_read(&mut self, pool_and_holder: (ResourceId, Holder), problem: Option<&Failure>) {
        match problem.filter(|problem| problem.detail().reason == NOT_IN_POOL) {
            Some(problem) => self.left_out.insert(pool_and_holder, (Instant::now(), problem.clone())),
            None => self.left_out.remove(&pool_and_holder),
        };
    }
}

impl Interfaces {
    pub fn new(layout: Arc<Layout>, arm: Arm, observer: Arc<Observer>) -> Self {
        Self { layout, arm, observer, known: Arc::default() }
    }

    /// Adds `members`, and with `prune` removes those that are named as leaving. Any other machine stays:
    /// it may be a new one that needs the pool to reach the API server.
    pub async fn sync(
        &self,
        id: &PoolId,
        members: &Members,
        prune: bool,
        rechecks_scale_sets: bool,
        is_abandoned: &(dyn Fn() -> bool + Sync),
    ) -> Result<Vec<Warning>, Failure> {
        let mut known = self.known.lock().await;
        let (pool, mut present) = {
            let world = self.observer.fresh(&Needs::default()).await?;
            let Some((balancer, pool)) = pools::find(&self.layout, id, &world)? else {
                return Ok(Vec::new());
            };
            pools::check_type(&self.layout, pool)?;
            (
                balancer.shell.id.child(Balancer::POOLS, &pool.name),
                BTreeSet::from_iter(Holder::all_in(&pool.view)),
            )
        };
        // Once a model has joined again, nothing shows that its instances were on their way out.
        let is_in_doubt =
            |model| rechecks_scale_sets || !known.joined_models.contains(&(pool.clone(), model));
        if present.iter().filter_map(Holder::model).any(is_in_doubt) {
            let outside = self.sets_outside(&pool).await?;
            present.retain(|holder| holder.model().is_none_or(|model| !outside.contains(&model)));
        }
        let is_in = |known: &Known, machine| {
            known.holders(machine).is_some_and(|(holder, _)| present.contains(&holder))
        };
        let leaving = members.leaving.iter().filter(|_| prune);
        let in_doubt =
            members.machines.keys().filter(|machine| prune || !is_in(&known, machine)).chain(leaving);
        if in_doubt.into_iter().any(|machine| matches!(machine, MachineId::Single(_))) {
            // A deleted machine's interface may still have to leave.
            let listed = self.read_singles().await?;
            known.singles.retain(|id, _| members.leaving.contains(&MachineId::Single(id.clone())));
            known.singles.extend(listed);
        }

        known.left_out.retain(|(of, holder), _| *of != pool || !present.contains(holder));
        let mut problems = Vec::new();
        let mut joining = BTreeMap::new();
        let mut models = BTreeSet::new();
        for (machine, node) in &members.machines {
            let Some((holder, model)) = known.holders(machine) else {
                problems.push((format!("node {node}"), skipped(UNLISTED.into())));
                continue;
            };
            let is_missing = !present.contains(&holder);
            models.extend(
                model.filter(|model| {
                    is_missing || !known.joined_models.contains(&(pool.clone(), model.clone()))
                }),
            );
            match known.refused.standing(&refusal_key(&holder, &pool), &()) {
                _ if !is_missing => {}
                Standing::Held(problem) => problems.push((format!("node {node}"), problem)),
                Standing::Trusted | Standing::Suspect => drop(joining.insert(holder, node)),
            }
        }
        // Models go first, so that an instance that is made meanwhile starts in the pool.
        for (model, result) in self.change_all(models, Change::Join(&pool), is_abandoned).await {
            match result {
                Ok(()) => drop(known.joined_models.insert((pool.clone(), model))),
                Err(problem) => problems.push((format!("scale set {}", model.id().name()), problem)),
            }
        }
        self.catch_up(&mut known, id, &pool, joining.keys(), is_abandoned).await;
        let mut any_in = members.machines.keys().any(|machine| is_in(&known, machine));
        for (holder, result) in
            self.change_all(joining.keys().cloned().collect(), Change::Join(&pool), is_abandoned).await
        {
            any_in |= result.is_ok();
            known.seen_out.remove(&(pool.clone(), holder.clone()));
            known.missed.remove(&(pool.clone(), holder.clone()));
            known.note_read((pool.clone(), holder.clone()), result.as_ref().err());
            if let Some(problem) =
                result.as_ref().err().filter(|problem| !problem.detail().cloud_code.is_empty())
            {
                known.refused.hold(&refusal_key(&holder, &pool), (), problem.clone());
                known.missed.insert((pool.clone(), holder.clone()));
            }
            problems.extend(
                result
                    .err()
                    .zip(joining.get(&holder))
                    .map(|(problem, node)| (format!("node {node}"), problem)),
            );
        }
        // A node without a provider ID is only waiting to be initialised, which matters if there is no other.
        let unidentified = members.unidentified.iter().filter(|(_, id)| !id.is_empty() || !any_in);
        problems.extend(unidentified.map(|(node, id)| {
            (
                format!("node {node}"),
                Failure::invalid(
                    "nodes.items.provider_id",
                    format!("{id:.200?} of {node} names no Azure machine"),
                ),
            )
        }));
        if !any_in {
            return problems.pop().map_or(Ok(Vec::new()), |(_, problem)| Err(problem));
        }
        let mut warnings = Vec::new();
        if prune {
            warnings = self.remove_departed(&mut known, &pool, &present, members, is_abandoned).await;
        }
        warnings.extend(problems.iter().map(|(who, problem)| {
            Warning::new(NOT_IN_POOL, format!("{who} cannot join the pool: {problem}"))
        }));
        warnings.truncate(MAX_WARNINGS);
        Ok(warnings)
    }

    fn machines(&self, kind: &str) -> ResourceId {
        let network = &self.layout.settings.network;
        ResourceId::compute(&network.machine_subscription, &network.resource_group, kind)
    }

    async fn read_singles(&self) -> Result<BTreeMap<ResourceId, Single>, Failure> {
        let machines: Vec<Machine> =
            self.arm.list(&self.machines("virtualMachines")).await.map_err(|error| failure(&error))?;
        Ok(machines.iter().filter_map(Single::entry).collect())
    }

    async fn change_all(
        &self,
        holders: BTreeSet<Holder>,
        change: Change<'_>,
        is_abandoned: &(dyn Fn() -> bool + Sync),
    ) -> Vec<(Holder, Result<(), Failure>)> {
        let are_interfaces = holders.iter().all(|holder| matches!(holder, Holder::Interface(_)));
        let at_once = if are_interfaces { INTERFACES_AT_ONCE } else { WRITES_AT_ONCE };
        let changing = holders.into_iter().map(|holder| async move {
            let result = if is_abandoned() {
                Err(Failure::cancelled())
            } else {
                self.change(&holder, change, || ready(Ok(true))).await
            };
            (holder, result)
        });
        stream::iter(changing).buffer_unordered(at_once).collect().await
    }

    /// `is_wanted` is asked just before each write.
    async fn change<F: Future<Output = Result<bool, Failure>>>(
        &self,
        holder: &Holder,
        change: Change<'_>,
        is_wanted: impl Fn() -> F,
    ) -> Result<(), Failure> {
        let mut budget = RetryBudget::default();
        loop {
            let Some((body, etag)) = self.draft(holder, change).await? else { return Ok(()) };
            if !is_wanted().await? {
                return Ok(());
            }
            let Err(error) = self.write(holder, &body, etag.as_deref()).await else { return Ok(()) };
            budget.outlast(error).await.map_err(|error| failure(&error))?;
        }
    }

    /// The body and ETag of the write that makes a change, if one is needed.
    async fn draft(
        &self,
        holder: &Holder,
        change: Change<'_>,
    ) -> Result<Option<(Value, Option<String>)>, Failure> {
        let query = if matches!(holder, Holder::Instance(_)) { WITH_INSTANCE_VIEW } else { &[] };
        match self.arm.get_with::<Value>(holder.id(), query).await.map_err(|error| failure(&error))? {
            None if matches!(change, Change::Join(_)) => Err(skipped(format!("{} {MISSING}", holder.id()))),
            None => Ok(None),
            Some(fetched) => {
                let etag = fetched["etag"].as_str().map(String::from);
                Ok(holder.body(fetched, change).map_err(skipped)?.map(|body| (body, etag)))
            }
        }
    }

    async fn write(&self, holder: &Holder, body: &Value, etag: Option<&str>) -> Result<(), ArmError> {
        tracing::info!(resource = %holder.id(), "changing pool membership");
        // Azure Stack's compute resources have no ETag.
        self.arm.put(holder.id(), body.to_string(), etag.or(Some("*")).into()).await?.wait().await
    }
}

fn refusal_key(holder: &Holder, pool: &ResourceId) -> String {
    format!("{} {pool}", holder.id())
}

fn skipped(reason: String) -> Failure {
    Failure::precondition(NOT_IN_POOL, reason)
}
