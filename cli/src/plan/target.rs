//! How a one-off command reaches Kubernetes and the cloud: with `standalone`'s flags, or through a gateway.

use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use cloudgate_controllers::{Client, Options};
use cloudgate_runtime::{CancellationToken, client::Channel};

use crate::{
    args::{ANY_LOOPBACK_PORT, Capability, Cloud, Controllers, Gateway, Listen, Provider},
    clouds::connect,
    processes::Stack,
};

#[derive(clap::Args)]
#[group(skip)]
#[command(mut_arg("gateway", |flag| flag.num_args(0..=1).default_missing_value(crate::args::GATEWAY)))]
pub struct Target {
    /// The cloud, to reach it without a gateway
    #[arg(long, ignore_case = true, conflicts_with = "gateway")]
    cloud_provider: Option<Provider>,
    /// The stock provider's config file: azure.json, cloud.conf, gce.conf or vsphere.conf
    #[arg(long, value_name = "FILE", requires = "cloud_provider", conflicts_with = "gateway")]
    #[arg(value_parser = OsStringValueParser::new().map(PathBuf::from))]
    cloud_config: Option<PathBuf>,
    #[command(flatten)]
    gateway: Gateway,
    #[command(flatten)]
    pub controllers: Controllers,
    #[command(flatten)]
    storage: crate::args::storage::Options,
    #[command(flatten)]
    gce: crate::args::gce::Flags,
    /// Accepted so that `standalone`'s command line works. A running `standalone` may have the address.
    #[arg(long, hide = true)]
    listen: Option<String>,
}

impl Target {
    pub async fn kubernetes(&self) -> anyhow::Result<Client> {
        Ok(self.controllers.connect(false).await?.client)
    }

    pub fn options(&self) -> anyhow::Result<Options> {
        self.controllers.options(self.cloud_provider)
    }

    /// Whether anything says where a cluster is. One that is named and broken is an error, never ignored.
    pub fn names_a_cluster(&self) -> bool {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        self.controllers.kubeconfig.as_ref().is_some_and(|path| !path.as_os_str().is_empty())
            || self.controllers.master.as_ref().is_some_and(|url| !url.is_empty())
            || is_set("KUBECONFIG")
            || is_set("KUBERNETES_SERVICE_HOST")
            || is_set("HOME") && std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists())
    }

    /// Given a cloud, the services run in this process.
    pub async fn open(
        self,
        capabilities: &[Capability],
        read_only: bool,
        stop: &CancellationToken,
    ) -> anyhow::Result<(Channel, Option<Stack>)> {
        let Some(cloud_provider) = self.cloud_provider else {
            return Ok((self.gateway.channel()?, None));
        };
        let cloud =
            Cloud { cloud_provider, cloud_config: self.cloud_config, storage: self.storage, gce: self.gce };
        let connected = connect(&cloud, self.controllers.without_effect().collect()).await?;
        let listen = Listen { listen: Some(ANY_LOOPBACK_PORT), insecure_plaintext: false };
        let stack = Stack::start(&*connected, capabilities, &listen, read_only, stop).await?;
        Ok((Channel::new(&stack.gateway), Some(stack)))
    }
}
