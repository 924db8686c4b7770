//! Routes on Compute Engine: a resource for each range of each node, so they are all written at once.

mod plan;

use cloudgate_common::{
    gce::{Inventory, failure, no_instance},
    listing::Freshness,
};
use cloudgate_gce::{Compute, Config, ErrorClass, Link, Query, Verb};
use cloudgate_proto::{
    common::v1::{Action, Change, Cluster},
    routes::v1::{self as api, DescribeResponse},
};
use cloudgate_runtime::{CancellationToken, Failure};
use futures::{StreamExt, future::join_all, stream};
use serde_json::{Value, json};
use tonic::Code;

use self::plan::{Edit, Route};
use crate::{Backend, Node, Outcome, Request};

const DESCRIPTION: &str = "k8s-node-route";
/// As in stock.
const MOST_AT_ONCE: usize = 200;
const MOST_ROUNDS: usize = 3;

pub struct Gce {
    compute: Compute,
    inventory: Inventory,
}

impl Gce {
    pub fn new(config: &Config, compute: Compute) -> Self {
        Self { inventory: Inventory::new(config, compute.clone(), false), compute }
    }

    fn link(&self, route: &Route) -> Link {
        self.compute.site().global("routes").at(&route.name)
    }

    /// The cluster's routes, and whether each leads nowhere.
    async fn observe(&self, prefix: &str) -> Result<Vec<(Route, bool)>, Failure> {
        let (site, filter) = (self.compute.site(), format!("description eq {DESCRIPTION}"));
        let query = Query {
            filter: &filter,
            fields: "name,network,destRange,nextHopInstance,warnings",
            page_size: None,
        };
        let listed: Vec<Value> = self.compute.list(&site.global("routes"), query).await.map_err(failure)?;
        let read = |route: &Value| {
            let link = |key: &str| site.link(route[key].as_str()?);
            let name = route["name"].as_str().filter(|name| plan::is_ours(name, prefix))?.into();
            link("network").filter(|network| *network == site.network)?;
            let mut warnings = route["warnings"].as_array().into_iter().flatten();
            let is_blackhole = warnings.any(|warning| warning["code"] == "NEXT_HOP_INSTANCE_NOT_FOUND");
            let (range, instance) = (route["destRange"].as_str()?.parse().ok()?, link("nextHopInstance")?);
            Some((Route { name, range, instance }, is_blackhole))
        };
        Ok(listed.iter().filter_map(read).collect())
    }

    async fn prepare(&self, request: &Request) -> Result<(Vec<Edit>, Outcome), Failure> {
        let prefix = plan::prefix(&request.cluster.name)?;
        let (routes, blackholes): (Vec<_>, Vec<_>) = self.observe(&prefix).await?.into_iter().unzip();
        // A machine that was made again under its name may be in another zone now.
        let freshness = Freshness { allows_recent: !blackholes.contains(&true), ..Freshness::recent() };
        let find = async |node: &Node| {
            let is_needed = !request.delete && !node.ranges.is_empty();
            let found = if is_needed { self.inventory.find(&node.name, "", freshness).await? } else { None };
            found.map(|(link, _)| link).ok_or_else(|| no_instance(&node.name))
        };
        let instances = join_all(Vec::from_iter(request.nodes.iter().map(find))).await;
        Ok(plan::plan(request, &prefix, &routes, &instances))
    }

    async fn execute(&self, edit: Edit, cancel: &CancellationToken) -> (Option<String>, Result<(), Failure>) {
        let removals = edit.remove.iter().map(|route| (self.link(route), Verb::Delete, Value::Null));
        let addition = edit.add.as_ref().map(|route| {
            let body = json!({
                "name": route.name,
                "description": DESCRIPTION,
                "network": self.compute.site().network,
                "destRange": route.range.to_string(),
                "nextHopInstance": route.instance,
                "priority": 1000,
            });
            (self.link(route), Verb::Insert, body)
        });
        for (link, verb, body) in Vec::from_iter(removals.chain(addition)) {
            if cancel.is_cancelled() {
                return (edit.node, Err(Failure::cancelled()));
            }
            if let Err(error) = Box::pin(self.compute.write(&link, &verb, &body)).await {
                // A network without IPv6 must not take a working node out of service.
                if edit.is_extra && verb == Verb::Insert && error.class == ErrorClass::Rejected {
                    tracing::warn!(node = edit.node, "its IPv6 range has no route: {error}");
                    break;
                }
                return (edit.node, Err(failure(error)));
            }
        }
        (edit.node, Ok(()))
    }

    fn change(&self, route: &Route, action: Action) -> Change {
        let can_cut_traffic = action == Action::Delete;
        let detail = |(name, value)| match can_cut_traffic {
            true => format!("{name}: {value} -> none"),
            false => format!("{name}: none -> {value}"),
        };
        let values =
            [("destRange", route.range.to_string()), ("nextHopInstance", route.instance.name().into())];
        let (resource, details) = (self.link(route).to_string(), values.map(detail).into());
        Change { action: action.into(), resource, details, can_cut_traffic, ..Change::default() }
    }
}

impl Backend for Gce {
    fn describe(&self) -> DescribeResponse {
        DescribeResponse::default()
    }

    async fn list(&self, cluster: Cluster) -> Result<Vec<api::Route>, Failure> {
        let shown = |(route, blackhole): (Route, bool)| api::Route {
            name: route.name,
            node_name: route.instance.name().into(),
            destination: route.range.to_string(),
            next_hop: String::new(),
            blackhole,
        };
        Ok(self.observe(&plan::prefix(&cluster.name)?).await?.into_iter().map(shown).collect())
    }

    async fn plan(&self, request: Request) -> Result<(Vec<Change>, Outcome), Failure> {
        let ((edits, outcome), mut changes) = (self.prepare(&request).await?, Vec::new());
        for edit in edits {
            changes.extend(edit.remove.iter().map(|route| self.change(route, Action::Delete)));
            changes.extend(edit.add.iter().map(|route| self.change(route, Action::Create)));
        }
        Ok((changes, outcome))
    }

    async fn apply(&self, request: Request, cancel: &CancellationToken) -> Result<Outcome, Failure> {
        let mut round = 1;
        loop {
            let (edits, mut outcome) = self.prepare(&request).await?;
            let writes = Vec::from_iter(edits.into_iter().map(|edit| self.execute(edit, cancel)));
            let results: Vec<_> = stream::iter(writes).buffer_unordered(MOST_AT_ONCE).collect().await;
            if cancel.is_cancelled() {
                return Err(Failure::cancelled());
            }
            // A name that is taken may be this very route's, made by another call. Stock assumes so.
            let mut has_conflict = false;
            for (node, result) in results {
                let Err(failure) = result else { continue };
                has_conflict |= failure.code() == Code::Aborted;
                match node {
                    Some(node) => drop(outcome.failures.insert(node, failure)),
                    None => outcome.prune_failure = Some(failure),
                }
            }
            if !has_conflict || round == MOST_ROUNDS {
                return Ok(outcome);
            }
            round += 1;
        }
    }
}
