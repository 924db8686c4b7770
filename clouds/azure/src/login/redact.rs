//! Keeping secrets out of errors.

pub use cloudgate_http::redact::without;

/// Whether an id has a form that no secret has, and so may be shown.
pub fn is_plain_id(id: &str) -> bool {
    let is_guid = id.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && id.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit());
    is_guid || id.eq_ignore_ascii_case("adfs")
}
