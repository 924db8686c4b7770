//! The accounts of one kind, and which of them a share belongs in.
//!
//! Requests for one kind take turns here, so a burst costs one listing and makes one account.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use cloudgate_azure::{
    ResourceId,
    network::State,
    storage::{Account, Share, file_service},
};
use cloudgate_common::settle::Unsettled;
use cloudgate_runtime::{Failure, lock};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Reach, Spec,
    owner::{Owner, owner},
    spec::admits,
    writes::{self, DEDICATED, SKIP_TAG},
};
use crate::azure::session::{Outcome, Session};

/// Storage allows a subscription 100 listings in five minutes.
const MAX_AGE: Duration = Duration::from_secs(60);
/// Longer than a share's write can be queued, and so be missing from a listing.
const PROMISE_LASTS: Duration = Duration::from_secs(20 * 60);
/// How many names that turn out to be taken are tried past.
const SPARE_NAMES: usize = 16;

type Shares = BTreeMap<String, u32>;

#[derive(Clone, Copy)]
pub struct WantedShare<'a> {
    pub name: &'a str,
    pub gibibytes: u32,
    /// Whether the name comes from the volume's, so that no other cluster can have chosen it too.
    pub is_unique: bool,
}

/// What a request brings beside its class.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    /// Those of the cluster's volumes.
    pub handles: &'a [String],
    pub share: Option<WantedShare<'a>>,
}

#[derive(Default)]
pub struct Pools(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Pool>>>>);

#[derive(Default)]
struct Pool {
    members: Vec<Member>,
    subnets: Vec<ResourceId>,
    read_at: Option<Instant>,
    /// Where shares have been sent, by name.
    promises: BTreeMap<String, Promise>,
    failed: Option<(Instant, Failure)>,
}

struct Member {
    account: Account,
    /// A closed one takes no new share, but may hold the one that a repeated request asks for.
    is_open: bool,
    /// If not, it holds shares of some other cluster, and is kept only for one whose creation was cut off.
    is_own: bool,
    is_ready: bool,
    /// Empty if there was no need to list them.
    shares: Shares,
}

struct Promise {
    account: ResourceId,
    gibibytes: u32,
    made: Instant,
}

impl Pools {
    fn of(&self, session: Session<'_>, spec: &Spec) -> Arc<tokio::sync::Mutex<Pool>> {
        if session.is_dry() {
            return Arc::default();
        }
        let mut pools = lock(&self.0);
        let key = format!("{} {:?}", spec.family(), spec.quota);
        if !pools.contains_key(&key) {
            let is_spent = |pool: &Pool| pool.read_at.is_none_or(|at| at.elapsed() > PROMISE_LASTS);
            pools.retain(|_, pool| {
                Arc::strong_count(pool) > 1 || !pool.try_lock().is_ok_and(|pool| is_spent(&pool))
            });
        }
        pools.entry(key).or_default().clone()
    }

    /// The account that has the share, or else one with room for it, ready for use.
    pub async fn choose(
        &self,
        session: Session<'_>,
        spec: &Spec,
        asker: Asker<'_>,
    ) -> Result<Account, Failure> {
        let asked_at = Instant::now();
        let pool = self.of(session, spec);
        let mut pool = pool.lock().await;
        // Those who waited behind a failure share it, and do not each repeat it.
        if let Some((_, failure)) = pool.failed.as_ref().filter(|(at, _)| *at > asked_at) {
            return Err(failure.clone());
        }
        let chosen = pool.choose(session, spec, asker, asked_at).await.map_err(Failure::from);
        pool.failed = chosen.as_ref().err().map(|failure| (Instant::now(), failure.clone()));
        chosen
    }

