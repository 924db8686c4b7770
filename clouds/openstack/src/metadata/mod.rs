//! What a server is told about itself, on its config drive or by the metadata service.

mod drive;

use std::{path::Path, time::Duration};

use cloudgate_http::{layer, retry::Retry, transport::Direct};
use serde::Deserialize;
use serde_json::{Value, json};
use tower::ServiceBuilder;
use url::Url;

use crate::{ProviderId, config::MetadataSource};

const DOCUMENT: &str = "openstack/latest/meta_data.json";
const TIMEOUT: Duration = Duration::from_secs(20);

/// Only these are shown. The document also holds the administrator's password and a random seed.
#[derive(Deserialize)]
struct Document {
    uuid: String,
    name: Option<String>,
    hostname: Option<String>,
    availability_zone: Option<String>,
    project_id: Option<String>,
}

/// From the first source that answers. `drive` is the device, an image of it, or where it is mounted.
pub async fn report(order: &[MetadataSource], drive: &Path, endpoint: &str) -> Result<Value, String> {
    let mut problems = Vec::new();
    for source in order {
        let (name, place, read) = match source {
            MetadataSource::ConfigDrive => (
                "configDrive",
                drive.display().to_string(),
                drive::read(drive, DOCUMENT).map_err(|error| error.to_string()),
            ),
            MetadataSource::Service => {
                let url = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
                let url = url.ok_or("--metadata-endpoint: must be an http or https URL")?;
                ("metadataService", url.origin().ascii_serialization(), fetch(url).await)
            }
        };
        match read.and_then(|bytes| describe(&bytes, name)) {
            Ok(report) => return Ok(report),
            Err(problem) => problems.push(format!("{name} at {place}: {problem}")),
        }
    }
    Err(problems.join("; "))
}

async fn fetch(mut url: Url) -> Result<Vec<u8>, String> {
    url.set_path(&format!("{}/{DOCUMENT}", url.path().trim_end_matches('/')));
    let transport = cloudgate_http::transport::new(None).map_err(|error| error.to_string())?;
    let client = ServiceBuilder::new().layer(layer(Retry)).service(transport);
    let request = http::Request::get(url.as_str()).extension(Direct).body(Default::default());
    let sending = cloudgate_http::send(&client, request.map_err(|error| error.to_string())?);
    match tokio::time::timeout(TIMEOUT, sending).await {
        Ok(Ok(response)) if response.status().is_success() => Ok(response.into_body().into()),
        Ok(Ok(response)) => Err(format!("it answered {}", response.status())),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("no answer in {TIMEOUT:?}")),
    }
}

fn describe(bytes: &[u8], source: &str) -> Result<Value, String> {
    let document =
        serde_json::from_slice::<Document>(bytes).ok().filter(|document| !document.uuid.is_empty());
    let document = document.ok_or("meta_data.json is not JSON with a uuid")?;
    Ok(json!({
        "source": source,
        "providerID": ProviderId { region: "", server: &document.uuid }.to_string(),
        "name": document.name,
        "hostname": document.hostname,
        "zone": document.availability_zone,
        "project": document.project_id,
    }))
}
