//! `cloudgate.loadbalancer.v1` over any backend: validation, ordering and result shapes.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use cloudgate_proto::{
    MAX_MESSAGE_BYTES,
    common::v1::Order,
    loadbalancer::v1::{
        http_load_balancer_service_server::HttpLoadBalancerServiceServer,
        load_balancer_service_server::{LoadBalancerService, LoadBalancerServiceServer},
        *,
    },
};
use cloudgate_runtime::{CancellationToken, Failure, ledger::Ledger, lock, server::Listener};
use futures::{
    StreamExt,
    stream::{self, BoxStream, FuturesUnordered},
};
use tonic::{Response, Status, service::Routes};

use tracing::Instrument;

use crate::{Backend, HttpLoadBalancers, Nodes, Request, Survey, validate};

type Call<T> = tonic::Request<T>;
type Reply<T> = Result<Response<T>, Status>;

/// The ledger key of `SyncNodes`. Services are keyed by UID.
const NODES: &str = "nodes";
const NEWS_PERIOD: Duration = Duration::from_secs(1);

pub struct LoadBalancers<B> {
    backend: Arc<B>,
    ledger: Arc<Ledger>,
    last_nodes: Arc<Mutex<Option<Arc<Nodes>>>>,
}

impl<B> Clone for LoadBalancers<B> {
    fn clone(&self) -> Self {
        Self {
            backend: self.backend.clone(),
            ledger: self.ledger.clone(),
            last_nodes: self.last_nodes.clone(),
        }
    }
}

/// Serves until `stop`, then gives the cloud writes that have started a bounded time to end.
pub async fn serve(listener: Listener, backend: impl Backend, stop: CancellationToken) {
    let service = LoadBalancers::new(backend);
    let server = LoadBalancerServiceServer::new(service.clone())
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    let http = service.http();
    let http_ledger = http.ledger.clone();
    let http = HttpLoadBalancerServiceServer::new(http)
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    let drain = async {
        tokio::join!(service.ledger.drain(), http_ledger.drain());
    };
    listener.serve_capability(Routes::new(server).add_service(http), SERVICE_NAME, drain, stop).await
}

impl<B: Backend> LoadBalancers<B> {
    pub fn new(backend: B) -> Self {
        Self { backend: Arc::new(backend), ledger: Arc::default(), last_nodes: Arc::default() }
    }

    /// The second gRPC service, over the same backend.
    pub fn http(&self) -> HttpLoadBalancers<B> {
        HttpLoadBalancers::new(self.backend.clone())
    }

    /// Call after call brings the same list, and all that are under way share one copy of it.
    fn shared_nodes(&self, list: NodeList, order: Option<Order>) -> Result<Arc<Nodes>, Failure> {
        let nodes = validate::nodes(list, order)?;
        let mut last = lock(&self.last_nodes);
        last.take_if(|last| *last != nodes);
        Ok(last.get_or_insert(nodes).clone())
    }

    async fn apply(
        &self,
        request: Result<Request, Failure>,
        order: Option<Order>,
    ) -> (Outcome, Option<Failure>) {
        let run = async {
            let request = request?;
            let backend = self.backend.clone();
            cloudgate_common::validate::may_write(&request.cluster, backend.place()).await?;
            let service = &request.service;
            let delete = request.delete;
            let span = tracing::info_span!("apply", service = %format_args!("{}/{}", service.namespace, service.name), delete);
            let key = service.uid.to_ascii_lowercase();
            let work = move |cancel| async move {
                let mut outcome = Outcome::default();
                let result = backend.apply(request, &mut outcome, &cancel).await;
                (outcome, result.err())
            };
            self.ledger.run(&key, order.unwrap_or_default(), work).instrument(span).await
        };
        run.await.unwrap_or_else(|failure| (Outcome::default(), Some(failure)))
    }

    async fn apply_one(
        &self,
        request: Result<Request, Failure>,
        order: Option<Order>,
    ) -> Result<Option<Outcome>, Status> {
        match self.apply(request, order).await {
            (outcome, None) => Ok(Some(outcome)),
            (outcome, Some(failure)) => Err(failure.into_status_with(OUTCOME_TYPE_URL, &outcome)),
        }
    }
}

