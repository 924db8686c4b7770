//! Every annotation and spec field, with random values that mostly make sense together.

use serde_json::{Value, json};

use super::{
    addresses::{ADDRESS, FIXED, NAMED, address, fixed_in},
    draft::{Draft, INTERNAL},
    setup::{LONG_SUBNET, OTHER_GROUP, POOL_TYPE},
};

/// A weight, the keys that go when the feature is taken away, and how it is set.
pub type Feature = (usize, &'static [&'static str], fn(&mut Draft));

pub const SUBNET: &str = "azure-load-balancer-internal-subnet";
const NO_FLOATING_IP: &str = "azure-disable-load-balancer-floating-ip";
const HA_PORTS: &str = "azure-load-balancer-enable-high-availability-ports";
pub const CONFIGURATIONS: &str = "azure-load-balancer-configurations";
const RANGES: [&str; 3] =
    ["azure-allowed-ip-ranges", "load-balancer-source-ranges", "spec.loadBalancerSourceRanges"];
const DENY: &str = "azure-deny-all-except-load-balancer-source-ranges";
const PROBE: [&str; 4] = [
    "azure-load-balancer-health-probe-protocol",
    "azure-load-balancer-health-probe-request-path",
    "azure-load-balancer-health-probe-interval",
    "azure-load-balancer-health-probe-num-of-probe",
];
const PORT_PROBE: [&str; 5] = [
    "port_N_health-probe_protocol",
    "port_N_health-probe_request-path",
    "port_N_health-probe_interval",
    "port_N_health-probe_num-of-probe",
    "port_N_health-probe_port",
];
const PROBE_VALUES: [&[&str]; 4] =
    [&["http", "Https", "tcp", "grpc"], &["/healthz", "/Ready?full=1"], &["5", "10", "20"], &["2", "3", "5"]];
const LINK: &[&str] = &[
    "azure-pls-create",
    "azure-pls-ip-configuration-subnet",
    "azure-pls-ip-configuration-ip-address-count",
    "azure-pls-ip-configuration-ip-address",
    "azure-pls-fqdns",
    "azure-pls-visibility",
    "azure-pls-auto-approval",
    "azure-pls-proxy-protocol",
    "azure-pls-name",
    "azure-pls-resource-group",
];

pub const FEATURES: &[Feature] = &[
    (5, &[], ports),
    (4, &[], flip),
    (2, &[], families),
    (4, &[], traffic_policy),
    (2, &[SUBNET], subnet),
    (6, ADDRESS, address),
    (4, &[RANGES[0], RANGES[1], RANGES[2], DENY], ranges),
    (3, &PROBE, |draft| PROBE.iter().zip(PROBE_VALUES).for_each(|(key, values)| draft.maybe(key, values))),
    (3, &PORT_PROBE, port_probe),
    (4, LINK, private_link),
    (1, &[], |draft| draft.pick("spec.sessionAffinity", &["ClientIP", "ClientIP", "None"])),
    (1, &[], |draft| {
        draft.manifest["metadata"]["labels"] = json!({"tier": draft.random.choice(["gold", "tin"])})
    }),
    (1, &["spec.externalIPs"], |draft| draft.set("spec.externalIPs", ["192.0.2.200"])),
    (1, &["port_N_no_lb_rule"], |draft| port_flag(draft, "no_lb_rule")),
    (1, &["port_N_no_probe_rule"], |draft| port_flag(draft, "no_probe_rule")),
    (2, &[NO_FLOATING_IP], |draft| draft.flag(NO_FLOATING_IP)),
    (2, &[HA_PORTS], |draft| draft.flag(HA_PORTS)),
    (2, &[CONFIGURATIONS], |draft| draft.pick(CONFIGURATIONS, &["prod", "blue", "green,blue", "Blue, prod"])),
    (2, &["azure-dns-label-name"], |draft| {
        let (first, second) = (format!("site-{}", draft.number()), format!("other-{}", draft.number()));
        draft.pick("azure-dns-label-name", &[&first, &first, &second, ""]);
    }),
    (2, &["azure-pip-tags"], |draft| {
        draft.pick("azure-pip-tags", &["owner=web", "owner=api, COST=7", "a=1,broken,b="])
    }),
    (2, &["azure-pip-ip-tags"], |draft| {
        draft.pick(
            "azure-pip-ip-tags",
            &[
                "FirstPartyUsage=/NonProd",
                "FirstPartyUsage=/Prod, NetworkDomain=edge",
                "RoutingPreference=Internet",
                "",
            ],
        );
    }),
    (2, &["azure-allowed-service-tags"], |draft| {
        draft.pick(
            "azure-allowed-service-tags",
            &["AzureCloud", "AzureFrontDoor.Backend, Storage", "Internet"],
        );
    }),
    (1, &["azure-additional-public-ips"], |draft| {
        let (own, both) = (
            format!("192.0.2.{}", draft.number()),
            format!("192.0.2.100,2001:db8:7::{}", draft.number() + 1),
        );
        draft.pick("azure-additional-public-ips", &[&own, &both]);
    }),
    (1, &["azure-load-balancer-tcp-idle-timeout"], |draft| {
        draft.pick("azure-load-balancer-tcp-idle-timeout", &["4", "30", "100"])
    }),
    (1, &["azure-load-balancer-disable-tcp-reset"], |draft| {
        draft.flag("azure-load-balancer-disable-tcp-reset")
    }),
    (1, &["azure-disable-load-balancer-nsg-rule"], |draft| {
        draft.flag("azure-disable-load-balancer-nsg-rule")
    }),
    (1, &["azure-load-balancer-mode"], |draft| {
        draft.pick("azure-load-balancer-mode", &["__auto__", "pool1-"])
    }),
];

