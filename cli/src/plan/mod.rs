//! `cloudgate plan`: what would change, and which resources are orphans.

mod admit;
mod allocate;
mod check;
#[cfg(test)]
mod fuzz;
mod json;
mod manifests;
mod target;
mod text;

use std::{
    io::{ErrorKind, Write},
    path::PathBuf,
    process::ExitCode,
};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, ensure};
use clap::ValueEnum;
use cloudgate_controllers::preview::{Preview, Survey};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::CancellationToken;
pub use target::Target;

use self::manifests::Manifests;
use crate::args::Capability;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Plan as if these manifests were applied: a file, a folder, or - for standard input. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Also read the folders within a folder
    #[arg(short = 'R', long, requires = "files")]
    recursive: bool,
    /// The namespace of manifests that name none [default: the kubeconfig's]
    #[arg(short, long, value_name = "NAME", requires = "files")]
    namespace: Option<String>,
    /// Plan the manifests alone, without asking Kubernetes
    #[arg(long, requires = "files")]
    no_cluster: bool,
    /// The form of the plan
    #[arg(short, long, ignore_case = true, default_value = "text")]
    output: Output,
    /// When to colour it. auto means on a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", ignore_case = true, default_value = "auto")]
    color: clap::ColorChoice,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Text,
    Json,
}

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<ExitCode> {
    let output = args.output;
    let colour = args.color;
    let preview = stop.run_until_cancelled(preview(args, &stop)).await.context("interrupted")??;
    let colour = match colour {
        clap::ColorChoice::Auto => ColorChoice::Auto,
        clap::ColorChoice::Always => ColorChoice::Always,
        clap::ColorChoice::Never => ColorChoice::Never,
    };
    let shown = match output {
        Output::Text => text::render(&preview),
        Output::Json => format!("{:#}\n", json::render(&preview)),
    };
    // A reader that has had enough, such as `head`, leaves the exit code as it is.
    match AutoStream::new(std::io::stdout(), colour).write_all(shown.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot print the plan"),
        _ if preview.errors() > 0 => Ok(ExitCode::from(2)),
        _ => Ok(ExitCode::from(u8::from(preview.count(|_| true) > 0))),
    }
}

async fn preview(args: Args, stop: &CancellationToken) -> anyhow::Result<Preview> {
    let Args { files, recursive, namespace, no_cluster, target, .. } = args;
    let options = target.options()?;
    let has_files = !files.is_empty();
    ensure!(!has_files || options.service_controller, "-f: --controllers leaves the Service controller out");
    // On a thread that nothing waits for, so that a signal ends a wait for standard input.
    let (sender, read) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(Manifests::read(&files, recursive)));
    let manifests = read.await??;

    let is_alone = has_files && (no_cluster || !target.names_a_cluster());
    let client = if is_alone { None } else { Some(target.kubernetes().await?) };
    let mut capabilities = vec![Capability::Routes, Capability::Instances];
    capabilities.extend(options.service_controller.then_some(Capability::Loadbalancer));
    let pod_ranges = target.controllers.pod_ranges()?;
    let (gateway, _stack) = target.open(&capabilities, true, stop).await?;

    let mut survey = Survey::take(client.as_ref(), &gateway, &options).await?;
    let namespace = namespace.as_deref().or(client.as_ref().map(|client| client.default_namespace()));
    let mut notes = admit::apply(manifests, namespace.unwrap_or("default"), &pod_ranges, &mut survey)?;
    if is_alone {
        let message = "no cluster was asked, so nodes, routes and orphans are left out, \
            and a Service without metadata.uid is planned as new";
        notes.push(Warning::new("NoCluster", message));
    }
    let mut preview = survey.preview(&gateway, &options).await;
    preview.warnings.extend(notes);
    Ok(preview)
}
