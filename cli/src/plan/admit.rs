//! What the API server would hold after the manifests were applied.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use anyhow::Context;
use cloudgate_controllers::{preview::Survey, service::LAST_APPLIED};
use cloudgate_proto::common::v1::Warning;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use serde_json::{Value, json};

use super::{
    check,
    manifests::{Manifest, Manifests},
};

/// What the API server chooses by itself.
struct Allocator {
    /// The cluster's address families, the primary one first.
    families: Vec<String>,
    taken_ports: BTreeSet<i32>,
    has_guessed: bool,
}

/// Puts the manifests' objects in the survey, after those that are there. Returns notes for the reader.
pub fn apply(
    manifests: Manifests,
    namespace: &str,
    pod_ranges: &[IpNet],
    survey: &mut Survey,
) -> anyhow::Result<Vec<Warning>> {
    let Manifests { services, namespaces, mut notes } = manifests;
    survey.namespaces.extend(namespaces);
    let mut allocator = Allocator::new(survey, pod_ranges);
    for Manifest { source, mut object } in services {
        if object["metadata"]["namespace"].as_str().is_none_or(str::is_empty) {
            object["metadata"]["namespace"] = namespace.into();
        }
        let [namespace, name] =
            ["namespace", "name"].map(|key| object["metadata"][key].as_str().map(str::to_owned));
        let title = format!("{source}: Service {}", name.as_deref().unwrap_or_default().escape_debug());
        let is_it = |live: &Service| live.metadata.namespace == namespace && live.metadata.name == name;
        let live = survey.services.iter().position(is_it).map(|index| survey.services.remove(index));
        let service =
            admit(object, live.as_ref(), survey.nodes.is_some(), &mut allocator).context(title.clone())?;
        if !service.spec.as_ref().is_some_and(|spec| is_balanced(spec) && spec.load_balancer_class.is_none())
        {
            notes.push(Warning::new(
                "NoLoadBalancer",
                format!("{title} is not of type LoadBalancer, or has a loadBalancerClass"),
            ));
        }
        if !survey.namespaces.iter().any(|known| known.metadata.name == namespace) {
            survey.namespaces.push(serde_json::from_value(json!({"metadata": {"name": namespace}}))?);
        }
        survey.services.push(service);
    }
    for metadata in survey.namespaces.iter_mut().map(|namespace| &mut namespace.metadata) {
        let name = metadata.name.clone().unwrap_or_default();
        metadata.labels.get_or_insert_default().insert("kubernetes.io/metadata.name".into(), name);
    }
    if allocator.has_guessed {
        let message = "Kubernetes has yet to choose some UIDs or node ports, so those shown will differ";
        notes.push(Warning::new("Placeholders", message));
    }
    Ok(notes)
}

fn is_balanced(spec: &ServiceSpec) -> bool {
    spec.type_.as_deref() == Some("LoadBalancer")
}

fn admit(
    manifest: Value,
    live: Option<&Service>,
    has_cluster: bool,
    allocator: &mut Allocator,
) -> anyhow::Result<Service> {
    let mut service: Service = match live {
        Some(live) => serde_json::from_value(updated(live, &manifest)?)?,
        None => serde_json::from_value(check::without_nulls(manifest))?,
    };
    // Without a cluster, an exported Service is taken at its word.
    if live.is_none() && (has_cluster || service.metadata.uid.is_none()) {
        let mut hasher = DefaultHasher::new();
        (&service.metadata.namespace, &service.metadata.name).hash(&mut hasher);
        let hash = hasher.finish();
        service.metadata.uid =
            Some(format!("00000000-0000-0000-{:04x}-{:012x}", hash >> 48, hash << 16 >> 16));
        (service.status, service.metadata.finalizers, service.metadata.deletion_timestamp) =
            (None, None, None);
        allocator.has_guessed |= service.spec.as_ref().is_some_and(is_balanced);
    }
    let spec = service.spec.get_or_insert_default();
    check::values(&service.metadata, spec)?;
    if is_balanced(spec) {
        let before = live.and_then(|live| live.spec.clone()).unwrap_or_default();
        allocator.give_ports(spec, &before)?;
        allocator.give_families(spec, &before);
    }
    Ok(service)
}

