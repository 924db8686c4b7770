//! Going on without a zone that is down.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use cloudgate_runtime::{Failure, lock};
use tokio::time::{Instant, timeout};
use tonic::Code;

const MAX_WAIT: Duration = Duration::from_secs(15);
/// For how long a zone that has failed is not asked again, so that its retries do not slow every request.
const PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Outages(Mutex<HashMap<String, (Instant, Failure)>>);

impl Outages {
    /// Reads from a zone that the caller may be able to do without.
    pub async fn attempt<T>(
        &self,
        zone: &str,
        read: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        if let Some((_, failure)) = lock(&self.0).get(zone).filter(|(since, _)| since.elapsed() < PAUSE) {
            return Err(failure.clone());
        }
        let silent =
            || Failure::new(Code::DeadlineExceeded, "CloudTimedOut", format!("zone {zone} does not answer"));
        let result = timeout(MAX_WAIT, read).await.unwrap_or_else(|_| Err(silent()));
        if let Err(failure) = &result {
            lock(&self.0).insert(zone.into(), (Instant::now(), failure.clone()));
        }
        result
    }
}
