//! Logging in as one of the machine's managed identities.

use cloudgate_http::{Error, bearer::Token};

use super::{reason_in, redact::is_plain_id, token_in};
use crate::imds::{Imds, Topic};

pub async fn log_in(imds: &Imds, identity: Option<&str>, audience: &str) -> Result<Token, Error> {
    let mut query = vec![("resource", audience)];
    let is_resource = |id: &str| id.to_ascii_lowercase().contains("/subscriptions/");
    query.extend(identity.map(|id| (if is_resource(id) { "msi_res_id" } else { "client_id" }, id)));
    let hidden = identity.filter(|id| !is_resource(id) && !is_plain_id(id));
    let which = match identity {
        Some(_) => "login as the managed identity in userAssignedIdentityID",
        None => "login as the system-assigned managed identity",
    };
    let response = imds.get(Topic::Token, &query).await;
    let response = response.map_err(|error| Error::Transport(format!("{which} failed: {error}")))?;
    let message = || format!("{which} failed with {}", reason_in(&response, hidden.as_slice()));
    match response.status().as_u16() {
        200..300 => token_in(&response),
        404 | 408 | 410 | 429 | 500.. => Err(Error::Transport(message())),
        _ => Err(Error::Login(message())),
    }
}
