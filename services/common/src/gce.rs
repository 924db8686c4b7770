//! What to make of Compute Engine's errors, and finding the instances of nodes.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use cloudgate_gce::{ApiError, Collection, Compute, Config, Instance, Link, Query, is_name};
use cloudgate_runtime::{Failure, lock};
use futures::future::join_all;
use tonic::Code;

use crate::{
    listing::{Freshness, SharedList},
    outages::Outages,
};

const AMBIGUOUS: &str = "MachineAmbiguous";

pub fn failure(error: ApiError) -> Failure {
    crate::class::failure(error.class, error.to_string())
        .from_cloud(&error.code, &error.operation)
        .retry_after(error.retry_after.unwrap_or_default())
}

pub fn no_instance(name: &str) -> Failure {
    Failure::new(Code::NotFound, "MachineNotFound", format!("Compute Engine has no instance {name:.300}"))
}

/// Whether the failure says something about one node, and nothing about the cloud.
pub fn is_the_nodes_own(failure: &Failure) -> bool {
    failure.code() == Code::InvalidArgument || failure.detail().reason == AMBIGUOUS
}

pub type Found = (Link, Instance);

/// `answers` say whether each of the `places` has the instance. It is absent only if all have answered.
fn only_one(
    places: &[Link],
    answers: Vec<Result<Option<Instance>, Failure>>,
) -> Result<Option<Found>, Failure> {
    let mut found = Vec::new();
    let mut unanswered = None;
    for (link, answer) in places.iter().zip(answers) {
        match answer {
            Ok(instance) => found.extend(instance.map(|instance| (link.clone(), instance))),
            Err(failure) => unanswered = Some(failure),
        }
    }
    match (&found[..], unanswered) {
        ([(one, _), (other, _), ..], _) => {
            let message = format!("both {one} and {other} have the node's name; set its providerID");
            Err(Failure::precondition(AMBIGUOUS, message))
        }
        ([], Some(failure)) => Err(failure),
        _ => Ok(found.pop()),
    }
}

/// The network that the nodes are in, where the cloud config names one of another project.
pub struct OtherNetwork {
    pub network: Link,
    pub nodes: Vec<String>,
}

impl OtherNetwork {
    pub fn correction(&self) -> String {
        format!("network-project-id = {} in the cloud config", self.network.project())
    }
}

/// A zone's instances, and whether only those with the config's prefix.
type Listed = (Collection, bool);

/// Answers from lists of whole zones, which all callers share.
pub struct Inventory {
    compute: Compute,
    multizone: bool,
    prefix: String,
    multi_project: bool,
    zones: SharedList<String>,
    pub outages: Outages,
    lists: Mutex<HashMap<Listed, Arc<SharedList<Instance>>>>,
}

impl Inventory {
    /// With `multi_project`, a provider ID may name any project.
    pub fn new(config: &Config, compute: Compute, multi_project: bool) -> Self {
        let multizone = config.multizone;
        let prefix = config.instance_prefix.clone();
        Self {
            compute,
            multizone,
            prefix,
            multi_project,
            zones: Default::default(),
            outages: Outages::default(),
            lists: Default::default(),
        }
    }

    /// All of the region.
    pub async fn zones(&self) -> Result<Arc<[String]>, Failure> {
        self.zones.get(Freshness::recent(), async { self.compute.zones().await.map_err(failure) }).await
    }

    /// One of another project is refused, where stock would look in its own and find the machine gone.
    pub fn link_of(&self, provider_id: &str) -> Result<Link, Failure> {
        let invalid =
            |problem| Failure::invalid("node.provider_id", format!("{provider_id:.200?} {problem}"));
        let location = self.compute.location();
        match Link::of_provider_id(provider_id).map(|link| location.with_id(link)) {
            None => Err(invalid("is not of the form gce://PROJECT/ZONE/INSTANCE")),
            Some(link) if link.project() != location.project && !self.multi_project => {
                Err(invalid("is not in the project of the cloud config, and --enable-multi-project is off"))
            }
            Some(link) => Ok(link),
        }
    }

