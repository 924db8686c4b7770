//! Each port's listener, pool and health monitor.

use std::collections::BTreeSet;

use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{
    Scene, members,
    ownership::Holding,
    step::{JUST_MADE, Step, compact},
    world::{Planned, Query},
};
use crate::openstack::{
    intent::{
        Port,
        annotations::{CERTIFICATE, full_name, short},
    },
    model::{Kind, Listener, Monitor, Pool},
};

const FORWARDED: &str = "X-Forwarded-For";
const TIMEOUTS: [&str; 4] =
    ["timeout_client_data", "timeout_member_connect", "timeout_member_data", "timeout_tcp_inspect"];

/// Whether both need the same socket, as a TCP and an HTTP listener do.
pub fn occupies(listener: &Listener, port: &Port) -> bool {
    let protocol = listener.protocol.as_str();
    let transport = if matches!(protocol, "UDP" | "SCTP") { protocol } else { "TCP" };
    (listener.protocol_port, transport) == (port.number, port.transport)
}

/// Octavia keeps the pool of a deleted listener, so the pool goes first. Its members and monitor go with it.
pub fn removal(holding: &Holding, listener: &Listener) -> impl Iterator<Item = Step> + use<> {
    let port = format!("port: {} {} -> (none)", listener.protocol, listener.protocol_port);
    let pool = holding.pool_of(listener).map(|pool| Step::delete(Kind::Pool, &pool.id).cutting(true));
    pool.into_iter().chain([Step::delete(Kind::Listener, &listener.id).with([port]).cutting(true)])
}

fn linked(mut body: Value, field: &str, id: &str) -> Value {
    body[field] = id.into();
    body
}

fn monitor_type(port: &Port) -> &'static str {
    match (port.monitor_port, port.transport) {
        (Some(_), _) => "HTTP",
        (None, "UDP") => "UDP-CONNECT",
        (None, transport) => transport,
    }
}

