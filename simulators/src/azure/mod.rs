//! A strict Azure Resource Manager: it refuses what Azure refuses, pages, throttles and takes time.
//!
//! It runs on tokio's clock, so a test can call [`Simulator::handle`] directly in paused time.

mod cluster;
mod compute;
mod faults;
mod front_door;
mod groups;
pub mod imds;
pub mod login;
mod network;
mod operations;
mod packets;
mod private_endpoints;
mod quotas;
mod reply;
mod resources;
mod storage;

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    net::SocketAddr,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

pub use cluster::*;
pub use compute::{Machine, compute_id, instance_name};
pub use faults::{Effect, Fault};
pub use reply::Refusal;
use serde::Serialize;
use serde_json::Value;
pub use storage::{account_id, account_key};
use tokio::time::Instant;

use crate::https::{Request, Response, Server};

const MAX_RECORDS: usize = 200_000;

#[derive(Clone, Debug)]
pub struct Settings {
    /// How long every write takes.
    pub write_time: Duration,
    pub page_size: usize,
    /// Whether each list starts with a page that has only a link.
    pub empty_first_page: bool,
    /// Whether Microsoft.Network ignores `If-None-Match` on a PUT and `If-Match` on a DELETE, as it may.
    pub ignores_conditions: bool,
    /// Whether ARM's documented rate limits apply.
    pub rate_limits: bool,
    pub overlap: Overlap,
    pub max_frontends: usize,
    pub max_public_addresses: usize,
    pub max_routes: usize,
    /// What the shares of one provisioned storage account may add up to.
    pub account_gibibytes: u64,
    /// Rules of all kinds on one load balancer.
    pub max_rules: usize,
    /// Rules of all load balancers that lead to one network interface.
    pub max_rules_per_interface: usize,
    pub max_pool_members: usize,
    /// The members of each rule's pool, added up over the rules of one frontend.
    pub max_members_times_rules: usize,
    /// On one load balancer.
    pub max_private_links: usize,
    pub max_security_rules: usize,
    /// Sources in one security group, and as many destinations.
    pub max_security_addresses: usize,
}

/// What happens to a write while another runs on the same resource. Azure does both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overlap {
    /// With a 429.
    RefuseNewer,
    /// With a 409.
    RefuseNewerAsBusy,
    CancelOlder,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            write_time: Duration::from_secs(1),
            page_size: 100,
            empty_first_page: false,
            ignores_conditions: false,
            rate_limits: true,
            overlap: Overlap::RefuseNewer,
            max_frontends: 600,
            max_public_addresses: 1000,
            max_routes: 400,
            account_gibibytes: 102_400,
            max_rules: 1500,
            max_rules_per_interface: 300,
            max_pool_members: 5000,
            max_members_times_rules: 10_000,
            max_private_links: 8,
            max_security_rules: 1000,
            max_security_addresses: 4000,
        }
    }
}

/// One request to ARM. Logins and discovery are not recorded.
#[derive(Clone, Debug, Serialize)]
pub struct Record {
    pub method: String,
    pub path: String,
    pub status: u16,
    /// Since the simulator started.
    pub at: Duration,
}

impl Record {
    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }

    /// Whether it wrote a whole resource of this kind, such as `loadBalancers`, or tried to.
    pub fn writes(&self, kind: &str) -> bool {
        self.is_write() && self.path.rsplit('/').nth(1).is_some_and(|found| found.eq_ignore_ascii_case(kind))
    }
}

/// Top-level resources by their lower-case id.
pub type Resources = BTreeMap<String, Value>;

type Watcher = Box<dyn Fn(&Value) + Send>;
type Auditor = Box<dyn Fn(&Resources) + Send>;

struct Cloud {
    settings: Settings,
    /// Names by their lower case.
    groups: BTreeMap<String, String>,
    resources: Resources,
    /// Each as it was after its last write that succeeded. Kept only once packets have been asked for.
    in_force: Option<Resources>,
    /// When each network resource was created.
    births: BTreeMap<String, Instant>,
    operations: operations::Operations,
    quotas: quotas::Quotas,
    logins: login::Logins,
    faults: Vec<Fault>,
    records: VecDeque<Record>,
    watcher: Option<Watcher>,
    auditor: Option<Auditor>,
    started: Instant,
    random: fastrand::Rng,
    addresses_given: u32,
}

#[derive(Clone)]
pub struct Simulator(Arc<Mutex<Cloud>>);

impl Simulator {
    /// An empty subscription.
    pub fn new(settings: Settings) -> Self {
        Self(Arc::new(Mutex::new(Cloud {
            settings,
            groups: BTreeMap::new(),
            resources: BTreeMap::new(),
            in_force: None,
            births: BTreeMap::new(),
            operations: Default::default(),
            quotas: Default::default(),
            logins: Default::default(),
            faults: Vec::new(),
            records: VecDeque::new(),
            watcher: None,
            auditor: None,
            started: Instant::now(),
            random: fastrand::Rng::with_seed(1),
            addresses_given: 0,
        })))
    }

