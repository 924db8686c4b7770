//! The gauge of how close each of Azure's limits is.

use std::sync::{Arc, Mutex, Weak};

use cloudgate_azure::ResourceId;
use cloudgate_runtime::lock;
use opentelemetry::{KeyValue, global, metrics::Gauge};

use crate::azure::{
    layout::Layout,
    limits::{self, LINKS, POOL_MEMBERS, Usage},
    plan::{World, links, placement},
};

pub struct UsageGauge {
    gauge: Gauge<f64>,
    /// Many requests share one world.
    measured: Mutex<Weak<World>>,
}

impl UsageGauge {
    pub fn new() -> Self {
        let meter = global::meter("cloudgate");
        let gauge = meter.f64_gauge("cloudgate.limit.usage_ratio");
        let gauge =
            gauge.with_description("How much of one of the cloud's limits a resource uses, from 0 to 1");
        Self { gauge: gauge.build(), measured: Mutex::default() }
    }

    pub fn measure(&self, layout: &Layout, world: &Arc<World>) {
        if std::mem::replace(&mut *lock(&self.measured), Arc::downgrade(world)).ptr_eq(&Arc::downgrade(world))
        {
            return;
        }
        let record = |resource: &ResourceId, (limit, used): Usage| {
            let labels =
                [KeyValue::new("limit", limit.name), KeyValue::new("resource", resource.name().to_owned())];
            self.gauge.record(used as f64 / layout.settings.limits.of(limit) as f64, &labels);
        };
        for balancer_id in layout.balancer_ids() {
            let id = layout.balancer(balancer_id);
            let twin = world.balancer(layout.balancer(balancer_id.twin()));
            let (Ok(balancer), Ok(twin)) = (placement::base(layout, balancer_id, world), twin) else {
                continue;
            };
            limits::of_balancer(layout, &balancer, twin, 0).into_iter().for_each(|usage| record(id, usage));
            record(id, (POOL_MEMBERS, balancer.pools.iter().map(|pool| pool.view.size()).max().unwrap_or(0)));
            if world.link_lists().any(|(_, listed)| listed.is_ok()) {
                record(id, (LINKS, links::on(world, id).count()));
            }
        }
        for usage in world.security.iter().flat_map(limits::of_security_group) {
            record(&layout.settings.security_group, usage);
        }
    }
}
