//! What the adapter reads from Kubernetes, and the one thing that it writes: a key's Secret.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use cloudgate_proto::storage::v1::{self as storage, CLAIM_NAME, CLAIM_NAMESPACE};
use cloudgate_runtime::{Failure, failure::with_causes};
use futures::StreamExt;
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Secret},
    storage::v1::VolumeAttachment,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, ObjectMeta},
};
use tokio::sync::{OnceCell, watch};
use tonic::Status;

use super::{
    fresh::FreshList,
    volumes::{Attachment, Volume},
};
use crate::{mirror::Mirror, request};

type Texts = BTreeMap<String, String>;
/// An attachment's node and context. `None` for one of another plugin.
type Published = Option<(String, Texts)>;

const FIRST_LIST_WITHIN: Duration = Duration::from_secs(30);
/// Enough that not all of them have lost their machines.
const SAMPLED_NODES: u32 = 32;

pub struct Cluster {
    client: Client,
    id: OnceCell<String>,
    published: watch::Sender<Mirror<Published>>,
    volumes: FreshList<Volume>,
    attachments: FreshList<Attachment>,
    some_nodes: FreshList<storage::Node>,
}

fn unavailable(error: crate::Error) -> Status {
    Status::unavailable(error.to_string())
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

pub fn node_of(node: &Node) -> storage::Node {
    storage::Node {
        name: node.name_any(),
        provider_id: node.spec.as_ref().and_then(|spec| spec.provider_id.clone()).unwrap_or_default(),
    }
}

impl Cluster {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            id: OnceCell::new(),
            published: Default::default(),
            volumes: Default::default(),
            attachments: Default::default(),
            some_nodes: Default::default(),
        }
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
        Ok(node.as_ref().map_or(storage::Node { name, provider_id: String::new() }, node_of))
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
            self.published.send_if_modified(|mirror| mirror.record(change, entry));
        }
    }

    pub async fn published_on(&self, node: &str) -> Result<Vec<storage::Attachment>, Status> {
        let mut attachments = self.published.subscribe();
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

    /// The UID of the Namespace kube-system. Empty if it may not be read.
    pub async fn id(&self) -> Result<String, Status> {
        if let Some(id) = self.id.get() {
            return Ok(id.clone());
        }
        let id = crate::read_cluster_id(&self.client).await.map_err(unavailable)?;
        // The right to read it may be granted later.
        if !id.is_empty() {
            let _ = self.id.set(id.clone());
        }
        Ok(id)
    }

    pub async fn all_nodes(&self) -> Result<Vec<Node>, Status> {
        request::list(&self.client, true, |_| ()).await.map_err(unavailable)
    }

    pub async fn some_nodes(&self) -> Result<Vec<storage::Node>, Status> {
        let reading = async {
            let nodes = Api::<Node>::all(self.client.clone());
            let page = nodes.list(&ListParams::default().limit(SAMPLED_NODES)).await;
            Ok(page.map_err(failed("list Nodes"))?.iter().map(node_of).collect())
        };
        Ok(self.some_nodes.get(reading).await?.to_vec())
    }

    /// The PersistentVolumes of this adapter's plugin, in-tree ones too.
    pub async fn volumes(&self, plugin: &str) -> Result<Arc<[Volume]>, Status> {
        let reading = async {
            let all =
                request::list::<PersistentVolume>(&self.client, true, |_| ()).await.map_err(unavailable)?;
            Ok(all.iter().filter_map(Volume::of).filter(|volume| volume.source.plugin == plugin).collect())
        };
        self.volumes.get(reading).await
    }

    /// The VolumeAttachments of this adapter's plugin.
    pub async fn attachments(&self, plugin: &str) -> Result<Arc<[Attachment]>, Status> {
        let reading = async {
            let all =
                request::list::<VolumeAttachment>(&self.client, true, |_| ()).await.map_err(unavailable)?;
            let volumes = self.volumes(plugin).await?;
            let by_name = volumes.iter().map(|volume| (volume.name.as_str(), volume)).collect();
            let own = all.iter().filter(|attachment| attachment.spec.attacher == plugin);
            Ok(own.map(|attachment| Attachment::of(attachment, &by_name)).collect())
        };
        self.attachments.get(reading).await
    }
}
