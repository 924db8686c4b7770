//! One seeded set: a site, and what its users do, step by step.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    draft::{self, Draft},
    features,
    session::name_of,
    setup::{NAMESPACES, Setup},
};

/// Stock drops the Events of a Service that has had 25, and the test waits for them.
const MAX_EDITS_OF_ONE: usize = 3;
pub const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[derive(Debug)]
pub enum Step {
    /// Creates or edits a Service, after its EndpointSlice. If it is refused, the user goes back to the last
    /// manifest that worked, or else to `fallback`.
    Apply {
        manifest: Value,
        endpoints: Option<Value>,
        fallback: Value,
    },
    Delete(Value),
    /// Adds or changes a Node.
    Node(Value),
}

#[derive(Debug)]
pub struct Scenario {
    pub setup: Setup,
    /// What Kubernetes holds at the start.
    pub objects: Vec<Value>,
    pub steps: Vec<Step>,
}

struct Author<'a> {
    setup: &'a Setup,
    random: Rng,
    nodes: Vec<Value>,
    services: Vec<Value>,
    steps: Vec<Step>,
    created: u16,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let setup = Setup::random(&mut random);
        let mut nodes = setup.nodes();
        let late = nodes.remove(2);
        let namespace = |name| json!({"kind": "Namespace", "apiVersion": "v1", "metadata": {"name": name, "labels": {"kubernetes.io/metadata.name": name}}});
        let mut foreign = draft::plain(99, &setup, &mut random);
        foreign["spec"]["loadBalancerClass"] = "example.com/other".into();
        let objects = NAMESPACES.map(namespace).into_iter().chain(nodes.clone()).chain([foreign]).collect();

        let mut author =
            Author { setup: &setup, random, nodes, services: Vec::new(), steps: Vec::new(), created: 0 };
        for _ in 0..author.random.u8(5..=6) {
            author.create();
        }
        let mut late = Some(late);
        for _ in 0..author.random.u8(5..=8) {
            match author.random.u8(..20) {
                0 => author.create(),
                1..3 => author.delete(),
                3 => author.change_nodes(late.take()),
                _ => author.edit(),
            }
        }
        author.edit();
        author.delete();
        let steps = author.steps;
        Self { setup, objects, steps }
    }

    pub fn manifests(&self) -> impl Iterator<Item = &Value> {
        self.steps
            .iter()
            .filter_map(|step| if let Step::Apply { manifest, .. } = step { Some(manifest) } else { None })
    }

    /// The numbers of Services, edits and deletions.
    pub fn size(&self) -> (usize, usize, usize) {
        let services = BTreeSet::from_iter(self.manifests().map(name_of)).len();
        let deletions = self.steps.iter().filter(|step| matches!(step, Step::Delete(_))).count();
        (services, self.manifests().count() - services, deletions)
    }
}

impl Author<'_> {
    fn create(&mut self) {
        let plain = draft::plain(self.created, self.setup, &mut self.random);
        self.created += 1;
        let (edits, is_internal) = (self.random.u8(..6), self.random.f32() < 0.3);
        self.apply(plain, edits, is_internal);
    }

    fn edit(&mut self) {
        let is_fresh = |service: &Value| {
            let is_its = |step: &&Step| matches!(step, Step::Apply { manifest, .. } if name_of(manifest) == name_of(service));
            self.steps.iter().filter(is_its).count() <= MAX_EDITS_OF_ONE
        };
        let fresh: Vec<usize> =
            (0..self.services.len()).filter(|index| is_fresh(&self.services[*index])).collect();
        if let Some(index) = self.random.choice(fresh) {
            let (manifest, edits) = (self.services.remove(index), self.random.u8(1..=3));
            self.apply(manifest, edits, false);
        }
    }

    fn apply(&mut self, before: Value, edits: u8, flips: bool) {
        let is_new = !self.steps.iter().any(
            |step| matches!(step, Step::Apply { manifest, .. } if name_of(manifest) == name_of(&before)),
        );
        let mut draft = Draft {
            manifest: before.clone(),
            setup: self.setup,
            peers: &self.services,
            random: &mut self.random,
        };
        if flips {
            features::flip(&mut draft);
        }
        (0..edits).for_each(|_| features::edit(&mut draft));
        features::say_if_public(&mut draft);
        // Later edits start from the manifest without a passing mistake or change of type.
        let hopeful = draft.manifest.clone();
        features::drop_hopeless_link(&mut draft);
        let mut lasting = std::mem::replace(&mut draft.manifest, hopeful);
        if draft.chance(0.05) {
            (draft.manifest, lasting) = (before.clone(), before.clone());
            features::spoil(&mut draft);
            features::say_if_public(&mut draft);
        } else if !is_new && draft.chance(0.04) {
            (draft.manifest, lasting) = (before.clone(), before.clone());
            draft.clear(&[
                "spec.healthCheckNodePort",
                "spec.loadBalancerSourceRanges",
                "spec.allocateLoadBalancerNodePorts",
            ]);
            draft.set("spec.type", "NodePort");
        }
        let manifest = draft.manifest;
        let endpoints = (manifest["spec"]["externalTrafficPolicy"] == "Local" && self.random.f32() < 0.8)
            .then(|| self.endpoints(&manifest));
        self.services.push(lasting);
        self.steps.push(Step::Apply { manifest, endpoints, fallback: before });
    }

    fn endpoints(&mut self, service: &Value) -> Value {
        let (metadata, count) = (&service["metadata"], self.random.usize(..3));
        let workers = self.nodes.iter().skip(1).filter(|node| node["metadata"]["labels"][EXCLUDED].is_null());
        let endpoint =
            |node: &Value| json!({"addresses": ["10.244.0.9"], "nodeName": node["metadata"]["name"]});
        json!({"kind": "EndpointSlice", "apiVersion": "discovery.k8s.io/v1", "addressType": "IPv4",
            "metadata": {"namespace": metadata["namespace"], "name": metadata["name"], "labels": {"kubernetes.io/service-name": metadata["name"]}},
            "endpoints": Value::from_iter(self.random.choose_multiple(workers, count).into_iter().map(endpoint))})
    }

    fn delete(&mut self) {
        if self.services.len() > 2 {
            self.steps.push(Step::Delete(self.services.remove(self.random.usize(..self.services.len()))));
        }
    }

    fn change_nodes(&mut self, late: Option<Value>) {
        if let Some(late) = late.filter(|_| self.random.bool()) {
            self.nodes.push(late.clone());
            self.steps.push(Step::Node(late));
        } else if self.nodes[2]["metadata"]["labels"][EXCLUDED].is_null() {
            self.nodes[2]["metadata"]["labels"][EXCLUDED] = "true".into();
            self.steps.push(Step::Node(self.nodes[2].clone()));
        }
    }
}
