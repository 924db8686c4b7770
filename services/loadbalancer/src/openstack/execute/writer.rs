//! Making the writes of a plan, and waiting for Octavia after each.

use std::{collections::BTreeMap, time::Duration};

use cloudgate_common::{openstack::failure, withdraw::on_behalf_of};
use cloudgate_openstack::{ApiError, ErrorClass, Service};
use cloudgate_runtime::{CancellationToken, Failure};
use serde_json::{Value, json, value::RawValue};
use tokio::time::{Instant, sleep};
use tonic::Code;

use super::{Executor, rollback::Journal};
use crate::openstack::{
    model::{Balancer, Kind, Status},
    plan::{
        step::{JUST_MADE, Step, Write},
        world::World,
    },
};

const QUICK_POLL: Duration = Duration::from_millis(500);
const SLOW_POLL: Duration = Duration::from_secs(2);
const SLOW_AFTER: Duration = Duration::from_secs(15);

/// The fields that may hold [`JUST_MADE`].
const LINKS: [(&str, Kind); 3] =
    [("listener_id", Kind::Listener), ("pool_id", Kind::Pool), ("security_group_id", Kind::Group)];

/// The id of the last resource of each kind that a plan has made.
pub type Made = BTreeMap<Kind, String>;

impl Executor {
    /// Runs steps until one needs a new plan. Returns whether all have run.
    pub(super) async fn run(
        &self,
        steps: Vec<Step>,
        balancer: Option<&str>,
        journal: &mut Journal,
        cancel: &CancellationToken,
    ) -> Result<bool, Failure> {
        let never = CancellationToken::new();
        let mut made = Made::new();
        let mut steps = steps.into_iter().enumerate().peekable();
        while let Some((index, mut step)) = steps.next() {
            if cancel.is_cancelled() && !step.is_urgent {
                return Err(Failure::cancelled());
            }
            if index > 0 && step.needs_fresh_plan {
                return Ok(false);
            }
            let kind = step.kind;
            let is_deletion = matches!(step.write, Write::Delete { .. });
            tracing::info!(resource = step.change.resource, action = ?step.change.action(), "writing");
            journal.begin(&step);
            let undo = step.undo.take();
            let changes_address = step.change.changes_address;
            let caller = if step.is_urgent { &never } else { cancel };
            on_behalf_of(vec![caller.clone()], self.write(step, &mut made, cancel)).await?;
            match undo {
                Some(undo) => journal.record(*undo, balancer, made.get(&kind)),
                // The old settings were meant for the old address.
                None if changes_address => journal.forget(),
                None => {}
            }
            let new = made.get(&Kind::Balancer).map(String::as_str);
            if let Some(id) = new.or(balancer).filter(|_| kind.service() == Service::LoadBalancer) {
                let expected = (!(kind == Kind::Balancer && is_deletion)).then_some(Status::Active);
                let cancel =
                    if steps.peek().is_some_and(|(_, next)| next.is_urgent) { &never } else { cancel };
                if self.wait(id, self.max_wait, cancel).await? != expected || new.is_some() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    pub(super) async fn write(
        &self,
        step: Step,
        made: &mut Made,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let Step { kind, pool, write, .. } = step;
        let pool = made.get(&Kind::Pool).filter(|_| pool == JUST_MADE).cloned().unwrap_or(pool);
        let written = match write {
            Write::Create(bodies) => self.create(kind, &pool, bodies, made).await,
            Write::Update { id, fields, revision } => {
                let at = kind.at(&pool, Some(&id)).if_revision(revision);
                self.cloud.put::<Value>(&at, &json!({kind.key(): fields}), "").await.map(drop)
            }
            Write::Replace(members) => self
                .cloud
                .put::<Value>(&kind.at(&pool, None), &json!({"members": members}), "")
                .await
                .map(drop),
            Write::Delete { id, cascade } => {
                let at = kind.at(&pool, Some(&id));
                let deleted =
                    self.cloud.delete(&if cascade { at.query("cascade", "true") } else { at }).await;
                // Octavia has only begun to delete.
                if deleted.is_ok() && kind.service() == Service::Network {
                    self.reader.known().forget(kind, &id);
                }
                deleted
            }
            Write::Attach(attachment) => return self.ports.submit(attachment, cancel).await,
        };
        written.map_err(|error| failure(&error))
    }

    /// Goes on to the next body only after a definite refusal, since otherwise the resource may exist.
    async fn create(
        &self,
        kind: Kind,
        pool: &str,
        bodies: Vec<Value>,
        made: &mut Made,
    ) -> Result<(), ApiError> {
        let mut outcome = Ok(());
        for mut body in bodies {
            for (field, target) in LINKS {
                if body[field] == JUST_MADE {
                    body[field] = json!(made.get(&target));
                }
            }
            let body = json!({kind.key(): body});
            match self.cloud.post::<Box<RawValue>>(&kind.at(pool, None), &body, kind.key()).await {
                Ok(item) => {
                    self.reader.known().note(kind, &item);
                    let item: Value = serde_json::from_str(item.get()).unwrap_or_default();
                    made.insert(kind, item["id"].as_str().unwrap_or_default().into());
                    return Ok(());
                }
                Err(error) if matches!(error.class, ErrorClass::Quota | ErrorClass::Rejected) => {
                    outcome = Err(error)
                }
                Err(error) => return Err(error),
            }
        }
        outcome
    }

    /// Waits until Octavia has finished with a load balancer. `None` means that it is gone.
    ///
    /// Cancelling ends the wait: the write is on record, and the next request finds it pending.
    pub(super) async fn wait(
        &self,
        id: &str,
        max_wait: Duration,
        cancel: &CancellationToken,
    ) -> Result<Option<Status>, Failure> {
        let began = Instant::now();
        while began.elapsed() < max_wait {
            // All who wait wake together, and so share a list call.
            let period = if began.elapsed() < SLOW_AFTER { QUICK_POLL } else { SLOW_POLL };
            let past = Duration::from_nanos((self.started.elapsed().as_nanos() % period.as_nanos()) as u64);
            cancel.run_until_cancelled(sleep(period - past)).await.ok_or_else(Failure::cancelled)?;
            let balancer =
                self.reader.read_and_plan(&mut World::default(), |world| world.get::<Balancer>(id)).await?;
            match balancer.map(|balancer| balancer.provisioning_status) {
                Some(Status::Pending) => {}
                ended => return Ok(ended),
            }
        }
        let message = format!("load balancer {id} is still pending after {} s", max_wait.as_secs());
        Err(Failure::new(Code::DeadlineExceeded, "CloudTimedOut", message))
    }
}
