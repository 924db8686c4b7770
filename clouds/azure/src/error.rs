//! ARM's errors, classed by their code: the HTTP status alone cannot tell "absent" from "not visible".

use std::{fmt, time::Duration};

pub use cloudgate_http::ErrorClass;
use cloudgate_http::Response;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct ArmError(Box<Facts>);

#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    pub class: ErrorClass,
    /// What was being done, such as `PUT loadBalancers/prod in resource group rg`.
    pub action: String,
    /// Empty if ARM did not answer.
    pub code: String,
    pub message: String,
    pub request_id: String,
    pub retry_after: Option<Duration>,
    /// The write was accepted and failed later, so what it asked for may now be part of the resource.
    pub after_acceptance: bool,
    /// Whether a part of the request caused this, so that a request without that part could succeed.
    pub caused_by_content: bool,
}

impl std::ops::Deref for ArmError {
    type Target = Facts;

    fn deref(&self) -> &Facts {
        &self.0
    }
}

impl fmt::Display for ArmError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.code.is_empty() { "" } else { ": " };
        write!(formatter, "{}: {}{separator}{}", self.action, self.code, self.message)
    }
}

impl ArmError {
    pub(crate) fn new(class: ErrorClass, action: String, message: impl Into<String>) -> Self {
        Self(Box::new(Facts {
            class,
            action,
            code: String::new(),
            message: message.into(),
            request_id: String::new(),
            retry_after: None,
            after_acceptance: false,
            caused_by_content: false,
        }))
    }

    pub(crate) fn unreadable(action: String, cause: impl fmt::Display) -> Self {
        Self::new(ErrorClass::Transient, action, format!("cannot read ARM's reply: {cause}"))
    }

    pub(crate) fn unanswered(action: String, error: cloudgate_http::Error) -> Self {
        let (class, retry_after) = error.class();
        let mut error = Self::new(class, action, error.to_string());
        error.0.retry_after = retry_after;
        error
    }

    /// The error in a reply: an HTTP error, or the 200 of a poll that reports a failed operation.
    pub(crate) fn from_reply(action: String, response: &Response) -> Self {
        let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let mut codes = Vec::new();
        let mut messages = Vec::new();
        collect(body.get("error").unwrap_or(&body), &mut codes, &mut messages);
        let status = response.status();
        let overtaken =
            body["status"].as_str().is_some_and(|state| state.to_ascii_lowercase().starts_with("cancel"));
        let class = if overtaken {
            ErrorClass::Conflict
        } else {
            classify(status.as_u16(), &codes, &messages.join(" "))
        };
        if messages.is_empty() {
            messages.push(if status.is_success() {
                "the operation failed".into()
            } else {
                format!("HTTP {status}")
            });
        }
        let names_a_part = codes.iter().any(|code| {
            matches!(
                *code,
                "LinkedAuthorizationFailed"
                    | "RequestDisallowedByPolicy"
                    | "ReferencedResourceNotProvisioned"
            )
        });
        let id = |name| cloudgate_http::header(response, name);
        Self(Box::new(Facts {
            class,
            action,
            code: codes.first().copied().unwrap_or_default().into(),
            message: messages.join(" "),
            request_id: id("x-ms-request-id")
                .or(id("x-ms-correlation-request-id"))
                .unwrap_or_default()
                .into(),
            retry_after: cloudgate_http::retry_after(response),
            after_acceptance: false,
            caused_by_content: names_a_part || matches!(class, ErrorClass::Rejected | ErrorClass::Quota),
        }))
    }

    /// Marks the error as the end of an accepted write.
    pub(crate) fn of_operation(mut self) -> Self {
        self.0.after_acceptance = true;
        self.never_absent()
    }

    /// For a list or a write, where a 404 says nothing certain about any one resource.
    pub(crate) fn never_absent(mut self) -> Self {
        if self.class == ErrorClass::Absent {
            self.0.class = ErrorClass::Conflict;
        }
        self
    }
}

/// Gathers codes and messages, outermost first. The deciding code is often among the details.
fn collect<'a>(error: &'a Value, codes: &mut Vec<&'a str>, messages: &mut Vec<String>) {
    let code = error["code"].as_str();
    let message = error["message"].as_str();
    match (code, message) {
        (Some(code), _) if !codes.is_empty() => {
            messages.push(format!("{code}: {}", message.unwrap_or_default()))
        }
        (_, message) => messages.extend(message.map(Into::into)),
    }
    codes.extend(code);
    for detail in error["details"].as_array().into_iter().flatten().take(10) {
        collect(detail, codes, messages);
    }
}

