//! Taking the machines of departed and excluded Nodes out of a pool.

use std::collections::BTreeSet;

use cloudgate_azure::{ResourceId, compute::MachineId};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::isolate::Standing;

use super::{Interfaces, Known, STILL_IN_POOL, refusal_key};
use crate::azure::{
    intent::members::Members,
    plan::interfaces::{Change, Holder},
};

impl Known {
    fn holders_of<'a>(&self, machines: impl IntoIterator<Item = &'a MachineId>) -> BTreeSet<Holder> {
        machines.into_iter().filter_map(|machine| Some(self.holders(machine)?.0)).collect()
    }

    /// A failed write leaves the pool's name on its target, which the pool does not list until someone repairs it.
    /// Compute reads are scarce, so an instance counts only if such a write was seen.
    fn may_be_half_in(&self, holder: &Holder, pool: &ResourceId) -> bool {
        !self.seen_out.contains(&(pool.clone(), holder.clone()))
            && (matches!(holder, Holder::Interface(_))
                || !matches!(self.refused.standing(&refusal_key(holder, pool), &()), Standing::Trusted))
    }
}

impl Interfaces {
    /// Returns a Warning for each that could not leave. `present` is what the pool lists.
    pub(super) async fn see_off(
        &self,
        known: &mut Known,
        pool: &ResourceId,
        present: &BTreeSet<Holder>,
        members: &Members,
        is_abandoned: &(dyn Fn() -> bool + Sync),
    ) -> Vec<Warning> {
        let mut leaving = known.holders_of(&members.leaving);
        if !leaving.is_empty() {
            // A deleted machine's interface may have been given to a live one.
            leaving = &leaving - &known.holders_of(members.machines.keys().chain(&members.draining));
        }
        let former = &known.holders_of(&members.former) & &leaving;
        known.seen_out.retain(|(of, holder)| of != pool || former.contains(holder));
        let half_in = former.difference(present).filter(|holder| known.may_be_half_in(holder, pool));

        let mut warnings = Vec::new();
        for (holders, change) in
            [(&leaving & present, Change::Leave(pool)), (half_in.cloned().collect(), Change::Withdraw(pool))]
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
