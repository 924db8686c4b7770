//! Reading the cloud once for everyone who is waiting, so that reads do not grow with the Services.

use std::{
    collections::BTreeSet,
    future::ready,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use cloudgate_azure::{
    Arm, ArmError, ErrorClass, ResourceId,
    network::{Balancer, PublicAddress, SecurityGroup, Subnet},
};
use cloudgate_runtime::{
    CancellationToken, Failure,
    batch::{Batcher, Committer, Ticket},
    lock,
};
use futures::future::{OptionFuture, join_all, join5};
use tokio::{
    sync::{OnceCell, oneshot},
    time::Instant,
};

use super::{balancers::BalancerReader, failure, listings::Listings, replaced::Replaced};
use crate::azure::{
    layout::{Layout, Settings},
    plan::{Needs, World, defect},
};

/// Rounds start this far apart for each read that one takes. Of ARM's 25 reads a second, that leaves five for
/// polls, for the identity check and for the other services.
const PACE: Duration = Duration::from_millis(50);
const ADDRESSES_PER_PAGE: usize = 100;
/// A cheaper round counts as this many, since more frequent ones would show nothing new.
const MIN_READS_PER_ROUND: usize = 4;

/// How long a round waits for what only some Services need, once it has what all of them need.
const STRAGGLERS: Duration = Duration::from_secs(10);

/// What one caller wants of a round.
#[derive(Default)]
struct Wish {
    needs: Needs,
    /// Read by name. Without any, the security group is not read either.
    balancers: BTreeSet<ResourceId>,
}

/// The newest world that has the load balancers.
struct Latest {
    began: Instant,
    balancers: BTreeSet<ResourceId>,
    world: Arc<World>,
}

pub struct Observer {
    rounds: Arc<Batcher<Reader>>,
    latest: Arc<Mutex<Option<Latest>>>,
    /// Writers must tell it what they write.
    pub listings: Arc<Listings>,
    pub replaced: Arc<Replaced>,
    balancers: BTreeSet<ResourceId>,
}

impl Observer {
    pub fn new(arm: Arm, settings: Arc<Settings>) -> Self {
        let latest = Arc::<Mutex<_>>::default();
        let listings = Arc::<Listings>::default();
        let reader = Reader {
            arm,
            settings,
            zones: OnceCell::new(),
            balancers: BalancerReader::default(),
            listings: listings.clone(),
            latest: latest.clone(),
            unlisted: AtomicUsize::new(0),
        };
        Self {
            rounds: Batcher::new(reader).into(),
            latest,
            listings,
            replaced: Arc::default(),
            balancers: BTreeSet::new(),
        }
    }

    /// What the last round read, however long ago.
    pub fn last_world(&self) -> Option<Arc<World>> {
        lock(&self.latest).as_ref().map(|latest| latest.world.clone())
    }

    /// One that shares its rounds with this, and reads the load balancers of `layout`.
    pub fn of_cluster(&self, layout: &Layout) -> Self {
        Self {
            rounds: self.rounds.clone(),
            latest: self.latest.clone(),
            listings: self.listings.clone(),
            replaced: self.replaced.clone(),
            balancers: layout
                .balancer_ids()
                .map(|balancer_id| layout.balancer(balancer_id).clone())
                .collect(),
        }
    }

    /// A world that was read after this call began.
    pub async fn fresh(&self, needs: &Needs) -> Result<Arc<World>, Failure> {
        let wish = Wish { needs: needs.clone(), balancers: self.balancers.clone() };
        self.rounds.submit(wish, &CancellationToken::new()).await
    }

    /// Like `fresh`, but the world may have nothing but the public IPs of one group.
    pub async fn addresses(&self, collection: &ResourceId) -> Result<Arc<World>, Failure> {
        let needs = Needs { addresses: [collection.clone()].into(), ..Needs::default() };
        self.rounds.submit(Wish { needs, ..Wish::default() }, &CancellationToken::new()).await
    }

    /// The newest view of the load balancers and the security group, read after `moment`.
    pub async fn since(&self, moment: Instant) -> Result<Arc<World>, Failure> {
        let serves =
            |latest: &&Latest| latest.began > moment && latest.balancers.is_superset(&self.balancers);
        let latest = lock(&self.latest).as_ref().filter(serves).map(|latest| latest.world.clone());
        match latest {
            Some(world) => Ok(world),
            None => self.fresh(&Needs::default()).await,
        }
    }
}

struct Reader {
    arm: Arm,
    settings: Arc<Settings>,
    zones: OnceCell<Vec<String>>,
    balancers: BalancerReader,
    listings: Arc<Listings>,
    latest: Arc<Mutex<Option<Latest>>>,
    /// How many public IPs this round has found only by name.
    unlisted: AtomicUsize,
}

impl Committer for Reader {
    type Job = Wish;
    type Output = Arc<World>;

    const QUEUE: &'static str = "reads";

    async fn commit(&mut self, batch: Vec<Ticket<Wish, Arc<World>>>) {
        let began = Instant::now();
        let Wish { mut needs, mut balancers } = Wish::default();
        for ticket in &batch {
            needs.include(&ticket.job.needs);
            balancers.extend(ticket.job.balancers.iter().cloned());
        }
        let world = Arc::new(self.read(needs, &balancers).await);
        let lists = world.addresses.values().flatten();
        let pages: usize = lists.map(|listed| 1 + listed.len() / ADDRESSES_PER_PAGE).sum();
        let others = world.subnets.len() + world.links.len();
        let security_group = usize::from(!balancers.is_empty());
        let unlisted = self.unlisted.swap(0, Ordering::Relaxed);
        let reads = self.balancers.take_read_count() + security_group + pages + others + unlisted;
        let reads = reads.max(MIN_READS_PER_ROUND);
        if !balancers.is_empty() {
            *lock(&self.latest) = Some(Latest { began, balancers, world: world.clone() });
        }
        batch.into_iter().for_each(move |ticket| ticket.answer(Ok(world.clone())));
        tokio::time::sleep_until(began + PACE * reads as u32).await;
    }

    fn crowd(&self) -> usize {
        1
    }
}

fn part<T>(read: Result<T, ArmError>) -> Result<T, Failure> {
    read.map_err(|error| failure(&error))
}

async fn unless<T>(
    too_late: &CancellationToken,
    what: &str,
    read: impl Future<Output = Result<T, ArmError>>,
) -> Result<T, Failure> {
    let late = || {
        Err(Failure::new(
            tonic::Code::Unavailable,
            "CloudUnavailable",
            format!("ARM is slow to answer about {what}"),
        ))
    };
    too_late.run_until_cancelled(read).await.map_or_else(late, part)
}

/// The public IPs that frontends of these load balancers point to.
fn addresses_of<'a>(balancers: impl Iterator<Item = &'a Balancer>) -> impl Iterator<Item = &'a ResourceId> {
    let frontends = balancers.flat_map(|balancer| balancer.frontends.iter());
    frontends.filter_map(|frontend| Some(&frontend.view.public_address.as_ref()?.id))
}

