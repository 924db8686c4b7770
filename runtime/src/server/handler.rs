//! What a server does around each call: authorises, traces, counts, and enforces the deadline.

use std::{
    collections::{BTreeSet, HashSet},
    sync::LazyLock,
    time::{Instant, SystemTime},
};

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram, UpDownCounter},
};
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::{Code, Status, service::Routes};
use tower::ServiceExt;
use tracing::{Instrument, Span};

use super::{Policy, STARTED_HEADER, size};
use crate::{
    Failure,
    call::{self, Deadline, Ending, Request, Response},
    metrics::{self, meter},
    telemetry,
    tls::Identity,
};

/// The path of every method of the API. Only these become labels, since a caller can send any path.
pub static METHODS: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let mut paths = HashSet::new();
    let files = FileDescriptorSet::decode(cloudgate_proto::BARE_DESCRIPTORS).unwrap_or_default().file;
    for file in files.iter().filter(|file| file.package().starts_with("cloudgate.")) {
        for service in &file.service {
            let name = format!("{}.{}", file.package(), service.name());
            paths.extend(service.method.iter().map(|method| format!("/{name}/{}", method.name())));
        }
    }
    paths
});

/// `service`, and the others of its package, which the same process answers.
pub fn services_with(service: &str) -> BTreeSet<&str> {
    let package = |name: &str| name.rsplit_once('.').map(|(package, _)| package.to_owned());
    let all = METHODS.iter().map(|path| call::split(path).0);
    all.filter(|other| package(other) == package(service)).chain([service]).collect()
}

#[derive(Clone)]
pub(super) struct Handler {
    routes: Routes,
    policy: Policy,
    /// "gateway" or "service", since a call passes through both.
    server: &'static str,
    is_read_only: bool,
    started: u64,
    calls: Counter<u64>,
    active: UpDownCounter<i64>,
    duration: Histogram<f64>,
}

impl Handler {
    pub fn new(routes: Routes, policy: Policy, server: &'static str, is_read_only: bool) -> Self {
        let started = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let calls =
            meter().u64_counter("cloudgate.rpc.calls").with_description("gRPC calls that have ended").build();
        let active = meter()
            .i64_up_down_counter("cloudgate.rpc.active")
            .with_description("gRPC calls under way")
            .build();
        let duration = metrics::seconds("cloudgate.rpc.duration", "How long gRPC calls took");
        Self {
            routes: routes.prepare(),
            policy,
            server,
            is_read_only,
            started: started.as_micros() as u64,
            calls,
            active,
            duration,
        }
    }

    /// `caller` is `None` without TLS, where callers are not told apart.
    pub async fn handle(self, caller: Option<&[Identity]>, mut request: Request) -> Response {
        let span = telemetry::server_span(&request);
        let deadline = Deadline::of(&request);
        let path = request.uri().path();
        let ending = self.measure(path, &span);
        let is_health = call::split(path).0 == call::HEALTH;
        let allowed = span.in_scope(|| {
            caller.map_or(Ok(()), |caller| self.authorise(caller, path))?;
            self.refuse_if_read_only(path)
        });
        if let Some(deadline) = deadline {
            request.extensions_mut().insert(deadline);
        }
        let answering = async {
            allowed?;
            // The gateway passes messages on as they are.
            let is_decoded = self.server != "gateway" && METHODS.contains(request.uri().path());
            let request = if is_decoded { size::bounded(request).await? } else { request };
            self.routes.oneshot(request).await.map_err(|never| match never {})
        };
        let mut response =
            Deadline::bound(deadline, answering).instrument(span).await.unwrap_or_else(Status::into_http);
        if is_health {
            response.headers_mut().insert(STARTED_HEADER, self.started.into());
        }
        ending.follow_until(deadline, response)
    }

    fn authorise(&self, caller: &[Identity], path: &str) -> Result<(), Status> {
        if caller.iter().any(|identity| (self.policy)(*identity, path)) {
            return Ok(());
        }
        let who = match caller {
            [] => "a certificate with no cloudgate identity".into(),
            _ => Vec::from_iter(caller.iter().map(|identity| identity.dns_name())).join(" and "),
        };
        let refusal =
            Failure::new(Code::PermissionDenied, "NotAllowed", format!("{who} may not call {path}"));
        tracing::warn!("{refusal}");
        Err(refusal.into())
    }

    fn refuse_if_read_only(&self, path: &str) -> Result<(), Status> {
        if !self.is_read_only || path.starts_with("/grpc.") || call::only_looks(call::split(path).1) {
            return Ok(());
        }
        let message = format!("this {} is read-only, so nobody may call {path:.200}", self.server);
        let refusal = Failure::new(Code::PermissionDenied, "ReadOnly", message);
        tracing::warn!("{refusal}");
        Err(refusal.into())
    }

    fn measure(&self, path: &str, span: &Span) -> Ending {
        if path.starts_with("/grpc.") {
            return Ending::new(Span::none(), |_| ());
        }
        let (service, method) = METHODS.get(path).map_or(("", "unknown"), |path| call::split(path));
        let capability = Identity::serving(service).map_or("unknown", Identity::role);
        let [server, capability, method] =
            [("server", self.server), ("capability", capability), ("method", method)]
                .map(|(key, value)| KeyValue::new(key, value));
        self.active.add(1, &[server.clone(), capability.clone()]);
        let this = self.clone();
        let began = Instant::now();
        let end_span = telemetry::end_rpc(span);
        Ending::new(span.clone(), move |code| {
            end_span(code);
            let labels = [server, capability, method, KeyValue::new("code", format!("{code:?}"))];
            this.active.add(-1, &labels[..2]);
            this.duration.record(began.elapsed().as_secs_f64(), &labels[..3]);
            this.calls.add(1, &labels);
        })
    }
}
