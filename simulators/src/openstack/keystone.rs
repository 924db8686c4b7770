//! Logins and the catalog.

use std::time::SystemTime;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Cloud,
    cluster::*,
    front_door::Call,
    reply::{Checked, Refusal, require},
    store::text,
};
use crate::{
    https::Response,
    reply::{set_header, with_json},
};

pub const ROOT: &str = "/identity";
const CATALOG: [(&str, &str); 6] = [
    ("identity", "/identity/v3"),
    ("compute", "/compute/v2.1"),
    ("network", "/network"),
    ("load-balancer", "/load-balancer"),
    ("key-manager", "/key-manager"),
    ("block-storage", "/volume/v3/7b1f3c5e9d2a4b68b0c1d2e3f4a5b6c7"),
];

fn allow(is_allowed: bool) -> Checked {
    let refusal = || Refusal::new(401, "Unauthorized", "The request you have made requires authentication.");
    is_allowed.then_some(()).ok_or_else(refusal)
}

/// Whether `named` is the user or project that has this id and name. A name needs its domain.
fn is(named: &Value, id: &str, name: &str) -> Checked<bool> {
    if !named["id"].is_null() {
        return Ok(named["id"] == id);
    }
    let domain = &named["domain"];
    require(domain["id"].is_string() || domain["name"].is_string(), "Expecting to find domain.")?;
    Ok(named["name"] == name && (domain["id"] == "default" || domain["name"] == DOMAIN))
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}

impl Cloud {
    pub(super) fn authenticate(&self, call: &Call<'_>) -> Checked {
        let expiry = call.header("x-auth-token").and_then(|token| self.tokens.get(token));
        allow(expiry.is_some_and(|expiry| Instant::now() < *expiry))
    }

    pub(super) fn serve_keystone(&mut self, call: &Call<'_>, path: &[&str]) -> Checked<Response> {
        if (call.method(), path) != ("POST", &["v3", "auth", "tokens"]) {
            return Err(Refusal::unknown_path());
        }
        let auth = call.body("auth")?;
        let method = text(&auth["identity"]["methods"][0]);
        let scope = &auth["scope"];
        let proof = &auth["identity"][method];
        allow(match method {
            "password" => is(&proof["user"], USER_ID, USERNAME)? && proof["user"]["password"] == PASSWORD,
            "token" => proof["id"] == GIVEN_TOKEN || self.tokens.contains_key(text(&proof["id"])),
            "application_credential" => {
                let is_named = proof["id"] == CREDENTIAL_ID
                    || proof["name"] == CREDENTIAL_NAME && is(&proof["user"], USER_ID, USERNAME)?;
                is_named && proof["secret"] == CREDENTIAL_SECRET && scope.is_null()
            }
            _ => false,
        })?;
        match (&scope["OS-TRUST:trust"], &scope["project"]) {
            (Value::Null, Value::Null) => {}
            (Value::Null, project) => allow(is(project, PROJECT_ID, PROJECT)?)?,
            (trust, project) => allow(trust["id"] == TRUST_ID && project.is_null())?,
        }
        let secret = self.store.new_id();
        let life = self.settings.token_life;
        let now = SystemTime::now();
        let mut token = json!({"methods": [method], "issued_at": timestamp(now),
            "expires_at": timestamp(now + life), "user": {"id": USER_ID, "name": USERNAME}});
        // A token with no project has no catalog, and no service takes it.
        if method == "application_credential"
            || scope["OS-TRUST:trust"].is_object()
            || scope["project"].is_object()
        {
            token["project"] = json!({"id": PROJECT_ID, "name": PROJECT});
            token["catalog"] = self.catalog(&call.origin);
            self.tokens.insert(secret.clone(), Instant::now() + life);
        }
        let mut response = with_json(201, &json!({"token": token}));
        set_header(&mut response, "x-subject-token", secret);
        Ok(response)
    }

    fn catalog(&self, origin: &str) -> Value {
        let offered = CATALOG.iter().filter(|(kind, _)| !self.settings.missing_services.contains(kind));
        Value::from_iter(offered.map(|(kind, path)| {
            let endpoint = |region: &str, interface: &str, url: String| {
                json!({"region": region, "region_id": region, "interface": interface, "url": url})
            };
            // Only the right region's endpoints lead anywhere.
            json!({"type": kind, "name": kind, "endpoints": [
                endpoint("RegionTwo", "public", format!("{origin}/elsewhere")),
                endpoint(REGION, "internal", format!("{origin}{path}")),
                endpoint(REGION, "public", format!("{origin}{path}")),
            ]})
        }))
    }
}
