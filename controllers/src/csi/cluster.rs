//! What the adapter reads from Kubernetes, and the one thing that it writes: a key's Secret.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use cloudgate_proto::storage::v1::{self as storage, CLAIM_NAME, CLAIM_NAMESPACE};
use cloudgate_runtime::{Failure, failure::with_causes};
use futures::StreamExt;
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Secret},
    storage::v1::VolumeAttachment,
};
use kube::{Api, Client, ResourceExt, api::ObjectMeta};
use tokio::sync::watch;
use tonic::Status;

use crate::mirror::Mirror;

type Texts = BTreeMap<String, String>;
/// An attachment's node and context. `None` for one of another plugin.
type Attachment = Option<(String, Texts)>;

const FIRST_LIST_WITHIN: Duration = Duration::from_secs(30);

pub struct Cluster {
    client: Client,
    attachments: watch::Sender<Mirror<Attachment>>,
}

/// Reads a quantity as the API server writes it: a whole number and a suffix.
fn bytes(quantity: &str) -> Option<i64> {
    let (number, suffix) =
        quantity.split_at(quantity.find(|digit: char| !digit.is_ascii_digit()).unwrap_or(quantity.len()));
    let (base, letter) = suffix.strip_suffix('i').map_or((1000_i64, suffix), |letter| (1024, letter));
    let power =
        ["", "K", "M", "G", "T", "P", "E"].iter().position(|known| known.eq_ignore_ascii_case(letter))?;
    number.parse::<i64>().ok().filter(|_| letter != "m")?.checked_mul(base.pow(power as u32))
}

/// Never a final code: nothing is known about the volume.
fn failed(action: &str) -> impl Fn(kube::Error) -> Status {
    move |error| Status::unavailable(format!("cannot {action}: {}", with_causes(&error)))
}

/// A name goes into a URL, where it must stay one segment.
fn is_object_name(name: &str) -> bool {
    name.len() <= 253
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-.".contains(letter))
}

fn node_of(node: Node) -> storage::Node {
    storage::Node {
        name: node.name_any(),
        provider_id: node.spec.and_then(|spec| spec.provider_id).unwrap_or_default(),
    }
}

impl Cluster {
    pub fn new(client: Client) -> Self {
        Self { client, attachments: watch::Sender::default() }
    }

