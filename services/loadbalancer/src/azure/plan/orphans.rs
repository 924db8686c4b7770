//! What was made for a Service that no longer exists. It is deleted only by a request that names it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use cloudgate_azure::{
    ResourceId,
    network::{Balancer, PrivateLink, PublicAddress},
};
use cloudgate_proto::{
    common::v1::Warning,
    loadbalancer::v1::{self as api, ListOrphansResponse},
};
use cloudgate_runtime::Failure;

use super::{
    Needs, Step, World,
    addresses::{self, Share},
    choice, deleted_nodes, handover,
    links::{self, LinkStep},
    notes::{self, Notes},
    owned::guarded_port,
    ownerless,
    placement::{self, Placement, Scope},
    pools,
    security_rules::{self, Edit, RuleClaim, ServiceEdit},
};
use crate::Nodes;
use crate::azure::{
    intent::{Footprint, Transport, members::machine_of},
    layout::{BalancerId, Layout},
    names::{self, Prefix},
};

enum Remnant<'a> {
    Entry {
        balancer_id: BalancerId,
        list: &'static str,
        name: &'a str,
        prefix: Prefix,
    },
    Link(BalancerId, &'a PrivateLink),
    Address(&'a PublicAddress),
    /// A name in the tag of an address that live Services use.
    User(&'a PublicAddress, &'a str),
    Destination,
    NodePort((Transport, u16)),
    /// The notes of one Service, by its digest.
    Notes(&'a str),
}

struct Orphan<'a> {
    id: ResourceId,
    reason: String,
    remnant: Remnant<'a>,
    /// The address that goes with it, which must first leave the security rules.
    address: Option<IpAddr>,
}

pub struct Orphans<'a> {
    layout: &'a Layout,
    world: &'a World,
    found: Vec<Orphan<'a>>,
    /// What could not be read.
    unread: Vec<(ResourceId, Failure)>,
}

/// What must be read to find orphans. Frontends and notes in `world` may point to further groups.
pub fn needs(layout: &Layout, live: &[Footprint], world: Option<&World>) -> Needs {
    let settings = &layout.settings;
    let mut groups = Vec::from_iter(live.iter().map(|service| service.address_group.as_str()));
    groups.push(&settings.network.resource_group);
    let mut named = BTreeSet::new();
    if let Some(world) = world {
        for (place, _) in world.security.iter().flat_map(|group| notes::all(&group.shell.tags)) {
            groups.push(notes::group_of(place));
            named.extend(notes::address_at(settings, place));
        }
        let frontends = world
            .own_balancers(layout)
            .into_iter()
            .flatten()
            .flat_map(|(_, balancer)| balancer.frontends.iter());
        let made = frontends.filter(|frontend| Prefix::of_name(&frontend.name).is_some());
        groups.extend(made.filter_map(|frontend| Some(frontend.view.public_address.as_ref()?.id.group())));
    }
    let groups = groups.into_iter();
    Needs {
        addresses: groups.map(|group| settings.addresses(group)).collect(),
        named,
        links: live.iter().map(|service| service.links.clone()).chain([settings.links(None)]).collect(),
        ..Needs::default()
    }
}

pub fn node_addresses(nodes: Option<&Nodes>) -> BTreeSet<IpAddr> {
    let listed =
        nodes.into_iter().flat_map(|nodes| [&nodes.items, &nodes.excluded, &nodes.draining]).flatten();
    listed.flat_map(|node| &node.internal_ips).filter_map(|text| text.parse().ok()).collect()
}

/// Refuses unless a node is in the configured group, or a live Service is on one of the load balancers.
pub fn check_cluster(
    layout: &Layout,
    live: &[Footprint],
    nodes: &Nodes,
    world: &World,
) -> Result<(), Failure> {
    let network = &layout.settings.network;
    let group = ResourceId::compute(&network.machine_subscription, &network.resource_group, "").head(4);
    let mut machines =
        [&nodes.items, &nodes.excluded, &nodes.draining].into_iter().flatten().filter_map(machine_of);
    let is_served = |(_, balancer): (BalancerId, &Balancer)| {
        live.iter().any(|service| choice::is_on(balancer, &service.prefix))
    };
    if machines.any(|machine| machine.resource().is_within(&group))
        || world.own_balancers(layout)?.any(is_served)
    {
        return Ok(());
    }
    let message = format!(
        "no Node or Service of this Kubernetes cluster is in resource group {}; is it the right one?",
        network.resource_group
    );
    Err(Failure::precondition("WrongCluster", message))
}

