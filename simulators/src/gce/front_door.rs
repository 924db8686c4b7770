//! From a request to its reply: the token, faults, and which method it is.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::{
    Effect, HOST_PROJECT, PROJECT, PROJECT_NUMBER, REGION, Record, Simulator, State, ZONES, items, kind_of,
    lists::{Query, only, page},
    name_of,
    operations::Operation,
    refusal::{Outcome, Refusal},
    resources::{Verb, is_kind, merge},
    text,
};
use crate::{
    https::{Request, Response},
    reply::{empty, with_json},
};

const NO_LABELS: (&str, &str) = ("labelFingerprint", "42WmSpB8rSM=");
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// Makes every link whole.
fn with_base(value: &mut Value, base: &str) {
    match value {
        Value::String(link) if link.starts_with("projects/") => link.insert_str(0, base),
        Value::Array(items) => items.iter_mut().for_each(|item| with_base(item, base)),
        Value::Object(fields) => {
            // The API leaves out what is empty or false.
            fields
                .retain(|_, field| *field != false && field.as_array().is_none_or(|items| !items.is_empty()));
            let links = fields.iter_mut().filter(|(key, _)| *key != "kmsKeyName");
            links.for_each(|(_, field)| with_base(field, base));
        }
        _ => {}
    }
}

/// The fields that the API adds to what is stored, and that no rule here depends on.
fn add_bookkeeping(path: &str, resource: &mut Value) {
    let kind = kind_of(path);
    let singular = match kind {
        "addresses" => "address".into(),
        _ => kind.trim_end_matches('s').replace("Proxie", "Proxy"),
    };
    resource["kind"] = format!("compute#{singular}").into();
    // Ids grow, so they stand in for a clock.
    let seconds = text(&resource["id"]).parse::<u32>().unwrap_or_default();
    let made_at = std::time::UNIX_EPOCH + Duration::from_secs(1_700_000_000 + u64::from(seconds));
    let made_at = humantime::format_rfc3339_millis(made_at).to_string();
    let mut defaults = vec![("creationTimestamp", made_at.as_str())];
    defaults.extend(match kind {
        "addresses" if resource["subnetwork"].is_string() => &[NO_LABELS, ("purpose", "GCE_ENDPOINT")][..],
        "addresses" => &[NO_LABELS],
        "disks" => &[NO_LABELS, ("physicalBlockSizeBytes", "4096")],
        "forwardingRules" => &[NO_LABELS, ("fingerprint", NO_LABELS.1)],
        "targetHttpsProxies" => &[("fingerprint", NO_LABELS.1), ("tlsEarlyData", "DISABLED")],
        _ => &[],
    });
    for (key, value) in defaults {
        if resource[key].is_null() {
            resource[key] = value.into();
        }
    }
}

/// The path with its project's ID, if its project and place exist.
fn located(path: &str) -> Outcome<String> {
    let mut segments = Vec::from_iter(path.split('/'));
    match &mut segments[..] {
        ["projects", project, ..] if *project == PROJECT_NUMBER => *project = PROJECT,
        ["projects", PROJECT | HOST_PROJECT, ..] => {}
        _ => return Err(Refusal::not_found(&segments.iter().take(2).copied().collect::<Vec<_>>().join("/"))),
    }
    match segments[..] {
        [_, _, "zones", zone, ..] if !ZONES.contains(&zone) => Err(Refusal::new(
            400,
            "invalid",
            format!("Invalid value for field 'zone': '{zone}'. Unknown zone."),
        )),
        [_, _, "regions", region, ..] if region != REGION => Err(Refusal::new(
            400,
            "invalid",
            format!("Invalid value for field 'region': '{region}'. Unknown region."),
        )),
        _ => Ok(segments.join("/")),
    }
}

