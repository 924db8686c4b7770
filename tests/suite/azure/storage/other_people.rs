//! What a person or another cluster of the same name has made is never picked, adopted, changed or deleted.

use cloudgate_simulators::{
    azure::{GROUP, Machine, account_id},
    gce::PROJECT,
};

use super::{
    accounts::{foreign, stocks},
    setups::{OURS, Setup, THEIRS, reason},
    shares::account_in,
    *,
};
use crate::formats::clouds::Cloud;

const DRIVERS: [&str; 4] = ["disk", "file", "cinder", "pd"];

#[tokio::test(flavor = "multi_thread")]
async fn an_account_that_a_person_made_gets_no_share_and_gives_no_key_unless_a_class_names_it() {
    let setup = Setup::start("file").await;
    setup.azure().load(foreign("theirs"));
    for (name, parameters, is_used) in
        [("pvc-1", &[][..], false), ("pvc-2", &[("storageAccount", "theirs")], true)]
    {
        let created =
            setup.api().create_volume(setup.creation(OURS, name, parameters)).await.unwrap().into_inner();
        assert_eq!(account_in(&created.volume.unwrap().handle) == "theirs", is_used);
        assert_eq!(created.key_secret.unwrap().source.unwrap().account_id.ends_with("/theirs"), is_used);
    }
    assert_eq!(setup.azure().get(&account_id(GROUP, "theirs")), Some(foreign("theirs")));
}

