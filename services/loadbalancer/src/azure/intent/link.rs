//! The Private Link Service that a Service asks for.

use std::{collections::BTreeSet, net::Ipv4Addr};

use cloudgate_runtime::Failure;

use super::{
    Footprint,
    annotations::{
        Annotations, LINK, LINK_ADDRESS_COUNT, LINK_ADDRESSES, LINK_APPROVAL, LINK_FQDNS, LINK_GROUP,
        LINK_NAME, LINK_PROXY, LINK_SETTINGS, LINK_SUBNET, LINK_VISIBILITY, NO_FLOATING_IP, invalid,
    },
};
use crate::azure::layout::{Family, Kind};

#[derive(Clone, Debug)]
pub struct Link {
    pub name: Option<String>,
    /// `None` for the cluster's subnet.
    pub subnet: Option<String>,
    pub address_count: usize,
    /// The first is the primary one.
    pub static_addresses: Vec<Ipv4Addr>,
    pub fqdns: BTreeSet<String>,
    pub proxy_protocol: bool,
    pub visible_to: BTreeSet<String>,
    pub approved: BTreeSet<String>,
    /// One of the annotations that a Service may not have if it shares another's.
    pub setting: Option<&'static str>,
}

impl Link {
    pub fn read(
        annotations: Annotations<'_>,
        own: &Footprint,
        frontend_subnet: Option<&str>,
    ) -> Result<Option<Self>, Failure> {
        if !annotations.flag(LINK)? {
            return Ok(None);
        }
        if !own.families.contains(&Family::V4) {
            return Err(invalid(LINK, "Private Link Services need an IPv4 address"));
        }
        if own.kind == Kind::Public && own.floating {
            return Err(invalid(LINK, format!("needs an internal Service, or {NO_FLOATING_IP}")));
        }
        annotations.resource_name(LINK_GROUP)?;
        let address_count = annotations.number(LINK_ADDRESS_COUNT, 1..=8)?.unwrap_or(1) as usize;
        let mut static_addresses = Vec::new();
        for item in annotations.items(LINK_ADDRESSES, ' ') {
            let address = item
                .parse()
                .map_err(|_| invalid(LINK_ADDRESSES, format!("{item:.60?} is not an IPv4 address")))?;
            if !static_addresses.contains(&address) {
                static_addresses.push(address);
            }
            if static_addresses.len() > address_count {
                return Err(invalid(
                    LINK_ADDRESSES,
                    format!("lists more than the {address_count} of {LINK_ADDRESS_COUNT}"),
                ));
            }
        }
        let words = |key| annotations.items(key, ' ').map(String::from).collect::<BTreeSet<_>>();
        let visible_to = words(LINK_VISIBILITY);
        Ok(Some(Self {
            name: annotations.resource_name(LINK_NAME)?.map(Into::into),
            subnet: annotations.resource_name(LINK_SUBNET)?.or(frontend_subnet).map(Into::into),
            address_count,
            static_addresses,
            fqdns: words(LINK_FQDNS),
            proxy_protocol: annotations.flag(LINK_PROXY)?,
            visible_to: if visible_to.contains("*") { ["*".into()].into() } else { visible_to },
            approved: words(LINK_APPROVAL),
            setting: LINK_SETTINGS.into_iter().find(|key| annotations.raw(key).is_some()),
        }))
    }
}
