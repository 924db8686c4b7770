//! The metadata server, and the services that trade a credential for a token.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{NETWORK, PROJECT, PROJECT_NUMBER, Simulator, ZONES, text};
use crate::{
    https::{Request, Response},
    reply::{empty, with_json},
};

pub const CLIENT_EMAIL: &str = "cloudgate@demo-project.iam.gserviceaccount.com";
/// The refresh token, client secret, federated token and `token-body` that are accepted.
pub const SECRET: &str = "simulated-secret";
const LIFETIME_SECONDS: u64 = 3600;

#[derive(Default)]
pub struct Logins {
    /// Each begins with the way in which it was got.
    tokens: BTreeSet<String>,
    issued: usize,
    /// The service account's, as DER.
    public_key: Vec<u8>,
    /// How the token of the last call to the API was got.
    last_used: String,
}

impl Logins {
    fn issue(&mut self, way: &str) -> String {
        self.issued += 1;
        let token = format!("{way}.{}", self.issued);
        self.tokens.insert(token.clone());
        token
    }

    fn bearer<'a>(&self, request: &'a Request) -> Option<&'a str> {
        let token = request.headers().get("authorization")?.to_str().ok()?.strip_prefix("Bearer ")?;
        self.tokens.contains(token).then(|| token.split('.').next().unwrap_or_default())
    }

    pub fn admits(&mut self, request: &Request) -> bool {
        self.bearer(request).map(|way| way.clone_into(&mut self.last_used)).is_some()
    }

    fn is_signed(&self, assertion: &str) -> Option<()> {
        let (signed, signature) = assertion.rsplit_once('.')?;
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &self.public_key);
        key.verify(signed.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
        let claims: Value =
            serde_json::from_slice(&URL_SAFE_NO_PAD.decode(signed.split_once('.')?.1).ok()?).ok()?;
        let lasts = claims["exp"].as_u64()?.checked_sub(claims["iat"].as_u64()?)?;
        let is_for_us =
            text(&claims["aud"]).ends_with("/token") && text(&claims["scope"]).ends_with("/cloud-platform");
        (claims["iss"] == CLIENT_EMAIL && is_for_us && lasts <= LIFETIME_SECONDS).then_some(())
    }

    fn oauth(&mut self, request: &Request) -> Response {
        let form = BTreeMap::from_iter(url::form_urlencoded::parse(request.body()).into_owned());
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        let way = match field("grant_type").rsplit(':').next().unwrap_or_default() {
            "jwt-bearer" if self.is_signed(field("assertion")).is_some() => "key",
            "refresh_token" if [field("refresh_token"), field("client_secret")] == [SECRET; 2] => "user",
            "token-exchange" if field("subject_token") == SECRET && !field("audience").is_empty() => {
                "federated"
            }
            // It quotes the request, as real servers may.
            _ => {
                let description = format!("Bad request: {}", String::from_utf8_lossy(request.body()));
                return with_json(400, &json!({"error": "invalid_grant", "error_description": description}));
            }
        };
        with_json(
            200,
            &json!({"access_token": self.issue(way), "expires_in": LIFETIME_SECONDS, "token_type": "Bearer"}),
        )
    }

    fn exchange(&mut self, request: &Request, way: &str, is_entitled: bool) -> Response {
        if self.bearer(request).is_none() || !is_entitled {
            return with_json(403, &json!({"error": {"code": 403, "message": "Permission denied"}}));
        }
        let end = std::time::SystemTime::now() + std::time::Duration::from_secs(LIFETIME_SECONDS);
        with_json(
            200,
            &json!({"accessToken": self.issue(way), "expireTime": humantime::format_rfc3339(end).to_string()}),
        )
    }

    fn metadata(&mut self, request: &Request, key: &str) -> Response {
        if request.headers().get("metadata-flavor").is_none_or(|flavor| flavor != "Google") {
            return empty(403);
        }
        let value = match key {
            "project/project-id" => PROJECT.into(),
            "instance/name" => "node-0".into(),
            "instance/zone" => format!("projects/{PROJECT_NUMBER}/zones/{}", ZONES[0]),
            "instance/machine-type" => format!("projects/{PROJECT_NUMBER}/machineTypes/e2-standard-4"),
            "instance/network-interfaces/0/network" => format!("projects/{PROJECT_NUMBER}/networks/{NETWORK}"),
            "instance/service-accounts/default/token" => {
                json!({"access_token": self.issue("metadata"), "expires_in": LIFETIME_SECONDS, "token_type": "Bearer"}).to_string()
            }
            _ => return empty(404),
        };
        Response::new(value.into())
    }

    /// `None` for a call to the API itself.
    pub fn answer(&mut self, request: &Request) -> Option<Response> {
        let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        match (request.method().as_str(), request.uri().path()) {
            ("POST", "/token") => Some(self.oauth(request)),
            ("POST", "/token-url") => Some(self.exchange(request, "token-url", body["secret"] == SECRET)),
            ("POST", "/impersonate") => {
                Some(self.exchange(request, "impersonated", body["scope"].is_array()))
            }
            ("GET", path) => Some(self.metadata(request, path.strip_prefix("/computeMetadata/v1/")?)),
            _ => None,
        }
    }
}

impl Simulator {
    pub fn trust_key(&self, public_key: &[u8]) {
        self.state().logins.public_key = public_key.into();
    }

    pub fn revoke_tokens(&self) {
        self.state().logins.tokens.clear();
    }

    /// How the token of the last call was got: `metadata`, `token-url`, `key`, `user`, `federated` or `impersonated`.
    pub fn last_login(&self) -> String {
        self.state().logins.last_used.clone()
    }
}
