//! Looking at a whole cluster at once: previews and orphans.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use cloudgate_azure::ResourceId;
use cloudgate_common::patience::Patience;
use cloudgate_proto::{
    common::v1::Warning,
    loadbalancer::v1::{ListOrphansResponse, PlanManyResponse, PlanResult},
};
use cloudgate_runtime::{CancellationToken, Failure, lock};

use super::Executor;
use crate::Nodes;
use crate::azure::{
    intent::{Footprint, Intent, members::Members},
    plan::{
        self, Needs, Step, World,
        orphans::{self, Orphans},
        pools,
        preview::Rehearsal,
    },
};

/// An orphan takes two steps at most. The rest is room for conflicts.
const MOST_STEPS: u32 = 10;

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
        let needs_of = |intent: &Intent, world: Option<&World>| Needs {
            links: plan::link_groups(layout, intent),
            ..plan::needs(layout, intent, world)
        };
        let (mut needs, mut world) =
            (live.map(|(live, _)| orphans::needs(layout, live)).unwrap_or_default(), None::<Arc<World>>);
        let world = loop {
            let intents = services.iter().filter_map(|(intent, _)| intent.as_ref().ok());
            let added = intents.filter(|intent| needs.include(&needs_of(intent, world.as_deref()))).count();
            match world {
                Some(world) if added == 0 => break world,
                _ => world = Some(self.look(&needs).await?),
            }
        };
        world.balancers.as_ref().map_err(Clone::clone)?;

        let departed = lock(&self.departed).clone();
        let (mut rehearsal, mut plan) =
            (Rehearsal::new(layout, members, &departed, &world), PlanManyResponse::default());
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
            plan.results.push(
                match intent.and_then(|intent| {
                    rehearsal.service(&intent, &needs_of(&intent, Some(&world)), self.remembered(&intent))
                }) {
                    Ok(mut planned) => {
                        warnings.append(&mut planned.warnings);
                        PlanResult { changes: planned.changes, warnings, error: None }
                    }
                    Err(failure) => PlanResult { changes: Vec::new(), warnings, error: Some(failure.into()) },
                },
            );
            tokio::task::yield_now().await;
        }
        if let Some((live, nodes)) = live {
            let mut listed = Orphans::find(layout, live, nodes, &world)?.listed();
            plan.orphans = listed.orphans;
            plan.warnings.append(&mut listed.warnings);
        }
        Ok(plan)
    }

    pub async fn orphans(&self, live: &[Footprint]) -> Result<ListOrphansResponse, Failure> {
        let world = self.look(&orphans::needs(&self.layout, live)).await?;
        Ok(Orphans::find(&self.layout, live, &BTreeSet::new(), &world)?.listed())
    }

    pub async fn delete_orphan(
        &self,
        live: &[Footprint],
        id: &ResourceId,
        nodes: Option<&Nodes>,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let (needs, addresses) = (orphans::needs(&self.layout, live), orphans::node_addresses(nodes));
        for steps in 0..MOST_STEPS {
            let world = self.look(&needs).await?;
            if let Some(nodes) = nodes {
                orphans::check_cluster(&self.layout, live, nodes, &world)?;
            }
            let step: Option<Step> =
                Orphans::find(&self.layout, live, &addresses, &world)?.next_step(id, live, nodes)?;
            match step {
                Some(step) => drop(self.run(step, None, Patience::default(), cancel).await?),
                None if steps > 0 => return Ok(()),
                None => {
                    return Err(crate::refusals::not_an_orphan(&id.to_string()));
                }
            }
        }
        Err(super::service::keeps_changing())
    }
}
