//! The kind of storage account that a StorageClass asks for: which accounts match it, and how one is made.

use cloudgate_azure::{
    ResourceId, Tags,
    storage::{ACCOUNTS, Account, PROVIDER},
};
use cloudgate_runtime::Failure;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    network::Reach,
    owner::{Owner, owner},
    writes::{DEDICATED, SKIP_TAG},
};
use crate::{
    azure::{
        Settings, names,
        session::without_nulls,
        settings::{self, CREATED_BY_TAG, Scope, region},
    },
    ownership::CLUSTER_MARK,
    parameters::{Parameters, invalid},
};

const SKUS: &[&str] = &[
    "Standard_LRS",
    "Standard_ZRS",
    "Standard_GRS",
    "Standard_RAGRS",
    "Standard_GZRS",
    "Standard_RAGZRS",
    "Premium_LRS",
    "Premium_ZRS",
    "StandardV2_LRS",
    "StandardV2_ZRS",
    "StandardV2_GRS",
    "StandardV2_GZRS",
    "PremiumV2_LRS",
    "PremiumV2_ZRS",
];

#[derive(Serialize)]
pub struct Spec {
    pub collection: ResourceId,
    /// With a name there is no search.
    pub name: Option<String>,
    pub may_create: bool,
    /// Unset matches any, and so do the other options.
    pub sku: Option<&'static str>,
    location: Option<String>,
    https_only: bool,
    blob_public_access: bool,
    pub shared_key_access: bool,
    infrastructure_encryption: bool,
    large_shares: Option<bool>,
    access_tier: Option<&'static str>,
    cross_tenant_replication: Option<bool>,
    pub smb_oauth: bool,
    multichannel: Option<bool>,
    keeps_deleted_shares: Option<bool>,
    public_network_access: Option<&'static str>,
    pub reach: Reach,
    required_tags: Option<Tags>,
    /// Part of the family, so that two clusters in one group never make the same account.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    #[serde(skip)]
    tags: Tags,
    /// An account whose shares add up to more GiB than this takes no new one.
    #[serde(skip)]
    pub quota: Option<u32>,
    #[serde(skip)]
    pub spreads: bool,
}

pub fn collection(Scope { subscription, group }: &Scope) -> ResourceId {
    ResourceId::collection(subscription, group, PROVIDER, ACCOUNTS)
}

pub fn admits(account: &Account, subnets: &[ResourceId]) -> bool {
    let rules = account.properties["networkAcls"]["virtualNetworkRules"].as_array().into_iter().flatten();
    let allowing = rules.filter(|rule| rule["action"] == "Allow");
    let allowed = Vec::from_iter(allowing.filter_map(|rule| rule["id"].as_str().map(ResourceId::from)));
    subnets.iter().all(|subnet| allowed.contains(subnet))
}

impl Spec {
    pub fn read(
        settings: &Settings,
        parameters: &mut Parameters,
        cluster: Option<&str>,
        volume: &str,
        is_nfs: bool,
    ) -> Result<Self, Failure> {
        let name = parameters.parsed("storageAccount", names::ACCOUNT_RULE, |name| {
            names::is_account(name).then(|| name.into())
        })?;
        parameters.refuse_empty(&[
            "encryptInTransit",
            "requireInfraEncryption",
            "allowSharedKeyAccess",
            "publicNetworkAccess",
        ])?;
        let list = parameters.text("tags");
        let mut tags = settings::tags(parameters, list)?;
        tags.set(CREATED_BY_TAG, "azure");
        let creates = parameters.is_on("createAccount")?;
        let mut logins = 0;
        for login in ["mountWithManagedIdentity", "mountWithWorkloadIdentityToken", "mountWithOAuthToken"] {
            let is_on = parameters.is_on(login)?;
            logins += u8::from(is_on);
            if is_on && (logins > 1 || is_nfs) {
                return Err(invalid(login, "goes neither with NFS nor with another mountWith parameter"));
            }
        }
        let mut spec = Self {
            collection: collection(&settings.scope(parameters)?),
            may_create: creates || name.is_none(),
            name,
            sku: parameters
                .either(["skuName", "storageAccountType"], SKUS)?
                .or(is_nfs.then_some("Premium_LRS")),
            location: settings::location(parameters)?,
            // NFS has no encryption of its own; with encryptInTransit the node plugin tunnels it through TLS.
            https_only: parameters.is_on("encryptInTransit")? || !is_nfs,
            blob_public_access: parameters.is_on("allowBlobPublicAccess")?,
            shared_key_access: parameters.flag("allowSharedKeyAccess")?.unwrap_or(true),
            infrastructure_encryption: parameters.is_on("requireInfraEncryption")?,
            large_shares: parameters.flag("enableLargeFileShares")?,
            access_tier: parameters.choice("accountAccessTier", &["Hot", "Cool", "Cold", "Premium"])?,
            cross_tenant_replication: parameters.flag("allowCrossTenantReplication")?,
            smb_oauth: logins > 0,
            multichannel: parameters.flag("enableMultichannel")?,
            keeps_deleted_shares: parameters.flag("disableDeleteRetentionPolicy")?.map(|disabled| !disabled),
            public_network_access: parameters
                .choice("publicNetworkAccess", &["Enabled", "Disabled", "SecuredByPerimeter"])?,
            reach: Reach::read(settings, parameters, is_nfs)?,
            required_tags: parameters.is_on("matchTags")?.then(|| tags.clone()),
            cluster: None,
            tags,
            quota: parameters.number("accountQuota", 100..=u32::MAX)?,
            spreads: parameters.is_on("selectRandomMatchingAccount")?,
        };
        let is_premium = spec.sku.is_some_and(|sku| sku.starts_with("Premium"));
        if is_nfs && !is_premium {
            return Err(invalid("skuName", "must be a Premium one for NFS"));
        }
        if spec.multichannel == Some(true) && (is_nfs || !is_premium && spec.name.is_none()) {
            return Err(invalid("enableMultichannel", "needs SMB and a Premium skuName"));
        }
        if spec.required_tags.is_some() && spec.name.is_some() {
            return Err(invalid("matchTags", "cannot be used with storageAccount"));
        }
        if creates && spec.name.is_none() {
            spec.name = Some(format!("f{}", names::digest(&format!("{}{volume}", spec.family()), 22)));
        }
        if spec.name.is_some() {
            // It was asked for to keep a class or a volume apart, which another claim's copy of its key would undo.
            spec.tags.set(SKIP_TAG, DEDICATED);
        }
        if let Some(cluster) = cluster {
            spec.tags.set(CLUSTER_MARK, cluster);
            spec.cluster = Some(cluster.into());
        }
        Ok(spec)
    }

