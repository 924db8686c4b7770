//! The methods that resources have of their own.

use std::{collections::BTreeSet, net::Ipv4Addr};

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::{
    State, items, kind_of, name_of,
    refusal::{Outcome, Refusal, require},
    resources::{Edit, Write, path_of},
    scope_of, text,
};

const MAX_IN_A_GROUP: usize = 1000;
const MAX_INSTANCES_PER_CALL: usize = 1000;
const MAX_ENDPOINTS_PER_CALL: usize = 500;

fn with(resource: &Value, key: &str, value: Value) -> Value {
    let mut resource = resource.clone();
    resource[key] = value;
    resource
}

/// `present` with `named` added or taken out.
fn moved(present: &[Value], named: Vec<Value>, adds: bool) -> Vec<Value> {
    let keys = BTreeSet::from_iter(named.iter().map(Value::to_string));
    let kept = present.iter().filter(|member| !keys.contains(&member.to_string())).cloned();
    kept.chain(named.into_iter().filter(|_| adds)).collect()
}

fn has_address(instance: &Value, address: Ipv4Addr) -> bool {
    let interface = &instance["networkInterfaces"][0];
    let mut aliases =
        items(&interface["aliasIpRanges"]).iter().flat_map(|it| text(&it["ipCidrRange"]).parse::<Ipv4Net>());
    interface["networkIP"] == address.to_string() || aliases.any(|range| range.contains(&address))
}

impl State {
    fn instances_in(&self, write: &Write, must_exist: bool) -> Outcome<Vec<String>> {
        let named = items(&write.body["instances"]);
        require((1..=MAX_INSTANCES_PER_CALL).contains(&named.len()), "instances", "1 to 1000 are required.")?;
        let found = |entry: &Value| {
            let path = path_of(text(&entry["instance"]), &write.path);
            require(kind_of(&path) == "instances", "instances", "The URL is malformed.")?;
            if must_exist && !self.resources.contains_key(&path) {
                Err(Refusal::not_found(&path))
            } else {
                Ok(path)
            }
        };
        named.iter().map(found).collect()
    }

    pub(super) fn members_of(&self, group: &str) -> &[Value] {
        self.members.get(group).map_or(&[], Vec::as_slice)
    }

    fn move_instances(&self, write: &Write, adds: bool) -> Outcome<Edit> {
        let group = &write.path;
        let named = self.instances_in(write, adds)?;
        require(
            named.iter().all(|instance| scope_of(instance) == scope_of(group)),
            "instances",
            "Not in the group's zone.",
        )?;
        let present =
            BTreeSet::from_iter(self.members_of(group).iter().map(|member| text(&member["instance"])));
        if let Some(instance) = named.iter().find(|instance| present.contains(instance.as_str()) == adds) {
            let reason = if adds { "memberAlreadyExists" } else { "memberNotFound" };
            return Err(Refusal::new(400, reason, format!("The instance '{instance}' cannot be moved so.")));
        }
        let members =
            moved(self.members_of(group), named.iter().map(|it| json!({"instance": it})).collect(), adds);
        require(members.len() <= MAX_IN_A_GROUP, "instances", "A group holds at most 1000.")?;
        let paths = || members.iter().map(|member| text(&member["instance"]));
        let subnet =
            |path: &str| self.resources.get(path).map(|it| &it["networkInterfaces"][0]["subnetwork"]);
        let first = paths().next().and_then(subnet);
        if let Some(stray) = paths().find(|path| adds && subnet(path) != first) {
            let message = format!("The instance '{stray}' is not in the subnetwork of the group.");
            return Err(Refusal::new(400, "wrongSubnetwork", message));
        }
        if adds && self.balancing(group).next().is_some() {
            self.check_balanced_once(&[], group, &members)?;
        }
        Ok(Edit::Members(group.clone(), members))
    }

    fn move_endpoints(&self, write: &Write, adds: bool) -> Outcome<Edit> {
        let group = &write.path;
        let named = items(&write.body["networkEndpoints"]);
        require(
            (1..=MAX_ENDPOINTS_PER_CALL).contains(&named.len()),
            "networkEndpoints",
            "1 to 500 are required.",
        )?;
        for endpoint in named {
            let address =
                text(&endpoint["ipAddress"]).parse::<Ipv4Addr>().ok().filter(|_| endpoint["port"].is_u64());
            let address = address
                .ok_or_else(|| Refusal::invalid("networkEndpoints", "An address and a port are required."))?;
            if adds {
                let host =
                    self.usable(&format!("{}/instances/{}", scope_of(group), text(&endpoint["instance"])))?;
                require(
                    has_address(host, address),
                    "networkEndpoints",
                    "The address is neither the instance's nor in an alias range of it.",
                )?;
            }
        }
        let members = moved(self.members_of(group), named.to_vec(), adds);
        let addresses =
            BTreeSet::from_iter(members.iter().map(|it| (text(&it["ipAddress"]), it["port"].as_u64())));
        require(
            addresses.len() == members.len(),
            "networkEndpoints",
            "The address and port are another endpoint's.",
        )?;
        Ok(Edit::Members(group.clone(), members))
    }

