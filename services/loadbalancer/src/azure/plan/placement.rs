//! A Service's entries on one load balancer, and the write that a batch of them comes to.

use cloudgate_azure::network::{Balancer, State};
use cloudgate_runtime::Failure;
use serde_json::json;

use super::{Draft, Write, defect, entries, frontends};
use crate::azure::{
    intent::Rules,
    layout::{Kind, Layout},
    names::Prefix,
};

/// What one Service wants of one load balancer. It can be applied to any later state of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub prefix: Prefix,
    /// `None` takes the Service off the load balancer.
    pub goal: Option<(frontends::Wanted, Rules)>,
    /// Frontends that the Service is known to use, though they may show no trace of it.
    pub used: Vec<String>,
    /// Frontends that another Service uses in that way.
    pub spared: Vec<String>,
}

impl Placement {
    /// The load balancer with this placement made.
    pub fn applied(&self, layout: &Layout, before: &Balancer) -> Result<Balancer, Failure> {
        let (prefix, mut balancer) = (&self.prefix, before.clone());
        let (mut frontend, no_rules) = (None, Rules::default());
        let wanted = self.goal.as_ref().map_or(&no_rules, |(_, rules)| rules);
        if let Some((wanted_frontend, _)) = &self.goal {
            let name = wanted_frontend.provide(&mut balancer, prefix)?;
            self.put_rules(layout, &mut balancer, &name, wanted)?;
            frontend = Some(name);
        }
        balancer.rules.remove_if(|rule| {
            prefix.owns(&rule.name) && !wanted.rules.iter().any(|kept| rule.is_named(&kept.name))
        });

        let rest = balancer.clone();
        balancer.probes.remove_if(|probe| {
            prefix.owns(&probe.name)
                && !rest
                    .rules
                    .iter()
                    .filter_map(|rule| rule.view.probe.as_ref())
                    .any(|used| used.id.is_named(&probe.name))
        });
        let belongs = frontends::belongs_to(before, prefix);
        balancer.frontends.remove_if(|candidate| {
            (belongs(candidate) || self.used.iter().any(|name| candidate.is_named(name)))
                && !frontend.iter().chain(&self.spared).any(|name| candidate.is_named(name))
                // One that somebody made by hand is theirs, even when a Service has used it.
                && Prefix::of_name(&candidate.name).is_some()
                && !rest.all_rules().any(|rule| rule.view.uses(&candidate.name))
        });

        if !before.is_standard && (self.goal.is_some() || !balancer.is_same(before)) {
            let message = format!(
                "load balancer {} is not of the Standard SKU, and cloudgate leaves it alone",
                before.shell.id.name()
            );
            return Err(Failure::precondition("UnsupportedSetting", message));
        }
        Ok(balancer)
    }

    fn put_rules(
        &self,
        layout: &Layout,
        balancer: &mut Balancer,
        frontend: &str,
        wanted: &Rules,
    ) -> Result<(), Failure> {
        balancer.shell.tags.include(&layout.settings.network.tags);
        match balancer.pools.named(&layout.cluster) {
            Some(pool) => super::pools::check_type(layout, pool)?,
            None => balancer.pools.put(&json!({"name": layout.cluster, "properties": {}})).map_err(defect)?,
        }
        for (name, probe) in &wanted.probes {
            entries::set(
                &mut balancer.probes,
                name,
                &serde_json::to_value(probe).map_err(defect)?,
                &["requestPath"],
            )?;
        }
        let id = balancer.shell.id.clone();
        for rule in &wanted.rules {
            let mut others = balancer.all_rules().filter(|other| !self.prefix.owns(&other.name));
            if let Some(other) = others.find(|other| {
                other.view.listens_on(rule.transport.in_rules(), rule.port) && other.view.uses(frontend)
            }) {
                let message = format!(
                    "{} port {} of this address is taken by rule {}",
                    rule.transport.in_names(),
                    rule.port,
                    other.name
                );
                return Err(Failure::precondition("PortInUse", message).at("spec.ports"));
            }
            drop(others);
            let mut properties = serde_json::to_value(&rule.properties).map_err(defect)?;
            properties["frontendIPConfiguration"] = json!({"id": id.child(Balancer::FRONTENDS, frontend)});
            properties["backendAddressPool"] = json!({"id": id.child(Balancer::POOLS, &layout.cluster)});
            if let Some(probe) = &rule.probe {
                properties["probe"] = json!({"id": id.child(Balancer::PROBES, probe)});
            }
            entries::set(&mut balancer.rules, &rule.name, &properties, &["probe"])?;
        }
        Ok(())
    }
}

/// The observed load balancer, or an empty one to start from.
pub fn base(layout: &Layout, kind: Kind, observed: Option<&Balancer>) -> Result<Balancer, Failure> {
    match observed {
        Some(balancer) => Ok(balancer.clone()),
        None => Balancer::new(&layout.balancer(kind), &layout.settings.network.location).map_err(defect),
    }
}

/// Whether nothing is left that anyone could miss.
pub fn is_spent(layout: &Layout, balancer: &Balancer) -> bool {
    let ipv6_pool = format!("{}-IPv6", layout.cluster);
    balancer.frontends.is_empty()
        && balancer.probes.is_empty()
        && balancer.pools.iter().all(|pool| pool.is_named(&layout.cluster) || pool.is_named(&ipv6_pool))
}

/// The one write that makes all the placements that can be made. Their order does not matter.
pub fn draft(
    layout: &Layout,
    before: &Balancer,
    placements: &[&Placement],
) -> Result<Draft<Balancer>, Failure> {
    let mut balancer = before.clone();
    // Removals go first, since they free ports.
    let mut ordered: Vec<_> = placements.iter().enumerate().collect();
    ordered.sort_by_key(|(_, placement)| (placement.goal.is_some(), &placement.prefix));
    let mut refused = Vec::new();
    for (index, placement) in ordered {
        match placement.applied(layout, &balancer) {
            Ok(after) => balancer = after,
            Err(failure) => refused.push((index, failure)),
        }
    }
    let rewrite = before.shell.state == State::Failed && before.is_standard;
    let write = match &before.shell.etag {
        _ if balancer.is_same(before) && !rewrite => None,
        Some(etag) if is_spent(layout, &balancer) => {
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
