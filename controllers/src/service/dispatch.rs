//! Sends the `Ensure`s that are ready at one moment as one `EnsureMany`, with one copy of the node list.

use cloudgate_proto::{
    common::v1::Warning,
    loadbalancer::v1::{EnsureItem, EnsureManyRequest, Outcome},
};
use cloudgate_runtime::{Failure, lock};
use futures::{StreamExt, stream::FuturesUnordered};
use prost::Message;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tonic::Code;
use tracing::{Instrument, Span};

use super::{Context, parts::in_parts};

/// Small calls spread over replicas. But calls with many nodes are far apart, and each may cost a read of the cloud,
/// so a call takes as many Services as it has nodes, within what the API allows.
fn max_items(nodes: usize) -> usize {
    nodes.clamp(100, 10_000)
}

pub enum Reply {
    Delayed(Warning),
    Ended(Box<Outcome>, Option<Failure>),
    /// The call ended without the service's answer.
    Broken(Failure),
}

pub type Replies = mpsc::UnboundedReceiver<Reply>;

pub struct Pending {
    item: EnsureItem,
    replies: mpsc::UnboundedSender<Reply>,
    span: Span,
}

pub struct Dispatcher(mpsc::UnboundedSender<Pending>);

impl Dispatcher {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Pending>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    pub fn ensure(&self, item: EnsureItem) -> Replies {
        let (replies, receiver) = mpsc::unbounded_channel();
        let _ = self.0.send(Pending { item, replies, span: Span::current() });
        receiver
    }
}

pub async fn run(mut requests: mpsc::UnboundedReceiver<Pending>, context: &Context) {
    let mut calls = FuturesUnordered::new();
    let mut batch = Vec::new();
    let mut not_before = Instant::now();
    loop {
        let is_due = not_before <= Instant::now();
        let nodes = context.nodes.borrow().as_ref().map_or(0, |set| set.list.items.len());
        tokio::select! {
            () = sleep_until(not_before), if !is_due => {}
            1.. = requests.recv_many(&mut batch, max_items(nodes)), if is_due => {
                let gap = context.nodes.borrow().as_ref().map(|set| set.copy_gap());
                not_before = Instant::now() + gap.unwrap_or_default();
                for part in in_parts(std::mem::take(&mut batch), |pending| pending.item.encoded_len()) {
                    let span = tracing::info_span!(parent: part.first().and_then(|first| first.span.id()), "ensure");
                    for other in part.iter().skip(1) {
                        span.follows_from(&other.span);
                    }
                    calls.push(call(part, context).instrument(span));
                }
            }
            Some(()) = calls.next() => {}
            else => return,
        }
    }
}

/// A Service that is not ready is left out, so that it holds up no other.
fn published_addresses(context: &Context) -> Vec<String> {
    if context.name_marks.is_empty() {
        return Vec::new();
    }
    let mut addresses = Vec::new();
    for tracked in lock(&context.store).ours() {
        let is_ready = tracked.ready.as_ref().is_some_and(|ready| ready.status == "True");
        if is_ready && tracked.is_wanted && context.name_marks.has(&tracked.service) {
            // Any after the first of each IP family are additional ones, which no load balancer has.
            let families = tracked.service.ip_families.len().max(1);
            addresses.extend(tracked.service.ingress.iter().take(families).map(|ingress| ingress.ip.clone()));
        }
    }
    addresses
}

async fn call(batch: Vec<Pending>, context: &Context) {
    let cluster = match context.cluster_to_write() {
        Ok(cluster) => cluster,
        Err(hold) => {
            for pending in batch {
                let _ = pending.replies.send(Reply::Ended(Box::default(), Some(hold.clone())));
            }
            return;
        }
    };
    let (items, mut waiting): (Vec<_>, Vec<_>) =
        batch.into_iter().map(|pending| (pending.item, Some(pending.replies))).unzip();
    let nodes = context.nodes.borrow().clone();
    let request = EnsureManyRequest {
        cluster: Some(cluster),
        items,
        nodes: nodes.as_ref().map(|set| set.list.clone()),
        nodes_order: nodes.map(|set| set.order),
        published_addresses: published_addresses(context),
    };
    let reading = async {
        let mut stream = context.balancers.clone().ensure_many(request).await?.into_inner();
        while let Some(message) = stream.message().await? {
            if let Some(replies) = message.index.and_then(|index| waiting.get_mut(index as usize)?.take()) {
                let _ = replies.send(Reply::Ended(
                    message.outcome.unwrap_or_default().into(),
                    message.error.map(Into::into),
                ));
            } else if let Some(delay) = message.delay {
                waiting
                    .iter()
                    .flatten()
                    .for_each(|replies| drop(replies.send(Reply::Delayed(delay.clone()))));
            }
        }
        Ok::<_, tonic::Status>(())
    };
    let failure = reading.await.map_or_else(Failure::from, |()| {
        Failure::new(Code::Internal, "Internal", "the service sent no result")
    });
    for replies in waiting.into_iter().flatten() {
        let _ = replies.send(Reply::Broken(failure.clone()));
    }
}
