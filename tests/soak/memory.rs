//! Whether each process's memory is flat.

use std::{collections::BTreeMap, fs};

/// Between the first and the last third of a process's samples.
const MAX_GROWTH_KIBIBYTES: u64 = 1024;

/// Samples of anonymous memory in KiB, by process. The binary's own pages come and go, and say nothing of a leak.
#[derive(Default)]
pub struct Memory(BTreeMap<String, Vec<(u32, u64)>>);

impl Memory {
    pub fn sample(&mut self, name: &str, pid: u32) {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let field = |name| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name)?.trim_end_matches(" kB").trim().parse::<u64>().ok())
        };
        if let Some((resident, swapped)) = field("RssAnon:").zip(field("VmSwap:")) {
            self.0.entry(name.into()).or_default().push((pid, resident + swapped));
        }
    }

    pub fn report(&self) -> bool {
        println!(
            "\n| process | samples | KiB, first third | KiB, last third | verdict |\n| --- | --- | --- | --- | --- |"
        );
        let is_flat = |(name, samples): (&String, &Vec<(u32, u64)>)| {
            let (first, last, verdict) = judge(samples);
            println!("| {name} | {} | {first} | {last} | {verdict} |", samples.len());
            verdict == "flat"
        };
        self.0.iter().map(is_flat).fold(!self.0.is_empty(), |all, one| all & one)
    }
}

fn judge(samples: &[(u32, u64)]) -> (u64, u64, &'static str) {
    let median = |part: &[(u32, u64)]| {
        let mut sizes = Vec::from_iter(part.iter().map(|(_, size)| *size));
        sizes.sort_unstable();
        sizes[sizes.len() / 2]
    };
    let third = samples.len().div_ceil(3);
    let (first, last) = (median(&samples[..third]), median(&samples[samples.len() - third..]));
    let verdict = match () {
        () if samples.iter().any(|(pid, _)| *pid != samples[0].0) => "RESTARTED, so not measured",
        () if last > first + MAX_GROWTH_KIBIBYTES => "GROWING",
        () => "flat",
    };
    (first, last, verdict)
}

#[test]
fn steady_growth_and_a_restart_fail_and_a_spike_does_not() {
    let verdict = |sample: fn(u64) -> (u32, u64)| judge(&Vec::from_iter((0..360).map(sample))).2;
    assert_eq!(verdict(|at| (1, 5000 + 5 * at)), "GROWING");
    assert_eq!(verdict(|at| (1, if at > 340 { 50_000 } else { 5000 + at % 7 * 100 })), "flat");
    assert_eq!(verdict(|at| (1 + u32::from(at > 200), 5000)), "RESTARTED, so not measured");
}
