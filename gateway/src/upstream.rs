//! One capability behind the gateway. Its replicas, limit and health are shared with no other.

use std::sync::Arc;

use cloudgate_runtime::{
    Failure,
    call::{Ending, Request, Response},
    client::Address,
    metrics::meter,
    replicas::{Peer, Replicas, Spread},
    server::services_with,
    tls::{Identity, Tls},
};
use opentelemetry::{KeyValue, metrics::Counter};
use tokio::sync::Semaphore;
use tonic::{Code, Status};
use tonic_health::{ServingStatus, server::HealthReporter};
use tracing::Span;

use crate::access;

pub struct Upstream {
    service: &'static str,
    replicas: Replicas,
    max_calls: u16,
    slots: Arc<Semaphore>,
    label: KeyValue,
    shed: Counter<u64>,
}

impl Upstream {
    pub fn new(service: &'static str, address: &Address, max_calls: u16, tls: Option<&Tls>) -> Self {
        let identity = Identity::serving(service);
        // No service holds the gateway's identity, so one without its own is never trusted.
        let tls = tls.map(|tls| (tls.clone(), identity.unwrap_or(Identity::Gateway)));
        let label = KeyValue::new("capability", identity.map_or(service, Identity::role));
        let limit = meter().u64_gauge("cloudgate.gateway.max_calls");
        let limit = limit.with_description("How many calls may be under way at once").build();
        limit.record(max_calls.into(), std::slice::from_ref(&label));
        let shed = meter().u64_counter("cloudgate.gateway.shed");
        let shed = shed.with_description("Calls refused because too many were under way").build();
        shed.add(0, std::slice::from_ref(&label));
        let replicas = Replicas::new(address, Peer { service, tls });
        let slots = Semaphore::new(max_calls.into());
        Self { service, replicas, max_calls, slots: slots.into(), label, shed }
    }

    /// Passes a call on as bytes.
    pub async fn forward(&self, request: Request) -> Response {
        let spread = access::spread(request.uri().path());
        let slot = self.slots.clone().try_acquire_owned();
        // A fence is what frees the slots that a deposed leader holds.
        if slot.is_err() && spread != Spread::All {
            self.shed.add(1, std::slice::from_ref(&self.label));
            let message = format!("{} has its limit of {} calls under way", self.service, self.max_calls);
            // Not RESOURCE_EXHAUSTED, which callers take for a cloud quota.
            let refusal = Failure::new(Code::Unavailable, "Overloaded", message);
            return Status::from(refusal.retry_after(std::time::Duration::from_secs(1))).into_http();
        }
        let response = self.replicas.send(request, spread).await.unwrap_or_else(Status::into_http);
        Ending::new(Span::none(), move |_| drop(slot)).follow(response)
    }

    /// Reports health under the capability's name. The gateway's own, named "", is unaffected.
    pub async fn report_health(self: Arc<Self>, reporter: HealthReporter) {
        let replicas = meter().u64_gauge("cloudgate.gateway.replicas");
        let replicas = replicas.with_description("The replicas that the gateway knows, by state").build();
        let mut last = None;
        loop {
            let census = self.replicas.census(last).await;
            last = Some(census);
            for (state, count) in [("serving", census.serving), ("down", census.down)] {
                replicas.record(count as u64, &[self.label.clone(), KeyValue::new("state", state)]);
            }
            let status = if census.serving > 0 { ServingStatus::Serving } else { ServingStatus::NotServing };
            for service in services_with(self.service) {
                reporter.set_service_status(service, status).await;
            }
        }
    }
}
