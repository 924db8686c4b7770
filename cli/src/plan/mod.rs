use cloudgate_runtime::CancellationToken;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {}

pub async fn run(_: Args, _: CancellationToken) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("not available")
}
