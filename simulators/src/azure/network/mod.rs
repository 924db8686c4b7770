//! The network provider's rules, and the defaults that it fills in.

mod address;
mod balancer;
mod edge_zone;
mod frontend;
pub mod interface;
mod limits;
pub mod migration;
mod pool;
pub mod prefix;
mod private_link;
mod route_table;
pub mod security;
pub mod vnet;

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{
    Cloud, network_id,
    reply::{Checked, Refusal, require},
    resources::Path,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Address,
    Balancer,
    Interface,
    Prefix,
    PrivateLink,
    RouteTable,
    SecurityGroup,
    Vnet,
}

impl Kind {
    pub fn parse(name: &str) -> Option<Self> {
        [
            Self::Address,
            Self::Balancer,
            Self::Interface,
            Self::Prefix,
            Self::PrivateLink,
            Self::RouteTable,
            Self::SecurityGroup,
            Self::Vnet,
        ]
        .into_iter()
        .find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Address => "publicIPAddresses",
            Self::Balancer => "loadBalancers",
            Self::SecurityGroup => "networkSecurityGroups",
            Self::Interface => "networkInterfaces",
            Self::Prefix => "publicIPPrefixes",
            Self::PrivateLink => "privateLinkServices",
            Self::RouteTable => "routeTables",
            Self::Vnet => "virtualNetworks",
        }
    }

    /// The list whose items have URLs of their own.
    pub fn addressable_list(self) -> Option<&'static str> {
        match self {
            Self::Balancer => Some("backendAddressPools"),
            Self::Vnet => Some("subnets"),
            Self::PrivateLink => Some(private_link::CONNECTIONS),
            Self::Address | Self::Interface | Self::Prefix | Self::RouteTable | Self::SecurityGroup => None,
        }
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn is(value: &Value, expected: &str) -> bool {
    text(value).eq_ignore_ascii_case(expected)
}

/// The lower-case id in a reference.
pub fn target(reference: &Value) -> String {
    text(&reference["id"]).to_lowercase()
}

pub fn all(cloud: &Cloud, kind: Kind) -> impl Iterator<Item = &Value> {
    let name = format!("Microsoft.Network/{}", kind.name());
    let in_group = move |group: &String| {
        let collection = network_id(group, &format!("{}/", kind.name())).to_lowercase();
        cloud.resources.range(collection.clone()..).take_while(move |(key, _)| key.starts_with(&collection))
    };
    let resources = cloud.groups.keys().flat_map(in_group).map(|(_, resource)| resource);
    resources.filter(move |resource| is(&resource["type"], &name))
}

/// Changes the ETag and nothing else.
fn touch(cloud: &mut Cloud, key: &str) {
    let state = cloud
        .resources
        .get(key)
        .map(|resource| text(&resource["properties"]["provisioningState"]).to_owned());
    cloud.stamp(key, &state.unwrap_or_default());
}

/// Fills in what `object` leaves out.
fn default(object: &mut Value, defaults: Value) {
    for (name, value) in defaults.as_object().into_iter().flatten() {
        if object[name].is_null() {
            object[name] = value.clone();
        }
    }
}

fn remove(object: &mut Value, names: &[&str]) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|name, _| !names.contains(&name.as_str()));
    }
}

fn require_number(owner: &Value, name: &str, range: std::ops::RangeInclusive<i64>) -> Checked<i64> {
    let number = owner["properties"][name].as_i64().filter(|number| range.contains(number));
    number.ok_or_else(|| {
        Refusal::new(
            400,
            "InvalidRequestFormat",
            format!("{name} of {} must be within {range:?}.", text(&owner["id"])),
        )
    })
}

fn require_choice(owner: &Value, name: &str, choices: &[&str]) -> Checked {
    let is_known = choices.iter().any(|choice| is(&owner["properties"][name], choice));
    require(is_known, "InvalidRequestFormat", || {
        format!("{name} of {} must be one of {choices:?}.", text(&owner["id"]))
    })
}

