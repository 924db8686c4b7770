//! vSphere. Only `vcsim` needs VMware's simulator; the rest use a stand-in, for what that one cannot do.

mod addresses;
mod fake;
mod instances;
mod processes;
mod sessions;
mod vcsim;

use aws_lc_rs::digest::{Algorithm, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use cloudgate_instances::{Backend, vsphere::Vsphere};
use cloudgate_proto::instances::v1::Node;
use cloudgate_runtime::Failure;
use cloudgate_tests::vsphere::PASSWORD;
use cloudgate_vsphere::{Config, Environment, VCenter};
use serde_json::{Value, json};

use self::fake::{Fake, uuid};

/// The instance service over two stand-ins, called in this process so that it works in paused time.
struct Bed {
    east: Fake,
    west: Fake,
    config: Config,
    vcenters: Vec<VCenter>,
    backend: Vsphere,
}

fn environment() -> Environment {
    Environment::from_iter([("VSPHERE_SECRETS_DIRECTORY", "/nonexistent")])
}

fn config_text(rest: &str) -> String {
    format!(
        "vcenter: {{east.invalid: , west.invalid: }}\n{rest}\nglobal:\n  user: user\n  password: {}\n",
        json!(PASSWORD)
    )
}

impl Bed {
    /// `rest` are further sections of the config.
    fn new(rest: &str) -> Self {
        Self::of(Config::parse("vsphere.conf".as_ref(), &config_text(rest), &environment()).unwrap())
    }

    fn of(config: Config) -> Self {
        let (east, west) = (Fake::new(), Fake::new());
        let over = |(server, fake): (_, &Fake)| VCenter::over(&config, server, fake.transport());
        let vcenters = Vec::from_iter(config.servers.iter().zip([&east, &west]).map(over));
        Self { backend: Vsphere::new(&config, &vcenters), east, west, config, vcenters }
    }

    /// Forgets all that the service has seen.
    fn restart(&mut self) {
        self.backend = Vsphere::new(&self.config, &self.vcenters);
    }

    async fn provider_id(&self, node: &Node) -> String {
        self.backend.metadata(node).await.map_or_else(described, |metadata| metadata.provider_id)
    }

    async fn state(&self, number: u32) -> String {
        self.backend.state(&identified(number)).await.map_or_else(described, |state| format!("{state:?}"))
    }
}

fn described(failure: Failure) -> String {
    format!("{}: {failure}", failure.detail().reason)
}

fn named(name: &str) -> Node {
    Node { name: name.into(), ..Node::default() }
}

fn provider_id(number: u32) -> String {
    format!("vsphere://{}", uuid(number))
}

fn identified(number: u32) -> Node {
    Node { provider_id: provider_id(number), ..named("some-node") }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

fn thumbprint(certificates: &std::path::Path, algorithm: &'static Algorithm) -> String {
    let pem = std::fs::read_to_string(certificates.join("tls.crt")).unwrap();
    let der = BASE64_STANDARD.decode(String::from_iter(pem.lines().filter(|line| !line.starts_with('-'))));
    Vec::from_iter(digest(algorithm, &der.unwrap()).as_ref().iter().map(|byte| format!("{byte:02X}")))
        .join(":")
}

fn listed(addresses: &Value) -> String {
    let each = addresses.as_array().unwrap().iter().map(|it| format!("{} {}", it["type"], it["address"]));
    Vec::from_iter(each).join(", ").replace('"', "")
}
