//! Endpoint discovery and the login server, for both Entra ID and ADFS paths.

use std::{collections::HashMap, time::Duration};

use serde_json::json;
use tokio::time::Instant;

use super::{
    AUDIENCE, CLIENT_ID, CLIENT_SECRET, Cloud, TENANT,
    front_door::{Call, header},
    reply::{Checked, Refusal, with_json},
};
use crate::https::{Request, Response};

const TOKEN_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Logins {
    tokens: HashMap<String, Instant>,
}

impl super::Simulator {
    pub fn expire_tokens(&self) {
        self.cloud().logins.tokens.clear();
    }
}

impl Cloud {
    /// Answers the calls that need no token, or returns `None` for any other.
    pub(super) fn answer_anonymous(&mut self, call: &Call<'_>, path: &[&str]) -> Option<Response> {
        let base = &call.base;
        Some(match (call.request.method().as_str(), path) {
            ("GET", ["metadata", "endpoints"]) => with_json(
                200,
                &json!([{
                    "name": "AzureStackCloud",
                    "resourceManager": format!("{base}/"),
                    "authentication": {"loginEndpoint": format!("{base}/"), "audiences": [AUDIENCE]},
                    "suffixes": {"storage": "simulated.invalid"},
                }]),
            ),
            ("GET", ["adfs", ".well-known", "openid-configuration"]) => with_json(
                200,
                &json!({
                    "issuer": format!("{base}/adfs"),
                    "authorization_endpoint": format!("{base}/adfs/oauth2/authorize"),
                    "token_endpoint": format!("{base}/adfs/oauth2/token"),
                }),
            ),
            ("POST", ["adfs", "oauth2", "token"]) => self.log_in(call.request, true),
            ("POST", [tenant, "oauth2", "v2.0", "token"]) => self.log_in(call.request, *tenant == TENANT),
            _ => return None,
        })
    }

    fn log_in(&mut self, request: &Request, tenant_exists: bool) -> Response {
        let form: HashMap<_, _> = url::form_urlencoded::parse(request.body()).collect();
        let field = |name: &str| form.get(name).map_or("", AsRef::as_ref);
        let refuse = |status, error: &str, text: String| {
            with_json(status, &json!({"error": error, "error_description": text}))
        };
        let names_audience = |scope: &str| {
            scope
                .strip_suffix("/.default")
                .is_some_and(|url| url.trim_end_matches('/') == AUDIENCE.trim_end_matches('/'))
        };
        if !tenant_exists {
            refuse(400, "invalid_request", "AADSTS90002: No such tenant.".into())
        } else if field("grant_type") != "client_credentials" {
            refuse(400, "unsupported_grant_type", "AADSTS70003: Unknown grant type.".into())
        } else if field("client_id") != CLIENT_ID {
            refuse(
                400,
                "unauthorized_client",
                format!("AADSTS700016: No application has the id '{}'.", field("client_id")),
            )
        } else if field("client_secret") != CLIENT_SECRET {
            refuse(401, "invalid_client", "AADSTS7000215: The client secret is wrong.".into())
        } else if !field("scope").split(' ').any(names_audience) {
            refuse(400, "invalid_scope", "AADSTS500011: No such resource principal.".into())
        } else {
            let token = format!("token-{}", self.guid());
            self.logins.tokens.retain(|_, expiry| *expiry > Instant::now());
            self.logins.tokens.insert(token.clone(), Instant::now() + TOKEN_LIFETIME);
            with_json(
                200,
                &json!({"token_type": "Bearer", "expires_in": TOKEN_LIFETIME.as_secs(), "access_token": token}),
            )
        }
    }

    pub(super) fn authenticate(&self, request: &Request) -> Checked {
        let token = header(request, "authorization").and_then(|value| value.strip_prefix("Bearer "));
        match token.map(|token| self.logins.tokens.get(token)) {
            Some(Some(expiry)) if *expiry > Instant::now() => Ok(()),
            Some(_) => {
                Err(Refusal::front_door(401, "ExpiredAuthenticationToken", "The access token has expired."))
            }
            None => {
                Err(Refusal::front_door(401, "AuthenticationFailed", "There is no 'Authorization' header."))
            }
        }
    }
}
