//! The pools of a former cluster name, on a load balancer that keeps its own name.
//!
//! Only a Service's rules show which pool was the cluster's, and only while the rename is accepted. The last rule
//! may leave later, and the pool can go only after that. So the names are first written to the load balancer's tags.
//! A former pool that stayed would keep the load balancer from being deleted, and make the old name look right.

use std::collections::{BTreeMap, BTreeSet};

use cloudgate_azure::network::Balancer;
use cloudgate_runtime::Failure;
use serde_json::json;

use super::{
    PlanInput, Step, defect,
    placement::{Placement, Scope},
};
use crate::azure::{
    layout::{BalancerId, Family, Layout},
    names::{self, IPV6_SUFFIX, Prefix, RENAME_TAG},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    /// Adds these cluster names to the tag, and makes the new pools, so that nodes can join them first.
    Record(BTreeSet<String>),
    Remove(Vec<String>),
    /// Removes the tag, once no load balancer has a former pool. Until then the cluster may return to its old name.
    Forget,
}

impl Edit {
    pub fn apply(&self, layout: &Layout, balancer: &mut Balancer) -> Result<(), Failure> {
        match self {
            Self::Record(clusters) => {
                let all = Vec::from_iter(recorded(balancer).union(clusters).cloned());
                balancer.shell.tags.set(RENAME_TAG, &all.join(","));
                for (family, _) in with_families(layout, balancer) {
                    let name = layout.pool(family);
                    if balancer.pools.named(&name).is_none() {
                        balancer.pools.put(&json!({"name": name, "properties": {}})).map_err(defect)?;
                    }
                }
            }
            Self::Remove(pools) => {
                let mut doomed = unused(layout, balancer);
                doomed.retain(|pool| pools.contains(pool));
                balancer.pools.remove_if(|pool| doomed.contains(&pool.name));
            }
            Self::Forget if on(layout, balancer).is_empty() => balancer.shell.tags.remove(RENAME_TAG),
            Self::Forget => {}
        }
        Ok(())
    }

    pub fn placement(self, input: &PlanInput<'_>) -> Placement {
        Placement { scope: Scope::FormerPools(self), ..Placement::leaving(&input.intent.own.prefix) }
    }
}

/// The cluster names in the tag. The present one is among them, so that a return to the old one leaves nothing either.
fn recorded(balancer: &Balancer) -> BTreeSet<String> {
    let names = balancer.shell.tags.get(RENAME_TAG).into_iter().flat_map(|list| list.split(','));
    names.map(str::to_lowercase).collect()
}

/// The former names in the tag. Another cluster on the same load balancer has none.
pub fn on_record(layout: &Layout, balancer: &Balancer) -> BTreeSet<String> {
    let mut clusters = recorded(balancer);
    if clusters.remove(&layout.cluster.to_lowercase()) { clusters } else { BTreeSet::new() }
}

fn with_families(layout: &Layout, balancer: &Balancer) -> Vec<(Family, String)> {
    let possible = on_record(layout, balancer).into_iter().flat_map(|cluster| names::node_pools(&cluster));
    let present =
        possible.filter_map(|(family, pool)| Some((family, balancer.pools.named(&pool)?.name.clone())));
    present.filter(|(_, pool)| !layout.is_node_pool(pool)).collect()
}

/// The former pools of a load balancer.
pub fn on(layout: &Layout, balancer: &Balancer) -> Vec<String> {
    with_families(layout, balancer).into_iter().map(|(_, pool)| pool).collect()
}

fn unused(layout: &Layout, balancer: &Balancer) -> Vec<String> {
    let mut pools = on(layout, balancer);
    pools.retain(|pool| !balancer.all_rules().any(|rule| rule.view.sends_to(pool)));
    pools
}

/// The load balancers whose pools cloudgate makes and removes.
fn managed<'a>(input: &PlanInput<'a>) -> Result<Vec<(BalancerId, &'a Balancer)>, Failure> {
    let layout = input.layout;
    let is_managed = |(balancer_id, balancer): &(BalancerId, &Balancer)| {
        balancer.is_standard
            && !layout.is_retired(*balancer_id)
            && !layout.settings.is_preconfigured(balancer_id.kind)
    };
    Ok(input.world.own_balancers(layout)?.filter(is_managed).collect())
}

