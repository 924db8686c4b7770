//! A Service's steps for backend pools.

use cloudgate_runtime::Failure;

use super::Planner;
use crate::azure::{
    intent::{Goal, Hosts},
    plan::{
        Fill, Shared, Step, interfaces,
        pools::{self, PoolId},
        rosters::Rosters,
    },
};

impl Planner<'_> {
    pub(super) fn pools(&self, goal: &Goal) -> Vec<PoolId> {
        let (situation, own) = (self.situation, &self.situation.intent.own);
        let pool =
            |family: &_| PoolId::of_service(situation.layout, situation.site, own, &goal.hosts, *family);
        own.families.iter().map(pool).collect()
    }

    pub(super) fn migrate_pools(&self, goal: &Goal) -> Result<Vec<Step>, Failure> {
        let situation = self.situation;
        let mut steps = Vec::new();
        for id in self
            .pools(goal)
            .into_iter()
            .filter(|id| !situation.layout.settings.is_preconfigured(id.site.kind))
        {
            let pool = pools::find(situation.layout, &id, situation.world)?;
            let is_due = pool.is_some_and(|(_, pool)| pools::is_to_be_migrated(situation.layout, pool));
            if is_due && !situation.memory.confirmed.contains(&Shared::Migration(id.clone())) {
                steps.push(Step::Migrate(id));
            }
        }
        Ok(steps)
    }

    /// A new load balancer takes nodes from others, and they must leave those before they can join it.
    pub(super) fn fill_pools(&self, goal: &Goal) -> Result<Vec<Step>, Failure> {
        let (situation, layout) = (self.situation, self.situation.layout);
        let is_ours = !layout.settings.is_preconfigured(situation.site.kind)
            || situation.memory.made_pools
            || goal.hosts != Hosts::Assigned;
        let Some(members) = situation.members.filter(|_| is_ours) else { return Ok(Vec::new()) };
        let rosters = Rosters::new(layout, situation.world, members)?;
        let (mut evictions, mut fills) = (Vec::new(), Vec::new());
        for (id, pool) in pools::managed(layout, situation.world)?
            .into_iter()
            .filter(|(id, _)| layout.is_node_pool(&id.name))
        {
            let roster = rosters.of(&id, &pool.view, &Hosts::Assigned);
            if !pool.view.members.iter().all(|member| pools::stays(member, &roster, false)) {
                evictions.push(Fill { pool: id, hosts: Hosts::Assigned, joins: false });
            }
        }
        for id in self.pools(goal) {
            let Some((_, pool)) = pools::find(layout, &id, situation.world)? else { continue };
            let differs = if layout.settings.pools_hold_interfaces {
                interfaces::missing(&pool.view, members) > 0
                    || pool.view.is_empty() && !members.unidentified.is_empty()
            } else {
                let roster = rosters.of(&id, &pool.view, &goal.hosts);
                !pools::missing(layout, &pool.view, &roster, false).is_empty()
                    || !pool.view.members.iter().all(|member| pools::stays(member, &roster, false))
            };
            fills.extend(differs.then(|| Fill { pool: id, hosts: goal.hosts.clone(), joins: true }));
        }
        for steps in [&mut evictions, &mut fills] {
            steps.retain(|fill| !situation.memory.confirmed.contains(&Shared::of(fill)));
        }
        Ok(if evictions.is_empty() { fills } else { evictions }.into_iter().map(Step::Fill).collect())
    }
}
