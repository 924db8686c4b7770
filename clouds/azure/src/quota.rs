//! How ARM throttles.

use cloudgate_http::{
    Request, Response,
    throttle::{Policy, Quota, Refusal},
};
use http::Method;

use crate::{ArmError, ErrorClass};

const READS: Quota = Quota {
    name: "reads",
    burst: 250.0,
    per_second: 25.0,
    remaining_header: "x-ms-ratelimit-remaining-subscription-reads",
};
const WRITES: Quota = Quota {
    name: "writes",
    burst: 200.0,
    per_second: 10.0,
    remaining_header: "x-ms-ratelimit-remaining-subscription-writes",
};
const DELETES: Quota =
    Quota { name: "deletes", remaining_header: "x-ms-ratelimit-remaining-subscription-deletes", ..WRITES };
const FRONT_DOOR: &str = "Azure Resource Manager";

pub struct ArmQuotas;

impl Policy for ArmQuotas {
    fn classify(&self, request: &Request) -> (Quota, String) {
        let quota = match *request.method() {
            Method::GET | Method::HEAD => READS,
            Method::DELETE => DELETES,
            _ => WRITES,
        };
        let mut after_providers =
            request.uri().path().split('/').skip_while(|part| !part.eq_ignore_ascii_case("providers"));
        (quota, after_providers.nth(1).unwrap_or(FRONT_DOOR).to_owned())
    }

    fn refusal(&self, api: &str, response: &Response) -> Option<Refusal> {
        if response.status() != 429 {
            return None;
        }
        // A 429 also stands for "this resource is locked", which must not slow anything else down.
        let error = ArmError::from_reply(String::new(), response);
        let whole_quota = cloudgate_http::header(response, "x-ms-failure-cause") == Some("gateway")
            || error.code.ends_with("RequestsThrottled");
        let by = if whole_quota { FRONT_DOOR } else { api }.to_owned();
        (error.class == ErrorClass::Throttled).then_some(Refusal {
            by,
            code: error.code.clone(),
            whole_quota,
        })
    }
}
