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
/// Storage takes ten writes in any one second, and sends no header about it.
const STORAGE_WRITES: Quota =
    Quota { name: "storage writes", burst: 1.0, per_second: 9.0, remaining_header: "none" };
const FRONT_DOOR: &str = "Azure Resource Manager";

pub struct ArmQuotas;

impl Policy for ArmQuotas {
    fn classify(&self, request: &Request) -> (Quota, String) {
        let mut after_providers =
            request.uri().path().split('/').skip_while(|part| !part.eq_ignore_ascii_case("providers"));
        let provider = after_providers.nth(1).unwrap_or(FRONT_DOOR);
        let quota = match *request.method() {
            Method::GET | Method::HEAD => READS,
            Method::POST => WRITES,
            _ if provider.eq_ignore_ascii_case("Microsoft.Storage") => STORAGE_WRITES,
            Method::DELETE => DELETES,
            _ => WRITES,
        };
        // Each machine has a small quota of updates, and using it up must not hold back other machines' disks.
        if provider == "Microsoft.Compute"
            && String::from_utf8_lossy(request.body()).contains("\"dataDisks\"")
        {
            return (quota, format!("{provider}:{}", request.uri().path()));
        }
        (quota, provider.to_owned())
    }

    fn refusal(&self, api: &str, response: &Response) -> Option<Refusal> {
        if response.status() != 429 {
            return None;
        }
        // A 429 also stands for "this resource is locked", which must not slow anything else down.
        let error = ArmError::from_reply(String::new(), response);
        let whole_quota = cloudgate_http::header(response, "x-ms-failure-cause") == Some("gateway")
            || error.code.ends_with("RequestsThrottled");
        let by = if whole_quota { FRONT_DOOR } else { api.split(':').next().unwrap_or(api) }.to_owned();
        (error.class == ErrorClass::Throttled).then_some(Refusal {
            by,
            code: error.code.clone(),
            whole_quota,
        })
    }
}
