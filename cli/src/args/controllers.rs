//! The controllers' flags, which are the stock provider's.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use clap::{
    Args,
    builder::{OsStringValueParser, TypedValueParser},
};
use cloudgate_controllers::{Connection, Credentials, Options, election};

use super::{Provider, Switch, duration, nodes::Nodes, tuning::Tuning};

/// A controller's names: the short ones of each stock binary, and the long one of newer Kubernetes versions.
type Names = &'static [&'static str];
const SERVICE: Names = &["service", "service-lb-controller"];
const NODE: Names = &["cloud-node", "cloud-node-controller"];
const LIFECYCLE: Names = &["cloud-node-lifecycle", "cloud-node-lifecycle-controller"];
const ROUTE: Names = &["route", "node-route-controller"];
const IPAM: Names = &["node-ipam", "nodeipam", "node-ipam-controller"];
/// It serves the two legacy classes on Compute Engine, as the Service controller does here.
const GKE_SERVICE: Names = &["gke-service", "gke-service-lb-controller"];
/// Stock runs these only if they are named.
const GKE_OTHERS: Names = &["gkenetworkparamset", "gke-tenant", "gke-tenant-controller-manager"];

#[derive(Args)]
#[command(version)]
pub struct Controllers {
    /// How to reach Kubernetes [default: KUBECONFIG, ~/.kube/config or the pod's service account]
    #[arg(long, value_name = "FILE", value_parser = OsStringValueParser::new().map(PathBuf::from))]
    pub kubeconfig: Option<PathBuf>,
    /// The API server's URL, overriding the kubeconfig's
    #[arg(long, value_name = "URL")]
    pub master: Option<String>,
    /// The cluster's name. Cloud resources are named after it, so it must be the one that stock had
    #[arg(long, value_name = "NAME", default_value = "kubernetes")]
    cluster_name: String,
    /// The controllers to run: * for all, NAME to add one, -NAME to leave one out
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "*", allow_hyphen_values = true)]
    controllers: Vec<String>,
    /// The pods' address ranges. Without it there is no route controller
    #[arg(long, value_name = "CIDRS", default_value = "", hide_default_value = true)]
    cluster_cidr: String,
    /// Whether to write routes to the pods' ranges
    #[arg(long, switch = true)]
    configure_cloud_routes: bool,
    #[arg(long, hide = true, switch = false)]
    allocate_node_cidrs: bool,
    /// Whether to work only while holding the Lease
    #[arg(long, switch = true)]
    leader_elect: bool,
    /// How long others wait for a Lease that is not renewed
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration)]
    leader_elect_lease_duration: Duration,
    /// How long the leader goes on without a renewal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    leader_elect_renew_deadline: Duration,
    /// The time between attempts to take or renew the Lease
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration)]
    leader_elect_retry_period: Duration,
    /// The Lease's name
    #[arg(long, value_name = "NAME", default_value = "cloud-controller-manager")]
    leader_elect_resource_name: String,
    /// The Lease's namespace
    #[arg(long, value_name = "NAME", default_value = "kube-system")]
    leader_elect_resource_namespace: String,
    #[arg(long, hide = true, value_parser = ["leases"])]
    leader_elect_resource_lock: Option<String>,
    #[arg(long, hide = true, default_value = "")]
    cloud_config_secret_name: String,
    #[arg(long, hide = true, switch = false)]
    enable_leader_migration: bool,
    #[arg(long, hide = true, switch = false)]
    enable_gke_tenant_controller: bool,
    /// Where this account lacks a right, act as the service account that has it under stock
    #[arg(long, switch = false)]
    use_service_account_credentials: bool,
    #[arg(long, hide = true, default_value = "")]
    node_filter_requirements: String,
    /// How often the cloud is compared with the Services, and repaired. 0 turns that off
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    drift_interval: Duration,
    /// Take no Lease and write nothing, but log and export what would change, every --drift-interval
    #[arg(long, switch = false)]
    read_only: bool,
    /// Serve the Services of this loadBalancerClass, and not those without one
    #[arg(long, value_name = "NAME")]
    load_balancer_class: Option<String>,
    /// Whether to hold the Lease that the cloud's other writers take turns by. Only a simulated cloud has none
    #[arg(long, switch = true)]
    write_lease: bool,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    tuning: Tuning,
}

