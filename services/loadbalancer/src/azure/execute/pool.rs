//! Group commit for a backend pool. A node that ARM refuses is left out, and holds up no other.

use std::{net::IpAddr, sync::Arc};

use cloudgate_azure::network::State;
use cloudgate_common::settle::Unsettled;
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::{
    Failure,
    batch::{Committer, Ticket},
    isolate::{Bisection, Quarantine, Standing},
};

use super::{
    NOT_IN_POOL, failure,
    nodes::NodeRegister,
    nodes_left_out,
    writer::{Attempt, Writer},
};
use crate::azure::{
    intent::{Hosts, members::Members},
    layout::Layout,
    limits::{LIMIT_REACHED, POOL_MEMBERS},
    plan::{
        Fill, World,
        assignment::PoolAssignment,
        pools::{self, PoolId},
    },
};

/// Past this many refused writes the fault is taken to be the pool's, not some node's.
const MAX_REFUSALS: usize = 32;
const MAX_WARNINGS: usize = 5;

pub struct PoolJob {
    pub members: Arc<Members>,
    pub fill: Fill,
    pub prune: bool,
}

pub struct PoolCommitter {
    layout: Arc<Layout>,
    id: PoolId,
    register: Arc<NodeRegister>,
    writer: Writer,
    quarantine: Quarantine<IpAddr>,
}

impl Committer for PoolCommitter {
    type Job = PoolJob;
    type Output = Vec<Warning>;

    const QUEUE: &'static str = "backend_pool";

    async fn commit(&mut self, batch: Vec<Ticket<PoolJob, Vec<Warning>>>) {
        let wanted = self.merged(&batch);
        let prune = batch.iter().any(|ticket| ticket.job.prune);
        let result = match self.writer.interfaces.clone() {
            Some(interfaces) => {
                let rechecks_scale_sets = batch.iter().any(|ticket| ticket.job.fill.rechecks_scale_sets);
                interfaces
                    .sync(&self.id, &wanted, prune, rechecks_scale_sets, &|| {
                        batch.iter().all(Ticket::abandoned)
                    })
                    .await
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
    pub fn new(layout: Arc<Layout>, id: PoolId, register: Arc<NodeRegister>, writer: Writer) -> Self {
        Self { layout, id, register, writer, quarantine: Quarantine::default() }
    }

    fn merged(&self, batch: &[Ticket<PoolJob, Vec<Warning>>]) -> Members {
        let mut lists: Vec<Arc<Members>> =
            batch.iter().map(|ticket| self.register.newest(&ticket.job.members)).collect();
        lists.dedup_by(|left, right| Arc::ptr_eq(left, right) || left == right);
        let mut merged = Members::default();
        lists.iter().for_each(|list| merged.include(list));
        merged
    }

    async fn write(
        &mut self,
        batch: &[Ticket<PoolJob, Vec<Warning>>],
        wanted: Members,
        prune: bool,
    ) -> Result<Vec<Warning>, Failure> {
        let members = &wanted;
        let layout = &self.layout;
        let wanted = members.pool_members(self.id.family);
        let joins = batch.iter().any(|ticket| ticket.job.fill.joins);
        // Only the Service knows the nodes of its own pool.
        let hosts =
            batch.iter().map(|ticket| &ticket.job.fill.hosts).rfind(|hosts| **hosts != Hosts::Assigned);
        let mut member_count = 0;
        let name = |address: &IpAddr| wanted.named.get(address).map_or("", String::as_str);
        let mut joining = Vec::new();
        let mut left_out = Vec::new();
        for address in wanted.named.keys().filter(|_| joins) {
            match self.quarantine.standing(name(address), address) {
                Standing::Held(failure) => left_out.push((*address, failure)),
                Standing::Trusted | Standing::Suspect => joining.push(*address),
            }
        }
        let mut parts = Bisection::new(Vec::new(), Vec::new());
        let mut refusals = 0;
        // The first write is tried even with nobody to add, since it may remove somebody.
        let mut next = Some(joining);
        while let Some(mut part) = next {
            let draft = |world: &World| {
                let Some((balancer, pool)) = pools::find(layout, &self.id, world)? else {
                    return Ok(Attempt::Nothing);
                };
                if batch.iter().all(Ticket::abandoned) {
                    return Err(Failure::cancelled());
                }
                if balancer.shell.state == State::Changing {
                    return Ok(Attempt::Wait(balancer.shell.id.clone()));
                }
                let pool_members = PoolAssignment::new(layout, world, members)?.of(
                    &self.id,
                    &pool.view,
                    hosts.unwrap_or(&Hosts::Assigned),
                );
                member_count = pool_members.named.len();
                let missing = pools::missing(layout, &pool.view, &pool_members, prune);
                part.retain(|address| missing.binary_search(address).is_ok());
                let edited = pools::edited(layout, pool, &pool_members, &part, prune)?;
                // The members of a failed pool may never have taken effect.
                let rewrite = || (pool.view.state == State::Failed).then(|| pool.to_value().ok()).flatten();
                let Some(json) = edited.or_else(rewrite) else { return Ok(Attempt::Nothing) };
                let callers = batch.iter().filter(|ticket| !ticket.abandoned()).map(Ticket::caller);
                Ok(Attempt::Write(pools::write(balancer, pool, &json), callers.collect()))
            };
            match self.writer.turn().await.settle(draft).await {
                Ok(()) => part.iter().for_each(|address| self.quarantine.release(name(address))),
                Err(Unsettled::Arm(error))
                    if error.caused_by_content && !part.is_empty() && refusals < MAX_REFUSALS =>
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
        if let Some((_, failure)) = left_out.first().filter(|_| left_out.len() >= member_count) {
            return Err(failure.clone());
        }
        let warning = |(address, failure): &(IpAddr, Failure)| {
            Warning::new(
                NOT_IN_POOL,
                format!("node {} ({address}) gets no traffic: {failure}", name(address)),
            )
        };
        let fits = layout.settings.limits.check(
            &self.id.resource(layout),
            || [(POOL_MEMBERS, 0)],
            [(POOL_MEMBERS, member_count)],
        );
        let overflow = fits.err().map(|failure| nodes_left_out(LIMIT_REACHED, &failure));
        Ok(left_out.iter().take(MAX_WARNINGS).map(warning).chain(overflow).collect())
    }
}
