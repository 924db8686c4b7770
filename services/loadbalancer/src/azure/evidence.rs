//! What the load balancers show about the cluster that they belong to.
//!
//! Rules are named after a Service's UID, and the pool that they send to is named after the cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::ready,
    sync::Mutex,
};

use cloudgate_azure::{
    ErrorClass, ResourceId,
    compute::{Interface, MachineId},
    network::{Balancer, FromArm, Pool, PublicAddress, SecurityGroup, State, Subnet},
};
use cloudgate_common::{
    azure::{failure, list_if_allowed},
    evidence::NodeIndex,
};
use cloudgate_proto::common::v1::{Cluster, ClusterObjects, Evidence, NodeReference, ServiceReference};
use cloudgate_runtime::{Failure, lock};
use tonic::Code;

use super::{
    Azure,
    execute::Listings,
    layout::{Family, Layout, Retired, Settings},
    names::{self, IPV6_SUFFIX, Prefix, SECURITY_RULE_PREFIX},
    plan::{choice, is_private},
};
use crate::Witness;

const INTERNAL_SUFFIX: &str = "-internal";
/// The segments of a scale set instance's id.
const SET_INSTANCE: usize = 10;

/// What earlier searches have found.
#[derive(Default)]
pub struct Sightings {
    listings: Listings,
    /// The cluster name under which Services were last found in place. With it, a 404 by name is the whole truth.
    proven_name: Mutex<Option<String>>,
}

struct Search<'a> {
    settings: &'a Settings,
    cluster: &'a str,
    services: BTreeMap<Prefix, &'a ServiceReference>,
}

fn full_name(service: &ServiceReference) -> String {
    format!("{}/{}", service.namespace, service.name)
}

fn was_served(service: &ServiceReference) -> bool {
    !service.addresses.is_empty() || service.has_changed_type
}

fn without_suffix<'a>(name: &'a str, suffix: &str) -> &'a str {
    match name.split_at_checked(name.len().saturating_sub(suffix.len())) {
        Some((head, tail)) if tail.eq_ignore_ascii_case(suffix) => head,
        _ => name,
    }
}

/// The owner's own name may end like an IPv6 pool's.
fn is_pool_of(pool: &str, owner: &str) -> bool {
    [pool, without_suffix(pool, IPV6_SUFFIX)].iter().any(|name| name.eq_ignore_ascii_case(owner))
}

impl Witness for Azure {
    async fn place(&self) -> Result<String, Failure> {
        let network = &self.settings.network;
        let name = network.balancer_name.iter().map(|name| format!(" with loadBalancerName {name}"));
        let groups = BTreeSet::from([network.balancer_group.as_str(), &network.resource_group]);
        let groups = Vec::from_iter(groups).join(" and ");
        Ok(format!(
            "resource group {groups} of subscription {}{}",
            network.subscription,
            String::from_iter(name)
        ))
    }

