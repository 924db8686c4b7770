//! CSI's Identity service.

use cloudgate_proto::csi::v1::{
    identity_server::Identity,
    plugin_capability::{Service, Type, VolumeExpansion, service, volume_expansion},
    *,
};
use tonic::{Request, Response, Status};

use super::Adapter;

#[tonic::async_trait]
impl Identity for Adapter {
    async fn get_plugin_info(&self, _: Request<Unread>) -> Result<Response<GetPluginInfoResponse>, Status> {
        let name = self.description()?.plugin_name.clone();
        Ok(GetPluginInfoResponse { name, vendor_version: env!("CARGO_PKG_VERSION").into() }.into())
    }

    async fn get_plugin_capabilities(
        &self,
        _: Request<Unread>,
    ) -> Result<Response<GetPluginCapabilitiesResponse>, Status> {
        let service = |kind: service::Type| Type::Service(Service { r#type: kind.into() });
        let offered = [
            Some(service(service::Type::ControllerService)),
            Some(Type::VolumeExpansion(VolumeExpansion { r#type: volume_expansion::Type::Online.into() })),
            self.description()?.has_topology.then(|| service(service::Type::VolumeAccessibilityConstraints)),
        ];
        let capabilities = offered.into_iter().flatten().map(|kind| PluginCapability { r#type: Some(kind) });
        Ok(GetPluginCapabilitiesResponse { capabilities: capabilities.collect() }.into())
    }

    /// Stays ready through a later outage of the gateway, which a restart of this process would not mend.
    async fn probe(&self, _: Request<Unread>) -> Result<Response<ProbeResponse>, Status> {
        Ok(ProbeResponse { ready: Some(probe_response::Ready { value: self.description().is_ok() }) }.into())
    }
}
