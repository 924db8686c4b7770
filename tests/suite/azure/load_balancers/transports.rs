//! Services whose link to ARM misbehaves.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::Instant;

use super::*;

impl Bed {
    /// A restarted service that sends nothing more once `life` has passed.
    pub async fn dying_after(&self, life: Duration) -> Self {
        let (cloud, end) = (self.simulator.clone(), Instant::now() + life);
        let transport = Client::new(tower::service_fn(move |request| {
            let cloud = cloud.clone();
            async move {
                if Instant::now() >= end {
                    std::future::pending::<()>().await;
                }
                Ok::<_, Error>(cloud.handle(request).await.unwrap())
            }
        }));
        Self::through(transport, self.simulator.clone(), self.changes.clone()).await
    }

    /// A restarted service, and a function that makes each of its reads give its first answer again for a while.
    pub async fn lagging(&self) -> (Self, impl Fn(Duration) + use<>) {
        let first_answers = Arc::new(Mutex::new(BTreeMap::new()));
        let lags_until = Arc::new(Mutex::new(Instant::now()));
        let shared = (self.simulator.clone(), first_answers, lags_until.clone());
        let transport = Client::new(tower::service_fn(move |request: cloudgate_http::Request| {
            let (cloud, first_answers, lags_until) = shared.clone();
            async move {
                let key = (request.method() == "GET").then(|| request.uri().to_string());
                let reply = cloud.handle(request).await.unwrap();
                let Some(key) = key else { return Ok::<_, Error>(reply) };
                let first = first_answers.lock().unwrap().entry(key).or_insert_with(|| reply.clone()).clone();
                Ok(if Instant::now() < *lags_until.lock().unwrap() { first } else { reply })
            }
        }));
        let bed = Self::through(transport, self.simulator.clone(), self.changes.clone()).await;
        (bed, move |time| *lags_until.lock().unwrap() = Instant::now() + time)
    }
}
