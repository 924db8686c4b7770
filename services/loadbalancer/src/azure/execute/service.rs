//! The loop for one Service: observe, plan, execute, until nothing is left to do.

use std::{collections::BTreeSet, ops::ControlFlow, pin::pin, sync::Arc, time::Duration};

use cloudgate_azure::{ArmError, ResourceId, network::State};
use cloudgate_common::{retry_budget::RetryBudget, withdraw::on_behalf_of};
use cloudgate_proto::{
    common::v1::Warning,
    loadbalancer::v1::{Ingress, Outcome},
};
use cloudgate_runtime::{CancellationToken, Failure, lock};
use futures::{FutureExt, future::join_all};
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;

use super::{
    Executor, NOT_IN_POOL, failure, nodes_left_out,
    pool::PoolJob,
    recovery::is_refusal,
    transit::{Purpose, Turn},
};
use crate::azure::{
    intent::{Intent, members::Members},
    layout::{Kind, Retired},
    plan::{
        self, Fill, FirstRead, MAX_PHASES, Memory, Needs, Next, PlanInput, Shared, Step, World, choice,
        interfaces, pools, retired,
    },
};

const WAIT_FOR_MORE_MACHINES: Duration = Duration::from_secs(10);
const AFTER_STALE_READ: Duration = Duration::from_secs(1);
/// Long enough for another replica to write a load balancer and then the security group.
const SLOW_READ: Duration = Duration::from_secs(10);

/// How a request has ended, unless it failed.
pub enum Ended {
    Settled,
    /// Nothing was written. The Service needs an executor that knows these load balancers too.
    OnRetired(Retired),
}

/// What came of one step.
#[derive(Default)]
pub(super) struct Progress {
    deleted_address: Option<ResourceId>,
    confirmed: Option<Shared>,
    /// Nodes that could not join a pool.
    left_out: Vec<Warning>,
    kept_pools: Option<Warning>,
    notes_are_refused: bool,
    /// Set after a conflict.
    budget: Option<RetryBudget>,
}

impl Progress {
    /// Returns what is left of the patience, after a conflict.
    fn record(self, memory: &mut Memory, outcome: &mut Outcome) -> Option<RetryBudget> {
        memory.confirmed.extend(self.confirmed);
        memory.deleted_addresses.extend(self.deleted_address);
        memory.refused_notes += u32::from(self.notes_are_refused);
        // A machine that is not running has no pods, so the Service misses nothing by its absence.
        let running =
            self.left_out.iter().filter(|node| !interfaces::is_about_an_idle_machine(&node.message));
        outcome.unserved.extend(running.cloned());
        memory.kept_former_pools |= self.kept_pools.is_some();
        outcome.warnings.extend(self.left_out.into_iter().chain(self.kept_pools));
        self.budget
    }
}

pub(super) fn keeps_changing() -> Failure {
    let message = "the cloud keeps changing back; is another controller or Service setting the same things?";
    Failure::new(Code::Aborted, "CloudConflict", message)
}

/// A conflict is progress too: after a pause, the next look shows what has changed.
async fn unless_refused(
    written: Result<(), ArmError>,
    mut budget: RetryBudget,
    cancel: &CancellationToken,
) -> Result<Progress, Failure> {
    let Err(error) = written else { return Ok(Progress::default()) };
    cancel.run_until_cancelled(budget.outlast(error)).await.transpose().map_err(|error| failure(&error))?;
    Ok(Progress { budget: Some(budget), ..Progress::default() })
}

impl Executor {
    /// Reads all that planning for `intent` needs, and adds it to `needs`.
    async fn observe(&self, intent: &Intent, needs: &mut Needs) -> Result<Arc<World>, Failure> {
        needs.include(&plan::needs(&self.layout, intent, None));
        let mut may_read_again = true;
        loop {
            let began = Instant::now();
            let world = self.read_cloud(needs).await?;
            // The security group may show a new sharer that the load balancer, which answered sooner, does not.
            // The Service would take that one's rules for its own.
            let is_skewed = began.elapsed() > SLOW_READ
                && (intent.goal.is_none() || plan::has_unexplained_port(&intent.own, &world))
                && std::mem::take(&mut may_read_again);
            if !needs.include(&plan::needs(&self.layout, intent, Some(&world))) && !is_skewed {
                return Ok(world);
            }
        }
    }

