//! From a StorageClass to the share, the account and the Secret that it asks for.

use std::{collections::BTreeMap, ops::RangeInclusive};

use cloudgate_azure::{ResourceId, storage::Account};
use cloudgate_proto::storage::v1::{CLAIM_NAMESPACE, KeySecret, ReadAccountKeysRequest};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{handle::Handle, marks::Marks};
use crate::{
    azure::{
        Settings,
        account::{Reach, Spec},
        names,
        session::without_nulls,
    },
    parameters::{Parameters, field, invalid},
};

pub const DEFAULT_GIB: u32 = 100;
pub const LARGEST_GIB: u32 = 262_144;
pub const TIER_PARAMETERS: [&str; 2] = ["shareAccessTier", "accessTier"];

/// The sizes of share that an account of this SKU can hold.
pub fn sizes(sku: &str) -> RangeInclusive<u32> {
    match sku {
        _ if sku.contains("V2_") => 32..=LARGEST_GIB,
        _ if sku.starts_with("Premium") => 100..=102_400,
        _ => 1..=102_400,
    }
}

pub struct Class {
    pub account: Spec,
    pub is_nfs: bool,
    share_name: Option<String>,
    prefix: Option<String>,
    access_tier: Option<&'static str>,
    root_squash: Option<&'static str>,
    iops: Option<u32>,
    bandwidth: Option<u32>,
    stores_key: bool,
    newest_key: bool,
    secret_name: Option<String>,
    secret_namespace: String,
    parameters: Parameters,
}

impl Class {
    pub fn read(
        settings: &Settings,
        cluster: Option<&str>,
        volume: &str,
        given: BTreeMap<String, String>,
    ) -> Result<Self, Failure> {
        let mut parameters = Parameters::new(given)?;
        let is_nfs = is_nfs(&mut parameters)?;
        let account = Spec::read(settings, &mut parameters, cluster, volume, is_nfs)?;
        read_for_the_node(&mut parameters)?;
        let share_name = parameters.expanded("shareName");
        if let Some(name) = share_name.as_ref().filter(|name| !names::is_share(name)) {
            return Err(invalid("shareName", format!("{name:.100?} is not {}", names::SHARE_RULE)));
        }
        let stores_key = parameters.flag("storeAccountKey")? != Some(false) && !is_nfs && !account.smb_oauth;
        if stores_key && !account.shared_key_access {
            return Err(invalid("storeAccountKey", "must be false when allowSharedKeyAccess is"));
        }
        let mut object = |name| {
            parameters
                .parsed(name, "a Kubernetes name", |text| names::is_object(text).then(|| text.to_owned()))
        };
        let secret_name = object("secretName")?;
        let namespace = object("secretNamespace")?.or(object(CLAIM_NAMESPACE)?);
        if secret_name.is_none() && parameters.is_on("mountWithOAuthToken")? {
            return Err(invalid("secretName", "must be set with mountWithOAuthToken"));
        }
        let prefix =
            |text: &str| (text.len() <= 20 && names::is_share(&format!("{text}-a"))).then(|| text.to_owned());
        let tiers = ["TransactionOptimized", "Hot", "Cool", "Premium"];
        let mut class = Self {
            prefix: parameters.parsed(
                "shareNamePrefix",
                "the start of a share name, of up to 20 characters",
                prefix,
            )?,
            access_tier: parameters.either(TIER_PARAMETERS, &tiers)?,
            root_squash: parameters.choice("rootSquashType", &["NoRootSquash", "RootSquash", "AllSquash"])?,
            iops: parameters.number("provisionedIOPS", 0..=u32::MAX)?,
            bandwidth: parameters.number("provisionedBandwidth", 0..=u32::MAX)?,
            newest_key: parameters.is_on("getLatestAccountKey")?,
            secret_namespace: namespace.unwrap_or("default".into()),
            account,
            is_nfs,
            share_name,
            stores_key,
            secret_name,
            parameters,
        };
        class.parameters.refuse_unknown()?;
        Ok(class)
    }

    pub fn share_name(&self, volume: &str) -> Result<String, Failure> {
        let name = match &self.prefix {
            Some(prefix) => format!("{prefix}-{volume}"),
            None if self.is_nfs => volume.replacen("pvc", "pvcn", 1),
            None => volume.into(),
        };
        // The volume's name also goes into the handle of a share that has a name of its own.
        let made = names::share_for(&name).map(|made| self.share_name.clone().unwrap_or(made));
        made.ok_or_else(|| {
            Failure::invalid("name", format!("{volume:?} does not make {}", names::SHARE_RULE))
        })
    }

