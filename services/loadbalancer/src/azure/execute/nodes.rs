//! `SyncNodes`: one write for each pool, however many Services there are.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use cloudgate_azure::compute::MachineId;

use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::{CancellationToken, Failure, lock};

use super::{Executor, interfaces::STILL_IN_POOL, pool::PoolJob};
use crate::azure::{
    intent::members::Members,
    layout::Kind,
    plan::{Needs, node_rules, security_rules::Edit},
};

/// The list of the last `SyncNodes`, so that an older `Ensure` cannot bring a removed node back.
#[derive(Default)]
pub struct NodeRegister {
    synced: Mutex<Option<Arc<Members>>>,
    /// Machines that have yet to be seen out of the pools.
    leaving: Mutex<BTreeSet<MachineId>>,
}

impl NodeRegister {
    pub fn newest(&self, sent: &Arc<Members>) -> Arc<Members> {
        lock(&self.synced).as_ref().filter(|synced| sent.order.precedes(synced.order)).unwrap_or(sent).clone()
    }

    /// Returns the new list, with the machines of deleted Nodes as leaving, and the one before it.
    fn replace(&self, mut members: Members) -> (Arc<Members>, Option<Arc<Members>>) {
        let (mut synced, mut leaving) = (lock(&self.synced), lock(&self.leaving));
        members.outlive(
            synced
                .iter()
                .flat_map(|earlier| earlier.machines.keys().chain(&earlier.draining))
                .chain(leaving.iter()),
        );
        leaving.clone_from(&members.leaving);
        let members = Arc::new(members);
        (members.clone(), synced.replace(members))
    }
}

impl Executor {
    pub async fn sync_nodes(
        &self,
        members: Members,
        cancel: &CancellationToken,
    ) -> Result<Vec<Warning>, Failure> {
        if members.named.is_empty() && members.machines.is_empty() {
            return Ok(vec![Warning::new(
                "NoNodes",
                "no node can take traffic; the backend pools are left as they are",
            )]);
        }
        let (members, earlier) = self.nodes.replace(members);
        let world = self.observer.fresh(&Needs::default()).await?;
        let edit = node_rules::edit(&self.layout, &world, &members, earlier.as_deref())?;
        drop(world);
        // Being in the pool is the proof that an address in a security rule is a node, so it leaves there last.
        let some_leave = matches!(&edit, Edit::Nodes { leaving, .. } if !leaving.is_empty());
        let update_pools = async |prune| {
            let job =
                |kind| self.queues(kind).pool.submit(PoolJob { members: members.clone(), prune }, cancel);
            let (public, internal) = tokio::join!(job(Kind::Public), job(Kind::Internal));
            let mut warnings = [public?, internal?].concat();
            warnings.dedup();
            if prune && !warnings.iter().any(|warning| warning.reason == STILL_IN_POOL) {
                lock(&self.nodes.leaving).clear();
            }
            Ok(warnings)
        };
        let securing = self.security.submit(edit, cancel);
        let (secured, pooled) = if some_leave {
            let secured = securing.await;
            let pooled = update_pools(secured.is_ok()).await;
            (secured, pooled)
        } else {
            tokio::join!(securing, update_pools(true))
        };
        secured.and(pooled)
    }
}
