//! When a Service with `externalTrafficPolicy: Local` gets a monitor that it has not asked for.
//!
//! The monitor asks the health check node port. If the nodes' security groups close that, every member fails
//! and all traffic stops. A default must not do that to a Service that is served.

use super::{
    PlanInput,
    owned::{OwnedResources, is_published, members_of},
    ownership,
    world::Planned,
};
use crate::openstack::model::Monitor;

impl PlanInput<'_> {
    pub(super) fn withholds_default_monitor(&self) -> Planned<bool> {
        let Self { intent, owned, .. } = self;
        if !intent.has_default_monitor || self.is_monitored_on(owned)? || self.opens_health_port()? {
            return Ok(false);
        }
        if intent.published.is_empty() {
            return self.inherits_unmonitored_pool();
        }
        if is_published(intent, &owned.balancer, self.world)? {
            return Ok(true);
        }
        // A Service that moves to another load balancer takes its monitor along.
        match ownership::find_other(intent, &owned.balancer.id, self.request_nodes, self.world)? {
            Some(former) => Ok(!self.is_monitored_on(&former)?),
            None => Ok(true),
        }
    }

    fn opens_health_port(&self) -> Planned<bool> {
        Ok(self.intent.config.manage_security_groups && self.nodes_without_port()?.is_empty())
    }

    /// Whether the Service's traffic there already depends on such a monitor.
    fn is_monitored_on(&self, owned: &OwnedResources) -> Planned<bool> {
        let asks_http = self.intent.ports.iter().any(|port| port.monitor_port.is_some());
        let mut pools = Vec::from_iter(owned.our_pools());
        // In a swap of ports, its pools are without a listener for a while.
        if pools.is_empty() {
            pools.extend(owned.spare_pools());
        }
        for pool in pools {
            let monitor = self.world.get::<Monitor>(&pool.healthmonitor_id)?;
            if monitor.is_some_and(|monitor| !asks_http || monitor.r#type == "HTTP") {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A Service that is restored has no status, and is served all the same. The pool of a new Service may
    /// still lack its monitor too, but its members have their monitor port from the start.
    fn inherits_unmonitored_pool(&self) -> Planned<bool> {
        let Self { intent, owned, .. } = self;
        let monitored = intent.ports.iter().filter(|port| port.monitor_port.is_some());
        let pools = monitored.filter_map(|port| owned.pool_of(owned.listener_on(port)?));
        Ok(members_of(pools, self.world)?.iter().any(|member| member.monitor_port.is_none()))
    }
}
