//! When each kind of write was sent and what was read, which shows what a case waited for.

use std::collections::BTreeMap;

use crate::cloud::Request;

const MAX_LISTED: usize = 8;

/// Seconds from the first request.
pub fn of(requests: &[Request]) -> String {
    let began = requests.first().map(|first| first.at).unwrap_or_default();
    let mut times = BTreeMap::<&str, Vec<String>>::new();
    for write in requests.iter().filter(|request| request.is_write()) {
        times.entry(write.kind()).or_default().push(format!("{:.1}", (write.at - began).as_secs_f64()));
    }
    let line = |(kind, times): (&str, Vec<String>)| match &times[..] {
        [first, .., last] if times.len() > MAX_LISTED => {
            format!("{} {kind} from {first} to {last}", times.len())
        }
        _ => format!("{kind} at {}", times.join(", ")),
    };
    Vec::from_iter(times.into_iter().map(line)).join("; ")
}

/// How many reads there were of each kind, and with which status.
pub fn reads(requests: &[Request]) -> String {
    let mut counts = BTreeMap::<(String, u16), usize>::new();
    for read in requests.iter().filter(|request| !request.is_write()) {
        let what = read.listed().map_or_else(|| read.kind().into(), |kind| format!("pages of {kind}"));
        *counts.entry((what, read.status)).or_default() += 1;
    }
    let line = |((kind, status), count): ((String, u16), usize)| format!("{count} {kind} ({status})");
    Vec::from_iter(counts.into_iter().map(line)).join(", ")
}