impl State {
    /// With the fields that follow from other resources.
    fn shown(&self, resource: &Value) -> Value {
        let mut shown = resource.clone();
        let path = text(&resource["selfLink"]);
        add_bookkeeping(path, &mut shown);
        let is_new = || self.is_under(path, |verb| *verb == Verb::Insert);
        match kind_of(path) {
            "addresses" => {
                let users = self
                    .of_kind("forwardingRules")
                    .filter(|(_, rule)| rule["IPAddress"] == resource["address"]);
                shown["users"] = users.map(|(path, _)| path.as_str()).collect();
                let status = if items(&shown["users"]).is_empty() { "RESERVED" } else { "IN_USE" };
                shown["status"] = if is_new() { "RESERVING" } else { status }.into();
            }
            "disks" => shown["status"] = if is_new() { "CREATING" } else { "READY" }.into(),
            "instanceGroups" | "networkEndpointGroups" => shown["size"] = self.members_of(path).len().into(),
            "routes" if resource["nextHopInstance"].is_string() => {
                let is_on_network = |instance: &Value| {
                    items(&instance["networkInterfaces"])
                        .iter()
                        .any(|it| it["network"] == resource["network"])
                };
                let (code, message) = match self.resources.get(text(&resource["nextHopInstance"])) {
                    None => ("NEXT_HOP_INSTANCE_NOT_FOUND", "No such instance."),
                    Some(instance) if !is_on_network(instance) => {
                        ("NEXT_HOP_INSTANCE_NOT_ON_NETWORK", "The instance is on another network.")
                    }
                    Some(instance) if instance["canIpForward"] != true => {
                        ("NEXT_HOP_CANNOT_IP_FORWARD", "The instance does not forward packets.")
                    }
                    Some(_) => return shown,
                };
                shown["warnings"] = json!([{"code": code, "message": message}]);
            }
            _ => {}
        }
        shown
    }

    fn read(&self, path: &str, query: &Query, effect: Option<&Effect>) -> Outcome<Value> {
        let fields = query.get("fields").map_or("", String::as_str);
        let size = self.settings.page_size;
        let segments = Vec::from_iter(path.split('/').skip(2));
        match segments[..] {
            [] => Ok(only(fields, &json!({"kind": "compute#project", "name": name_of(path)}))),
            ["zones"] => {
                let zone = |name: &&str| {
                    let region = name.rsplit_once('-').unwrap_or_default().0;
                    json!({"name": name, "region": format!("projects/{PROJECT}/regions/{region}")})
                };
                let zones = Vec::from_iter(ZONES.iter().chain(&["us-central10-a"]).map(zone));
                page(zones.iter(), query, size, "zoneList", Value::clone)
            }
            ["global", "operations"] | ["regions" | "zones", _, "operations"] => {
                let own = self.running.iter().filter(|operation| operation.path().starts_with(path));
                page(
                    Vec::from_iter(own.map(Operation::shown)).iter(),
                    query,
                    size,
                    "operationList",
                    Value::clone,
                )
            }
            ["global", kind] | ["regions" | "zones", _, kind] if is_kind(segments[0], kind) => {
                let all = self
                    .resources
                    .range(format!("{path}/")..format!("{path}0"))
                    .map(|(_, resource)| resource)
                    .filter(|_| !matches!(effect, Some(Effect::EmptyList)));
                page(all, query, size, &format!("{kind}List"), |resource| self.shown(resource))
            }
            _ => Ok(only(
                fields,
                &self.shown(self.resources.get(path).ok_or_else(|| Refusal::not_found(path))?),
            )),
        }
    }

