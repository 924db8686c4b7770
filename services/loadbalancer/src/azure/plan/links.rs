//! Private Link Services. One belongs to a frontend, and is set up by the first Service that asks for it.

use std::collections::BTreeSet;

use cloudgate_azure::{
    ResourceId,
    network::{Balancer, PrivateLink, State, Subnet},
};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};
use tonic::Code;

use super::{
    PlanInput, Step, World,
    clashes::{self, LINK_IN_USE},
    defect, frontends,
};
use crate::azure::{
    intent::{
        Footprint, Intent, Link,
        annotations::{LINK, LINK_NAME, LINK_SUBNET, full_name, invalid},
    },
    layout::{BalancerId, Kind, Layout},
    limits::LINKS,
    names::{self, CLUSTER_TAG, LINK_OWNER_TAG, Prefix},
};

#[derive(Debug)]
pub enum LinkStep {
    /// Writes the subnet with its policies for Private Link Services off.
    OpenSubnet(Subnet),
    Put(PrivateLink),
    /// With its connections.
    Delete(PrivateLink),
}

pub fn is_ours(layout: &Layout, link: &PrivateLink) -> bool {
    link.tags.get(CLUSTER_TAG[0]).is_some_and(|cluster| cluster.trim().eq_ignore_ascii_case(&layout.cluster))
}

pub fn owner(link: &PrivateLink) -> &str {
    link.tags.get(LINK_OWNER_TAG).unwrap_or_default()
}

/// Those that were read and are on a load balancer.
pub fn on<'a>(world: &'a World, balancer: &'a ResourceId) -> impl Iterator<Item = &'a PrivateLink> {
    world.all_links().filter(|link| link.frontends().any(|frontend| frontend.is_within(balancer)))
}

pub fn on_frontend<'a>(world: &'a World, balancer: &Balancer, frontend: &str) -> Option<&'a PrivateLink> {
    let id = balancer.shell.id.child(Balancer::FRONTENDS, frontend);
    world.all_links().find(|link| link.frontends().any(|held| *held == id))
}

/// Whether a link is the Service's. One on another load balancer is a namesake's in another cluster.
pub fn is_set_up_by(input: &PlanInput<'_>, link: &PrivateLink) -> bool {
    is_ours(input.layout, link)
        && owner(link).eq_ignore_ascii_case(&input.intent.own.name)
        && link.frontends().all(|frontend| input.layout.balancer_id_of(frontend).is_some())
}

/// A link opens every port of its frontend to other networks, so all the Services there must ask for one.
fn check_sharers_agree(input: &PlanInput<'_>, frontend: &str) -> Result<(), Failure> {
    let prefix = &input.intent.own.prefix;
    let balancer = input.world.balancer(input.layout.balancer(input.balancer_id))?;
    let Some(balancer) = balancer else { return Ok(()) };
    let agrees = |rule: &&str| {
        Prefix::of_name(rule)
            .and_then(|other| clashes::peer(input, &other))
            .is_some_and(|peer| peer.wants_link)
    };
    let Some(rule) = frontends::foreign_rules(balancer, frontend, prefix).find(|rule| !agrees(rule)) else {
        return Ok(());
    };
    let field = full_name(LINK);
    let message =
        format!("{field}: the link would also expose rule {rule}; give that Service this annotation too");
    Err(Failure::precondition(LINK_IN_USE, message).at(&field))
}

fn foreign(link: &PrivateLink, consequence: &str) -> Failure {
    let message = format!(
        "Private Link Service {} is on the frontend and is not this cluster's, so {consequence}",
        link.id.name()
    );
    Failure::precondition(LINK_IN_USE, message)
}

pub fn is_possible_for(service: &Footprint) -> bool {
    service.kind == Kind::Internal || !service.floating
}

/// Whether a Service can have a link from before, which is then worth a read.
pub fn may_have_one(layout: &Layout, intent: &Intent, world: Option<&World>) -> bool {
    let own = &intent.own;
    let balancers = world.and_then(|world| world.own_balancers(layout).ok()).into_iter().flatten();
    let mut rules = balancers.flat_map(|(_, balancer)| own.prefix.entries(&balancer.rules));
    !own.published.is_empty() && (is_possible_for(own) || rules.any(|rule| !rule.view.floating_ip))
}

/// The lists to read for a Service that asks for no link. The annotation that named its group may have gone too.
pub fn where_one_may_be_left(
    layout: &Layout,
    intent: &Intent,
    world: Option<&World>,
) -> BTreeSet<ResourceId> {
    if !may_have_one(layout, intent, world) {
        return BTreeSet::new();
    }
    let anywhere = layout.settings.links_in_any_group();
    let mut lists = match world.and_then(|world| world.links.get(&anywhere)) {
        None => BTreeSet::new(),
        Some(Err(_)) => super::link_groups(layout, intent),
        Some(Ok(links)) => {
            let is_here =
                |link: &&PrivateLink| link.frontends().any(|id| layout.balancer_id_of(id).is_some());
            links.iter().filter(is_here).map(|link| link.id.top_collection()).collect()
        }
    };
    lists.insert(anywhere);
    lists
}

