//! Turning SIGTERM and SIGINT into a token.

use std::{io, time::Duration};

use tokio::signal::unix::{SignalKind, signal};

use crate::CancellationToken;

/// How long cloud writes may take to end. It fits into Kubernetes' default grace of 30 s.
pub const GRACE: Duration = Duration::from_secs(25);

/// A token that is cancelled by the first signal. A second signal ends the process at once.
pub fn on_signal() -> io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if stop.is_cancelled() {
                std::process::exit(130);
            }
            tracing::info!("stopping");
            stop.cancel();
        }
    });
    Ok(token)
}
