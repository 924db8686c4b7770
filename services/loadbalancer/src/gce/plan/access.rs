//! The firewall rules of one Service.

use cloudgate_gce::Link;
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{
    CloudView, Plan, backends,
    firewalls::{self, PRIORITY},
    foreign, merged,
    service::Wish,
};
use crate::gce::{
    holders::reservation_of,
    intent::EVERYBODY,
    names::{CLUSTER_KEY, Names, Scheme},
    world::{text, texts},
};

fn denies(cloud: CloudView<'_>, wish: &Wish<'_>) -> bool {
    wish.intent.scheme == Scheme::External && cloud.settings.flags.denies
}

/// At the same priority, a rule that denies wins.
fn priority(cloud: CloudView<'_>, wish: &Wish<'_>) -> u64 {
    PRIORITY - u64::from(denies(cloud, wish))
}

/// What to deny at the Service's address, and at which priority.
fn denial(cloud: CloudView<'_>, wish: &Wish<'_>, ip: &str) -> Option<Value> {
    if denies(cloud, wish) {
        return Some(json!({"denied": [{"IPProtocol": "all"}], "priority": PRIORITY}));
    }
    let exposed = foreign::exposed_node_ports(cloud, wish, ip);
    let priority = PRIORITY.min(*exposed.values().min()?);
    Some(json!({"denied": firewalls::allowing("tcp", exposed.into_keys()), "priority": priority}))
}

/// Deletes the rule that denies all else once the flag is off, and says whether it has gone.
/// The rules that allow keep their lead until then.
pub fn lift_denial(plan: &mut Plan, cloud: CloudView<'_>, wish: &Wish<'_>) -> bool {
    let link = &wish.names.deny_firewall;
    let denies_all = cloud.world.get(link).is_some_and(|rule| rule["denied"][0]["IPProtocol"] == "all");
    let must_go = denies_all && !cloud.settings.flags.denies;
    if must_go {
        plan.delete(link);
    }
    !must_go
}

/// A shared VPC's administrator deletes a rule after all else has gone, so there it must itself say whose it is.
fn description(cloud: CloudView<'_>, wish: &Wish<'_>, link: &Link, ip: &str) -> String {
    let stocks = wish.names.firewall_description(ip);
    let is_stocks = cloud.world.get(link).is_some_and(|rule| text(&rule["description"]) == stocks);
    if is_stocks || !cloud.settings.location.is_shared_vpc() {
        return stocks;
    }
    format!(r#"{}, "{CLUSTER_KEY}":"{}"}}"#, stocks.trim_end_matches('}'), wish.names.shared.0)
}

fn want(
    plan: &mut Plan,
    cloud: CloudView<'_>,
    wish: &Wish<'_>,
    link: &Link,
    wanted: Value,
) -> Result<bool, Failure> {
    let tags = firewalls::tags(cloud, link, cloud.is_whole && !wish.intent.is_adopted)?;
    Ok(firewalls::want(plan, cloud, link, merged(wanted, json!({"targetTags": tags}))))
}

/// Lets health checks in, and says whether they are. `ip` is `None` while the Service is not on its address.
pub fn probes(
    plan: &mut Plan,
    cloud: CloudView<'_>,
    wish: &Wish<'_>,
    ip: Option<&str>,
) -> Result<bool, Failure> {
    let link = &wish.probe.firewall;
    let present = cloud.world.get(link).map(|rule| Vec::from_iter(texts(&rule["destinationRanges"])));
    let own = match (wish.intent.scheme, wish.intent.local, ip) {
        (Scheme::Internal, ..) => json!({"description": "", "destinationRanges": []}),
        (Scheme::External, Some(_), None) => return Ok(false),
        (Scheme::External, Some(_), Some(ip)) => {
            // Early versions of stock named no address, and later ones leave that so.
            let is_early = present.is_some_and(|ranges| ranges.is_empty());
            let destinations = if is_early { vec![] } else { vec![ip] };
            json!({"description": description(cloud, wish, link, ip), "destinationRanges": destinations})
        }
        (Scheme::External, None, _) => {
            // Stock narrows the shared rule to the first Service's address. That stays until another needs it.
            let is_enough = |ranges: &Vec<&str>| {
                wish.intent.is_adopted
                    && backends::has_check(cloud, wish)
                    && cloud.world.has(&wish.names.rule)
                    || ip.is_some_and(|ip| *ranges == [ip])
            };
            let destinations = present.filter(is_enough).unwrap_or_default();
            let about = json!({CLUSTER_KEY: wish.names.shared.0}).to_string();
            json!({"description": about, "destinationRanges": destinations})
        }
    };
    let access = json!({
        "allowed": firewalls::allowing("tcp", [wish.probe_port()]),
        "sourceRanges": cloud.settings.probe_ranges(),
        "priority": priority(cloud, wish),
    });
    want(plan, cloud, wish, link, merged(own, access))
}

/// Opens the Service's ports at `ip`, which its forwarding rule has. `old` is the load balancer that had it.
pub fn ports(
    plan: &mut Plan,
    cloud: CloudView<'_>,
    wish: &Wish<'_>,
    old: &Names,
    ip: &str,
    is_probed: bool,
) -> Result<(), Failure> {
    let names = wish.names;
    let intent = wish.intent;
    let allow = json!({
        "description": description(cloud, wish, &names.firewall, ip),
        "destinationRanges": [ip],
        "allowed": firewalls::allowing(intent.protocol, intent.ports.clone()),
        "sourceRanges": intent.sources,
        "priority": priority(cloud, wish),
    });
    // A restore must not open what an administrator has closed.
    let was_disabled =
        !cloud.world.has(&names.firewall) && firewalls::disabled(cloud, &old.firewall).is_some();
    let allow = merged(allow, json!({"disabled": was_disabled.then_some(true)}));
    let is_open = want(plan, cloud, wish, &names.firewall, allow)?;
    // An address that is named and not reserved may be a machine's, and a dead process's rule for it may yet fail.
    let is_unproven = intent.address.is_some()
        && cloud.world.get(&names.rule).is_some_and(|rule| reservation_of(cloud.world, rule).is_none());
    if !is_open
        && is_unproven
        && let Some(step) = plan.steps.last_mut()
    {
        step.needs_at_rest.push(names.rule.clone());
    }
    let Some(denial) = denial(cloud, wish, ip) else {
        if is_open {
            plan.discard(cloud.world, &names.deny_firewall);
        }
        return Ok(());
    };
    if is_open && is_probed {
        let rest = json!({
            "description": description(cloud, wish, &names.deny_firewall, ip),
            "destinationRanges": [ip],
            "sourceRanges": [EVERYBODY],
        });
        want(plan, cloud, wish, &names.deny_firewall, merged(denial, rest))?;
    }
    Ok(())
}
