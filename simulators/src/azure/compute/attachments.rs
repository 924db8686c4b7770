//! A machine's data disks. A disk is held as soon as a write is accepted, and let go only when one succeeds.

use std::collections::HashSet;

use serde_json::Value;

use super::disks::not_allowed;
use crate::azure::{
    Cloud, Effect,
    network::{is, items, text},
    reply::{Checked, Refusal, require},
};

fn entries(machine: &Value) -> &[Value] {
    items(&machine["properties"]["storageProfile"]["dataDisks"])
}

fn disk_key(entry: &Value) -> String {
    text(&entry["managedDisk"]["id"]).to_lowercase()
}

/// How disks refer to it: an instance as `<set>_<id>`.
fn holder_id(machine: &Value) -> String {
    let collection = text(&machine["id"]).rsplit_once('/').unwrap_or_default().0;
    format!("{collection}/{}", text(&machine["name"]))
}

fn holders(disk: &Value) -> Vec<Value> {
    disk.get("managedByExtended")
        .map_or_else(|| Vec::from_iter(disk.get("managedBy").cloned()), |all| items(all).to_vec())
}

fn max_holders(disk: &Value) -> usize {
    disk["properties"]["maxShares"].as_u64().unwrap_or(1) as usize
}

/// Two for each core of the size, up to 64.
fn max_disks(machine: &Value) -> usize {
    let size = text(&machine["properties"]["hardwareProfile"]["vmSize"]);
    let cores =
        size.split(|letter: char| !letter.is_ascii_digit()).find_map(|digits| digits.parse::<usize>().ok());
    cores.unwrap_or(1).min(32) * 2
}

impl Cloud {
    /// Refuses a bad list. One with a disk that has failed is accepted, and the fault of its operation returned.
    pub(super) fn check_data_disks(&self, machine: &Value) -> Checked<Option<Effect>> {
        let own = holder_id(machine);
        let limit = max_disks(machine);
        if entries(machine).len() > limit {
            return Err(not_allowed(format!(
                "The maximum number of data disks allowed to be attached to a VM of this size is {limit}."
            )));
        }
        let mut luns = HashSet::new();
        let mut keys = HashSet::new();
        let mut fault = None;
        for entry in entries(machine) {
            let lun = entry["lun"].as_u64().filter(|lun| *lun < 64);
            let id = text(&entry["managedDisk"]["id"]);
            require(
                lun.is_some() && luns.insert(lun) && keys.insert(disk_key(entry)),
                "InvalidParameter",
                || format!("{id} has no LUN of its own, or is listed twice."),
            )?;
            if entry["toBeDetached"] == true {
                continue;
            }
            let disk = self.resources.get(&disk_key(entry));
            let disk =
                disk.ok_or_else(|| Refusal::new(404, "NotFound", format!("Disk {id} is not found.")))?;
            let is_near = disk["location"] == machine["location"]
                && (disk["zones"].is_null() || disk["zones"] == machine["zones"]);
            require(is_near, "BadRequest", || format!("Disk {id} is not in the zone of the VM."))?;
            let has_cache = disk["properties"]["diskSizeGB"].as_u64() < Some(4096)
                && max_holders(disk) == 1
                && !["UltraSSD_LRS", "PremiumV2_LRS"].contains(&text(&disk["sku"]["name"]));
            require(has_cache || entry["caching"] == "None", "InvalidParameter", || {
                format!("Disk {id} cannot be cached.")
            })?;
            if holders(disk).iter().filter(|holder| !is(holder, &own)).count() >= max_holders(disk) {
                return Err(not_allowed(format!("Disk {id} is attached to another VM.")));
            }
            if disk["properties"]["provisioningState"] == "Failed" {
                fault = Some(Effect::FailOperation { code: "DiskAttachmentFailed".into() });
            }
        }
        Ok(fault)
    }

    fn set_holder(&mut self, key: &str, holder: &str, holds: bool) {
        let Some(disk) = self.resources.get_mut(key) else { return };
        let mut all = holders(disk);
        all.retain(|other| !is(other, holder));
        all.extend(holds.then(|| holder.into()));
        disk["properties"]["diskState"] = if all.is_empty() { "Unattached" } else { "Attached" }.into();
        let is_shared = max_holders(disk) > 1;
        let Some(fields) = disk.as_object_mut() else { return };
        fields.retain(|name, _| !name.starts_with("managedBy"));
        fields.extend(all.first().map(|first| ("managedBy".into(), first.clone())));
        fields.extend((is_shared && !all.is_empty()).then(|| ("managedByExtended".into(), all.into())));
    }

    pub(super) fn hold_data_disks(&mut self, machine: &Value) {
        for entry in entries(machine).iter().filter(|entry| entry["toBeDetached"] != true) {
            self.set_holder(&disk_key(entry), &holder_id(machine), true);
        }
    }

    /// Lets go of the disks that a machine no longer lists, or has marked.
    pub(in crate::azure) fn release_data_disks(&mut self, key: &str) {
        let Some(machine) = self.resources.get_mut(key) else { return };
        let Some(listed) =
            machine.pointer_mut("/properties/storageProfile/dataDisks").and_then(Value::as_array_mut)
        else {
            return;
        };
        listed.retain(|entry| entry["toBeDetached"] != true);
        let (kept, own): (HashSet<String>, _) = (listed.iter().map(disk_key).collect(), holder_id(machine));
        let held = self.resources.iter().filter(|(key, disk)| {
            !kept.contains(*key) && holders(disk).iter().any(|holder| is(holder, &own))
        });
        for key in Vec::from_iter(held.map(|(key, _)| key.clone())) {
            self.set_holder(&key, &own, false);
        }
    }
}
