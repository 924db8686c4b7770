//! Reading the cloud with list calls that all who ask at once share, so that reads do not grow with the Services.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
    sync::{Arc, Mutex},
    time::Duration,
};

use cloudgate_common::{
    gce::failure,
    listing::{Freshness, SharedList},
};
use cloudgate_gce::{Collection, Compute, Config, Link, Query};
use cloudgate_runtime::{Failure, lock};
use futures::future::{join_all, try_join_all};
use ipnet::Ipv4Net;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::gce::{
    canonical,
    hosts::{Finder, Hosts},
    http,
    names::{Scheme, Shared, is_base_name},
    world::{World, items, member, text, texts},
};

/// Keeps a busy service near 25 list calls a second.
const PACE: Duration = Duration::from_millis(400);
/// A pool lists every node.
const POOLS_PER_PAGE: u16 = 50;

/// How much of the cloud a planner needs. What is not read looks absent.
#[derive(Clone, Copy, Default)]
pub struct ReadScope<'a> {
    /// For an HTTP(S) load balancer, what its backends' names begin with. Otherwise network load balancers are read.
    pub http: Option<&'a str>,
    /// The name of the cluster's instance groups, to read them and what uses them.
    pub groups: Option<&'a str>,
    /// Whether to read the groups' members, and the default subnetwork.
    pub members: bool,
    /// To find the pools that have this cluster's id and are another's.
    pub cluster: Option<&'a Shared>,
    /// Read by name if the first lists lack them.
    pub expected: &'a [Link],
    /// Likewise, but only if those lists lack one of `expected`.
    pub possible: &'a [Link],
    /// A URL map and what it is to be, to read the health of the backend services that this changes.
    pub url_map: Option<(&'a Link, &'a Value)>,
}

struct Lists<K, T>(Mutex<HashMap<K, Arc<SharedList<T>>>>);

impl<K: Clone + Eq + Hash, T> Lists<K, T> {
    fn of(&self, key: &K) -> Arc<SharedList<T>> {
        let mut lists = lock(&self.0);
        if !lists.contains_key(key) {
            lists.retain(|_, list| Arc::strong_count(list) > 1 || !list.is_spent());
        }
        lists.entry(key.clone()).or_insert_with(|| SharedList::paced(PACE).into()).clone()
    }
}

pub struct Reader {
    compute: Compute,
    pub finder: Finder,
    external_group_prefix: Option<String>,
    leaves_firewalls: bool,
    lists: Lists<Collection, Value>,
    /// What is known to exist, or was written. A list that lacks one of these does not show that it is gone.
    /// Each name has the number of times that it was remembered.
    known: Mutex<HashMap<Collection, BTreeMap<String, u64>>>,
    members: Lists<Link, String>,
    default_subnet: OnceCell<Option<Link>>,
}

impl Reader {
    pub fn new(config: &Config, compute: Compute, finder: Finder) -> Self {
        Self {
            compute,
            finder,
            external_group_prefix: config.external_group_prefix.clone(),
            leaves_firewalls: config.leaves_firewalls,
            lists: Lists(Mutex::default()),
            known: Mutex::default(),
            members: Lists(Mutex::default()),
            default_subnet: OnceCell::new(),
        }
    }

    pub async fn get(&self, link: &Link) -> Result<Option<Value>, Failure> {
        let mut found = self.compute.get(link, "").await.map_err(failure)?;
        found.iter_mut().for_each(|resource| canonical::rewrite("", resource, self.compute.location()));
        Ok(found)
    }

    pub fn remember(&self, link: &Link) {
        *lock(&self.known).entry(link.collection()).or_default().entry(link.name().into()).or_default() += 1;
    }

    pub fn forget(&self, link: &Link) {
        lock(&self.known).entry(link.collection()).or_default().remove(link.name());
    }

