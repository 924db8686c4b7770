//! A JSON client for every service in the catalog.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use cloudgate_http::{
    Client, ErrorClass, Layer, Request, Response,
    bearer::Bearer,
    layer,
    limits::Listing,
    retry::Retry,
    throttle::{Notice, Policy, Quota, Refusal, Throttle},
    trace::Trace,
    withdraw::Withdraw,
};
use http::{Method, StatusCode, header};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, value::RawValue};
use tower::ServiceBuilder;

use crate::{
    ApiError, At, Config, Service,
    login::{Keystone, Latest, Scope},
};

#[derive(Clone)]
pub struct OpenStack(Arc<Inner>);

struct Inner {
    retrying: Client,
    /// For a POST, which would make a second resource if it were sent again.
    once: Client,
    bearer: Arc<Bearer<Keystone>>,
    throttle: Arc<Throttle<RateLimits>>,
    latest: Latest,
    region: Option<String>,
    /// With no `region`, where each service was first found. In another region, everything would look gone.
    first_regions: [OnceLock<String>; Service::COUNT],
    interface: &'static str,
}

/// OpenStack has no limits of its own, but many clouds put a proxy in front that answers 429.
struct RateLimits;

impl Policy for RateLimits {
    fn classify(&self, request: &Request) -> (Quota, String) {
        let name = if request.method() == Method::GET { "reads" } else { "writes" };
        let quota = Quota { name, burst: 1000.0, per_second: 500.0, remaining_header: "" };
        (quota, request.extensions().get::<Service>().map_or("OpenStack", |service| service.name()).into())
    }

    fn refusal(&self, api: &str, response: &Response) -> Option<Refusal> {
        let refusal = || Refusal { by: api.into(), code: "TooManyRequests".into(), whole_quota: false };
        (response.status() == StatusCode::TOO_MANY_REQUESTS).then(refusal)
    }
}

#[derive(Deserialize)]
struct Link {
    rel: String,
    href: String,
}

impl OpenStack {
    /// Stacks the layers on `transport`. Logs in on first use.
    pub fn over(config: &Config, transport: Client) -> Self {
        let retry = |client| ServiceBuilder::new().layer(layer(Retry)).service(client);
        let traced = ServiceBuilder::new().layer(layer(Trace)).service(transport);
        let latest = Latest::default();
        let bearer = Arc::new(Bearer::new(Keystone::new(config, retry(traced.clone()), latest.clone())));
        let throttle = Arc::new(Throttle::new(RateLimits));
        let once = ServiceBuilder::new()
            .layer(Layer(throttle.clone()))
            .layer(layer(Withdraw::BY_METHOD))
            .layer(Layer(bearer.clone()))
            .service(traced);
        let region = config.region.clone();
        let interface = config.interface;
        Self(Arc::new(Inner {
            retrying: retry(once.clone()),
            once,
            bearer,
            throttle,
            latest,
            region,
            first_regions: Default::default(),
            interface,
        }))
    }

    /// The throttling that requests are queued behind, if any.
    pub fn throttling(&self) -> Option<Notice> {
        self.0.throttle.notice()
    }

    /// Whether the cloud has this service at all, in any region.
    pub async fn offers(&self, service: Service) -> Result<bool, ApiError> {
        Ok(self.scope("read the catalog").await?.catalog.offers(service))
    }

    /// Whether the catalog shows that the configured region has no such service.
    pub async fn lacks(&self, service: Service) -> Result<bool, ApiError> {
        Ok(self.scope("read the catalog").await?.catalog.lacks(service, self.0.region.as_deref()))
    }

    pub async fn project_id(&self) -> Result<String, ApiError> {
        Ok(self.scope("read the project").await?.project.id.clone())
    }

    /// The project and the region that calls go to, in words.
    pub async fn place(&self) -> Result<String, ApiError> {
        let region = self.0.region.iter().map(|region| format!(" in region {region}"));
        Ok(format!("project {}{}", self.project_id().await?, String::from_iter(region)))
    }

    /// What stands under `key` in the reply, or the whole reply if `key` is empty.
    /// `None` only if the service says that this very resource does not exist.
    pub async fn get<T: DeserializeOwned>(&self, at: &At, key: &str) -> Result<Option<T>, ApiError> {
        match self.exchange("read", Method::GET, at, None, key).await {
            Err(error) if error.class == ErrorClass::Absent => Ok(None),
            other => other.map(Some),
        }
    }

    /// A whole collection, or an error: never some of its pages.
    pub async fn list<T: DeserializeOwned>(&self, at: &At, key: &str) -> Result<Vec<T>, ApiError> {
        let items = self.pages(at, key).await?;
        // Neutron finds nothing by name or address but through a list. The cluster's machines are on some network,
        // so a Neutron that lists none is not to be believed.
        if items.is_empty()
            && at.service == Service::Network
            && !self.has_any(&Service::Network.at(["networks"]), "networks").await?
        {
            let message = "Neutron lists no network at all, so its lists cannot show what exists";
            return Err(ApiError::new(ErrorClass::Transient, format!("list {at}"), message));
        }
        Ok(items)
    }

    /// Whether a collection lists anything.
    pub async fn has_any(&self, at: &At, key: &str) -> Result<bool, ApiError> {
        let first = at.clone().query("limit", "1").query("fields", "id");
        let items: Vec<IgnoredAny> = self.exchange("list", Method::GET, &first, None, key).await?;
        Ok(!items.is_empty())
    }

