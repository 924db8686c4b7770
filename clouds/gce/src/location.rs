//! Where the cluster is: what the config says, completed by the metadata server.

use http::Method;
use serde_json::Value;

use crate::{
    Collection, Config, Link,
    client::{Call, Wire},
    link::{is_name, is_project, region_of},
    metadata::MetadataServer,
};

#[derive(Clone, Debug)]
pub struct Location {
    pub project: String,
    pub region: String,
    pub zone: String,
    /// Its project is another in a shared VPC, and then holds the firewall rules and routes too.
    pub network: Link,
    pub subnet: Option<Link>,
    /// The project numbers in the config, and their IDs.
    numbers: Vec<(String, String)>,
}

/// The API's links hold IDs, so they would equal no link with a number.
async fn identify(
    wire: &Wire,
    project: String,
    numbers: &mut Vec<(String, String)>,
) -> Result<String, String> {
    if !project.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(project);
    }
    let action = format!("look up project {project}");
    let path = format!("projects/{project}");
    let call = Call { query: vec![("fields", "name")], ..Call::new(&action, Method::GET, &path) };
    let found: Value = wire.exchange(&call).await.map_err(|error| error.to_string())?;
    let id =
        found["name"].as_str().filter(|id| is_project(id)).ok_or(format!("{action}: the reply has no ID"))?;
    numbers.push((project, id.into()));
    Ok(id.into())
}

impl Location {
    pub fn new(project: &str, zone: &str, network: Link) -> Self {
        let region = region_of(zone).into();
        Self {
            project: project.into(),
            region,
            zone: zone.into(),
            network,
            subnet: None,
            numbers: Vec::new(),
        }
    }

    pub(crate) async fn find(
        config: &Config,
        metadata: &MetadataServer,
        wire: &Wire,
    ) -> Result<Self, String> {
        let given_or_asked =
            async |given: &Option<String>, key: &str, path: &str, is_valid: fn(&str) -> bool| {
                if let Some(given) = given {
                    return Ok(given.clone());
                }
                let answer = metadata.last_segment(path).await.map_err(|error| error.to_string());
                let valid = answer
                    .and_then(|text| Some(text).filter(|text| is_valid(text)).ok_or("it is no name".into()));
                valid.map_err(|cause| {
                    format!("[global] {key}: is not set, and the metadata server gave none: {cause}")
                })
            };
        let (project, zone, network) = tokio::try_join!(
            given_or_asked(&config.project, "project-id", "project/project-id", is_project),
            given_or_asked(&config.zone, "local-zone", "instance/zone", is_name),
            given_or_asked(&config.network, "network-name", "instance/network-interfaces/0/network", is_name),
        )?;
        let mut numbers = Vec::new();
        let project = identify(wire, project, &mut numbers).await?;
        let host = config.network_project.clone().unwrap_or_else(|| project.clone());
        let network = Link::parse(&network, &host)
            .unwrap_or_else(|| Collection::global(&host, "networks").at(&network));
        let network = network.in_project(&identify(wire, network.project().into(), &mut numbers).await?);
        let mut location = Self { numbers, ..Self::new(&project, &zone, network) };
        location.subnet =
            config.subnet.as_deref().map(|subnet| match Link::parse(subnet, location.network.project()) {
                Some(link) => location.with_id(link),
                None => location.subnets().at(subnet),
            });
        Ok(location)
    }

    /// Any form of a link, in the one form.
    pub fn link(&self, text: &str) -> Option<Link> {
        Link::parse(text, &self.project).map(|link| self.with_id(link))
    }

    pub fn with_id(&self, link: Link) -> Link {
        let id = self.numbers.iter().find(|(number, _)| number == link.project());
        id.map(|(_, id)| link.in_project(id)).unwrap_or(link)
    }

    pub fn is_shared_vpc(&self) -> bool {
        self.network.project() != self.project
    }

    pub fn global(&self, kind: &str) -> Collection {
        let is_the_networks = matches!(kind, "firewalls" | "routes");
        Collection::global(if is_the_networks { self.network.project() } else { &self.project }, kind)
    }

    pub fn regional(&self, kind: &str) -> Collection {
        Collection::regional(&self.project, &self.region, kind)
    }

    pub fn zonal(&self, zone: &str, kind: &str) -> Collection {
        Collection::zonal(&self.project, zone, kind)
    }

    pub fn subnets(&self) -> Collection {
        Collection::regional(self.network.project(), &self.region, "subnetworks")
    }
}
