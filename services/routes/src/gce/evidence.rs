//! What a project's routes show about the cluster's name and network. A route's name holds its Node's UID.

use std::collections::{BTreeMap, HashMap};

use cloudgate_common::{
    gce::{Inventory, failure},
    listing::Freshness,
};
use cloudgate_gce::{Compute, Link, Query};
use cloudgate_proto::common::v1::{Evidence, NodeReference};
use cloudgate_runtime::Failure;
use serde_json::Value;

use super::{DESCRIPTION, plan};
use crate::evidence::Inquiry;

const UID_LENGTH: usize = 36;

pub async fn read(
    compute: &Compute,
    inventory: &Inventory,
    inquiry: &Inquiry,
) -> Result<Vec<Evidence>, Failure> {
    let of_routes = read_routes(compute, inquiry).await;
    if of_routes.as_ref().is_ok_and(|all| all.iter().any(|evidence| !evidence.nodes.is_empty())) {
        return of_routes;
    }
    // Another project has none of the routes, or cannot be read. Only the instances can tell.
    let names = Vec::from_iter(inquiry.nodes.iter().map(|node| node.name.as_str()));
    let Some(other) = inventory.other_network(&names, Freshness::recent()).await? else { return of_routes };
    Ok(vec![Evidence {
        resource: format!("network {} of project {}", other.network.name(), other.network.project()),
        correction: other.correction(),
        nodes: other.nodes,
        ..Evidence::default()
    }])
}

async fn read_routes(compute: &Compute, inquiry: &Inquiry) -> Result<Vec<Evidence>, Failure> {
    let location = compute.location();
    let prefix = plan::prefix(&inquiry.cluster.name)?;
    let filter = format!("description eq {DESCRIPTION}");
    let query = Query { filter: &filter, fields: "name,network,destRange,nextHopInstance", page_size: None };
    let listed: Vec<Value> = compute.list(&location.global("routes"), query).await.map_err(failure)?;
    let by_uid: HashMap<&str, &str> = inquiry.nodes.iter().map(|it| (&*it.uid, &*it.name)).collect();

    let mut configured = Vec::new();
    let mut elsewhere = BTreeMap::<(&str, Link), Vec<String>>::new();
    for route in &listed {
        let link = |key: &str| location.link(route[key].as_str()?);
        let name = route["name"].as_str().unwrap_or_default();
        let Some((network, instance)) = link("network").zip(link("nextHopInstance")) else { continue };
        if network == location.network && plan::is_ours(name, &prefix) {
            let machine = NodeReference {
                name: instance.name().into(),
                provider_id: instance.provider_id(),
                ..NodeReference::default()
            };
            let range = route["destRange"].as_str().and_then(|range| range.parse().ok());
            configured.extend(range.map(|range| (range, machine)));
        } else if let Some((head, uid)) = name.split_at_checked(name.len().saturating_sub(UID_LENGTH))
            && let Some(node) = by_uid.get(uid)
        {
            elsewhere.entry((head, network)).or_default().push(node.to_string());
        }
    }

    let describe =
        |prefix: &str, network: &Link| format!("the routes {prefix}* of network {}", network.name());
    let mut evidence = vec![inquiry.weigh(describe(&prefix, &location.network), configured.into_iter())];
    for ((head, network), nodes) in elsewhere {
        let correction = if head == prefix {
            format!("network-name = {} in the cloud config", network.name())
        } else {
            format!("--cluster-name {}", head.trim_end_matches('-'))
        };
        evidence.push(Evidence {
            resource: describe(head, &network),
            correction,
            nodes,
            ..Evidence::default()
        });
    }
    Ok(evidence)
}
