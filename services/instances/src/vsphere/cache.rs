//! Reading one vCenter, so that the number of calls does not grow with the number of nodes.
//!
//! Reads run in batchers, and so outlive a caller who has found its VM in another vCenter.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use cloudgate_common::vsphere::failure;
use cloudgate_runtime::{
    CancellationToken, Failure,
    batch::{Batcher, Committer, Ticket},
    lock,
};
use cloudgate_vsphere::{
    ApiError, Reference, Uuid, VCenter,
    config::{Categories, Family},
    vm::Vm,
};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};

use super::{inventory::Inventory, pulse::Pulse, zones::Zones};

/// Each kind of read begins at most this often, which also gathers the callers of a burst.
const PACE: Duration = Duration::from_secs(1);
const MAX_AGE: Duration = Duration::from_secs(60);
const SEARCHES_AT_ONCE: usize = 8;

/// The last list, and when it was read.
type Latest = Arc<Mutex<(Arc<Inventory>, Option<Instant>)>>;

pub struct VCenterCache {
    vcenter: VCenter,
    pulse: Pulse,
    latest: Latest,
    lists: Batcher<Paced<Lister>>,
    details: Batcher<Paced<Detailer>>,
    zones: Option<Batcher<Paced<Zones>>>,
    searches: Semaphore,
}

impl VCenterCache {
    pub fn new(vcenter: &VCenter, categories: Option<Categories>) -> Self {
        let latest = Latest::default();
        Self {
            pulse: Pulse::new(vcenter.clone()),
            lists: Batcher::new(Paced(Lister(vcenter.clone(), latest.clone()))),
            details: Batcher::new(Paced(Detailer(vcenter.clone()))),
            zones: categories.map(|categories| Batcher::new(Paced(Zones::new(vcenter.clone(), categories)))),
            searches: Semaphore::new(SEARCHES_AT_ONCE),
            vcenter: vcenter.clone(),
            latest,
        }
    }

    pub fn name(&self) -> &str {
        &self.vcenter.server().name
    }

    pub fn families(&self) -> &[Family] {
        &self.vcenter.server().families
    }

    pub fn last_list(&self) -> Arc<Inventory> {
        lock(&self.latest).0.clone()
    }

    /// The list from the last minute, if there is one.
    pub fn recent_list(&self) -> Option<Arc<Inventory>> {
        let (inventory, read_at) = lock(&self.latest).clone();
        read_at.is_some_and(|time| time.elapsed() < MAX_AGE).then_some(inventory)
    }

    /// From a read that begins after this call does.
    pub async fn list(&self) -> Result<Arc<Inventory>, Failure> {
        self.ask(&self.lists, ()).await
    }

    /// Those that still exist, from a read that begins after this call does.
    pub async fn details(&self, vms: Vec<Reference>) -> Result<Vec<Vm>, Failure> {
        if vms.is_empty() { Ok(Vec::new()) } else { self.ask(&self.details, vms).await }
    }

    /// Both empty if the config names no categories.
    pub async fn zone_and_region(&self, vm: &Vm) -> Result<[String; 2], Failure> {
        match &self.zones {
            Some(zones) => self.ask(zones, vm.placement.clone()).await,
            None => Ok(Default::default()),
        }
    }

    pub async fn find_by_uuid(&self, uuid: Uuid) -> Result<Vec<Reference>, Failure> {
        self.search(self.vcenter.find_by_uuid(uuid)).await
    }

    pub async fn find_by_address(&self, address: IpAddr) -> Result<Vec<Reference>, Failure> {
        self.search(self.vcenter.find_by_address(address)).await
    }

    async fn ask<R: Reader>(&self, queue: &Batcher<Paced<R>>, job: R::Job) -> Result<R::Output, Failure> {
        self.pulse.unless_silent(queue.submit(job, &CancellationToken::new())).await
    }

    async fn search<T>(&self, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, Failure> {
        let in_turn = async {
            let _turn = self.searches.acquire().await;
            // Boxed, since thousands of lookups would each hold room for a call that few of them make.
            Box::pin(call).await.map_err(|error| failure(&error))
        };
        self.pulse.unless_silent(in_turn).await
    }
}

/// A read that answers many callers.
pub trait Reader: Send + 'static {
    type Job: Send + Sync + 'static;
    type Output: Send + 'static;
    const QUEUE: &'static str;

    /// One answer for each job, in order.
    fn read(
        &mut self,
        jobs: Vec<&Self::Job>,
    ) -> impl Future<Output = Result<Vec<Result<Self::Output, Failure>>, ApiError>> + Send;
}

struct Paced<R>(R);

impl<R: Reader> Committer for Paced<R> {
    type Job = R::Job;
    type Output = R::Output;
    const QUEUE: &'static str = R::QUEUE;

    async fn commit(&mut self, batch: Vec<Ticket<R::Job, R::Output>>) {
        let began = Instant::now();
        let jobs = Vec::from_iter(batch.iter().map(|ticket| &ticket.job));
        match self.0.read(jobs).await {
            Ok(answers) => batch.into_iter().zip(answers).for_each(|(ticket, answer)| ticket.answer(answer)),
            Err(error) => batch.into_iter().for_each(|ticket| ticket.answer(Err(failure(&error)))),
        }
        sleep_until(began + PACE).await;
    }

    fn crowd(&self) -> usize {
        usize::MAX
    }
}

struct Lister(VCenter, Latest);

impl Reader for Lister {
    type Job = ();
    type Output = Arc<Inventory>;
    const QUEUE: &'static str = "vm-list";

    async fn read(&mut self, jobs: Vec<&()>) -> Result<Vec<Result<Self::Output, Failure>>, ApiError> {
        let (vms, gap) = self.0.vms().await?;
        let earlier = lock(&self.1).0.clone();
        let inventory = Arc::new(earlier.followed_by(vms, gap.as_ref().map(failure)));
        *lock(&self.1) = (inventory.clone(), Some(Instant::now()));
        Ok(vec![Ok(inventory); jobs.len()])
    }
}

struct Detailer(VCenter);

impl Reader for Detailer {
    type Job = Vec<Reference>;
    type Output = Vec<Vm>;
    const QUEUE: &'static str = "vm-details";

    async fn read(&mut self, jobs: Vec<&Self::Job>) -> Result<Vec<Result<Self::Output, Failure>>, ApiError> {
        let wanted = Vec::from_iter(BTreeSet::from_iter(jobs.iter().copied().flatten().cloned()));
        let vms = self.0.details(&wanted).await?;
        let vms: HashMap<_, _> = vms.iter().map(|vm| (&vm.summary.reference, vm)).collect();
        let own =
            |job: &Self::Job| job.iter().filter_map(|wanted| vms.get(wanted).copied().cloned()).collect();
        Ok(jobs.into_iter().map(own).map(Ok).collect())
    }
}
