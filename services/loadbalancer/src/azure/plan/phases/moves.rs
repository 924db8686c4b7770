//! Taking an address along to another load balancer.
//!
//! An address cannot be on two, so it has to leave the old one before the new one can accept it. The
//! Service's rules are therefore first tried on the new one, on a frontend with a throwaway address. That
//! frontend's name says where the Service comes from, so that any process can put it back.

use cloudgate_runtime::Failure;

use super::{Planner, planned::Planned};
use crate::azure::{
    intent::Goal,
    layout::BalancerId,
    names,
    plan::{
        PlanInput, Step,
        clashes::ADDRESS_SHARED,
        frontends::{self, Source},
        owned::CurrentFrontend,
        targets::Chooser,
    },
};

/// The load balancer that the Service is on its way from, if it has been tried on its new one.
pub fn origin(input: &PlanInput<'_>) -> Option<BalancerId> {
    let layout = input.layout;
    let prefix = &input.intent.own.prefix;
    let balancer = input.world.balancer(layout.balancer(input.balancer_id)).ok()??;
    let trial = prefix.entries(&balancer.frontends).find_map(|frontend| names::Trial::of(&frontend.name))?;
    layout
        .balancer_ids()
        .find(|balancer_id| names::digest(layout.balancer(*balancer_id).name()) == trial.origin)
}

impl Planner<'_> {
    /// The frontend on another load balancer whose address `planned` takes along.
    fn taken_along(&self, planned: &Planned<'_>) -> Option<&CurrentFrontend<'_>> {
        let balancer_id = self.input.balancer_id;
        let prefix = &self.input.intent.own.prefix;
        let keeps = |current: &&CurrentFrontend<'_>| match (&planned.desired.frontend.source, planned.address)
        {
            (Source::Private(private), None) if private.fixed.is_none() => {
                private.is_own(current.frontend, prefix)
                    && planned.desired.frontend.has_address_of(&current.frontend.view)
            }
            (Source::Private(private), known) => {
                current.address.is_some() && current.address == known.or(private.fixed)
            }
            (Source::Public(_), _) => planned.desired.frontend.has_address_of(&current.frontend.view),
        };
        self.owned
            .current_frontends
            .iter()
            .filter(|current| {
                current.balancer_id != balancer_id && current.balancer_id.kind == balancer_id.kind
            })
            .find(keeps)
    }

    /// Takes the Service off the load balancers that have an address which it takes along to another.
    pub(super) fn make_way(&self, planned_frontends: &[Planned<'_>]) -> Result<Vec<Step>, Failure> {
        let prefix = &self.input.intent.own.prefix;
        let moving = Vec::from_iter(planned_frontends.iter().filter_map(|planned| self.taken_along(planned)));
        for current in &moving {
            frontends::refuse_if_shared(
                current.balancer,
                &current.frontend.name,
                prefix,
                "migrate to another load balancer",
            )?;
        }
        planned_frontends.iter().try_for_each(|planned| self.refuse_to_leave_borrowed(planned))?;
        self.leave(|other| moving.iter().any(|current| current.balancer_id == other))
    }

    /// A Service keeps its address when it moves, which it cannot do with another Service's. Stock tries, and
    /// Azure refuses it with the code in this message.
    fn refuse_to_leave_borrowed(&self, planned: &Planned<'_>) -> Result<(), Failure> {
        let balancer_id = self.input.balancer_id;
        let own = &self.input.intent.own;
        let Source::Private(private) = &planned.desired.frontend.source else { return Ok(()) };
        if private.fixed.is_some() || planned.frontend.is_some() {
            return Ok(());
        }
        for current in self.owned.current_frontends.iter().filter(|current| {
            current.balancer_id != balancer_id && current.balancer_id.kind == balancer_id.kind
        }) {
            let Some(address) = current.address.filter(|address| own.published.contains(address)) else {
                continue;
            };
            let would_keep_it = private.ranges.iter().any(|range| range.contains(&address));
            let rule = frontends::foreign_rules(current.balancer, &current.frontend.name, &own.prefix).next();
            if let Some(rule) = rule.filter(|_| would_keep_it) {
                let message = format!(
                    "the Service cannot take {address} along to another load balancer, since rule {rule} stays on it \
                     (PrivateIPAddressIsAllocated); first pin a free address"
                );
                return Err(Failure::precondition(ADDRESS_SHARED, message));
            }
        }
        Ok(())
    }

    fn has_only_a_trial(&self, balancer_id: BalancerId) -> bool {
        let input = self.input;
        let Ok(Some(balancer)) = input.world.balancer(input.layout.balancer(balancer_id)) else {
            return false;
        };
        let mut frontends = input.intent.own.prefix.entries(&balancer.frontends);
        frontends.any(|frontend| names::is_trial(&frontend.name))
            && self.owned.current_frontends.iter().all(|current| current.balancer_id != balancer_id)
    }

    /// The next steps toward having the Service's rules accepted by its new load balancer.
    pub(super) fn try_move(
        &self,
        goal: &Goal,
        planned_frontends: &[Planned<'_>],
    ) -> Result<Vec<Step>, Failure> {
        let input = self.input;
        if input.memory.puts_back {
            return Ok(Vec::new());
        }
        // An earlier move may have been overtaken, and its trial still holds the throwaway address.
        let abandoned =
            self.leave(|balancer_id| balancer_id != input.balancer_id && self.has_only_a_trial(balancer_id))?;
        if !abandoned.is_empty() {
            return Ok(abandoned);
        }
        let mut trial = planned_frontends.to_vec();
        let mut steps = Vec::new();
        for planned in &mut trial {
            let Some(current) = self.taken_along(planned) else { continue };
            let frontend = &mut planned.desired.frontend;
            let origin = input.layout.balancer(current.balancer_id).name();
            let private = current.frontend.view.private_address;
            frontend.name = input.intent.own.prefix.trial_frontend(origin, planned.spec.family, private);
            match &mut frontend.source {
                Source::Private(private) => {
                    private.fixed = None;
                    private.published.clear();
                    private.ranges.clear();
                }
                Source::Public(id) => {
                    let target = Chooser { input, owned: &self.owned, goal, spec: planned.spec }.trial()?;
                    id.clone_from(&target.address.id);
                    steps.extend(target.step());
                }
            }
        }
        if steps.is_empty() {
            steps.extend(self.place(input.balancer_id, &trial)?);
        }
        Ok(steps)
    }
}
