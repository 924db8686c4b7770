//! `HttpLoadBalancerService` over any backend that has such load balancers.

mod validate;

use std::sync::Arc;

use cloudgate_proto::{
    common::v1::{Cluster, Order},
    loadbalancer::v1::{
        HttpLoadBalancer, HttpLoadBalancerServiceDeleteRequest as DeleteRequest,
        HttpLoadBalancerServiceDeleteResponse as Deleted,
        HttpLoadBalancerServiceEnsureRequest as EnsureRequest,
        HttpLoadBalancerServiceEnsureResponse as Ensured, HttpLoadBalancerServiceGetRequest as GetRequest,
        HttpLoadBalancerServiceGetResponse as Found, HttpLoadBalancerServicePlanRequest as PlanRequest,
        HttpLoadBalancerServicePlanResponse as Planned,
        http_load_balancer_service_server::HttpLoadBalancerService,
    },
};
use cloudgate_runtime::{CancellationToken, Failure, ledger::Ledger};
use tonic::{Code, Request, Response, Status};
use tracing::Instrument;

use self::validate::Purpose;
use crate::{Backend, Nodes};

/// A request about one Ingress. With `delete`, only the load balancer's namespace and name are checked.
pub struct HttpRequest {
    pub cluster: Cluster,
    pub balancer: HttpLoadBalancer,
    pub nodes: Option<Arc<Nodes>>,
    pub delete: bool,
}

#[tonic::async_trait]
pub trait HttpBackend: Send + Sync {
    async fn get(&self, request: HttpRequest) -> Result<Found, Failure>;

    async fn plan(&self, request: HttpRequest) -> Result<Planned, Failure>;

    /// On `cancel` it starts no further write, and returns once those under way have ended.
    async fn apply(&self, request: HttpRequest, cancel: &CancellationToken) -> Result<Ensured, Failure>;
}

pub struct HttpLoadBalancers<B> {
    backend: Arc<B>,
    /// Its own, since an Ingress controller's epochs have nothing to do with the Service controller's.
    pub(crate) ledger: Arc<Ledger>,
}

fn offered(backend: &impl Backend) -> Result<&dyn HttpBackend, Failure> {
    backend.http().ok_or_else(|| {
        let message = format!("cloudgate has no HTTP(S) load balancers on {}", backend.describe().cloud);
        Failure::new(Code::Unimplemented, "NotOffered", message)
    })
}

impl<B: Backend> HttpLoadBalancers<B> {
    pub(crate) fn new(backend: Arc<B>) -> Self {
        Self { backend, ledger: Arc::default() }
    }

    async fn apply(&self, request: HttpRequest, order: Option<Order>) -> Result<Ensured, Failure> {
        let backend = self.backend.clone();
        let key = format!("{}/{}", request.balancer.namespace, request.balancer.name);
        let span = tracing::info_span!("apply", ingress = key, delete = request.delete);
        let work = move |cancel| async move { offered(&*backend)?.apply(request, &cancel).await };
        self.ledger.run(&key, order.unwrap_or_default(), work).instrument(span).await?
    }
}

#[tonic::async_trait]
impl<B: Backend> HttpLoadBalancerService for HttpLoadBalancers<B> {
    async fn get(&self, call: Request<GetRequest>) -> Result<Response<Found>, Status> {
        let backend = offered(&*self.backend)?;
        let GetRequest { cluster, load_balancer } = call.into_inner();
        Ok(backend.get(validate::request(cluster, load_balancer, None, Purpose::Find)?).await?.into())
    }

    async fn ensure(&self, call: Request<EnsureRequest>) -> Result<Response<Ensured>, Status> {
        offered(&*self.backend)?;
        let EnsureRequest { cluster, load_balancer, nodes, order } = call.into_inner();
        Ok(self
            .apply(validate::request(cluster, load_balancer, nodes, Purpose::Ensure)?, order)
            .await?
            .into())
    }

    async fn delete(&self, call: Request<DeleteRequest>) -> Result<Response<Deleted>, Status> {
        offered(&*self.backend)?;
        let DeleteRequest { cluster, load_balancer, order } = call.into_inner();
        let warnings = self
            .apply(validate::request(cluster, load_balancer, None, Purpose::Find)?, order)
            .await?
            .warnings;
        Ok(Deleted { warnings }.into())
    }

    async fn plan(&self, call: Request<PlanRequest>) -> Result<Response<Planned>, Status> {
        let backend = offered(&*self.backend)?;
        let PlanRequest { cluster, load_balancer, nodes, delete } = call.into_inner();
        let purpose = if delete { Purpose::Find } else { Purpose::Preview };
        Ok(backend.plan(validate::request(cluster, load_balancer, nodes, purpose)?).await?.into())
    }
}
