//! A Service manifest in the making.

use cloudgate_tests::azure::{items, text};
use fastrand::Rng;
use serde_json::{Value, json};

use super::setup::{NAMESPACES, Setup};

pub const PREFIX: &str = "service.beta.kubernetes.io/";
pub const INTERNAL: &str = "azure-load-balancer-internal";

pub struct Draft<'a> {
    pub manifest: Value,
    pub setup: &'a Setup,
    /// The other Services that exist.
    pub peers: &'a [Value],
    pub random: &'a mut Rng,
}

/// A public Service with one port, and the defaults that an API server fills in.
pub fn plain(number: u16, setup: &Setup, random: &mut Rng) -> Value {
    let digits = format!("{:032x}", random.u128(..));
    let uid = [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-");
    let families: &[&str] = match random.u8(..if setup.is_dual_stack { 10 } else { 1 }) {
        0..3 => &["IPv4"],
        3..5 => &["IPv6"],
        5..9 => &["IPv4", "IPv6"],
        _ => &["IPv6", "IPv4"],
    };
    json!({"kind": "Service", "apiVersion": "v1",
        "metadata": {"namespace": random.choice(NAMESPACES), "name": format!("s{number}"), "uid": uid, "annotations": {}},
        "spec": {"type": "LoadBalancer", "ipFamilies": families, "sessionAffinity": "None", "externalTrafficPolicy": "Cluster",
            "ports": [{"name": "p0", "protocol": "TCP", "port": 80, "nodePort": 30_000 + 10 * number}]}})
}

/// What the names of its cloud resources start with.
pub fn prefix_of(manifest: &Value) -> String {
    format!("a{}", text(&manifest["metadata"]["uid"]).replace('-', "")).chars().take(32).collect()
}

pub fn annotation<'a>(manifest: &'a Value, key: &str) -> &'a str {
    text(&manifest["metadata"]["annotations"][format!("{PREFIX}{key}")])
}

/// The keys that a manifest sets: annotations without their prefix, and fields as `spec.FIELD`.
pub fn keys(manifest: &Value) -> Vec<String> {
    let annotations = manifest["metadata"]["annotations"].as_object().into_iter().flatten();
    let fields = manifest["spec"].as_object().into_iter().flatten().map(|(field, _)| format!("spec.{field}"));
    annotations.filter_map(|(key, _)| Some(key.strip_prefix(PREFIX)?.into())).chain(fields).collect()
}

/// `port_80_no_lb_rule` becomes `port_N_no_lb_rule`.
pub fn generic(key: &str) -> String {
    let rest = key.strip_prefix("port_").and_then(|rest| rest.split_once('_'));
    rest.map_or_else(|| key.into(), |(_, rest)| format!("port_N_{rest}"))
}

impl Draft<'_> {
    pub fn number(&self) -> u16 {
        text(&self.manifest["metadata"]["name"]).trim_start_matches('s').parse().unwrap()
    }

    pub fn chance(&mut self, chance: f32) -> bool {
        self.random.f32() < chance
    }

    pub fn get(&self, key: &str) -> &str {
        annotation(&self.manifest, key)
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        match key.strip_prefix("spec.") {
            Some(field) => self.manifest["spec"][field] = value.into(),
            None => self.manifest["metadata"]["annotations"][format!("{PREFIX}{key}")] = value.into(),
        }
    }

    pub fn pick(&mut self, key: &str, values: &[&str]) {
        let value = *self.random.choice(values).unwrap();
        self.set(key, value);
    }

    /// Sets the key half of the time.
    pub fn maybe(&mut self, key: &str, values: &[&str]) {
        if self.random.bool() {
            self.pick(key, values);
        }
    }

    pub fn flag(&mut self, key: &str) {
        self.pick(key, &["true", "true", "true", "true", "True", "false"]);
    }

    /// Removes these keys, and returns whether any was set.
    pub fn clear(&mut self, doomed: &[&str]) -> bool {
        let mut found = keys(&self.manifest);
        found.retain(|key| doomed.contains(&generic(key).as_str()));
        for key in &found {
            let (object, key) = match key.strip_prefix("spec.") {
                Some(field) => (&mut self.manifest["spec"], field.to_owned()),
                None => (&mut self.manifest["metadata"]["annotations"], format!("{PREFIX}{key}")),
            };
            object.as_object_mut().unwrap().remove(&key);
        }
        !found.is_empty()
    }

    pub fn is_internal(&self) -> bool {
        self.get(INTERNAL) == "true"
    }

    /// For each family, whether it is IPv6.
    pub fn families(&self) -> Vec<bool> {
        items(&self.manifest["spec"]["ipFamilies"]).iter().map(|family| family == "IPv6").collect()
    }

    pub fn ports(&mut self) -> &mut Vec<Value> {
        self.manifest["spec"]["ports"].as_array_mut().unwrap()
    }

    /// The number of one of its ports.
    pub fn some_port(&mut self) -> String {
        self.random.choice(items(&self.manifest["spec"]["ports"])).unwrap()["port"].to_string()
    }
}
