//! The wiring of each cloud. A cloud's module has `connect`, `metadata` and `simulate`.

#[cfg(feature = "azure")]
pub mod azure;
#[cfg(feature = "gce")]
pub mod gce;
#[cfg(feature = "openstack")]
pub mod openstack;
pub mod simulated;
#[cfg(feature = "vsphere")]
pub mod vsphere;

use std::path::Path;

use anyhow::{Context, anyhow};
use cloudgate_instances as instances;
use cloudgate_proto::{
    MAX_MESSAGE_BYTES, instances::v1::instance_service_server::InstanceServiceServer,
    routes::v1::route_service_server::RouteServiceServer,
};
use cloudgate_routes as routes;
use cloudgate_runtime::{CancellationToken, client::Channel, server::Listener};
use futures::future::BoxFuture;
use tonic::service::Routes;

use crate::args::{Capability, Cloud};

/// Calls a function of the provider's module, if this build has it.
macro_rules! on_cloud {
    ($provider:expr, $function:ident $arguments:tt) => {
        on_cloud!($provider, $function $arguments, Azure azure "azure", Gce gce "gce",
            Openstack openstack "openstack", Vsphere vsphere "vsphere")
    };
    ($provider:expr, $function:ident $arguments:tt, $($variant:ident $module:ident $feature:literal),*) => {
        match $provider {$(
            #[cfg(feature = $feature)]
            $crate::args::Provider::$variant => $crate::clouds::$module::$function $arguments.await,
            #[cfg(not(feature = $feature))]
            $crate::args::Provider::$variant => Err($crate::clouds::not_built($feature)),
        )*}
    };
}
pub(crate) use on_cloud;

#[cfg_attr(
    all(feature = "azure", feature = "gce", feature = "openstack", feature = "vsphere"),
    expect(dead_code)
)]
pub fn not_built(feature: &str) -> anyhow::Error {
    anyhow!("this cloudgate was built without {feature}; build it with --features {feature}")
}

pub fn name_settings_without_effect(settings: impl Iterator<Item = String>) {
    let settings: Vec<String> = settings.collect();
    if !settings.is_empty() {
        tracing::info!("these settings have no effect: {}", settings.join(", "));
    }
}

pub type Serving = BoxFuture<'static, ()>;

/// A cloud's config and its client. All services of a process share the client, as they share one quota.
pub trait Connected: Send + Sync {
    fn serving(
        &self,
        capability: Capability,
        listener: Listener,
        stop: CancellationToken,
    ) -> anyhow::Result<Serving>;

    /// For the bootstrap pod. They get no socket: on the host network, even a loopback port is open to
    /// everything on the node.
    fn node_services(&self) -> Channel;

    /// Does what the stock provider does when routes are asked for and the config has no place for them.
    fn check_routes(&self) -> anyhow::Result<()> {
        Ok(())
    }
}

pub struct Startup<'a> {
    flags: &'a Cloud,
    flags_without_effect: Vec<String>,
}

impl Startup<'_> {
    fn config_file(&self) -> anyhow::Result<&Path> {
        self.flags.config_file().context("--cloud-config: must be given for this cloud")
    }

    fn report(&self, warnings: &[String], without_effect: &[String]) {
        for warning in warnings {
            tracing::warn!("{}: {warning}", self.config_file().unwrap_or("".as_ref()).display());
        }
        name_settings_without_effect(self.flags_without_effect.iter().chain(without_effect).cloned());
    }
}

pub async fn connect(flags: &Cloud, flags_without_effect: Vec<String>) -> anyhow::Result<Box<dyn Connected>> {
    on_cloud!(flags.cloud_provider, connect(Startup { flags, flags_without_effect }))
}

fn local_routes(backend: impl routes::Backend) -> Routes {
    Routes::new(
        RouteServiceServer::new(routes::Routes::new(backend)).max_decoding_message_size(MAX_MESSAGE_BYTES),
    )
}

fn local_channel(backend: impl instances::Backend, routes: Routes) -> Channel {
    let server = InstanceServiceServer::new(instances::Instances(backend));
    Channel::local(routes.add_service(server.max_decoding_message_size(MAX_MESSAGE_BYTES)))
}
