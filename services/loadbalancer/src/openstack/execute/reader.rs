//! Answering queries. Those of a kind that arrive together share one list call.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
};

use cloudgate_common::openstack::failure;
use cloudgate_openstack::{ApiError, OpenStack, Service};
use cloudgate_runtime::{
    CancellationToken, Failure,
    batch::{Batcher, Committer, Ticket},
    lock,
};
use futures::future::{join_all, try_join_all};
use serde::Deserialize;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};
use tokio::sync::Semaphore;
use tracing::Instrument;

use super::known::Known;
use crate::openstack::{
    model::{Kind, Port},
    plan::world::{Answer, Halt, Planned, Query, World},
};

/// Up to this many are asked for one by one, since a whole list is slow in a large project.
const MAX_SINGLE: usize = 4;
/// So that a URL of IDs stays under 4 KiB.
const MAX_FILTERS: usize = 64;
const MAX_AT_ONCE: usize = 16;

type Answers = BTreeMap<String, Result<Answer, Failure>>;

pub struct Reader {
    rounds: Batcher<Rounds>,
    known: Arc<Mutex<Known>>,
}

impl Reader {
    pub fn new(cloud: OpenStack) -> Self {
        let known = Arc::<Mutex<Known>>::default();
        let slots = Arc::new(Semaphore::new(MAX_AT_ONCE));
        Self { rounds: Batcher::new(Rounds { cloud, slots, known: known.clone() }), known }
    }

    /// Writers must tell it what they make and delete.
    pub fn known(&self) -> MutexGuard<'_, Known> {
        lock(&self.known)
    }

    /// The answers are read after this call began.
    pub async fn ask(&self, queries: Vec<Query>) -> Result<World, Failure> {
        let mut lookups = BTreeMap::<_, Lookup>::new();
        for Query { kind, field, value } in queries {
            let lookup =
                lookups.entry((kind, field)).or_insert(Lookup { kind, field, values: BTreeSet::new() });
            lookup.values.insert(value);
        }
        let never = CancellationToken::new();
        let parts = join_all(lookups.into_values().map(|lookup| self.rounds.submit(lookup, &never))).await;
        Ok(World(parts.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect()))
    }

    /// Runs a planner, reading what it asks for until it has enough.
    pub async fn read_and_plan<T>(
        &self,
        world: &mut World,
        planner: impl Fn(&World) -> Planned<T>,
    ) -> Result<T, Failure> {
        loop {
            match planner(world) {
                Ok(planned) => return Ok(planned),
                Err(Halt::Fails(failure)) => return Err(failure),
                Err(Halt::Needs(queries)) => world.0.append(&mut self.ask(queries).await?.0),
            }
        }
    }
}

/// Queries that differ only in their value.
struct Lookup {
    kind: Kind,
    field: &'static str,
    values: BTreeSet<String>,
}

#[derive(Clone)]
struct Rounds {
    cloud: OpenStack,
    slots: Arc<Semaphore>,
    known: Arc<Mutex<Known>>,
}

impl Committer for Rounds {
    type Job = Lookup;
    type Output = Vec<(Query, Answer)>;

    const QUEUE: &'static str = "reads";

    /// Each kind is read in a task of its own, so that a slow service holds up only those who need it.
    async fn commit(&mut self, batch: Vec<Ticket<Lookup, Self::Output>>) {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for ticket in batch {
            groups.entry((ticket.job.kind, ticket.job.field)).or_default().push(ticket);
        }
        for ((kind, field), tickets) in groups {
            let rounds = self.clone();
            let values = tickets.iter().flat_map(|ticket| ticket.job.values.clone()).collect();
            let reading = async move {
                let answers = rounds.read(&Lookup { kind, field, values }).await;
                for ticket in tickets {
                    let own = ticket.job.values.iter().filter_map(|value| {
                        Some(
                            answers
                                .get(value)?
                                .clone()
                                .map(|answer| (Query::new(kind, field, value), answer)),
                        )
                    });
                    let own = own.collect();
                    ticket.answer(own);
                }
            };
            tokio::spawn(reading.in_current_span());
        }
    }

