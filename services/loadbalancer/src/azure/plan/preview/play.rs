//! Doing to a copy of the world what a step would do to the cloud.

use std::{borrow::Cow, collections::BTreeMap};

use cloudgate_azure::{
    ResourceId,
    network::{Balancer, Resource, State},
};
use cloudgate_runtime::Failure;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::placeholder;
use crate::azure::{
    intent::members::Members,
    layout::{Family, Kind, Layout},
    plan::{
        Fill, Memory, Shared, Step, World, addresses,
        assignment::PoolAssignment,
        defect,
        links::LinkStep,
        placement,
        pools::{self, PoolId},
    },
};

pub struct Stage<'a> {
    layout: &'a Layout,
    members: Option<&'a Members>,
    /// Copied only once a step changes it.
    pub world: Cow<'a, World>,
    placeholders: u32,
}

impl<'a> Stage<'a> {
    pub fn new(
        layout: &'a Layout,
        members: Option<&'a Members>,
        world: &'a World,
        placeholders: u32,
    ) -> Self {
        Self { layout, members, world: Cow::Borrowed(world), placeholders }
    }

    /// The world and the count of placeholders, unless no step was played.
    pub fn finish(self) -> Option<(World, u32)> {
        if let Cow::Owned(world) = self.world { Some((world, self.placeholders)) } else { None }
    }

    fn allocate(&mut self, is_ipv6: bool) -> Value {
        self.placeholders += 1;
        json!(placeholder(Family::ipv6_if(is_ipv6), self.placeholders))
    }

    pub fn play(&mut self, step: Step, memory: &mut Memory) -> Result<(), Failure> {
        let layout = self.layout;
        memory.note(layout, &step);
        match step {
            Step::PutAddress(address) => {
                let mut json = address.to_value().map_err(defect)?;
                if address.address().is_none() {
                    json["properties"]["ipAddress"] = self.allocate(address.is_ipv6());
                }
                replace(&mut self.world.to_mut().addresses, &address.id, Some(json))?;
            }
            Step::DeleteAddress(address) => {
                replace(&mut self.world.to_mut().addresses, &address.id, None)?;
                memory.deleted_addresses.insert(address.id);
            }
            Step::Share(share) => {
                let address = self.world.address(&share.address);
                let shared =
                    address.map(|address| addresses::shared(layout, address, &[&share])).transpose()?;
                if let Some(address) = shared.flatten() {
                    self.play(Step::PutAddress(address), memory)?;
                }
            }
            Step::Note(notes) => {
                let mut group = self.world.security()?.clone();
                match notes.applied(&group.shell.tags) {
                    Ok(tags) => group.shell.tags = tags,
                    Err(_) => memory.refused_notes += 1,
                }
                self.world.to_mut().security = Ok(group);
            }
            Step::Await(id) => {
                let link = self.world.all_links().find(|link| link.id == id).cloned();
                match (self.world.address(&id).cloned(), link) {
                    (Some(address), _) => self.play(Step::PutAddress(address), memory)?,
                    (_, link) => replace(
                        &mut self.world.to_mut().links,
                        &id,
                        link.and_then(|link| link.to_value().ok()),
                    )?,
                }
            }
            Step::Secure(edit) => {
                let mut after = edit.applied(&layout.settings, self.world.security()?)?;
                after.shell.state = State::Succeeded;
                self.world.to_mut().security = Ok(after);
                memory.confirmed.insert(Shared::Security);
            }
            Step::Place { balancer_id, placement, .. } => {
                let mut after = placement.applied(
                    layout,
                    balancer_id,
                    &placement::base(layout, balancer_id, &self.world)?,
                )?;
                after.shell.state = State::Succeeded;
                let frontends = after.frontends.clone();
                for frontend in frontends.iter().filter(|frontend| {
                    balancer_id.kind == Kind::Internal && frontend.view.private_address.is_none()
                }) {
                    let mut json = frontend.to_value().map_err(defect)?;
                    json["properties"]["privateIPAddress"] = self.allocate(frontend.view.is_private_ipv6());
                    after.frontends.put(&json).map_err(defect)?;
                }
                self.replace_balancer(
                    layout.balancer(balancer_id),
                    Some(after).filter(|after| !placement::is_spent(layout, balancer_id, after)),
                );
                memory.confirmed.insert(Shared::Balancer(balancer_id));
            }
            Step::Fill(fill) => {
                self.fill(&fill, false)?;
                memory.confirmed.insert(Shared::of(&fill));
            }
            Step::RemovePools { balancer_id, placement, .. } => {
                let before = placement::base(layout, balancer_id, &self.world)?;
                let after = placement.applied(layout, balancer_id, &before)?;
                self.replace_balancer(layout.balancer(balancer_id), Some(after));
            }
            Step::Migrate(pool) => {
                self.migrate(&pool)?;
                memory.confirmed.insert(Shared::Migration(pool));
            }
            Step::ReadByName(_) => return Err(defect("a preview cannot read by name")),
            Step::ReadLinks => return Err(defect("Private Link Services were not read")),
            Step::Link(_, LinkStep::OpenSubnet(subnet)) => {
                drop(self.world.to_mut().subnets.insert(subnet.id.clone(), Ok(Some(subnet))))
            }
            Step::Link(_, LinkStep::Put(link)) => {
                replace(&mut self.world.to_mut().links, &link.id, Some(link.to_value().map_err(defect)?))?
            }
            Step::Link(_, LinkStep::Delete(link)) => replace(&mut self.world.to_mut().links, &link.id, None)?,
        }
        Ok(())
    }

