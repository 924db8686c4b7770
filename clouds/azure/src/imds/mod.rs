//! The instance metadata service (IMDS), which tells a machine about itself and gives it tokens.

mod machine;

use std::time::Duration;

use cloudgate_http::{Client, Error, Response, retry_after, transport::Direct};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use crate::cloud::extended;

pub const ENDPOINT_VARIABLE: &str = "AZURE_IMDS_ENDPOINT";
pub const DEFAULT_ENDPOINT: &str = "http://169.254.169.254";

const RETRIES: u32 = 3;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(8);
/// The service answers 410 while it is being updated, which takes this long at most.
const LONGEST_UPDATE: Duration = Duration::from_secs(70);

/// What a Node on this machine would be told.
pub async fn report(endpoint: &str) -> Result<Value, String> {
    report_through(cloudgate_http::transport::new(None).map_err(|error| error.to_string())?, endpoint).await
}

pub async fn report_through(transport: Client, endpoint: &str) -> Result<Value, String> {
    let imds = Imds::new(endpoint, transport)
        .map_err(|problem| format!("--metadata-endpoint or {ENDPOINT_VARIABLE}: {problem}"))?;
    let report = async {
        let instance = imds.document(Topic::Instance).await?;
        // Only a machine behind a Standard load balancer has this document, so a failure means "none".
        let balancer = match machine::has_public_address(&instance) {
            true => Value::Null,
            false => imds.document(Topic::Balancer).await.unwrap_or_default(),
        };
        machine::describe(&instance, &balancer)
    };
    report.await.map_err(|problem| format!("the instance metadata service at {}: {problem}", imds.host()))
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Topic {
    Instance,
    Balancer,
    Token,
}

pub(crate) struct Imds {
    http: Client,
    base: Url,
}

impl Imds {
    pub fn new(endpoint: &str, http: Client) -> Result<Self, String> {
        let base = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(Self { http, base: base.ok_or("must be an http or https URL")? })
    }

    fn host(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    async fn document(&self, topic: Topic) -> Result<Value, String> {
        let response = self.get(topic, &[("format", "json")]).await.map_err(|error| error.to_string())?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()));
        }
        serde_json::from_slice(response.body()).map_err(|error| format!("its reply is not JSON: {error}"))
    }

    /// The last reply, after the retries that the service asks of its callers.
    pub async fn get(&self, topic: Topic, query: &[(&str, &str)]) -> Result<Response, Error> {
        // A token may have to be fetched from the login server first.
        let (path, version, seconds) = match topic {
            Topic::Instance => ("metadata/instance", "2021-10-01", 5),
            Topic::Balancer => ("metadata/loadbalancer", "2020-10-01", 5),
            Topic::Token => ("metadata/identity/oauth2/token", "2018-02-01", 30),
        };
        let mut url = extended(&self.base, path.split('/'));
        url.query_pairs_mut().append_pair("api-version", version).extend_pairs(query);
        let request = http::Request::get(url.as_str()).header("Metadata", "true").extension(Direct);
        let request =
            request.body(Default::default()).map_err(|error| Error::Transport(error.to_string()))?;
        let started = Instant::now();
        let mut failures = 0;
        let mut wait = FIRST_WAIT;
        loop {
            let reply =
                timeout(Duration::from_secs(seconds), cloudgate_http::send(&self.http, request.clone()));
            let reply =
                reply.await.unwrap_or_else(|_| Err(Error::Transport(format!("no answer in {seconds} s"))));
            let status = reply.as_ref().map(|response| response.status().as_u16());
            match status {
                Ok(410) if started.elapsed() < LONGEST_UPDATE => {}
                // A newly assigned identity is not found at first.
                Ok(404) if topic == Topic::Token => failures += 1,
                Ok(408 | 429 | 500..) | Err(Error::Transport(_)) => failures += 1,
                _ => return reply,
            }
            if failures > RETRIES {
                return reply;
            }
            let asked = reply.as_ref().ok().and_then(retry_after).unwrap_or_default();
            sleep(wait.max(asked).min(LONGEST_WAIT)).await;
            wait = (wait * 2).min(LONGEST_WAIT);
        }
    }
}
