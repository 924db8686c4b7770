//! `cloudgate.storage.v1` over any backend: validation, ordering and result shapes.

use std::sync::Arc;

use cloudgate_proto::{
    MAX_MESSAGE_BYTES,
    storage::v1::{
        plan_request::Write,
        storage_service_server::{StorageService, StorageServiceServer},
        *,
    },
};
use cloudgate_runtime::{CancellationToken, Failure, ledger::Ledger, server::Listener};
use tonic::{Request, Response, Status, service::Routes};

use crate::{
    Backend, Run,
    backend::Answer,
    validate::{self, Checked},
};

pub struct Storage<B> {
    backend: Arc<B>,
    ledger: Arc<Ledger>,
}

/// Serves until `stop`, then gives the cloud writes that have started a bounded time to end.
pub async fn serve(listener: Listener, backend: impl Backend, stop: CancellationToken) {
    let service = Storage::new(backend);
    let ledger = service.ledger.clone();
    let server = StorageServiceServer::new(service)
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    listener.serve_capability(Routes::new(server), SERVICE_NAME, ledger.drain(), stop).await
}

impl<B: Backend> Storage<B> {
    pub fn new(backend: B) -> Self {
        Self { backend: Arc::new(backend), ledger: Arc::default() }
    }

    /// Runs a write in a task of its own, after earlier ones for its subject. A sidecar that gives up and
    /// asks again so finds the first attempt finished, and never half done.
    async fn write<T: Send + 'static, F: Answer<T>>(
        &self,
        subject: &[&str],
        work: impl FnOnce(Arc<B>, Run) -> F + Send + 'static,
    ) -> Result<T, Failure> {
        let backend = self.backend.clone();
        let key = subject.join("\n").to_lowercase();
        self.ledger.run(&key, Default::default(), move |cancel| work(backend, Run::Live(cancel))).await?
    }
}

fn reply<T>(result: Result<T, Failure>) -> Result<Response<T>, Status> {
    Ok(Response::new(result?))
}

#[tonic::async_trait]
impl<B: Backend> StorageService for Storage<B> {
    async fn describe(&self, call: Request<DescribeRequest>) -> Result<Response<DescribeResponse>, Status> {
        reply(self.backend.describe(call.into_inner()))
    }

    async fn get_volume(
        &self,
        call: Request<GetVolumeRequest>,
    ) -> Result<Response<GetVolumeResponse>, Status> {
        reply(self.backend.get(call.into_inner().checked()?).await)
    }

    async fn list_aliases(
        &self,
        call: Request<ListAliasesRequest>,
    ) -> Result<Response<ListAliasesResponse>, Status> {
        let ListAliasesRequest { driver, handle, candidates } = call.into_inner().checked()?;
        let mut positions = Vec::new();
        for (position, candidate) in (0..).zip(&candidates) {
            if self.backend.is_alias(&driver, &handle, candidate)? {
                positions.push(position);
            }
        }
        Ok(ListAliasesResponse { positions }.into())
    }

    async fn create_volume(
        &self,
        call: Request<CreateVolumeRequest>,
    ) -> Result<Response<CreateVolumeResponse>, Status> {
        let request = call.into_inner().checked()?;
        let driver = request.driver.clone();
        let name = request.name.clone();
        reply(
            self.write(&["new", &driver, &name], async move |backend, run| {
                backend.create(request, &run).await
            })
            .await,
        )
    }

    async fn expand_volume(
        &self,
        call: Request<ExpandVolumeRequest>,
    ) -> Result<Response<ExpandVolumeResponse>, Status> {
        let request = call.into_inner().checked()?;
        let handle = request.handle.clone();
        reply(self.write(&[&handle], async move |backend, run| backend.expand(request, &run).await).await)
    }

    async fn delete_volume(
        &self,
        call: Request<DeleteVolumeRequest>,
    ) -> Result<Response<DeleteVolumeResponse>, Status> {
        let request = call.into_inner().checked()?;
        let handle = request.handle.clone();
        self.write(&[&handle], async move |backend, run| backend.delete(request, &run).await).await?;
        Ok(DeleteVolumeResponse {}.into())
    }

    async fn attach_volume(
        &self,
        call: Request<AttachVolumeRequest>,
    ) -> Result<Response<AttachVolumeResponse>, Status> {
        let request = call.into_inner().checked()?;
        let handle = request.handle.clone();
        let node = validate::node(&request.node)?.name.clone();
        let subject = [handle.as_str(), &node];
        let attached = self.write(&subject, async move |backend, run| backend.attach(request, &run).await);
        Ok(AttachVolumeResponse { attachment: Some(attached.await?) }.into())
    }

    async fn detach_volume(
        &self,
        call: Request<DetachVolumeRequest>,
    ) -> Result<Response<DetachVolumeResponse>, Status> {
        let request = call.into_inner().checked()?;
        let handle = request.handle.clone();
        let node = validate::node(&request.node)?.name.clone();
        self.write(&[&handle, &node], async move |backend, run| backend.detach(request, &run).await).await?;
        Ok(DetachVolumeResponse {}.into())
    }

    async fn ensure_account(
        &self,
        call: Request<EnsureAccountRequest>,
    ) -> Result<Response<EnsureAccountResponse>, Status> {
        // It has no subject to take turns on, and the backend lets many calls for one account wait together.
        let run = Run::Live(CancellationToken::new());
        let account = self.backend.ensure_account(call.into_inner(), &run).await?;
        Ok(EnsureAccountResponse { account: Some(account) }.into())
    }

    async fn list_accounts(
        &self,
        call: Request<ListAccountsRequest>,
    ) -> Result<Response<ListAccountsResponse>, Status> {
        Ok(ListAccountsResponse { accounts: self.backend.list_accounts(call.into_inner()).await? }.into())
    }

    async fn read_account_keys(
        &self,
        call: Request<ReadAccountKeysRequest>,
    ) -> Result<Response<ReadAccountKeysResponse>, Status> {
        reply(self.backend.read_keys(call.into_inner()).await)
    }

    async fn plan(&self, call: Request<PlanRequest>) -> Result<Response<PlanResponse>, Status> {
        let backend = &self.backend;
        let run = Run::Dry(Default::default());
        match call.into_inner().write.ok_or_else(|| Failure::invalid("write", "must be set"))? {
            Write::CreateVolume(request) => backend.create(request.checked()?, &run).await.map(drop),
            Write::ExpandVolume(request) => backend.expand(request.checked()?, &run).await.map(drop),
            Write::DeleteVolume(request) => backend.delete(request.checked()?, &run).await,
            Write::AttachVolume(request) => backend.attach(request.checked()?, &run).await.map(drop),
            Write::DetachVolume(request) => backend.detach(request.checked()?, &run).await,
            Write::EnsureAccount(request) => backend.ensure_account(request, &run).await.map(drop),
        }?;
        let changes = match run {
            Run::Dry(changes) => changes.into_inner().unwrap_or_default(),
            Run::Live(_) => Vec::new(),
        };
        Ok(PlanResponse { changes }.into())
    }
}