    pub async fn serve(&self, address: SocketAddr) -> io::Result<Server> {
        self.serve_as(address, None).await
    }

    /// See [`Server::start`] for `certificates`.
    pub async fn serve_as(&self, address: SocketAddr, certificates: Option<&Path>) -> io::Result<Server> {
        let simulator = self.clone();
        let handle = move |request| {
            let simulator = simulator.clone();
            async move { simulator.handle(request).await }
        };
        Server::start(address, certificates, handle).await
    }

    /// Answers one request. `None` stands for a reply that was lost.
    pub async fn handle(&self, request: Request) -> Option<Response> {
        let effect = faults::take(&mut self.cloud().faults, &request);
        self.handle_with(request, effect).await
    }

    /// As [`Self::handle`], for a caller that chooses each request's fault itself.
    pub async fn handle_with(&self, request: Request, effect: Option<Effect>) -> Option<Response> {
        match &effect {
            Some(Effect::Delay { seconds }) => {
                tokio::time::sleep(Duration::from_secs((*seconds).into())).await
            }
            Some(Effect::Before(act)) => act(self),
            _ => {}
        }
        let response = self.cloud().answer(&request, effect.as_ref());
        if response.extensions().get::<storage::Synchronous>().is_some() {
            let write_time = self.cloud().settings.write_time;
            tokio::time::sleep(write_time).await;
        }
        (!matches!(effect, Some(Effect::LoseReply))).then_some(response)
    }

    /// The state, with every operation that is due brought to its end.
    fn cloud(&self) -> MutexGuard<'_, Cloud> {
        let mut cloud = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        cloud.finish_due_operations();
        cloud
    }

    pub fn add_group(&self, name: &str) {
        self.cloud().groups.insert(name.to_lowercase(), name.into());
    }

    /// Writes as somebody else would: checked like any write, but done at once and not recorded.
    /// A public IP may name its own `ipAddress`.
    pub fn put(&self, id: &str, body: Value) -> Result<(), Refusal> {
        self.cloud().put_directly(id, body)
    }

    /// Stores a resource as it is, such as one exported from another ARM.
    pub fn load(&self, resource: Value) {
        let mut cloud = self.cloud();
        let id = network::text(&resource["id"]).to_lowercase();
        if let Some(group) = id.split('/').nth(4) {
            cloud.groups.entry(group.into()).or_insert_with(|| group.into());
        }
        cloud.resources.insert(id, resource);
    }

    pub fn get(&self, id: &str) -> Option<Value> {
        self.cloud().resources.get(&id.to_lowercase()).cloned()
    }

    pub fn resources(&self) -> Vec<Value> {
        self.cloud().resources.values().cloned().collect()
    }

    /// The requests since the last call.
    pub fn take_records(&self) -> Vec<Record> {
        self.cloud().records.drain(..).collect()
    }

    pub fn inject(&self, fault: Fault) {
        self.cloud().faults.push(fault);
    }

    pub fn clear_faults(&self) {
        self.cloud().faults.clear();
    }

    /// Shows `watcher` each resource as it is after a write, or `{"id"}` alone for a deletion.
    /// It must not call the simulator.
    pub fn watch(&self, watcher: impl Fn(&Value) + Send + 'static) {
        self.cloud().watcher = Some(Box::new(watcher));
    }

    /// Shows `auditor` all resources whenever an operation begins or ends. It must not call the simulator.
    pub fn audit(&self, auditor: impl Fn(&Resources) + Send + 'static) {
        self.cloud().auditor = Some(Box::new(auditor));
    }

    /// Looks at all resources without copying them. `look` must not call the simulator.
    pub fn inspect<T>(&self, look: impl FnOnce(&Resources) -> T) -> T {
        look(&self.cloud().resources)
    }
}

impl Cloud {
    fn show_auditor(&self) {
        self.auditor.iter().for_each(|auditor| auditor(&self.resources));
    }

    fn guid(&mut self) -> String {
        let random = &mut self.random;
        format!(
            "{:08x}-{:04x}-{:04x}-{:04x}-{:012x}",
            random.u32(..),
            random.u16(..),
            random.u16(..),
            random.u16(..),
            random.u64(..1 << 48)
        )
    }

    fn record(&mut self, request: &Request, response: &Response) {
        if self.records.len() == MAX_RECORDS {
            self.records.pop_front();
        }
        let method = request.method().to_string();
        let path = request.uri().path().into();
        self.records.push_back(Record {
            method,
            path,
            status: response.status().as_u16(),
            at: self.started.elapsed(),
        });
    }
}
