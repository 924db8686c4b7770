//! The network, with a vCenter's TLS settings.

use std::{path::Path, sync::Arc, time::Duration};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use cloudgate_http::{Client, Environment};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};

use crate::config::{Thumbprint, Tls};

const TIMEOUT: Duration = Duration::from_secs(45);

pub fn new(tls: &Tls, environment: &Environment) -> Result<Client, String> {
    let is_custom = !tls.insecure && (tls.thumbprint.is_some() || !tls.ca_files.is_empty());
    let custom = is_custom.then(|| client_config(tls)).transpose()?;
    let extra_cas = environment.get("SSL_CERT_FILE").map(Path::new);
    cloudgate_http::transport::adjusted(extra_cas, |builder| match &custom {
        Some(config) => builder.timeout(TIMEOUT).tls_backend_preconfigured(config.clone()),
        None => builder.timeout(TIMEOUT).tls_danger_accept_invalid_certs(tls.insecure),
    })
    .map_err(|error| error.to_string())
}

fn client_config(tls: &Tls) -> Result<ClientConfig, String> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let listed: Result<Vec<_>, _> = tls.ca_files.iter().map(|file| certificates(file)).collect();
    let listed = listed?.concat();
    // As in stock, `caFile` takes the place of the system's CAs, of which there may be none.
    let authorities = if listed.is_empty() {
        let system = rustls_platform_verifier::Verifier::new(provider.clone());
        system.ok().map(|verifier| Arc::new(verifier) as Arc<dyn ServerCertVerifier>)
    } else {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().cloned());
        let own = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
        Some(own.map_err(|_| "caFile: it holds no usable certificate")? as Arc<dyn ServerCertVerifier>)
    };
    let trust = Trust { authorities, listed, thumbprint: tls.thumbprint.clone(), provider: provider.clone() };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(trust)).with_no_client_auth())
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let unusable = |cause: String| format!("caFile {}: {cause}", file.display());
    let pem = cloudgate_http::text::read(file).map_err(|error| unusable(error.to_string()))?;
    let read: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    read.ok().filter(|all| !all.is_empty()).ok_or_else(|| unusable("it holds no PEM certificate".into()))
}

/// Stock's rule: a certificate that the CAs vouch for, or else one with the thumbprint.
#[derive(Debug)]
struct Trust {
    authorities: Option<Arc<dyn ServerCertVerifier>>,
    /// People put a self-signed certificate itself in `caFile`, which Go takes and webpki does not.
    listed: Vec<CertificateDer<'static>>,
    thumbprint: Option<Thumbprint>,
    provider: Arc<CryptoProvider>,
}

#[derive(Debug, thiserror::Error)]
#[error("the certificate's thumbprint is {found}, but the config's is {expected}")]
struct Mismatch {
    found: Thumbprint,
    expected: Thumbprint,
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.listed.iter().any(|listed| listed.as_ref() == certificate.as_ref()) {
            return Ok(ServerCertVerified::assertion());
        }
        let vouched = match &self.authorities {
            Some(authorities) => authorities.verify_server_cert(certificate, intermediates, name, ocsp, now),
            None => Err(rustls::CertificateError::UnknownIssuer.into()),
        };
        let (Err(_), Some(expected)) = (&vouched, self.thumbprint.clone()) else { return vouched };
        let algorithm =
            if expected.0.len() == SHA256.output_len() { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY };
        match Thumbprint(digest(algorithm, certificate).as_ref().into()) {
            found if found == expected => Ok(ServerCertVerified::assertion()),
            found => Err(Error::Other(OtherError(Arc::new(Mismatch { found, expected })))),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
