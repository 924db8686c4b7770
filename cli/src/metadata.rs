//! `cloudgate metadata`: what the cloud tells this machine about itself.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, anyhow};
use cloudgate_openstack::config::Metadata;
use cloudgate_runtime::CancellationToken;

use crate::args::Provider;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The cloud
    #[arg(long, ignore_case = true, default_value = "azure")]
    cloud_provider: Provider,
    /// Where the instance metadata service is
    #[arg(long, value_name = "URL", env = "AZURE_IMDS_ENDPOINT", default_value = "http://169.254.169.254")]
    metadata_endpoint: String,
    /// OpenStack: the config drive, an image of it, or the folder where it is mounted
    #[arg(long, value_name = "PATH", default_value = "/dev/disk/by-label/config-2")]
    config_drive: PathBuf,
    /// OpenStack: a cloud.conf, for its search-order [default: the config drive, then the metadata service]
    #[arg(long, value_name = "FILE")]
    cloud_config: Option<PathBuf>,
}

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<()> {
    let reading = async {
        let report = match args.cloud_provider {
            Provider::Azure => cloudgate_azure::imds::report(&args.metadata_endpoint).await,
            Provider::Gce => cloudgate_gce::metadata::report(&args.metadata_endpoint).await,
            Provider::Openstack => {
                let order = Metadata::load(args.cloud_config.as_deref())?.search_order;
                cloudgate_openstack::metadata::report(&order, &args.config_drive, &args.metadata_endpoint)
                    .await
            }
            Provider::Vsphere => Err("vSphere has no instance metadata service".into()),
        };
        report.map_err(|problem| anyhow!(problem))
    };
    let report = stop.run_until_cancelled(reading).await.context("interrupted")??;
    Ok(writeln!(std::io::stdout(), "{report:#}")?)
}
