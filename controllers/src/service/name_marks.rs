//! Keeping what the cloud needs to find a Service's predecessor by name, after a restore has given it a new UID.

use std::time::Duration;

use cloudgate_proto::loadbalancer::v1::Service;
use cloudgate_runtime::Failure;
use kube::Client;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep, timeout},
};
use tonic::Code;

use crate::{
    persist,
    record::{Entries, NAME_MARKS, RECHECK, Record},
};

/// A takeover serves all Services at once, and they share one write in this time.
const PACE: Duration = Duration::from_secs(1);

/// The Services of a burst share one look for a restored record in this time.
const MAX_AGE: Duration = Duration::from_secs(1);

/// Notices a record that is restored from a backup while this controller leads.
pub struct Restores {
    client: Client,
    looked_at: Mutex<Option<Instant>>,
}

impl Restores {
    pub fn new(client: Client) -> Self {
        Self { client, looked_at: Mutex::default() }
    }

    /// For just before a Service is given its first address, which should be its predecessor's.
    pub async fn add_to(&self, marks: &NameMarks) -> Result<(), Failure> {
        let mut looked_at = self.looked_at.lock().await;
        if looked_at.is_some_and(|at| at.elapsed() < MAX_AGE) {
            return Ok(());
        }
        let began = Instant::now();
        self.look(marks).await?;
        *looked_at = Some(began);
        Ok(())
    }

    async fn look(&self, marks: &NameMarks) -> Result<(), Failure> {
        let restored = NAME_MARKS.look_up_restored(&self.client).await.map_err(|problem| {
            let message = format!("cannot read the Lease {}: {problem}", NAME_MARKS.lease);
            Failure::new(Code::Unavailable, "KubernetesUpdateFailed", message)
        })?;
        marks.0.send_if_modified(|marks| {
            let before = marks.len();
            for (key, mark) in restored {
                marks.entry(key).or_insert(mark);
            }
            marks.len() > before
        });
        Ok(())
    }
}

/// By `namespace/name`. A mark outlasts a Service whose finalizer was forced off.
pub struct NameMarks(watch::Sender<Entries>);

fn key_of(service: &Service) -> String {
    format!("{}/{}", service.namespace, service.name)
}

impl NameMarks {
    pub fn new(recorded: Entries) -> Self {
        Self(watch::Sender::new(recorded))
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn has(&self, service: &Service) -> bool {
        self.0.borrow().contains_key(&key_of(service))
    }

    /// The Service as it is to be sent.
    pub fn added_to(&self, service: &Service) -> Service {
        let name_mark = self.0.borrow().get(&key_of(service)).cloned().unwrap_or_default();
        Service { name_mark, ..service.clone() }
    }

    /// For a call that has succeeded. Before that, the predecessor's mark is still needed.
    pub fn note(&self, service: &Service, mark: &str) {
        if !mark.is_empty() {
            self.0.send_if_modified(|marks| {
                marks.insert(key_of(service), mark.into()).is_none_or(|old| old != mark)
            });
        }
    }

    pub fn note_deleted(&self, service: &Service) {
        self.0.send_if_modified(|marks| marks.remove(&key_of(service)).is_some());
    }

    pub async fn keep_in(&self, mut record: Record, restores: &Restores) {
        let mut marks = self.0.subscribe();
        loop {
            // The write would replace a record that has been restored.
            persist("look for a restored record", || restores.look(self)).await;
            let entries = marks.borrow_and_update().clone();
            record.store(entries).await;
            sleep(PACE).await;
            let _ = timeout(RECHECK, marks.changed()).await;
        }
    }
}