    /// Observes, and hands what it has read to a planner.
    pub async fn read_and_plan<T>(
        &self,
        intent: &Intent,
        members: Option<&Arc<Members>>,
        memory: &Memory,
        planner: impl FnOnce(&PlanInput<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut needs = memory.needs.clone();
        if memory.needs_links {
            needs.links.extend(plan::link_groups(&self.layout, intent));
        }
        let world = self.observe(intent, &mut needs).await?;
        // A deletion needs nodes only to know their addresses in security rules, so any list will do.
        let synced = || self.nodes.synced().filter(|_| intent.goal.is_none());
        let members = members.map(|members| self.nodes.newest(members)).or_else(synced);
        let world = self.with_neighbours(world, members.as_deref(), Some(&intent.own)).await?;
        let _planning = self.planning.turn().await;
        let balancer_id = match memory.origin {
            Some(origin) if memory.puts_back => origin,
            _ => choice::choose(&self.layout, intent, &world, &mut lock(&self.bookings))?,
        };
        let deleting = self.deletions.in_view_of(&world);
        let layout = &self.layout;
        planner(&PlanInput {
            layout,
            intent,
            balancer_id,
            members: members.as_deref(),
            deleting: &deleting,
            needs: &needs,
            world: &world,
            memory,
        })
    }

    pub async fn converge(
        &self,
        intent: &Intent,
        members: Option<&Arc<Members>>,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) -> Result<Ended, Failure> {
        // A Service that comes back at once would otherwise open its ports on an address that is gone.
        if intent.goal.is_some() {
            let waiting = self.deletions.wait_out(&intent.own.prefix);
            cancel.run_until_cancelled(waiting).await.ok_or_else(Failure::cancelled)?;
        }
        let _counted = self.requests.enter();
        self.deletions.forget(&intent.own.prefix);
        let _deleting = intent.goal.is_none().then(|| self.deletions.begin(&intent.own.prefix, cancel));
        let mut memory = Memory::default();
        let ended = match self.run_phases(intent, members, &mut memory, outcome, cancel).await {
            Err(failure) => {
                self.withdraw_interim_rules(intent, &failure, cancel).await;
                self.recover(intent, members, memory, outcome, failure, cancel).await.map(|()| Ended::Settled)
            }
            ended => ended,
        };
        lock(&self.bookings).remove(&intent.own.prefix);
        ended
    }

    pub(super) async fn run_phases(
        &self,
        intent: &Intent,
        members: Option<&Arc<Members>>,
        memory: &mut Memory,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) -> Result<Ended, Failure> {
        let mut phases = 0;
        let mut budget = RetryBudget::default();
        let mut first_pairs = None;
        let mut pairs_changed = false;
        let mut moving = None;
        let mut allocating = None;
        let mut in_burst = None;
        while phases < MAX_PHASES {
            in_burst.get_or_insert_with(|| self.burst.join());
            let mut origin = memory.origin;
            let mut first_read = memory.first_read.clone();
            let began = Instant::now();
            let mut is_stale = false;
            let mut reserved = None;
            let reading_and_planning = self.read_and_plan(intent, members, memory, |input| {
                is_stale = self.observer.replaced.is_stale(input.world, began);
                if let Some(retired) = retired::find(&self.layout, intent, input.world)? {
                    return Ok(ControlFlow::Break(retired));
                }
                let pairs = BTreeSet::from_iter(
                    input.world.own_balancers(&self.layout)?.map(|(balancer_id, _)| balancer_id.pair),
                );
                pairs_changed |= *first_pairs.get_or_insert_with(|| pairs.clone()) != pairs;
                if !input.memory.puts_back {
                    origin = plan::origin(input);
                }
                first_read = first_read.take().or_else(|| FirstRead::of(input));
                let next = plan::next(input)?;
                if let Next::Steps(steps) = &next {
                    reserved = plan::reserved_address(input, steps)?;
                }
                Ok(ControlFlow::Continue(next))
            });
            let planned =
                cancel.run_until_cancelled(reading_and_planning).await.ok_or_else(Failure::cancelled)?;
            memory.origin = origin;
            memory.first_read = first_read;
            // Writers wait for the burst, so it has to leave before it waits for any of them.
            if !matches!(&planned, Ok(ControlFlow::Continue(Next::Steps(steps))) if steps.iter().all(Step::is_quick))
            {
                in_burst = None;
            }
            let steps = match planned? {
                _ if cancel.is_cancelled() => return Err(Failure::cancelled()),
                ControlFlow::Break(retired) => return Ok(Ended::OnRetired(retired)),
                ControlFlow::Continue(Next::Steps(steps)) => steps,
                // An earlier request for the Service may have written what this one has to undo.
                ControlFlow::Continue(Next::Done { .. }) if is_stale && memory.confirmed.is_empty() => {
                    sleep(AFTER_STALE_READ).await;
                    continue;
                }
                ControlFlow::Continue(Next::Done { addresses, warnings, unserved }) => {
                    drop(moving);
                    self.transit.note_arrival(&intent.own.prefix);
                    outcome.ingress.extend(addresses.iter().map(Ingress::at));
                    outcome.warnings.extend(warnings);
                    outcome.unserved.extend(unserved);
                    if pairs_changed && self.layout.settings.has_several_pairs() {
                        outcome.warnings.extend(self.rehome_nodes(members, cancel).await);
                    }
                    return Ok(Ended::Settled);
                }
            };
            let is_moving = intent.own.kind == Kind::Internal && memory.origin.is_some();
            let allocates = !is_moving && steps.iter().any(Step::may_allocate_private_address);
            let earlier_turn = allocating.take().filter(|_| allocates);
            if is_moving && moving.is_none() {
                moving = Some(self.turn(Purpose::Move, intent, cancel).await?);
            } else if !is_moving && moving.take().is_some() {
                self.transit.note_arrival(&intent.own.prefix);
            }
            let _allocating = match (earlier_turn, reserved) {
                _ if !allocates => None,
                // No move of this process is under way, so that one was cut off, and its Service has yet to be retried.
                (Some(_), Some((mover, refusal))) => {
                    outcome.peer_uids.push(mover.uid());
                    return Err(refusal);
                }
                (Some(turn), None) => Some(turn),
                (None, reserved) => {
                    let mut waiting = pin!(self.turn(Purpose::Allocation, intent, cancel));
                    match waiting.as_mut().now_or_never() {
                        Some(turn) if reserved.is_none() => Some(turn?),
                        // A move may have gone on since these steps were planned.
                        at_once => {
                            allocating = Some(if let Some(turn) = at_once { turn? } else { waiting.await? });
                            continue;
                        }
                    }
                }
            };
            phases += u32::from(!steps.iter().all(|step| matches!(step, Step::Await(_))));
            steps.iter().for_each(|step| memory.note(&self.layout, step));
            // Every step is awaited, even after one fails, so that no write outlives the request.
            let running = steps.into_iter().map(|step| self.run(step, members, budget, cancel));
            for progress in join_all(running).await {
                match progress {
                    Ok(progress) => budget = progress.record(memory, outcome).unwrap_or(budget),
                    Err(failure) => self.learn(intent, memory, outcome, failure).await?,
                }
            }
        }
        Err(keeps_changing())
    }

    async fn turn(
        &self,
        purpose: Purpose,
        intent: &Intent,
        cancel: &CancellationToken,
    ) -> Result<Turn<'_>, Failure> {
        cancel
            .run_until_cancelled(self.transit.turn(purpose, &intent.own.prefix))
            .await
            .ok_or_else(Failure::cancelled)
    }

