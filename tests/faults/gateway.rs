//! The way from a controller to the replicas. It stands in for the gateway, which needs sockets, and chooses
//! as that does: a fence goes to all, a read to any, and a write to the oldest.

use std::{
    convert::Infallible,
    marker::PhantomData,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use cloudgate_proto::{
    instances::v1::instance_service_server::InstanceServiceServer,
    loadbalancer::v1::load_balancer_service_server::LoadBalancerServiceServer,
    routes::v1::route_service_server::RouteServiceServer,
};
use cloudgate_runtime::{
    Failure,
    call::{Request, Response},
    client::Channel,
    lock,
};
use futures::future::{Ready, join_all, ready};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use tokio::sync::mpsc;
use tonic::{Code, Status, body::Body, server::NamedService, service::Routes};
use tower::ServiceExt;

use crate::{
    calls::Call,
    fault::Fault,
    identity,
    processes::{Process, Replica},
    world::World,
};

const MAX_ATTEMPTS: usize = 3;

type Frames = mpsc::UnboundedSender<Result<Frame<Bytes>, Status>>;

pub fn channel(world: &Arc<World>, caller: &Arc<Process>) -> Channel {
    fn door<S>(world: &Arc<World>, caller: &Arc<Process>) -> Door<S> {
        Door(world.clone(), caller.clone(), PhantomData)
    }
    Channel::local(
        Routes::new(door::<LoadBalancerServiceServer<()>>(world, caller))
            .add_service(door::<RouteServiceServer<()>>(world, caller))
            .add_service(door::<InstanceServiceServer<()>>(world, caller)),
    )
}

#[derive(Clone)]
struct Door<S>(Arc<World>, Arc<Process>, PhantomData<S>);

impl<S: NamedService> NamedService for Door<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> tower::Service<Request> for Door<S> {
    type Response = Response;
    type Error = Infallible;
    type Future = Ready<Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let (frames, mut reply) = mpsc::unbounded_channel();
        if !self.1.dead.is_cancelled() {
            self.0.spawn(carry(self.0.clone(), self.1.clone(), request, frames));
        }
        let body = StreamBody::new(futures::stream::poll_fn(move |context| reply.poll_recv(context)));
        ready(Ok(Response::new(Body::new(body))))
    }
}

async fn carry(world: Arc<World>, caller: Arc<Process>, request: Request, frames: Frames) {
    let (head, body) = request.into_parts();
    let request = http::Request::from_parts(head, body.collect().await.unwrap().to_bytes());
    if request.uri().path().ends_with("RouteService/Sync") {
        identity::check_has_stopped(&world, &caller, "Sync");
    }
    world.pause(1..6).await;
    if let Some(until) = caller.held_until.get() {
        let _held = lock(&world.calls).hold();
        tokio::time::sleep_until(*until).await;
    }
    let method = request.uri().path().rsplit('/').next().unwrap_or_default();
    let send = |replica, frames| deliver(world.clone(), caller.clone(), replica, request.clone(), frames);
    let (mut tried, mut is_answered) = (Vec::new(), false);
    if method == "Fence" {
        // One answer is passed on, once all are in. A refusal means that the caller is deposed, and so cut off.
        let (replicas, (all, mut answers)) = (lock(&world.processes).reachable(), mpsc::unbounded_channel());
        let (others, _unread) = mpsc::unbounded_channel();
        let to = |index| if index == 0 { all.clone() } else { others.clone() };
        let sent =
            join_all(replicas.into_iter().zip(0..).map(|(replica, index)| send(replica, to(index)))).await;
        if !sent.is_empty() && sent.iter().all(|is_whole| *is_whole) {
            std::iter::from_fn(|| answers.try_recv().ok()).for_each(|frame| drop(frames.send(frame)));
            return;
        }
    }
    let attempts = match method {
        "Fence" => 0,
        // A stream is past sending again as soon as it has begun.
        "EnsureMany" => 1,
        _ => MAX_ATTEMPTS,
    };
    while !is_answered && tried.len() < attempts {
        let Some(replica) = choose(&world, method, &tried) else { break };
        tried.push(replica.process.name.clone());
        is_answered = send(replica, frames.clone()).await;
    }
    if !is_answered {
        let _ = frames
            .send(Err(Failure::new(Code::Unavailable, "ServiceUnavailable", "no replica answers").into()));
    }
}

fn choose(world: &World, method: &str, tried: &[String]) -> Option<Replica> {
    let mut replicas = lock(&world.processes).reachable();
    replicas.retain(|replica| !tried.contains(&replica.process.name));
    let is_write = ["Ensure", "Delete", "Sync", "Report"].iter().any(|verb| method.starts_with(verb));
    // As when a health check of the oldest fails for a moment.
    let takes_other =
        replicas.len() > 1 && if is_write { world.strikes(Fault::TwoReplicas) } else { world.chance(0.5) };
    replicas.into_iter().nth(takes_other.into())
}

/// Returns false if the connection broke. The handler is a task of the replica, and dies with it.
async fn deliver(
    world: Arc<World>,
    caller: Arc<Process>,
    replica: Replica,
    request: http::Request<Bytes>,
    frames: Frames,
) -> bool {
    let handling = async move {
        if replica.process.dead.is_cancelled() {
            return false;
        }
        let call = Call::begin(&world, &caller, &replica, &request);
        let cut = [Fault::CutCall, Fault::UnreachableReplica].into_iter().find(|fault| world.is_due(*fault));
        let shows_evidence = request.uri().path().ends_with("LoadBalancerService/ListEvidence");
        let answering = async {
            let request = request.map(|message| Body::new(Full::new(message)));
            let (head, mut body) = replica.services.clone().oneshot(request).await.unwrap().into_parts();
            let mut end = head.headers;
            while let Some(frame) = body.frame().await {
                match frame.unwrap().into_data() {
                    Ok(data) => {
                        call.answered(&data);
                        if shows_evidence {
                            caller.informed.get_or_init(tokio::time::Instant::now);
                        }
                        let _ = frames.send(Ok(Frame::data(data)));
                    }
                    Err(trailers) => end = trailers.into_trailers().unwrap(),
                }
            }
            call.ended(Status::from_header_map(&end));
            let _ = frames.send(Ok(Frame::trailers(end)));
        };
        tokio::select! {
            biased;
            () = replica.process.dead.cancelled() => false,
            () = answering => true,
            // A deposed leader may be frozen, and then its connections stay open.
            () = frames.closed(), if caller.held_until.get().is_none() => true,
            () = world.pause(100..4000), if cut.is_some() => {
                cut.into_iter().for_each(|fault| world.fired(fault));
                if cut == Some(Fault::UnreachableReplica) {
                    let period = world.span(2000..20_000);
                    lock(&world.processes).lose_replica(&replica.process.name, period);
                }
                false
            }
        }
    };
    tokio::spawn(handling).await.is_ok_and(|is_whole| is_whole)
}
