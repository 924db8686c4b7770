//! Accepting connections, and closing them in good order.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::body::Body;

use super::{CONNECTION_WINDOW, PING_PERIOD, handler::Handler};
use crate::{
    CancellationToken,
    metrics::meter,
    shutdown,
    tls::{Identity, Stream, Tls},
};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// Above any limit of the gateway, so that a health check never queues behind calls.
const MAX_CALLS_PER_CONNECTION: u32 = 100_000;

/// Returns after `stop`, once every connection has ended or run out of time.
pub(super) async fn accept(socket: TcpListener, tls: Option<Tls>, handler: Handler, stop: CancellationToken) {
    let refused = meter().u64_counter("cloudgate.tls.handshake_failures");
    let refused = refused.with_description("Connections that were refused in the TLS handshake").build();
    refused.add(0, &[]);
    let mut connections = JoinSet::new();
    while let Some(accepted) = stop.run_until_cancelled(socket.accept()).await {
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((stream, from)) => {
                let serving = serve(stream, tls.clone(), handler.clone(), stop.clone());
                let refused = refused.clone();
                connections.spawn(async move {
                    if let Err(error) = serving.await {
                        refused.add(1, &[]);
                        tracing::warn!(%from, "refused a connection: {error}");
                    }
                });
            }
            // Such as running out of file descriptors, which passes.
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(socket);
    while connections.join_next().await.is_some() {}
}

/// Fails only if the TLS handshake does.
async fn serve(
    socket: TcpStream,
    tls: Option<Tls>,
    handler: Handler,
    stop: CancellationToken,
) -> io::Result<()> {
    let greeting = async {
        // A port check connects and leaves, which is no failure.
        if socket.set_nodelay(true).is_err() || !matches!(socket.peek(&mut [0]).await, Ok(1)) {
            return Ok(None);
        }
        match &tls {
            Some(tls) => tls.accept(socket).await.map(Some),
            None => Ok(Some((Box::new(socket) as Box<dyn Stream>, Vec::new()))),
        }
    };
    let Some(Ok(greeted)) = stop.run_until_cancelled(timeout(HANDSHAKE_TIME, greeting)).await else {
        return Ok(());
    };
    let Some((stream, chain)) = greeted? else { return Ok(()) };
    let caller: Option<Arc<[Identity]>> =
        tls.as_ref().map(|_| chain.first().map(Identity::all_in).unwrap_or_default().into());
    let service = service_fn(move |request: http::Request<Incoming>| {
        let handler = handler.clone();
        let caller = caller.clone();
        async move { Ok::<_, Infallible>(handler.handle(caller.as_deref(), request.map(Body::new)).await) }
    });
    let connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .max_pending_accept_reset_streams(10_000)
        // Frees what a frozen caller holds.
        .keep_alive_interval(PING_PERIOD)
        .keep_alive_timeout(PING_PERIOD)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = std::pin::pin!(connection);
    tokio::select! {
        _ = &mut connection => return Ok(()),
        () = stop.cancelled() => {}
        Some(()) = OptionFuture::from(tls.map(|tls| tls.distrusts(&chain))) => {
            tracing::info!("closing a connection whose certificate is no longer valid");
        }
    }
    connection.as_mut().graceful_shutdown();
    let _ = timeout(shutdown::GRACE, connection).await;
    Ok(())
}