    pub(super) async fn run(
        &self,
        step: Step,
        members: Option<&Arc<Members>>,
        mut budget: RetryBudget,
        cancel: &CancellationToken,
    ) -> Result<Progress, Failure> {
        let confirm = |resource| Progress { confirmed: Some(resource), ..Progress::default() };
        match step {
            Step::PutAddress(address) => {
                unless_refused(self.put_address(&address, cancel).await, budget, cancel).await
            }
            Step::Share(share) => self.share(share, cancel).await.map(|()| Progress::default()),
            // A principal that may not tag the security group must still be able to serve and delete.
            Step::Note(notes) => match self.notes.submit(notes, cancel).await {
                Err(error) if is_refusal(&error) && error.detail().cloud_code != "ResourceGroupNotFound" => {
                    tracing::warn!(%error, "cannot note a resource group in the security group's tags");
                    Ok(Progress { notes_are_refused: true, ..Progress::default() })
                }
                noted => noted.map(|()| Progress::default()),
            },
            Step::DeleteAddress(address) => {
                let deleting = on_behalf_of(vec![cancel.clone()], self.write_address(&address, true));
                let progress = unless_refused(deleting.await, budget, cancel).await?;
                Ok(Progress { deleted_address: progress.budget.is_none().then_some(address.id), ..progress })
            }
            Step::Link(balancer_id, step) => {
                let writing = on_behalf_of(vec![cancel.clone()], self.write_link(balancer_id, step));
                unless_refused(writing.await, budget, cancel).await
            }
            Step::ReadLinks | Step::ReadByName(_) => Ok(Progress::default()),
            Step::Await(id) => {
                cancel.run_until_cancelled(budget.wait_for(&id)).await.transpose()?;
                Ok(Progress::default())
            }
            Step::Migrate(pool) => self.migrate(&pool).await.map(|()| confirm(Shared::Migration(pool))),
            Step::RemovePools { balancer_id, pools, placement } => Ok(Progress {
                kept_pools: self.remove_pools(balancer_id, &pools, placement, cancel).await,
                ..Progress::default()
            }),
            Step::Place { balancer_id, placement, .. } => self
                .queues(balancer_id)
                .balancer
                .submit(placement, cancel)
                .await
                .map(|()| confirm(Shared::Balancer(balancer_id))),
            Step::Secure(edit) => {
                self.security.submit(edit, cancel).await.map(|()| confirm(Shared::Security))
            }
            Step::Fill(fill) => {
                let confirmed = confirm(Shared::of(&fill));
                Ok(Progress {
                    left_out: self.add_nodes(fill, members.cloned().unwrap_or_default(), cancel).await?,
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
        if fill.is_required {
            let left_out = self.fill(PoolJob { members, fill, prune: false }, cancel).await?;
            return match left_out.iter().find(|node| !interfaces::is_about_an_idle_machine(&node.message)) {
                Some(node) => Err(Failure::precondition(&node.reason, &node.message)),
                None => Ok(left_out),
            };
        }
        let id = fill.pool.clone();
        let known = members.clone();
        let is_serving = async || {
            let world = self.observer.fresh(&Needs::default()).await?;
            let Some((_, pool)) = pools::find(&self.layout, &id, &world)? else { return Ok(false) };
            // Machines that are no Nodes any more may be all that it has.
            let has_only_others = self.layout.settings.pools_hold_interfaces
                && !known.machines.is_empty()
                && interfaces::missing(&pool.view, &known) == known.machines.len();
            Ok::<_, Failure>(!pool.view.is_empty() && !has_only_others && pool.view.state != State::Failed)
        };
        // Machines can take minutes each to join, and `SyncNodes` sees to any that are left.
        let is_optional = self.layout.settings.pools_hold_interfaces && is_serving().await?;
        let budget = if is_optional { WAIT_FOR_MORE_MACHINES } else { Duration::MAX };
        let adding = timeout(budget, self.fill(PoolJob { members, fill, prune: false }, cancel));
        match adding.await.unwrap_or(Ok(Vec::new())) {
            Err(failure) if !cancel.is_cancelled() && is_serving().await? => {
                Ok(vec![nodes_left_out(NOT_IN_POOL, &failure)])
            }
            ended => ended,
        }
    }
}
