//! Reading a volume, and waiting until Cinder has finished with it.

use std::{collections::BTreeMap, time::Duration};

use cloudgate_common::openstack::failure;
use cloudgate_openstack::{ApiError, At, Service};
use cloudgate_proto::common::v1::{Action, Change};
use cloudgate_runtime::{CancellationToken, Failure};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tonic::Code;

use super::Cinder;
use crate::Run;

const LONGEST_WAIT: Duration = Duration::from_secs(10 * 60);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A volume as Cinder has it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Disk {
    pub id: String,
    pub name: Option<String>,
    pub status: String,
    pub size: u32,
    pub availability_zone: Option<String>,
    pub multiattach: bool,
    attachments: Vec<Link>,
    metadata: Option<BTreeMap<String, Value>>,
}

#[derive(Deserialize)]
struct Link {
    server_id: Option<String>,
    device: Option<String>,
}

impl Disk {
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.as_ref()?.get(key)?.as_str()
    }

    pub fn servers(&self) -> impl Iterator<Item = &str> {
        self.attachments.iter().filter_map(|link| link.server_id.as_deref())
    }

    /// `None` unless it is attached to this server.
    pub fn device_on(&self, server: &str) -> Option<String> {
        let link = self.attachments.iter().find(|link| link.server_id.as_deref() == Some(server))?;
        Some(link.device.clone().unwrap_or_default())
    }

    fn is_busy(&self) -> bool {
        matches!(
            &*self.status,
            "creating" | "downloading" | "reserved" | "attaching" | "detaching" | "extending" | "deleting"
        )
    }

    pub fn sound(self) -> Result<Self, Failure> {
        if self.status.starts_with("error") {
            let message = format!(
                "volume {} has the status {}; `openstack volume message list` may say why",
                self.id, self.status
            );
            return Err(Failure::precondition("VolumeFailed", message));
        }
        Ok(self)
    }

    /// For a write that OpenStack accepted and then did not carry out.
    pub fn undone(&self, what: &str) -> Failure {
        let message = format!(
            "volume {} was not {what}, though OpenStack accepted the request; its status is {}",
            self.id, self.status
        );
        Failure::new(Code::Unavailable, "CloudOperationFailed", message)
    }
}

pub fn at(id: &str) -> At {
    Service::BlockStorage.at(["volumes", id])
}

pub async fn sent<T>(call: impl Future<Output = Result<T, ApiError>>) -> Result<T, Failure> {
    call.await.map_err(|error| failure(&error))
}

/// Whether to make a write. A preview notes it instead.
pub fn goes_ahead(
    run: &Run,
    action: Action,
    volume: &str,
    details: impl IntoIterator<Item = String>,
) -> Result<bool, Failure> {
    let resource = format!("volumes/{volume}");
    let details = details.into_iter().collect();
    let is_live =
        run.goes_ahead(Change { action: action.into(), resource, details, ..Default::default() })?;
    if is_live {
        tracing::info!(volume, ?action, "writing");
    }
    Ok(is_live)
}

impl Cinder {
    pub(super) async fn read(&self, id: &str) -> Result<Option<Disk>, Failure> {
        sent(self.cloud.get(&at(id), "volume")).await
    }

    /// Waits for whatever is being done to the volume, as long as the caller does. A preview waits for nothing.
    pub(super) async fn at_rest(&self, id: &str, run: &Run) -> Result<Option<Disk>, Failure> {
        let Run::Live(cancel) = run else {
            return match self.read(id).await? {
                Some(disk) if disk.is_busy() => {
                    let message = format!("volume {id} is {}; plan again once that has ended", disk.status);
                    Err(Failure::new(Code::Aborted, "CloudConflict", message))
                }
                read => Ok(read),
            };
        };
        self.wait(id, cancel, |_| false).await
    }

    /// A write that has started is followed to its end, even if its caller has left.
    pub(super) async fn after_write(&self, id: &str) -> Result<Option<Disk>, Failure> {
        self.wait(id, &CancellationToken::new(), |_| false).await
    }

    /// Waits until the volume is at rest and `is_pending` no longer holds.
    pub(super) async fn wait(
        &self,
        id: &str,
        cancel: &CancellationToken,
        is_pending: impl Fn(&Disk) -> bool,
    ) -> Result<Option<Disk>, Failure> {
        let began = Instant::now();
        let mut pause = FIRST_PAUSE;
        loop {
            match self.read(id).await? {
                Some(disk) if disk.is_busy() || is_pending(&disk) => {
                    if began.elapsed() > LONGEST_WAIT {
                        let message = format!(
                            "volume {id} is still {} after {} minutes",
                            disk.status,
                            LONGEST_WAIT.as_secs() / 60
                        );
                        return Err(Failure::new(Code::DeadlineExceeded, "CloudTimedOut", message));
                    }
                }
                read => return Ok(read),
            }
            cancel.run_until_cancelled(sleep(pause)).await.ok_or_else(Failure::cancelled)?;
            pause = pause.mul_f64(1.5).min(LONGEST_PAUSE);
        }
    }
}
