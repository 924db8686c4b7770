//! One Service's load balancer, from whatever is there to what it asks for.

use cloudgate_gce::Link;
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{
    Plan, Scene, Step,
    address::Address,
    backends::{self, Backend},
    differences, firewalls, groups, merged, removal,
};
use crate::gce::{
    intent::Intent,
    names::{Names, Probe, Side, description},
    owner::{is_foreign, side_of_rule},
    settings::Settings,
    world::text,
};

/// kube-proxy answers there for the node as a whole.
const NODE_HEALTH_PORT: u16 = 10_256;
const MOST_LISTED_PORTS: usize = 5;
const PRIORITY: u32 = 1000;

/// An intent, and the resources that it comes to.
pub struct Wish<'a> {
    pub names: &'a Names,
    pub intent: &'a Intent,
    pub backend: Link,
    pub probe: Probe,
}

impl<'a> Wish<'a> {
    pub fn new(settings: &Settings, names: &'a Names, intent: &'a Intent) -> Self {
        let (site, side) = (&settings.site, intent.side);
        let backend = match side {
            Side::External => names.pool.clone(),
            Side::Internal if intent.shares_backend => {
                names.shared.backend(site, intent.protocol, intent.has_affinity)
            }
            Side::Internal => names.backend.clone(),
        };
        let probe =
            if intent.local.is_some() { names.probe(site, side) } else { names.shared.probe(site, side) };
        Self { names, intent, backend, probe }
    }

    pub fn probe_port(&self) -> u16 {
        self.intent.local.and_then(|port| port.try_into().ok()).unwrap_or(NODE_HEALTH_PORT)
    }

    /// The fields of the rule for which it is made again.
    fn rule(&self) -> Value {
        let Intent { protocol, ports, .. } = self.intent;
        if self.intent.side == Side::External {
            let range = format!("{}-{}", ports.first().unwrap_or(&0), ports.last().unwrap_or(&0));
            return json!({"IPProtocol": protocol, "portRange": range, "target": self.backend});
        }
        let takes_all = ports.len() > MOST_LISTED_PORTS;
        json!({
            "IPProtocol": protocol,
            "loadBalancingScheme": "INTERNAL",
            "ports": Vec::from_iter(ports.iter().filter(|_| !takes_all).map(u16::to_string)),
            "allPorts": takes_all,
            "allowGlobalAccess": self.intent.has_global_access,
            "backendService": self.backend,
        })
    }
}

/// `ip` is `None` until the rules for the Service's address may be written. Says whether all are as they should be.
fn open_ports(plan: &mut Plan, scene: Scene<'_>, wish: &Wish<'_>, ip: Option<&str>) -> Result<bool, Failure> {
    let (names, intent, world) = (wish.names, wish.intent, scene.world);
    let is_external = intent.side == Side::External;
    let denies = is_external && scene.settings.flags.denies;
    // At the same priority, a rule that denies wins.
    if !denies && plan.discard(world, &names.deny_firewall).is_some() {
        return Ok(false);
    }
    let priority = json!({"priority": is_external.then_some(PRIORITY - u32::from(denies))});
    let for_address =
        ip.map(|ip| json!({"description": names.firewall_description(ip), "destinationRanges": [ip]}));
    let probes = match (intent.side, intent.local) {
        (Side::Internal, _) => Some((json!({"description": "", "destinationRanges": []}), json!({}))),
        (Side::External, Some(_)) => ip.map(|ip| {
            (json!({"description": names.firewall_description(ip)}), json!({"destinationRanges": [ip]}))
        }),
        (Side::External, None) => {
            // Stock narrows the shared rule to the first Service's address. That stays until another needs it.
            let has_check = |pool: &Value| pool["healthChecks"][0] == wish.probe.check.as_str();
            let is_settled = world.has(&names.rule) && world.get(&wish.backend).is_some_and(has_check);
            let destinations = (!is_settled).then(|| json!([]));
            let description = json!({"kubernetes.io/cluster-id": names.shared.0}).to_string();
            Some((
                merged(json!({"description": description}), json!({"destinationRanges": destinations})),
                json!({}),
            ))
        }
    };
    let mut is_open = false;
    if let Some((wanted, also)) = probes {
        let access = json!({"allowed": firewalls::allowing("tcp", [wish.probe_port()]), "sourceRanges": scene.settings.probe_ranges()});
        is_open = firewalls::want(
            plan,
            scene,
            &wish.probe.firewall,
            merged(merged(wanted, access), priority.clone()),
            also,
        )?;
    }
    let Some(for_address) = for_address else { return Ok(false) };
    let access = json!({"allowed": firewalls::allowing(intent.protocol, intent.ports.clone()), "sourceRanges": intent.sources});
    is_open &= firewalls::want(
        plan,
        scene,
        &names.firewall,
        merged(merged(access, priority), for_address.clone()),
        json!({}),
    )?;
    if is_open && denies {
        let rest =
            json!({"denied": [{"IPProtocol": "all"}], "sourceRanges": ["0.0.0.0/0"], "priority": PRIORITY});
        return firewalls::want(plan, scene, &names.deny_firewall, merged(rest, for_address), json!({}));
    }
    Ok(is_open)
}