    async fn evidence(&self, cluster: Cluster, objects: ClusterObjects) -> Result<Vec<Evidence>, Failure> {
        let services = objects.services.iter().map(|service| (Prefix::of_uid(&service.uid), service));
        let search =
            Search { settings: &self.settings, cluster: &cluster.name, services: services.collect() };
        let layout = self.configured_layout(&cluster.name)?;
        let configured =
            Vec::from_iter(layout.balancer_ids().map(|balancer_id| layout.balancer(balancer_id).clone()));
        let mut balancers = self.balancers_with(configured.clone()).await?;
        if search.misses_all_services(&balancers) {
            balancers.extend(self.balancers_of_other_groups().await?);
        }
        let mut evidence = Vec::new();
        if search.misses_all_services(&balancers) {
            let at_home = self.settings.addresses(&self.settings.network.resource_group);
            let addresses: Vec<PublicAddress> = list_if_allowed(&self.arm, &at_home).await?;
            let holders = self.address_holders(&addresses).await?;
            evidence.extend(search.unlisted(&holders));
            let held = holders.iter().filter(|holder| search.service_of(holder).is_some());
            let held = Vec::from_iter(held.map(|holder| holder.top_resource()));
            if held.iter().any(|id| id.is_within(&self.settings.balancers())) {
                balancers = self.balancers_with([configured, held].concat()).await?;
            } else if held.is_empty() {
                evidence
                    .extend(self.unexplained_rules(&cluster.name, &objects, &addresses, &balancers).await?);
            }
        }
        let nodes = NodeIndex::of(&objects.nodes);
        let network = &self.settings.network;
        let is_outside_home = !network.balancer_group.eq_ignore_ascii_case(&network.resource_group);
        let former_name = balancers.iter().find_map(|one| search.other_cluster_name(one)).map(String::from);
        for balancer_id in layout.balancer_ids() {
            let id = layout.balancer(balancer_id);
            let mut one = Evidence { resource: describe(id), is_outside_home, ..Evidence::default() };
            let position = balancers.iter().position(|balancer| balancer.shell.id == *id);
            if let Some(balancer) = position.map(|position| balancers.remove(position)) {
                (one.services, one.other_services) = search.services_on(&balancer);
                one.is_changing = balancer.shell.state == State::Changing;
                // Rules that were taken off their pool by hand show no name, but another load balancer's may.
                let as_elsewhere =
                    former_name.as_deref().filter(|name| search.has_only_pool_of(&balancer, name));
                if let Some(name) = search.other_cluster_name(&balancer).or(as_elsewhere) {
                    one.correction = format!("--cluster-name {name}");
                } else if let Some(region) = balancer.shell.region_other_than(&network.location) {
                    one.correction = format!("location {region} in the cloud config");
                } else if !self.settings.is_preconfigured(balancer_id.kind) {
                    let is_in_doubt = one.services.is_empty() || one.other_services > 0;
                    let machines = self.machines_in(search.node_pools(&balancer), is_in_doubt);
                    (one.nodes, one.other_machines) = nodes.split(machines.await?.into_iter());
                }
            }
            evidence.push(one);
        }
        let is_in_place = |one: &&mut Evidence| one.correction.is_empty() && !one.services.is_empty();
        let in_place = Vec::from_iter(evidence.iter_mut().filter(is_in_place));
        if !in_place.is_empty() {
            *lock(&self.sightings.proven_name) = Some(cluster.name.clone());
        }
        if !in_place.is_empty()
            && let Some(group) = self.other_security_group(&objects.services).await?
        {
            for one in in_place {
                one.correction = format!("securityGroupName {} in the cloud config", group.name());
            }
        }
        evidence.extend(balancers.iter().filter_map(|balancer| search.elsewhere(balancer)));
        Ok(evidence)
    }
}

/// Another network can have the same private address.
fn public_addresses(services: &[ServiceReference]) -> BTreeSet<&str> {
    let is_public = |address: &&String| address.parse().is_ok_and(|address| !is_private(&address));
    // Only the first is surely its own: a Service's author can add any others.
    let published = services.iter().filter_map(|service| service.addresses.first());
    published.filter(is_public).map(String::as_str).collect()
}

fn has_rules_for(group: &SecurityGroup, addresses: &BTreeSet<&str>) -> bool {
    let ours = group.rules.iter().filter(|rule| rule.name.starts_with(SECURITY_RULE_PREFIX));
    ours.flat_map(|rule| rule.view.destinations()).any(|destination| addresses.contains(destination))
}

fn describe(balancer: &ResourceId) -> String {
    format!("load balancer {} in resource group {}", balancer.name(), balancer.group())
}

fn correction_of_group(balancer: &ResourceId) -> String {
    format!("the cloud config that has resource group {}", balancer.group())
}

impl Azure {
    /// Only for the load balancers' ids. Where the config lists them, a layout refuses a cluster name that is not in
    /// the list, and a wrong name is just what this search must be able to show.
    fn configured_layout(&self, cluster: &str) -> Result<Layout, Failure> {
        let listed = self.settings.balancing.configurations.first().map(|pair| pair.name.as_str());
        Layout::new(self.settings.clone(), listed.unwrap_or(cluster), Retired::default())
    }

