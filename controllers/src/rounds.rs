//! Counting the rounds of a periodic job by their result.

use opentelemetry::{KeyValue, metrics::Counter};

pub struct Rounds(Counter<u64>);

impl Rounds {
    /// Both series start at zero, so that an alert on a rate sees the first failure.
    pub fn new(name: &'static str, description: &'static str) -> Self {
        let counter =
            opentelemetry::global::meter("cloudgate").u64_counter(name).with_description(description).build();
        for is_ok in [true, false] {
            counter.add(0, &result(is_ok));
        }
        Self(counter)
    }

    pub fn count(&self, is_ok: bool) {
        self.0.add(1, &result(is_ok));
    }
}

fn result(is_ok: bool) -> [KeyValue; 1] {
    [KeyValue::new("result", if is_ok { "ok" } else { "failed" })]
}