    fn crowd(&self) -> usize {
        usize::MAX
    }
}

impl Rounds {
    async fn read(&self, lookup: &Lookup) -> Answers {
        let Lookup { kind, field, values } = lookup;
        let mut answers = Answers::new();
        if values.len() > MAX_SINGLE && !matches!(kind, Kind::Member | Kind::Container | Kind::Secret) {
            answers = match self.list_many(lookup).await {
                Ok(all) => sort_out(all, field, values)
                    .into_iter()
                    .map(|(value, found)| (value, Ok(found)))
                    .collect(),
                Err(error) => values.iter().map(|value| (value.clone(), Err(failure(&error)))).collect(),
            };
            // Only the service's own word about one resource shows that it is absent.
            answers
                .retain(|_, answer| *field != "id" || !answer.as_ref().is_ok_and(|found| found.is_empty()));
        }
        let rest = values.iter().filter(|value| !answers.contains_key(*value)).map(async |value| {
            (value.clone(), self.single(*kind, field, value).await.map_err(|error| failure(&error)))
        });
        let rest = join_all(rest).await;
        answers.extend(rest);
        let completing = answers.into_iter().map(async |(value, answer)| {
            let whole = async { self.complete(Query::new(*kind, field, &value), answer?).await }.await;
            (value, whole)
        });
        join_all(completing).await.into_iter().collect()
    }

    /// A list may lag or come back empty, so what it should hold and does not is read by ID.
    async fn complete(&self, query: Query, listed: Answer) -> Result<Answer, Failure> {
        let kind = query.kind;
        let mut lacking = lock(&self.known).expected(&query);
        if !lacking.is_empty() {
            let present = BTreeSet::from_iter(listed.iter().filter_map(|item| id_of(item)));
            lacking.retain(|id| !present.contains(id.as_str()));
        }
        let reading = lacking.iter().map(async |id| {
            let item = self.by_id(kind, &query.value, id).await.map_err(|error| failure(&error))?;
            let matching = matching(kind, query.field, &query.value, Vec::from_iter(item));
            if matching.is_empty() {
                lock(&self.known).stop_expecting(&query, id);
            }
            Ok::<_, Failure>(matching)
        });
        let mut answer = listed;
        for unlisted in try_join_all(reading).await?.iter().filter(|found| !found.is_empty()) {
            Arc::make_mut(&mut answer).extend(unlisted.iter().cloned());
        }
        let mut known = lock(&self.known);
        answer.iter().for_each(|item| known.note(kind, item));
        if query.field == "id" && answer.is_empty() {
            known.forget(kind, &query.value);
        }
        Ok(answer)
    }

    async fn single(&self, kind: Kind, field: &str, value: &str) -> Result<Answer, ApiError> {
        let found = if field == "id" {
            Vec::from_iter(self.by_id(kind, "", value).await?)
        } else {
            self.list(kind, field, &[value]).await?
        };
        Ok(matching(kind, field, value, found))
    }

    /// `pool` counts for members alone.
    async fn by_id(&self, kind: Kind, pool: &str, id: &str) -> Result<Option<Box<RawValue>>, ApiError> {
        let _slot = self.slots.acquire().await;
        let key = if kind.service() == Service::KeyManager { "" } else { kind.key() };
        match self.cloud.get(&kind.at(pool, Some(id)), key).await {
            Err(error) if kind == Kind::Balancer && error.status == 403 => {
                self.in_other_project(id).await.map(Some).ok_or(error)
            }
            item => item,
        }
    }

    /// Octavia answers 403 for another project's load balancer. A login that may list its own, and does not
    /// find this one among them, has met that case and not a fault.
    async fn in_other_project(&self, id: &str) -> Option<Box<RawValue>> {
        let at = Kind::Balancer.at("", None).query("id", id);
        let listed: Vec<Value> = self.cloud.list(&at, "loadbalancers").await.ok()?;
        if listed.iter().any(|balancer| balancer["id"] == id) {
            return None;
        }
        to_raw_value(&json!({"id": id, "provisioning_status": "OTHER_PROJECT"})).ok()
    }