/// Removes what the Service has and no longer needs.
fn tidy(plan: &mut Plan, scene: Scene<'_>, wish: &Wish<'_>, address: &Address) {
    let (names, mut leftovers) = (wish.names, Plan::default());
    removal::unused(&mut leftovers, scene, names, Some(wish));
    // As in stock, one that the Service names is its user's, whatever it is called.
    let is_users = wish.intent.side == Side::External && wish.intent.address.is_some();
    if address.drop_stale(&mut leftovers, scene, wish) && !is_users && scene.world.has(&names.address) {
        leftovers.delete(&names.address).needs_at_rest = Some(names.rule.clone());
    }
    if wish.intent.is_adopted {
        let message =
            |link| format!("{link} is not needed, and stays until the Service is edited or deleted");
        plan.warn(leftovers.steps.iter().map(|step| Warning::new("LeftoverKept", message(&step.link))));
    } else {
        plan.frees.include(&leftovers.frees);
        plan.steps.append(&mut leftovers.steps);
    }
}

pub fn ensure(scene: Scene<'_>, wish: &Wish<'_>) -> Result<Plan, Failure> {
    let (names, world, mut plan) = (wish.names, scene.world, Plan::default());
    let rule = world.get(&names.rule);
    if rule.is_some_and(|rule| is_foreign(rule, names)) {
        let message = format!("forwarding rule {} leads to another controller's backend service", names.name);
        return Err(Failure::precondition("OwnedElsewhere", message));
    }
    // A Service that is to be internal must not stay public for as long as that cannot be made.
    if let Some(rule) =
        rule.filter(|rule| (side_of_rule(rule), wish.intent.side) == (Side::External, Side::Internal))
    {
        let change = &mut plan.delete(&names.rule).change;
        (change.details, change.can_cut_traffic, change.changes_address) =
            (differences(&wish.rule(), rule), true, true);
        plan.frees.sides.insert(Side::External);
        return Ok(plan);
    }
    // What else would be refused is refused before the first write.
    firewalls::tags(scene, &names.firewall)?;
    let address = Address::choose(scene, wish)?;
    plan.warn(firewalls::warning(scene));
    plan.warn(groups::warning(scene).filter(|_| wish.intent.side == Side::Internal));
    let keeps_address = |rule: &Value| address.ip.as_deref() == Some(text(&rule["IPAddress"]));
    // The old address stays open for as long as its rule does.
    let is_open =
        open_ports(&mut plan, scene, wish, address.ip.as_deref().filter(|_| rule.is_none_or(keeps_address)))?;
    let backend = backends::want(&mut plan, scene, wish);
    let wanted = merged(wish.rule(), json!({"subnetwork": address.place["subnetwork"]}));
    match rule.map(|rule| (rule, differences(&wanted, rule))) {
        Some((rule, differences))
            if differences.is_empty() && keeps_address(rule) && backend != Backend::Pinned =>
        {
            plan.address = text(&rule["IPAddress"]).into();
            if is_open && plan.steps.is_empty() {
                tidy(&mut plan, scene, wish, &address);
            }
        }
        Some((rule, differences)) => {
            if backend == Backend::Pinned && scene.hosts.serving.is_empty() && !scene.is_preview {
                return Err(Failure::precondition(
                    "NoNodes",
                    "the load balancer must be made again, and there is no node for it",
                ));
            }
            if address.secure(&mut plan, scene, wish) && backend != Backend::Pending {
                let Step { change, needs_at_rest, .. } = plan.delete(&names.rule);
                // A process that has died may have begun to release it.
                needs_at_rest.clone_from(&address.reservation);
                (change.details, change.can_cut_traffic, change.changes_address) =
                    (differences, true, !keeps_address(rule));
                plan.frees.sides.insert(side_of_rule(rule));
            }
        }
        None if backend == Backend::Pinned => {
            let message = format!(
                "{} must be made again, and somebody else's forwarding rule leads to it",
                wish.backend
            );
            return Err(Failure::precondition("BackendInUse", message));
        }
        None if backend == Backend::Ready && address.drop_stale(&mut plan, scene, wish) => {
            let network = (wish.intent.side == Side::Internal).then_some(&scene.settings.site.network);
            let rest = json!({"description": description(&names.service), "IPAddress": address.ip, "network": network});
            plan.insert(&names.rule, merged(merged(wish.rule(), rest), address.place.clone()));
            let is_kept = address.ip.as_ref().is_some_and(|ip| wish.intent.published.contains(ip));
            if let Some(step) = plan.steps.last_mut() {
                step.change.changes_address = !is_kept && !wish.intent.published.is_empty();
            }
        }
        None => {}
    }
    Ok(plan)
}
