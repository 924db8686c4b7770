//! Looking in the wrong place never counts as "already deleted" or "already detached".

use cloudgate_simulators::azure::{GROUP, account_id};
use tonic::Code;

use super::{
    accounts::stocks,
    setups::{OURS, Setup, reason},
    *,
};
use crate::formats::clouds::Cloud;

#[tokio::test(flavor = "multi_thread")]
async fn a_share_is_not_gone_while_its_account_exists_in_another_group() {
    let setup = Setup::start("file").await;
    let mut account = stocks("moved");
    account["id"] = account_id("other-rg", "moved").into();
    setup.azure().load(account);
    let handles = ["#moved#pvc-1#pvc-1#shop".to_owned(), format!("{GROUP}#moved#pvc-1###shop")];
    for handle in &handles {
        assert_eq!(reason(setup.delete(OURS, handle).await), "ClusterNotVisible");
    }
    setup.azure().remove(&account_id("other-rg", "moved"));
    setup.delete(OURS, &handles[0]).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cinder_volume_is_not_gone_to_a_login_that_sees_none_of_the_clusters_servers() {
    let setup = Setup::start("cinder").await;
    let Cloud::OpenStack(cloud) = &setup.cloud else { unreachable!() };
    let handle = setup.create(OURS, "pvc-1", &[]).await.unwrap();
    let servers = cloud.simulator.all("servers");
    cloud.simulator.forget("volumes");
    cloud.simulator.forget("servers");
    let answers = async || {
        [reason(setup.detach(&handle, &setup.nodes[0]).await), reason(setup.delete(OURS, &handle).await)]
    };
    assert_eq!(answers().await, ["ClusterNotVisible"; 2]);
    cloud.simulator.load("servers", servers[1].clone());
    assert_eq!(answers().await, ["none"; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cinder_volume_is_not_detached_just_because_nova_denies_its_server() {
    let setup = Setup::start("cinder").await;
    let Cloud::OpenStack(cloud) = &setup.cloud else { unreachable!() };
    let handle = setup.create(OURS, "pvc-1", &[]).await.unwrap();
    setup.attach(&handle, &setup.nodes[0]).await;
    // While a volume is being backed up, the simulator keeps its attachments as they are.
    cloud.simulator.edit("volumes", &handle, |volume| volume["status"] = "backing-up".into());
    cloud.simulator.forget("servers");
    assert_eq!(reason(setup.detach(&handle, &setup.nodes[0]).await), "ClusterNotVisible");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migrated_disk_is_not_looked_for_in_a_project_or_region_without_the_clusters_machines() {
    let mut setup = Setup::start("pd").await;
    let namesake = setup.create(OURS, "data", &[]).await.unwrap();
    for place in ["real-project/us-central1-a", "demo-project/europe-west4-a"] {
        setup.nodes.iter_mut().for_each(|node| node.provider_id = format!("gce://{place}/{}", node.name));
        for name in ["data", "other"] {
            let handle = format!("projects/UNSPECIFIED/zones/UNSPECIFIED/disks/{name}");
            let answers = [
                setup.delete(OURS, &handle).await,
                setup.expand(OURS, &handle).await,
                setup.detach(&handle, &setup.nodes[0]).await,
            ];
            assert_eq!(answers.map(reason), ["ClusterNotVisible"; 3], "{place} {name}");
        }
    }
    assert_eq!(setup.get(&namesake).await.unwrap().capacity_bytes, 10 * GIB);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disks_address_that_cannot_be_read_is_refused_and_other_text_names_nothing() {
    for (driver, handles) in [
        (
            "disk",
            [
                "https://older.blob.core.windows.net/vhds/data.vhd",
                "/resourceGroups/g/providers/Microsoft.Compute/disks/data",
                "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disk/data",
            ],
        ),
        (
            "pd",
            [
                "projects/demo-project/zones/US-CENTRAL1-A/disks/data",
                "zones/us-central1-a/disks/data",
                "projects/demo-project/zones/us-central1-a/disk/data",
            ],
        ),
    ] {
        let setup = Setup::start(driver).await;
        for handle in handles {
            let answers = [setup.delete(OURS, handle).await, setup.detach(handle, &setup.nodes[0]).await];
            assert_eq!(
                answers.map(|answer| answer.map_err(|it| it.code())),
                [Err(Code::InvalidArgument); 2],
                "{handle}"
            );
        }
        setup.delete(OURS, "nonsense").await.unwrap();
    }
}
