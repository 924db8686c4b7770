//! From a Kubernetes Service to the little that the controller keeps of it.

use std::collections::BTreeMap;

use cloudgate_proto::{common::v1::ServiceReference, loadbalancer::v1 as api};
use k8s_openapi::{
    api::core::v1::{LoadBalancerIngress, Service, ServicePort},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::ResourceExt;

use super::{ACCESS, FINALIZER, READY, adoption};
use crate::events::Subject;

/// A copy of the whole object, which would only make every request larger.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Debug, PartialEq)]
pub struct Tracked {
    pub service: api::Service,
    /// Whether it should have a load balancer from this controller.
    pub is_wanted: bool,
    /// Whether its type is LoadBalancer.
    pub is_balanced: bool,
    /// Whether it belongs to another controller, which may use the same finalizer.
    pub has_class: bool,
    pub is_deleted: bool,
    pub finalizers: Vec<String>,
    pub ready: Option<Condition>,
    /// Whether it has the condition that says it is adopted, which an edit outdates.
    pub is_marked_adopted: bool,
    /// Who could reach it when it was last served, in the cloud's words.
    pub served_access: String,
    /// The kind of object that must be read before it can be described to the cloud.
    pub awaits: Option<&'static str>,
}

/// Without what changes by itself.
pub fn asked(service: &api::Service) -> api::Service {
    api::Service { ingress: Vec::new(), endpoint_nodes: None, finalizers: None, ..service.clone() }
}

impl Tracked {
    pub fn of(object: &Service) -> Self {
        Self::among(&[], object)
    }

    /// `classes` are served as if they were none.
    pub fn among(classes: &[String], object: &Service) -> Self {
        let spec = object.spec.as_ref();
        let class = spec.and_then(|spec| spec.load_balancer_class.as_ref());
        let has_class = class.is_some_and(|class| !classes.contains(class));
        let is_balanced = spec.is_some_and(|spec| spec.type_.as_deref() == Some("LoadBalancer"));
        let conditions = object.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let [ready, mark, access] = [READY, adoption::ADOPTED, ACCESS]
            .map(|kind| conditions.clone().find(|condition| condition.type_ == kind));
        let service = describe(object);
        let adopted = adoption::is_adopted(&service, ready, mark);
        Self {
            service: api::Service { adopted, peers_are_complete: true, ..service },
            is_wanted: is_balanced && !has_class && object.metadata.deletion_timestamp.is_none(),
            is_balanced,
            has_class,
            is_deleted: object.metadata.deletion_timestamp.is_some(),
            finalizers: object.metadata.finalizers.clone().unwrap_or_default(),
            ready: ready.cloned(),
            is_marked_adopted: mark.is_some(),
            served_access: access.map(|access| access.message.clone()).unwrap_or_default(),
            awaits: None,
        }
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
    }

    /// Whether the controller has anything to do for it, judging by the object alone.
    pub fn is_ours(&self) -> bool {
        self.is_wanted || self.has_finalizer() && (!self.has_class || self.ready.is_some())
    }

    /// Whether both ask the same of the cloud. Status and finalizers play no part. Nor do
    /// endpoints, which can change so often that no call would end if each change overtook it.
    pub fn asks_the_same(&self, other: &Self) -> bool {
        match (self.is_wanted, other.is_wanted) {
            (true, true) => asked(&self.service) == asked(&other.service),
            (own, others) => {
                own == others
                    && self.service.uid == other.service.uid
                    && self.service.annotations == other.service.annotations
            }
        }
    }

    /// Whether a call for `earlier` has to be cancelled for this. If any annotation counted, a Service with one that
    /// keeps changing would never see the end of a call. Such a change is sent once the call has ended.
    pub fn overtakes(&self, earlier: &Self, setting_prefixes: &[String]) -> bool {
        let with_only_settings = |tracked: &Self| {
            let mut tracked = tracked.clone();
            let annotations = &mut tracked.service.annotations;
            annotations.retain(|key, _| setting_prefixes.iter().any(|prefix| key.starts_with(prefix)));
            tracked
        };
        !self.asks_the_same(earlier)
            && (setting_prefixes.is_empty()
                || !with_only_settings(self).asks_the_same(&with_only_settings(earlier)))
    }

    /// Addresses without the finalizer are those of something like MetalLB, and say nothing of the cloud.
    pub fn reference(&self) -> ServiceReference {
        let service = &self.service;
        let mut addresses = Vec::new();
        if self.has_finalizer() {
            addresses.extend(service.ingress.iter().map(|it| it.ip.clone()).filter(|ip| !ip.is_empty()));
        }
        ServiceReference {
            namespace: service.namespace.clone(),
            name: service.name.clone(),
            uid: service.uid.clone(),
            addresses,
            has_changed_type: self.has_finalizer() && !self.is_balanced,
        }
    }

    pub fn subject(&self) -> Subject {
        let service = &self.service;
        Subject {
            kind: "Service",
            namespace: service.namespace.clone(),
            name: service.name.clone(),
            uid: service.uid.clone(),
        }
    }
}

/// With a class, the Services of that class look as if they had none, and all others as another controller's.
pub fn as_seen_with(class: Option<&str>, mut object: Service) -> Service {
    let Some((class, spec)) = class.zip(object.spec.as_mut()) else { return object };
    if spec.load_balancer_class.take_if(|named| named == class).is_none() {
        spec.load_balancer_class.get_or_insert_default();
        // Another cloudgate's condition would make it look like one that this controller has served.
        object.status.iter_mut().for_each(|status| status.conditions = None);
    }
    object
}

/// Wider than `is_ours`, since a controller of another class may name its resources as this one does.
pub fn may_use_cloud(object: &Service) -> bool {
    object.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("LoadBalancer"))
        || Tracked::of(object).has_finalizer()
}