impl<'a> Orphans<'a> {
    /// `nodes` are the addresses of all nodes, or none if they are not known.
    pub fn find(
        layout: &'a Layout,
        live: &[Footprint],
        nodes: &BTreeSet<IpAddr>,
        world: &'a World,
    ) -> Result<Self, Failure> {
        let mut orphans = Self { layout, world, found: Vec::new(), unread: Vec::new() };
        let in_use: BTreeSet<IpAddr> = live
            .iter()
            .flat_map(|service| service.published.iter().chain(&service.additional))
            .copied()
            .collect();
        orphans.find_entries(live, &in_use)?;
        let names: BTreeSet<&str> = live.iter().map(|service| service.name.as_str()).collect();
        for collection in &needs(layout, live, Some(world)).addresses {
            let listed = match world.addresses_in(collection) {
                // One Service's mistyped group must not hide the orphans in the others.
                Err(failure)
                    if *collection != layout.settings.addresses(&layout.settings.network.resource_group) =>
                {
                    orphans.unread.push((collection.clone(), failure));
                    continue;
                }
                listed => listed?,
            };
            listed.iter().for_each(|public| orphans.examine_address(public, live, &names, &in_use));
        }
        if orphans.unread.is_empty() {
            orphans.find_destinations(live, in_use, nodes)?;
        }
        orphans.find_node_ports(live, nodes)?;
        orphans.find_notes(live);
        let links =
            world.link_lists().filter_map(|(collection, read)| Some((collection, read.as_ref().err()?)));
        let security =
            world.security.as_ref().err().map(|failure| (&layout.settings.security_group, failure));
        orphans.unread.extend(links.chain(security).map(|(id, failure)| (id.clone(), failure.clone())));
        orphans.found.sort_by_key(|orphan| orphan.id.to_string());
        Ok(orphans)
    }

    fn examine_address(
        &mut self,
        public: &'a PublicAddress,
        services: &[Footprint],
        names: &BTreeSet<&str>,
        in_use: &BTreeSet<IpAddr>,
    ) {
        // Another cluster of the same name writes the same tags.
        let is_elsewhere = |holder: &ResourceId| {
            holder.is_of_kind("loadBalancers") && self.layout.balancer_id_of(holder).is_none()
        };
        let has_other_home =
            public.tags.get(names::HOME_TAG).is_some() && !addresses::is_at_home(self.layout, public);
        if public.holder().is_some_and(is_elsewhere) || has_other_home {
            return;
        }
        let (live, dead): (Vec<_>, Vec<_>) = addresses::users(public, &self.layout.cluster)
            .into_iter()
            .partition(|user| names.contains(user.to_ascii_lowercase().as_str()));
        let is_unused =
            public.holder().is_none() && public.address().is_none_or(|address| !in_use.contains(&address));
        let claims = |service: &Footprint| {
            // One of that name that has no address yet may be about to inherit this one.
            let may_inherit = service.published.is_empty()
                && live.iter().any(|user| user.eq_ignore_ascii_case(&service.name));
            may_inherit
                || service.prefix.is_in(public.id.name())
                || service
                    .pins
                    .values()
                    .any(|pin| addresses::pinned(std::slice::from_ref(public), pin).is_some())
        };
        if !live.is_empty()
            && is_unused
            && names::uid_in(public.id.name()).is_some()
            && !addresses::is_at_home(self.layout, public)
            && !services.iter().any(claims)
        {
            self.found.push(Orphan {
                id: public.id.clone(),
                reason: format!(
                    "it is unused, and was made for an earlier {} or another cluster's",
                    live.join(", ")
                ),
                remnant: Remnant::Address(public),
                address: public.address(),
            });
        } else if !live.is_empty() {
            self.found.extend(dead.into_iter().map(|user| Orphan {
                id: public.id.child("users", &user.replace('/', ".")),
                reason: format!("the address's tag names {user}, which no longer exists"),
                remnant: Remnant::User(public, user),
                address: None,
            }));
        } else if !dead.is_empty() && public.address().is_none_or(|address| !in_use.contains(&address)) {
            self.found.push(Orphan {
                id: public.id.clone(),
                reason: format!("it is tagged only for {}, which no longer exists", dead.join(", ")),
                remnant: Remnant::Address(public),
                address: public.address(),
            });
        }
    }

