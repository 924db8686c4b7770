//! `cloudgate.instances.v1` over any backend.

use cloudgate_proto::{
    MAX_MESSAGE_BYTES,
    instances::v1::{
        instance_service_server::{InstanceService, InstanceServiceServer},
        *,
    },
};
use cloudgate_runtime::{
    CancellationToken, Failure,
    server::{Listener, ServeError},
};
use futures::future::join_all;
use tonic::{Request, Response, Status, service::Routes};

use crate::Backend;

type Reply<T> = Result<Response<T>, Status>;

const MAX_NODES: usize = 20_000;

pub struct Instances<B>(pub B);

pub async fn serve(
    listener: Listener,
    backend: impl Backend,
    stop: CancellationToken,
) -> Result<(), ServeError> {
    let server = InstanceServiceServer::new(Instances(backend))
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    listener.serve_capability(Routes::new(server), SERVICE_NAME, async {}, stop).await
}

fn named(node: &Node) -> Result<&Node, Failure> {
    if node.name.is_empty() && node.provider_id.is_empty() {
        return Err(Failure::invalid("node.name", "must be set, unless node.provider_id is"));
    }
    Ok(node)
}

fn bounded(nodes: &[Node]) -> Result<&[Node], Failure> {
    if nodes.len() > MAX_NODES {
        return Err(Failure::invalid(
            "nodes",
            format!("has {} items, over the limit of {MAX_NODES}", nodes.len()),
        ));
    }
    Ok(nodes)
}

impl<B: Backend> Instances<B> {
    async fn metadata_result(&self, node: &Node) -> MetadataResult {
        let found = async { self.0.metadata(named(node)?).await }.await;
        MetadataResult { error: found.as_ref().err().cloned().map(Into::into), metadata: found.ok() }
    }

    async fn state_result(&self, node: &Node) -> StateResult {
        let found = async { self.0.state(named(node)?).await }.await;
        StateResult {
            error: found.as_ref().err().cloned().map(Into::into),
            state: found.unwrap_or_default().into(),
        }
    }
}

#[tonic::async_trait]
impl<B: Backend> InstanceService for Instances<B> {
    async fn describe(&self, _: Request<DescribeRequest>) -> Reply<DescribeResponse> {
        Ok(self.0.describe().into())
    }

    async fn get_metadata(&self, call: Request<GetMetadataRequest>) -> Reply<GetMetadataResponse> {
        let node = call.into_inner().node.unwrap_or_default();
        Ok(GetMetadataResponse { metadata: Some(self.0.metadata(named(&node)?).await?) }.into())
    }

    async fn batch_get_metadata(
        &self,
        call: Request<BatchGetMetadataRequest>,
    ) -> Reply<BatchGetMetadataResponse> {
        let results =
            join_all(bounded(&call.get_ref().nodes)?.iter().map(|node| self.metadata_result(node))).await;
        Ok(BatchGetMetadataResponse { results }.into())
    }

    async fn get_state(&self, call: Request<GetStateRequest>) -> Reply<GetStateResponse> {
        let node = call.into_inner().node.unwrap_or_default();
        Ok(GetStateResponse { state: self.0.state(named(&node)?).await?.into() }.into())
    }

    async fn batch_get_state(&self, call: Request<BatchGetStateRequest>) -> Reply<BatchGetStateResponse> {
        let results =
            join_all(bounded(&call.get_ref().nodes)?.iter().map(|node| self.state_result(node))).await;
        Ok(BatchGetStateResponse { results }.into())
    }

    async fn add_ssh_key_to_all_instances(
        &self,
        _: Request<AddSshKeyToAllInstancesRequest>,
    ) -> Reply<AddSshKeyToAllInstancesResponse> {
        Err(Status::unimplemented(format!("{} cannot add SSH keys", self.0.describe().cloud)))
    }
}
