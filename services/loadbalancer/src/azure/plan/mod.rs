//! Planning: pure functions from what is wanted and what was observed to the next steps.
//!
//! A Service is planned in phases, since a step may need an address that an earlier one allocates. The
//! executor runs a phase, observes, and plans again until no step is left.

mod additional;
pub mod addresses;
pub mod aftermath;
pub mod assignment;
pub mod choice;
mod claims;
pub mod clashes;
pub mod deleted_nodes;
mod directory;
mod entries;
mod first_read;
mod former_pools;
pub mod frontends;
pub mod gaps;
pub mod handover;
pub mod interfaces;
pub mod labels;
pub mod links;
mod name_marks;
mod node_claims;
pub mod node_rules;
pub mod notes;
pub mod orphans;
pub mod owned;
mod ownerless;
mod phases;
pub mod placement;
pub mod pools;
pub mod preview;
mod renamed;
pub mod retired;
pub mod security_rules;
mod served_ports;
pub mod strays;
pub mod suspects;
mod targets;
mod world;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_azure::{
    ResourceId,
    network::{Balancer, PublicAddress, Resource, Subnet},
};
use cloudgate_proto::common::v1 as api;
use cloudgate_runtime::Failure;
pub use first_read::FirstRead;
pub use owned::{guarded_port, has_unexplained_port, is_private};
pub use phases::{Next, after_refusal, current, next, origin, reserved_address, undo_hand_edits};
use tokio::time::Instant;
pub use world::{Needs, Neighbours, World};

use super::{
    intent::{
        Footprint, Hosts, Intent, Peer,
        addresses::Choice,
        annotations::{ADDRESS_GROUP, full_name},
        members::Members,
    },
    layout::{BalancerId, Kind, Layout},
    names::Prefix,
};

/// The longest edit takes about two dozen phases. Many more mean that something keeps undoing them.
pub const MAX_PHASES: u32 = 40;

/// The Services whose deletion has begun, and when it ended. Their rules and stale mentions as peers no longer count.
pub type DeletingServices = BTreeMap<Prefix, Option<Instant>>;

/// Everything that planning for one Service looks at.
pub struct PlanInput<'a> {
    pub layout: &'a Layout,
    pub intent: &'a Intent,
    /// The load balancer that the Service belongs on.
    pub balancer_id: BalancerId,
    pub members: Option<&'a Members>,
    pub deleting: &'a DeletingServices,
    pub needs: &'a Needs,
    pub world: &'a World,
    pub memory: &'a Memory,
}

/// What a request has learnt from its own earlier steps.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// `None` during that read.
    pub first_read: Option<FirstRead>,
    pub confirmed: BTreeSet<Shared>,
    /// The addresses that its frontends had before it wrote a load balancer.
    pub former_addresses: BTreeSet<IpAddr>,
    /// Whether ARM has said that the private address in its status now belongs to something else.
    pub published_is_taken: bool,
    /// Whether a frontend is to go, which is the only reason to read Private Link Services unasked.
    pub needs_links: bool,
    /// A pre-configured pool that turns out to be missing is filled by the request that makes it.
    pub made_pools: bool,
    /// Whether it has changed the Service's frontends or rules.
    pub has_moved: bool,
    pub deleted_addresses: BTreeSet<ResourceId>,
    /// What it has to read, though nothing points there any more.
    pub needs: Needs,
    /// How often the security group has not taken its notes. It goes on without them.
    pub refused_notes: u32,
    /// Whether ARM has refused to remove a former pool, which is then left for the next request.
    pub kept_former_pools: bool,
    /// Whether a write has found that another Service has taken what this one wants.
    pub has_clashed: bool,
    /// The load balancer that the Service is moving from.
    pub origin: Option<BalancerId>,
    /// Whether this is a preview, which cannot ask its caller about other Services.
    pub is_preview: bool,
    /// Whether an edit has failed half way, and the Service is being put back where it was.
    pub puts_back: bool,
    /// The security rules that named nodes when it closed theirs. A node may have joined one meanwhile.
    pub node_rules: BTreeSet<String>,
}