fn classify(status: u16, codes: &[&str], message: &str) -> ErrorClass {
    let any_of =
        |known: &[&str]| codes.iter().any(|code| known.iter().any(|known| known.eq_ignore_ascii_case(code)));
    let over_limit = codes
        .iter()
        .any(|code| ["LimitReached", "LimitExceeded", "QuotaExceeded"].iter().any(|end| code.ends_with(end)));
    // Microsoft.Network throttles with the outer code of a locked resource, so only a detail tells them apart.
    let is_throttled = codes.iter().any(|code| {
        ["RetryableErrorDueToTooManyCalls", "RetryableErrorDueTooHighReadDataSize"]
            .iter()
            .any(|start| code.starts_with(start))
    });
    match status {
        _ if any_of(&[
            "SubscriptionNotFound",
            "ResourceGroupNotFound",
            "MissingSubscriptionRegistration",
        ]) =>
        {
            ErrorClass::Misconfigured
        }
        404 if any_of(&["ResourceNotFound", "NotFound", "ParentResourceNotFound", "ShareNotFound"]) => {
            ErrorClass::Absent
        }
        404 => ErrorClass::Misconfigured,
        429 if is_throttled => ErrorClass::Throttled,
        _ if any_of(&[
            "RetryableErrorDueToAnotherOperation",
            "AnotherOperationInProgress",
            "ReferencedResourceNotProvisioned",
            "StorageAccountIsNotProvisioned",
            "StorageAccountOperationInProgress",
            "ShareBeingDeleted",
            "ShareAlreadyExists",
        ]) =>
        {
            ErrorClass::Conflict
        }
        _ if any_of(&[
            "RetryableError",
            "Conflict",
            "Canceled",
            "OperationPreempted",
            "PreconditionFailed",
        ]) =>
        {
            ErrorClass::Conflict
        }
        412 => ErrorClass::Conflict,
        429 => ErrorClass::Throttled,
        401 | 403 => ErrorClass::Denied,
        _ if any_of(&[
            "ScopeLocked",
            "ReadOnlyDisabledSubscription",
            "InvalidApiVersionParameter",
            "NoRegisteredProviderFound",
        ]) =>
        {
            ErrorClass::Misconfigured
        }
        _ if over_limit
            || (any_of(&["OperationNotAllowed"]) && message.to_ascii_lowercase().contains("quota")) =>
        {
            ErrorClass::Quota
        }
        408 => ErrorClass::Transient,
        400..=499 => ErrorClass::Rejected,
        200..=299
            if !codes.is_empty()
                && !any_of(&["InternalServerError", "InternalOperationError", "InternalError"]) =>
        {
            ErrorClass::Rejected
        }
        _ => ErrorClass::Transient,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{ErrorClass::*, *};

    fn parse(status: u16, body: &str) -> ArmError {
        let response = http::Response::builder().status(status).body(body.to_owned().into()).unwrap();
        ArmError::from_reply("GET x".into(), &response)
    }

    #[test]
    fn errors_are_classed_by_code() {
        let cases = [
            (404, "ResourceNotFound", "", Absent),
            (404, "NotFound", "", Absent),
            (404, "ParentResourceNotFound", "", Absent),
            (404, "SubscriptionNotFound", "", Misconfigured),
            (404, "ResourceGroupNotFound", "", Misconfigured),
            (404, "NotFound", "SubscriptionNotFound", Misconfigured),
            (404, "SomethingNew", "", Misconfigured),
            (400, "InvalidResourceReference", "NotFound", Rejected),
            (412, "PreconditionFailed", "PreconditionFailedEtagMismatch", Conflict),
            (409, "AnotherOperationInProgress", "", Conflict),
            (429, "RetryableError", "RetryableErrorDueToAnotherOperation", Conflict),
            (409, "StorageAccountIsNotProvisioned", "", Conflict),
            (409, "ShareBeingDeleted", "", Conflict),
            (429, "RetryableError", "RetryableErrorDueToTooManyCallsToThisOperation", Throttled),
            (429, "RetryableError", "RetryableErrorDueTooHighReadDataSize", Throttled),
            (429, "TooManyRequests", "", Throttled),
            (429, "OperationNotAllowed", "", Throttled),
            (403, "AuthorizationFailed", "", Denied),
            (409, "MissingSubscriptionRegistration", "", Misconfigured),
            (409, "PropertyChangeNotAllowed", "", Rejected),
            (400, "PublicIPCountLimitReached", "", Quota),
            (503, "ServiceUnavailable", "", Transient),
            (200, "Canceled", "CanceledAndSupersededDueToAnotherOperation", Conflict),
            (200, "InternalServerError", "", Transient),
            (200, "PrivateIPAddressInUse", "", Rejected),
        ];
        for (status, code, detail, class) in cases {
            let details: Vec<_> =
                [detail].iter().filter(|code| !code.is_empty()).map(|code| json!({"code": code})).collect();
            let body = json!({"error": {"code": code, "message": "m", "details": details}});
            assert_eq!(parse(status, &body.to_string()).class, class, "{status} {code} {detail}");
        }
    }

    #[test]
    fn a_404_that_is_not_from_arm_proves_nothing() {
        let error = parse(404, "<html>no such page</html>");
        assert_eq!((error.class, error.to_string().as_str()), (Misconfigured, "GET x: HTTP 404 Not Found"));
    }
}
