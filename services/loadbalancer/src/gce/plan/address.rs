//! Which address a Service gets, and the reservations that keep it while its forwarding rule is made again.

use std::net::Ipv4Addr;

use cloudgate_gce::Link;
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use serde_json::{Value, json};
use tonic::Code;

use super::{
    CloudView, Plan, rivals,
    service::{Current, PlanInput, Wish},
};
use crate::{
    gce::{
        holders,
        intent::{ADDRESS, SUBNET, TIER},
        names::{Names, Scheme},
        record::Record,
        rule::{has_chosen_subnet, ip_of, place_of, scheme_of},
    },
    guard::Holder,
};

pub struct Address {
    /// `None` for any new one.
    pub ip: Option<String>,
    /// Whether it went with a rule that somebody deleted, so that anything may have taken it since.
    pub is_lost: bool,
    scheme: Scheme,
    /// The tier of an external one, or the subnetwork of an internal one.
    place: String,
}

pub fn refusal(reason: &str, problem: String) -> Failure {
    Failure::precondition(reason, format!("{ADDRESS}: {problem}")).at(ADDRESS)
}

/// As the fields of a rule or an address.
pub fn place_fields(scheme: Scheme, place: &str) -> Value {
    match scheme {
        Scheme::External => json!({"networkTier": place}),
        Scheme::Internal => json!({"subnetwork": place}),
    }
}

fn reservations<'a>(cloud: CloudView<'a>, scheme: Scheme, ip: &str) -> Vec<(Link, &'a Value)> {
    cloud.world.all("addresses").filter(|(_, it)| scheme_of(it) == scheme && ip_of(it) == ip).collect()
}

/// The subnetwork, unless nothing names one. The cloud config's is only for a Service that asks for a new address.
fn subnet(cloud: CloudView<'_>, wish: &Wish<'_>, rule: Option<&Value>) -> Option<String> {
    if let Some(name) = &wish.intent.subnet {
        return Some(cloud.settings.location.subnets().at(name).to_string());
    }
    let stays = |rule: &&Value| {
        !has_chosen_subnet(rule) && wish.intent.address.as_ref().is_none_or(|ip| ip == ip_of(rule))
    };
    let default = cloud.world.default_subnet.as_ref().map(Link::as_str);
    rule.filter(stays).map(place_of).or(default).map(Into::into)
}

/// The address in the status of an internal Service whose rule has gone. Unlike an external one, it can be
/// asked for without a reservation.
fn lost_address(input: PlanInput<'_>) -> Option<String> {
    let PlanInput { cloud, wish, current, .. } = input;
    let was_external = cloud.world.has(&current.old().pool);
    if wish.intent.scheme == Scheme::External || was_external || current.last_rule().is_some() {
        return None;
    }
    let may_be_free = |ip: &&String| {
        ip.parse::<Ipv4Addr>().is_ok()
            && !cloud.world.refused_addresses.contains(*ip)
            && rivals::is_free(input, ip)
    };
    wish.intent.published.iter().find(may_be_free).cloned()
}

impl Address {
    pub fn choose(cloud: CloudView<'_>, wish: &Wish<'_>, current: &Current<'_>) -> Result<Self, Failure> {
        let intent = wish.intent;
        let scheme = intent.scheme;
        let rule = current.last_rule().filter(|rule| scheme_of(rule) == scheme);
        let own = [wish.names].into_iter().chain(&current.predecessor).flat_map(Names::addresses);
        let held =
            Vec::from_iter(own.filter_map(|link| cloud.world.get(link)).filter(|it| scheme_of(it) == scheme));
        if held.iter().any(|held| held["status"] == "RESERVING") {
            return Err(Failure::new(Code::Aborted, "CloudConflict", "its address is still being reserved"));
        }
        let named = match scheme {
            Scheme::External => intent.tier.map(String::from),
            Scheme::Internal => subnet(cloud, wish, rule),
        };
        let asked = intent.address.as_ref().and_then(|ip| reservations(cloud, scheme, ip).pop());
        let known = asked.map(|(_, address)| address).or(rule).or(held.first().copied());
        let place = match named.or(known.map(|it| place_of(it).into())) {
            None if scheme == Scheme::External => "PREMIUM".into(),
            Some(place) if !place.is_empty() => place,
            _ => {
                let message = format!(
                    "the network is not in auto mode, so set subnetwork-name in the cloud config, or {SUBNET}"
                );
                return Err(Failure::precondition("NoSubnetwork", message));
            }
        };
        let mut address = Self { ip: intent.address.clone(), is_lost: false, scheme, place };
        if address.ip.is_some() {
            return Ok(address);
        }
        if let Some(rule) = rule.filter(|rule| address.fits(rule)) {
            address.ip = Some(ip_of(rule).into());
            return Ok(address);
        }
        // One that its user has reserved under another name is known only from the status once the rule is gone.
        let published = if rule.is_none() { &intent.published[..] } else { &[] };
        let input = PlanInput { cloud, wish, current, address: &address };
        let is_left = |ip: &&str| address.reservation(cloud, ip).is_some() && rivals::is_free(input, ip);
        let mut candidates = held.into_iter().map(ip_of).chain(published.iter().map(String::as_str));
        address.ip = candidates.find(is_left).map(Into::into);
        if address.ip.is_none() {
            address.ip = lost_address(PlanInput { cloud, wish, current, address: &address });
            address.is_lost = address.ip.is_some();
        }
        Ok(address)
    }

