//! When each kind of write was sent, which shows what a case waited for.

use std::collections::BTreeMap;

use crate::cloud::Request;

const MOST_LISTED: usize = 8;

/// Seconds from the first request.
pub fn of(requests: &[Request]) -> String {
    let began = requests.first().map(|first| first.at).unwrap_or_default();
    let mut times = BTreeMap::<&str, Vec<String>>::new();
    for write in requests.iter().filter(|request| request.is_write()) {
        times.entry(write.kind()).or_default().push(format!("{:.1}", (write.at - began).as_secs_f64()));
    }
    let line = |(kind, times): (&str, Vec<String>)| match &times[..] {
        [first, .., last] if times.len() > MOST_LISTED => {
            format!("{} {kind} from {first} to {last}", times.len())
        }
        _ => format!("{kind} at {}", times.join(", ")),
    };
    Vec::from_iter(times.into_iter().map(line)).join("; ")
}
