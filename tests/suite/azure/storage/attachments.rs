//! Attaching and detaching: shared writes, and what must survive them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use cloudgate_simulators::azure::{Effect, Fault, GROUP, Machine, Record};
use cloudgate_tests::storage::{ZONE_KEY, add_large_machine};
use futures::future::join_all;
use tokio::time::{Instant, sleep};
use tonic::Code;

use super::*;

impl Bed {
    async fn disks(&self, count: usize) -> Vec<String> {
        join_all((0..count).map(async |index| self.disk(&format!("pvc-{index}"), &[]).await)).await
    }

    async fn attach_all(&self, handles: &[String], machine: &str) -> Vec<Result<u64, Failure>> {
        self.simulator.take_records();
        join_all(handles.iter().map(|handle| self.attach(handle, machine))).await
    }
}

/// A plain machine, one in a flexible scale set and one in a uniform set, each with its node's name.
fn machines_of_each_kind(simulator: &Simulator) -> [(String, &'static str); 3] {
    let flexible = simulator.add_machine("flex_0a1b", &Machine::new("flex00000a", "10.224.17.1"));
    let set = simulator.add_scale_set(GROUP, "flex", true);
    simulator.edit(&flexible, |machine| machine["properties"]["virtualMachineScaleSet"] = json!({"id": set}));
    let uniform = simulator.add_scale_set(GROUP, "pool", false);
    let instance = simulator.add_instance(&uniform, 36, &Machine::new("pool000010", "10.224.17.2"));
    [(add_large_machine(simulator, 0), "node-0"), (flexible, "flex00000a"), (instance, "pool000010")]
}

#[tokio::test(start_paused = true)]
async fn disks_share_one_write_that_changes_nothing_else_on_each_kind_of_machine() {
    let bed = Bed::new().await;
    let handles = bed.disks(7).await;
    for (machine, name) in machines_of_each_kind(&bed.simulator) {
        let theirs = bed.disk(&format!("theirs-{name}"), &[]).await;
        bed.simulator.edit(&machine, |machine| {
            machine["identity"] = json!({"type": "SystemAssigned,UserAssigned", "userAssignedIdentities": {"/id": {"clientId": "c"}}});
            machine["tags"] = json!({"pool": "a"});
            machine["placement"] = json!({"future": [1]});
            machine["properties"]["storageProfile"]["dataDisks"] = json!([{"lun": 1, "name": "theirs", "managedDisk": {"id": theirs}, "future": {"a": null}}]);
        });
        let whole = || {
            let mut machine = bed.simulator.get(&machine).unwrap();
            machine["etag"].take();
            machine
        };
        let before = whole();
        let luns = bed.attach_all(&handles, &machine).await;
        assert_eq!(
            (BTreeSet::from_iter(luns.iter().flatten().copied()), bed.writes()),
            ([0, 2, 3, 4, 5, 6, 7].into(), 1)
        );
        assert_eq!((bed.attach_all(&handles, &machine).await, bed.writes()), (luns, 0));
        let mut attached = whole();
        attached["properties"]["storageProfile"]["dataDisks"].as_array_mut().unwrap().truncate(1);
        assert_eq!(attached, before);

        // As after the Node has been deleted, when only its name is known.
        let by_name = || Node { name: name.into(), provider_id: String::new() };
        for writes in [1..=2, 0..=0] {
            assert!(
                join_all(handles.iter().map(|handle| bed.detach(handle, by_name())))
                    .await
                    .iter()
                    .all(Result::is_ok)
            );
            assert!(writes.contains(&bed.writes()));
        }
        assert_eq!(whole(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn f21_a_throttled_update_reserves_no_lun_and_reports_no_disk() {
    let bed = Bed::new().await;
    let (handles, machine) = (bed.disks(9).await, add_large_machine(&bed.simulator, 0));
    assert_eq!(bed.attach(&handles[0], &machine).await, Ok(0));
    let first =
        || bed.simulator.get(&machine).unwrap()["properties"]["storageProfile"]["dataDisks"][0].clone();
    let (before, began) = (first(), Instant::now());
    let throttled = Effect::Refuse { status: 429, code: "TooManyRequests".into(), retry_after: Some(10) };
    bed.simulator.inject(Fault::on("PATCH", "virtualMachines", throttled).times(1));
    bed.simulator.take_records();
    let timed = handles[1..]
        .iter()
        .map(async |handle| (bed.attach(handle, &machine).await.unwrap(), began.elapsed().as_secs()));
    let meanwhile = async {
        sleep(Duration::from_secs(9)).await;
        assert_eq!((bed.luns(&machine).len(), bed.get(&handles[1]).await.unwrap().attached_to.len()), (1, 0));
    };
    let (attached, ()) = tokio::join!(join_all(timed), meanwhile);
    assert!(attached.iter().all(|(_, seconds)| (10..40).contains(seconds)), "{attached:?}");
    assert_eq!(BTreeSet::from_iter(attached.iter().map(|(lun, _)| *lun)), (1..=8).collect());
    let statuses = Vec::from_iter(
        bed.simulator.take_records().into_iter().filter(Record::is_write).map(|record| record.status),
    );
    assert_eq!((statuses, first(), bed.luns(&machine).len()), (vec![429, 200], before, 9));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_machine_holds_back_no_other() {
    let bed = Bed::new().await;
    let (handles, machines) =
        (bed.disks(2).await, [0, 1].map(|index| add_large_machine(&bed.simulator, index)));
    let throttled = Effect::Refuse { status: 429, code: "OperationNotAllowed".into(), retry_after: Some(60) };
    bed.simulator.inject(Fault::on("PATCH", "node-0", throttled).times(1));
    let other = async {
        sleep(Duration::from_secs(5)).await;
        bed.attach(&handles[1], &machines[1]).await.unwrap();
        assert!(bed.luns(&machines[0]).is_empty());
    };
    assert_eq!(tokio::join!(bed.attach(&handles[0], &machines[0]), other).0, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn one_bad_disk_fails_alone_and_leaves_the_machine_sound() {
    for fault in ["zone", "refused", "fails later"] {
        let bed = Bed::new().await;
        let (mut handles, machine) = (bed.disks(3).await, add_large_machine(&bed.simulator, 0));
        let zone =
            Topology { segments: map(&[(ZONE_KEY, if fault == "zone" { "eastus-2" } else { "eastus-1" })]) };
        let bad = bed
            .create(CreateVolumeRequest { preferred: vec![zone], ..wish("disk", "bad", &[]) })
            .await
            .unwrap()
            .handle;
        match fault {
            "refused" => bed.simulator.inject(
                Fault::on("PATCH", "", Effect::refuse(403, "LinkedAuthorizationFailed"))
                    .with_body("disks/bad"),
            ),
            "fails later" => {
                bed.simulator.edit(&bad, |disk| disk["properties"]["provisioningState"] = "Failed".into())
            }
            _ => {}
        }
        handles.insert(1, bad.clone());
        let results = bed.attach_all(&handles, &machine).await;
        assert_eq!(
            Vec::from_iter(results.iter().map(Result::is_ok)),
            [true, false, true, true],
            "{fault}: {results:?}"
        );
        assert_eq!(
            BTreeSet::from_iter(bed.luns(&machine).into_values()),
            crate::azure::load_balancers::set(["pvc-0", "pvc-1", "pvc-2"])
        );
        assert_eq!(bed.simulator.get(&machine).unwrap()["properties"]["provisioningState"], "Succeeded");
        assert_eq!(bed.get(&bad).await.unwrap().attached_to.len(), 0);
        // Its retry, if it comes soon, costs the machine no write.
        bed.attach(&bad, &machine).await.unwrap_err();
        assert_eq!((bed.attach_all(&[bad], &machine).await[0].is_err(), bed.writes()), (true, 0), "{fault}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_takes_as_many_disks_as_its_size_allows_and_a_detach_makes_room() {
    let bed = Bed::new().await;
    let (handles, machine) =
        (bed.disks(12).await, bed.simulator.add_machine("small", &Machine::new("small", "10.224.17.1")));
    let results = bed.attach_all(&handles, &machine).await;
    let refused = Vec::from_iter(results.iter().filter_map(|result| Some(result.as_ref().err()?.code())));
    assert_eq!((refused, bed.luns(&machine).len(), bed.writes()), (vec![Code::ResourceExhausted; 4], 8, 2));
    let with =
        |is_attached| &handles[results.iter().position(|result| result.is_ok() == is_attached).unwrap()];
    let (detached, attached) =
        tokio::join!(bed.detach(with(true), node(&machine)), bed.attach(with(false), &machine));
    assert!(detached.is_ok() && attached.is_ok(), "{attached:?}");
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_somebody_attaches_meanwhile_and_a_lun_that_kubernetes_remembers_are_left_alone() {
    let bed = Bed::new().await;
    let (handles, machine) = (bed.disks(2).await, add_large_machine(&bed.simulator, 0));
    let (id, theirs) =
        (machine.clone(), json!([{"lun": 0, "name": "theirs", "managedDisk": {"id": handles[1]}}]));
    let between = move |simulator: &Simulator| {
        simulator.edit(&id, |machine| machine["properties"]["storageProfile"]["dataDisks"] = theirs.clone())
    };
    bed.simulator.inject(Fault::on("PATCH", "virtualMachines", Effect::Before(Arc::new(between))).times(1));
    let known_attachments = vec![Attachment { context: map(&[("LUN", "1")]) }];
    let published = bed
        .publish(AttachVolumeRequest { known_attachments, ..attaching(&handles[0], node(&machine)) })
        .await
        .unwrap();
    assert_eq!(bed.luns(&machine), [(0, "theirs".into()), (2, "pvc-0".into())].into());
    // A volume without cloudgate's or stock's context is told what its disk is.
    assert_eq!((published["LUN"].as_str(), published["skuname"].as_str()), ("2", "StandardSSD_LRS"));
}

#[tokio::test(start_paused = true)]
async fn a_disk_is_never_taken_from_another_machine_and_a_shared_one_has_a_limit() {
    let bed = Bed::new().await;
    let machines = [0, 1, 2].map(|index| add_large_machine(&bed.simulator, index));
    for holders in [1, 2] {
        let handle = bed.disk(&format!("pvc-{holders}"), &[("maxShares", &holders.to_string())]).await;
        for machine in &machines[..holders] {
            bed.attach(&handle, machine).await.unwrap();
        }
        bed.writes();
        assert_eq!(bed.attach(&handle, &machines[2]).await.unwrap_err().detail().reason, ATTACHED_ELSEWHERE);
        for other in [node(&machines[2]), Node { name: "node-2".into(), provider_id: String::new() }] {
            bed.detach(&handle, other).await.unwrap();
        }
        assert_eq!((bed.writes(), bed.get(&handle).await.unwrap().attached_to.len()), (0, holders));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_update_proves_nothing_and_is_written_again() {
    let bed = Bed::new().await;
    let (handle, machine) = (bed.disk("pvc-1", &[]).await, add_large_machine(&bed.simulator, 0));
    let fail_once = || {
        bed.simulator.inject(
            Fault::on("PATCH", "", Effect::FailOperation { code: "InternalOperationError".into() }).times(1),
        )
    };
    fail_once();
    assert_eq!(bed.attach(&handle, &machine).await.unwrap_err().code(), Code::Unavailable);
    bed.writes();
    assert_eq!((bed.attach(&handle, &machine).await, bed.writes()), (Ok(0), 1));
    fail_once();
    bed.detach(&handle, node(&machine)).await.unwrap_err();
    // The pod comes back to this node, so the mark that the failed detach left must go.
    assert_eq!((bed.attach(&handle, &machine).await, bed.luns(&machine).len()), (Ok(0), 1));

    bed.simulator.inject(Fault::on("PATCH", "", Effect::Delay { seconds: 0 }).with_body("ForceDetach"));
    bed.simulator.inject(Fault::on(
        "PATCH",
        "",
        Effect::FailOperation { code: "DiskBlobPendingCopyOperation".into() },
    ));
    bed.detach(&handle, node(&machine)).await.unwrap_err();
    bed.api
        .detach_volume(Request::new(DetachVolumeRequest {
            force: true,
            ..detaching(&handle, node(&machine))
        }))
        .await
        .unwrap();
    assert!(bed.luns(&machine).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_detach_from_a_deleted_machine_ends_when_the_disk_is_free() {
    let bed = Bed::new().await;
    let (handle, machine) = (bed.disk("pvc-1", &[]).await, add_large_machine(&bed.simulator, 0));
    bed.simulator.remove(&machine);
    assert_eq!(bed.attach(&handle, &machine).await.unwrap_err().code(), Code::NotFound);
    bed.simulator.edit(&handle, |disk| disk["managedBy"] = machine.as_str().into());
    let began = Instant::now();
    let releasing = async {
        sleep(Duration::from_secs(30)).await;
        bed.simulator.edit(&handle, |disk| disk["managedBy"] = Value::Null);
    };
    let detaching = async { (bed.detach(&handle, node(&machine)).await, began.elapsed().as_secs() >= 30) };
    assert_eq!(tokio::join!(detaching, releasing).0, (Ok(()), true));
}

#[tokio::test(start_paused = true)]
async fn a_detach_from_a_node_with_a_foreign_provider_id_goes_by_its_name() {
    let bed = Bed::new().await;
    let (handle, machine) = (bed.disk("pvc-1", &[]).await, add_large_machine(&bed.simulator, 0));
    bed.attach(&handle, &machine).await.unwrap();
    for (name, provider_id, left) in
        [("edge", "k3s://edge", 1), ("edge", "edge", 1), ("node-0", "k3s://node-0", 0)]
    {
        bed.detach(&handle, Node { name: name.into(), provider_id: provider_id.into() }).await.unwrap();
        assert_eq!(bed.luns(&machine).len(), left);
    }
}
