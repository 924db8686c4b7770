//! One provider's way through a scenario, with a cloud of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cloudgate_simulators::azure::Simulator;
use cloudgate_tests::{
    azure::{Azure, items, text},
    kubernetes::{Store, key},
    stock,
};
use serde_json::Value;

use super::{
    compare::{Exactness, Picture},
    provider::Provider,
    safer,
    scenario::{Scenario, Step},
    session::{Outcome, Session, event, is_served, name_of},
    setup::Setup,
};

/// Stock says nothing of a Service whose own retry has seen the new nodes first.
const NODE_SYNC_PATIENCE: Duration = Duration::from_secs(10);
/// cloudgate syncs the nodes from its start, with no Event.
const NODES_FOLLOW_WITHIN: Duration = Duration::from_secs(3);
const MAX_SETTLING_ROUNDS: usize = 3;

pub struct Run {
    session: Session,
    azure: Azure,
    refusals: BTreeMap<String, String>,
    /// What each wish for another Service's address came to.
    wishes: BTreeMap<String, Value>,
}

impl Run {
    pub async fn start(provider: &Provider, setup: &Setup, simulator: Simulator, objects: &[Value]) -> Self {
        let azure = Azure::serving(simulator).await;
        let (variable, value) = stock::adapt(&azure.files, &azure.server.url());
        setup.config.as_object().unwrap().iter().for_each(|(key, value)| azure.configure(key, value.clone()));
        let mut command = match provider {
            Provider::Cloudgate => azure.cloudgate("standalone"),
            Provider::Stock(binary) => stock::command(binary, &azure.files),
        };
        command.env(variable, value).envs(stock::FRUGAL).arg("--controllers=service");
        let mut session = Session::start(provider, command, objects).await;
        session.is_carried_out = safer::is_carried_out;
        session.delivered().await;
        Self { session, azure, refusals: BTreeMap::new(), wishes: BTreeMap::new() }
    }

    /// Starts on what another provider left, and waits until each Service has been looked at.
    pub async fn take_over(provider: &Provider, setup: &Setup, left: &Outcome) -> Outcome {
        let simulator = Setup::empty_cloud();
        left.resources.iter().for_each(|resource| simulator.load(resource.clone()));
        let mut run = Self::start(provider, setup, simulator, &left.objects).await;
        for service in left.objects.iter().filter(|object| is_served(object)) {
            if let Err(reason) = run.session.adopt(service).await {
                run.refusals.insert(name_of(service), reason);
            }
        }
        if !provider.is_stock() {
            tokio::time::sleep(NODES_FOLLOW_WITHIN).await;
        }
        run.finish().await
    }

    /// Replaces each `@NAMESPACE/NAME FAMILY SERIAL` with the address that it first stood for.
    fn granted(&mut self, manifest: &Value) -> Value {
        let (mut manifest, services) = (manifest.clone(), self.session.services());
        for value in manifest["metadata"]["annotations"].as_object_mut().unwrap().values_mut() {
            let Some(wish) = text(value).strip_prefix('@').map(String::from) else { continue };
            let peer = services.iter().find(|peer| wish.starts_with(&format!("{} ", name_of(peer))));
            let addresses =
                peer.into_iter().flat_map(|peer| items(&peer["status"]["loadBalancer"]["ingress"]));
            let found = addresses
                .map(|ingress| text(&ingress["ip"]))
                .find(|address| address.contains(':') == wish.contains("IPv6"));
            *value = self.wishes.entry(wish).or_insert_with(|| found.unwrap_or_default().into()).clone();
        }
        manifest
    }

    /// In a step that is `struck`, the user keeps the manifest that worked last.
    pub async fn play(provider: &Provider, scenario: &Scenario, struck: &BTreeSet<String>) -> Self {
        let mut run = Self::start(provider, &scenario.setup, scenario.setup.cloud(), &scenario.objects).await;
        for (number, step) in scenario.steps.iter().enumerate() {
            if let Err(reason) = run.take(step, struck.contains(&number.to_string())).await {
                run.refusals.insert(number.to_string(), reason);
            }
        }
        run
    }

    async fn take(&mut self, step: &Step, is_struck: bool) -> Result<(), String> {
        match step {
            Step::Apply { manifest, endpoints, fallback } => {
                if let Some(slice) = endpoints {
                    self.session.kubernetes.put(slice.clone());
                    self.session.delivered().await;
                }
                let (before, manifest) =
                    (self.session.kubernetes.get(&key(manifest)), self.granted(manifest));
                let before = before.as_ref().unwrap_or(fallback);
                let Err(reason) = self.session.apply(if is_struck { before } else { &manifest }).await else {
                    return Ok(());
                };
                match self.session.apply(before).await {
                    Ok(()) => Err(reason),
                    Err(again) => Err(format!("{reason}; and going back: {again}")),
                }
            }
            _ if is_struck => Ok(()),
            Step::Delete(manifest) => {
                let mut service = self.session.kubernetes.get(&key(manifest)).unwrap();
                service["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z".into();
                self.session.apply(&service).await
            }
            Step::Node(node) => {
                let version = self.session.kubernetes.read(Store::version);
                self.session.kubernetes.put(node.clone());
                for mut service in self.session.services().into_iter().filter(|_| self.session.is_stock) {
                    service["metadata"]["resourceVersion"] = "0".into();
                    let reasons = ["UpdatedLoadBalancer", "UpdateLoadBalancerFailed"];
                    let synced = self.session.kubernetes.wait("the nodes are synced", |store| {
                        event(store, version, &service, &reasons).map(drop)
                    });
                    let _ = tokio::time::timeout(NODE_SYNC_PATIENCE, synced).await;
                }
                self.session.delivered().await;
                Ok(())
            }
        }
    }

    /// Stock looks at a Service only when it changes, so its result can lag behind the other Services.
    /// This has it look at all of them until that changes nothing more.
    pub async fn settle(&mut self) {
        for _ in 0..MAX_SETTLING_ROUNDS {
            let before = Picture::of(&self.outcome(), Exactness::Exact);
            for service in self.session.services() {
                match self.session.apply(&service).await {
                    Ok(()) => drop(self.refusals.remove(&name_of(&service))),
                    Err(reason) => drop(self.refusals.insert(name_of(&service), reason)),
                }
            }
            if before == Picture::of(&self.outcome(), Exactness::Exact) {
                return;
            }
        }
    }

    /// The requests to the cloud since the last call.
    pub fn requests(&self) -> usize {
        self.azure.simulator.take_records().len()
    }

    pub fn outcome(&self) -> Outcome {
        Outcome {
            resources: self.azure.simulator.resources(),
            objects: self.session.objects(),
            refusals: self.refusals.clone(),
            writes: Vec::new(),
        }
    }

    pub async fn finish(mut self) -> Outcome {
        self.session.stop().await;
        let writes = self.azure.simulator.take_records().into_iter().filter(|record| record.is_write());
        Outcome {
            writes: writes.map(|write| format!("{} {}", write.method, write.path)).collect(),
            ..self.outcome()
        }
    }
}
