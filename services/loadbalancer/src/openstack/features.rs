//! What this Octavia and its provider can do.

use serde_json::Value;

#[derive(Clone, Copy, Debug)]
pub struct Features {
    pub is_ovn: bool,
    pub tags: bool,
    pub timeouts: bool,
    pub flavors: bool,
    pub source_ranges: bool,
    pub zones: bool,
    pub http_monitors_on_udp: bool,
}

impl Features {
    /// `document` is what the endpoint itself answers. `None` if it lists no version 2.
    pub fn read(document: &Value, provider: &str) -> Option<Self> {
        let minor = |version: &Value| version["id"].as_str()?.strip_prefix("v2.")?.parse::<u32>().ok();
        let minor = document["versions"].as_array()?.iter().filter_map(minor).max()?;
        let is_ovn = provider == "ovn";
        let since = |first| minor >= first && !is_ovn;
        Some(Self {
            is_ovn,
            tags: minor >= 5,
            timeouts: since(1),
            flavors: since(6),
            source_ranges: since(12),
            zones: since(14),
            http_monitors_on_udp: since(16),
        })
    }
}