    pub async fn claim_annotations(&self, parameters: &Texts, keys: &[String]) -> Result<Texts, Status> {
        let claim = parameters.get(CLAIM_NAMESPACE).zip(parameters.get(CLAIM_NAME));
        let Some((namespace, name)) = claim.filter(|_| !keys.is_empty()) else { return Ok(Texts::new()) };
        if !is_object_name(namespace) || !is_object_name(name) {
            return Err(Failure::invalid(CLAIM_NAME, "names no possible claim").into());
        }
        let claims = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), namespace);
        // The provisioner also asks for a claim that has gone, so as to delete what an earlier call made.
        let claim = claims.get_metadata_opt(name).await.map_err(failed("read the claim"))?;
        let mut annotations = claim.and_then(|claim| claim.metadata.annotations).unwrap_or_default();
        annotations.retain(|key, _| keys.contains(key));
        Ok(annotations)
    }

    /// A Node that has gone leaves only its name.
    pub async fn node(&self, name: String) -> Result<storage::Node, Status> {
        let nodes = Api::<Node>::all(self.client.clone());
        let node = if is_object_name(&name) {
            nodes.get_opt(&name).await.map_err(failed("read the Node"))?
        } else {
            None
        };
        Ok(node.map_or(storage::Node { name, provider_id: String::new() }, node_of))
    }

    /// Creates a Secret, and leaves one that exists as it is.
    pub async fn keep_secret(&self, namespace: &str, name: &str, data: Texts) -> Result<(), Status> {
        let secret = Secret {
            metadata: ObjectMeta { name: Some(name.into()), ..Default::default() },
            type_: Some("Opaque".into()),
            string_data: Some(data),
            ..Default::default()
        };
        let problem = match Api::namespaced(self.client.clone(), namespace)
            .create(&Default::default(), &secret)
            .await
        {
            Ok(_) => return Ok(()),
            Err(kube::Error::Api(refusal)) if refusal.reason == "AlreadyExists" => return Ok(()),
            // Not its message, in which an admission webhook may quote the Secret.
            Err(kube::Error::Api(refusal)) => format!("{} {}", refusal.code, refusal.reason),
            Err(_) => "the API server did not answer".into(),
        };
        Err(Status::unavailable(format!("cannot create the Secret {namespace}/{name}: {problem}")))
    }

    pub async fn follow_attachments(&self, plugin: &str) {
        let entry = |VolumeAttachment { spec, status, .. }: &VolumeAttachment| {
            let context = status.as_ref().and_then(|status| status.attachment_metadata.clone());
            (spec.attacher == plugin).then(|| (spec.node_name.clone(), context.unwrap_or_default()))
        };
        let mut changes = pin!(crate::watch::changes::<VolumeAttachment>(self.client.clone()));
        while let Some(change) = changes.next().await {
            self.attachments.send_if_modified(|mirror| mirror.record(change, entry));
        }
    }

    pub async fn attachments_of(&self, node: &str) -> Result<Vec<storage::Attachment>, Status> {
        let mut attachments = self.attachments.subscribe();
        let Ok(Ok(mirror)) =
            tokio::time::timeout(FIRST_LIST_WITHIN, attachments.wait_for(|mirror| mirror.known.is_some()))
                .await
        else {
            return Err(Status::unavailable("cannot list VolumeAttachments; the adapter's log says why"));
        };
        let own =
            mirror.known.iter().flat_map(BTreeMap::values).flatten().filter(|(holder, _)| holder == node);
        Ok(own.map(|(_, context)| storage::Attachment { context: context.clone() }).collect())
    }

    /// The size that Kubernetes believes a volume to have, if a PersistentVolume names it.
    pub async fn recorded_bytes(&self, handle: &str) -> Result<Option<i64>, Status> {
        let all = Api::<PersistentVolume>::all(self.client.clone()).list(&Default::default()).await;
        let mut specs =
            all.map_err(failed("list PersistentVolumes"))?.into_iter().filter_map(|volume| volume.spec);
        let spec = specs
            .find(|spec| spec.csi.as_ref().is_some_and(|csi| csi.volume_handle.eq_ignore_ascii_case(handle)));
        Ok(spec.and_then(|spec| bytes(&spec.capacity?.get("storage")?.0)))
    }

    /// The Nodes with these provider IDs that have no VolumeAttachment for the volume. A machine that is no
    /// Node is never among them. Everything is read afresh, since a mistake takes a disk from a running pod.
    pub async fn nodes_not_using(
        &self,
        plugin: &str,
        handle: &str,
        provider_ids: &[String],
    ) -> Result<Vec<storage::Node>, Status> {
        let nodes = Api::<Node>::all(self.client.clone())
            .list(&Default::default())
            .await
            .map_err(failed("list Nodes"))?;
        let mut holders = Vec::from_iter(nodes.into_iter().map(node_of));
        holders.retain(|node| provider_ids.iter().any(|id| id.eq_ignore_ascii_case(&node.provider_id)));
        let attachments = Api::<VolumeAttachment>::all(self.client.clone());
        for VolumeAttachment { spec, .. } in
            attachments.list(&Default::default()).await.map_err(failed("list VolumeAttachments"))?
        {
            if spec.attacher != plugin || !holders.iter().any(|node| node.name == spec.node_name) {
                continue;
            }
            let volume = match &spec.source.persistent_volume_name {
                Some(name) => {
                    let volumes = Api::<PersistentVolume>::all(self.client.clone());
                    volumes
                        .get_opt(name)
                        .await
                        .map_err(failed("read a PersistentVolume"))?
                        .and_then(|volume| volume.spec)
                }
                None => spec.source.inline_volume_spec,
            };
            // A migrated volume has its handle in a field of its old plugin's, so all of them are searched.
            let quoted = serde_json::json!(handle).to_string().to_lowercase();
            if volume
                .is_none_or(|volume| serde_json::json!(volume).to_string().to_lowercase().contains(&quoted))
            {
                holders.retain(|node| node.name != spec.node_name);
            }
        }
        Ok(holders)
    }
}
