//! Editing the security group. Services with the same protocol, sources and ports share one rule and
//! differ only as its destinations, so ownership is of a destination and never of a rule.

mod crowding;
mod group;
mod hold;
mod nodes;

use std::{collections::BTreeSet, net::IpAddr};

use cloudgate_azure::network::{Entry, SecurityGroup, SecurityRule, State};
use cloudgate_runtime::Failure;
pub use group::{addresses_of, allowed_ports, destinations, naming};
pub use hold::Hold;
pub use nodes::{Backends, NodeEdit};

use super::{Draft, Write, defect};
use crate::azure::{
    intent::Transport,
    layout::{Family, Settings},
    limits,
    names::{self, Prefix},
};

/// What a rule does, apart from its destinations.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Allow { family: Family, transport: Transport, sources: BTreeSet<String>, ports: BTreeSet<String> },
    DenyAll(Family),
}

impl Shape {
    pub fn name(&self) -> String {
        match self {
            Self::Allow { family, transport, sources, ports } => {
                names::allow_rule(*family, transport.in_security_rules(), sources, ports)
            }
            Self::DenyAll(family) => names::deny_rule(*family),
        }
    }

    fn family(&self) -> Family {
        let (Self::Allow { family, .. } | Self::DenyAll(family)) = self;
        *family
    }

    /// An allow rule's shape, with other ports.
    fn like(rule: &Entry<SecurityRule>, ports: BTreeSet<String>) -> Option<Self> {
        let transport = Transport::parse(&rule.view.protocol)
            .filter(|_| rule.view.access.eq_ignore_ascii_case("Allow"))?;
        Some(Self::Allow {
            family: group::family_of(rule),
            transport,
            sources: rule.view.sources().map(Into::into).collect(),
            ports,
        })
    }

    /// Whether this opens `port` to exactly those whom `rule` lets in.
    fn opens_like(&self, rule: &Entry<SecurityRule>, port: &str) -> bool {
        matches!(self, Self::Allow { ports, .. } if ports.contains(port) && Self::like(rule, ports.clone()).as_ref() == Some(self))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceEdit {
    prefix: Prefix,
    pub holds: Vec<Hold>,
    pub rules: Vec<Shape>,
    /// The destinations of `rules`.
    pub addresses: BTreeSet<IpAddr>,
    pub nodes: BTreeSet<IpAddr>,
    pub only_closes: bool,
}

impl ServiceEdit {
    pub fn closing(prefix: &Prefix, holds: Vec<Hold>) -> Self {
        let (addresses, nodes) = Default::default();
        Self { prefix: prefix.clone(), holds, rules: Vec::new(), addresses, nodes, only_closes: true }
    }
}

/// One job for the security group. It can be applied to any later state of it.
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Service(ServiceEdit),
    Nodes(NodeEdit),
}

impl Edit {
    pub fn key(&self) -> &str {
        match self {
            Self::Service(edit) => edit.prefix.as_str(),
            // Sorts after every prefix, so that it also covers the rules that its batch adds.
            Self::Nodes(_) => "nodes",
        }
    }

    fn close(&self, group: &mut SecurityGroup) -> Result<(), Failure> {
        match self {
            Self::Service(edit) => edit.holds.iter().try_for_each(|hold| hold.close(group)),
            Self::Nodes(_) => Ok(()),
        }
    }

    /// `original` is the group before any edit of the batch.
    fn open(
        &self,
        settings: &Settings,
        original: &SecurityGroup,
        group: &mut SecurityGroup,
    ) -> Result<(), Failure> {
        let before = group.clone();
        let nodes = match self {
            Self::Service(ServiceEdit { only_closes: true, .. }) => return Ok(()),
            Self::Service(ServiceEdit { rules, addresses, nodes, .. }) => {
                settings.tag_shared(&mut group.shell.tags);
                for shape in rules {
                    let uncovered = if nodes.is_empty() {
                        BTreeSet::new()
                    } else {
                        crowding::uncovered(group, shape, nodes)
                    };
                    group::open(group, shape, &(addresses | &uncovered))?;
                }
                nodes
            }
            Self::Nodes(edit) => edit.apply(group).map(|()| &edit.live)?,
        };
        if group.rules.is_same(&before.rules) {
            return Ok(());
        }
        crowding::relieve(settings, group, nodes)?;
        settings.limits.check(
            &settings.security_group,
            || limits::of_security_group(original),
            limits::of_security_group(group),
        )
    }

    pub fn applied(&self, settings: &Settings, before: &SecurityGroup) -> Result<SecurityGroup, Failure> {
        let mut group = before.clone();
        self.close(&mut group)?;
        self.open(settings, before, &mut group)?;
        Ok(group)
    }
}

/// The one write that makes all the edits that can be made. Their order does not matter.
pub fn draft(
    settings: &Settings,
    before: &SecurityGroup,
    edits: &[&Edit],
) -> Result<Draft<SecurityGroup>, Failure> {
    let mut ordered: Vec<_> = edits.iter().enumerate().collect();
    ordered.sort_by_key(|(_, edit)| edit.key());
    let mut refused = Vec::new();
    let group = loop {
        // All closing comes first, so that one Service cannot close what another has just opened.
        let mut group = before.clone();
        let blame = |position| move |failure| (position, failure);
        let mut jobs = ordered.iter().enumerate();
        let closed = jobs
            .clone()
            .try_for_each(|(position, (_, edit))| edit.close(&mut group).map_err(blame(position)));
        match closed.and_then(|()| {
            jobs.try_for_each(|(position, (_, edit))| {
                edit.open(settings, before, &mut group).map_err(blame(position))
            })
        }) {
            Ok(()) => break group,
            Err((position, failure)) => refused.push((ordered.remove(position).0, failure)),
        }
    };
    let rewrite = before.shell.state == State::Failed;
    let json = (rewrite || !group.is_same(before)).then(|| group.to_json()).transpose().map_err(defect)?;
    let write = json.map(|json| Write::Put {
        id: settings.security_group.clone(),
        etag: before.shell.etag.clone(),
        json,
    });
    Ok(Draft { write, refused, after: group })
}