    /// The load balancers of the configured group. Those of `expected` that its list lacks are read by name.
    async fn balancers_with(&self, expected: Vec<ResourceId>) -> Result<Vec<Balancer>, Failure> {
        let collection = self.settings.balancers();
        let listed = self.sightings.listings.list(&self.arm, &collection, ready(expected)).await;
        Ok(listed.map_err(|error| failure(&error))?.0)
    }

    /// For Services that no list shows, though the security group has rules for them. Either all that they had
    /// was deleted by hand, or the lists lag. With a wrong cluster name there is then no name to ask for, and every
    /// Service would get a new address.
    async fn unexplained_rules(
        &self,
        cluster: &str,
        objects: &ClusterObjects,
        listed: &[PublicAddress],
        balancers: &[Balancer],
    ) -> Result<Option<Evidence>, Failure> {
        let mut destinations = public_addresses(&objects.services);
        // Any load balancer at all may be that of another cluster, whose rules these are.
        let lists_nothing = listed.is_empty() && balancers.is_empty();
        let mut listed = listed.iter().filter_map(PublicAddress::address);
        let is_explained = listed.any(|address| destinations.contains(address.to_string().as_str()));
        if is_explained || lock(&self.sightings.proven_name).as_deref() == Some(cluster) {
            return Ok(None);
        }
        // Without floating IP, the rules are for nodes.
        destinations.extend(objects.nodes.iter().flat_map(|node| &node.internal_ips).map(String::as_str));
        let id = &self.settings.security_group;
        // It is the last place that can show a published Service, so a failure to read it clears nothing.
        let is_any_published = objects.services.iter().any(|service| !service.addresses.is_empty());
        let group: Option<SecurityGroup> = if is_any_published {
            self.arm.get(id).await.map_err(|error| failure(&error))?
        } else {
            self.get_if_allowed(id).await?
        };
        let Some(group) = group else { return Ok(None) };
        let has_their_rules = has_rules_for(&group, &destinations);
        let holds_cluster = has_their_rules && is_any_published;
        // A Service that has changed its type no longer shows its address, so any rule may be for it.
        // But its author could have done that to a Service that never had anything.
        let has_any_rules = group.rules.iter().any(|rule| rule.name.starts_with(SECURITY_RULE_PREFIX));
        let may_have_rules = has_their_rules || lists_nothing && has_any_rules;
        let is_in_doubt = |service: &&ServiceReference| {
            if holds_cluster { was_served(service) } else { may_have_rules && service.has_changed_type }
        };
        let services = Vec::from_iter(objects.services.iter().filter(is_in_doubt).map(full_name));
        Ok((!services.is_empty()).then(|| Evidence {
            resource: format!(
                "security group {}, and ARM lists no load balancer or public IP of theirs",
                id.name()
            ),
            correction:
                "the --cluster-name that set them up; if it is right and they were deleted, accept this"
                    .into(),
            services,
            only_delays_deletion: !holds_cluster,
            ..Evidence::default()
        }))
    }

    /// Each Service reports by itself what cannot be read for good.
    async fn get_if_allowed<T: FromArm>(&self, id: &ResourceId) -> Result<Option<T>, Failure> {
        match self.arm.get(id).await {
            Err(error) if matches!(error.class, ErrorClass::Transient | ErrorClass::Throttled) => {
                Err(failure(&error))
            }
            read => Ok(read.ok().flatten()),
        }
    }

    /// Public IPs and subnets name the frontends that use them, even those of a group that the role cannot read.
    async fn address_holders(&self, addresses: &[PublicAddress]) -> Result<Vec<ResourceId>, Failure> {
        // A network that does not exist has no frontends, and public Services are served without one.
        let mut subnets: Vec<Subnet> = match list_if_allowed(&self.arm, &self.settings.vnet.join("subnets"))
            .await
        {
            Err(failure) if matches!(failure.code(), Code::NotFound | Code::FailedPrecondition) => Vec::new(),
            listed => listed?,
        };
        if let Some(name) = self.settings.network.subnet.as_deref().filter(|_| subnets.is_empty()) {
            subnets.extend(self.get_if_allowed(&self.settings.vnet.child("subnets", name)).await?);
        }
        let public = addresses.iter().filter_map(PublicAddress::holder);
        Ok(public.chain(subnets.iter().flat_map(Subnet::holders)).cloned().collect())
    }

