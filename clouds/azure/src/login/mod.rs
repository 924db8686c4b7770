//! Logging in, with any of stock's credentials.

pub(crate) mod certificate;
mod current;
mod entra;
mod managed;
mod redact;
mod tenants;
mod vault;

use std::{path::Path, sync::Arc, time::Duration};

use cloudgate_http::{
    Client, Error, Response,
    bearer::{Bearer, Token, TokenSource},
    layer,
};
use secrecy::SecretString;
use serde_json::Value;
use tower::Layer;

use self::{
    certificate::Certificate,
    current::Current,
    entra::{Proof, Tenant},
    tenants::TwoTenants,
};
use crate::{
    Config, Endpoints, Environment,
    config::{Access, Credential, VaultSecret},
    imds::{self, Imds},
};

/// `http`, with tokens added to each request. Reads the credential's files, but logs in on first use.
/// `untraced` is for a URL that may hold a secret.
pub fn authorized(
    config: &Config,
    environment: &Environment,
    endpoints: &Endpoints,
    http: Client,
    untraced: &Client,
) -> Result<Client, String> {
    let access = &config.access;
    let metadata = environment.get(imds::ENDPOINT_VARIABLE).unwrap_or(imds::DEFAULT_ENDPOINT);
    Prepared::read(access, metadata, &http)?;
    let current = Arc::new(Current::new(config, environment));
    let bearer = |tenant: Option<&str>, is_second| {
        let to_tenant = if tenant.is_none_or(redact::is_plain_id) { &http } else { untraced };
        Bearer::new(Login {
            current: current.clone(),
            tenant: Tenant::new(endpoints, tenant, access.uses_adfs, to_tenant.clone()),
            is_second,
            endpoints: endpoints.clone(),
            metadata: metadata.into(),
            http: http.clone(),
        })
    };
    let own = bearer(access.tenant_id.as_deref(), false);
    Ok(match &access.network_tenant_id {
        None => layer(own).layer(http),
        Some(tenant) => layer(TwoTenants::new(own, bearer(Some(tenant), true), &config.network)).layer(http),
    })
}

struct Login {
    current: Arc<Current>,
    tenant: Tenant,
    /// Whether this is the login to `networkResourceTenantID`.
    is_second: bool,
    endpoints: Endpoints,
    metadata: String,
    http: Client,
}

impl TokenSource for Login {
    async fn log_in(&self) -> Result<Token, Error> {
        let current = self.current.clone();
        let metadata = self.metadata.clone();
        let http = self.http.clone();
        // Files are read at every login, which is how a replaced one is noticed. Unlocking a key is slow.
        let reading =
            tokio::task::spawn_blocking(move || Prepared::read(&current.access(), &metadata, &http));
        match reading.await.map_err(|error| Error::Transport(error.to_string()))?.map_err(Error::Login)? {
            Prepared::Machine { imds, identity, vault: Some(secret) } if self.is_second => {
                vault::read_token(&self.http, &self.endpoints, &imds, identity.as_deref(), &secret).await
            }
            Prepared::Machine { imds, identity, .. } => {
                managed::log_in(&imds, identity.as_deref(), &self.endpoints.audience).await
            }
            Prepared::Application { client_id, proof } => {
                self.tenant.log_in(&client_id, &proof, &self.endpoints.audience).await
            }
        }
    }
}

/// A credential that is complete, with its files read.
enum Prepared {
    Machine { imds: Imds, identity: Option<String>, vault: Option<VaultSecret> },
    Application { client_id: String, proof: Proof },
}

impl Prepared {
    fn read(access: &Access, metadata: &str, http: &Client) -> Result<Self, String> {
        tenants::check(access)?;
        let proof = match &access.credential {
            None => {
                return Err("aadClientSecret: must be set, or AZURE_CLIENT_SECRET, aadClientCertPath, \
                            useManagedIdentityExtension or useFederatedWorkloadIdentityExtension"
                    .into());
            }
            Some(Credential::ManagedIdentity(identity)) => {
                let imds = Imds::new(metadata, http.clone())
                    .map_err(|problem| format!("{}: {problem}", imds::ENDPOINT_VARIABLE))?;
                return Ok(Self::Machine {
                    imds,
                    identity: identity.clone(),
                    vault: access.network_token.clone(),
                });
            }
            Some(Credential::Secret(secret)) => Proof::Secret(secret.clone()),
            Some(Credential::WorkloadIdentity { key, token_file }) => Proof::Assertion(
                read_token(token_file)
                    .map_err(|problem| format!("{key} {}: {problem}", token_file.display()))?,
            ),
            Some(Credential::Certificate { file, password }) => Proof::Certificate(
                Certificate::read(file, password)
                    .map_err(|problem| format!("aadClientCertPath {}: {problem}", file.display()))?,
            ),
        };
        if access.tenant_id.is_none() && !access.uses_adfs {
            return Err("tenantId: must be set, or AZURE_TENANT_ID".into());
        }
        let client_id = access.client_id.clone().ok_or("aadClientId: must be set, or AZURE_CLIENT_ID")?;
        Ok(Self::Application { client_id, proof })
    }
}

fn read_token(file: &Path) -> Result<SecretString, String> {
    match cloudgate_http::text::read(file).map_err(|error| error.to_string())?.trim() {
        "" => Err("the file is empty".into()),
        token => Ok(token.into()),
    }
}

fn token_in(response: &Response) -> Result<Token, Error> {
    let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let seconds = reply["expires_in"].as_u64().or_else(|| reply["expires_in"].as_str()?.parse().ok());
    match (reply["access_token"].as_str().filter(|token| !token.is_empty()), seconds) {
        (Some(secret), Some(seconds)) => {
            Ok(Token { secret: secret.into(), lifetime: Duration::from_secs(seconds) })
        }
        _ => Err(Error::Login("the login server's reply has no access_token or expires_in".into())),
    }
}

/// The status of an error reply, and the first line of its reason.
fn reason_in(response: &Response, secrets: &[&str]) -> String {
    let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let parts =
        [&body["error"], &body["error"]["code"], &body["error_description"], &body["error"]["message"]];
    let reason = Vec::from_iter(parts.into_iter().filter_map(Value::as_str)).join(" ");
    let reason = redact::without(&reason, secrets);
    format!("{}: {}", response.status(), reason.lines().next().unwrap_or_default())
}