    /// Closes an account that had no room for `share`. Returns whether another account could have any.
    pub async fn roll_over(
        &self,
        session: Session<'_>,
        spec: &Spec,
        full: &ResourceId,
        share: &str,
    ) -> Outcome<bool> {
        let pool = self.of(session, spec);
        let mut pool = pool.lock().await;
        pool.promises.remove(share);
        let Some(member) = pool.members.iter_mut().find(|member| member.account.id == *full) else {
            return Ok(true);
        };
        member.shares.remove(share);
        if member.is_open {
            member.shares = list_shares(session, full).await?;
            if member.shares.is_empty() {
                return Ok(false);
            }
            writes::close(session, full).await?;
            member.is_open = false;
        }
        Ok(true)
    }
}

async fn list_shares(session: Session<'_>, account: &ResourceId) -> Outcome<Shares> {
    let shares = session.arm.list::<Share>(&file_service(account).join("shares")).await?;
    Ok(shares.into_iter().map(|share| (share.name, share.properties.share_quota)).collect())
}

impl Pool {
    async fn choose(
        &mut self,
        session: Session<'_>,
        spec: &Spec,
        asker: Asker<'_>,
        asked_at: Instant,
    ) -> Outcome<Account> {
        // An account is never made on the strength of an old listing.
        let is_wanting = self.pick(spec, asker).is_none();
        if self.read_at.is_none_or(|at| at.elapsed() > MAX_AGE || is_wanting && at < asked_at) {
            self.refresh(session, spec, asker.handles).await?;
        }
        let position = loop {
            match self.pick(spec, asker) {
                Some(position) => break position,
                None => self.add(session, spec, asker.handles).await?,
            }
        };
        let member = &mut self.members[position];
        if !member.is_ready {
            if member.account.state() != State::Succeeded {
                (member.account, _) =
                    writes::provide(session, spec, &member.account.id, &self.subnets).await?;
            }
            // An account that is given by name is used as it is, unless it was made here.
            if spec.may_change(&member.account) {
                writes::finish(session, spec, &member.account.id).await?;
            }
            member.is_ready = true;
        }
        if let Some(WantedShare { name, gibibytes, .. }) = asker.share {
            self.promises.insert(
                name.into(),
                Promise { account: member.account.id.clone(), gibibytes, made: Instant::now() },
            );
        }
        Ok(member.account.clone())
    }

    fn used(&self, member: &Member) -> u64 {
        let promised = self.promises.iter().filter(|(name, promise)| {
            promise.account == member.account.id && !member.shares.contains_key(*name)
        });
        promised
            .map(|(_, promise)| &promise.gibibytes)
            .chain(member.shares.values())
            .map(|size| u64::from(*size))
            .sum()
    }

    fn pick(&self, spec: &Spec, asker: Asker<'_>) -> Option<usize> {
        let members = || self.members.iter().enumerate();
        let holder = asker.share.and_then(|WantedShare { name, is_unique, .. }| {
            let promised = self.promises.get(name).map(|promise| &promise.account);
            let listed = members()
                .find(|(_, member)| (member.is_own || is_unique) && member.shares.contains_key(name));
            listed.or_else(|| members().find(|(_, member)| promised == Some(&member.account.id)))
        });
        let has_room =
            |member| spec.name.is_some() || spec.quota.is_none_or(|quota| self.used(member) <= quota.into());
        let mut open = members().filter(|(_, member)| member.is_open && has_room(member));
        let chosen = holder.or_else(|| {
            if spec.spreads { open.min_by_key(|(_, member)| self.used(member)) } else { open.next() }
        });
        chosen.map(|(position, _)| position)
    }

