//! How the pools of nodes differ from a node list. That takes a pass over every node and is the same for all
//! Services, so it is worked out once for each state of the pools.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use cloudgate_azure::network::{Entries, Pool};
use cloudgate_runtime::{Failure, lock};

use super::{
    World,
    assignment::PoolAssignment,
    interfaces,
    pools::{self, PoolId},
};
use crate::azure::{
    intent::{
        Hosts,
        members::{Members, PoolMembers},
    },
    layout::{BalancerId, Layout},
};

#[derive(Clone, Copy, Debug)]
pub struct Gap {
    /// Whether the pool holds a node that belongs in another.
    pub has_strays: bool,
    pub needs_filling: bool,
}

impl Gap {
    pub fn of(layout: &Layout, pool: &Pool, members: &Members, pool_members: &PoolMembers) -> Self {
        let has_strays = !pool.members.iter().all(|member| pools::stays(member, pool_members, false));
        let needs_filling = if layout.settings.pools_hold_interfaces {
            interfaces::missing(pool, members) > 0 || pool.is_empty() && !members.unidentified.is_empty()
        } else {
            has_strays || !pools::missing(layout, pool, pool_members, false).is_empty()
        };
        Self { has_strays, needs_filling }
    }
}

pub type Gaps = Arc<BTreeMap<PoolId, Gap>>;

#[derive(Debug)]
struct Found {
    cluster: String,
    pools: Vec<(BalancerId, Entries<Pool>)>,
    gaps: Gaps,
}

/// The last answer for one node list. It is no part of the list's value, and a copy starts without it.
#[derive(Debug, Default)]
pub struct Memo(Mutex<Option<Found>>);

impl Clone for Memo {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Memo {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

pub fn of_node_pools(layout: &Layout, world: &World, members: &Members) -> Result<Gaps, Failure> {
    let seen = Vec::from_iter(
        world.own_balancers(layout)?.map(|(balancer_id, balancer)| (balancer_id, balancer.pools.clone())),
    );
    let is_current = |found: &&Found| {
        found.cluster == layout.cluster
            && found.pools.len() == seen.len()
            && found.pools.iter().zip(&seen).all(|(old, new)| old.0 == new.0 && old.1.is_same(&new.1))
    };
    let mut memo = lock(&members.gaps.0);
    if let Some(found) = memo.as_ref().filter(is_current) {
        return Ok(found.gaps.clone());
    }
    let assignment = PoolAssignment::new(layout, world, members)?;
    let mut gaps = BTreeMap::new();
    for (id, pool) in pools::all(layout, world)?.into_iter().filter(|(id, _)| layout.is_node_pool(&id.name)) {
        let gap = Gap::of(layout, &pool.view, members, &assignment.of(&id, &pool.view, &Hosts::Assigned));
        gaps.insert(id, gap);
    }
    Ok(memo.insert(Found { cluster: layout.cluster.clone(), pools: seen, gaps: gaps.into() }).gaps.clone())
}
