//! What was made for a Service that is gone.

use std::sync::Arc;

use cloudgate_openstack::config::Balancing;
use cloudgate_proto::{
    common::v1::Cluster,
    loadbalancer::v1::{Orphan, Service},
};
use cloudgate_runtime::Failure;

use super::{
    Plan, RequestNodes,
    effects::{self, Purpose},
    machines::Target,
    owned::{OwnedResources, members_of},
    removal, security,
    step::Step,
    world::{Planned, Query, World},
};
use crate::{
    Nodes,
    openstack::{
        features::Features,
        intent::Intent,
        model::{Balancer, FloatingIp, Group, Kind, Pool, Port},
        names::{Names, SERVICE_PREFIX, service_in_address, service_in_tag, service_of_group},
    },
};

const DOUBT: &str = "; it could be that of another cluster with this cluster's name";

pub struct Search {
    pub cluster: Cluster,
    pub project: String,
    pub config: Arc<Balancing>,
    pub features: Features,
    pub live: Vec<Intent>,
}

enum Leftover {
    /// A whole load balancer, or one Service's share of it.
    Share {
        balancer: Balancer,
        service: Box<Service>,
    },
    Address(FloatingIp),
    Group(Group),
}

impl Search {
    pub fn list(&self, world: &World) -> Planned<Vec<Orphan>> {
        let mut orphans = Vec::from_iter(self.find(world)?.into_iter().map(|(orphan, _)| orphan));
        orphans.sort_by(|one, other| one.resource.cmp(&other.resource));
        Ok(orphans)
    }

    /// `None` if `resource` is no orphan.
    pub fn deletion(&self, resource: &str, nodes: Option<&Nodes>, world: &World) -> Planned<Option<Plan>> {
        let is_it = |(orphan, _): &(Orphan, _)| orphan.resource.eq_ignore_ascii_case(resource);
        let Some((_, leftover)) = self.find(world)?.into_iter().find(is_it) else { return Ok(None) };
        let request_nodes = RequestNodes { nodes, is_whole: false };
        let unproven = |why: &str| {
            let message = format!("{resource} {why}, so it is kept{DOUBT}");
            Err(Failure::precondition("OwnerUnproven", message).into())
        };
        const LEADS_ELSEWHERE: &str = "leads to none of this cluster's nodes";
        const HAS_NO_MARK: &str = "has no mark, and the project holds another cluster of this name";
        let steps = match leftover {
            Leftover::Share { balancer, service } => {
                let mut gone = Intent::read(&self.cluster, &service, &self.config, self.features);
                let owned = OwnedResources::read(&gone, balancer, request_nodes, world)?;
                // Whether the address was to be kept is no longer known. It becomes an orphan of its own.
                gone.keeps_address = owned.sharers().is_empty();
                if !gone.names.is_marked(&owned.balancer.tags) {
                    let members = owned.members(world)?;
                    if !members.is_empty() && request_nodes.target(&members, world)? > Target::MaybeNode {
                        return unproven(LEADS_ELSEWHERE);
                    }
                }
                let plan = removal::leave(&gone, &owned, world)?;
                effects::check(&gone, Purpose::Delete, &plan, request_nodes, world)?;
                return Ok(Some(plan));
            }
            Leftover::Address(_) if !self.namesakes_balancers(world)?.is_empty() => {
                return unproven(HAS_NO_MARK);
            }
            Leftover::Address(floating) => vec![Step::delete(Kind::FloatingIp, &floating.id)],
            Leftover::Group(group) => {
                let is_unused = world.find::<Port>("security_groups", &group.id)?.is_empty();
                if is_unused && !self.namesakes_balancers(world)?.is_empty() {
                    return unproven(HAS_NO_MARK);
                }
                if !is_unused && !security::is_on_nodes(&group, request_nodes, world)? {
                    return unproven(LEADS_ELSEWHERE);
                }
                security::removal(&group, world)?
            }
        };
        Ok(Some(Plan { steps, ..Plan::default() }))
    }

    /// Those that another cluster with this cluster's name has made.
    fn namesakes_balancers(&self, world: &World) -> Planned<Vec<Balancer>> {
        let names = Names { cluster: self.cluster.clone(), ..Names::default() };
        let mut balancers = world.find::<Balancer>("project_id", &self.project)?;
        balancers.retain(|balancer| {
            names.foreign_mark(&balancer.tags).is_some()
                && service_in_tag(&balancer.name, &self.cluster.name).is_some()
        });
        Ok(balancers)
    }