    /// Whether a rule or an address is on this side, and in this tier or subnetwork.
    pub fn fits(&self, resource: &Value) -> bool {
        scheme_of(resource) == self.scheme && place_of(resource) == self.place
    }

    pub fn is_of(&self, rule: &Value) -> bool {
        self.fits(rule) && self.ip.as_deref() == Some(ip_of(rule))
    }

    pub fn place_fields(&self) -> Value {
        place_fields(self.scheme, &self.place)
    }

    pub fn reservation<'a>(&self, cloud: CloudView<'a>, ip: &str) -> Option<(Link, &'a Value)> {
        reservations(cloud, self.scheme, ip).into_iter().find(|(_, address)| self.fits(address))
    }

    /// Refuses an address that the cloud is sure not to give.
    pub fn check(&self, cloud: CloudView<'_>, rule: Option<&Value>) -> Result<(), Failure> {
        let Some(ip) = &self.ip else { return Ok(()) };
        if self.reservation(cloud, ip).is_some() || rule.is_some_and(|rule| self.is_of(rule)) {
            return Ok(());
        }
        let reserved = reservations(cloud, self.scheme, ip).pop().map(|(_, address)| address);
        let elsewhere = rule.filter(|rule| scheme_of(rule) == self.scheme && ip_of(rule) == ip);
        match (self.scheme, elsewhere, reserved) {
            (Scheme::Internal, None, _) => Ok(()),
            (Scheme::Internal, Some(rule), _) => Err(refusal(
                "AddressUnusable",
                format!("{ip} is in {}; set {SUBNET} to match", place_of(rule)),
            )),
            (Scheme::External, Some(other), _) | (Scheme::External, _, Some(other)) => {
                let problem = format!("{ip} is of tier {}; set {TIER} to match", place_of(other));
                Err(refusal("AddressUnusable", problem))
            }
            (Scheme::External, None, None) => {
                let region = &cloud.settings.location.region;
                let problem = format!("{ip} is not reserved in {region}; reserve it, or leave the field out");
                Err(refusal("AddressNotFound", problem))
            }
        }
    }

    pub fn warning(&self, cloud: CloudView<'_>, wish: &Wish<'_>) -> Option<Warning> {
        let default = cloud.world.default_subnet.as_ref()?;
        if self.scheme == Scheme::External || wish.intent.subnet.is_some() || self.place == default.as_str() {
            return None;
        }
        let message = format!(
            "the address stays in {}, which is not the default; to move it, set {SUBNET} to {}",
            self.place,
            default.name()
        );
        Some(Warning::new("SubnetworkKept", message))
    }
}

/// Whether it is an internal address that its Service has left for one that it names. Whoever has it since
/// named it too, and needs no reservation.
pub fn is_handed_over(record: &Record, address: &Value) -> bool {
    scheme_of(address) == Scheme::Internal && record.is_moving() && record.ip() == ip_of(address)
}

/// Releases a reservation of the load balancers `own`, unless another has come to depend on it.
/// A rule that has the address keeps it. `rule` is the one that must, if any.
pub fn release(plan: &mut Plan, cloud: CloudView<'_>, link: &Link, own: &[&str], rule: Option<&Link>) {
    let Some(address) = cloud.world.get(link) else { return };
    let ip = ip_of(address);
    let (ours, theirs): (Vec<_>, Vec<_>) = Record::all(cloud.world).partition(|it| own.contains(&it.owner()));
    let user = holders::claims(cloud, own, ip).pop().map(|claim| claim.holder);
    let coming = theirs.into_iter().find(|record| record.asked.as_deref() == Some(ip));
    match user.or(coming.map(|record| Holder::Service(record.service))) {
        Some(other) if !ours.iter().any(|record| is_handed_over(record, address)) => {
            let message =
                format!("{link} stays reserved, since {other} uses {ip}; release it when nothing does");
            plan.warn([Warning::new("AddressKept", message)]);
        }
        // A rule that a dead process has begun to make may yet fail.
        _ => plan.delete(link).needs_at_rest.extend(rule.cloned()),
    }
}