#[tokio::test(flavor = "multi_thread")]
async fn two_clusters_in_one_group_get_an_account_each_even_for_one_share_name() {
    let setup = Setup::start("file").await;
    let class = [("shareName", "data")];
    let (ours, theirs) =
        tokio::join!(setup.create(OURS, "pvc-1", &class), setup.create(THEIRS, "pvc-2", &class));
    assert_ne!(account_in(&ours.unwrap()), account_in(&theirs.unwrap()));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_account_that_stock_filled_is_picked_only_by_the_cluster_that_has_a_volume_in_it() {
    let setup = Setup::start("file").await;
    setup.azure().load(stocks("older"));
    setup.add_share("older", "data", json!({"createdBy": "file.csi.azure.com"}));
    let theirs = setup.create(THEIRS, "pvc-2", &[("shareName", "data")]).await.unwrap();
    assert_ne!(account_in(&theirs), "older");
    let cluster_handles = vec!["cluster-rg#older#data##pvc-0#shop".into()];
    let ours = setup
        .api()
        .create_volume(CreateVolumeRequest { cluster_handles, ..setup.creation(OURS, "pvc-1", &[]) })
        .await;
    assert_eq!(account_in(&ours.unwrap().into_inner().volume.unwrap().handle), "older");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_share_whose_creation_stock_never_answered_is_found_in_its_account() {
    let setup = Setup::start("file").await;
    setup.azure().load(stocks("older"));
    setup.add_share("older", "pvc-1", json!({"createdBy": "file.csi.azure.com"}));
    assert_eq!(account_in(&setup.create(OURS, "pvc-1", &[]).await.unwrap()), "older");
    assert_eq!(setup.cloud.writes(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_account_that_was_made_for_one_volume_or_one_class_takes_no_other_share() {
    let setup = Setup::start("file").await;
    let apart = [
        setup.create(OURS, "pvc-1", &[("createAccount", "true")]).await.unwrap(),
        setup
            .create(OURS, "pvc-2", &[("createAccount", "true"), ("storageAccount", "payroll")])
            .await
            .unwrap(),
    ];
    let pooled = setup.create(OURS, "pvc-3", &[("skuName", "Standard_LRS")]).await.unwrap();
    let guessing = setup.create(OURS, "pvc-4", &[("shareName", "pvc-2")]).await.unwrap();
    assert_eq!(account_in(&guessing), account_in(&pooled));
    assert!(apart.iter().all(|handle| account_in(handle) != account_in(&pooled)), "{pooled}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_volume_that_a_person_gave_the_same_name_is_not_adopted() {
    for driver in ["file", "cinder", "pd"] {
        let setup = Setup::start(driver).await;
        let mut class = &[][..];
        let theirs = match &setup.cloud {
            Cloud::Azure(azure) => {
                azure.simulator.load(foreign("theirs"));
                setup.add_share("theirs", "pvc-1", Value::Null);
                class = &[("storageAccount", "theirs")];
                "cluster-rg#theirs#pvc-1###default".into()
            }
            Cloud::OpenStack(openstack) => {
                let volume = json!({"name": "pvc-1", "size": 10, "status": "available", "metadata": {}, "attachments": []});
                openstack.simulator.load("volumes", volume)
            }
            Cloud::Gce(served) => {
                let zone = format!("projects/{PROJECT}/zones/us-central1-a");
                let disk =
                    json!({"name": "pvc-1", "sizeGb": "10", "type": format!("{zone}/diskTypes/pd-standard")});
                served.cloud.write("POST", &format!("{zone}/disks"), disk).unwrap();
                format!("{zone}/disks/pvc-1")
            }
        };
        match setup.create(OURS, "pvc-1", class).await {
            Ok(handle) => assert!(driver == "cinder" && handle != theirs, "{driver} gave {handle}"),
            refusal => assert_eq!(reason(refusal), "AlreadyExists", "{driver}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn another_clusters_volume_of_the_same_name_is_not_adopted() {
    for driver in DRIVERS {
        let setup = Setup::start(driver).await;
        let named = [("storageAccount", "both"), ("createAccount", "true")];
        let class = if driver == "file" { &named[..] } else { &[] };
        let theirs = setup.create(THEIRS, "pvc-1", class).await.unwrap();
        match setup.create(OURS, "pvc-1", class).await {
            Ok(handle) => assert!(driver == "cinder" && handle != theirs, "{driver} gave {handle}"),
            refusal => assert_eq!(reason(refusal), "AlreadyExists", "{driver}"),
        }
        assert_eq!(setup.create(THEIRS, "pvc-1", class).await.unwrap(), theirs);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_restored_from_anothers_backup_neither_grows_nor_deletes_that_ones_volumes() {
    for driver in DRIVERS {
        let setup = Setup::start(driver).await;
        let handle = setup.create(THEIRS, "pvc-1", &[]).await.unwrap();
        // A call by hand may name no cluster at all.
        for id in [OURS, ""] {
            let refusals = [reason(setup.expand(id, &handle).await), reason(setup.delete(id, &handle).await)];
            assert_eq!(refusals, ["OtherCluster"; 2], "{driver}");
        }
        assert_eq!(setup.get(&handle).await.unwrap().capacity_bytes, 10 * GIB);
        setup.delete(THEIRS, &handle).await.unwrap();
        assert_eq!(setup.get(&handle).await, None, "{driver}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_is_handed_over_by_removing_its_clusters_tag() {
    let setup = Setup::start("disk").await;
    let handle = setup.create(THEIRS, "pvc-1", &[]).await.unwrap();
    setup.azure().edit(&handle, |disk| {
        assert_eq!(disk["tags"].as_object_mut().unwrap().remove("cloudgate_cluster").unwrap(), THEIRS);
    });
    setup.delete(OURS, &handle).await.unwrap();
    assert_eq!(setup.get(&handle).await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_stays_on_another_clusters_machine_that_has_the_name_of_a_deleted_node() {
    let setup = Setup::start("disk").await;
    let machine = Machine { group: "staging-rg".into(), ..Machine::new("node-9", "10.224.16.9") };
    let theirs = setup.azure().add_machine("node-9", &machine);
    let handle = setup.create(OURS, "pvc-1", &[]).await.unwrap();
    setup.attach(&handle, &node(&theirs)).await;
    let deleted = Node { name: "node-9".into(), provider_id: String::new() };
    assert_eq!(reason(setup.detach(&handle, &deleted).await), "OtherCluster");
    assert_eq!(setup.get(&handle).await.unwrap().attached_to.len(), 1);
}
