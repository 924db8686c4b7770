//! The newest figure for each case and provider. They are kept in a file, since stock's take half an hour.

use std::{
    fs::File,
    io::{Read, Seek, Write},
    path::PathBuf,
};

use cloudgate_tests::process::repository;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cost {
    pub seconds: f64,
    pub reads: usize,
    pub writes: usize,
    pub balancer_writes: usize,
    pub security_writes: usize,
    pub pool_writes: usize,
    pub throttled: usize,
    pub cpu_seconds: f64,
    /// The peaks of all the provider's processes since they started, added up.
    pub mebibytes: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub case: String,
    pub provider: String,
    /// The writes that must follow one another, times their latency.
    pub least_seconds: f64,
    #[serde(flatten)]
    pub cost: Cost,
}

pub const HEADING: &str = "\
| case | provider | seconds | least | writes | reads | 429s | CPU s | peak MiB |
| --- | --- | --- | --- | --- | --- | --- | --- | --- |";

impl std::fmt::Display for Row {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { case, provider, least_seconds, cost } = self;
        let Cost { seconds, reads, writes, throttled, cpu_seconds, mebibytes, .. } = cost;
        write!(formatter, "| {case} | {provider} | {seconds:.1} | {least_seconds} | {writes} | {reads} ")?;
        write!(formatter, "| {throttled} | {cpu_seconds:.2} | {mebibytes:.0} |")
    }
}

pub struct Results(pub Vec<Row>);

pub fn path(extension: &str) -> PathBuf {
    repository().join("docs/performance").with_extension(extension)
}

impl Results {
    /// The file stays locked while it is open, since runs end side by side.
    fn open() -> (File, Self) {
        let mut options = File::options();
        let mut file = options.read(true).write(true).create(true).open(path("jsonl")).unwrap();
        file.lock().unwrap();
        let mut text = String::new();
        file.read_to_string(&mut text).unwrap();
        (file, Self(text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()))
    }

    pub fn load() -> Self {
        Self::open().1
    }

    pub fn of(&self, case: &str, provider: &str) -> Option<Cost> {
        self.0.iter().find(|row| row.case == case && row.provider == provider).map(|row| row.cost)
    }
}

/// Prints a result, and stores it in place of the earlier one.
pub fn record(case: &str, provider: &str, least_seconds: f64, mut cost: Cost) {
    for figure in [&mut cost.seconds, &mut cost.cpu_seconds, &mut cost.mebibytes] {
        *figure = (*figure * 100.0).round() / 100.0;
    }
    let row = Row { case: case.into(), provider: provider.into(), least_seconds, cost };
    println!("{row}");
    let (mut file, Results(mut rows)) = Results::open();
    let is_of_case = |other: &Row| other.case == case;
    match rows.iter().position(|other| is_of_case(other) && other.provider == provider) {
        Some(earlier) => rows[earlier] = row,
        None => rows.insert(rows.iter().rposition(is_of_case).map_or(rows.len(), |last| last + 1), row),
    }
    let text: String = rows.iter().map(|row| serde_json::to_string(row).unwrap() + "\n").collect();
    file.set_len(0).and_then(|()| file.rewind()).and_then(|()| file.write_all(text.as_bytes())).unwrap();
}