    /// Adds to `listed` what is known and still answers to its name.
    async fn complete(&self, collection: &Collection, listed: &mut Vec<Value>) -> Result<(), Failure> {
        let names = BTreeSet::from_iter(listed.iter().map(|resource| text(&resource["name"])));
        let lacking = {
            let mut known = lock(&self.known);
            let known = known.entry(collection.clone()).or_default();
            // Other people's resources are left out, since each would cost a call when it goes.
            for name in names
                .iter()
                .filter(|name| name.starts_with("k8s") || name.get(..32).is_some_and(is_base_name))
            {
                known.entry((*name).into()).or_default();
            }
            let lacking = known.iter().filter(|(name, _)| !names.contains(name.as_str()));
            Vec::from_iter(lacking.map(|(name, times)| (collection.at(name), *times)))
        };
        for (link, times) in lacking {
            if let Some(resource) = Box::pin(self.get(&link)).await? {
                listed.push(resource);
                continue;
            }
            // Unless it has been created during the call.
            let mut known = lock(&self.known);
            let known = known.entry(collection.clone()).or_default();
            if known.get(link.name()) == Some(&times) {
                known.remove(link.name());
            }
        }
        Ok(())
    }

    /// Reads by name those of `links` that `world` lacks, and adds the ones that exist.
    pub async fn search_for(&self, world: &mut World, links: &[Link]) -> Result<(), Failure> {
        let lacking = BTreeSet::from_iter(links.iter().filter(|link| {
            let collection = link.collection();
            world.lists.contains_key(&collection) && !self.is_left_alone(&collection) && !world.has(link)
        }));
        let found = try_join_all(Vec::from_iter(lacking.iter().map(|link| Box::pin(self.get(link))))).await?;
        for (link, resource) in lacking.into_iter().zip(found) {
            if let Some(resource) = resource {
                self.remember(link);
                world.add(link, resource);
            }
        }
        Ok(())
    }

    fn is_left_alone(&self, collection: &Collection) -> bool {
        self.leaves_firewalls && collection.kind() == "firewalls"
    }

    /// A list of its own with only these fields, since a whole target pool names every node.
    pub async fn list_fields(&self, collection: Collection, fields: &str) -> Result<Vec<Value>, Failure> {
        if self.is_left_alone(&collection) {
            return Ok(Vec::new());
        }
        let query = Query { fields, ..Query::default() };
        Box::pin(self.compute.list(&collection, query)).await.map_err(failure)
    }

    /// Empty if there is no such group.
    pub async fn members_if_present(&self, group: Link) -> Result<Arc<[String]>, Failure> {
        if Box::pin(self.get(&group)).await?.is_none() {
            return Ok(Arc::default());
        }
        Ok(self.members(group, Freshness::recent().strict()).await?.1)
    }

    async fn list(
        &self,
        collection: Collection,
        freshness: Freshness,
    ) -> Result<(Collection, Arc<[Value]>), Failure> {
        if self.is_left_alone(&collection) {
            return Ok((collection, Arc::default()));
        }
        // The prefix is part of a valid name, so nothing in it means anything in a filter.
        let groups = match &self.external_group_prefix {
            Some(prefix) => format!("name eq (k8s|{prefix}).*"),
            None => "name eq k8s.*".into(),
        };
        let query = match collection.kind() {
            "targetPools" => Query { page_size: Some(POOLS_PER_PAGE), ..Query::default() },
            "sslCertificates" => Query { fields: "name,description", ..Query::default() },
            "instanceGroups" | "networkEndpointGroups" => Query { filter: &groups, ..Query::default() },
            _ => Query::default(),
        };
        let reading = async {
            let mut all: Vec<Value> =
                Box::pin(self.compute.list(&collection, query)).await.map_err(failure)?;
            all.retain(Value::is_object);
            all.iter_mut().for_each(|resource| canonical::rewrite("", resource, self.compute.location()));
            self.complete(&collection, &mut all).await?;
            all.sort_by(|one, other| text(&one["name"]).cmp(text(&other["name"])));
            Ok(all)
        };
        let listed = self.lists.of(&collection).get(freshness, reading).await?;
        Ok((collection, listed))
    }

