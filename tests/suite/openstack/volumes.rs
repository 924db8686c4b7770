//! Cinder volumes.

use std::{collections::BTreeMap, time::Duration};

use cloudgate_proto::{
    common::v1::Cluster as ClusterName,
    storage::v1::{plan_request::Write, storage_service_server::StorageService, *},
};
use cloudgate_runtime::Failure;
use cloudgate_simulators::openstack::*;
use cloudgate_storage::{Storage, openstack::Cinder};
use cloudgate_tests::{
    cluster::Cluster,
    openstack::{OpenStack, in_process},
    sanity,
    storage::Driver,
};
use serde_json::json;
use tonic::{Code, Request};

use super::writes;

const ZONE_KEY: &str = "topology.cinder.csi.openstack.org/zone";

struct Bed {
    simulator: Simulator,
    api: Storage<Cinder>,
}

fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn size(gibibytes: i64) -> Option<Capacity> {
    Some(Capacity { required_bytes: gibibytes << 30, limit_bytes: 0 })
}

fn wish(name: &str, parameters: &[(&str, &str)]) -> CreateVolumeRequest {
    CreateVolumeRequest {
        driver: "cinder".into(),
        name: name.into(),
        capacity: size(2),
        parameters: map(parameters),
        preferred: vec![Topology { segments: map(&[(ZONE_KEY, "other")]) }],
        cluster: Some(ClusterName { name: "prod".into(), ..Default::default() }),
        ..Default::default()
    }
}

fn node(name: &str) -> Option<Node> {
    Some(Node { name: name.into(), ..Default::default() })
}

fn reason<T>(result: Result<T, Failure>) -> String {
    result.err().map_or("none".into(), |failure| failure.detail().reason.clone())
}

impl Bed {
    fn new(extra: &str) -> Self {
        let simulator = Simulator::new(Settings::default());
        let (config, cloud) = in_process(&simulator, extra);
        Self { simulator, api: Storage::new(Cinder::new(&config, cloud)) }
    }

    async fn create(&self, request: CreateVolumeRequest) -> Result<Volume, Failure> {
        Ok(self.api.create_volume(Request::new(request)).await?.into_inner().volume.unwrap())
    }

    async fn expand(&self, handle: &str, gibibytes: i64) -> Result<i64, Failure> {
        let request = ExpandVolumeRequest {
            driver: "cinder".into(),
            handle: handle.into(),
            capacity: size(gibibytes),
            ..Default::default()
        };
        Ok(self.api.expand_volume(Request::new(request)).await?.into_inner().capacity_bytes >> 30)
    }

    async fn attach(&self, handle: &str, name: &str) -> Result<String, Failure> {
        let request = AttachVolumeRequest {
            driver: "cinder".into(),
            handle: handle.into(),
            node: node(name),
            ..Default::default()
        };
        Ok(self.api.attach_volume(Request::new(request)).await?.into_inner().attachment.unwrap().context["DevicePath"].clone())
    }

    async fn detach(&self, handle: &str, name: &str) -> Result<(), Failure> {
        let request = DetachVolumeRequest {
            driver: "cinder".into(),
            handle: handle.into(),
            node: node(name),
            ..Default::default()
        };
        Ok(self.api.detach_volume(Request::new(request)).await.map(drop)?)
    }

    async fn delete(&self, handle: &str) -> Result<(), Failure> {
        let request =
            DeleteVolumeRequest { driver: "cinder".into(), handle: handle.into(), ..Default::default() };
        Ok(self.api.delete_volume(Request::new(request)).await.map(drop)?)
    }
}