impl Controllers {
    pub fn without_effect(&self) -> impl Iterator<Item = String> {
        self.tuning.0.iter().map(|name| format!("--{name}"))
    }

    fn names(&self, controller: Names, sign: &str) -> bool {
        self.controllers
            .iter()
            .any(|item| item.trim().strip_prefix(sign).is_some_and(|name| controller.contains(&name)))
    }

    fn enables(&self, controller: Names) -> bool {
        !self.names(controller, "-")
            && (self.names(controller, "") || self.controllers.iter().any(|item| item.trim() == "*"))
    }

    /// A process that `may_write` makes one of stock's service accounts if it needs it.
    pub async fn connect(&self, may_write: bool) -> anyhow::Result<Connection> {
        let credentials = match self.use_service_account_credentials {
            false => Credentials::Own,
            true if may_write && !self.read_only => Credentials::WithStockAccounts,
            true => Credentials::WithExistingStockAccounts,
        };
        Ok(cloudgate_controllers::connect(self.kubeconfig.as_deref(), self.master.as_deref(), credentials)
            .await?)
    }

    fn check_controllers(&self) -> anyhow::Result<()> {
        let known = [SERVICE, NODE, LIFECYCLE, ROUTE, IPAM, GKE_SERVICE, GKE_OTHERS].concat();
        for item in self.controllers.iter().map(|item| item.trim()) {
            let name = item.trim_start_matches('-');
            ensure!(
                name == "*" || known.contains(&name),
                "--controllers: there is no controller named {name:?}; the names are service, cloud-node, \
                 cloud-node-lifecycle and route"
            );
            ensure!(
                !IPAM.contains(&item) && !GKE_OTHERS.contains(&item),
                "--controllers: cloudgate has no {item} controller"
            );
        }
        ensure!(
            !self.names(GKE_SERVICE, "") || self.enables(SERVICE),
            "--controllers: gke-service is part of the controller named service here, which is left out"
        );
        ensure!(!self.enable_gke_tenant_controller, "--enable-gke-tenant-controller: cloudgate has none");
        Ok(())
    }

    pub fn pod_ranges(&self) -> anyhow::Result<Vec<ipnet::IpNet>> {
        let ranges = self.cluster_cidr.split(',').map(str::trim).filter(|range| !range.is_empty());
        let parse = |range: &str| {
            range.parse().ok().with_context(|| format!("--cluster-cidr: {range:?} is not a CIDR range"))
        };
        ranges.map(parse).collect()
    }

    /// Refuses, by name, whatever asks for work that would silently not be done.
    /// `cloud` is `None` for a process that reaches its cloud through a gateway.
    pub fn options(&self, cloud: Option<Provider>) -> anyhow::Result<Options> {
        self.check_controllers()?;
        let mut routed_cidrs = self.pod_ranges()?;
        routed_cidrs.retain(|_| self.enables(ROUTE) && self.configure_cloud_routes);
        // The other clouds' binaries take the flag, and have no controller that would act on it.
        let stock_allocates = !matches!(cloud, Some(Provider::Openstack | Provider::Vsphere));
        ensure!(
            !(stock_allocates && self.enables(IPAM) && self.allocate_node_cidrs),
            "--allocate-node-cidrs: cloudgate gives nodes no pod ranges; leave that to kube-controller-manager, \
             and drop the flag or add -nodeipam to --controllers"
        );
        ensure!(
            self.cloud_config_secret_name.is_empty(),
            "--cloud-config-secret-name: mount the Secret, and name the file in --cloud-config"
        );
        ensure!(
            !self.enable_leader_migration,
            "--enable-leader-migration: finish the move from kube-controller-manager with stock, then leave it out"
        );
        ensure!(
            self.node_filter_requirements.trim().is_empty(),
            "--node-filter-requirements: cloudgate manages every Node; label the others \
             kubernetes.azure.com/managed=false"
        );
        ensure!(!self.cluster_name.is_empty(), "--cluster-name: must not be empty");
        ensure!(
            !(self.read_only && self.drift_interval.is_zero()),
            "--drift-interval: must not be zero with --read-only, which would then do nothing"
        );
        // It would hold the Lease, and keep every other provider from working.
        ensure!(
            [SERVICE, NODE, LIFECYCLE].into_iter().any(|names| self.enables(names))
                || !routed_cidrs.is_empty(),
            "--controllers: no controller would run; begin the list with * to leave some out, and give route \
             a --cluster-cidr"
        );
        let nodes = self.nodes.options(self.enables(NODE), self.enables(LIFECYCLE))?;
        let election = self.leader_elect.then(|| self.election()).transpose()?;
        let options = Options {
            cluster_name: self.cluster_name.clone(),
            election,
            read_only: self.read_only,
            service_controller: self.enables(SERVICE),
            drift_interval: self.drift_interval,
            class: self.load_balancer_class.clone().filter(|class| !class.is_empty()),
            takes_write_lease: self.write_lease,
            pod_cidrs: self.pod_ranges()?,
            routed_cidrs,
            nodes,
        };
        tracing::debug!(?options, kubeconfig = ?self.kubeconfig, has_master = self.master.is_some(),
            uses_stock_accounts = self.use_service_account_credentials, "read the flags");
        Ok(options)
    }