/// Takes a random feature away, or sets it anew.
pub fn edit(draft: &mut Draft) {
    let weighted: Vec<&Feature> =
        FEATURES.iter().flat_map(|feature| std::iter::repeat_n(feature, feature.0)).collect();
    let (_, keys, set) = *draft.random.choice(weighted).unwrap();
    let had_it = draft.clear(keys);
    if keys.contains(&SUBNET) && draft.is_internal() {
        draft.clear(ADDRESS);
    }
    if !had_it || draft.chance(0.5) {
        set(draft);
    }
}

/// Takes away the wish for a private link service that cannot be.
pub fn drop_hopeless_link(draft: &mut Draft) {
    let floats = !draft.is_internal() && !draft.get(NO_FLOATING_IP).eq_ignore_ascii_case("true");
    if floats || draft.families() == [true] || draft.setup.config[POOL_TYPE] == "nodeIP" {
        draft.clear(&[LINK[0]]);
    }
}

/// cloudgate refuses a subnet without the internal annotation, where stock makes the Service public.
pub fn say_if_public(draft: &mut Draft) {
    if !draft.get(SUBNET).is_empty() && draft.get(INTERNAL).is_empty() {
        draft.set(INTERNAL, "false");
    }
}

/// Makes a mistake that a user could make.
pub fn spoil(draft: &mut Draft) {
    match draft.random.u8(..9) {
        0 => draft.pick("azure-load-balancer-tcp-idle-timeout", &["3", "101", "soon"]),
        1 => draft.pick(PROBE[2], &["4", "60", "often"]),
        2 => draft.set(NAMED[0], "missing"),
        3 => draft.pick(FIXED[0], &["203.0.113.250", "10.9.9.9"]),
        4 => draft.set(SUBNET, "missing"),
        5 => draft.set("azure-additional-public-ips", "nowhere"),
        6 => draft.ports()[0]["protocol"] = "SCTP".into(),
        7 => draft.set(CONFIGURATIONS, "missing"),
        _ => {
            draft.set(RANGES[0], "10.0.0.0/8");
            draft.set(RANGES[2], ["10.0.0.0/8"]);
        }
    }
}

fn ports(draft: &mut Draft) {
    let (number, mut ports) = (draft.number(), Vec::<Value>::new());
    for index in 0..draft.random.u16(1..=3) {
        let protocols = ["TCP", "TCP", "TCP", "UDP", if draft.is_internal() { "SCTP" } else { "TCP" }];
        let mut port = json!({"name": format!("p{index}"), "protocol": draft.random.choice(protocols),
            "port": draft.random.choice([53, 80, 443, 8000 + number, 9000 + number]), "nodePort": 30_000 + 10 * number + index});
        if draft.chance(0.25) {
            port["appProtocol"] = json!(draft.random.choice(["http", "https", "tcp", "kubernetes.io/h2c"]));
        }
        if !ports.iter().any(|other| other["port"] == port["port"] && other["protocol"] == port["protocol"]) {
            ports.push(port);
        }
    }
    draft.set("spec.ports", ports);
}

pub fn flip(draft: &mut Draft) {
    draft.clear(ADDRESS);
    if draft.is_internal() {
        draft.clear(&[INTERNAL, LINK[0]]);
        draft.maybe(INTERNAL, &["false", "false", "false", "True"]);
        draft.ports().iter_mut().filter(|port| port["protocol"] == "SCTP").for_each(|port| {
            (port["protocol"], port["port"]) =
                ("TCP".into(), port["nodePort"].as_u64().unwrap_or(7000).into());
        });
    } else {
        draft.set(INTERNAL, "true");
    }
}

