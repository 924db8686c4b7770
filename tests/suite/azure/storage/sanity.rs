//! csi-sanity on Azure's drivers.

use cloudgate_tests::{
    azure::Azure,
    cluster::Cluster,
    sanity,
    storage::{Driver, add_node},
};

use crate::controller::QUICK;

async fn judge(name: &str, cases: usize) {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    add_node(&azure, &cluster, 0).await;
    let driver = Driver::start(name, &azure, &cluster, &[]).await;

    sanity::judge(&driver, "node-0", cases).await;
    let state = azure.state();
    assert_eq!((state.of_kind("disks").len(), state.of_kind("shares").len()), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs CSI_SANITY; use scripts/test csi"]
async fn the_disk_adapter_passes_csi_sanity() {
    judge("disk", 29).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs CSI_SANITY; use scripts/test csi"]
async fn the_file_adapter_passes_csi_sanity() {
    judge("file", 21).await;
}
