//! The services' errors. A 404 alone does not mean absent: a proxy or a wrong endpoint sends one too.

use std::{fmt, time::Duration};

use cloudgate_http::{ErrorClass, Response};
use http::Method;
use serde_json::Value;

use crate::At;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct ApiError(Box<Facts>);

#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    pub class: ErrorClass,
    /// What was being done, such as `read servers/ID in Nova`.
    pub action: String,
    /// Zero if there was no reply.
    pub status: u16,
    /// Such as `itemNotFound` or `OverQuota`. Octavia has none.
    pub code: String,
    pub message: String,
    pub request_id: String,
    pub retry_after: Option<Duration>,
}

impl std::ops::Deref for ApiError {
    type Target = Facts;

    fn deref(&self) -> &Facts {
        &self.0
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.code.is_empty() { "" } else { ": " };
        write!(formatter, "{}: {}{separator}{}", self.action, self.code, self.message)
    }
}

impl ApiError {
    pub fn new(class: ErrorClass, action: impl Into<String>, message: impl Into<String>) -> Self {
        Self(Box::new(Facts {
            class,
            action: action.into(),
            status: 0,
            code: String::new(),
            message: message.into(),
            request_id: String::new(),
            retry_after: None,
        }))
    }

    pub(crate) fn unreadable(action: &str, cause: impl fmt::Display) -> Self {
        Self::new(ErrorClass::Transient, action, format!("cannot read the reply: {cause}"))
    }

    pub(crate) fn unanswered(action: &str, error: &cloudgate_http::Error) -> Self {
        let (class, retry_after) = error.class();
        let mut error = Self::new(class, action, error.to_string());
        error.0.retry_after = retry_after;
        error
    }

    pub(crate) fn from_reply(action: &str, method: &Method, at: &At, response: &Response) -> Self {
        let status = response.status();
        let fault = Fault::of(response);
        let class = classify(status.as_u16(), fault.as_ref(), method, &at.path);
        let fault = fault.unwrap_or_else(|| Fault { code: String::new(), message: format!("HTTP {status}") });
        let id = |name| cloudgate_http::header(response, name);
        Self(Box::new(Facts {
            class,
            action: action.into(),
            status: status.as_u16(),
            code: fault.code,
            message: fault.message,
            request_id: id("x-openstack-request-id")
                .or(id("x-compute-request-id"))
                .unwrap_or_default()
                .into(),
            retry_after: cloudgate_http::retry_after(response),
        }))
    }
}

/// An error in the form of one of the services.
pub(crate) struct Fault {
    code: String,
    pub message: String,
}

impl Fault {
    pub fn of(response: &Response) -> Option<Self> {
        let body: Value = serde_json::from_slice(response.body()).ok()?;
        let fault = |code: &str, message: &str| Self { code: code.into(), message: message.trim().into() };
        // Octavia's and Barbican's are flat. The others wrap theirs in one key.
        if let Some(message) = body["faultstring"].as_str().or(body["description"].as_str()) {
            return Some(fault("", message));
        }
        body.as_object()?.iter().find_map(|(key, inner)| {
            let code = inner["type"].as_str().unwrap_or(if key == "error" { "" } else { key });
            Some(fault(code, inner["message"].as_str()?))
        })
    }
}

fn classify(status: u16, fault: Option<&Fault>, method: &Method, path: &[String]) -> ErrorClass {
    let (code, message) = fault.map_or(("", ""), |fault| (&fault.code, &fault.message));
    let is_about = |segment: &String| {
        let mut words = message.split(|letter: char| letter.is_whitespace() || "'\"`(),:".contains(letter));
        words.any(|word| word.trim_end_matches('.') == segment)
    };
    let is_write = matches!(*method, Method::PUT | Method::POST);
    let over_quota = matches!(
        code,
        "OverQuota" | "overLimit" | "IpAddressGenerationFailure" | "ExternalIpAddressExhausted"
    ) || message.starts_with("Quota ");
    match status {
        404 if !is_write && path.len() > 1 && path.last().is_some_and(is_about) => ErrorClass::Absent,
        404 if is_write && path.iter().skip(1).any(is_about) => ErrorClass::Conflict,
        // Something that the request refers to does not exist.
        404 if is_write && fault.is_some() => ErrorClass::Rejected,
        300..=399 | 404..=406 => ErrorClass::Misconfigured,
        429 => ErrorClass::Throttled,
        400..=499 if over_quota => ErrorClass::Quota,
        401 | 403 => ErrorClass::Denied,
        409 | 412 => ErrorClass::Conflict,
        408 => ErrorClass::Transient,
        400..=499 => ErrorClass::Rejected,
        // Octavia's word that its provider lacks an option.
        501 if is_write && fault.is_some() => ErrorClass::Rejected,
        _ => ErrorClass::Transient,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{ErrorClass::*, *};
    use crate::Service;

    #[test]
    fn only_the_services_own_word_about_this_very_resource_means_absent() {
        let nova = |code: &str, message| json!({code: {"message": message}}).to_string();
        let neutron = |code, message| json!({"NeutronError": {"type": code, "message": message}}).to_string();
        let octavia = |message| json!({"faultcode": "Client", "faultstring": message}).to_string();
        let cases = [
            ("GET", 404, nova("itemNotFound", "Instance a-1 could not be found."), Absent),
            ("GET", 404, neutron("SecurityGroupNotFound", "Security group a-1 does not exist"), Absent),
            ("DELETE", 404, octavia("Load Balancer a-1 not found."), Absent),
            ("GET", 404, nova("itemNotFound", "The resource could not be found."), Misconfigured),
            ("GET", 404, nova("itemNotFound", "Flavor a-10 could not be found."), Misconfigured),
            ("GET", 404, "<html>a-1 not found</html>".into(), Misconfigured),
            (
                "GET",
                404,
                json!({"error": {"message": "no route for /things/a-1"}}).to_string(),
                Misconfigured,
            ),
            ("PUT", 404, neutron("PortNotFound", "Port a-1 could not be found."), Conflict),
            ("PUT", 404, neutron("NetworkNotFound", "Network n could not be found."), Rejected),
            ("PUT", 412, neutron("RevisionNumberConstraintFailed", "Constrained to 3"), Conflict),
            ("PUT", 409, octavia("Load Balancer a-1 is immutable and cannot be updated."), Conflict),
            ("POST", 409, neutron("OverQuota", "Quota exceeded for resources"), Quota),
            ("POST", 403, octavia("Quota has been met for resources: Load Balancer"), Quota),
            ("POST", 413, nova("overLimit", "VolumeLimitExceeded"), Quota),
            ("GET", 403, nova("forbidden", "Policy doesn't allow it"), Denied),
            ("POST", 501, octavia("Provider 'ovn' does not support a requested option."), Rejected),
            ("GET", 503, String::new(), Transient),
        ];
        for (method, status, body, class) in cases {
            let response = http::Response::builder().status(status).body(body.clone().into()).unwrap();
            let at = Service::Compute.at(["things", "a-1"]);
            assert_eq!(
                ApiError::from_reply("", &method.parse().unwrap(), &at, &response).class,
                class,
                "{body}"
            );
        }
    }
}
