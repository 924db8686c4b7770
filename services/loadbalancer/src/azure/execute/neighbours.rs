//! Looking for other clusters, before an unknown address is taken out of a security rule. As a rule there is no
//! such address, and nothing is read.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use cloudgate_azure::{
    ErrorClass, ResourceId,
    network::{Balancer, FromArm},
};
use cloudgate_runtime::Failure;

use super::{Executor, failure, listings::Listed};
use crate::azure::{
    intent::{Footprint, members::Members},
    plan::{Neighbours, World, deleted_nodes, orphans::Orphans},
};

/// A list that has nothing of this cluster's may lack other clusters' too, whose ports would then be closed.
fn check_holds_any<'a, T: Listed>(
    listed: Option<&[T]>,
    ours: impl Iterator<Item = &'a ResourceId>,
) -> Result<(), Failure> {
    let ours = BTreeSet::from_iter(ours);
    if ours.is_empty() || listed.is_none_or(|listed| listed.iter().any(|item| ours.contains(item.id()))) {
        return Ok(());
    }
    let message = "ARM's list for the subscription lacks resources that exist, so it cannot show whether another \
                   cluster has this security group too";
    Err(Failure::new(tonic::Code::Unavailable, "CloudUnavailable", message))
}

impl Executor {
    /// Adds the subscription's load balancers to `world`, if a rule for the node ports of `service`, or else of
    /// any Service, names an address that the cluster does not know.
    pub(super) async fn with_neighbours(
        &self,
        world: Arc<World>,
        members: Option<&Members>,
        service: Option<&Footprint>,
    ) -> Result<Arc<World>, Failure> {
        let mut ports = deleted_nodes::node_ports(&self.layout, &world, service.map(|own| &own.prefix))?;
        ports.extend(service.iter().flat_map(|own| &own.node_ports));
        if deleted_nodes::strangers(&self.layout, &world, members, &ports)?.is_empty() {
            return Ok(world);
        }
        let balancers = self.balancers_everywhere(&world).await?;
        let neighbours = Neighbours {
            are_hidden: balancers.is_none(),
            balancers: balancers.unwrap_or_default(),
            addresses: Vec::new(),
        };
        Ok(Arc::new(World { neighbours, ..World::clone(&world) }))
    }

    /// Adds its load balancers and public IPs, if some destination of a security rule looks like an orphan.
    pub(super) async fn with_neighbours_of_orphans(
        &self,
        world: Arc<World>,
        live: &[Footprint],
        nodes: &BTreeSet<IpAddr>,
    ) -> Result<Arc<World>, Failure> {
        if !Orphans::find(&self.layout, live, nodes, &world)?.has_destinations() {
            return Ok(world);
        }
        let balancers = self.balancers_everywhere(&world).await?.unwrap_or_default();
        let addresses = self.list_everywhere("publicIPAddresses").await?;
        let ours = world.addresses.values().flatten().flatten().map(|public| &public.id);
        check_holds_any(addresses.as_deref(), ours)?;
        let addresses = addresses.unwrap_or_default();
        let neighbours = Neighbours { balancers, addresses, are_hidden: false };
        Ok(Arc::new(World { neighbours, ..World::clone(&world) }))
    }

    async fn balancers_everywhere(&self, world: &World) -> Result<Option<Vec<Balancer>>, Failure> {
        let listed = self.list_everywhere("loadBalancers").await?;
        check_holds_any(
            listed.as_deref(),
            world.own_balancers(&self.layout)?.map(|(_, balancer)| &balancer.shell.id),
        )?;
        Ok(listed)
    }

    /// `None` if asking again would not help, as without the right to. That must hold up nothing else.
    async fn list_everywhere<T: FromArm>(&self, kind: &str) -> Result<Option<Vec<T>>, Failure> {
        let all = ResourceId::network_in_any_group(&self.layout.settings.network.subscription, kind);
        match self.arm.list(&all).await {
            Ok(listed) => Ok(Some(listed)),
            Err(error) if matches!(error.class, ErrorClass::Transient | ErrorClass::Throttled) => {
                Err(failure(&error))
            }
            Err(error) => {
                tracing::warn!(%error, "cannot look for other clusters that have this security group");
                Ok(None)
            }
        }
    }
}
