//! `cloudgate metadata`: what the cloud tells this machine about itself.

use std::{io::Write, path::PathBuf};

use anyhow::Context;
use cloudgate_runtime::CancellationToken;

use crate::{args::Provider, clouds::on_cloud};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The cloud
    #[arg(long, ignore_case = true, default_value = "azure")]
    cloud_provider: Provider,
    /// Where the instance metadata service is [default: GCE_METADATA_HOST on gce, or else http://169.254.169.254]
    #[arg(long, value_name = "URL", env = "AZURE_IMDS_ENDPOINT")]
    pub metadata_endpoint: Option<String>,
    /// OpenStack: the config drive, an image of it, or the folder where it is mounted
    #[arg(long, value_name = "PATH", default_value = "/dev/disk/by-label/config-2")]
    pub config_drive: PathBuf,
    /// OpenStack: a cloud.conf, for its search-order [default: the config drive, then the metadata service]
    #[arg(long, value_name = "FILE")]
    pub cloud_config: Option<PathBuf>,
}

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<()> {
    let reading = async { on_cloud!(args.cloud_provider, metadata(&args)) };
    let report = stop.run_until_cancelled(reading).await.context("interrupted")??;
    Ok(writeln!(std::io::stdout(), "{report:#}")?)
}

impl Args {
    pub fn endpoint(&self) -> &str {
        self.metadata_endpoint.as_deref().unwrap_or("http://169.254.169.254")
    }
}
