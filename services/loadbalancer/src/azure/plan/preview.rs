//! A dry run: every phase is played out on a copy of the world, and the copy compared with the original.

use std::collections::BTreeSet;

use cloudgate_azure::{
    ResourceId,
    network::{Balancer, Entries, Entry, PublicAddress, SecurityGroup, Shell},
};
use cloudgate_proto::{
    common::v1::{Action, Change},
    loadbalancer::v1::PlanResponse,
};
use cloudgate_runtime::Failure;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    Memory, Next, Shared, Situation, Step, World, defect, entries, interfaces, next, placement, pools,
};
use crate::azure::layout::Kind;

/// Stands for an address that Azure has yet to choose. The range is reserved, so no real one is like it.
const UNKNOWN_ADDRESS: &str = "240.0.0.0";
const MOST_PHASES: usize = 12;

pub fn preview(start: &Situation<'_>) -> Result<PlanResponse, Failure> {
    let (mut world, mut memory) = (start.world.clone(), Memory::default());
    for _ in 0..MOST_PHASES {
        match next(&Situation { world: &world, memory: &memory, ..*start })? {
            Next::Done { warnings, .. } => {
                let mut changes = changes(start, &world)?;
                changes.extend(joins(start, &world)?);
                return Ok(PlanResponse { changes, warnings });
            }
            Next::Steps(steps) => {
                for step in steps {
                    if let Step::Place(_, _, addresses) = &step {
                        memory.former_addresses.extend(addresses);
                    }
                    memory.confirmed.extend(play(start, &mut world, step)?);
                }
            }
        }
    }
    Err(defect("the plan does not come to an end"))
}

fn play(start: &Situation<'_>, world: &mut World, step: Step) -> Result<Option<Shared>, Failure> {
    let layout = start.layout;
    match step {
        Step::PutAddress(address) => replace_address(world, &address.id, Some(&address)).map(|()| None),
        Step::DeleteAddress(address) => replace_address(world, &address.id, None).map(|()| None),
        Step::AwaitAddress(id) => {
            replace_address(world, &id, world.address(&id).cloned().as_ref()).map(|()| None)
        }
        Step::Secure(edit) => {
            world.security = Ok(edit.applied(&layout.settings, world.security()?)?);
            Ok(Some(Shared::Security))
        }
        Step::Place(kind, placement, _) => {
            let before = placement::base(layout, kind, world.balancer(&layout.balancer(kind))?)?;
            let mut after = placement.applied(layout, &before)?;
            let unallocated = after
                .frontends
                .iter()
                .find(|frontend| kind == Kind::Internal && frontend.view.private_address.is_none());
            if let Some(mut json) = unallocated.map(Entry::to_value).transpose().map_err(defect)? {
                json["properties"]["privateIPAddress"] = UNKNOWN_ADDRESS.into();
                after.frontends.put(&json).map_err(defect)?;
            }
            let stays = !placement::is_spent(layout, &after);
            replace_balancer(world, &before.shell.id, stays.then_some(after));
            Ok(Some(Shared::Balancer(kind)))
        }
        Step::AddNodes(kind) => {
            if let Some(((balancer, pool), members)) = pools::find(layout, kind, world)?
                .zip(start.members.filter(|_| !layout.settings.pools_hold_interfaces))
            {
                let mut balancer = balancer.clone();
                if let Some(json) =
                    pools::edited(layout, pool, members, &pools::missing(&pool.view, members, false), false)?
                {
                    balancer.pools.put(&json).map_err(defect)?;
                }
                replace_balancer(world, &layout.balancer(kind), Some(balancer));
            }
            Ok(Some(Shared::Pool(kind)))
        }
    }
}

fn replace_balancer(world: &mut World, id: &ResourceId, new: Option<Balancer>) {
    if let Ok(balancers) = &mut world.balancers {
        balancers.retain(|balancer| balancer.shell.id != *id);
        balancers.extend(new);
    }
}

fn replace_address(world: &mut World, id: &ResourceId, new: Option<&PublicAddress>) -> Result<(), Failure> {
    let provisioned = |address: &PublicAddress| {
        let mut json = address.to_value()?;
        json["properties"]["provisioningState"] = "Succeeded".into();
        if address.address().is_none() {
            json["properties"]["ipAddress"] = UNKNOWN_ADDRESS.into();
        }
        PublicAddress::from_value(&json)
    };
    let new = new.map(provisioned).transpose().map_err(defect)?;
    if let Some((_, Ok(listed))) = world.addresses.iter_mut().find(|(collection, _)| id.is_within(collection))
    {
        listed.retain(|address| address.id != *id);
        listed.extend(new);
    }
    Ok(())
}

