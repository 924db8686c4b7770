//! Which nodes belong in backend pools. Readiness plays no part: a node may need a pool to reach
//! the internet and recover, and health probes decide which nodes get traffic.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_azure::{
    ResourceId,
    compute::{MANAGED_LABEL, MachineId, is_unmanaged},
};
use cloudgate_proto::{
    common::v1::Order,
    loadbalancer::v1::{MachineMarks, Node},
};

use crate::{
    Nodes,
    azure::{
        layout::{Family, Settings},
        plan::gaps,
    },
};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const MASTER: &str = "node-role.kubernetes.io/master";
const ROLE: &str = "kubernetes.io/role";

pub const LABELS: [&str; 4] = [CONTROL_PLANE, MASTER, ROLE, MANAGED_LABEL];

/// What a provider ID does not say about a single machine.
#[derive(Default)]
pub struct Single {
    /// Its availability set or flexible scale set. Empty if it has neither.
    pub set: String,
    pub interfaces: Vec<ResourceId>,
}

pub type Singles = BTreeMap<MachineId, Single>;

/// The nodes for one pool of addresses.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolMembers {
    /// Node names by address.
    pub named: BTreeMap<IpAddr, String>,
    /// Nodes that report no address at the moment. They cannot join, and are not made to leave.
    pub without_address: BTreeSet<String>,
    /// Live nodes that are known not to belong in this pool.
    pub elsewhere: BTreeSet<IpAddr>,
}

impl PoolMembers {
    pub fn only(&self, belongs: impl Fn(&str) -> bool) -> Self {
        let (named, others): (Vec<_>, Vec<_>) = self.named.iter().partition(|(_, name)| belongs(name));
        Self {
            named: named.into_iter().map(|(address, name)| (*address, name.clone())).collect(),
            without_address: self.without_address.clone(),
            elsewhere: others.into_iter().map(|(address, _)| *address).collect(),
        }
    }
}

/// Which of several load balancer configurations want a node, by position.
#[derive(Clone, Debug, PartialEq)]
pub struct Affinity {
    pub by_primary_set: Option<usize>,
    pub by_selector: Vec<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Members {
    assignment: [PoolMembers; 2],
    /// By node name. Empty unless there are several configurations.
    pub affinities: BTreeMap<String, Affinity>,
    /// For pools of interfaces: node names by machine, and the machines that must not be in the pool.
    pub machines: BTreeMap<MachineId, String>,
    pub leaving: BTreeSet<MachineId>,
    /// Those of them that were members until now, so that a write to add them may have failed half way.
    pub former: BTreeSet<MachineId>,
    /// What the caller has kept about those whose Nodes were deleted.
    pub marks: BTreeMap<MachineId, MachineMarks>,
    /// Machines that neither join nor leave, since their pods may still need the way out.
    pub draining: BTreeSet<MachineId>,
    /// Their addresses. They still get traffic, so security rules that name them stay.
    pub lingering: BTreeSet<IpAddr>,
    /// The addresses of excluded nodes. Security rules may name them though no pool shows that they were ever its own.
    pub barred: BTreeSet<IpAddr>,
    /// Whether such a rule may be a former provider's leftover, which goes only with its Service's edit.
    pub keeps_leftovers: bool,
    /// For pre-configured pools of interfaces, which may hold any node: node names by address, for each
    /// scale set instance and each single machine's interface.
    pub behind: BTreeMap<ResourceId, BTreeMap<IpAddr, String>>,
    /// The name of every Node, in a pool or not, by each of its addresses.
    pub nodes: BTreeMap<IpAddr, String>,
    /// Whether some Node reports no address at the moment, so that any unknown one may be its.
    pub lacks_addresses: bool,
    /// Provider IDs that name no machine, by node.
    pub unidentified: BTreeMap<String, String>,
    pub order: Order,
    pub gaps: gaps::Memo,
}

pub fn machine_of(node: &Node) -> Option<MachineId> {
    MachineId::from_provider_id(&node.provider_id).ok().flatten()
}

fn address_of(node: &Node, family: Family) -> Option<IpAddr> {
    node.internal_ips
        .iter()
        .filter_map(|text| text.parse().ok())
        .find(|address| Family::of(*address) == family)
}

impl Members {
    pub fn of(nodes: &Nodes, settings: &Settings, singles: &Singles) -> Self {
        let machine = |node: &Node| machine_of(node).filter(|_| settings.pools_hold_interfaces);
        let addresses = |nodes: &[Node]| {
            nodes.iter().flat_map(|node| &node.internal_ips).filter_map(|text| text.parse().ok()).collect()
        };
        let mut members = Self {
            order: nodes.order,
            keeps_leftovers: nodes.keeps_leftovers,
            leaving: nodes.excluded.iter().filter_map(machine).collect(),
            draining: nodes.draining.iter().filter_map(machine).collect(),
            lingering: addresses(if settings.pools_hold_interfaces { &nodes.draining } else { &[] }),
            barred: addresses(if settings.has_preconfigured_interfaces() { &[] } else { &nodes.excluded }),
            ..Self::default()
        };
        let all = nodes.items.iter().chain(&nodes.excluded).chain(&nodes.draining);
        for node in all.clone() {
            let addresses =
                node.internal_ips.iter().chain(&node.external_ips).filter_map(|text| text.parse().ok());
            members.nodes.extend(addresses.map(|address| (address, node.name.clone())));
            members.lacks_addresses |= node.internal_ips.is_empty();
        }
        for node in all.filter(|_| settings.has_preconfigured_interfaces()) {
            let holders = match machine_of(node) {
                Some(instance @ MachineId::InSet { .. }) => vec![instance.resource()],
                single => {
                    single.and_then(|id| Some(singles.get(&id)?.interfaces.clone())).unwrap_or_default()
                }
            };
            let named = Family::BOTH
                .into_iter()
                .filter_map(|family| Some((address_of(node, family)?, node.name.clone())));
            members.behind.extend(holders.into_iter().map(|holder| (holder, named.clone().collect())));
        }
        for node in &nodes.items {
            let is = |label, value: &str| {
                node.labels.get(label).is_some_and(|text| text.eq_ignore_ascii_case(value))
            };
            let is_control_plane = node.labels.contains_key(CONTROL_PLANE)
                || node.labels.contains_key(MASTER)
                || is(ROLE, "master");
            let is_elsewhere = machine(node).is_some_and(|machine| {
                !machine.resource().group().eq_ignore_ascii_case(&settings.network.resource_group)
            });
            if is_unmanaged(&node.labels) || is_elsewhere {
                members.leaving.extend(machine(node));
            } else if !is_control_plane || settings.pools_hold_control_plane {
                match machine(node) {
                    Some(machine) => members.machines.extend([(machine, node.name.clone())]),
                    None if settings.pools_hold_interfaces => {
                        members.unidentified.extend([(node.name.clone(), node.provider_id.clone())])
                    }
                    None => {}
                }
                for (pool_members, family) in members.assignment.iter_mut().zip(Family::BOTH) {
                    match address_of(node, family) {
                        Some(address) => pool_members.named.extend([(address, node.name.clone())]),
                        None => pool_members.without_address.extend([node.name.clone()]),
                    }
                }
                if settings.has_several_pairs() {
                    members.affinities.insert(node.name.clone(), Affinity::of(node, settings, singles));
                }
            }
        }
        members
    }

