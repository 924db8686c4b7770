//! Which machines a sync would write.

use std::collections::BTreeSet;

use cloudgate_azure::{ResourceId, compute::MachineId, network::Pool};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;

use super::{Interfaces, MAX_WARNINGS, NOT_IN_POOL, failure};
use crate::azure::{
    intent::members::Members,
    plan::interfaces::{Change, Holder, Moves},
};

/// Only a read of its own shows whether a machine can join, and that changes when it is started or repaired.
/// So previews read this many in turn. One that has never been read is taken to be able to.
const MAX_READS: usize = 8;

impl Interfaces {
    /// Also warns of machines that a sync would skip, which are no difference that it could mend.
    pub async fn preview(
        &self,
        id: &ResourceId,
        pool: &Pool,
        members: &Members,
        warnings: &mut Vec<Warning>,
    ) -> Result<Moves, Failure> {
        let mut known = self.known.lock().await;
        let present = BTreeSet::from_iter(Holder::all_in(pool));
        let mut machines = members.machines.keys().chain(&members.leaving);
        if machines.any(|machine| matches!(machine, MachineId::Single(id) if !known.singles.contains_key(id)))
        {
            known.singles.extend(self.read_singles().await?);
        }
        let absent = members.machines.iter().filter_map(|(machine, node)| {
            let (holder, _) = known.holders(machine).filter(|(holder, _)| !present.contains(holder))?;
            Some(((id.clone(), holder), node))
        });
        let absent = Vec::from_iter(absent);
        let mut by_last_read = Vec::from_iter(absent.iter().map(|(key, _)| key));
        by_last_read.sort_by_key(|key| known.left_out.get(key).map(|(at, _)| *at));
        for key @ (_, holder) in by_last_read.into_iter().take(MAX_READS) {
            match self.draft(holder, Change::Join(id)).await.err() {
                // A failed read says nothing about the machine.
                Some(problem) if problem.detail().reason != NOT_IN_POOL => {}
                problem => known.note_read(key.clone(), problem.as_ref()),
            }
        }
        let mut moves = Moves::default();
        let mut problems = Vec::new();
        for (key, node) in &absent {
            match known.left_out.get(key) {
                Some((_, problem)) => problems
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
        warnings.extend(problems.into_iter().take(MAX_WARNINGS));
        let leaving = self.leavers(&mut known, members, &present).await.map_err(|error| failure(&error))?;
        moves.leaving = leaving.intersection(&present).count();
        Ok(moves)
    }
}