    async fn members(&self, group: Link, freshness: Freshness) -> Result<(Link, Arc<[String]>), Failure> {
        let (method, body) = match group.kind() {
            "instanceGroups" => ("listInstances", json!({"instanceState": "ALL"})),
            _ => ("listNetworkEndpoints", json!({"healthStatus": "SKIP"})),
        };
        let reading = async {
            let mut all = Box::pin(self.compute.members(&group, method, &body)).await.map_err(failure)?;
            all.iter_mut().for_each(|entry| canonical::rewrite("", entry, self.compute.location()));
            Ok(all.iter().map(member).collect())
        };
        let listed = self.members.of(&group).get(freshness, reading).await?;
        Ok((group, listed))
    }

    /// The config's, or else the one that a network in auto mode has made for the region.
    async fn find_default_subnet(&self) -> Result<Option<Link>, Failure> {
        let location = self.compute.location();
        if location.subnet.is_some()
            || self.get(&location.network).await?.is_none_or(|it| it["autoCreateSubnetworks"] != true)
        {
            return Ok(location.subnet.clone());
        }
        let is_automatic = |subnet: &&Value| {
            let range = text(&subnet["ipCidrRange"]).parse::<Ipv4Net>();
            subnet["network"] == location.network.as_str()
                && range.is_ok_and(|range| matches!(range.addr().octets(), [10, 128..=255, ..]))
        };
        // It has the network's name.
        self.remember(&location.subnets().at(location.network.name()));
        let (subnets, all) = self.list(location.subnets(), Freshness::recent()).await?;
        Ok(all.iter().find(is_automatic).map(|subnet| subnets.at(text(&subnet["name"]))))
    }

    /// Finds the pools with the cluster's health check that lead to machines, and to none of its nodes.
    pub async fn find_pools_of_others(&self, world: &mut World, hosts: &Hosts, shared: &Shared) {
        let location = self.compute.location();
        let check = shared.probe(location, Scheme::External).check;
        let is_doubtful = |(_, pool): &(Link, &Value)| {
            pool["healthChecks"][0] == check.as_str()
                && !texts(&pool["instances"]).any(|it| hosts.has(location, it))
        };
        let members =
            |pool: &Value| Vec::from_iter(texts(&pool["instances"]).filter_map(|it| location.link(it)));
        let doubtful = world.all("targetPools").filter(is_doubtful).map(|(link, pool)| (link, members(pool)));
        for (pool, members) in Vec::from_iter(doubtful) {
            match self.any_exists(members).await {
                Ok(true) => drop(world.pools_of_others.insert(pool)),
                Ok(false) => {}
                Err(failure) => drop(world.undecided_pools.insert(pool, failure)),
            }
        }
    }

    /// A machine of another project cannot be looked up, and counts as existing.
    async fn any_exists(&self, machines: Vec<Link>) -> Result<bool, Failure> {
        let inventory = &self.finder.inventory;
        let mut answer = Ok(false);
        for machine in machines {
            if machine.project() != self.compute.location().project {
                return Ok(true);
            }
            let lookup = inventory.listed(&machine, Freshness::recent());
            match inventory.outages.attempt(machine.zone().unwrap_or_default(), lookup).await {
                Ok(Some(_)) => return Ok(true),
                Ok(None) => {}
                Err(failure) => answer = Err(failure),
            }
        }
        answer
    }

    async fn healthy(&self, world: &World, map: &Link, wanted: &Value) -> Result<BTreeSet<String>, Failure> {
        let mut healthy = BTreeSet::new();
        for service in http::contested(world.get(map).unwrap_or(&Value::Null), wanted) {
            let Some(link) = self.compute.location().link(service) else { continue };
            for entry in items(&world.get(&link).unwrap_or(&Value::Null)["backends"]) {
                if Box::pin(self.compute.has_healthy_member(&link, text(&entry["group"])))
                    .await
                    .map_err(failure)?
                {
                    healthy.insert(service.to_owned());
                    break;
                }
            }
        }
        Ok(healthy)
    }

