//! Writing to Services. Each patch names the UID, so it cannot land on a successor of the same name.

use std::collections::BTreeMap;

use cloudgate_proto::loadbalancer::v1::{Ingress, Outcome};
use cloudgate_runtime::Failure;
use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{Api, Client, api::Patch};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tonic::Code;

use super::{
    ACCESS, FINALIZER, READY,
    adoption::{self, ADOPTED},
    convert::Tracked,
};
use crate::{
    request::{Problem, bounded},
    write_priority::WritePriority,
};

/// Each request in flight takes a connection.
const MAX_AT_ONCE: usize = 16;

/// What a Service's status should say.
#[derive(Clone, Debug)]
pub struct Report {
    /// `None` leaves the addresses as they are.
    pub ingress: Option<Vec<Ingress>>,
    /// `None` leaves it as it is.
    pub access: Option<String>,
    pub is_ready: bool,
    pub reason: String,
    pub message: String,
}

impl Report {
    pub fn ready(ingress: Vec<Ingress>) -> Self {
        Self {
            ingress: Some(ingress),
            access: None,
            is_ready: true,
            reason: "Provisioned".into(),
            message: "The load balancer is ready".into(),
        }
    }

    pub fn pending(reason: &str, message: &str) -> Self {
        Self { ingress: None, access: None, is_ready: false, reason: reason.into(), message: message.into() }
    }
}

pub struct Patches {
    client: Client,
    slots: Semaphore,
    write_priority: WritePriority,
}

impl Patches {
    pub fn new(client: Client, write_priority: WritePriority) -> Self {
        Self { client, slots: Semaphore::new(MAX_AT_ONCE), write_priority }
    }

    pub async fn add_finalizer(&self, tracked: &Tracked) -> Result<(), Failure> {
        self.send(tracked, json!({"metadata": {"finalizers": [FINALIZER]}})).await
    }

    /// Sets the annotations and finalizers that `outcome` names.
    pub async fn metadata(&self, tracked: &Tracked, outcome: &Outcome) -> Result<(), Failure> {
        match metadata_patch(outcome) {
            Some(metadata) => self.send(tracked, json!({"metadata": metadata})).await,
            None => Ok(()),
        }
    }

    /// Writes nothing if the status says it already.
    pub async fn status(&self, tracked: &Tracked, report: &Report) -> Result<(), Failure> {
        match status_patch(tracked, report) {
            Some(status) => self.send(tracked, json!({"status": status})).await,
            None => Ok(()),
        }
    }

    /// For an edit that has failed after it took effect.
    pub async fn access(&self, tracked: &Tracked, access: &str) -> Result<(), Failure> {
        if access.is_empty() || access == tracked.served_access {
            return Ok(());
        }
        self.send(tracked, json!({"status": {"conditions": [access_condition(access)]}})).await
    }

    /// Comes before the first cloud write after an edit, so that undoing the edit cannot hide what it began.
    pub async fn end_adoption(&self, tracked: &Tracked) -> Result<(), Failure> {
        if !tracked.is_marked_adopted || tracked.service.adopted {
            return Ok(());
        }
        self.send(tracked, json!({"status": {"conditions": [without(ADOPTED)]}})).await
    }

    /// The addresses of a Service that has moved to a class, or is served elsewhere, are the other
    /// controller's, and stay.
    pub async fn clear_status(&self, tracked: &Tracked, is_served_elsewhere: bool) -> Result<(), Failure> {
        let mut status = json!({"conditions": [without(READY), without(ADOPTED), without(ACCESS)]});
        if !tracked.has_class && !is_served_elsewhere {
            status["loadBalancer"] = json!({"ingress": null});
        }
        self.send(tracked, json!({"status": status})).await
    }

