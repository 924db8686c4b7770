//! Storage accounts, their keys and their file shares.

use std::collections::BTreeMap;

use http::Method;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::{
    Arm, ArmError, ResourceId, Tags,
    arm::describe,
    network::{FromArm, State},
};

pub const PROVIDER: &str = "Microsoft.Storage";
pub const ACCOUNTS: &str = "storageAccounts";

/// The parent of an account's shares, which also holds the settings that they have in common.
pub fn file_service(account: &ResourceId) -> ResourceId {
    account.child("fileServices", "default")
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Account {
    pub id: ResourceId,
    pub kind: String,
    pub location: String,
    sku: Value,
    tags: Option<Tags>,
    pub properties: Value,
}

impl FromArm for Account {
    fn from_arm(json: &RawValue) -> serde_json::Result<Self> {
        serde_json::from_str(json.get())
    }
}

impl Account {
    /// The account that a creation with this body makes.
    pub fn planned(id: &ResourceId, body: &Value) -> Self {
        Self { id: id.clone(), ..Self::deserialize(body).unwrap_or_default() }
    }

    pub fn sku(&self) -> &str {
        self.sku["name"].as_str().unwrap_or_default()
    }

    pub fn tags(&self) -> Tags {
        self.tags.clone().unwrap_or_default()
    }

    pub fn state(&self) -> State {
        self.properties["provisioningState"].as_str().map(String::from).into()
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Share {
    pub name: String,
    pub properties: ShareProperties,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ShareProperties {
    /// In GiB.
    pub share_quota: u32,
    pub enabled_protocols: Option<String>,
    /// A list leaves it out.
    pub metadata: Option<BTreeMap<String, String>>,
    /// Like the next, RFC 3339, and the time of the creation until something changes. ARM shows no other.
    pub last_modified_time: Option<String>,
    pub access_tier_change_time: Option<String>,
}

impl FromArm for Share {
    fn from_arm(json: &RawValue) -> serde_json::Result<Self> {
        serde_json::from_str(json.get())
    }
}

pub struct Key {
    pub value: SecretString,
    /// RFC 3339 in UTC, so it sorts as text. Empty for a key that is older than this field.
    pub created: String,
}

impl Arm {
    /// Whether any subscription has an account of this one's name. Names are unique across a cloud.
    pub async fn is_account_name_taken(&self, account: &ResourceId) -> Result<bool, ArmError> {
        let action = describe("check the name of", account);
        let check = account.head(2).child("providers", PROVIDER).join("checkNameAvailability");
        // The account's URL has Storage's api-version.
        let mut url = self.url(account, &[]);
        url.set_path(self.url(&check, &[]).path());
        let body = json!({"name": account.name().to_lowercase(), "type": format!("{PROVIDER}/{ACCOUNTS}")});
        let response = self.send(&action, Method::POST, &url, None, body.to_string().into()).await?;
        let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        match reply["nameAvailable"].as_bool() {
            Some(is_available) => Ok(!is_available && reply["reason"] != "AccountNameInvalid"),
            None => Err(ArmError::unreadable(action, "it does not say whether the name is available")),
        }
    }

    pub async fn account_keys(&self, account: &ResourceId) -> Result<Vec<Key>, ArmError> {
        let action = describe("read the keys of", account);
        let url = self.url(&account.join("listKeys"), &[]);
        let response = self.send(&action, Method::POST, &url, None, Default::default()).await?;
        // Not typed, since the error for a wrong type quotes the value.
        let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let key = |key: &Value| {
            let value = key["value"].as_str()?.rsplit(' ').next().filter(|value| !value.is_empty())?;
            Some(Key {
                value: value.into(),
                created: key["creationTime"].as_str().unwrap_or_default().into(),
            })
        };
        let keys: Vec<Key> = reply["keys"].as_array().into_iter().flatten().filter_map(key).collect();
        if keys.is_empty() { Err(ArmError::unreadable(action, "it holds no key")) } else { Ok(keys) }
    }
}
