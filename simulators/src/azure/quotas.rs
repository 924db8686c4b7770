//! ARM's token buckets, and the limits of the network, storage and compute providers.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use http::Method;
use tokio::time::Instant;

use super::{
    Simulator,
    reply::{Checked, Refusal},
};

struct Bucket {
    tokens: f64,
    refilled: Instant,
}

#[derive(Default)]
pub struct Quotas {
    buckets: HashMap<String, Bucket>,
    /// When each recent request of a kind came.
    windows: HashMap<&'static str, VecDeque<Instant>>,
    /// How many times the documented limits, if not once.
    factor: Option<u16>,
}

impl Simulator {
    /// Multiplies every rate limit. Unlike with none at all, replies still say how much is left.
    pub fn raise_rate_limits(&self, factor: u16) {
        self.cloud().quotas = Quotas { factor: Some(factor), ..Quotas::default() };
    }
}

impl Quotas {
    /// Takes a token. Returns how many are left, or the seconds until there is one.
    fn take(&mut self, name: &str, size: f64, per_second: f64) -> Result<u64, u64> {
        let [size, per_second] = [size, per_second].map(|limit| limit * f64::from(self.factor.unwrap_or(1)));
        let bucket =
            self.buckets.entry(name.into()).or_insert(Bucket { tokens: size, refilled: Instant::now() });
        bucket.tokens = f64::min(size, bucket.tokens + bucket.refilled.elapsed().as_secs_f64() * per_second);
        bucket.refilled = Instant::now();
        if bucket.tokens < 1.0 {
            return Err(((1.0 - bucket.tokens) / per_second).ceil() as u64);
        }
        bucket.tokens -= 1.0;
        Ok(bucket.tokens as u64)
    }

    /// Counts a request against each of `limits`: a name, a number of requests, and the seconds that it is for.
    /// Past one, it returns that name and the seconds to wait.
    fn count(&mut self, limits: &[(&'static str, usize, u64)]) -> Result<(), (&'static str, u64)> {
        for (name, limit, seconds) in limits {
            let limit = limit * usize::from(self.factor.unwrap_or(1));
            let recent = self.windows.entry(name).or_default();
            let window = Duration::from_secs(*seconds);
            while recent.pop_front_if(|at| at.elapsed() >= window).is_some() {}
            if let Some(oldest) = recent.front().filter(|_| recent.len() >= limit) {
                let wait = window.saturating_sub(oldest.elapsed()).as_secs() + 1;
                return Err((name, wait));
            }
        }
        limits.iter().for_each(|(name, ..)| self.windows.entry(name).or_default().push_back(Instant::now()));
        Ok(())
    }

    /// Charges a request at the front door. Returns the remaining-quota header and its value.
    pub fn charge_subscription(&mut self, method: &Method) -> Checked<(String, u64)> {
        let (name, size, per_second) = match *method {
            Method::GET => ("reads", 250.0, 25.0),
            Method::DELETE => ("deletes", 200.0, 10.0),
            _ => ("writes", 200.0, 10.0),
        };
        let left = self.take(name, size, per_second).map_err(|wait| {
            let message = format!("The subscription has used up its {name}.");
            Refusal::front_door(429, "SubscriptionRequestsThrottled", message).retry_after(Some(wait))
        })?;
        Ok((format!("x-ms-ratelimit-remaining-subscription-{name}"), left))
    }

    pub fn charge_network(&mut self, method: &Method) -> Checked {
        let limit = if method == Method::GET {
            ("network reads", 10_000, 300)
        } else {
            ("network writes", 1_000, 300)
        };
        self.count(&[limit]).map_err(|(_, wait)| Refusal::of_busy_network("ToTooManyCalls", wait))
    }

    /// Reading keys is a POST that counts as a read.
    pub fn charge_storage(&mut self, method: &Method, is_list: bool) -> Checked {
        self.count(match *method {
            Method::GET if is_list => &[("storage lists", 100, 300)],
            Method::GET | Method::POST => &[("storage reads", 800, 300)],
            _ => &[("storage writes", 10, 1), ("hourly storage writes", 1_200, 3_600)],
        })
        .map_err(|(name, wait)| {
            Refusal::new(429, "TooManyRequests", format!("Too many {name}.")).retry_after(Some(wait))
        })
    }

    /// `path` is in lower case, and starts after the subscription. Any but a machine's or a set's is free.
    pub fn charge_compute(&mut self, method: &Method, path: &[&str]) -> Checked {
        const SETS: &str = "virtualmachinescalesets";
        // A bucket's size and its refill each minute: for the one resource, and for the subscription.
        let (policy, own, shared) = match (method == Method::GET, path) {
            (true, ["providers", "microsoft.compute", _, _, "operations", _]) => {
                ("polls", Some((45, 15)), None)
            }
            (is_read, [_, _, _, "microsoft.compute", rest @ ..]) => match (is_read, rest) {
                (true, ["virtualmachines"]) => ("lists of machines", None, Some((900, 300))),
                (true, [SETS]) => ("lists of sets", None, Some((1_080, 360))),
                (true, [SETS, _, "virtualmachines", _]) => {
                    ("reads of instances", Some((36, 12)), Some((6_000, 2_000)))
                }
                (true, ["virtualmachines" | SETS, _]) => ("reads", Some((36, 12)), None),
                (false, ["virtualmachines" | SETS, ..]) => ("updates", Some((12, 4)), Some((1_500, 500))),
                _ => return Ok(()),
            },
            _ => return Ok(()),
        };
        for (scope, limit) in [(path.join("/"), own), ("the subscription".into(), shared)] {
            let Some((size, per_minute)) = limit else { continue };
            self.take(&format!("{policy} of {scope}"), f64::from(size), f64::from(per_minute) / 60.0)
                .map_err(|wait| {
                    Refusal::new(429, "OperationNotAllowed", format!("Too many {policy} for {scope}."))
                        .because("TooManyRequests")
                        .retry_after(Some(wait))
                })?;
        }
        Ok(())
    }
}
