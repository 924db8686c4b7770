//! `VSPHERE_*` variables, which override the file.

use cloudgate_http::Environment;

use super::{keys::Keys, syntax::File};

/// Each table has the end of a variable's name, and its key.
type Table = [(&'static str, &'static str)];

const GLOBAL: &Table = &[
    ("VCENTER", "server"),
    ("VCENTER_PORT", "port"),
    ("USER", "user"),
    ("PASSWORD", "password"),
    ("DATACENTER", "datacenters"),
    ("INSECURE", "insecure-flag"),
    ("CAFILE", "ca-file"),
    ("THUMBPRINT", "thumbprint"),
    ("SECRET_NAME", "secret-name"),
    ("SECRET_NAMESPACE", "secret-namespace"),
    ("SECRETS_DIRECTORY", "secrets-directory"),
];
const LABELS: &Table = &[("ZONE", "zone"), ("REGION", "region")];
const NODES: &Table = &[
    ("INTERNAL_NETWORK_SUBNET_CIDR", "internal-network-subnet-cidr"),
    ("EXTERNAL_NETWORK_SUBNET_CIDR", "external-network-subnet-cidr"),
    ("INTERNAL_VM_NETWORK_NAME", "internal-vm-network-name"),
    ("EXTERNAL_VM_NETWORK_NAME", "external-vm-network-name"),
];
/// `VSPHERE_VCENTER_<id>` names a vCenter, and `VCENTER_<id>_*` describe it.
const OF_ONE_VCENTER: &Table = &[
    ("SERVER", "server"),
    ("PORT", "port"),
    ("USERNAME", "user"),
    ("PASSWORD", "password"),
    ("DATACENTERS", "datacenters"),
    ("INSECURE", "insecure-flag"),
    ("CAFILE", "ca-file"),
    ("THUMBPRINT", "thumbprint"),
    ("ROUNDTRIP", "soap-roundtrip-count"),
    ("SECRET_NAME", "secret-name"),
    ("SECRET_NAMESPACE", "secret-namespace"),
    ("IP_FAMILY", "ip-family"),
];

pub fn apply(environment: &Environment, file: &mut File) {
    let fill = |keys: &mut Keys, prefix: &str, table: &Table| {
        for (end, key) in table {
            let name = format!("{prefix}_{end}");
            let value = environment.verbatim(&name).unwrap_or_default();
            // A Secret that was made with `echo` ends in one.
            keys.set(key, name, value.trim_end_matches(['\n', '\r']));
        }
    };
    fill(&mut file.global, "VSPHERE", GLOBAL);
    fill(&mut file.labels, "VSPHERE_LABEL", LABELS);
    fill(&mut file.nodes, "VSPHERE_NODES", NODES);
    for variable in environment.names() {
        let id = variable.strip_prefix("VSPHERE_VCENTER_").filter(|id| *id != "PORT");
        if let Some((id, name)) = id.zip(environment.get(variable)) {
            fill(file.vcenters.entry(name.into()).or_default(), &format!("VCENTER_{id}"), OF_ONE_VCENTER);
        }
    }
}
