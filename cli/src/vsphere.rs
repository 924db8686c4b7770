//! What only vSphere needs of the wiring: sessions that end with the process, and services that refuse.

use std::sync::OnceLock;

use cloudgate_runtime::Failure;
use cloudgate_vsphere::{Config, ConfigError, Environment, VCenter};
use tonic::{Code, Status, body::Body, service::Routes};

use crate::args::Capability;

/// Kept here, so that no way out of any command can forget to log out.
static CONNECTED: OnceLock<Vec<VCenter>> = OnceLock::new();

pub fn connect(config: &Config, environment: &Environment) -> Result<Vec<VCenter>, ConfigError> {
    let vcenters = cloudgate_vsphere::connect(config, environment)?;
    // An idle cluster would otherwise show a wrong password only when it next needs the cloud.
    for vcenter in CONNECTED.get_or_init(|| vcenters.clone()) {
        tokio::spawn(async move {
            match vcenter.log_in().await {
                Ok(()) => tracing::info!("logged in to vCenter {}", vcenter.server().name),
                Err(error) => tracing::error!("{error}"),
            }
        });
    }
    Ok(vcenters)
}

pub async fn log_out() {
    cloudgate_vsphere::log_out(CONNECTED.get().map_or(&[], Vec::as_slice)).await;
}

/// Answers every method with `UNIMPLEMENTED`, which switches the capability's controller off.
pub fn not_offered(capability: Capability) -> Routes {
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
