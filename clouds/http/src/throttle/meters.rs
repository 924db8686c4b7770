//! The throttle's metrics. `kind` is a quota's name, such as "writes".

use opentelemetry::{
    KeyValue, global,
    metrics::{Counter, Gauge, UpDownCounter},
};

pub struct Meters {
    throttled: Counter<u64>,
    remaining: Gauge<f64>,
    queued: UpDownCounter<i64>,
}

/// Counts a request as queued until it is dropped.
pub struct Queued<'a>(&'a UpDownCounter<i64>, [KeyValue; 1]);

impl Meters {
    pub fn new() -> Self {
        let meter = global::meter("cloudgate");
        let throttled = meter.u64_counter("cloudgate.cloud.throttled");
        let remaining = meter.f64_gauge("cloudgate.cloud.quota_remaining");
        let queued = meter.i64_up_down_counter("cloudgate.cloud.queued");
        Self {
            throttled: throttled.with_description("Requests that the cloud throttled").build(),
            remaining: remaining.with_description("Requests left, as the cloud's last reply said").build(),
            queued: queued.with_description("Requests that wait for quota or a connection").build(),
        }
    }

    pub fn throttled(&self, by: &str, kind: &'static str, requests: u64) {
        self.throttled.add(requests, &[KeyValue::new("by", by.to_owned()), KeyValue::new("kind", kind)]);
    }

    pub fn remaining(&self, kind: &'static str, requests: f64) {
        self.remaining.record(requests, &[KeyValue::new("kind", kind)]);
    }

    pub fn queue(&self, kind: &'static str) -> Queued<'_> {
        let labels = [KeyValue::new("kind", kind)];
        self.queued.add(1, &labels);
        Queued(&self.queued, labels)
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.add(-1, &self.1);
    }
}
