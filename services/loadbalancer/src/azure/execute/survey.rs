//! Looking at a whole cluster at once: previews and orphans.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use cloudgate_azure::ResourceId;
use cloudgate_common::retry_budget::RetryBudget;
use cloudgate_proto::{
    common::v1::Warning,
    loadbalancer::v1::{ListOrphansResponse, PlanManyResponse, PlanResult},
};
use cloudgate_runtime::{CancellationToken, Failure};

use super::Executor;
use crate::Nodes;
use crate::azure::{
    intent::{Footprint, Intent, members::Members},
    layout::{Layout, Retired},
    plan::{
        self, Needs, Step, World,
        orphans::{self, Orphans},
        pools,
        preview::Rehearsal,
        retired,
    },
};

/// An orphan takes two steps at most. The rest is room for conflicts.
const MAX_STEPS: u32 = 10;

/// A Service as it was read, with the warnings that reading it gave.
pub type Read = (Result<Intent, Failure>, Vec<Warning>);

impl Executor {
    /// `syncs_nodes` also plans `SyncNodes`. With `live` Services and node addresses, orphans are listed.
    pub async fn plan(
        &self,
        services: Vec<Read>,
        members: Option<&Members>,
        syncs_nodes: bool,
        live: Option<(&[Footprint], &BTreeSet<IpAddr>)>,
    ) -> Result<PlanManyResponse, Failure> {
        let layout = &self.layout;
        let needs_of = |intent: &Intent, world: Option<&World>| {
            let mut needs = plan::needs(layout, intent, world);
            needs.links.extend(plan::link_groups(layout, intent));
            needs
        };
        let mut needs = Needs::default();
        let mut world = None::<Arc<World>>;
        let world = loop {
            let intents = services.iter().filter_map(|(intent, _)| intent.as_ref().ok());
            let added = intents.filter(|intent| needs.include(&needs_of(intent, world.as_deref()))).count();
            let for_orphans = live.map(|(live, _)| orphans::needs(layout, live, world.as_deref()));
            let has_grown = needs.include(&for_orphans.unwrap_or_default()) || added > 0;
            match world {
                Some(world) if !has_grown => break world,
                _ => world = Some(self.read_cloud(&needs).await?),
            }
        };
        let world = self.with_neighbours(world, members, None).await?;

        let deleting = self.deletions.in_view_of(&world);
        let mut plan = PlanManyResponse::default();
        let mut retired = Retired::default();
        for intent in services.iter().filter_map(|(intent, _)| intent.as_ref().ok()) {
            retired.include(retired::find(layout, intent, &world).ok().flatten().unwrap_or_default());
        }
        let with_retired = Layout::new(layout.settings.clone(), &layout.cluster, retired)?;
        let mut rehearsal = Rehearsal::new(&with_retired, members, &deleting, &world);
        if let Some(members) = members.filter(|_| layout.settings.pools_hold_interfaces) {
            for (id, pool) in pools::managed(layout, &world)? {
                let moves = self
                    .interfaces
                    .preview(&id.resource(layout), &pool.view, members, &mut plan.warnings)
                    .await?;
                rehearsal.moves.insert(id, moves);
            }
        }
        if syncs_nodes {
            match rehearsal.nodes(&self.nodes.addresses()) {
                Ok(changes) => plan.node_changes = changes,
                Err(failure) => plan.node_error = Some(failure.into()),
            }
        }
        for (intent, mut warnings) in services {
            let planned = intent.and_then(|intent| {
                retired::find(layout, &intent, &world)?;
                let mut result = rehearsal.service(&intent, &needs_of(&intent, Some(&world)))?;
                result.unserved.extend(intent.goal.and_then(|goal| goal.access.unserved));
                Ok(result)
            });
            let mut result = planned.unwrap_or_else(|failure| PlanResult {
                error: Some(failure.into()),
                ..PlanResult::default()
            });
            warnings.append(&mut result.warnings);
            plan.results.push(PlanResult { warnings, ..result });
            tokio::task::yield_now().await;
        }
        if let Some((live, nodes)) = live {
            let world = self.with_neighbours_of_orphans(world.clone(), live, nodes).await?;
            let mut listed = Orphans::find(layout, live, nodes, &world)?.listed();
            plan.orphans = listed.orphans;
            plan.warnings.append(&mut listed.warnings);
        }
        Ok(plan)
    }

    /// Reads all that finding orphans needs, and adds it to `needs`.
    async fn find_orphans(&self, live: &[Footprint], needs: &mut Needs) -> Result<Arc<World>, Failure> {
        needs.include(&orphans::needs(&self.layout, live, None));
        loop {
            let world = self.read_cloud(needs).await?;
            if !needs.include(&orphans::needs(&self.layout, live, Some(&world))) {
                return Ok(world);
            }
        }
    }

    pub async fn orphans(&self, live: &[Footprint]) -> Result<ListOrphansResponse, Failure> {
        let world = self.find_orphans(live, &mut Needs::default()).await?;
        let world = self.with_neighbours_of_orphans(world, live, &BTreeSet::new()).await?;
        Ok(Orphans::find(&self.layout, live, &BTreeSet::new(), &world)?.listed())
    }

    pub async fn delete_orphan(
        &self,
        live: &[Footprint],
        id: &ResourceId,
        nodes: Option<&Nodes>,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let addresses = orphans::node_addresses(nodes);
        let mut needs = Needs::default();
        for steps in 0..MAX_STEPS {
            let world = self.find_orphans(live, &mut needs).await?;
            if let Some(nodes) = nodes {
                orphans::check_cluster(&self.layout, live, nodes, &world)?;
            }
            let world = self.with_neighbours_of_orphans(world, live, &addresses).await?;
            let step: Option<Step> =
                Orphans::find(&self.layout, live, &addresses, &world)?.next_step(id, live, nodes)?;
            match step {
                Some(step) => drop(self.run(step, None, RetryBudget::default(), cancel).await?),
                None if steps > 0 => return Ok(()),
                None => {
                    return Err(crate::refusals::not_an_orphan(&id.to_string()));
                }
            }
        }
        Err(super::service::keeps_changing())
    }
}
