//! What the API server would hold after the manifests were applied.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Context;
use cloudgate_controllers::{
    preview::Survey,
    service::{LAST_APPLIED, adoption::as_taken_over},
};
use cloudgate_proto::common::v1::Warning;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use serde_json::{Value, json};

use super::{
    allocate::Allocator,
    check,
    manifests::{Manifest, Manifests},
};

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
        Some(live) => serde_json::from_value(updated(&as_taken_over(live.clone()), &manifest)?)?,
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
