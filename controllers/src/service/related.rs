//! What a cloud may ask to know about a Service beyond the object: its Namespace and its endpoints.

use std::collections::{BTreeMap, BTreeSet};

use cloudgate_proto::loadbalancer::v1::{DescribeResponse, Finalizers, NodeNames};
use k8s_openapi::api::{
    core::v1::{Namespace, Service},
    discovery::v1::EndpointSlice,
};
use kube::{ResourceExt, runtime::watcher::Event};

use super::convert::{Tracked, picked};
use crate::mirror::Mirror;

const SERVICE_NAME: &str = "kubernetes.io/service-name";

pub struct RelatedObjects {
    pub needs: DescribeResponse,
    namespaces: Mirror<BTreeMap<String, String>>,
    /// Each slice's Service and nodes.
    slices: Mirror<(String, BTreeSet<String>)>,
}

impl RelatedObjects {
    pub fn new(needs: DescribeResponse) -> Self {
        Self { needs, namespaces: Mirror::default(), slices: Mirror::default() }
    }

    /// Returns whether anything has changed.
    pub fn record_namespace(&mut self, event: Event<Namespace>) -> bool {
        self.namespaces.record(event, |namespace| picked(namespace, &self.needs.namespace_labels))
    }

    /// Endpoints count whether or not they are ready: the health probe decides which get traffic.
    pub fn record_slice(&mut self, event: Event<EndpointSlice>) -> bool {
        self.slices.record(event, |slice| {
            let nodes = slice.endpoints.iter().filter_map(|endpoint| endpoint.node_name.clone());
            (slice.labels().get(SERVICE_NAME).cloned().unwrap_or_default(), nodes.collect())
        })
    }

    pub fn track(&self, object: &Service) -> Tracked {
        let mut tracked = Tracked::among(&self.needs.classes, object);
        if !self.needs.finalizers.is_empty() {
            let asked_for = tracked.finalizers.iter().filter(|own| self.needs.finalizers.contains(own));
            tracked.service.finalizers = Some(Finalizers { items: asked_for.cloned().collect() });
        }
        tracked.service.labels = picked(object, &self.needs.service_labels);
        tracked
    }

    pub fn complete(&self, mut tracked: Tracked) -> Tracked {
        let service = &mut tracked.service;
        tracked.awaits = None;
        if !self.needs.namespace_labels.is_empty() {
            let key = (String::new(), service.namespace.clone());
            match self.namespaces.known.as_ref().and_then(|known| known.get(&key)) {
                Some(labels) => service.namespace_labels.clone_from(labels),
                None => tracked.awaits = Some("namespaces"),
            }
        }
        if self.needs.endpoint_nodes && service.local_traffic_only {
            match &self.slices.known {
                Some(known) => {
                    let nearby = known
                        .range((service.namespace.clone(), String::new())..)
                        .take_while(|((namespace, _), _)| *namespace == service.namespace);
                    let own = nearby.filter(|(_, (owner, _))| *owner == service.name);
                    let nodes = own.map(|(_, (_, nodes))| nodes.clone()).reduce(|all, more| &all | &more);
                    service.endpoint_nodes = nodes.map(|nodes| NodeNames { items: Vec::from_iter(nodes) });
                }
                None => tracked.awaits = Some("endpointslices"),
            }
        }
        tracked
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::mirror::replay;

    fn slice(namespace: &str, name: &str, service: &str, nodes: &[&str]) -> EndpointSlice {
        let endpoints = Value::from_iter(nodes.iter().map(|node| json!({"addresses": [], "nodeName": node})));
        let metadata = json!({"namespace": namespace, "name": name, "labels": {SERVICE_NAME: service}});
        from_value(json!({"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints})).unwrap()
    }

    #[test]
    fn a_service_waits_for_what_was_asked_for_and_gets_only_that() {
        let labels = json!({"team": "a", "other": "b"});
        let object = from_value(json!({"metadata": {"namespace": "shop", "name": "web", "labels": labels},
            "spec": {"externalTrafficPolicy": "Local"}}));
        let object: Service = object.unwrap();
        let seen = |related: &RelatedObjects| related.complete(related.track(&object));
        assert_eq!(seen(&RelatedObjects::new(DescribeResponse::default())), Tracked::of(&object));

        let mut related = RelatedObjects::new(DescribeResponse {
            service_labels: vec!["team".into()],
            namespace_labels: vec!["other".into()],
            endpoint_nodes: true,
            ..DescribeResponse::default()
        });
        assert_eq!(seen(&related).awaits, Some("endpointslices"));
        assert!(related.record_slice(Event::InitDone) && related.record_namespace(Event::InitDone));
        let early = seen(&related);
        assert_eq!((early.awaits, early.service.endpoint_nodes), (Some("namespaces"), None));

        let namespace = from_value(json!({"metadata": {"name": "shop", "labels": labels}})).unwrap();
        assert!(related.record_namespace(Event::Apply(namespace)));
        let slices = [
            slice("shop", "web-1", "web", &["n2", "n1"]),
            slice("shop", "web-2", "web", &["n2", "n3"]),
            slice("shop", "web-3", "api", &["n4"]),
            slice("shops", "web-1", "web", &["n5"]),
        ];
        for event in replay(slices.clone()) {
            related.record_slice(event);
        }
        assert!(!related.record_slice(Event::Apply(slices[0].clone())));
        let Tracked { service, awaits, .. } = seen(&related);
        assert_eq!((awaits, json!(service.labels)), (None, json!({"team": "a"})));
        assert_eq!(json!(service.namespace_labels), json!({"other": "b"}));
        assert_eq!(service.endpoint_nodes.unwrap().items, ["n1", "n2", "n3"]);
    }
}
