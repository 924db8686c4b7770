//! What the route tables show about the cluster that they belong to.

use cloudgate_azure::network::route_table::RouteTable;
use cloudgate_proto::common::v1::{Evidence, NodeReference};
use cloudgate_runtime::Failure;

use super::{names, table::Table};
use crate::evidence::Inquiry;

pub async fn read(table: &Table, inquiry: &Inquiry) -> Result<Vec<Evidence>, Failure> {
    let configured = table.read().await?;
    let mut found = Evidence { is_outside_home: !table.is_at_home, ..weigh(&configured, inquiry) };
    if let Some(region) = configured.shell.region_other_than(&table.location) {
        found.correction = format!("location {region} in the cloud config");
    }
    let mut evidence = vec![found];
    // A mistyped name would make a second table, which no subnet uses.
    if configured.shell.etag.is_none() && !inquiry.nodes.is_empty() {
        for other in table.neighbours().await? {
            let correction = format!("routeTableName {} in the cloud config", other.shell.id.name());
            let found = Evidence { correction, other_machines: Vec::new(), ..weigh(&other, inquiry) };
            if !found.nodes.is_empty() {
                evidence.push(found);
            }
        }
    }
    Ok(evidence)
}

fn weigh(table: &RouteTable, inquiry: &Inquiry) -> Evidence {
    let routes = table.routes.iter().filter_map(|entry| {
        let name = names::node_of(&entry.name)?.into();
        let internal_ips = entry.view.next_hop().iter().map(ToString::to_string).collect();
        let machine = NodeReference { name, internal_ips, ..NodeReference::default() };
        Some((entry.view.address_prefix.parse().ok()?, machine))
    });
    inquiry.weigh(format!("route table {}", table.shell.id.name()), routes)
}
