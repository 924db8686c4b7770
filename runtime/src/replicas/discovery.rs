//! Finding replicas and checking their health. Each name and each replica has a task, so none waits for another.

use std::{collections::HashMap, io, net::SocketAddr, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use http::uri::Authority;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use super::{Health, Key, Shared, connection::Connection};
use crate::{failure::with_causes, server::STARTED_HEADER};

const CHECK_PERIOD: Duration = Duration::from_secs(1);
const LEAST_PERIOD: Duration = Duration::from_millis(100);
/// A replica that is silent for this many seconds is taken to be frozen.
const SILENT_SECONDS: u32 = 4;
/// A name is looked up every `CHECK_PERIOD` while a replica is down, and otherwise after this many.
const CALM_PERIODS: u32 = 5;

/// Gives the addresses of a `host:port`.
pub type Resolver = Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> + Send + Sync>;

pub(super) fn system_resolver() -> Resolver {
    Arc::new(|name| Box::pin(async move { Ok(tokio::net::lookup_host(name).await?.collect()) }))
}

/// A look-up that fails or hangs leaves the known replicas in use, so a DNS outage is no outage here.
pub(super) async fn follow(shared: Arc<Shared>, index: usize, name: Authority, resolve: Resolver) {
    let mut monitors = HashMap::new();
    loop {
        match resolve(name.to_string()).await {
            Ok(found) if !found.is_empty() => {
                monitors.retain(|address, _| found.contains(address));
                shared.view.send_modify(|view| {
                    view.retain(|key, _| key.0 != index || key.1.is_some_and(|known| found.contains(&known)));
                    for address in &found {
                        view.entry((index, Some(*address))).or_insert(Health::Unknown);
                    }
                });
                for address in found {
                    monitors.entry(address).or_insert_with(|| {
                        AbortOnDropHandle::new(tokio::spawn(monitor(
                            shared.clone(),
                            index,
                            name.clone(),
                            address,
                        )))
                    });
                }
            }
            Ok(_) => shared.report((index, None), Health::Down(format!("{name} has no address"))),
            Err(error) => shared.report((index, None), Health::Down(format!("{name}: {error}"))),
        }
        for _ in 0..CALM_PERIODS {
            sleep(CHECK_PERIOD).await;
            if shared.view.borrow().values().any(|health| matches!(health, Health::Down(_))) {
                break;
            }
        }
    }
}

async fn monitor(shared: Arc<Shared>, index: usize, name: Authority, address: SocketAddr) {
    let key = (index, Some(address));
    loop {
        let cause = match unless_silent(Connection::open(&name, address, &shared.peer)).await {
            Some(Ok(connection)) => keep_checking(&shared, key, connection).await,
            Some(Err(error)) => with_causes(&*error),
            None => silence(),
        };
        shared.report(key, Health::Down(format!("{address}: {cause}")));
        rest(&shared).await;
    }
}

/// Returns why the connection is of no more use.
async fn keep_checking(shared: &Shared, key: Key, connection: Connection) -> String {
    let mut client = HealthClient::new(connection.clone());
    let service = shared.peer.service;
    let mut is_reported = false;
    loop {
        let started = match unless_silent(client.check(HealthCheckRequest { service: service.into() })).await
        {
            Some(Ok(reply)) if reply.get_ref().status() == ServingStatus::Serving => {
                reply.metadata().get(STARTED_HEADER).and_then(|text| text.to_str().ok()?.parse().ok())
            }
            Some(Ok(_)) => return "it is stopping".into(),
            // The gateway is there, and a call will be told why it is refused.
            Some(Err(status))
                if service.is_empty()
                    && matches!(status.code(), Code::PermissionDenied | Code::Unimplemented) =>
            {
                None
            }
            Some(Err(status)) if status.code() == Code::NotFound => return "it is another service".into(),
            Some(Err(status)) => {
                return std::error::Error::source(&status)
                    .map_or_else(|| status.message().into(), with_causes);
            }
            None => {
                connection.sever();
                return silence();
            }
        };
        if !std::mem::replace(&mut is_reported, true) {
            shared.report(
                key,
                Health::Serving { connection: connection.clone(), started: started.unwrap_or(u64::MAX) },
            );
        }
        if connection.closed.run_until_cancelled(rest(shared)).await.is_none() {
            return "the connection was closed".into();
        }
    }
}

/// Waits for the next check, which a call that found no replica brings forward.
async fn rest(shared: &Shared) {
    let _ = tokio::join!(timeout(CHECK_PERIOD, shared.doubt.notified()), sleep(LEAST_PERIOD));
}

/// Counts seconds one by one, so that a pause of this process is not blamed on the peer.
async fn unless_silent<T>(work: impl Future<Output = T>) -> Option<T> {
    let mut work = std::pin::pin!(work);
    for _ in 0..SILENT_SECONDS {
        if let Ok(result) = timeout(Duration::from_secs(1), &mut work).await {
            return Some(result);
        }
    }
    None
}

fn silence() -> String {
    format!("silent for {SILENT_SECONDS} s")
}
