//! Which address a Service gets, and keeping it while its forwarding rule is made again.
//!
//! A rule's own address goes with the rule. So it is reserved under the Service's name before the rule is
//! deleted, and released once the new rule has it. A process that starts in between finds it there.

use cloudgate_gce::Link;
use cloudgate_runtime::Failure;
use serde_json::{Value, json};
use tonic::Code;

use super::{Plan, Scene, merged, service::Wish};
use crate::gce::{
    canonical::port_range,
    intent::{ADDRESS, SUBNET, TIER},
    names::{Side, description},
    owner::side_of_rule,
    world::{text, texts},
};

pub struct Address {
    /// `None` for any new one.
    pub ip: Option<String>,
    /// The tier of an external one, or the subnetwork of an internal one, as a rule or address has it.
    pub place: Value,
    /// What keeps it while no rule has it.
    pub reservation: Option<Link>,
}

fn refusal(reason: &str, problem: String) -> Failure {
    Failure::precondition(reason, format!("{ADDRESS}: {problem}")).at(ADDRESS)
}

fn side_of(resource: &Value) -> Side {
    if resource["addressType"] == "INTERNAL" { Side::Internal } else { side_of_rule(resource) }
}

fn ip_of(resource: &Value) -> &str {
    resource["address"].as_str().unwrap_or(text(&resource["IPAddress"]))
}

fn place_of(resource: &Value) -> &str {
    match side_of(resource) {
        Side::Internal => text(&resource["subnetwork"]),
        Side::External => resource["networkTier"].as_str().unwrap_or("PREMIUM"),
    }
}

/// The rule or machine that has the address, and would not share it.
fn rival(scene: Scene<'_>, wish: &Wish<'_>, ip: &str, reserved: Option<&Value>) -> Option<String> {
    let (first, last) = (wish.intent.ports.first()?, wish.intent.ports.last()?);
    let is_shareable = reserved
        .is_some_and(|it| wish.intent.side == Side::External || it["purpose"] == "SHARED_LOADBALANCER_VIP");
    let overlaps = |rule: &Value| match port_range(text(&rule["portRange"])) {
        Some((from, to)) => from <= *last && *first <= to,
        None if rule["allPorts"] == true => true,
        None => texts(&rule["ports"])
            .filter_map(|port| port.parse().ok())
            .any(|port| wish.intent.ports.contains(&port)),
    };
    let clashes = |(link, rule): &(Link, &Value)| {
        let is_near =
            side_of(rule) == Side::External || rule["network"] == scene.settings.site.network.as_str();
        *link != wish.names.rule
            && ip_of(rule) == ip
            && is_near
            && (!is_shareable || rule["IPProtocol"] == wish.intent.protocol && overlaps(rule))
    };
    let other = reserved
        .into_iter()
        .flat_map(|it| texts(&it["users"]))
        .find(|user| !user.contains("/forwardingRules/"));
    scene
        .world
        .all("forwardingRules")
        .find(clashes)
        .map(|(link, _)| link.to_string())
        .or(other.map(Into::into))
}

impl Address {
    pub fn choose(scene: Scene<'_>, wish: &Wish<'_>) -> Result<Self, Failure> {
        let (world, intent, site) = (scene.world, wish.intent, &scene.settings.site);
        let on_side = |link| world.get(link).filter(|resource| side_of(resource) == intent.side);
        let (rule, held) = (on_side(&wish.names.rule), on_side(&wish.names.address));
        if held.is_some_and(|held| held["status"] == "RESERVING") {
            return Err(Failure::new(Code::Aborted, "CloudConflict", "its address is still being reserved"));
        }
        let reservations = |ip: &str| {
            let all = world.all("addresses").map(|(_, address)| address);
            Vec::from_iter(all.filter(|address| side_of(address) == intent.side && ip_of(address) == ip))
        };
        let asked = intent.address.as_deref().map(reservations).unwrap_or_default();
        let default_subnet =
            intent.subnet.as_ref().map(|name| site.subnets().at(name)).or(world.default_subnet.clone());
        let place = match intent.side {
            Side::External => intent.tier,
            Side::Internal => default_subnet.as_ref().map(Link::as_str),
        };
        let place = match place.or(asked.first().copied().or(rule).or(held).map(place_of)) {
            None if intent.side == Side::External => "PREMIUM",
            Some(place) if !place.is_empty() => place,
            _ => {
                let message = format!(
                    "the network is not in auto mode, so set subnetwork-name in the cloud config, or {SUBNET}"
                );
                return Err(Failure::precondition("NoSubnetwork", message));
            }
        };
        let fits = |resource: &&Value| place_of(resource) == place;
        let reserved = |ip: &str| reservations(ip).into_iter().find(fits);
        let is_current = |ip: &str| rule.filter(fits).is_some_and(|rule| ip_of(rule) == ip);
        if let Some(ip) = &intent.address {
            let reservation = reserved(ip);
            if intent.side == Side::External && reservation.is_none() && !is_current(ip) {
                return Err(match asked.first() {
                    Some(other) => refusal(
                        "AddressUnusable",
                        format!("{ip} is of tier {}; set {TIER} to match", place_of(other)),
                    ),
                    None => refusal(
                        "AddressNotFound",
                        format!(
                            "{ip} is not reserved in {}; reserve it, or leave the field out",
                            site.region
                        ),
                    ),
                });
            }
            if let Some(rival) = rival(scene, wish, ip, reservation) {
                return Err(refusal("AddressInUse", format!("{ip} is in use by {rival}")));
            }
        }
        // One that its user has reserved under another name is known only from the status once the rule is gone.
        let is_left = |ip: &&str| {
            rule.is_none() && reserved(ip).is_some_and(|it| rival(scene, wish, ip, Some(it)).is_none())
        };
        let ip = (intent.address.as_deref())
            .or(rule.filter(fits).or(held.filter(fits)).map(ip_of))
            .or_else(|| intent.published.iter().map(String::as_str).find(is_left));
        let key = if intent.side == Side::Internal { "subnetwork" } else { "networkTier" };
        let reservation = ip.and_then(reserved).map(|it| site.regional("addresses").at(text(&it["name"])));
        Ok(Self { ip: ip.map(Into::into), place: json!({key: place}), reservation })
    }

    /// Releases a reservation that an abandoned change has left. Says whether there is none.
    pub fn drop_stale(&self, plan: &mut Plan, scene: Scene<'_>, wish: &Wish<'_>) -> bool {
        let is_stale = |held: &Value| self.reservation.is_none() || Some(ip_of(held)) != self.ip.as_deref();
        let has_stale = scene.world.get(&wish.names.address).is_some_and(is_stale);
        if has_stale {
            plan.delete(&wish.names.address);
        }
        !has_stale
    }

    /// Says whether the old rule may go. A new address is reserved too, which shows that it can be had.
    pub fn secure(&self, plan: &mut Plan, scene: Scene<'_>, wish: &Wish<'_>) -> bool {
        if self.drop_stale(plan, scene, wish) && self.reservation.is_none() {
            let kind = if wish.intent.side == Side::Internal { "INTERNAL" } else { "EXTERNAL" };
            let body = json!({"description": description(&wish.names.service), "addressType": kind, "address": self.ip});
            plan.insert(&wish.names.address, merged(body, self.place.clone()));
        }
        self.reservation.is_some()
    }
}
