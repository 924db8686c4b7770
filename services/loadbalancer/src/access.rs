//! Who could reach a Service when it was last served as it asked.
//!
//! The spec of a refused Service no longer says that, and a rule that was edited by hand does not either. So the
//! controller keeps it in the Service's status, and sends it back with each request.

use std::collections::BTreeSet;

use cloudgate_proto::common::v1::Warning;
use ipnet::IpNet;

/// The most that Kubernetes takes as the message of a condition.
const MAX_LENGTH: usize = 32_768;
pub const DRIFTED: &str = "LoadBalancerDrifted";

#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub ports: BTreeSet<u16>,
    pub sources: BTreeSet<IpNet>,
}

impl Access {
    /// Such as `Ports 80,443 are open to 192.0.2.0/24`. This is stored, so the form never changes.
    /// It is empty if a condition could not hold it.
    pub fn to_text(&self) -> String {
        let ports = Vec::from_iter(self.ports.iter().map(u16::to_string)).join(",");
        let sources = Vec::from_iter(self.sources.iter().map(IpNet::to_string)).join(",");
        let text = format!("Ports {ports} are open to {sources}");
        if text.len() <= MAX_LENGTH { text } else { String::new() }
    }

    /// `None` for anything but a whole record, since a part of one would close too much.
    pub fn read(text: &str) -> Option<Self> {
        if text.len() > MAX_LENGTH {
            return None;
        }
        let (ports, sources) = text.strip_prefix("Ports ")?.split_once(" are open to ")?;
        Some(Self {
            ports: ports.split(',').map(|port| port.parse().ok()).collect::<Option<_>>()?,
            sources: sources.split(',').map(|range| range.parse().ok()).collect::<Option<_>>()?,
        })
    }

    /// Whether these are its sources, and it has some.
    pub fn has_just<'a>(&self, ranges: impl Iterator<Item = &'a str>) -> bool {
        let ranges: Option<BTreeSet<IpNet>> = ranges.map(|range| range.parse().ok()).collect();
        !self.sources.is_empty() && ranges.is_some_and(|ranges| ranges == self.sources)
    }

    /// Whether a rule with the ranges `held` lets in clients that neither this record nor the spec allows.
    /// `asked` is empty if the spec's ranges are unclear. A rule without ranges lets everybody in.
    pub fn is_exceeded_by<'a>(&self, held: impl Iterator<Item = &'a str>, asked: &BTreeSet<IpNet>) -> bool {
        let allowed = || self.sources.iter().chain(asked);
        if allowed().any(|range| range.prefix_len() == 0) {
            return false;
        }
        let is_allowed = |text: &str| {
            let range = text.parse::<IpNet>().or_else(|_| text.parse::<std::net::IpAddr>().map(IpNet::from));
            range.is_ok_and(|range| allowed().any(|wider| wider.contains(&range)))
        };
        let mut held = held.peekable();
        held.peek().is_none() || !held.all(is_allowed)
    }
}

/// For a repair that was made although the Service is refused.
pub fn repaired(what: &str) -> Warning {
    Warning::new(
        DRIFTED,
        format!("{what} was edited by hand, and gets back what the Service was last served with"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(texts: &[&str]) -> BTreeSet<IpNet> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    #[test]
    fn the_stored_text_never_changes_and_only_a_whole_one_is_read() {
        let text = "Ports 80,443 are open to 192.0.2.0/24,2001:db8::/32";
        let access = Access { ports: [80, 443].into(), sources: ranges(&["192.0.2.0/24", "2001:db8::/32"]) };
        assert_eq!(access.to_text(), text);
        assert_eq!(Access::read(text), Some(access));
        for broken in [
            "",
            "Ports 80 are open to ",
            "Ports  are open to 10.0.0.0/8",
            "Ports 80 are open to 10.0.0.0/8,x",
        ] {
            assert_eq!(Access::read(broken), None, "{broken}");
        }
    }

    #[test]
    fn only_clients_that_neither_the_record_nor_the_spec_allows_are_too_many() {
        let served = Access { ports: [80].into(), sources: ranges(&["192.0.2.0/24"]) };
        for (held, asked, expected) in [
            (&["192.0.2.0/25", "192.0.2.200"][..], &[][..], false),
            (&["192.0.2.0/24", "198.51.100.0/24"], &[], true),
            (&["198.51.100.0/24"], &["198.51.100.0/24"], false),
            (&[], &["198.51.100.0/24"], true),
            (&[], &["0.0.0.0/0"], false),
        ] {
            assert_eq!(
                served.is_exceeded_by(held.iter().copied(), &ranges(asked)),
                expected,
                "{held:?} {asked:?}"
            );
        }
    }
}
