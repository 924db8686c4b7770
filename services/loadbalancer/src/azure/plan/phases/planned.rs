//! A Service's steps for load balancers.

use std::net::IpAddr;

use cloudgate_azure::network::{Balancer, Entry, Frontend, State};
use cloudgate_runtime::Failure;
use ipnet::IpNet;
use serde_json::json;

use super::{Planner, lost};
use crate::azure::{
    intent::{FamilySpec, Goal, Hosts, addresses::Choice, annotations::SUBNET},
    layout::{BalancerId, Family, Kind},
    names::{self, Prefix},
    plan::{
        Shared, Step, addresses, choice,
        frontends::{self, Private, Source, Wanted},
        links,
        owned::CurrentFrontend,
        placement::{self, DesiredFrontend, Placement, Scope},
        pools::PoolId,
        strays,
        suspects::default_settings,
        targets::{Chooser, Target},
    },
};

/// One address family of a Service: what it should have, and what of that exists.
#[derive(Clone)]
pub struct Planned<'a> {
    pub spec: &'a FamilySpec,
    pub public: Option<Target>,
    pub desired: DesiredFrontend,
    pub frontend: Option<&'a str>,
    /// The place of its frontend in the load balancer, which is the order of addresses in the status.
    pub position: Option<usize>,
    pub address: Option<IpAddr>,
}

impl Planned<'_> {
    /// Whether the Service is about to be added to the tag of another's public IP.
    pub(super) fn joins_address(&self) -> bool {
        self.public.as_ref().and_then(|target| target.share.as_ref()).is_some_and(|share| share.joins)
    }
}

