//! Following the operation that every write starts.

use std::time::Duration;

use cloudgate_http::ErrorClass;
use http::Method;
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout};

use crate::{ApiError, Compute, Link, Query, client::Call};

const DEADLINE: Duration = Duration::from_secs(15 * 60);
/// A wait may be answered at once, when the API is overloaded.
const PACE: Duration = Duration::from_secs(1);
const SLOWEST_PACE: Duration = Duration::from_secs(10);

impl Compute {
    /// Waits until an operation on `subject` is done, and says how it ended.
    pub(crate) async fn finish(
        &self,
        action: &str,
        subject: &Link,
        operation: Value,
    ) -> Result<(), ApiError> {
        let done = self.wait_out(action, subject, operation).await?;
        let status = done["httpErrorStatusCode"].as_u64().and_then(|status| u16::try_from(status).ok());
        match status.filter(|status| *status >= 300) {
            None if done["error"].is_null() => Ok(()),
            status => Err(ApiError::of(action, Some(subject), status.unwrap_or(500), &done)),
        }
    }

    /// Waits for the operations that are running on a resource, such as those of a process that has died.
    pub async fn await_rest(&self, subject: &Link) -> Result<(), ApiError> {
        let query = Query { filter: "status ne DONE", fields: "name,status,targetLink", page_size: None };
        for operation in self.list::<Value>(&subject.collection().beside("operations"), query).await? {
            if operation["targetLink"].as_str().and_then(|link| self.location().link(link)).as_ref()
                == Some(subject)
            {
                self.wait_out(&format!("wait for {}", subject.name()), subject, operation).await?;
            }
        }
        Ok(())
    }

    async fn wait_out(&self, action: &str, subject: &Link, mut operation: Value) -> Result<Value, ApiError> {
        let is_plain = |name: &&str| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        let name = operation["name"].as_str().filter(is_plain);
        let name = name.ok_or_else(|| ApiError::unreadable(action, "it names no operation"))?.to_owned();
        // Not its `selfLink`, which could take the token to another host.
        let path = format!("{}/{name}/wait", subject.collection().beside("operations").as_str());
        let waiting = format!("{action}: wait for {name}");
        let following = async {
            let _place = self.wire.waits.acquire().await;
            let mut pace = PACE;
            let mut next = Instant::now();
            while operation["status"] != "DONE" {
                sleep_until(next).await;
                next = Instant::now() + pace;
                match self
                    .wire
                    .send_on(&self.wire.unthrottled, &Call::new(&waiting, Method::POST, &path))
                    .await
                {
                    Ok(reply) => operation = serde_json::from_slice(reply.body()).unwrap_or_default(),
                    Err(error) if matches!(error.class, ErrorClass::Transient | ErrorClass::Throttled) => {
                        pace = (pace * 2).min(SLOWEST_PACE);
                    }
                    // Of no class that would pass for the outcome of the write.
                    Err(error) => {
                        return Err(ApiError::new(ErrorClass::Misconfigured, &waiting, &error.message));
                    }
                }
            }
            Ok(operation)
        };
        timeout(DEADLINE, following).await.unwrap_or_else(|_| {
            let message = format!("{name} has not ended after {} minutes", DEADLINE.as_secs() / 60);
            Err(ApiError::new(ErrorClass::TimedOut, action, message))
        })
    }
}
