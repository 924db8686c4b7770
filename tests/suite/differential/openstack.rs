//! OpenStack's Nodes and Octavia load balancers.

use std::{process::Command, time::Duration};

use cloudgate_simulators::openstack::{NETWORK, PUBLIC_NETWORK, SUBNET, SUBNET_V6, Settings, Simulator};
use cloudgate_tests::{
    azure::{items, text},
    openstack::OpenStack,
    process::repository,
};
use serde_json::{Value, json};

use super::{
    picture::{Difference, Picture},
    script::{Feature, MACHINES, SERVICES, Script, common_features},
    session::Outcome,
    stages::{self, Cloud, Context, Stage},
};

macro_rules! key {
    ($name:literal) => {
        concat!("loadbalancer.openstack.org/", $name)
    };
}

const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";
const ID: &str = key!("load-balancer-id");
const TLS: &str = key!("default-tls-container-ref");
const FORWARDED: &str = key!("x-forwarded-for");
const CLASS: &str = key!("class");
const VIP_NETWORK: &str = key!("network-id");
const MONITOR: &str = key!("enable-health-monitor");
const GROUPS: &str = "manage-security-groups";
const SERIAL: &str = "provider-requires-serial-api-calls";
const PORT: &str = key!("port-id");
const VIP_SUBNET: &str = key!("subnet-id");
const FLOATING: [&str; 4] = [
    key!("floating-network-id"),
    key!("floating-subnet-id"),
    key!("floating-subnet"),
    key!("floating-subnet-tags"),
];
/// A setting of the set alone: the second Service shares the load balancer of the first.
const SHARING: &str = "two Services share";

const EDGE_SUBNET: &str = "00000000-0000-4000-8000-0000000000e1";
const VIPS_SUBNET: &str = "00000000-0000-4000-8000-0000000000e2";
const SECRET: &str = "00000000-0000-4000-8000-0000000000e3";
const FLAVOR: &str = "00000000-0000-4000-8000-0000000000e4";

fn users_port(number: usize) -> String {
    format!("00000000-0000-4000-8000-0000000000f{number}")
}

fn users_address(number: usize) -> String {
    format!("198.18.200.{}", 10 + number)
}

fn furnish(simulator: &Simulator) {
    let make = |kind: &str, body: Value| {
        simulator.call("POST", &format!("/network/v2.0/{kind}s"), json!({kind: body})).unwrap();
    };
    let edge = json!({"id": EDGE_SUBNET, "network_id": PUBLIC_NETWORK, "name": "edge-a", "tags": ["dmz", "paid"],
        "cidr": "203.0.113.0/24"});
    make("subnet", edge);
    make("subnet", json!({"id": VIPS_SUBNET, "network_id": NETWORK, "name": "vips", "cidr": "10.7.0.0/16"}));
    simulator.load("secrets", json!({"id": SECRET, "status": "ACTIVE"}));
    for index in 0..MACHINES {
        simulator.add_server_with(json!({"name": format!("node-{index}")}), &[SUBNET, SUBNET_V6]).unwrap();
    }
    for number in 0..SERVICES {
        make(
            "port",
            json!({"id": users_port(number), "network_id": NETWORK, "name": format!("mine-{number}")}),
        );
        make(
            "floatingip",
            json!({"floating_network_id": PUBLIC_NETWORK, "floating_ip_address": users_address(number)}),
        );
    }
}

/// Reads a snapshot.
struct Project<'a>(&'a Value);

impl<'a> Project<'a> {
    fn all(&self, collection: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.0["collections"][collection].as_object().into_iter().flat_map(|all| all.values())
    }

