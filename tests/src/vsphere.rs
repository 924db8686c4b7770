//! VMware's vCenter simulator, as `tests/vcsim` serves it.

use std::{fs, net::SocketAddr, path::Path, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    azure::{items, text},
    pki::Authority,
    process::{Process, cloudgate, command},
};

pub const PASSWORD: &str = "p<a>&amp;\"s's ]]> #1";

/// Two datacenters, each a region with two clusters, each a zone.
pub struct Vcsim {
    pub process: Process,
    pub address: SocketAddr,
    pub site: &'static str,
    /// Holds `tls.crt` and `ca.crt`.
    pub certificates: TempDir,
    client: reqwest::Client,
}

impl Vcsim {
    pub async fn start(site: &'static str, flags: &str) -> Self {
        let binary = std::env::var_os("VCSIM").expect("VCSIM is not set; use scripts/test vsphere");
        let secret = Authority::new(site).issue_until("127.0.0.1", 2200);
        let (certificates, mut vcsim) = (secret.mount(), command(binary));
        vcsim.args(["-site", site, "-password", PASSWORD, "-tls-dir"]).arg(certificates.path());
        // Its datastores are folders, which it cannot remove when it is killed.
        let mut process =
            Process::start(vcsim.args(flags.split_whitespace()).env("TMPDIR", certificates.path()));
        let address = process.says("listening on ").await.parse().unwrap();
        let authority = reqwest::Certificate::from_pem(secret.authorities.as_bytes()).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
        Self { process, address, site, certificates, client }
    }

    /// Calls one of the routes in `tests/vcsim/main.go`.
    pub async fn ask(&self, route: &str, body: impl Into<Value>) -> Value {
        let request = self.client.post(format!("https://{}/testbed/{route}", self.address));
        request.json(&body.into()).send().await.unwrap().json().await.unwrap()
    }

    /// Starts a guest for each hostname and address. Returns the `uuid`, `zone` and `region` of each.
    pub async fn boot(&self, guests: impl IntoIterator<Item = (String, String)>) -> Vec<Value> {
        let guest = |(name, address)| {
            let bridge = json!({"deviceConfigId": -1, "ipAddress": ["172.17.0.1"]});
            let device =
                json!({"deviceConfigId": 4000, "network": "VM Network", "ipAddress": [address, "fe80::1"]});
            json!({"hostName": name, "nics": [device, bridge]})
        };
        items(&self.ask("guests", Value::from_iter(guests.into_iter().map(guest))).await).to_vec()
    }

    /// Every SOAP method and REST request so far.
    pub async fn calls(&self) -> Vec<String> {
        items(&self.ask("calls", ()).await).iter().map(|call| text(call).into()).collect()
    }

    /// Its section of the config. The second datacenter's name needs escaping.
    pub fn section(&self) -> Value {
        json!({"server": "127.0.0.1", "port": self.address.port(), "datacenters": ["DC0", "R&D <\"lab\">"],
            "caFile": self.certificates.path().join("ca.crt")})
    }
}

pub fn config(vcenters: &[&Vcsim]) -> Value {
    let sections = Value::from_iter(vcenters.iter().map(|vcsim| (vcsim.site, vcsim.section())));
    json!({"global": {"user": "user", "password": PASSWORD}, "vcenter": sections,
        "labels": {"zone": "<zone> & \"rack\"", "region": "region"}})
}

/// A `cloudgate` command whose config is written to `folder`, and whose Secret would be mounted there.
pub fn against(folder: &Path, config: &Value, arguments: &str) -> Command {
    let (file, mut command) = (folder.join("vsphere.conf"), cloudgate(arguments));
    fs::write(&file, config.to_string()).unwrap();
    command.args(["--cloud-provider", "vsphere", "--cloud-config"]).arg(file);
    command.env("VSPHERE_SECRETS_DIRECTORY", folder);
    command
}
