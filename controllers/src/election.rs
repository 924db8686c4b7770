//! Leader election that interoperates with client-go's: conditional updates, no trust in other hosts'
//! clocks, and stepping down before anyone else may step up.

use std::time::Duration;

use cloudgate_runtime::failure::with_causes;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, Client, api::ObjectMeta};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

#[derive(Clone, Debug)]
pub struct Options {
    pub namespace: String,
    pub name: String,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

pub(crate) struct Election {
    leases: Api<Lease>,
    options: Options,
    identity: String,
    /// The Lease as last seen, and when it was first seen so, by this host's clock.
    observed: Option<(LeaseSpec, Instant)>,
    /// When the last successful claim was sent.
    renewed_at: Instant,
    lease_ends: watch::Sender<Instant>,
}

enum Claim {
    Held { epoch: u64 },
    TakenBy(String),
}

impl Election {
    pub fn new(client: Client, options: Options) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "cloudgate".into());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        Self {
            leases: Api::namespaced(client, &options.namespace),
            options,
            identity,
            observed: None,
            renewed_at: Instant::now(),
            lease_ends: watch::Sender::new(Instant::now()),
        }
    }

    /// The earliest that anybody else may take the Lease. Each renewal puts it off.
    pub fn lease_ends(&self) -> watch::Receiver<Instant> {
        self.lease_ends.subscribe()
    }

    /// Waits for the Lease, and returns this term's epoch.
    pub async fn acquire(&mut self) -> u64 {
        let mut reported = String::new();
        loop {
            match timeout(self.options.renew_deadline, self.claim()).await {
                Ok(Ok(Claim::Held { epoch })) => {
                    tracing::info!(identity = self.identity, "leading");
                    return epoch;
                }
                Ok(Ok(Claim::TakenBy(holder))) if holder == reported => {}
                Ok(Ok(Claim::TakenBy(holder))) => {
                    tracing::info!(holder, "waiting for the leader Lease");
                    reported = holder;
                }
                Ok(Err(error)) => {
                    tracing::warn!(error = with_causes(&error), "cannot claim the leader Lease")
                }
                Err(_) => tracing::warn!("cannot claim the leader Lease: the API server does not answer"),
            }
            sleep(self.options.retry_period.mul_f64(1.0 + fastrand::f64() / 5.0)).await;
        }
    }

    /// Renews the Lease for as long as it can, and then says why it could not.
    pub async fn hold(&mut self) -> String {
        let mut cause = String::from("the API server does not answer");
        loop {
            let deadline = self.renewed_at + self.options.renew_deadline;
            let renewing = async {
                sleep(self.options.retry_period).await;
                self.claim().await
            };
            match timeout_at(deadline, renewing).await {
                Ok(Ok(Claim::Held { .. })) => {}
                Ok(Ok(Claim::TakenBy(holder))) => return format!("{holder} holds it now"),
                Ok(Err(error)) => cause = with_causes(&error),
                Err(_) => return format!("it was not renewed in {:?}: {cause}", self.options.renew_deadline),
            }
        }
    }

    /// Lets the next leader start at once. If this fails, the Lease runs out by itself.
    pub async fn release(self) {
        let releasing = async {
            let mut lease = self.leases.get(&self.options.name).await?;
            if let Some(spec) =
                lease.spec.as_mut().filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity))
            {
                (spec.holder_identity, spec.lease_duration_seconds) = (Some(String::new()), Some(1));
                self.leases.replace(&self.options.name, &Default::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        if !matches!(timeout(Duration::from_secs(3), releasing).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the leader Lease");
        }
    }

    async fn claim(&mut self) -> kube::Result<Claim> {
        let began = Instant::now();
        let name = &self.options.name;
        let existing = self.leases.get_opt(name).await?;
        let mut spec = existing.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let unchanged_since = self
            .observed
            .take()
            .filter(|(seen, _)| *seen == spec)
            .map_or_else(Instant::now, |(_, since)| since);
        self.observed = Some((spec.clone(), unchanged_since));

        let now = Some(MicroTime(Timestamp::now()));
        let holder = spec.holder_identity.replace(self.identity.clone()).unwrap_or_default();
        if holder != self.identity {
            let their_duration = spec.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
            if !holder.is_empty()
                && unchanged_since.elapsed()
                    < their_duration.map_or(self.options.lease_duration, Duration::from_secs)
            {
                return Ok(Claim::TakenBy(holder));
            }
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.options.lease_duration.as_secs_f64().ceil() as i32);
        // The resource version in the metadata makes the update conditional.
        let written = match existing {
            Some(lease) => {
                self.leases.replace(name, &Default::default(), &Lease { spec: Some(spec), ..lease }).await?
            }
            None => {
                let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
                self.leases.create(&Default::default(), &Lease { metadata, spec: Some(spec) }).await?
            }
        };
        self.renewed_at = began;
        self.lease_ends.send_replace(began + self.options.lease_duration);
        Ok(Claim::Held { epoch: crate::epoch_of(written.metadata.resource_version.as_deref()) })
    }
}