    fn get(&self, collection: &str, id: &Value) -> &'a Value {
        &self.0["collections"][collection][text(id)]
    }

    /// Each part of a load balancer is known by where it hangs, since names and ids are compared.
    fn things(&self) -> Vec<(String, &'a Value)> {
        let mut things = Vec::new();
        let name_of = |balancer: &Value| text(&balancer["name"]).replace("kube_service_prod_shop_", "");
        things.extend(self.all("loadbalancers").map(|it| (format!("lb {}", name_of(it)), it)));
        let place_of = |listener: &Value| {
            let balancer = name_of(self.get("loadbalancers", &listener["loadbalancer_id"]));
            format!("{balancer}:{}/{}", listener["protocol_port"], text(&listener["protocol"]))
        };
        things.extend(self.all("listeners").map(|it| (format!("listener {}", place_of(it)), it)));
        for pool in self.all("pools") {
            let listener = self.all("listeners").find(|it| it["default_pool_id"] == pool["id"]);
            let place = listener.map_or_else(|| format!("unused {}", pool["name"]), place_of);
            things.push((format!("pool {place}"), pool));
            let monitors = self.all("healthmonitors").filter(|it| it["pool_id"] == pool["id"]);
            things.extend(monitors.map(|it| (format!("monitor {place}"), it)));
            let members = self.all(&format!("members/{}", text(&pool["id"])));
            things.extend(members.map(|it| (format!("member {place} {}", text(&it["address"])), it)));
        }
        for floating in self.all("floatingips") {
            let made_for = text(&floating["description"]).split(' ').find(|word| word.starts_with("shop/"));
            let name = made_for.unwrap_or(text(&floating["floating_ip_address"]));
            let state = if made_for.is_some() && floating["port_id"].is_null() { "loose " } else { "" };
            things.push((format!("{state}floating {name}"), floating));
        }
        things.extend(self.all("security_groups").map(|it| (format!("group {}", text(&it["name"])), it)));
        for rule in self.all("security_group_rules") {
            let group = text(&self.get("security_groups", &rule["security_group_id"])["name"]);
            let fields = ["direction", "ethertype", "protocol", "port_range_min", "remote_ip_prefix"];
            things.push((format!("rule {group} {}", json!(fields.map(|field| &rule[field]))), rule));
        }
        for port in self.all("ports") {
            let balancer = self.all("loadbalancers").find(|it| it["vip_port_id"] == port["id"]);
            let user = balancer
                .map(name_of)
                .or(self.get("servers", &port["device_id"])["name"].as_str().map(Into::into));
            things.push((format!("port {}", user.unwrap_or(text(&port["name"]).into())), port));
        }
        things
    }
}

impl Cloud for OpenStack {
    const WRITTEN_ANNOTATIONS: &[&str] = &[ID, key!("load-balancer-address")];

    fn settings() -> Vec<Feature> {
        let line = |key, value: &str| Feature::setting(key, &[&format!("{key}={value}")]);
        vec![
            Feature::setting(SHARING, &[""]).with_chance(0.2),
            line(GROUPS, "true").with_chance(0.4),
            line("create-monitor", "true").with_chance(0.4),
            line("monitor-delay", "20s"),
            line("lb-method", "SOURCE_IP"),
            line("subnet-id", SUBNET),
            line("floating-network-id", PUBLIC_NETWORK),
            line("cascade-delete", "false"),
            line("enable-ingress-hostname", "true"),
            line("internal-lb", "true").excluding(&[SHARING]).with_chance(0.06),
            line(SERIAL, "true").with_chance(0.08),
        ]
    }

    fn features(number: usize) -> Vec<Feature> {
        let number_of = |key, values: [&str; 2]| Feature::annotation(key, &values).with_chance(0.1);
        let tls = format!("https://keys.invalid/v1/secrets/{SECRET}");
        // Neither Service of a shared load balancer can be internal, and only the first places it.
        let private: &[&str] = if number < 2 { &[SHARING] } else { &[] };
        let placing = |feature: Feature, excluded: &[&'static str]| {
            let guest: &[&str] = if number == 1 { &[SHARING] } else { &[] };
            feature.fixed().excluding(&[excluded, guest].concat()).with_chance(0.1)
        };
        let public = [INTERNAL, "internal-lb", "ipFamilies", "loadBalancerIP", CLASS];
        let floating = |key, value| {
            let others = Vec::from_iter(FLOATING[1..].iter().copied().filter(|other| *other != key));
            placing(Feature::annotation(key, &[value]), &[&public[..], &others].concat())
        };
        let mut features = vec![
            Feature::annotation(INTERNAL, &["true"]).excluding(private).with_chance(0.2),
            placing(Feature::spec("ipFamilies", [json!(["IPv6"])]), &[private, &["subnet-id"]].concat()),
            placing(Feature::spec("loadBalancerIP", [json!(users_address(number))]), &public[..3]),
            // With security groups and a class that names no subnet, stock crashes when a node changes.
            placing(Feature::annotation(CLASS, &["edge"]), &[&public[..4], &[GROUPS]].concat()),
            placing(Feature::annotation(PORT, &[&users_port(number)]), &["ipFamilies"]),
            placing(Feature::annotation(VIP_SUBNET, &[VIPS_SUBNET]), &["ipFamilies", PORT])
                .needing(&["subnet-id"])
                .with_chance(0.5),
            // With security groups and no subnet, stock crashes.
            placing(Feature::annotation(VIP_NETWORK, &[NETWORK]), &["ipFamilies", PORT, GROUPS]),
            placing(Feature::annotation(key!("member-subnet-id"), &[SUBNET]), &["ipFamilies"]),
            placing(Feature::annotation(key!("flavor-id"), &[FLAVOR]), &[]),
            placing(Feature::annotation(key!("availability-zone"), &["az2"]), &[]),
            floating(FLOATING[0], PUBLIC_NETWORK),
            floating(FLOATING[1], EDGE_SUBNET),
            floating(FLOATING[2], "edge-*"),
            floating(FLOATING[3], "&dmz,paid"),
            Feature::annotation(key!("keep-floatingip"), &["true"]).excluding(private),
            Feature::annotation(key!("proxy-protocol"), &["true", "v1", "v2"]).excluding(&["udp", FORWARDED]),
            Feature::annotation(FORWARDED, &["true"]).excluding(&["udp"]).with_chance(0.08),
            Feature::annotation(TLS, &[&tls]).excluding(&["udp"]).with_chance(0.08),
            Feature::annotation(MONITOR, &["true", "false"]).with_chance(0.3),
            number_of(key!("health-monitor-delay"), ["10", "30"]),
            number_of(key!("health-monitor-timeout"), ["2", "4"]),
            number_of(key!("health-monitor-max-retries"), ["2", "3"]),
            number_of(key!("health-monitor-max-retries-down"), ["2", "5"]),
            number_of(key!("timeout-client-data"), ["1000", "60000"]),
            number_of(key!("timeout-member-connect"), ["1000", "2000"]),
            number_of(key!("timeout-member-data"), ["1000", "60000"]),
            number_of(key!("timeout-tcp-inspect"), ["100", "200"]),
            number_of(key!("connection-limit"), ["500", "-1"]),
            Feature::annotation(key!("lb-method"), &["LEAST_CONNECTIONS", "SOURCE_IP"]),
            Feature::annotation(key!("node-selector"), &["name=node-0", "kubernetes.io/os"]).with_chance(0.1),
            Feature::annotation(key!("hostname"), &["shop.example.com"]).with_chance(0.08),
        ];
        if number == 1 {
            features
                .insert(0, Feature::annotation(ID, &["@first"]).needing(&[SHARING]).fixed().with_chance(1.0));
        }
        for feature in common_features(number) {
            let is_of_ipv4 = feature.name.to_lowercase().contains("ranges");
            features.push(if is_of_ipv4 { feature.excluding(&["ipFamilies"]) } else { feature });
        }
        features
    }

