//! The second tenant's token for a managed identity, which cannot log in there. Something else keeps a token
//! in a Key Vault secret, and the identity reads it.

use std::time::SystemTime;

use cloudgate_http::{Client, Error, bearer::Token};
use http::{HeaderValue, header::AUTHORIZATION};
use jiff::Timestamp;
use serde_json::Value;
use url::Url;

use super::{managed, reason_in};
use crate::{Endpoints, cloud::extended, config::VaultSecret, imds::Imds};

const VAULTS_VERSION: &str = "2024-11-01";
const SECRETS_VERSION: &str = "2025-07-01";

pub async fn read_token(
    http: &Client,
    endpoints: &Endpoints,
    imds: &Imds,
    identity: Option<&str>,
    secret: &VaultSecret,
) -> Result<Token, Error> {
    let VaultSecret { subscription, resource_group, vault, name } = secret;
    let refused = |problem| Error::Login(format!("auxiliaryTokenProvider: {problem}"));

    let group = ["subscriptions", subscription, "resourceGroups", resource_group];
    let path = group.into_iter().chain(["providers", "Microsoft.KeyVault", "vaults", vault]);
    let token = managed::log_in(imds, identity, &endpoints.audience).await?;
    let what = format!("vault {vault}");
    let found = get(http, extended(&endpoints.resource_manager, path), VAULTS_VERSION, &token, &what).await?;
    let uri = found["properties"]["vaultUri"].as_str().unwrap_or_default();
    let (url, audience) = locate(uri, vault)
        .ok_or_else(|| refused(format!("the vaultUri of {what} must start with https://{vault}.vault.")))?;

    let token = managed::log_in(imds, identity, &audience).await?;
    let what = format!("secret {name} of {what}");
    let found = get(http, extended(&url, ["secrets", name]), SECRETS_VERSION, &token, &what).await?;
    stored_token(found["value"].as_str().unwrap_or_default())
        .map_err(|problem| refused(format!("{what} {problem}")))
}

/// The vault's URL, and the audience of its tokens: in every cloud, the domain that the vaults are under.
fn locate(uri: &str, vault: &str) -> Option<(Url, String)> {
    let url = Url::parse(uri).ok().filter(|url| url.scheme() == "https")?;
    let (name, domain) = url.domain()?.split_once('.')?;
    let audience = format!("https://{domain}");
    (name.eq_ignore_ascii_case(vault) && domain.starts_with("vault.")).then_some((url, audience))
}

async fn get(http: &Client, mut url: Url, version: &str, token: &Token, what: &str) -> Result<Value, Error> {
    let failed = format!("auxiliaryTokenProvider: reading {what} failed");
    let unsendable = |error: http::Error| Error::Login(format!("{failed}: {error}"));
    url.set_query(Some(&format!("api-version={version}")));
    let mut header = HeaderValue::try_from(format!("Bearer {}", token.secret))
        .map_err(|error| unsendable(error.into()))?;
    header.set_sensitive(true);
    let request = http::Request::get(url.as_str()).header(AUTHORIZATION, header).body(Default::default());
    let response = cloudgate_http::send(http, request.map_err(unsendable)?).await;
    let response = response.map_err(|error| Error::Transport(format!("{failed}: {error}")))?;
    let message = || format!("{failed} with {}", reason_in(&response, &[&token.secret]));
    match response.status().as_u16() {
        200..300 => Ok(serde_json::from_slice(response.body()).unwrap_or_default()),
        408 | 429 | 500.. => Err(Error::Transport(message())),
        _ => Err(Error::Login(message())),
    }
}

/// No error quotes the value.
fn stored_token(value: &str) -> Result<Token, &'static str> {
    let stored: Value = serde_json::from_str(value).unwrap_or_default();
    let secret = stored["access_token"].as_str().filter(|token| !token.is_empty());
    let secret = secret.ok_or("must be JSON with an access_token")?;
    let expiry = stored["expires_on"].as_str().and_then(|text| text.parse::<Timestamp>().ok());
    let expiry = SystemTime::from(expiry.ok_or("must have an expires_on in RFC 3339")?);
    let lifetime = expiry.duration_since(SystemTime::now()).map_err(|_| "holds a token that has expired")?;
    Ok(Token { secret: secret.into(), lifetime })
}
