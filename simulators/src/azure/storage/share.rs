//! File shares. A PUT over one that exists changes it, whatever its conditions say.

use std::time::SystemTime;

use http::Method;
use serde_json::{Value, json};

use crate::{
    azure::{
        Cloud,
        compute::{merge, resource_body},
        front_door::{Call, unknown_path},
        network::text,
        reply::{Checked, Refusal, empty, require, set_header, with_json},
    },
    https::Response,
};

const KIND: &str = "Microsoft.Storage/storageAccounts/fileServices/shares";

fn quota(share: &Value) -> u64 {
    share["properties"]["shareQuota"].as_u64().unwrap_or(0)
}

impl Cloud {
    fn shares(&self, account: &str) -> impl Iterator<Item = &Value> {
        self.children(account, KIND)
            .filter(move |share| text(&share["id"]).as_bytes().get(account.len()) == Some(&b'/'))
    }

    pub(super) fn list_shares(&self, call: &Call<'_>, account: &str) -> Checked<Response> {
        self.usable_account(account)?;
        Ok(self.page(call, self.shares(account)))
    }

    pub(super) fn serve_share(&mut self, call: &Call<'_>, account: &str, name: &str) -> Checked<Response> {
        self.usable_account(account)?;
        let id = format!("{account}/fileServices/default/shares/{name}");
        let present = self.existing(&id).ok().cloned();
        let missing =
            || Refusal::new(404, "ShareNotFound", "The specified share does not exist.").without_details();
        let (status, shown, etag) = match (call.request.method().clone(), present) {
            (Method::DELETE, None) => return Ok(empty(204)),
            (Method::DELETE, Some(_)) => {
                self.forget(&id);
                return Ok(empty(200));
            }
            (Method::GET | Method::PATCH, None) => return Err(missing()),
            (Method::GET, Some(mut share)) => {
                let properties = &mut share["properties"];
                properties["signedIdentifiers"] = json!([]);
                if call.query("$expand").as_deref() == Some("stats")
                    && properties["shareUsageBytes"].is_null()
                {
                    properties["shareUsageBytes"] = 0.into();
                }
                // Only a list names the default protocol.
                if let Some(fields) = properties.as_object_mut() {
                    fields.retain(|name, value| name != "enabledProtocols" || value != "SMB");
                }
                let etag = share["etag"].clone();
                (200, share, etag)
            }
            (Method::PUT | Method::PATCH, present) => {
                let status = if present.is_some() { 200 } else { 201 };
                let body = resource_body(call)?;
                let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
                let mut share = present.unwrap_or_else(|| {
                    json!({"id": id, "name": name, "type": KIND, "properties": {"leaseStatus": "unlocked",
                        "leaseState": "available", "accessTierChangeTime": now,
                        "shareQuota": 102_400, "enabledProtocols": "SMB"}})
                });
                // Metadata is replaced whole.
                if body["properties"]["metadata"].is_object() {
                    share["properties"]["metadata"] = json!({});
                }
                merge(&mut share, &body);
                share["properties"]["lastModifiedTime"] = now.into();
                self.check_share(account, &share)?;
                let etag = Value::from(format!("\"0x{:X}\"", self.random.u64(..)));
                share["etag"] = etag.clone();
                self.store(&id.to_lowercase(), share);
                (
                    status,
                    json!({"id": id, "name": name, "type": KIND, "properties": body["properties"]}),
                    etag,
                )
            }
            _ => return Err(unknown_path()),
        };
        let mut response = with_json(status, &shown);
        set_header(&mut response, "etag", text(&etag));
        Ok(response)
    }

    fn check_share(&self, id: &str, share: &Value) -> Checked {
        let account = self.existing(id)?;
        let name = text(&share["name"]);
        let is_word = |word: &str| {
            !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
        };
        require(
            (3..=63).contains(&name.len()) && name.split('-').all(is_word),
            "InvalidResourceName",
            || format!("'{name}' is not a valid share name."),
        )?;
        let sku = text(&account["sku"]["name"]);
        let is_provisioned = account["kind"] == "FileStorage";
        let sizes = match sku.split('_').next() {
            Some("PremiumV2" | "StandardV2") => 32..=262_144,
            Some("Premium") => 100..=102_400,
            _ => 1..=102_400,
        };
        require(sizes.contains(&quota(share)), "InvalidHeaderValue", || {
            format!("The quota must be within {sizes:?}.")
        })?;
        let is_premium = sku.starts_with("Premium");
        let is_offered = if share["properties"]["enabledProtocols"] == "NFS" {
            is_provisioned && is_premium
        } else {
            is_provisioned || !is_premium
        };
        require(is_offered, "FeatureNotSupportedForAccount", || "The account has no such shares.".into())?;
        let others: u64 = self.shares(id).filter(|other| other["name"] != name).map(quota).sum();
        require(
            !is_provisioned || others + quota(share) <= self.settings.account_gibibytes,
            "TotalSharesProvisionedCapacityExceedsAccountLimit",
            || "The shares would take more than the account can hold.".into(),
        )
    }
}
