//! Executing plans: shared reads, a queue for each shared resource, and the loop for one Service.

mod addresses;
mod batches;
mod interfaces;
mod nodes;
mod observer;
mod pool;
mod service;
mod shared;
mod writer;

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering},
};

use cloudgate_azure::Arm;
use cloudgate_common::azure::{failure, pause_after_conflicts};
use cloudgate_runtime::batch::Batcher;
pub use observer::Observer;

use self::{
    batches::Committing,
    interfaces::Interfaces,
    nodes::NodeRegister,
    pool::PoolCommitter,
    shared::{BalancerBatches, SecurityBatches},
    writer::Writer,
};
use super::{
    layout::{Kind, Layout},
    plan::Departed,
};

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
    pool: Batcher<PoolCommitter>,
}

/// The queues and the short-lived memory of one cluster. Losing it loses nothing that a retry cannot find.
pub struct Executor {
    layout: Arc<Layout>,
    arm: Arm,
    observer: Arc<Observer>,
    public: Queues,
    internal: Queues,
    security: Batcher<Committing<SecurityBatches>>,
    nodes: Arc<NodeRegister>,
    departed: Mutex<Arc<Departed>>,
    unfinished: service::Unfinished,
    requests: Gauge,
    address_operations: Gauge,
}

impl Executor {
    pub fn new(layout: Layout, arm: Arm, observer: Arc<Observer>) -> Self {
        let (layout, requests, nodes) = (Arc::new(layout), Gauge::default(), Arc::<NodeRegister>::default());
        let interfaces = layout
            .settings
            .pools_hold_interfaces
            .then(|| Interfaces::new(layout.clone(), arm.clone(), observer.clone()).into());
        let writer = || Writer::new(arm.clone(), observer.clone(), requests.clone(), interfaces.clone());
        let queues = |kind| {
            // A pool is part of its load balancer, and ARM cancels or refuses overlapping writes.
            let writer = writer();
            Queues {
                balancer: Batcher::new(Committing::new(
                    BalancerBatches(layout.clone(), kind),
                    writer.clone(),
                )),
                pool: Batcher::new(PoolCommitter::new(layout.clone(), kind, nodes.clone(), writer)),
            }
        };
        Self {
            public: queues(Kind::Public),
            internal: queues(Kind::Internal),
            security: Batcher::new(Committing::new(SecurityBatches(layout.settings.clone()), writer())),
            layout,
            arm,
            observer,
            nodes,
            departed: Mutex::default(),
            unfinished: Default::default(),
            requests,
            address_operations: Gauge::default(),
        }
    }

    fn queues(&self, kind: Kind) -> &Queues {
        if kind == Kind::Public { &self.public } else { &self.internal }
    }
}
