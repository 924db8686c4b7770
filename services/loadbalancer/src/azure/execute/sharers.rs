//! Group commit for the tag that lists the Services on a shared public IP.

use std::sync::Arc;

use cloudgate_azure::{
    Arm, ResourceId,
    network::{PublicAddress, State},
};
use cloudgate_common::{retry_budget::RetryBudget, withdraw::on_behalf_of};
use cloudgate_runtime::{
    CancellationToken, Failure,
    batch::{Batcher, Committer, Ticket},
    lock,
};

use super::{Executor, Gauge, failure};
use crate::azure::{
    layout::Layout,
    plan::addresses::{self, Share},
};

pub struct Sharers {
    layout: Arc<Layout>,
    arm: Arm,
    address: ResourceId,
    requests: Gauge,
}

impl Committer for Sharers {
    type Job = Share;
    type Output = ();

    const QUEUE: &'static str = "public_ip";

    async fn commit(&mut self, batch: Vec<Ticket<Share, ()>>) {
        let result = self.write(&batch).await;
        batch.into_iter().for_each(|ticket| ticket.answer(result.clone()));
    }

    fn crowd(&self) -> usize {
        self.requests.get()
    }
}

impl Sharers {
    async fn write(&self, batch: &[Ticket<Share, ()>]) -> Result<(), Failure> {
        let mut budget = RetryBudget::default();
        loop {
            let address =
                self.arm.get::<PublicAddress>(&self.address).await.map_err(|error| failure(&error))?;
            let Some(address) = address else { return Ok(()) };
            let wanted = batch.iter().filter(|ticket| !ticket.abandoned());
            let (shares, callers): (Vec<_>, Vec<_>) =
                wanted.map(|ticket| (&ticket.job, ticket.caller())).unzip();
            let Some(shared) = addresses::shared(&self.layout, &address, &shares)? else { return Ok(()) };
            if address.state() == State::Changing {
                budget.wait_for(&self.address).await?;
                continue;
            }
            tracing::info!(resource = self.address.name(), "writing");
            let write = self.arm.put(&self.address, shared.json().into(), address.etag.as_deref().into());
            let Err(error) = async { on_behalf_of(callers, write).await?.wait().await }.await else {
                return Ok(());
            };
            budget.outlast(error).await.map_err(|error| failure(&error))?;
        }
    }
}

impl Executor {
    pub(super) async fn share(&self, share: Share, cancel: &CancellationToken) -> Result<(), Failure> {
        let queue = {
            let mut queues = lock(&self.sharers);
            queues.retain(|_, queue| Arc::strong_count(queue) > 1);
            let sharers = || Sharers {
                layout: self.layout.clone(),
                arm: self.arm.clone(),
                address: share.address.clone(),
                requests: self.requests.clone(),
            };
            queues.entry(share.address.clone()).or_insert_with(|| Batcher::new(sharers()).into()).clone()
        };
        queue.submit(share, cancel).await
    }
}