impl Reader {
    async fn read_balancers(&self, own: &BTreeSet<ResourceId>) -> Result<Vec<Balancer>, Failure> {
        if own.is_empty() {
            return Err(defect("the load balancers were not read"));
        }
        part(self.balancers.read(&self.arm, &self.listings, &self.settings.balancers(), own).await)
    }

    /// Adds the load balancers of the cluster's group that `holders` are part of, and that the list has lacked.
    async fn with_unlisted(
        &self,
        listed: Result<Vec<Balancer>, Failure>,
        holders: Vec<&ResourceId>,
        own: &BTreeSet<ResourceId>,
    ) -> Result<Vec<Balancer>, Failure> {
        let mut balancers = listed?;
        let collection = self.settings.balancers();
        let frontends = holders.into_iter().filter(|holder| holder.is_within(&collection));
        for id in BTreeSet::from_iter(frontends.map(|frontend| frontend.top_resource())) {
            if !own.contains(&id) && balancers.iter().all(|balancer| balancer.shell.id != id) {
                match self.arm.get::<Balancer>(&id).await {
                    // The list lacks it for the same reason, and it cannot be one that cloudgate has written.
                    Err(error) if error.class == ErrorClass::Denied => {}
                    read => balancers.extend(part(read)?),
                }
            }
        }
        Ok(balancers)
    }

