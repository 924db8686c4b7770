//! The API hands a value back in another form than it was given in. Here each has one form.

use cloudgate_gce::Location;
use ipnet::IpNet;
use serde_json::Value;

/// Port ranges as a firewall rule takes them, with neighbours merged.
pub fn runs(ranges: impl IntoIterator<Item = (u16, u16)>) -> Vec<String> {
    let mut sorted = Vec::from_iter(ranges);
    let mut merged = Vec::<(u16, u16)>::new();
    sorted.sort_unstable();
    for (first, last) in sorted {
        match merged.last_mut().filter(|(_, end)| first <= end.saturating_add(1)) {
            Some((_, end)) => *end = last.max(*end),
            None => merged.push((first, last)),
        }
    }
    let written =
        |(first, last): (u16, u16)| if first == last { first.to_string() } else { format!("{first}-{last}") };
    merged.into_iter().map(written).collect()
}

pub fn port_range(text: &str) -> Option<(u16, u16)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some((first.parse().ok()?, last.parse().ok()?))
}

fn rewritten(key: &str, text: &str, location: &Location) -> Option<String> {
    match key {
        "network" | "subnetwork" | "target" | "backendService" | "healthChecks" | "instances"
        | "instance" | "group" | "urlMap" | "sslCertificates" | "defaultService" | "service" | "users" => {
            Some(location.link(text)?.to_string())
        }
        "portRange" => port_range(text).map(|(first, last)| format!("{first}-{last}")),
        "sourceRanges" if !text.contains('/') => Some(format!("{text}/32")),
        "sourceRanges" => Some(text.parse::<IpNet>().ok()?.trunc().to_string()),
        "destinationRanges" => text.strip_suffix("/32").map(Into::into),
        _ => None,
    }
}

/// Replies are bounded in depth before they are parsed.
pub fn rewrite(key: &str, value: &mut Value, location: &Location) {
    match value {
        Value::String(text) => *text = rewritten(key, text, location).unwrap_or_else(|| std::mem::take(text)),
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite(key, item, location)),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| rewrite(key, field, location)),
        _ => {}
    }
    if key == "allowed"
        && let Some(Value::Array(ports)) = value.get_mut("ports")
        && let Some(ranges) = ports.iter().map(|port| port_range(port.as_str()?)).collect::<Option<Vec<_>>>()
    {
        *ports = runs(ranges).into_iter().map(Into::into).collect();
    }
}

/// Whether `actual` says all that `wanted` does. It may say more, leave out what is empty, and have another order.
pub fn holds(wanted: &Value, actual: &Value) -> bool {
    match (wanted, actual) {
        (Value::Object(fields), _) => fields.iter().all(|(key, field)| holds(field, &actual[key])),
        (Value::Array(items), Value::Null) => items.is_empty(),
        (Value::Array(items), Value::Array(present)) => {
            let is_in_order = || items.iter().zip(present).all(|(item, other)| holds(item, other));
            items.len() == present.len()
                && (is_in_order() || items.iter().all(|item| present.iter().any(|other| holds(item, other))))
        }
        (_, Value::Null) => wanted.is_null() || *wanted == false || *wanted == "",
        _ => wanted == actual,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn runs_hold_exactly_their_ports_and_no_two_touch(ports in prop::collection::btree_set(65_500u16.., 0..30)) {
            let ranges = Vec::from_iter(runs(ports.iter().map(|port| (*port, *port))).iter().filter_map(|run| port_range(run)));
            prop_assert_eq!(BTreeSet::from_iter(ranges.iter().flat_map(|(first, last)| *first..=*last)), ports);
            prop_assert!(ranges.windows(2).all(|pair| pair[1].0 - pair[0].1 > 1));
        }
    }

    #[test]
    fn defaults_and_order_are_no_difference_and_one_more_item_is() {
        let wanted = json!({"ports": ["1", "2"], "allPorts": false, "description": "", "tags": [], "rules": [{"a": 1}]});
        assert!(holds(&wanted, &json!({"ports": ["2", "1"], "rules": [{"a": 1, "b": 2}], "id": "7"})));
        assert!(!holds(&wanted, &json!({"ports": ["2", "1", "3"], "rules": [{"a": 1}]})));
        assert!(!holds(&wanted, &json!({"ports": ["2", "1"], "rules": [{"a": 1}], "allPorts": true})));
    }
}
