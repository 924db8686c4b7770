//! A vCenter's errors. None of them means that a VM is absent: only a search that succeeds says so.

use std::fmt::Display;

use cloudgate_http::{ErrorClass, Response};

use crate::xml::Element;

/// The fault of a session that has ended.
pub(crate) const NOT_AUTHENTICATED: &str = "NotAuthenticated";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub class: ErrorClass,
    /// The type of a SOAP fault, such as `NoPermission`.
    pub code: String,
    pub message: String,
}

impl ApiError {
    pub(crate) fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self { class, code: String::new(), message: message.into() }
    }

    pub(crate) fn unreadable(cause: impl Display) -> Self {
        Self::new(ErrorClass::Transient, format!("cannot read the reply: {cause}"))
    }

    pub(crate) fn fault(code: &str, said: &str) -> Self {
        let class = match code {
            NOT_AUTHENTICATED | "InvalidLogin" | "NoPermission" | "SecurityError" => ErrorClass::Denied,
            "InvalidProperty" | "InvalidArgument" | "InvalidRequest" | "InvalidType" | "MethodNotFound" => {
                ErrorClass::Rejected
            }
            _ => ErrorClass::Transient,
        };
        let parts = Vec::from_iter([code, said.trim()].into_iter().filter(|part| !part.is_empty()));
        Self { class, code: code.into(), message: parts.join(": ") }
    }

    /// From a SOAP `Fault` element.
    pub(crate) fn of_fault(fault: &Element) -> Self {
        let detail = fault.child("detail").and_then(|detail| detail.children.first());
        let code = detail.map_or(fault.text_of("faultcode"), |detail| match detail.schema_type.as_str() {
            "" => detail.name.trim_end_matches("Fault"),
            named => named,
        });
        Self::fault(code, fault.text_of("faultstring"))
    }

    /// From a reply that is no SOAP fault.
    pub(crate) fn of_status(response: &Response) -> Self {
        let status = response.status();
        let (class, code, hint) = match status.as_u16() {
            401 => (ErrorClass::Denied, NOT_AUTHENTICATED, ""),
            403 => (ErrorClass::Denied, "NoPermission", ""),
            300..=399 | 404 | 405 => (ErrorClass::Misconfigured, "", "; is this a vCenter's address?"),
            429 => (ErrorClass::Throttled, "", ""),
            400..=499 => (ErrorClass::Rejected, "", ""),
            _ => (ErrorClass::Transient, "", ""),
        };
        Self { class, code: code.into(), message: format!("HTTP {status}{hint}") }
    }

    pub(crate) fn within(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

impl From<cloudgate_http::Error> for ApiError {
    fn from(error: cloudgate_http::Error) -> Self {
        Self::new(error.class().0, error.to_string())
    }
}

impl From<http::Error> for ApiError {
    fn from(error: http::Error) -> Self {
        Self::new(ErrorClass::Rejected, format!("cannot make the request: {error}"))
    }
}
