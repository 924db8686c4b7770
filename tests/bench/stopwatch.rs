//! Timing from the first request to the API server until a watch shows the last result.

use std::{
    collections::HashSet,
    fmt::Debug,
    time::{Duration, Instant},
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{self, Event, watcher},
};
use serde::de::DeserializeOwned;

const CLIENT_CONNECTIONS: usize = 16;
/// Stock needs about a quarter of an hour for its longest case.
pub const GIVE_UP: Duration = Duration::from_secs(40 * 60);

pub async fn send_all<T>(all: impl IntoIterator<Item = T>, send: impl AsyncFn(T)) {
    stream::iter(all).for_each_concurrent(CLIENT_CONNECTIONS, |item| send(item)).await;
}

/// Picks the objects that are written and then meet `condition`.
pub fn applied<K>(condition: impl Fn(&K) -> bool) -> impl Fn(Event<K>) -> Option<K> {
    move |event| match event {
        Event::Apply(object) | Event::InitApply(object) => condition(&object).then_some(object),
        _ => None,
    }
}

pub fn deleted<K>(event: Event<K>) -> Option<K> {
    if let Event::Delete(object) = event { Some(object) } else { None }
}

pub struct Stopwatch<K>(BoxStream<'static, watcher::Result<Event<K>>>);

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Stopwatch<K> {
    /// Sees what happens from now on to the objects that have these fields.
    pub async fn on(api: &Api<K>, fields: &str) -> Self {
        let mut events = watcher(api.clone(), watcher::Config::default().fields(fields)).boxed();
        while !matches!(events.next().await.unwrap().unwrap(), Event::InitDone) {}
        Self(events)
    }

    /// The seconds from the start of `action` until `pick` has picked `count` objects.
    pub async fn time(self, action: impl Future, count: usize, pick: impl Fn(Event<K>) -> Option<K>) -> f64 {
        self.time_names(action, count, |event| pick(event).map(|object| object.name_any())).await
    }

    pub async fn time_names(
        mut self,
        action: impl Future,
        count: usize,
        pick: impl Fn(Event<K>) -> Option<String>,
    ) -> f64 {
        let (began, mut done) = (Instant::now(), HashSet::new());
        let watching = async {
            while done.len() < count {
                // After an error the watcher starts again by itself.
                done.extend(self.0.next().await.unwrap().ok().and_then(&pick));
            }
            began.elapsed().as_secs_f64()
        };
        let (_, seconds) = tokio::join!(action, tokio::time::timeout(GIVE_UP, watching));
        seconds.unwrap_or_else(|_| panic!("only {} of {count} objects settled", done.len()))
    }
}
