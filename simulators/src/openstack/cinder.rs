//! Cinder's volumes, and Nova's calls that attach them. Each write takes the settings' write time.

use serde_json::{Value, json};

use super::{
    Cloud, Effect, ZONE,
    front_door::Call,
    nova::microversion,
    reply::{Checked, Refusal, require},
    store::{items, only_fields, overlaid, passes, text},
};
use crate::{
    https::Response,
    reply::{empty, with_json},
};

const VOLUMES: &str = "volumes";
/// The writes under way, by volume: when each ends, and the fields that it then sets.
const WRITES: &str = "volume_writes";
const ZONES: [&str; 2] = [ZONE, "other"];
const TYPES: [&str; 3] = ["__DEFAULT__", "ssd", "multiattach"];
const QUOTA_GIBIBYTES: u64 = 1000;
const GROWS_IN_USE: u32 = 42;
const ATTACHES_TO_MANY: u32 = 60;

fn resting_status(attachments: &[Value]) -> &'static str {
    if attachments.is_empty() { "available" } else { "in-use" }
}

fn attached(attachments: Vec<Value>) -> Value {
    json!({"status": resting_status(&attachments), "attachments": attachments})
}

fn without(volume: &Value, server: &str) -> Vec<Value> {
    items(&volume["attachments"]).iter().filter(|link| link["server_id"] != server).cloned().collect()
}

fn require_status(volume: &Value, allowed: &[&str]) -> Checked {
    let status = text(&volume["status"]);
    require(
        allowed.contains(&status),
        format!("Invalid volume: status must be {}, but is {status}.", allowed.join(" or ")),
    )
}

impl Cloud {
    pub(super) fn serve_cinder(&mut self, call: &Call<'_>, path: &[&str]) -> Checked<Response> {
        self.finish_volume_writes();
        match (call.method(), path) {
            ("GET", [VOLUMES, "detail"]) => {
                let query = call.pairs();
                self.page(call, VOLUMES, &query, |volume| passes(volume, &query), Value::clone)
            }
            ("GET", [VOLUMES, id]) => self.store.show(200, VOLUMES, id),
            ("POST", [VOLUMES]) => self.add_volume(call),
            ("POST", [VOLUMES, id, "action"]) => {
                let volume = self.store.get(VOLUMES, id)?;
                let size = call.body("os-extend")?["new_size"].as_u64();
                let allowed: &[&str] = if microversion(call) >= GROWS_IN_USE {
                    &["available", "in-use"]
                } else {
                    &["available"]
                };
                require_status(volume, allowed)?;
                require(
                    size > volume["size"].as_u64(),
                    "New size for extend must be greater than current size.",
                )?;
                self.reserve(size.unwrap_or_default() - volume["size"].as_u64().unwrap_or_default())?;
                let done = json!({"status": volume["status"], "size": size});
                self.begin(call, id, "extending", done, json!({"status": "error_extending"}))
            }
            ("DELETE", [VOLUMES, id]) => {
                require_status(self.store.get(VOLUMES, id)?, &["available", "error", "error_extending"])?;
                self.begin(call, id, "deleting", Value::Null, json!({"status": "error_deleting"}))
            }
            _ => Err(Refusal::unknown_path()),
        }
    }

    pub(super) fn serve_attachments(
        &mut self,
        call: &Call<'_>,
        server: &str,
        path: &[&str],
    ) -> Checked<Response> {
        self.finish_volume_writes();
        self.store.get("servers", server)?;
        let id = match (call.method(), path) {
            ("POST", []) => text(&call.body("volumeAttachment")?["volumeId"]).to_owned(),
            ("DELETE", [id]) => (*id).to_owned(),
            _ => return Err(Refusal::unknown_path()),
        };
        let volume = self.store.get(VOLUMES, &id)?;
        let before = items(&volume["attachments"]).to_vec();
        let mut others = without(volume, server);
        if call.method() == "DELETE" {
            if others == before {
                return Err(Refusal::new(
                    404,
                    "NotFound",
                    format!("Instance {server} is not attached to volume {id}"),
                ));
            }
            require_status(volume, &["in-use"])?;
            return self.begin(call, &id, "detaching", attached(others), attached(before));
        }
        let is_shared = volume["multiattach"] == true;
        require(others == before, format!("Invalid volume: volume {id} already attached"))?;
        require(
            !is_shared || microversion(call) >= ATTACHES_TO_MANY,
            "Multiattach volumes need compute API version 2.60.",
        )?;
        require_status(volume, if is_shared { &["available", "in-use"] } else { &["available"] })?;
        let links = self.store.all(VOLUMES).flat_map(|volume| items(&volume["attachments"]));
        let finished = links.filter(|link| link["server_id"] == server).count();
        let begun = self.store.all(WRITES).filter(|write| {
            items(&write["then"]["attachments"]).iter().any(|link| link["server_id"] == server)
        });
        let device = format!("/dev/vd{}", ('b'..='z').nth(finished + begun.count()).unwrap_or('z'));
        others.push(json!({"server_id": server, "volume_id": id, "device": device}));
        self.begin(call, &id, "reserved", attached(others), attached(before))?;
        Ok(with_json(
            200,
            &json!({"volumeAttachment": {"serverId": server, "volumeId": id, "device": device}}),
        ))
    }

