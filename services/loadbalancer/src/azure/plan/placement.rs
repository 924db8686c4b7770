//! A Service's entries on one load balancer, and the write that a batch of them comes to.

use cloudgate_azure::{
    config::balancing::BASIC_IS_RETIRED,
    network::{Balancer, Rule, State},
};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{
    Draft, World, Write,
    clashes::{POOL_IN_USE, PORT_IN_USE},
    defect, entries, former_pools, frontends,
    handover::Handover,
    name_marks,
    strays::Stray,
};
use crate::azure::{
    intent::{Rules, Transport},
    layout::{BalancerId, Kind, Layout},
    limits,
    names::{self, Prefix, SHARED_PROBE},
};

/// What a Service has on a load balancer in one address family.
#[derive(Clone, Debug, PartialEq)]
pub struct DesiredFrontend {
    pub frontend: frontends::Wanted,
    pub rules: Rules,
    pub pool: String,
    pub pool_is_own: bool,
}

/// What one Service wants of one load balancer. It can be applied to any later state of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub prefix: Prefix,
    /// With none, the Service is taken off the load balancer.
    pub desired_frontends: Vec<DesiredFrontend>,
    /// Frontends that the Service is known to use, though they may show no trace of it.
    pub used: Vec<String>,
    /// Frontends that another Service uses in that way.
    pub spared: Vec<String>,
    /// Other Services' rules that were moved by hand onto a frontend which is to go.
    pub strays: Vec<Stray>,
    /// The pools that go with its last rule to them.
    pub own_pools: Vec<String>,
    /// Whether the load balancer gets the configured tags even without frontends.
    pub tags_it: bool,
    /// Whether the Service has no address in its status, so that nobody relies on its entries yet.
    pub is_unserved: bool,
    /// The Service's `namespace/name`, if it is to be on the load balancer afterwards.
    pub name: Option<String>,
    /// Whether the caller has found the load balancers without any Service, and relies on that.
    pub expects_no_others: bool,
    pub scope: Scope,
}

/// How much of the Service a placement changes.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    /// It gets its `desired_frontends`, and loses all else.
    Whole,
    /// It loses just this entry of this list, which is how an orphan goes.
    Entry(&'static str, String),
    /// Its rules get these properties.
    Settings(Value),
    Handover(Handover),
    FormerPools(former_pools::Edit),
}

/// Whether a rule gets any of the traffic to a port. Port 0 and SCTP, which Azure calls `All`, overlap others.
fn overlaps(rule: &Rule, transport: Transport, port: u16) -> bool {
    let has_all_ports = port == 0 || rule.frontend_port == Some(0);
    let protocol = if transport == Transport::Sctp { rule.protocol.as_str() } else { transport.in_rules() };
    has_all_ports && rule.frontend().is_some() || rule.listens_on(protocol, port)
}

impl Placement {
    /// Takes the Service off the load balancer.
    pub fn leaving(prefix: &Prefix) -> Self {
        Self {
            prefix: prefix.clone(),
            desired_frontends: Vec::new(),
            used: Vec::new(),
            spared: Vec::new(),
            strays: Vec::new(),
            own_pools: Vec::new(),
            tags_it: false,
            is_unserved: false,
            name: None,
            expects_no_others: false,
            scope: Scope::Whole,
        }
    }

    pub fn only_removes(&self) -> bool {
        self.desired_frontends.is_empty() && matches!(self.scope, Scope::Whole | Scope::Entry(..))
    }

