//! Watching all objects of one kind.

use futures::{Stream, StreamExt};
use kube::{
    Api, Client,
    runtime::{WatchStreamExt, watcher},
};

/// The changes to all objects of one kind, for ever.
pub fn changes<K>(client: Client) -> impl Stream<Item = watcher::Event<K>>
where
    K: kube::Resource<DynamicType = ()>
        + Clone
        + k8s_openapi::serde::de::DeserializeOwned
        + std::fmt::Debug
        + Send
        + 'static,
{
    let events = watcher(Api::<K>::all(client), watcher::Config::default().page_size(200)).default_backoff();
    events.filter_map(|event| {
        std::future::ready(
            event.inspect_err(|error| tracing::warn!(%error, "cannot watch {}", K::plural(&()))).ok(),
        )
    })
}
