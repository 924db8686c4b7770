//! Octavia. Each write holds its whole load balancer for a time, and any other write is refused meanwhile.

mod create;
mod schema;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Cloud, Effect, PROJECT_ID,
    front_door::Call,
    reply::{Checked, Refusal, conflict_if, require},
    store::{items, overlaid, passes, singular, text},
};
use crate::{
    https::Response,
    reply::{empty, with_json},
};

const BALANCERS: &str = "loadbalancers";
const STATUS: &str = "provisioning_status";

/// A collection and an id in it.
type Part = (String, String);

pub struct Pending {
    until: Instant,
    fails: bool,
    /// What is being made, changed or deleted, as each one's status says.
    parts: Vec<Part>,
}

fn members_of(pool: &str) -> String {
    format!("members/{pool}")
}

fn is_foreign(item: &Value) -> bool {
    item["project_id"].as_str().is_some_and(|project| project != PROJECT_ID)
}

impl Cloud {
    pub(super) fn octavia_versions(&self) -> Response {
        let latest = self.settings.octavia_minor;
        let version = |minor| json!({"id": format!("v2.{minor}"), "status": if minor == latest { "CURRENT" } else { "SUPPORTED" }});
        with_json(200, &json!({"versions": Value::from_iter((0..=latest).map(version))}))
    }

    pub(super) fn serve_octavia(&mut self, call: &Call<'_>, path: &[&str]) -> Checked<Response> {
        let (kind, rest) = match path {
            ["pools", pool, "members", rest @ ..] => {
                let is_refused = self.store.get("pools", pool)?[STATUS] == "ERROR"
                    && matches!(call.method(), "POST" | "PUT");
                conflict_if(is_refused, "", format!("Pool {pool} is immutable and cannot be updated."))?;
                (members_of(pool), rest)
            }
            [kind @ (BALANCERS | "listeners" | "pools" | "healthmonitors"), rest @ ..] => {
                (kind.to_string(), rest)
            }
            _ => return Err(Refusal::unknown_path()),
        };
        let (status, id) = match (call.method(), rest) {
            ("GET", []) => {
                let mut query = call.pairs();
                query
                    .iter_mut()
                    .for_each(|(key, _)| *key = key.replace("load_balancer_id", "loadbalancer_id"));
                // Octavia's link to the next page forgets the filters.
                return self.page(
                    call,
                    &kind,
                    &[],
                    |item| !is_foreign(item) && passes(item, &query),
                    |item| self.view(&kind, item),
                );
            }
            ("GET", [id]) if is_foreign(self.store.get(&kind, id)?) => {
                return Err(Refusal::new(403, "", "Policy does not allow this request to be performed."));
            }
            ("GET", [id]) => (200, id.to_string()),
            ("POST", []) => {
                let body = call.body(singular(&kind))?;
                require(body["default_pool"].is_null(), "Only a new load balancer can bring a whole tree.")?;
                let id = self.write(call, self.future_balancer(&kind, &body)?, |cloud, parts| {
                    cloud.create(&kind, body, parts)
                })?;
                (201, id)
            }
            ("PUT", [id]) => {
                let old = self.store.get(&kind, id)?.clone();
                let changes = call.body(singular(&kind))?;
                schema::check(&kind, &changes, false, self.settings.octavia_minor)?;
                let id = self.write(call, Some(self.balancer_of(&kind, id)?), |cloud, parts| {
                    cloud.keep(&kind, overlaid(old, &changes), "PENDING_UPDATE", parts)
                })?;
                (200, id)
            }
            ("PUT", []) if singular(&kind) == "member" => {
                let members = call.body("members")?;
                let balancer = self.future_balancer(&kind, &Value::Null)?;
                self.write(call, balancer, |cloud, parts| {
                    cloud.replace_members(&kind, items(&members), parts)
                })?;
                return Ok(empty(202));
            }
            ("DELETE", [id]) => return self.delete(call, &kind, id).map(|()| empty(204)),
            _ => return Err(Refusal::unknown_path()),
        };
        Ok(with_json(status, &json!({singular(&kind): self.view(&kind, self.store.get(&kind, &id)?)})))
    }

    fn balancer_of(&self, kind: &str, id: &str) -> Checked<String> {
        let field = if kind == BALANCERS { "id" } else { "loadbalancer_id" };
        Ok(text(&self.store.get(kind, id)?[field]).into())
    }

    /// The load balancer that a new item will be part of.
    fn future_balancer(&self, kind: &str, body: &Value) -> Checked<Option<String>> {
        match (kind.split_once('/'), body["listener_id"].as_str(), body["pool_id"].as_str()) {
            _ if kind == BALANCERS => return Ok(None),
            (Some((_, pool)), ..) | (_, _, Some(pool)) => self.balancer_of("pools", pool),
            (_, Some(listener), _) => self.balancer_of("listeners", listener),
            _ => self.balancer_of(BALANCERS, text(&body["loadbalancer_id"])),
        }
        .map(Some)
    }

