//! Each port's pool, with its members and its health monitor.

use serde_json::{Value, json};

use super::{
    PlanInput, members,
    owned::members_of,
    step::{Edit, JUST_MADE, Step, compact, linked},
    world::Planned,
};
use crate::openstack::{
    intent::Port,
    model::{Kind, Monitor, Pool, Status},
};

fn monitor_type(port: &Port) -> &'static str {
    match (port.monitor_port, port.transport) {
        (Some(_), _) => "HTTP",
        (None, "UDP") => "UDP-CONNECT",
        (None, transport) => transport,
    }
}

impl PlanInput<'_> {
    /// The pool that serves the port, or else a spare one that was made for it, unless a new one is needed.
    pub(super) fn fitting_pool<'p>(
        &'p self,
        index: usize,
        port: &Port,
        serving: Option<&'p Pool>,
    ) -> Planned<Option<&'p Pool>> {
        let name = self.intent.names.part("pool", index);
        let mut spare = Vec::from_iter(self.owned.spare_pools().filter(|pool| pool.name == name));
        // One that a listener may be put back with is the last choice, so that it stays as it was.
        let record = self.record()?;
        spare.sort_by_key(|pool| record.as_ref().is_some_and(|record| record.has_pool(&pool.id)));
        for pool in serving.into_iter().chain(spare) {
            if pool.protocol == port.pool_protocol && !self.needs_other_monitor(port, pool)? {
                return Ok(Some(pool));
            }
        }
        Ok(None)
    }

    /// Octavia can change neither a pool's protocol nor a monitor's type, and a pool has one monitor. So a
    /// monitor that still works is replaced together with its pool. One that asks a health check node port
    /// which the Service has given up fails every member, and must go at once.
    fn needs_other_monitor(&self, port: &Port, pool: &Pool) -> Planned<bool> {
        let Some(held) = self.world.get::<Monitor>(&pool.healthmonitor_id)? else { return Ok(false) };
        let still_works = held.r#type != "HTTP" || self.intent.health_port.is_some();
        Ok(self.intent.monitor.is_some() && held.r#type != monitor_type(port) && still_works)
    }

    /// A pool within the tree of a new load balancer.
    pub(super) fn whole_pool(&self, index: usize, port: &Port) -> Value {
        let members = self.request_nodes.wanted(self.intent, port, self.member_subnet.as_deref(), &[]);
        let mut pool = self.new_pool(index, port);
        pool["members"] = members.iter().map(members::body).collect();
        pool["healthmonitor"] = self.new_monitor(index, port).into();
        compact(pool)
    }

    /// Without a `listener`, the pool is a spare. It gets what somebody has set on its `predecessor`.
    pub(super) fn pool_creation(
        &self,
        index: usize,
        port: &Port,
        listener: Option<&str>,
        predecessor: Option<&Pool>,
    ) -> Planned<Vec<Step>> {
        let mut body = match listener {
            Some(listener) => linked(self.new_pool(index, port), "listener_id", listener),
            None => linked(self.new_pool(index, port), "loadbalancer_id", &self.owned.balancer.id),
        };
        if let Some(old) =
            predecessor.filter(|old| old.protocol == port.pool_protocol && self.keeps_persistence(old))
        {
            body["session_persistence"] = compact(old.session_persistence.clone());
        }
        let detail = predecessor.map(|old| format!("replaces: pool {} ({})", old.id, old.protocol));
        let name = self.intent.names.part("pool", index);
        let mut steps = vec![Step::create(Kind::Pool, &name, compact(body)).with(detail).tentative()];
        steps.extend(self.member_steps(port, None, predecessor)?);
        steps.extend(self.monitor_creation(index, port, JUST_MADE));
        Ok(steps)
    }

    /// Once it has lost its listener, only its name shows whose a pool is.
    pub(super) fn pool_claim(&self, index: usize, pool: &Pool) -> Option<Step> {
        let mut edit = Edit::default();
        if !self.owned.is_named_for_us(&pool.name) {
            edit.set("name", pool.name.as_str(), self.intent.names.part("pool", index));
        }
        edit.step(Kind::Pool, &pool.id)
    }

    /// Brings a pool that fits in line. It is either the one that is `serving`, or its successor.
    pub(super) fn pool_upkeep(
        &self,
        index: usize,
        port: &Port,
        pool: &Pool,
        serving: Option<&Pool>,
    ) -> Planned<Vec<Step>> {
        let mut edit = self.owned.upkeep(&pool.name, pool.provisioning_status);
        edit.set("lb_algorithm", pool.lb_algorithm.as_str(), self.intent.method.as_str());
        if !self.keeps_persistence(pool) {
            edit.set("session_persistence", compact(pool.session_persistence.clone()), self.persistence());
        }
        let mut steps = Vec::from_iter(edit.reversible_step(Kind::Pool, &pool.id));
        let members = self.member_steps(port, Some(pool), serving.filter(|old| old.id != pool.id))?;
        match (self.world.get::<Monitor>(&pool.healthmonitor_id)?, self.intent.monitor) {
            (Some(held), Some(timing)) if held.r#type == monitor_type(port) => {
                let mut edit = self.owned.upkeep(&held.name, held.provisioning_status);
                edit.set("delay", held.delay, timing.delay);
                edit.set("timeout", held.timeout, timing.timeout);
                edit.set("max_retries", held.max_retries, timing.max_retries);
                edit.set("max_retries_down", held.max_retries_down, timing.max_retries_down);
                steps.extend(members);
                steps.extend(edit.reversible_step(Kind::Monitor, &held.id));
            }
            (held, _) => {
                // A monitor of the wrong type would fail every member while their monitor port changes.
                steps.extend(held.map(|held| Step::delete(Kind::Monitor, &held.id)));
                steps.extend(members);
                steps.extend(self.monitor_creation(index, port, &pool.id).map(Step::tentative));
            }
        }
        Ok(steps)
    }

    /// The members keep their monitor port, since an edit that would change the monitor may have been refused.
    pub(super) fn follow_nodes(&self, port: &Port, pool: &Pool) -> Planned<Vec<Step>> {
        let held = members_of([pool], self.world)?;
        let monitor_port = held.first().map_or(port.monitor_port, |member| member.monitor_port);
        let mut steps = self.member_steps(&Port { monitor_port, ..port.clone() }, Some(pool), None)?;
        // Octavia takes no member for a pool that has failed.
        if !steps.is_empty() && pool.provisioning_status == Status::Error {
            steps.splice(..0, self.owned.upkeep(&pool.name, Status::Error).step(Kind::Pool, &pool.id));
        }
        Ok(steps)
    }

    fn member_steps(
        &self,
        port: &Port,
        pool: Option<&Pool>,
        predecessor: Option<&Pool>,
    ) -> Planned<Vec<Step>> {
        let known = members_of(predecessor.into_iter().chain(pool), self.world)?;
        let wanted = self.request_nodes.wanted(self.intent, port, self.member_subnet.as_deref(), &known);
        let held = if predecessor.is_some() { members_of(pool, self.world)? } else { known };
        Ok(members::steps(self.intent, pool.map_or(JUST_MADE, |pool| &pool.id), &held, &wanted))
    }

    fn persistence(&self) -> Value {
        self.intent.is_sticky.then(|| json!({"type": "SOURCE_IP"})).into()
    }

    /// Persistence by cookie is somebody else's setting.
    fn keeps_persistence(&self, pool: &Pool) -> bool {
        (pool.session_persistence["type"] == "SOURCE_IP") == self.intent.is_sticky
    }

    fn new_pool(&self, index: usize, port: &Port) -> Value {
        compact(json!({"name": self.intent.names.part("pool", index), "protocol": port.pool_protocol,
            "lb_algorithm": self.intent.method, "session_persistence": self.persistence()}))
    }

    fn new_monitor(&self, index: usize, port: &Port) -> Option<Value> {
        let timing = self.intent.monitor?;
        let http = |text| port.monitor_port.map(|_| text);
        Some(compact(json!({"name": self.intent.names.part("monitor", index), "type": monitor_type(port),
            "delay": timing.delay, "timeout": timing.timeout, "max_retries": timing.max_retries,
            "max_retries_down": timing.max_retries_down, "url_path": http("/healthz"),
            "http_method": http("GET"), "expected_codes": http("200")})))
    }

    fn monitor_creation(&self, index: usize, port: &Port, pool: &str) -> Option<Step> {
        let body = linked(self.new_monitor(index, port)?, "pool_id", pool);
        Some(Step::create(Kind::Monitor, &self.intent.names.part("monitor", index), body))
    }
}
