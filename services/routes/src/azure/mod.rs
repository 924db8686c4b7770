//! Routes on Azure: entries in one route table, named as stock names them.

mod commit;
mod evidence;
mod limit;
mod names;
mod next_hops;
mod plan;
mod subnets;
mod table;

use cloudgate_azure::{Arm, Config, compute::is_unmanaged};
use cloudgate_proto::{
    common::v1::{Change, Cluster, Evidence},
    routes::v1::{DescribeResponse, Route},
};
use cloudgate_runtime::{CancellationToken, Failure, batch::Batcher};

use self::{
    commit::Committing,
    subnets::{CONTROL_PLANE_LABEL, Placement},
    table::Table,
};
use crate::{Backend, Outcome, Request, evidence::Inquiry, goal::Goal};

/// `None` if the config names no table, which is fine for a cluster that needs no routes.
pub struct Azure(Option<(Table, Batcher<Committing>)>);

impl Azure {
    pub fn new(config: &Config, arm: Arm) -> Self {
        let table = Table::new(&config.network, arm);
        Self(table.map(|table| (table.clone(), Batcher::new(Committing::new(table)))))
    }

    fn configured(&self) -> Result<&(Table, Batcher<Committing>), Failure> {
        self.0.as_ref().ok_or_else(|| {
            let message = "routeTableName: must be set in the cloud config to use routes";
            Failure::precondition("CloudMisconfigured", message).at("routeTableName")
        })
    }
}

impl Backend for Azure {
    fn describe(&self) -> DescribeResponse {
        DescribeResponse {
            node_labels: vec![cloudgate_azure::compute::MANAGED_LABEL.into(), CONTROL_PLANE_LABEL.into()],
            needs_deleted_nodes: true,
        }
    }

    async fn list(&self, _: Cluster) -> Result<Vec<Route>, Failure> {
        let observed = self.configured()?.0.read().await?;
        let routes = observed.routes.iter().map(|entry| Route {
            name: entry.name.clone(),
            node_name: names::node_of(&entry.name).unwrap_or_default().into(),
            destination: entry.view.address_prefix.clone(),
            next_hop: entry.view.next_hop().map(|hop| hop.to_string()).unwrap_or_default(),
            blackhole: false,
        });
        Ok(routes.collect())
    }

    async fn place(&self) -> Result<String, Failure> {
        Ok(self.configured()?.0.id.to_string())
    }

    async fn evidence(&self, inquiry: Inquiry) -> Result<Vec<Evidence>, Failure> {
        evidence::read(&self.configured()?.0, &inquiry).await
    }

    async fn plan(&self, request: Request) -> Result<(Vec<Change>, Outcome), Failure> {
        let (table, _) = self.configured()?;
        let observed = table.read().await?;
        let goal = Goal::of([&request], is_unmanaged);
        let unproven = next_hops::Unproven::all_in(&observed, &goal, [&request]);
        let answers = table.next_hops.ask(&unproven).await;
        let mut plan =
            plan::plan(&observed, &goal, &answers.kept_ranges(&unproven), &Default::default(), None);
        plan.problems.pruning = plan.problems.pruning.or(answers.failure.clone());
        let mut outcome = goal.outcome(&request, &plan.problems);
        if answers.failure.is_none() {
            let kept = unproven.iter().filter(|route| answers.keeps(route));
            outcome.warnings.extend(kept.map(next_hops::Unproven::warning));
        }
        if plan.is_first {
            table.require_association(&goal).await?;
        }
        outcome.no_effect = table.subnets.without_effect(&table.id, &Placement::all_of(&request)).await;
        Ok((table.changes(&observed, &plan.steps), outcome))
    }

    async fn apply(&self, request: Request, cancel: &CancellationToken) -> Result<Outcome, Failure> {
        let (table, queue) = self.configured()?;
        let nodes = Placement::all_of(&request);
        let outcome = queue.submit(request, cancel).await?;
        let checked = cancel.run_until_cancelled(table.subnets.without_effect(&table.id, &nodes)).await;
        Ok(Outcome { no_effect: checked.ok_or_else(Failure::cancelled)?, ..outcome })
    }
}
