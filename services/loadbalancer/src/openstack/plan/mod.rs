//! From what a Service asks for and what the cloud holds to a list of writes. No I/O and no clock.
//!
//! Every plan leaves this module through `effects::check`, which puts it before the guard.

mod creation;
mod default_monitor;
mod effects;
mod floating;
mod hand_edits;
mod listeners;
mod machines;
mod members;
pub mod orphans;
mod owned;
mod ownership;
mod pools;
mod readiness;
mod record;
mod removal;
mod restore;
mod security;
mod sharing;
mod stages;
pub mod step;
mod swap;
#[cfg(test)]
mod tests;
pub mod world;

use cloudgate_proto::{common::v1::Warning, loadbalancer::v1::GetResponse};
use cloudgate_runtime::Failure;
use tonic::Code;

use self::{
    effects::Purpose,
    owned::{OwnedResources, is_published},
    ownership::Found,
    step::Step,
    world::{Planned, Query, World},
};
pub use self::{
    hand_edits::undo_hand_edits,
    members::RequestNodes,
    removal::delete,
    restore::restore,
    swap::{SWAP_PENDING, SWAP_RETRY, is_half_swapped},
};
use super::{
    intent::{
        Intent,
        annotations::{ID, full_name},
    },
    model::{Balancer, Group, Kind, Status, Subnet, is_uuid},
};
use crate::access::Access;

#[derive(Debug, Default)]
pub struct Plan {
    /// In order. Empty when the cloud matches.
    pub steps: Vec<Step>,
    /// The id of the load balancer that the first step writes to, if there is one.
    pub balancer: Option<String>,
    /// Whether Octavia is at work on it, so that the steps may be out of date.
    pub is_busy: bool,
    /// How the request ends once the steps have run.
    pub then_fails: Option<Failure>,
    /// The id of the load balancer that is to serve the Service, and its address.
    pub serving: String,
    pub address: String,
    /// Whether the Service's status holds another address.
    pub moves_address: bool,
    pub warnings: Vec<Warning>,
    /// Why the Service will not be served as it asks, even once the steps have run.
    pub unserved: Vec<Warning>,
    /// For a refused Service: who can reach it, if its new source ranges are in effect all the same.
    pub access: Option<Access>,
    /// What it would take that other Services may want too, and for how many there is room.
    pub claims: Vec<(String, usize)>,
}

impl Plan {
    fn on(owned: &OwnedResources) -> Self {
        let id = Some(owned.balancer.id.clone()).filter(|id| !id.is_empty());
        let is_busy = id.is_some() && owned.balancer.provisioning_status == Status::Pending;
        Self { balancer: id, is_busy, serving: owned.balancer.id.clone(), ..Self::default() }
    }

    /// Adds steps that may run only once a new reading shows that all before them have worked.
    fn then(&mut self, steps: impl IntoIterator<Item = Step>) {
        let mut steps = steps.into_iter();
        self.steps.extend(steps.next().map(Step::fresh));
        self.steps.extend(steps);
    }
}

/// What every part of a plan is made from. A load balancer that has yet to be made owns nothing yet.
struct PlanInput<'a> {
    intent: &'a Intent,
    world: &'a World,
    owned: &'a OwnedResources,
    request_nodes: RequestNodes<'a>,
    /// The subnet of new members.
    member_subnet: Option<String>,
    /// The one that is set, if it does not exist.
    missing_subnet: Option<&'a str>,
}