/// Machines join a pool of interfaces by writes to themselves, which the copy of the world does not hold.
fn joins(start: &Situation<'_>, after: &World) -> Result<Option<Change>, Failure> {
    let pool = pools::find(start.layout, start.intent.own.kind, after)?
        .zip(start.members.filter(|_| start.intent.goal.is_some()));
    Ok(pool.and_then(|((balancer, pool), members)| {
        let (count, resource) =
            (interfaces::missing(&pool.view, members), balancer.shell.id.child(Balancer::POOLS, &pool.name));
        let details = vec![format!("machines to join: {count} -> 0")];
        (count > 0).then(|| Change {
            action: Action::Update.into(),
            resource: resource.to_string(),
            details,
            ..Change::default()
        })
    }))
}

#[derive(Default)]
struct Report(Vec<Change>);

fn changes(start: &Situation<'_>, after: &World) -> Result<Vec<Change>, Failure> {
    let (before, layout, mut report) = (start.world, start.layout, Report::default());
    let listed = [before, after].into_iter().flat_map(|world| world.addresses.values().flatten().flatten());
    for id in listed.map(|address| &address.id).collect::<BTreeSet<_>>() {
        let pair = [before.address(id), after.address(id)];
        if pair[0].map(PublicAddress::json) != pair[1].map(PublicAddress::json) {
            report.add(id, pair.map(|address| address.and_then(|address| address.to_value().ok())));
        }
    }
    for kind in Kind::BOTH {
        let id = layout.balancer(kind);
        let (old, new) = (before.balancer(&id)?, after.balancer(&id)?);
        report.shell(&id, [old, new].map(|balancer| balancer.map(|balancer| &balancer.shell)));
        let (old, new) = (placement::base(layout, kind, old)?, placement::base(layout, kind, new)?);
        report.list(&id.join(Balancer::FRONTENDS), &old.frontends, &new.frontends);
        report.list(&id.join(Balancer::RULES), &old.rules, &new.rules);
        report.list(&id.join(Balancer::PROBES), &old.probes, &new.probes);
        report.list(&id.join(Balancer::POOLS), &old.pools, &new.pools);
    }
    if let (Ok(old), Ok(new)) = (before.security(), after.security()) {
        let id = &layout.settings.security_group;
        report.shell(id, [Some(&old.shell), Some(&new.shell)]);
        report.list(&id.join(SecurityGroup::RULES), &old.rules, &new.rules);
    }
    Ok(report.0)
}

impl Report {
    fn shell(&mut self, id: &ResourceId, pair: [Option<&Shell>; 2]) {
        self.add(id, pair.map(|shell| shell.map(|shell| json!({"tags": shell.tags}))));
    }

    fn list<V: DeserializeOwned + Default>(&mut self, list: &ResourceId, old: &Entries<V>, new: &Entries<V>) {
        for pair in new.changes_since(old) {
            let name = pair.iter().flatten().map(|entry| entry.name.as_str()).next().unwrap_or_default();
            self.add(&list.join(name), pair.map(|entry| entry.and_then(|entry| entry.to_value().ok())));
        }
    }

    fn add(&mut self, id: &ResourceId, pair: [Option<Value>; 2]) {
        let mut details = Vec::new();
        let action = match &pair {
            [None, None] => return,
            [Some(_), None] => Action::Delete,
            [old, Some(new)] => {
                differences("", old.as_ref().unwrap_or(&Value::Null), new, &mut details);
                if old.is_some() { Action::Update } else { Action::Create }
            }
        };
        if action != Action::Update || !details.is_empty() {
            self.0.push(Change {
                action: action.into(),
                resource: id.to_string(),
                details,
                ..Change::default()
            });
        }
    }
}

fn differences(path: &str, old: &Value, new: &Value, details: &mut Vec<String>) {
    if old.is_object() || new.is_object() {
        let keys: BTreeSet<&String> =
            [old, new].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
        for key in keys
            .into_iter()
            .filter(|key| !path.is_empty() || !["id", "name", "etag", "type"].contains(&key.as_str()))
        {
            let inner = if key == "properties" { path.into() } else { format!("{path}.{key}") };
            differences(&inner, &old[key], &new[key], details);
        }
        return;
    }
    let is_blank = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    let is_noise = is_blank(old) && is_blank(new) || path == ".provisioningState" && *old != "Failed";
    if !is_noise && !entries::means(old, new) {
        let show = |value: &Value| {
            if is_blank(value) {
                "(none)".into()
            } else {
                value.to_string().replace(UNKNOWN_ADDRESS, "(new address)")
            }
        };
        details.push(format!("{}: {} -> {}", path.trim_start_matches('.'), show(old), show(new)));
    }
}
