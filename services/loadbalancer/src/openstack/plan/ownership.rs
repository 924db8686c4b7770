//! Finding a Service's load balancer, and telling which parts of it are the Service's.

use cloudgate_runtime::Failure;

use super::{
    Roster,
    step::Edit,
    world::{Planned, Query, World},
};
use crate::openstack::{
    intent::Intent,
    model::{Balancer, FloatingIp, Kind, Listener, Member, Pool, Status},
    names::{SERVICE_PREFIX, cut},
};

/// A load balancer as one Service sees it.
#[derive(Default)]
pub struct Holding {
    pub balancer: Balancer,
    pub is_owner: bool,
    /// The Service's tag, and the one that it had under another cluster name.
    pub tag: String,
    pub former_tag: Option<String>,
    pub ours: Vec<Listener>,
    pub others: Vec<Listener>,
    pub pools: Vec<Pool>,
}

pub enum Found {
    Held(Box<Holding>),
    /// It has the Service's name, but may be that of another cluster with this cluster's name.
    Unproven(Balancer),
    Nothing,
}

pub fn find(intent: &Intent, roster: Roster<'_>, world: &World) -> Planned<Found> {
    let names = &intent.names;
    if let Some(balancer) = world.get::<Balancer>(intent.id.as_deref().unwrap_or_default())? {
        if names.foreign_mark(&balancer.tags).is_some() && claims_name(intent, &balancer) {
            return Ok(Found::Unproven(balancer));
        }
        // A copy of another cluster's manifest has the annotation too.
        let holding = Holding::read(intent, balancer, roster, world)?;
        let is_claimed = claims_name(intent, &holding.balancer) || holding.is_tagged();
        if is_claimed && !holding.is_proven(intent, roster, world)? {
            return Ok(Found::Unproven(holding.balancer));
        }
        return Ok(Found::Held(holding));
    }
    let candidates = [names.balancer.clone(), names.legacy()];
    world.need(candidates.iter().map(|name| Query::new(Kind::Balancer, "name", name)))?;
    let mut found = Found::Nothing;
    for name in &candidates {
        for balancer in world.find::<Balancer>("name", name)? {
            if names.foreign_mark(&balancer.tags).is_some() {
                continue;
            }
            let holding = Holding::read(intent, balancer, roster, world)?;
            if *name != names.balancer || holding.is_proven(intent, roster, world)? {
                return Ok(Found::Held(holding));
            }
            found = Found::Unproven(holding.balancer);
        }
    }
    Ok(found)
}

fn claims_name(intent: &Intent, balancer: &Balancer) -> bool {
    balancer.name == intent.names.balancer
}

/// Whether the Service's status, which a copy of its manifest lacks, stands for this load balancer's address.
fn is_published(intent: &Intent, balancer: &Balancer, world: &World) -> Planned<bool> {
    if intent.published.is_empty() {
        return Ok(false);
    }
    let floating = world.find::<FloatingIp>("port_id", &balancer.vip_port_id)?;
    let is_its = |address: &String| {
        *address == balancer.vip_address || floating.iter().any(|one| one.floating_ip_address == *address)
    };
    Ok(intent.published.iter().any(|ingress| {
        if ingress.ip.is_empty() { intent.recorded_address.iter().any(is_its) } else { is_its(&ingress.ip) }
    }))
}

pub fn conflict(intent: &Intent, balancer: &Balancer) -> Failure {
    let Balancer { id, name, tags, .. } = balancer;
    let message = match intent.names.foreign_mark(tags) {
        Some(mark) => format!(
            "load balancer {id} belongs to another cluster of this name; to hand it over, remove its tag {mark}"
        ),
        None => format!(
            "nothing shows that load balancer {id}, called {name}, is this cluster's; if it is, give it the tag {}",
            intent.names.mark()
        ),
    };
    Failure::precondition("LoadBalancerConflict", message)
}

impl Holding {
    pub fn read(
        intent: &Intent,
        balancer: Balancer,
        roster: Roster<'_>,
        world: &World,
    ) -> Planned<Box<Self>> {
        // A namesake under another cluster name is this very Service only if it has our address and nodes.
        // A guest from another cluster has the address too.
        let may_rename = intent.names.foreign_mark(&balancer.tags).is_none()
            && !claims_name(intent, &balancer)
            && !balancer.tags.contains(&intent.names.balancer)
            && is_published(intent, &balancer, world)?;
        let holding = Self::divide(intent, balancer, may_rename, world)?;
        if holding.former_tag.is_some()
            && !holding.members(world)?.iter().any(|one| roster.node_of(one).is_some())
        {
            return Self::divide(intent, holding.balancer, false, world);
        }
        Ok(holding)
    }

