//! Claims, through a real API server, controller manager and external-provisioner.
//! `CSI_PROVISIONER` names the binary of the last, `csi-provisioner`.

use cloudgate_simulators::azure::{GROUP, account_key, compute_id};
use cloudgate_tests::{
    azure::{Azure, text},
    cluster::Cluster,
    eventually,
    process::{Process, command, have},
    storage::{Driver, ZONE_KEY, add_node},
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Secret};
use kube::Api;
use serde_json::{Value, json};

use super::adapter::apply;
use crate::controller::QUICK;

const ANNOTATION: &str = "volume.beta.kubernetes.io/resource-group";

struct Bed {
    _processes: ([Process; 2], Driver),
    cluster: Cluster,
    azure: Azure,
}

impl Bed {
    async fn start(name: &str) -> Option<Self> {
        let provisioner = cloudgate_tests::stock::binary("CSI_PROVISIONER");
        have(&["kube-controller-manager"]).then_some(())?;
        let (cluster, azure) = (Cluster::start(0).await?, Azure::start(QUICK).await);
        add_node(&azure, &cluster, 0).await;
        let drivers = [json!({"name": "disk.csi.azure.com", "nodeID": "node-0", "topologyKeys": [ZONE_KEY]})];
        apply(&cluster, json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "node-0"}, "spec": {"drivers": drivers}})).await;
        cluster.kubectl("apply -f examples/storage-classes.yaml").await;
        let (driver, kubeconfig) = (
            Driver::start(name, &azure, &cluster, &[]).await,
            format!("--kubeconfig={}", cluster.kubeconfig.display()),
        );
        let controllers = "--controllers=persistentvolume-binder,pvc-protection,pv-protection";
        let processes = [
            Process::start(command("kube-controller-manager").args([
                &kubeconfig,
                controllers,
                "--leader-elect=false",
                "--secure-port=0",
            ])),
            Process::start(
                command(provisioner)
                    .args([
                        &kubeconfig,
                        "--extra-create-metadata",
                        "--strict-topology",
                        "--timeout=120s",
                        "--csi-address",
                    ])
                    .arg(&driver.socket),
            ),
        ];
        Some(Self { _processes: (processes, driver), cluster, azure })
    }

    /// The annotation stands in for the scheduler.
    async fn claim(&self, name: &str, class: Option<&str>, group: &str) {
        let annotations = json!({"volume.kubernetes.io/selected-node": "node-0", ANNOTATION: group});
        let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "5Gi"}}});
        apply(&self.cluster, json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "annotations": annotations}, "spec": spec})).await;
    }

    fn claims(&self) -> Api<PersistentVolumeClaim> {
        Api::default_namespaced(self.cluster.client.clone())
    }

    /// Waits until the claim is bound, and returns its PersistentVolume.
    async fn bound(&self, name: &str) -> Value {
        let what = format!("{name} is bound");
        let volume = eventually(&what, async || {
            let claim = self.claims().get(name).await.unwrap();
            (claim.status?.phase? == "Bound").then_some(claim.spec?.volume_name?)
        });
        json!(Api::<PersistentVolume>::all(self.cluster.client.clone()).get(&volume.await).await.unwrap())
    }

    async fn until_there_are(&self, count: usize, kind: &str) {
        eventually(&format!("there are {count} {kind}"), async || {
            (self.azure.state().of_kind(kind).len() == count).then_some(())
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs CSI_PROVISIONER; use scripts/test csi"]
async fn a_claim_without_a_class_gets_a_disk_that_lasts_until_its_pod_and_the_claim_are_gone() {
    let Some(bed) = Bed::start("disk").await else { return };
    bed.claim("data", None, "").await;
    let volume = bed.bound("data").await;
    let (spec, disk) =
        (&volume["spec"], compute_id(GROUP, &format!("disks/{}", text(&volume["metadata"]["name"]))));
    assert_eq!(
        json!([spec["storageClassName"], spec["csi"]["volumeHandle"], spec["capacity"]["storage"]]),
        json!(["disk", disk, "5Gi"])
    );
    assert_eq!(
        spec["nodeAffinity"]["required"]["nodeSelectorTerms"],
        json!([{"matchExpressions": [{"key": ZONE_KEY, "operator": "In", "values": ["eastus-1"]}]}])
    );
    assert_eq!(bed.azure.simulator.get(&disk).unwrap()["zones"], json!(["1"]));

    bed.cluster.kubectl("create serviceaccount default").await;
    let volumes = [json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})];
    let pod =
        json!({"nodeName": "node-0", "containers": [{"name": "app", "image": "app"}], "volumes": volumes});
    apply(&bed.cluster, json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": pod}))
        .await;
    bed.cluster.kubectl("delete pvc data --wait=false").await;

    // Another claim's whole life, in a group of its choice, shows that every controller has had its turn.
    bed.azure.simulator.add_group("shared-rg");
    bed.claim("chosen", None, "shared-rg").await;
    bed.claim("forbidden", None, "secret-rg").await;
    assert!(
        text(&bed.bound("chosen").await["spec"]["csi"]["volumeHandle"])
            .contains("/resourceGroups/shared-rg/")
    );
    let refusal = bed.cluster.event("forbidden", "ProvisioningFailed").await.message.unwrap();
    assert!(refusal.contains("InvalidArgument") && refusal.contains(ANNOTATION), "{refusal}");
    bed.cluster.kubectl("delete pvc chosen").await;
    bed.until_there_are(1, "disks").await;
    assert_eq!(bed.azure.simulator.get(&disk).unwrap()["properties"]["provisioningState"], "Succeeded");
    assert!(bed.claims().get("data").await.unwrap().metadata.deletion_timestamp.is_some());

    bed.cluster.kubectl("delete pod app --force").await;
    bed.until_there_are(0, "disks").await;
    assert!(bed.claims().get_opt("data").await.unwrap().is_none());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs CSI_PROVISIONER; use scripts/test csi"]
async fn claims_get_an_smb_share_with_its_secret_and_an_nfs_share() {
    let Some(bed) = Bed::start("file").await else { return };
    bed.claim("smb", Some("file"), "").await;
    bed.claim("nfs", Some("file-nfs"), "").await;
    let (smb, nfs) = (bed.bound("smb").await, bed.bound("nfs").await);
    assert_eq!(
        json!([nfs["spec"]["csi"]["volumeAttributes"]["protocol"], nfs["spec"]["capacity"]["storage"]]),
        json!(["nfs", "100Gi"])
    );
    let account = text(&smb["spec"]["csi"]["volumeHandle"]).split('#').nth(1).unwrap();
    let [secret] = &Api::<Secret>::default_namespaced(bed.cluster.client.clone())
        .list(&Default::default())
        .await
        .unwrap()
        .items[..]
    else {
        panic!("there is not exactly one Secret")
    };
    assert_eq!(secret.metadata.name, Some(format!("azure-storage-account-{account}-secret")));
    let field = |name: &str| String::from_utf8(secret.data.as_ref().unwrap()[name].0.clone()).unwrap();
    assert_eq!(
        (field("azurestorageaccountname").as_str(), field("azurestorageaccountkey")),
        (account, account_key(account, 1))
    );
    bed.cluster.kubectl("delete pvc smb nfs").await;
    bed.until_there_are(0, "shares").await;
}