    async fn balancers_of_other_groups(&self) -> Result<Vec<Balancer>, Failure> {
        let network = &self.settings.network;
        let all = ResourceId::network_in_any_group(&network.subscription, "loadBalancers");
        let mut listed: Vec<Balancer> = list_if_allowed(&self.arm, &all).await?;
        // A role that does not allow that still covers the cluster's own group.
        let at_home = ResourceId::network(&network.subscription, &network.resource_group, "loadBalancers");
        if listed.is_empty() && at_home != self.settings.balancers() {
            listed = list_if_allowed(&self.arm, &at_home).await?;
        }
        listed.retain(|balancer| !balancer.shell.id.is_within(&self.settings.balancers()));
        Ok(listed)
    }

    /// The group that has the Services' rules, if the configured one has none. Rules in the wrong group
    /// would neither open a new Service nor narrow an old one.
    async fn other_security_group(
        &self,
        services: &[ServiceReference],
    ) -> Result<Option<ResourceId>, Failure> {
        let public = public_addresses(services);
        if public.is_empty() {
            return Ok(None);
        }
        let has_rules = |group: &SecurityGroup| has_rules_for(group, &public);
        let configured = &self.settings.security_group;
        let groups: Vec<SecurityGroup> = list_if_allowed(&self.arm, &configured.top_collection()).await?;
        // A group that does not exist takes no rule, and each Service says so itself.
        if groups.iter().all(|group| group.shell.id != *configured) {
            return Ok(None);
        }
        let with_rules = Vec::from_iter(groups.into_iter().filter(has_rules).map(|group| group.shell.id));
        Ok(if with_rules.contains(configured) { None } else { with_rules.into_iter().next() })
    }

    /// A plain machine's interface does not tell its machine without a read, so that needs `is_in_doubt`.
    async fn machines_in(&self, pools: Vec<&Pool>, is_in_doubt: bool) -> Result<Vec<NodeReference>, Failure> {
        let by_id = |id: &ResourceId| {
            let machine = MachineId::of(id)?;
            // A Node that has no provider ID yet is known by its name, which only a plain machine's id has.
            let name = if matches!(machine, MachineId::Single(_)) { id.name() } else { "" };
            Some(NodeReference {
                name: name.into(),
                provider_id: machine.provider_id(),
                ..Default::default()
            })
        };
        let mut machines = Vec::new();
        let mut interfaces = BTreeSet::new();
        for pool in pools {
            for member in &pool.members {
                let Some(address) = member.address() else { continue };
                let internal_ips = vec![address.to_string()];
                machines.push(NodeReference {
                    name: member.name.clone(),
                    internal_ips,
                    ..Default::default()
                });
            }
            for configuration in &pool.interfaces {
                match by_id(&configuration.id.head(SET_INSTANCE)) {
                    Some(instance) => machines.push(instance),
                    None if is_in_doubt => drop(interfaces.insert(configuration.id.top_resource())),
                    None => {}
                }
            }
        }
        for collection in BTreeSet::from_iter(interfaces.iter().map(ResourceId::top_collection)) {
            let listed: Vec<Interface> = self.arm.list(&collection).await.map_err(|error| failure(&error))?;
            let in_pools = listed.iter().filter(|interface| interfaces.contains(&interface.id));
            machines.extend(in_pools.filter_map(|interface| by_id(interface.machine()?)));
        }
        Ok(machines)
    }
}