    async fn start(script: &Script, snapshot: Option<&Value>) -> Self {
        let class = format!("[LoadBalancerClass \"edge\"]\nfloating-subnet-id={EDGE_SUBNET}\n");
        let config = format!("[LoadBalancer]\n{}{class}", script.lines_and_flags().0);
        let cloud =
            Self::start(Settings { write_time: Duration::ZERO, ..Settings::default() }, &config).await;
        match snapshot {
            Some(snapshot) => cloud.simulator.restore(snapshot.clone()).unwrap(),
            None => furnish(&cloud.simulator),
        }
        cloud
    }

    fn prepare(&self, command: &mut Command) {
        command.args(["--cloud-provider", "openstack", "--cloud-config"]).arg(&self.cloud_config);
    }

    fn snapshot(&self) -> Value {
        self.simulator.snapshot()
    }

    fn take_calls(&mut self) -> Vec<(bool, String)> {
        let calls = self.simulator.take_records().into_iter();
        calls.map(|call| (call.is_write(), format!("{} {}", call.method, call.path))).collect()
    }

    fn paint(outcome: &Outcome, is_exact: bool) -> Picture {
        let things = Project(&outcome.resources[0]).things();
        let mut picture = Picture::default();
        for (thing, item) in &things {
            picture.aliases.insert(text(&item["id"]).into(), format!("({thing})"));
            // The device of a VIP's port.
            picture.aliases.insert(format!("lb-{}", text(&item["id"])), format!("lb-({thing})"));
            let is_chosen =
                text(&item["description"]).starts_with("Floating IP") || item["device_owner"] == "Octavia";
            let fixed = items(&item["fixed_ips"]).iter().map(|fixed| &fixed["ip_address"]);
            for address in
                fixed.chain([&item["floating_ip_address"]]).map(text).filter(|_| is_chosen && !is_exact)
            {
                picture.aliases.insert(address.into(), format!("({address:.4}... of {thing})"));
            }
        }
        picture.aliases.remove("");
        for (thing, item) in things {
            let mut item = item.clone();
            // An alias would hide that it has been made again.
            item["id"] = is_exact.then(|| format!("#{:.8}", text(&item["id"]))).into();
            picture.paint(&thing, &item, &["revision_number", "created_at"]);
        }
        picture.paint_objects(&outcome.objects);
        picture
    }

    fn is_carried_out(message: &str) -> bool {
        message.contains("traffic also goes to nodes without a pod")
    }

