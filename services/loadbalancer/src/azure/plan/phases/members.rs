//! A Service's steps for backend pools.

use cloudgate_azure::{config::balancing::MULTIPLE_BALANCERS, network::Balancer};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;

use super::Planner;
use crate::azure::{
    intent::{Goal, Hosts},
    plan::{
        Fill, Shared, Step,
        assignment::PoolAssignment,
        former_pools,
        gaps::{self, Gap},
        interfaces::Holder,
        owned::CurrentFrontend,
        pools::{self, PoolId},
        retired,
    },
};

pub const NO_BACKENDS: &str = "NoBackends";

impl Planner<'_> {
    pub(super) fn pools(&self, goal: &Goal) -> Vec<PoolId> {
        let input = self.input;
        let own = &self.input.intent.own;
        let pool =
            |family: &_| PoolId::of_service(input.layout, input.balancer_id, own, &goal.hosts, *family);
        own.families.iter().map(pool).collect()
    }

    /// Says so for each pool of nodes that has no members. A Service's own pool is empty while it has no endpoints.
    pub(super) fn empty_pools(&self, goal: &Goal) -> Result<Vec<Warning>, Failure> {
        let input = self.input;
        let mut empty = Vec::new();
        for id in self.pools(goal).into_iter().filter(|id| input.layout.is_node_pool(&id.name)) {
            if pools::find(input.layout, &id, input.world)?.is_none_or(|(_, pool)| pool.view.is_empty()) {
                let balancer = input.layout.balancer(id.balancer_id).name();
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
        let input = self.input;
        retired::check_all_can_move(input)?;
        let layout = input.layout;
        let world = input.world;
        let own = &input.intent.own;
        let serves = |current: &&CurrentFrontend<'_>| {
            current.address.is_some_and(|address| own.published.contains(&address))
        };
        let mut served = self.owned.current_frontends.iter().filter(serves);
        let Some(old) = served.find(|current| current.balancer_id.pair != input.balancer_id.pair) else {
            return Ok(());
        };
        let Some(members) = input.members.filter(|_| goal.hosts == Hosts::Assigned) else {
            return Ok(());
        };
        // A load balancer goes with its last frontend, and its nodes then join another.
        let stays = |balancer: &Balancer| {
            balancer.all_rules().any(|rule| !own.prefix.owns(&rule.name))
                || balancer.frontends.iter().any(|frontend| !own.prefix.owns(&frontend.name))
        };
        let staying = world.own_balancers(layout)?.filter(|(_, balancer)| stays(balancer));
        let pairs =
            staying.map(|(balancer_id, _)| balancer_id.pair).chain([input.balancer_id.pair]).collect();
        if PoolAssignment::among(layout, world, members, &pairs)?.has_nodes(input.balancer_id.pair)
            || !PoolAssignment::new(layout, world, members)?.has_nodes(old.balancer_id.pair)
        {
            return Ok(());
        }
        let message = format!(
            "load balancer {} would have no node, so the Service stays on {}; see primaryVMSet and \
             nodeSelector in {MULTIPLE_BALANCERS}",
            layout.balancer(input.balancer_id).name(),
            layout.balancer(old.balancer_id).name()
        );
        Err(Failure::precondition(NO_BACKENDS, message))
    }

    pub(super) fn migrate_pools(&self, goal: &Goal) -> Result<Vec<Step>, Failure> {
        let input = self.input;
        let mut steps = Vec::new();
        for id in self
            .pools(goal)
            .into_iter()
            .filter(|id| !input.layout.settings.is_preconfigured(id.balancer_id.kind))
        {
            let pool = pools::find(input.layout, &id, input.world)?;
            let is_due = pool.is_some_and(|(_, pool)| pools::is_to_be_migrated(input.layout, pool));
            if is_due && !input.memory.confirmed.contains(&Shared::Migration(id.clone())) {
                steps.push(Step::Migrate(id));
            }
        }
        Ok(steps)
    }

    /// A new load balancer takes nodes from others, and they must leave those before they can join it.
    pub(super) fn fill_pools(&self, goal: &Goal) -> Result<Vec<Step>, Failure> {
        let input = self.input;
        let layout = self.input.layout;
        let is_ours = !layout.settings.is_preconfigured(input.balancer_id.kind)
            || input.memory.made_pools
            || goal.hosts != Hosts::Assigned;
        let Some(members) = input.members.filter(|_| is_ours) else { return Ok(Vec::new()) };
        let gaps = gaps::of_node_pools(layout, input.world, members)?;
        let is_required = former_pools::are_in_use(input)?;
        let mut evictions = Vec::new();
        let mut fills = Vec::new();
        for (id, gap) in gaps.iter().filter(|(id, _)| !layout.settings.is_preconfigured(id.balancer_id.kind))
        {
            evictions.extend(gap.has_strays.then(|| Fill {
                pool: id.clone(),
                hosts: Hosts::Assigned,
                joins: false,
                rechecks_scale_sets: false,
                is_required: false,
            }));
        }
        for id in self.pools(goal) {
            let Some((_, pool)) = pools::find(layout, &id, input.world)? else { continue };
            let gap = match gaps.get(&id).filter(|_| goal.hosts == Hosts::Assigned) {
                Some(gap) => *gap,
                None => {
                    let pool_members =
                        PoolAssignment::new(layout, input.world, members)?.of(&id, &pool.view, &goal.hosts);
                    Gap::of(layout, &pool.view, members, &pool_members)
                }
            };
            // A request that has died may have put its rules there, and not have got as far as this.
            // A call by hand seldom has the status, so only a controller's shows that.
            let is_unpublished = input.intent.peers_are_complete && input.intent.own.published.is_empty();
            let is_new_here = input.memory.has_moved || is_unpublished;
            let rechecks_scale_sets =
                is_new_here && Holder::all_in(&pool.view).any(|holder| holder.model().is_some());
            fills.extend((gap.needs_filling || rechecks_scale_sets).then(|| Fill {
                pool: id,
                hosts: goal.hosts.clone(),
                joins: true,
                rechecks_scale_sets,
                is_required,
            }));
        }
        for steps in [&mut evictions, &mut fills] {
            steps.retain(|fill| !input.memory.confirmed.contains(&Shared::of(fill)));
        }
        Ok(if evictions.is_empty() { fills } else { evictions }.into_iter().map(Step::Fill).collect())
    }
}