/// Records an accepted rename on every load balancer, since the Services of some may be refused until it is over.
pub fn record(input: &PlanInput<'_>) -> Result<Vec<Step>, Failure> {
    let layout = input.layout;
    let is_under_way =
        || Ok::<_, Failure>(managed(input)?.iter().any(|(_, one)| !on(layout, one).is_empty()));
    if !input.intent.accepts_mismatch && !is_under_way()? {
        return Ok(Vec::new());
    }
    let present = layout.cluster.to_lowercase();
    // If the nodes' pool was there before, the name has not changed. A rule was pointed at a user's pool by hand.
    let mut renamed = managed(input)?;
    renamed.retain(|(_, balancer)| {
        recorded(balancer).contains(&present)
            || !balancer.pools.iter().any(|pool| layout.is_node_pool(&pool.name))
    });
    let former = former_name(input, &renamed);

    let mut steps = Vec::new();
    for (balancer_id, balancer) in renamed {
        let has_pool = |cluster: &String| {
            names::node_pools(cluster).iter().any(|(_, pool)| balancer.pools.named(pool).is_some())
        };
        let mut wanted = BTreeSet::from_iter(former.clone().filter(has_pool));
        wanted.insert(present.clone());
        // After a return to the old name, its pool may have been removed already.
        let lacks_pool = with_families(layout, balancer)
            .iter()
            .any(|(family, _)| balancer.pools.named(&layout.pool(*family)).is_none());
        if lacks_pool || !wanted.is_subset(&recorded(balancer)) {
            steps.push(Step::Place {
                balancer_id,
                placement: Edit::Record(wanted).placement(input),
                former_addresses: Vec::new(),
                new_pools: false,
                moves_it: false,
            });
        }
    }
    Ok(steps)
}

/// The cluster name that the Service's rules were written under. Any one Service may have been pointed at a user's
/// pool by hand, so no other name may have as many Services.
fn former_name(input: &PlanInput<'_>, balancers: &[(BalancerId, &Balancer)]) -> Option<String> {
    let layout = input.layout;
    let own = &input.intent.own;
    let local_pools = Family::BOTH.map(|family| names::local_pool(&own.name, family));
    let mut users = BTreeMap::<String, BTreeSet<Prefix>>::new();
    for (_, balancer) in balancers {
        for rule in balancer.rules.iter() {
            let pool = rule.view.pool().and_then(|pool| balancer.pools.named(pool));
            let Some((pool, service)) = pool.zip(Prefix::of_name(&rule.name)) else { continue };
            // In exactly this case, since a cluster's own name may end in -ipv6.
            let cluster = pool.name.strip_suffix(IPV6_SUFFIX).unwrap_or(&pool.name);
            if !local_pools.contains(&pool.name.to_lowercase()) {
                users.entry(cluster.to_lowercase()).or_default().insert(service);
            }
        }
    }
    let (name, services) = users.iter().find(|(_, services)| services.contains(&own.prefix))?;
    // With several load balancers, a Service may rightly have a pool to itself.
    let is_own_pool = |others: &BTreeSet<Prefix>| layout.settings.has_several_pairs() && others.len() == 1;
    let is_rival = |(other, others): (&String, &BTreeSet<Prefix>)| {
        other != name && others.len() >= services.len() && !is_own_pool(others)
    };
    // Once the others have moved, they no longer count against a name. But theirs is on record by then.
    let on_record =
        BTreeSet::from_iter(balancers.iter().flat_map(|(_, balancer)| on_record(layout, balancer)));
    let mut former_names = users.iter().filter(|(other, _)| !layout.is_node_pool(other));
    let is_proven = if on_record.is_empty() { !former_names.any(is_rival) } else { on_record.contains(name) };
    is_proven.then(|| name.clone())
}

/// Whether a rule of the Service still sends to a former pool.
pub fn are_in_use(input: &PlanInput<'_>) -> Result<bool, Failure> {
    Ok(managed(input)?.into_iter().any(|(_, balancer)| {
        let former = on(input.layout, balancer);
        let mut rules = input.intent.own.prefix.entries(&balancer.rules);
        rules.any(|rule| former.iter().any(|pool| rule.view.sends_to(pool)))
    }))
}

/// Removes the former pools that no rule sends to. Any Service does it, so one that fails or dies leaves nothing.
pub fn remove_unused(input: &PlanInput<'_>) -> Result<Vec<Step>, Failure> {
    let layout = input.layout;
    let balancers = managed(input)?;
    let has_former_name = balancers.iter().any(|(_, balancer)| !on_record(layout, balancer).is_empty());
    // An accepted mismatch that was no rename leaves only the present name.
    let is_over = (has_former_name || !input.intent.accepts_mismatch)
        && balancers.iter().all(|(_, balancer)| on(layout, balancer).is_empty());
    let mut steps = Vec::new();
    for (balancer_id, balancer) in balancers {
        let pools = unused(layout, balancer);
        let edit = if is_over { Edit::Forget } else { Edit::Remove(pools.clone()) };
        let is_due = if is_over {
            recorded(balancer).contains(&layout.cluster.to_lowercase())
        } else {
            !pools.is_empty()
        };
        if is_due && !input.memory.kept_former_pools {
            steps.push(Step::RemovePools { balancer_id, pools, placement: edit.placement(input) });
        }
    }
    Ok(steps)
}