fn check_name(name: &str) -> Checked {
    let is_valid = name.len() <= 80
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.ends_with(|last: char| last.is_ascii_alphanumeric() || last == '_')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
    require(is_valid, "InvalidResourceName", || format!("'{name}' is not a valid name."))
}

/// Makes `field` an object, so that it can be indexed for writing.
fn require_object(owner: &mut Value, field: &str) -> Checked {
    default(owner, json!({field: {}}));
    require(owner[field].is_object(), "InvalidRequestFormat", || format!("'{field}' must be an object."))
}

/// Takes a list of children out of a resource, each named once and given its id and type.
fn take_children(resource: &mut Value, list: &str) -> Checked<Vec<Value>> {
    let mut children = match resource["properties"][list].take() {
        Value::Null => Vec::new(),
        Value::Array(children) => children,
        _ => return Err(Refusal::new(400, "InvalidRequestFormat", format!("'{list}' must be a list."))),
    };
    let mut names = HashSet::new();
    for child in &mut children {
        let name = text(&child["name"]).to_owned();
        check_name(&name)?;
        require(names.insert(name.to_lowercase()), "DuplicateResourceName", || {
            format!("'{name}' is in {list} twice.")
        })?;
        require_object(child, "properties")?;
        child["id"] = format!("{}/{list}/{name}", text(&resource["id"])).into();
        child["type"] = format!("{}/{list}", text(&resource["type"])).into();
    }
    Ok(children)
}

fn dangling(reference: &Value, owner: &Value) -> Refusal {
    let id = text(&reference["id"]);
    let owner = text(&owner["id"]);
    if id.to_lowercase().starts_with("/subscriptions/") {
        Refusal::new(
            400,
            "InvalidResourceReference",
            format!("{owner} refers to {id} which does not exist in this region."),
        )
    } else {
        Refusal::front_door(
            400,
            "LinkedInvalidPropertyId",
            format!("'{id}' in {owner} is not a resource id."),
        )
    }
}

/// Checks the body of a write, and returns the resource that it makes. `child` names the one child written.
pub fn checked(
    cloud: &Cloud,
    path: &Path,
    mut new: Value,
    old: Option<&Value>,
    guid: &str,
    child: Option<&str>,
) -> Checked<Value> {
    let name = path.name.as_deref().unwrap_or_default();
    check_name(name)?;
    require_object(&mut new, "properties")?;
    let location = text(&new["location"]).replace(' ', "").to_lowercase();
    require(!location.is_empty(), "LocationRequired", || "The location is required.".into())?;
    if old.is_some_and(|old| !is(&old["location"], &location)) {
        return Err(Refusal::front_door(
            409,
            "InvalidResourceLocation",
            format!("{name} exists in another location."),
        ));
    }
    check_tags(&new["tags"])?;
    new["location"] = location.into();
    new["id"] = old.map_or_else(|| path.id().into(), |old| old["id"].clone());
    new["name"] = old.map_or_else(|| name.into(), |old| old["name"].clone());
    new["type"] = format!("Microsoft.Network/{}", path.kind.name()).into();
    new["properties"]["resourceGuid"] =
        old.map_or_else(|| guid.into(), |old| old["properties"]["resourceGuid"].clone());
    if matches!(path.kind, Kind::Address | Kind::Balancer) {
        require_object(&mut new, "sku")?;
        default(&mut new["sku"], json!({"name": "Basic", "tier": "Regional"}));
        let keeps_sku = old.is_none_or(|old| is(&old["sku"]["name"], text(&new["sku"]["name"])));
        require(keeps_sku, "SkuCannotBeChangedOnUpdate", || format!("The SKU of {name} cannot change."))?;
    }
    edge_zone::check(&new, old)?;
    match path.kind {
        Kind::Address => address::check(cloud, &mut new, old)?,
        Kind::Balancer => balancer::check(cloud, &mut new, old, child)?,
        Kind::SecurityGroup => security::check(cloud, &mut new)?,
        Kind::Prefix => prefix::check(cloud, &mut new, old)?,
        Kind::PrivateLink => private_link::check(cloud, &mut new, old, child)?,
        Kind::Interface => interface::check_pools(cloud, &new)?,
        Kind::RouteTable => route_table::check(cloud, &mut new)?,
        Kind::Vnet => vnet::check(cloud, &mut new, old)?,
    }
    Ok(new)
}

