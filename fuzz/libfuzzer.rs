//! Every fuzz target in one program. `FUZZ_TARGET` chooses, and the arguments are libFuzzer's.
#![no_main]

use std::sync::LazyLock;

/// The command is no library, so its reader of manifests is compiled in.
#[allow(dead_code)]
#[path = "../cli/src/plan"]
mod plan {
    mod check;
    pub mod fuzz;
    mod manifests;
}

static TARGET: LazyLock<fn(&[u8]) -> bool> =
    LazyLock::new(|| match std::env::var("FUZZ_TARGET").unwrap_or_default().as_str() {
        "annotations" => cloudgate_loadbalancer::azure::fuzz::annotations,
        "certificate" => cloudgate_azure::fuzz::certificate,
        "cloud-conf" => cloudgate_openstack::config::fuzz::cloud_conf,
        "config" => cloudgate_azure::fuzz::config,
        "gce-annotations" => cloudgate_loadbalancer::gce::fuzz::annotations,
        "gce-conf" => cloudgate_gce::fuzz::config,
        "gce-credentials" => cloudgate_gce::fuzz::credentials,
        "gce-links" => cloudgate_gce::fuzz::links,
        "handles" => cloudgate_storage::azure::fuzz::handles,
        "ids" => cloudgate_azure::fuzz::ids,
        "manifests" => plan::fuzz::manifests,
        "octavia" => cloudgate_loadbalancer::openstack::fuzz::annotations,
        "parameters" => cloudgate_storage::azure::fuzz::parameters,
        "soap" => cloudgate_vsphere::fuzz::soap,
        "vsphere-conf" => cloudgate_vsphere::fuzz::config,
        other => panic!("FUZZ_TARGET: there is no target {other:?}"),
    });

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET(input);
});
