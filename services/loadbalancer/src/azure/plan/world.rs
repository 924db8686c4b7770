//! The cloud as it was observed. Each part was read whole or failed, and fails only those who need it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_azure::{
    ResourceId,
    network::{Balancer, Frontend, PrivateLink, PublicAddress, SecurityGroup, Subnet},
};
use cloudgate_runtime::Failure;
use ipnet::IpNet;

use super::{directory::Directory, owned::is_private};
use crate::azure::layout::{BalancerId, Layout};

/// What to read besides the load balancers, the security group and the zones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    /// Collections of public addresses.
    pub addresses: BTreeSet<ResourceId>,
    /// Public addresses in those, to be read by name if the list lacks them.
    pub named: BTreeSet<ResourceId>,
    pub subnets: BTreeSet<ResourceId>,
    /// Collections of Private Link Services.
    pub links: BTreeSet<ResourceId>,
}

impl Needs {
    /// True if `more` added anything.
    pub fn include(&mut self, more: &Self) -> bool {
        let count = |needs: &Self| {
            needs.addresses.len() + needs.named.len() + needs.subnets.len() + needs.links.len()
        };
        let before = count(self);
        self.addresses.extend(more.addresses.iter().cloned());
        self.named.extend(more.named.iter().cloned());
        self.subnets.extend(more.subnets.iter().cloned());
        self.links.extend(more.links.iter().cloned());
        count(self) > before
    }
}

/// What the whole subscription holds. It is read only when a security rule names an unknown address.
#[derive(Clone, Debug, Default)]
pub struct Neighbours {
    pub balancers: Vec<Balancer>,
    pub addresses: Vec<PublicAddress>,
    /// Whether ARM would not list them.
    pub are_hidden: bool,
}

#[derive(Clone, Debug)]
pub struct World {
    pub balancers: Result<Vec<Balancer>, Failure>,
    pub neighbours: Neighbours,
    pub security: Result<SecurityGroup, Failure>,
    pub zones: Result<Vec<String>, Failure>,
    pub addresses: BTreeMap<ResourceId, Result<Directory, Failure>>,
    pub subnets: BTreeMap<ResourceId, Result<Option<Subnet>, Failure>>,
    pub links: BTreeMap<ResourceId, Result<Vec<PrivateLink>, Failure>>,
}

/// What the cloud shows of the virtual network's addresses.
pub struct Network {
    ranges: Vec<IpNet>,
    frontends: BTreeSet<IpAddr>,
}

impl Network {
    pub fn contains(&self, address: &IpAddr) -> bool {
        is_private(address)
            || self.ranges.iter().any(|range| range.contains(address))
            || self.frontends.contains(address)
    }
}

fn part<'a, T>(read: Option<&'a Result<T, Failure>>, id: &ResourceId) -> Result<&'a T, Failure> {
    read.ok_or_else(|| super::defect(format!("{id} was not read")))?.as_ref().map_err(Clone::clone)
}

impl World {
    pub fn balancer(&self, id: &ResourceId) -> Result<Option<&Balancer>, Failure> {
        Ok(part(Some(&self.balancers), id)?.iter().find(|balancer| balancer.shell.id.is_named(id.name())))
    }

    /// The cluster's load balancers that exist.
    pub fn own_balancers<'a, 'l>(
        &'a self,
        layout: &'l Layout,
    ) -> Result<impl Iterator<Item = (BalancerId, &'a Balancer)> + use<'a, 'l>, Failure> {
        let all = self.balancers.as_ref().map_err(Clone::clone)?;
        let named = |id: &ResourceId| all.iter().find(|balancer| balancer.shell.id.is_named(id.name()));
        Ok(layout
            .balancer_ids()
            .filter_map(move |balancer_id| Some((balancer_id, named(layout.balancer(balancer_id))?))))
    }

    pub fn address_of(&self, frontend: &Frontend) -> Option<IpAddr> {
        match &frontend.public_address {
            Some(public) => self.address(&public.id)?.address(),
            None => frontend.private_address,
        }
    }

    /// Whether an address is one of the virtual network, which may use ranges that are public elsewhere.
    pub fn is_private(&self, address: &IpAddr) -> bool {
        is_private(address) || self.network().contains(address)
    }

    /// For asking that of many addresses. One security rule can name thousands, and there are as many frontends.
    pub fn network(&self) -> Network {
        let frontends = self.balancers.iter().flatten().flat_map(|balancer| balancer.frontends.iter());
        let prefixes = self.subnets.values().flatten().flatten().flat_map(Subnet::prefixes);
        let frontends = frontends.filter_map(|frontend| frontend.view.private_address);
        Network {
            ranges: prefixes.filter_map(|prefix| prefix.parse().ok()).collect(),
            frontends: frontends.filter(|address| !is_private(address)).collect(),
        }
    }

    pub fn links_in(&self, collection: &ResourceId) -> Result<&[PrivateLink], Failure> {
        part(self.links.get(collection), collection).map(Vec::as_slice)
    }

    /// The lists of single resource groups. The one for the whole subscription only says which of them to read.
    pub fn link_lists(&self) -> impl Iterator<Item = (&ResourceId, &Result<Vec<PrivateLink>, Failure>)> {
        self.links.iter().filter(|(collection, _)| collection.is_in_a_group())
    }

    /// Those in any of these that could be read.
    pub fn all_links(&self) -> impl Iterator<Item = &PrivateLink> {
        self.link_lists().flat_map(|(_, listed)| listed.iter().flatten())
    }

    pub fn security(&self) -> Result<&SecurityGroup, Failure> {
        self.security.as_ref().map_err(Clone::clone)
    }

    pub fn addresses_in(&self, collection: &ResourceId) -> Result<&Directory, Failure> {
        part(self.addresses.get(collection), collection)
    }

    /// An address in any collection that could be read.
    pub fn address(&self, id: &ResourceId) -> Option<&PublicAddress> {
        let (_, listed) = self.addresses.iter().find(|(collection, _)| id.is_within(collection))?;
        listed.as_ref().ok()?.named(id.name())
    }

    /// The public IPs that have `address`, in any collection that could be read.
    pub fn with_address(&self, address: IpAddr) -> impl Iterator<Item = &PublicAddress> {
        self.addresses.values().flatten().flat_map(move |listed| listed.with_address(address))
    }

    pub fn subnet(&self, id: &ResourceId) -> Result<Option<&Subnet>, Failure> {
        part(self.subnets.get(id), id).map(Option::as_ref)
    }
}