impl Scene<'_> {
    /// The listeners that a new load balancer is made with, each with all that is below it.
    pub(super) fn tree(&self) -> Planned<Vec<Value>> {
        let branch = |(index, port): (usize, &Port)| {
            let members = self.roster.wanted(self.intent, port, self.member_subnet.as_deref(), &[]);
            let (mut listener, mut pool) = (self.new_listener(index, port)?, self.new_pool(index, port));
            pool["members"] = members.iter().map(members::body).collect();
            pool["healthmonitor"] = self.new_monitor(index, port).into();
            listener["default_pool"] = compact(pool);
            Ok(listener)
        };
        self.intent.ports.iter().enumerate().map(branch).collect()
    }

    /// Ports that are no longer wanted go last.
    pub(super) fn listener_steps(&self) -> Planned<Vec<Step>> {
        let (holding, ports, mut steps) = (self.holding, &self.intent.ports, Vec::new());
        for (index, port) in ports.iter().enumerate() {
            match holding.ours.iter().find(|listener| occupies(listener, port)) {
                Some(listener) if listener.protocol == port.listener_protocol => {
                    steps.extend(self.pool_steps(index, port, &listener.id, holding.pool_of(listener))?);
                    steps.extend(self.listener_edit(port, listener)?);
                }
                rival => {
                    steps.extend(rival.into_iter().flat_map(|listener| removal(holding, listener)));
                    let body =
                        linked(self.new_listener(index, port)?, "loadbalancer_id", &holding.balancer.id);
                    let detail = format!("port: (none) -> {} {}", port.listener_protocol, port.number);
                    steps.push(
                        Step::create(Kind::Listener, &self.intent.names.part("listener", index), body)
                            .with([detail]),
                    );
                    steps.extend(self.pool_steps(index, port, JUST_MADE, None)?);
                }
            }
        }
        let stale = holding.ours.iter().filter(|listener| !ports.iter().any(|port| occupies(listener, port)));
        steps.extend(stale.flat_map(|listener| removal(holding, listener)));
        Ok(steps)
    }

    pub(super) fn member_steps(&self, port: &Port, pool: Option<&Pool>) -> Planned<Vec<Step>> {
        let held = pool.map_or(Ok(Vec::new()), |pool| self.world.find("pool_id", &pool.id))?;
        let wanted = self.roster.wanted(self.intent, port, self.member_subnet.as_deref(), &held);
        Ok(members::steps(self.intent, pool.map_or(JUST_MADE, |pool| &pool.id), &held, &wanted))
    }

    fn sources(&self) -> Option<BTreeSet<String>> {
        self.intent
            .features
            .source_ranges
            .then(|| self.intent.sources.iter().map(ToString::to_string).collect())
    }

    fn new_listener(&self, index: usize, port: &Port) -> Planned<Value> {
        let intent = self.intent;
        self.check_certificate(port)?;
        let mut body = json!({"name": intent.names.part("listener", index), "protocol": port.listener_protocol,
            "protocol_port": port.number, "connection_limit": intent.connection_limit,
            "tags": intent.features.tags.then_some([&intent.names.balancer]), "allowed_cidrs": self.sources(),
            "insert_headers": port.forwards_client.then(|| json!({FORWARDED: "true"})),
            "default_tls_container_ref": port.certificate});
        for (field, timeout) in TIMEOUTS.into_iter().zip(intent.timeouts.into_iter().flatten()) {
            body[field] = timeout.into();
        }
        Ok(compact(body))
    }

    fn listener_edit(&self, port: &Port, held: &Listener) -> Planned<Option<Step>> {
        let (intent, mut edit) = (self.intent, self.holding.upkeep(&held.name, held.provisioning_status));
        if intent.features.tags {
            edit.set("tags", held.tags.clone(), self.holding.tagged(&held.tags));
        }
        let mut can_cut = edit.set("connection_limit", held.connection_limit, intent.connection_limit)
            && intent.connection_limit >= 0;
        if held.insert_headers.get(FORWARDED).is_some_and(|value| value == "true") != port.forwards_client {
            let mut headers = held.insert_headers.clone();
            headers.remove(FORWARDED);
            headers.extend(port.forwards_client.then(|| (FORWARDED.into(), "true".into())));
            edit.set("insert_headers", json!(held.insert_headers), json!(headers));
        }
        if let Some(certificate) = port.certificate.as_deref()
            && edit.set("default_tls_container_ref", held.default_tls_container_ref.as_str(), certificate)
        {
            self.check_certificate(port)?;
        }
        let timeouts = [
            held.timeout_client_data,
            held.timeout_member_connect,
            held.timeout_member_data,
            held.timeout_tcp_inspect,
        ];
        for ((field, held), wanted) in
            TIMEOUTS.into_iter().zip(timeouts).zip(intent.timeouts.into_iter().flatten())
        {
            edit.set(field, held, wanted);
        }
        let is_open = intent.sources.iter().any(|range| range.prefix_len() == 0);
        if let Some(sources) = self.sources().filter(|_| !(is_open && held.allowed_cidrs.is_empty())) {
            let held = BTreeSet::from_iter(held.allowed_cidrs.iter().cloned());
            edit.set("allowed_cidrs", json!(held), json!(sources));
            can_cut |= !is_open && (held.is_empty() || !held.is_subset(&sources));
        }
        Ok(edit.step(Kind::Listener, &held.id).map(|step| step.cutting(can_cut)))
    }

    /// A listener is replaced to get a certificate, so a wrong reference must be caught before.
    fn check_certificate(&self, port: &Port) -> Planned {
        let is_checked = self.intent.config.container_store == "barbican";
        let Some(reference) = port.certificate.as_deref().filter(|_| is_checked) else { return Ok(()) };
        let mut segments = reference.rsplit('/');
        let query = match (segments.next(), segments.next()) {
            (Some(id), Some("containers")) => Some(Query::new(Kind::Container, "id", id)),
            (Some(id), Some("secrets")) => Some(Query::new(Kind::Secret, "id", id)),
            _ => None,
        };
        if query.map_or(Ok(&[][..]), |query| self.world.answer(query))?.is_empty() {
            let problem = format!("Barbican has no container or secret {:?}", short(reference));
            return Err(Failure::invalid(&full_name(CERTIFICATE), problem).into());
        }
        Ok(())
    }

    fn persistence(&self) -> Value {
        self.intent.is_sticky.then(|| json!({"type": "SOURCE_IP"})).into()
    }

    fn new_pool(&self, index: usize, port: &Port) -> Value {
        compact(json!({"name": self.intent.names.part("pool", index), "protocol": port.pool_protocol,
            "lb_algorithm": self.intent.method, "session_persistence": self.persistence()}))
    }

    fn pool_steps(
        &self,
        index: usize,
        port: &Port,
        listener: &str,
        held: Option<&Pool>,
    ) -> Planned<Vec<Step>> {
        let (kept, mut steps) = (held.filter(|pool| pool.protocol == port.pool_protocol), Vec::new());
        if let Some(pool) = kept {
            let mut edit = self.holding.upkeep(&pool.name, pool.provisioning_status);
            edit.set("lb_algorithm", pool.lb_algorithm.as_str(), self.intent.method.as_str());
            // Persistence by cookie is somebody else's setting.
            if (pool.session_persistence["type"] == "SOURCE_IP") != self.intent.is_sticky {
                edit.set("session_persistence", pool.session_persistence.clone(), self.persistence());
            }
            steps.extend(edit.step(Kind::Pool, &pool.id));
        } else {
            steps.extend(held.map(|pool| {
                let detail = format!("protocol: {} -> {}", pool.protocol, port.pool_protocol);
                Step::delete(Kind::Pool, &pool.id).with([detail]).cutting(true)
            }));
            let body = linked(self.new_pool(index, port), "listener_id", listener);
            steps.push(Step::create(Kind::Pool, &self.intent.names.part("pool", index), body));
        }
        // A monitor of the wrong type would fail every member while their monitor port changes.
        let (removal, rest) = self.monitor_steps(index, port, kept)?;
        steps.extend(removal.into_iter().chain(self.member_steps(port, kept)?).chain(rest));
        Ok(steps)
    }

    fn new_monitor(&self, index: usize, port: &Port) -> Option<Value> {
        let (timing, http) = (self.intent.monitor?, |text| port.monitor_port.map(|_| text));
        Some(compact(json!({"name": self.intent.names.part("monitor", index), "type": monitor_type(port),
            "delay": timing.delay, "timeout": timing.timeout, "max_retries": timing.max_retries,
            "max_retries_down": timing.max_retries_down, "url_path": http("/healthz"),
            "http_method": http("GET"), "expected_codes": http("200")})))
    }

    /// A deletion, and then a creation or an edit.
    fn monitor_steps(
        &self,
        index: usize,
        port: &Port,
        pool: Option<&Pool>,
    ) -> Planned<(Option<Step>, Option<Step>)> {
        let held = self.world.get::<Monitor>(pool.map_or("", |pool| &pool.healthmonitor_id))?;
        if let Some((held, timing)) =
            held.as_ref().filter(|held| held.r#type == monitor_type(port)).zip(self.intent.monitor)
        {
            let mut edit = self.holding.upkeep(&held.name, held.provisioning_status);
            edit.set("delay", held.delay, timing.delay);
            edit.set("timeout", held.timeout, timing.timeout);
            edit.set("max_retries", held.max_retries, timing.max_retries);
            edit.set("max_retries_down", held.max_retries_down, timing.max_retries_down);
            return Ok((None, edit.step(Kind::Monitor, &held.id)));
        }
        let creation = self.new_monitor(index, port).map(|body| {
            let body = linked(body, "pool_id", pool.map_or(JUST_MADE, |pool| &pool.id));
            Step::create(Kind::Monitor, &self.intent.names.part("monitor", index), body)
        });
        Ok((held.map(|held| Step::delete(Kind::Monitor, &held.id)), creation))
    }
}