#[tonic::async_trait]
impl<B: Backend> LoadBalancerService for LoadBalancers<B> {
    type EnsureManyStream = BoxStream<'static, Result<EnsureManyResponse, Status>>;

    async fn describe(&self, _: Call<DescribeRequest>) -> Reply<DescribeResponse> {
        self.backend.check_enabled().await?;
        Ok(self.backend.describe().into())
    }

    async fn get(&self, call: Call<GetRequest>) -> Reply<GetResponse> {
        let GetRequest { cluster, service } = call.into_inner();
        // Like a deletion, a look-up must work whatever the Service's settings are.
        Ok(self.backend.get(validate::request(cluster, service, Vec::new(), None, true)?).await?.into())
    }

    async fn ensure(&self, call: Call<EnsureRequest>) -> Reply<EnsureResponse> {
        let EnsureRequest { cluster, service, peers, nodes, order } = call.into_inner();
        let nodes = nodes.map(|list| self.shared_nodes(list, order)).transpose()?;
        let outcome = self.apply_one(validate::request(cluster, service, peers, nodes, false), order).await?;
        Ok(EnsureResponse { outcome }.into())
    }

    async fn ensure_many(&self, call: Call<EnsureManyRequest>) -> Reply<Self::EnsureManyStream> {
        let EnsureManyRequest { cluster, items, nodes, nodes_order, published_addresses } = call.into_inner();
        let cluster = validate::cluster(cluster)?;
        validate::length("items", items.len())?;
        let nodes = nodes.map(|list| self.shared_nodes(list, nodes_order)).transpose()?;
        validate::length("published_addresses", published_addresses.len())?;
        let published: Arc<[_]> = published_addresses.iter().filter_map(|text| text.parse().ok()).collect();
        let results = items.into_iter().zip(0..).map(|(EnsureItem { service, peers, order }, index)| {
            let request = validate::request(Some(cluster.clone()), service, peers, nodes.clone(), false);
            let request =
                request.map(|request| Request { published_addresses: published.clone(), ..request });
            let this = self.clone();
            let result = async move {
                let (outcome, failure) = this.apply(request, order).await;
                EnsureManyResponse {
                    index: Some(index),
                    outcome: Some(outcome),
                    error: failure.map(Into::into),
                    delay: None,
                }
            };
            result.in_current_span()
        });
        let start = (results.collect::<FuturesUnordered<_>>(), self.backend.clone(), None);
        let replies = stream::unfold(start, |(mut results, backend, mut told)| async move {
            let reply = loop {
                match tokio::time::timeout(NEWS_PERIOD, results.next()).await {
                    Ok(result) => break result?,
                    Err(_) => match backend.delay() {
                        delay if delay == told => {}
                        None => told = None,
                        delay => {
                            told.clone_from(&delay);
                            break EnsureManyResponse { delay, ..Default::default() };
                        }
                    },
                }
            };
            Some((Ok(reply), (results, backend, told)))
        });
        Ok(Response::new(replies.boxed()))
    }

    async fn delete(&self, call: Call<DeleteRequest>) -> Reply<DeleteResponse> {
        let DeleteRequest { cluster, service, peers, order, nodes } = call.into_inner();
        let nodes = nodes.map(|list| validate::nodes(list, None)).transpose()?;
        let outcome = self.apply_one(validate::request(cluster, service, peers, nodes, true), order).await?;
        Ok(DeleteResponse { outcome }.into())
    }

    async fn sync_nodes(&self, call: Call<SyncNodesRequest>) -> Reply<SyncNodesResponse> {
        let SyncNodesRequest { cluster, nodes, order, services } = call.into_inner();
        let cluster = validate::cluster(cluster)?;
        let backend = self.backend.clone();
        let nodes = validate::nodes(nodes.ok_or_else(|| Failure::invalid("nodes", "must be set"))?, order)?;
        let services = validate::live(services)?;
        cloudgate_common::validate::may_write(&cluster, backend.place()).await?;
        let work = move |cancel| async move {
            let warnings = backend.sync_nodes(cluster.clone(), nodes.clone(), services, &cancel).await?;
            let machine_marks = backend.machine_marks(&cluster, &nodes).await?;
            Ok::<_, Failure>(SyncNodesResponse { warnings, machine_marks })
        };
        Ok(self.ledger.run(NODES, order.unwrap_or_default(), work).await??.into())
    }

