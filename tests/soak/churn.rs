//! What users, kubelets, an autoscaler and other writers of the cloud keep doing.

use std::time::{Duration, Instant};

use cloudgate_simulators::azure::{GROUP, Machine, Simulator, compute_id, network_id};
use cloudgate_tests::{
    cluster::{Cluster, NAME, manifest, new_node, node_address},
    invariants::{EXCLUDE_LABEL, foreign},
};
use fastrand::Rng;
use kube::api::Patch;
use serde_json::{Value, json};

use crate::witness::Witness;

/// Services and Nodes have numbered names, which are used again. The first few are never deleted.
const SERVICES: u16 = 30;
const LASTING_SERVICES: u16 = 8;
const NODES: usize = 12;
const LASTING_NODES: usize = 3;
/// With more Nodes gone at once, their deletion is rightly held for ten minutes.
const MAX_GONE: usize = 3;

pub struct Churn<'a> {
    cluster: &'a Cluster,
    simulator: &'a Simulator,
    witness: &'a Witness,
    random: Rng,
    foreign_writes: std::ops::Range<u8>,
}

fn machine_id(name: &str) -> String {
    compute_id(GROUP, &format!("virtualMachines/{name}"))
}

/// Nothing if the object has just gone.
fn as_left<K: k8s_openapi::serde::Serialize>(reply: kube::Result<K>) -> Option<Value> {
    match reply {
        Err(kube::Error::Api(status)) if status.code == 404 => None,
        reply => Some(json!(reply.unwrap())),
    }
}

impl<'a> Churn<'a> {
    /// Starts with a full cluster, so that it does not grow while memory is measured.
    pub async fn start(
        cluster: &'a Cluster,
        simulator: &'a Simulator,
        witness: &'a Witness,
        random: Rng,
    ) -> Self {
        let mut churn = Self { cluster, simulator, witness, random, foreign_writes: 1..100 };
        for index in 0..LASTING_NODES {
            churn.join(index).await;
        }
        witness.found_cluster();
        for number in 0..SERVICES {
            churn.change_service(number).await;
        }
        churn
    }

    /// Returns the number of changes.
    pub async fn until(&mut self, end: Instant) -> usize {
        let mut changes = 0;
        while Instant::now() < end {
            let (number, index) = (self.random.u16(..SERVICES), self.random.usize(..NODES));
            changes += usize::from(match self.random.u8(..50) {
                0 => self.write_as_another(),
                1..12 => self.change_node(index).await,
                _ => self.change_service(number).await,
            });
            tokio::time::sleep(Duration::from_millis(self.random.u64(..400))).await;
        }
        changes
    }

    pub async fn delete_services(&self) {
        for number in 0..SERVICES {
            self.delete(&format!("web-{number}")).await;
        }
    }

    async fn delete(&self, name: &str) {
        let deleting = async {
            let reply = self.cluster.services.delete(name, &Default::default()).await;
            as_left(reply.map(|reply| reply.left().expect("a deleted Service is sent back")))
        };
        self.witness.editing(deleting).await;
    }

    async fn change_service(&mut self, number: u16) -> bool {
        let (name, services) = (format!("web-{number}"), &self.cluster.services);
        let (wish, deletes) = (self.wish(&name, number), self.random.bool() && number >= LASTING_SERVICES);
        match as_left(services.get(&name).await) {
            Some(service) if service["metadata"]["deletionTimestamp"].is_string() => return false,
            Some(_) if deletes => self.delete(&name).await,
            Some(_) => {
                let patching =
                    async { as_left(services.patch(&name, &Default::default(), &Patch::Merge(wish)).await) };
                self.witness.editing(patching).await;
            }
            None => self.witness.editing(async { Some(json!(self.cluster.create(wish).await)) }).await,
        }
        true
    }

