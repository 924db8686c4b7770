//! The steps that the cloud has refused, and that a request goes on without.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cloudgate_gce::{ApiError, ErrorClass, Link, Location, Verb};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;

use crate::gce::{
    hosts::Hosts,
    plan::{Plan, Step, firewalls},
    world::{World, items, text},
};

#[derive(Default)]
pub struct Excused {
    /// Firewall rules that an administrator must write, each with its command.
    /// The rest is planned as if that were done.
    by_hand: Vec<(Link, Warning)>,
    in_use: BTreeSet<Link>,
    /// Instances that may not join, each with the cloud's reason.
    kept_out: BTreeMap<Link, String>,
    refused_addresses: BTreeSet<String>,
}

fn is_for_admin(location: &Location, step: &Step, error: &ApiError) -> bool {
    // A login that fails has no code.
    let is_forbidden =
        error.class == ErrorClass::Denied && !error.code.is_empty() && error.code != "authError";
    is_forbidden && step.link.kind() == "firewalls" && location.is_shared_vpc()
}

/// The one instance for which the cloud has refused a whole call to add some.
fn culprit(location: &Location, step: &Step, error: &ApiError) -> Option<Link> {
    // These two only show that what was read is out of date.
    let is_stale = error.lacks_something() || error.code.to_ascii_lowercase().starts_with("member");
    if !matches!(step.verb, Verb::Call("addInstance" | "addInstances"))
        || error.class != ErrorClass::Rejected
        || is_stale
    {
        return None;
    }
    let named = Vec::from_iter(error.message.split('\'').filter_map(|quoted| location.link(quoted)));
    let joining = step.bodies.iter().flat_map(|body| items(&body["instances"]));
    joining
        .filter_map(|entry| location.link(text(&entry["instance"])))
        .find(|instance| named.contains(instance))
}

/// The lost address that the step asks for, if that is what the cloud objects to.
fn refused_address<'a>(step: &'a Step, error: &ApiError) -> Option<&'a str> {
    let ip = step.bodies.first()?["IPAddress"].as_str()?;
    let is_about_it = error.message.contains("IPAddress") || error.message.contains(ip);
    (step.asks_for_lost_address && error.class == ErrorClass::Rejected && is_about_it).then_some(ip)
}

impl Excused {
    /// Says whether the request can go on without the step.
    pub fn excuse(&mut self, location: &Location, step: &Step, error: &ApiError) -> bool {
        if is_for_admin(location, step, error) && !self.is_by_hand(&step.link) {
            self.by_hand.push((step.link.clone(), firewalls::by_hand(step)));
            return true;
        }
        if step.is_optional && error.is_in_use() {
            return self.in_use.insert(step.link.clone());
        }
        if let Some(ip) = refused_address(step, error) {
            return self.refused_addresses.insert(ip.into());
        }
        let culprit = culprit(location, step, error);
        culprit.is_some_and(|instance| self.kept_out.insert(instance, error.message.clone()).is_none())
    }

    fn is_by_hand(&self, link: &Link) -> bool {
        self.by_hand.iter().any(|(excused, _)| excused == link)
    }

    pub fn commands(&self) -> Vec<Warning> {
        self.by_hand.iter().map(|(_, command)| command.clone()).collect()
    }

    pub fn hosts(&self, mut hosts: Arc<Hosts>) -> Arc<Hosts> {
        for (instance, reason) in &self.kept_out {
            Arc::make_mut(&mut hosts).leave_out(instance, reason);
        }
        hosts
    }

    pub fn plan(
        &self,
        world: &mut World,
        planner: impl Fn(&World) -> Result<Plan, Failure>,
    ) -> Result<Plan, Failure> {
        world.refused_addresses.clone_from(&self.refused_addresses);
        let mut plan = planner(world)?;
        // A rule may have to be deleted, made, and then given its final ports.
        for _ in 0..3 * self.by_hand.len() {
            let assumed = Vec::from_iter(plan.steps.iter().filter(|step| self.is_by_hand(&step.link)));
            if assumed.is_empty() {
                break;
            }
            assumed.into_iter().for_each(|step| world.play(step));
            plan = planner(world)?;
        }
        plan.steps.retain(|step| !self.in_use.contains(&step.link));
        Ok(plan)
    }
}