/// As `kubectl apply` merges. If that has never been used on the Service, the manifest is taken to be whole.
fn updated(live: &Service, manifest: &Value) -> anyhow::Result<Value> {
    let mut object = serde_json::to_value(live)?;
    let applied = object["metadata"]["annotations"][LAST_APPLIED].as_str();
    let earlier = applied.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| object.clone());
    merge(&mut object["spec"], &earlier["spec"], &manifest["spec"]);
    for part in ["annotations", "labels"] {
        merge(&mut object["metadata"][part], &earlier["metadata"][part], &manifest["metadata"][part]);
    }
    Ok(check::without_nulls(object))
}

/// Sets what `new` has, removes what only `earlier` had, and keeps the rest.
fn merge(live: &mut Value, earlier: &Value, new: &Value) {
    let mut fields = live.as_object().cloned().unwrap_or_default();
    fields.retain(|key, _| earlier.get(key).is_none());
    fields.extend(new.as_object().cloned().unwrap_or_default());
    *live = fields.into();
}

impl Allocator {
    /// No role that lists only Services and Nodes can read the cluster's families, so they are inferred.
    fn new(survey: &Survey, pod_ranges: &[IpNet]) -> Self {
        let specs = || survey.services.iter().filter_map(|service| service.spec.as_ref());
        let is_api = |service: &&Service| {
            (service.metadata.namespace.as_deref(), service.metadata.name.as_deref())
                == (Some("default"), Some("kubernetes"))
        };
        let of_api = survey.services.iter().filter(is_api).filter_map(|service| service.spec.as_ref());
        let of_services = of_api.chain(specs()).flat_map(|spec| spec.ip_families.clone().unwrap_or_default());
        let of_nodes =
            survey.nodes.iter().flatten().filter_map(|node| node.spec.as_ref()?.pod_cidrs.as_ref()).flatten();
        let ranges = pod_ranges.iter().map(ToString::to_string).chain(of_nodes.cloned());
        let mut families = Vec::new();
        for family in
            of_services.chain(ranges.map(|range| if range.contains(':') { "IPv6" } else { "IPv4" }.into()))
        {
            if !families.contains(&family) {
                families.push(family);
            }
        }
        let ports = specs().flat_map(|spec| {
            spec.ports.iter().flatten().map(|port| port.node_port).chain([spec.health_check_node_port])
        });
        Self { families, taken_ports: ports.flatten().collect(), has_guessed: false }
    }

    fn free_port(&mut self) -> anyhow::Result<i32> {
        self.has_guessed = true;
        (30_000..=65_535)
            .find(|port| self.taken_ports.insert(*port))
            .context("spec.ports: no node port is free")
    }

