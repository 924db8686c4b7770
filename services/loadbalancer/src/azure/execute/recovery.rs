//! After a failure: learning from it, putting the Service back, and saying whom to ask about.

use std::{sync::Arc, time::Duration};

use cloudgate_azure::{ResourceId, network::Balancer};
use cloudgate_proto::{
    common::v1::{self as api, Warning},
    loadbalancer::v1::{Ingress, Outcome},
};
use cloudgate_runtime::{CancellationToken, Failure};
use tonic::Code;

use super::Executor;
use crate::azure::{
    intent::{Intent, addresses::Choice, members::Members},
    layout::Family,
    plan::{
        Memory, PlanInput,
        aftermath::{self, Aftermath},
        choice, clashes, retired, security_rules,
    },
};

/// Each attempt at an edit that has to be undone costs the Service some moments of traffic.
const AFTER_PUTTING_BACK: Duration = Duration::from_secs(300);

/// Whether the same step would fail again.
pub fn is_refusal(failure: &Failure) -> bool {
    matches!(
        failure.code(),
        Code::InvalidArgument | Code::FailedPrecondition | Code::PermissionDenied | Code::ResourceExhausted
    ) && failure.detail().reason != "Throttled"
}

fn is_address_taken(failure: &Failure) -> bool {
    ["PrivateIPAddressInUse", "PrivateIPAddressIsAllocated"].contains(&failure.detail().cloud_code.as_str())
}

/// Names the node that has a pinned address. Only ARM can tell, since a Node may outlive its machine.
fn with_node(intent: &Intent, members: Option<&Arc<Members>>, failure: Failure) -> Failure {
    let mut pinned = intent.own.pins.values().filter_map(Choice::fixed);
    let holder = pinned
        .find_map(|address| Some((address, members?.pool_members(Family::of(address)).named.get(&address)?)));
    match holder {
        Some((address, node)) if is_address_taken(&failure) => {
            let message = format!("{address} is the address of node {node}: {failure}");
            Failure::from(api::Error { message, ..failure.into() })
        }
        _ => failure,
    }
}

/// Whether the frontend was lost, and its private address, which nobody pinned, has gone to something else.
fn has_lost_its_address(intent: &Intent, memory: &Memory, failure: &Failure) -> bool {
    is_address_taken(failure)
        && intent.goal.is_some()
        && intent.own.pins.is_empty()
        && (!intent.own.published.is_empty() || memory.origin.is_some())
        && memory.former_addresses.is_empty()
        && !memory.published_is_taken
}

/// The collections of the Private Link Services that ARM names in a refusal.
fn named_links(failure: &Failure) -> impl Iterator<Item = ResourceId> {
    let words =
        failure.detail().message.split_whitespace().map(|word| word.trim_matches(['\'', '"', '.', ',']));
    words.filter_map(|word| {
        Some(ResourceId::parse(word, "Microsoft.Network", "privateLinkServices")?.top_collection())
    })
}

impl Executor {
    /// Succeeds if a step's failure has shown something that lets planning find another way.
    pub(super) async fn learn(
        &self,
        intent: &Intent,
        memory: &mut Memory,
        outcome: &mut Outcome,
        failure: Failure,
    ) -> Result<(), Failure> {
        if has_lost_its_address(intent, memory, &failure) {
            self.refuse_if_served_elsewhere(intent).await?;
            memory.published_is_taken = true;
            outcome
                .warnings
                .push(Warning::new("AddressChanged", format!("the former address is taken: {failure}")));
            return Ok(());
        }
        if failure.detail().reason == security_rules::EDITED_MEANWHILE {
            return Ok(());
        }
        // A link stays in its group when the annotation that named the group changes.
        let known = memory.needs.links.len();
        if !failure.detail().cloud_code.is_empty() {
            memory.needs.links.extend(named_links(&failure));
        }
        // Another Service got there first. The next look shows which.
        let is_race = clashes::is_clash(&failure) && !std::mem::replace(&mut memory.has_clashed, true);
        if is_race || memory.needs.links.len() > known { Ok(()) } else { Err(failure) }
    }

    /// What has the address may be the Service's own frontend, in a group that the config used to name.
    async fn refuse_if_served_elsewhere(&self, intent: &Intent) -> Result<(), Failure> {
        let everywhere =
            ResourceId::network_in_any_group(&self.layout.settings.network.subscription, "loadBalancers");
        let balancers =
            match self.arm.list::<Balancer>(&everywhere).await.map_err(|error| super::failure(&error)) {
                Err(failure) if is_refusal(&failure) => return Ok(()),
                listed => listed?,
            };
        let is_ours = |balancer: &Balancer| {
            self.layout
                .balancer_ids()
                .any(|balancer_id| *self.layout.balancer(balancer_id) == balancer.shell.id)
        };
        let other = balancers
            .iter()
            .find(|balancer| !is_ours(balancer) && choice::is_on(balancer, &intent.own.prefix));
        other.map_or(Ok(()), |balancer| Err(retired::refusal(balancer)))
    }

    /// Leaves the Service served if it can be. Succeeds only if its addresses have to be published anyway.
    pub(super) async fn recover(
        &self,
        intent: &Intent,
        members: Option<&Arc<Members>>,
        memory: Memory,
        outcome: &mut Outcome,
        failure: Failure,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        if cancel.is_cancelled() {
            return Err(failure);
        }
        if intent.goal.is_none() {
            // A deletion takes a namesake's rules with it only once the caller says that their Service is gone.
            outcome.peer_uids.extend(clashes::rival_in(intent, &failure).map(|rival| rival.uid()));
            return Err(failure);
        }
        let failure = with_node(intent, members, failure);
        if memory.origin.is_some() {
            self.put_back(intent, members, memory, cancel).await;
            let wait = if is_refusal(&failure) { AFTER_PUTTING_BACK } else { failure.wait() };
            return Err(failure.retry_after(wait));
        }
        let is_clash = clashes::is_clash(&failure);
        if !is_clash && (!is_refusal(&failure) || intent.own.published.is_empty()) {
            return Err(failure);
        }
        let read_cloud = |input: &PlanInput<'_>| {
            if is_clash {
                outcome.peer_addresses.extend(clashes::contested(input).iter().map(ToString::to_string));
                outcome.peer_uids.extend(clashes::rivals(input, &failure).iter().map(|rival| rival.uid()));
            }
            aftermath::of(input, &failure)
        };
        match self.read_and_plan(intent, members, &memory, read_cloud).await {
            Ok(Aftermath::Publish(addresses)) => {
                outcome.ingress.extend(addresses.iter().chain(&intent.own.additional).map(Ingress::at));
                outcome.unserved.push(Warning::new(&failure.detail().reason, failure.to_string()));
                Ok(())
            }
            Ok(Aftermath::PutBack(earlier)) => {
                self.put_back(&earlier, members, memory, cancel).await;
                Err(failure.retry_after(AFTER_PUTTING_BACK))
            }
            Ok(Aftermath::Nothing) | Err(_) => Err(failure),
        }
    }

    async fn put_back(
        &self,
        intent: &Intent,
        members: Option<&Arc<Members>>,
        mut memory: Memory,
        cancel: &CancellationToken,
    ) {
        memory.puts_back = true;
        memory.confirmed.clear();
        if let Err(error) =
            self.run_phases(intent, members, &mut memory, &mut Outcome::default(), cancel).await
        {
            tracing::warn!(%error, "putting the Service back has not come to an end");
        }
    }
}