    /// Ports are named, since an administrator would otherwise get those of the whole cloud.
    async fn list_many(
        &self,
        Lookup { kind, field, values }: &Lookup,
    ) -> Result<Vec<Box<RawValue>>, ApiError> {
        if *kind != Kind::Port {
            return self.list(*kind, field, &[]).await;
        }
        let values = Vec::from_iter(values.iter().map(String::as_str));
        let mut all = Vec::new();
        for some in values.chunks(MAX_FILTERS) {
            all.extend(self.list(*kind, field, some).await?);
        }
        // A port can be in the groups of two calls.
        all.sort_by(|one, other| one.get().cmp(other.get()));
        all.dedup_by(|one, other| one.get() == other.get());
        Ok(all)
    }

    /// Those whose `field` holds any of `values`, or with none, all.
    async fn list(&self, kind: Kind, field: &str, values: &[&str]) -> Result<Vec<Box<RawValue>>, ApiError> {
        let at = match values {
            [pool] if kind == Kind::Member => kind.at(pool, None),
            _ => values.iter().fold(kind.at("", None), |at, value| at.query(field, *value)),
        };
        let slot = self.slots.acquire().await;
        let listed = self.cloud.list(&at, &format!("{}s", kind.key())).await;
        drop(slot);
        match listed {
            Ok(listed) if listed.is_empty() && kind == Kind::Balancer => self.unlisted_balancers().await,
            // Security groups are an extension, which a Neutron may lack.
            Err(error) if kind == Kind::Group && error.status == 404 && !error.code.is_empty() => {
                Ok(Vec::new())
            }
            listed => listed,
        }
    }

    /// If Octavia lists no load balancer at all, the ports of their VIPs show whether there really is none.
    async fn unlisted_balancers(&self) -> Result<Vec<Box<RawValue>>, ApiError> {
        if self.cloud.has_any(&Kind::Balancer.at("", None), "loadbalancers").await? {
            return Ok(Vec::new());
        }
        let at = Kind::Port.at("", None).query("device_owner", "Octavia");
        let ports: Vec<Port> = self.cloud.list(&at, "ports").await?;
        let ids = ports.iter().filter_map(|port| port.device_id.strip_prefix("lb-"));
        let found = try_join_all(Vec::from_iter(ids.map(|id| self.by_id(Kind::Balancer, "", id)))).await?;
        Ok(found.into_iter().flatten().collect())
    }
}

fn id_of(item: &RawValue) -> Option<&str> {
    #[derive(Deserialize)]
    struct Identified<'a> {
        id: &'a str,
    }
    serde_json::from_str::<Identified<'_>>(item.get()).ok().map(|item| item.id)
}

/// Those of `items` that answer a query. A service may ignore a filter.
fn matching(kind: Kind, field: &str, value: &str, items: Vec<Box<RawValue>>) -> Answer {
    if kind == Kind::Member || kind.service() == Service::KeyManager {
        return items.into();
    }
    sort_out(items, field, &[value.into()].into()).into_values().next().unwrap_or_default()
}

/// The items whose `field` holds each of `values`. Old Octavias still list what they have deleted.
fn sort_out(items: Vec<Box<RawValue>>, field: &str, values: &BTreeSet<String>) -> BTreeMap<String, Answer> {
    let mut sorted = BTreeMap::from_iter(values.iter().map(|value| (value.clone(), Vec::new())));
    for raw in items {
        let item: Value = serde_json::from_str(raw.get()).unwrap_or_default();
        let held = &item[if field == "loadbalancer_id" { "loadbalancers" } else { field }];
        let held = held.as_array().map_or(std::slice::from_ref(held), Vec::as_slice);
        for one in held.iter().filter(|_| item["provisioning_status"] != "DELETED") {
            let key = match one["ip_address"].as_str() {
                Some(address) => format!("ip_address={address}"),
                None => one.as_str().or(one["id"].as_str()).map_or_else(|| one.to_string(), Into::into),
            };
            sorted.entry(key).and_modify(|found| found.push(raw.clone()));
        }
    }
    sorted.into_iter().map(|(value, found)| (value, found.into())).collect()
}
