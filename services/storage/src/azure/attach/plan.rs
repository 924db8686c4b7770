//! Which data disks a machine should have after a batch of requests.

use std::collections::BTreeSet;

use cloudgate_azure::{
    ResourceId,
    compute::{DiskHost, MachineId},
    network::State,
};
use cloudgate_common::settle::Next;
use cloudgate_runtime::Failure;
use serde_json::{Map, Value};
use tonic::Code;

use crate::azure::{not_found, session::repairing, settings::region};

const LUNS: u64 = 64;

pub type Entry = Map<String, Value>;

#[derive(Clone, Debug)]
pub struct Job {
    pub disk: ResourceId,
    pub wish: Wish,
}

#[derive(Clone, Debug)]
pub enum Wish {
    Attach {
        /// All but the LUN.
        entry: Entry,
        region: String,
        zone: Option<String>,
        /// LUNs on which the node may still expect another disk.
        avoid: BTreeSet<u64>,
    },
    Detach {
        force: bool,
    },
}

/// For each job its disk's LUN, which is `None` once it is detached.
pub type Results = Vec<Result<Option<u64>, Failure>>;

#[derive(Clone, Copy)]
pub struct Limits {
    /// How many data disks the machine's size takes, if a refusal has said so.
    pub max_disks: Option<usize>,
    pub is_stack: bool,
}

fn lun(entry: &Entry) -> Option<u64> {
    entry.get("lun")?.as_u64()
}

pub fn is_for(entry: &Entry, disk: &ResourceId) -> bool {
    entry
        .get("managedDisk")
        .and_then(|managed| managed["id"].as_str())
        .is_some_and(|id| ResourceId::from(id) == *disk)
}

pub fn plan(id: &MachineId, host: Option<&DiskHost>, jobs: &[Job], limits: Limits) -> Next<Results> {
    let Some(host) = host else {
        let answer = |job: &Job| match job.wish {
            Wish::Attach { .. } => Err(not_found(format!("machine {}", id.resource()))),
            Wish::Detach { .. } => Ok(None),
        };
        return Next::Done(jobs.iter().map(answer).collect());
    };
    // What a changing machine shows is a goal that may yet fail, and a write would preempt it.
    if host.state == State::Changing {
        return Next::Wait(id.resource());
    }
    let mut draft = Draft { host, limits, disks: host.data_disks.clone(), details: Vec::new() };
    let results: Results = jobs.iter().map(|job| draft.apply(job)).collect();
    // On a failed machine, a disk that is listed may never have been attached.
    let is_unproven =
        host.state == State::Failed && results.iter().any(|result| matches!(result, Ok(Some(_))));
    let mut write = host.with_disks(id, draft.disks);
    write.details = draft.details;
    match write.details.is_empty() {
        false => Next::Write(write, results),
        true if is_unproven => Next::Write(repairing(write), results),
        true => Next::Done(results),
    }
}

struct Draft<'a> {
    host: &'a DiskHost,
    limits: Limits,
    disks: Vec<Entry>,
    details: Vec<String>,
}

