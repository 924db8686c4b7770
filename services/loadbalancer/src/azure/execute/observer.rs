//! Reading the cloud once for everyone who is waiting, so that reads do not grow with the Services.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use cloudgate_azure::{Arm, ArmError, network::SecurityGroup};
use cloudgate_runtime::{
    CancellationToken, Failure,
    batch::{Batcher, Committer, Ticket},
    lock,
};
use futures::future::join_all;
use tokio::{sync::OnceCell, time::Instant};

use super::failure;
use crate::azure::{
    layout::Settings,
    plan::{Needs, World},
};

/// Rounds start at least this far apart, which keeps a busy service near ARM's 25 reads a second.
const PACE: Duration = Duration::from_millis(160);

/// The newest world, and when its reads began.
type Latest = Arc<Mutex<Option<(Instant, Arc<World>)>>>;

pub struct Observer {
    rounds: Batcher<Reader>,
    latest: Latest,
}

impl Observer {
    pub fn new(arm: Arm, settings: Arc<Settings>) -> Self {
        let latest = Latest::default();
        Self {
            rounds: Batcher::new(Reader { arm, settings, zones: OnceCell::new(), latest: latest.clone() }),
            latest,
        }
    }

    /// A world that was read wholly after this call began.
    pub async fn fresh(&self, needs: &Needs) -> Result<Arc<World>, Failure> {
        self.rounds.submit(needs.clone(), &CancellationToken::new()).await
    }

    /// The newest view of the load balancers and the security group, read after `moment`.
    pub async fn since(&self, moment: Instant) -> Result<Arc<World>, Failure> {
        let latest = lock(&self.latest).clone().filter(|(began, _)| *began > moment);
        match latest {
            Some((_, world)) => Ok(world),
            None => self.fresh(&Needs::default()).await,
        }
    }
}

struct Reader {
    arm: Arm,
    settings: Arc<Settings>,
    zones: OnceCell<Vec<String>>,
    latest: Latest,
}

impl Committer for Reader {
    type Job = Needs;
    type Output = Arc<World>;

    async fn commit(&mut self, batch: Vec<Ticket<Needs, Arc<World>>>) {
        let (began, mut needs) = (Instant::now(), Needs::default());
        for ticket in &batch {
            needs.include(&ticket.job);
        }
        let world = Arc::new(self.read(needs).await);
        *lock(&self.latest) = Some((began, world.clone()));
        batch.into_iter().for_each(move |ticket| ticket.answer(Ok(world.clone())));
        tokio::time::sleep_until(began + PACE).await;
    }

    fn crowd(&self) -> usize {
        1
    }
}

impl Reader {
    async fn read(&self, needs: Needs) -> World {
        fn part<T>(read: Result<T, ArmError>) -> Result<T, Failure> {
            read.map_err(|error| failure(&error))
        }
        let (arm, network, balancers) = (&self.arm, &self.settings.network, self.settings.balancers());
        let (balancers, security, zones, addresses, subnets) = tokio::join!(
            arm.list(&balancers),
            arm.get::<SecurityGroup>(&self.settings.security_group),
            self.zones.get_or_try_init(|| arm.zones(&network.subscription, &network.location)),
            join_all(needs.addresses.iter().map(|collection| arm.list(collection))),
            join_all(needs.subnets.iter().map(|subnet| arm.get(subnet))),
        );
        World {
            balancers: part(balancers),
            security: part(security).and_then(|group| group.ok_or_else(|| self.no_security_group())),
            zones: part(zones.cloned()),
            addresses: needs.addresses.into_iter().zip(addresses.into_iter().map(part)).collect(),
            subnets: needs.subnets.into_iter().zip(subnets.into_iter().map(part)).collect(),
        }
    }

    fn no_security_group(&self) -> Failure {
        let id = &self.settings.security_group;
        let message = format!(
            "securityGroupName: resource group {} has no network security group {}",
            id.group(),
            id.name()
        );
        Failure::precondition("SecurityGroupNotFound", message).at("securityGroupName")
    }
}
