//! Security groups on the nodes' ports. All Services share those, so one write carries all their changes.

use std::{collections::BTreeMap, sync::Arc};

use cloudgate_common::openstack::failure;
use cloudgate_openstack::OpenStack;
use cloudgate_runtime::{
    Failure,
    batch::{Committer, Ticket},
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::reader::Reader;
use crate::openstack::{
    model::{Kind, Port},
    plan::{
        step::Attachment,
        world::{Query, parse},
    },
};

const MAX_AT_ONCE: usize = 8;

pub struct Ports {
    pub cloud: OpenStack,
    pub reader: Arc<Reader>,
}

impl Committer for Ports {
    type Job = Attachment;
    type Output = ();

    const QUEUE: &'static str = "ports";

    async fn commit(&mut self, batch: Vec<Ticket<Attachment, ()>>) {
        let mut wishes = BTreeMap::<String, BTreeMap<String, bool>>::new();
        for Attachment { group, ports, is_wanted } in batch.iter().map(|ticket| &ticket.job) {
            for port in ports {
                wishes.entry(port.clone()).or_default().insert(group.clone(), *is_wanted);
            }
        }
        let failures = self.write(wishes).await;
        for ticket in batch {
            let own = failures.as_ref().map(|all| ticket.job.ports.iter().find_map(|port| all.get(port)));
            ticket.answer(own.unwrap_or_else(Some).cloned().map_or(Ok(()), Err));
        }
    }

    fn crowd(&self) -> usize {
        usize::MAX
    }
}

impl Ports {
    /// `wishes` says for each port which groups it should have or lack. Returns the ports that failed.
    async fn write(
        &self,
        wishes: BTreeMap<String, BTreeMap<String, bool>>,
    ) -> Result<BTreeMap<String, Failure>, Failure> {
        let world =
            self.reader.ask(wishes.keys().map(|id| Query::new(Kind::Port, "id", id)).collect()).await?;
        let ports =
            world.0.values().map(|answer| parse::<Port>(answer)).collect::<Result<Vec<_>, _>>()?.concat();
        let write = |port: Port| {
            let cloud = self.cloud.clone();
            let wishes = wishes.get(&port.id).cloned().unwrap_or_default();
            async move {
                let held = &port.security_groups;
                let kept = held.iter().filter(|group| wishes.get(*group) != Some(&false));
                let added = wishes.iter().filter(|(group, is_wanted)| **is_wanted && !held.contains(group));
                let body = json!({"port": {"security_groups": Vec::from_iter(kept.chain(added.map(|(group, _)| group)))}});
                let at = Kind::Port.at("", Some(&port.id)).if_revision(port.revision_number);
                cloud.put::<Value>(&at, &body, "").await.err().map(|error| (port.id, failure(&error)))
            }
        };
        let results: Vec<_> = stream::iter(ports).map(write).buffer_unordered(MAX_AT_ONCE).collect().await;
        Ok(results.into_iter().flatten().collect())
    }
}
