//! Machines, scale sets, disks and network interfaces.

mod disk;
mod interface;
mod machine;
mod machine_id;

pub use disk::{Disk, DiskHost};
pub use interface::{Interface, IpConfiguration, primary};
pub use machine::{Machine, Power, ScaleSet};
pub use machine_id::MachineId;

/// The query that adds power state and fault domain to a machine.
pub const WITH_INSTANCE_VIEW: &[(&str, &str)] = &[("$expand", "instanceView")];
/// Puts a node in another resource group than the cluster's.
pub const GROUP_LABEL: &str = "kubernetes.azure.com/resource-group";
/// `false` marks a node that is no Azure machine of this cluster's.
pub const MANAGED_LABEL: &str = "kubernetes.azure.com/managed";

pub fn is_unmanaged(labels: &std::collections::BTreeMap<String, String>) -> bool {
    labels.get(MANAGED_LABEL).is_some_and(|value| value.eq_ignore_ascii_case("false"))
}
