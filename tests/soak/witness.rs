//! Feeds the invariants' checker with every state of the cloud, and every version of each Service and Node.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use cloudgate_runtime::lock;
use cloudgate_simulators::azure::{Resources, Simulator};
use cloudgate_tests::{
    azure::text,
    cluster::{Cluster, NAME},
    invariants::{Checker, Verdict, Violation},
};
use futures::{StreamExt, stream};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use tokio::time::sleep;

/// The cloud may match a Service that went from A to B and back while the write of B is still to come.
const QUIET: Duration = Duration::from_secs(2);
/// Longer than the controllers' longest back-off.
const PATIENCE: Duration = Duration::from_secs(360);

struct State {
    checker: Checker,
    /// The newest version of each object, by UID. Of one that is gone, only the kind is kept.
    objects: HashMap<String, (u64, Value)>,
    /// While an edit is under way, a controller may know of it before we do. The cloud's states then wait here.
    postponed: Option<Vec<Resources>>,
    violation: Option<Violation>,
    checked: usize,
    last_write: Instant,
}

impl State {
    fn record(&mut self, verdict: Verdict) {
        self.violation = self.violation.take().or(verdict.err());
    }

    fn check(&mut self, resources: &Resources) {
        (self.checked, self.last_write) = (self.checked + 1, Instant::now());
        let verdict = self.checker.after_write(resources);
        self.record(verdict);
    }

    fn see(&mut self, object: Value, exists: bool) {
        let version = text(&object["metadata"]["resourceVersion"]).parse().unwrap();
        let known = self.objects.entry(text(&object["metadata"]["uid"]).into()).or_default();
        if !exists {
            self.checker.see_gone(&object);
            *known = (u64::MAX, json!({"gone": object["kind"]}));
        } else if version > known.0 {
            self.checker.see(&object);
            *known = (version, object);
        }
    }
}

pub struct Witness {
    state: Arc<Mutex<State>>,
    simulator: Simulator,
}

impl Witness {
    pub fn new(simulator: &Simulator) -> Self {
        let (objects, postponed, violation, checked) = Default::default();
        let state = State {
            checker: Checker::new(NAME),
            objects,
            postponed,
            violation,
            checked,
            last_write: Instant::now(),
        };
        let witness = Self { state: Arc::new(Mutex::new(state)), simulator: simulator.clone() };
        let state = witness.state.clone();
        simulator.audit(move |resources| {
            let mut state = lock(&state);
            match &mut state.postponed {
                Some(postponed) => postponed.push(resources.clone()),
                None => state.check(resources),
            }
        });
        witness.look();
        witness
    }

    /// For a change of the cloud that no operation has made.
    pub fn look(&self) {
        self.simulator.inspect(|resources| lock(&self.state).check(resources));
    }

    /// `edit` gives the object as it has left it.
    pub async fn editing(&self, edit: impl Future<Output = Option<Value>>) {
        lock(&self.state).postponed = Some(Vec::new());
        let (object, mut state) = (edit.await, lock(&self.state));
        object.into_iter().for_each(|object| state.see(object, true));
        state.postponed.take().iter().flatten().for_each(|resources| state.check(resources));
    }

    pub fn found_cluster(&self) {
        lock(&self.state).checker.found_cluster();
    }

    pub fn object(&self, name: &str) -> Option<Value> {
        let state = lock(&self.state);
        state
            .objects
            .values()
            .map(|(_, object)| object)
            .find(|object| object["metadata"]["name"] == name)
            .cloned()
    }

    /// Follows Kubernetes for as long as every check holds.
    pub async fn until_violation(&self, cluster: &Cluster) -> Violation {
        let services = watcher(cluster.services.clone(), Default::default()).default_backoff().map(change);
        let nodes = watcher(cluster.nodes.clone(), Default::default()).default_backoff().map(change);
        let mut changes = std::pin::pin!(stream::select(services, nodes));
        loop {
            if let Ok(Some(Some((object, exists)))) = tokio::time::timeout(QUIET / 10, changes.next()).await {
                if !exists && object["kind"] == "Node" {
                    let verdict =
                        self.simulator.inspect(|resources| Checker::after_node_deletion(&object, resources));
                    lock(&self.state).record(verdict);
                }
                lock(&self.state).see(object, exists);
            }
            if let Some(violation) = lock(&self.state).violation.clone() {
                return violation;
            }
        }
    }

    /// Returns how long it took, with the quiet time.
    pub async fn converged(&self) -> Duration {
        let began = Instant::now();
        loop {
            sleep(QUIET / 10).await;
            let verdict = self.simulator.inspect(|resources| {
                let mut state = lock(&self.state);
                (began.max(state.last_write).elapsed() > QUIET).then(|| state.checker.converged(resources))
            });
            match verdict {
                Some(Ok(())) if lock(&self.state).violation.is_none() => return began.elapsed(),
                _ => assert!(
                    began.elapsed() < PATIENCE,
                    "no convergence; None means that writes go on: {verdict:?}"
                ),
            }
        }
    }

    pub fn take_count(&self) -> usize {
        std::mem::take(&mut lock(&self.state).checked)
    }

    pub fn summary(&self) -> String {
        let gone =
            |kind| lock(&self.state).objects.values().filter(|(_, object)| object["gone"] == kind).count();
        format!("{} Services and {} Nodes came and went.", gone("Service"), gone("Node"))
    }
}

/// The object, and whether it still exists.
fn change<K: k8s_openapi::serde::Serialize>(
    event: watcher::Result<watcher::Event<K>>,
) -> Option<(Value, bool)> {
    match event.inspect_err(|error| eprintln!("a watch failed: {error}")).ok()? {
        watcher::Event::Apply(object) | watcher::Event::InitApply(object) => Some((json!(object), true)),
        watcher::Event::Delete(object) => Some((json!(object), false)),
        watcher::Event::Init | watcher::Event::InitDone => None,
    }
}
