//! The flags of `cloudgate metadata`.

use std::path::PathBuf;

use super::Provider;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The cloud
    #[arg(long, ignore_case = true, default_value = "azure")]
    pub cloud_provider: Provider,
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

impl Args {
    pub fn endpoint(&self) -> &str {
        self.metadata_endpoint.as_deref().unwrap_or("http://169.254.169.254")
    }
}
