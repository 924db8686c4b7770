//! Taking every machine out of a pool.

use std::collections::BTreeSet;

use cloudgate_azure::{ResourceId, compute::ScaleSet, network::Balancer};
use cloudgate_runtime::Failure;
use tokio::sync::OwnedMutexGuard;

use super::{Interfaces, Known, failure};
use crate::azure::plan::interfaces::{Change, Holder};

impl Interfaces {
    /// For a load balancer that is about to be deleted, which ARM refuses while a scale set names it.
    /// Nothing joins until the guard is dropped.
    pub async fn vacate(&self, balancer: &ResourceId) -> Result<OwnedMutexGuard<Known>, Failure> {
        let mut known = self.known.clone().lock_owned().await;
        known.joined_models.retain(|(pool, _)| !pool.is_within(balancer));
        let (models, holders) = self.holders_of(balancer).await?;
        for holders in [models, holders] {
            // An interface that cannot be written does not stop the deletion. If it matters, ARM will say so.
            let results = self.change_all(holders, Change::Leave(balancer), &|| false).await;
            results
                .into_iter()
                .filter(|(holder, _)| !matches!(holder, Holder::Interface(_)))
                .try_for_each(|(_, result)| result)?;
        }
        Ok(known)
    }

    /// For a pool that Azure has migrated. Models go last: after a crash, one that still names the pool is
    /// the sign that machines may too.
    pub async fn release(&self, pool: &ResourceId, was_just_migrated: bool) -> Result<(), Failure> {
        let mut known = self.known.lock().await;
        if known.released.contains(pool) {
            return Ok(());
        }
        let ((models, holders), mut is_named) = (self.holders_of(pool).await?, was_just_migrated);
        for model in &models {
            is_named = is_named || self.draft(model, Change::Leave(pool)).await?.is_some();
        }
        for holders in [holders, models].into_iter().filter(|_| is_named) {
            self.change_all(holders, Change::Leave(pool), &|| false)
                .await
                .into_iter()
                .try_for_each(|(_, result)| result)?;
        }
        known.released.insert(pool.clone());
        Ok(())
    }

    /// Every scale set's model, and the machines in a pool or in any pool of a load balancer.
    async fn holders_of(&self, id: &ResourceId) -> Result<(BTreeSet<Holder>, BTreeSet<Holder>), Failure> {
        let (sets, balancer) = (self.machines("virtualMachineScaleSets"), id.head(8));
        let read = tokio::try_join!(self.arm.get::<Balancer>(&balancer), self.arm.list::<ScaleSet>(&sets));
        let (found, sets) = read.map_err(|error| failure(&error))?;
        let pools = found
            .iter()
            .flat_map(|found| found.pools.iter())
            .filter(|pool| *id == balancer || id.is_named(&pool.name));
        let holders: BTreeSet<Holder> = pools.flat_map(|pool| Holder::all_in(&pool.view)).collect();
        let models =
            holders.iter().filter_map(Holder::model).chain(sets.into_iter().map(|set| Holder::Model(set.id)));
        Ok((models.collect(), holders))
    }
}
