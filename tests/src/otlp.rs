//! A collector that receives spans by OTLP over gRPC.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value::Value},
    trace::v1 as api,
};
use tokio::task::JoinSet;
use tonic::{
    Request, Response, Status,
    service::Routes,
    transport::{Server, server::TcpIncoming},
};

#[derive(Clone, Debug)]
pub struct Span {
    /// The `service.name`, such as `cloudgate-gateway`.
    pub process: String,
    pub name: String,
    /// In hexadecimal, as in logs and Events.
    pub trace_id: String,
    pub raw: api::Span,
}

fn attribute(attributes: &[KeyValue], key: &str) -> String {
    match attributes.iter().find(|pair| pair.key == key).and_then(|pair| pair.value.clone()?.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        _ => String::new(),
    }
}

impl Span {
    /// Empty if it is not set.
    pub fn attribute(&self, key: &str) -> String {
        attribute(&self.raw.attributes, key)
    }

    /// The spans from the root down to this one, or `None` if one between is not among `all`.
    pub fn lineage<'a>(&'a self, all: &'a [Span]) -> Option<Vec<&'a Span>> {
        if self.raw.parent_span_id.is_empty() {
            return Some(vec![self]);
        }
        let is_parent =
            |span: &&Span| span.trace_id == self.trace_id && span.raw.span_id == self.raw.parent_span_id;
        Some([all.iter().find(is_parent)?.lineage(all)?, vec![self]].concat())
    }
}

#[derive(Clone, Default)]
pub struct Inbox(Arc<Mutex<Vec<Span>>>);

impl Inbox {
    pub fn routes(&self) -> Routes {
        Routes::new(TraceServiceServer::new(self.clone()))
    }

    pub fn spans(&self) -> Vec<Span> {
        self.0.lock().unwrap().clone()
    }
}

#[tonic::async_trait]
impl TraceService for Inbox {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let process = attribute(&batch.resource.unwrap_or_default().attributes, "service.name");
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|raw| Span {
                process: process.clone(),
                name: raw.name.clone(),
                trace_id: raw.trace_id.iter().map(|byte| format!("{byte:02x}")).collect(),
                raw,
            });
            self.0.lock().unwrap().extend(spans);
        }
        Ok(Response::new(Default::default()))
    }
}

pub struct Collector {
    /// For `OTEL_EXPORTER_OTLP_ENDPOINT`.
    pub url: String,
    inbox: Inbox,
    _serving: JoinSet<Result<(), tonic::transport::Error>>,
}

impl Collector {
    pub fn start(address: SocketAddr) -> Self {
        let (incoming, inbox) = (TcpIncoming::bind(address).unwrap(), Inbox::default());
        let url = format!("http://{}", incoming.local_addr().unwrap());
        let serving = Server::builder().add_routes(inbox.routes()).serve_with_incoming(incoming);
        Self { url, inbox, _serving: JoinSet::from_iter([serving]) }
    }

    pub fn spans(&self) -> Vec<Span> {
        self.inbox.spans()
    }

    /// The spans of one trace, if they form one whole tree. A parent arrives after its children.
    pub fn tree(&self, trace_id: &str) -> Option<Vec<Span>> {
        let spans = Vec::from_iter(self.spans().into_iter().filter(|span| span.trace_id == trace_id));
        let roots = spans.iter().filter(|span| span.raw.parent_span_id.is_empty()).count();
        (roots == 1 && spans.iter().all(|span| span.lineage(&spans).is_some())).then_some(spans)
    }
}
