//! What the load balancers show about the cluster that they belong to.
//!
//! Their names and tags hold a cluster's name and a Service's, but another cluster may have both. So one
//! counts only if it also has this cluster's mark, or the address in the Service's status.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cloudgate_common::openstack::failure;
use cloudgate_proto::{
    common::v1::{Cluster, ClusterObjects, Evidence, ServiceReference},
    loadbalancer::v1::Service,
};
use cloudgate_runtime::Failure;

use super::{
    Octavia,
    model::{Balancer, FloatingIp, Kind},
    names::{Names, SERVICE_PREFIX},
    plan::world::{Planned, Query, World},
};
use crate::Witness;

impl Witness for Octavia {
    async fn place(&self) -> Result<String, Failure> {
        self.executor.cloud.place().await.map_err(|error| failure(&error))
    }

    async fn evidence(&self, cluster: Cluster, objects: ClusterObjects) -> Result<Vec<Evidence>, Failure> {
        // Services share no resource here, so with none there is nothing to show.
        if objects.services.is_empty() {
            return Ok(Vec::new());
        }
        let project = self.executor.cloud.project_id().await.map_err(|error| failure(&error))?;
        self.executor.read_and_plan(|world| weigh(&cluster, &objects.services, &project, world)).await
    }
}

/// The cluster's name, the namespace and the Service's name. Only the first can have an underscore.
fn parts_of(tag: &str) -> Option<(&str, &str, &str)> {
    let (rest, name) = tag.strip_prefix(SERVICE_PREFIX)?.rsplit_once('_')?;
    let (cluster, namespace) = rest.rsplit_once('_')?;
    Some((cluster, namespace, name))
}

fn weigh(
    cluster: &Cluster,
    services: &[ServiceReference],
    project: &str,
    world: &World,
) -> Planned<Vec<Evidence>> {
    world.need([Kind::Balancer, Kind::FloatingIp].map(|kind| Query::new(kind, "project_id", project)))?;
    let floating = world.find::<FloatingIp>("project_id", project)?;
    let by_port: HashMap<&str, &String> =
        floating.iter().map(|it| (&*it.port_id, &it.floating_ip_address)).collect();
    let by_name: HashMap<_, _> = services.iter().map(|it| ((&*it.namespace, &*it.name), it)).collect();
    let is_proven = |balancer: &Balancer, service: &ServiceReference| {
        let names = Names::new(cluster, &Service { uid: service.uid.clone(), ..Service::default() });
        let public = by_port.get(&*balancer.vip_port_id).copied();
        let has_address =
            service.addresses.iter().any(|it| *it == balancer.vip_address || Some(it) == public);
        names.is_marked(&balancer.tags) || has_address && names.foreign_mark(&balancer.tags).is_none()
    };
    let mut by_cluster_name = BTreeMap::<String, BTreeSet<String>>::new();
    for balancer in world.find::<Balancer>("project_id", project)? {
        for (name, namespace, service) in
            balancer.tags.iter().chain([&balancer.name]).filter_map(|it| parts_of(it))
        {
            if by_name.get(&(namespace, service)).is_some_and(|service| is_proven(&balancer, service)) {
                by_cluster_name.entry(name.into()).or_default().insert(format!("{namespace}/{service}"));
            }
        }
    }
    let describe = |(name, services): (String, BTreeSet<String>)| Evidence {
        resource: format!("the load balancers {SERVICE_PREFIX}{name}_*"),
        correction: if name == cluster.name { String::new() } else { format!("--cluster-name {name}") },
        services: Vec::from_iter(services),
        ..Evidence::default()
    };
    Ok(by_cluster_name.into_iter().map(describe).collect())
}
