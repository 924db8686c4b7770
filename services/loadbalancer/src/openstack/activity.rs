//! Keeps `Ensure` and `SyncNodes` from undoing each other. Each has a copy of what the other may have changed.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::intent::Intent;
use crate::Nodes;

/// For how long a request may be newer than a Service that `SyncNodes` brings.
const RECENT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Activity {
    /// The last list of `SyncNodes`, and the name of its cluster.
    synced: Option<(String, Arc<Nodes>)>,
    /// By the Service's UID.
    requests: HashMap<String, Request>,
}

struct Request {
    /// `None` for a deletion.
    intent: Option<Arc<Intent>>,
    ended: Option<Instant>,
}

impl Activity {
    pub fn sync(&mut self, cluster: &str, nodes: Arc<Nodes>) {
        self.synced = Some((cluster.into(), nodes));
    }

    pub fn synced(&self, cluster: &str) -> Option<Arc<Nodes>> {
        self.synced.as_ref().filter(|(name, _)| name == cluster).map(|(_, nodes)| nodes.clone())
    }

    pub fn begin(&mut self, uid: &str, intent: Option<Arc<Intent>>) {
        self.requests.retain(|_, request| request.ended.is_none_or(|ended| ended.elapsed() < RECENT));
        self.requests.insert(uid.into(), Request { intent, ended: None });
    }

    pub fn end(&mut self, uid: &str) {
        self.requests.entry(uid.into()).and_modify(|request| request.ended = Some(Instant::now()));
    }

    /// What `SyncNodes` should go by, if anything. A request that is under way takes the new nodes itself.
    pub fn to_follow(&self, sent: &Arc<Intent>) -> Option<Arc<Intent>> {
        match self.requests.get(&sent.names.uid) {
            Some(Request { ended: None, .. }) => None,
            Some(Request { ended: Some(ended), intent }) if ended.elapsed() < RECENT => intent.clone(),
            _ => Some(sent.clone()),
        }
    }
}
