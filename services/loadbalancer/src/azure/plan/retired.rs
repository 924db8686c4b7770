//! Services on a load balancer that the cloud config or the cluster's name no longer leads to.

use std::collections::BTreeSet;

use cloudgate_azure::network::Balancer;
use cloudgate_runtime::Failure;

use super::{PlanInput, World, choice, clashes, links};
use crate::{
    azure::{
        intent::Intent,
        layout::{Family, Layout, Retired},
        names::{self, IPV6_SUFFIX, Prefix},
    },
    guard::ADDRESS_WOULD_CHANGE,
};

/// The load balancers that the Service is to leave, if there are any. Names hold its UID, so they are proof.
///
/// Without this the Service would look new, and get a second address while the first stays open. It moves
/// with its address if the change is known to be meant, and is refused otherwise.
pub fn find(layout: &Layout, intent: &Intent, world: &World) -> Result<Option<Retired>, Failure> {
    let prefix = &intent.own.prefix;
    let is_known = |balancer: &Balancer| {
        layout
            .balancer_ids()
            .any(|balancer_id| balancer.shell.id.is_named(layout.balancer(balancer_id).name()))
    };
    let all = world.balancers.iter().flatten();
    let left =
        Vec::from_iter(all.filter(|balancer| {
            balancer.is_standard && !is_known(balancer) && choice::is_on(balancer, prefix)
        }));
    let Some(first) = left.first() else { return Ok(None) };

    let mut retired = Retired::default();
    let local_pools = Family::BOTH.map(|family| names::local_pool(&intent.own.name, family));
    for balancer in &left {
        let name = balancer.shell.id.name().to_lowercase();
        retired.pairs.insert(name.strip_suffix("-internal").unwrap_or(&name).into());
        let pools =
            prefix.entries(&balancer.rules).filter_map(|rule| rule.view.pool()).map(str::to_lowercase);
        for pool in pools.filter(|pool| !local_pools.contains(pool)) {
            let cluster = pool.trim_end_matches(&IPV6_SUFFIX.to_lowercase());
            retired.pools.extend(names::node_pools(cluster).map(|(_, pool)| pool.to_lowercase()));
        }
    }
    let current = Vec::from_iter(world.own_balancers(layout)?.map(|(_, balancer)| balancer));
    let is_dropped_entry = retired.pools.iter().all(|pool| layout.is_node_pool(pool))
        && (layout.settings.has_several_pairs() || !current.is_empty());
    if intent.goal.is_none() || intent.accepts_mismatch || is_dropped_entry {
        return Ok(Some(retired));
    }
    if current.iter().any(|balancer| choice::is_on(balancer, prefix)) {
        return Ok(None);
    }
    Err(refusal(first))
}

/// The Services that have yet to leave the retired load balancers.
pub fn remaining(input: &PlanInput<'_>) -> BTreeSet<Prefix> {
    let all = input.world.own_balancers(input.layout).into_iter().flatten();
    let retired = all.filter(|(balancer_id, _)| input.layout.is_retired(*balancer_id));
    retired.flat_map(|(_, balancer)| choice::served_by(balancer)).collect()
}

/// Refuses to move a Service while another is known to be unable to follow.
///
/// A network interface can be in the pools of one pair of load balancers only. So the machines stay with the old
/// pair until its last Service has gone, and those that have moved would get no traffic for good.
pub fn check_all_can_move(input: &PlanInput<'_>) -> Result<(), Failure> {
    let intent = input.intent;
    let settings = &input.layout.settings;
    // Only a controller can say who the others are.
    if !settings.pools_hold_interfaces || !intent.accepts_mismatch || !intent.peers_are_complete {
        return Ok(());
    }
    let mut others = remaining(input);
    if !others.remove(&intent.own.prefix) || input.memory.puts_back {
        return Ok(());
    }
    let has_link = |service: &Prefix| {
        let mut balancers = input.world.own_balancers(input.layout).into_iter().flatten();
        balancers.any(|(_, balancer)| {
            let mut frontends = service.entries(&balancer.rules).filter_map(|rule| rule.view.frontend());
            frontends.any(|frontend| links::on_frontend(input.world, balancer, frontend).is_some())
        })
    };
    for other in others.iter().filter(|other| !input.deleting.contains_key(other)) {
        let obstacle = match clashes::peer(input, other) {
            Some(peer) if peer.wants_link || has_link(other) => "has a Private Link Service".into(),
            Some(peer) => match peer.refusal(settings) {
                Some(refusal) => format!("is refused: {refusal}"),
                None => continue,
            },
            None if input.memory.is_preview => continue,
            None => "is still there".into(),
        };
        let holder = clashes::owner_of(input, other.as_str());
        let message =
            format!("no Service leaves the old load balancers until all can, and {holder} {obstacle}");
        return Err(Failure::precondition(clashes::MOVE_BLOCKED, message));
    }
    Ok(())
}

pub fn refusal(balancer: &Balancer) -> Failure {
    let id = &balancer.shell.id;
    let message = format!(
        "the Service is served on load balancer {} in resource group {}, which the cloud config and \
         --cluster-name no longer lead to; it stays there, with its address, until they are corrected",
        id.name(),
        id.group()
    );
    Failure::precondition(ADDRESS_WOULD_CHANGE, message)
}
