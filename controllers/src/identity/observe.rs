//! Asking the services what the judge needs to know. Nothing here writes.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use cloudgate_proto::{
    common::v1::{Cluster, ClusterObjects, Evidence, NodeReference, ServiceReference},
    instances::v1::{
        self as instances, BatchGetStateRequest, DescribeRequest, DescribeResponse, State, StateResult,
    },
    loadbalancer::v1 as balancers,
    routes::v1 as routes,
};
use cloudgate_runtime::{Failure, client::Channel, lock};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tonic::Code;

use super::{
    former::FormerNodes,
    judge::{Keeper, Machines, Resources, is_foreign, label_of},
};
use crate::preview::offered;

/// One machine that is found settles it, so a few are tried before all.
const FIRST_SAMPLE: usize = 3;
/// Each look at a machine can cost a read, so only this many more are made than it takes to outnumber our Nodes.
const EXTRA_STRANGERS: usize = 50;

/// The little that is needed of a Node.
#[derive(Clone, Debug, PartialEq)]
pub struct KnownNode {
    pub reference: NodeReference,
    is_ready: bool,
    label_keys: Arc<[String]>,
}

impl KnownNode {
    pub fn of(node: &Node) -> Self {
        let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
        let internal = addresses.filter(|address| address.type_ == "InternalIP");
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let reference = NodeReference {
            name: node.name_any(),
            uid: node.uid().unwrap_or_default(),
            provider_id: node.spec.as_ref().and_then(|spec| spec.provider_id.clone()).unwrap_or_default(),
            internal_ips: internal.map(|address| address.address.clone()).collect(),
        };
        let is_ready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
        Self { reference, is_ready, label_keys: node.labels().keys().cloned().collect() }
    }
}

/// What a controller asks its service about, besides the Nodes.
#[derive(Default)]
pub struct Inquiry {
    pub cluster: Cluster,
    pub services: Vec<ServiceReference>,
    pub cluster_cidrs: Vec<String>,
}

pub async fn resources(
    gateway: &Channel,
    keeper: Keeper,
    inquiry: Inquiry,
    nodes: &[KnownNode],
    former_nodes: &Mutex<FormerNodes>,
) -> Result<Resources, Failure> {
    let Inquiry { cluster, services, cluster_cidrs } = inquiry;
    let published = services.iter().filter(|service| !service.addresses.is_empty()).count();
    let references = nodes.iter().map(|node| node.reference.clone()).collect();
    let cluster = Some(cluster);
    let objects = Some(ClusterObjects { nodes: references, services, cluster_cidrs });
    let listed = match keeper {
        Keeper::Balancers => {
            let request = balancers::ListEvidenceRequest { cluster, objects };
            offered(gateway.load_balancers().list_evidence(request).await)?.map(|it| (it.place, it.evidence))
        }
        Keeper::Routes => {
            let request = routes::ListEvidenceRequest { cluster, objects };
            offered(gateway.routes().list_evidence(request).await)?.map(|it| (it.place, it.evidence))
        }
    };
    let Some((place, mut evidence)) = listed else { return Ok(Resources::default()) };
    for one in &mut evidence {
        one.other_machines.retain(|machine| !lock(former_nodes).includes(machine, nodes));
    }
    let existing = existing_strangers(gateway, keeper, &evidence).await?;
    Ok(Resources { place, evidence, existing, published, former_place: None })
}

/// Looks only at the machines of those resources whose verdict depends on them.
async fn existing_strangers(
    gateway: &Channel,
    keeper: Keeper,
    evidence: &[Evidence],
) -> Result<BTreeSet<String>, Failure> {
    let in_doubt = evidence.iter().filter(|one| is_foreign(keeper, one, one.other_machines.len()));
    let mut existing = BTreeSet::new();
    for resource in in_doubt {
        let strangers = resource.other_machines.iter().take(EXTRA_STRANGERS + resource.nodes.len());
        // A table that clusters of several resource groups can reach may be any one's, unless it has our Nodes.
        let may_be_unseen = resource.is_outside_home && resource.nodes.is_empty();
        for (stranger, answer) in strangers.clone().zip(look_up(gateway, strangers).await?) {
            let may_exist = match answer? {
                Answer::Exists => true,
                Answer::NotKnown => may_be_unseen,
                Answer::Gone => false,
            };
            if may_exist {
                existing.insert(label_of(stranger).to_owned());
            }
        }
    }
    Ok(existing)
}

