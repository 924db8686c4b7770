//! From what a Service asks for and what the cloud holds to a list of writes. No I/O and no clock.

mod floating;
mod listeners;
mod members;
pub mod orphans;
mod ownership;
mod removal;
mod security;
pub mod step;
pub mod world;

use cloudgate_proto::{common::v1::Warning, loadbalancer::v1::GetResponse};
use cloudgate_runtime::Failure;
use serde_json::json;
use tonic::Code;

pub use self::{members::Roster, removal::delete};
use self::{
    ownership::{Found, Holding},
    step::{Edit, Step, compact},
    world::{Planned, Query, World},
};
use super::{
    intent::{
        Intent,
        annotations::{ID, full_name},
    },
    model::{Group, Kind, Member, Status},
};

#[derive(Debug, Default)]
pub struct Plan {
    /// In order. Empty when the cloud matches.
    pub steps: Vec<Step>,
    /// The id of the load balancer, if there is one.
    pub balancer: Option<String>,
    /// Whether Octavia is at work on it, so that the steps may be out of date.
    pub is_busy: bool,
    /// How the request ends once the steps have run.
    pub then_fails: Option<Failure>,
    pub address: String,
    pub warnings: Vec<Warning>,
    /// What it would take that other Services may want too, and for how many there is room.
    pub claims: Vec<(String, usize)>,
}

impl Plan {
    fn on(holding: &Holding) -> Self {
        let id = Some(holding.balancer.id.clone()).filter(|id| !id.is_empty());
        let is_busy = id.is_some() && holding.balancer.provisioning_status == Status::Pending;
        Self { balancer: id, is_busy, ..Self::default() }
    }
}

/// What every part of a plan is made from. A load balancer that has yet to be made is an empty holding.
struct Scene<'a> {
    intent: &'a Intent,
    world: &'a World,
    holding: &'a Holding,
    roster: Roster<'a>,
    member_subnet: Option<String>,
}

/// `is_shared` is whether other Services name the same load balancer.
pub fn ensure(intent: &Intent, roster: Roster<'_>, is_shared: bool, world: &World) -> Planned<Plan> {
    intent.problem.clone().map_or(Ok(()), Err)?;
    let holding = match ownership::find(intent, roster, world)? {
        Found::Held(holding) => holding,
        Found::Unproven(balancer) => return Err(ownership::conflict(intent, &balancer).into()),
        Found::Nothing => Box::new(Holding { is_owner: true, ..Holding::default() }),
    };
    let (balancer, mut plan) = (&holding.balancer, Plan::on(&holding));
    let lost = intent.id.as_ref().filter(|id| **id != balancer.id);
    if let Some(id) = lost {
        let message = format!("{}: there is no load balancer {id:.80}", full_name(ID));
        if is_shared || !floating::was_owner(intent, world)? {
            return Err(Failure::precondition("LoadBalancerNotFound", message).at(&full_name(ID)).into());
        }
        plan.warnings.push(Warning::new("LoadBalancerReplaced", message + ", so the Service gets its own"));
    }
    let is_unpublished = lost.is_some() || intent.id.is_none() && intent.published.is_empty();
    let has_failed = balancer.provisioning_status == Status::Error;
    if has_failed && is_unpublished && holding.sharers() == 0 && holding.floating_ip(world)?.is_none() {
        let message = format!(
            "load balancer {} went to ERROR before it served, so it was deleted and will be made again; \
             Octavia's logs say why",
            balancer.id
        );
        let then_fails = Some(Failure::new(Code::Unavailable, "LoadBalancerFailed", message));
        return Ok(Plan { steps: removal::demolition(intent, &holding), then_fails, ..plan });
    }
    holding.check_usable()?;
    let monitors = holding.our_pools().map(|pool| Query::new(Kind::Monitor, "id", &pool.healthmonitor_id));
    let members = holding.our_pools().map(|pool| Query::new(Kind::Member, "pool_id", &pool.id));
    let address = Query::new(Kind::FloatingIp, "port_id", &balancer.vip_port_id);
    world.need(
        monitors.chain(members).chain([address, Query::new(Kind::Group, "name", &intent.names.group())]),
    )?;
    Scene::new(intent, &holding, roster, world)?.fill(&mut plan)?;
    Ok(plan)
}

