//! `cloudgate metadata`: what the cloud tells this machine about itself.

use std::io::Write;

use anyhow::Context;
use cloudgate_runtime::CancellationToken;

use crate::{args::metadata::Args, clouds::on_cloud};

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<()> {
    let reading = async { on_cloud!(args.cloud_provider, metadata(&args)) };
    let report = stop.run_until_cancelled(reading).await.context("interrupted")??;
    Ok(writeln!(std::io::stdout(), "{report:#}")?)
}
