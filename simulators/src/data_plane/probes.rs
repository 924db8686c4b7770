//! Health probes, which are real connections and pass the machine's firewall as any other.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest},
    net::{TcpSocket, TcpStream, UdpSocket},
    time::{MissedTickBehavior, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Backend, Check, Network, Probe, any_certificate,
    links::{Link, Links},
};

const MIN_INTERVAL: Duration = Duration::from_secs(1);

struct Running {
    link: Link,
    is_healthy: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Running {
    fn is_healthy(&self) -> bool {
        self.is_healthy.load(Ordering::Relaxed)
    }
}

/// What a probe asks about.
fn target(link: Link, probe: &Probe) -> (Link, IpAddr, IpAddr, u16, Check) {
    (link, probe.source, probe.destination, probe.port, probe.check.clone())
}

/// By the backend's address. Backends with equal probes share one.
#[derive(Default)]
pub struct Probes(BTreeMap<(IpAddr, Probe), Running>);

impl Probes {
    /// Starts the probes that are new, and stops those that are gone.
    pub fn follow(&mut self, network: &Network, links: &Links) {
        let backends = network.frontends.iter().flat_map(|frontend| &frontend.backends);
        let wanted = BTreeSet::from_iter(
            backends.flat_map(|backend| backend.probes.iter().map(|probe| (backend.address, probe.clone()))),
        );
        let known = BTreeMap::from_iter(
            self.0.iter().map(|((_, probe), it)| (target(it.link, probe), it.is_healthy())),
        );
        self.0.retain(|key, running| wanted.contains(key) && links.to(key.0) == Some(running.link));
        for (address, probe) in wanted {
            let Some(link) = links.to(address) else { continue };
            self.0.entry((address, probe.clone())).or_insert_with(|| {
                // A change of timing alone takes no backend out.
                let is_healthy = Arc::new(AtomicBool::new(known.get(&target(link, &probe)) == Some(&true)));
                let task = tokio::spawn(repeat(probe, link, is_healthy.clone()));
                Running { link, is_healthy, _task: AbortOnDropHandle::new(task) }
            });
        }
    }

    /// A backend without a probe always is. One with a probe is not until that has passed.
    pub fn is_healthy(&self, backend: &Backend) -> bool {
        let passes =
            |probe: &Probe| self.0.get(&(backend.address, probe.clone())).is_some_and(Running::is_healthy);
        backend.probes.iter().all(passes)
    }
}

async fn repeat(probe: Probe, link: Link, is_healthy: Arc<AtomicBool>) {
    let timing = probe.timing;
    let mut ticks = tokio::time::interval(timing.interval.max(MIN_INTERVAL));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut contrary_results = 0;
    loop {
        ticks.tick().await;
        let (passed, needed) = match timeout(timing.timeout, send(&probe, link)).await {
            Ok(Ok(true)) => (true, timing.passes),
            Ok(_) => (false, if timing.fails_fast { 1 } else { timing.failures }),
            // A UDP port that is open need not answer.
            Err(_) if probe.check == Check::Udp => (true, timing.passes),
            Err(_) => (false, timing.failures),
        };
        contrary_results =
            if passed == is_healthy.load(Ordering::Relaxed) { 0 } else { contrary_results + 1 };
        if contrary_results >= needed {
            is_healthy.store(passed, Ordering::Relaxed);
            contrary_results = 0;
        }
    }
}

async fn send(probe: &Probe, link: Link) -> io::Result<bool> {
    match &probe.check {
        Check::Tcp => connect(probe, link).await.map(|_| true),
        Check::Http { path } => get(connect(probe, link).await?, probe, path).await,
        Check::Https { path } => {
            let stream = any_certificate::connect(connect(probe, link).await?, probe.destination).await?;
            get(stream, probe, path).await
        }
        Check::Udp => {
            let socket = UdpSocket::bind((probe.source, 0)).await?;
            socket.connect((probe.destination, probe.port)).await?;
            socket.send(b"probe").await?;
            socket.ready(Interest::READABLE | Interest::ERROR).await?;
            Ok(socket.take_error()?.is_none())
        }
    }
}

/// Whether the answer is 200.
async fn get(mut stream: impl AsyncRead + AsyncWrite + Unpin, probe: &Probe, path: &str) -> io::Result<bool> {
    let host = SocketAddr::new(probe.destination, probe.port);
    let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    stream.flush().await?;
    let mut status = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut status).await?;
    Ok(status.starts_with(b"HTTP/") && status.ends_with(b" 200"))
}

async fn connect(probe: &Probe, link: Link) -> io::Result<TcpStream> {
    let socket = if probe.destination.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // The destination may be a frontend's address, which every backend has.
    socket.bind_device(Some(link.to_string().as_bytes()))?;
    socket.bind(SocketAddr::new(probe.source, 0))?;
    socket.connect(SocketAddr::new(probe.destination, probe.port)).await
}
