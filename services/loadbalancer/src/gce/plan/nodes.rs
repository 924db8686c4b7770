//! Following a change of nodes. Nothing is made for a Service here; `Ensure` does that.

use std::collections::BTreeSet;

use cloudgate_gce::Link;
use serde_json::{Value, json};

use super::{CloudView, Plan, backends::fill_pool, firewalls, groups};
use crate::gce::{
    names::{Names, Scheme, Shared},
    world::text,
};

/// A new pool of nodes may bring a new tag.
fn retag(plan: &mut Plan, cloud: CloudView<'_>, link: &Link) {
    // A rule with service accounts takes no tag, and is mended with its Service.
    let has_accounts = |rule: &Value| {
        rule["sourceServiceAccounts"][0].is_string() || rule["targetServiceAccounts"][0].is_string()
    };
    if cloud.world.get(link).is_some_and(|rule| !has_accounts(rule))
        && let Ok(tags) = firewalls::tags(cloud, link, cloud.is_whole && !cloud.hosts.keeps_leftovers)
    {
        plan.want(cloud.world, link, json!({"targetTags": tags}), Value::Null);
    }
}

/// What one Service has to itself.
pub fn own(cloud: CloudView<'_>, names: &Names) -> Plan {
    let mut plan = Plan::default();
    if cloud.world.has(&names.pool) {
        fill_pool(&mut plan, cloud, &names.pool);
    }
    let probes = Scheme::BOTH.map(|scheme| names.probe(&cloud.settings.location, scheme).firewall);
    for firewall in [&names.firewall, &names.deny_firewall].into_iter().chain(&probes) {
        retag(&mut plan, cloud, firewall);
    }
    plan
}

/// The groups, and the backend services on them. With no internal Service, the groups are not ours to fill.
pub fn shared(cloud: CloudView<'_>, shared: &Shared, services: &[Names]) -> Plan {
    let world = cloud.world;
    let mut plan = Plan::default();
    for scheme in Scheme::BOTH {
        retag(&mut plan, cloud, &shared.probe(&cloud.settings.location, scheme).firewall);
    }
    let own = BTreeSet::from_iter(services.iter().map(|names| &names.backend));
    let is_ours = |(link, service): &(Link, &Value)| {
        text(&service["loadBalancingScheme"]) == "INTERNAL"
            && (own.contains(link) || link.name().starts_with(&shared.backend_prefix()))
    };
    let backends = Vec::from_iter(world.all("backendServices").filter(is_ours));
    if !backends.is_empty()
        && let Some(groups) = groups::want(&mut plan, cloud, shared, &BTreeSet::new())
    {
        for (link, _) in backends {
            let wanted = groups::backends(cloud, &link, &groups, &json!({"balancingMode": "CONNECTION"}));
            plan.want(world, &link, json!({"backends": wanted}), Value::Null);
        }
    }
    plan
}
