//! Building replies.

use http::{HeaderName, StatusCode};
use serde::Serialize;

use crate::https::Response;

pub fn empty(status: u16) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
}

pub fn with_json(status: u16, body: &impl Serialize) -> Response {
    let mut response = empty(status).map(|_| serde_json::to_vec(body).unwrap_or_default().into());
    set_header(&mut response, "content-type", "application/json; charset=utf-8");
    response
}

pub fn set_header(response: &mut Response, name: &str, value: impl ToString) {
    if let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), value.to_string().parse()) {
        response.headers_mut().insert(name, value);
    }
}
