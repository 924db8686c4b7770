//! A strict OpenStack on one origin: Keystone, Nova, Neutron, Octavia and Cinder.
//!
//! It runs on tokio's clock, so a test can call [`Simulator::handle`] directly in paused time.

mod cinder;
mod cluster;
mod faults;
mod front_door;
mod keystone;
mod neutron;
mod nova;
mod octavia;
mod packets;
mod reply;
mod store;

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

pub use cluster::*;
pub use faults::{Effect, Fault};
pub use reply::Refusal;
use serde_json::Value;
use tokio::time::Instant;

use crate::https::{Request, Response, Server};

const MAX_RECORDS: usize = 200_000;

#[derive(Clone, Debug)]
pub struct Settings {
    /// How long a load balancer stays pending after each write. Neutron's writes take no time.
    pub write_time: Duration,
    pub page_size: usize,
    pub token_life: Duration,
    /// Octavia's API is version 2.N, and refuses the fields of later ones.
    pub octavia_minor: u32,
    /// The provider of a load balancer that names none.
    pub default_provider: String,
    /// Whether Neutron has the extension `extraroute-atomic`.
    pub atomic_routes: bool,
    pub max_routes: usize,
    /// Whether that is a quota, as since Neutron 29, and not the setting `max_routes`.
    pub has_route_quota: bool,
    pub max_address_pairs: usize,
    pub max_balancers: usize,
    pub max_floating_ips: usize,
    /// Service types that the catalog leaves out.
    pub missing_services: Vec<&'static str>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            write_time: Duration::from_secs(1),
            page_size: 100,
            token_life: Duration::from_secs(3600),
            octavia_minor: 28,
            default_provider: "amphora".into(),
            atomic_routes: true,
            max_routes: 1000,
            has_route_quota: true,
            max_address_pairs: 10,
            max_balancers: 1000,
            max_floating_ips: 1000,
            missing_services: Vec::new(),
        }
    }
}

/// One request, logins included.
#[derive(Clone, Debug)]
pub struct Record {
    pub method: String,
    /// Without the query.
    pub path: String,
    pub status: u16,
    /// Whether the reply was a page of a collection.
    pub is_list: bool,
    /// Since the simulator started.
    pub at: Duration,
}

impl Record {
    pub fn is_login(&self) -> bool {
        self.path.starts_with(keystone::ROOT)
    }

    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.is_login()
    }
}

struct Cloud {
    settings: Settings,
    store: store::Store,
    /// When each token expires.
    tokens: BTreeMap<String, Instant>,
    /// The write under way on each load balancer.
    pending: BTreeMap<String, octavia::Pending>,
    faults: Vec<Fault>,
    records: VecDeque<Record>,
    started: Instant,
}

#[derive(Clone)]
pub struct Simulator(Arc<Mutex<Cloud>>);

impl Simulator {
    /// A project with the networks, router and flavor that this module's constants name, and no server.
    pub fn new(settings: Settings) -> Self {
        let mut cloud = Cloud {
            settings,
            store: store::Store::default(),
            tokens: BTreeMap::new(),
            pending: BTreeMap::new(),
            faults: Vec::new(),
            records: VecDeque::new(),
            started: Instant::now(),
        };
        cloud.seed();
        Self(Arc::new(Mutex::new(cloud)))
    }

    /// Over HTTPS, with a CA that is made on the spot.
    pub async fn serve(&self, address: SocketAddr) -> io::Result<Server> {
        let simulator = self.clone();
        Server::start(address, None, move |request| simulator.clone().handle_as("https", request)).await
    }

    pub async fn serve_plain(&self, address: SocketAddr) -> io::Result<Server> {
        let simulator = self.clone();
        Server::start_plain(address, move |request| simulator.clone().handle_as("http", request)).await
    }

    /// Answers one request, whose URL gives the origin of the catalog. `None` stands for a lost reply.
    pub async fn handle(&self, request: Request) -> Option<Response> {
        self.clone().handle_as("https", request).await
    }

    async fn handle_as(self, scheme: &str, request: Request) -> Option<Response> {
        let effect = faults::take(&mut self.cloud().faults, &request);
        match &effect {
            Some(Effect::Delay(time)) => tokio::time::sleep(*time).await,
            Some(Effect::Before(act)) => act(&self),
            _ => {}
        }
        let mut cloud = self.cloud();
        let response = cloud.answer(scheme, &request, effect.as_ref());
        if cloud.records.len() == MAX_RECORDS {
            cloud.records.pop_front();
        }
        let record = Record {
            method: request.method().to_string(),
            path: request.uri().path().into(),
            status: response.status().as_u16(),
            is_list: response.extensions().get::<store::Page>().is_some(),
            at: cloud.started.elapsed(),
        };
        cloud.records.push_back(record);
        (!matches!(effect, Some(Effect::LoseReply))).then_some(response)
    }

    /// The state, with every write that is due brought to its end.
    fn cloud(&self) -> MutexGuard<'_, Cloud> {
        let mut cloud = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        cloud.finish_due_writes();
        cloud
    }

    /// Calls as somebody else would: checked like any call, but done at once and not recorded.
    /// `target` is a path such as `/network/v2.0/ports?device_id=x`.
    pub fn call(&self, method: &str, target: &str, body: Value) -> Result<Value, Refusal> {
        self.cloud().call(method, target, body)
    }

    /// A whole collection, named as in its list reply: `servers`, `ports`, `floatingips`, `loadbalancers`...
    /// A pool's members are the collection `members/POOL`.
    pub fn all(&self, collection: &str) -> Vec<Value> {
        self.cloud().store.all(collection).cloned().collect()
    }

    pub fn get(&self, collection: &str, id: &str) -> Option<Value> {
        self.cloud().store.get(collection, id).ok().cloned()
    }

    /// Adds an item as it is, and returns its id. It is given one if it has none.
    pub fn load(&self, collection: &str, item: Value) -> String {
        self.cloud().store.insert(collection, item)
    }

    /// Changes an item with no checks, such as to set a status. Returns whether it exists.
    pub fn edit(&self, collection: &str, id: &str, change: impl FnOnce(&mut Value)) -> bool {
        self.cloud().store.get_mut(collection, id).map(change).is_ok()
    }

    /// Empties a collection and touches nothing that refers to it, as when a database is out of reach.
    pub fn forget(&self, collection: &str) {
        self.cloud().store.remove_where(collection, |_| true);
    }

    /// Everything that the project holds, for [`Self::restore`].
    pub fn snapshot(&self) -> Value {
        serde_json::json!(self.cloud().store)
    }

    pub fn restore(&self, snapshot: Value) -> serde_json::Result<()> {
        self.cloud().store = serde_json::from_value(snapshot)?;
        Ok(())
    }

    pub fn revoke_tokens(&self) {
        self.cloud().tokens.clear();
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
}