    fn attach(&self, write: &Write, instance: &Value) -> Outcome<Vec<Edit>> {
        let path = path_of(text(&write.body["source"]), &write.path);
        let mut entry = write.body.clone();
        let disk = self.usable(&path)?;
        let zone = scope_of(&write.path);
        let is_near = scope_of(&path) == zone
            || items(&disk["replicaZones"]).iter().any(|it| name_of(text(it)) == name_of(zone));
        require(is_near && kind_of(&path) == "disks", "source", "The disk must be in the instance's zone.")?;
        let attached = items(&instance["disks"]);
        require(
            attached.iter().all(|other| other["deviceName"] != entry["deviceName"]),
            "deviceName",
            "It is in use.",
        )?;
        let is_forced =
            write.query.get("forceAttach").is_some_and(|it| it == "true") && path.contains("/regions/");
        for user in items(&disk["users"]).iter().map(text) {
            let theirs = self
                .resources
                .get(user)
                .into_iter()
                .flat_map(|it| items(&it["disks"]))
                .find(|it| it["source"] == path);
            let only_read =
                entry["mode"] == "READ_ONLY" && theirs.is_some_and(|it| it["mode"] == "READ_ONLY");
            if user == write.path || !(only_read || is_forced || disk["accessMode"] == "READ_WRITE_MANY") {
                return Err(Refusal::in_use(&path, user));
            }
        }
        entry["source"] = path.into();
        let users = moved(items(&disk["users"]), vec![write.path.as_str().into()], true);
        Ok(vec![
            Edit::Put(with(instance, "disks", moved(attached, vec![entry], true).into())),
            Edit::Put(with(disk, "users", users.into())),
        ])
    }

    fn detach(&self, write: &Write, instance: &Value) -> Outcome<Vec<Edit>> {
        let attached = items(&instance["disks"]);
        let entry = attached
            .iter()
            .find(|entry| entry["deviceName"].as_str() == write.query.get("deviceName").map(String::as_str));
        let entry =
            entry.ok_or_else(|| Refusal::invalid("deviceName", "No attached disk has that device name."))?;
        let disk = self.usable(text(&entry["source"]))?;
        let users = moved(items(&disk["users"]), vec![write.path.as_str().into()], false);
        let attached = moved(attached, vec![entry.clone()], false);
        Ok(vec![
            Edit::Put(with(instance, "disks", attached.into())),
            Edit::Put(with(disk, "users", users.into())),
        ])
    }

    pub(super) fn act(&self, method: &str, write: &Write, present: &Value) -> Outcome<Vec<Edit>> {
        let path = write.path.as_str();
        let body = &write.body;
        let adds = method.starts_with('a');
        let (key, value) = match (kind_of(path), method) {
            ("instanceGroups", "addInstances" | "removeInstances") => {
                return Ok(vec![self.move_instances(write, adds)?]);
            }
            ("networkEndpointGroups", "attachNetworkEndpoints" | "detachNetworkEndpoints") => {
                return Ok(vec![self.move_endpoints(write, adds)?]);
            }
            ("instances", "attachDisk") => return self.attach(write, present),
            ("instances", "detachDisk") => return self.detach(write, present),
            ("targetPools", "addInstance" | "removeInstance") => {
                let named = self.instances_in(write, adds)?.into_iter().map(Value::from).collect();
                ("instances", moved(items(&present["instances"]), named, adds).into())
            }
            ("targetPools", "addHealthCheck" | "removeHealthCheck") => {
                let named = items(&body["healthChecks"])
                    .iter()
                    .map(|it| path_of(text(&it["healthCheck"]), path).into());
                ("healthChecks", moved(items(&present["healthChecks"]), named.collect(), adds).into())
            }
            ("instanceGroups", "setNamedPorts") => {
                // Here alone the fingerprint may be left out.
                if !body["fingerprint"].is_null() {
                    self.check_fingerprint(present, body)?;
                }
                ("namedPorts", body["namedPorts"].clone())
            }
            ("targetHttpProxies" | "targetHttpsProxies", "setUrlMap") => ("urlMap", body["urlMap"].clone()),
            ("targetHttpsProxies", "setSslCertificates") => {
                ("sslCertificates", body["sslCertificates"].clone())
            }
            ("disks", "resize") => {
                let size = |disk: &Value| text(&disk["sizeGb"]).parse::<u32>().ok();
                require(size(body) > size(present), "sizeGb", "It must be larger than the existing size.")?;
                ("sizeGb", body["sizeGb"].clone())
            }
            _ => return Err(Refusal::new(404, "notFound", "Not Found")),
        };
        Ok(vec![self.completed(path, with(present, key, value), present)?])
    }
}