    /// A port keeps its node port if it keeps its number or its name.
    fn give_ports(&mut self, spec: &mut ServiceSpec, before: &ServiceSpec) -> anyhow::Result<()> {
        let chosen = |port: Option<i32>| port.filter(|port| *port != 0);
        let text = |text: &Option<String>, default| text.clone().unwrap_or_else(|| String::from(default));
        let (ports, old) = (spec.ports.get_or_insert_default(), before.ports.as_deref().unwrap_or_default());
        let by_number = |old: &ServicePort, new: &ServicePort| {
            old.port == new.port && text(&old.protocol, "TCP") == text(&new.protocol, "TCP")
        };
        let by_name = |old: &ServicePort, new: &ServicePort| text(&old.name, "") == text(&new.name, "");
        let mut own = BTreeSet::from_iter(ports.iter().filter_map(|port| chosen(port.node_port)));
        for is_same in [&by_number as &dyn Fn(&ServicePort, &ServicePort) -> bool, &by_name] {
            for port in ports.iter_mut().filter(|port| chosen(port.node_port).is_none()) {
                let kept = old.iter().find(|old| is_same(old, port)).and_then(|old| old.node_port);
                port.node_port = kept.filter(|kept| !own.contains(kept));
            }
            own.extend(ports.iter().filter_map(|port| port.node_port));
        }
        self.taken_ports.extend(own);
        let mut by_port = BTreeMap::new();
        for port in ports.iter_mut().filter(|_| spec.allocate_load_balancer_node_ports != Some(false)) {
            // TCP and UDP on one port share a node port.
            let node_port =
                port.node_port.or(by_port.get(&port.port).copied()).map_or_else(|| self.free_port(), Ok)?;
            port.node_port = Some(*by_port.entry(port.port).insert_entry(node_port).get());
        }
        let kept = chosen(spec.health_check_node_port).or(before.health_check_node_port);
        let is_local = spec.external_traffic_policy.as_deref() == Some("Local");
        spec.health_check_node_port =
            is_local.then(|| kept.map_or_else(|| self.free_port(), Ok)).transpose()?;
        Ok(())
    }

