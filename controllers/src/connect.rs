//! Making the Kubernetes client.

use std::{path::Path, sync::Arc};

use cloudgate_runtime::failure::with_causes;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::{Error, accounts::StockAccounts};

/// Whose rights the controllers have.
#[derive(Clone, Copy, PartialEq)]
pub enum Credentials {
    Own,
    /// Also those of stock's service accounts. One that does not exist yet is made, as stock does.
    WithStockAccounts,
    /// The same for a process that must write nothing.
    WithExistingStockAccounts,
}

pub struct Connection {
    pub client: Client,
    pub(crate) accounts: Option<Arc<StockAccounts>>,
}

/// Without `kubeconfig`, uses `KUBECONFIG`, the home folder's or the pod's service account.
/// `server` overrides the API server's address.
pub async fn connect(
    kubeconfig: Option<&Path>,
    server: Option<&str>,
    credentials: Credentials,
) -> Result<Connection, Error> {
    // As in stock, an empty flag is an unset one.
    let kubeconfig = kubeconfig.filter(|path| !path.as_os_str().is_empty());
    let server = server.filter(|url| !url.is_empty());
    let source = kubeconfig.map(|path| format!("{}: ", path.display())).unwrap_or_default();
    let failed = |error: &dyn std::error::Error| {
        // A YAML error goes on to quote the file, which holds keys.
        Error::Kubeconfig(format!("{source}{}", with_causes(error).lines().next().unwrap_or_default()))
    };
    let mut config = match kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).map_err(|error| failed(&error))?;
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await
                .map_err(|error| failed(&error))?
        }
        None => Config::infer().await.map_err(|error| failed(&error))?,
    };
    if let Some(server) = server {
        config.cluster_url =
            server.parse().map_err(|error| Error::Kubeconfig(format!("--master: {error}")))?;
    }
    // As in Go's clients, a proxy from the environment does not apply to loopback.
    let from_environment = ["HTTPS_PROXY", "https_proxy"].iter().any(|name| std::env::var_os(name).is_some());
    if from_environment && matches!(config.cluster_url.host(), Some("127.0.0.1" | "localhost")) {
        config.proxy_url = None;
    }
    let own = Client::try_from(config.clone()).map_err(|error| failed(&error))?;
    if credentials == Credentials::Own {
        return Ok(Connection { client: own, accounts: None });
    }
    let accounts = Arc::new(StockAccounts::new(own, config, credentials == Credentials::WithStockAccounts));
    Ok(Connection { client: accounts.client(), accounts: Some(accounts) })
}
