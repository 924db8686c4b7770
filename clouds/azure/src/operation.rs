//! Following a long-running operation to its end.

use std::time::Duration;

use cloudgate_http::{Response, header, retry_after};
use http::{Method, StatusCode};
use serde::Deserialize;
use tokio::time::{sleep, timeout};
use url::Url;

use crate::{Arm, ArmError, ErrorClass};

/// The slowest network writes on record took under three minutes.
const DEADLINE: Duration = Duration::from_secs(15 * 60);
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// How many polls in a row may be refused. Passing faults only count against the deadline.
const MAX_REFUSED_POLLS: u32 = 5;

/// An accepted write. Dropping it, or the future of a wait, stops the polling; ARM carries on.
#[must_use]
pub struct Operation {
    arm: Arm,
    action: String,
    /// `None` once it has succeeded.
    monitor: Option<(Monitor, Url)>,
    asked_wait: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
enum Monitor {
    AsyncOperation,
    Location,
    Resource,
    DeletedResource,
}

/// What a read that was made anyway shows of the operation's resource.
#[derive(Clone, Copy, PartialEq)]
pub enum Glimpse {
    Running,
    Succeeded,
    /// Only a poll can tell, or can tell why.
    Unclear,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Progress {
    status: Option<String>,
    provisioning_state: Option<String>,
    properties: Option<Box<Progress>>,
}

fn resource_state(response: &Response) -> Option<String> {
    serde_json::from_slice::<Progress>(response.body()).ok()?.properties?.provisioning_state
}

impl Operation {
    pub(crate) fn started(
        arm: Arm,
        action: String,
        method: &Method,
        url: Url,
        response: &Response,
    ) -> Result<Self, ArmError> {
        let link = |name| header(response, name).map(|link| arm.own_link(link)).transpose();
        let link = |name| link(name).map_err(|problem| ArmError::unreadable(action.clone(), problem));
        let state = resource_state(response);
        let accepted = response.status() == StatusCode::ACCEPTED;
        let succeeded =
            !accepted && state.as_deref().is_some_and(|state| state.eq_ignore_ascii_case("Succeeded"));
        let monitor = match (link("azure-asyncoperation")?, link("location")?) {
            _ if succeeded => None,
            (Some(url), _) => Some((Monitor::AsyncOperation, url)),
            (None, Some(url)) => Some((Monitor::Location, url)),
            _ if !accepted && state.is_none() => None,
            _ if method == Method::DELETE => Some((Monitor::DeletedResource, url)),
            _ => Some((Monitor::Resource, url)),
        };
        Ok(Self { arm, action, monitor, asked_wait: retry_after(response) })
    }

    pub async fn wait(self) -> Result<(), ArmError> {
        self.wait_with(|| std::future::ready(Glimpse::Unclear)).await
    }

    /// Waits, asking `glimpse` before each poll. One shared list call can so stand in for many polls.
    pub async fn wait_with<F: Future<Output = Glimpse>>(
        mut self,
        glimpse: impl Fn() -> F,
    ) -> Result<(), ArmError> {
        let Some((monitor, url)) = self.monitor.take() else { return Ok(()) };
        let mut last_fault = None;
        let following = async {
            let mut unasked_wait = Duration::from_secs(1);
            let mut refused = 0;
            loop {
                sleep(self.asked_wait.unwrap_or(unasked_wait).clamp(SHORTEST_WAIT, LONGEST_WAIT)).await;
                unasked_wait = (unasked_wait * 3 / 2).min(Duration::from_secs(5));
                match glimpse().await {
                    Glimpse::Succeeded => return Ok(()),
                    Glimpse::Running => continue,
                    Glimpse::Unclear => {}
                }
                match self.arm.send(&self.action, Method::GET, &url, None, Default::default()).await {
                    Ok(response) => {
                        (self.asked_wait, refused) = (retry_after(&response), 0);
                        if let Some(end) = self.verdict(monitor, &response) {
                            return end;
                        }
                    }
                    Err(error)
                        if monitor == Monitor::DeletedResource && error.class == ErrorClass::Absent =>
                    {
                        return Ok(());
                    }
                    Err(error) if matches!(error.class, ErrorClass::Transient | ErrorClass::Throttled) => {
                        last_fault = Some(error)
                    }
                    // Only `Location` reports the operation's own failure as an HTTP error.
                    Err(error) if monitor == Monitor::Location && error.class != ErrorClass::Denied => {
                        return Err(error.of_operation());
                    }
                    Err(error) if refused == MAX_REFUSED_POLLS => {
                        return Err(ArmError::new(
                            ErrorClass::Transient,
                            self.action.clone(),
                            format!("cannot follow the operation: {error}"),
                        ));
                    }
                    Err(_) => refused += 1,
                }
            }
        };
        timeout(DEADLINE, following).await.unwrap_or_else(|_| {
            let fault = last_fault
                .map(|fault| format!("; the last failed poll said: {}", fault.message))
                .unwrap_or_default();
            let message =
                format!("the operation has not ended after {} minutes{fault}", DEADLINE.as_secs() / 60);
            Err(ArmError::new(ErrorClass::TimedOut, self.action, message))
        })
    }

    fn verdict(&self, monitor: Monitor, response: &Response) -> Option<Result<(), ArmError>> {
        let state = match monitor {
            Monitor::Location => return (response.status() != StatusCode::ACCEPTED).then_some(Ok(())),
            Monitor::AsyncOperation => serde_json::from_slice::<Progress>(response.body()).ok()?.status?,
            Monitor::Resource | Monitor::DeletedResource => resource_state(response)?,
        };
        match state.to_ascii_lowercase().as_str() {
            "succeeded" | "completed" if monitor != Monitor::DeletedResource => Some(Ok(())),
            "failed" | "canceled" | "cancelled" => {
                Some(Err(ArmError::from_reply(self.action.clone(), response).of_operation()))
            }
            _ => None,
        }
    }
}
