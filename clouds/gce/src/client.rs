//! A JSON client for the Compute Engine API.

use std::{collections::HashSet, sync::Arc};

use cloudgate_http::{
    Client, Environment, ErrorClass, Layer, Request, Response,
    bearer::Bearer,
    layer,
    limits::Listing,
    retry::Retry,
    throttle::{Notice, Policy, Quota, Refusal, Throttle},
    trace::Trace,
    withdraw::Withdraw,
};
use http::{Method, header};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use tokio::sync::Semaphore;
use tower::ServiceBuilder;
use url::Url;

use crate::{
    ApiError, Collection, Config, ConfigError, Link, Location,
    error::{fault_in, is_throttling},
    login::Login,
    metadata::MetadataServer,
};

const LARGEST_PAGE: u16 = 500;
/// Each wait for an operation holds a connection.
const MAX_WAITS: usize = 256;

#[derive(Clone)]
pub struct Compute {
    pub(crate) wire: Arc<Wire>,
    location: Arc<Location>,
}

pub(crate) struct Wire {
    endpoint: Url,
    stack: Client,
    /// For waits, which would otherwise take every place in the throttle's queue for minutes.
    pub unthrottled: Client,
    pub waits: Semaphore,
    throttle: Arc<Throttle<RateLimits>>,
}

