//! Services that exchange their addresses either all move, or all go back.
//!
//! Each keeps its [`Record`] until all of them are served at their new addresses. One that is refused cannot
//! go back while another is on its old address, so it deletes its trial rule. That tells the other to go back too.

use cloudgate_gce::Link;
use cloudgate_runtime::Failure;
use serde_json::Value;
use tonic::Code;

use super::{CloudView, address::refusal, rivals::SWAP_PENDING};
use crate::gce::{
    holders::reservation_of,
    intent::ADDRESS,
    names::{Names, Scheme},
    record::Record,
    rule::{ip_of, overlap, scheme_of},
};

/// Whether the old rule of `record` could not be put back beside `rule`.
fn is_in_the_way(cloud: CloudView<'_>, rule: &Value, record: &Record) -> bool {
    let is_shareable = || {
        let reserved = reservation_of(cloud.world, rule).and_then(|link| cloud.world.get(&link));
        scheme_of(rule) == Scheme::External
            || reserved.is_some_and(|it| it["purpose"] == "SHARED_LOADBALANCER_VIP")
    };
    ip_of(rule) == record.ip()
        && rule["network"] == record.rule["network"]
        && (overlap(rule, &record.rule) || !is_shareable())
}

fn names_of(cloud: CloudView<'_>, own: &Names, record: &Record) -> Names {
    own.renamed(&cloud.settings.location, record.owner())
}

/// In a shared VPC the firewall rule is an administrator's to write, and nobody waits for it.
fn has_arrived(cloud: CloudView<'_>, own: &Names, record: &Record) -> bool {
    let names = names_of(cloud, own, record);
    let Some(rule) = cloud.world.get(&names.rule) else { return false };
    let is_open = super::firewalls::is_open(cloud, &names.firewall, rule);
    record.asked.as_deref() == Some(ip_of(rule)) && (is_open || cloud.settings.location.is_shared_vpc())
}

/// The Service whose address this one has taken, the one whose address that asks for, and so on.
fn partners(cloud: CloudView<'_>, names: &Names) -> Vec<Record> {
    let mut chain = Vec::new();
    let Some(rule) = cloud.world.get(&names.rule) else { return chain };
    if !Record::of(cloud.world, names).is_some_and(|own| own.is_moving() && !own.is_of(rule)) {
        return chain;
    }
    let mut others = Vec::from_iter(Record::all(cloud.world).filter(|other| other.owner() != names.name));
    let mut next = others.iter().position(|other| is_in_the_way(cloud, rule, other));
    while let Some(index) = next {
        let partner = others.swap_remove(index);
        next =
            others.iter().position(|other| other.is_moving() && partner.asked.as_deref() == Some(other.ip()));
        chain.push(partner);
    }
    chain
}

fn pending(message: String) -> Failure {
    Failure::new(Code::Aborted, SWAP_PENDING, format!("{ADDRESS}: {message}")).at(ADDRESS)
}

/// Fails while a partner may still have to go back.
pub fn check_finished(cloud: CloudView<'_>, names: &Names) -> Result<(), Failure> {
    match partners(cloud, names).iter().find(|partner| !has_arrived(cloud, names, partner)) {
        Some(partner) => {
            Err(pending(format!("waiting for Service {} to get its new address", partner.service)))
        }
        None => Ok(()),
    }
}

/// Fails if the Service whose address this one has taken needs it back.
pub fn check_not_called_off(cloud: CloudView<'_>, names: &Names) -> Result<(), Failure> {
    let has_given_up = |partner: &Record| {
        !has_arrived(cloud, names, partner) && !cloud.world.has(&names_of(cloud, names, partner).trial_rule)
    };
    match partners(cloud, names).into_iter().next().filter(has_given_up) {
        Some(partner) => {
            let problem =
                format!("{} goes back to Service {}, whose edit has failed", partner.ip(), partner.service);
            Err(refusal("AddressInUse", problem))
        }
        None => Ok(()),
    }
}

/// Fails while a partner is on the address that the old rule of `record` needs.
pub fn check_vacated(cloud: CloudView<'_>, names: &Names, record: &Record) -> Result<(), Failure> {
    let is_there = |other: &Record| {
        let rule = cloud.world.get(&names_of(cloud, names, other).rule);
        other.owner() != names.name && rule.is_some_and(|rule| is_in_the_way(cloud, rule, record))
    };
    match Record::all(cloud.world).find(is_there) {
        Some(other) => {
            Err(pending(format!("waiting for Service {} to give {} back", other.service, record.ip())))
        }
        None => Ok(()),
    }
}

/// The forwarding rules that the other Services of a swap have by now.
pub fn partner_rules(cloud: CloudView<'_>, names: &Names) -> Vec<Link> {
    let rules = partners(cloud, names).into_iter().map(|record| names_of(cloud, names, &record).rule);
    rules.filter(|rule| cloud.world.has(rule)).collect()
}
