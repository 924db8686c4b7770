//! `SyncNodes`: one write for each pool, however many Services there are.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::{Arc, Mutex},
};

use cloudgate_azure::compute::MachineId;

use cloudgate_proto::{common::v1::Warning, loadbalancer::v1::MachineMarks};
use cloudgate_runtime::{CancellationToken, Failure, lock};

use futures::future::join_all;

use super::{Executor, interfaces::STILL_IN_POOL, pool::PoolJob};
use crate::Nodes;
use crate::azure::{
    intent::{Hosts, members::Members},
    limits::LIMIT_REACHED,
    plan::{
        Fill, Needs,
        assignment::PoolAssignment,
        node_rules,
        pools::{self, PoolId},
        security_rules::{Edit, NodeEdit},
    },
};

/// The list of the last `SyncNodes`, so that an older `Ensure` cannot bring a removed node back.
#[derive(Default)]
pub struct NodeRegister {
    synced: Mutex<Option<Arc<Members>>>,
    /// Machines that have yet to be seen out of the pools.
    leaving: Mutex<BTreeSet<MachineId>>,
    /// Addresses of nodes that security rules may still name.
    addresses: Mutex<BTreeSet<IpAddr>>,
}

impl NodeRegister {
    pub fn newest(&self, sent: &Arc<Members>) -> Arc<Members> {
        lock(&self.synced).as_ref().filter(|synced| sent.order.precedes(synced.order)).unwrap_or(sent).clone()
    }

    pub fn synced(&self) -> Option<Arc<Members>> {
        lock(&self.synced).clone()
    }

    pub fn addresses(&self) -> BTreeSet<IpAddr> {
        lock(&self.addresses).clone()
    }

    /// Returns the new list, with the machines of deleted Nodes as leaving.
    fn replace(&self, mut members: Members, departed: &Members) -> Arc<Members> {
        lock(&self.addresses).extend(members.all_addresses().chain(departed.addresses()));
        let mut synced = lock(&self.synced);
        let mut leaving = lock(&self.leaving);
        members.outlive(
            synced
                .iter()
                .flat_map(|earlier| earlier.machines.keys().chain(&earlier.draining))
                .chain(leaving.iter())
                .chain(departed.machines.keys()),
        );
        members.marks.clone_from(&departed.marks);
        leaving.clone_from(&members.leaving);
        synced.insert(Arc::new(members)).clone()
    }
}

impl Executor {
    pub async fn sync_nodes(
        &self,
        members: Members,
        departed: &Members,
        cancel: &CancellationToken,
    ) -> Result<Vec<Warning>, Failure> {
        if members.is_empty() {
            return Ok(vec![crate::refusals::no_nodes()]);
        }
        self.align_nodes(self.nodes.replace(members, departed), cancel).await
    }

    pub async fn machine_marks(&self, nodes: &Nodes) -> Result<BTreeMap<String, MachineMarks>, Failure> {
        self.interfaces.marks(nodes).await
    }

    pub(super) async fn align_nodes(
        &self,
        members: Arc<Members>,
        cancel: &CancellationToken,
    ) -> Result<Vec<Warning>, Failure> {
        let mut world = self.read_cloud(&Needs::default()).await?;
        let needs = node_rules::needs(&self.layout, &world)?;
        if needs != Needs::default() {
            world = self.read_cloud(&needs).await?;
        }
        let world = self.with_neighbours(world, Some(&members), None).await?;
        let edit = node_rules::edit(&self.layout, &world, &members, &self.nodes.addresses())?;
        let pools = Vec::from_iter(pools::managed(&self.layout, &world)?.into_iter().map(|(id, _)| id));
        let homeless = PoolAssignment::new(&self.layout, &world, &members)?
            .homeless()
            .next()
            .filter(|_| !pools.is_empty())
            .map(|node| {
                Warning::new(
                    "FailedToFindLoadBalancerForNode",
                    format!("no existing load balancer takes node {node}"),
                )
            });
        drop(world);
        for pool in pools.iter().filter(|_| self.layout.settings.migrates_pools()) {
            self.migrate(pool).await?;
        }
        // Being in a pool is the proof that an address in a security rule is a node, so it leaves there last.
        let (secured, pooled) = if edit.leaving.is_empty() {
            tokio::join!(self.secure_nodes(edit, cancel), self.sync_pools(&pools, &members, true, cancel))
        } else {
            let secured = self.secure_nodes(edit, cancel).await;
            let pooled = self.sync_pools(&pools, &members, secured.is_ok(), cancel).await;
            (secured, pooled)
        };
        if secured.is_ok() {
            *lock(&self.nodes.addresses) = members.all_addresses().collect();
        }
        Ok(secured?.into_iter().chain(pooled?).chain(homeless).collect())
    }

    /// A group without room for new nodes must still lose those that have left.
    async fn secure_nodes(
        &self,
        edit: NodeEdit,
        cancel: &CancellationToken,
    ) -> Result<Option<Warning>, Failure> {
        match self.security.submit(Edit::Nodes(edit.clone()), cancel).await {
            Err(failure) if failure.detail().reason == LIMIT_REACHED => {
                self.security.submit(Edit::Nodes(edit.only_closing()), cancel).await?;
                Ok(Some(Warning::new(LIMIT_REACHED, format!("security rules lack some nodes: {failure}"))))
            }
            secured => secured.map(|()| None),
        }
    }

    async fn sync_pools(
        &self,
        pools: &[PoolId],
        members: &Arc<Members>,
        prune: bool,
        cancel: &CancellationToken,
    ) -> Result<Vec<Warning>, Failure> {
        let job = |pool: &PoolId, joins, prune| {
            let fill = Fill {
                pool: pool.clone(),
                hosts: Hosts::Assigned,
                joins,
                rechecks_scale_sets: false,
                is_required: false,
            };
            self.fill(PoolJob { members: members.clone(), fill, prune }, cancel)
        };
        // A node leaves one load balancer before it joins another. If it could not, the next writes say so.
        if self.layout.settings.has_several_pairs() {
            join_all(
                pools
                    .iter()
                    .filter(|pool| self.layout.is_node_pool(&pool.name))
                    .map(|pool| job(pool, false, false)),
            )
            .await;
        }
        let results = join_all(pools.iter().map(|pool| job(pool, true, prune))).await;
        let mut warnings = results.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
        warnings.dedup();
        if prune && !warnings.iter().any(|warning| warning.reason == STILL_IN_POOL) {
            lock(&self.nodes.leaving).clear();
        }
        Ok(warnings)
    }
}
