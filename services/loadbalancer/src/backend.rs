//! What a cloud must provide. Requests reach it validated, and one at a time for each Service.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use cloudgate_proto::{
    common::v1::{Cluster, ClusterObjects, Evidence, Order, Warning},
    loadbalancer::v1::{
        DescribeResponse, GetResponse, ListOrphansResponse, MachineMarks, Node, Outcome, PlanManyResponse,
        Service,
    },
};
use cloudgate_runtime::{CancellationToken, Failure};

/// A node list, and its place among the lists that callers have sent.
#[derive(Debug, Default, PartialEq)]
pub struct Nodes {
    pub items: Vec<Node>,
    pub excluded: Vec<Node>,
    pub draining: Vec<Node>,
    pub departed: Vec<Node>,
    pub keeps_leftovers: bool,
    pub order: Order,
}

/// A request about one Service.
#[derive(Debug)]
pub struct Request {
    pub cluster: Cluster,
    pub service: Service,
    pub peers: Vec<Service>,
    pub nodes: Option<Arc<Nodes>>,
    /// Addresses that ready Services have, as far as the caller says.
    pub published_addresses: Arc<[IpAddr]>,
    /// Whether the Service's resources should go, and not be made.
    pub delete: bool,
}

/// What to preview, from one reading of the cloud.
pub struct Survey {
    pub cluster: Cluster,
    /// Each is planned on top of those before it. One that is not valid has its failure as its result.
    pub requests: Vec<Result<Request, Failure>>,
    pub nodes: Option<Arc<Nodes>>,
    /// Whether to preview `sync_nodes` too.
    pub syncs_nodes: bool,
    /// Every Service of the cluster, if orphans are to be listed.
    pub live: Option<Vec<Service>>,
}

/// Reads what the cloud shows about whose load balancers it holds.
pub trait Witness {
    /// Where the config points, in words. Two configs with one place lead to the same resources.
    fn place(&self) -> impl Future<Output = Result<String, Failure>> + Send;

    fn evidence(
        &self,
        cluster: Cluster,
        objects: ClusterObjects,
    ) -> impl Future<Output = Result<Vec<Evidence>, Failure>> + Send;
}

pub trait Backend: Witness + Send + Sync + 'static {
    /// `UNIMPLEMENTED` if the config switches load balancers off, or the cloud has none.
    fn check_enabled(&self) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }

    fn describe(&self) -> DescribeResponse;

    /// `None` if the cloud has no HTTP(S) load balancers.
    fn http(&self) -> Option<&dyn crate::HttpBackend> {
        None
    }

    /// Why work is held up at the moment, if it is.
    fn delay(&self) -> Option<Warning>;

    fn get(&self, request: Request) -> impl Future<Output = Result<GetResponse, Failure>> + Send;

    fn plan(&self, survey: Survey) -> impl Future<Output = Result<PlanManyResponse, Failure>> + Send;

    /// Brings the cloud in line with the request, filling in `outcome` even if it then fails.
    /// On `cancel` it starts no further write, and returns once those under way have ended.
    fn apply(
        &self,
        request: Request,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Callers send `services` only if `describe` asks for them.
    fn sync_nodes(
        &self,
        cluster: Cluster,
        nodes: Arc<Nodes>,
        services: Vec<Service>,
        cancel: &CancellationToken,
    ) -> impl Future<Output = Result<Vec<Warning>, Failure>> + Send;

    /// By provider ID, on a cloud that needs departed nodes.
    fn machine_marks(
        &self,
        _: &Cluster,
        _: &Nodes,
    ) -> impl Future<Output = Result<BTreeMap<String, MachineMarks>, Failure>> + Send {
        async { Ok(BTreeMap::new()) }
    }

    fn orphans(
        &self,
        cluster: Cluster,
        live: Vec<Service>,
    ) -> impl Future<Output = Result<ListOrphansResponse, Failure>> + Send;

    /// Deletes `resource` if `orphans` lists it, and nothing else.
    fn delete_orphan(
        &self,
        cluster: Cluster,
        live: Vec<Service>,
        resource: String,
        nodes: Option<Arc<Nodes>>,
        cancel: &CancellationToken,
    ) -> impl Future<Output = Result<(), Failure>> + Send;
}
