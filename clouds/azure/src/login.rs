//! Logging in to Microsoft Entra ID or ADFS with a client secret.

use std::time::Duration;

use cloudgate_http::{
    Client, Error,
    bearer::{Token, TokenSource},
};
use http::{Method, header::CONTENT_TYPE};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::{Url, form_urlencoded};

use crate::{
    Endpoints,
    cloud::{extended, secure_url},
    config::Access,
};

pub struct ClientSecret {
    http: Client,
    tenant_url: Url,
    uses_adfs: bool,
    client_id: String,
    secret: SecretString,
    scope: String,
}

impl ClientSecret {
    pub fn new(access: &Access, endpoints: &Endpoints, http: Client) -> Result<Self, String> {
        let tenant = if access.uses_adfs { Some("adfs") } else { access.tenant_id.as_deref() };
        let tenant = tenant.ok_or("tenantId: must be set, or AZURE_TENANT_ID")?;
        // Azure Stack advertises its ADFS authority with the tenant already in the path.
        let has_tenant =
            access.uses_adfs && endpoints.authority.path().trim_end_matches('/').ends_with("/adfs");
        Ok(Self {
            http,
            tenant_url: extended(&endpoints.authority, (!has_tenant).then_some(tenant)),
            uses_adfs: access.uses_adfs,
            client_id: access.client_id.clone().ok_or("aadClientId: must be set, or AZURE_CLIENT_ID")?,
            secret: access
                .client_secret
                .clone()
                .ok_or("aadClientSecret: must be set, or AZURE_CLIENT_SECRET")?,
            scope: format!("{}/.default", endpoints.audience),
        })
    }

    async fn token_url(&self) -> Result<Url, Error> {
        if !self.uses_adfs {
            return Ok(extended(&self.tenant_url, ["oauth2", "v2.0", "token"]));
        }
        let url = extended(&self.tenant_url, [".well-known", "openid-configuration"]);
        let document = self.exchange(Method::GET, &url, String::new()).await?;
        secure_url(document["token_endpoint"].as_str().unwrap_or_default())
            .map_err(|problem| Error::Login(format!("{url} gave a bad token_endpoint: {problem}")))
    }

    async fn exchange(&self, method: Method, url: &Url, form: String) -> Result<Value, Error> {
        let request = http::Request::builder().method(method).uri(url.as_str());
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form.into());
        let response =
            cloudgate_http::send(&self.http, request.map_err(|error| Error::Login(error.to_string()))?)
                .await?;
        let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        if response.status().is_success() {
            return Ok(body);
        }
        let text = |key: &str| body[key].as_str().and_then(|text| text.lines().next()).unwrap_or_default();
        let (host, status) = (url.authority(), response.status());
        let message =
            format!("login at {host} failed with {status}: {} {}", text("error"), text("error_description"));
        // The server quotes parts of the request, and people do paste the secret into the wrong key.
        let message = message.replace(self.secret.expose_secret(), "[secret]");
        Err(if status.is_server_error() || status == 429 {
            Error::Transport(message)
        } else {
            Error::Login(message)
        })
    }
}

impl TokenSource for ClientSecret {
    async fn log_in(&self) -> Result<Token, Error> {
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .append_pair("client_id", &self.client_id)
            .append_pair("client_secret", self.secret.expose_secret())
            .append_pair("scope", &self.scope)
            .finish();
        let reply = self.exchange(Method::POST, &self.token_url().await?, form).await?;
        let seconds = reply["expires_in"].as_u64().or_else(|| reply["expires_in"].as_str()?.parse().ok());
        match (reply["access_token"].as_str(), seconds) {
            (Some(secret), Some(seconds)) => {
                Ok(Token { secret: secret.into(), lifetime: Duration::from_secs(seconds) })
            }
            _ => Err(Error::Login("the login server's reply has no access_token or expires_in".into())),
        }
    }
}
