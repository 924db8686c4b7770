//! The metadata server, which tells a machine about itself and gives it tokens.

use std::time::Duration;

use cloudgate_http::{Client, Environment, Error, layer, retry::Retry, transport::Direct};
use serde_json::{Value, json};
use tower::ServiceBuilder;
use url::Url;

use crate::region_of;

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(crate) struct MetadataServer {
    origin: String,
    client: Client,
}

fn origin(url: &str) -> Option<String> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    Some(url.origin().ascii_serialization())
}

impl MetadataServer {
    /// `GCE_METADATA_HOST` moves it, as in Google's own libraries.
    pub fn new(environment: &Environment, client: Client) -> Result<Self, String> {
        let host = environment.get("GCE_METADATA_HOST").unwrap_or("169.254.169.254");
        let origin = origin(&format!("http://{host}")).filter(|_| !host.contains('/'));
        Ok(Self { origin: origin.ok_or("GCE_METADATA_HOST: must be HOST or HOST:PORT")?, client })
    }

    pub async fn text(&self, path: &str) -> Result<String, Error> {
        let request = http::Request::get(format!("{}/computeMetadata/v1/{path}", self.origin))
            .header("metadata-flavor", "Google")
            .extension(Direct)
            .body(Default::default())
            .map_err(|error| Error::Transport(error.to_string()))?;
        let response = tokio::time::timeout(TIMEOUT, cloudgate_http::send(&self.client, request)).await;
        let response = response
            .map_err(|_| Error::Transport(format!("{}: no answer in {TIMEOUT:?}", self.origin)))??;
        let refusal = format!("{} answered {} for {path}", self.origin, response.status());
        match response.status().as_u16() {
            200 => Ok(String::from_utf8_lossy(response.body()).trim().into()),
            429 | 500.. => Err(Error::Transport(refusal)),
            _ => Err(Error::Login(refusal)),
        }
    }

    /// Zones, networks and machine types come as `projects/NUMBER/KIND/NAME`.
    pub async fn last_segment(&self, path: &str) -> Result<String, Error> {
        Ok(self.text(path).await?.rsplit('/').next().unwrap_or_default().into())
    }
}

/// What the server at `endpoint` says about this machine.
pub async fn report(endpoint: &str) -> Result<Value, String> {
    let origin = origin(endpoint).ok_or("--metadata-endpoint: must be an http or https URL")?;
    let reading = async {
        let client = ServiceBuilder::new().layer(layer(Retry)).service(cloudgate_http::transport::new(None)?);
        let server = MetadataServer { origin, client };
        let (project, zone, name, kind, network) = tokio::try_join!(
            server.last_segment("project/project-id"),
            server.last_segment("instance/zone"),
            server.last_segment("instance/name"),
            server.last_segment("instance/machine-type"),
            server.last_segment("instance/network-interfaces/0/network"),
        )?;
        Ok(json!({
            "providerID": format!("gce://{project}/{zone}/{name}"),
            "name": name,
            "instanceType": kind,
            "zone": zone,
            "region": region_of(&zone),
            "project": project,
            "network": network,
        }))
    };
    reading.await.map_err(|error: Error| error.to_string())
}