    /// Runs `change`, which returns an id, unless the load balancer is busy. A refusal leaves nothing new.
    fn write(
        &mut self,
        call: &Call<'_>,
        balancer: Option<String>,
        change: impl FnOnce(&mut Self, &mut Vec<Part>) -> Checked<String>,
    ) -> Checked<String> {
        if let Some(id) = &balancer {
            let status = &self.store.get(BALANCERS, id)?[STATUS];
            let is_its_deletion = call.method() == "DELETE" && call.request.uri().path().ends_with(id);
            let is_free = status == "ACTIVE" || status == "ERROR" && is_its_deletion;
            conflict_if(!is_free, "", format!("Load Balancer {id} is immutable and cannot be updated."))?;
        }
        let mut parts = Vec::new();
        let id = change(self, &mut parts).inspect_err(|_| {
            for (kind, id) in &parts {
                if self.store.get(kind, id).is_ok_and(|part| part[STATUS] == "PENDING_CREATE") {
                    self.erase(kind, id);
                }
            }
        })?;
        let balancer = balancer.unwrap_or_else(|| id.clone());
        let status = &mut self.store.get_mut(BALANCERS, &balancer)?[STATUS];
        if status == "ACTIVE" {
            *status = "PENDING_UPDATE".into();
        }
        let time = if let Some(Effect::SlowOperation(time)) = call.effect {
            *time
        } else {
            self.settings.write_time
        };
        let fails = matches!(call.effect, Some(Effect::FailOperation));
        self.pending.insert(balancer, Pending { until: Instant::now() + time, fails, parts });
        Ok(id)
    }

    fn delete(&mut self, call: &Call<'_>, kind: &str, id: &str) -> Checked {
        let balancer = self.balancer_of(kind, id)?;
        if kind == BALANCERS && !call.query("cascade").is_some_and(|given| given.eq_ignore_ascii_case("true"))
        {
            let is_bare =
                ["listeners", "pools"].iter().all(|kind| self.linked(kind, "loadbalancer_id", id).is_empty());
            require(is_bare, format!("Cannot delete Load Balancer {id} - it has children"))?;
        }
        self.write(call, Some(balancer), |cloud, parts| cloud.doom(kind, id, parts)).map(drop)
    }

    fn doom(&mut self, kind: &str, id: &str, parts: &mut Vec<Part>) -> Checked<String> {
        self.store.get_mut(kind, id)?[STATUS] = "PENDING_DELETE".into();
        parts.push((kind.into(), id.into()));
        Ok(id.into())
    }

    pub(super) fn finish_due_writes(&mut self) {
        let now = Instant::now();
        for (balancer, write) in Vec::from_iter(self.pending.extract_if(.., |_, write| write.until <= now)) {
            if let Ok(balancer) = self.store.get_mut(BALANCERS, &balancer)
                && balancer[STATUS] == "PENDING_UPDATE"
            {
                balancer[STATUS] = "ACTIVE".into();
            }
            for (kind, id) in write.parts {
                match self.store.get_mut(&kind, &id) {
                    Ok(part) if write.fails => part[STATUS] = "ERROR".into(),
                    Ok(part) if part[STATUS] != "PENDING_DELETE" => part[STATUS] = "ACTIVE".into(),
                    _ => self.erase(&kind, &id),
                }
            }
        }
    }

    /// Removes an item and what cannot be without it. A listener's pool can.
    fn erase(&mut self, kind: &str, id: &str) {
        let Ok(item) = self.store.remove(kind, id) else { return };
        if kind == BALANCERS {
            for kind in ["listeners", "pools"] {
                self.linked(kind, "loadbalancer_id", id).iter().for_each(|child| self.erase(kind, child));
            }
            let port = text(&item["vip_port_id"]);
            if self.store.get("ports", port).is_ok_and(|port| port["device_owner"] == "Octavia") {
                let _ = self.remove_port(port);
            }
        } else if kind == "pools" {
            self.store.remove_where(&members_of(id), |_| true);
            self.store.remove_where("healthmonitors", |monitor| monitor["pool_id"] == id);
            for listener in self.store.all_mut("listeners").filter(|one| one["default_pool_id"] == id) {
                listener["default_pool_id"] = Value::Null;
            }
        }
    }

    /// The ids of the items whose `field` holds `id`.
    fn linked(&self, kind: &str, field: &str, id: &str) -> Vec<String> {
        self.store.all(kind).filter(|item| item[field] == id).map(|item| text(&item["id"]).into()).collect()
    }

    /// An item as the API shows it, with links as lists of ids.
    fn view(&self, kind: &str, item: &Value) -> Value {
        let id = text(&item["id"]);
        let links =
            |kind, field| Value::from_iter(self.linked(kind, field, id).iter().map(|id| json!({"id": id})));
        let balancers = json!([{"id": item["loadbalancer_id"]}]);
        let more = match kind {
            BALANCERS => {
                json!({"listeners": links("listeners", "loadbalancer_id"), "pools": links("pools", "loadbalancer_id")})
            }
            "listeners" => json!({"loadbalancers": balancers}),
            "pools" => json!({"loadbalancers": balancers, "listeners": links("listeners", "default_pool_id"),
                "members": links(&members_of(id), "pool_id"),
                "healthmonitor_id": self.linked("healthmonitors", "pool_id", id).first()}),
            "healthmonitors" => json!({"pools": [{"id": item["pool_id"]}]}),
            _ => Value::Null,
        };
        let mut view = overlaid(item.clone(), &more);
        if let Some(fields) = view.as_object_mut() {
            fields.retain(|name, _| {
                !matches!(name.as_str(), "loadbalancer_id" | "pool_id")
                    && schema::since(name) <= self.settings.octavia_minor
            });
        }
        view
    }
}
