//! Calls to Kubernetes that cannot hang.

use std::{fmt::Debug, time::Duration};

use cloudgate_runtime::failure::with_causes;
use k8s_openapi::serde::de::DeserializeOwned;
use kube::{Api, Client, Resource, api::ListParams};

use crate::Error;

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

/// All objects of one kind as they are now, or none unless `is_needed`. `slim` drops what is not worth keeping.
pub async fn list<K>(client: &Client, is_needed: bool, slim: impl Fn(&mut K)) -> Result<Vec<K>, Error>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let api = Api::<K>::all(client.clone());
    let mut all = Vec::new();
    let mut next = is_needed.then(|| ListParams::default().limit(500));
    while let Some(parameters) = next {
        let page = bounded(api.list(&parameters)).await;
        let page =
            page.map_err(|problem| Error::Kubernetes(format!("list {}: {problem}", K::plural(&()))))?;
        for mut object in page.items {
            object.meta_mut().managed_fields = None;
            slim(&mut object);
            all.push(object);
        }
        let token = page.metadata.continue_.filter(|token| !token.is_empty());
        next = token.map(|token| parameters.continue_token(&token));
    }
    Ok(all)
}
