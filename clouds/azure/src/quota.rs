//! How ARM throttles.

use std::{sync::Arc, time::Duration};

use cloudgate_http::{
    Client, Error, Middleware, Request, Response, retry_after, send,
    throttle::{Policy, Quota, Refusal},
};
use http::Method;
use tokio::sync::Semaphore;

use crate::{ArmError, ErrorClass};

const READS: Quota = Quota {
    name: "reads",
    burst: 250.0,
    per_second: 25.0,
    remaining_header: "x-ms-ratelimit-remaining-subscription-reads",
};
const WRITES: Quota = Quota {
    name: "writes",
    burst: 200.0,
    per_second: 10.0,
    remaining_header: "x-ms-ratelimit-remaining-subscription-writes",
};
const DELETES: Quota =
    Quota { name: "deletes", remaining_header: "x-ms-ratelimit-remaining-subscription-deletes", ..WRITES };
/// Apart from other writes, so that reading keys does not queue behind [`StorageWindow`].
const STORAGE_WRITES: Quota = Quota { name: "storage writes", ..WRITES };
/// Storage takes ten writes in any one second, and sends no header about it.
const STORAGE_SLOTS: usize = 10;
/// That second, and a margin for a write that arrives late.
const STORAGE_WINDOW: Duration = Duration::from_millis(1100);
/// A longer `Retry-After` is the throttle's to wait out.
const LONGEST_HOLD: Duration = Duration::from_secs(60);
const FRONT_DOOR: &str = "Azure Resource Manager";

fn provider(request: &Request) -> &str {
    let mut after_providers =
        request.uri().path().split('/').skip_while(|part| !part.eq_ignore_ascii_case("providers"));
    after_providers.nth(1).unwrap_or(FRONT_DOOR)
}

fn is_storage_write(request: &Request) -> bool {
    !matches!(*request.method(), Method::GET | Method::HEAD | Method::POST)
        && provider(request).eq_ignore_ascii_case("Microsoft.Storage")
}

/// Keeps writes inside Storage's limit. Each holds a slot for the window and until it is answered. An even
/// pace would not do: writes that a stall holds up arrive together, on top of those sent after it.
pub struct StorageWindow(Arc<Semaphore>);

impl Default for StorageWindow {
    fn default() -> Self {
        Self(Semaphore::new(STORAGE_SLOTS).into())
    }
}

impl Middleware for StorageWindow {
    async fn call(&self, request: Request, next: Client) -> Result<Response, Error> {
        if !is_storage_write(&request) {
            return send(&next, request).await;
        }
        let slot = Arc::new(self.0.clone().acquire_owned().await);
        let hold = |time: Duration| {
            let slot = slot.clone();
            let elapsed = tokio::time::sleep(time);
            tokio::spawn(async move {
                elapsed.await;
                drop(slot);
            });
        };
        hold(STORAGE_WINDOW);
        let response = send(&next, request).await?;
        // The writes that wait here are past the throttle, and its pause would not stop them.
        if let Some(wait) = retry_after(&response).filter(|_| response.status() == 429) {
            hold(wait.min(LONGEST_HOLD));
        }
        Ok(response)
    }
}

pub struct ArmQuotas;

impl Policy for ArmQuotas {
    fn classify(&self, request: &Request) -> (Quota, String) {
        let provider = provider(request);
        let quota = match *request.method() {
            Method::GET | Method::HEAD => READS,
            _ if is_storage_write(request) => STORAGE_WRITES,
            Method::DELETE => DELETES,
            _ => WRITES,
        };
        // Each machine has a small quota of updates, and using it up must not hold back other machines' disks.
        if provider == "Microsoft.Compute"
            && String::from_utf8_lossy(request.body()).contains("\"dataDisks\"")
        {
            return (quota, format!("{provider}:{}", request.uri().path()));
        }
        (quota, provider.to_owned())
    }

    fn refusal(&self, api: &str, response: &Response) -> Option<Refusal> {
        if response.status() != 429 {
            return None;
        }
        // A 429 also stands for "this resource is locked", which must not slow anything else down.
        let error = ArmError::from_reply(String::new(), response);
        let whole_quota = cloudgate_http::header(response, "x-ms-failure-cause") == Some("gateway")
            || error.code.ends_with("RequestsThrottled");
        let by = if whole_quota { FRONT_DOOR } else { api.split(':').next().unwrap_or(api) }.to_owned();
        (error.class == ErrorClass::Throttled).then_some(Refusal {
            by,
            code: error.code.clone(),
            whole_quota,
        })
    }
}
