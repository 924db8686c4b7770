//! ARM's token buckets, and the network provider's five-minute windows.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use http::Method;
use tokio::time::Instant;

use super::reply::{Checked, Refusal};

const WINDOW: Duration = Duration::from_secs(300);

struct Bucket {
    tokens: f64,
    refilled: Instant,
}

#[derive(Default)]
pub struct Quotas {
    buckets: HashMap<&'static str, Bucket>,
    network_reads: VecDeque<Instant>,
    network_writes: VecDeque<Instant>,
}

impl Quotas {
    /// Charges a request at the front door. Returns the remaining-quota header and its value.
    pub fn charge_subscription(&mut self, method: &Method) -> Checked<(String, u64)> {
        let (name, size, per_second) = match *method {
            Method::GET => ("reads", 250.0, 25.0),
            Method::DELETE => ("deletes", 200.0, 10.0),
            _ => ("writes", 200.0, 10.0),
        };
        let bucket = self.buckets.entry(name).or_insert(Bucket { tokens: size, refilled: Instant::now() });
        bucket.tokens = f64::min(size, bucket.tokens + bucket.refilled.elapsed().as_secs_f64() * per_second);
        bucket.refilled = Instant::now();
        if bucket.tokens < 1.0 {
            let message = format!("The subscription has used up its {name}.");
            return Err(
                Refusal::front_door(429, "SubscriptionRequestsThrottled", message).retry_after(Some(1))
            );
        }
        bucket.tokens -= 1.0;
        Ok((format!("x-ms-ratelimit-remaining-subscription-{name}"), bucket.tokens as u64))
    }

    pub fn charge_network(&mut self, method: &Method) -> Checked {
        let (recent, limit) = if method == Method::GET {
            (&mut self.network_reads, 10_000)
        } else {
            (&mut self.network_writes, 1_000)
        };
        while recent.pop_front_if(|at| at.elapsed() >= WINDOW).is_some() {}
        if let Some(oldest) = recent.front().filter(|_| recent.len() >= limit) {
            let wait = WINDOW.saturating_sub(oldest.elapsed()).as_secs() + 1;
            return Err(Refusal::new(
                429,
                "TooManyRequests",
                format!("More than {limit} requests in five minutes."),
            )
            .retry_after(Some(wait)));
        }
        recent.push_back(Instant::now());
        Ok(())
    }
}
