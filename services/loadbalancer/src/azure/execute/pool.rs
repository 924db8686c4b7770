//! Group commit for a backend pool. A node that ARM refuses is left out, and holds up no other.

use std::{net::IpAddr, sync::Arc};

use cloudgate_azure::network::State;
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::{
    Failure,
    batch::{Committer, Ticket},
    isolate::{Bisection, Quarantine, Standing},
};

use super::{
    failure,
    nodes::NodeRegister,
    writer::{Attempt, WriteError, Writer},
};
use crate::azure::{
    intent::members::Members,
    layout::{Kind, Layout},
    plan::{World, pools},
};

/// Past this many refused writes the fault is taken to be the pool's, not some node's.
const MOST_REFUSALS: usize = 32;
const MOST_WARNINGS: usize = 5;

pub struct PoolJob {
    pub members: Arc<Members>,
    pub prune: bool,
}

pub struct PoolCommitter {
    layout: Arc<Layout>,
    kind: Kind,
    register: Arc<NodeRegister>,
    writer: Writer,
    quarantine: Quarantine<IpAddr>,
}

impl Committer for PoolCommitter {
    type Job = PoolJob;
    type Output = Vec<Warning>;

    const QUEUE: &'static str = "backend_pool";

    async fn commit(&mut self, batch: Vec<Ticket<PoolJob, Vec<Warning>>>) {
        let (wanted, prune) = (self.merged(&batch), batch.iter().any(|ticket| ticket.job.prune));
        let result = match self.writer.interfaces.clone() {
            Some(interfaces) => {
                interfaces.sync(self.kind, &wanted, prune, &|| batch.iter().all(Ticket::abandoned)).await
            }
            None => self.write(&batch, wanted, prune).await,
        };
        batch.into_iter().for_each(|ticket| ticket.answer(result.clone()));
    }

    /// Every Service sends the same nodes, so the first of a burst does the work of all.
    fn crowd(&self) -> usize {
        1
    }
}

impl PoolCommitter {
    pub fn new(layout: Arc<Layout>, kind: Kind, register: Arc<NodeRegister>, writer: Writer) -> Self {
        Self { layout, kind, register, writer, quarantine: Quarantine::default() }
    }

    fn merged(&self, batch: &[Ticket<PoolJob, Vec<Warning>>]) -> Members {
        let mut lists: Vec<Arc<Members>> =
            batch.iter().map(|ticket| self.register.newest(&ticket.job.members)).collect();
        lists.dedup_by(|left, right| Arc::ptr_eq(left, right) || left == right);
        let mut merged = Members::default();
        for list in lists {
            merged.named.extend(list.named.clone());
            merged.without_address.extend(list.without_address.clone());
            merged.machines.extend(list.machines.clone());
            merged.leaving.extend(list.leaving.clone());
            merged.unidentified.extend(list.unidentified.clone());
        }
        merged.leaving.retain(|machine| !merged.machines.contains_key(machine));
        merged
    }

    async fn write(
        &mut self,
        batch: &[Ticket<PoolJob, Vec<Warning>>],
        wanted: Members,
        prune: bool,
    ) -> Result<Vec<Warning>, Failure> {
        let name = |address: &IpAddr| wanted.named.get(address).map_or("", String::as_str);
        let (mut joining, mut left_out) = (Vec::new(), Vec::new());
        for address in wanted.named.keys() {
            match self.quarantine.standing(name(address), address) {
                Standing::Held(failure) => left_out.push((*address, failure)),
                Standing::Trusted | Standing::Suspect => joining.push(*address),
            }
        }
        let (mut parts, mut refusals) = (Bisection::new(Vec::new(), Vec::new()), 0);
        // The first write is tried even with nobody to add, since it may remove somebody.
        let mut next = Some(joining);
        while let Some(mut part) = next {
            let draft = |world: &World| {
                let Some((balancer, pool)) = pools::find(&self.layout, self.kind, world)? else {
                    return Ok(Attempt::Nothing);
                };
                if batch.iter().all(Ticket::abandoned) {
                    return Err(Failure::cancelled());
                }
                if balancer.shell.state == State::Changing {
                    return Ok(Attempt::Wait(balancer.shell.id.clone()));
                }
                let missing = pools::missing(&pool.view, &wanted, prune);
                part.retain(|address| missing.binary_search(address).is_ok());
                let edited = pools::edited(&self.layout, pool, &wanted, &part, prune)?;
                // The members of a failed pool may never have taken effect.
                let rewrite = || (pool.view.state == State::Failed).then(|| pool.to_value().ok()).flatten();
                Ok(edited
                    .or_else(rewrite)
                    .map_or(Attempt::Nothing, |json| Attempt::Write(pools::write(balancer, pool, &json))))
            };
            match self.writer.turn().await.settle(draft).await {
                Ok(()) => part.iter().for_each(|address| self.quarantine.release(name(address))),
                Err(WriteError::Arm(error))
                    if error.caused_by_content && !part.is_empty() && refusals < MOST_REFUSALS =>
                {
                    refusals += 1;
                    let words: Vec<&str> = error
                        .message
                        .split_whitespace()
                        .map(|word| word.trim_matches(['.', ',', '\'']))
                        .collect();
                    if let Some(address) =
                        parts.refused(part, |address| words.contains(&address.to_string().as_str()))
                    {
                        left_out
                            .push((address, self.quarantine.hold(name(&address), address, failure(&error))));
                    }
                }
                Err(error) => return Err(error.into()),
            }
            next = parts.next_part();
        }
        if let Some((_, failure)) = left_out.first().filter(|_| left_out.len() == wanted.named.len()) {
            return Err(failure.clone());
        }
        let warning = |(address, failure): &(IpAddr, Failure)| {
            Warning::new(
                "NodeNotInPool",
                format!("node {} ({address}) gets no traffic: {failure}", name(address)),
            )
        };
        Ok(left_out.iter().take(MOST_WARNINGS).map(warning).collect())
    }
}
