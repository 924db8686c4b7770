//! The cloud as it was observed. Each part was read whole or failed, and fails only those who need it.

use std::collections::{BTreeMap, BTreeSet};

use cloudgate_azure::{
    ResourceId,
    network::{Balancer, PublicAddress, SecurityGroup, Subnet},
};
use cloudgate_runtime::Failure;

/// What to read besides the load balancers, the security group and the zones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    /// Collections of public addresses.
    pub addresses: BTreeSet<ResourceId>,
    pub subnets: BTreeSet<ResourceId>,
}

impl Needs {
    /// True if `more` added anything.
    pub fn include(&mut self, more: &Self) -> bool {
        let before = self.addresses.len() + self.subnets.len();
        self.addresses.extend(more.addresses.iter().cloned());
        self.subnets.extend(more.subnets.iter().cloned());
        self.addresses.len() + self.subnets.len() > before
    }
}

#[derive(Clone, Debug)]
pub struct World {
    pub balancers: Result<Vec<Balancer>, Failure>,
    pub security: Result<SecurityGroup, Failure>,
    pub zones: Result<Vec<String>, Failure>,
    pub addresses: BTreeMap<ResourceId, Result<Vec<PublicAddress>, Failure>>,
    pub subnets: BTreeMap<ResourceId, Result<Option<Subnet>, Failure>>,
}

fn part<'a, T>(read: Option<&'a Result<T, Failure>>, id: &ResourceId) -> Result<&'a T, Failure> {
    read.ok_or_else(|| super::defect(format!("{id} was not read")))?.as_ref().map_err(Clone::clone)
}

impl World {
    pub fn balancer(&self, id: &ResourceId) -> Result<Option<&Balancer>, Failure> {
        Ok(part(Some(&self.balancers), id)?.iter().find(|balancer| balancer.shell.id.is_named(id.name())))
    }

    pub fn security(&self) -> Result<&SecurityGroup, Failure> {
        self.security.as_ref().map_err(Clone::clone)
    }

    pub fn addresses_in(&self, collection: &ResourceId) -> Result<&[PublicAddress], Failure> {
        part(self.addresses.get(collection), collection).map(Vec::as_slice)
    }

    /// An address in any collection that could be read.
    pub fn address(&self, id: &ResourceId) -> Option<&PublicAddress> {
        let (_, listed) = self.addresses.iter().find(|(collection, _)| id.is_within(collection))?;
        let name = id.name();
        listed.as_ref().ok()?.iter().find(|address| address.id.is_named(name))
    }

    pub fn subnet(&self, id: &ResourceId) -> Result<Option<&Subnet>, Failure> {
        part(self.subnets.get(id), id).map(Option::as_ref)
    }
}
