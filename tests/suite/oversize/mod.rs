//! Input past each limit in docs/limits.md, given to real processes whose memory is capped.
//!
//! Each refusal is printed with its time and memory, which `scripts/test fuzz` shows. No test judges those.

mod files;
mod replies;
mod requests;

use std::{process::Command, time::Instant};

use cloudgate_tests::process::{Process, command};
use tonic::Status;

const CAP_MEBIBYTES: usize = 256;

/// The same command with a limit on its heap and stacks. An allocation past it ends the process.
fn capped(plain: &Command) -> Command {
    let mut capped = command("prlimit");
    capped.arg(format!("--data={}", CAP_MEBIBYTES << 20)).arg(plain.get_program()).args(plain.get_args());
    capped.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    capped
}

async fn refused<T>(
    case: &str,
    limit: &str,
    server: &Process,
    call: impl Future<Output = Result<T, Status>>,
) {
    let began = Instant::now();
    let refusal = call.await.err().unwrap_or_else(|| panic!("{case} was taken"));
    assert!(refusal.message().contains(limit), "{case}: {refusal}");
    println!("| {case} | {:.2} s | {:.0} MiB |", began.elapsed().as_secs_f64(), server.peak_mebibytes());
}