impl Planner<'_> {
    pub(super) fn plan_family<'a>(
        &'a self,
        goal: &Goal,
        spec: &'a FamilySpec,
    ) -> Result<Planned<'a>, Failure> {
        let input = self.input;
        let own = &self.input.intent.own;
        let public = (own.kind == Kind::Public)
            .then(|| Chooser { input, owned: &self.owned, goal, spec }.target())
            .transpose()?;
        let source = match &public {
            Some(target) => Source::Public(target.address.id.clone()),
            None => Source::Private(self.private_source(goal, spec)?),
        };
        let mut wanted =
            Wanted { name: own.prefix.frontend(goal.subnet.as_deref()) + own.suffix(spec.family), source };
        let balancer = self.balancer(input.balancer_id)?;
        if let Some(name) = balancer.and_then(|balancer| self.other_name(balancer, &wanted)) {
            wanted.name = name;
        }
        let current = balancer.and_then(|balancer| wanted.find(balancer, &own.prefix));
        let pool = PoolId::of_service(input.layout, input.balancer_id, own, &goal.hosts, spec.family).name;
        Ok(Planned {
            spec,
            address: public
                .as_ref()
                .map_or_else(|| current?.view.private_address, |target| target.address.address()),
            public,
            frontend: current.map(|current| current.name.as_str()),
            position: balancer.zip(current).and_then(|(balancer, current)| {
                balancer.frontends.iter().position(|known| known.name == current.name)
            }),
            desired: DesiredFrontend {
                frontend: wanted,
                rules: spec.rules.clone(),
                pool,
                pool_is_own: goal.hosts != Hosts::Assigned,
            },
        })
    }

    /// The name of the Service's frontend, where the usual one would cost it or others something.
    fn other_name(&self, balancer: &Balancer, wanted: &Wanted) -> Option<String> {
        let input = self.input;
        let prefix = &input.intent.own.prefix;
        let link_on = |frontend: &str| links::on_frontend(input.world, balancer, frontend);
        let mut current_frontends =
            self.owned.current_frontends.iter().filter(|current| current.balancer_id == input.balancer_id);
        // Renaming a frontend would cost its Private Link Service all its connections.
        let linked = current_frontends.find(|current| {
            let is_ours = |link| prefix.owns(&current.frontend.name) || links::is_set_up_by(input, link);
            link_on(&current.frontend.name).is_some_and(is_ours)
                && wanted.has_address_of(&current.frontend.view)
        });
        if let Some(current) = linked {
            return Some(current.frontend.name.clone());
        }
        if wanted.find(balancer, prefix).is_some() {
            return None;
        }
        // A link stays until the new address is known to work. Sharers keep an address that the Service has
        // only borrowed, or else a swap could never start.
        let namesake = balancer.frontends.named(&wanted.name)?;
        let is_shared = frontends::foreign_rules(balancer, &namesake.name, prefix).next().is_some();
        let stays = if is_shared { self.is_borrowed(namesake) } else { link_on(&namesake.name).is_some() };
        stays.then(|| names::spare_frontend(&wanted.name))
    }

    /// Whether the address of a frontend was chosen by a user, and not allocated for the Service.
    fn is_borrowed(&self, frontend: &Entry<Frontend>) -> bool {
        match &frontend.view.public_address {
            Some(reference) => {
                let public = self.input.world.address(&reference.id);
                public.is_some_and(|public| !addresses::is_own(self.input, &self.owned, public))
            }
            None => frontend
                .to_value()
                .is_ok_and(|json| json["properties"]["privateIPAllocationMethod"] == "Static"),
        }
    }

    fn private_source(&self, goal: &Goal, spec: &FamilySpec) -> Result<Private, Failure> {
        let input = self.input;
        let own = &input.intent.own;
        let subnet = input.subnet(goal.subnet.as_deref(), SUBNET)?;
        let ranges = subnet.prefixes().filter_map(|prefix| prefix.parse::<IpNet>().ok());
        let earlier = own.published.iter().chain(&input.memory.former_addresses).copied();
        let moving = lost::moving_addresses(input).filter(|moving| own.prefix.owns(&moving.trial.name));
        let earlier = earlier.chain(moving.map(|moving| moving.address));
        let mut private = Private {
            family: spec.family,
            subnet: subnet.id.clone(),
            subnet_is_annotated: goal.subnet.is_some(),
            ranges: ranges.filter(|range| Family::of(range.addr()) == spec.family).collect(),
            fixed: spec.address.fixed(),
            published: earlier.filter(|address| self.may_take_again(*address)).collect(),
            zones: input.world.zones.clone()?,
        };
        if goal.subnet.is_none() {
            self.stay_in_former_default_subnet(&mut private)?;
        }
        let is_in_subnet = |address: &IpAddr| private.ranges.iter().any(|range| range.contains(address));
        let is_here = |address| {
            let mut frontends =
                self.balancer(input.balancer_id).into_iter().flatten().flat_map(|it| it.frontends.iter());
            frontends.any(|frontend| frontend.view.private_address == Some(address))
        };
        // Stock leaves a frontend in another subnet as long as it has the address, and so do we.
        if let Choice::Fixed { address, field } = &spec.address
            && !is_in_subnet(address)
            && !is_here(*address)
        {
            return Err(Failure::invalid(field, format!("{address} is outside subnet {}", subnet.id.name())));
        }
        // An edit that was taken back may have left a second address here. The published one comes along.
        let own_frontends = || {
            self.owned
                .current_frontends
                .iter()
                .filter(|current| private.is_own(current.frontend, &own.prefix))
        };
        if private.fixed.is_none() && own_frontends().any(|current| current.balancer_id == input.balancer_id)
        {
            let mut elsewhere = own_frontends()
                .filter(|current| current.balancer_id != input.balancer_id)
                .filter_map(|current| current.address);
            let published =
                elsewhere.find(|address| own.published.contains(address) && is_in_subnet(address));
            private.fixed = published;
        }
        Ok(private)
    }

    /// Whether a private address that the Service has had is free, or still its own.
    fn may_take_again(&self, address: IpAddr) -> bool {
        let input = self.input;
        let balancers = input.world.own_balancers(input.layout).into_iter().flatten();
        let mut frontends = balancers.flat_map(|(_, balancer)| balancer.frontends.iter());
        let is_taken = frontends.any(|frontend| frontend.view.private_address == Some(address));
        let is_here = self
            .owned
            .current_frontends
            .iter()
            .any(|current| current.balancer_id == input.balancer_id && current.address == Some(address));
        !input.memory.published_is_taken && (!is_taken || is_here)
    }

    /// `subnetName` is the default for new frontends. One that is renamed or moved keeps its subnet.
    fn stay_in_former_default_subnet(&self, private: &mut Private) -> Result<(), Failure> {
        let own = &self.input.intent.own;
        let is_unannotated = |name: &str| {
            let plain =
                |family: Family| name.eq_ignore_ascii_case(&(own.prefix.frontend(None) + family.suffix()));
            Family::BOTH.into_iter().any(plain) || names::is_trial(name)
        };
        let balancers = self.input.world.own_balancers(self.input.layout)?;
        for frontend in balancers.flat_map(|(_, balancer)| own.prefix.entries(&balancer.frontends)) {
            let Some((subnet, address)) = frontend.view.subnet.as_ref().zip(frontend.view.private_address)
            else {
                continue;
            };
            let mut kept =
                if names::is_trial(&frontend.name) { private.published.clone() } else { vec![address] };
            kept.retain(|kept| {
                Family::of(*kept) == private.family && private.fixed.is_none_or(|fixed| fixed == *kept)
            });
            let is_in_other = subnet.id != private.subnet && Family::of(address) == private.family;
            if is_in_other && !kept.is_empty() && is_unannotated(&frontend.name) {
                private.subnet = subnet.id.clone();
                private.ranges = kept.into_iter().map(IpNet::from).collect();
                break;
            }
        }
        Ok(())
    }

    /// A private frontend cannot change its family. When a Service gains or loses one, the name that a family
    /// needs has to be freed in an earlier write. Until then that family stays as it is.
    pub(super) fn without_renamed<'a>(
        &self,
        planned_frontends: &[Planned<'a>],
    ) -> Result<Vec<Planned<'a>>, Failure> {
        let Some(balancer) = self.balancer(self.input.balancer_id)? else {
            return Ok(planned_frontends.to_vec());
        };
        let prefix = &self.input.intent.own.prefix;
        let for_now = |planned: &Planned<'a>| {
            let mut planned = planned.clone();
            let Source::Private(private) = &planned.desired.frontend.source else { return Some(planned) };
            let namesake = balancer.frontends.named(&planned.desired.frontend.name);
            let is_blocked =
                namesake.is_some_and(|it| Family::ipv6_if(it.view.is_private_ipv6()) != private.family);
            if is_blocked && planned.frontend.is_none() {
                let present = balancer.frontends.iter().find(|frontend| private.is_own(frontend, prefix))?;
                planned.desired.frontend.name.clone_from(&present.name);
            }
            Some(planned)
        };
        Ok(planned_frontends.iter().filter_map(for_now).collect())
    }

    /// The step that tries new settings on the Service's present rules, before `place` removes any of those.
    ///
    /// ARM can accept a write and then fail it for a setting. If the process dies just then, the next one can
    /// reset the setting, but nothing would tell it of the rules that the write has removed.
    pub(super) fn try_settings(&self, place: &Step) -> Result<Option<Step>, Failure> {
        let Step::Place { balancer_id, placement, .. } = place else { return Ok(None) };
        let own = &self.input.intent.own;
        let wanted = || placement.desired_frontends.iter().flat_map(|desired| &desired.rules.rules);
        let (Some(before), Some(first)) = (self.balancer(*balancer_id)?, wanted().next()) else {
            return Ok(None);
        };
        let mut present = own.prefix.entries(&before.rules);
        if own.published.is_empty() || present.all(|rule| wanted().any(|kept| rule.is_named(&kept.name))) {
            return Ok(None);
        }
        let settings = json!({
            "idleTimeoutInMinutes": first.properties.idle_timeout_in_minutes,
            "loadDistribution": first.properties.load_distribution,
        });
        let placement =
            Placement { scope: Scope::Settings(settings.clone()), ..Placement::leaving(&own.prefix) };
        let differs = !placement.applied(self.input.layout, *balancer_id, before)?.is_same(before);
        // Settings that are in a failed load balancer may be what it failed for. The defaults never are.
        let is_tuned = settings != default_settings();
        let in_doubt = is_tuned && self.is_in_doubt(Shared::Balancer(*balancer_id), before.shell.state);
        Ok((differs || in_doubt).then_some(Step::Place {
            balancer_id: *balancer_id,
            placement,
            former_addresses: Vec::new(),
            new_pools: false,
            moves_it: false,
        }))
    }

    pub(super) fn leave(&self, leaves: impl Fn(BalancerId) -> bool) -> Result<Vec<Step>, Failure> {
        let sites = self.input.layout.balancer_ids().filter(|balancer_id| leaves(*balancer_id));
        sites.filter_map(|balancer_id| self.place(balancer_id, &[]).transpose()).collect()
    }

    /// The next step toward having exactly `planned_frontends` on a load balancer, if one is needed.
    pub(super) fn place(
        &self,
        balancer_id: BalancerId,
        planned_frontends: &[Planned<'_>],
    ) -> Result<Option<Step>, Failure> {
        self.place_sparing(balancer_id, planned_frontends, Vec::new())
    }

    /// The same, but frontends stay for as long as a Private Link Service holds them.
    pub(super) fn place_beside_links(
        &self,
        planned_frontends: &[Planned<'_>],
    ) -> Result<Option<Step>, Failure> {
        let input = self.input;
        let here =
            self.owned.current_frontends.iter().filter(|current| current.balancer_id == input.balancer_id);
        let linked = here.filter(|current| {
            links::on_frontend(input.world, current.balancer, &current.frontend.name).is_some()
        });
        self.place_sparing(
            input.balancer_id,
            planned_frontends,
            linked.map(|current| current.frontend.name.clone()).collect(),
        )
    }

    fn place_sparing(
        &self,
        balancer_id: BalancerId,
        planned_frontends: &[Planned<'_>],
        mut spared: Vec<String>,
    ) -> Result<Option<Step>, Failure> {
        let input = self.input;
        let own = &self.input.intent.own;
        let current_frontends =
            || self.owned.current_frontends.iter().filter(|current| current.balancer_id == balancer_id);
        let has_trace = |balancer: &Balancer| {
            let failed_to_empty = balancer.shell.state == State::Failed && balancer.frontends.is_empty();
            failed_to_empty
                || choice::is_on(balancer, &own.prefix)
                || own.prefix.entries(&balancer.probes).next().is_some()
        };
        // After a removal that failed, only the address still says where its frontend was.
        let holders = self.owned.tagged.iter().filter_map(|public| public.holder());
        let holds_an_address =
            holders.filter_map(|holder| input.layout.balancer_id_of(holder)).any(|at| at == balancer_id);
        // With many load balancers, most have nothing to do with the Service.
        if balancer_id.pair != input.balancer_id.pair
            && !holds_an_address
            && current_frontends().next().is_none()
            && !self.balancer(balancer_id)?.is_some_and(has_trace)
        {
            return Ok(None);
        }
        let has_silent_peer = |address: IpAddr| {
            !self.owned.is_sole_user(address)
                && input
                    .live_peers()
                    .any(|peer| !peer.has_rules && peer.footprint.published.contains(&address))
        };
        let name = |current: &CurrentFrontend<'_>| current.frontend.name.clone();
        spared.extend(
            current_frontends().filter(|current| current.address.is_some_and(has_silent_peer)).map(name),
        );
        let before = placement::base(input.layout, balancer_id, input.world)?;
        let strays_on = |current: &CurrentFrontend<'_>| {
            let is_kept =
                planned_frontends.iter().any(|planned| planned.frontend == Some(&current.frontend.name));
            if is_kept { strays::in_the_way(&self.owned, current) } else { strays::on(&self.owned, current) }
        };
        let placement = Placement {
            desired_frontends: planned_frontends.iter().map(|planned| planned.desired.clone()).collect(),
            used: current_frontends().map(name).collect(),
            spared,
            strays: match input.intent.goal {
                Some(_) if planned_frontends.is_empty() => Vec::new(),
                _ => current_frontends().flat_map(strays_on).collect(),
            },
            own_pools: Family::BOTH.map(|family| names::local_pool(&own.name, family)).into(),
            // Stock looks at the twin in each sync, and tags it.
            tags_it: input.intent.goal.is_some() && balancer_id == input.balancer_id.twin(),
            is_unserved: own.published.is_empty(),
            name: (!planned_frontends.is_empty()).then(|| own.name.clone()),
            expects_no_others: input.intent.expects_no_others,
            ..Placement::leaving(&own.prefix)
        };
        let after = placement.applied(input.layout, balancer_id, &before)?;
        // Matching entries on a failed or changing load balancer may never have taken effect.
        // Nor may their removal from one that the Service may have come from. If that removed the last frontend,
        // no other Service would ever write it again.
        let was_there = before.shell.state == State::Failed
            && (holds_an_address
                || before.frontends.is_empty()
                || own.published.is_empty() && input.intent.goal.is_none()
                || own
                    .published
                    .iter()
                    .any(|address| input.world.is_private(address) == (balancer_id.kind == Kind::Internal)));
        let in_doubt = (balancer_id == input.balancer_id || was_there)
            && self.is_in_doubt(Shared::Balancer(balancer_id), before.shell.state);
        if after.is_same(&before) && !in_doubt {
            return Ok(None);
        }
        let nodes = input.members.filter(|_| !input.layout.settings.has_several_pairs());
        let nodes = nodes.map_or(0, |members| members.pool_members(Family::V4).named.len());
        placement::check_limits(input.layout, balancer_id, input.world, [&before, &after], nodes)?;

        // Sharers that leave together take the frontend away in one write, though none does so alone.
        let is_leaving =
            |rule: &str| Prefix::of_name(rule).is_some_and(|prefix| input.deleting.contains_key(&prefix));
        let is_deserted = |frontend: &&String| {
            planned_frontends.is_empty()
                && !placement.spared.contains(frontend)
                && Prefix::of_name(frontend).is_some()
                && after.all_rules().all(|rule| !rule.view.uses(frontend) || is_leaving(&rule.name))
        };
        let changed =
            after.frontends.changes_since(&before.frontends).filter_map(|[old, _]| Some(&old?.name));
        let doomed = changed.chain(placement.used.iter().filter(is_deserted));
        let doomed: Vec<_> =
            doomed.map(|frontend| before.shell.id.child(Balancer::FRONTENDS, frontend)).collect();
        let new_pools = after.pools.changes_since(&before.pools).any(|[old, _]| old.is_none());
        let moves_it = after.frontends.changes_since(&before.frontends).next().is_some()
            || after.rules.changes_since(&before.rules).next().is_some();
        let former_addresses = current_frontends().filter_map(|current| current.address).collect();
        Ok(links::release(input, balancer_id, &doomed)?.or(Some(Step::Place {
            balancer_id,
            placement,
            former_addresses,
            new_pools,
            moves_it,
        })))
    }
}
