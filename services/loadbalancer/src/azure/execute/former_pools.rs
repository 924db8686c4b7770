//! Removing the pools that a former cluster name has left.

use cloudgate_azure::network::Balancer;
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::{CancellationToken, Failure};

use super::Executor;
use crate::azure::{layout::BalancerId, plan::placement::Placement};

impl Executor {
    /// No Service depends on these pools, so a failure is only a warning. The next drift check tries again.
    pub(super) async fn remove_pools(
        &self,
        balancer_id: BalancerId,
        pools: &[String],
        placement: Placement,
        cancel: &CancellationToken,
    ) -> Option<Warning> {
        let balancer = self.layout.balancer(balancer_id);
        let removing = async {
            // ARM keeps a pool that a machine or a scale set still names.
            if self.layout.settings.pools_hold_interfaces {
                for pool in pools {
                    self.interfaces.empty(&balancer.child(Balancer::POOLS, pool), cancel).await?;
                }
            }
            self.queues(balancer_id).balancer.submit(placement, cancel).await
        };
        let failure: Failure = removing.await.err()?;
        let message = format!(
            "cannot remove what the cluster's former name has left on load balancer {}: {failure}",
            balancer.name()
        );
        Some(Warning::new("FormerPoolKept", message))
    }
}
