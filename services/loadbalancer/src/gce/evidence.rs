//! What the load balancers show about the cluster that they belong to.
//!
//! They are named after a Service's UID and not after the cluster. What can be wrong is the network, which
//! their firewall rules show, and the cluster's stored id, after which the things that they share are named.

use std::collections::{BTreeMap, HashMap, HashSet};

use cloudgate_common::{evidence::NodeIndex, listing::Freshness};
use cloudgate_proto::{
    common::v1::{Cluster, ClusterObjects, Evidence, NodeReference, ServiceReference},
    loadbalancer::v1::Service,
};
use cloudgate_runtime::Failure;
use serde_json::Value;

use super::{
    Gce,
    names::{Shared, base_name},
    world::text,
};
use crate::Witness;

/// The id in the name of a shared health check or backend service.
fn stored_id_in(link: &str) -> Option<&str> {
    let rest = link.rsplit('/').next()?.strip_prefix("k8s-")?;
    rest.strip_suffix("-node").or_else(|| Some(rest.split_once("-internal-")?.0))
}

impl Witness for Gce {
    async fn place(&self) -> Result<String, Failure> {
        let location = &self.settings().location;
        Ok(format!(
            "region {} of project {} with network {}",
            location.region,
            location.project,
            location.network.name()
        ))
    }

    async fn evidence(&self, cluster: Cluster, objects: ClusterObjects) -> Result<Vec<Evidence>, Failure> {
        let (mut evidence, uses_groups) =
            self.balancer_evidence(&cluster, objects.services, &objects.nodes).await?;
        if !uses_groups && !cluster.stored_id.is_empty() {
            evidence.extend(self.group_evidence(&Shared::of(&cluster)?, &objects.nodes).await?);
        }
        Ok(evidence)
    }
}

impl Gce {
    /// A copy of a cluster has the same stored id, and would take the original's instance groups.
    async fn group_evidence(
        &self,
        shared: &Shared,
        nodes: &[NodeReference],
    ) -> Result<Option<Evidence>, Failure> {
        let reader = &self.executor.reader;
        let location = &self.settings().location;
        let mut machines = Vec::new();
        for zone in reader.finder.inventory.zones().await?.iter() {
            let group = location.zonal(zone, "instanceGroups").at(&shared.group());
            let reading = reader.members_if_present(group);
            let infix = format!("/{zone}/");
            let members = match nodes.iter().any(|node| node.provider_id.contains(&infix)) {
                true => reading.await?,
                // Nothing is written in a zone without nodes while it cannot be read.
                false => reader.finder.inventory.outages.attempt(zone, reading).await.unwrap_or_default(),
            };
            let instances = members.iter().filter_map(|member| location.link(member));
            machines.extend(instances.map(|instance| NodeReference {
                name: instance.name().into(),
                provider_id: instance.provider_id(),
                ..NodeReference::default()
            }));
        }
        if machines.is_empty() {
            return Ok(None);
        }
        let (nodes, other_machines) = NodeIndex::of(nodes).split(machines.into_iter());
        let resource = format!("instance group {}, named after the ConfigMap ingress-uid,", shared.group());
        Ok(Some(Evidence { resource, nodes, other_machines, ..Evidence::default() }))
    }

    /// Also says whether one of the Services uses the instance groups.
    async fn balancer_evidence(
        &self,
        cluster: &Cluster,
        services: Vec<ServiceReference>,
        nodes: &[NodeReference],
    ) -> Result<(Vec<Evidence>, bool), Failure> {
        if services.is_empty() {
            return Ok((Vec::new(), false));
        }
        let location = &self.settings().location;
        let reader = &self.executor.reader;
        let (rules, pools, backends, firewalls) = tokio::try_join!(
            reader.list_fields(location.regional("forwardingRules"), "name,backendService"),
            reader.list_fields(location.regional("targetPools"), "name,healthChecks"),
            reader.list_fields(location.regional("backendServices"), "name,healthChecks"),
            reader.list_fields(location.global("firewalls"), "name,network"),
        )?;

        // By the base name of each load balancer that the settings do not fit.
        let mut corrections = HashMap::<&str, String>::new();
        for resource in rules.iter().chain(&pools).chain(&backends) {
            let shared = [&resource["backendService"], &resource["healthChecks"][0]];
            let id = shared.into_iter().find_map(|link| stored_id_in(text(link)));
            if let Some(id) = id.filter(|id| *id != cluster.stored_id) {
                let place = "the ConfigMap kube-system/ingress-uid, and restart the controller";
                corrections.insert(text(&resource["name"]), format!("{id} as the ids in {place}"));
            }
        }
        for firewall in &firewalls {
            let network =
                location.link(text(&firewall["network"])).filter(|network| *network != location.network);
            if let Some((name, network)) = text(&firewall["name"]).strip_prefix("k8s-fw-").zip(network) {
                corrections.insert(name, format!("network-name = {} in the cloud config", network.name()));
            }
        }

        // Another project has none of the rules, so only the nodes can show that it is the wrong one.
        let firewall_owners = HashSet::<&str>::from_iter(
            firewalls.iter().filter_map(|it| text(&it["name"]).strip_prefix("k8s-fw-")),
        );
        if !rules.is_empty() && !rules.iter().any(|rule| firewall_owners.contains(text(&rule["name"]))) {
            let names = Vec::from_iter(nodes.iter().map(|node| node.name.as_str()));
            if let Some(other) = reader.finder.inventory.other_network(&names, Freshness::recent()).await? {
                corrections.extend(rules.iter().map(|rule| (text(&rule["name"]), other.correction())));
            }
        }

        let served: HashMap<&str, &Value> = rules.iter().map(|rule| (text(&rule["name"]), rule)).collect();
        let mut uses_groups = false;
        let mut by_correction = BTreeMap::<String, Vec<String>>::new();
        for service in services {
            let name = base_name(&Service { uid: service.uid, ..Service::default() });
            if let Some(rule) = served.get(name.as_str()) {
                uses_groups |= rule["backendService"].is_string();
                let correction = corrections.remove(name.as_str()).unwrap_or_default();
                by_correction
                    .entry(correction)
                    .or_default()
                    .push(format!("{}/{}", service.namespace, service.name));
            }
        }
        let resource = format!("load balancers in region {}", location.region);
        let describe = |(correction, services)| Evidence {
            resource: resource.clone(),
            correction,
            services,
            ..Evidence::default()
        };
        Ok((by_correction.into_iter().map(describe).collect(), uses_groups))
    }
}
