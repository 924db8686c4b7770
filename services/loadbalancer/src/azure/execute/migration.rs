//! Having Azure turn a pool of interfaces into one of addresses, which cuts no traffic.

use cloudgate_common::retry_budget::RetryBudget;
use cloudgate_runtime::Failure;

use super::{Executor, failure};
use crate::azure::plan::{
    Needs,
    pools::{self, PoolId},
};

impl Executor {
    /// Also takes the pool out of the machines' own settings, which Azure leaves to its caller.
    pub(super) async fn migrate(&self, id: &PoolId) -> Result<(), Failure> {
        // Requests for one load balancer queue up here, and all but the first find the work done.
        let mut turn = self.queues(id.balancer_id).writer.turn().await;
        let mut budget = RetryBudget::default();
        let mut is_asked = false;
        loop {
            let world = self.read_cloud(&Needs::default()).await?;
            let Some((balancer, pool)) = pools::find(&self.layout, id, &world)? else { return Ok(()) };
            if !pool.view.holds_interfaces() {
                break;
            }
            if !is_asked {
                match self.arm.migrate_pool(&balancer.shell.id, &pool.name).await {
                    Ok(()) => is_asked = true,
                    Err(error) => budget.outlast(error).await.map_err(|error| failure(&error))?,
                }
            }
            budget.wait_for(&balancer.shell.id).await?;
        }
        let released = self.interfaces.release(&id.resource(&self.layout), is_asked).await;
        turn.note_change();
        released
    }
}