    async fn refresh(&mut self, session: Session<'_>, spec: &Spec, handles: &[String]) -> Outcome<()> {
        let began = Instant::now();
        self.subnets = spec.reach.prepare_subnets(session).await?;
        let mut members = Vec::new();
        match &spec.name {
            Some(name) => {
                let (account, _) =
                    writes::provide(session, spec, &spec.collection.join(name), &self.subnets).await?;
                members.push(Member {
                    account,
                    is_open: true,
                    is_own: true,
                    is_ready: false,
                    shares: Shares::new(),
                });
            }
            None => {
                for account in session.arm.list::<Account>(&spec.collection).await? {
                    members.extend(self.admit(session, spec, handles, account).await?);
                }
            }
        }
        // With one place for a share to be, reading the share itself tells all.
        if spec.name.is_none()
            && (members.len() > 1 || spec.quota.is_some() || members.iter().any(|member| !member.is_open))
        {
            let is_unlisted =
                |member: &&mut Member| member.is_own && member.account.state() == State::Succeeded;
            for member in members.iter_mut().filter(is_unlisted) {
                member.shares = list_shares(session, &member.account.id).await?;
            }
        }
        self.promises.retain(|_, promise| promise.made.elapsed() < PROMISE_LASTS);
        (self.members, self.read_at) = (members, Some(began));
        Ok(())
    }

    /// `None` for an account that is somebody else's, or has nothing to do with this kind.
    async fn admit(
        &self,
        session: Session<'_>,
        spec: &Spec,
        handles: &[String],
        account: Account,
    ) -> Outcome<Option<Member>> {
        let owner = owner(&account, spec.cluster.as_deref(), handles);
        if owner == Owner::SomebodyElse || account.tags().get(SKIP_TAG) == Some(DEDICATED) {
            return Ok(None);
        }
        // One of the family is not compared: it may be half made, or altered by a policy that would
        // alter the next one too.
        let is_family = account.id.name().starts_with(&spec.family());
        let is_linked = account.properties["privateEndpointConnections"][0].is_object();
        let mut is_kin = spec.matches(&account, &[])
            && account.state() == State::Succeeded
            && (is_linked || !matches!(spec.reach, Reach::Private(_)));
        if is_kin && !is_family && !spec.file_service().is_null() {
            let service = session.arm.get::<Value>(&file_service(&account.id)).await?;
            is_kin = service.is_some_and(|service| spec.matches_file_service(&service));
        }
        if !is_family && !is_kin {
            return Ok(None);
        }
        // A family's name is this cluster's alone. Any other account without a mark is free only while it is empty.
        let shares = match owner {
            Owner::SomeCluster if !is_family => list_shares(session, &account.id).await?,
            _ => Shares::new(),
        };
        let is_own = shares.is_empty();
        let fits_firewall = is_family || spec.fits_firewall(session.settings, &account);
        let is_open = is_own
            && fits_firewall
            && admits(&account, &self.subnets)
            && account.tags().get(SKIP_TAG).is_none();
        Ok(Some(Member { account, is_open, is_own, is_ready: false, shares }))
    }

    /// Adds the first account of the family that is not a member, which need not be new: listings lag.
    async fn add(&mut self, session: Session<'_>, spec: &Spec, handles: &[String]) -> Outcome<()> {
        let ids =
            (0..=u16::MAX).map(|number| spec.collection.join(&format!("{}{number:04x}", spec.family())));
        let unused = ids.filter(|id| self.members.iter().all(|member| member.account.id != *id));
        for id in Vec::from_iter(unused.take(SPARE_NAMES)) {
            let (account, is_new) = match writes::provide(session, spec, &id, &self.subnets).await {
                Err(Unsettled::Arm(error))
                    if ["StorageAccountAlreadyTaken", "StorageAccountInAnotherResourceGroup"]
                        .contains(&&*error.code) =>
                {
                    continue;
                }
                provided => provided?,
            };
            if let Some(mut member) = self.admit(session, spec, handles, account).await? {
                if !is_new {
                    member.shares = list_shares(session, &id).await?;
                }
                self.members.push(member);
                return Ok(());
            }
        }
        let message =
            format!("the next {SPARE_NAMES} account names that start with {} are taken", spec.family());
        Err(Failure::precondition("AccountNamesTaken", message).into())
    }
}