pub fn ensure(intent: &Intent, request_nodes: RequestNodes<'_>, world: &World) -> Planned<Plan> {
    intent.problem.clone().map_or(Ok(()), Err)?;
    let owned = match ownership::find(intent, request_nodes, world)? {
        Found::Held(owned) => owned,
        Found::Unproven(balancer) => return Err(ownership::conflict(intent, &balancer).into()),
        Found::Nothing => Box::new(OwnedResources { is_owner: true, ..OwnedResources::default() }),
    };
    // A Service on another's load balancer leaves it only once the annotation is clearly gone.
    if let Some(refusal) = intent.doubts.near_miss(ID)
        && let Some(other) = ownership::find_other(intent, &owned.balancer.id, request_nodes, world)?
        && is_published(intent, &other.balancer, world)?
    {
        return Err(refusal.into());
    }
    let mut plan = Plan::on(&owned);
    if let Some(id) = intent.id.as_ref().filter(|id| **id != owned.balancer.id) {
        let message = format!("{}: there is no load balancer {id}", full_name(ID));
        if intent.is_shared() || !floating::was_owner(intent, world)? {
            return Err(Failure::precondition("LoadBalancerNotFound", message).at(&full_name(ID)).into());
        }
        plan.warnings.push(Warning::new("LoadBalancerReplaced", message + ", so the Service gets its own"));
    }
    if has_failed_unused(intent, &owned, world)? {
        let message = format!(
            "load balancer {} went to ERROR before it served, so it was deleted and will be made again; \
             Octavia's logs say why",
            owned.balancer.id
        );
        plan.then_fails = Some(Failure::new(Code::Unavailable, "LoadBalancerFailed", message));
        plan.steps = removal::demolition(intent, &owned);
    } else {
        owned.check_usable()?;
        let monitors = owned.our_pools().map(|pool| Query::new(Kind::Monitor, "id", &pool.healthmonitor_id));
        let members = owned.our_pools().map(|pool| Query::new(Kind::Member, "pool_id", &pool.id));
        let address = Query::new(Kind::FloatingIp, "port_id", &owned.balancer.vip_port_id);
        world.need(monitors.chain(members).chain([address, security::group_query(intent)]))?;
        let input = PlanInput::new(intent, &owned, request_nodes, world)?;
        let unmonitored = input.withholds_default_monitor()?.then(|| intent.without_monitor());
        PlanInput { intent: unmonitored.as_ref().unwrap_or(intent), ..input }.fill(&mut plan)?;
    }
    effects::check(intent, Purpose::Serve, &plan, request_nodes, world)?;
    if plan.moves_address && plan.then_fails.is_none() {
        leave_former(intent, &mut plan, request_nodes, world)?;
    } else if plan.steps.is_empty() && !plan.is_busy {
        remove_duplicate(intent, &owned.balancer, &mut plan, request_nodes, world)?;
    }
    Ok(plan)
}

fn has_failed_unused(intent: &Intent, owned: &OwnedResources, world: &World) -> Planned<bool> {
    let balancer = &owned.balancer;
    let was_recorded = intent.id.as_ref().map_or(!intent.published.is_empty(), |id| *id == balancer.id);
    Ok(balancer.provisioning_status == Status::Error
        && !was_recorded
        && !is_published(intent, balancer, world)?
        && owned.sharers().is_empty()
        && owned.floating_ip(world)?.is_none())
}

/// A Service that moves to another load balancer leaves the old one once the new one serves.
fn leave_former(intent: &Intent, plan: &mut Plan, request_nodes: RequestNodes<'_>, world: &World) -> Planned {
    let Some(former) = ownership::find_other(intent, &plan.serving, request_nodes, world)? else {
        return Ok(());
    };
    // Octavia takes no write for it. It is reported as an orphan.
    if former.check_usable().is_err() && !former.sharers().is_empty() {
        return Ok(());
    }
    let mut leaving = Plan { serving: plan.serving.clone(), ..removal::leave(intent, &former, world)? };
    // The move can be taken back until the first of them has run.
    leaving.steps.iter_mut().skip(1).for_each(|step| step.is_cleanup = true);
    if plan.steps.is_empty() && !plan.is_busy && !leaving.steps.is_empty() {
        effects::check(intent, Purpose::Serve, &leaving, request_nodes, world)?;
        plan.balancer = leaving.balancer;
        plan.is_busy = leaving.is_busy;
    }
    plan.then(leaving.steps);
    Ok(())
}

/// Octavia's names are not unique. So two replicas at a failover, or a POST that is answered late, can each make one.
fn remove_duplicate(
    intent: &Intent,
    serving: &Balancer,
    plan: &mut Plan,
    request_nodes: RequestNodes<'_>,
    world: &World,
) -> Planned {
    // Until the Service records its choice, two replicas could each delete the other's.
    if intent.id.as_ref() != Some(&serving.id) || !is_published(intent, serving, world)? {
        return Ok(());
    }
    let Some(duplicate) = ownership::find_duplicate(intent, serving, request_nodes, world)? else {
        return Ok(());
    };
    let mut removal = Plan { serving: plan.serving.clone(), ..removal::leave(intent, &duplicate, world)? };
    effects::check(intent, Purpose::Serve, &removal, request_nodes, world)?;
    for step in &mut removal.steps {
        step.is_cleanup = true;
        // Its address was never published.
        step.change.changes_address = false;
        step.change.can_cut_traffic = false;
    }
    plan.balancer = removal.balancer;
    plan.then(removal.steps);
    Ok(())
}

