//! Mutual TLS from a folder laid out like a Kubernetes TLS Secret, read again whenever it changes.

mod credentials;
mod identity;
pub(crate) mod pem;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use identity::Identity;
pub use pem::FileError;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::watch,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use self::credentials::{Credentials, Files};
use crate::metrics::meter;

/// The files are compared by content, which works for any way of replacing them.
const RELOAD_PERIOD: Duration = Duration::from_secs(1);
const RECHECK_PEER_PERIOD: Duration = Duration::from_secs(60);

/// A connection, with or without TLS.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// This process's certificate, and the CAs that it trusts.
#[derive(Clone)]
pub struct Tls(watch::Receiver<Arc<Credentials>>);

impl Tls {
    /// `serves_as` is the identity that the certificate must hold, and `None` for a mere client.
    pub fn load(folder: &Path, serves_as: Option<Identity>) -> Result<Self, FileError> {
        let (sender, receiver) = watch::channel(Arc::new(Credentials::new(Files::read(folder)?, serves_as)?));
        tokio::spawn(reload(folder.into(), serves_as, sender));
        Ok(Self(receiver))
    }

    /// Succeeds only if the server is `peer`, whatever its host name.
    pub(crate) async fn connect(&self, socket: TcpStream, peer: Identity) -> io::Result<Box<dyn Stream>> {
        let connector = TlsConnector::from(self.0.borrow().client.clone());
        let name = ServerName::try_from(peer.dns_name()).map_err(io::Error::other)?;
        Ok(Box::new(connector.connect(name, socket).await?))
    }

    /// Gives the client's verified certificate chain too.
    pub(crate) async fn accept(
        &self,
        socket: TcpStream,
    ) -> io::Result<(Box<dyn Stream>, Vec<CertificateDer<'static>>)> {
        let acceptor = TlsAcceptor::from(self.0.borrow().server.clone());
        let stream = acceptor.accept(socket).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        Ok((Box::new(stream), chain))
    }

    /// Resolves once a connected client's certificate has run out, or its CA has left `ca.crt`.
    pub(crate) async fn distrusts(mut self, chain: &[CertificateDer<'static>]) {
        let Some((leaf, intermediates)) = chain.split_first() else { return };
        loop {
            let _ = tokio::time::timeout(RECHECK_PEER_PERIOD, self.0.changed()).await;
            let clients = self.0.borrow().clients.clone();
            if clients.verify_client_cert(leaf, intermediates, UnixTime::now()).is_err() {
                return;
            }
        }
    }
}

async fn reload(folder: PathBuf, serves_as: Option<Identity>, current: watch::Sender<Arc<Credentials>>) {
    let expiry = meter().u64_gauge("cloudgate.tls.expiry_timestamp").with_unit("s");
    let expiry = expiry.with_description("When the certificate in use runs out").build();
    let failing = meter().u64_gauge("cloudgate.tls.reload_failing");
    let failing =
        failing.with_description("1 while the files on disk are unusable and older ones are in use").build();
    let mut is_failing = false;
    while !current.is_closed() {
        expiry.record(current.borrow().expires, &[]);
        failing.record(is_failing.into(), &[]);
        tokio::time::sleep(RELOAD_PERIOD).await;
        let folder = folder.clone();
        let old = current.borrow().clone();
        let read = move || match Files::read(&folder)? {
            same if same == old.files => Ok(None),
            files => Credentials::new(files, serves_as).map(Some),
        };
        let Ok(read) = tokio::task::spawn_blocking(read).await else { continue };
        let was_failing = std::mem::replace(&mut is_failing, read.is_err());
        match read {
            Ok(Some(new)) => {
                current.send_replace(new.into());
                tracing::info!("loaded new TLS files");
            }
            Err(error) if !was_failing => tracing::warn!("keeping the old TLS files: {error}"),
            _ => {}
        }
    }
}
