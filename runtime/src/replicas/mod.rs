//! The replicas of one kind of process, and which of them gets a call.

mod connection;
mod discovery;
mod reply;
mod send;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, atomic::AtomicUsize},
};

pub use discovery::Resolver;
pub use send::Spread;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::Instant,
};

use self::connection::Connection;
use crate::{
    address::Address,
    tls::{Identity, Tls},
};

/// What is expected at an address.
pub struct Peer {
    /// The gRPC service whose health counts, or "" for the gateway.
    pub service: &'static str,
    pub tls: Option<(Tls, Identity)>,
}

impl Peer {
    fn name(&self) -> &'static str {
        if self.service.is_empty() { "the gateway" } else { self.service }
    }
}

enum Health {
    Unknown,
    /// `started` is when the replica's process did, by its own clock.
    Serving {
        connection: Connection,
        started: u64,
    },
    Down(String),
}

/// A name's place in the [`Address`], and one of its addresses. `None` stands in until it has any.
type Key = (usize, Option<SocketAddr>);
type View = BTreeMap<Key, Health>;

struct Shared {
    peer: Peer,
    view: watch::Sender<View>,
    /// Asks for every replica to be checked now.
    doubt: Notify,
}

impl Shared {
    fn report(&self, key: Key, new: Health) {
        self.view.send_if_modified(|view| {
            let Some(old) = view.get_mut(&key) else { return false };
            match (&*old, &new) {
                (Health::Down(old), Health::Down(cause)) if old == cause => return false,
                (Health::Down(_), Health::Down(_)) => {}
                (_, Health::Down(cause)) => {
                    tracing::warn!("a replica of {} is down: {cause}", self.peer.name())
                }
                (_, Health::Serving { connection, .. }) => {
                    tracing::info!("a replica of {} is serving: {}", self.peer.name(), connection.address);
                }
                (_, Health::Unknown) => {}
            }
            *old = new;
            true
        });
    }
}

/// How many replicas are in each state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Census {
    pub serving: usize,
    pub down: usize,
}

/// Keeps a checked connection to each replica until it is dropped.
pub struct Replicas {
    shared: Arc<Shared>,
    address: Address,
    created: Instant,
    turn: AtomicUsize,
    _followers: JoinSet<()>,
}

impl Replicas {
    pub fn new(address: &Address, peer: Peer) -> Self {
        Self::with_resolver(address, peer, discovery::system_resolver())
    }

    pub fn with_resolver(address: &Address, peer: Peer, resolver: Resolver) -> Self {
        let unresolved = (0..address.0.len()).map(|index| ((index, None), Health::Unknown));
        let shared =
            Arc::new(Shared { peer, view: watch::Sender::new(unresolved.collect()), doubt: Notify::new() });
        let follow = |(index, name)| discovery::follow(shared.clone(), index, name, resolver.clone());
        let _followers = address.0.iter().cloned().enumerate().map(follow).collect();
        Self {
            shared,
            address: address.clone(),
            created: Instant::now(),
            turn: AtomicUsize::new(0),
            _followers,
        }
    }

    /// Waits until the census differs from `last`.
    pub async fn census(&self, last: Option<Census>) -> Census {
        let count = |view: &View| Census {
            serving: view.values().filter(|health| matches!(health, Health::Serving { .. })).count(),
            down: view.values().filter(|health| matches!(health, Health::Down(_))).count(),
        };
        let _ = self.shared.view.subscribe().wait_for(|view| Some(count(view)) != last).await;
        count(&self.shared.view.borrow())
    }
}