/// Kubernetes lets only the second family come and go.
fn families(draft: &mut Draft) {
    if draft.setup.is_dual_stack {
        let both = if draft.families()[0] { ["IPv6", "IPv4"] } else { ["IPv4", "IPv6"] };
        draft.set("spec.ipFamilies", &both[..3 - draft.families().len()]);
        draft.clear(ADDRESS);
    }
}

fn traffic_policy(draft: &mut Draft) {
    let first_port = 30_000 + 10 * draft.number();
    if draft.clear(&["spec.healthCheckNodePort", "spec.allocateLoadBalancerNodePorts"]) {
        draft.set("spec.externalTrafficPolicy", "Cluster");
        draft
            .ports()
            .iter_mut()
            .zip(first_port..)
            .for_each(|(port, number)| port["nodePort"] = number.into());
        return;
    }
    draft.set("spec.externalTrafficPolicy", "Local");
    draft.set("spec.healthCheckNodePort", first_port + 9);
    if draft.chance(0.1) {
        draft.set("spec.allocateLoadBalancerNodePorts", false);
        draft.ports().iter_mut().for_each(|port| drop(port.as_object_mut().unwrap().remove("nodePort")));
    }
}

fn subnet(draft: &mut Draft) {
    draft.pick(SUBNET, &["nodes", "frontends", "frontends", LONG_SUBNET]);
}

fn ranges(draft: &mut Draft) {
    let known = [
        "10.0.0.0/24",
        "10.0.1.0/24",
        "10.0.0.128/25",
        "198.51.100.0/24",
        "198.51.100.7/32",
        "2001:db8:a::/48",
        "0.0.0.0/0",
        "::/0",
    ];
    let list = |draft: &mut Draft| {
        let count = draft.random.usize(1..=3);
        draft.random.choose_multiple(known, count)
    };
    let first = list(draft);
    match draft.random.u8(..8) {
        0..3 => draft.set(RANGES[2], first),
        3..5 => draft.set(RANGES[0], first.join(",")),
        5 => draft.set(RANGES[1], first.join(", ")),
        6 => {
            let second = list(draft);
            draft.set(RANGES[0], first.join(","));
            draft.set(RANGES[1], second.join(","));
        }
        _ => draft.pick(RANGES[0], &["10.0.0.1/24", "198.51.100.0/24,office"]),
    }
    if draft.chance(0.4) {
        draft.flag(DENY);
    }
}

fn port_flag(draft: &mut Draft, name: &str) {
    let port = draft.some_port();
    draft.flag(&format!("port_{port}_{name}"));
}

fn port_probe(draft: &mut Draft) {
    let health_port = draft.manifest["spec"].get("healthCheckNodePort").map(Value::to_string);
    let port = health_port.filter(|_| draft.chance(0.3)).unwrap_or_else(|| draft.some_port());
    let other = draft.some_port();
    let targets = ["p0", &other, "10254"];
    for (key, values) in PORT_PROBE.iter().zip(PROBE_VALUES.into_iter().chain([&targets[..]])) {
        draft.maybe(&key.replace('N', &port), values);
    }
}

fn private_link(draft: &mut Draft) {
    // Azure refuses it on a pool of addresses, so that is tried seldom.
    if draft.setup.config[POOL_TYPE] == "nodeIP" && draft.chance(0.95) {
        return;
    }
    if !draft.is_internal() {
        draft.set(NO_FLOATING_IP, "true");
    }
    let (number, subscription) = (draft.number(), "55555555-5555-5555-5555-555555555555");
    draft.flag(LINK[0]);
    draft.maybe(LINK[1], &["frontends", LONG_SUBNET]);
    draft.maybe(LINK[2], &["2", "3", "8"]);
    if !draft.get(LINK[1]).is_empty() && !draft.get(LINK[2]).is_empty() {
        let start = fixed_in(draft.get(LINK[1]))[0].trim_end_matches("20");
        let [first, second] = [0, 1].map(|offset| format!("{start}{}", 100 + 2 * number + offset));
        draft.pick(LINK[3], &[&first, &format!("{second} {first}")]);
    }
    draft.maybe(LINK[4], &["a.example.com", "a.example.com b.example.com"]);
    draft.maybe(LINK[5], &["*", subscription]);
    draft.maybe(LINK[6], &[subscription]);
    draft.maybe(LINK[7], &["true", "false"]);
    if number % 3 == 0 {
        draft.set(LINK[8], format!("link-{number}"));
    }
    if number % 4 == 0 {
        draft.set(LINK[9], OTHER_GROUP);
    }
}
