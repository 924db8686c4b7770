//! From a request to the disk that it asks for.

use std::collections::BTreeMap;

use cloudgate_azure::{ResourceId, Tags};
use cloudgate_proto::storage::v1::{CLAIM_NAME, CLAIM_NAMESPACE, CreateVolumeRequest};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{GROUP_ANNOTATION, topology, unsupported_access};
use crate::{
    azure::{
        Settings, names,
        session::without_nulls,
        settings::{self, CREATED_BY_TAG, Scope},
    },
    ownership::{self, CLUSTER_MARK},
    parameters::{Parameters, VOLUME_NAME, invalid},
    size::Size,
};

pub const VOLUME_TAG: &str = "kubernetes.io-created-for-pv-name";
pub const ACCELERATOR_TAG: &str = "writeacceleratorenabled";
pub const CACHING_MODES: &[&str] = &["None", "ReadOnly", "ReadWrite"];

const ULTRA: &str = "UltraSSD_LRS";
const PREMIUM_V2: &str = "PremiumV2_LRS";
/// Azure Stack has the first two.
const SKUS: [&str; 7] =
    ["Standard_LRS", "Premium_LRS", "StandardSSD_LRS", "StandardSSD_ZRS", "Premium_ZRS", ULTRA, PREMIUM_V2];
const ENCRYPTION_TYPES: &[&str] = &[
    "EncryptionAtRestWithCustomerKey",
    "EncryptionAtRestWithPlatformAndCustomerKeys",
    "EncryptionAtRestWithPlatformKey",
];

/// Whether its performance is set apart from its size. Such a disk has no host cache.
pub fn is_tunable(sku: &str) -> bool {
    [ULTRA, PREMIUM_V2].iter().any(|tunable| tunable.eq_ignore_ascii_case(sku))
}

pub fn largest(sku: &str) -> u32 {
    if is_tunable(sku) { 65_536 } else { 32_767 }
}

pub struct Wanted {
    pub id: ResourceId,
    /// Where the disk would be, had the claim's annotation been different.
    pub alternatives: Vec<ResourceId>,
    pub body: Value,
    pub context: BTreeMap<String, String>,
}

impl Wanted {
    pub fn read(settings: &Settings, request: &CreateVolumeRequest) -> Result<Self, Failure> {
        let parameters = &mut Parameters::new(request.parameters.clone())?;
        let scope = settings.scope(parameters)?;
        let group = claimed(settings, &scope, request)?;
        let name = match parameters.expanded("diskName") {
            Some(name) => names::disk(&name)
                .ok_or_else(|| invalid("diskName", format!("{name:.100?} is not {}", names::DISK_RULE))),
            None => names::disk(&request.name).ok_or_else(|| {
                Failure::invalid("name", format!("{:?} is not {}", request.name, names::DISK_RULE))
            }),
        }?;
        let (skus, default) = if settings.is_stack { (&SKUS[..2], SKUS[0]) } else { (&SKUS[..], SKUS[2]) };
        let sku = parameters.either(["skuName", "storageAccountType"], skus)?.unwrap_or(default);
        let performance_plus = parameters.flag("enablePerformancePlus")?;
        let smallest = if performance_plus == Some(true) { 513 } else { 1 };
        let size = Size::from(request.capacity).choose(1, smallest..=largest(sku))?;
        let holders =
            parameters.number("maxShares", 1..=if settings.is_stack { 1 } else { 100 })?.unwrap_or(1);
        if let Some(problem) = unsupported_access(&request.accesses, holders.into()) {
            return Err(Failure::invalid("accesses", problem));
        }
        let (location, zone) = topology::choose(settings, settings::location(parameters)?, request);
        // Machines in an edge zone can attach only disks that are there too.
        let edge_zone = settings.edge_zone.as_ref().filter(|_| location == settings.cluster.location);
        let [iops, throughput, sector] = performance(parameters, sku, size)?;
        let (policy, access, public) = network_access(settings, parameters)?;
        let body = json!({
            "location": location,
            "extendedLocation": edge_zone.map(|name| json!({"name": name, "type": "EdgeZone"})),
            "zones": zone.filter(|_| !topology::spans_zones(sku)).map(|zone| [zone]),
            "sku": {"name": sku},
            "tags": tags(parameters, request)?,
            "properties": {
                "creationData": {"createOption": "Empty", "logicalSectorSize": sector, "performancePlus": performance_plus},
                "diskSizeGB": size,
                "diskIOPSReadWrite": iops,
                "diskMBpsReadWrite": throughput,
                "maxShares": (holders > 1).then_some(holders),
                "burstingEnabled": parameters.is_on("enableBursting")?.then_some(true),
                "encryption": encryption(parameters)?,
                "networkAccessPolicy": policy,
                "diskAccessId": access,
                "publicNetworkAccess": public,
            },
        });
        read_for_the_node(parameters, sku)?;
        parameters.refuse_unknown()?;
        parameters.set("requestedsizegib", &size.to_string());
        let within = |group: &String| ResourceId::compute(&scope.subscription, group, "disks").join(&name);
        let claimable =
            settings.claim_groups.iter().filter(|_| settings.is_own_subscription(&scope.subscription));
        let id = within(group);
        Ok(Self {
            alternatives: claimable.chain([&scope.group]).map(within).filter(|other| *other != id).collect(),
            id,
            body: without_nulls(body),
            context: parameters.context(),
        })
    }
}