    /// The load balancer with this placement made.
    pub fn applied(
        &self,
        layout: &Layout,
        balancer_id: BalancerId,
        before: &Balancer,
    ) -> Result<Balancer, Failure> {
        if let Scope::Handover(handover) = &self.scope
            && before.is_standard
        {
            return handover.applied(before, &self.prefix);
        }
        let prefix = &self.prefix;
        let mut balancer = before.clone();
        if let Scope::FormerPools(edit) = &self.scope {
            edit.apply(layout, &mut balancer)?;
            return Ok(balancer);
        }
        if let Scope::Settings(settings) = &self.scope {
            for rule in prefix.entries(&before.rules) {
                entries::set(&mut balancer.rules, &rule.name, settings, &[])?;
            }
            return Ok(balancer);
        }
        for stray in &self.strays {
            stray.send_home(&mut balancer)?;
        }
        let mut kept = self.spared.clone();
        for desired in &self.desired_frontends {
            let name = desired.frontend.provide(&mut balancer, before, prefix)?;
            self.put_rules(layout, balancer_id, &mut balancer, &name, desired)?;
            kept.push(name);
        }
        if self.tags_it && before.is_standard && !before.frontends.is_empty() {
            layout.settings.tag_shared(&mut balancer.shell.tags);
        }
        let may_go = |list: &str, name: &str| match &self.scope {
            Scope::Entry(only, named) => *only == list && named.eq_ignore_ascii_case(name),
            _ => true,
        };
        let wanted = || self.desired_frontends.iter().flat_map(|desired| &desired.rules.rules);
        balancer.rules.remove_if(|rule| {
            prefix.owns(&rule.name)
                && may_go(Balancer::RULES, &rule.name)
                && !wanted().any(|kept| rule.is_named(&kept.name))
        });

        let rest = balancer.clone();
        let belongs = frontends::belongs_to(before, prefix);
        balancer.frontends.remove_if(|candidate| {
            (belongs(candidate) || self.used.iter().any(|name| candidate.is_named(name)))
                && may_go(Balancer::FRONTENDS, &candidate.name)
                && !kept.iter().any(|name| candidate.is_named(name))
                // One that somebody made by hand is theirs, even when a Service has used it.
                && Prefix::of_name(&candidate.name).is_some()
                && !rest.all_rules().any(|rule| rule.view.uses(&candidate.name))
        });
        let former = || before.rules.iter().filter(|rule| prefix.owns(&rule.name)).map(|rule| &rule.view);
        let lost_last_frontend = balancer.frontends.is_empty() && !before.frontends.is_empty();
        balancer.probes.remove_if(|probe| {
            let is_own = prefix.owns(&probe.name) && may_go(Balancer::PROBES, &probe.name);
            let was_shared = || {
                probe.is_named(SHARED_PROBE)
                    && (lost_last_frontend || former().any(|rule| rule.is_probed_by(SHARED_PROBE)))
            };
            (is_own || was_shared()) && !rest.rules.iter().any(|rule| rule.view.is_probed_by(&probe.name))
        });
        // The name alone proves nothing: a user's pool can have it too.
        balancer.pools.remove_if(|pool| {
            self.own_pools.iter().any(|name| pool.is_named(name))
                && !layout.is_node_pool(&pool.name)
                && (former().any(|rule| rule.sends_to(&pool.name))
                    || layout.settings.has_several_pairs() && !self.used.is_empty())
                && !self.desired_frontends.iter().any(|desired| pool.is_named(&desired.pool))
                && !rest.all_rules().any(|rule| rule.view.sends_to(&pool.name))
        });

        if !before.is_standard && (!self.desired_frontends.is_empty() || !balancer.is_same(before)) {
            let message = format!(
                "load balancer {} is not of the Standard SKU, and cloudgate leaves it alone. {BASIC_IS_RETIRED}",
                before.shell.id.name()
            );
            return Err(Failure::precondition("UnsupportedSetting", message));
        }
        Ok(balancer)
    }

    /// Names such as a-b/c and a/b-c give the same pool, and a user's outbound rule may have one like it.
    fn check_pool_is_free(&self, layout: &Layout, balancer: &Balancer, pool: &str) -> Result<(), Failure> {
        let user =
            balancer.all_rules().find(|rule| rule.view.sends_to(pool) && !self.prefix.owns(&rule.name));
        let user = match user {
            Some(rule) => format!("rule {}", rule.name),
            None if layout.is_node_pool(pool) => "the cluster's nodes".into(),
            None => return Ok(()),
        };
        let message =
            format!("its backend pool would be named {pool}, like that of {user}; rename the Service");
        Err(Failure::precondition(POOL_IN_USE, message))
    }

