//! Calls to Kubernetes that cannot hang.

use std::time::Duration;

use cloudgate_runtime::failure::with_causes;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    /// The HTTP status, if the API server answered.
    pub code: Option<u16>,
    pub message: String,
}

pub async fn bounded<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Problem> {
    let (code, message) = match tokio::time::timeout(TIMEOUT, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(kube::Error::Api(status))) => (Some(status.code), status.message.clone()),
        Ok(Err(error)) => (None, with_causes(&error)),
        Err(_) => (None, "the API server does not answer".into()),
    };
    Err(Problem { code, message })
}
