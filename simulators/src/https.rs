//! Serving a simulator over HTTPS, or over plain HTTP on loopback.

use std::{io, net::SocketAddr, path::Path, sync::Arc};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_util::{either::Either, task::AbortOnDropHandle};

pub type Request = http::Request<Bytes>;
pub type Response = http::Response<Bytes>;

type Problem = Box<dyn std::error::Error + Send + Sync>;

const MAX_REQUEST_BYTES: usize = 32 << 20;

/// A running server. Dropping it stops it.
pub struct Server {
    pub address: SocketAddr,
    /// For `SSL_CERT_FILE`. Empty for plain HTTP.
    pub ca_pem: String,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    /// `certificates` is a folder with `tls.crt`, `tls.key` and `ca.crt`; without it, a CA is made on the spot.
    /// When `handle` gives no reply, the connection is cut.
    pub async fn start<H, F>(address: SocketAddr, certificates: Option<&Path>, handle: H) -> io::Result<Self>
    where
        H: Fn(Request) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Option<Response>> + Send,
    {
        let (ca_pem, acceptor) =
            certificates.map_or_else(|| identity(address), stored_identity).map_err(io::Error::other)?;
        Self::listen(address, ca_pem, Some(acceptor), handle).await
    }

    /// Without TLS, as metadata services are.
    pub async fn start_plain<H, F>(address: SocketAddr, handle: H) -> io::Result<Self>
    where
        H: Fn(Request) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Option<Response>> + Send,
    {
        if !address.ip().is_loopback() {
            return Err(io::Error::other("plain HTTP is served on loopback only"));
        }
        Self::listen(address, String::new(), None, handle).await
    }

    async fn listen<H, F>(
        address: SocketAddr,
        ca_pem: String,
        acceptor: Option<TlsAcceptor>,
        handle: H,
    ) -> io::Result<Self>
    where
        H: Fn(Request) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Option<Response>> + Send,
    {
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?;
        let accepting = async move {
            let mut connections = JoinSet::new();
            loop {
                while connections.try_join_next().is_some() {}
                let Ok((socket, _)) = listener.accept().await else {
                    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                    continue;
                };
                let _ = socket.set_nodelay(true);
                let acceptor = acceptor.clone();
                let handle = handle.clone();
                connections.spawn(async move {
                    let stream = match acceptor {
                        None => Either::Left(socket),
                        Some(acceptor) => match acceptor.accept(socket).await {
                            Ok(stream) => Either::Right(stream),
                            Err(_) => return,
                        },
                    };
                    let service = service_fn(|request| exchange(request, handle.clone()));
                    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
                });
            }
        };
        Ok(Self { address, ca_pem, _task: AbortOnDropHandle::new(tokio::spawn(accepting)) })
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.ca_pem.is_empty() { "http" } else { "https" }, self.address)
    }
}

async fn exchange<F>(
    request: http::Request<Incoming>,
    handle: impl Fn(Request) -> F,
) -> io::Result<http::Response<Full<Bytes>>>
where
    F: Future<Output = Option<Response>>,
{
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await.map_err(io::Error::other)?.to_bytes();
    let reply = handle(Request::from_parts(head, body)).await;
    reply.map(|response| response.map(Full::new)).ok_or_else(|| io::ErrorKind::ConnectionAborted.into())
}

fn identity(address: SocketAddr) -> Result<(String, TlsAcceptor), Problem> {
    let ca_key = KeyPair::generate()?;
    let key = KeyPair::generate()?;
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "cloudgate simulator CA");
    let ca_pem = ca.self_signed(&ca_key)?.pem();
    let names = CertificateParams::new(["localhost".into(), address.ip().to_string()])?;
    let certificate = names.signed_by(&key, &Issuer::new(ca, ca_key))?;
    Ok((ca_pem, acceptor(vec![certificate.der().clone()], PrivateKeyDer::try_from(key.serialize_der())?)?))
}

fn stored_identity(folder: &Path) -> Result<(String, TlsAcceptor), Problem> {
    let unusable =
        |name: &str, cause: &dyn std::fmt::Display| format!("{}: {cause}", folder.join(name).display());
    let read = |name| std::fs::read_to_string(folder.join(name)).map_err(|error| unusable(name, &error));
    let chain: Result<_, _> = CertificateDer::pem_slice_iter(read("tls.crt")?.as_bytes()).collect();
    let chain = chain.map_err(|error| unusable("tls.crt", &error))?;
    // The parser's own message may quote the key.
    let key = PrivateKeyDer::from_pem_slice(read("tls.key")?.as_bytes());
    let key = key.map_err(|_| unusable("tls.key", &"it holds no PEM private key"))?;
    Ok((read("ca.crt")?, acceptor(chain, key).map_err(|error| unusable("tls.crt", &error))?))
}

fn acceptor(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<TlsAcceptor, Problem> {
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    Ok(Arc::new(config).into())
}
