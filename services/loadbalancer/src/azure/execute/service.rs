//! The loop for one Service: observe, plan, execute, until nothing is left to do.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use cloudgate_azure::{ArmError, ResourceId, network::State};
use cloudgate_common::patience::Patience;
use cloudgate_proto::{
    common::v1::Warning,
    loadbalancer::v1::{Ingress, Outcome},
};
use cloudgate_runtime::{CancellationToken, Failure, lock};
use futures::future::join_all;
use tokio::time::{Instant, timeout};
use tonic::Code;

use super::{Executor, NOT_IN_POOL, failure, nodes_left_out, pool::PoolJob};
use crate::azure::{
    intent::{Intent, members::Members},
    names::Prefix,
    plan::{
        self, Fill, IP_TAGS_NOT_APPLIED, Memory, Needs, Next, Shared, Situation, Step, World, pools, sites,
    },
};

/// A Service takes at most a dozen phases. Many more mean that something keeps undoing them.
const MOST_PHASES: u32 = 24;
const WAIT_FOR_MORE_MACHINES: Duration = Duration::from_secs(10);
const REMEMBER_DEPARTED: Duration = Duration::from_secs(3600);

/// Groups that hold an address which a request has detached but not yet released. Nothing else points there.
pub type Unfinished = Mutex<BTreeMap<Prefix, Needs>>;

/// What came of one step.
#[derive(Default)]
pub(super) struct Progress {
    deleted_address: Option<ResourceId>,
    confirmed: Option<Shared>,
    warnings: Vec<Warning>,
    /// Set after a conflict.
    patience: Option<Patience>,
}

/// Whether the frontend was lost, and its private address, which nobody pinned, has gone to something else.
fn lost_its_address(intent: &Intent, memory: &Memory, failure: &Failure) -> bool {
    let is_unpinned = intent
        .goal
        .as_ref()
        .is_some_and(|goal| goal.halves.iter().all(|half| half.address.fixed().is_none()));
    let is_taken = ["PrivateIPAddressInUse", "PrivateIPAddressIsAllocated"]
        .contains(&failure.detail().cloud_code.as_str());
    is_taken && is_unpinned && memory.former_addresses.is_empty() && !intent.own.published.is_empty()
}

pub(super) fn keeps_changing() -> Failure {
    let message = "the cloud keeps changing back; is another controller or Service setting the same things?";
    Failure::new(Code::Aborted, "CloudConflict", message)
}

/// A conflict is progress too: after a pause, the next look shows what has changed.
async fn unless_refused(
    written: Result<(), ArmError>,
    mut patience: Patience,
    cancel: &CancellationToken,
) -> Result<Progress, Failure> {
    let Err(error) = written else { return Ok(Progress::default()) };
    cancel.run_until_cancelled(patience.outlast(error)).await.transpose().map_err(|error| failure(&error))?;
    Ok(Progress { patience: Some(patience), ..Progress::default() })
}

impl Executor {
    /// Reads all that planning for `intent` needs, and adds it to `needs`.
    async fn observe(&self, intent: &Intent, needs: &mut Needs) -> Result<Arc<World>, Failure> {
        needs.include(&plan::needs(&self.layout, intent, None));
        loop {
            let world = self.look(needs).await?;
            if !needs.include(&plan::needs(&self.layout, intent, Some(&world))) {
                return Ok(world);
            }
            let further = Needs {
                addresses: &needs.addresses - &plan::needs(&self.layout, intent, None).addresses,
                ..Needs::default()
            };
            lock(&self.unfinished).insert(intent.own.prefix.clone(), further);
        }
    }

