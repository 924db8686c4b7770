//! What a cloud must provide. Requests reach it validated.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_proto::{
    common::v1::{Change, Cluster, Evidence, Warning},
    routes::v1::{DescribeResponse, Route},
};
use cloudgate_runtime::{CancellationToken, Failure};
use ipnet::IpNet;

use crate::evidence::Inquiry;

#[derive(Debug, Default)]
pub struct Node {
    /// In lower case.
    pub name: String,
    pub uid: String,
    /// The id of a deleted node's machine. Empty if it is not known.
    pub machine: String,
    pub ranges: Vec<IpNet>,
    pub addresses: Vec<IpAddr>,
    pub labels: BTreeMap<String, String>,
}

impl Node {
    pub fn next_hop(&self, range: IpNet) -> Option<IpAddr> {
        self.addresses.iter().copied().find(|address| address.is_ipv4() == range.addr().is_ipv4())
    }
}

#[derive(Debug, Default)]
pub struct Request {
    pub cluster: Cluster,
    pub nodes: Vec<Node>,
    /// Whether the nodes' routes should go, and not be made.
    pub delete: bool,
    /// The cluster's pod ranges. Empty if the caller did not say.
    pub cluster_ranges: Vec<IpNet>,
    /// Where node routes that are not asked for should go. Empty to prune nothing.
    pub prune_within: Vec<IpNet>,
    /// Nodes that exist but were described wrongly. None of their routes is pruned or taken over.
    pub spared: BTreeSet<String>,
    /// Nodes that the cluster has had. A route that served one is the cluster's, whoever has its machine now.
    pub deleted_nodes: Vec<Node>,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// By node name. Every other node of the request is as it should be.
    pub failures: BTreeMap<String, Failure>,
    /// The nodes among `failures` that can run pods all the same.
    pub usable: BTreeSet<String>,
    /// By node name, why routes cannot carry its pods' traffic even when they are in place.
    pub no_effect: BTreeMap<String, Warning>,
    pub prune_failure: Option<Failure>,
    /// What stays as it is, and only a person can put right. Only a plan reports these.
    pub warnings: Vec<Warning>,
}

/// For a route in the cluster's ranges that is not known to have been a Node's.
pub fn unclaimed_route(route: &str, range: IpNet, machine: &str) -> Warning {
    let message = format!(
        "{route} sends {range} to {machine}, and is the route of no Node of this cluster. It is kept, since it \
         may be somebody else's. If its Node was deleted, delete the route"
    );
    Warning::new("UnclaimedRoute", message)
}

pub trait Backend: Send + Sync + 'static {
    fn describe(&self) -> DescribeResponse;

    fn list(&self, cluster: Cluster) -> impl Future<Output = Result<Vec<Route>, Failure>> + Send;

    /// Where the config points, in words. Two configs with one place lead to the same routes.
    fn place(&self) -> impl Future<Output = Result<String, Failure>> + Send;

    /// What the routes show about whose they are.
    fn evidence(&self, inquiry: Inquiry) -> impl Future<Output = Result<Vec<Evidence>, Failure>> + Send;

    fn plan(&self, request: Request) -> impl Future<Output = Result<(Vec<Change>, Outcome), Failure>> + Send;

    /// Brings the cloud in line with the request. An error means that nothing is known about any node.
    /// On `cancel` it starts no further write, and returns once the one under way has ended.
    fn apply(
        &self,
        request: Request,
        cancel: &CancellationToken,
    ) -> impl Future<Output = Result<Outcome, Failure>> + Send;
}