    /// A whole Service, which also does as a merge patch. One that lasts keeps its place, first port and first source.
    fn wish(&mut self, name: &str, number: u16) -> Value {
        let (random, lasts) = (&mut self.random, number < LASTING_SERVICES);
        let place = if lasts || random.u8(..4) > 0 { number % 4 } else { random.u16(..4) };
        let is_closed = if lasts { number >= 4 } else { random.bool() };
        let flag = |is_on: bool| if is_on { "true" } else { "false" };
        let annotations = [
            ("azure-load-balancer-internal", flag(place == 1)),
            ("azure-disable-load-balancer-floating-ip", flag(place == 2)),
            ("azure-pip-name", if place == 3 { foreign::USERS_ADDRESS } else { "" }),
            ("azure-deny-all-except-load-balancer-source-ranges", flag(place < 2 && random.bool())),
        ];
        let mut service = manifest(name, 0, &annotations);
        // Each has ports of its own, since some share an address.
        let port = |offset: u16| {
            json!({"name": format!("p{offset}"), "port": 8000 + 10 * number + offset,
                "protocol": if offset == 2 { "UDP" } else { "TCP" }})
        };
        service["spec"]["ports"] = (0..3).filter(|offset| *offset == 0 || random.bool()).map(port).collect();
        let ranges = ["198.51.100.0/24", "192.0.2.0/24", "203.0.113.0/25"];
        service["spec"]["loadBalancerSourceRanges"] =
            ranges[..if is_closed { random.usize(1..=3) } else { 0 }].into();
        service
    }

    async fn join(&self, index: usize) {
        let (name, address) = (format!("node-{index}"), node_address(index));
        if self.simulator.get(&machine_id(&name)).is_none() {
            self.simulator.add_machine(&name, &Machine::new(&name, &address));
        }
        let mut node = new_node(&name);
        node["spec"]["podCIDRs"] = json!([format!("10.244.{index}.0/24")]);
        node["status"]["addresses"] = json!([{"type": "InternalIP", "address": address}]);
        let (node, nodes) = (serde_json::from_value(node).unwrap(), &self.cluster.nodes);
        self.witness.editing(async { as_left(nodes.create(&Default::default(), &node).await) }).await;
    }

    /// A Node whose machine lives, running or not, must stay however long it is not ready.
    async fn change_node(&mut self, index: usize) -> bool {
        let name = format!("node-{index}");
        let Some(node) = self.witness.object(&name) else {
            self.join(index).await;
            return true;
        };
        let is_gone = |name: &String| {
            self.simulator.get(&machine_id(name)).is_none() && self.witness.object(name).is_some()
        };
        if is_gone(&name) || node["spec"]["providerID"].is_null() {
            return false;
        }
        let gone = (0..NODES).filter(|index| is_gone(&format!("node-{index}"))).count();
        let (id, nodes, action) = (machine_id(&name), &self.cluster.nodes, self.random.u8(..6));
        match action {
            0 | 1 if index >= LASTING_NODES && gone < MAX_GONE => self.simulator.remove(&id),
            2 if index >= LASTING_NODES => {
                let label =
                    json!({"metadata": {"labels": {EXCLUDE_LABEL: self.random.bool().then_some("true")}}});
                let patching =
                    async { as_left(nodes.patch(&name, &Default::default(), &Patch::Merge(label)).await) };
                self.witness.editing(patching).await;
                return true;
            }
            _ => self.simulator.set_power(&id, if action == 3 { "deallocated" } else { "running" }),
        }
        let ready = json!({"type": "Ready", "status": if action == 5 { "True" } else { "Unknown" }});
        let patch = Patch::Strategic(json!({"status": {"conditions": [ready]}}));
        self.witness
            .editing(async { as_left(nodes.patch_status(&name, &Default::default(), &patch).await) })
            .await;
        true
    }

    fn write_as_another(&mut self) -> bool {
        let shared = [
            "networkSecurityGroups/cluster-nsg",
            "routeTables/cluster-routes",
            &format!("loadBalancers/{NAME}"),
        ];
        let id = network_id(GROUP, self.random.choice(shared).unwrap());
        let has_written =
            self.foreign_writes.next().is_some_and(|number| foreign::add_to(self.simulator, &id, number));
        self.witness.look();
        has_written
    }
}