impl Memory {
    /// Takes note of a step that is about to be run.
    pub fn note(&mut self, layout: &Layout, step: &Step) {
        match step {
            Step::Note(notes) => {
                self.needs.addresses.extend(notes.groups().map(|group| layout.settings.addresses(group)));
                self.needs.named.extend(notes.addresses(&layout.settings));
            }
            Step::ReadByName(addresses) => self.needs.named.extend(addresses.iter().cloned()),
            Step::Place { former_addresses, new_pools, moves_it, .. } => {
                self.former_addresses.extend(former_addresses);
                self.made_pools |= new_pools;
                self.has_moved |= moves_it;
            }
            Step::Secure(security_rules::Edit::Service(edit)) => {
                let on_nodes = edit.claims.iter().filter(|claim| claim.are_nodes);
                self.node_rules.extend(on_nodes.flat_map(|claim| claim.seen.iter().flatten().cloned()));
            }
            Step::ReadLinks => self.needs_links = true,
            _ => {}
        }
    }
}

/// A resource that is written through a queue. Once its queue has confirmed a request, a `Failed` or
/// changing state seen later is some other request's concern.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shared {
    Balancer(BalancerId),
    Pool { id: pools::PoolId, joins: bool },
    Migration(pools::PoolId),
    Security,
}

impl Shared {
    pub fn of(fill: &Fill) -> Self {
        Self::Pool { id: fill.pool.clone(), joins: fill.joins }
    }
}

/// Takes the nodes that belong elsewhere out of a pool, and with `joins` adds its own.
#[derive(Clone, Debug)]
pub struct Fill {
    pub pool: pools::PoolId,
    pub hosts: Hosts,
    pub joins: bool,
    /// A deletion of the load balancer that was cut short may still be taking scale sets out of the pool.
    pub rechecks_scale_sets: bool,
    /// Whether traffic is about to be switched to the pool, so that every running node has to be in it first.
    pub is_required: bool,
}

#[derive(Debug)]
pub enum Step {
    PutAddress(PublicAddress),
    DeleteAddress(PublicAddress),
    Share(addresses::Share),
    Note(notes::Notes),
    /// Someone else's operation on a resource has to end first.
    Await(ResourceId),
    Place {
        balancer_id: BalancerId,
        placement: placement::Placement,
        /// The addresses that the Service has on that load balancer now.
        former_addresses: Vec<IpAddr>,
        new_pools: bool,
        /// False if the write is for probes or tags alone, or only makes sure of what is there.
        moves_it: bool,
    },
    Secure(security_rules::Edit),
    Fill(Fill),
    Migrate(pools::PoolId),
    /// Takes the machines out of `pools`, which `placement` then removes.
    RemovePools {
        balancer_id: BalancerId,
        pools: Vec<String>,
        placement: placement::Placement,
    },
    ReadLinks,
    /// Public addresses that the lists lack are to be read by name.
    ReadByName(Vec<ResourceId>),
    Link(BalancerId, links::LinkStep),
}

impl Step {
    /// Whether it takes about a second, and waits for no write to a load balancer or to the security group.
    pub fn is_quick(&self) -> bool {
        matches!(self, Self::PutAddress(_) | Self::Share(_) | Self::ReadLinks | Self::ReadByName(_))
    }

    /// Whether Azure may choose a private address for it.
    pub fn may_allocate_private_address(&self) -> bool {
        let Self::Place { placement, .. } = self else { return false };
        let mut sources = placement.desired_frontends.iter().map(|desired| &desired.frontend.source);
        sources.any(|source| matches!(source, frontends::Source::Private(private) if private.fixed.is_none()))
    }
}

#[derive(Debug, PartialEq)]
pub enum Write {
    Put { id: ResourceId, etag: Option<String>, json: String },
    Delete { id: ResourceId, etag: String },
}

