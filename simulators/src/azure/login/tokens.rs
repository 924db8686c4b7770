//! Access tokens, and ARM's check of them.

use http::Method;
use tokio::time::Instant;

use super::TOKEN_LIFETIME;
use crate::{
    azure::{
        Cloud, TENANT,
        front_door::header,
        reply::{Checked, Refusal},
    },
    https::Request,
};

impl Cloud {
    pub(in crate::azure) fn issue_token(&mut self, tenant: &'static str) -> String {
        let token = format!("token-{}", self.guid());
        self.logins.tokens.retain(|_, (_, expiry)| *expiry > Instant::now());
        self.logins.tokens.insert(token.clone(), (tenant, Instant::now() + TOKEN_LIFETIME));
        token
    }

    pub(in crate::azure) fn authenticate(&self, request: &Request) -> Checked {
        let Some(tenant) = self.tenant_of(request, "authorization")? else {
            return Err(Refusal::front_door(
                401,
                "AuthenticationFailed",
                "There is no 'Authorization' header.",
            ));
        };
        let auxiliary = self.tenant_of(request, "x-ms-authorization-auxiliary")?;
        let network = self.logins.network_tenant;
        let is_network = request.uri().path().to_lowercase().contains("/providers/microsoft.network/");
        let (owner, other) = if is_network { (network, TENANT) } else { (TENANT, network) };
        if tenant != owner {
            let message = format!("The access token is from tenant '{tenant}', and must be from '{owner}'.");
            return Err(Refusal::front_door(401, "InvalidAuthenticationTokenTenant", message));
        }
        // Stricter than ARM, which asks this only of a write that links to the other tenant's resources.
        if owner != other && request.method() != Method::GET && auxiliary != Some(other) {
            let message = format!("The write has no auxiliary token from tenant '{other}'.");
            return Err(Refusal::front_door(403, "LinkedAuthorizationFailed", message));
        }
        Ok(())
    }

    fn tenant_of(&self, request: &Request, name: &str) -> Checked<Option<&'static str>> {
        let Some(value) = header(request, name) else { return Ok(None) };
        let Some(token) = value.strip_prefix("Bearer ") else {
            return Err(Refusal::front_door(
                401,
                "AuthenticationFailed",
                format!("'{name}' holds no bearer token."),
            ));
        };
        match self.logins.tokens.get(token) {
            Some((tenant, expiry)) if *expiry > Instant::now() => Ok(Some(tenant)),
            _ => Err(Refusal::front_door(401, "ExpiredAuthenticationToken", "The access token has expired.")),
        }
    }
}
