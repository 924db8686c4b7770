//! Several Services on one load balancer, and naming whoever has what a Service asks for.

use cloudgate_runtime::Failure;

use super::{
    Plan, PlanInput, RequestNodes,
    floating::AddressChange,
    owned::tag_of,
    step::{Edit, Step},
    world::{Planned, World},
};
use crate::openstack::{
    intent::annotations::{ID, full_name},
    model::{Balancer, Kind, Listener, Port},
    names::{PUBLIC_BY_DEFAULT_TAG, service_of},
};

/// `Service a/b and Service c/d`.
pub fn services<'a>(tags: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(tags.into_iter().filter_map(service_of).map(|name| format!("Service {name}")))
        .join(" and ")
}

/// Who is behind a Neutron port, in words.
pub fn user_of_port(id: &str, request_nodes: RequestNodes<'_>, world: &World) -> Planned<String> {
    if let Some(balancer) = world.find::<Balancer>("vip_port_id", id)?.first() {
        let users = [services(balancer.tags.iter().map(String::as_str)), services([balancer.name.as_str()])];
        return Ok(match users.into_iter().find(|users| !users.is_empty()) {
            Some(users) => format!("{users}, on load balancer {}", balancer.id),
            None => format!("load balancer {}", balancer.id),
        });
    }
    let node = world.get::<Port>(id)?.map(|port| request_nodes.owner_of(&port, world)).transpose()?.flatten();
    Ok(node.map_or_else(|| format!("port {id}"), |node| format!("node {}", node.name)))
}

impl PlanInput<'_> {
    /// Returns the clash, in words, if somebody else has one of the Service's ports.
    pub(super) fn claim_room(&self, plan: &mut Plan) -> Planned<Option<String>> {
        let Self { intent, owned, .. } = self;
        let id = &owned.balancer.id;
        let sharers = owned.sharers();
        let refuse = |why: String| Err(Failure::precondition("CannotShare", why).at(&full_name(ID)).into());
        if !owned.is_owner && !intent.features.tags {
            return refuse("sharing a load balancer needs the tags of Octavia 2.5".into());
        }
        if !owned.is_owner && intent.is_internal {
            return refuse(format!(
                "an internal Service cannot share load balancer {id}, which could expose it"
            ));
        }
        if !owned.is_owner && !owned.is_tagged() && owned.ours.is_empty() {
            let most = intent.config.max_shared as usize;
            if sharers.len() >= most {
                return refuse(format!(
                    "load balancer {id} has {}, and max-shared-lb is {most}",
                    services(sharers)
                ));
            }
            plan.claims.push((format!("the last place on load balancer {id}"), most - sharers.len()));
        }
        for port in intent.ports.iter().filter(|_| !self.is_new()) {
            let what = format!("{} port {} of load balancer {id}", port.transport, port.number);
            let Some(rival) = owned.others.iter().find(|listener| listener.socket() == port.socket()) else {
                plan.claims.push((what, 1));
                continue;
            };
            return Ok(Some(format!("{what} is taken by {}", self.user_of(rival))));
        }
        Ok(None)
    }

    fn user_of(&self, listener: &Listener) -> String {
        let balancer = &self.owned.balancer;
        let tag = tag_of(listener, balancer).or(listener.tags.is_empty().then_some(balancer.name.as_str()));
        match tag.and_then(service_of) {
            Some(service) => format!("Service {service}"),
            None => format!("listener {} {:?}", listener.id, listener.name),
        }
    }

    /// The tag goes on before any listener, since it stops the owner from deleting the load balancer.
    pub(super) fn label(&self, address: &AddressChange) -> Option<Step> {
        let owned = self.owned;
        let balancer = &owned.balancer;
        let mut edit = Edit::default();
        if owned.former_tag.as_ref() == Some(&balancer.name) {
            edit.set("name", balancer.name.as_str(), owned.tag.as_str());
        }
        if self.intent.features.tags {
            let mut tags = owned.tagged(&balancer.tags);
            match address.is_public_by_default {
                Some(true) if !tags.iter().any(|tag| tag == PUBLIC_BY_DEFAULT_TAG) => {
                    tags.push(PUBLIC_BY_DEFAULT_TAG.into());
                }
                Some(false) => tags.retain(|tag| tag != PUBLIC_BY_DEFAULT_TAG),
                _ => {}
            }
            edit.set("tags", balancer.tags.clone(), tags);
        }
        // A guest that is refused must not keep a place, nor a Service that stays public the tag of an internal one.
        let step = if owned.ours.is_empty() || address.detach.is_some() {
            edit.reversible_step(Kind::Balancer, &balancer.id)
        } else {
            edit.step(Kind::Balancer, &balancer.id)
        };
        step.map(Step::fresh)
    }
}