/// Fails if a list of links could not be read just now.
///
/// A principal or cloud without them must still be able to serve and delete. If there is one, ARM will refuse.
pub fn check_listed(world: &World, lists: &BTreeSet<ResourceId>) -> Result<(), Failure> {
    let mut failures = lists.iter().filter_map(|list| world.links.get(list)?.as_ref().err());
    let lasting = [Code::PermissionDenied, Code::FailedPrecondition, Code::NotFound];
    failures.find(|failure| !lasting.contains(&failure.code())).map_or(Ok(()), |failure| Err(failure.clone()))
}

/// The link with no subscription left that may see it or is approved unasked. `None` if it is so already.
pub fn closed(link: &PrivateLink) -> Result<Option<PrivateLink>, Failure> {
    let mut json = link.to_value().map_err(defect)?;
    let mut was_open = false;
    for list in ["visibility", "autoApproval"] {
        let subscriptions = json.pointer_mut(&format!("/properties/{list}/subscriptions"));
        if let Some(subscriptions) = subscriptions.and_then(Value::as_array_mut) {
            was_open |= !subscriptions.is_empty();
            subscriptions.clear();
        }
    }
    was_open.then(|| PrivateLink::from_value(&json)).transpose().map_err(defect)
}

/// What must happen before `frontends` can go or change.
pub fn release(
    input: &PlanInput<'_>,
    balancer_id: BalancerId,
    frontends: &[ResourceId],
) -> Result<Option<Step>, Failure> {
    if frontends.is_empty() {
        return Ok(None);
    }
    let groups = super::link_groups(input.layout, input.intent);
    if !groups.iter().all(|group| input.world.links.contains_key(group)) {
        return Ok(Some(Step::ReadLinks));
    }
    check_listed(input.world, &groups)?;
    match input.world.all_links().find(|link| link.frontends().any(|frontend| frontends.contains(frontend))) {
        None => Ok(None),
        Some(link) if !is_ours(input.layout, link) => {
            Err(foreign(link, "the frontend stays until it is deleted"))
        }
        Some(link) if link.state() == State::Changing => Ok(Some(Step::Await(link.id.clone()))),
        Some(link) => Ok(Some(Step::Link(balancer_id, LinkStep::Delete(link.clone())))),
    }
}

/// The next step toward `wanted` on a frontend, if one is needed.
pub fn ensure(input: &PlanInput<'_>, wanted: &Link, frontend: &ResourceId) -> Result<Option<Step>, Failure> {
    let layout = input.layout;
    let own = &input.intent.own;
    let world = input.world;
    let listed = world.links_in(&own.links)?;
    let existing = world.all_links().find(|link| link.frontends().any(|held| held == frontend));
    let before = match existing {
        Some(link) if !is_ours(layout, link) => {
            return Err(foreign(link, "it is left alone").at(&full_name(LINK)));
        }
        Some(link) if link.state() == State::Changing => return Ok(Some(Step::Await(link.id.clone()))),
        Some(link) => {
            let owner = owner(link);
            if !owner.eq_ignore_ascii_case(&own.name) {
                let problem = format!(
                    "Private Link Service {} is set up by Service {owner}, which shares the address",
                    link.id.name()
                );
                return wanted.setting.map_or(Ok(None), |key| Err(invalid(key, problem)));
            }
            if wanted.name.as_ref().is_some_and(|name| !link.id.is_named(name)) {
                return Err(invalid(
                    LINK_NAME,
                    format!("Private Link Service {} cannot be renamed", link.id.name()),
                ));
            }
            link.clone()
        }
        None => {
            let name = wanted.name.clone().unwrap_or_else(|| names::link(frontend.name()));
            // Its own on a former frontend will have gone by the time that this one is made.
            let stays = |link: &&PrivateLink| !is_set_up_by(input, link);
            if let Some(other) = listed.iter().filter(stays).find(|link| link.id.is_named(&name)) {
                let user = if owner(other).is_empty() {
                    String::new()
                } else {
                    format!(" for Service {}", owner(other))
                };
                return Err(invalid(LINK_NAME, format!("{name} exists already{user}, on another frontend")));
            }
            check_sharers_agree(input, frontend.name())?;
            let balancer = layout.balancer(input.balancer_id);
            let limits = &layout.settings.limits;
            let count = on(world, balancer).filter(stays).count();
            limits.check(balancer, || [(LINKS, count)], [(LINKS, count + 1)])?;
            let mut json = layout.settings.located();
            (json["id"], json["name"]) = (json!(own.links.join(&name)), json!(name));
            json["tags"] = json!({CLUSTER_TAG[0]: layout.cluster, LINK_OWNER_TAG: own.name});
            json["properties"] = json!({"loadBalancerFrontendIpConfigurations": [{"id": frontend}]});
            PrivateLink::from_value(&json).map_err(defect)?
        }
    };
    let subnet = input.subnet(wanted.subnet.as_deref(), LINK_SUBNET)?;
    let original = before.to_value().map_err(defect)?;
    let json = configured(input, wanted, &before, &subnet.id, original.clone());
    if existing.is_some() && json == original && before.state() != State::Failed {
        return Ok(None);
    }
    let step = if subnet.allows_links() {
        LinkStep::Put(PrivateLink::from_value(&json).map_err(defect)?)
    } else {
        let mut json = subnet.to_value().map_err(defect)?;
        json["properties"]["privateLinkServiceNetworkPolicies"] = "Disabled".into();
        LinkStep::OpenSubnet(Subnet::from_value(&json).map_err(defect)?)
    };
    Ok(Some(Step::Link(input.balancer_id, step)))
}