impl Write {
    pub fn put<V>(resource: &Resource<V>) -> Self {
        Self::Put { id: resource.id.clone(), etag: resource.etag.clone(), json: resource.json().into() }
    }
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

/// The annotated subnet, or else the cluster's.
fn subnet_id(layout: &Layout, annotated: Option<&str>) -> Option<ResourceId> {
    let name = annotated.or(layout.settings.network.subnet.as_deref())?;
    Some(layout.settings.vnet.child("subnets", name))
}

/// Where a Private Link Service on one of the Service's frontends may be.
pub fn link_groups(layout: &Layout, intent: &Intent) -> BTreeSet<ResourceId> {
    [layout.settings.links(None), intent.own.links.clone()].into()
}

/// What must be read to plan for a Service. Its frontends in `world` may point to further groups.
pub fn needs(layout: &Layout, intent: &Intent, world: Option<&World>) -> Needs {
    let settings = &layout.settings;
    let own = &intent.own;
    let mut groups = vec![settings.network.resource_group.as_str(), &own.address_group];
    for (_, balancer) in world.and_then(|world| world.own_balancers(layout).ok()).into_iter().flatten() {
        let belongs = frontends::belongs_to(balancer, &own.prefix);
        let frontends = balancer.frontends.iter().filter(|frontend| belongs(frontend));
        groups
            .extend(frontends.filter_map(|frontend| Some(frontend.view.public_address.as_ref()?.id.group())));
    }
    let notes = world.map(|world| notes::Notes::of(world, &own.prefix));
    groups.extend(notes.iter().flat_map(notes::Notes::groups));
    let mut named = BTreeSet::from_iter(notes.iter().flat_map(|notes| notes.addresses(settings)));
    // The note goes once the Service has settled, and nothing leads to its group after that.
    let is_far = |group: &&str| !group.eq_ignore_ascii_case(&settings.network.resource_group);
    for group in notes.iter().flat_map(notes::Notes::groups).filter(is_far) {
        named.extend(
            targets::implied_names(layout, intent).iter().map(|name| settings.addresses(group).join(name)),
        );
    }
    let pinned = own.pins.values().filter_map(|pin| match pin {
        Choice::Named { name, .. } => Some(settings.addresses(&own.address_group).join(name)),
        _ => None,
    });
    named.extend(pinned);
    let link = intent.goal.as_ref().and_then(|goal| goal.link.as_ref());
    let internal = intent.goal.as_ref().filter(|_| own.kind == Kind::Internal);
    // The cluster's subnet shows which destinations of security rules may be machines.
    let of_nodes = (!own.floating || !own.additional.is_empty()).then_some(&None);
    let subnets =
        internal.map(|goal| &goal.subnet).into_iter().chain(link.map(|link| &link.subnet)).chain(of_nodes);
    let mut subnets =
        BTreeSet::from_iter(subnets.filter_map(|annotated| subnet_id(layout, annotated.as_deref())));
    subnets.extend(world.into_iter().flat_map(|world| additional::subnets_to_read(own, world)));
    subnets.extend(subnets_of_private_frontend(layout, own, world));
    Needs {
        addresses: groups.into_iter().map(|group| settings.addresses(group)).collect(),
        named,
        subnets,
        links: if link.is_some() || intent.goal.is_none() {
            link_groups(layout, intent)
        } else {
            links::where_one_may_be_left(layout, intent, world)
        },
    }
}

/// A subnet names the load balancers that have an address in it. Nothing else leads to an internal one that the
/// cloud config no longer has and ARM's list lacks.
fn subnets_of_private_frontend(layout: &Layout, own: &Footprint, world: Option<&World>) -> Vec<ResourceId> {
    if own.kind != Kind::Internal && !own.published.iter().any(is_private) {
        return Vec::new();
    }
    let mut subnets = Vec::from_iter(subnet_id(layout, own.subnet.as_deref()));
    let Some(world) = world else { return subnets };
    // `subnetName` may have changed since the frontend was made.
    let is_found = world.balancers.iter().flatten().any(|balancer| choice::is_on(balancer, &own.prefix));
    if !is_found && !own.published.is_empty() {
        let guarded = world.security.iter().flat_map(|group| group.subnets.iter());
        subnets.extend(guarded.map(|subnet| subnet.id.clone()));
    }
    subnets
}

impl<'a> PlanInput<'a> {
    fn live_peers(&self) -> impl Iterator<Item = &'a Peer> {
        self.intent.peers.iter().filter(|peer| !self.deleting.contains_key(&peer.footprint.prefix))
    }

