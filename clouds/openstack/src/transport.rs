//! The network, with the config's TLS settings and time-out.

use std::path::Path;

use cloudgate_http::{Client, Environment};
use reqwest::{Certificate, Identity};

use crate::Config;

pub fn new(config: &Config, environment: &Environment) -> Result<Client, String> {
    let tls = &config.tls;
    let authorities = tls.ca_file.as_deref().map(authorities).transpose()?;
    let identity = tls.identity.as_ref().map(|(certificate, key)| identity(certificate, key)).transpose()?;
    let extra_cas = environment.get("SSL_CERT_FILE").map(Path::new);
    cloudgate_http::transport::adjusted(extra_cas, |mut builder| {
        // As in stock, `ca-file` takes the place of the system's CAs.
        if let Some(authorities) = &authorities {
            builder = builder.tls_certs_only(authorities.clone());
        }
        if let Some(identity) = &identity {
            builder = builder.identity(identity.clone());
        }
        builder.tls_danger_accept_invalid_certs(tls.insecure).timeout(config.metadata.request_timeout)
    })
    .map_err(|error| error.to_string())
}

fn read(key: &str, path: &Path) -> Result<String, String> {
    cloudgate_http::text::read(path).map_err(|error| format!("[Global] {key} {}: {error}", path.display()))
}

fn authorities(path: &Path) -> Result<Vec<Certificate>, String> {
    let certificates = Certificate::from_pem_bundle(read("ca-file", path)?.as_bytes()).ok();
    certificates
        .filter(|certificates| !certificates.is_empty())
        .ok_or_else(|| format!("[Global] ca-file {}: it holds no PEM certificate", path.display()))
}

fn identity(certificate: &Path, key: &Path) -> Result<Identity, String> {
    let pem = [read("cert-file", certificate)?, read("key-file", key)?].join("\n");
    Identity::from_pem(pem.as_bytes()).map_err(|_| {
        "[Global] cert-file and key-file must hold a PEM certificate and its unencrypted key".into()
    })
}