    async fn send(&self, tracked: &Tracked, mut patch: Value) -> Result<(), Failure> {
        let service = &tracked.service;
        patch["metadata"]["uid"] = service.uid.as_str().into();
        let services = Api::<Service>::namespaced(self.client.clone(), &service.namespace);
        let patch = Patch::Strategic(patch);
        let _urgent = self.write_priority.join();
        let _slot = self.slots.acquire().await;
        let parameters = Default::default();
        // The status takes finalizers and annotations too, and is all that stock's own account may patch.
        let patching = services.patch_status(&service.name, &parameters, &patch);
        bounded(patching).await.map(drop).map_err(|Problem { code, message }| {
            let is_gone = code == Some(404)
                || message.contains("metadata.uid")
                || message.contains("UID in precondition");
            let code = if is_gone { Code::NotFound } else { Code::Unavailable };
            Failure::new(code, "KubernetesUpdateFailed", format!("cannot update the Service: {message}"))
        })
    }
}

fn without(condition: &str) -> Value {
    json!({"type": condition, "$patch": "delete"})
}

fn metadata_patch(outcome: &Outcome) -> Option<Value> {
    let set = outcome.set_annotations.iter().map(|(key, value)| (key, Some(value)));
    let annotations =
        BTreeMap::from_iter(set.chain(outcome.remove_annotations.iter().map(|key| (key, None))));
    let fields = [
        ("annotations", json!(annotations), annotations.is_empty()),
        ("finalizers", json!(outcome.add_finalizers), outcome.add_finalizers.is_empty()),
        (
            "$deleteFromPrimitiveList/finalizers",
            json!(outcome.remove_finalizers),
            outcome.remove_finalizers.is_empty(),
        ),
    ];
    let set: serde_json::Map<String, Value> = fields
        .into_iter()
        .filter(|(_, _, is_empty)| !is_empty)
        .map(|(name, value, _)| (name.into(), value))
        .collect();
    (!set.is_empty()).then(|| set.into())
}

fn status_patch(tracked: &Tracked, report: &Report) -> Option<Value> {
    let status = if report.is_ready { "True" } else { "False" };
    let unmoved = tracked.ready.as_ref().filter(|ready| ready.status == status);
    let new_ingress = report.ingress.as_ref().filter(|ingress| **ingress != tracked.service.ingress);
    let new_access = report.access.as_ref().filter(|access| **access != tracked.served_access);
    if new_ingress.is_none()
        && new_access.is_none()
        && unmoved.is_some_and(|ready| ready.reason == report.reason && ready.message == report.message)
    {
        return None;
    }
    let since = unmoved.map_or_else(|| Time(Timestamp::now()), |ready| ready.last_transition_time.clone());
    let condition = json!({"type": READY, "status": status, "reason": report.reason,
        "message": report.message, "lastTransitionTime": since});
    let mark = (tracked.service.adopted && !tracked.is_marked_adopted)
        .then(|| json!(adoption::condition(&tracked.service, since)));
    let conditions =
        [condition].into_iter().chain(mark).chain(new_access.map(|access| access_condition(access)));
    let mut patch = json!({"conditions": Value::from_iter(conditions)});
    if let Some(ingress) = new_ingress {
        patch["loadBalancer"] = json!({"ingress": Value::from_iter(ingress.iter().map(entrance))});
    }
    Some(patch)
}

fn access_condition(access: &str) -> Value {
    if access.is_empty() {
        return without(ACCESS);
    }
    json!({"type": ACCESS, "status": "True", "reason": "Served", "message": access,
        "lastTransitionTime": Time(Timestamp::now())})
}

fn entrance(ingress: &Ingress) -> Value {
    let mode = if ingress.proxied { "Proxy" } else { "" };
    let fields = [("ip", ingress.ip.as_str()), ("hostname", &ingress.hostname), ("ipMode", mode)];
    fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outcome_becomes_one_merge_patch_or_none() {
        assert_eq!(metadata_patch(&Outcome::default()), None);
        let outcome = Outcome {
            set_annotations: [("a".into(), "1".into())].into(),
            remove_annotations: vec!["b".into()],
            remove_finalizers: vec!["old".into()],
            ..Outcome::default()
        };
        assert_eq!(
            metadata_patch(&outcome),
            Some(
                json!({"annotations": {"a": "1", "b": null}, "$deleteFromPrimitiveList/finalizers": ["old"]})
            )
        );
    }
}
