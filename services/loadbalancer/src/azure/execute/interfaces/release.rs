//! Taking every machine out of a pool.

use std::{collections::BTreeSet, time::Duration};

use cloudgate_azure::{ResourceId, compute::ScaleSet, network::Balancer};
use cloudgate_runtime::{CancellationToken, Failure};
use futures::future::join_all;
use serde_json::Value;
use tokio::{sync::OwnedMutexGuard, time::Instant};

use super::{Interfaces, Known, WRITES_AT_ONCE, failure};
use crate::azure::plan::interfaces::{Change, Holder};

/// How long it is taken for granted that no Service has come to a load balancer.
const CHECK_LASTS: Duration = Duration::from_secs(3);

impl Interfaces {
    /// For a load balancer that is about to be deleted, which ARM refuses while a scale set names it. Other
    /// interfaces lose the pool with it, unless `is_thorough`. Nothing joins until the guard is dropped.
    /// `etag` is of the state that was found fit to delete.
    pub async fn vacate(
        &self,
        balancer: &ResourceId,
        etag: &str,
        is_thorough: bool,
    ) -> Result<OwnedMutexGuard<Known>, Failure> {
        let mut known = self.known.clone().lock_owned().await;
        known.joined_models.retain(|(pool, _)| !pool.is_within(balancer));
        let (current, rules) = self.etag_and_rules(balancer).await?;
        // The wait for the guard can be long. After any change, the deletion will be refused and judged anew.
        if current.as_deref() != Some(etag) {
            return Ok(known);
        }
        let (models, mut holders) = self.holders_of(balancer).await?;
        holders.retain(|holder| is_thorough || !matches!(holder, Holder::Interface(_)));
        let models = Vec::from_iter(models);
        let holders = Vec::from_iter(holders);
        for part in models.chunks(WRITES_AT_ONCE).chain(holders.chunks(WRITES_AT_ONCE)) {
            // This can take minutes. If another replica has put a Service there, the deletion will be refused.
            if self.etag_and_rules(balancer).await?.1 != rules {
                break;
            }
            let checked_at = Instant::now();
            // So can a single read, while it is throttled.
            let is_still_doomed = || async {
                Ok(checked_at.elapsed() < CHECK_LASTS || self.etag_and_rules(balancer).await?.1 == rules)
            };
            let leave = |holder| async move {
                (holder, self.change(holder, Change::Leave(balancer), is_still_doomed).await)
            };
            let results = join_all(Vec::from_iter(part.iter().map(leave)));
            // An interface that cannot be written does not stop the deletion. If it matters, ARM will say so.
            let results = results.await.into_iter();
            results
                .filter(|(holder, _)| !matches!(holder, Holder::Interface(_)))
                .try_for_each(|(_, result)| result)?;
        }
        Ok(known)
    }

    async fn etag_and_rules(&self, balancer: &ResourceId) -> Result<(Option<String>, Vec<String>), Failure> {
        let found = self.arm.get::<Balancer>(balancer).await.map_err(|error| failure(&error))?;
        let rules = found.iter().flat_map(|found| found.rules.iter()).map(|rule| rule.name.clone()).collect();
        Ok((found.and_then(|found| found.shell.etag), rules))
    }

    /// The scale sets whose models lack a pool. Their instances may be on their way out of it.
    pub(super) async fn sets_outside(&self, pool: &ResourceId) -> Result<BTreeSet<Holder>, Failure> {
        let sets = self.arm.list::<Value>(&self.machines("virtualMachineScaleSets")).await;
        let outside = sets.map_err(|error| failure(&error))?.into_iter().filter_map(|set| {
            let model = Holder::Model(set["id"].as_str()?.into());
            model.body(set, Change::Join(pool)).ok().flatten().map(|_| model)
        });
        Ok(outside.collect())
    }

    /// For a pool that Azure has migrated. Models go last: after a crash, one that still names the pool is
    /// the sign that machines may too.
    pub async fn release(&self, pool: &ResourceId, was_just_migrated: bool) -> Result<(), Failure> {
        let mut known = self.known.lock().await;
        if known.released.contains(pool) {
            return Ok(());
        }
        let (models, holders) = self.holders_of(pool).await?;
        let mut is_named = was_just_migrated;
        for model in &models {
            is_named = is_named || self.draft(model, Change::Leave(pool)).await?.is_some();
        }
        if is_named {
            self.leave_in_turn([holders, models], pool, &|| false).await?;
        }
        known.released.insert(pool.clone());
        Ok(())
    }

    /// For a pool that is about to be removed. Models go first, so that no new instance starts in it.
    pub async fn empty(&self, pool: &ResourceId, cancel: &CancellationToken) -> Result<(), Failure> {
        let _turn = self.known.lock().await;
        let (models, holders) = self.holders_of(pool).await?;
        self.leave_in_turn([models, holders], pool, &|| cancel.is_cancelled()).await
    }

    async fn leave_in_turn(
        &self,
        groups: [BTreeSet<Holder>; 2],
        pool: &ResourceId,
        is_abandoned: &(dyn Fn() -> bool + Sync),
    ) -> Result<(), Failure> {
        for holders in groups {
            let results = self.change_all(holders, Change::Leave(pool), is_abandoned).await;
            results.into_iter().try_for_each(|(_, result)| result)?;
        }
        Ok(())
    }

    /// Every scale set's model, and the machines in a pool or in any pool of a load balancer.
    async fn holders_of(&self, id: &ResourceId) -> Result<(BTreeSet<Holder>, BTreeSet<Holder>), Failure> {
        let sets = self.machines("virtualMachineScaleSets");
        let balancer = id.top_resource();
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