    /// Whether an account that exists may be repaired and completed. Any other is used as it is.
    pub fn may_change(&self, account: &Account) -> bool {
        self.may_create && owner(account, self.cluster.as_deref(), &[]) != Owner::SomebodyElse
    }

    /// What the names of the accounts made for this spec start with. It tells them from other people's even
    /// while half made, and leads two processes that make one at once to the same name.
    pub fn family(&self) -> String {
        format!("f{}", names::digest(&json!(self).to_string().to_lowercase(), 18))
    }

    fn kind(&self) -> &'static str {
        if self.sku.is_some_and(|sku| !sku.starts_with("Standard_")) { "FileStorage" } else { "StorageV2" }
    }

    /// Compares what is set when an account is created.
    pub fn matches(&self, account: &Account, subnets: &[ResourceId]) -> bool {
        let flag =
            |path: &str, unset| account.properties.pointer(path).and_then(Value::as_bool).unwrap_or(unset);
        let is = |value: &Value, word| value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(word));
        let properties = &account.properties;
        let tags = account.tags();
        // A premium general-purpose account holds page blobs only.
        self.sku.map_or(account.sku().starts_with("Standard"), |sku| sku.eq_ignore_ascii_case(account.sku()))
            && self.kind().eq_ignore_ascii_case(&account.kind)
            && self.location.as_ref().is_none_or(|location| *location == region(&account.location))
            && self.https_only == flag("/supportsHttpsTrafficOnly", true)
            && self.blob_public_access == flag("/allowBlobPublicAccess", true)
            && self.shared_key_access == flag("/allowSharedKeyAccess", true)
            && self.infrastructure_encryption == flag("/encryption/requireInfrastructureEncryption", false)
            && !flag("/isHnsEnabled", false)
            && !flag("/isNfsV3Enabled", false)
            && self
                .large_shares
                .is_none_or(|wanted| wanted == is(&properties["largeFileSharesState"], "Enabled"))
            && self.access_tier.is_none_or(|tier| is(&properties["accessTier"], tier))
            && self
                .cross_tenant_replication
                .is_none_or(|wanted| wanted == flag("/allowCrossTenantReplication", false))
            && (!self.smb_oauth
                || flag("/azureFilesIdentityBasedAuthentication/smbOAuthSettings/isSmbOAuthEnabled", false))
            && self.required_tags.iter().flat_map(Tags::iter).all(|(key, value)| tags.get(key) == Some(value))
            && admits(account, subnets)
    }

    /// Whether an account is no more open than the class asks, and the nodes can reach it. A closed one serves a
    /// class that asks for nothing only if somebody has let the nodes' network in, or addresses that may be theirs.
    pub fn fits_firewall(&self, settings: &Settings, account: &Account) -> bool {
        let is = |value: &Value, word| value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(word));
        let rules = &account.properties["networkAcls"];
        let is_private = is(&account.properties["publicNetworkAccess"], "Disabled");
        let is_closed = is_private || is(&rules["defaultAction"], "Deny");
        if is_private != (self.public_network_access == Some("Disabled")) {
            return is_private && matches!(self.reach, Reach::Private(_));
        }
        if !matches!(self.reach, Reach::Open) {
            return is_closed;
        }
        let cluster = &settings.cluster;
        let networks = ResourceId::network(&cluster.subscription, &cluster.vnet_group, "virtualNetworks");
        let nodes_network = cluster.vnet.as_ref().map(|name| networks.join(name));
        let subnets = rules["virtualNetworkRules"].as_array().into_iter().flatten();
        let mut admitted =
            subnets.filter_map(|rule| Some(ResourceId::from(rule["id"].as_str()?).top_resource()));
        is_private
            || !is_closed
            || rules["ipRules"][0].is_object()
            || admitted.any(|network| Some(network) == nodes_network)
    }

    pub fn body(&self, settings: &Settings, subnets: &[ResourceId]) -> Value {
        let rules = Vec::from_iter(subnets.iter().map(|id| json!({"id": id, "action": "Allow"})));
        let services = json!({"file": {"enabled": true}, "blob": {"enabled": true}});
        without_nulls(json!({
            "location": self.location.as_ref().unwrap_or(&settings.cluster.location),
            "sku": {"name": self.sku.unwrap_or("Standard_LRS")},
            "kind": self.kind(),
            "tags": self.tags,
            "properties": {
                "supportsHttpsTrafficOnly": self.https_only,
                "minimumTlsVersion": "TLS1_2",
                "allowBlobPublicAccess": self.blob_public_access,
                "allowSharedKeyAccess": (!self.shared_key_access).then_some(false),
                "allowCrossTenantReplication": self.cross_tenant_replication,
                "accessTier": self.access_tier,
                "largeFileSharesState": self.large_shares.map(|on| if on { "Enabled" } else { "Disabled" }),
                "publicNetworkAccess": self.public_network_access,
                "networkAcls": (!matches!(self.reach, Reach::Open))
                    .then(|| json!({"defaultAction": "Deny", "virtualNetworkRules": rules})),
                "encryption": self.infrastructure_encryption.then(|| {
                    json!({"requireInfrastructureEncryption": true, "keySource": "Microsoft.Storage", "services": services})
                }),
                "azureFilesIdentityBasedAuthentication": self.smb_oauth
                    .then(|| json!({"directoryServiceOptions": "None", "smbOAuthSettings": {"isSmbOAuthEnabled": true}})),
            },
        }))
    }

    /// The settings of the account's file service, which can only be written once it exists. `null` for none.
    pub fn file_service(&self) -> Value {
        let retention = |on: bool| json!({"enabled": on, "days": on.then_some(7)});
        without_nulls(json!({"properties": {
            "shareDeleteRetentionPolicy": self.keeps_deleted_shares.map(retention),
            "protocolSettings": {"smb": {"multichannel": {"enabled": self.multichannel}}},
        }}))
    }

    pub fn matches_file_service(&self, service: &Value) -> bool {
        let has = |wanted: Option<bool>, present: &Value| {
            wanted.is_none_or(|wanted| wanted == (present["enabled"] == true))
        };
        has(self.keeps_deleted_shares, &service["properties"]["shareDeleteRetentionPolicy"])
            && has(self.multichannel, &service["properties"]["protocolSettings"]["smb"]["multichannel"])
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::subsequence, test_runner::RngSeed};

    use super::*;

    /// Each is compared, and none contradicts another.
    const COMPARED: [(&str, &str); 9] = [
        ("skuName", "Premium_ZRS"),
        ("location", "West US"),
        ("allowBlobPublicAccess", "true"),
        ("allowSharedKeyAccess", "false"),
        ("requireInfraEncryption", "true"),
        ("enableLargeFileShares", "true"),
        ("accountAccessTier", "cool"),
        ("allowCrossTenantReplication", "true"),
        ("mountWithManagedIdentity", "true"),
    ];

    fn spec(pairs: &[(&str, &str)]) -> Spec {
        let given = pairs.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
        Spec::read(&Settings::example(), &mut Parameters::new(given).unwrap(), None, "", false).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_new_account_matches_its_own_class_and_none_that_asks_for_more(pairs in subsequence(&COMPARED, 0..=9)) {
            let subnets = ["/subnets/a".into()];
            let own = spec(&[&pairs[..], &[("networkEndpointType", "serviceEndpoint")]].concat());
            let made = Account::planned(&"a".into(), &own.body(&Settings::example(), &subnets));
            prop_assert!(own.matches(&made, &subnets) && !own.matches(&made, &["/subnets/b".into()]));
            for more in COMPARED.into_iter().filter(|pair| !pairs.contains(pair)) {
                let other = spec(&[&pairs[..], &[more]].concat());
                prop_assert!(!other.matches(&made, &[]) && other.family() != spec(&pairs).family(), "{more:?}");
            }
        }
    }
}