fn check_tags(tags: &Value) -> Checked {
    let tags = tags.as_object().into_iter().flatten();
    require(tags.clone().count() <= 50, "InvalidTagCount", || "A resource can have 50 tags.".into())?;
    for (key, value) in tags {
        require(
            key.len() <= 512 && !key.contains(['<', '>', '%', '&', '\\', '?', '/']),
            "InvalidTagNameCharacters",
            || format!("'{key}' is not a valid tag name."),
        )?;
        require(!text(value).eq_ignore_ascii_case("null"), "InvalidTagValue", || {
            format!("The value of tag '{key}' is reserved.")
        })?;
        require(text(value).len() <= 256, "InvalidTagValueLength", || {
            format!("The value of tag '{key}' is over 256 characters.")
        })?;
    }
    Ok(())
}

/// Refuses to delete a resource or child that something else refers to.
pub fn check_unused(cloud: &Cloud, kind: Kind, doomed: &Value) -> Checked {
    let id = target(doomed);
    let properties = &doomed["properties"];
    if kind == Kind::Balancer {
        interface::check_no_scale_set_uses(cloud, doomed)?;
        if let Some((_, link)) = private_link::held(cloud, doomed).first() {
            let message = format!("{} is used by {}.", text(&doomed["id"]), text(&link["id"]));
            return Err(Refusal::new(400, "CannotDeleteLoadBalancerWithPrivateLinkService", message));
        }
    }
    let subnets = || cloud.resources.values().flat_map(|vnet| items(&vnet["properties"]["subnets"]));
    let serves_subnet = |field: &str| subnets().any(|subnet| target(&subnet["properties"][field]) == id);
    let (in_use, code) = match kind {
        Kind::Address => (!properties["ipConfiguration"].is_null(), "PublicIPAddressCannotBeDeleted"),
        Kind::Prefix => (prefix::users(cloud, &id).next().is_some(), "InUsePublicIpPrefixCannotBeDeleted"),
        Kind::PrivateLink => (
            !items(&properties[private_link::CONNECTIONS]).is_empty(),
            "PrivateLinkServiceWithPrivateEndpointConnectionsCannotBeDeleted",
        ),
        Kind::Balancer => (
            doomed["sku"].is_null() && !items(&properties["loadBalancingRules"]).is_empty(),
            "InvalidResourceReference",
        ),
        Kind::SecurityGroup => {
            (serves_subnet("networkSecurityGroup"), "InUseNetworkSecurityGroupCannotBeDeleted")
        }
        Kind::RouteTable => (serves_subnet("routeTable"), "InUseRouteTableCannotBeDeleted"),
        Kind::Interface => {
            let mut used = cloud
                .resources
                .values()
                .flat_map(|machine| items(&machine["properties"]["networkProfile"]["networkInterfaces"]));
            (used.any(|used| target(used) == id), "NicInUse")
        }
        Kind::Vnet => (vnet::is_in_use(cloud, &id), "InUseSubnetCannotBeDeleted"),
    };
    require(!in_use, code, || format!("{} is in use.", text(&doomed["id"])))
}

/// What happens to other resources as soon as a write is accepted.
pub fn accepted(cloud: &mut Cloud, key: &str) {
    address::attach(cloud, key);
}

/// What happens when an operation succeeds, while what it deletes is still there.
pub fn before_effect(cloud: &mut Cloud, key: &str) {
    private_link::touch_balancers(cloud, key);
}

/// What happens only when an operation succeeds.
pub fn take_effect(cloud: &mut Cloud, key: &str) {
    if key.contains("/loadbalancers/") {
        address::detach(cloud, key);
        interface::leave_deleted_pools(cloud, key);
    } else if key.contains("/publicipaddresses/") {
        address::allocate(cloud, key);
    } else if key.contains("/networkinterfaces/") || key.contains("/microsoft.compute/") {
        interface::relink(cloud);
    }
}
