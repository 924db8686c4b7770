//! The Resource Manager client.

use std::{collections::HashSet, sync::Arc};

use bytes::Bytes;
use cloudgate_http::{
    Client, Layer, Response, layer,
    limits::Listing,
    retry::Retry,
    throttle::{Notice, Throttle},
    trace::Trace,
    withdraw::Withdraw,
};
use http::{Method, header};
use serde::Deserialize;
use serde_json::value::RawValue;
use tower::ServiceBuilder;
use url::Url;

use crate::{
    ArmError, Config, ConfigError, Endpoints, Environment, ErrorClass, Operation, ResourceId,
    cloud::extended,
    conditions::{CheckConditions, Proven},
    login,
    network::FromArm,
    quota::{ArmQuotas, StorageWindow},
};

type Query<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone)]
pub struct Arm {
    http: Client,
    base: Arc<Url>,
    throttle: Arc<Throttle<ArmQuotas>>,
    is_stack: bool,
    storage_suffix: Arc<str>,
}

/// What must be true of a resource for a write to go ahead.
#[derive(Clone, Copy, Debug)]
pub enum Precondition<'a> {
    Absent,
    Unchanged {
        etag: &'a str,
    },
    /// As `Absent`, where a list has shown that well enough to spare a read by name.
    ListedAsAbsent,
    /// As `Unchanged`, likewise.
    ListedAsUnchanged {
        etag: &'a str,
    },
}

impl<'a> From<Option<&'a str>> for Precondition<'a> {
    fn from(etag: Option<&'a str>) -> Self {
        etag.map_or(Self::Absent, |etag| Self::Unchanged { etag })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    #[serde(borrow)]
    value: Vec<&'a RawValue>,
    next_link: Option<String>,
}

impl Arm {
    /// Finds the cloud's endpoints and stacks the layers on `transport`. Logs in on first use.
    pub async fn connect(
        config: &Config,
        environment: &Environment,
        transport: Client,
    ) -> Result<Self, ConfigError> {
        if !config.unsupported.is_empty() {
            let keys = config.unsupported.join(", ");
            return Err(config.error(format!("{keys}: cloudgate does not support the value that is set yet")));
        }
        let traced = ServiceBuilder::new().layer(layer(Trace)).service(transport.clone());
        let anonymous = ServiceBuilder::new().layer(layer(Retry)).service(traced.clone());
        let endpoints = Endpoints::resolve(&config.access, environment, &anonymous).await;
        let endpoints = endpoints.map_err(|problem| config.error(problem))?;
        let authorized = login::authorized(config, environment, &endpoints, traced, &transport)
            .map_err(|problem| config.error(problem))?;
        let throttle = Arc::new(Throttle::new(ArmQuotas));
        let reads = ServiceBuilder::new().layer(Layer(throttle.clone())).service(authorized.clone());
        // The token is added last, so that it cannot expire while a request is queued.
        let http = ServiceBuilder::new()
            .layer(layer(Retry))
            .layer(Layer(throttle.clone()))
            .layer(layer(StorageWindow::default()))
            .layer(layer(CheckConditions { reads }))
            .layer(layer(Withdraw::BY_METHOD))
            .service(authorized);
        Ok(Self {
            http,
            base: endpoints.resource_manager.into(),
            throttle,
            is_stack: config.access.is_stack(),
            storage_suffix: endpoints.storage_suffix.into(),
        })
    }

    pub fn is_stack(&self) -> bool {
        self.is_stack
    }

    pub fn storage_suffix(&self) -> &str {
        &self.storage_suffix
    }

    /// The throttling that requests are queued behind, if any.
    pub fn throttling(&self) -> Option<Notice> {
        self.throttle.notice()
    }

    /// `None` only if ARM says that this very resource does not exist.
    pub async fn get<T: FromArm>(&self, id: &ResourceId) -> Result<Option<T>, ArmError> {
        self.get_with(id, &[]).await
    }

