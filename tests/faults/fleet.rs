//! What happens to machines and their Nodes.

use cloudgate_runtime::lock;
use cloudgate_simulators::azure::{GROUP, Machine, instance_name, network_id};
use cloudgate_tests::{
    azure::text,
    invariants::{BALANCER_LABEL, EXCLUDE_LABEL},
};
use serde_json::{Value, json};

use crate::{
    fault::{Pools, UNSEEN_DEPARTURE},
    world::World,
};

/// The address of a node that never leaves.
pub const FIRST_NODE: &str = "10.224.16.0";

const SET: &str = "pool-";
const FOUNDERS: u32 = 3;
const MAX_MACHINES: usize = 6;

struct Member {
    name: String,
    id: String,
    address: String,
}

pub struct Fleet {
    set: String,
    members: Vec<Member>,
}

fn store(world: &World, node: Value, what: &str) {
    world.note(format_args!("NODE {} {what}", text(&node["metadata"]["name"])));
    drop(if what == "is deleted" { world.kubernetes.delete(node) } else { world.kubernetes.put(node) });
    world.show_changes();
}

fn set_ready(node: &mut Value, is_ready: bool) {
    node["status"]["conditions"][0]["status"] = if is_ready { "True" } else { "Unknown" }.into();
}

impl Member {
    fn node(&self, world: &World) -> Option<Value> {
        world.kubernetes.get(&["Node", "", &self.name].map(Into::into))
    }

    fn remove_machine(&self, world: &World) {
        world.simulator.remove(&self.id);
        world.simulator.remove(&network_id(GROUP, &format!("networkInterfaces/{}-nic", self.name)));
    }
}

impl Fleet {
    pub fn found(world: &World) -> Self {
        let mut fleet = Self { set: world.simulator.add_scale_set(GROUP, SET, false), members: Vec::new() };
        (0..FOUNDERS).for_each(|_| fleet.join(world));
        lock(&world.checker).found_cluster();
        fleet
    }

    /// Odd ones are in the scale set. All but the founders wait to be initialised.
    fn join(&mut self, world: &World) {
        let number = self.members.len() as u32;
        let is_in_set = number % 2 == 1;
        let name = if is_in_set { instance_name(SET, number) } else { format!("node-{number}") };
        let address = format!("10.224.16.{number}");
        let id = match Machine::new(&name, &address) {
            machine if is_in_set => world.simulator.add_instance(&self.set, number, &machine),
            machine => world.simulator.add_machine(&name, &machine),
        };
        let mut node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "uid": name, "labels": {}},
            "spec": {"podCIDRs": [format!("10.244.{number}.0/24")]},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        if number < FOUNDERS {
            node["spec"]["providerID"] = format!("azure://{id}").into();
            node["status"]["addresses"] = json!([{"type": "InternalIP", "address": address}]);
        } else {
            let key = "node.cloudprovider.kubernetes.io/uninitialized";
            node["spec"]["taints"] = json!([{"key": key, "value": "true", "effect": "NoSchedule"}]);
        }
        if world.mix.pools == Pools::SeveralBalancers && is_in_set {
            node["metadata"]["labels"][BALANCER_LABEL] = "blue".into();
        }
        self.members.push(Member { name, id, address });
        store(world, node, "joins");
    }

    pub fn act(&mut self, world: &World) {
        if self.members.len() < MAX_MACHINES && world.chance(0.35) {
            return self.join(world);
        }
        let index = world.dice().usize(..self.members.len());
        let member = &self.members[index];
        let Some(mut node) = member.node(world).filter(|node| node["spec"]["providerID"].is_string()) else {
            return;
        };
        if world.simulator.get(&member.id).is_none() {
            return;
        }
        // The first two stay, so that no pool is ever asked to be empty.
        let what = world.pick(
            &["is not ready", "loses its machine", "is deleted", "changes its label"]
                [..if index < 2 { 1 } else { 4 }],
        );
        match what {
            "is not ready" => set_ready(&mut node, false),
            "loses its machine" => {
                member.remove_machine(world);
                set_ready(&mut node, false);
            }
            "changes its label" => {
                let labels = node["metadata"]["labels"].as_object_mut().unwrap();
                if labels.remove(EXCLUDE_LABEL).is_none() {
                    labels.insert(EXCLUDE_LABEL.into(), "true".into());
                }
            }
            _ => {}
        }
        store(world, node, what);
    }

    /// The product leaves a `Failed` interface to its owner, who writes it again.
    pub fn repair_interfaces(world: &World) {
        let is_failed = |one: &&Value| {
            one["type"] == "Microsoft.Network/networkInterfaces"
                && one["properties"]["provisioningState"] == "Failed"
        };
        for interface in
            world.simulator.inspect(|all| Vec::from_iter(all.values().filter(is_failed).cloned()))
        {
            world.note(format_args!("OWNER repairs {}", interface["name"]));
            // It is refused while a load balancer of its own is being deleted, and has its turn at the next look.
            let _ = world.simulator.put(text(&interface["id"]), interface.clone());
        }
    }

    /// An instance starts in the pools of its scale set. If its Node came and went before any controller saw it,
    /// it is like one that has yet to register.
    pub fn clear_away_the_unseen(&self, world: &World) {
        if world.mix.pools != Pools::Interfaces {
            return;
        }
        for member in &self.members {
            if member.node(world).is_some()
                || !member.id.starts_with(&self.set)
                || lock(&world.calls).has_listed(&member.name)
            {
                continue;
            }
            let facts = world.simulator.inspect(cloudgate_tests::invariants::facts);
            if facts.iter().any(|fact| fact.ends_with(&format!("by node {}", member.address))) {
                world.count(UNSEEN_DEPARTURE);
                member.remove_machine(world);
            }
        }
    }
}
