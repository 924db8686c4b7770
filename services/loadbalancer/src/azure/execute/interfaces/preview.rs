//! Which machines a sync would write.

use std::collections::BTreeSet;

use cloudgate_azure::{ResourceId, compute::MachineId, network::Pool};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;

use super::{Interfaces, MOST_WARNINGS, NOT_IN_POOL};
use crate::azure::{
    intent::members::Members,
    plan::interfaces::{Change, Holder, Moves},
};

/// Only a read of its own shows that a machine cannot join. Beyond this many, it is taken to be able to.
const MOST_READS: usize = 8;

impl Interfaces {
    /// Also warns of machines that a sync would skip, which are no difference that it could mend.
    pub async fn preview(
        &self,
        id: &ResourceId,
        pool: &Pool,
        members: &Members,
        warnings: &mut Vec<Warning>,
    ) -> Result<Moves, Failure> {
        let (mut known, present) = (self.known.lock().await, BTreeSet::from_iter(Holder::all_in(pool)));
        let mut machines = members.machines.keys().chain(&members.leaving);
        if machines.any(|machine| matches!(machine, MachineId::Single(id) if !known.singles.contains_key(id)))
        {
            known.singles.extend(self.read_singles().await?);
        }
        let (mut moves, mut reads, mut problems) = (Moves::default(), 0..MOST_READS, Vec::new());
        for (machine, node) in &members.machines {
            let Some((holder, _)) = known.holders(machine).filter(|(holder, _)| !present.contains(holder))
            else {
                continue;
            };
            let problem = match known.left_out.get(&(id.clone(), holder.clone())) {
                None if reads.next().is_some() => self.draft(&holder, Change::Join(id)).await.err(),
                known => known.cloned(),
            };
            match problem.filter(|problem| problem.detail().reason == NOT_IN_POOL) {
                Some(problem) => problems
                    .push(Warning::new(NOT_IN_POOL, format!("node {node} cannot join the pool: {problem}"))),
                None => moves.joining += 1,
            }
        }
        let models = members.machines.keys().filter_map(|machine| known.holders(machine)?.1);
        for model in BTreeSet::from_iter(models) {
            if !known.joined_models.contains(&(id.clone(), model.clone())) {
                moves.models +=
                    usize::from(matches!(self.draft(&model, Change::Join(id)).await, Ok(Some(_))));
            }
        }
        warnings.extend(problems.into_iter().take(MOST_WARNINGS));
        let leaving = members.leaving.iter().filter_map(|machine| known.holders(machine));
        moves.leaving = leaving.filter(|(holder, _)| present.contains(holder)).count();
        Ok(moves)
    }
}
