//! Logging in to Keystone.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use cloudgate_http::{
    Client, Error, Request, Response,
    bearer::{Token, TokenSource},
    redact,
};
use http::{HeaderName, HeaderValue, header};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::{
    Config,
    catalog::Catalog,
    config::{Access, Grant, Method, Named, Origin},
    error::Fault,
};

const USUAL_LIFETIME: Duration = Duration::from_secs(3600);

/// What a token is good for.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Scope {
    pub catalog: Catalog,
    pub project: Project,
    issued_at: String,
    expires_at: String,
}

#[derive(Default, Deserialize)]
pub struct Project {
    pub id: String,
}

#[derive(Deserialize)]
struct Reply {
    token: Scope,
}

/// The scope of the last login.
#[derive(Clone, Default)]
pub struct Latest(Arc<Mutex<Arc<Scope>>>);

impl Latest {
    pub fn get(&self) -> Arc<Scope> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

pub struct Keystone {
    access: Access,
    origin: Option<Origin>,
    http: Client,
    latest: Latest,
}

impl Keystone {
    pub fn new(config: &Config, http: Client, latest: Latest) -> Self {
        Self { access: config.access.clone(), origin: config.origin.clone(), http, latest }
    }

    /// The files are read again, so that a rotated secret needs no restart. Another cloud or project does:
    /// every server would look gone there.
    fn current_access(&self) -> Access {
        let newer = self.origin.as_ref().and_then(Origin::read_again).map(|config| config.access);
        newer
            .filter(|newer| newer.url == self.access.url && newer.grant == self.access.grant)
            .unwrap_or_else(|| self.access.clone())
    }

    fn accept(&self, response: &Response) -> Result<Token, Error> {
        let unreadable = || Error::Login("auth-url answered with no token; is it Keystone's address?".into());
        let secret = cloudgate_http::header(response, "x-subject-token").ok_or_else(unreadable)?.to_owned();
        let scope = serde_json::from_slice::<Reply>(response.body()).map_err(|_| unreadable())?.token;
        if scope.catalog.is_empty() {
            return Err(Error::Login("Keystone's token has no catalog; set tenant-id or tenant-name".into()));
        }
        // Both times are Keystone's, so this machine's clock may be wrong.
        let time = |text| humantime::parse_rfc3339_weak(text).ok();
        let lifetime = time(&scope.expires_at).zip(time(&scope.issued_at));
        let lifetime =
            lifetime.and_then(|(end, start)| end.duration_since(start).ok()).unwrap_or(USUAL_LIFETIME);
        let mut latest = self.latest.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !latest.project.id.is_empty() && latest.project.id != scope.project.id {
            let old = &latest.project.id;
            let new = &scope.project.id;
            return Err(Error::Login(format!(
                "the credentials now lead to project {new}, not {old}; restart to use it"
            )));
        }
        *latest = scope.into();
        Ok(Token { secret, lifetime })
    }
}

impl TokenSource for Keystone {
    const HEADER: (HeaderName, &str) = (HeaderName::from_static("x-auth-token"), "");

    async fn log_in(&self) -> Result<Token, Error> {
        let access = self.current_access();
        let response =
            cloudgate_http::send(&self.http, request(&access)?).await.map_err(|error| match error {
                Error::Transport(cause) => {
                    Error::Transport(format!("cannot reach Keystone at auth-url: {cause}"))
                }
                other => other,
            })?;
        if response.status().is_success() { self.accept(&response) } else { Err(refusal(&access, &response)) }
    }
}

fn refusal(access: &Access, response: &Response) -> Error {
    let (what, secret, check) = match &access.method {
        Method::Password { password, .. } => {
            ("password", password, "the user, password, project and their domains")
        }
        Method::ApplicationCredential { secret, .. } => {
            ("application credential", secret, "its ID and secret, and that it has not expired")
        }
        Method::Token(token) => ("token", token, "that it has not expired"),
    };
    let status = response.status();
    let fault = Fault::of(response);
    let said = fault.as_ref().map(|fault| format!(": {}", fault.message)).unwrap_or_default();
    let said = redact::without(&said, &[secret.expose_secret()]);
    let cause = format!("HTTP {status}{}", said.trim_end_matches('.'));
    match status.as_u16() {
        408 | 429 | 500.. => Error::Transport(format!("Keystone cannot log in just now ({cause})")),
        _ if fault.is_none() => Error::Login(format!("auth-url answered {cause}; is it Keystone's address?")),
        _ => Error::Login(format!("Keystone refused the {what} login ({cause}). Check {check}")),
    }
}

fn request(access: &Access) -> Result<Request, Error> {
    let request = http::Request::builder()
        .uri(tokens_url(&access.url).as_str())
        .header(header::ACCEPT, "application/json");
    let built = match (&access.method, &access.grant) {
        // With nothing to scope it to, the token is used as it is, and only its catalog is fetched.
        (Method::Token(token), Grant::Default) => {
            let token = sensitive(token)?;
            request.header("x-auth-token", &token).header("x-subject-token", token).body(Default::default())
        }
        _ => request
            .method("POST")
            .header(header::CONTENT_TYPE, "application/json")
            .body(body(access).to_string().into()),
    };
    built.map_err(|error| Error::Login(format!("auth-url: {error}")))
}

fn sensitive(token: &SecretString) -> Result<HeaderValue, Error> {
    let value = HeaderValue::try_from(token.expose_secret());
    let mut value = value.map_err(|_| Error::Login("[Global] token: is not valid in a header".into()))?;
    value.set_sensitive(true);
    Ok(value)
}

/// `auth-url` comes with or without a version, and old files still say `v2.0`.
fn tokens_url(base: &Url) -> Url {
    let mut url = base.clone();
    let path = base.path().trim_end_matches('/').trim_end_matches("/auth/tokens");
    url.set_path(&format!("{}/v3/auth/tokens", path.trim_end_matches("/v3").trim_end_matches("/v2.0")));
    url
}

fn named(named: &Named) -> Value {
    match named {
        Named::Id(id) => json!({"id": id}),
        Named::Name(name, None) => json!({"name": name}),
        Named::Name(name, Some(domain)) => json!({"name": name, "domain": self::named(domain)}),
    }
}

fn body(access: &Access) -> Value {
    let (method, proof) = match &access.method {
        Method::Password { user, password } => {
            let mut user = named(user);
            user["password"] = password.expose_secret().into();
            ("password", json!({"user": user}))
        }
        Method::ApplicationCredential { credential, user, secret } => {
            let mut proof = named(credential);
            proof["secret"] = secret.expose_secret().into();
            if let Some(user) = user {
                proof["user"] = named(user);
            }
            ("application_credential", proof)
        }
        Method::Token(token) => ("token", json!({"id": token.expose_secret()})),
    };
    let mut auth = json!({"identity": {"methods": [method], method: proof}});
    match &access.grant {
        Grant::Default => {}
        Grant::Project(project) => auth["scope"] = json!({"project": named(project)}),
        Grant::Domain(domain) => auth["scope"] = json!({"domain": named(domain)}),
        Grant::Trust(id) => auth["scope"] = json!({"OS-TRUST:trust": {"id": id}}),
    }
    json!({"auth": auth})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_auth_url_leads_to_version_3() {
        for end in ["", "/", "/v3", "/v3/", "/v2.0", "/v3/auth/tokens"] {
            let url = tokens_url(&format!("https://h:5000/identity{end}").parse().unwrap());
            assert_eq!(url.as_str(), "https://h:5000/identity/v3/auth/tokens");
        }
    }
}
