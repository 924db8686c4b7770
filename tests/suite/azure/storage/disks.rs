//! Managed disks: their settings, place and life.

use cloudgate_simulators::azure::{Effect, Fault, GROUP, compute_id};
use cloudgate_tests::storage::{ZONE_KEY, add_large_machine};
use tonic::Code;

use super::*;

const ANNOTATION: &str = "volume.beta.kubernetes.io/resource-group";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

fn places(key: &str, zones: &[&str]) -> Vec<Topology> {
    zones.iter().map(|zone| Topology { segments: map(&[(key, zone)]) }).collect()
}

#[tokio::test(start_paused = true)]
async fn a_disk_has_stocks_handle_context_and_tags_and_is_not_deleted_while_attached() {
    let bed = Bed::new().await;
    let parameters = [
        (CLAIM_NAME, "data"),
        (CLAIM_NAMESPACE, "shop"),
        ("csi.storage.k8s.io/pv/name", "pvc-1"),
        ("tags", "owner=${pvc.metadata.namespace};list=a,b"),
        ("tagValueDelimiter", ";"),
        ("fsType", "xfs"),
    ];
    let capacity = Some(Capacity { required_bytes: 9 * GIB + 1, limit_bytes: 0 });
    let volume =
        bed.create(CreateVolumeRequest { capacity, ..wish("disk", "pvc-1", &parameters) }).await.unwrap();
    assert_eq!((&volume.handle, volume.capacity_bytes), (&compute_id(GROUP, "disks/pvc-1"), 10 * GIB));
    assert_eq!(volume.context, map(&[&parameters[..], &[("requestedsizegib", "10")]].concat()));
    let disk = bed.only("disks");
    assert_eq!(
        json!([
            disk["sku"]["name"],
            disk["properties"]["networkAccessPolicy"],
            disk["properties"]["publicNetworkAccess"]
        ]),
        json!(["StandardSSD_LRS", "DenyAll", "Disabled"])
    );
    assert_eq!(
        disk["tags"],
        json!({"k8s-azure-created-by": "kubernetes-azure-dd", "kubernetes.io-created-for-pv-name": "pvc-1", "owner": "shop",
            "kubernetes.io-created-for-pvc-name": "data", "kubernetes.io-created-for-pvc-namespace": "shop", "list": "a,b"})
    );

    let (machine, handle) = (add_large_machine(&bed.simulator, 0), volume.handle.to_uppercase());
    bed.attach(&volume.handle, &machine).await.unwrap();
    assert_eq!(
        bed.get(&handle).await.unwrap().attached_to,
        [format!("azure://{}", compute_id(GROUP, "virtualMachines/node-0"))]
    );
    assert_eq!(
        (bed.expand(&volume.handle, 20).await, &bed.only("disks")["properties"]["diskSizeGB"]),
        (Ok(20), &json!(20))
    );
    bed.writes();
    assert_eq!(bed.expand(&handle, 10).await.unwrap_err().code(), Code::OutOfRange);
    assert_eq!(
        (bed.delete(&handle).await.unwrap_err().detail().reason.as_str(), bed.writes()),
        ("StillAttached", 0)
    );
    bed.detach(&handle, node(&machine)).await.unwrap();
    for _ in 0..2 {
        bed.delete(&handle).await.unwrap();
    }
    assert_eq!(bed.all("disks").len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_is_attached_between_the_look_and_the_delete_survives() {
    let bed = Bed::new().await;
    let (handle, machine) = (bed.disk("pvc-1", &[]).await, add_large_machine(&bed.simulator, 0));
    bed.simulator.inject(Fault::on("DELETE", "disks", Effect::Delay { seconds: 5 }));
    let (deleted, attached) = tokio::join!(bed.delete(&handle), bed.attach(&handle, &machine));
    assert_eq!(
        (deleted.unwrap_err().code(), attached, bed.all("disks").len()),
        (Code::FailedPrecondition, Ok(0), 1)
    );
}

#[tokio::test(start_paused = true)]
async fn the_zone_is_the_first_valid_one_and_shows_in_topology_and_labels() {
    let zrs = ["eastus-1", "eastus-2", "eastus-3", "eastus-4", ""];
    let cases: [(Vec<Topology>, Pairs<'_>, Value, &[&str]); 6] = [
        (places(ZONE_KEY, &["eastus-2"]), &[], json!(["2"]), &["eastus-2"]),
        (places(ZONE_LABEL, &["0", "eastus-3"]), &[], json!(["3"]), &["eastus-3"]),
        (places(ZONE_KEY, &[""]), &[], json!(null), &[""]),
        (places(ZONE_KEY, &["westus-1"]), &[], json!(["1"]), &["westus-1"]),
        (places(ZONE_KEY, &["westus-1", "eastus-2"]), &[("location", "eastus")], json!(["2"]), &["eastus-2"]),
        (places(ZONE_KEY, &["eastus-2"]), &[("skuName", "Premium_ZRS")], json!(null), &zrs),
    ];
    for (preferred, parameters, zones, expected) in cases {
        let bed = Bed::new().await;
        let volume =
            bed.create(CreateVolumeRequest { preferred, ..wish("disk", "pvc-1", parameters) }).await.unwrap();
        assert_eq!((&bed.only("disks")["zones"], &volume.topology), (&zones, &places(ZONE_KEY, expected)));
        let labels = bed.get(&volume.handle).await.unwrap().labels;
        assert_eq!(labels.get(ZONE_LABEL).map(String::as_str), zones.is_array().then_some(expected[0]));
        assert_eq!(labels["topology.kubernetes.io/region"], bed.only("disks")["location"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_that_is_in_use_is_accepted_only_for_the_same_volume() {
    let bed = Bed::new().await;
    let own = [("diskName", "data"), ("csi.storage.k8s.io/pv/name", "pvc-1")];
    let within =
        |zones| CreateVolumeRequest { requisite: places(ZONE_KEY, zones), ..wish("disk", "pvc-1", &own) };
    let first = bed.create(within(&["eastus-1", "eastus-2"])).await.unwrap();
    bed.writes();
    assert_eq!(bed.create(within(&["eastus-2", "eastus-1"])).await, Ok(first));
    for (request, difference) in [
        (within(&["eastus-2"]), "another zone"),
        (CreateVolumeRequest { capacity: size(11), ..wish("disk", "pvc-1", &own) }, "10 GiB"),
        (wish("disk", "pvc-1", &[own[0], own[1], PREMIUM]), "StandardSSD_LRS"),
        (wish("disk", "pvc-2", &[own[0], (own[1].0, "pvc-2")]), "not made for this volume"),
    ] {
        let refusal = bed.create(request).await.unwrap_err();
        assert!(
            refusal.code() == Code::AlreadyExists && refusal.to_string().contains(difference),
            "{refusal}"
        );
    }
    assert_eq!(bed.writes(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_disk_whose_creation_failed_is_written_again() {
    let bed = Bed::new().await;
    bed.simulator.inject(
        Fault::on("PUT", "disks", Effect::FailOperation { code: "InternalOperationError".into() }).times(1),
    );
    assert_eq!(bed.create(wish("disk", "pvc-1", &[])).await.unwrap_err().code(), Code::Unavailable);
    bed.simulator.edit(&compute_id(GROUP, "disks/pvc-1"), |disk| disk["tags"]["owner"] = "ops".into());
    bed.disk("pvc-1", &[]).await;
    let disk = bed.only("disks");
    assert_eq!(
        json!([disk["properties"]["provisioningState"], disk["tags"]["owner"]]),
        json!(["Succeeded", "ops"])
    );
}

#[tokio::test(start_paused = true)]
async fn the_group_comes_from_the_class_or_from_an_annotation_that_the_operator_allows() {
    let bed = Bed::new().await;
    ["class-rg", "Shared-RG", "secret-rg"].iter().for_each(|group| bed.simulator.add_group(group));
    let claim = |group| CreateVolumeRequest {
        claim_annotations: map(&[(ANNOTATION, group)]),
        ..wish("disk", "pvc-1", &[("resourceGroup", "class-rg")])
    };
    let refusal = bed.create(claim("secret-rg")).await.unwrap_err();
    assert_eq!(
        (refusal.code(), refusal.detail().field.as_str(), bed.writes()),
        (Code::InvalidArgument, ANNOTATION, 0)
    );
    let machine = add_large_machine(&bed.simulator, 0);
    for (annotation, group) in [("", "class-rg"), (" shared-rg", "Shared-RG")] {
        let handle = bed.create(claim(annotation)).await.unwrap().handle;
        assert_eq!((&handle, &bed.only("disks")["id"]), (&compute_id(group, "disks/pvc-1"), &json!(handle)));
        bed.attach(&handle, &machine).await.unwrap();
        bed.detach(&handle, node(&machine)).await.unwrap();
        bed.delete(&handle).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_annotation_that_changes_between_two_attempts_makes_no_second_disk() {
    for annotations in [["", "shared-rg"], ["shared-rg", ""]] {
        let (bed, mut volumes) = (Bed::new().await, Vec::new());
        for group in annotations {
            // A listed group that is missing holds up no claim that does not name it.
            if !group.is_empty() {
                bed.simulator.add_group(group);
            }
            let request = wish("disk", "pvc-1", &[("csi.storage.k8s.io/pv/name", "pvc-1")]);
            let claim_annotations = map(&[(ANNOTATION, group)]);
            volumes.push(bed.create(CreateVolumeRequest { claim_annotations, ..request }).await.unwrap());
        }
        assert_eq!((&volumes[0], bed.all("disks").len()), (&volumes[1], 1));
    }
}

#[tokio::test(start_paused = true)]
async fn parameters_reach_the_disk_and_its_attachment() {
    let set = compute_id(GROUP, "diskEncryptionSets/keys");
    let cases: [(Pairs<'_>, &str, Value, &str, Value); 7] = [
        (&[], "/diskSizeGB", json!(10), "/caching", json!("ReadOnly")),
        (
            &[("cachingMode", "readwrite"), ("enableBursting", "true")],
            "/burstingEnabled",
            json!(true),
            "/caching",
            json!("ReadWrite"),
        ),
        (&[("skuName", "UltraSSD_LRS")], "/diskMBpsReadWrite", json!(100), "/caching", json!("None")),
        (
            &[("skuName", "PremiumV2_LRS"), ("LogicalSectorSize", "512")],
            "/creationData/logicalSectorSize",
            json!(512),
            "/caching",
            json!("None"),
        ),
        (&[("maxShares", "2")], "/maxShares", json!(2), "/caching", json!("None")),
        (
            &[("enablePerformancePlus", "true"), ("writeAcceleratorEnabled", "true")],
            "/diskSizeGB",
            json!(513),
            "/writeAcceleratorEnabled",
            json!(true),
        ),
        (
            &[("diskEncryptionSetID", &set)],
            "/encryption/type",
            json!("EncryptionAtRestWithCustomerKey"),
            "/managedDisk/diskEncryptionSet/id",
            json!(set),
        ),
    ];
    for (parameters, on_disk, disk_value, on_entry, entry_value) in cases {
        let bed = Bed::new().await;
        let (volume, machine) = (
            bed.create(wish("disk", "pvc-1", parameters)).await.unwrap(),
            add_large_machine(&bed.simulator, 0),
        );
        let published = bed
            .publish(AttachVolumeRequest {
                context: volume.context,
                ..attaching(&volume.handle, node(&machine))
            })
            .await;
        assert_eq!(published, Ok(map(&[("LUN", "0")])));
        assert_eq!(bed.only("disks")["properties"].pointer(on_disk), Some(&disk_value), "{parameters:?}");
        let entry = &bed.only("virtualMachines")["properties"]["storageProfile"]["dataDisks"][0];
        assert_eq!(entry.pointer(on_entry), Some(&entry_value), "{parameters:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn azure_stack_gets_its_own_defaults_and_a_detach_that_omits_the_disk() {
    let simulator = Simulator::with_cluster(Settings::default()).unwrap();
    let bed = Bed::through(&simulator, transport(&simulator), json!({"disableAzureStackCloud": false})).await;
    for (method, unknown) in
        [("", "api-version=202"), ("PUT", "networkAccessPolicy"), ("PATCH", "toBeDetached")]
    {
        let refusal = Effect::refuse(400, "BadRequest");
        simulator.inject(if method.is_empty() {
            Fault::on("", unknown, refusal)
        } else {
            Fault::on(method, "", refusal).with_body(unknown)
        });
    }
    let zonal =
        CreateVolumeRequest { preferred: places(ZONE_KEY, &["eastus-1"]), ..wish("disk", "pvc-1", &[]) };
    let (handle, machine) = (bed.create(zonal).await.unwrap().handle, add_large_machine(&simulator, 0));
    assert_eq!(
        json!([bed.only("disks")["sku"]["name"], bed.only("disks")["zones"]]),
        json!(["Standard_LRS", null])
    );
    bed.attach(&handle, &machine).await.unwrap();
    bed.detach(&handle, node(&machine)).await.unwrap();
    assert!(bed.luns(&machine).is_empty());
    for parameter in [("maxShares", "2"), ("skuName", "StandardSSD_LRS")] {
        assert_eq!(
            bed.create(wish("disk", "pvc-2", &[parameter])).await.unwrap_err().code(),
            Code::InvalidArgument
        );
    }
}

#[tokio::test(start_paused = true)]
async fn another_volumes_disk_is_not_adopted_when_the_provisioner_sends_no_metadata() {
    let (bed, named) = (Bed::new().await, [("diskName", "data")]);
    let handles = [bed.disk("pvc-1", &named).await, bed.disk("pvc-3", &[]).await];
    assert_eq!(bed.disk("pvc-1", &named).await, handles[0]);
    let second = async || bed.create(wish("disk", "pvc-2", &named)).await.unwrap_err().code();
    assert_eq!(second().await, Code::AlreadyExists);
    // As stock tags them.
    for handle in &handles {
        bed.simulator
            .edit(handle, |disk| disk["tags"] = json!({"k8s-azure-created-by": "kubernetes-azure-dd"}));
    }
    assert_eq!((second().await, &bed.disk("pvc-3", &[]).await), (Code::AlreadyExists, &handles[1]));
}

#[tokio::test(start_paused = true)]
async fn a_disk_is_made_in_the_clusters_edge_zone() {
    let simulator = Simulator::with_cluster(Settings::default()).unwrap();
    let edge = json!({"extendedLocationName": "losangeles", "extendedLocationType": "EdgeZone"});
    let bed = Bed::through(&simulator, transport(&simulator), edge).await;
    bed.disk("pvc-1", &[]).await;
    assert_eq!(bed.only("disks")["extendedLocation"], json!({"name": "losangeles", "type": "EdgeZone"}));
}
