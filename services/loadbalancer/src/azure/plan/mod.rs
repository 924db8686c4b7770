//! Planning: pure functions from what is wanted and what was observed to the next steps.
//!
//! A Service is planned in phases, since a step may need an address that an earlier one allocates. The
//! executor runs a phase, observes, and plans again until no step is left.

mod addresses;
mod entries;
pub mod frontends;
mod holdings;
pub mod interfaces;
pub mod node_rules;
pub mod orphans;
mod phases;
pub mod placement;
pub mod pools;
pub mod preview;
pub mod security_rules;
mod world;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_azure::{
    ResourceId,
    network::{Entry, Frontend, PublicAddress},
};
use cloudgate_proto::common::v1 as api;
use cloudgate_runtime::Failure;
pub use phases::{Next, current, next};
use tokio::time::Instant;
pub use world::{Needs, World};

use super::{
    intent::{
        Goal, Intent,
        annotations::{ADDRESS_GROUP, full_name},
        members::Members,
    },
    layout::{Kind, Layout},
    names::Prefix,
};

/// The Services whose deletion has begun, and when. Their rules and stale mentions as peers no longer count.
pub type Departed = BTreeMap<Prefix, Instant>;

/// Everything that planning for one Service looks at.
pub struct Situation<'a> {
    pub layout: &'a Layout,
    pub intent: &'a Intent,
    pub members: Option<&'a Members>,
    pub departed: &'a Departed,
    pub needs: &'a Needs,
    pub world: &'a World,
    pub memory: &'a Memory,
}

/// What a request has learnt from its own earlier steps.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub confirmed: BTreeSet<Shared>,
    /// The addresses that its frontends had before it wrote a load balancer.
    pub former_addresses: BTreeSet<IpAddr>,
    /// Whether ARM has said that the private address in its status now belongs to something else.
    pub published_is_taken: bool,
}

/// A resource that is written through a queue. Once its queue has confirmed a request, a `Failed` or
/// changing state seen later is some other request's concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shared {
    Balancer(Kind),
    Pool(Kind),
    Security,
}

#[derive(Debug)]
pub enum Step {
    PutAddress(PublicAddress),
    DeleteAddress(PublicAddress),
    /// Someone else's operation on an address has to end first.
    AwaitAddress(ResourceId),
    /// With the addresses that the Service has on that load balancer now.
    Place(Kind, placement::Placement, Vec<IpAddr>),
    Secure(security_rules::Edit),
    AddNodes(Kind),
}

#[derive(Debug, PartialEq)]
pub enum Write {
    Put { id: ResourceId, etag: Option<String>, json: String },
    Delete { id: ResourceId, etag: String },
}

/// What a batch of jobs for one shared resource comes to.
pub struct Draft<R> {
    pub write: Option<Write>,
    /// The resource as the write would leave it.
    pub after: R,
    /// The jobs that cannot be part of it, by their position in the batch.
    pub refused: Vec<(usize, Failure)>,
}

/// For what cannot happen unless cloudgate has a bug.
pub fn defect(cause: impl std::fmt::Display) -> Failure {
    Failure::new(tonic::Code::Internal, "Internal", cause.to_string())
}

/// The subnet of an internal Service.
fn subnet_of(layout: &Layout, goal: &Goal) -> Option<ResourceId> {
    let name = goal.subnet.as_ref().or(layout.settings.network.subnet.as_ref())?;
    Some(layout.settings.vnet.child("subnets", name))
}

/// What must be read to plan for a Service. Its frontends in `world` may point to further groups.
pub fn needs(layout: &Layout, intent: &Intent, world: Option<&World>) -> Needs {
    let (settings, own) = (&layout.settings, &intent.own);
    let mut groups = vec![settings.network.resource_group.as_str(), &own.address_group];
    if let Some(Ok(Some(balancer))) = world.map(|world| world.balancer(&layout.balancer(Kind::Public))) {
        let belongs = frontends::belongs_to(balancer, &own.prefix);
        let frontends = balancer.frontends.iter().filter(|frontend| belongs(frontend));
        groups
            .extend(frontends.filter_map(|frontend| Some(frontend.view.public_address.as_ref()?.id.group())));
    }
    let subnet =
        intent.goal.as_ref().filter(|_| own.kind == Kind::Internal).and_then(|goal| subnet_of(layout, goal));
    Needs {
        addresses: groups.into_iter().map(|group| settings.addresses(group)).collect(),
        subnets: subnet.into_iter().collect(),
    }
}

impl Situation<'_> {
    fn address_of(&self, frontend: &Entry<Frontend>) -> Option<IpAddr> {
        match &frontend.view.public_address {
            Some(public) => self.world.address(&public.id)?.address(),
            None => frontend.view.private_address,
        }
    }

    /// Points the user to the annotation, if it names the group that could not be read.
    fn blame_group(&self, collection: &ResourceId, failure: Failure) -> Failure {
        let (group, settings) = (&self.intent.own.address_group, &self.layout.settings);
        if *collection != settings.addresses(group) || *group == settings.network.resource_group {
            return failure;
        }
        let field = full_name(ADDRESS_GROUP);
        let message = format!("{field}: correct or remove it if {group} is wrong: {failure}");
        Failure::from(api::Error { message, field, ..failure.into() })
    }

    /// Whether the Service can do without `collection` if ARM says that its group does not exist.
    fn can_spare(&self, collection: &ResourceId) -> bool {
        let (own, settings) = (&self.intent.own, &self.layout.settings);
        let is_cluster_group = *collection == settings.addresses(&settings.network.resource_group);
        !is_cluster_group && (own.kind == Kind::Internal || own.published.is_empty())
    }
}
