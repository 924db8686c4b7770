//! Writing and deleting Private Link Services. Each write also changes the load balancer, so they take turns.

use cloudgate_azure::ArmError;

use super::Executor;
use crate::azure::{
    layout::BalancerId,
    plan::{Write, links::LinkStep},
};

impl Executor {
    pub(super) async fn write_link(&self, balancer_id: BalancerId, step: LinkStep) -> Result<(), ArmError> {
        let mut turn = self.queues(balancer_id).writer.turn().await;
        match step {
            LinkStep::OpenSubnet(subnet) => turn.write_once(Write::put(&subnet)).await,
            LinkStep::Put(link) => turn.write_once(Write::put(&link)).await,
            LinkStep::Delete(link) => {
                // Removing a connection changes the ETag, so the link itself goes after the next look.
                let connections = link
                    .connections()
                    .iter()
                    .map(|connection| link.id.child("privateEndpointConnections", &connection.name));
                let mut doomed: Vec<_> =
                    connections.map(|id| Write::Delete { id, etag: "*".into() }).collect();
                if doomed.is_empty() {
                    doomed.push(Write::Delete { id: link.id.clone(), etag: link.etag.unwrap_or("*".into()) });
                }
                for write in doomed {
                    turn.write_once(write).await?;
                }
                Ok(())
            }
        }
    }
}
