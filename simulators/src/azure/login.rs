//! Endpoint discovery and the login server, for both Entra ID and ADFS paths.

mod certificate;
mod tokens;
pub mod vault;

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use serde_json::json;
use tokio::time::Instant;

use super::{
    AUDIENCE, CLIENT_ID, CLIENT_SECRET, Cloud, Simulator, TENANT,
    front_door::Call,
    imds::Metadata,
    reply::{Refusal, with_json},
};
use crate::https::Response;

/// A second tenant, in which the application is known too.
pub const NETWORK_TENANT: &str = "44444444-4444-4444-4444-444444444444";
/// The workload identity's assertion, until [`Simulator::rotate_assertion`].
pub const FEDERATED_TOKEN: &str = "simulated.federated.token";
pub(super) const TOKEN_LIFETIME: Duration = Duration::from_secs(3600);
const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub(super) struct Logins {
    /// The tenant and the expiry of each.
    tokens: HashMap<String, (&'static str, Instant)>,
    secret: String,
    assertion: String,
    /// As DER.
    certificate: Option<Vec<u8>>,
    used_jwt_ids: HashSet<String>,
    network_tenant: &'static str,
    pub metadata: Metadata,
    vault: vault::Vault,
}

impl Default for Logins {
    fn default() -> Self {
        Self {
            tokens: HashMap::new(),
            secret: CLIENT_SECRET.into(),
            assertion: FEDERATED_TOKEN.into(),
            certificate: None,
            used_jwt_ids: HashSet::new(),
            network_tenant: TENANT,
            metadata: Metadata::default(),
            vault: Default::default(),
        }
    }
}

impl Simulator {
    pub fn expire_tokens(&self) {
        self.cloud().logins.tokens.clear();
    }

    /// Gives a new client secret. The old one and all tokens stop working.
    pub fn rotate_secret(&self) -> String {
        let mut cloud = self.cloud();
        cloud.logins.secret = format!("secret&{}", cloud.guid());
        cloud.logins.tokens.clear();
        cloud.logins.secret.clone()
    }

    /// Gives a new federated token. The old one and all tokens stop working.
    pub fn rotate_assertion(&self) -> String {
        let mut cloud = self.cloud();
        cloud.logins.assertion = format!("simulated.federated.{}", cloud.guid());
        cloud.logins.tokens.clear();
        cloud.logins.assertion.clone()
    }

    /// Makes this the application's certificate. An earlier one and all tokens stop working.
    pub fn register_certificate(&self, der: &[u8]) {
        let logins = &mut self.cloud().logins;
        logins.certificate = Some(der.into());
        logins.tokens.clear();
    }

    /// From now on Microsoft.Network belongs to [`NETWORK_TENANT`].
    pub fn move_network_to_second_tenant(&self) {
        self.cloud().logins.network_tenant = NETWORK_TENANT;
    }
}

/// An OAuth error reply.
pub(super) fn refuse(status: u16, error: &str, text: &str) -> Response {
    with_json(status, &json!({"error": error, "error_description": text}))
}

pub(super) fn is_audience(url: &str) -> bool {
    url.trim_end_matches('/') == AUDIENCE.trim_end_matches('/')
}

impl Cloud {
    /// Answers the calls that need no token or check their own, or returns `None` for any other.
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
            ("POST", ["adfs", "oauth2", "token"]) => self.log_in(call, TENANT, true),
            ("POST", [tenant, "oauth2", "v2.0", "token"]) => self.log_in(call, tenant, false),
            (
                "GET",
                [
                    "subscriptions",
                    subscription,
                    "resourceGroups",
                    group,
                    "providers",
                    "Microsoft.KeyVault",
                    "vaults",
                    name,
                ],
            ) => {
                self.describe_vault(call, [subscription, group, name]).unwrap_or_else(Refusal::into_response)
            }
            ("GET", ["secrets", name]) => self.read_secret(call, name).unwrap_or_else(Refusal::into_response),
            ("GET", ["metadata", topic @ ..]) => return self.answer_metadata(call, topic),
            _ => return None,
        })
    }

    fn log_in(&mut self, call: &Call<'_>, tenant: &str, is_adfs: bool) -> Response {
        let form: HashMap<_, _> = url::form_urlencoded::parse(call.request.body()).collect();
        let field = |name: &str| form.get(name).map_or("", AsRef::as_ref);
        let Some(tenant) = [TENANT, NETWORK_TENANT].into_iter().find(|known| *known == tenant) else {
            return refuse(
                400,
                "invalid_request",
                &format!("AADSTS90002: There is no tenant '{}'.", tenant.to_lowercase()),
            );
        };
        if field("grant_type") != "client_credentials" {
            return refuse(400, "unsupported_grant_type", "AADSTS70003: Unknown grant type.");
        }
        if field("client_id") != CLIENT_ID {
            let text = format!("AADSTS700016: No application has the id '{}'.", field("client_id"));
            return refuse(400, "unauthorized_client", &text);
        }
        let proven = match (field("client_secret"), field("client_assertion")) {
            (secret, "") if secret == self.logins.secret => Ok(()),
            (_, "") => Err("AADSTS7000215: The client secret is wrong."),
            ("", _) if field("client_assertion_type") != JWT_BEARER => {
                Err("AADSTS900144: The client_assertion_type is missing or unknown.")
            }
            ("", assertion) if assertion == self.logins.assertion => Ok(()),
            ("", assertion) if assertion.starts_with("simulated.federated.") => {
                Err("AADSTS700024: The client assertion has expired.")
            }
            ("", jwt) => {
                self.logins.verify_jwt(jwt, &format!("{}{}", call.base, call.request.uri().path()), is_adfs)
            }
            _ => Err("AADSTS7000219: Send a secret or an assertion, not both."),
        };
        if let Err(text) = proven {
            return refuse(401, "invalid_client", text);
        }
        if !field("scope").split(' ').any(|scope| scope.strip_suffix("/.default").is_some_and(is_audience)) {
            return refuse(400, "invalid_scope", "AADSTS500011: No such resource principal.");
        }
        let token = self.issue_token(tenant);
        with_json(
            200,
            &json!({"token_type": "Bearer", "expires_in": TOKEN_LIFETIME.as_secs(), "access_token": token}),
        )
    }
}