    async fn report_delay(&self, _: Call<ReportDelayRequest>) -> Reply<ReportDelayResponse> {
        Ok(ReportDelayResponse { delay: self.backend.delay() }.into())
    }

    async fn plan(&self, call: Call<PlanRequest>) -> Reply<PlanResponse> {
        let PlanRequest { cluster, service, peers, nodes, delete } = call.into_inner();
        let nodes = nodes.map(|list| validate::nodes(list, None)).transpose()?;
        let request = validate::request(cluster, service, peers, nodes.clone(), delete)?;
        let survey = Survey {
            cluster: request.cluster.clone(),
            requests: vec![Ok(request)],
            nodes,
            syncs_nodes: false,
            live: None,
        };
        let PlanResult { changes, mut warnings, error, unserved } =
            self.backend.plan(survey).await?.results.pop().unwrap_or_default();
        warnings.extend(unserved);
        error.map_or(Ok(PlanResponse { changes, warnings }.into()), |error| Err(Failure::from(error).into()))
    }

    async fn plan_many(&self, call: Call<PlanManyRequest>) -> Reply<PlanManyResponse> {
        let PlanManyRequest { cluster, items, nodes, complete } = call.into_inner();
        let cluster = validate::cluster(cluster)?;
        validate::length("items", items.len())?;
        let nodes = nodes.map(|list| validate::nodes(list, None)).transpose()?;
        let live = complete.then(|| items.iter().filter_map(|item| item.service.clone()).collect());
        let request = |PlanItem { service, peers, delete }| {
            validate::request(Some(cluster.clone()), service, peers, None, delete)
        };
        let requests = items.into_iter().map(request).collect();
        Ok(self
            .backend
            .plan(Survey { cluster, requests, syncs_nodes: nodes.is_some(), nodes, live })
            .await?
            .into())
    }

    async fn list_orphans(&self, call: Call<ListOrphansRequest>) -> Reply<ListOrphansResponse> {
        let ListOrphansRequest { cluster, services } = call.into_inner();
        Ok(self.backend.orphans(validate::cluster(cluster)?, validate::live(services)?).await?.into())
    }

    async fn delete_orphan(&self, call: Call<DeleteOrphanRequest>) -> Reply<DeleteOrphanResponse> {
        let DeleteOrphanRequest { cluster, services, resource, nodes } = call.into_inner();
        let nodes = nodes.map(|list| validate::nodes(list, None)).transpose()?;
        let cluster = validate::cluster(cluster)?;
        let live = validate::live(services)?;
        let backend = self.backend.clone();
        let key = format!("orphan {:.500}", resource.to_lowercase());
        let work =
            move |cancel| async move { backend.delete_orphan(cluster, live, resource, nodes, &cancel).await };
        self.ledger.run(&key, Order::default(), work).await??;
        Ok(DeleteOrphanResponse {}.into())
    }

    async fn list_evidence(&self, call: Call<ListEvidenceRequest>) -> Reply<ListEvidenceResponse> {
        let ListEvidenceRequest { cluster, objects } = call.into_inner();
        let cluster = validate::cluster(cluster)?;
        let objects = cloudgate_common::validate::objects(objects)?;
        let evidence = self.backend.evidence(cluster, objects).await?;
        Ok(ListEvidenceResponse { evidence, place: self.backend.place().await? }.into())
    }

    async fn fence(&self, call: Call<FenceRequest>) -> Reply<FenceResponse> {
        self.backend.check_enabled().await?;
        let FenceRequest { epoch, service_uid, sequence } = call.into_inner();
        self.ledger.fence(epoch)?;
        if !service_uid.is_empty() {
            validate::uid("service_uid", &service_uid)?;
            self.ledger
                .run(&service_uid.to_ascii_lowercase(), Order { epoch, sequence }, async |_| ())
                .await?;
        }
        Ok(FenceResponse {}.into())
    }
}