impl Draft<'_> {
    fn note(&mut self, lun: Option<u64>, old: &str, new: &str) {
        self.details.push(format!("dataDisks[lun {}]: {old} -> {new}", lun.unwrap_or_default()));
    }

    fn apply(&mut self, Job { disk, wish }: &Job) -> Result<Option<u64>, Failure> {
        let present = self.disks.iter_mut().find(|entry| is_for(entry, disk));
        match (wish, present) {
            (Wish::Detach { .. }, None) => Ok(None),
            (Wish::Detach { force }, Some(entry)) => {
                let lun = lun(entry);
                entry.insert("toBeDetached".into(), true.into());
                entry.extend(force.then(|| ("detachOption".into(), "ForceDetach".into())));
                if self.limits.is_stack {
                    self.disks.retain(|entry| !is_for(entry, disk));
                }
                self.note(lun, disk.name(), "(none)");
                Ok(None)
            }
            (Wish::Attach { .. }, Some(entry)) => {
                let lun = lun(entry);
                // Left by a detach that failed.
                if entry.get("toBeDetached") == Some(&true.into()) {
                    entry.insert("toBeDetached".into(), false.into());
                    entry.remove("detachOption");
                    self.note(lun, "(detaching)", disk.name());
                }
                let unusable =
                    || Failure::precondition("MachineIncomplete", format!("disk {} has no LUN", disk.name()));
                lun.map(Some).ok_or_else(unusable)
            }
            (Wish::Attach { entry, region, zone, avoid }, None) => {
                self.check_place(disk, region, zone.as_deref())?;
                let lun = self.free_lun(avoid)?;
                self.disks.push(entry.clone().into_iter().chain([("lun".into(), lun.into())]).collect());
                self.note(Some(lun), "(none)", disk.name());
                Ok(Some(lun))
            }
        }
    }

    fn check_place(&self, disk: &ResourceId, location: &str, zone: Option<&str>) -> Result<(), Failure> {
        let machine = &self.host.machine;
        if location == region(&machine.location) && zone.is_none_or(|zone| machine.zone() == Some(zone)) {
            return Ok(());
        }
        let place =
            |location: &str, zone: Option<&str>| format!("{location}, zone {}", zone.unwrap_or("none"));
        let here = place(location, zone);
        let there = place(&machine.location, machine.zone());
        let message =
            format!("disk {} is in {here}, but machine {} is in {there}", disk.name(), machine.id.name());
        Err(Failure::precondition("WrongZone", message))
    }

    fn free_lun(&self, avoid: &BTreeSet<u64>) -> Result<u64, Failure> {
        let has_room = self.limits.max_disks.is_none_or(|most| self.disks.len() < most);
        // A LUN that this write frees is still in use while it runs.
        let used: BTreeSet<u64> = self.host.data_disks.iter().chain(&self.disks).filter_map(lun).collect();
        (0..LUNS).find(|lun| has_room && !used.contains(lun) && !avoid.contains(lun)).ok_or_else(|| {
            let machine = self.host.machine.id.name();
            let count = self.disks.len();
            let message = format!("machine {machine} has no room for a data disk beside its {count}");
            Failure::new(Code::ResourceExhausted, "TooManyDisks", message)
        })
    }
}

#[cfg(test)]
mod tests {
    use cloudgate_azure::network::FromArm;
    use proptest::{
        collection::{btree_map, btree_set},
        prelude::*,
        test_runner::RngSeed,
    };
    use serde_json::json;

    use super::*;

    fn disk(number: u64) -> ResourceId {
        ResourceId::compute("s", "rg", "disks").join(&format!("d{number}"))
    }

    fn host(disks: &Value) -> DiskHost {
        let machine =
            json!({"id": "m", "location": "eastus", "properties": {"storageProfile": {"dataDisks": disks}}});
        DiskHost::from_arm(&serde_json::value::to_raw_value(&machine).unwrap()).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_batch_keeps_other_disks_shares_no_lun_and_is_done_once_written(
            present in btree_set(0..LUNS, 0..60),
            wishes in btree_map(0..100u64, any::<bool>(), 1..30),
            avoid in btree_set(0..LUNS, 0..8),
        ) {
            let entry = |number| json!({"managedDisk": {"id": disk(number)}}).as_object().unwrap().clone();
            let before: Value = present.iter().map(|lun| json!({"lun": lun, "managedDisk": {"id": disk(*lun)}, "new": 1})).collect();
            let jobs = Vec::from_iter(wishes.iter().map(|(number, attach)| Job {
                disk: disk(*number),
                wish: match attach {
                    true => Wish::Attach { entry: entry(*number), region: "eastus".into(), zone: None, avoid: avoid.clone() },
                    false => Wish::Detach { force: false },
                },
            }));
            let id = MachineId::Single("m".into());
            let limits = Limits { max_disks: None, is_stack: true };
            let Next::Write(write, results) = plan(&id, Some(&host(&before)), &jobs, limits) else { return Ok(()) };
            let after = host(&write.body["properties"]["storageProfile"]["dataDisks"]);
            prop_assert_eq!(after.data_disks.iter().filter_map(lun).collect::<BTreeSet<_>>().len(), after.data_disks.len());
            for old in host(&before).data_disks {
                prop_assert_eq!(after.data_disks.contains(&old), wishes.get(&lun(&old).unwrap()) != Some(&false));
            }
            for (number, lun) in wishes.keys().zip(&results).filter_map(|(number, result)| Some((number, result.clone().ok()??))) {
                prop_assert!(lun == *number && present.contains(&lun) || !present.contains(&lun) && !avoid.contains(&lun));
            }
            if results.iter().all(Result::is_ok) {
                prop_assert!(matches!(plan(&id, Some(&after), &jobs, limits), Next::Done(again) if again == results));
            }
        }
    }
}
