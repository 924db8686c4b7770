//! OpenStack, on the simulator. `scripts/test openstack` has the real servers.

mod client;
mod instances;
mod load_balancers;
mod metadata;
mod nodes;
mod routes;
mod volumes;

use cloudgate_simulators::openstack::Simulator;

/// The writes since the last call.
fn writes(simulator: &Simulator) -> Vec<String> {
    let records = simulator.take_records().into_iter().filter(|record| record.is_write());
    records.map(|record| format!("{} {}", record.method, record.path)).collect()
}