    fn election(&self) -> anyhow::Result<election::Options> {
        let options = election::Options {
            namespace: self.leader_elect_resource_namespace.clone(),
            name: self.leader_elect_resource_name.clone(),
            lease_duration: self.leader_elect_lease_duration,
            renew_deadline: self.leader_elect_renew_deadline,
            retry_period: self.leader_elect_retry_period,
        };
        ensure!(
            options.lease_duration > options.renew_deadline
                && options.renew_deadline > options.retry_period
                && !options.retry_period.is_zero(),
            "--leader-elect-lease-duration must exceed --leader-elect-renew-deadline, which must exceed \
             --leader-elect-retry-period, which must not be zero"
        );
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::args::hyphenated;

    #[derive(Parser)]
    #[command(args_override_self = true)]
    struct CommandLine {
        #[command(flatten)]
        controllers: Controllers,
    }

    fn parse(flags: &str) -> Controllers {
        let words = ["cloudgate"].into_iter().chain(flags.split_whitespace());
        CommandLine::try_parse_from(words.map(|word| hyphenated(word.into()))).unwrap().controllers
    }

    #[test]
    fn stocks_command_line_works_in_both_forms() {
        let joined = "--cluster-name=prod --controllers=*,-cloud-node --leader-elect=false --secure-port=0 \
            --configure-cloud-routes=false --cluster-cidr=10.244.0.0/16 --v=2 --profiling";
        for flags in
            [parse(joined), parse(&joined.replace('=', " ")), parse(&format!("--leader_elect -v=4 {joined}"))]
        {
            let options = flags.options(None).unwrap();
            assert_eq!(
                (options.cluster_name.as_str(), options.election.is_some(), options.service_controller),
                ("prod", false, true)
            );
            assert_eq!(flags.without_effect().collect::<Vec<_>>(), ["--profiling", "--secure-port", "--v"]);
        }
        assert!(!parse("--controllers -service,*").options(None).unwrap().service_controller);
    }

    #[test]
    fn work_that_would_not_be_done_is_refused_by_name() {
        let cases = [
            ("--cluster-cidr=10.244.0.0", "--cluster-cidr"),
            ("--allocate-node-cidrs", "--allocate-node-cidrs"),
            ("--controllers=service,node-ipam", "no node-ipam controller"),
            ("--kubeconfig= --master= --cloud-config-secret-name=azure", "--cloud-config-secret-name"),
            ("--read-only --drift-interval=0", "--drift-interval"),
            ("--controllers=*,-srevice", "srevice"),
            ("--leader-elect-renew-deadline=1m", "--leader-elect-lease-duration"),
        ];
        for (flags, named) in cases {
            let error = parse(flags).options(None).err().unwrap().to_string();
            assert!(error.contains(named), "{flags}: {error}");
        }
    }
}
