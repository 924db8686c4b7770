//! Each port's listener, and how one takes the place of another.

use std::collections::BTreeSet;

use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{
    PlanInput,
    owned::{OwnedResources, is_trial},
    stages::Stages,
    step::{Edit, JUST_MADE, Step, compact, linked},
    world::{Planned, Query},
};
use crate::openstack::{
    intent::{
        Port,
        annotations::{CERTIFICATE, full_name, short},
    },
    model::{Kind, Listener},
    names::TRIAL,
};

const FORWARDED: &str = "X-Forwarded-For";
pub const TIMEOUTS: [&str; 4] =
    ["timeout_client_data", "timeout_member_connect", "timeout_member_data", "timeout_tcp_inspect"];
/// What a listener is put back with, beside its timeouts. Some of it only an administrator sets.
const RESTORED: &str = "name description tags protocol protocol_port admin_state_up default_pool_id \
    connection_limit allowed_cidrs insert_headers default_tls_container_ref sni_container_refs \
    client_authentication client_ca_tls_container_ref client_crl_container_ref tls_ciphers tls_versions \
    alpn_protocols";

pub fn deletion(listener: &Listener) -> Step {
    let port = format!("port: {} {} -> (none)", listener.protocol, listener.protocol_port);
    Step::delete(Kind::Listener, &listener.id).with([port]).cutting(true)
}

/// Octavia keeps the pool of a deleted listener, so the pool goes first. Its members and monitor go with it.
pub fn removal(owned: &OwnedResources, listener: &Listener) -> impl Iterator<Item = Step> + use<> {
    let pool = owned.pool_of(listener).map(|pool| Step::delete(Kind::Pool, &pool.id).cutting(true));
    pool.into_iter().chain([deletion(listener)])
}

