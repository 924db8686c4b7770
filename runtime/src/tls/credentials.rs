//! One checked set of `tls.crt`, `tls.key` and `ca.crt`.

use std::{path::Path, sync::Arc, time::Duration};

use rustls::{
    CertificateError, ClientConfig, ServerConfig,
    client::{Resumption, WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};

use super::{FileError, Identity, pem::Pem};

/// The last second that a certificate can name.
const END_OF_9999: Duration = Duration::from_secs(253_402_300_799);

#[derive(PartialEq)]
pub(super) struct Files {
    chain: Pem,
    key: Pem,
    authorities: Pem,
}

impl Files {
    pub fn read(folder: &Path) -> Result<Self, FileError> {
        let read = |name| Pem::read(&folder.join(name));
        Ok(Self { chain: read("tls.crt")?, key: read("tls.key")?, authorities: read("ca.crt")? })
    }
}

pub(super) struct Credentials {
    pub files: Files,
    pub server: Arc<ServerConfig>,
    pub client: Arc<ClientConfig>,
    pub clients: Arc<dyn ClientCertVerifier>,
    /// In seconds since 1970.
    pub expires: u64,
}

impl Credentials {
    /// Refuses files that a peer with the same `ca.crt` would refuse, so that they never replace good ones.
    pub fn new(files: Files, serves_as: Option<Identity>) -> Result<Self, FileError> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let chain = files.chain.certificates()?;
        let roots = Arc::new(files.authorities.roots()?);
        let own =
            CertifiedKey::from_der(chain.clone(), files.key.key()?, &provider).map_err(
                |error| match error {
                    rustls::Error::InconsistentKeys(_) => files.key.error("it is not the key of tls.crt"),
                    rustls::Error::InvalidCertificate(_) => files.chain.error(error),
                    _ => files.key.error(error),
                },
            )?;
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build();
        let clients = clients.map_err(|error| files.authorities.error(error))?;
        let servers = WebPkiServerVerifier::builder_with_provider(roots, provider.clone()).build();
        let servers = servers.map_err(|error| files.authorities.error(error))?;

        let verify = |time| verify_own(&chain, serves_as, &*servers, &*clients, time);
        verify(UnixTime::now()).map_err(|error| match error {
            rustls::Error::InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::BadSignature,
            ) => files.chain.error("no CA in ca.crt has signed it"),
            rustls::Error::InvalidCertificate(problem) => files.chain.error(problem),
            _ => files.chain.error(error),
        })?;
        // The verifier tells a certificate's end only when asked about a time after it.
        let expires = match verify(UnixTime::since_unix_epoch(END_OF_9999)) {
            Err(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext {
                not_after, ..
            })) => not_after.as_secs(),
            _ => END_OF_9999.as_secs(),
        };

        let own = Arc::new(SingleCertAndKey::from(own));
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])
            .map_err(|error| files.chain.error(error))?
            .with_client_cert_verifier(clients.clone())
            .with_cert_resolver(own.clone());
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])
            .map_err(|error| files.chain.error(error))?
            .with_webpki_verifier(servers)
            .with_client_cert_resolver(own);
        (server.alpn_protocols, client.alpn_protocols) = (vec![b"h2".into()], vec![b"h2".into()]);
        // A resumed session would skip the check of a certificate that has since run out.
        (server.send_tls13_tickets, client.resumption) = (0, Resumption::disabled());
        Ok(Self { files, server: server.into(), client: client.into(), clients, expires })
    }
}

fn verify_own(
    chain: &[CertificateDer],
    serves_as: Option<Identity>,
    servers: &dyn ServerCertVerifier,
    clients: &dyn ClientCertVerifier,
    time: UnixTime,
) -> Result<(), rustls::Error> {
    let (leaf, intermediates) = chain.split_first().ok_or(rustls::Error::NoCertificatesPresented)?;
    if let Some(identity) = serves_as {
        let name =
            ServerName::try_from(identity.dns_name()).map_err(|_| rustls::Error::UnsupportedNameType)?;
        servers.verify_server_cert(leaf, intermediates, &name, &[], time)?;
    }
    if matches!(serves_as, None | Some(Identity::Gateway)) {
        clients.verify_client_cert(leaf, intermediates, time)?;
    }
    Ok(())
}
