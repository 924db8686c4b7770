//! Recording Events in the background, so that they never slow the work that they describe.
//! They use the core API, which is the one that stock's role allows.

use std::{collections::HashMap, time::Duration};

use cloudgate_runtime::{metrics::meter, telemetry};
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, Patch},
};
use opentelemetry::{KeyValue, TraceId};
use serde_json::json;
use tokio::{sync::mpsc, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::Span;

use crate::write_priority::{self, WritePriority};

const QUEUE_LENGTH: usize = 4096;
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Subject {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Subject {
    /// For what concerns no one Service or Node.
    pub fn whole_cluster() -> Self {
        Self { kind: "Namespace", namespace: String::new(), name: "kube-system".into(), uid: String::new() }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Notice {
    subject: Subject,
    severity: &'static str,
    reason: String,
    message: String,
}

/// The trace is no part of a notice, so that repeats still fold into one Event, which names the latest.
type Traced = (Notice, Option<TraceId>);

#[derive(Clone)]
pub struct Events {
    /// Warnings have a queue of their own, so that a flood of routine Events cannot crowd one out.
    warnings: mpsc::Sender<Traced>,
    routine: mpsc::Sender<Traced>,
    /// What routine Events give way to.
    pub write_priority: WritePriority,
}

impl Events {
    /// The task ends once every `Events` is dropped and the queues are empty.
    pub fn start(client: Client) -> (Self, AbortOnDropHandle<()>) {
        let (warnings, urgent) = mpsc::channel(QUEUE_LENGTH);
        let (routine, rest) = mpsc::channel(QUEUE_LENGTH);
        count("Warning", "dropped", 0);
        let events = Self { warnings, routine, write_priority: WritePriority::default() };
        let write_priority = events.write_priority.clone();
        let sending = async move {
            tokio::join!(send_all(&client, urgent, None), send_all(&client, rest, Some(write_priority)));
        };
        (events, AbortOnDropHandle::new(tokio::spawn(sending)))
    }

    pub fn normal(&self, subject: Subject, reason: &str, message: &str) {
        enqueue(&self.routine, subject, "Normal", reason, message, None);
    }

    pub fn warning(&self, subject: Subject, reason: &str, message: &str) {
        // Outside any trace, one of its own still leads from the Event to the log line.
        let span = Some(Span::current()).filter(|span| telemetry::trace_id(span).is_some());
        let span = span.unwrap_or_else(|| tracing::info_span!("warning")).entered();
        tracing::warn!(namespace = subject.namespace, name = subject.name, reason, "{message}");
        enqueue(&self.warnings, subject, "Warning", reason, message, telemetry::trace_id(&span));
    }
}

fn enqueue(
    queue: &mpsc::Sender<Traced>,
    subject: Subject,
    severity: &'static str,
    reason: &str,
    message: &str,
    trace: Option<TraceId>,
) {
    let message = message.get(..message.floor_char_boundary(MAX_MESSAGE_BYTES)).unwrap_or_default().into();
    if queue.try_send((Notice { subject, severity, reason: reason.into(), message }, trace)).is_err() {
        count(severity, "dropped", 1);
        tracing::debug!(reason, "dropped an Event, since the queue is full");
    }
}

fn count(severity: &'static str, result: &'static str, events: u64) {
    let counter = meter().u64_counter("cloudgate.events").with_description("Kubernetes Events").build();
    counter.add(events, &[KeyValue::new("type", severity), KeyValue::new("result", result)]);
}

async fn send_all(client: &Client, mut queue: mpsc::Receiver<Traced>, write_priority: Option<WritePriority>) {
    let mut sent = HashMap::new();
    let mut backlog_began = None;
    while let Some((notice, trace)) = queue.recv().await {
        if let Some(write_priority) = &write_priority {
            write_priority
                .give_way(*backlog_began.get_or_insert_with(Instant::now) + write_priority::MAX_WAIT)
                .await;
            backlog_began.take_if(|_| queue.is_empty());
        }
        if sent.len() >= QUEUE_LENGTH {
            sent.clear();
        }
        let earlier = sent.remove(&notice);
        let ended =
            tokio::time::timeout(Duration::from_secs(10), send(client, &notice, trace, earlier)).await;
        count(notice.severity, if matches!(ended, Ok(Ok(_))) { "recorded" } else { "failed" }, 1);
        match ended {
            Ok(Ok(series)) => drop(sent.insert(notice, series)),
            Ok(Err(error)) => tracing::warn!(%error, reason = notice.reason, "cannot record an Event"),
            Err(_) => tracing::warn!(reason = notice.reason, "cannot record an Event: no answer"),
        }
    }
}

/// A repeat raises the count of the `earlier` Event. Returns the Event's name and count.
async fn send(
    client: &Client,
    notice: &Notice,
    trace: Option<TraceId>,
    earlier: Option<(String, i32)>,
) -> kube::Result<(String, i32)> {
    let subject = &notice.subject;
    let moment = Timestamp::now();
    let now = rounded_up(moment);
    let message =
        trace.map_or_else(|| notice.message.clone(), |id| format!("{} (trace_id={id})", notice.message));
    // Events about a Node, which has no namespace, go in the default one.
    let namespace = Some(subject.namespace.clone()).filter(|namespace| !namespace.is_empty());
    let events = Api::<Event>::namespaced(client.clone(), namespace.as_deref().unwrap_or("default"));
    if let Some((name, count)) = earlier {
        let patch = Patch::Merge(json!({"count": count + 1, "lastTimestamp": now, "message": message}));
        if events.patch(&name, &Default::default(), &patch).await.is_ok() {
            return Ok((name, count + 1));
        }
    }
    let name = format!("{}.{:x}", subject.name, moment.as_nanosecond());
    let component = Some(format!("{}-controller", subject.kind.to_lowercase()));
    let event = Event {
        metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(subject.kind.into()),
            namespace,
            name: Some(subject.name.clone()),
            uid: Some(subject.uid.clone()),
            ..ObjectReference::default()
        },
        type_: Some(notice.severity.into()),
        reason: Some(notice.reason.clone()),
        message: Some(message),
        source: Some(EventSource { component, host: None }),
        count: Some(1),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        ..Event::default()
    };
    events.create(&Default::default(), &event).await.map(|_| (name, 1))
}

/// The API keeps whole seconds. Rounded down, an Event would seem older than the edit that caused it.
fn rounded_up(moment: Timestamp) -> Time {
    Time(Timestamp::from_second(moment.as_second() + 1).unwrap_or(moment))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_stored_as_later_than_an_edit_in_the_same_second() {
        let moment = "2026-01-01T10:00:00.2Z".parse().unwrap();
        assert_eq!(json!(rounded_up(moment)), "2026-01-01T10:00:01Z");
    }
}