impl PlanInput<'_> {
    pub(super) fn listener_steps(&self, stages: &mut Stages) -> Planned {
        let mut pools_in_use = BTreeSet::new();
        for (index, port) in self.intent.ports.iter().enumerate() {
            pools_in_use.insert(self.port_steps(index, port, stages)?);
        }
        let spare = self.owned.spare_pools().filter(|pool| !pools_in_use.contains(&pool.id));
        stages.cleanup.extend(spare.map(|pool| Step::delete(Kind::Pool, &pool.id)));
        Ok(())
    }

    /// Returns the id of the pool that is to serve the port.
    fn port_steps(&self, index: usize, port: &Port, stages: &mut Stages) -> Planned<String> {
        let held = self.owned.listener_on(port);
        let serving = held.and_then(|listener| self.owned.pool_of(listener));
        let ready = self.fitting_pool(index, port, serving)?;
        // Octavia takes one listener for each port, and cannot change a listener's protocol.
        let kept = held.filter(|listener| listener.protocol == port.listener_protocol);
        if held.is_none() && ready.is_none() && !stages.is_withdrawing {
            let body = self.new_listener(index, port)?;
            stages.prepare.push(self.listener_creation(index, port, body));
            stages.prepare.extend(self.pool_creation(index, port, Some(JUST_MADE), None)?);
            return Ok(JUST_MADE.into());
        }
        if kept.is_none() && (held.is_some() || stages.is_withdrawing) {
            stages.prepare.extend(self.trial_steps(index, port)?);
        }
        // A listener that has no pool serves nothing, and can take its new one at once.
        let idle = kept.filter(|_| serving.is_none()).map(|listener| listener.id.as_str());
        stages.prepare.extend(match ready {
            Some(pool) => self.pool_upkeep(index, port, pool, serving)?,
            None => self.pool_creation(index, port, idle, serving)?,
        });
        let pool = ready.map_or(JUST_MADE, |pool| &pool.id);
        if let Some(old) = serving.filter(|old| old.id != pool) {
            stages.prepare.extend(self.pool_claim(index, old));
            stages.cleanup.push(Step::delete(Kind::Pool, &old.id));
        }
        if let Some(listener) = kept {
            self.listener_edits(port, listener, stages)?;
            if ready.is_some() || idle.is_none() {
                let mut edit = Edit::default();
                edit.set("default_pool_id", serving.map(|old| old.id.as_str()), pool);
                stages.switch.extend(
                    edit.reversible_step(Kind::Listener, &listener.id).map(|step| step.cutting(true)),
                );
            }
        } else {
            stages.switch.extend(held.map(|old| self.reversible_removal(old)).transpose()?);
            let body = linked(self.new_listener(index, port)?, "default_pool_id", pool);
            stages
                .switch
                .push(Step { is_urgent: held.is_some(), ..self.listener_creation(index, port, body) });
        }
        Ok(pool.into())
    }

    fn listener_creation(&self, index: usize, port: &Port, body: Value) -> Step {
        let body = linked(body, "loadbalancer_id", &self.owned.balancer.id);
        let detail = format!("port: (none) -> {} {}", port.listener_protocol, port.number);
        Step::create(Kind::Listener, &self.intent.names.part("listener", index), body)
            .with([detail])
            .tentative()
    }

    /// What would make the listener again just as it is, on any load balancer.
    pub(super) fn listener_body(&self, listener: &Listener) -> Planned<Value> {
        let balancer = &self.owned.balancer.id;
        let listed = self.world.answer(Query::new(Kind::Listener, "loadbalancer_id", balancer))?;
        let mut all = listed.iter().filter_map(|raw| serde_json::from_str::<Value>(raw.get()).ok());
        let mut held = all.find(|one| one["id"] == listener.id).unwrap_or_default();
        // Octavia keeps no order among them, and two bodies must compare equal.
        held["allowed_cidrs"] = json!(BTreeSet::from_iter(&listener.allowed_cidrs));
        let fields = RESTORED.split_whitespace().chain(TIMEOUTS).map(|field| (field, held[field].clone()));
        let set = fields.filter(|(_, value)| value.as_array().is_none_or(|list| !list.is_empty()));
        Ok(compact(Value::from_iter(set)))
    }

    /// Deletes a listener and leaves its pool, so that it can be put back just as it was.
    pub(super) fn reversible_removal(&self, listener: &Listener) -> Planned<Step> {
        let body = linked(self.listener_body(listener)?, "loadbalancer_id", &self.owned.balancer.id);
        Ok(deletion(listener).undone_by(Some(Step::create(Kind::Listener, &listener.name, body))))
    }

    /// Has Octavia judge a listener that cannot be made yet, by making it disabled and on a spare port.
    /// Without this, each retry of an edit that Octavia refuses would close the port for a while.
    pub(super) fn trial_steps(&self, index: usize, port: &Port) -> Planned<Vec<Step>> {
        let name = self.intent.names.part(TRIAL, index);
        let held = self.owned.ours.iter().find(|listener| is_trial(listener) && listener.name == name);
        if let Some(trial) = held.filter(|trial| trial.protocol == port.listener_protocol) {
            let mut edit = self.settings_edit(port, trial)?;
            self.set_sources(trial, &mut edit);
            return Ok(Vec::from_iter(edit.step(Kind::Listener, &trial.id)));
        }
        let listeners = self.owned.ours.iter().chain(&self.owned.others);
        let wanted = self.intent.ports.iter().map(|port| port.number);
        let taken = BTreeSet::from_iter(listeners.map(|listener| listener.protocol_port).chain(wanted));
        let mut body = linked(self.new_listener(index, port)?, "loadbalancer_id", &self.owned.balancer.id);
        body["name"] = name.as_str().into();
        body["admin_state_up"] = false.into();
        body["protocol_port"] = json!((1..=65535).rev().filter(|number| !taken.contains(number)).nth(index));
        let detail =
            format!("disabled, to try {} before port {} changes", port.listener_protocol, port.number);
        let outdated = held.map(|trial| Step::delete(Kind::Listener, &trial.id));
        Ok(outdated
            .into_iter()
            .chain([Step::create(Kind::Listener, &name, body).with([detail]).tentative()])
            .collect())
    }

    fn sources(&self) -> Option<BTreeSet<String>> {
        self.intent
            .features
            .source_ranges
            .then(|| self.intent.sources.iter().map(ToString::to_string).collect())
    }

    pub(super) fn new_listener(&self, index: usize, port: &Port) -> Planned<Value> {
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

    fn listener_edits(&self, port: &Port, held: &Listener, stages: &mut Stages) -> Planned {
        let limit = self.intent.connection_limit;
        let is_limited = limit >= 0 && limit != held.connection_limit;
        let mut edit = self.settings_edit(port, held)?;
        let mut narrows = false;
        if stages.is_withdrawing {
            // The new ranges are meant for the internal address.
            let mut later = Edit::default();
            let cuts = self.set_sources(held, &mut later);
            stages
                .switch
                .extend(later.reversible_step(Kind::Listener, &held.id).map(|step| step.cutting(cuts)));
        } else {
            narrows = self.set_sources(held, &mut edit);
        }
        // The wider ranges may be somebody's edit of the listener, so a refusal does not bring them back.
        let step = if narrows && !stages.moves_address {
            edit.step(Kind::Listener, &held.id)
        } else {
            edit.reversible_step(Kind::Listener, &held.id)
        };
        stages.edit.extend(step.map(|step| step.cutting(is_limited || narrows)));
        Ok(())
    }

    /// Returns whether a client could be shut out.
    fn set_sources(&self, held: &Listener, edit: &mut Edit) -> bool {
        let is_open = self.intent.is_open_to_all();
        let Some(sources) = self.sources() else { return false };
        if is_open && held.allowed_cidrs.is_empty() {
            return false;
        }
        let held = BTreeSet::from_iter(held.allowed_cidrs.iter().cloned());
        edit.set("allowed_cidrs", json!(held), json!(sources));
        !is_open && (held.is_empty() || !held.is_subset(&sources))
    }

    /// Everything but the source ranges and the pool.
    fn settings_edit(&self, port: &Port, held: &Listener) -> Planned<Edit> {
        let intent = self.intent;
        let mut edit = self.owned.upkeep(&held.name, held.provisioning_status);
        if intent.features.tags {
            edit.set("tags", held.tags.clone(), self.owned.tagged(&held.tags));
        }
        edit.set("connection_limit", held.connection_limit, intent.connection_limit);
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
        Ok(edit)
    }

    /// Refuses a wrong reference by name, and before any write.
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
}
