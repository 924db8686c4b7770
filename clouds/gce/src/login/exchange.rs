//! Trading a credential for a token.

use std::time::{Duration, SystemTime};

use cloudgate_http::{Client, Error, bearer::Token, redact};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use serde_json::Value;
use url::{Url, form_urlencoded};

/// For a token whose end is not given, or is past by this machine's clock.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(60);

/// Reads OAuth's form of a reply, and that of Google's own token services.
pub fn token_in(reply: &[u8], server: &str) -> Result<Token, Error> {
    let reply: Value = serde_json::from_slice(reply).unwrap_or_default();
    let secret =
        reply["access_token"].as_str().or(reply["accessToken"].as_str()).filter(|text| !text.is_empty());
    let until = |time| humantime::parse_rfc3339_weak(time).ok()?.duration_since(SystemTime::now()).ok();
    let lifetime = reply["expires_in"].as_u64().map(Duration::from_secs);
    Ok(Token {
        secret: secret.ok_or_else(|| Error::Login(format!("{server} sent no token")))?.into(),
        lifetime: lifetime.or(reply["expireTime"].as_str().and_then(until)).unwrap_or(SHORTEST_LIFETIME),
    })
}

pub async fn send(
    client: &Client,
    request: http::request::Builder,
    body: String,
    secrets: &[&str],
) -> Result<Vec<u8>, Error> {
    let request = request
        .body(body.into())
        .map_err(|_| Error::Login("a credential is not valid in a header".into()))?;
    let host = request.uri().host().unwrap_or_default().to_owned();
    let response = cloudgate_http::send(client, request).await?;
    if response.status().is_success() {
        return Ok(response.into_body().into());
    }
    let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let said = [&reply["error"], &reply["error_description"], &reply["error"]["message"]];
    let said = Vec::from_iter(said.into_iter().filter_map(Value::as_str)).join(": ");
    let message = format!(
        "{host} refused the login with {}: {:.500}",
        response.status(),
        redact::without(&said, secrets)
    );
    let is_passing = response.status().is_server_error() || response.status() == 429;
    Err(if is_passing { Error::Transport(message) } else { Error::Login(message) })
}

pub async fn with_form(client: &Client, url: &Url, fields: &[(&str, &str)]) -> Result<Token, Error> {
    let is_secret =
        |name: &str| matches!(name, "assertion" | "client_secret" | "refresh_token" | "subject_token");
    let secrets = Vec::from_iter(fields.iter().filter(|(name, _)| is_secret(name)).map(|(_, value)| *value));
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let request = http::Request::post(url.as_str()).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    token_in(&send(client, request, body, &secrets).await?, url.host_str().unwrap_or_default())
}

pub async fn with_token(client: &Client, url: &Url, token: &Token, body: &str) -> Result<Token, Error> {
    let request = http::Request::post(url.as_str())
        .header(CONTENT_TYPE, "application/json")
        .header(AUTHORIZATION, format!("Bearer {}", token.secret));
    token_in(
        &send(client, request, body.into(), &[&token.secret, body]).await?,
        url.host_str().unwrap_or_default(),
    )
}