    /// Whether `shareName` names the share, so that it may exist already or be other volumes' too.
    pub fn chooses_share(&self) -> bool {
        self.share_name.is_some()
    }

    pub fn protocol(&self) -> &'static str {
        if self.is_nfs { "NFS" } else { "SMB" }
    }

    pub fn share_body(&self, account: &Account, size: u32, marks: &Marks) -> Value {
        // What Azure recommends for a size, where performance is bought apart from it.
        let (iops, bandwidth) = match account.sku().split('_').next() {
            Some("PremiumV2") => {
                (Some((size + 3000).min(102_400)), Some((size.div_ceil(10) + 100).min(10_340)))
            }
            Some("StandardV2") => {
                (Some((size.div_ceil(5) + 1000).min(50_000)), Some((size.div_ceil(50) + 60).min(5120)))
            }
            _ => (None, None),
        };
        without_nulls(json!({"properties": {
            "shareQuota": size,
            "enabledProtocols": self.protocol(),
            "accessTier": self.access_tier,
            "rootSquash": self.root_squash,
            "provisionedIops": self.iops.or(iops),
            "provisionedBandwidthMibps": self.bandwidth.or(bandwidth),
            "metadata": marks,
        }}))
    }

    pub fn handle(&self, settings: &Settings, account: &ResourceId, share: &str, volume: &str) -> String {
        let subscription =
            self.account.collection.segments().nth(1).filter(|id| !settings.is_own_subscription(id));
        let handle = Handle {
            group: self.account.collection.group().into(),
            account: account.name().into(),
            share: share.into(),
            vhd: String::new(),
            volume: if self.chooses_share() { volume.into() } else { String::new() },
            subscription: subscription.unwrap_or_default().into(),
        };
        handle.text(&self.secret_namespace)
    }

    pub fn key_secret(&self, account: &ResourceId) -> Option<KeySecret> {
        self.stores_key.then(|| KeySecret {
            namespace: self.secret_namespace.clone(),
            name: self
                .secret_name
                .clone()
                .unwrap_or_else(|| format!("azure-storage-account-{}-secret", account.name())),
            source: Some(ReadAccountKeysRequest {
                account_id: account.to_string(),
                newest_first: self.newest_key,
            }),
        })
    }

    pub fn into_context(mut self, account: &ResourceId) -> BTreeMap<String, String> {
        if let Reach::Private(link) = &self.account.reach {
            self.parameters.set("server", &format!("{}.{}", account.name(), link.zone.name()));
        }
        self.parameters.set("secretNamespace", &self.secret_namespace);
        self.parameters.context()
    }
}

fn is_nfs(parameters: &mut Parameters) -> Result<bool, Failure> {
    let protocol = parameters.choice("protocol", &["smb", "nfs"])?;
    let file_system = parameters.choice("fsType", &["cifs", "smb", "nfs", "ext2", "ext3", "ext4", "xfs"])?;
    if parameters.text("diskName").is_some() {
        return Err(Failure::unsupported(&field("diskName"), "a VHD in a share"));
    }
    match (protocol, file_system) {
        (None | Some("smb"), None | Some("cifs" | "smb")) => Ok(false),
        (None | Some("nfs"), None | Some("nfs")) => {
            parameters.set("protocol", "nfs");
            Ok(true)
        }
        (_, Some("cifs" | "smb" | "nfs")) => Err(invalid("fsType", "contradicts protocol")),
        _ => Err(Failure::unsupported(&field("fsType"), "a VHD in a share")),
    }
}

/// What only matters once the share is mounted.
fn read_for_the_node(parameters: &mut Parameters) -> Result<(), Failure> {
    parameters.choice("fsGroupChangePolicy", &["None", "Always", "OnRootMismatch"])?;
    parameters.parsed("mountPermissions", "an octal number", |text| u32::from_str_radix(text, 8).ok())?;
    if let Some(folder) = parameters.expanded("folderName") {
        let is_name = |name: &str| {
            !name.is_empty()
                && !name.ends_with(['.', ' '])
                && !name.contains(|letter: char| letter.is_control() || "\\:*?\"<>|".contains(letter))
        };
        let path = folder.trim_matches('/');
        if !path.is_empty() && !path.split('/').all(is_name) {
            return Err(invalid("folderName", format!("{folder:.100?} is not a path within a share")));
        }
        parameters.set("folderName", &folder);
    }
    parameters.pass_on(&[
        "server",
        "createFolderIfNotExist",
        "clientID",
        "tenantID",
        "confidentialContainerLabel",
        "runtimeClassHandler",
        "useSecretCache",
        "useDataPlaneAPI",
    ]);
    Ok(())
}
