//! A Service's steps for the security group.

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;

use super::{Planner, leftover};
use crate::azure::{
    intent::{Goal, Ports},
    layout::{Family, Kind},
    plan::{
        Shared, Step,
        deleted_nodes::known_among,
        security_rules::{
            Edit, RuleClaim, ServiceEdit, Shape, altered, denied_by_altered, intact_shape, let_in_by_hand,
        },
    },
};

impl Planner<'_> {
    /// The step for the rules that could not be traced to the Service after a write to its load balancer. A
    /// deleted Service's are closed. A live Service still needs them if that write is refused, so they move to
    /// interim rules, whose names say whose they are.
    pub(super) fn close_first(&self, is_moving: bool) -> Result<Option<Step>, Failure> {
        let intent = self.input.intent;
        let owned = &self.owned;
        let mut claims = Vec::new();
        if !owned.current_frontends.is_empty() {
            claims.extend(owned.claims_on_lost());
            claims.extend(owned.claims_on_additional()?);
        }
        claims.extend(owned.claim_on_nodes()?);
        if intent.goal.is_some() {
            claims.iter_mut().for_each(|claim| self.keep_serving(claim, is_moving));
        } else {
            let attached = owned.current_frontends.iter().filter_map(|current| current.address);
            // On an address that passes to another Service, only its ports show which rules are this one's.
            let untraceable = attached
                .filter(|address| !owned.is_tagged(*address) || owned.claim_on(*address).own_ports_only);
            claims.extend(untraceable.map(|address| owned.claim_on(address)));
        }
        claims.extend(owned.claim_on_misplaced_nodes()?);
        let mut edit = ServiceEdit::closing(&intent.own.prefix, claims);
        edit.narrowings = self.narrowings_of_dropped_ports()?;
        self.edit(edit)
    }

    fn keep_serving(&self, claim: &mut RuleClaim, is_moving: bool) {
        let own = &self.input.intent.own;
        let is_additional = claim.addresses.iter().all(|address| own.additional.contains(address));
        // A private address that the Service has lost may serve somebody else by now.
        if !claim.are_nodes
            && !is_additional
            && claim.addresses.iter().any(|address| self.input.world.is_private(address))
        {
            return;
        }
        claim.hands_over_to = Some(own.prefix.clone());
        // Rules with a port that is still in the spec are swapped later in one write, unless the
        // load balancer will forget the port, which the spec may then do too.
        let spared = if claim.are_nodes {
            claim.keeps_deny_all |= !own.floating;
            if own.floating {
                Ports::new()
            } else if is_moving {
                &own.node_ports - &self.owned.served_node_ports()
            } else {
                own.node_ports.clone()
            }
        } else if is_additional {
            claim.keeps_deny_all = true;
            own.guarded_ports().clone()
        } else {
            return;
        };
        claim.own_ports = &claim.own_ports - &spared;
        claim.others_ports.extend(spared);
    }

    /// Between two load balancers a private address is free, and whoever gets it must not get its rules too.
    pub(super) fn close_before_move(&self) -> Result<Option<Step>, Failure> {
        let balancer_id = self.input.balancer_id;
        if balancer_id.kind != Kind::Internal {
            return Ok(None);
        }
        let left = self.owned.current_frontends.iter().filter(|current| {
            current.balancer_id != balancer_id && current.balancer_id.kind == balancer_id.kind
        });
        // Its deny rules stay only if the status can show whose they are, should the move be cut short.
        let claim = |address| match self.input.intent.own.published.contains(&address) {
            true => {
                RuleClaim { keeps_deny_all: true, only_allow_rules: true, ..self.owned.claim_on(address) }
            }
            false => self.owned.claim_on(address),
        };
        let claims = left.filter_map(|current| current.address).map(claim).collect();
        self.edit(ServiceEdit::closing(&self.input.intent.own.prefix, claims))
    }

    /// The step that leaves the Service with exactly the security rules of `goal`, if one is needed.
    pub(super) fn secure(&self, goal: Option<&Goal>, frontends: &[IpAddr]) -> Result<Option<Step>, Failure> {
        let keeps_leftovers = self.keeps_old_rules(frontends);
        let mut edit = self.whole_edit(goal, frontends, keeps_leftovers)?;
        if keeps_leftovers {
            let in_use = self.addresses_to_open(frontends);
            let floats = self.input.intent.own.floating;
            edit.claims.retain(|claim| match claim.are_nodes {
                true => !floats && claim.is_in_use,
                false => !claim.addresses.is_disjoint(&in_use),
            });
            // Stock also opens node ports in a family that the Service lacks.
            for claim in edit.claims.iter_mut().filter(|claim| claim.are_nodes) {
                claim.addresses.retain(|node| self.input.intent.own.families.contains(&Family::of(*node)));
            }
        }
        edit.claims.extend(self.owned.claim_on_misplaced_nodes()?);
        if let Some(rest) = self.beside_older_rules(&edit)?
            && self.edit(rest)?.is_none()
        {
            return Ok(None);
        }
        self.edit(edit)
    }

    fn beside_older_rules(&self, edit: &ServiceEdit) -> Result<Option<ServiceEdit>, Failure> {
        let group = self.input.world.security()?;
        Ok(edit.beside_older_rules(group, self.input.intent.own.guarded_ports()))
    }

    /// Not if the Service is moving or losing an address, since an edit that the former provider never
    /// carried out makes old rules of its own.
    fn keeps_old_rules(&self, frontends: &[IpAddr]) -> bool {
        let own = &self.input.intent.own;
        let stays = |address| frontends.contains(address) || own.additional.contains(address);
        self.is_adopted() && !self.input.memory.has_moved && own.published.iter().all(stays)
    }

    /// Names the rules that `secure` has spared, once it has no more to do.
    pub(super) fn left_open(&self, goal: &Goal, frontends: &[IpAddr]) -> Result<Option<Warning>, Failure> {
        if !self.keeps_old_rules(frontends) {
            return Ok(None);
        }
        let group = self.input.world.security()?;
        let edit = self.whole_edit(Some(goal), frontends, false)?;
        let edit = Edit::Service(self.beside_older_rules(&edit)?.unwrap_or(edit));
        // Closing may need room that the group lacks, which is no reason to fail a Service that needs nothing.
        let Ok(tidied) = edit.applied(&self.input.layout.settings, group) else { return Ok(None) };
        let changed = tidied.rules.changes_since(&group.rules).filter_map(|[old, _]| old);
        let (denying, allowing): (Vec<_>, Vec<_>) =
            changed.partition(|rule| intact_shape(rule).as_ref().is_some_and(Shape::denies));
        let (what, rules) = if allowing.is_empty() { ("closed", denying) } else { ("open", allowing) };
        let names = Vec::from_iter(rules.iter().map(|rule| rule.name.as_str())).join(", ");
        Ok((!rules.is_empty()).then(|| leftover(format!("more {what} than this Service needs, in {names}"))))
    }

    /// Without floating IP, only its public additional addresses. A private one would be some machine.
    pub(super) fn addresses_to_open(&self, frontends: &[IpAddr]) -> BTreeSet<IpAddr> {
        let own = &self.input.intent.own;
        if own.floating {
            return own.additional.iter().chain(frontends).copied().collect();
        }
        own.additional.iter().copied().filter(|address| !self.input.world.is_private(address)).collect()
    }

    pub(super) fn edit(&self, edit: ServiceEdit) -> Result<Option<Step>, Failure> {
        let input = self.input;
        let group = input.world.security()?;
        // A Service that wants no rule depends on it too: a write that closed its old ones may have failed.
        let depends_on_it = !edit.only_closes || input.intent.goal.is_none() && !edit.claims.is_empty();
        let mut edit = Edit::Service(edit);
        let differs = !edit.applied(&input.layout.settings, group)?.is_same(group);
        let in_doubt = depends_on_it && self.is_in_doubt(Shared::Security, group.shell.state);
        if !differs && !in_doubt {
            return Ok(None);
        }
        if let Edit::Service(edit) = &mut edit {
            edit.claims.iter_mut().for_each(|claim| claim.note_rules(group));
            edit.altered = Some(altered(group));
            let denied = denied_by_altered(group);
            edit.spared_nodes = known_among(input.layout, input.world, input.members, &denied)?;
            edit.sharers = edit.sharers_in(input.world);
            for address in let_in_by_hand(group) {
                let served = self.owned.ports_served_at(address);
                let others = served.filter(|(rule, _)| self.owned.other_service(rule).is_some());
                edit.others_served.insert(address, others.map(|(_, port)| port).collect());
            }
        }
        Ok(Some(Step::Secure(edit)))
    }
}
