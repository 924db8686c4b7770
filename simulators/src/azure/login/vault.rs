//! One Key Vault with one secret. Its host does not resolve, so only [`Simulator::handle`] reaches it.

use std::collections::HashMap;

use serde_json::json;
use tokio::time::Instant;

use super::{NETWORK_TENANT, TOKEN_LIFETIME};
use crate::{
    azure::{
        Cloud, GROUP, SUBSCRIPTION, Simulator,
        front_door::{Call, header},
        reply::{Checked, Refusal, with_json},
    },
    https::Response,
};

pub const NAME: &str = "tokens";
pub const SECRET: &str = "network-token";
pub const URL: &str = "https://tokens.vault.simulated.invalid";
pub(in crate::azure) const AUDIENCE: &str = "https://vault.simulated.invalid";

#[derive(Default)]
pub(super) struct Vault {
    /// The vault exists once this is set.
    secret: Option<String>,
    uri: Option<String>,
    /// Apart from ARM's tokens, since neither takes the other's.
    tokens: HashMap<String, Instant>,
}

impl Simulator {
    /// A token for ARM from [`NETWORK_TENANT`], as whatever fills the vault would get.
    pub fn issue_network_token(&self) -> String {
        self.cloud().issue_token(NETWORK_TENANT)
    }

    pub fn set_vault_secret(&self, value: &str) {
        self.cloud().logins.vault.secret = Some(value.into());
    }

    /// Makes ARM give this `vaultUri` in place of [`URL`].
    pub fn advertise_vault_at(&self, uri: &str) {
        self.cloud().logins.vault.uri = Some(uri.into());
    }
}

impl Cloud {
    pub(in crate::azure) fn issue_vault_token(&mut self) -> String {
        let token = format!("token-{}", self.guid());
        self.logins.vault.tokens.retain(|_, expiry| *expiry > Instant::now());
        self.logins.vault.tokens.insert(token.clone(), Instant::now() + TOKEN_LIFETIME);
        token
    }

    /// `place` is the subscription, the group and the name.
    pub(super) fn describe_vault(&self, call: &Call<'_>, place: [&str; 3]) -> Checked<Response> {
        self.authenticate(call.request)?;
        require_version(call, "2024-11-01")?;
        let vault = &self.logins.vault;
        let is_known =
            place.iter().zip([SUBSCRIPTION, GROUP, NAME]).all(|(asked, own)| asked.eq_ignore_ascii_case(own));
        if !is_known || vault.secret.is_none() {
            return Err(Refusal::front_door(404, "ResourceNotFound", "There is no such vault."));
        }
        let uri = vault.uri.clone().unwrap_or_else(|| format!("{URL}/"));
        Ok(with_json(
            200,
            &json!({"id": call.request.uri().path(), "name": NAME, "properties": {"vaultUri": uri}}),
        ))
    }

    pub(super) fn read_secret(&self, call: &Call<'_>, name: &str) -> Checked<Response> {
        let vault = &self.logins.vault;
        if call.base != URL {
            return Err(Refusal::new(404, "NotFound", "This host is not a vault."));
        }
        let token = header(call.request, "authorization").and_then(|value| value.strip_prefix("Bearer "));
        if token.and_then(|token| vault.tokens.get(token)).is_none_or(|expiry| *expiry <= Instant::now()) {
            return Err(Refusal::new(401, "Unauthorized", "There is no valid token for Key Vault."));
        }
        require_version(call, "2025-07-01")?;
        match vault.secret.as_ref().filter(|_| name.eq_ignore_ascii_case(SECRET)) {
            Some(value) => {
                Ok(with_json(200, &json!({"id": format!("{URL}/secrets/{SECRET}/1"), "value": value})))
            }
            None => Err(Refusal::new(404, "SecretNotFound", "The vault has no such secret.")),
        }
    }
}

fn require_version(call: &Call<'_>, version: &str) -> Checked {
    if call.version() != version {
        return Err(Refusal::new(400, "BadParameter", "The api-version is not the one that is simulated."));
    }
    Ok(())
}
