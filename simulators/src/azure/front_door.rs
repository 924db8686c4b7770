//! What ARM checks before a provider sees a request, and where the request goes from there.

use http::Method;
use serde_json::json;

use super::{
    Cloud, Effect, LOCATION, SUBSCRIPTION,
    reply::{Checked, Refusal, empty, set_header, with_json},
    resources::Path,
};
use crate::https::{Request, Response};

const MAX_BODY_BYTES: usize = 4 << 20;

pub struct Call<'a> {
    pub request: &'a Request,
    pub effect: Option<&'a Effect>,
    /// The origin that the client used, for links.
    pub base: String,
}

impl Call<'_> {
    pub fn query(&self, name: &str) -> Option<String> {
        let pairs = url::form_urlencoded::parse(self.request.uri().query()?.as_bytes());
        pairs.into_owned().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn version(&self) -> String {
        self.query("api-version").unwrap_or_default()
    }
}

pub fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

impl Cloud {
    pub(super) fn answer(&mut self, request: &Request, effect: Option<&Effect>) -> Response {
        let host = request.uri().authority().map(|authority| authority.as_str()).or(header(request, "host"));
        let call = Call { request, effect, base: format!("https://{}", host.unwrap_or_default()) };
        let decoded = |segment| percent_encoding::percent_decode_str(segment).decode_utf8_lossy();
        let segments: Vec<_> =
            request.uri().path().split('/').filter(|segment| !segment.is_empty()).map(decoded).collect();
        let path: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();

        let mut response = match effect {
            Some(Effect::Refuse { status, code, retry_after }) => {
                Refusal::new(*status, code, "This fault was injected.")
                    .retry_after(retry_after.map(Into::into))
                    .into_response()
            }
            Some(Effect::Throttle { cause, seconds }) => {
                Refusal::of_busy_network(cause, (*seconds).into()).into_response()
            }
            _ => match self.answer_anonymous(&call, &path).or_else(|| self.answer_control(request, &path)) {
                Some(response) => return response,
                None => self.admit(&call, &path).unwrap_or_else(Refusal::into_response),
            },
        };
        set_header(&mut response, "x-ms-request-id", self.guid());
        self.record(request, &response);
        response
    }

    /// `/simulator/...` lets a person or a script look inside and inject faults.
    fn answer_control(&mut self, request: &Request, path: &[&str]) -> Option<Response> {
        Some(match (request.method().as_str(), path) {
            ("GET", ["simulator", "resources"]) if let Some(query) = request.uri().query() => {
                let kind = super::network::Kind::parse(query.strip_prefix("kind=")?)?;
                with_json(200, &Vec::from_iter(super::network::all(self, kind)))
            }
            ("GET", ["simulator", "resources"]) => with_json(200, &Vec::from_iter(self.resources.values())),
            ("GET", ["simulator", "requests"]) => with_json(200, &self.records),
            ("POST", ["simulator", "faults"]) => match serde_json::from_slice(request.body()) {
                Ok(fault) => {
                    self.faults.push(fault);
                    empty(204)
                }
                Err(error) => Refusal::new(400, "InvalidFault", error.to_string()).into_response(),
            },
            ("DELETE", ["simulator", "faults"]) => {
                self.faults.clear();
                empty(204)
            }
            _ => return None,
        })
    }

    fn admit(&mut self, call: &Call<'_>, path: &[&str]) -> Checked<Response> {
        let request = call.request;
        self.authenticate(request)?;
        if call.version().is_empty() {
            return Err(Refusal::front_door(
                400,
                "MissingApiVersionParameter",
                "The api-version parameter is required.",
            ));
        }
        if request.body().len() > MAX_BODY_BYTES {
            return Err(Refusal::front_door(413, "RequestEntityTooLarge", "A request may be 4 MB at most."));
        }
        let [_, subscription, rest @ ..] = path else { return Err(unknown_path()) };
        if !subscription.eq_ignore_ascii_case(SUBSCRIPTION) {
            return Err(Refusal::front_door(
                404,
                "SubscriptionNotFound",
                format!("There is no subscription '{subscription}'."),
            ));
        }
        let limited = self.settings.rate_limits;
        let remaining = limited.then(|| self.quotas.charge_subscription(request.method())).transpose()?;
        let mut response = self.route(call, rest).unwrap_or_else(Refusal::into_response);
        if let Some((name, value)) = remaining {
            set_header(&mut response, &name, value);
        }
        Ok(response)
    }

