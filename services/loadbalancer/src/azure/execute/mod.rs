//! Executing plans: shared reads, a queue for each shared resource, and the loop for one Service.

mod addresses;
mod balancers;
mod batches;
mod burst;
mod deletions;
mod former_pools;
mod founders;
mod hand_edits;
mod interfaces;
mod interim;
mod links;
mod listings;
mod membership;
mod migration;
mod neighbours;
mod nodes;
mod observer;
mod planning;
mod pool;
mod recovery;
mod rehoming;
mod repair;
mod replaced;
mod service;
mod shared;
mod sharers;
mod survey;
mod transit;
mod usage;
mod writer;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use cloudgate_azure::{Arm, ArmError, ErrorClass, ResourceId};
use cloudgate_common::azure::failure;
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::{CancellationToken, Failure, batch::Batcher, lock};
pub use listings::Listings;
pub use membership::Membership;
pub use observer::Observer;
pub use recovery::is_refusal;
pub use service::Ended;

pub use self::transit::Transit;
use self::{
    batches::Committing,
    burst::Burst,
    deletions::Deletions,
    interfaces::Interfaces,
    nodes::NodeRegister,
    planning::Planning,
    pool::{PoolCommitter, PoolJob},
    rehoming::Rehoming,
    shared::{BalancerBatches, NoteBatches, SecurityBatches},
    sharers::Sharers,
    usage::UsageGauge,
    writer::Writer,
};
use super::{
    layout::{BalancerId, Kind, Layout},
    plan::{Needs, World, choice::Bookings, pools::PoolId},
};

const NOT_IN_POOL: &str = "NodeNotInPool";

/// Whether ARM accepted a write and then failed it for what it holds, which is then still in the resource.
fn has_spoiled(error: &ArmError) -> bool {
    error.after_acceptance && error.caused_by_content && error.class != ErrorClass::Conflict
}

fn nodes_left_out(reason: &str, cause: &Failure) -> Warning {
    Warning::new(reason, format!("some nodes get no traffic: {cause}"))
}

/// Counts the tasks that are doing some one thing.
#[derive(Clone, Default)]
pub struct Gauge(Arc<AtomicUsize>);

struct Counted(Gauge);

impl Gauge {
    fn enter(&self) -> Counted {
        self.0.fetch_add(1, Ordering::Relaxed);
        Counted(self.clone())
    }

    fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

struct Queues {
    balancer: Batcher<Committing<BalancerBatches>>,
    /// A pool is part of its load balancer, and ARM cancels or refuses overlapping writes.
    writer: Writer,
}

/// The queues and the short-lived memory of one cluster. Losing it loses nothing that a retry cannot find.
pub struct Executor {
    layout: Arc<Layout>,
    arm: Arm,
    observer: Arc<Observer>,
    /// In the order of `Layout::balancer_ids`.
    queues: Vec<Queues>,
    pools: Mutex<BTreeMap<PoolId, Arc<Batcher<PoolCommitter>>>>,
    bookings: Mutex<Bookings>,
    usage: UsageGauge,
    interfaces: Arc<Interfaces>,
    sharers: Mutex<BTreeMap<ResourceId, Arc<Batcher<Sharers>>>>,
    notes: Batcher<Committing<NoteBatches>>,
    security: Batcher<Committing<SecurityBatches>>,
    nodes: Arc<NodeRegister>,
    planning: Planning,
    rehoming: Rehoming,
    deletions: Deletions,
    /// Shared with the executors for other load balancers, since they all take addresses from one network.
    transit: Arc<Transit>,
    requests: Gauge,
    burst: Burst,
    address_operations: Gauge,
}

impl Executor {
    pub fn new(layout: Layout, arm: Arm, observer: &Observer, transit: Arc<Transit>) -> Self {
        let observer = Arc::new(observer.of_cluster(&layout));
        let layout = Arc::new(layout);
        let requests = Gauge::default();
        let nodes = Arc::<NodeRegister>::default();
        let interfaces = Arc::new(Interfaces::new(layout.clone(), arm.clone(), observer.clone()));
        let in_pools = layout.settings.pools_hold_interfaces.then(|| interfaces.clone());
        let burst = Burst::default();
        let writer =
            || Writer::new(arm.clone(), observer.clone(), requests.clone(), burst.clone(), in_pools.clone());
        let founders = Arc::<founders::Founders>::default();
        let queues_of = |balancer_id| {
            let writer = writer();
            Queues {
                balancer: Batcher::new(Committing::new(
                    BalancerBatches { layout: layout.clone(), balancer_id, founders: founders.clone() },
                    writer.clone(),
                )),
                writer,
            }
        };
        let security_writer = writer();
        Self {
            queues: layout.balancer_ids().map(queues_of).collect(),
            pools: Mutex::default(),
            bookings: Mutex::default(),
            usage: UsageGauge::new(),
            interfaces,
            sharers: Mutex::default(),
            notes: Batcher::new(Committing::new(NoteBatches, security_writer.clone())),
            security: Batcher::new(Committing::new(
                SecurityBatches(layout.settings.clone()),
                security_writer,
            )),
            layout,
            arm,
            observer,
            nodes,
            planning: Planning::default(),
            rehoming: Rehoming::default(),
            deletions: Deletions::default(),
            transit,
            requests,
            burst,
            address_operations: Gauge::default(),
        }
    }

    fn queues(&self, balancer_id: BalancerId) -> &Queues {
        &self.queues[balancer_id.pair * 2 + usize::from(balancer_id.kind == Kind::Internal)]
    }

    async fn read_cloud(&self, needs: &Needs) -> Result<Arc<World>, Failure> {
        self.observer.fresh(needs).await.inspect(|world| self.usage.measure(&self.layout, world))
    }

    async fn fill(&self, job: PoolJob, cancel: &CancellationToken) -> Result<Vec<Warning>, Failure> {
        let id = &job.fill.pool;
        let queue = {
            let mut pools = lock(&self.pools);
            // The pools of single Services come and go.
            pools.retain(|id, queue| self.layout.is_node_pool(&id.name) || Arc::strong_count(queue) > 1);
            let writer = self.queues(id.balancer_id).writer.clone();
            let new = || {
                Batcher::new(PoolCommitter::new(self.layout.clone(), id.clone(), self.nodes.clone(), writer))
                    .into()
            };
            pools.entry(id.clone()).or_insert_with(new).clone()
        };
        queue.submit(job, cancel).await
    }
}
