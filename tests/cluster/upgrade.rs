//! `helm upgrade`.

use std::{cell::Cell, collections::BTreeSet, time::Duration};

use cloudgate_tests::{deployment::CAPABILITIES, eventually};
use kube::ResourceExt;

use crate::{
    bed::{Bed, succeed},
    calls::without_errors,
    pods::container,
};

/// It replaces every pod, and adds an identity. Later cases need the adapters.
const UPGRADED: &str = "telemetry.logFormat=json controller.driftInterval=20s \
    csi.file.enabled=true csi.file.replicas=1 csi.disk.enabled=true csi.disk.replicas=1 \
    csi.sidecars.provisioner.enabled=false csi.sidecars.attacher.enabled=false csi.sidecars.resizer.enabled=false";

async fn certificates(bed: &Bed) -> Vec<String> {
    let mut all = Vec::new();
    for identity in CAPABILITIES.into_iter().chain(["gateway", "controller", "bootstrap", "debug"]) {
        let secret = bed.certificate(identity).await;
        all.push(secret.certificate + &secret.authorities);
    }
    all
}

pub async fn under_load_loses_nothing_and_keeps_the_certificates(bed: &Bed) {
    let (reader, issued, addresses) =
        (bed.reader().await, certificates(bed).await, bed.cluster.addresses(1).await);
    let old_pods = BTreeSet::from_iter(bed.settled("").await.iter().map(ResourceExt::name_any));
    bed.simulator.take_records();
    let (is_done, mut added) = (Cell::new(false), Vec::new());
    let upgrading = async {
        succeed(&mut bed.release("upgrade", UPGRADED)).await;
        let pods = bed.settled("").await;
        assert!(pods.iter().all(|pod| !old_pods.contains(&pod.name_any())));
        is_done.set(true);
    };
    let adding = async {
        while !is_done.get() && added.len() < 20 {
            added.push(bed.add_service().await);
            tokio::time::sleep(Duration::from_secs(4)).await;
        }
    };
    let calls =
        without_errors(&reader.channel, &CAPABILITIES, async { tokio::join!(upgrading, adding).0 }).await;
    for name in &added {
        bed.served(name).await;
    }
    let now = bed.cluster.addresses(1).await;
    assert!(addresses.iter().all(|(name, address)| now.get(name) == Some(address)));
    assert_eq!(bed.cloud().of_kind("publicIPAddresses").len(), now.len());
    assert!(!bed.simulator.take_records().iter().any(|record| record.method == "DELETE"));
    assert_eq!(certificates(bed).await, issued);
    assert_eq!(bed.certificate("csi").await.authorities, bed.certificate("debug").await.authorities);
    println!("       all {calls} calls were answered, and all {} new Services served", added.len());
}

pub async fn a_deleted_certificate_is_renewed_without_a_restart(bed: &Bed) {
    let (old, gateways) = (bed.certificate("gateway").await, bed.settled("gateway").await);
    bed.kubectl("delete secret cloudgate-gateway-tls").await;
    succeed(&mut bed.release("upgrade", UPGRADED)).await;
    let new = bed.certificate("gateway").await;
    assert!(new.certificate != old.certificate && new.authorities == old.authorities);
    for pod in &gateways {
        eventually("the gateway has loaded it", async || {
            bed.log(pod).await.contains("loaded new TLS files").then_some(())
        })
        .await;
    }
    bed.reader().await;
    let ids =
        |pods: &[_]| Vec::from_iter(pods.iter().map(|pod| container(pod).unwrap().container_id.clone()));
    assert_eq!(ids(&bed.settled("gateway").await), ids(&gateways));
}