    /// A note is all that leads to its group, so it is listed only once no orphan is left there.
    fn find_notes(&mut self, live: &[Footprint]) {
        let Ok(security) = self.world.security() else { return };
        let mut groups = BTreeMap::<&str, Vec<&str>>::new();
        notes::all(&security.shell.tags)
            .for_each(|(place, owner)| groups.entry(owner).or_default().push(notes::group_of(place)));
        for service in live {
            groups.remove(names::digest(service.prefix.as_str()).as_str());
        }
        for (owner, groups) in groups {
            let is_there = |orphan: &Orphan<'_>| {
                matches!(orphan.remnant, Remnant::Address(_))
                    && groups.iter().any(|group| orphan.id.group().eq_ignore_ascii_case(group))
            };
            if !self.found.iter().any(is_there) {
                self.found.push(Orphan {
                    id: security.shell.id.child("notes", owner),
                    reason: format!("a tag notes resource group {} for no live Service", groups.join(", ")),
                    remnant: Remnant::Notes(owner),
                    address: None,
                });
            }
        }
    }

    fn find_entries(&mut self, live: &[Footprint], in_use: &BTreeSet<IpAddr>) -> Result<(), Failure> {
        let awaited = handover::awaited(self.layout, self.world, live)?;
        let prefixes = BTreeSet::from_iter(live.iter().map(|service| &service.prefix).chain(&awaited));
        let dead = |name: &str| Prefix::of_name(name).filter(|prefix| !prefixes.contains(prefix));
        for (balancer_id, balancer) in self.world.own_balancers(self.layout)? {
            let mut entries = Vec::new();
            for frontend in balancer.frontends.iter().filter(|frontend| dead(&frontend.name).is_some()) {
                // A shared frontend keeps the name of the Service that it was made for.
                let address = self.world.address_of(&frontend.view);
                let is_used = address.is_some_and(|address| in_use.contains(&address))
                    || balancer
                        .all_rules()
                        .any(|rule| dead(&rule.name).is_none() && rule.view.uses(&frontend.name));
                if is_used {
                    continue;
                }
                entries.push((Balancer::FRONTENDS, frontend.name.as_str(), address));
                let id = balancer.shell.id.child(Balancer::FRONTENDS, &frontend.name);
                let attached = self.world.all_links().filter(|link| link.frontends().any(|held| *held == id));
                self.found.extend(attached.filter(|link| links::is_ours(self.layout, link)).map(|link| {
                    Orphan {
                        id: link.id.clone(),
                        reason: "no live Service uses its frontend".into(),
                        remnant: Remnant::Link(balancer_id, link),
                        address: None,
                    }
                }));
            }
            entries.extend(balancer.rules.iter().map(|entry| (Balancer::RULES, entry.name.as_str(), None)));
            entries.extend(balancer.probes.iter().map(|entry| (Balancer::PROBES, entry.name.as_str(), None)));
            self.found.extend(entries.into_iter().filter_map(|(list, name, address)| {
                Some(Orphan {
                    remnant: Remnant::Entry { balancer_id, list, name, prefix: dead(name)? },
                    id: balancer.shell.id.child(list, name),
                    reason: "its name holds the UID of no live Service".into(),
                    address,
                })
            }));
        }
        Ok(())
    }

    /// A private destination may be a node, which a pool of interfaces does not show.
    fn find_destinations(
        &mut self,
        live: &[Footprint],
        mut known: BTreeSet<IpAddr>,
        nodes: &BTreeSet<IpAddr>,
    ) -> Result<(), Failure> {
        let Ok(group) = self.world.security() else { return Ok(()) };
        known.extend(nodes);
        known.extend(self.world.addresses.values().flatten().flatten().filter_map(PublicAddress::address));
        known.extend(pools::addresses(self.layout, self.world)?);
        known.extend(pools::frontend_addresses(self.layout, self.world)?);
        // Another cluster may have this security group too.
        let attached = self.world.neighbours.addresses.iter().filter(|public| public.holder().is_some());
        known.extend(attached.filter_map(PublicAddress::address));
        let is_live = |rule: &str| live.iter().any(|service| service.prefix.owns(rule));
        let network = self.world.network();
        let is_private = |address: &IpAddr| network.contains(address);
        let mut stray = BTreeSet::new();
        for rule in security_rules::managed(group).filter(|rule| !is_live(&rule.name)) {
            let unknown = rule.view.addresses() - &known;
            let private = BTreeSet::from_iter(unknown.iter().copied().filter(is_private));
            let ports = security_rules::listed_ports(&rule.view).unwrap_or_default();
            known.extend(
                &private - &deleted_nodes::unclaimed(self.layout, self.world, private.clone(), &ports),
            );
            stray.extend(unknown);
        }
        let stray = &stray - &known;
        let may_be_nodes = self.layout.settings.pools_hold_interfaces && nodes.is_empty();
        self.found.extend(stray.iter().filter(|address| !may_be_nodes || !is_private(address)).map(
            |&address| Orphan {
                id: group.shell.id.child("destinations", &address.to_string()),
                reason: "the provider's security rules name it, and it is no address of this cluster".into(),
                remnant: Remnant::Destination,
                address: Some(address),
            },
        ));
        Ok(())
    }

    fn find_node_ports(&mut self, live: &[Footprint], nodes: &BTreeSet<IpAddr>) -> Result<(), Failure> {
        let Ok(group) = self.world.security() else { return Ok(()) };
        let nodes = &pools::addresses(self.layout, self.world)? | nodes;
        let claimed = live.iter().flat_map(|service| &service.node_ports).copied().collect();
        let has_node = |named: &BTreeSet<IpAddr>| Ok(!named.is_disjoint(&nodes));
        for port @ (transport, number) in ownerless::open_besides(self.layout, self.world, claimed, has_node)?
        {
            self.found.push(Orphan {
                id: group.shell.id.child("nodePorts", &format!("{}-{number}", transport.in_names())),
                reason: "the provider's security rules have it for the nodes, and no Service uses it".into(),
                remnant: Remnant::NodePort(port),
                address: None,
            });
        }
        Ok(())
    }

    pub fn has_destinations(&self) -> bool {
        self.found.iter().any(|orphan| matches!(orphan.remnant, Remnant::Destination))
    }

    pub fn listed(self) -> ListOrphansResponse {
        let describe =
            |orphan: Orphan<'_>| api::Orphan { resource: orphan.id.to_string(), reason: orphan.reason };
        ListOrphansResponse {
            orphans: self.found.into_iter().map(describe).collect(),
            warnings: self
                .unread
                .iter()
                .map(|(_, failure)| Warning::new("NotSearched", failure.to_string()))
                .collect(),
        }
    }

    /// The next step toward deleting `id`, and nothing else. `None` if it is not an orphan.
    pub fn next_step(
        &self,
        id: &ResourceId,
        live: &[Footprint],
        nodes: Option<&Nodes>,
    ) -> Result<Option<Step>, Failure> {
        let Some(orphan) = self.found.iter().find(|orphan| orphan.id == *id) else {
            // Whether an address in a security rule is stray depends on every group.
            let is_destination = id.is_within(&self.layout.settings.security_group);
            let unread = self.unread.iter().find(|(collection, _)| {
                id.is_within(collection) || is_destination && !collection.is_named("privateLinkServices")
            });
            return unread.map_or(Ok(None), |(_, failure)| Err(failure.clone()));
        };
        let held = |holder: &dyn std::fmt::Display| {
            Failure::precondition(
                "OrphanInUse",
                format!("{} is still used by {holder}; delete that first", id.name()),
            )
        };
        let deletion = match &orphan.remnant {
            Remnant::Destination => None,
            Remnant::NodePort(port) => {
                self.close(&Prefix::of_uid(id.name()), self.claim_on_nodes(Some(*port), "", live, nodes)?)?
            }
            Remnant::User(public, user) => {
                Some(Step::Share(Share { address: public.id.clone(), service: (*user).into(), joins: false }))
            }
            Remnant::Notes(owner) => {
                Some(Step::Note(Notes { owner: (*owner).into(), places: BTreeSet::new() }))
            }
            Remnant::Link(balancer_id, link) => {
                Some(Step::Link(*balancer_id, LinkStep::Delete((*link).clone())))
            }
            Remnant::Address(public) => match addresses::holder(self.layout, self.world, public)? {
                Some(holder) => return Err(held(holder)),
                None => Some(Step::DeleteAddress((*public).clone())),
            },
            Remnant::Entry { balancer_id, list, name, prefix } => {
                let balancer = placement::base(self.layout, *balancer_id, self.world)?;
                let user = balancer.all_rules().find(|rule| match *list {
                    Balancer::FRONTENDS => rule.view.uses(name),
                    Balancer::PROBES => rule.view.is_probed_by(name),
                    _ => false,
                });
                let link =
                    self.world.all_links().find(|link| link.frontends().any(|frontend| frontend == id));
                if let Some(holder) = user
                    .map(|rule| balancer.shell.id.child(Balancer::RULES, &rule.name))
                    .or(link.map(|link| link.id.clone()))
                {
                    return Err(held(&holder));
                }
                let rule = balancer.rules.named(name).filter(|_| *list == Balancer::RULES);
                if let Some(rule) = rule.filter(|rule| !rule.view.floating_ip)
                    && let Some(close) =
                        self.close(prefix, self.claim_on_nodes(guarded_port(&rule.view), name, live, nodes)?)?
                {
                    return Ok(Some(close));
                }
                // A pool that the Service had to itself goes with its last rule, after which nothing points to it.
                let rule = rule.filter(|_| self.layout.settings.has_several_pairs());
                let local_pool = rule.and_then(|rule| rule.view.pool());
                let placement = Placement {
                    own_pools: local_pool.map(Into::into).into_iter().collect(),
                    scope: Scope::Entry(list, (*name).into()),
                    ..Placement::leaving(prefix)
                };
                placement.applied(self.layout, *balancer_id, &balancer)?;
                Some(Step::Place {
                    balancer_id: *balancer_id,
                    placement,
                    former_addresses: Vec::new(),
                    new_pools: false,
                    moves_it: false,
                })
            }
        };
        let Some(address) = orphan.address else { return Ok(deletion) };
        Ok(self.close(&Prefix::of_uid(&address.to_string()), RuleClaim::sole(address))?.or(deletion))
    }

    fn close(&self, key: &Prefix, claim: RuleClaim) -> Result<Option<Step>, Failure> {
        let group = self.world.security()?;
        let close = Edit::Service(ServiceEdit::closing(key, vec![claim]));
        let is_open = !close.applied(&self.layout.settings, group)?.is_same(group);
        Ok(is_open.then_some(Step::Secure(close)))
    }

    /// For closing a port on the nodes, unless a load-balancing rule other than `rule` or a Service has it too.
    fn claim_on_nodes(
        &self,
        port: Option<(Transport, u16)>,
        rule: &str,
        live: &[Footprint],
        nodes: Option<&Nodes>,
    ) -> Result<RuleClaim, Failure> {
        let addresses = &pools::addresses(self.layout, self.world)? | &node_addresses(nodes);
        let rules = self.world.own_balancers(self.layout)?.flat_map(|(_, balancer)| balancer.rules.iter());
        let others = rules.filter(|other| !other.view.floating_ip && !other.is_named(rule));
        let mut others_ports = BTreeSet::from_iter(others.filter_map(|other| guarded_port(&other.view)));
        others_ports
            .extend(live.iter().filter(|service| !service.floating).flat_map(|service| &service.node_ports));
        Ok(RuleClaim {
            addresses,
            are_nodes: true,
            own_ports_only: true,
            own_ports: port.into_iter().collect(),
            keeps_deny_all: !others_ports.is_empty(),
            others_ports,
            ..RuleClaim::default()
        })
    }
}
