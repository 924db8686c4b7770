//! Observe, plan and execute, until a plan has no step.

mod excused;
mod reader;
mod sharing;

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use cloudgate_common::withdraw::on_behalf_of;
use cloudgate_common::{
    gce::{Inventory, failure},
    listing::{Freshness, MAX_AGE},
};
use cloudgate_gce::{ApiError, Compute, ErrorClass, Link, Verb};
use cloudgate_proto::common::v1::Change;
use cloudgate_runtime::{CancellationToken, Failure, lock};
use futures::future::join_all;
use tokio::time::{Instant, sleep};
use tonic::Code;

use self::{excused::Excused, reader::Reader};
pub use self::{reader::ReadScope, sharing::Sharing};
use super::{
    guard::{self, Scope},
    hosts::{Finder, Hosts, RequestNodes},
    plan::{CloudView, Plan, Step, play_out},
    settings::Settings,
    world::World,
};

/// How often the same write may succeed and be needed again.
const MAX_REPEATS: usize = 3;
/// Some 50 seconds in all, for an operation that somebody else has started.
const MAX_CONFLICTS: u32 = 10;
/// For a refusal that may come from what was read being out of date.
const MAX_DOUBTS: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(250);

pub type Planner<'a> = &'a (dyn Fn(CloudView<'_>) -> Result<Plan, Failure> + Sync);

/// The only way from a planner to a plan, in previews too.
fn guarded(cloud: CloudView<'_>, scope: Scope<'_>, planner: Planner<'_>) -> Result<Plan, Failure> {
    let plan = planner(cloud)?;
    guard::check(cloud, scope, &plan)?;
    Ok(plan)
}

/// One request's work.
pub struct Task<'a> {
    pub read_scope: ReadScope<'a>,
    /// Asked before each phase, since a newer list of nodes may have come.
    pub request_nodes: &'a (dyn Fn() -> RequestNodes + Sync),
    pub scope: Scope<'a>,
    pub planner: Planner<'a>,
}

/// Held while a resource is written. It says when that last ended.
type Turn = Arc<tokio::sync::Mutex<Option<Instant>>>;

pub struct Executor {
    pub compute: Compute,
    pub settings: Settings,
    pub reader: Reader,
    /// The zones that have nodes, by the newest whole list. `None` until this process has got one.
    pub node_zones: Mutex<Option<BTreeSet<String>>>,
    turns: Mutex<HashMap<Link, Turn>>,
}

/// One reading of the cloud, to play plans out on.
pub struct Snapshot<'a> {
    settings: &'a Settings,
    pub world: World,
    pub hosts: Arc<Hosts>,
}

impl Snapshot<'_> {
    pub fn cloud(&self) -> CloudView<'_> {
        CloudView {
            settings: self.settings,
            world: &self.world,
            hosts: &self.hosts,
            is_whole: false,
            is_preview: true,
        }
    }

    pub fn play_out(
        &mut self,
        is_whole: bool,
        scope: Scope<'_>,
        planner: Planner<'_>,
    ) -> Result<Plan, Failure> {
        let settings = self.settings;
        let hosts = &*self.hosts;
        play_out(&mut self.world, |world| {
            guarded(CloudView { settings, world, hosts, is_whole, is_preview: true }, scope, planner)
        })
    }
}

impl Executor {
    pub fn new(compute: Compute, settings: Settings) -> Self {
        let inventory = Inventory::new(&settings.config, compute.clone(), false);
        let finder = Finder::new(inventory, settings.config.node_tags.clone());
        let reader = Reader::new(&settings.config, compute.clone(), finder);
        Self { reader, compute, settings, node_zones: Mutex::default(), turns: Mutex::default() }
    }