    /// The subnet that the annotation `key` names, or else the cluster's.
    fn subnet(&self, annotated: Option<&str>, key: &str) -> Result<&'a Subnet, Failure> {
        let field = if annotated.is_some() { full_name(key) } else { "subnetName".into() };
        let problem =
            |text: String| Failure::precondition("SubnetNotFound", format!("{field}: {text}")).at(&field);
        let id = subnet_id(self.layout, annotated)
            .ok_or_else(|| problem("must be set in the cloud config".into()))?;
        let network = self.layout.settings.vnet.name();
        self.world
            .subnet(&id)?
            .ok_or_else(|| problem(format!("virtual network {network} has no subnet {}", id.name())))
    }

    /// Points the user to the annotation, if it names the group that could not be read.
    fn blame_group(&self, collection: &ResourceId, failure: Failure) -> Failure {
        let group = &self.intent.own.address_group;
        let settings = &self.layout.settings;
        if *collection != settings.addresses(group) || *group == settings.network.resource_group {
            return failure;
        }
        let field = full_name(ADDRESS_GROUP);
        let message = format!("{field}: correct or remove it if {group} is wrong: {failure}");
        Failure::from(api::Error { message, field, ..failure.into() })
    }

    /// Whether the Service has published an address, or has left it during this request.
    fn has_used(&self, address: IpAddr) -> bool {
        self.intent.own.published.contains(&address) || self.memory.former_addresses.contains(&address)
    }

    /// What to make of a resource group whose public IPs cannot be listed.
    ///
    /// An address of the Service is in the cluster's group, or a frontend or a note points to its group. A
    /// group that only the annotation names has never held one, so a typing error there blocks nothing.
    fn doubt_about(&self, collection: &ResourceId, failure: &Failure) -> Doubt {
        let own = &self.intent.own;
        let settings = &self.layout.settings;
        let has_frontend_there = |(_, balancer): (BalancerId, &Balancer)| {
            let belongs = frontends::belongs_to(balancer, &own.prefix);
            let frontends = balancer.frontends.iter().filter(|frontend| belongs(frontend));
            let mut addresses = frontends.filter_map(|frontend| frontend.view.public_address.as_ref());
            addresses.any(|address| address.id.is_within(collection))
        };
        if *collection == settings.addresses(&settings.network.resource_group)
            || self.world.own_balancers(self.layout).into_iter().flatten().any(has_frontend_there)
        {
            return Doubt::StopsAll;
        }
        let noted = notes::Notes::of(self.world, &own.prefix);
        let is_noted = noted.groups().any(|group| settings.addresses(group) == *collection);
        // Where the principal has no role, ARM does not say whether a group exists.
        let was_served = !own.published.is_empty() || !self.memory.former_addresses.is_empty();
        let is_mistyped = failure.detail().cloud_code == "ResourceGroupNotFound"
            || failure.code() == tonic::Code::PermissionDenied && was_served;
        if is_mistyped && !is_noted { Doubt::None } else { Doubt::StopsTheEnd }
    }
}

/// How much a list that could not be read holds up.
enum Doubt {
    None,
    /// Traffic can be served or stopped, but the Service's deletion cannot end.
    StopsTheEnd,
    StopsAll,
}
