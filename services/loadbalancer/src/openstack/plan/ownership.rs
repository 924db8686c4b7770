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
        return Holding::read(intent, balancer, world).map(Found::Held);
    }
    let candidates = [names.balancer.clone(), names.legacy()];
    world.need(candidates.iter().map(|name| Query::new(Kind::Balancer, "name", name)))?;
    let mut found = Found::Nothing;
    for name in &candidates {
        for balancer in world.find::<Balancer>("name", name)? {
            if names.foreign_mark(&balancer.tags).is_some() {
                continue;
            }
            let holding = Holding::read(intent, balancer, world)?;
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

pub fn conflict(intent: &Intent, balancer: &Balancer) -> Failure {
    let Balancer { id, name, tags, .. } = balancer;
    let message = match intent.names.foreign_mark(tags) {
        Some(mark) => format!(
            "load balancer {id} belongs to another cluster of this name; to hand it over, remove its tag {mark}"
        ),
        None => format!(
            "load balancer {id} is called {name}, but nothing shows that it is this cluster's; \
             if it is, put its id in the annotation loadbalancer.openstack.org/load-balancer-id"
        ),
    };
    Failure::precondition("LoadBalancerConflict", message)
}

impl Holding {
    fn read(intent: &Intent, balancer: Balancer, world: &World) -> Planned<Box<Self>> {
        let (names, id) = (&intent.names, &balancer.id);
        world.need([Kind::Listener, Kind::Pool].map(|kind| Query::new(kind, "loadbalancer_id", id)))?;
        let listeners = world.find::<Listener>("loadbalancer_id", id)?;
        let pools = world.find("loadbalancer_id", id)?;
        // Only a status shows that the namesake is this very Service, and not one in another cluster.
        let may_rename = !intent.published.is_empty()
            && names.foreign_mark(&balancer.tags).is_none()
            && !claims_name(intent, &balancer)
            && !balancer.tags.contains(&names.balancer);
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

    /// Stock marks nothing, but its load balancer has the Service's address or leads to its port on our nodes.
    fn is_proven(&self, intent: &Intent, roster: Roster<'_>, world: &World) -> Planned<bool> {
        let is_published = |address: &str| intent.published.iter().any(|ingress| ingress.ip == address);
        let is_unmarkable = !intent.features.tags && self.pools.is_empty();
        if intent.names.is_marked(&self.balancer.tags)
            || is_unmarkable
            || is_published(&self.balancer.vip_address)
        {
            return Ok(true);
        }
        if self.floating_ip(world)?.is_some_and(|floating| is_published(&floating.floating_ip_address)) {
            return Ok(true);
        }
        let nodes = roster.chosen(intent);
        let leads_here = |member: &Member| {
            let node = member.address.parse().ok().and_then(|address| nodes.get(&address));
            node.is_some_and(|node| member.name.contains(&node.name))
                && intent.ports.iter().any(|port| port.node_port == member.protocol_port)
        };
        Ok(self.members(world)?.iter().any(leads_here))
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