#[tokio::test(start_paused = true)]
async fn a_volume_lives_as_stocks_would_and_each_call_can_be_repeated() {
    let bed = Bed::new("");
    let [one, other] = ["one", "team/other"].map(|name| bed.simulator.add_server(name).unwrap().id);
    let request = wish("pvc-1", &[("type", "ssd"), (CLAIM_NAME, "data"), ("fsType", "xfs")]);
    let plan = PlanRequest { write: Some(Write::CreateVolume(request.clone())) };
    let changes = bed.api.plan(Request::new(plan)).await.unwrap().into_inner().changes;
    assert_eq!(
        (&*changes[0].resource, changes[0].details.len(), writes(&bed.simulator).len()),
        ("volumes/pvc-1", 3, 0)
    );

    let volume = bed.create(request.clone()).await.unwrap();
    let (id, held) = (&volume.handle, bed.simulator.get("volumes", &volume.handle).unwrap());
    assert_eq!(
        [&held["status"], &held["volume_type"], &held["description"]],
        ["available", "ssd", "Created by OpenStack Cinder CSI driver"]
    );
    assert_eq!(held["metadata"], json!({"cinder.csi.openstack.org/cluster": "prod", CLAIM_NAME: "data"}));
    assert_eq!(volume.topology, request.preferred);
    assert_eq!(
        volume.labels,
        map(&[("topology.kubernetes.io/zone", "other"), ("topology.kubernetes.io/region", REGION)])
    );
    for expected_writes in [3, 0] {
        assert_eq!(bed.create(wish("pvc-1", &[])).await.unwrap().handle, *id);
        assert_eq!(
            (bed.attach(id, &one).await.unwrap(), bed.expand(id, 5).await),
            ("/dev/vdb".into(), Ok(5))
        );
        assert_eq!(writes(&bed.simulator).len(), expected_writes);
    }
    let refused = [
        reason(bed.attach(id, &other).await),
        reason(bed.attach(id, "nobody").await),
        reason(bed.detach(id, "nobody").await),
        reason(bed.delete(id).await),
        reason(bed.expand(id, 4).await),
        reason(bed.create(CreateVolumeRequest { capacity: size(9), ..request }).await),
    ];
    assert_eq!(
        refused,
        ["AttachedElsewhere", "NotFound", "NotFound", "VolumeInUse", "SizeOutOfRange", "AlreadyExists"]
    );
    assert!(bed.detach(id, "teamother").await.is_ok() && writes(&bed.simulator).is_empty());
    for expected_writes in [2, 0] {
        assert_eq!((bed.detach(id, "one").await, bed.delete(id).await), (Ok(()), Ok(())));
        assert_eq!((writes(&bed.simulator).len(), bed.simulator.all("volumes").len()), (expected_writes, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_lost_or_fails_later_is_never_taken_for_done() {
    let bed = Bed::new("");
    let server = bed.simulator.add_server("one").unwrap().id;
    let once = |effect| bed.simulator.inject(Fault::on_writes(effect).times(1));
    once(Effect::FailOperation);
    assert_eq!(reason(bed.create(wish("pvc-1", &[])).await), "VolumeFailed");
    tokio::time::sleep(Duration::from_secs(2)).await;
    once(Effect::LoseReply);
    assert_eq!(bed.create(wish("pvc-1", &[])).await.unwrap_err().code(), Code::Unavailable);
    let id = &bed.create(wish("pvc-1", &[])).await.unwrap().handle;
    assert_eq!(bed.simulator.all("volumes").len(), 1);

    once(Effect::FailOperation);
    assert_eq!(reason(bed.attach(id, &server).await), "CloudOperationFailed");
    once(Effect::LoseReply);
    assert!(bed.attach(id, &server).await.is_err() && bed.attach(id, &server).await.is_ok());
    once(Effect::FailOperation);
    assert_eq!(reason(bed.detach(id, &server).await), "CloudOperationFailed");
    for path in ["/volumes/", "/servers/"] {
        bed.simulator.inject(Fault::on("GET", path, Effect::ProxyPage(404)));
        assert!(bed.detach(id, &server).await.is_err() && bed.delete(id).await.is_err());
        bed.simulator.clear_faults();
    }
    bed.simulator.delete_server(&server).unwrap();
    bed.detach(id, &server).await.unwrap();
    once(Effect::FailOperation);
    assert_eq!(reason(bed.expand(id, 3).await), "VolumeFailed");
    once(Effect::FailOperation);
    assert_eq!(reason(bed.delete(id).await), "CloudOperationFailed");
}

#[tokio::test(start_paused = true)]
async fn classes_claims_and_settings_mean_what_they_do_to_stock() {
    let bed = Bed::new("[BlockStorage]\nignore-volume-az=true\nignore-volume-microversion=true");
    let request = wish("a&name=b", &[("type", "multiattach"), ("availability", ZONE)]);
    let shared = bed.create(request.clone()).await.unwrap();
    assert_eq!((shared.topology, shared.labels.len()), (request.preferred, 1));
    assert_eq!(bed.simulator.get("volumes", &shared.handle).unwrap()["availability_zone"], ZONE);
    for name in ["one", "two"] {
        bed.simulator.add_server(name).unwrap();
        bed.attach(&shared.handle, name).await.unwrap();
    }
    assert_eq!(reason(bed.expand(&shared.handle, 3).await), "VolumeInUse");

    let apart = |from| CreateVolumeRequest {
        claim_annotations: map(&[("cinder.csi.openstack.org/anti-affinity", from)]),
        ..wish("pvc-2", &[])
    };
    assert_eq!(reason(bed.create(apart("nothing")).await), "InvalidSetting");
    let volume = bed.create(apart("a&name=b")).await.unwrap();
    assert_eq!(volume.context, map(&[("anti-affinity", &shared.handle)]));
    assert_eq!(
        bed.simulator.get("volumes", &volume.handle).unwrap()["scheduler_hints"],
        json!({"different_host": [shared.handle]})
    );

    assert_eq!(reason(bed.create(wish("pvc-3", &[("type", "typo")])).await), "CloudRefused");
    assert_eq!(
        reason(bed.create(CreateVolumeRequest { capacity: size(2000), ..wish("pvc-3", &[]) }).await),
        "QuotaExceeded"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs CSI_SANITY; use scripts/test csi"]
async fn the_cinder_adapter_passes_csi_sanity() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let cloud =
        OpenStack::start(Settings { write_time: Duration::from_millis(20), ..Settings::default() }, "").await;
    let server = cloud.simulator.add_server("node-0").unwrap();
    let driver = Driver::before(cloud.cloudgate("serve storage"), "cinder", &cluster, &[]).await;
    sanity::judge(&driver, &server.id, 29).await;
    assert!(cloud.simulator.all("volumes").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_near_miss_of_the_type_or_the_zone_is_refused_and_any_other_parameter_is_ignored() {
    let bed = Bed::new("");
    let misses = [
        ("tpye", "type"),
        ("volume_type", "type"),
        ("availabilty", "availability"),
        ("availabilityZone", "availability"),
    ];
    for (typed, right) in misses {
        let failure = bed.create(wish("pvc-1", &[(typed, "ssd")])).await.unwrap_err();
        assert!(failure.to_string().ends_with(&format!("is spelt {right}")), "{failure}");
    }
    let failure = bed.create(wish("pvc-1", &[("type", "")])).await.unwrap_err();
    assert!(failure.to_string().starts_with("parameters.type: is empty"), "{failure}");
    assert!(bed.simulator.all("volumes").is_empty());
    bed.create(wish("pvc-1", &[("fsType", "xfs"), ("team", "shop")])).await.unwrap();
    bed.create(wish("pvc-2", &[("type", "ssd"), ("volumeType", "ssd")])).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_repeated_request_makes_no_second_volume_while_lists_lag_or_are_empty() {
    for effect in [Effect::EmptyList, Effect::LaggingList(Duration::from_secs(60))] {
        let bed = Bed::new("");
        bed.simulator.inject(Fault::on("GET", "", effect));
        let first = bed.create(wish("pvc-1", &[])).await.unwrap();
        assert_eq!(bed.create(wish("pvc-1", &[])).await.unwrap(), first);
        assert_eq!(bed.simulator.all("volumes").len(), 1);
    }
}