/// Any user can set the annotation, so it counts only if the operator has listed the group.
fn claimed<'a>(
    settings: &'a Settings,
    scope: &'a Scope,
    request: &CreateVolumeRequest,
) -> Result<&'a String, Failure> {
    let asked = request.claim_annotations.get(GROUP_ANNOTATION).map(|group| group.trim());
    let Some(asked) = asked.filter(|group| !group.is_empty()) else { return Ok(&scope.group) };
    let refuse = |problem: String| Err(Failure::invalid(GROUP_ANNOTATION, problem));
    match settings.claim_groups.iter().find(|listed| listed.to_lowercase() == asked.to_lowercase()) {
        None => refuse(format!("{asked:.100?} is not among the storage service's --claim-resource-groups")),
        Some(_) if !settings.is_own_subscription(&scope.subscription) => {
            refuse("cannot be used with a StorageClass for another subscription".into())
        }
        Some(listed) => Ok(listed),
    }
}

fn tags(parameters: &mut Parameters, request: &CreateVolumeRequest) -> Result<Tags, Failure> {
    let list = parameters.expanded("tags");
    let mut tags = settings::tags(parameters, list)?;
    tags.set(CREATED_BY_TAG, "kubernetes-azure-dd");
    // Even if the provisioner sends no metadata, since it is how a disk's owner is known.
    tags.set(VOLUME_TAG, &request.name);
    if let Some(cluster) = ownership::id_of(&request.cluster) {
        tags.set(CLUSTER_MARK, cluster);
    }
    for (tag, source) in [
        (VOLUME_TAG, VOLUME_NAME),
        ("kubernetes.io-created-for-pvc-name", CLAIM_NAME),
        ("kubernetes.io-created-for-pvc-namespace", CLAIM_NAMESPACE),
    ] {
        parameters.text(source).inspect(|value| tags.set(tag, value));
    }
    if parameters.is_on("writeAcceleratorEnabled")? {
        tags.set(ACCELERATOR_TAG, "true");
    }
    Ok(tags)
}

/// IOPS, MB/s and sector size, with stock's defaults for an Ultra disk.
fn performance(parameters: &mut Parameters, sku: &str, size: u32) -> Result<[Option<u32>; 3], Failure> {
    let mut read = |name| match parameters.number(name, 1..=u32::MAX)? {
        Some(_) if !is_tunable(sku) => Err(invalid(name, format!("is only for {ULTRA} and {PREMIUM_V2}"))),
        number => Ok(number),
    };
    let iops = read("DiskIOPSReadWrite")?;
    let throughput = read("DiskMBpsReadWrite")?;
    let sector = read("LogicalSectorSize")?;
    Ok(match (iops, throughput) {
        _ if sku != ULTRA => [iops, throughput, sector],
        (None, None) => [Some(size.max(500)), Some(size.div_ceil(256).max(100)), sector],
        _ => [iops.or(Some(500)), throughput.or(Some(100)), sector],
    })
}

fn resource_id(parameters: &mut Parameters, name: &str, kind: &str) -> Result<Option<ResourceId>, Failure> {
    parameters.parsed(name, &format!("an id in Microsoft.Compute/{kind}"), |text| {
        ResourceId::parse(text, "Microsoft.Compute", kind)
    })
}

fn encryption(parameters: &mut Parameters) -> Result<Value, Failure> {
    parameters.refuse_empty(&["diskEncryptionSetID"])?;
    let set = resource_id(parameters, "diskEncryptionSetID", "diskEncryptionSets")?;
    match (set, parameters.choice("diskEncryptionType", ENCRYPTION_TYPES)?) {
        (None, None) => Ok(Value::Null),
        (None, Some(_)) => Err(invalid("diskEncryptionType", "needs diskEncryptionSetID")),
        (Some(set), kind) => {
            Ok(json!({"diskEncryptionSetId": set, "type": kind.unwrap_or(ENCRYPTION_TYPES[0])}))
        }
    }
}

type NetworkAccess = (Option<&'static str>, Option<ResourceId>, Option<&'static str>);

/// By default a disk cannot be exported. Azure Stack has none of these settings.
fn network_access(settings: &Settings, parameters: &mut Parameters) -> Result<NetworkAccess, Failure> {
    parameters.refuse_empty(&["networkAccessPolicy", "publicNetworkAccess"])?;
    let policy = parameters.choice("networkAccessPolicy", &["AllowAll", "AllowPrivate", "DenyAll"])?;
    let access = resource_id(parameters, "diskAccessID", "diskAccesses")?;
    let public = parameters.choice("publicNetworkAccess", &["Enabled", "Disabled"])?;
    if access.is_some() != (policy == Some("AllowPrivate")) {
        return Err(invalid("diskAccessID", "must be set exactly when networkAccessPolicy is AllowPrivate"));
    }
    Ok(if settings.is_stack {
        (None, None, None)
    } else {
        (policy.or(Some("DenyAll")), access, public.or(Some("Disabled")))
    })
}

/// What only matters once the disk is attached or mounted.
fn read_for_the_node(parameters: &mut Parameters, sku: &str) -> Result<(), Failure> {
    let caching = parameters.choice("cachingMode", CACHING_MODES)?;
    if is_tunable(sku) {
        if caching.is_some_and(|mode| mode != "None") {
            return Err(invalid("cachingMode", format!("must be None for {sku}")));
        }
        parameters.set("cachingMode", "None");
    }
    parameters.choice("perfProfile", &["none", "basic", "advanced"])?;
    if parameters.text("kind").is_some() {
        parameters.set("kind", "Managed");
    }
    parameters.pass_on(&["fsType", "zoned", "userAgent", "enableAsyncAttach", "attachDiskInitialDelay"]);
    parameters.pass_on_prefixed("device-setting/");
    Ok(())
}