    fn call(
        &mut self,
        method: &str,
        path: &str,
        query: Query,
        body: Value,
        effect: Option<&Effect>,
    ) -> Outcome<Value> {
        let path = located(path)?;
        let size = self.settings.page_size;
        let (subject, last) = path.rsplit_once('/').unwrap_or_default();
        let members = || {
            let members = self.members.get(subject).map_or(&[][..], Vec::as_slice);
            self.resources.get(subject).map(|_| members.iter()).ok_or_else(|| Refusal::not_found(subject))
        };
        match (method, kind_of(subject), last) {
            ("GET", ..) => self.read(&path, &query, effect),
            ("POST", "operations", "wait") => {
                let operation =
                    self.operation(name_of(subject)).filter(|operation| operation.path() == subject);
                operation.map(Operation::shown).ok_or_else(|| Refusal::not_found(subject))
            }
            ("POST", "backendServices", "getHealth") => self.health(subject, &body),
            ("POST", "instanceGroups", "listInstances") => {
                let show = |member: &Value| {
                    let field = |path: &str, key: &str| self.resources.get(path).and_then(|it| it.get(key));
                    let mut shown = member.clone();
                    let more = json!({"namedPorts": field(subject, "namedPorts"),
                        "status": field(text(&member["instance"]), "status")});
                    merge(&mut shown, &more);
                    shown
                };
                let mut listed = page(members()?, &query, size, "instanceGroupsListInstances", show)?;
                listed["id"] = "members".into();
                Ok(listed)
            }
            ("POST", "networkEndpointGroups", "listNetworkEndpoints") => page(
                members()?,
                &query,
                size,
                "networkEndpointGroupsListNetworkEndpoints",
                |it| json!({"networkEndpoint": it}),
            ),
            _ if path.starts_with(&format!("projects/{HOST_PROJECT}/global/firewalls")) => Err(Refusal::new(
                403,
                "forbidden",
                format!("Required 'compute.firewalls.update' permission for '{path}'"),
            )),
            _ => {
                let write = self.read_write(method, &path, query, body)?;
                self.start(write, effect)
            }
        }
    }

    fn fault_for(&mut self, method: &str, path: &str, body: &Value) -> Option<Effect> {
        let subject = format!("{path}/{}", text(&body["name"]));
        let fault = self
            .faults
            .iter_mut()
            .find(|it| it.times > 0 && it.method == method && subject.contains(&it.about))?;
        fault.times -= 1;
        Some(fault.effect.clone())
    }
}

impl Simulator {
    /// `None` cuts the connection.
    pub async fn handle(&self, request: Request) -> Option<Response> {
        let Admitted { path, wait_until } = match self.admit(&request) {
            Ok(admitted) => admitted,
            Err(reply) => return Some(*reply),
        };
        if let Some(time) = wait_until {
            sleep_until(time).await;
        }
        let method = request.method().as_str();
        let query = request.uri().query().unwrap_or_default();
        let body =
            if request.body().is_empty() { Ok(Value::Null) } else { serde_json::from_slice(request.body()) };
        let mut state = self.state();
        let sent = body.as_ref().cloned().unwrap_or_default();
        let effect = state.fault_for(method, &path, &sent);
        let outcome = match (body, &effect) {
            (_, Some(Effect::Refuse(status, reason))) => {
                Err(Refusal::new(*status, reason, "The call is refused."))
            }
            (Err(_), _) => Err(Refusal::new(400, "parseError", "Invalid JSON payload received.")),
            (Ok(body), _) => {
                let query = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
                state.call(method, &path, query, body, effect.as_ref())
            }
        };
        let (status, mut response) =
            outcome.map_or_else(|refusal| (refusal.status, refusal.as_reply()), |reply| (200, reply));
        with_base(&mut response, state.settings.link_base);
        let reply = with_json(status, &response);
        if state.settings.keeps_records {
            let url = format!("/compute/v1/{path}{}{query}", if query.is_empty() { "" } else { "?" });
            state.records.push(Record { method: method.into(), url, request: sent, status, response });
        }
        (!matches!(effect, Some(Effect::LoseReply))).then_some(reply)
    }

    fn admit(&self, request: &Request) -> Result<Admitted, Box<Response>> {
        let mut state = self.state();
        if let Some(reply) = state.logins.answer(request) {
            return Err(reply.into());
        }
        let path = request.uri().path().strip_prefix(state.settings.base_path).ok_or_else(|| empty(404))?;
        if request.method() == "POST" && !request.headers().contains_key("content-length") {
            return Err(empty(411).into());
        }
        if !state.logins.admits(request) {
            return Err(
                with_json(401, &Refusal::new(401, "authError", "Invalid Credentials").as_reply()).into()
            );
        }
        let awaited = path.strip_suffix("/wait").and_then(|operation| state.operation(name_of(operation)));
        Ok(Admitted {
            path: path.into(),
            wait_until: awaited.map(|it| it.ends.min(Instant::now() + LONGEST_WAIT)),
        })
    }
}

/// A call that has been let in.
struct Admitted {
    path: String,
    wait_until: Option<Instant>,
}
