//! Storage accounts. They have no ETag, and a write's conditions are ignored.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use serde_json::{Value, json};

use super::CREATED;
use crate::{
    azure::{
        Cloud, LOCATION, SUBSCRIPTION,
        compute::{merge, resource_body},
        front_door::{Call, unknown_path},
        network::{is, items, text},
        operations::Removes,
        reply::{Checked, Refusal, empty, require, set_header, with_json},
        resources::body_of,
    },
    https::Response,
};

const KIND: &str = "Microsoft.Storage/storageAccounts";

/// An account's first or second key. The second is the newer.
pub fn account_key(account: &str, number: u8) -> String {
    BASE64_STANDARD.encode(format!("{:.<64}", format!("simulated key {number} of {account}")))
}

pub fn keys(account: &Value) -> Response {
    let key = |number| {
        json!({"creationTime": format!("2025-01-0{number}T00:00:00Z"), "keyName": format!("key{number}"),
            "value": account_key(text(&account["name"]), number), "permissions": "FULL"})
    };
    with_json(200, &json!({"keys": [key(1), key(2)]}))
}

fn defaults(name: &str, body: &Value) -> Value {
    let kind = text(&body["kind"]);
    let sku = text(&body["sku"]["name"]);
    let services: &[&str] = match kind {
        "FileStorage" => &["file"],
        "Storage" => &["blob", "queue", "table", "file"],
        _ => &["dfs", "web", "blob", "queue", "table", "file"],
    };
    let endpoint = |service: &&str| {
        let host = if *service == "web" { "z13.web" } else { service };
        (service.to_string(), Value::from(format!("https://{name}.{host}.core.windows.net/")))
    };
    let encrypted = json!({"keyType": "Account", "enabled": true, "lastEnabledTime": CREATED});
    let mut account = json!({
        "sku": {"tier": if sku.starts_with("Premium") { "Premium" } else { "Standard" }},
        "tags": {},
        "properties": {
            "keyCreationTime": {"key1": CREATED, "key2": CREATED},
            "allowCrossTenantReplication": false,
            "allowBlobPublicAccess": false,
            "minimumTlsVersion": "TLS1_0",
            "privateEndpointConnections": [],
            "networkAcls": {"ipv6Rules": [], "bypass": "AzureServices", "virtualNetworkRules": [], "ipRules": [],
                "defaultAction": "Allow"},
            "supportsHttpsTrafficOnly": true,
            "encryption": {"services": {"file": encrypted, "blob": encrypted}, "keySource": "Microsoft.Storage"},
            "creationTime": CREATED,
            "primaryEndpoints": services.iter().map(endpoint).collect::<Value>(),
            "primaryLocation": body["location"],
            "statusOfPrimary": "available",
        },
    });
    if sku.ends_with("GRS") || sku.ends_with("GZRS") {
        merge(
            &mut account["properties"],
            &json!({"secondaryLocation": "westus", "statusOfSecondary": "available"}),
        );
    }
    account
}

fn is_account_name(name: &str) -> bool {
    (3..=24).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
}

impl Cloud {
    pub(in crate::azure) fn check_account_name(&self, call: &Call<'_>) -> Checked<Response> {
        let body = body_of(call)?;
        require(body["type"] == KIND, "InvalidAccountType", || format!("The type must be {KIND}."))?;
        let name = text(&body["name"]);
        let reply = if !is_account_name(name) {
            json!({"nameAvailable": false, "reason": "AccountNameInvalid"})
        } else if self.resources.values().any(|other| is(&other["type"], KIND) && other["name"] == name) {
            json!({"nameAvailable": false, "reason": "AlreadyExists"})
        } else {
            json!({"nameAvailable": true})
        };
        Ok(with_json(200, &reply))
    }

