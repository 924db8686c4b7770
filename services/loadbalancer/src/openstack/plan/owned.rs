//! Which parts of a load balancer are one Service's.

use std::collections::BTreeSet;

use cloudgate_runtime::Failure;

use super::{
    RequestNodes,
    step::Edit,
    world::{Planned, Query, World},
};
use crate::openstack::{
    intent::{Intent, Port},
    model::{Balancer, FloatingIp, Kind, Listener, Member, Pool, Status},
    names::{SERVICE_PREFIX, TRIAL, cut, tag_in_part},
};

/// A load balancer as one Service sees it.
#[derive(Default)]
pub struct OwnedResources {
    pub balancer: Balancer,
    pub is_owner: bool,
    /// The Service's tag, and the one that it had under another cluster name.
    pub tag: String,
    pub former_tag: Option<String>,
    pub ours: Vec<Listener>,
    pub others: Vec<Listener>,
    pub pools: Vec<Pool>,
}

/// Whether the Service's status, which a copy of its manifest lacks, stands for this load balancer's address.
pub fn is_published(intent: &Intent, balancer: &Balancer, world: &World) -> Planned<bool> {
    let Some(address) = intent.published_address() else { return Ok(false) };
    let floating = world.find::<FloatingIp>("port_id", &balancer.vip_port_id)?;
    Ok(address == balancer.vip_address || floating.iter().any(|one| one.floating_ip_address == address))
}

/// The tag of the Service that a listener is for. Its name still tells after somebody has edited its tags.
pub fn tag_of<'a>(listener: &'a Listener, balancer: &Balancer) -> Option<&'a str> {
    let mut tags = listener.tags.iter().map(String::as_str);
    let named = tag_in_part(&listener.name).filter(|tag| balancer.tags.iter().any(|held| held == tag));
    tags.find(|tag| tag.starts_with(SERVICE_PREFIX)).or(named)
}

/// The description still tells whose a load balancer is after somebody has replaced its name.
pub fn is_described_as_ours(intent: &Intent, balancer: &Balancer) -> bool {
    balancer.description == intent.names.balancer_description()
        && !balancer.name.starts_with(SERVICE_PREFIX)
        && intent.names.foreign_mark(&balancer.tags).is_none()
}

pub fn is_trial(listener: &Listener) -> bool {
    listener.name.split('_').next() == Some(TRIAL)
}

impl OwnedResources {
    pub fn read(
        intent: &Intent,
        balancer: Balancer,
        request_nodes: RequestNodes<'_>,
        world: &World,
    ) -> Planned<Box<Self>> {
        // A namesake under another cluster name is this very Service only if it has our address and nodes.
        // A guest from another cluster has the address too.
        let may_rename = intent.names.foreign_mark(&balancer.tags).is_none()
            && balancer.name != intent.names.balancer
            && !balancer.tags.contains(&intent.names.balancer)
            && is_published(intent, &balancer, world)?;
        let owned = Self::divide(intent, balancer, may_rename, world)?;
        if owned.former_tag.is_some()
            && !owned.members(world)?.iter().any(|one| request_nodes.node_of(one).is_some())
        {
            return Self::divide(intent, owned.balancer, false, world);
        }
        Ok(owned)
    }

    fn divide(intent: &Intent, balancer: Balancer, may_rename: bool, world: &World) -> Planned<Box<Self>> {
        let names = &intent.names;
        world.need(
            [Kind::Listener, Kind::Pool].map(|kind| Query::new(kind, "loadbalancer_id", &balancer.id)),
        )?;
        let listeners = world.find::<Listener>("loadbalancer_id", &balancer.id)?;
        let pools = world.find("loadbalancer_id", &balancer.id)?;
        let is_former = |label: &&String| may_rename && names.is_namesake(label);
        let former_tag = balancer.tags.iter().chain([&balancer.name]).find(is_former).cloned();
        let mut owned = Self { tag: names.balancer.clone(), former_tag, pools, ..Self::default() };
        owned.is_owner = owned.is_ours(&balancer.name)
            || balancer.name == names.legacy()
            || is_described_as_ours(intent, &balancer);
        let is_ours = |listener: &Listener| match tag_of(listener, &balancer) {
            Some(tag) => owned.is_ours(tag) || listener.tags.iter().any(|tag| owned.is_ours(tag)),
            None => owned.is_owner && listener.tags.is_empty() || owned.is_named_for_us(&listener.name),
        };
        let (ours, others) = listeners.into_iter().partition(is_ours);
        Ok(Box::new(Self { balancer, ours, others, ..owned }))
    }

