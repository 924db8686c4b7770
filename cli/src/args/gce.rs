//! The flags of Compute Engine's stock provider.

use ipnet::Ipv4Net;

use super::Switch;

#[derive(clap::Args, Clone, Default)]
#[group(skip)]
pub struct Flags {
    /// GCE: take a node's project from its provider ID
    #[arg(long, switch = false)]
    pub enable_multi_project: bool,
    /// GCE: leave new external Services to GKE's other controller
    #[arg(long, switch = false)]
    pub enable_rbs_default_l4_netlb: bool,
    /// GCE: name a Service's target pool or backend service in an annotation
    #[arg(long, switch = false)]
    pub enable_l4_lb_annotations: bool,
    /// GCE: deny all other traffic to an external Service's address
    #[arg(long, switch = false)]
    pub enable_l4_deny_firewall: bool,
    /// GCE: where health checks come from [default: Google's ranges]
    #[arg(long, value_name = "CIDRS", value_delimiter = ',')]
    pub cloud_provider_gce_lb_src_cidrs: Vec<Ipv4Net>,
    /// GCE: where HTTP(S) load balancers connect from [default: Google's ranges]
    #[arg(long, value_name = "CIDRS", value_delimiter = ',')]
    pub cloud_provider_gce_l7lb_src_cidrs: Vec<Ipv4Net>,
}
