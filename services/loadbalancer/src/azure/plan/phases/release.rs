//! Letting go of public addresses, in such a way that a process that starts afresh still finds them.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::{
    ResourceId,
    network::{Balancer, Entry, PublicAddress, Rule, State},
};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use tonic::Code;

use super::{Planner, leftover, planned::Planned};
use crate::azure::{
    intent::Goal,
    plan::{
        PlanInput, Step,
        addresses::{self, Share},
        clashes, frontends, guarded_port, labels,
        notes::{self, Notes},
        security_rules,
        targets::{self, Target},
    },
};

const STILL_ATTACHED: &str = "AddressStillAttached";

fn targets<'a>(planned_frontends: &'a [Planned<'_>]) -> impl Iterator<Item = &'a Target> {
    planned_frontends.iter().filter_map(|planned| planned.public.as_ref())
}

impl Planner<'_> {
    /// The tagged addresses that none of `planned_frontends` needs.
    fn old_addresses(&self, planned_frontends: &[Planned<'_>]) -> Vec<&PublicAddress> {
        let is_kept = |public: &PublicAddress| {
            targets(planned_frontends).any(|target| {
                target.address.id == public.id || target.made_in_vain.as_ref() == Some(&public.id)
            })
        };
        self.owned.tagged.iter().copied().filter(|public| !is_kept(public)).collect()
    }

    /// Before frontends change, makes sure that each address which will be off them can be found again.
    /// `is_moving` says that the addresses of `planned_frontends` will be off them too.
    pub(super) fn keep_track(
        &self,
        planned_frontends: &[Planned<'_>],
        is_moving: bool,
    ) -> Result<Vec<Step>, Failure> {
        let input = self.input;
        let layout = input.layout;
        let own = &input.intent.own;
        let mut leaving = self.old_addresses(planned_frontends);
        // Nothing else names such an address, should a deletion be cut off before it is let go.
        let loose =
            leaving.iter().copied().filter(|public| input.intent.goal.is_none() && public.holder().is_none());
        let loose = Vec::from_iter(loose.filter(|public| !own.prefix.is_in(public.id.name())));
        leaving.retain(|public| self.owned.frontend_on(public).is_some());

        // The others may leave a shared address before the Service has a rule on it.
        let arriving = planned_frontends
            .iter()
            .filter(|planned| is_moving || planned.frontend.is_none() || planned.joins_address());
        let arriving = arriving.filter_map(|planned| Some(&planned.public.as_ref()?.address));
        let arriving = arriving.filter(|public| !addresses::users(public, &layout.cluster).is_empty());
        let arriving = Vec::from_iter(arriving);
        let groups = arriving.iter().chain(&leaving).map(|public| public.id.group().to_lowercase());
        let mut places = BTreeSet::from_iter(groups);
        places.remove(&layout.settings.network.resource_group.to_lowercase());
        let unnamed = leaving.iter().chain(&loose).filter(|public| self.needs_its_name_noted(public));
        places.extend(unnamed.map(|public| notes::place_of(&public.id)));
        // A Service that did not find such an address after a crash would make one with its usual name, or end
        // its deletion without it.
        let implied = self.implied_names();
        let in_transit = arriving.iter().map(|public| &public.id);
        let is_unnamed = |id: &&ResourceId| {
            !implied.iter().any(|name| id.is_named(name)) && !input.needs.named.contains(id)
        };
        places.extend(in_transit.filter(is_unnamed).map(notes::place_of));
        let mut notes = Notes::of(input.world, &own.prefix);
        let may_note = input.memory.refused_notes == 0 && input.world.security.is_ok();
        if !places.is_subset(&notes.places) && may_note {
            notes.places.extend(places);
            return Ok(vec![Step::Note(notes)]);
        }

        let is_published =
            |public: &PublicAddress| public.address().is_some_and(|address| own.published.contains(&address));
        // The status of a Service that is being deleted stays, and is tie enough.
        leaving.retain(|public| input.intent.goal.is_some() || !is_published(public));
        // A restored Service has no status yet, and would lose its inherited address between two load balancers.
        leaving.extend(self.owned.tagged.iter().copied().filter(|public| {
            is_moving
                && arriving.iter().any(|target| target.id == public.id)
                && addresses::is_own(input, &self.owned, public)
                && !is_published(public)
        }));
        leaving.retain(|public| addresses::needs_a_tie(input, public));
        let tie = |public: &PublicAddress| match public.state() {
            State::Changing => Ok(Step::Await(public.id.clone())),
            _ => addresses::with_home(layout, public).map(Step::PutAddress),
        };
        leaving.into_iter().map(tie).collect()
    }

    /// For an address that the Service is leaving. Sharers all note theirs, which keeps their writes together.
    fn needs_its_name_noted(&self, public: &PublicAddress) -> bool {
        let PlanInput { intent, needs, .. } = self.input;
        let is_implied = self.implied_names().iter().any(|name| public.id.is_named(name))
            && (intent.goal.is_some() || addresses::claimants(public).len() == 1);
        !is_implied && !needs.named.contains(&public.id)
    }

    fn implied_names(&self) -> Vec<String> {
        targets::implied_names(self.input.layout, self.input.intent)
    }

    /// Whether our security rules name a public address that no list has shown. It may be one that the Service
    /// had before an edit.
    pub(super) fn has_rules_for_unlisted(&self) -> bool {
        let world = self.input.world;
        let rules = world.security.iter().flat_map(security_rules::managed);
        let network = world.network();
        let mut named = rules.flat_map(|rule| rule.view.addresses());
        named.any(|address| !network.contains(address) && world.with_address(*address).next().is_none())
    }

    /// A list that lacks an address ends no deletion, so those that the Service may still have are read by name.
    pub(super) fn read_unlisted(&self) -> Option<Step> {
        let PlanInput { world, needs, memory, .. } = self.input;
        let names = self.implied_names();
        let readable = needs.addresses.iter().filter(|collection| world.addresses_in(collection).is_ok());
        let possible = readable.flat_map(|collection| names.iter().map(|name| collection.join(name)));
        let unasked = Vec::from_iter(possible.filter(|id| {
            world.address(id).is_none() && !needs.named.contains(id) && !memory.deleted_addresses.contains(id)
        }));
        (!unasked.is_empty() && !memory.is_preview).then_some(Step::ReadByName(unasked))
    }

    /// Takes the Service's label off the addresses that it has left.
    pub(super) fn free_labels(
        &self,
        goal: &Goal,
        planned_frontends: &[Planned<'_>],
    ) -> Result<Vec<Step>, Failure> {
        let release = |target: &Target| labels::release(self.input, &self.owned, goal, &target.address);
        targets(planned_frontends).filter_map(|target| release(target).transpose()).collect()
    }

    /// Writes the labels that had to wait.
    pub(super) fn set_labels(
        &self,
        goal: &Goal,
        planned_frontends: &[Planned<'_>],
    ) -> Result<Vec<Step>, Failure> {
        let labelled =
            targets(planned_frontends).map(|target| labels::labelled(self.input, goal, &target.address));
        labelled.filter_map(Result::transpose).map(|address| address.map(Step::PutAddress)).collect()
    }

    /// Lets go of every tagged address but those of `planned_frontends`. One that has to stay gets a warning.
    pub(super) fn release(
        &self,
        planned_frontends: &[Planned<'_>],
        warnings: &mut Vec<Warning>,
    ) -> Result<Vec<Step>, Failure> {
        let input = self.input;
        let own = &input.intent.own;
        let mut steps = Vec::new();
        for public in self.old_addresses(planned_frontends) {
            let name = public.id.name();
            let was_in_use = public.address().is_some_and(|address| input.has_used(address));
            if self.is_adopted() && !was_in_use && !own.prefix.has_stand_in(name) {
                warnings.push(leftover(format!("public IP {name} tagged for this Service")));
            } else if public.state() == State::Changing {
                steps.push(Step::Await(public.id.clone()));
            } else if addresses::claimants(public).iter().any(|user| !user.eq_ignore_ascii_case(&own.name)) {
                steps.push(Step::Share(Share {
                    address: public.id.clone(),
                    service: own.name.clone(),
                    joins: false,
                }));
            } else if let Some(holder) = addresses::holder(input.layout, input.world, public)? {
                let message =
                    format!("public IP {name} is no longer needed, but stays while {holder} uses it");
                // The deletion is the last chance to release it, and drift repair will soon take the rule back.
                if let Some(rule) = self.strayed_rule_on(public).filter(|_| input.intent.goal.is_none()) {
                    let message = format!("{message}; waiting for rule {rule} to return to its own frontend");
                    return Err(Failure::new(Code::Unavailable, STILL_ATTACHED, message));
                }
                // The Service's own frontend, on a load balancer that the config no longer has and the list lacks.
                if input.intent.goal.is_none() && own.prefix.owns(holder.name()) && self.is_unlisted(holder) {
                    let message = format!("{message}; waiting for ARM to list that load balancer");
                    return Err(Failure::new(Code::Unavailable, STILL_ATTACHED, message));
                }
                warnings.push(Warning::new(STILL_ATTACHED, message));
            } else {
                steps.push(Step::DeleteAddress(public.clone()));
            }
        }
        Ok(steps)
    }

    fn is_unlisted(&self, frontend: &ResourceId) -> bool {
        let PlanInput { layout, world, .. } = self.input;
        frontend.is_within(&layout.settings.balancers())
            && !world.balancers.iter().flatten().any(|balancer| frontend.is_within(&balancer.shell.id))
    }

    /// A rule that was moved by hand onto an address. Its Service is not in the address's tag, and has a
    /// frontend elsewhere.
    fn strayed_rule_on(&self, public: &PublicAddress) -> Option<&str> {
        let (balancer, frontend) = clashes::frontend_with(self.input, public.address()?)?;
        let has_other_frontend = |rule: &str| {
            let Some(service) = self.owned.other_service(rule) else { return false };
            let belongs = frontends::belongs_to(balancer, &service);
            balancer.frontends.iter().any(|other| other.name != frontend.name && belongs(other))
        };
        let mut rules = balancer.rules.iter().filter(|rule| rule.view.uses(&frontend.name));
        let is_strayed =
            |rule: &&Entry<Rule>| has_other_frontend(&rule.name) || self.is_awaited_elsewhere(balancer, rule);
        rules.find(is_strayed).map(|rule| rule.name.as_str())
    }

    /// Whether another frontend has the rule's port open, and no rule for it. A shared one has another's name.
    fn is_awaited_elsewhere(&self, balancer: &Balancer, rule: &Entry<Rule>) -> bool {
        let world = self.input.world;
        let Some(port) = guarded_port(&rule.view) else { return false };
        let awaits_it = |address: IpAddr| {
            self.owned.open_ports_at(address).contains(&port)
                && self.owned.ports_served_at(address).all(|(_, served)| served != port)
        };
        self.owned.other_service(&rule.name).is_some()
            && balancer
                .frontends
                .iter()
                .filter_map(|frontend| world.address_of(&frontend.view))
                .any(awaits_it)
    }

    /// The last step: removes the notes of the groups that are known to hold nothing loose.
    pub(super) fn drop_notes(&self) -> Option<Step> {
        let input = self.input;
        let mut notes = Notes::of(input.world, &input.intent.own.prefix);
        let before = notes.places.len();
        notes.places.retain(|place| {
            let group = notes::group_of(place);
            self.owned.unread.iter().any(|(unread, _)| unread.group().eq_ignore_ascii_case(group))
        });
        // A note whose write has failed may be in the group all the same.
        (notes.places.len() < before && input.memory.refused_notes < 2).then_some(Step::Note(notes))
    }
}
