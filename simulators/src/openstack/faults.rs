//! Injected faults.

use std::{sync::Arc, time::Duration};

use super::{Simulator, keystone};
use crate::https::Request;

#[derive(Clone)]
pub enum Effect {
    /// Answers with this status, in the service's own error format, and does nothing.
    Refuse(u16),
    /// Answers with this status and a proxy's HTML page, and does nothing.
    ProxyPage(u16),
    /// Accepts a write to Octavia, and leaves what it wrote in `ERROR`.
    FailOperation,
    /// Accepts a write to Octavia, which stays pending for this long.
    SlowOperation(Duration),
    /// A list answers 200 with nothing in it. Other calls are served as usual.
    EmptyList,
    /// A list lacks what was made within this time.
    LaggingList(Duration),
    /// Carries the request out, then cuts the connection.
    LoseReply,
    Delay(Duration),
    /// Runs just before the request is handled, such as to write between a client's read and its write.
    Before(Arc<dyn Fn(&Simulator) + Send + Sync>),
}

type Condition = Arc<dyn Fn(&Request) -> bool + Send + Sync>;

/// Applies to the requests that meet all of its conditions.
#[derive(Clone)]
pub struct Fault {
    conditions: Vec<Condition>,
    /// The matches that it applies to, counted from 0.
    window: std::ops::Range<u32>,
    matches: u32,
    effect: Effect,
}

impl Fault {
    /// An empty `method` stands for any. `target` is looked for in the path and query.
    pub fn on(method: &str, target: &str, effect: Effect) -> Self {
        let method = method.to_owned();
        let target = target.to_owned();
        Self { conditions: Vec::new(), window: 0..u32::MAX, matches: 0, effect }.when(move |request| {
            (method.is_empty() || request.method() == method.as_str())
                && request.uri().path_and_query().is_some_and(|whole| whole.as_str().contains(&target))
        })
    }

    /// Logins are no writes.
    pub fn on_writes(effect: Effect) -> Self {
        Self::on("", "", effect)
            .when(|request| request.method() != "GET" && !request.uri().path().starts_with(keystone::ROOT))
    }

    pub fn with_body(self, text: &str) -> Self {
        let text = text.to_owned();
        self.when(move |request| String::from_utf8_lossy(request.body()).contains(&text))
    }

    /// Lets the first `count` matches pass.
    pub fn after(self, count: u32) -> Self {
        Self { window: count..self.window.end.saturating_add(count), ..self }
    }

    pub fn times(self, count: u32) -> Self {
        Self { window: self.window.start..self.window.start.saturating_add(count), ..self }
    }

    fn when(mut self, condition: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        self.conditions.push(Arc::new(condition));
        self
    }
}

/// The effect of the first fault that applies.
pub fn take(faults: &mut [Fault], request: &Request) -> Option<Effect> {
    faults.iter_mut().filter(|fault| fault.conditions.iter().all(|holds| holds(request))).find_map(|fault| {
        fault.matches += 1;
        fault.window.contains(&(fault.matches - 1)).then(|| fault.effect.clone())
    })
}