    fn add_volume(&mut self, call: &Call<'_>) -> Checked<Response> {
        let body = call.body("volume")?;
        only_fields(&body, "name description size volume_type availability_zone metadata")?;
        let defaults = json!({"name": null, "volume_type": TYPES[0], "availability_zone": ZONE, "metadata": {}, "attachments": []});
        let mut volume = overlaid(defaults, &body);
        let kind = text(&volume["volume_type"]);
        let zone = text(&volume["availability_zone"]);
        if !TYPES.contains(&kind) {
            return Err(Refusal::new(
                404,
                "NotFound",
                format!("Volume type with name {kind} could not be found."),
            ));
        }
        require(ZONES.contains(&zone), format!("Availability zone '{zone}' is invalid."))?;
        require(volume["size"].as_u64() > Some(0), "Invalid input for field/attribute size.")?;
        self.reserve(volume["size"].as_u64().unwrap_or_default())?;
        volume["multiattach"] = (kind == "multiattach").into();
        // Real volumes do not show them. They are kept so that a test can.
        volume["scheduler_hints"] = call.body("OS-SCH-HNT:scheduler_hints").unwrap_or_default();
        let id = self.store.insert(VOLUMES, volume);
        self.begin(call, &id, "creating", json!({"status": "available"}), json!({"status": "error"}))?;
        self.store.show(202, VOLUMES, &id)
    }

    fn reserve(&self, gibibytes: u64) -> Checked {
        let used: u64 = self.store.all(VOLUMES).filter_map(|volume| volume["size"].as_u64()).sum();
        if used.saturating_add(gibibytes) > QUOTA_GIBIBYTES {
            return Err(Refusal::new(
                413,
                "OverLimit",
                "Requested volume or snapshot exceeds allowed gigabytes quota.",
            ));
        }
        Ok(())
    }

    /// `done` and `failed` are the fields to set at the end. Null removes the volume.
    fn begin(
        &mut self,
        call: &Call<'_>,
        id: &str,
        status: &str,
        done: Value,
        failed: Value,
    ) -> Checked<Response> {
        self.store.get_mut(VOLUMES, id)?["status"] = status.into();
        let (time, then) = match call.effect {
            Some(Effect::SlowOperation(time)) => (*time, done),
            Some(Effect::FailOperation) => (self.settings.write_time, failed),
            _ => (self.settings.write_time, done),
        };
        self.store.insert(
            WRITES,
            json!({"id": id, "ends": (self.started.elapsed() + time).as_secs_f64(), "then": then}),
        );
        Ok(empty(202))
    }

    fn finish_volume_writes(&mut self) {
        let now = Some(self.started.elapsed().as_secs_f64());
        let is_due = |write: &Value| write["ends"].as_f64() <= now;
        for write in Vec::from_iter(self.store.all(WRITES).filter(|write| is_due(write)).cloned()) {
            if let Ok(volume) = self.store.remove(VOLUMES, text(&write["id"]))
                && !write["then"].is_null()
            {
                self.store.insert(VOLUMES, overlaid(volume, &write["then"]));
            }
        }
        self.store.remove_where(WRITES, is_due);
        // Nova lets go of the volumes of a server that it deletes.
        for volume in
            Vec::from_iter(self.store.all(VOLUMES).filter(|volume| volume["status"] == "in-use").cloned())
        {
            let is_alive = |link: &&Value| self.store.get("servers", text(&link["server_id"])).is_ok();
            let kept = attached(items(&volume["attachments"]).iter().filter(is_alive).cloned().collect());
            self.store.insert(VOLUMES, overlaid(volume, &kept));
        }
    }
}