    async fn observe(
        &self,
        read_scope: ReadScope<'_>,
        request_nodes: &RequestNodes,
        freshness: Freshness,
    ) -> Result<Snapshot<'_>, Failure> {
        let node_zones = lock(&self.node_zones).clone().unwrap_or_default();
        let (mut world, hosts) = tokio::try_join!(
            self.reader.world(read_scope, &node_zones, freshness.strict()),
            self.reader.finder.hosts(request_nodes, freshness)
        )?;
        if let Some(failure) = hosts.zones().find_map(|zone| world.unread_zones.get(zone)) {
            return Err(failure.clone());
        }
        if !read_scope.expected.iter().all(|link| world.has(link)) {
            self.reader.search_for(&mut world, &[read_scope.expected, read_scope.possible].concat()).await?;
        }
        if let Some(shared) = read_scope.cluster
            && request_nodes.nodes.is_some()
        {
            self.reader.find_pools_of_others(&mut world, &hosts, shared).await;
        }
        Ok(Snapshot { settings: &self.settings, world, hosts })
    }

    pub async fn snapshot(
        &self,
        read_scope: ReadScope<'_>,
        request_nodes: &RequestNodes,
    ) -> Result<Snapshot<'_>, Failure> {
        self.observe(read_scope, request_nodes, Freshness::recent().strict()).await
    }

    /// Fills in `whole` even if it then fails.
    pub async fn converge(
        &self,
        task: Task<'_>,
        whole: &mut Plan,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let mut excused = Excused::default();
        let mut written = Vec::<Change>::new();
        let mut retries = 0;
        // Counted apart, since what was waited for may be just what has made a reading out of date.
        let mut doubts = 0;
        let mut read_scope = task.read_scope;
        loop {
            let request_nodes = (task.request_nodes)();
            let freshness = Freshness { allows_recent: retries == 0, ..Freshness::recent() };
            let observing =
                cancel.run_until_cancelled(Box::pin(self.observe(read_scope, &request_nodes, freshness)));
            let Snapshot { settings, mut world, hosts } =
                observing.await.ok_or_else(Failure::cancelled)??;
            // The reader now knows those that exist.
            read_scope.expected = &[];
            let is_whole = request_nodes.is_whole;
            let hosts = excused.hosts(hosts);
            let planned = excused.plan(&mut world, |world| {
                let cloud = CloudView { settings, world, hosts: &hosts, is_whole, is_preview: false };
                guarded(cloud, task.scope, task.planner)
            });
            drop(world);
            // Each failure, with how many retries it is worth.
            let mut failures = Vec::new();
            match planned {
                Err(failure) => {
                    failures.push((if failure.code() == Code::Aborted { MAX_CONFLICTS } else { 0 }, failure))
                }
                Ok(mut plan) => {
                    whole.absorb(&mut plan);
                    if plan.steps.is_empty() {
                        whole.warn(hosts.warning());
                        whole.unserved.splice(0..0, excused.commands());
                        return Ok(());
                    }
                    let is_repeated =
                        |step: &&Step| written.iter().filter(|it| **it == step.change).count() >= MAX_REPEATS;
                    if let Some(step) = plan.steps.iter().find(is_repeated) {
                        return Err(does_not_hold(&step.change));
                    }
                    let runs = Vec::from_iter(
                        plan.steps.iter().map(|step| self.run(step, freshness.asked_at, cancel)),
                    );
                    for (step, result) in plan.steps.iter().zip(join_all(runs).await) {
                        match result {
                            Ok(is_written) => written.extend(is_written.then(|| step.change.clone())),
                            Err(error) if excused.excuse(&self.settings.location, step, &error) => {
                                whole.warn(excused.commands());
                            }
                            Err(error) => failures.push((retries_for(step, &error), failure(error))),
                        }
                    }
                }
            }
            match failures.into_iter().min_by_key(|(most, _)| *most) {
                None => {}
                Some((MAX_DOUBTS, failure)) if doubts >= MAX_DOUBTS => return Err(failure),
                Some((most, failure)) if most != MAX_DOUBTS && retries >= most => return Err(failure),
                Some((most, failure)) => {
                    doubts += u32::from(most == MAX_DOUBTS);
                    tracing::info!(%failure, "reading again after a conflict");
                    cancel.run_until_cancelled(sleep(FIRST_PAUSE * 2u32.pow(retries.min(5)))).await;
                    retries += 1;
                }
            }
            if cancel.is_cancelled() {
                return Err(Failure::cancelled());
            }
        }
    }

    fn turn(&self, link: &Link) -> Turn {
        let mut turns = lock(&self.turns);
        if turns.len().is_power_of_two() {
            let is_recent = |turn: &Turn| {
                turn.try_lock().is_ok_and(|last| last.is_some_and(|ended| ended.elapsed() < MAX_AGE))
            };
            turns.retain(|_, turn| Arc::strong_count(turn) > 1 || is_recent(turn));
        }
        turns.entry(link.clone()).or_default().clone()
    }

    /// Says whether it wrote. It does not if another request has written the resource since `read_at`: so a
    /// burst of Services makes what they share once.
    async fn run(&self, step: &Step, read_at: Instant, cancel: &CancellationToken) -> Result<bool, ApiError> {
        let Some(mut last) = cancel.run_until_cancelled(self.turn(&step.link).lock_owned()).await else {
            return Ok(false);
        };
        if last.is_some_and(|ended| ended > read_at) {
            return Ok(false);
        }
        for other in &step.needs_at_rest {
            self.compute.await_rest(other).await?;
            if self.compute.get::<serde_json::Value>(other, "name").await?.is_none() {
                return Ok(false);
            }
        }
        for body in &step.bodies {
            if cancel.is_cancelled() {
                return Ok(false);
            }
            let writing = Box::pin(self.compute.write(&step.link, &step.verb, body));
            let written = on_behalf_of(vec![cancel.clone()], writing).await;
            match step.verb {
                Verb::Insert => self.reader.remember(&step.link),
                Verb::Delete if written.is_ok() => self.reader.forget(&step.link),
                _ => {}
            }
            written?;
            *last = Some(Instant::now());
        }
        Ok(true)
    }
}

fn retries_for(step: &Step, error: &ApiError) -> u32 {
    match error.class {
        ErrorClass::Conflict => MAX_CONFLICTS,
        // Another Service may just have taken the address, and the planner then says which.
        ErrorClass::Rejected if step.verb == Verb::Insert && error.message.contains("in-use") => MAX_DOUBTS,
        _ if error.lacks_something() || error.is_in_use() || error.message.contains("does not exist") => {
            MAX_DOUBTS
        }
        _ => 0,
    }
}

fn does_not_hold(Change { resource, details, .. }: &Change) -> Failure {
    let message =
        format!("{resource} was written {MAX_REPEATS} times, and did not stay so: {}", details.join(", "));
    Failure::new(Code::Unavailable, "CloudOperationFailed", message)
}
