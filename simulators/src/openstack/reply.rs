//! Refusals, in each service's own format.

use serde_json::json;

use crate::{https::Response, reply::with_json};

#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: u16,
    /// Neutron's name for the error. The other services send none.
    pub kind: String,
    pub message: String,
}

pub type Checked<T = ()> = Result<T, Refusal>;

/// Refuses with 400 unless `condition` holds.
pub fn require(condition: bool, message: impl Into<String>) -> Checked {
    if condition { Ok(()) } else { Err(Refusal::bad(message)) }
}

/// Refuses with 409 if `clashes`.
pub fn conflict_if(clashes: bool, kind: &str, message: impl Into<String>) -> Checked {
    if clashes { Err(Refusal::new(409, kind, message)) } else { Ok(()) }
}

impl Refusal {
    pub(super) fn new(status: u16, kind: &str, message: impl Into<String>) -> Self {
        Self { status, kind: kind.into(), message: message.into() }
    }

    pub(super) fn bad(message: impl Into<String>) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub(super) fn unknown_path() -> Self {
        Self::new(404, "HTTPNotFound", "The resource could not be found.")
    }

    /// `service` is the first segment of the request's path.
    pub(super) fn into_response(self, service: &str) -> Response {
        let Self { status, kind, message } = self;
        let body = match (service, status) {
            ("identity", _) | (_, 401) => json!({"error": {"code": status, "message": message}}),
            ("network", _) => json!({"NeutronError": {"type": kind, "message": message, "detail": ""}}),
            ("load-balancer", _) => {
                let side = if status < 500 { "Client" } else { "Server" };
                json!({"faultcode": side, "faultstring": message, "debuginfo": null})
            }
            _ => {
                let name = match status {
                    400 => "badRequest",
                    403 => "forbidden",
                    404 => "itemNotFound",
                    409 => "conflictingRequest",
                    413 | 429 => "overLimit",
                    _ => "computeFault",
                };
                json!({name: {"code": status, "message": message}})
            }
        };
        with_json(status, &body)
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {} ({})", self.status, self.message, self.kind)
    }
}

impl std::error::Error for Refusal {}
