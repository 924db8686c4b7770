//! One HTTP/2 connection to one replica.

use std::{
    net::SocketAddr,
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use http::{Uri, uri::Authority};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tonic::body::Body;
use tower::BoxError;

use super::Peer;
use crate::{
    CancellationToken,
    call::{Request, Response},
    server::{CONNECTION_WINDOW, PING_PERIOD},
    tls::Stream,
};

/// Dropping it lets the calls under way finish.
#[derive(Clone)]
pub(super) struct Connection {
    sender: http2::SendRequest<Body>,
    origin: Uri,
    pub address: SocketAddr,
    /// Cancelled once it takes no more calls. It also tells one connection from another.
    pub closed: CancellationToken,
    tasks: Tasks,
}

/// Runs a connection's tasks so that they can all be ended.
#[derive(Clone, Default)]
struct Tasks(CancellationToken);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        // Unless it is boxed, each future around it keeps room for another copy, and every call has such tasks.
        tokio::spawn(self.0.clone().run_until_cancelled_owned(Box::pin(task)));
    }
}

impl Connection {
    pub async fn open(name: &Authority, address: SocketAddr, peer: &Peer) -> Result<Self, BoxError> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (scheme, stream): (_, Box<dyn Stream>) = match &peer.tls {
            Some((tls, identity)) => ("https", tls.connect(socket, *identity).await?),
            None => ("http", Box::new(socket)),
        };
        let tasks = Tasks::default();
        let closed = CancellationToken::new();
        let (sender, driver) = http2::Builder::new(tasks.clone())
            .timer(TokioTimer::new())
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_concurrent_reset_streams(10_000)
            // Health checks find a frozen peer sooner, but a draining connection takes none.
            .keep_alive_interval(PING_PERIOD)
            .keep_alive_timeout(PING_PERIOD)
            .reset_stream_duration(Duration::from_secs(5))
            .handshake(TokioIo::new(stream))
            .await?;
        let on_end = closed.clone().drop_guard();
        hyper::rt::Executor::execute(&tasks, async move {
            let _on_end = on_end;
            let _ = driver.await;
        });
        let origin = Uri::builder().scheme(scheme).authority(name.clone()).path_and_query("/").build()?;
        Ok(Self { sender, origin, address, closed, tasks })
    }

    /// Fails every call under way.
    pub fn sever(&self) {
        self.tasks.0.cancel();
    }
}

impl tower::Service<Request> for Connection {
    type Response = Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        let mut sender = self.sender.clone();
        let mut uri = self.origin.clone().into_parts();
        uri.path_and_query = request.uri().path_and_query().cloned();
        Box::pin(async move {
            *request.uri_mut() = Uri::from_parts(uri)?;
            Ok(sender.send_request(request).await?.map(Body::new))
        })
    }
}
