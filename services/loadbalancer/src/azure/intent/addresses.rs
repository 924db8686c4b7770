//! Which addresses a Service asks for, and what it wants on them.

use std::{collections::BTreeMap, net::IpAddr};

use cloudgate_azure::{ResourceId, Tags, is_resource_name};
use cloudgate_proto::{common::v1::Warning, loadbalancer::v1::Service};
use cloudgate_runtime::Failure;

use super::{
    Footprint,
    annotations::{
        self, ADDITIONAL, ADDRESS, ADDRESS_NAME, ADDRESS_NAME_V6, ADDRESS_RANGE, ADDRESS_RANGE_V6,
        ADDRESS_TAGS, ADDRESS_V6, Annotations, IP_TAGS, full_name,
    },
};
use crate::azure::{
    layout::{Family, Kind, Settings},
    names::{CLUSTER_TAG, DNS_TAG, HOME_TAG, PINNED_TAG, SERVICE_TAG},
};

const SPEC_FIELD: &str = "spec.loadBalancerIP";
const MAX_ADDITIONAL: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct IpTags {
    /// By type.
    pub values: BTreeMap<String, String>,
    /// False if an item was skipped. A typing error must not cost an address.
    pub complete: bool,
}

/// The address of one family. `field` is where the user chose it.
#[derive(Clone, Debug)]
pub enum Choice {
    Named {
        name: String,
        field: String,
    },
    Fixed {
        address: IpAddr,
        field: String,
    },
    /// One that Azure picks, perhaps from a public IP prefix.
    Any {
        range: Option<ResourceId>,
    },
}

impl Choice {
    pub fn read(service: &Service, own: &Footprint, family: Family) -> Result<Self, Failure> {
        let annotations = Annotations(&service.annotations);
        // A Service that is IPv6 alone may also use the plain key.
        let key = |plain, ipv6| match family {
            Family::V6 if own.families.len() > 1 || annotations.text(ipv6).is_some() => ipv6,
            _ => plain,
        };
        let name_key = key(ADDRESS_NAME, ADDRESS_NAME_V6);
        let range_key = key(ADDRESS_RANGE, ADDRESS_RANGE_V6);
        let name = annotations.resource_name(name_key)?;
        let range = range(annotations, range_key)?;
        let fixed = fixed(service, family)?;
        Ok(match (own.kind, name, range) {
            (Kind::Public, Some(name), _) => Self::Named { name: name.into(), field: full_name(name_key) },
            (Kind::Public, None, range @ Some(_)) => Self::Any { range },
            _ => fixed.unwrap_or(Self::Any { range: None }),
        })
    }

    /// What Services that ask for the same address have in common.
    pub fn pin(&self) -> Option<String> {
        match self {
            Self::Named { name, .. } => Some(name.to_lowercase()),
            Self::Fixed { address, .. } => Some(address.to_string()),
            Self::Any { .. } => None,
        }
    }

    pub fn fixed(&self) -> Option<IpAddr> {
        if let Self::Fixed { address, .. } = self { Some(*address) } else { None }
    }
}

fn fixed(service: &Service, family: Family) -> Result<Option<Choice>, Failure> {
    let key = if family == Family::V6 { ADDRESS_V6 } else { ADDRESS };
    let (field, text) = match Annotations(&service.annotations).text(key) {
        Some(text) => (full_name(key), text),
        None if service.load_balancer_ip.is_empty() => return Ok(None),
        None => (SPEC_FIELD.into(), service.load_balancer_ip.trim()),
    };
    match text.parse() {
        Ok(address) if Family::of(address) == family => Ok(Some(Choice::Fixed { address, field })),
        Ok(_) if field == SPEC_FIELD => Ok(None),
        _ => Err(Failure::invalid(&field, format!("{text:.60?} is not an {family} address"))),
    }
}

fn range(annotations: Annotations<'_>, key: &str) -> Result<Option<ResourceId>, Failure> {
    let Some(id) = annotations.text(key).map(ResourceId::from) else { return Ok(None) };
    let is_range = id.segments().count() == 8
        && id.segments().all(is_resource_name)
        && id.is_of_kind("publicIPPrefixes");
    if is_range {
        Ok(Some(id))
    } else {
        Err(annotations::invalid(key, "is not the resource id of a public IP prefix"))
    }
}

/// Refuses bad additional addresses and too many tags, and warns of a fixed one in a family that the Service lacks.
pub fn check(service: &Service, own: &Footprint, warnings: &mut Vec<Warning>) -> Result<(), Failure> {
    let annotations = Annotations(&service.annotations);
    if let Some(bad) = annotations.items(ADDITIONAL, ',').find(|item| item.parse::<IpAddr>().is_err()) {
        return Err(annotations::invalid(ADDITIONAL, format!("{bad:.60?} is not an IP address")));
    }
    if own.additional.len() > MAX_ADDITIONAL {
        return Err(annotations::invalid(ADDITIONAL, format!("the limit is {MAX_ADDITIONAL} addresses")));
    }
    for key in [ADDRESS_TAGS, IP_TAGS] {
        let count = Tags::count(annotations.raw(key).unwrap_or_default());
        Tags::check_count(count).map_err(|problem| annotations::invalid(key, problem))?;
    }
    let in_spec = service.load_balancer_ip.trim().parse().ok().map(Family::of);
    for (family, key) in [(Family::V4, ADDRESS), (Family::V6, ADDRESS_V6)] {
        let why = format!("the Service has no {family} in spec.ipFamilies");
        if !own.families.contains(&family) {
            warnings.extend(annotations.text(key).map(|_| annotations::without_effect(key, &why)));
            let message = format!("{SPEC_FIELD}: ignored, since {why}");
            warnings.extend((in_spec == Some(family)).then(|| Warning::new("AddressWithoutEffect", message)));
        }
    }
    Ok(())
}

/// The configured tags, with the annotated ones over them.
pub fn tags(
    annotations: Annotations<'_>,
    settings: &Settings,
    warnings: &mut Vec<Warning>,
) -> Result<Tags, Failure> {
    let annotated = pairs(annotations, ADDRESS_TAGS, warnings);
    let mut tags = settings.network.tags.clone();
    tags.include(&annotated);
    // These tags decide who may delete or relabel an address. An older key counts where the current one is
    // missing, but `service` is a common tag of users, and the planner never lets it become a claim.
    for key in [SERVICE_TAG[0], HOME_TAG, PINNED_TAG].into_iter().chain(CLUSTER_TAG).chain(DNS_TAG) {
        if annotated.get(key).is_some() {
            return Err(annotations::invalid(ADDRESS_TAGS, format!("the tag {key} is reserved")));
        }
        tags.remove(key);
    }
    Ok(tags)
}

pub fn ip_tags(annotations: Annotations<'_>, warnings: &mut Vec<Warning>) -> Option<IpTags> {
    annotations.raw(IP_TAGS)?;
    let said = warnings.len();
    let tags = pairs(annotations, IP_TAGS, warnings);
    Some(IpTags {
        complete: warnings.len() == said,
        values: tags.iter().map(|(kind, value)| (kind.into(), value.into())).collect(),
    })
}

fn pairs(annotations: Annotations<'_>, key: &str, warnings: &mut Vec<Warning>) -> Tags {
    let (pairs, skipped) = Tags::parse(annotations.raw(key).unwrap_or_default());
    if let Some(item) = skipped.first() {
        let message = format!("{}: {item:.60?} is not key=value; skipped", full_name(key));
        warnings.push(Warning::new("InvalidTags", message));
    }
    pairs
}