    /// By its provider ID, or else by its name. `None` comes from the cloud's own word about each name.
    pub async fn find(
        &self,
        node: &str,
        provider_id: &str,
        freshness: Freshness,
    ) -> Result<Option<Found>, Failure> {
        let location = self.compute.location();
        let name = Instance::name_of(node);
        let places = match provider_id {
            "" if !is_name(name) => return Ok(None),
            "" if self.multizone => {
                self.zones().await?.iter().map(|zone| location.zonal(zone, "instances").at(name)).collect()
            }
            "" => vec![location.zonal(&location.zone, "instances").at(name)],
            id => vec![self.link_of(id)?],
        };
        let first = match &places[..] {
            [only] => only_one(&places, vec![Ok(self.listed(only, freshness).await?)]),
            // A zone that is down must not hide an instance of another, so it is not waited for at first.
            several => {
                let attempt = async |link: &Link| {
                    self.outages.attempt(link.zone().unwrap_or_default(), self.listed(link, freshness)).await
                };
                only_one(several, join_all(Vec::from_iter(several.iter().map(attempt))).await)
            }
        };
        if let Ok(Some(found)) = first {
            return Ok(Some(found));
        }
        // A fresh list serves all new nodes at once, but one that lags would take live nodes out of their pools.
        let fresh = Vec::from_iter(places.iter().map(|link| self.listed(link, freshness.strict())));
        if let Some(found) = only_one(&places, join_all(fresh).await)? {
            return Ok(Some(found));
        }
        let by_name =
            async |link: &Link| Box::pin(self.compute.get(link, Instance::FIELDS)).await.map_err(failure);
        only_one(&places, join_all(Vec::from_iter(places.iter().map(by_name))).await)
    }

    /// `None` as soon as one node is in a network of the configured project, and if no node is found.
    pub async fn other_network(
        &self,
        nodes: &[&str],
        freshness: Freshness,
    ) -> Result<Option<OtherNetwork>, Failure> {
        let location = self.compute.location();
        let mut other = None;
        for node in nodes {
            let found = match self.find(node, "", freshness).await {
                Err(failure) if is_the_nodes_own(&failure) => None,
                found => found?,
            };
            let Some((_, instance)) = found else { continue };
            let networks = Vec::from_iter(
                instance.network_interfaces.iter().filter_map(|it| location.link(&it.network)),
            );
            if networks.iter().any(|network| network.project() == location.network.project()) {
                return Ok(None);
            }
            if let Some(network) = networks.into_iter().next() {
                other
                    .get_or_insert(OtherNetwork { network, nodes: Vec::new() })
                    .nodes
                    .push((*node).to_owned());
            }
        }
        Ok(other)
    }

    pub async fn listed(&self, link: &Link, freshness: Freshness) -> Result<Option<Instance>, Failure> {
        // A prefix of a valid name has nothing in it that means anything in a filter.
        let has_prefix = !self.prefix.is_empty() && link.name().starts_with(&self.prefix);
        let list = {
            let mut lists = lock(&self.lists);
            lists.retain(|_, list| Arc::strong_count(list) > 1 || !list.is_spent());
            lists.entry((link.collection(), has_prefix)).or_default().clone()
        };
        let reading = async {
            let filter = if has_prefix { format!("name eq {}.*", self.prefix) } else { String::new() };
            let query = Query { filter: &filter, fields: Instance::FIELDS, page_size: None };
            let mut all: Vec<Instance> =
                self.compute.list(&link.collection(), query).await.map_err(failure)?;
            all.sort_by(|one, other| one.name.cmp(&other.name));
            Ok(all)
        };
        // Boxed, since thousands of callers wait at once and only one reads.
        let all = list.get(freshness, async { Box::pin(reading).await }).await?;
        Ok(all
            .binary_search_by(|one| one.name.as_str().cmp(link.name()))
            .ok()
            .and_then(|at| all.get(at))
            .cloned())
    }
}