    pub async fn get_with<T: FromArm>(
        &self,
        id: &ResourceId,
        query: Query<'_>,
    ) -> Result<Option<T>, ArmError> {
        let action = describe("read", id);
        match self.send(&action, Method::GET, &self.url(id, query), None, Bytes::new()).await {
            Ok(response) => {
                let parsed = serde_json::from_slice(response.body()).and_then(T::from_arm);
                parsed.map(Some).map_err(|error| ArmError::unreadable(action, error))
            }
            Err(error) if error.class == ErrorClass::Absent => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A whole collection, or an error: never some of its pages.
    pub async fn list<T: FromArm>(&self, collection: &ResourceId) -> Result<Vec<T>, ArmError> {
        self.list_with(collection, &[]).await
    }

    pub async fn list_with<T: FromArm>(
        &self,
        collection: &ResourceId,
        query: Query<'_>,
    ) -> Result<Vec<T>, ArmError> {
        let action = describe("list", collection);
        let unreadable = |cause: &dyn std::fmt::Display| ArmError::unreadable(action.clone(), cause);
        let mut items = Vec::new();
        let mut url = self.url(collection, query);
        let mut visited = HashSet::new();
        let mut listing = Listing::default();
        while visited.insert(url.clone()) {
            let response = self
                .send(&action, Method::GET, &url, None, Bytes::new())
                .await
                .map_err(ArmError::never_absent)?;
            let page: Page<'_> =
                serde_json::from_slice(response.body()).map_err(|error| unreadable(&error))?;
            listing
                .add(&response, page.value.len())
                .map_err(|excess| unreadable(&format!("the list is {excess}")))?;
            for item in page.value {
                items.push(T::from_arm(item).map_err(|error| unreadable(&error))?);
            }
            match page.next_link.filter(|link| !link.is_empty()) {
                Some(link) => url = self.own_link(&link).map_err(|problem| unreadable(&problem))?,
                None => return Ok(items),
            }
        }
        Err(unreadable(&"its pages never end"))
    }

    pub async fn put(
        &self,
        id: &ResourceId,
        json: String,
        condition: Precondition<'_>,
    ) -> Result<Operation, ArmError> {
        self.write(describe("write", id), Method::PUT, id, Some(condition), json.into()).await
    }

    pub async fn delete(&self, id: &ResourceId, condition: Precondition<'_>) -> Result<Operation, ArmError> {
        self.write(describe("delete", id), Method::DELETE, id, Some(condition), Bytes::new()).await
    }

    /// The availability zones of a region, sorted. Azure Stack has none.
    pub async fn zones(&self, subscription: &str, location: &str) -> Result<Vec<String>, ArmError> {
        if self.is_stack {
            return Ok(Vec::new());
        }
        let id = ResourceId::subscription(subscription).child("providers", "Microsoft.Compute");
        // Zones cannot be changed later, so a doubtful answer must not pass for "none".
        let provider = self.get::<crate::network::ComputeProvider>(&id).await?;
        provider
            .map(|provider| provider.zones(location))
            .ok_or_else(|| ArmError::unreadable(describe("read", &id), "not found"))
    }

    pub(crate) async fn write(
        &self,
        action: String,
        method: Method,
        id: &ResourceId,
        condition: Option<Precondition<'_>>,
        body: Bytes,
    ) -> Result<Operation, ArmError> {
        let url = self.url(id, &[]);
        let response = self
            .send(&action, method.clone(), &url, condition, body)
            .await
            .map_err(ArmError::never_absent)?;
        Operation::started(self.clone(), action, &method, url, &response)
    }

    pub(crate) async fn send(
        &self,
        action: &str,
        method: Method,
        url: &Url,
        condition: Option<Precondition<'_>>,
        body: Bytes,
    ) -> Result<Response, ArmError> {
        let mut request = http::Request::builder()
            .method(&method)
            .uri(url.as_str())
            .header(header::ACCEPT, "application/json");
        if !body.is_empty() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        } else if method == Method::POST {
            // Without it, ARM answers 411.
            request = request.header(header::CONTENT_LENGTH, 0);
        }
        request = match condition {
            Some(Precondition::Absent) => request.header(header::IF_NONE_MATCH, "*"),
            Some(Precondition::Unchanged { etag }) => request.header(header::IF_MATCH, etag),
            Some(Precondition::ListedAsAbsent) => {
                request.header(header::IF_NONE_MATCH, "*").extension(Proven)
            }
            Some(Precondition::ListedAsUnchanged { etag }) => {
                request.header(header::IF_MATCH, etag).extension(Proven)
            }
            None => request,
        };
        let request = request.body(body).map_err(|error| ArmError::unreadable(action.into(), error))?;
        match cloudgate_http::send(&self.http, request).await {
            Ok(response) if response.status().is_success() => Ok(response),
            Ok(response) => Err(ArmError::from_reply(action.into(), &response)),
            Err(error) => Err(ArmError::unanswered(action.into(), error)),
        }
    }

    pub(crate) fn url(&self, id: &ResourceId, query: Query<'_>) -> Url {
        let mut url = extended(&self.base, id.segments());
        let version = api_version(id, self.is_stack, self.base.host_str() == Some("management.azure.com"));
        url.query_pairs_mut().append_pair("api-version", version).extend_pairs(query);
        url
    }

    /// A link from a reply. It is followed with our token, so it must lead to ARM or a regional host of it.
    pub(crate) fn own_link(&self, link: &str) -> Result<Url, String> {
        let url = self.base.join(link).map_err(|error| format!("it holds a bad link: {error}"))?;
        let host = url.host_str().unwrap_or_default();
        let own_host = self.base.host_str().unwrap_or_default();
        let same_site =
            host.strip_suffix(own_host).is_some_and(|region| region.is_empty() || region.ends_with('.'));
        if same_site && url.scheme() == self.base.scheme() && url.port() == self.base.port() {
            Ok(url)
        } else {
            Err(format!("it links to {}, which is not {}", url.authority(), self.base.authority()))
        }
    }
}

pub(crate) fn describe(verb: &str, id: &ResourceId) -> String {
    let path: Vec<&str> = id.segments().skip(6).collect();
    if path.is_empty() {
        format!("{verb} {id}")
    } else {
        format!("{verb} {} in resource group {}", path.join("/"), id.group())
    }
}

/// The versions that stock uses.
fn api_version(id: &ResourceId, is_stack: bool, is_public: bool) -> &'static str {
    let is_in_group = id.segments().nth(2).is_some_and(|word| word.eq_ignore_ascii_case("resourceGroups"));
    let is_listed_across_groups = !is_in_group && id.segments().count() > 4;
    let scope = if is_listed_across_groups { 3 } else { 5 };
    let path: Vec<String> = id.segments().skip(scope).map(str::to_ascii_lowercase).collect();
    let (current, stack) = match Vec::from_iter(path.iter().map(String::as_str)).as_slice() {
        ["microsoft.storage", path @ ..] => (
            if is_public { "2025-01-01" } else { "2023-05-01" },
            if path.contains(&"fileservices") { "2019-06-01" } else { "2018-02-01" },
        ),
        ["microsoft.compute", "disks", ..] => ("2025-01-02", "2019-03-01"),
        ["microsoft.network", "privatednszones", ..] => ("2024-06-01", "2018-09-01"),
        ["microsoft.network", ..] => ("2025-05-01", "2018-11-01"),
        [_, "virtualmachinescalesets", _, "networkinterfaces" | "publicipaddresses"] => {
            ("2018-10-01", "2018-10-01")
        }
        [_, "virtualmachinescalesets", ..] => ("2025-04-01", "2019-07-01"),
        ["microsoft.compute", ..] => ("2025-04-01", "2017-12-01"),
        _ => ("2021-04-01", "2021-04-01"),
    };
    if is_stack { stack } else { current }
}
