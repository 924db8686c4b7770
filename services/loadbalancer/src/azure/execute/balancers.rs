//! Reading load balancers: the cluster's own by name, and the others of their group from a list.

use std::{collections::BTreeSet, future::ready, sync::Mutex, time::Duration};

use cloudgate_azure::{Arm, ArmError, ResourceId, network::Balancer};
use cloudgate_runtime::lock;
use futures::future::{OptionFuture, try_join_all};
use tokio::time::Instant;

use super::listings::Listings;

/// How long the list is used, and how long a load balancer that did not exist is not asked for again.
/// Most clusters lack one of their two, and a burst has several rounds of reads a second.
const MAX_AGE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Known {
    all: Vec<Balancer>,
    /// Those for whose names ARM has answered 404 since `listed_at`.
    absent: BTreeSet<ResourceId>,
    listed_at: Option<Instant>,
    read_count: usize,
}

#[derive(Default)]
pub struct BalancerReader(Mutex<Known>);

impl BalancerReader {
    /// How many reads it has sent since the last call.
    pub fn take_read_count(&self) -> usize {
        std::mem::take(&mut lock(&self.0).read_count)
    }

    /// Every load balancer of `collection`. Those in `own` are never taken from the list.
    pub async fn read(
        &self,
        arm: &Arm,
        listings: &Listings,
        collection: &ResourceId,
        own: &BTreeSet<ResourceId>,
    ) -> Result<Vec<Balancer>, ArmError> {
        let began = Instant::now();
        let is_due = lock(&self.0).listed_at.is_none_or(|at| at.elapsed() >= MAX_AGE);
        let may_exist = |id: &&ResourceId| {
            is_due || !lock(&self.0).absent.contains(id) || listings.is_written_since_listed(id)
        };
        let asked = Vec::from_iter(own.iter().filter(may_exist));
        lock(&self.0).read_count += asked.len() + usize::from(is_due);
        if is_due {
            // The list forgets what was written, so the old answers must go even if this round fails.
            lock(&self.0).absent.clear();
        }
        let listing = is_due.then(|| listings.list::<Balancer>(arm, collection, ready(Vec::new())));
        let (listed, named) = tokio::join!(
            OptionFuture::from(listing),
            try_join_all(asked.iter().map(|id| arm.get::<Balancer>(id)))
        );
        let named = named?;
        let mut known = lock(&self.0);
        if let Some((listed, _)) = listed.transpose()? {
            known.all = listed;
            known.listed_at = Some(began);
        }
        for (id, found) in asked.into_iter().zip(named) {
            known.all.retain(|balancer| !balancer.shell.id.is_named(id.name()));
            match found {
                Some(balancer) => {
                    known.absent.remove(id);
                    known.all.push(balancer);
                }
                None => drop(known.absent.insert(id.clone())),
            }
        }
        Ok(known.all.clone())
    }
}