pub async fn machines(gateway: &Channel, nodes: &[KnownNode]) -> Result<Machines, Failure> {
    let mut identified = Vec::from_iter(nodes.iter().filter(|node| !node.reference.provider_id.is_empty()));
    if identified.is_empty() {
        return Ok(Machines::Unknown);
    }
    let Some(described) = offered(gateway.instances().describe(DescribeRequest {}).await)? else {
        return Ok(Machines::Unknown);
    };
    identified.sort_by_key(|node| !node.is_ready);
    if !described.provider_id_prefix.is_empty() {
        return Ok(by_prefix(&described, &identified));
    }
    let references = Vec::from_iter(identified.iter().map(|node| node.reference.clone()));
    let Some(answers) = unless_any_exists(gateway, &references).await? else { return Ok(Machines::Seen) };
    let gone = references.iter().zip(answers).filter(|(_, answer)| *answer == Answer::Gone);
    let gone = BTreeSet::from_iter(gone.map(|(node, _)| node.provider_id.clone()));
    if !gone.is_empty() {
        return Ok(Machines::Gone(Vec::from_iter(gone)));
    }
    // Some distributions give Nodes provider IDs of their own, such as rke2://NAME.
    let by_name = |node: NodeReference| NodeReference { provider_id: String::new(), ..node };
    let named = Vec::from_iter(references.into_iter().map(by_name));
    Ok(unless_any_exists(gateway, &named).await?.map_or(Machines::Seen, |_| Machines::Unnamed))
}

fn by_prefix(described: &DescribeResponse, nodes: &[&KnownNode]) -> Machines {
    let prefix = &described.provider_id_prefix;
    let starts_with = |node: &KnownNode, start: &str| {
        node.reference.provider_id.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start))
    };
    if nodes.iter().any(|node| starts_with(node, prefix)) {
        return Machines::Seen;
    }
    let scheme = prefix.split_inclusive(':').next().unwrap_or_default();
    let outside = Vec::from_iter(nodes.iter().filter(|node| starts_with(node, scheme)));
    let Some(first) = outside.first() else { return Machines::Unknown };
    // The labels that the instance service asks for are those that say where to find a machine.
    let says_where = |node: &KnownNode| node.label_keys.iter().any(|key| described.node_labels.contains(key));
    Machines::Outside {
        prefix: prefix.clone(),
        example: first.reference.provider_id.clone(),
        is_declared: outside.iter().all(|node| says_where(node)),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Exists,
    Gone,
    /// The name was not found, or the provider ID is not this cloud's.
    NotKnown,
}

/// `None` as soon as one exists. Otherwise any doubt is an error.
async fn unless_any_exists(gateway: &Channel, all: &[NodeReference]) -> Result<Option<Vec<Answer>>, Failure> {
    let (first, rest) = all.split_at(FIRST_SAMPLE.min(all.len()));
    let mut answers = Vec::new();
    for some in [first, rest] {
        answers.extend(look_up(gateway, some.iter()).await?);
        if answers.iter().any(|answer| matches!(answer, Ok(Answer::Exists))) {
            return Ok(None);
        }
    }
    answers.into_iter().collect::<Result<_, _>>().map(Some)
}

/// Without an instance service nothing shows that a machine has gone, so all count as existing.
async fn look_up<'a>(
    gateway: &Channel,
    machines: impl Iterator<Item = &'a NodeReference>,
) -> Result<Vec<Result<Answer, Failure>>, Failure> {
    let as_node = |machine: &NodeReference| instances::Node {
        name: machine.name.clone(),
        provider_id: machine.provider_id.clone(),
        ..instances::Node::default()
    };
    let nodes = Vec::from_iter(machines.map(as_node));
    let count = nodes.len();
    if count == 0 {
        return Ok(Vec::new());
    }
    Ok(match offered(gateway.instances().batch_get_state(BatchGetStateRequest { nodes }).await)? {
        Some(reply) => reply.results.into_iter().map(answer_of).collect(),
        None => vec![Ok(Answer::Exists); count],
    })
}

fn answer_of(result: StateResult) -> Result<Answer, Failure> {
    let state = result.state();
    match result.error.map(Failure::from) {
        None if state == State::Gone => Ok(Answer::Gone),
        None => Ok(Answer::Exists),
        Some(failure) if matches!(failure.code(), Code::NotFound | Code::InvalidArgument) => {
            Ok(Answer::NotKnown)
        }
        Some(failure) => Err(failure),
    }
}
