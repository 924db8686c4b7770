//! What a StorageClass asks of a new disk, in the parameters of `pd.csi.storage.gke.io`.

use std::collections::BTreeMap;

use cloudgate_gce::is_name;
use cloudgate_proto::storage::v1::{Access, CLAIM_NAME, CLAIM_NAMESPACE};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{FORCE_ATTACH, PLUGIN};
use crate::parameters::{Parameters, VOLUME_NAME, field, invalid};

/// A disk takes 64, and one is the cluster's mark.
const MAX_LABELS: usize = 63;
const CREATED_BY: &str = "created by GCE-PD CSI Driver";
const ALWAYS_REGIONAL: &str = "hyperdisk-balanced-high-availability";
const MANY_WRITERS: &str = "READ_WRITE_MANY";
const KMS_KEY: &str = "disk-encryption-kms-key";
const UNSUPPORTED: [&str; 9] = [
    "storage-pools",
    "resource-tags",
    "data-cache-size",
    "data-cache-mode",
    "enable-multi-zone-provisioning",
    "use-allowed-disk-topology",
    "hyperdisk-type",
    "pd-type",
    "disk-type-preference",
];

pub struct Class {
    pub kind: String,
    pub is_regional: bool,
    /// The disk's fields, but for its name, type, size and place.
    pub body: Value,
    pub context: BTreeMap<String, String>,
}

fn labels(text: &str) -> Option<BTreeMap<String, String>> {
    let is_word = |word: &str| {
        word.chars().count() <= 63
            && word
                .chars()
                .all(|letter| letter.is_lowercase() || letter.is_ascii_digit() || "-_".contains(letter))
    };
    let label = |pair: &str| {
        let (key, value) = pair.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
        (key.starts_with(char::is_lowercase) && is_word(key) && is_word(value))
            .then(|| (key.into(), value.into()))
    };
    text.split(',').map(label).collect::<Option<BTreeMap<_, _>>>().filter(|all| all.len() <= MAX_LABELS)
}

/// Stock reads a Kubernetes quantity, and a bare number as bytes.
fn mebibytes(text: &str) -> Option<u32> {
    let number = |suffix| text.strip_suffix(suffix)?.parse::<u32>().ok();
    number("Mi").or_else(|| number("Gi")?.checked_mul(1024))
}

/// Why a disk that has or lacks `READ_WRITE_MANY` cannot be used so.
pub fn refusal(accesses: &[Access], takes_many_writers: bool) -> Option<&'static str> {
    let shared = accesses.iter().filter(|access| access.many_nodes && !access.read_only);
    shared.map(|access| access.block).find(|is_block| !(*is_block && takes_many_writers)).map(|_| {
        "several nodes can write to a disk only as a block device, on a Hyperdisk whose access-mode is READ_WRITE_MANY"
    })
}

impl Class {
    pub fn read(given: BTreeMap<String, String>, accesses: &[Access]) -> Result<Self, Failure> {
        let mut parameters = Parameters::new(given)?;
        parameters.refuse_empty(&[KMS_KEY, "enable-confidential-storage"])?;
        for name in UNSUPPORTED {
            if parameters.text(name).is_some_and(|value| !value.eq_ignore_ascii_case("false")) {
                return Err(Failure::unsupported(&field(name), "this parameter"));
            }
        }
        let as_kind = |text: &str| Some(text.to_ascii_lowercase()).filter(|kind| is_name(kind));
        let kind = parameters
            .parsed("type", "a disk type, such as pd-balanced", as_kind)?
            .unwrap_or("pd-standard".into());
        if kind == "dynamic" {
            return Err(Failure::unsupported(&field("type"), "dynamic volumes"));
        }
        let is_regional = parameters.choice("replication-type", &["none", "regional-pd"])?
            == Some("regional-pd")
            || kind == ALWAYS_REGIONAL;
        let forces = parameters.choice("availability-class", &["none", "regional-hard-failover"])?;
        let forces = forces == Some("regional-hard-failover");
        if forces && !is_regional {
            return Err(invalid("availability-class", "needs a regional disk"));
        }
        let key = parameters.text(KMS_KEY);
        let is_confidential = parameters.is_on("enable-confidential-storage")?;
        if is_confidential && key.is_none() {
            return Err(invalid("enable-confidential-storage", "needs disk-encryption-kms-key"));
        }
        let is_shared = accesses.iter().any(|access| access.many_nodes && !access.read_only);
        let mode =
            parameters.choice("access-mode", &["READ_WRITE_SINGLE", MANY_WRITERS, "READ_ONLY_MANY"])?;
        let mode = mode.or((is_shared && kind.starts_with("hyperdisk-")).then_some(MANY_WRITERS));
        if let Some(problem) = refusal(accesses, mode == Some(MANY_WRITERS)) {
            return Err(Failure::invalid("accesses", problem));
        }
        let expected = "KEY=VALUE pairs in lower case, with commas between them, and at most 63";
        let mut body = json!({
            "description": description(&mut parameters, is_regional),
            "labels": parameters.parsed("labels", expected, labels)?,
            "provisionedIops": parameters.number("provisioned-iops-on-create", 1..=u32::MAX)?.map(|it| it.to_string()),
            "provisionedThroughput": parameters
                .parsed("provisioned-throughput-on-create", "a size such as 250Mi", mebibytes)?
                .map(|it| it.to_string()),
            "diskEncryptionKey": key.map(|key| json!({"kmsKeyName": key})),
            "enableConfidentialCompute": is_confidential.then_some(true),
            "accessMode": mode,
        });
        body.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        parameters.pass_on(&["csiProvisionerSecretName", "csiProvisionerSecretNamespace"]);
        parameters.refuse_unknown()?;
        let context = forces.then(|| (FORCE_ATTACH.into(), "true".into())).into_iter().collect();
        Ok(Self { kind, is_regional, body, context })
    }
}

/// Whether a disk's description is one that this driver or stock gives.
pub fn is_made_by_the_driver(description: &str) -> bool {
    description.ends_with(CREATED_BY) || description.contains(PLUGIN)
}

fn description(parameters: &mut Parameters, is_regional: bool) -> String {
    let names = [(CLAIM_NAME, "pvc/name"), (CLAIM_NAMESPACE, "pvc/namespace"), (VOLUME_NAME, "pv/name")];
    let tag = |(name, tag)| Some((format!("kubernetes.io/created-for/{tag}"), parameters.text(name)?));
    let mut tags = BTreeMap::from_iter(names.into_iter().filter_map(tag));
    if tags.is_empty() {
        return format!("{} {CREATED_BY}", if is_regional { "Regional disk" } else { "Disk" });
    }
    tags.insert("storage.gke.io/created-by".into(), PLUGIN.into());
    json!(tags).to_string()
}
