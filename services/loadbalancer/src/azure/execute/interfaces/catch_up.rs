//! A machine that could not join one pool of a pair tries again when it is written for the other.
//!
//! It would otherwise wait out its quarantine, while the first pool's Services depend on fewer nodes.

use std::collections::BTreeSet;

use cloudgate_azure::{ResourceId, network::Balancer};

use super::{Interfaces, Known, refusal_key};
use crate::azure::plan::{
    Needs,
    interfaces::{Change, Holder},
    pools::{self, PoolId},
};

impl Interfaces {
    /// A failure is not reported, since the machine is then written for `pool` alone.
    pub(super) async fn catch_up(
        &self,
        known: &mut Known,
        id: &PoolId,
        pool: &ResourceId,
        joining: impl Iterator<Item = &Holder>,
        is_abandoned: &(dyn Fn() -> bool + Sync),
    ) {
        let twin_id = PoolId::of_nodes(&self.layout, id.balancer_id.twin(), id.family);
        let twin = self.layout.balancer(twin_id.balancer_id).child(Balancer::POOLS, &twin_id.name);
        let missed = joining.filter(|holder| known.missed.remove(&(twin.clone(), (*holder).clone())));
        let missed = BTreeSet::from_iter(missed.cloned());
        if missed.is_empty() || !self.has_pool(&twin_id).await {
            return;
        }
        for (holder, result) in self.change_all(missed, Change::JoinBoth([pool, &twin]), is_abandoned).await {
            if result.is_ok() {
                known.refused.release(&refusal_key(&holder, &twin));
                known.seen_out.remove(&(twin.clone(), holder));
            }
        }
    }

    async fn has_pool(&self, id: &PoolId) -> bool {
        let world = self.observer.fresh(&Needs::default()).await;
        world.is_ok_and(|world| matches!(pools::find(&self.layout, id, &world), Ok(Some(_))))
    }
}