    /// Whether a group opens the way for one of `theirs`, which are the load balancers of other clusters.
    fn serves_any(
        &self,
        group: &Group,
        service: &Service,
        theirs: &[Balancer],
        world: &World,
    ) -> Planned<bool> {
        let tag = Names::new(&self.cluster, service).balancer;
        for balancer in theirs.iter().filter(|balancer| balancer.tags.contains(&tag)) {
            let members = members_of(&world.find::<Pool>("loadbalancer_id", &balancer.id)?, world)?;
            let ports = world.find::<Port>("security_groups", &group.id)?;
            let mut fixed = ports.iter().flat_map(|port| &port.fixed_ips);
            if fixed.any(|fixed| members.iter().any(|member| member.address == fixed.ip_address)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn named(&self, (namespace, name): (&str, &str)) -> Option<&Intent> {
        self.live.iter().find(|live| live.names.namespace == namespace && live.names.name == name)
    }

    fn find(&self, world: &World) -> Planned<Vec<(Orphan, Leftover)>> {
        let kinds = [Kind::Balancer, Kind::FloatingIp, Kind::Group];
        world.need(kinds.map(|kind| Query::new(kind, "project_id", &self.project)))?;
        let cluster = &self.cluster.name;
        let balancers = world.find::<Balancer>("project_id", &self.project)?;
        let mut found =
            Vec::from_iter(balancers.iter().flat_map(|balancer| self.shares(balancer, &balancers)));
        for floating in world.find::<FloatingIp>("project_id", &self.project)? {
            let address = floating.floating_ip_address.parse().ok();
            let is_wanted = |live: &Intent| {
                live.asked_address == address
                    || live.publishes(&floating.floating_ip_address)
                    || live.recorded_address.as_ref() == Some(&floating.floating_ip_address)
            };
            if let Some((namespace, name)) = service_in_address(&floating.description, cluster)
                && floating.port_id.is_empty()
                && !self.live.iter().any(is_wanted)
            {
                let reason = format!(
                    "{} is unattached and its Service {namespace}/{name} is gone or has another address; it may have been kept on purpose",
                    floating.floating_ip_address
                );
                let resource = format!("floatingips/{}", floating.id);
                found.push((Orphan { resource, reason }, Leftover::Address(floating)));
            }
        }
        let theirs = self.namesakes_balancers(world)?;
        for group in world.find::<Group>("project_id", &self.project)? {
            if let Some(service) = service_of_group(&group.name, &group.description, cluster)
                && !self.live.iter().any(|live| live.names.uid.eq_ignore_ascii_case(&service.uid))
                && !self.serves_any(&group, &service, &theirs, world)?
            {
                let reason = format!("its Service {}/{} is gone{DOUBT}", service.namespace, service.name);
                let resource = format!("security-groups/{}", group.id);
                found.push((Orphan { resource, reason }, Leftover::Group(group)));
            }
        }
        Ok(found)
    }

    fn shares(&self, balancer: &Balancer, all: &[Balancer]) -> Vec<(Orphan, Leftover)> {
        let names = Names { cluster: self.cluster.clone(), ..Names::default() };
        if names.foreign_mark(&balancer.tags).is_some() {
            return Vec::new();
        }
        let in_cluster = |label| service_in_tag(label, &self.cluster.name);
        let mut services = Vec::from_iter(balancer.tags.iter().filter_map(|tag| in_cluster(tag)));
        let is_named = self.live.iter().any(|live| live.id.as_ref() == Some(&balancer.id));
        let is_tagged = balancer.tags.iter().any(|tag| tag.starts_with(SERVICE_PREFIX));
        services.extend(in_cluster(&balancer.name).filter(|_| !is_tagged && !is_named));
        // A Service that names another load balancer which exists has left this one behind.
        let has_moved = |live: &Intent| {
            all.iter().any(|other| other.id != balancer.id && live.id.as_ref() == Some(&other.id))
        };
        let doubt = if names.is_marked(&balancer.tags) { "" } else { DOUBT };
        let orphan = |(namespace, name): (&str, &str)| {
            let service = Service { namespace: namespace.into(), name: name.into(), ..Service::default() };
            let tag = Names::new(&self.cluster, &service).balancer;
            let is_whole = balancer.name == tag && services.len() == 1;
            let share = if is_whole { String::new() } else { format!("/tags/{tag}") };
            let orphan = Orphan {
                resource: format!("loadbalancers/{}{share}", balancer.id),
                reason: format!(
                    "its Service {namespace}/{name} is gone or uses another load balancer{doubt}"
                ),
            };
            (orphan, Leftover::Share { balancer: balancer.clone(), service: Box::new(service) })
        };
        services
            .iter()
            .copied()
            .filter(|service| self.named(*service).is_none_or(has_moved))
            .map(orphan)
            .collect()
    }
}
