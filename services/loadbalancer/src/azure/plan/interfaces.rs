//! Pools of type `nodeIPConfiguration`, which a machine joins by naming the pool in its own network settings.

use std::collections::BTreeSet;

use cloudgate_azure::{
    ResourceId,
    compute::{Machine, MachineId, Power, primary},
    network::Pool,
};
use serde_json::{Value, json};

use crate::azure::{intent::members::Members, layout::Family};

const POOLS: &str = "loadBalancerBackendAddressPools";

const STOPPED: &str = "it is stopped or being deleted";
pub const UNLISTED: &str = "Azure lists no such machine with a primary network interface";
pub const MISSING: &str = "does not exist";

/// Whether a node was left out of a pool because its machine is stopped or gone.
pub fn is_about_an_idle_machine(warning: &str) -> bool {
    [STOPPED, UNLISTED, MISSING].iter().any(|reason| warning.ends_with(reason))
}

/// Something that can name a pool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// A scale set's model, which new instances start from.
    Model(ResourceId),
    Instance(ResourceId),
    Interface(ResourceId),
}

#[derive(Clone, Copy)]
pub enum Change<'a> {
    Join(&'a ResourceId),
    /// The public and the internal pool of one pair.
    JoinBoth([&'a ResourceId; 2]),
    /// A pool, or every pool of a load balancer.
    Leave(&'a ResourceId),
    /// Leaves a pool that it never got into, so only the pool's name is reason to write.
    Withdraw(&'a ResourceId),
}

impl Holder {
    pub fn id(&self) -> &ResourceId {
        let (Self::Model(id) | Self::Instance(id) | Self::Interface(id)) = self;
        id
    }

    /// The instances and interfaces that are in a pool.
    pub fn all_in(pool: &Pool) -> impl Iterator<Item = Self> {
        pool.interfaces.iter().map(|configuration| match MachineId::of(&configuration.id.head(10)) {
            Some(instance) => Self::Instance(instance.resource()),
            None => Self::Interface(configuration.id.top_resource()),
        })
    }

    pub fn model(&self) -> Option<Self> {
        matches!(self, Self::Instance(_)).then(|| Self::Model(self.id().top_resource()))
    }

    /// The body that makes the change to `fetched`, `None` if none is needed, or why it cannot be made.
    /// For a scale set or an instance it holds only the network settings, so nothing else can change.
    pub fn body(&self, mut fetched: Value, change: Change<'_>) -> Result<Option<Value>, String> {
        let is_joining = matches!(change, Change::Join(_) | Change::JoinBoth(_));
        let location = fetched["location"].clone();
        let state = fetched["properties"]["provisioningState"].clone();
        let edge_zone = fetched["extendedLocation"].clone();
        let is_in = |expected: &str| state.as_str().is_some_and(|state| state.eq_ignore_ascii_case(expected));
        match self {
            Self::Interface(_) => match edit(std::slice::from_mut(&mut fetched), change)? {
                changed if (changed || is_joining) && is_in("Failed") => {
                    Err(format!("its network interface {} is in state Failed", self.id().name()))
                }
                changed => Ok(changed.then_some(fetched)),
            },
            Self::Model(_) => {
                // A flexible scale set need not have a model.
                let profile = fetched.pointer_mut("/properties/virtualMachineProfile/networkProfile");
                let Some(profile) = profile.filter(|_| !is_in("Deleting")) else { return Ok(None) };
                let changed = edit_profile(profile, change)?;
                Ok(changed.then(|| {
                    let properties = json!({"virtualMachineProfile": {"networkProfile": profile}});
                    let mut body = json!({"location": location, "properties": properties});
                    // Without it, ARM takes the write for a move to the region, and refuses it.
                    if !edge_zone.is_null() {
                        body["extendedLocation"] = edge_zone;
                    }
                    body
                }))
            }
            Self::Instance(_) => {
                let machine =
                    serde_json::from_value::<Machine>(fetched.clone()).map_err(|error| error.to_string())?;
                // One that could not be started is Failed too.
                let power =
                    if is_in("Failed") && machine.is_stopped() { Power::Off } else { machine.power() };
                let profile = fetched
                    .pointer_mut("/properties/networkProfileConfiguration")
                    .ok_or("it has no network settings")?;
                // A write that failed has left its settings behind, without their effect.
                let is_unfinished = is_in("Failed") && !matches!(change, Change::Withdraw(_));
                match (edit_profile(profile, change)? || is_unfinished, power) {
                    (true, Power::Off | Power::BeingDeleted) if is_joining => Err(STOPPED.into()),
                    (false, _) | (_, Power::BeingDeleted) => Ok(None),
                    _ => Ok(Some(
                        json!({"location": location, "properties": {"networkProfileConfiguration": profile}}),
                    )),
                }
            }
        }
    }
}

/// At least this many of `members` are not in the pool. Which interface is a single machine's takes a
/// compute read, so those are only counted.
pub fn missing(pool: &Pool, members: &Members) -> usize {
    let present: BTreeSet<Holder> = Holder::all_in(pool).collect();
    let (singles, instances): (Vec<_>, Vec<_>) =
        members.machines.keys().partition(|machine| matches!(machine, MachineId::Single(_)));
    let interfaces = present.iter().filter(|holder| matches!(holder, Holder::Interface(_))).count();
    let absent = instances.iter().filter(|machine| !present.contains(&Holder::Instance(machine.resource())));
    absent.count() + singles.len().saturating_sub(interfaces)
}

/// How many machines would be written for a pool.
#[derive(Clone, Copy, Default)]
pub struct Moves {
    pub joining: usize,
    pub leaving: usize,
    /// Scale sets whose model would join.
    pub models: usize,
}

fn list<'a>(json: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    json.pointer_mut(pointer).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

fn edit_profile(profile: &mut Value, change: Change<'_>) -> Result<bool, String> {
    edit(list(profile, "/networkInterfaceConfigurations"), change)
}

fn primary_of<'a>(items: &'a mut [Value], what: &str) -> Result<&'a mut Value, String> {
    let positions: Vec<usize> = (0..items.len()).collect();
    let position = primary(&positions, |at| items[*at]["properties"]["primary"] == true).copied();
    position
        .and_then(|at| items.get_mut(at))
        .filter(|item| item["properties"].is_object())
        .ok_or(format!("it has no primary {what}"))
}

fn pool_of(reference: &Value) -> ResourceId {
    reference["id"].as_str().unwrap_or_default().into()
}

/// True if anything changed.
fn edit(interfaces: &mut [Value], change: Change<'_>) -> Result<bool, String> {
    const CONFIGURATIONS: &str = "/properties/ipConfigurations";
    match change {
        Change::Join(pool) => {
            let configurations = list(primary_of(interfaces, "network interface")?, CONFIGURATIONS);
            let is_ipv6 = |item: &&mut Value| {
                item["properties"]["privateIPAddressVersion"]
                    .as_str()
                    .is_some_and(|version| version.eq_ignore_ascii_case("IPv6"))
            };
            let configuration = match Family::of_pool(pool.name()) {
                Family::V4 => primary_of(configurations, "IP configuration")?,
                Family::V6 => {
                    configurations.iter_mut().find(is_ipv6).ok_or("it has no IPv6 configuration")?
                }
            };
            let mut pools = configuration["properties"][POOLS].as_array().cloned().unwrap_or_default();
            if pools.iter().any(|present| pool_of(present) == *pool) {
                return Ok(false);
            }
            let family = |pool: &ResourceId| {
                pool.top_resource().name().to_lowercase().trim_end_matches("-internal").to_owned()
            };
            if let Some(other) = pools.iter().map(pool_of).find(|other| family(other) != family(pool)) {
                return Err(format!("it is on load balancer {} already", other.top_resource().name()));
            }
            pools.push(json!({"id": pool}));
            configuration["properties"][POOLS] = pools.into();
            Ok(true)
        }
        Change::JoinBoth([first, second]) => {
            Ok(edit(interfaces, Change::Join(first))? | edit(interfaces, Change::Join(second))?)
        }
        Change::Leave(doomed) | Change::Withdraw(doomed) => {
            let mut changed = false;
            for configuration in interfaces.iter_mut().flat_map(|interface| list(interface, CONFIGURATIONS)) {
                if let Some(pools) =
                    configuration.pointer_mut(&format!("/properties/{POOLS}")).and_then(Value::as_array_mut)
                {
                    let before = pools.len();
                    pools
                        .retain(|present| pool_of(present) != *doomed && !pool_of(present).is_within(doomed));
                    changed |= pools.len() < before;
                }
            }
            Ok(changed)
        }
    }
}
