//! `cloudgate.instances.v1` over any backend.

use std::time::Duration;

use cloudgate_common::validate;
use cloudgate_proto::{
    MAX_MESSAGE_BYTES,
    instances::v1::{
        instance_service_server::{InstanceService, InstanceServiceServer},
        *,
    },
};
use cloudgate_runtime::{CancellationToken, Failure, server::Listener};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::timeout;
use tonic::{Code, Request, Response, Status, service::Routes};

use crate::Backend;

type Reply<T> = Result<Response<T>, Status>;

const STRAGGLERS: Duration = Duration::from_secs(15);

pub struct Instances<B>(pub B);

pub async fn serve(listener: Listener, backend: impl Backend, stop: CancellationToken) {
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

/// Looks all nodes up at once. Once some have an answer, a slow scale set or group cannot keep it from them.
async fn each<'a, T, F>(
    nodes: &'a [Node],
    look_up: impl Fn(&'a Node) -> F,
) -> Result<Vec<Result<T, Failure>>, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    validate::length("nodes", nodes.len())?;
    let late = Failure::new(
        Code::DeadlineExceeded,
        "CloudTimedOut",
        "the cloud is slow to answer about this machine",
    );
    let mut results: Vec<_> = nodes.iter().map(|_| Err(late.clone())).collect();
    let mut running = FuturesUnordered::new();
    for (node, result) in nodes.iter().zip(&mut results) {
        let looking = named(node).map(&look_up);
        running.push(async move {
            *result = async { looking?.await }.await;
            result.is_ok()
        });
    }
    let mut max_wait = Duration::MAX;
    while let Ok(Some(is_answered)) = timeout(max_wait, running.next()).await {
        max_wait = if is_answered { STRAGGLERS } else { max_wait };
    }
    drop(running);
    Ok(results)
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
        let found = each(&call.get_ref().nodes, |node| self.0.metadata(node)).await?.into_iter();
        let results = found
            .map(|found| MetadataResult {
                error: found.as_ref().err().cloned().map(Into::into),
                metadata: found.ok(),
            })
            .collect();
        Ok(BatchGetMetadataResponse { results }.into())
    }

    async fn get_state(&self, call: Request<GetStateRequest>) -> Reply<GetStateResponse> {
        let node = call.into_inner().node.unwrap_or_default();
        Ok(GetStateResponse { state: self.0.state(named(&node)?).await?.into() }.into())
    }

    async fn batch_get_state(&self, call: Request<BatchGetStateRequest>) -> Reply<BatchGetStateResponse> {
        let found = each(&call.get_ref().nodes, |node| self.0.state(node)).await?.into_iter();
        let results = found
            .map(|found| StateResult {
                error: found.as_ref().err().cloned().map(Into::into),
                state: found.unwrap_or_default().into(),
            })
            .collect();
        Ok(BatchGetStateResponse { results }.into())
    }

    async fn add_ssh_key_to_all_instances(
        &self,
        _: Request<AddSshKeyToAllInstancesRequest>,
    ) -> Reply<AddSshKeyToAllInstancesResponse> {
        Err(Status::unimplemented(format!("{} cannot add SSH keys", self.0.describe().cloud)))
    }
}
