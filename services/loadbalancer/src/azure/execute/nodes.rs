//! `SyncNodes`: one write for each pool, however many Services there are.

use std::sync::{Arc, Mutex};

use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::{CancellationToken, Failure, lock};

use super::{Executor, pool::PoolJob};
use crate::azure::{
    intent::members::Members,
    layout::Kind,
    plan::{Needs, node_rules, security_rules::Edit},
};

/// The list of the last `SyncNodes`, so that an older `Ensure` cannot bring a removed node back.
#[derive(Default)]
pub struct NodeRegister(Mutex<Option<Arc<Members>>>);

impl NodeRegister {
    pub fn newest(&self, sent: &Arc<Members>) -> Arc<Members> {
        lock(&self.0).as_ref().filter(|synced| sent.order.precedes(synced.order)).unwrap_or(sent).clone()
    }
}

impl Executor {
    pub async fn sync_nodes(
        &self,
        mut members: Members,
        cancel: &CancellationToken,
    ) -> Result<Vec<Warning>, Failure> {
        if members.named.is_empty() && members.machines.is_empty() {
            return Ok(vec![Warning::new(
                "NoNodes",
                "no node can take traffic; the backend pools are left as they are",
            )]);
        }
        let earlier = lock(&self.nodes.0).clone();
        earlier.iter().for_each(|earlier| members.succeed(earlier));
        let members = Arc::new(members);
        *lock(&self.nodes.0) = Some(members.clone());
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