/// Changes only what differs.
fn configured(
    input: &PlanInput<'_>,
    wanted: &Link,
    link: &PrivateLink,
    subnet: &ResourceId,
    mut json: Value,
) -> Value {
    let settings = &input.layout.settings;
    let mut tags = link.tags.clone();
    let is_claim =
        |key: &str| [CLUSTER_TAG[0], LINK_OWNER_TAG].iter().any(|claim| claim.eq_ignore_ascii_case(key));
    let mut configured = settings.network.tags.clone();
    configured.retain(|key| !is_claim(key));
    tags.include(&configured);
    settings.drop_stray_tags(&mut tags, |key| is_claim(key) || configured.get(key).is_some());
    if tags != link.tags {
        json["tags"] = json!(tags);
    }
    let properties = &mut json["properties"];
    if !has_addresses(&properties["ipConfigurations"], wanted, subnet) {
        properties["ipConfigurations"] = addresses(wanted, link.id.name(), subnet);
    }
    if (properties["enableProxyProtocol"] == true) != wanted.proxy_protocol {
        properties["enableProxyProtocol"] = wanted.proxy_protocol.into();
    }
    let lower = |items: &mut dyn Iterator<Item = &str>| items.map(str::to_lowercase).collect::<BTreeSet<_>>();
    let differs = |present: &Value, wanted: &BTreeSet<String>| {
        lower(&mut present.as_array().into_iter().flatten().filter_map(Value::as_str))
            != lower(&mut wanted.iter().map(String::as_str))
    };
    if differs(&properties["fqdns"], &wanted.fqdns) {
        properties["fqdns"] = json!(wanted.fqdns);
    }
    let lists = [("visibility", &wanted.visible_to), ("autoApproval", &wanted.approved)];
    if lists
        .iter()
        .any(|(key, wanted)| differs(&properties.get(key).unwrap_or(&Value::Null)["subscriptions"], wanted))
    {
        for (key, wanted) in lists {
            properties[key] = json!({"subscriptions": wanted});
        }
    }
    json
}

fn has_addresses(present: &Value, wanted: &Link, subnet: &ResourceId) -> bool {
    let present: Vec<&Value> =
        present.as_array().into_iter().flatten().map(|item| &item["properties"]).collect();
    let fixed = |item: &&Value| {
        let is_static = item["privateIPAllocationMethod"].as_str()?.eq_ignore_ascii_case("Static");
        item["privateIPAddress"].as_str().filter(|_| is_static)?.parse().ok()
    };
    let primary = present.iter().find(|item| item["primary"] == true).and_then(fixed);
    present.len() == wanted.address_count
        && present
            .iter()
            .all(|item| item["subnet"]["id"].as_str().is_some_and(|id| ResourceId::from(id) == *subnet))
        && present.iter().filter_map(fixed).collect::<BTreeSet<_>>()
            == wanted.static_addresses.iter().copied().collect()
        && primary == wanted.static_addresses.first().copied()
}

fn addresses(wanted: &Link, link: &str, subnet: &ResourceId) -> Value {
    let address = |position: usize| {
        let mut properties = json!({"subnet": {"id": subnet}, "primary": position == 0,
            "privateIPAddressVersion": "IPv4", "privateIPAllocationMethod": "Dynamic"});
        let tail = match wanted.static_addresses.get(position) {
            Some(address) => {
                properties["privateIPAllocationMethod"] = "Static".into();
                properties["privateIPAddress"] = json!(address);
                format!("static-{address}")
            }
            None => format!("dynamic-{}", position - wanted.static_addresses.len()),
        };
        json!({"name": names::link_address(subnet.name(), link, &tail), "properties": properties})
    };
    (0..wanted.address_count).map(address).collect()
}