/// Those of an object's labels that have one of these keys.
pub fn picked(object: &impl ResourceExt, keys: &[String]) -> BTreeMap<String, String> {
    keys.iter().filter_map(|key| Some((key.clone(), object.labels().get(key)?.clone()))).collect()
}

/// A Service as the API takes it.
pub fn describe(object: &Service) -> api::Service {
    let metadata = &object.metadata;
    let spec = object.spec.clone().unwrap_or_default();
    let annotations = metadata.annotations.iter().flatten().filter(|(key, _)| *key != LAST_APPLIED);
    let balancer = object.status.as_ref().and_then(|status| status.load_balancer.as_ref());
    let ingress = balancer.into_iter().flat_map(|balancer| balancer.ingress.iter().flatten());
    let family =
        |name: &String| if name == "IPv6" { api::IpFamily::Ipv6 } else { api::IpFamily::Ipv4 }.into();
    api::Service {
        namespace: metadata.namespace.clone().unwrap_or_default(),
        name: metadata.name.clone().unwrap_or_default(),
        uid: metadata.uid.clone().unwrap_or_default(),
        annotations: annotations.map(|(key, value)| (key.clone(), value.clone())).collect(),
        ports: spec.ports.into_iter().flatten().map(port).collect(),
        ip_families: spec.ip_families.iter().flatten().map(family).collect(),
        client_ip_affinity: spec.session_affinity.as_deref() == Some("ClientIP"),
        local_traffic_only: spec.external_traffic_policy.as_deref() == Some("Local"),
        health_check_node_port: spec.health_check_node_port.unwrap_or_default(),
        load_balancer_ip: spec.load_balancer_ip.unwrap_or_default(),
        load_balancer_class: spec.load_balancer_class.unwrap_or_default(),
        source_ranges: spec.load_balancer_source_ranges.unwrap_or_default(),
        ingress: ingress.map(entrance).filter(|ingress| *ingress != api::Ingress::default()).collect(),
        ..api::Service::default()
    }
}

fn entrance(ingress: &LoadBalancerIngress) -> api::Ingress {
    api::Ingress {
        ip: ingress.ip.clone().unwrap_or_default(),
        hostname: ingress.hostname.clone().unwrap_or_default(),
        proxied: ingress.ip_mode.as_deref() == Some("Proxy"),
    }
}

fn port(port: ServicePort) -> api::Port {
    let protocol = match port.protocol.as_deref() {
        Some("UDP") => api::Protocol::Udp,
        Some("SCTP") => api::Protocol::Sctp,
        _ => api::Protocol::Tcp,
    };
    api::Port {
        name: port.name.unwrap_or_default(),
        protocol: protocol.into(),
        port: port.port,
        node_port: port.node_port.unwrap_or_default(),
        app_protocol: port.app_protocol.unwrap_or_default(),
    }
}
