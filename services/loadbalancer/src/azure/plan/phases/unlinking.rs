//! The Private Link Service of a Service that no longer asks for one.
//!
//! Only their owners can make its connections again, so it is deleted only once it has none.

use cloudgate_azure::network::{Balancer, PrivateLink, State};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;

use super::{Planner, leftover, planned::Planned};
use crate::azure::{
    intent::{
        Goal, Peer, Restriction,
        annotations::{ADDRESS, LINK, full_name},
    },
    layout::{Family, Kind},
    plan::{
        Step,
        clashes::{self, LINK_IN_USE},
        links::{self, LinkStep},
    },
};

const LINK_KEPT: &str = "PrivateLinkServiceKept";

pub enum Unwanted {
    Step(Box<Step>),
    /// It stays as it is, for this reason.
    Kept(Warning),
    /// No subscription is invited to it any more, but it cannot go yet.
    InUse(Warning),
    /// It is not known whether there is one.
    Unread(Failure),
}

impl Planner<'_> {
    /// What becomes of a link on a frontend that the Service keeps.
    pub(super) fn unwanted_link(
        &self,
        goal: &Goal,
        planned_frontends: &[Planned<'_>],
    ) -> Result<Option<Unwanted>, Failure> {
        let input = self.input;
        let Some(balancer) = self.balancer(input.balancer_id)? else { return Ok(None) };
        if goal.link.is_some() || !links::may_have_one(input.layout, input.intent, Some(input.world)) {
            return Ok(None);
        }
        if let Err(failure) = links::check_listed(input.world, &input.needs.links) {
            // Most Services never had a link, and the rest of their edit need not wait.
            return if self.would_hide_links() { Err(failure) } else { Ok(Some(Unwanted::Unread(failure))) };
        }
        let Some(planned) = planned_frontends.iter().find(|planned| planned.spec.family == Family::V4) else {
            return Ok(None);
        };
        let Some(frontend) = planned.frontend else { return Ok(None) };
        let link = links::on_frontend(input.world, balancer, frontend);
        let Some(link) = link.filter(|link| links::is_ours(input.layout, link)) else { return Ok(None) };
        let is_needed = self.is_needed_by_another(balancer, planned, frontend);
        if !links::is_set_up_by(input, link) && (is_needed || self.may_have_live_owner(link)) {
            return Ok(None);
        }
        let name = link.id.name();
        let kept = |why: &str| {
            let message =
                format!("Private Link Service {name} stays without {}, since {why}", full_name(LINK));
            Some(Unwanted::Kept(Warning::new(LINK_KEPT, message)))
        };
        if goal.is_adopted {
            return Ok(Some(Unwanted::Kept(leftover(format!("Private Link Service {name} on its address")))));
        }
        if goal.misread.iter().any(|slip| slip.restriction == Restriction::Link) {
            return Ok(kept("an annotation that cannot be read may be meant as that"));
        }
        if is_needed {
            return Ok(kept("another Service on the address may need it"));
        }
        self.retire(link, self.reason_to_stay(link, planned, frontend)).map(Some)
    }

    /// A sharer that the caller has not described may ask for a link too.
    fn is_needed_by_another(&self, balancer: &Balancer, planned: &Planned<'_>, frontend: &str) -> bool {
        let input = self.input;
        let mut sharers = clashes::services_on(balancer, frontend);
        sharers.retain(|other| *other != input.intent.own.prefix && !input.deleting.contains_key(other));
        let is_here =
            |peer: &&Peer| planned.address.is_some_and(|address| peer.footprint.published.contains(&address));
        sharers.iter().any(|other| clashes::peer(input, other).is_none_or(|peer| peer.wants_link))
            || input.live_peers().filter(is_here).any(|peer| peer.wants_link)
    }

    /// A link outlives the Service that set it up, if others share its address.
    fn may_have_live_owner(&self, link: &PrivateLink) -> bool {
        let is_owner = |peer: &Peer| peer.footprint.name.eq_ignore_ascii_case(links::owner(link));
        !self.input.intent.peers_are_complete || self.input.live_peers().any(is_owner)
    }

    /// What deleting the link would cost, and how to prevent that.
    fn reason_to_stay(&self, link: &PrivateLink, planned: &Planned<'_>, frontend: &str) -> Option<String> {
        if !link.connections().is_empty() {
            return Some("still has connections from private endpoints; delete them".into());
        }
        // An inherited frontend cannot be renamed while it has a link, and then only the link shows whose it is.
        let own = &self.input.intent.own;
        let is_only_proof = own.kind == Kind::Internal
            && !own.prefix.owns(frontend)
            && planned.spec.address.fixed().is_none();
        let address = planned.address.filter(|_| is_only_proof)?;
        Some(format!(
            "is what ties the inherited address to this Service; set {} to {address}",
            full_name(ADDRESS)
        ))
    }

    fn retire(&self, link: &PrivateLink, reason_to_stay: Option<String>) -> Result<Unwanted, Failure> {
        let write = |step| Ok(Unwanted::Step(Box::new(Step::Link(self.input.balancer_id, step))));
        if link.state() == State::Changing {
            return Ok(Unwanted::Step(Box::new(Step::Await(link.id.clone()))));
        }
        let Some(reason) = reason_to_stay else { return write(LinkStep::Delete(link.clone())) };
        let message =
            format!("Private Link Service {} {reason}, or set {} again", link.id.name(), full_name(LINK));
        if self.would_hide_links() {
            return Err(Failure::precondition(
                LINK_IN_USE,
                format!("floating IP stays off, since {message}"),
            ));
        }
        match links::closed(link)? {
            Some(closed) => write(LinkStep::Put(closed)),
            None => Ok(Unwanted::InUse(Warning::new(LINK_IN_USE, message))),
        }
    }

    /// Links do not work on a public Service with floating IP, and are not read for one.
    fn would_hide_links(&self) -> bool {
        !links::is_possible_for(&self.input.intent.own)
    }

    /// The step for a link that has to go before the load balancer is written. Any other goes last.
    pub(super) fn unlink_first(&self, unwanted: &mut Option<Unwanted>) -> Option<Step> {
        match unwanted.take_if(|it| matches!(it, Unwanted::Step(_)) && self.would_hide_links()) {
            Some(Unwanted::Step(step)) => Some(*step),
            _ => None,
        }
    }
}
