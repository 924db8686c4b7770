//! The network under the stack. `HTTPS_PROXY` and `NO_PROXY` apply.

use std::{error::Error as _, path::Path, time::Duration};

use crate::{Client, Error, Request, Response};

pub const MAX_REPLY_BYTES: usize = 64 << 20;
const TIMEOUT: Duration = Duration::from_secs(60);

/// A transport that trusts the system's CAs and those in the PEM file `extra_cas`.
pub fn new(extra_cas: Option<&Path>) -> Result<Client, Error> {
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("cloudgate/", env!("CARGO_PKG_VERSION")))
        // A redirect could take a secret to another host.
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        .timeout(TIMEOUT);
    if let Some(path) = extra_cas {
        let unusable = |cause: String| Error::Transport(format!("SSL_CERT_FILE {}: {cause}", path.display()));
        let pem = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
        let certificates = reqwest::Certificate::from_pem_bundle(&pem).map_err(|error| unusable(describe(error)))?;
        if certificates.is_empty() {
            return Err(unusable("it holds no PEM certificate".into()));
        }
        builder = builder.tls_certs_merge(certificates);
    }
    let client = builder.build().map_err(failed)?;
    Ok(Client::new(tower::service_fn(move |request| exchange(client.clone(), request))))
}

async fn exchange(client: reqwest::Client, request: Request) -> Result<Response, Error> {
    let mut reply = client.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(failed)? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(Error::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    let mut response = Response::new(body.into());
    *response.status_mut() = reply.status();
    *response.headers_mut() = std::mem::take(reply.headers_mut());
    Ok(response)
}

fn failed(error: reqwest::Error) -> Error {
    Error::Transport(describe(error))
}

fn describe(error: reqwest::Error) -> String {
    let host = error.url().map(|url| format!("{}: ", url.authority())).unwrap_or_default();
    let error = error.without_url();
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    root.map_or_else(|| format!("{host}{error}"), |root| format!("{host}{error}: {root}"))
}
