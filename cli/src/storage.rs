//! The storage service's flags and wiring.

use cloudgate_azure::{Arm, Config};
use cloudgate_runtime::{CancellationToken, server::Listener};

use crate::processes::Serving;

pub const SERVICE_NAME: &str = "cloudgate.storage.v1.StorageService";

#[derive(clap::Args, Default)]
#[group(skip)]
pub struct Options {}

pub fn serving(
    listener: Listener,
    _: &Options,
    _: &Config,
    _: Arm,
    stop: CancellationToken,
) -> anyhow::Result<Serving> {
    Ok(Box::pin(listener.serve_capability(Default::default(), SERVICE_NAME, async {}, stop)))
}
