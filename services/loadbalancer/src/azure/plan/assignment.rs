//! Which pool each node belongs in. With several configurations, a node serves one pair of load balancers.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use cloudgate_azure::network::Pool;
use cloudgate_runtime::Failure;

use super::{
    World,
    interfaces::Holder,
    pools::{self, PoolId},
};
use crate::azure::{
    intent::{
        Hosts,
        members::{Members, PoolMembers},
    },
    layout::{Family, Layout},
};

pub struct PoolAssignment<'a> {
    layout: &'a Layout,
    members: &'a Members,
    /// Pairs by node name.
    assigned: BTreeMap<&'a str, usize>,
}

impl<'a> PoolAssignment<'a> {
    pub fn new(layout: &'a Layout, world: &World, members: &'a Members) -> Result<Self, Failure> {
        let existing = world.own_balancers(layout)?.map(|(balancer_id, _)| balancer_id.pair).collect();
        Self::among(layout, world, members, &existing)
    }

    /// As it would be if just these pairs existed.
    pub fn among(
        layout: &'a Layout,
        world: &World,
        members: &'a Members,
        pairs: &BTreeSet<usize>,
    ) -> Result<Self, Failure> {
        let assigned = if layout.settings.has_several_pairs() {
            assign(layout, world, members, pairs)?
        } else {
            BTreeMap::new()
        };
        Ok(Self { layout, members, assigned })
    }

    /// A Service's own pool keeps its nodes unless `hosts` says which it should have.
    pub fn of(&self, id: &PoolId, pool: &Pool, hosts: &Hosts) -> Cow<'a, PoolMembers> {
        let all = self.members.pool_members(id.family);
        Cow::Owned(match hosts {
            _ if self.layout.settings.has_preconfigured_interfaces()
                && self.layout.settings.is_preconfigured(id.balancer_id.kind)
                && pool.holds_interfaces() =>
            {
                self.as_configured(id.family, pool)
            }
            _ if !self.layout.settings.has_several_pairs() => return Cow::Borrowed(all),
            Hosts::Endpoints(None) => return Cow::Borrowed(all),
            Hosts::Endpoints(Some(names)) => all.only(|name| names.contains(&name.to_lowercase())),
            Hosts::Assigned if self.layout.is_node_pool(&id.name) => {
                all.only(|name| self.assigned.get(name) == Some(&id.balancer_id.pair))
            }
            Hosts::Assigned => {
                let present: BTreeSet<&str> = names_in(pool, all).collect();
                all.only(|name| present.contains(name))
            }
        })
    }

    /// The nodes that somebody else has put in a pool of interfaces.
    fn as_configured(&self, family: Family, pool: &Pool) -> PoolMembers {
        let behind = Holder::all_in(pool).filter_map(|holder| self.members.behind.get(holder.id())).flatten();
        let named: BTreeMap<_, _> = behind
            .filter(|(address, _)| Family::of(**address) == family)
            .map(|(address, name)| (*address, name.clone()))
            .collect();
        let others = self.members.all_addresses().filter(|address| Family::of(*address) == family);
        let elsewhere = others.filter(|address| !named.contains_key(address)).collect();
        PoolMembers { named, elsewhere, ..PoolMembers::default() }
    }

    pub fn has_nodes(&self, pair: usize) -> bool {
        self.assigned.values().any(|assigned| *assigned == pair)
    }

    /// The nodes that no existing load balancer takes.
    pub fn homeless(&self) -> impl Iterator<Item = &str> {
        self.members.affinities.keys().map(String::as_str).filter(|name| !self.assigned.contains_key(name))
    }
}

fn names_in<'a>(pool: &'a Pool, pool_members: &'a PoolMembers) -> impl Iterator<Item = &'a str> {
    let node = |address| pool_members.named.get(&address);
    pool.members.iter().map(move |member| member.address().and_then(node).unwrap_or(&member.name).as_str())
}

/// A node goes to its scale set's pair, else to one that selects it, else to one that takes any. Among those
/// it stays where it is, or joins the one with the fewest. Only pairs that exist count.
fn assign<'a>(
    layout: &Layout,
    world: &World,
    members: &'a Members,
    existing: &BTreeSet<usize>,
) -> Result<BTreeMap<&'a str, usize>, Failure> {
    let configurations = layout.settings.balancing.configurations.iter().enumerate();
    let open: Vec<usize> =
        configurations.filter(|(_, pair)| pair.nodes.is_empty()).map(|(pair, _)| pair).collect();
    let mut present = BTreeSet::new();
    for (id, pool) in pools::all(layout, world)?.into_iter().filter(|(id, _)| layout.is_node_pool(&id.name)) {
        present.extend(
            names_in(&pool.view, members.pool_members(id.family)).map(|name| (name, id.balancer_id.pair)),
        );
    }
    let mut assigned = BTreeMap::new();
    let mut sizes = BTreeMap::<usize, usize>::new();
    let mut undecided = Vec::new();
    for (name, affinity) in &members.affinities {
        let tiers = [affinity.by_primary_set.as_slice(), &affinity.by_selector, &open];
        let tiers =
            tiers.map(|tier| Vec::from_iter(tier.iter().copied().filter(|pair| existing.contains(pair))));
        let eligible = tiers.into_iter().find(|tier| !tier.is_empty()).unwrap_or_default();
        match eligible.iter().find(|pair| eligible.len() == 1 || present.contains(&(name.as_str(), **pair))) {
            Some(&pair) => {
                assigned.insert(name.as_str(), pair);
                *sizes.entry(pair).or_default() += 1;
            }
            None => undecided.push((name.as_str(), eligible)),
        }
    }
    for (name, eligible) in undecided {
        if let Some(pair) = eligible.into_iter().min_by_key(|pair| sizes.get(pair).copied()) {
            assigned.insert(name, pair);
            *sizes.entry(pair).or_default() += 1;
        }
    }
    Ok(assigned)
}
