//! The API's errors, in a reply and in an operation.

use std::fmt::Display;

use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: u16,
    pub reason: &'static str,
    pub message: String,
}

pub type Outcome<T = ()> = Result<T, Refusal>;

impl Refusal {
    pub(super) fn new(status: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { status, reason, message: message.into() }
    }

    pub(super) fn not_found(path: &str) -> Self {
        Self::new(404, "notFound", format!("The resource '{path}' was not found"))
    }

    pub(super) fn not_ready(path: &str) -> Self {
        Self::new(400, "resourceNotReady", format!("The resource '{path}' is not ready"))
    }

    pub(super) fn in_use(path: &str, user: &str) -> Self {
        Self::new(
            400,
            "resourceInUseByAnotherResource",
            format!("The resource '{path}' is already being used by '{user}'"),
        )
    }

    pub(super) fn invalid(field: &str, problem: impl Display) -> Self {
        Self::new(400, "invalid", format!("Invalid value for field 'resource.{field}': {problem}"))
    }

    pub(super) fn as_reply(&self) -> Value {
        let errors = [json!({"message": self.message, "domain": "global", "reason": self.reason})];
        json!({"error": {"code": self.status, "message": self.message, "errors": errors}})
    }

    /// An operation spells `notFound` as `RESOURCE_NOT_FOUND`, and the others as they are but in capitals.
    pub(super) fn as_operation_error(&self) -> Value {
        let mut code = String::from(if self.reason == "notFound" { "RESOURCE_" } else { "" });
        for letter in self.reason.chars() {
            code.extend(letter.is_ascii_uppercase().then_some('_'));
            code.push(letter.to_ascii_uppercase());
        }
        json!({"errors": [{"code": code, "message": self.message}]})
    }
}

pub fn require(holds: bool, field: &str, problem: &str) -> Outcome {
    if holds { Ok(()) } else { Err(Refusal::invalid(field, problem)) }
}