    fn explain(difference: &Difference, context: &Context<'_>) -> Option<&'static str> {
        [on_purpose, stocks_defect, harmless].into_iter().find_map(|explain| explain(difference, context))
    }
}

/// The kind of a thing, and the field.
fn place(difference: &Difference) -> (&str, &str) {
    (difference.thing.split(' ').next().unwrap(), &difference.field)
}

fn is_local(service: &Value) -> bool {
    service["spec"]["externalTrafficPolicy"] == "Local"
}

fn on_purpose(difference: &Difference, context: &Context<'_>) -> Option<&'static str> {
    if context.is_stocks(difference) || context.stage == Stage::CloudgateTakesOver {
        return None;
    }
    let service = context.owner(&difference.thing);
    let leaves_it_open = service["metadata"]["annotations"][MONITOR].is_null();
    match place(difference) {
        ("lb", "tags") if context.stage == Stage::SameEnd && difference.value.starts_with("cloudgate_") => {
            Some("cloudgate has tags of its own on a load balancer")
        }
        ("monitor", "") | ("member", "monitor_port")
            if is_local(service)
                && leaves_it_open
                && !context.script.settings.contains_key("create-monitor") =>
        {
            Some("cloudgate gives a Local Service a monitor by default")
        }
        _ => None,
    }
}

fn stocks_defect(difference: &Difference, context: &Context<'_>) -> Option<&'static str> {
    let Difference { thing, value, .. } = difference;
    let service = context.owner(thing);
    let is_stocks = context.is_stocks(difference);
    let is_serial = context.script.settings.contains_key(SERIAL);
    let has_affinity = service["spec"]["sessionAffinity"] == "ClientIP";
    let is_a_member = || {
        let ours = context.cloudgates_picture();
        let name = text(&context.service(value)["metadata"]["name"]);
        let mut members = ours
            .things()
            .filter(|it| it.starts_with("member ") && context.owner(it)["metadata"]["name"] == name);
        members.any(|member| {
            ours.values(member, "name").any(|it| it.contains(thing.trim_start_matches("port ")))
        })
    };
    match place(difference) {
        ("pool", "session_persistence.type")
            if is_stocks != has_affinity && context.script.has("sessionAffinity") =>
        {
            Some("stock ignores an edit of sessionAffinity")
        }
        ("member", "monitor_port") if !is_stocks && is_serial && is_local(service) => {
            Some("in serial mode stock monitors a Local Service's node port")
        }
        ("member", "")
            if is_serial
                && service["spec"]["ipFamilies"][0] == "IPv6"
                && is_stocks != thing.contains("fd00:") =>
        {
            Some("in serial mode stock gives an IPv6 Service IPv4 members")
        }
        ("port", "security_groups") if context.stage == Stage::SameEnd && is_stocks && !is_a_member() => {
            Some("stock leaves a security group on a machine that is no member")
        }
        _ => None,
    }
}

fn harmless(difference: &Difference, context: &Context<'_>) -> Option<&'static str> {
    let thing = &difference.thing;
    let service = context.owner(thing);
    match place(difference) {
        _ if context.stage == Stage::CloudgateTakesOver => None,
        ("monitor", "name") if context.script.has("ports") || context.script.has("udp") => {
            Some("stock renames a monitor when its port moves in the list")
        }
        ("member", "subnet_id") if context.stage == Stage::SameEnd && difference.value == SUBNET => {
            let has = |key: &str| service["metadata"]["annotations"][key].is_string();
            (has(VIP_NETWORK) || has(CLASS)).then_some(
                "with network-id or a class, whether stock's member names its subnet depends on when it joined",
            )
        }
        _ => None,
    }
}

impl Context<'_> {
    /// The Service that has the port in a thing's name, which on a shared load balancer need not be the first.
    fn owner(&self, thing: &str) -> &Value {
        let has_port = |service: &&Value| {
            items(&service["spec"]["ports"]).iter().any(|port| thing.contains(&format!(":{}/", port["port"])))
        };
        self.objects.iter().find(has_port).unwrap_or(&Value::Null)
    }
}

#[test]
fn the_sets_know_every_annotation() {
    let inputs = stages::inputs::<OpenStack>();
    let page = std::fs::read_to_string(repository().join("docs/openstack-load-balancers.md")).unwrap();
    let table = page.split("### Annotations").nth(1).unwrap().split("###").next().unwrap();
    let names = Vec::from_iter(table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()));
    assert!(names.len() >= 30);
    for name in names {
        let mut known = inputs.iter().chain(OpenStack::WRITTEN_ANNOTATIONS);
        assert!(known.any(|input| *input == name || input.ends_with(&format!(".org/{name}"))), "{name}");
    }
}

#[test]
#[ignore = "needs the stock provider's binary in STOCK_OPENSTACK_CCM"]
fn sets_end_alike_and_either_provider_takes_over() {
    stages::compare::<OpenStack>("STOCK_OPENSTACK_CCM");
}