    fn give_families(&self, spec: &mut ServiceSpec, before: &ServiceSpec) {
        let policy = spec.ip_family_policy.clone().or_else(|| before.ip_family_policy.clone());
        let mut families = spec.ip_families.take().or_else(|| before.ip_families.clone()).unwrap_or_default();
        if families.is_empty() {
            families.push(self.families.first().map_or("IPv4", String::as_str).into());
        }
        let other = if families.first().is_some_and(|first| first == "IPv6") { "IPv4" } else { "IPv6" };
        let adds_other = match policy.as_deref() {
            Some("RequireDualStack") => true,
            // A Service that already preferred both is not upgraded when the cluster is.
            Some("PreferDualStack") => policy != before.ip_family_policy && self.families.len() > 1,
            _ => false,
        };
        if spec.ip_family_policy.as_deref() == Some("SingleStack") {
            families.truncate(1);
        } else if adds_other && families.len() == 1 {
            families.push(other.into());
        }
        spec.ip_families = Some(families);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied(live: Option<Value>, manifest: Value, pod_ranges: &[&str]) -> anyhow::Result<Value> {
        let services = live.map(|live| serde_json::from_value(live).unwrap()).into_iter().collect();
        let mut survey = Survey::default();
        (survey.services, survey.nodes) = (services, Some(Vec::new()));
        let services = vec![Manifest { source: "app.yaml".into(), object: manifest }];
        let ranges = Vec::from_iter(pod_ranges.iter().map(|range| range.parse().unwrap()));
        apply(Manifests { services, ..Manifests::default() }, "shop", &ranges, &mut survey)?;
        Ok(json!(survey.services.last()))
    }

    fn web(mut spec: Value) -> Value {
        spec.as_object_mut().unwrap().entry("type").or_insert("LoadBalancer".into());
        spec.as_object_mut().unwrap().entry("ports").or_insert(json!([{"port": 80}]));
        json!({"metadata": {"name": "web", "namespace": "shop"}, "spec": spec})
    }

    fn node_ports(service: &Value) -> Value {
        service["spec"]["ports"].as_array().unwrap().iter().map(|port| port["nodePort"].clone()).collect()
    }

    #[test]
    fn a_new_service_gets_what_kubernetes_would_give_it() {
        let ports = json!([{"name": "a", "port": 53}, {"name": "b", "port": 53, "protocol": "UDP"},
            {"name": "c", "port": 80, "nodePort": 30000}]);
        let new = applied(None, web(json!({"ports": ports, "externalTrafficPolicy": "Local"})), &[]).unwrap();
        assert_eq!(
            (node_ports(&new), &new["spec"]["healthCheckNodePort"]),
            (json!([30001, 30001, 30000]), &json!(30002))
        );
        let bare = applied(None, web(json!({"allocateLoadBalancerNodePorts": false})), &[]).unwrap();
        assert_eq!(node_ports(&bare), json!([null]));
        let cases: [(&str, &[&str], &[&str]); 5] = [
            ("SingleStack", &[], &["IPv4"]),
            ("SingleStack", &["fd00::/48", "10.0.0.0/8"], &["IPv6"]),
            ("PreferDualStack", &["10.0.0.0/8"], &["IPv4"]),
            ("PreferDualStack", &["10.0.0.0/8", "fd00::/48"], &["IPv4", "IPv6"]),
            ("RequireDualStack", &[], &["IPv4", "IPv6"]),
        ];
        for (policy, ranges, families) in cases {
            let new = applied(None, web(json!({"ipFamilyPolicy": policy})), ranges).unwrap();
            assert_eq!(new["spec"]["ipFamilies"], json!(families), "{policy} {ranges:?}");
        }
    }

    #[test]
    fn a_live_service_keeps_its_identity_and_what_the_manifest_never_set() {
        let ports = json!([{"name": "a", "port": 80, "nodePort": 31000}, {"name": "b", "port": 81, "nodePort": 31001}]);
        let mut live = web(json!({"ports": ports, "loadBalancerIP": "192.0.2.1", "ipFamilies": ["IPv6"]}));
        let earlier = json!({"metadata": {"annotations": {"dropped": "1"}}}).to_string();
        live["metadata"]["uid"] = "live".into();
        live["metadata"]["annotations"] = json!({"dropped": "1", "theirs": "2", LAST_APPLIED: earlier});
        let ports =
            json!([{"name": "renamed", "port": 80}, {"name": "b", "port": 82}, {"name": "a", "port": 83}]);
        let manifest = web(json!({"ports": ports}));

        let merged = applied(Some(live.clone()), manifest.clone(), &[]).unwrap();
        assert_eq!(
            (node_ports(&merged), &merged["metadata"]["uid"]),
            (json!([31000, 31001, 30000]), &json!("live"))
        );
        assert_eq!(merged["metadata"]["annotations"], json!({"theirs": "2", LAST_APPLIED: earlier}));
        assert_eq!(merged["spec"]["loadBalancerIP"], "192.0.2.1");

        live["metadata"]["annotations"] = json!({"dropped": "1"});
        let replaced = applied(Some(live), manifest, &[]).unwrap();
        assert_eq!(
            (&replaced["metadata"]["annotations"], &replaced["spec"]["loadBalancerIP"]),
            (&json!({}), &Value::Null)
        );
        assert_eq!(
            (node_ports(&replaced), &replaced["spec"]["ipFamilies"]),
            (node_ports(&merged), &json!(["IPv6"]))
        );
    }

    #[test]
    fn a_value_that_kubernetes_would_refuse_is_not_read_as_the_default() {
        let cases = [
            (json!({"type": "Loadbalancer"}), "spec.type"),
            (json!({"externalTrafficPolicy": "local"}), "spec.externalTrafficPolicy"),
            (json!({"ports": [{"port": 53, "protocol": "udp"}]}), "spec.ports[0].protocol"),
            (json!({"ports": [{"targetPort": 80}]}), "spec.ports[0].port"),
            (json!({"ports": [{"port": 80}, {"port": 81}]}), "spec.ports[0].name"),
            (json!({"loadBalancerSourceRanges": ["10.0.0.1"]}), "spec.loadBalancerSourceRanges"),
        ];
        let misnamed = applied(None, json!({"metadata": {"name": "Web"}}), &[]).unwrap_err();
        assert!(format!("{misnamed:#}").starts_with("app.yaml: Service Web: metadata.name: "));
        for (spec, field) in cases {
            let error = format!("{:#}", applied(None, web(spec), &[]).unwrap_err());
            assert!(error.starts_with(&format!("app.yaml: Service web: {field}: ")), "{error}");
        }
    }
}