/// Brings the pools and the security group that exist in line with the nodes, and changes nothing else.
pub fn follow_nodes(intent: &Intent, roster: Roster<'_>, world: &World) -> Planned<Plan> {
    let Found::Held(holding) = ownership::find(intent, roster, world)? else { return Ok(Plan::default()) };
    let (scene, mut plan) = (Scene::new(intent, &holding, roster, world)?, Plan::on(&holding));
    let group = intent.config.manage_security_groups.then(|| scene.group()).transpose()?.flatten();
    plan.steps.extend(group.map(|group: Group| scene.attachment(&group)).transpose()?.flatten());
    for port in &intent.ports {
        let listener = holding.ours.iter().find(|listener| listeners::occupies(listener, port));
        if let Some(pool) = listener.and_then(|listener| holding.pool_of(listener)) {
            let members = scene.member_steps(port, Some(pool))?;
            // Octavia takes no member for a pool that has failed.
            let repair = holding.upkeep(&pool.name, pool.provisioning_status).step(Kind::Pool, &pool.id);
            let is_needed = !members.is_empty() && pool.provisioning_status == Status::Error;
            plan.steps.extend(repair.filter(|_| is_needed).into_iter().chain(members));
        }
    }
    if plan.steps.is_empty() {
        return Ok(Plan::default());
    }
    holding.check_usable()?;
    Ok(plan)
}

/// Reading harms nobody, so here the name is proof enough.
pub fn current(intent: &Intent, world: &World) -> Planned<GetResponse> {
    let holding = match ownership::find(intent, Roster::default(), world)? {
        Found::Held(holding) => *holding,
        Found::Unproven(balancer) if intent.names.foreign_mark(&balancer.tags).is_none() => {
            Holding { balancer, ..Holding::default() }
        }
        _ => {
            let exists = !world.find::<Group>("name", &intent.names.group())?.is_empty();
            return Ok(GetResponse { exists, ingress: Vec::new() });
        }
    };
    let floating = holding.floating_ip(world)?.map(|floating| floating.floating_ip_address);
    let address =
        Some(floating.unwrap_or(holding.balancer.vip_address)).filter(|address| !address.is_empty());
    Ok(GetResponse { exists: true, ingress: Vec::from_iter(address.map(|address| intent.ingress(&address))) })
}

impl Holding {
    fn check_usable(&self) -> Planned {
        if self.balancer.provisioning_status != Status::Error {
            return Ok(());
        }
        let id = &self.balancer.id;
        let message = format!("load balancer {id} is in ERROR and takes no change; it may need a failover");
        Err(Failure::precondition("LoadBalancerInError", message).into())
    }
}

impl<'a> Scene<'a> {
    fn new(intent: &'a Intent, holding: &'a Holding, roster: Roster<'a>, world: &'a World) -> Planned<Self> {
        let in_use = holding.members(world)?.into_iter().find_map(|member: Member| member.subnet_id);
        let member_subnet = match intent.site.member_subnet.clone().or(in_use) {
            None if intent.site.network.is_none() => roster.subnet(intent, world)?,
            known => known,
        };
        let own = Some(holding.balancer.vip_subnet_id.clone()).filter(|subnet| !subnet.is_empty());
        Ok(Self { intent, world, holding, roster, member_subnet: member_subnet.or(own) })
    }

    fn fill(&self, plan: &mut Plan) -> Planned {
        let (intent, is_new) = (self.intent, plan.balancer.is_none());
        self.check_room(plan)?;
        let (opens, closes) = self.security_steps()?;
        let (mut address, mut listeners) = (self.address_step(plan)?, Vec::new());
        if !is_new || intent.config.serial_api_calls {
            listeners = self.listener_steps()?;
        }
        let (mut first, mut last) = (if is_new { Some(self.creation()?) } else { self.label() }, None);
        // The load balancer's old name is what tells that its parts have yet to be renamed.
        if let Some(former) = &self.holding.former_tag {
            let message = format!("{former} is renamed to {}, after the cluster", intent.names.balancer);
            plan.warnings.push(Warning::new("LoadBalancerRename", message));
            last = first.take();
        }
        // A Service that turns internal leaves the internet before any port is added.
        let withdrawal = address.take_if(|_| intent.is_internal);
        let early = first.into_iter().chain(withdrawal).chain(opens);
        plan.steps = early.chain(listeners).chain(address).chain(closes).chain(last).collect();

        if let Some(asked) = intent
            .asked_address
            .filter(|asked| plan.address.parse().is_ok_and(|held: std::net::IpAddr| held != *asked))
        {
            let message =
                format!("spec.loadBalancerIP is {asked}, but the load balancer keeps {}", plan.address);
            plan.warnings.push(Warning::new("LoadBalancerIPIgnored", message));
        }
        if self.roster.nodes.is_some_and(|nodes| !nodes.items.is_empty())
            && self.roster.chosen(intent).is_empty()
        {
            let message =
                "no node matches the node selector and has an address of the Service's first IP family";
            plan.warnings.push(Warning::new("NoNodeSelected", message));
        }
        Ok(())
    }

