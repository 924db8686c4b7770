//! The first Services on a cluster's load balancers.
//!
//! Two clusters of one name can both find no load balancer, and then both set out to make it. ETags let only one
//! succeed. The other then sees rules that it has not written, and sends its controller back to check whose they are.

use std::{collections::BTreeSet, sync::Mutex};

use cloudgate_proto::PLACE_CHANGED;
use cloudgate_runtime::{Failure, lock};
use tonic::Code;

use crate::azure::{
    layout::Layout,
    names::Prefix,
    plan::{World, choice, placement::Placement},
};

const MAX_REMEMBERED: usize = 20_000;

/// Those that this process has placed while their caller expected no others. Forgetting them costs one more check.
#[derive(Default)]
pub struct Founders(Mutex<BTreeSet<Prefix>>);

impl Founders {
    /// Refuses a batch that expects no other Services, if all those on a load balancer came from somebody else.
    pub fn admit(&self, layout: &Layout, world: &World, batch: &[&Placement]) -> Result<(), Failure> {
        let mut founders = lock(&self.0);
        let arriving = batch.iter().filter(|one| one.expects_no_others && !one.desired_frontends.is_empty());
        let arriving = Vec::from_iter(arriving.map(|one| one.prefix.clone()));
        if arriving.is_empty() {
            return Ok(());
        }
        if founders.len() > MAX_REMEMBERED {
            founders.clear();
        }
        founders.extend(arriving);
        for (_, balancer) in world.own_balancers(layout)? {
            let services = choice::served_by(balancer);
            if !services.is_empty() && services.is_disjoint(&founders) {
                let message = format!(
                    "load balancer {} has got Services since it was checked, which may be another cluster's",
                    balancer.shell.id.name()
                );
                return Err(Failure::new(Code::Aborted, PLACE_CHANGED, message));
            }
        }
        Ok(())
    }
}