impl Search<'_> {
    /// Those of this cluster, and the number of others.
    fn services_on(&self, balancer: &Balancer) -> (Vec<String>, u32) {
        let prefixes = choice::served_by(balancer);
        let ours = prefixes.iter().filter_map(|prefix| self.services.get(prefix));
        let ours = BTreeSet::from_iter(ours.map(|service| full_name(service)));
        let others = prefixes.len().saturating_sub(ours.len());
        (Vec::from_iter(ours), others as u32)
    }

    fn misses_all_services(&self, balancers: &[Balancer]) -> bool {
        let mut found = balancers.iter().flat_map(choice::served_by);
        self.services.values().any(|service| was_served(service))
            && !found.any(|prefix| self.services.contains_key(&prefix))
    }

    /// The Service that a frontend of a load balancer is named after.
    fn service_of(&self, frontend: &ResourceId) -> Option<&ServiceReference> {
        let prefix = Prefix::of_name(frontend.name()).filter(|_| frontend.is_of_kind("loadBalancers"))?;
        self.services.get(&prefix).copied()
    }

    fn is_our_pool(&self, name: &str) -> bool {
        is_pool_of(name, self.cluster)
    }

    fn node_pools<'b>(&self, balancer: &'b Balancer) -> Vec<&'b Pool> {
        balancer.pools.iter().filter(|pool| self.is_our_pool(&pool.name)).map(|pool| &pool.view).collect()
    }

    fn has_only_pool_of(&self, balancer: &Balancer, cluster: &str) -> bool {
        self.node_pools(balancer).is_empty()
            && balancer.pools.iter().any(|pool| is_pool_of(&pool.name, cluster))
    }

    /// The name under which this cluster's Services were set up here, if it is not the present one.
    fn other_cluster_name<'b>(&self, balancer: &'b Balancer) -> Option<&'b str> {
        // A rule that was pointed at another pool by hand is drift, and leaves our own pool in place.
        if !self.node_pools(balancer).is_empty() {
            return None;
        }
        balancer.rules.iter().find_map(|rule| {
            let service = self.services.get(&Prefix::of_name(&rule.name)?)?;
            let pool = rule.view.pool()?;
            let is_local = is_pool_of(pool, &names::local_pool(&full_name(service), Family::V4));
            (!is_local).then(|| without_suffix(pool, IPV6_SUFFIX))
        })
    }

    /// For the load balancers of other groups that are known only by the ids of their frontends.
    fn unlisted(&self, holders: &[ResourceId]) -> Vec<Evidence> {
        let mut by_balancer = BTreeMap::<ResourceId, BTreeSet<String>>::new();
        for frontend in holders.iter().filter(|holder| !holder.is_within(&self.settings.balancers())) {
            if let Some(service) = self.service_of(frontend) {
                by_balancer.entry(frontend.top_resource()).or_default().insert(full_name(service));
            }
        }
        let as_evidence = |(id, services): (ResourceId, BTreeSet<String>)| Evidence {
            resource: describe(&id),
            correction: correction_of_group(&id),
            services: Vec::from_iter(services),
            ..Evidence::default()
        };
        by_balancer.into_iter().map(as_evidence).collect()
    }

    /// For a load balancer that the settings do not lead to.
    fn elsewhere(&self, balancer: &Balancer) -> Option<Evidence> {
        let (services, other_services) = self.services_on(balancer);
        if services.is_empty() {
            return None;
        }
        let id = &balancer.shell.id;
        let network = &self.settings.network;
        let name = without_suffix(id.name(), INTERNAL_SUFFIX);
        let other_name = self.other_cluster_name(balancer);
        let mut corrections = Vec::from_iter(other_name.map(|name| format!("--cluster-name {name}")));
        if !id.is_within(&self.settings.balancers()) {
            corrections.push(correction_of_group(id));
        } else if self.settings.has_several_pairs() {
            // Removing an entry is the way to retire a load balancer, and its Services then move.
        } else if !name
            .eq_ignore_ascii_case(network.balancer_name.as_deref().or(other_name).unwrap_or(self.cluster))
        {
            corrections.push(format!("loadBalancerName {name} in the cloud config"));
        }
        let correction = corrections.join(" and ");
        Some(Evidence { resource: describe(id), correction, services, other_services, ..Evidence::default() })
    }
}
