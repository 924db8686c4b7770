//! Bursts of CSI calls, through the adapter, the gateway and the storage service.

use std::time::{Duration, Instant};

use cloudgate_proto::csi::v1::{
    controller_client::ControllerClient,
    volume_capability::{AccessMode, AccessType, access_mode::Mode},
    *,
};
use cloudgate_simulators::azure::Record;
use cloudgate_tests::{
    azure::{Azure, items},
    cluster::Cluster,
    storage::{Driver, add_node},
};
use futures::future::try_join_all;
use tonic::transport::Channel;

const SHARES: usize = 100;
const SHARES_WITHIN: f64 = 15.0;
const DISKS: usize = 16;
const MAX_MACHINE_WRITES: usize = 3;

fn capability() -> VolumeCapability {
    let access_mode = Some(AccessMode { mode: Mode::SingleNodeWriter.into() });
    VolumeCapability { access_mode, access_type: Some(AccessType::Mount(Default::default())) }
}

async fn create(client: &ControllerClient<Channel>, count: usize) -> Vec<Volume> {
    let one = async |index| {
        let request = CreateVolumeRequest {
            name: format!("pvc-{index}"),
            volume_capabilities: vec![capability()],
            ..Default::default()
        };
        client.clone().create_volume(request).await.map(|reply| reply.into_inner().volume.unwrap())
    };
    try_join_all((0..count).map(one)).await.unwrap()
}

/// Prints a row, and returns the seconds and the number of writes to resources of `kind`.
fn report(case: &str, target: &str, began: Instant, records: &[Record], kind: &str) -> (f64, usize) {
    let seconds = began.elapsed().as_secs_f64();
    let tally = |matches: &dyn Fn(&Record) -> bool| records.iter().filter(|record| matches(record)).count();
    let (writes, reads) = (tally(&|record| record.writes(kind)), tally(&|record| record.method == "GET"));
    let throttled = tally(&|record| record.status == 429);
    println!("| {case} | {seconds:.1} | {writes} to {kind} | {reads} | {throttled} | {target} |");
    (seconds, writes)
}

pub async fn run() -> bool {
    let cluster = Cluster::start(0).await.expect("the benchmark needs a control plane");
    let azure = Azure::start(Duration::from_secs(1)).await;
    println!("\nStorage: 1 s per ARM write, ARM's and the providers' rate limits on\n");
    println!("| at once | seconds | writes | reads | 429s | target |\n|{}", " --- |".repeat(6));

    let driver = Driver::start("file", &azure, &cluster, &[]).await;
    let (client, began) = (ControllerClient::connect(driver.endpoint()).await.unwrap(), Instant::now());
    create(&client, SHARES).await;
    let (case, target) =
        (format!("create {SHARES} shares"), format!("one account, {SHARES_WITHIN} s, no 429"));
    let records = azure.simulator.take_records();
    let is_within_limits = records.iter().all(|record| record.status != 429);
    let (seconds, account_writes) = report(&case, &target, began, &records, "storageAccounts");
    let state = azure.state();
    assert_eq!((state.of_kind("storageAccounts").len(), state.of_kind("shares").len()), (1, SHARES));

    let (machine, driver) =
        (add_node(&azure, &cluster, 0).await, Driver::start("disk", &azure, &cluster, &[]).await);
    let (client, began) = (ControllerClient::connect(driver.endpoint()).await.unwrap(), Instant::now());
    let disks = create(&client, DISKS).await;
    report(&format!("create {DISKS} disks"), "", began, &azure.simulator.take_records(), "disks");
    let attach = async |disk: Volume| {
        let request = ControllerPublishVolumeRequest {
            readonly: false,
            volume_id: disk.volume_id,
            node_id: "node-0".into(),
            volume_capability: Some(capability()),
            volume_context: disk.volume_context,
        };
        client.clone().controller_publish_volume(request).await
    };
    let began = Instant::now();
    try_join_all(disks.into_iter().map(attach)).await.unwrap();
    let (case, target) = (format!("attach {DISKS} disks to one VM"), format!("{MAX_MACHINE_WRITES} writes"));
    let (_, machine_writes) =
        report(&case, &target, began, &azure.simulator.take_records(), "virtualMachines");
    assert_eq!(
        items(&azure.simulator.get(&machine).unwrap()["properties"]["storageProfile"]["dataDisks"]).len(),
        DISKS
    );

    is_within_limits
        && seconds <= SHARES_WITHIN
        && account_writes == 1
        && machine_writes <= MAX_MACHINE_WRITES
}
