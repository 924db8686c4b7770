//! vSphere's one backend, sessions that end with the process, and services that refuse.

use std::{path::Path, sync::OnceLock};

use anyhow::bail;
use cloudgate_instances::vsphere::Vsphere as Instances;
use cloudgate_runtime::{CancellationToken, Failure, client::Channel, server::Listener};
use cloudgate_vsphere::{Config, Environment, VCenter};
use serde_json::Value;
use tonic::{Code, Status, body::Body, service::Routes};

use super::{Connected, Serving, Startup, local_channel, simulated::Simulated};
use crate::args::{Capability, Simulation, metadata};

/// Kept here, so that no way out of any command can forget to log out.
static CONNECTED: OnceLock<Vec<VCenter>> = OnceLock::new();

struct Vsphere {
    config: Config,
    vcenters: Vec<VCenter>,
}

pub async fn connect(startup: Startup<'_>) -> anyhow::Result<Box<dyn Connected>> {
    let environment = Environment::of_process();
    let config = Config::load(startup.config_file()?, &environment)?;
    startup.report(&config.warnings, &config.without_effect);
    let vcenters = cloudgate_vsphere::connect(&config, &environment)?;
    // An idle cluster would otherwise show a wrong password only when it next needs the cloud.
    for vcenter in CONNECTED.get_or_init(|| vcenters.clone()) {
        tokio::spawn(async move {
            match vcenter.log_in().await {
                Ok(()) => tracing::info!("logged in to vCenter {}", vcenter.server().name),
                Err(error) => tracing::error!("{error}"),
            }
        });
    }
    Ok(Box::new(Vsphere { config, vcenters }))
}

impl Connected for Vsphere {
    fn serving(
        &self,
        capability: Capability,
        listener: Listener,
        stop: CancellationToken,
    ) -> anyhow::Result<Serving> {
        Ok(match capability {
            Capability::Instances => Box::pin(cloudgate_instances::serve(
                listener,
                Instances::new(&self.config, &self.vcenters),
                stop,
            )),
            _ => Box::pin(listener.serve_capability(
                not_offered(capability),
                capability.service_name(),
                async {},
                stop,
            )),
        })
    }

    fn node_services(&self) -> Channel {
        local_channel(Instances::new(&self.config, &self.vcenters), not_offered(Capability::Routes))
    }
}

pub async fn metadata(_: &metadata::Args) -> anyhow::Result<Value> {
    bail!("vSphere has no instance metadata service")
}

pub async fn simulate(_: &Simulation, _: &Path) -> anyhow::Result<Simulated> {
    bail!("cloudgate has no simulator of vSphere; use VMware's vcsim")
}

pub async fn log_out() {
    cloudgate_vsphere::log_out(CONNECTED.get().map_or(&[], Vec::as_slice)).await;
}

/// Answers every method with `UNIMPLEMENTED`, which switches the capability's controller off.
fn not_offered(capability: Capability) -> Routes {
    let why = match capability {
        Capability::Loadbalancer => {
            "vSphere has load balancers only with NSX-T, which cloudgate does not support"
        }
        Capability::Routes => "vSphere has routes only with NSX-T, which cloudgate does not support",
        _ => "vSphere's volumes are left to the CSI driver csi.vsphere.vmware.com",
    };
    let refuse = move || async move {
        Status::from(Failure::new(Code::Unimplemented, "NotOffered", why)).into_http::<Body>()
    };
    Routes::default().into_axum_router().fallback(refuse).into()
}