    fn route(&mut self, call: &Call<'_>, path: &[&str]) -> Checked<Response> {
        let lower: Vec<String> = path.iter().map(|segment| segment.to_lowercase()).collect();
        let lower: Vec<&str> = lower.iter().map(String::as_str).collect();
        let method = call.request.method();
        if self.settings.rate_limits && lower.contains(&"microsoft.network") {
            self.quotas.charge_network(method)?;
        }
        if self.settings.rate_limits {
            self.quotas.charge_compute(method, &lower)?;
        }
        match (lower.as_slice(), path) {
            (["resourcegroups"], _) if method == Method::GET => Ok(self.list_groups(call)),
            (["resourcegroups", _], [_, group]) => self.serve_group(call, group),
            (
                [_, _, _, "microsoft.network", "virtualnetworks", _, "checkipaddressavailability"],
                [_, group, _, _, rest @ .., _],
            ) if method == Method::GET => {
                let key = self.locate(group, rest)?.key();
                let address = call.query("ipAddress");
                Ok(with_json(
                    200,
                    &super::network::vnet::availability(self, &key, &address.unwrap_or_default())?,
                ))
            }
            (["providers", _, "locations", _, "asyncoperations", id], _) => self.poll_account(call, id),
            (["providers", "microsoft.storage", "checknameavailability"], _) if method == Method::POST => {
                self.check_account_name(call)
            }
            (["providers", _, "locations", _, "diskoperations", id], _) => self.poll_disk(call, id),
            ([_, _, _, "microsoft.storage", "storageaccounts", ..], [_, group, _, _, _, rest @ ..]) => {
                self.serve_storage(call, &self.group(group)?.clone(), rest)
            }
            ([_, _, _, "microsoft.compute", "disks", ..], [_, group, _, _, _, name @ ..])
                if name.len() < 2 =>
            {
                self.serve_disks(call, &self.group(group)?.clone(), name.first().copied())
            }
            (
                [_, _, _, "microsoft.network", "privateendpoints" | "privatednszones", ..],
                [_, group, _, _, rest @ ..],
            ) => self.serve_private_endpoints(call, &self.group(group)?.clone(), rest),
            (["providers", "microsoft.compute"], _) if method == Method::GET => {
                let zones = json!([{"location": "East US", "zones": ["2", "3", "1"]},
                    {"location": "West US", "zones": []}]);
                let machines = json!({"resourceType": "virtualMachines", "zoneMappings": zones});
                Ok(with_json(
                    200,
                    &json!({"namespace": "Microsoft.Compute",
                        "resourceTypes": [{"resourceType": "operations"}, machines]}),
                ))
            }
            (["providers", "microsoft.network", "loadbalancers"], _) if method == Method::GET => {
                Ok(self.page(call, super::network::all(self, super::network::Kind::Balancer)))
            }
            (["providers", "microsoft.network", "publicipaddresses"], _) if method == Method::GET => {
                Ok(self.page(call, super::network::all(self, super::network::Kind::Address)))
            }
            (["providers", "microsoft.network", "privatelinkservices"], _) if method == Method::GET => {
                Ok(self.page(call, super::network::all(self, super::network::Kind::PrivateLink)))
            }
            (["providers", _, "locations", LOCATION, "operations", id], _) => self.poll(id, false),
            (["providers", "microsoft.network", "locations", LOCATION, "operationresults", id], _) => {
                self.poll(id, true)
            }
            (["resourcegroups", group, "providers", "microsoft.compute", rest @ ..], _) => {
                self.group(group)?;
                self.serve_compute(call, group, rest)
            }
            (
                [_, _, _, "microsoft.network", "loadbalancers", _, "migratetoipbased"],
                [_, group, _, _, rest @ .., _],
            ) if method == Method::POST => {
                let key = self.locate(group, rest)?.key();
                let request = super::resources::body_of(call)?;
                Ok(with_json(200, &super::network::migration::migrate(self, &key, &request)?))
            }
            (["resourcegroups", _, "providers", "microsoft.network", ..], [_, group, _, _, rest @ ..]) => {
                let path = self.locate(group, rest)?;
                self.serve_resource(call, &path)
            }
            _ => Err(unknown_path()),
        }
    }

    pub(super) fn locate(&self, group: &str, rest: &[&str]) -> Checked<Path> {
        Path::parse(self.group(group)?, rest).ok_or_else(unknown_path)
    }
}

pub fn unknown_path() -> Refusal {
    Refusal::front_door(400, "InvalidResourceType", "The simulator knows no such path or method.")
}
