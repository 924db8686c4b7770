//! A Service's steps for backend pools.

use cloudgate_azure::{config::balancing::MULTIPLE_BALANCERS, network::Balancer};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;

use super::Planner;
use crate::azure::{
    intent::{Goal, Hosts},
    plan::{
        Fill, Shared, Step,
        gaps::{self, Gap},
        holdings::Seat,
        interfaces::Holder,
        pools::{self, PoolId},
        retired,
        rosters::Rosters,
    },
};

pub const NO_BACKENDS: &str = "NoBackends";

impl Planner<'_> {
    pub(super) fn pools(&self, goal: &Goal) -> Vec<PoolId> {
        let (situation, own) = (self.situation, &self.situation.intent.own);
        let pool =
            |family: &_| PoolId::of_service(situation.layout, situation.site, own, &goal.hosts, *family);
        own.families.iter().map(pool).collect()
    }

    /// Says so for each pool of nodes that has no members. A Service's own pool is empty while it has no endpoints.
    pub(super) fn empty_pools(&self, goal: &Goal) -> Result<Vec<Warning>, Failure> {
        let situation = self.situation;
        let mut empty = Vec::new();
        for id in self.pools(goal).into_iter().filter(|id| situation.layout.is_node_pool(&id.name)) {
            if pools::find(situation.layout, &id, situation.world)?
                .is_none_or(|(_, pool)| pool.view.is_empty())
            {
                let balancer = situation.layout.balancer(id.site).name();
                let message = format!(
                    "no traffic can arrive, since backend pool {} of load balancer {balancer} has no node with an {} address",
                    id.name, id.family
                );
                empty.push(Warning::new(NO_BACKENDS, message));
            }
        }
        Ok(empty)
    }

    /// Refuses to take a Service off a load balancer that has nodes, for one that would have none.
    pub(super) fn check_nodes_follow(&self, goal: &Goal) -> Result<(), Failure> {
        let situation = self.situation;
        retired::check_all_can_move(situation)?;
        let (layout, world, own) = (situation.layout, situation.world, &situation.intent.own);
        let serves = |seat: &&Seat<'_>| seat.address.is_some_and(|address| own.published.contains(&address));
        let mut served = self.holdings.seats.iter().filter(serves);
        let Some(old) = served.find(|seat| seat.site.pair != situation.site.pair) else { return Ok(()) };
        let Some(members) = situation.members.filter(|_| goal.hosts == Hosts::Assigned) else {
            return Ok(());
        };
        // A load balancer goes with its last frontend, and its nodes then join another.
        let stays = |balancer: &Balancer| {
            balancer.all_rules().any(|rule| !own.prefix.owns(&rule.name))
                || balancer.frontends.iter().any(|frontend| !own.prefix.owns(&frontend.name))
        };
        let staying = world.sites(layout)?.filter(|(_, balancer)| stays(balancer));
        let pairs = staying.map(|(site, _)| site.pair).chain([situation.site.pair]).collect();
        if Rosters::among(layout, world, members, &pairs)?.has_nodes(situation.site.pair)
            || !Rosters::new(layout, world, members)?.has_nodes(old.site.pair)
        {
            return Ok(());
        }
        let message = format!(
            "load balancer {} would have no node, so the Service stays on {}; see primaryVMSet and \
             nodeSelector in {MULTIPLE_BALANCERS}",
            layout.balancer(situation.site).name(),
            layout.balancer(old.site).name()
        );
        Err(Failure::precondition(NO_BACKENDS, message))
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
        let gaps = gaps::of_node_pools(layout, situation.world, members)?;
        let (mut evictions, mut fills) = (Vec::new(), Vec::new());
        for (id, gap) in gaps.iter().filter(|(id, _)| !layout.settings.is_preconfigured(id.site.kind)) {
            evictions.extend(gap.has_strays.then(|| Fill {
                pool: id.clone(),
                hosts: Hosts::Assigned,
                joins: false,
                rechecks_scale_sets: false,
            }));
        }
        for id in self.pools(goal) {
            let Some((_, pool)) = pools::find(layout, &id, situation.world)? else { continue };
            let gap = match gaps.get(&id).filter(|_| goal.hosts == Hosts::Assigned) {
                Some(gap) => *gap,
                None => {
                    let roster =
                        Rosters::new(layout, situation.world, members)?.of(&id, &pool.view, &goal.hosts);
                    Gap::of(layout, &pool.view, members, &roster)
                }
            };
            // A request that has died may have put its rules there, and not have got as far as this.
            // A call by hand seldom has the status, so only a controller's shows that.
            let is_unpublished =
                situation.intent.peers_are_complete && situation.intent.own.published.is_empty();
            let is_new_here = situation.memory.has_moved || is_unpublished;
            let rechecks_scale_sets =
                is_new_here && Holder::all_in(&pool.view).any(|holder| holder.model().is_some());
            fills.extend((gap.needs_filling || rechecks_scale_sets).then(|| Fill {
                pool: id,
                hosts: goal.hosts.clone(),
                joins: true,
                rechecks_scale_sets,
            }));
        }
        for steps in [&mut evictions, &mut fills] {
            steps.retain(|fill| !situation.memory.confirmed.contains(&Shared::of(fill)));
        }
        Ok(if evictions.is_empty() { fills } else { evictions }.into_iter().map(Step::Fill).collect())
    }
}
