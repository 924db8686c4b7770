//! What the config and stock's flags say about load balancers.

use cloudgate_gce::{Config, Location};
use ipnet::Ipv4Net;

pub const PROBES: [&str; 4] = ["130.211.0.0/22", "35.191.0.0/16", "209.85.152.0/22", "209.85.204.0/22"];
const PROXIES: [&str; 2] = ["130.211.0.0/22", "35.191.0.0/16"];

/// Stock's flags.
#[derive(Clone, Default)]
pub struct Flags {
    /// Leave new external Services to GKE's other controller.
    pub leaves_external: bool,
    /// Name the target pool or backend service in an annotation.
    pub annotates: bool,
    /// Deny whatever else is sent to an external address.
    pub denies: bool,
    /// Where health checks come from, and HTTP(S) load balancers. Empty for Google's ranges.
    pub probe_ranges: Vec<Ipv4Net>,
    pub proxy_ranges: Vec<Ipv4Net>,
}

pub struct Settings {
    pub location: Location,
    pub config: Config,
    pub flags: Flags,
}

fn ranges(given: &[Ipv4Net], default: &[&str]) -> Vec<String> {
    match given {
        [] => default.iter().map(ToString::to_string).collect(),
        given => given.iter().map(|range| range.trunc().to_string()).collect(),
    }
}

impl Settings {
    pub fn probe_ranges(&self) -> Vec<String> {
        ranges(&self.flags.probe_ranges, &PROBES)
    }

    pub fn proxy_ranges(&self) -> Vec<String> {
        ranges(&self.flags.proxy_ranges, &PROXIES)
    }
}