/// What to list. A filter is a regular expression, so no text of a user's may go into one.
#[derive(Clone, Copy, Default)]
pub struct Query<'a> {
    pub filter: &'a str,
    /// The fields of each item, or empty for all.
    pub fields: &'a str,
    /// For items so large that a full page could be past the limit of a reply.
    pub page_size: Option<u16>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verb {
    Insert,
    Patch,
    Delete,
    /// A method of the resource's own, such as `addInstance`.
    Call(&'static str),
    /// Such a method with a parameter.
    CallWith(&'static str, &'static str, String),
}

/// Some reads are POSTs too.
fn is_write(request: &Request) -> bool {
    request.uri().query().is_some_and(|query| query.contains("requestId="))
}

/// The API does not say how much of a quota is left, and answers 403 or 429 when none is.
struct RateLimits;

impl Policy for RateLimits {
    fn classify(&self, request: &Request) -> (Quota, String) {
        let name = if is_write(request) { "writes" } else { "reads" };
        (Quota { name, burst: 1000.0, per_second: 100.0, remaining_header: "" }, "Compute Engine".into())
    }

    fn refusal(&self, api: &str, response: &Response) -> Option<Refusal> {
        let status = Some(response.status().as_u16()).filter(|status| matches!(status, 403 | 429))?;
        let body = serde_json::from_slice(response.body()).unwrap_or_default();
        let refusal = || Refusal { by: api.into(), code: "rateLimitExceeded".into(), whole_quota: false };
        is_throttling(status, fault_in(&body).0).then(refusal)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    /// Required, since an empty list has no `items` and anybody's `{}` would pass for one.
    #[serde(rename = "kind")]
    _kind: &'a str,
    #[serde(default, borrow)]
    items: Vec<&'a RawValue>,
    #[serde(default)]
    next_page_token: String,
}

pub(crate) struct Call<'a> {
    pub action: &'a str,
    pub method: Method,
    pub path: &'a str,
    pub query: Vec<(&'a str, &'a str)>,
    pub body: &'a Value,
    pub subject: Option<&'a Link>,
}

impl<'a> Call<'a> {
    pub fn new(action: &'a str, method: Method, path: &'a str) -> Self {
        Self { action, method, path, query: Vec::new(), body: &Value::Null, subject: None }
    }
}

fn request_id() -> String {
    // Version 4, in its one variant.
    let bits = fastrand::u128(..) & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62;
    let part =
        |shift: u32, digits: usize| format!("{:0digits$x}", (bits >> shift) & ((1 << (4 * digits)) - 1));
    [part(96, 8), part(80, 4), part(64, 4), part(48, 4), part(0, 12)].join("-")
}

fn checked(verb: &str, link: &Link) -> Result<String, ApiError> {
    if !link.is_valid() {
        let problem = "a name has up to 63 lower-case letters, digits and hyphens, and begins with a letter";
        return Err(ApiError::new(ErrorClass::Rejected, &format!("{verb} {link:.300}"), problem));
    }
    Ok(format!("{verb} {}/{}", link.kind(), link.name()))
}

impl Wire {
    pub async fn send_on(&self, stack: &Client, call: &Call<'_>) -> Result<Response, ApiError> {
        let mut url = self.endpoint.clone();
        url.set_path(&format!("{}{}", self.endpoint.path(), call.path));
        for (name, value) in call.query.iter().filter(|(_, value)| !value.is_empty()) {
            url.query_pairs_mut().append_pair(name, value);
        }
        let body = if call.body.is_null() { String::new() } else { call.body.to_string() };
        let mut request = http::Request::builder().method(&call.method).uri(url.as_str());
        if call.method != Method::GET {
            // Google's front ends answer 411 to a POST without a length.
            request = request
                .header(header::CONTENT_TYPE, "application/json")
                .header(header::CONTENT_LENGTH, body.len());
        }
        let request = request
            .body(body.into())
            .map_err(|error| ApiError::new(ErrorClass::Rejected, call.action, error.to_string()))?;
        match cloudgate_http::send(stack, request).await {
            Ok(response) if response.status().is_success() => Ok(response),
            Ok(response) => Err(ApiError::from_reply(call.action, call.subject, &response)),
            Err(error) => Err(ApiError::unanswered(call.action, &error)),
        }
    }

    pub async fn exchange<T: DeserializeOwned>(&self, call: &Call<'_>) -> Result<T, ApiError> {
        let reply = self.send_on(&self.stack, call).await?;
        serde_json::from_slice(reply.body()).map_err(|error| ApiError::unreadable(call.action, error))
    }

    /// A whole list, or an error: never some of its pages.
    async fn pages<T: DeserializeOwned>(&self, call: Call<'_>, query: Query<'_>) -> Result<Vec<T>, ApiError> {
        let unreadable = |error: serde_json::Error| ApiError::unreadable(call.action, error);
        let fields = if query.fields.is_empty() {
            String::new()
        } else {
            format!("kind,nextPageToken,items({})", query.fields)
        };
        let size = query.page_size.unwrap_or(LARGEST_PAGE).to_string();
        let mut items = Vec::new();
        let mut listing = Listing::default();
        let mut token = String::new();
        let mut visited = HashSet::new();
        while visited.insert(token.clone()) {
            let query = vec![
                ("filter", query.filter),
                ("fields", &fields),
                ("maxResults", &size),
                ("pageToken", &token),
            ];
            let response =
                self.send_on(&self.stack, &Call { query, method: call.method.clone(), ..call }).await?;
            let page: Page<'_> = serde_json::from_slice(response.body()).map_err(unreadable)?;
            listing
                .add(&response, page.items.len())
                .map_err(|excess| ApiError::unreadable(call.action, format!("the list is {excess}")))?;
            for item in page.items {
                items.push(serde_json::from_str(item.get()).map_err(unreadable)?);
            }
            if page.next_page_token.is_empty() {
                return Ok(items);
            }
            token = page.next_page_token;
        }
        Err(ApiError::unreadable(call.action, "its pages never end"))
    }
}

impl Compute {
    /// Stacks the layers on `transport`, and finds out where the cluster is.
    pub async fn over(
        config: &Config,
        environment: &Environment,
        transport: Client,
    ) -> Result<Self, ConfigError> {
        let retry = |client| ServiceBuilder::new().layer(layer(Retry)).service(client);
        let traced = ServiceBuilder::new().layer(layer(Trace)).service(transport);
        let connecting = async {
            let metadata = MetadataServer::new(environment, retry(traced.clone()))?;
            let login =
                Login::new(&config.credentials, environment, metadata.clone(), retry(traced.clone()))?;
            let unthrottled = ServiceBuilder::new().layer(layer(Bearer::new(login))).service(traced);
            let throttle = Arc::new(Throttle::new(RateLimits));
            // A write can be sent again, since it has a request ID.
            let queued =
                ServiceBuilder::new().layer(Layer(throttle.clone())).layer(layer(Withdraw { is_write }));
            let stack = retry(queued.service(unthrottled.clone()));
            let endpoint = config.endpoint.clone();
            let waits = Semaphore::new(MAX_WAITS);
            let wire = Wire { endpoint, stack, unthrottled, waits, throttle };
            let location = Location::find(config, &metadata, &wire).await?;
            Ok(Self { wire: wire.into(), location: location.into() })
        };
        connecting.await.map_err(|problem: String| config.error(problem))
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The throttling that requests are queued behind, if any.
    pub fn throttling(&self) -> Option<Notice> {
        self.wire.throttle.notice()
    }

    /// `None` only if the API says that this very resource does not exist. Empty `fields` asks for all.
    pub async fn get<T: DeserializeOwned>(&self, link: &Link, fields: &str) -> Result<Option<T>, ApiError> {
        let action = checked("read", link)?;
        let call = Call::new(&action, Method::GET, link.as_str());
        match self.wire.exchange(&Call { query: vec![("fields", fields)], subject: Some(link), ..call }).await
        {
            Err(error) if error.class == ErrorClass::Absent => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn list<T: DeserializeOwned>(
        &self,
        all: &Collection,
        query: Query<'_>,
    ) -> Result<Vec<T>, ApiError> {
        checked("list", &all.at("any"))?;
        self.wire.pages(Call::new(&format!("list {}", all.kind()), Method::GET, all.as_str()), query).await
    }

    /// The members of a group, which a method of its own lists. One that does not exist has none.
    pub async fn members(&self, group: &Link, method: &str, body: &Value) -> Result<Vec<Value>, ApiError> {
        let action = checked("list the members of", group)?;
        let path = format!("{group}/{method}");
        let call = Call { body, subject: Some(group), ..Call::new(&action, Method::POST, &path) };
        match self.wire.pages(call, Query::default()).await {
            Err(error) if error.class == ErrorClass::Absent => Ok(Vec::new()),
            other => other,
        }
    }

    /// Whether a member of `group` passes the backend service's health check.
    pub async fn has_healthy_member(&self, service: &Link, group: &str) -> Result<bool, ApiError> {
        let action = checked("read the health of", service)?;
        let path = format!("{service}/getHealth");
        let body = &serde_json::json!({"group": format!("{}{group}", self.link_base())});
        let call = Call { body, subject: Some(service), ..Call::new(&action, Method::POST, &path) };
        let reply: Value = self.wire.exchange(&call).await?;
        let mut members = reply["healthStatus"].as_array().into_iter().flatten();
        Ok(members.any(|member| member["healthState"] == "HEALTHY"))
    }

    /// The names of the zones of the cluster's region.
    pub async fn zones(&self) -> Result<Vec<String>, ApiError> {
        let path = format!("projects/{}/zones", self.location.project);
        let filter = format!("name eq {}-[^-]+", self.location.region);
        let query = Query { filter: &filter, fields: "name", page_size: None };
        let zones: Vec<Value> = self.wire.pages(Call::new("list zones", Method::GET, &path), query).await?;
        Ok(zones.iter().filter_map(|zone| Some(zone["name"].as_str()?.to_owned())).collect())
    }

    /// What stands before `projects/` in a whole link. It names this host, whichever of Google's is called.
    fn link_base(&self) -> String {
        let endpoint = &self.wire.endpoint;
        match endpoint.host_str().is_some_and(|host| host.ends_with(".googleapis.com")) {
            true => format!("https://www.googleapis.com{}", endpoint.path()),
            false => endpoint.to_string(),
        }
    }

    /// A backend's group is the one link that may not be partial.
    fn with_whole_group_links(&self, body: &Value) -> Value {
        let base = self.link_base();
        let mut body = body.clone();
        for entry in body.get_mut("backends").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(Value::String(group)) = entry.get_mut("group")
                && group.starts_with("projects/")
            {
                group.insert_str(0, &base);
            }
        }
        body
    }

    /// Returns once the operation has ended. Deleting what does not exist succeeds.
    pub async fn write(&self, link: &Link, verb: &Verb, body: &Value) -> Result<(), ApiError> {
        let (word, method, path) = match verb {
            Verb::Insert => ("create", Method::POST, link.collection().as_str().into()),
            Verb::Patch => ("update", Method::PATCH, link.to_string()),
            Verb::Delete => ("delete", Method::DELETE, link.to_string()),
            // Alone among the API's methods, these have no `global` in their path.
            Verb::Call(name @ ("setUrlMap" | "setSslCertificates")) => (
                *name,
                Method::POST,
                format!("projects/{}/{}/{}/{name}", link.project(), link.kind(), link.name()),
            ),
            Verb::Call(name) | Verb::CallWith(name, ..) => (*name, Method::POST, format!("{link}/{name}")),
        };
        let action = checked(word, link)?;
        let id = request_id();
        let mut query = vec![("requestId", id.as_str())];
        if let Verb::CallWith(_, name, value) = verb {
            query.push((name, value));
        }
        tracing::info!(resource = %link, verb = word, "writing");
        let body = &self.with_whole_group_links(body);
        let call = Call { action: &action, method, path: &path, query, body, subject: Some(link) };
        match async { self.finish(&action, link, self.wire.exchange(&call).await?).await }.await {
            Err(error) if error.class == ErrorClass::Absent && *verb == Verb::Delete => Ok(()),
            Err(error) => {
                let key = body["privateKey"].as_str().unwrap_or_default();
                Err(error.without(&Vec::from_iter(key.lines().map(str::trim).filter(|line| line.len() > 8))))
            }
            Ok(()) => Ok(()),
        }
    }
}