    pub fn is_ours(&self, tag: &str) -> bool {
        tag == self.tag || self.former_tag.as_deref() == Some(tag)
    }

    /// For the name of a listener, pool or monitor, which may have been cut.
    pub fn is_named_for_us(&self, name: &str) -> bool {
        tag_in_part(name).is_some_and(|tag| {
            let stem = name.strip_suffix(tag).unwrap_or_default();
            self.is_ours(tag) || name == cut(format!("{stem}{}", self.tag))
        })
    }

    pub fn is_tagged(&self) -> bool {
        self.balancer.tags.iter().any(|tag| self.is_ours(tag))
    }

    /// The tags of the other Services that are on it.
    pub fn sharers(&self) -> BTreeSet<&str> {
        let listening = self.others.iter().filter_map(|listener| tag_of(listener, &self.balancer));
        let all = self.balancer.tags.iter().map(String::as_str).chain(listening);
        all.filter(|tag| tag.starts_with(SERVICE_PREFIX) && !self.is_ours(tag)).collect()
    }

    /// Ours, without those that only try out settings.
    pub fn listeners(&self) -> impl Iterator<Item = &Listener> {
        self.ours.iter().filter(|listener| !is_trial(listener))
    }

    pub fn listener_on(&self, port: &Port) -> Option<&Listener> {
        self.listeners().find(|listener| listener.socket() == port.socket())
    }

    /// Ours on ports that the Service no longer has.
    pub fn stale_listeners<'a>(&'a self, intent: &'a Intent) -> impl Iterator<Item = &'a Listener> {
        self.listeners().filter(|listener| intent.ports.iter().all(|port| port.socket() != listener.socket()))
    }

    pub fn pool_of(&self, listener: &Listener) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.id == listener.default_pool_id)
    }

    pub fn our_pools(&self) -> impl Iterator<Item = &Pool> {
        self.ours.iter().filter_map(|listener| self.pool_of(listener))
    }

    /// Pools with the Service's name that no listener uses: successors in the making, and what they replaced.
    pub fn spare_pools(&self) -> impl Iterator<Item = &Pool> {
        let is_used =
            |pool: &Pool| self.ours.iter().chain(&self.others).any(|one| one.default_pool_id == pool.id);
        self.pools.iter().filter(move |pool| self.is_named_for_us(&pool.name) && !is_used(pool))
    }

    /// The members of all our pools.
    pub fn members(&self, world: &World) -> Planned<Vec<Member>> {
        members_of(self.our_pools(), world)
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

    pub fn check_usable(&self) -> Planned {
        if self.balancer.provisioning_status != Status::Error {
            return Ok(());
        }
        let id = &self.balancer.id;
        let message = format!("load balancer {id} is in ERROR and takes no change; it may need a failover");
        Err(Failure::precondition("LoadBalancerInError", message).into())
    }
}

pub fn members_of<'a>(pools: impl IntoIterator<Item = &'a Pool>, world: &World) -> Planned<Vec<Member>> {
    let ids = Vec::from_iter(pools.into_iter().map(|pool| &pool.id));
    world.need(ids.iter().map(|id| Query::new(Kind::Member, "pool_id", id)))?;
    let each = ids.iter().map(|id| world.find("pool_id", id));
    Ok(each.collect::<Planned<Vec<_>>>()?.concat())
}
