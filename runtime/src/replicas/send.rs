//! Choosing a replica for a call, and another if the connection fails. Every method is idempotent.

use std::{sync::atomic::Ordering, time::Duration};

use futures::future::join_all;
use http_body_util::Full;
use hyper::body::Bytes;
use tokio::time::{Instant, timeout_at};
use tonic::{Code, Status, body::Body};
use tower::ServiceExt;
use tracing::Instrument;

use super::{Health, Replicas, View, connection::Connection, reply};
use crate::{
    Failure,
    call::{self, Deadline, Ending, Request, Response},
    failure::with_causes,
    telemetry,
};

const MAX_ATTEMPTS: usize = 3;
/// How long a call waits for a replica to come back.
const MAX_WAIT: Duration = Duration::from_millis(500);
/// How long after its start a process waits to hear from replicas for the first time.
const WARM_UP: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spread {
    /// Each replica in turn.
    Any,
    /// The replica that has run longest. All gateways agree on it, and scaling up does not change it.
    Oldest,
    /// Every replica that is serving. One refusal is the answer.
    All,
}

/// A request that can be sent more than once.
struct Buffered {
    head: http::request::Parts,
    message: Bytes,
    deadline: Option<Deadline>,
}

impl Buffered {
    async fn read(request: Request, deadline: Option<Deadline>) -> Result<Self, Status> {
        let (mut head, body) = request.into_parts();
        telemetry::inject(&mut head.headers);
        Ok(Self { head, message: call::read_request(body).await?, deadline })
    }

    async fn send(&self, connection: Connection) -> Result<Response, String> {
        let mut request = Request::from_parts(self.head.clone(), Body::new(Full::new(self.message.clone())));
        if let Some(deadline) = self.deadline {
            deadline.pass_on(request.headers_mut());
        }
        let address = connection.address;
        let sent = connection.oneshot(request).await;
        let response = sent.map_err(|error| format!("{address}: {}", with_causes(&*error)))?;
        if !reply::is_single(self.head.uri.path()) {
            return Ok(response);
        }
        reply::read_ahead(response).await.map_err(|status| format!("{address}: {}", status.message()))
    }
}

/// The connections that a call has not tried, oldest replica first.
fn untried(view: &View, tried: &[Connection]) -> Vec<Connection> {
    let mut serving = Vec::from_iter(view.values().filter_map(|health| match health {
        Health::Serving { connection, started } => Some((started, connection)),
        _ => None,
    }));
    serving.retain(|(_, connection)| tried.iter().all(|other| other.closed != connection.closed));
    serving.sort_by_key(|(started, connection)| (**started, connection.address));
    serving.into_iter().map(|(_, connection)| connection.clone()).collect()
}

impl Replicas {
    /// Sends a call that has one request message, within its deadline and as part of the current trace.
    pub async fn send(&self, request: Request, spread: Spread) -> Result<Response, Status> {
        let span = telemetry::client_span(request.uri().path());
        let deadline = Deadline::of(&request);
        let ending = Ending::new(span.clone(), telemetry::end_rpc(&span));
        let sending = async {
            let request = Buffered::read(request, deadline).await?;
            match spread {
                Spread::All => self.send_to_all(&request).await,
                _ => self.send_to_one(&request, spread).await,
            }
        };
        match Deadline::bound(deadline, sending).instrument(span).await {
            Ok(response) => Ok(ending.follow_until(deadline, response)),
            Err(status) => Err(ending.failed(status)),
        }
    }

    async fn send_to_one(&self, request: &Buffered, spread: Spread) -> Result<Response, Status> {
        let mut tried = Vec::new();
        let mut fault = None;
        while tried.len() < MAX_ATTEMPTS {
            let candidates = self.candidates(spread, &tried).await;
            let turn = if spread == Spread::Any { self.turn.fetch_add(1, Ordering::Relaxed) } else { 0 };
            let Some(chosen) = turn.checked_rem(candidates.len()).and_then(|place| candidates.get(place))
            else {
                break;
            };
            match request.send(chosen.clone()).await {
                Ok(response) => return Ok(response),
                Err(cause) => fault = Some(cause),
            }
            tried.push(chosen.clone());
            self.shared.doubt.notify_waiters();
        }
        Err(self.unavailable(fault))
    }

    async fn send_to_all(&self, request: &Buffered) -> Result<Response, Status> {
        let candidates = self.candidates(Spread::All, &[]).await;
        let mut accepted = None;
        for reply in join_all(candidates.into_iter().map(|connection| request.send(connection))).await {
            let response = reply.map_err(|cause| self.unavailable(Some(cause)))?;
            // A unary call that fails has its status in the headers.
            if Status::from_header_map(response.headers()).is_some_and(|status| status.code() != Code::Ok) {
                return Ok(response);
            }
            accepted = Some(response);
        }
        accepted.ok_or_else(|| self.unavailable(None))
    }

    async fn candidates(&self, spread: Spread, tried: &[Connection]) -> Vec<Connection> {
        let mut view = self.shared.view.subscribe();
        // Which replica is the oldest, and which are all, is known only when each has been heard from.
        let is_warm = |view: &View| {
            !view.values().any(|health| matches!(health, Health::Unknown))
                || spread == Spread::Any && !untried(view, tried).is_empty()
        };
        if self.created.elapsed() < WARM_UP {
            let _ = timeout_at(self.created + WARM_UP, view.wait_for(is_warm)).await;
        }
        let give_up = Instant::now() + MAX_WAIT;
        loop {
            let candidates = untried(&view.borrow_and_update(), tried);
            if !candidates.is_empty() {
                return candidates;
            }
            self.shared.doubt.notify_waiters();
            if timeout_at(give_up, view.changed()).await.is_err() {
                return candidates;
            }
        }
    }

    fn unavailable(&self, fault: Option<String>) -> Status {
        let view = self.shared.view.borrow();
        let causes = Vec::from_iter(view.values().filter_map(|health| match health {
            Health::Down(cause) => Some(cause.as_str()),
            _ => None,
        }));
        let cause = match fault {
            _ if !causes.is_empty() => causes.join("; "),
            Some(fault) => fault,
            None => "still looking it up or connecting".into(),
        };
        let message = format!("{} at {} does not answer: {cause}", self.shared.peer.name(), self.address);
        Failure::new(Code::Unavailable, "ServiceUnavailable", message).into()
    }
}