    fn check_room(&self, plan: &mut Plan) -> Planned {
        let (intent, holding, id) = (self.intent, self.holding, &self.holding.balancer.id);
        let refuse = |why: String| Err(Failure::precondition("CannotShare", why).at(&full_name(ID)).into());
        if !holding.is_owner && !intent.features.tags {
            return refuse("sharing a load balancer needs the tags of Octavia 2.5".into());
        }
        if !holding.is_owner && intent.is_internal {
            return refuse(format!(
                "an internal Service cannot share load balancer {id}, which could expose it"
            ));
        }
        if !holding.is_owner && !holding.is_tagged() {
            let (most, sharers) = (intent.config.max_shared as usize, holding.sharers());
            if sharers >= most {
                return refuse(format!(
                    "load balancer {id} has {sharers} Services, and max-shared-lb is {most}"
                ));
            }
            plan.claims.push((format!("the last place on load balancer {id}"), most - sharers));
        }
        for port in intent.ports.iter().filter(|_| !id.is_empty()) {
            let what = format!("{} port {} of load balancer {id}", port.transport, port.number);
            if let Some(rival) = holding.others.iter().find(|listener| listeners::occupies(listener, port)) {
                let message = format!("{what} is taken by listener {} {:?}", rival.id, rival.name);
                return Err(Failure::precondition("PortInUse", message).into());
            }
            plan.claims.push((what, 1));
        }
        Ok(())
    }

    /// The tag goes on before any listener, since it stops the owner from deleting the load balancer.
    fn label(&self) -> Option<Step> {
        let (holding, balancer, mut edit) = (self.holding, &self.holding.balancer, Edit::default());
        if holding.former_tag.as_ref() == Some(&balancer.name) {
            edit.set("name", balancer.name.as_str(), holding.tag.as_str());
        }
        if self.intent.features.tags {
            edit.set("tags", balancer.tags.clone(), holding.tagged(&balancer.tags));
        }
        edit.step(Kind::Balancer, &balancer.id).map(Step::fresh)
    }

    fn creation(&self) -> Planned<Step> {
        let (intent, names, site) = (self.intent, &self.intent.names, &self.intent.site);
        let mut body = json!({"name": names.balancer, "description": names.balancer_description(),
            "provider": intent.config.provider, "flavor_id": intent.flavor, "availability_zone": intent.zone,
            "tags": intent.features.tags.then(|| [names.balancer.clone(), names.mark()]),
            "vip_address": intent.asked_address.filter(|_| intent.is_internal || intent.is_ipv6),
            "listeners": (!intent.config.serial_api_calls).then(|| self.tree()).transpose()?});
        match (&site.port, &site.network, &site.subnet) {
            (Some(port), ..) => body["vip_port_id"] = json!(port),
            (None, None, None) => {
                let message =
                    "no node shows which subnet to use: set subnet-id in the config or as an annotation";
                let unknown = || Failure::precondition("SubnetUnknown", message);
                body["vip_subnet_id"] = self.roster.subnet(intent, self.world)?.ok_or_else(unknown)?.into();
            }
            (None, network, subnet) => {
                (body["vip_network_id"], body["vip_subnet_id"]) = (json!(network), json!(subnet))
            }
        }
        let ports = intent
            .ports
            .iter()
            .map(|port| format!("port: (none) -> {} {}", port.listener_protocol, port.number));
        let mut step = Step::create(Kind::Balancer, &names.balancer, compact(body)).with(ports);
        step.change.changes_address =
            intent.is_internal && intent.asked_address.is_none() && !intent.published.is_empty();
        Ok(step)
    }
}