    async fn read_security_group(&self, is_wanted: bool) -> Result<SecurityGroup, Failure> {
        if !is_wanted {
            return Err(defect("the security group was not read"));
        }
        part(self.arm.get(&self.settings.security_group).await)?.ok_or_else(|| self.no_security_group())
    }

    async fn read_addresses(
        &self,
        collection: &ResourceId,
        expected: impl Future<Output = Vec<ResourceId>>,
    ) -> Result<Vec<PublicAddress>, ArmError> {
        let (addresses, unlisted) = self.listings.list(&self.arm, collection, expected).await?;
        self.unlisted.fetch_add(unlisted, Ordering::Relaxed);
        Ok(addresses)
    }

    async fn read(&self, mut needs: Needs, own: &BTreeSet<ResourceId>) -> World {
        let arm = &self.arm;
        let network = &self.settings.network;
        let too_late = CancellationToken::new();
        let (common_done, common_ended) = oneshot::channel::<()>();
        let home = needs.addresses.take(&self.settings.addresses(&network.resource_group));
        let read_once = OnceCell::new();
        let balancers = || read_once.get_or_init(|| self.read_balancers(own));
        let expected = || async {
            let ours = balancers().await.iter().flatten().filter(|one| own.contains(&one.shell.id));
            Vec::from_iter(addresses_of(ours).chain(&needs.named).cloned())
        };
        let common = async {
            let _done = common_done;
            let addresses =
                OptionFuture::from(home.as_ref().map(|home| self.read_addresses(home, expected())));
            tokio::join!(balancers(), self.read_security_group(!own.is_empty()), addresses)
        };
        let zones = self.zones.get_or_try_init(async || match self.settings.balancing.edge_zone {
            Some(_) => Ok(Vec::new()),
            None => arm.zones(&network.subscription, &network.location).await,
        });
        let addresses = needs.addresses.iter().map(|collection| {
            unless(&too_late, collection.group(), self.read_addresses(collection, expected()))
        });
        let subnets = needs.subnets.iter().map(|subnet| unless(&too_late, subnet.name(), arm.get(subnet)));
        let links = needs.links.iter().map(|collection| {
            let listing = async { Ok(self.listings.list(arm, collection, ready(Vec::new())).await?.0) };
            unless(&too_late, collection.group(), listing)
        });
        let reading = join5(
            common,
            unless(&too_late, "the region's zones", zones),
            join_all(addresses),
            join_all(subnets),
            join_all(links),
        );
        let timing = async {
            let _ = common_ended.await;
            tokio::time::sleep(STRAGGLERS).await;
            too_late.cancel();
            std::future::pending().await
        };
        let ((balancers, security, at_home), zones, addresses, subnets, links) = tokio::select! {
            read = reading => read,
            never = timing => never,
        };
        let holders = subnets.iter().flatten().flatten().flat_map(Subnet::holders);
        World {
            balancers: self.with_unlisted(balancers.clone(), holders.collect(), own).await,
            neighbours: Default::default(),
            security,
            zones: zones.cloned(),
            addresses: needs
                .addresses
                .into_iter()
                .zip(addresses)
                .chain(home.zip(at_home.map(part)))
                .map(|(collection, listed)| (collection, listed.map(Into::into)))
                .collect(),
            subnets: needs.subnets.into_iter().zip(subnets).collect(),
            links: needs.links.into_iter().zip(links).collect(),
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
