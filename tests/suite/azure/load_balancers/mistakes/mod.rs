//! Mistakes of users and operators, none of which may cost an address or reach another Service.

mod config;
mod controller;
mod former_pools;
mod groups;
mod moves;
mod reach;
mod readiness;
mod refused_edits;
mod replaced;
mod sharers;
mod spoiled;
mod swaps;
mod unlinking;

use std::time::Duration;

use cloudgate_simulators::azure::{Effect, Fault};
use tokio::time::sleep;

use super::*;

const LABEL: &str = "azure-dns-label-name";
const PIP_NAME: &str = "azure-pip-name";
const FIXED: &str = "azure-load-balancer-ipv4";
const IP_TAGS: &str = "azure-pip-ip-tags";
const SUBNET: &str = "azure-load-balancer-internal-subnet";
const OFFICE: (&str, &str) = ("azure-allowed-ip-ranges", "198.51.100.0/24");
const LINK: (&str, &str) = ("azure-pls-create", "true");

/// Ensures a Service, and returns it with its status.
async fn serve(bed: &Bed, service: &Service) -> Service {
    serve_among(bed, service, &[]).await
}

async fn serve_among(bed: &Bed, service: &Service, peers: &[&Service]) -> Service {
    let outcome = bed.send(Bed::request(service, peers)).await.unwrap();
    assert_eq!(outcome.unserved, []);
    Service { ingress: outcome.ingress, ..service.clone() }
}

/// Azure allows Private Link Services only where pools hold no addresses, so this sends no nodes.
async fn without_nodes(bed: &Bed, service: &Service) -> Result<Service, Failure> {
    let outcome = bed.send(EnsureRequest { nodes: None, ..Bed::request(service, &[]) }).await?;
    Ok(Service { ingress: outcome.ingress, ..service.clone() })
}

fn annotated(served: &Service, annotations: Annotations<'_>) -> Service {
    Service { annotations: service(0, &[], annotations).annotations, ..served.clone() }
}

fn address(service: &Service) -> &str {
    &service.ingress[0].ip
}

/// What the load balancers pass on, and what the security group lets in.
fn traffic(bed: &Bed) -> [BTreeSet<String>; 2] {
    [bed.state().served(), bed.state().security()]
}

fn add_users_address(bed: &Bed, name: &str, address: &str) {
    add_address(&bed.simulator, GROUP, name, address, "Standard", json!({}));
}

/// DNS labels by address.
fn labels(bed: &Bed) -> BTreeMap<String, String> {
    let label = |public: &Value| {
        let label = public["properties"]["dnsSettings"]["domainNameLabel"].as_str()?;
        Some((text(&public["properties"]["ipAddress"]).into(), label.into()))
    };
    bed.state().of_kind("publicIPAddresses").into_iter().filter_map(label).collect()
}

fn fails_later() -> Effect {
    Effect::FailOperation { code: "InvalidParameter".into() }
}

/// Runs a request until the cloud has seen `writes` writes, and then stops the process for good.
/// Returns a new process, or `None` if the request ended first.
async fn killed_after(bed: &Bed, writes: usize, service: &Service) -> Option<Bed> {
    killed_during(bed, writes, Bed::request(service, &[])).await
}

async fn killed_during(bed: &Bed, writes: usize, request: EnsureRequest) -> Option<Bed> {
    let simulator = bed.simulator.clone();
    let seen = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let (died, mut death) = tokio::sync::mpsc::unbounded_channel();
    let mortal = Client::new(tower::service_fn(move |request: cloudgate_http::Request| {
        let (simulator, seen, died) = (simulator.clone(), seen.clone(), died.clone());
        async move {
            let is_write = request.method() != "GET" && request.uri().path().starts_with("/subscriptions");
            if seen.fetch_add(is_write.into(), std::sync::atomic::Ordering::SeqCst) >= writes {
                let _ = died.send(());
                std::future::pending::<()>().await;
            }
            simulator.handle(request).await.ok_or_else(|| Error::Transport("connection reset".into()))
        }
    }));
    let config = config(&bed.changes);
    let arm = Arm::connect(&config, &Environment::default(), mortal).await.unwrap();
    let api = LoadBalancers::new(Azure::new(azure::Settings::new(&config).unwrap(), arm));
    let doomed = Bed { api, simulator: bed.simulator.clone(), changes: bed.changes.clone() };
    tokio::select! {
        _ = doomed.send(request) => return None,
        _ = death.recv() => {}
    }
    sleep(Duration::from_secs(5)).await;
    Some(bed.restarted().await)
}

/// The outcome and the message of a request that fails.
async fn failure_of(bed: &Bed, service: &Service, peers: &[&Service]) -> (Outcome, String) {
    let status = bed.api.ensure(Request::new(Bed::request(service, peers))).await.unwrap_err();
    (
        cloudgate_runtime::failure::attachment(&status, OUTCOME_TYPE_URL).unwrap_or_default(),
        status.message().into(),
    )
}
