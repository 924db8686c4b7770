//! Which servers to trust. The rules are Go's, so that the files that work with stock work here.

use std::{fmt, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

pub type Certificate = CertificateDer<'static>;

/// Has the last word on a certificate that was refused with this error.
pub type Exception = Box<dyn Fn(&CertificateDer<'_>, Error) -> Result<(), Error> + Send + Sync>;

/// What a cloud's config says about TLS.
#[derive(Default)]
pub struct Tls {
    /// If there are any, they take the place of the system's CAs and of `SSL_CERT_FILE`.
    pub authorities: Vec<Certificate>,
    pub exception: Option<Exception>,
    /// Whether nothing at all is checked, so that even a certificate that cannot be parsed is taken.
    pub is_insecure: bool,
    /// The client's own chain and key.
    pub identity: Option<(Vec<Certificate>, PrivateKeyDer<'static>)>,
}

/// The certificates in a PEM file, of which there must be one at least.
pub fn certificates(pem: &[u8]) -> Result<Vec<Certificate>, String> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    let read: Result<Vec<_>, _> = Certificate::pem_slice_iter(pem).collect();
    read.ok().filter(|all| !all.is_empty()).ok_or_else(|| "it holds no PEM certificate".into())
}

impl Tls {
    /// `extra` are trusted beside the system's CAs.
    pub(crate) fn client_config(self, extra: Vec<Certificate>) -> Result<ClientConfig, String> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let (authorities, listed) = if self.authorities.is_empty() {
            (system_and(&extra, &provider), extra)
        } else {
            (Some(only(&self.authorities, &provider)?), self.authorities)
        };
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier {
            authorities,
            listed,
            exception: self.exception,
            is_insecure: self.is_insecure,
            algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let Some((chain, key)) = self.identity else { return Ok(builder.with_no_client_auth()) };
        builder.with_client_auth_cert(chain, key).map_err(|error| format!("the client certificate: {error}"))
    }
}

type Authorities = Arc<dyn ServerCertVerifier>;

/// `None` on a machine without any CA, which can still reach metadata services and pinned servers.
fn system_and(extra: &[Certificate], provider: &Arc<CryptoProvider>) -> Option<Authorities> {
    let verifier = rustls_platform_verifier::Verifier::new_with_extra_roots(extra.to_vec(), provider.clone());
    Some(Arc::new(verifier.ok()?))
}

fn only(authorities: &[Certificate], provider: &Arc<CryptoProvider>) -> Result<Authorities, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities.iter().cloned());
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
    Ok(verifier.map_err(|_| "the CA file holds no usable certificate")?)
}

struct Verifier {
    authorities: Option<Authorities>,
    /// The CAs that came from a file.
    listed: Vec<Certificate>,
    exception: Option<Exception>,
    is_insecure: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl fmt::Debug for Verifier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Verifier").finish_non_exhaustive()
    }
}

/// Whether the only complaint is about who vouches for a certificate. Its dates are checked before that.
fn is_about_the_issuer(error: &Error) -> bool {
    // `Other` is how "a CA's certificate is used as a server's" arrives.
    matches!(error, Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_)))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.is_insecure {
            return Ok(ServerCertVerified::assertion());
        }
        let mut verdict = match &self.authorities {
            Some(authorities) => {
                authorities.verify_server_cert(certificate, intermediates, name, ocsp, now).map(drop)
            }
            None => Err(CertificateError::UnknownIssuer.into()),
        };
        // People list the server's own certificate as a CA, which Go takes and webpki does not.
        if verdict.as_ref().is_err_and(is_about_the_issuer)
            && self.listed.iter().any(|listed| listed.as_ref() == certificate.as_ref())
        {
            verdict =
                ParsedCertificate::try_from(certificate).and_then(|parsed| verify_server_name(&parsed, name));
        }
        if let Some(exception) = &self.exception {
            verdict = verdict.or_else(|error| exception(certificate, error));
        }
        verdict.map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.is_insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.is_insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
