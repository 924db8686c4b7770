//! Logging an application in at Microsoft Entra ID or ADFS.

use cloudgate_http::{Client, Error, Response, bearer::Token};
use http::{Method, header::CONTENT_TYPE};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::{certificate::Certificate, reason_in, redact::is_plain_id, token_in};
use crate::{
    Endpoints,
    cloud::{extended, secure_url},
};

const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub enum Proof {
    Secret(SecretString),
    /// A token from an issuer that the application trusts, such as the cluster.
    Assertion(SecretString),
    Certificate(Certificate),
}

pub struct Tenant {
    http: Client,
    url: Url,
    /// The tenant as it is set and as the URL has it, if it could be a misplaced secret.
    hidden: Vec<String>,
    uses_adfs: bool,
}

impl Tenant {
    pub fn new(endpoints: &Endpoints, id: Option<&str>, uses_adfs: bool, http: Client) -> Self {
        // Azure Stack advertises its ADFS authority with the tenant already in the path.
        let has_tenant = endpoints.authority.path().trim_end_matches('/').ends_with("/adfs");
        let segment = if uses_adfs { (!has_tenant).then_some("adfs") } else { id };
        let url = extended(&endpoints.authority, segment);
        let hidden = segment
            .filter(|id| !is_plain_id(id))
            .into_iter()
            .flat_map(|id| [Some(id), url.path().rsplit('/').next()]);
        Self { http, hidden: hidden.flatten().map(Into::into).collect(), url, uses_adfs }
    }

    pub async fn log_in(&self, client_id: &str, proof: &Proof, audience: &str) -> Result<Token, Error> {
        let url = self.token_url().await?;
        let (field, secret) = match proof {
            Proof::Secret(secret) => ("client_secret", secret.clone()),
            Proof::Assertion(token) => ("client_assertion", token.clone()),
            Proof::Certificate(certificate) => (
                "client_assertion",
                certificate.assertion(client_id, &url, self.uses_adfs).map_err(Error::Login)?,
            ),
        };
        let secret = secret.expose_secret();
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .append_pair("client_id", client_id)
            .append_pair(field, secret)
            .extend_pairs((field == "client_assertion").then_some(("client_assertion_type", JWT_BEARER)))
            .append_pair("scope", &format!("{audience}/.default"))
            .finish();
        let mut secrets = vec![secret];
        secrets.extend(Some(client_id).filter(|id| !is_plain_id(id)));
        secrets.extend(self.hidden.iter().map(String::as_str));
        token_in(&self.exchange(Method::POST, &url, form, &secrets).await?)
    }

    async fn token_url(&self) -> Result<Url, Error> {
        if !self.uses_adfs {
            return Ok(extended(&self.url, ["oauth2", "v2.0", "token"]));
        }
        let url = extended(&self.url, [".well-known", "openid-configuration"]);
        let response = self.exchange(Method::GET, &url, String::new(), &[]).await?;
        let document: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        secure_url(document["token_endpoint"].as_str().unwrap_or_default())
            .map_err(|problem| Error::Login(format!("{url} gave a bad token_endpoint: {problem}")))
    }

    async fn exchange(
        &self,
        method: Method,
        url: &Url,
        form: String,
        secrets: &[&str],
    ) -> Result<Response, Error> {
        let request = http::Request::builder().method(method).uri(url.as_str());
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form.into());
        let request = request.map_err(|error| Error::Login(error.to_string()))?;
        let response = cloudgate_http::send(&self.http, request).await?;
        let message =
            || format!("login at {} failed with {}", url.authority(), reason_in(&response, secrets));
        match response.status().as_u16() {
            200..300 => Ok(response),
            408 | 429 | 500.. => Err(Error::Transport(message())),
            _ => Err(Error::Login(message())),
        }
    }
}