    /// The groups of one zone, and their members.
    async fn zone(
        &self,
        zone: &str,
        read_scope: ReadScope<'_>,
        freshness: Freshness,
    ) -> Result<World, Failure> {
        let kinds = [
            read_scope.groups.and(Some("instanceGroups")),
            read_scope.http.and(Some("networkEndpointGroups")),
        ];
        let lists = kinds
            .into_iter()
            .flatten()
            .map(|kind| self.list(self.compute.location().zonal(zone, kind), freshness));
        let mut world = World::default();
        world.lists.extend(try_join_all(Vec::from_iter(lists)).await?);
        if read_scope.members {
            let has_prefix =
                |link: &Link, prefix: Option<&str>| prefix.is_some_and(|it| link.name().starts_with(it));
            let groups = world.all("instanceGroups").map(|(link, _)| link).filter(|link| {
                Some(link.name()) == read_scope.groups
                    || has_prefix(link, self.external_group_prefix.as_deref())
            });
            let endpoints = world.all("networkEndpointGroups").map(|(link, _)| link);
            let endpoints = endpoints.filter(|link| has_prefix(link, read_scope.http));
            let reads = Vec::from_iter(groups.chain(endpoints).map(|group| self.members(group, freshness)));
            world.members.extend(try_join_all(reads).await?);
        }
        Ok(world)
    }

    /// Every part of it is read after `freshness` was asked for. Only `needed_zones` are waited for.
    pub async fn world(
        &self,
        read_scope: ReadScope<'_>,
        needed_zones: &BTreeSet<String>,
        freshness: Freshness,
    ) -> Result<World, Failure> {
        let location = self.compute.location();
        let (global, regional): (&[&str], &[&str]) = match read_scope.http {
            Some(_) => (
                &[
                    "forwardingRules",
                    "addresses",
                    "targetHttpProxies",
                    "targetHttpsProxies",
                    "sslCertificates",
                    "urlMaps",
                ],
                &[],
            ),
            None => {
                (&["httpHealthChecks"], &["forwardingRules", "addresses", "targetPools", "backendServices"])
            }
        };
        let mut collections = Vec::from_iter(regional.iter().map(|kind| location.regional(kind)));
        collections
            .extend(global.iter().chain(&["firewalls", "healthChecks"]).map(|kind| location.global(kind)));
        let mut zones = Arc::default();
        if read_scope.groups.is_some() || read_scope.http.is_some() {
            collections.push(location.global("backendServices"));
            zones = self.finder.inventory.zones().await?;
        }
        let read_zone = async |zone: &String| match needed_zones.contains(zone) {
            true => self.zone(zone, read_scope, freshness).await,
            false => {
                self.finder.inventory.outages.attempt(zone, self.zone(zone, read_scope, freshness)).await
            }
        };
        let (lists, zonal) = tokio::join!(
            try_join_all(Vec::from_iter(collections.into_iter().map(|it| self.list(it, freshness)))),
            join_all(Vec::from_iter(zones.iter().map(read_zone))),
        );
        let mut world = World::default();
        world.lists.extend(lists?);
        for (zone, part) in zones.iter().zip(zonal) {
            match part {
                Ok(part) => {
                    world.lists.extend(part.lists);
                    world.members.extend(part.members);
                }
                Err(failure) => drop(world.unread_zones.insert(zone.clone(), failure)),
            }
        }
        if read_scope.members {
            world
                .default_subnet
                .clone_from(self.default_subnet.get_or_try_init(|| self.find_default_subnet()).await?);
        }
        if let Some((map, wanted)) = read_scope.url_map {
            world.healthy = self.healthy(&world, map, wanted).await?;
        }
        Ok(world)
    }
}