    pub(super) fn put_account(&mut self, call: &Call<'_>, id: &str) -> Checked<Response> {
        let key = id.to_lowercase();
        let name = id.rsplit('/').next().unwrap_or_default();
        let body = resource_body(call)?;
        require(is_account_name(name), "AccountNameInvalid", || {
            format!("'{name}' is not a valid account name.")
        })?;
        if self
            .resources
            .iter()
            .any(|(other, account)| *other != key && is(&account["type"], KIND) && account["name"] == name)
        {
            return Err(Refusal::new(
                409,
                "StorageAccountInAnotherResourceGroup",
                format!("{name} is in another group."),
            ));
        }
        self.make_way(&key)
            .map_err(|busy| Refusal::new(409, "StorageAccountOperationInProgress", busy.message))?;
        let kind = text(&body["kind"]);
        let sku = text(&body["sku"]["name"]);
        let is_known = ["Storage", "StorageV2", "FileStorage"].contains(&kind) && sku.contains('_');
        require(
            is_known && !(kind == "FileStorage" && sku.starts_with("Standard_")),
            "InvalidValuesForRequestParameters",
            || format!("There is no account of kind '{kind}' with the SKU '{sku}'."),
        )?;
        let mut account = self.resources.get(&key).cloned().unwrap_or_else(|| defaults(name, &body));
        account["tags"] = json!({});
        merge(&mut account, &body);
        merge(&mut account, &json!({"id": id, "name": name, "type": KIND}));
        self.check_subnets(&account)?;
        self.store(&key, account);
        let operation = self.start(&key, Removes::Nothing, self.settings.write_time, call.effect);
        let mut response = empty(202);
        let provider = format!("{}/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Storage", call.base);
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("api-version", call.version()), ("t", key)])
            .finish();
        set_header(
            &mut response,
            "location",
            format!("{provider}/locations/{LOCATION}/asyncoperations/{operation}?{query}"),
        );
        set_header(&mut response, "retry-after", self.poll_seconds());
        Ok(response)
    }

    pub(in crate::azure) fn poll_account(&self, call: &Call<'_>, operation: &str) -> Checked<Response> {
        let response = self.poll(operation, true)?;
        let account =
            self.resources.get(&call.query("t").unwrap_or_default()).filter(|_| response.status() == 200);
        Ok(account.map_or(response, |account| with_json(200, account)))
    }

    fn check_subnets(&self, account: &Value) -> Checked {
        for rule in items(&account["properties"]["networkAcls"]["virtualNetworkRules"]) {
            let mut subnets = self.resources.values().flat_map(|vnet| items(&vnet["properties"]["subnets"]));
            let subnet = subnets.find(|subnet| is(&subnet["id"], text(&rule["id"]))).unwrap_or(&Value::Null);
            let endpoints = items(&subnet["properties"]["serviceEndpoints"]);
            if !endpoints.iter().any(|endpoint| text(&endpoint["service"]).starts_with("Microsoft.Storage")) {
                let message = format!("{} has no service endpoint for Microsoft.Storage.", text(&rule["id"]));
                return Err(Refusal::new(400, "NetworkAclsValidationFailure", message)
                    .because("SubnetsHaveNoServiceEndpointsConfigured"));
            }
        }
        Ok(())
    }

    pub(super) fn serve_account(&mut self, call: &Call<'_>, id: &str) -> Checked<Response> {
        match *call.request.method() {
            Method::GET => Ok(with_json(200, self.existing(id)?)),
            Method::PATCH => {
                let mut account = self.usable_account(id)?.clone();
                let body = resource_body(call)?;
                if body.get("tags").is_some() {
                    account["tags"] = json!({});
                }
                merge(&mut account, &body);
                self.check_subnets(&account)?;
                self.store(&id.to_lowercase(), account);
                Ok(with_json(200, self.existing(id)?))
            }
            Method::DELETE if self.existing(id).is_err() => Ok(empty(204)),
            Method::DELETE => {
                self.forget(id);
                Ok(empty(200))
            }
            _ => Err(unknown_path()),
        }
    }

    pub(super) fn serve_file_service(&mut self, call: &Call<'_>, account: &str) -> Checked<Response> {
        let is_premium = self.usable_account(account)?["sku"]["tier"] == "Premium";
        let id = format!("{account}/fileServices/default");
        let mut service = self.existing(&id).cloned().unwrap_or_else(|_| {
            json!({"id": id, "name": "default", "type": format!("{KIND}/fileServices"),
                "properties": {"shareDeleteRetentionPolicy": {"enabled": true, "days": 7}}})
        });
        match *call.request.method() {
            Method::GET => {}
            Method::PUT => {
                let settings = &body_of(call)?["properties"];
                require(
                    is_premium || settings["protocolSettings"]["smb"]["multichannel"]["enabled"] != true,
                    "FeatureNotSupportedForAccount",
                    || "SMB Multichannel needs a premium account.".into(),
                )?;
                merge(&mut service["properties"], settings);
                self.store(&id.to_lowercase(), service.clone());
            }
            _ => return Err(unknown_path()),
        }
        Ok(with_json(200, &service))
    }
}
