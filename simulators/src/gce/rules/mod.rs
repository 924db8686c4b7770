//! What each kind of resource must be, and its defaults.

mod balancing;

use std::collections::BTreeSet;

use ipnet::IpNet;
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde_json::{Value, json};

use super::{
    State, ZONES, items, kind_of, name_of,
    refusal::{Outcome, Refusal, require},
    resources::{is_name, path_of},
    scope_of, text,
};

const DISK_TYPES: [&str; 6] = [
    "pd-standard",
    "pd-balanced",
    "pd-ssd",
    "pd-extreme",
    "hyperdisk-balanced",
    "hyperdisk-balanced-high-availability",
];

fn defaults(resource: &mut Value, defaults: Value) {
    for (key, value) in defaults.as_object().into_iter().flatten() {
        if resource[key].is_null() {
            resource[key] = value.clone();
        }
    }
}

fn ports(text: &str) -> Option<(u16, u16)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some((first.parse().ok()?, last.parse().ok()?)).filter(|(first, last)| first <= last)
}

fn are_distinct<'a>(mut values: impl Iterator<Item = &'a Value>) -> bool {
    let mut seen = BTreeSet::new();
    values.all(|value| seen.insert(text(value)))
}

fn firewall(rule: &mut Value, before: &Value) -> Outcome {
    require(rule["network"].is_string(), "network", "It is required.")?;
    let effects = [items(&rule["allowed"]), items(&rule["denied"])];
    require(
        effects[0].is_empty() != effects[1].is_empty(),
        "allowed",
        "Exactly one of allowed and denied must be set.",
    )?;
    for effect in effects.concat() {
        require(
            items(&effect["ports"]).iter().all(|range| ports(text(range)).is_some()),
            "allowed.ports",
            "Invalid port.",
        )?;
    }
    let mut families = BTreeSet::new();
    for range in items(&rule["sourceRanges"]).iter().chain(items(&rule["destinationRanges"])).map(text) {
        let address = range.parse::<IpNet>().map(|range| range.addr()).or(range.parse());
        families.insert(
            address.map_err(|_| Refusal::invalid("sourceRanges", "Must be a CIDR address range."))?.is_ipv4(),
        );
    }
    require(families.len() < 2, "sourceRanges", "Mixture of IPv4 and IPv6 in the same rule is not allowed.")?;
    require(items(&rule["targetTags"]).iter().all(|tag| is_name(text(tag))), "targetTags", "Invalid tag.")?;
    defaults(
        rule,
        json!({"priority": 1000, "direction": "INGRESS", "description": "", "logConfig": {"enable": false}}),
    );
    let has_any = |keys: [&str; 2]| keys.iter().any(|key| !items(&rule[*key]).is_empty());
    require(
        !has_any(["sourceServiceAccounts", "targetServiceAccounts"])
            || !has_any(["sourceTags", "targetTags"]),
        "targetTags",
        "Tags and service accounts cannot be used together.",
    )?;
    let fixed =
        |rule: &Value| json!([rule["network"], rule["direction"], items(&rule["allowed"]).is_empty()]);
    require(
        before.is_null() || fixed(before) == fixed(rule),
        "direction",
        "The network, the direction and the action cannot be changed.",
    )
}

fn health_check(path: &str, check: &mut Value) -> Outcome {
    defaults(
        check,
        json!({"checkIntervalSec": 5, "timeoutSec": 5, "healthyThreshold": 2, "unhealthyThreshold": 2}),
    );
    require(
        check["timeoutSec"].as_u64() <= check["checkIntervalSec"].as_u64(),
        "timeoutSec",
        "It is over checkIntervalSec.",
    )?;
    if kind_of(path) == "healthChecks" {
        let key = format!("{}HealthCheck", text(&check["type"]).to_lowercase());
        require(check[&key].is_object(), "type", "The settings of that type must be given.")?;
        let is_fixed = check[&key]["portSpecification"] != "USE_SERVING_PORT";
        require(
            is_fixed || check[&key]["port"].is_null(),
            "port",
            "It cannot be set with USE_SERVING_PORT.",
        )?;
        defaults(&mut check[&key], json!({"proxyHeader": "NONE"}));
    }
    Ok(())
}