/// The load balancer that carries the Service's traffic. After a refused edit of `load-balancer-id`, that is
/// not the one that the Service names.
fn serving(
    intent: &Intent,
    request_nodes: RequestNodes<'_>,
    world: &World,
) -> Planned<Option<Box<OwnedResources>>> {
    let named = match ownership::find(intent, request_nodes, world)? {
        Found::Held(owned) => Some(owned),
        _ => None,
    };
    let is_settled =
        |owned: &OwnedResources| !owned.ours.is_empty() && intent.id.as_ref() == Some(&owned.balancer.id);
    if intent.published.is_empty() || named.as_deref().is_some_and(is_settled) {
        return Ok(named);
    }
    let but = named.as_ref().map_or("", |owned| &owned.balancer.id);
    Ok(match ownership::find_other(intent, but, request_nodes, world)? {
        Some(other) if is_published(intent, &other.balancer, world)? => Some(other),
        _ => named,
    })
}

/// Brings the pools and the security group that exist in line with the nodes, and changes nothing else.
pub fn follow_nodes(intent: &Intent, request_nodes: RequestNodes<'_>, world: &World) -> Planned<Plan> {
    let Some(owned) = serving(intent, request_nodes, world)? else { return Ok(Plan::default()) };
    let input = PlanInput::new(intent, &owned, request_nodes, world)?;
    let mut plan = Plan::on(&owned);
    let group = intent.config.manage_security_groups.then(|| input.group()).transpose()?.flatten();
    if let Some(group) = &group {
        plan.steps.extend(input.attachment(group)?);
    }
    for port in &intent.ports {
        if let Some(pool) = owned.listener_on(port).and_then(|listener| owned.pool_of(listener)) {
            plan.steps.extend(input.follow_nodes(port, pool)?);
        }
    }
    if let Some(group) = &group {
        plan.steps.extend(input.detachment(group)?);
    }
    if plan.steps.is_empty() {
        return Ok(Plan::default());
    }
    owned.check_usable()?;
    effects::check(intent, Purpose::Serve, &plan, request_nodes, world)?;
    Ok(plan)
}

/// Reading harms nobody, so here the name is proof enough.
pub fn current(intent: &Intent, world: &World) -> Planned<GetResponse> {
    let owned = match ownership::find(intent, RequestNodes::default(), world)? {
        Found::Held(owned) => *owned,
        Found::Unproven(balancer) if intent.names.foreign_mark(&balancer.tags).is_none() => {
            OwnedResources { balancer: *balancer, ..OwnedResources::default() }
        }
        _ => {
            let exists = !world.find::<Group>("name", &intent.names.group())?.is_empty();
            return Ok(GetResponse { exists, ingress: Vec::new() });
        }
    };
    let floating = owned.floating_ip(world)?.map(|floating| floating.floating_ip_address);
    let address = Some(floating.unwrap_or(owned.balancer.vip_address)).filter(|address| !address.is_empty());
    Ok(GetResponse { exists: true, ingress: Vec::from_iter(address.map(|address| intent.ingress(&address))) })
}

impl<'a> PlanInput<'a> {
    fn new(
        intent: &'a Intent,
        owned: &'a OwnedResources,
        request_nodes: RequestNodes<'a>,
        world: &'a World,
    ) -> Planned<Self> {
        let networks = &intent.networks;
        let vip_subnet = Some(owned.balancer.vip_subnet_id.clone()).filter(|subnet| !subnet.is_empty());
        let in_use = owned.members(world)?.into_iter().find_map(|member| member.subnet_id);
        let mut named = networks.member_subnet.as_deref();
        let mut missing_subnet = None;
        if let Some(subnet) = named.filter(|named| in_use.as_deref().is_some_and(|in_use| in_use != *named)) {
            if !is_uuid(subnet) || world.get::<Subnet>(subnet)?.is_none() {
                missing_subnet = named.take();
            } else if networks.member_subnet == networks.subnet && networks.subnet != vip_subnet {
                // An edit of `subnet-id` cannot move the VIP, so it does not move the members away from it.
                named = None;
            }
        }
        let member_subnet = match named.map(Into::into).or(in_use) {
            None if networks.network.is_none() => request_nodes.subnet(intent, world)?,
            known => known,
        };
        Ok(Self {
            intent,
            world,
            owned,
            request_nodes,
            member_subnet: member_subnet.or(vip_subnet),
            missing_subnet,
        })
    }

    fn is_new(&self) -> bool {
        self.owned.balancer.id.is_empty()
    }
}
