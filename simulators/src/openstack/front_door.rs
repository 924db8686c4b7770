//! Which service a request goes to, and what is checked before it gets there.

use std::time::Duration;

use serde_json::Value;

use super::{
    Cloud, Effect,
    reply::{Checked, Refusal},
};
use crate::{
    https::{Request, Response},
    reply::{empty, set_header},
};

pub struct Call<'a> {
    pub request: &'a Request,
    pub effect: Option<&'a Effect>,
    /// The origin that the client used, for links.
    pub origin: String,
}

impl Call<'_> {
    pub fn method(&self) -> &str {
        self.request.method().as_str()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.request.headers().get(name)?.to_str().ok()
    }

    pub fn pairs(&self) -> Vec<(String, String)> {
        url::form_urlencoded::parse(self.request.uri().query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect()
    }

    pub fn query(&self, name: &str) -> Option<String> {
        self.pairs().into_iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// What the body holds under `key`, which is an object or a list.
    pub fn body(&self, key: &str) -> Checked<Value> {
        if !self.header("content-type").is_some_and(|kind| kind.starts_with("application/json")) {
            return Err(Refusal::new(415, "UnsupportedMediaType", "The body must be application/json."));
        }
        let body = serde_json::from_slice::<Value>(self.request.body()).ok();
        body.and_then(|mut body| body.get_mut(key).map(Value::take))
            .filter(|inner| inner.is_object() || inner.is_array())
            .ok_or_else(|| Refusal::bad(format!("The body holds no '{key}'.")))
    }
}

impl Cloud {
    pub(super) fn answer(&mut self, scheme: &str, request: &Request, effect: Option<&Effect>) -> Response {
        let uri = request.uri();
        let mut call = Call { request, effect, origin: String::new() };
        let host = uri.authority().map(|authority| authority.as_str()).or(call.header("host"));
        call.origin = format!("{}://{}", uri.scheme_str().unwrap_or(scheme), host.unwrap_or_default());
        let path = segments(request);
        let answer = match effect {
            Some(Effect::Refuse(status)) => {
                Err(Refusal::new(*status, "Injected", "This fault was injected."))
            }
            Some(Effect::ProxyPage(status)) => {
                return empty(*status).map(|_| "<html><body>No server is available.</body></html>".into());
            }
            // Logins and version documents need no token.
            _ if path.len() < 2 || path[0] == "identity" => self.route(&call, &path),
            _ => self.authenticate(&call).and_then(|()| self.route(&call, &path)),
        };
        let service = path.first().copied().unwrap_or_default();
        let mut response = answer.unwrap_or_else(|refusal| refusal.into_response(service));
        set_header(&mut response, "x-openstack-request-id", format!("req-{}", self.store.new_id()));
        response
    }

    pub(super) fn call(&mut self, method: &str, target: &str, body: Value) -> Checked<Value> {
        let request = http::Request::builder().method(method).uri(target);
        let request = request.header("content-type", "application/json").body(body.to_string().into());
        let request = request.map_err(|error| Refusal::bad(error.to_string()))?;
        let effect = Some(&Effect::SlowOperation(Duration::ZERO));
        let response =
            self.route(&Call { request: &request, effect, origin: String::new() }, &segments(&request))?;
        self.finish_due_writes();
        Ok(serde_json::from_slice(response.body()).unwrap_or_default())
    }

    fn route(&mut self, call: &Call<'_>, path: &[&str]) -> Checked<Response> {
        match path {
            ["identity", rest @ ..] => self.serve_keystone(call, rest),
            ["compute", "v2.1", "servers", server, "os-volume_attachments", rest @ ..] => {
                self.serve_attachments(call, server, rest)
            }
            ["volume", "v3", _project, rest @ ..] => self.serve_cinder(call, rest),
            ["compute", "v2.1", rest @ ..] => self.serve_nova(call, rest),
            ["network", "v2.0", rest @ ..] => self.serve_neutron(call, rest),
            ["network"] => Ok(version_document("v2.0")),
            ["key-manager"] => Ok(version_document("v1")),
            ["load-balancer"] => Ok(self.octavia_versions()),
            ["load-balancer", "v2" | "v2.0", "lbaas", rest @ ..] => self.serve_octavia(call, rest),
            ["key-manager", "v1", kind @ ("containers" | "secrets"), id] if call.method() == "GET" => {
                Ok(crate::reply::with_json(200, self.store.get(kind, id)?))
            }
            _ => Err(Refusal::unknown_path()),
        }
    }
}

/// What a service with one version answers at its root. gophercloud asks before it uses an endpoint.
fn version_document(id: &str) -> Response {
    crate::reply::with_json(200, &serde_json::json!({"versions": [{"id": id, "status": "CURRENT"}]}))
}

fn segments(request: &Request) -> Vec<&str> {
    request.uri().path().split('/').filter(|segment| !segment.is_empty()).collect()
}