    fn put_rules(
        &self,
        layout: &Layout,
        balancer_id: BalancerId,
        balancer: &mut Balancer,
        frontend: &str,
        desired: &DesiredFrontend,
    ) -> Result<(), Failure> {
        if desired.pool_is_own {
            self.check_pool_is_free(layout, balancer, &desired.pool)?;
        }
        layout.settings.tag_shared(&mut balancer.shell.tags);
        match balancer.pools.named(&desired.pool) {
            Some(_) if layout.settings.is_preconfigured(balancer_id.kind) => {}
            Some(pool) => super::pools::check_type(layout, pool)?,
            None => balancer.pools.put(&json!({"name": desired.pool, "properties": {}})).map_err(defect)?,
        }
        for (name, probe) in &desired.rules.probes {
            entries::set(
                &mut balancer.probes,
                name,
                &serde_json::to_value(probe).map_err(defect)?,
                &["requestPath"],
            )?;
        }
        let id = balancer.shell.id.clone();
        for rule in &desired.rules.rules {
            // Overlaps that Azure accepts and that exist already are left as they are.
            let is_present = balancer.rules.named(&rule.name).is_some_and(|present| {
                present.view.uses(frontend) && present.view.frontend_port == Some(rule.port)
            });
            let mut others = balancer.all_rules().filter(|other| !self.prefix.owns(&other.name));
            if !is_present
                && let Some(other) = others.find(|other| {
                    // A rule whose port was changed by hand will get back the one in its name.
                    let has_it = overlaps(&other.view, rule.transport, rule.port)
                        || names::is_rule_for(&other.name, rule.transport.in_names(), rule.port);
                    has_it && other.view.uses(frontend)
                })
            {
                let port = match rule.port {
                    0 => "a port among the HA ports".into(),
                    port => format!("{} port {port}", rule.transport.in_names()),
                };
                let message = format!("{port} of this address is taken by rule {}", other.name);
                return Err(Failure::precondition(PORT_IN_USE, message).at("spec.ports"));
            }
            drop(others);
            let mut properties = serde_json::to_value(&rule.properties).map_err(defect)?;
            properties["frontendIPConfiguration"] = json!({"id": id.child(Balancer::FRONTENDS, frontend)});
            properties["backendAddressPool"] = json!({"id": id.child(Balancer::POOLS, &desired.pool)});
            if let Some(probe) = &rule.probe {
                properties["probe"] = json!({"id": id.child(Balancer::PROBES, probe)});
            }
            entries::set(&mut balancer.rules, &rule.name, &properties, &["probe"])?;
        }
        Ok(())
    }
}

/// The observed load balancer, or an empty one to start from.
pub fn base(layout: &Layout, balancer_id: BalancerId, world: &World) -> Result<Balancer, Failure> {
    match world.balancer(layout.balancer(balancer_id))? {
        Some(balancer) => Ok(balancer.clone()),
        None => Balancer::new(layout.balancer(balancer_id), layout.settings.located()).map_err(defect),
    }
}

/// Whether nothing is left that anyone could miss.
pub fn is_spent(layout: &Layout, balancer_id: BalancerId, balancer: &Balancer) -> bool {
    let is_of_nodes = |pool: &String| {
        layout.is_node_pool(pool)
            || layout.is_retired_pool(balancer_id, pool)
            || former_pools::on(layout, balancer).contains(pool)
    };
    balancer.frontends.is_empty()
        && balancer.probes.is_empty()
        && balancer.pools.iter().all(|pool| is_of_nodes(&pool.name))
        && !layout.settings.is_preconfigured(balancer_id.kind)
}

pub fn check_limits(
    layout: &Layout,
    balancer_id: BalancerId,
    world: &World,
    [before, after]: [&Balancer; 2],
    nodes: usize,
) -> Result<(), Failure> {
    let twin = world.balancer(layout.balancer(balancer_id.twin()))?;
    let usage = |balancer| limits::of_balancer(layout, balancer, twin, nodes);
    layout.settings.limits.check(&before.shell.id, || usage(before), usage(after))
}

/// The one write that makes all the placements that can be made. Their order does not matter.
pub fn draft(
    layout: &Layout,
    balancer_id: BalancerId,
    world: &World,
    before: &Balancer,
    placements: &[&Placement],
) -> Result<Draft<Balancer>, Failure> {
    let mut balancer = before.clone();
    // Removals go first, since they free ports and room.
    let mut ordered: Vec<_> = placements.iter().enumerate().collect();
    ordered.sort_by_key(|(_, placement)| (!placement.desired_frontends.is_empty(), &placement.prefix));
    let mut refused = Vec::new();
    for (index, placement) in ordered {
        let fits = |after| check_limits(layout, balancer_id, world, [&balancer, &after], 0).map(|()| after);
        match placement.applied(layout, balancer_id, &balancer).and_then(fits) {
            Ok(after) => balancer = after,
            Err(failure) => refused.push((index, failure)),
        }
    }
    // Marks are never the only reason for a write, so a takeover makes none.
    if balancer_id.kind == Kind::Internal && !balancer.is_same(before) {
        let named = placements.iter().filter_map(|one| Some((&one.prefix, one.name.as_deref()?)));
        balancer.shell.tags = name_marks::updated(&layout.settings, &balancer, named);
    }
    let rewrite = before.shell.state == State::Failed && before.is_standard;
    let write = match &before.shell.etag {
        _ if balancer.is_same(before) && !rewrite => None,
        Some(etag) if is_spent(layout, balancer_id, &balancer) => {
            Some(Write::Delete { id: before.shell.id.clone(), etag: etag.clone() })
        }
        etag => Some(Write::Put {
            id: before.shell.id.clone(),
            etag: etag.clone(),
            json: balancer.to_json().map_err(defect)?,
        }),
    };
    Ok(Draft { write, refused, after: balancer })
}