    async fn pages<T: DeserializeOwned>(&self, at: &At, key: &str) -> Result<Vec<T>, ApiError> {
        let action = format!("list {at}");
        let mut items = Vec::new();
        let mut page = at.clone();
        let mut visited = HashSet::new();
        let unreadable = |error: serde_json::Error| ApiError::unreadable(&action, error);
        let mut listing = Listing::default();
        while visited.insert(page.query.clone()) {
            let response = self.send(&action, Method::GET, &page, None).await?;
            let (more, links) = read_page(response.body(), key).map_err(unreadable)?;
            listing
                .add(&response, more.len())
                .map_err(|excess| ApiError::unreadable(&action, format!("the list is {excess}")))?;
            let is_last = more.is_empty();
            for item in more {
                items.push(serde_json::from_str(item.get()).map_err(unreadable)?);
            }
            match links.into_iter().find(|link| link.rel == "next") {
                Some(next) if !is_last => page.query = next_query(at, &next.href),
                _ => return Ok(items),
            }
        }
        Err(ApiError::unreadable(&action, "its pages never end"))
    }

    /// Sent once. After a transient error the resource may exist, so look before trying again.
    pub async fn post<T: DeserializeOwned>(&self, at: &At, body: &Value, key: &str) -> Result<T, ApiError> {
        self.exchange("add to", Method::POST, at, Some(body), key).await
    }

    pub async fn put<T: DeserializeOwned>(&self, at: &At, body: &Value, key: &str) -> Result<T, ApiError> {
        self.exchange("write", Method::PUT, at, Some(body), key).await
    }

    /// Succeeds too if the service says that this very resource does not exist.
    pub async fn delete(&self, at: &At) -> Result<(), ApiError> {
        match self.send(&format!("delete {at}"), Method::DELETE, at, None).await {
            Err(error) if error.class != ErrorClass::Absent => Err(error),
            _ => Ok(()),
        }
    }

    async fn scope(&self, action: &str) -> Result<Arc<Scope>, ApiError> {
        self.0.bearer.header(None).await.map_err(|error| ApiError::unanswered(action, &error))?;
        Ok(self.0.latest.get())
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        verb: &str,
        method: Method,
        at: &At,
        body: Option<&Value>,
        key: &str,
    ) -> Result<T, ApiError> {
        let action = format!("{verb} {at}");
        let reply = self.send(&action, method, at, body).await?.into_body();
        let parsed = match key {
            "" if reply.trim_ascii().is_empty() => serde_json::from_str("null"),
            "" => serde_json::from_slice(&reply),
            _ => serde_json::from_slice(&reply).and_then(|fields| field(&fields, key)),
        };
        parsed.map_err(|error| ApiError::unreadable(&action, error))
    }

    async fn send(
        &self,
        action: &str,
        method: Method,
        at: &At,
        body: Option<&Value>,
    ) -> Result<Response, ApiError> {
        if at.has_void_segment() {
            return Err(ApiError::new(ErrorClass::Rejected, action, "that is not a valid ID"));
        }
        let scope = self.scope(action).await?;
        let interface = self.0.interface;
        let region = self.0.region.as_deref().or_else(|| {
            let first = scope.catalog.first_region(at.service, interface)?;
            Some(self.0.first_regions.get(at.service as usize)?.get_or_init(|| first.into()).as_str())
        });
        let endpoint = scope.catalog.endpoint(at.service, region, interface);
        let endpoint =
            endpoint.map_err(|problem| ApiError::new(ErrorClass::Misconfigured, action, problem))?;
        let mut request = http::Request::builder()
            .method(&method)
            .uri(at.url(&endpoint).as_str())
            .extension(at.service)
            .header(header::ACCEPT, "application/json");
        for (name, value) in at.headers() {
            request = request.header(name, value);
        }
        if body.is_some() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        let request = request
            .body(body.map(Value::to_string).unwrap_or_default().into())
            .map_err(|error| ApiError::new(ErrorClass::Rejected, action, error.to_string()))?;
        let stack = if method == Method::POST { &self.0.once } else { &self.0.retrying };
        let response = cloudgate_http::send(stack, request)
            .await
            .map_err(|error| ApiError::unanswered(action, &error))?;
        let lists_versions = at.path.is_empty() && response.status() == StatusCode::MULTIPLE_CHOICES;
        if response.status().is_success() || lists_versions {
            Ok(response)
        } else {
            Err(ApiError::from_reply(action, &method, at, &response))
        }
    }
}

fn field<'a, T: Deserialize<'a>>(fields: &HashMap<String, &'a RawValue>, key: &str) -> serde_json::Result<T> {
    let raw = fields.get(key).ok_or_else(|| serde::de::Error::custom(format!("it has no \"{key}\"")))?;
    serde_json::from_str(raw.get())
}

fn read_page<'a>(body: &'a [u8], key: &str) -> serde_json::Result<(Vec<&'a RawValue>, Vec<Link>)> {
    let (fields, links): (HashMap<_, _>, _) = (serde_json::from_slice(body)?, format!("{key}_links"));
    let links: Option<Vec<Link>> = if fields.contains_key(&links) { field(&fields, &links)? } else { None };
    Ok((field(&fields, key)?, links.unwrap_or_default()))
}

/// Only the place in the list is taken from a link. Behind a proxy its host is often wrong, and it may lack
/// the filters.
fn next_query(first: &At, link: &str) -> Vec<(String, String)> {
    let is_place = |key: &str| matches!(key, "marker" | "limit" | "offset");
    let linked =
        url::form_urlencoded::parse(link.split_once('?').unwrap_or_default().1.as_bytes()).into_owned();
    let filters = first.query.iter().filter(|(key, _)| !is_place(key)).cloned();
    filters.chain(linked.filter(|(key, _)| is_place(key))).collect()
}
