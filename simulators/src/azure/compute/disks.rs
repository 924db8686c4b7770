//! Managed disks. They have no ETag, and a write's conditions are ignored.

use http::Method;
use serde_json::{Value, json};

use super::{compute_id, merge, resource_body};
use crate::{
    azure::{
        Cloud, SUBSCRIPTION,
        front_door::{Call, unknown_path},
        network::{items, text},
        operations::Removes,
        reply::{Checked, Refusal, empty, require, set_header, with_json},
        storage::CREATED,
    },
    https::Response,
};

const KIND: &str = "Microsoft.Compute/disks";

fn size(disk: &Value) -> u64 {
    disk["properties"]["diskSizeGB"].as_u64().unwrap_or(0)
}

pub fn not_allowed(message: String) -> Refusal {
    Refusal::new(409, "OperationNotAllowed", message)
}

fn check(disk: &Value, old: Option<&Value>) -> Checked {
    let name = text(&disk["name"]);
    let sku = text(&disk["sku"]["name"]);
    let properties = &disk["properties"];
    let is_tunable = ["UltraSSD_LRS", "PremiumV2_LRS"].contains(&sku);
    let is_valid = name.len() <= 80
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && !name.ends_with(['.', '-'])
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
    let plain = ["Standard_LRS", "Premium_LRS", "StandardSSD_LRS", "StandardSSD_ZRS", "Premium_ZRS"];
    let zones = items(&disk["zones"]);
    for (holds, what) in [
        (is_valid, "name"),
        (is_tunable || plain.contains(&sku), "sku"),
        (properties["creationData"]["createOption"] == "Empty", "createOption"),
        ((1..=if is_tunable { 65_536 } else { 32_767 }).contains(&size(disk)), "diskSizeGB"),
        (zones.len() <= usize::from(!sku.ends_with("ZRS")), "zones"),
        (zones.iter().all(|zone| ["1", "2", "3"].contains(&text(zone))), "zones"),
    ] {
        require(holds, "InvalidParameter", || format!("The {what} of disk '{name}' is not valid."))?;
    }
    let Some(old) = old else { return Ok(()) };
    if items(&old["zones"]) != zones || old["location"] != disk["location"] {
        return Err(Refusal::new(409, "PropertyChangeNotAllowed", format!("Disk '{name}' cannot move.")));
    }
    require(size(disk) >= size(old), "BadRequest", || format!("Disk '{name}' can only grow."))
}

impl Cloud {
    pub(in crate::azure) fn serve_disks(
        &mut self,
        call: &Call<'_>,
        group: &str,
        name: Option<&str>,
    ) -> Checked<Response> {
        let id = compute_id(group, &format!("disks/{}", name.unwrap_or_default()));
        let key = id.to_lowercase();
        let busy = |busy: Refusal| Refusal::new(409, "Conflict", busy.message);
        let (mut response, removes) = match (call.request.method().clone(), name) {
            (Method::GET, None) => return Ok(self.page(call, self.children(&id, KIND))),
            (Method::GET, Some(_)) => return Ok(with_json(200, self.existing(&id)?)),
            (Method::DELETE, Some(name)) => {
                let Ok(disk) = self.existing(&id) else { return Ok(empty(204)) };
                if let Some(machine) = disk["managedBy"].as_str() {
                    return Err(not_allowed(format!("Disk {name} is attached to VM {machine}.")));
                }
                self.make_way(&key).map_err(busy)?;
                (empty(202), Removes::Resource)
            }
            (method @ (Method::PUT | Method::PATCH), Some(name)) => {
                let old =
                    if method == Method::PUT { self.existing(&id).ok() } else { Some(self.existing(&id)?) }
                        .cloned();
                self.make_way(&key).map_err(busy)?;
                let mut shown = resource_body(call)?;
                merge(
                    &mut shown,
                    &json!({"id": id, "name": name, "type": KIND, "properties": {"provisioningState": "Updating"}}),
                );
                let mut disk = old.clone().unwrap_or_else(|| self.new_disk());
                merge(&mut disk, &shown);
                check(&disk, old.as_ref())?;
                disk["sku"]["tier"] = text(&disk["sku"]["name"])
                    .split(['_', 'V'])
                    .next()
                    .map(|tier| tier.trim_end_matches("SSD").to_owned())
                    .into();
                disk["properties"]["diskSizeBytes"] = (size(&disk) << 30).into();
                if let Some(old) = old {
                    shown["sku"] = disk["sku"].clone();
                    shown["properties"]["diskSizeBytes"] = old["properties"]["diskSizeBytes"].clone();
                }
                self.store(&key, disk);
                (with_json(202, &shown), Removes::Nothing)
            }
            _ => return Err(unknown_path()),
        };
        let operation = self.start(&key, removes, self.settings.write_time, call.effect);
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("api-version", call.version()), ("t", key)])
            .finish();
        let provider = format!("{}/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute", call.base);
        let link =
            format!("{provider}/locations/{}/DiskOperations/{operation}?{query}", crate::azure::LOCATION);
        set_header(&mut response, "location", format!("{link}&monitor=true"));
        set_header(&mut response, "azure-asyncoperation", link);
        set_header(&mut response, "retry-after", self.poll_seconds());
        Ok(response)
    }

    fn new_disk(&mut self) -> Value {
        json!({"sku": {"name": "Standard_LRS"}, "properties": {"diskIOPSReadWrite": 500, "diskMBpsReadWrite": 60,
            "encryption": {"type": "EncryptionAtRestWithPlatformKey"}, "networkAccessPolicy": "AllowAll",
            "publicNetworkAccess": "Enabled", "timeCreated": CREATED, "diskState": "Unattached", "uniqueId": self.guid()}})
    }

    pub(in crate::azure) fn poll_disk(&self, call: &Call<'_>, operation: &str) -> Checked<Response> {
        let response = self.poll(operation, call.query("monitor").is_some())?;
        let mut status: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        if status["status"] != "Succeeded" {
            return Ok(response);
        }
        merge(&mut status, &json!({"name": operation, "startTime": CREATED, "endTime": CREATED}));
        if let Some(disk) = self.resources.get(&call.query("t").unwrap_or_default()) {
            status["properties"] = json!({"output": disk});
        }
        Ok(with_json(200, &status))
    }
}