fn url_map(map: &Value) -> Outcome {
    require(map["defaultService"].is_string(), "defaultService", "It is required.")?;
    let hosts = items(&map["hostRules"]);
    let matchers = items(&map["pathMatchers"]);
    require(
        are_distinct(hosts.iter().flat_map(|rule| items(&rule["hosts"]))),
        "hostRules",
        "Duplicate host.",
    )?;
    require(
        are_distinct(matchers.iter().map(|matcher| &matcher["name"])),
        "pathMatchers",
        "Duplicate name.",
    )?;
    for rule in hosts {
        require(
            matchers.iter().any(|it| it["name"] == rule["pathMatcher"]),
            "hostRules",
            "Unknown path matcher.",
        )?;
    }
    for matcher in matchers {
        require(
            is_name(text(&matcher["name"])) && matcher["defaultService"].is_string(),
            "pathMatchers",
            "It is incomplete.",
        )?;
        let paths = || items(&matcher["pathRules"]).iter().flat_map(|rule| items(&rule["paths"]));
        let is_pattern = |path: &str| {
            path.starts_with('/') && !path.strip_suffix("/*").unwrap_or(path).contains(['*', '?', '#'])
        };
        require(paths().map(text).all(is_pattern), "pathMatchers.pathRules.paths", "Invalid path pattern.")?;
        require(are_distinct(paths()), "pathMatchers.pathRules.paths", "Duplicate path pattern.")?;
    }
    Ok(())
}

fn certificate(certificate: &mut Value) -> Outcome {
    // The key is never shown again.
    let key = certificate.as_object_mut().and_then(|fields| fields.remove("privateKey")).unwrap_or_default();
    let chain = CertificateDer::pem_slice_iter(text(&certificate["certificate"]).as_bytes())
        .collect::<Result<Vec<_>, _>>();
    let pair = chain.ok().zip(PrivateKeyDer::from_pem_slice(text(&key).as_bytes()).ok());
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    if pair.is_none_or(|(chain, key)| CertifiedKey::from_der(chain, key, &provider).is_err()) {
        return Err(Refusal::invalid(
            "privateKey",
            format!("'{}'. The SSL certificate and key do not match.", text(&key)),
        ));
    }
    defaults(certificate, json!({"type": "SELF_MANAGED"}));
    Ok(())
}

fn disk(path: &str, disk: &mut Value) -> Outcome {
    disk["type"] = path_of(disk["type"].as_str().unwrap_or_default(), path).into();
    let kind = text(&disk["type"]);
    if !DISK_TYPES.contains(&name_of(kind))
        || kind_of(kind) != "diskTypes"
        || scope_of(kind) != scope_of(path)
    {
        return Err(Refusal::not_found(kind));
    }
    let size = text(&disk["sizeGb"]).parse::<u32>();
    require(size.is_ok_and(|size| (1..=65_536).contains(&size)), "sizeGb", "It must be from 1 to 65536.")?;
    let zones = BTreeSet::from_iter(items(&disk["replicaZones"]).iter().map(|zone| name_of(text(zone))));
    let count = if path.contains("/regions/") { 2 } else { 0 };
    require(
        zones.len() == count && zones.iter().all(|zone| ZONES.contains(zone)),
        "replicaZones",
        "Two zones of the region.",
    )?;
    if let Some(Value::String(key)) =
        disk.pointer_mut("/diskEncryptionKey/kmsKeyName").filter(|key| !text(key).contains("Versions"))
    {
        key.push_str("/cryptoKeyVersions/1");
    }
    Ok(())
}

impl State {
    pub(super) fn check(&self, path: &str, resource: &mut Value, before: &Value) -> Outcome {
        let is_set = |key: &str| require(!resource[key].is_null(), key, "It is required.");
        match kind_of(path) {
            "firewalls" => firewall(resource, before),
            "httpHealthChecks" | "healthChecks" => health_check(path, resource),
            "addresses" => self.address(path, resource),
            "forwardingRules" => self.forwarding_rule(path, resource),
            "backendServices" => self.backend_service(path, resource, before),
            "urlMaps" => url_map(resource),
            "sslCertificates" => certificate(resource),
            "disks" => disk(path, resource),
            "instanceGroups" => require(
                are_distinct(items(&resource["namedPorts"]).iter().map(|it| &it["name"])),
                "namedPorts",
                "Duplicate.",
            ),
            "networkEndpointGroups" => is_set("network").and(is_set("networkEndpointType")),
            "targetHttpProxies" => is_set("urlMap"),
            "targetHttpsProxies" => {
                let count = items(&resource["sslCertificates"]).len();
                is_set("urlMap").and(require(
                    (1..=15).contains(&count),
                    "sslCertificates",
                    "1 to 15 are required.",
                ))
            }
            "routes" => {
                let range = text(&resource["destRange"]).parse::<IpNet>();
                require(
                    range.is_ok_and(|range| range == range.trunc()),
                    "destRange",
                    "Must be a CIDR address range.",
                )?;
                is_set("network").and(is_set("nextHopInstance").or(is_set("nextHopIp")))
            }
            "targetPools" => {
                require(
                    items(&resource["healthChecks"]).len() <= 1,
                    "healthChecks",
                    "Only one may be specified.",
                )?;
                require(
                    !before.is_null() || items(&resource["instances"]).len() <= 200,
                    "instances",
                    "At most 200 at creation.",
                )?;
                defaults(resource, json!({"sessionAffinity": "NONE"}));
                Ok(())
            }
            _ => Err(Refusal::new(400, "invalid", "The simulator cannot make such a resource.")),
        }
    }
}
