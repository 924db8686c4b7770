//! The commands, each with its flags.

use std::net::SocketAddr;

use clap::{Parser, Subcommand};
use cloudgate_runtime::telemetry::LogFormat;

use crate::{
    args::{self, Capability, Cloud, Controllers, Gateway, Listen, Services, Simulation, TlsFolder},
    bootstrap, check, csi, orphan, plan,
};

/// A Kubernetes cloud provider, split by capability.
#[derive(Parser)]
#[command(name = "cloudgate", version, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Serve Prometheus metrics at /metrics on this address
    #[arg(long, global = true, value_name = "IP:PORT")]
    pub metrics_listen: Option<SocketAddr>,
    /// Serve only gRPC health, in plain text, on this address: "" for liveness and "ready" for readiness
    #[arg(long, global = true, value_name = "IP:PORT")]
    pub health_listen: Option<SocketAddr>,
    /// How to write logs
    #[arg(long, global = true, value_name = "text|json", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run one service. It listens on 127.0.0.1:7401 to 7404 by default, in the order below
    Serve {
        capability: Capability,
        #[command(flatten)]
        cloud: Cloud,
        #[command(flatten)]
        listen: Listen,
        #[command(flatten)]
        tls: TlsFolder,
        /// Refuse every call that writes or returns a secret
        #[arg(long)]
        read_only: bool,
    },
    /// Run the gateway. It listens on 127.0.0.1:7400 by default
    Gateway {
        #[command(flatten)]
        listen: Listen,
        #[command(flatten)]
        services: Services,
        #[command(flatten)]
        tls: TlsFolder,
        /// Refuse every call that writes or returns a secret
        #[arg(long)]
        read_only: bool,
    },
    /// Run the controllers, leader-elected
    Controller {
        #[command(flatten)]
        gateway: Gateway,
        #[command(flatten)]
        controllers: Controllers,
    },
    /// Run the services, the gateway and the controllers in one process, with the stock provider's flags
    Standalone {
        #[command(flatten)]
        cloud: Cloud,
        #[command(flatten)]
        controllers: Controllers,
        #[command(flatten)]
        listen: Listen,
    },
    /// Show what would change in the cloud, and which resources are orphans. Writes nothing
    Plan(plan::Args),
    /// Delete one resource that `plan` lists as an orphan
    DeleteOrphan(orphan::Args),
    /// Serve CSI Identity and Controller for the stock sidecars
    Csi(csi::Args),
    /// Initialise nodes and add missing routes whenever the gateway does not answer
    Bootstrap(bootstrap::Args),
    /// Check that the gateway, the services and the cloud answer. Exits with 1 if not
    Check(check::Args),
    /// Print what the metadata service or the config drive says about this machine
    Metadata(args::metadata::Args),
    /// Run a simulated cloud alone
    Simulate(Simulation),
    /// Show Services getting addresses on a simulated Azure, then keep serving
    Demo {
        /// Exit after the walk-through
        #[arg(long)]
        once: bool,
        #[command(flatten)]
        listen: Listen,
    },
}
