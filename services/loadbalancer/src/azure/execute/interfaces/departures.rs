//! Taking the machines of departed and excluded Nodes out of a pool.

use std::collections::BTreeSet;

use cloudgate_azure::{
    ArmError, ResourceId,
    compute::{Machine, MachineId},
};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::isolate::Standing;
use serde_json::Value;

use super::{Interfaces, Known, STILL_IN_POOL, refusal_key};
use crate::azure::{
    intent::members::Members,
    plan::interfaces::{Change, Holder},
};

impl Known {
    fn holders_of<'a>(&self, machines: impl IntoIterator<Item = &'a MachineId>) -> BTreeSet<Holder> {
        machines.into_iter().filter_map(|machine| Some(self.holders(machine)?.0)).collect()
    }

    fn was_refused(&self, holder: &Holder, pool: &ResourceId) -> bool {
        !matches!(self.refused.standing(&refusal_key(holder, pool), &()), Standing::Trusted)
    }
}

impl Interfaces {
    /// Those of `absent` that may name the pool all the same. A failed write leaves the pool's name on its target,
    /// which the pool does not list until someone repairs it.
    ///
    /// A scale-in deletes hundreds of instances, so their sets are listed rather than each of them read.
    async fn spec_of_family(
        &self,
        known: &Known,
        pool: &ResourceId,
        absent: &BTreeSet<Holder>,
        warnings: &mut Vec<Warning>,
    ) -> BTreeSet<Holder> {
        let mut unsettled = BTreeSet::new();
        for set in BTreeSet::from_iter(absent.iter().filter_map(Holder::model)) {
            match self.unsettled_instances(&set, absent).await {
                Ok(instances) => unsettled.extend(instances),
                Err(error) => warnings.push(Warning::new(STILL_IN_POOL, error.to_string())),
            }
        }
        let is_suspect = |holder: &&Holder| {
            matches!(holder, Holder::Interface(_))
                || unsettled.contains(holder)
                || known.was_refused(holder, pool)
        };
        absent.iter().filter(is_suspect).cloned().collect()
    }

    /// The instances of `set` whose last write may have failed.
    async fn unsettled_instances(
        &self,
        set: &Holder,
        absent: &BTreeSet<Holder>,
    ) -> Result<Vec<Holder>, ArmError> {
        let listed = self.arm.list::<Machine>(&set.id().join("virtualMachines")).await;
        if listed.as_ref().map_or(true, Vec::is_empty) {
            // Only the set itself can say that it is gone, or has no instances.
            let found = self.arm.get::<Value>(set.id()).await?;
            if found.is_none_or(|set| set["sku"]["capacity"] == 0) {
                return Ok(Vec::new());
            }
        }
        Ok(match listed? {
            none if none.is_empty() => {
                absent.iter().filter(|holder| holder.model().as_ref() == Some(set)).cloned().collect()
            }
            instances => {
                let failed = instances.into_iter().filter(|instance| !instance.has_succeeded());
                failed.map(|instance| Holder::Instance(instance.id)).collect()
            }
        })
    }

    /// Returns a Warning for each that could not leave. `present` is what the pool lists.
    pub(super) async fn remove_departed(
        &self,
        known: &mut Known,
        pool: &ResourceId,
        present: &BTreeSet<Holder>,
        members: &Members,
        is_abandoned: &(dyn Fn() -> bool + Sync),
    ) -> Vec<Warning> {
        let mut leaving = match self.leavers(known, members, present).await {
            Ok(leaving) => leaving,
            Err(error) => return vec![Warning::new(STILL_IN_POOL, error.to_string())],
        };
        if !leaving.is_empty() {
            // A deleted machine's interface may have been given to a live one.
            leaving = &leaving - &known.holders_of(members.machines.keys().chain(&members.draining));
        }
        let former = &known.holders_of(&members.former) & &leaving;
        known.seen_out.retain(|(of, holder)| of != pool || former.contains(holder));
        let mut absent = &former - present;
        absent.retain(|holder| !known.seen_out.contains(&(pool.clone(), holder.clone())));

        let mut warnings = Vec::new();
        let spec_of_family = self.spec_of_family(known, pool, &absent, &mut warnings).await;
        for (holders, change) in
            [(&leaving & present, Change::Leave(pool)), (spec_of_family, Change::Withdraw(pool))]
        {
            for (holder, result) in self.change_all(holders, change, is_abandoned).await {
                match result {
                    Ok(()) => drop(known.seen_out.insert((pool.clone(), holder))),
                    Err(problem) => warnings.push(Warning::new(
                        STILL_IN_POOL,
                        format!("{} cannot leave the pool: {problem}", holder.id()),
                    )),
                }
            }
        }
        warnings
    }
}