    /// Observes, and hands the situation to a planner.
    pub async fn study<T>(
        &self,
        intent: &Intent,
        members: Option<&Arc<Members>>,
        memory: &Memory,
        planner: impl FnOnce(&Situation<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut needs = lock(&self.unfinished).get(&intent.own.prefix).cloned().unwrap_or_default();
        if memory.needs_links {
            needs.links = plan::link_groups(&self.layout, intent);
        }
        let world = self.observe(intent, &mut needs).await?;
        let site = sites::choose(&self.layout, intent, &world, &mut lock(&self.bookings))?;
        // A deletion needs nodes only to know their addresses in security rules, so any list will do.
        let synced = || self.nodes.synced().filter(|_| intent.goal.is_none());
        let members = members.map(|members| self.nodes.newest(members)).or_else(synced);
        let departed = lock(&self.departed).clone();
        let layout = &self.layout;
        planner(&Situation {
            layout,
            intent,
            site,
            members: members.as_deref(),
            departed: &departed,
            needs: &needs,
            world: &world,
            memory,
        })
    }

    pub async fn converge(
        &self,
        intent: &Intent,
        members: Option<Arc<Members>>,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let _counted = self.requests.enter();
        self.note_departure(&intent.own.prefix, intent.goal.is_none());
        let ended = self.run_phases(intent, members, outcome, cancel).await;
        lock(&self.bookings).remove(&intent.own.prefix);
        ended
    }

    async fn run_phases(
        &self,
        intent: &Intent,
        members: Option<Arc<Members>>,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let (mut memory, mut phases, mut patience) = (self.remembered(intent), 0, Patience::default());
        let (mut first_pairs, mut pairs_changed) = (None, false);
        while phases < MOST_PHASES {
            let studying = self.study(intent, members.as_ref(), &memory, |situation| {
                let pairs =
                    BTreeSet::from_iter(situation.world.sites(&self.layout)?.map(|(site, _)| site.pair));
                pairs_changed |= *first_pairs.get_or_insert_with(|| pairs.clone()) != pairs;
                plan::next(situation)
            });
            let steps = match cancel.run_until_cancelled(studying).await.ok_or_else(Failure::cancelled)?? {
                _ if cancel.is_cancelled() => return Err(Failure::cancelled()),
                Next::Steps(steps) => steps,
                Next::Done { addresses, warnings } => {
                    lock(&self.unfinished).remove(&intent.own.prefix);
                    outcome.ingress.extend(addresses.iter().map(Ingress::at));
                    if warnings.iter().any(|warning| warning.reason == IP_TAGS_NOT_APPLIED) {
                        self.remember_in_vain(intent, memory);
                    }
                    outcome.warnings.extend(warnings);
                    if pairs_changed && self.layout.settings.has_several_pairs() {
                        outcome.warnings.extend(self.rehome_nodes(members.as_ref(), cancel).await);
                    }
                    return Ok(());
                }
            };
            phases += u32::from(!steps.iter().all(|step| matches!(step, Step::Await(_))));
            steps.iter().for_each(|step| memory.note(step));
            // Every step is awaited, even after one fails, so that no write outlives the request.
            let running = steps.into_iter().map(|step| self.run(step, members.as_ref(), patience, cancel));
            for progress in join_all(running).await {
                let progress = match progress {
                    Err(failure)
                        if !memory.published_is_taken && lost_its_address(intent, &memory, &failure) =>
                    {
                        memory.published_is_taken = true;
                        outcome.warnings.push(Warning::new(
                            "AddressChanged",
                            format!("the former address is taken: {failure}"),
                        ));
                        continue;
                    }
                    progress => progress?,
                };
                memory.confirmed.extend(progress.confirmed);
                memory.deleted_addresses.extend(progress.deleted_address);
                outcome.warnings.extend(progress.warnings);
                patience = progress.patience.unwrap_or(patience);
            }
        }
        Err(keeps_changing())
    }

    /// What an earlier request for the same IP tags learnt.
    pub(super) fn remembered(&self, intent: &Intent) -> Memory {
        let asked = intent.goal.as_ref().and_then(|goal| goal.ip_tags.as_ref());
        let in_vain = lock(&self.replaced_in_vain)
            .get(&intent.own.prefix)
            .filter(|(tags, _)| Some(tags) == asked)
            .cloned();
        Memory {
            deleted_addresses: in_vain.map(|(_, addresses)| addresses).unwrap_or_default(),
            ..Memory::default()
        }
    }

    /// If a replacement does not have the IP tags either, the next would only cost another address.
    fn remember_in_vain(&self, intent: &Intent, memory: Memory) {
        let asked = intent.goal.as_ref().and_then(|goal| goal.ip_tags.clone());
        if let Some(tags) = asked.filter(|_| !memory.deleted_addresses.is_empty()) {
            lock(&self.replaced_in_vain).insert(intent.own.prefix.clone(), (tags, memory.deleted_addresses));
        }
    }

    fn note_departure(&self, prefix: &Prefix, is_departing: bool) {
        let mut shared = lock(&self.departed);
        if is_departing {
            let departed = Arc::make_mut(&mut shared);
            departed.retain(|_, since| since.elapsed() < REMEMBER_DEPARTED);
            departed.insert(prefix.clone(), Instant::now());
        } else if shared.contains_key(prefix) {
            Arc::make_mut(&mut shared).remove(prefix);
        }
    }

    pub(super) async fn run(
        &self,
        step: Step,
        members: Option<&Arc<Members>>,
        mut patience: Patience,
        cancel: &CancellationToken,
    ) -> Result<Progress, Failure> {
        let confirm = |resource| Progress { confirmed: Some(resource), ..Progress::default() };
        match step {
            Step::PutAddress(address) => {
                unless_refused(self.write_address(&address, false).await, patience, cancel).await
            }
            Step::DeleteAddress(address) => {
                let progress =
                    unless_refused(self.write_address(&address, true).await, patience, cancel).await?;
                Ok(Progress {
                    deleted_address: progress.patience.is_none().then_some(address.id),
                    ..progress
                })
            }
            Step::Link(site, step) => {
                unless_refused(self.write_link(site, step).await, patience, cancel).await
            }
            Step::LookAtLinks => Ok(Progress::default()),
            Step::Await(id) => {
                cancel.run_until_cancelled(patience.wait_for(&id)).await.transpose()?;
                Ok(Progress::default())
            }
            Step::Migrate(pool) => self.migrate(&pool).await.map(|()| confirm(Shared::Migration(pool))),
            Step::Place { site, placement, .. } => self
                .queues(site)
                .balancer
                .submit(placement, cancel)
                .await
                .map(|()| confirm(Shared::Balancer(site))),
            Step::Secure(edit) => {
                self.security.submit(edit, cancel).await.map(|()| confirm(Shared::Security))
            }
            Step::Fill(fill) => {
                let confirmed = confirm(Shared::of(&fill));
                Ok(Progress {
                    warnings: self.add_nodes(fill, members.cloned().unwrap_or_default(), cancel).await?,
                    ..confirmed
                })
            }
        }
    }

    /// A pool that has members serves the Service, so failing to add more is only a warning.
    async fn add_nodes(
        &self,
        fill: Fill,
        members: Arc<Members>,
        cancel: &CancellationToken,
    ) -> Result<Vec<Warning>, Failure> {
        let id = fill.pool.clone();
        let is_serving = async || {
            let world = self.observer.fresh(&Needs::default()).await?;
            let pool = pools::find(&self.layout, &id, &world)?;
            Ok::<_, Failure>(
                pool.is_some_and(|(_, pool)| !pool.view.is_empty() && pool.view.state != State::Failed),
            )
        };
        // Machines can take minutes each to join, and `SyncNodes` sees to any that are left.
        let is_optional = self.layout.settings.pools_hold_interfaces && is_serving().await?;
        let patience = if is_optional { WAIT_FOR_MORE_MACHINES } else { Duration::MAX };
        let adding = timeout(patience, self.fill(PoolJob { members, fill, prune: false }, cancel));
        match adding.await.unwrap_or(Ok(Vec::new())) {
            Err(failure) if !cancel.is_cancelled() && is_serving().await? => {
                Ok(vec![nodes_left_out(NOT_IN_POOL, &failure)])
            }
            ended => ended,
        }
    }
}
