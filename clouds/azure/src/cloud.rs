//! Which Azure to talk to. Whatever matches nothing is an error: guessing the public cloud would send a
//! private cloud's credentials to the internet.

use std::path::Path;

use cloudgate_http::Client;
use serde::Deserialize;
use url::{Host, Url};

use crate::config::{Access, Environment, syntax::Fields};

const STACK: &str = "AzureStackCloud";
const ENVIRONMENT_FILE: &str = "AZURE_ENVIRONMENT_FILEPATH";

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoints {
    pub resource_manager: Url,
    pub authority: Url,
    pub audience: String,
    /// What the host names of storage accounts end in.
    pub storage_suffix: String,
}

/// What one source says. Later sources override earlier ones.
#[derive(Default)]
struct Partial {
    resource_manager: Option<String>,
    authority: Option<String>,
    audience: Option<String>,
    storage_suffix: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Advertised {
    name: String,
    resource_manager: Option<String>,
    authentication: Authentication,
    suffixes: Suffixes,
}

#[derive(Default, Deserialize)]
struct Suffixes {
    storage: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Authentication {
    login_endpoint: Option<String>,
    audiences: Vec<String>,
}

impl Access {
    fn names_stack(&self) -> bool {
        self.cloud.as_deref().is_some_and(|cloud| cloud.eq_ignore_ascii_case(STACK))
    }

    /// Whether to use Azure Stack's old api-versions, and no zones.
    pub(crate) fn is_stack(&self) -> bool {
        self.names_stack() && !self.disable_azure_stack_cloud
    }
}

impl Endpoints {
    pub fn built_in(cloud: &str) -> Option<Self> {
        let (arm, login, audience) = match canonical(cloud).as_str() {
            "azurecloud" => ("azure.com", "microsoftonline.com", "windows.net"),
            "azurechinacloud" => ("chinacloudapi.cn", "chinacloudapi.cn", "chinacloudapi.cn"),
            "azureusgovernment" => ("usgovcloudapi.net", "microsoftonline.us", "usgovcloudapi.net"),
            _ => return None,
        };
        Some(Self {
            resource_manager: format!("https://management.{arm}").parse().ok()?,
            authority: format!("https://login.{login}").parse().ok()?,
            audience: format!("https://management.core.{audience}/"),
            storage_suffix: format!("core.{audience}"),
        })
    }

    pub(crate) async fn resolve(
        access: &Access,
        environment: &Environment,
        http: &Client,
    ) -> Result<Self, String> {
        let file = environment.get(ENVIRONMENT_FILE).filter(|_| access.names_stack());
        if access.resource_manager_endpoint.is_none() && file.is_none() {
            let cloud = access.cloud.as_deref().unwrap_or("AzurePublicCloud");
            return Self::built_in(cloud).ok_or_else(|| {
                format!(
                    "cloud: the endpoints of {cloud:?} are unknown; use AzurePublicCloud, AzureChinaCloud or \
                     AzureUSGovernmentCloud, or set resourceManagerEndpoint, or use {STACK} with {ENVIRONMENT_FILE}"
                )
            });
        }
        let mut known = match file {
            Some(file) => {
                read_file(file).map_err(|problem| format!("{ENVIRONMENT_FILE} {file}: {problem}"))?
            }
            None => Partial::default(),
        };
        let complete =
            known.resource_manager.is_some() && known.authority.is_some() && known.audience.is_some();
        if let Some(endpoint) = access.resource_manager_endpoint.as_deref().filter(|_| !complete) {
            let found = discover(endpoint, access.cloud.as_deref(), http).await;
            let found = found.map_err(|problem| format!("resourceManagerEndpoint: {problem}"))?;
            known.resource_manager = known.resource_manager.or(found.resource_manager);
            known.authority = known.authority.or(found.authority);
            known.audience = known.audience.or(found.audience);
            known.storage_suffix = known.storage_suffix.or(found.storage_suffix);
        }
        let source = if file.is_some() { ENVIRONMENT_FILE } else { "resourceManagerEndpoint" };
        let required =
            |value: Option<String>, name| value.ok_or_else(|| format!("{source}: it gives no {name}"));
        let url = |value, name| {
            secure_url(&required(value, name)?).map_err(|problem| format!("{source}: {problem}"))
        };
        Ok(Self {
            resource_manager: url(known.resource_manager, "resourceManagerEndpoint")?,
            authority: url(known.authority, "activeDirectoryEndpoint")?,
            audience: required(known.audience, "tokenAudience")?,
            storage_suffix: known.storage_suffix.unwrap_or_else(|| "core.windows.net".into()),
        })
    }
}

/// The name under which ARM itself lists a cloud.
fn canonical(cloud: &str) -> String {
    match cloud.to_ascii_lowercase().as_str() {
        "azurepubliccloud" => "azurecloud".into(),
        "azureusgovernmentcloud" => "azureusgovernment".into(),
        other => other.into(),
    }
}

/// A URL that a secret may be sent to.
pub(crate) fn secure_url(text: &str) -> Result<Url, String> {
    let url: Url = text.parse().map_err(|error| format!("{text:?} is not a URL: {error}"))?;
    let loopback = matches!(url.host(), Some(Host::Ipv4(address)) if address.is_loopback());
    match url.scheme() {
        "https" => Ok(url),
        "http" if loopback => Ok(url),
        _ => Err(format!("{text:?} must be an https URL")),
    }
}

/// `base` with more path segments, each escaped.
pub(crate) fn extended<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

fn read_file(path: &str) -> Result<Partial, String> {
    let mut fields = Fields::read(Path::new(path))?;
    Ok(Partial {
        resource_manager: fields.text("resourceManagerEndpoint")?,
        authority: fields.text("activeDirectoryEndpoint")?,
        audience: fields.text("tokenAudience")?,
        storage_suffix: fields.text("storageEndpointSuffix")?,
    })
}

async fn discover(endpoint: &str, cloud: Option<&str>, http: &Client) -> Result<Partial, String> {
    let mut url = extended(&secure_url(endpoint)?, ["metadata", "endpoints"]);
    url.set_query(Some("api-version=2019-05-01"));
    let request =
        http::Request::get(url.as_str()).body(Default::default()).map_err(|error| error.to_string())?;
    let response = cloudgate_http::send(http, request).await.map_err(|error| error.to_string())?;
    if !response.status().is_success() {
        return Err(format!("{url} answered {}", response.status()));
    }
    let mut clouds: Vec<Advertised> = serde_json::from_slice(response.body())
        .map_err(|error| format!("{url} sent no list of clouds: {error}"))?;
    let position = clouds
        .iter()
        .position(|listed| cloud.is_none_or(|cloud| canonical(cloud) == canonical(&listed.name)));
    let Some(position) = position else {
        let names: Vec<&str> = clouds.iter().map(|listed| listed.name.as_str()).collect();
        return Err(format!("{url} lists {names:?}, but cloud is {:?}", cloud.unwrap_or_default()));
    };
    let listed = clouds.swap_remove(position);
    Ok(Partial {
        resource_manager: listed.resource_manager.filter(|url| !url.is_empty()).or(Some(endpoint.into())),
        authority: listed.authentication.login_endpoint,
        audience: listed.authentication.audiences.into_iter().next(),
        storage_suffix: listed.suffixes.storage,
    })
}