    fn divide(intent: &Intent, balancer: Balancer, may_rename: bool, world: &World) -> Planned<Box<Self>> {
        let (names, id) = (&intent.names, &balancer.id);
        world.need([Kind::Listener, Kind::Pool].map(|kind| Query::new(kind, "loadbalancer_id", id)))?;
        let listeners = world.find::<Listener>("loadbalancer_id", id)?;
        let pools = world.find("loadbalancer_id", id)?;
        let is_former = |label: &&String| may_rename && names.is_namesake(label);
        let former_tag = balancer.tags.iter().chain([&balancer.name]).find(is_former).cloned();
        let mut holding = Self { tag: names.balancer.clone(), former_tag, pools, ..Self::default() };
        holding.is_owner = holding.is_ours(&balancer.name) || balancer.name == names.legacy();
        let is_ours = |listener: &Listener| match &listener.tags[..] {
            [] => holding.is_owner,
            tags => tags.iter().any(|tag| holding.is_ours(tag)),
        };
        let (ours, others) = listeners.into_iter().partition(is_ours);
        Ok(Box::new(Self { balancer, ours, others, ..holding }))
    }

    /// Stock marks nothing, but its load balancer has the Service's address or leads to our nodes.
    fn is_proven(&self, intent: &Intent, roster: Roster<'_>, world: &World) -> Planned<bool> {
        let is_unmarkable = !intent.features.tags && self.pools.is_empty();
        if intent.names.is_marked(&self.balancer.tags)
            || is_unmarkable
            || is_published(intent, &self.balancer, world)?
        {
            return Ok(true);
        }
        // A Service that names it may have lost its node ports and status to a change of type, or the load
        // balancer its address and members to a deletion that was cut short.
        let (is_named, members) = (intent.id.as_ref() == Some(&self.balancer.id), self.members(world)?);
        let has_lost_address = !intent.published.is_empty() && self.floating_ip(world)?.is_none();
        let leads_here = |member: &Member| {
            roster.node_of(member).is_some()
                && (is_named || intent.ports.iter().any(|port| port.node_port == member.protocol_port))
        };
        Ok(is_named && (members.is_empty() || has_lost_address) || members.iter().any(leads_here))
    }

    pub fn is_ours(&self, tag: &str) -> bool {
        tag == self.tag || self.former_tag.as_deref() == Some(tag)
    }

    pub fn is_tagged(&self) -> bool {
        self.balancer.tags.iter().any(|tag| self.is_ours(tag))
    }

    /// How many other Services have tagged it.
    pub fn sharers(&self) -> usize {
        self.balancer.tags.iter().filter(|tag| tag.starts_with(SERVICE_PREFIX) && !self.is_ours(tag)).count()
    }

    pub fn pool_of(&self, listener: &Listener) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.id == listener.default_pool_id)
    }

    pub fn our_pools(&self) -> impl Iterator<Item = &Pool> {
        self.ours.iter().filter_map(|listener| self.pool_of(listener))
    }

    /// The members of all our pools.
    pub fn members(&self, world: &World) -> Planned<Vec<Member>> {
        world.need(self.our_pools().map(|pool| Query::new(Kind::Member, "pool_id", &pool.id)))?;
        let each = self.our_pools().map(|pool| world.find("pool_id", &pool.id));
        Ok(each.collect::<Planned<Vec<_>>>()?.concat())
    }

    pub fn floating_ip(&self, world: &World) -> Planned<Option<FloatingIp>> {
        Ok(world.find("port_id", &self.balancer.vip_port_id)?.into_iter().next())
    }

    /// `tags` with the Service's in it, and without its former one.
    pub fn tagged(&self, tags: &[String]) -> Vec<String> {
        let mut tags =
            Vec::from_iter(tags.iter().filter(|tag| self.former_tag.as_ref() != Some(tag)).cloned());
        if !tags.contains(&self.tag) {
            tags.push(self.tag.clone());
        }
        tags
    }

    /// What any part may need: the name that goes with a new cluster name, and another try after a failure.
    pub fn upkeep(&self, name: &str, status: Status) -> Edit {
        let mut edit = Edit::default();
        if let Some(stem) = self.former_tag.as_deref().and_then(|former| name.strip_suffix(former)) {
            edit.set("name", name, cut(format!("{stem}{}", self.tag)));
        }
        if status == Status::Error {
            edit.retry(name);
        }
        edit
    }
}