    /// What the nodes that have been deleted were to the pools.
    pub fn departed(nodes: &Nodes, settings: &Settings) -> Self {
        let marks = nodes.departed.iter().filter_map(|node| machine_of(node).zip(node.machine_marks.clone()));
        let as_members = Nodes { items: nodes.departed.clone(), ..Nodes::default() };
        Self { marks: marks.collect(), ..Self::of(&as_members, settings, &Singles::new()) }
    }

    pub fn pool_members(&self, family: Family) -> &PoolMembers {
        &self.assignment[usize::from(family == Family::V6)]
    }

    /// Node names by address, in both families.
    pub fn named(&self) -> impl Iterator<Item = (&IpAddr, &String)> {
        self.assignment.iter().flat_map(|pool_members| &pool_members.named)
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.named().map(|(address, _)| *address)
    }

    pub fn all_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses()
            .chain(self.lingering.iter().chain(self.behind.values().flat_map(BTreeMap::keys)).copied())
    }

    pub fn is_empty(&self) -> bool {
        self.named().next().is_none() && self.machines.is_empty()
    }

    /// Adds the nodes of another list.
    pub fn include(&mut self, other: &Self) {
        self.gaps = gaps::Memo::default();
        for (own, other) in self.assignment.iter_mut().zip(&other.assignment) {
            own.named.extend(other.named.clone());
            own.without_address.extend(other.without_address.clone());
        }
        self.affinities.extend(other.affinities.clone());
        self.machines.extend(other.machines.clone());
        self.behind.extend(other.behind.clone());
        self.unidentified.extend(other.unidentified.clone());
        self.leaving.extend(other.leaving.clone());
        self.leaving.retain(|machine| !self.machines.contains_key(machine));
        self.former.extend(other.former.clone());
        self.marks.extend(other.marks.clone());
    }

    /// Counts those of `former` as leaving that this list does not mention.
    pub fn outlive<'a>(&mut self, former: impl Iterator<Item = &'a MachineId>) {
        self.former.extend(
            former
                .filter(|machine| !self.machines.contains_key(machine) && !self.draining.contains(machine))
                .cloned(),
        );
        self.leaving.extend(self.former.iter().cloned());
    }
}

impl Affinity {
    fn of(node: &Node, settings: &Settings, singles: &Singles) -> Self {
        let set = match machine_of(node) {
            Some(MachineId::InSet { set, .. }) => set.name().to_owned(),
            single => single.and_then(|single| Some(singles.get(&single)?.set.clone())).unwrap_or_default(),
        };
        let all = &settings.balancing.configurations;
        let selecting = all
            .iter()
            .enumerate()
            .filter(|(_, pair)| !pair.nodes.is_empty() && pair.nodes.matches(&node.labels));
        Self {
            by_primary_set: all.iter().position(|pair| pair.primary_set.eq_ignore_ascii_case(&set)),
            by_selector: selecting.map(|(position, _)| position).collect(),
        }
    }
}