    /// Azure turns the members into addresses. The copy shows the nodes' in their place.
    pub fn migrate(&mut self, id: &PoolId) -> Result<(), Failure> {
        let found = pools::find(self.layout, id, &self.world)?;
        if let Some((balancer, pool)) = found.filter(|(_, pool)| pools::is_to_be_migrated(self.layout, pool))
        {
            let mut balancer = balancer.clone();
            balancer
                .pools
                .put(&json!({"name": pool.name, "properties": {"migrated": true}}))
                .map_err(defect)?;
            self.replace_balancer(self.layout.balancer(id.balancer_id), Some(balancer));
        }
        Ok(())
    }

    pub fn fill(&mut self, fill: &Fill, prune: bool) -> Result<(), Failure> {
        let layout = self.layout;
        let members = self.members.filter(|_| !self.layout.settings.pools_hold_interfaces);
        let Some(((balancer, pool), members)) = pools::find(layout, &fill.pool, &self.world)?.zip(members)
        else {
            return Ok(());
        };
        let pool_members =
            PoolAssignment::new(layout, &self.world, members)?.of(&fill.pool, &pool.view, &fill.hosts);
        let joining =
            if fill.joins { pools::missing(layout, &pool.view, &pool_members, prune) } else { Vec::new() };
        if let Some(json) = pools::edited(layout, pool, &pool_members, &joining, prune)? {
            let mut balancer = balancer.clone();
            balancer.pools.put(&json).map_err(defect)?;
            self.replace_balancer(layout.balancer(fill.pool.balancer_id), Some(balancer));
        }
        Ok(())
    }

    fn replace_balancer(&mut self, id: &ResourceId, new: Option<Balancer>) {
        if let Ok(balancers) = &mut self.world.to_mut().balancers {
            balancers.retain(|balancer| balancer.shell.id != *id);
            balancers.extend(new);
        }
    }
}

fn replace<V: DeserializeOwned>(
    collections: &mut BTreeMap<ResourceId, Result<impl AsMut<Vec<Resource<V>>>, Failure>>,
    id: &ResourceId,
    new: Option<Value>,
) -> Result<(), Failure> {
    let provisioned = |mut json: Value| {
        json["properties"]["provisioningState"] = "Succeeded".into();
        Resource::from_value(&json)
    };
    if let Some((_, Ok(listed))) = collections.iter_mut().find(|(collection, _)| id.is_within(collection)) {
        let listed = listed.as_mut();
        listed.retain(|resource| resource.id != *id);
        listed.extend(new.map(provisioned).transpose().map_err(defect)?);
    }
    Ok(())
}
