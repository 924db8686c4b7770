//! Telling a vCenter that is down from one that is slow, so that nobody waits out its time-outs.

use std::{pin::pin, sync::Arc, time::Duration};

use cloudgate_common::vsphere::failure;
use cloudgate_runtime::Failure;
use cloudgate_vsphere::VCenter;
use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};
use tonic::Code;

/// A wait this long makes a ping, and one ping follows another by this much.
const SUSPICIOUS: Duration = Duration::from_secs(2);
const SILENT: Duration = Duration::from_secs(3);
/// For one that answers pings and nothing else. A list goes on, and serves the next attempt.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub struct Pulse {
    vcenter: VCenter,
    /// Why it is taken to be down.
    outage: watch::Sender<Option<Failure>>,
    pinging: Arc<Mutex<()>>,
}

impl Pulse {
    pub fn new(vcenter: VCenter) -> Self {
        Self { vcenter, outage: watch::Sender::new(None), pinging: Arc::default() }
    }

    /// Waits for `read` as long as the vCenter answers pings. While it does not, fails at once.
    pub async fn unless_silent<T>(
        &self,
        read: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let mut read = pin!(timeout(LONGEST_WAIT, read));
        let mut outage = self.outage.subscribe();
        loop {
            if let Some(failure) = outage.borrow_and_update().clone() {
                return Err(failure);
            }
            tokio::select! {
                biased;
                result = &mut read => return result.unwrap_or_else(|_| Err(self.too_slow())),
                _ = outage.changed() => {}
                () = sleep(SUSPICIOUS) => self.ping_until_answered(),
            }
        }
    }

    fn too_slow(&self) -> Failure {
        let message =
            format!("vCenter {}: a read has taken {LONGEST_WAIT:?} so far", self.vcenter.server().name);
        Failure::new(Code::DeadlineExceeded, "CloudTimedOut", message)
    }

    fn ping_until_answered(&self) {
        let Ok(turn) = self.pinging.clone().try_lock_owned() else { return };
        let vcenter = self.vcenter.clone();
        let outage = self.outage.clone();
        let report = move |new: Option<Failure>| {
            outage.send_if_modified(|old| std::mem::replace(old, new) != *old);
        };
        tokio::spawn(async move {
            let _turn = turn;
            let mut is_down = true;
            while is_down {
                let mut ping = pin!(vcenter.ping());
                let answer = match timeout(SILENT, &mut ping).await {
                    Ok(answer) => answer,
                    // The ping goes on, or a slow name lookup would look like an outage for ever.
                    Err(_) => {
                        let message = format!("vCenter {}: it does not answer", vcenter.server().name);
                        report(Some(Failure::new(Code::Unavailable, "CloudUnavailable", message)));
                        ping.await
                    }
                };
                is_down = answer.is_err();
                report(answer.as_ref().err().map(failure));
                sleep(SUSPICIOUS).await;
            }
        });
    }
}
