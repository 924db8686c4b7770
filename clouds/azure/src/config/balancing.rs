//! The keys of `azure.json` that only load balancers read.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Selector, syntax::Fields};
use crate::is_resource_name;

pub const BASIC_IS_RETIRED: &str = "Azure has retired the Basic SKU; upgrade to Standard as described at \
     https://learn.microsoft.com/azure/load-balancer/load-balancer-basic-upgrade-guidance";
pub const MULTIPLE_BALANCERS: &str = "multipleStandardLoadBalancerConfigurations";
pub const LIMITS: &str = "cloudgateLimits";

#[derive(Clone, Debug, PartialEq)]
pub struct Balancing {
    /// The port and path of the one probe that Services share, in that mode.
    pub shared_probe: Option<(u16, String)>,
    pub public_pools_are_preconfigured: bool,
    pub internal_pools_are_preconfigured: bool,
    /// If there are any, tags that are not asked for and start with none of them are removed.
    pub system_tags: Vec<String>,
    pub edge_zone: Option<String>,
    pub link_group: Option<String>,
    pub edits_ip_tags: bool,
    pub migrates_pools: bool,
    /// Empty for one public and one internal load balancer.
    pub configurations: Vec<BalancerConfiguration>,
    /// Azure's limits where they differ from the published ones, by name.
    pub limits: BTreeMap<String, usize>,
}

/// One of several pairs of load balancers.
#[derive(Clone, Debug, PartialEq)]
pub struct BalancerConfiguration {
    pub name: String,
    pub primary_set: String,
    pub takes_new_services: bool,
    pub services: Option<Selector>,
    pub namespaces: Option<Selector>,
    pub nodes: Selector,
}

impl Balancing {
    pub(super) fn take(fields: &mut Fields, warnings: &mut Vec<String>) -> Result<Self, String> {
        if fields.choice("loadBalancerSku", &["standard", "basic"])? == Some("basic") {
            return Err(format!("loadBalancerSku: {BASIC_IS_RETIRED}"));
        }
        let preconfigured =
            fields.choice("preConfiguredBackendPoolLoadBalancerTypes", &["internal", "external", "all"])?;
        let system_tags = fields.text("systemTags")?.unwrap_or_default();
        let has_edge_type = fields.choice("extendedLocationType", &["EdgeZone"])?.is_some();
        let edge_zone = fields.text("extendedLocationName")?;
        if has_edge_type != edge_zone.is_some() {
            warnings
                .push("extendedLocationName, extendedLocationType: one without the other is ignored".into());
        }
        Ok(Self {
            shared_probe: take_shared_probe(fields)?,
            public_pools_are_preconfigured: matches!(preconfigured, Some("external" | "all")),
            internal_pools_are_preconfigured: matches!(preconfigured, Some("internal" | "all")),
            system_tags: match system_tags.as_str() {
                "" => Vec::new(),
                // An empty item, as after a last comma, spares every tag. So it does for stock.
                list => list.split(',').map(|prefix| prefix.trim().to_lowercase()).collect(),
            },
            edge_zone: edge_zone.filter(|_| has_edge_type),
            link_group: fields.resource_name("privateLinkServiceResourceGroup")?,
            edits_ip_tags: fields.flag("enableIPTagMutationForExistingPublicIP")?.unwrap_or(false),
            migrates_pools: fields.flag("enableMigrateToIPBasedBackendPoolAPI")?.unwrap_or(false),
            configurations: take_configurations(fields, warnings)?,
            limits: take_limits(fields)?,
        })
    }
}

fn take_shared_probe(fields: &mut Fields) -> Result<Option<(u16, String)>, String> {
    const PORT: &str = "clusterServiceSharedLoadBalancerHealthProbePort";
    let mode = fields.choice("clusterServiceLoadBalancerHealthProbeMode", &["servicenodeport", "shared"])?;
    let port = fields.take(PORT).map_or(Some(0), |value| u16::try_from(value.as_u64()?).ok());
    let port = port.ok_or(format!("{PORT}: must be a port number"))?;
    let path = fields.text("clusterServiceSharedLoadBalancerHealthProbePath")?.unwrap_or("/healthz".into());
    Ok((mode == Some("shared")).then_some((if port == 0 { 10256 } else { port }, path)))
}

fn take_limits(fields: &mut Fields) -> Result<BTreeMap<String, usize>, String> {
    let Some(limits) = fields.take(LIMITS) else { return Ok(BTreeMap::new()) };
    let limit = |(name, value): (&String, &Value)| {
        let number =
            value.as_u64().and_then(|number| usize::try_from(number).ok()).filter(|number| *number > 0);
        Ok((name.clone(), number.ok_or(format!("{LIMITS}: {name} must be a whole number above 0"))?))
    };
    limits.as_object().ok_or(format!("{LIMITS}: must be a mapping"))?.iter().map(limit).collect()
}

fn take_configurations(
    fields: &mut Fields,
    warnings: &mut Vec<String>,
) -> Result<Vec<BalancerConfiguration>, String> {
    let mut configurations = Vec::new();
    let mut names = BTreeSet::new();
    let mut sets = BTreeSet::new();
    for (position, value) in fields.list(MULTIPLE_BALANCERS)?.iter().enumerate() {
        let at = |problem: String| format!("{MULTIPLE_BALANCERS}[{position}]: {problem}");
        let mut fields = Fields::of(value).map_err(at)?;
        let configuration = BalancerConfiguration::take(&mut fields).map_err(at)?;
        warnings.extend(fields.rest().map(|key| at(format!("{key}: unknown key, ignored"))));
        if !names.insert(configuration.name.to_lowercase())
            || !sets.insert(configuration.primary_set.to_lowercase())
        {
            return Err(at("an earlier entry has the same name or primaryVMSet".into()));
        }
        configurations.push(configuration);
    }
    Ok(configurations)
}

impl BalancerConfiguration {
    fn take(fields: &mut Fields) -> Result<Self, String> {
        // Stock's own bookkeeping, which files that were written from its types carry along.
        let _ = (fields.take("activeServices"), fields.take("activeNodes"));
        let mut selector = |key: &str| {
            fields
                .take(key)
                .as_ref()
                .map(Selector::read)
                .transpose()
                .map_err(|problem| format!("{key}: {problem}"))
        };
        Ok(Self {
            services: selector("serviceLabelSelector")?,
            namespaces: selector("serviceNamespaceSelector")?,
            nodes: selector("nodeSelector")?.unwrap_or_default(),
            name: fields
                .text("name")?
                .filter(|name| is_resource_name(name))
                .ok_or("name: must be a valid Azure name")?,
            primary_set: fields.text("primaryVMSet")?.ok_or("primaryVMSet: must be set")?,
            takes_new_services: fields.flag("allowServicePlacement")?.unwrap_or(true),
        })
    }
}
