//! The chart with the values for OpenStack.

use serde_json::json;

use super::*;

const WITH_CREDENTIALS: [&str; 5] = ["bootstrap", "instances", "loadbalancer", "routes", "storage"];

fn example() -> Option<Rendered> {
    Rendered::with_flags(
        &format!("--values {}", repository().join("examples/openstack/values.yaml").display()),
        "networkPolicy.nodeCIDRs[0]=10.0.0.0/16",
    )
}

#[test]
fn only_the_pods_that_call_the_cloud_get_the_config_map_and_the_login() {
    let Some(rendered) = example() else { return };
    for marker in ["--cloud-provider=openstack", "openstack-login", "configMap"] {
        assert_eq!(rendered.pods_with(marker), WITH_CREDENTIALS, "{marker}");
    }
    let pod = rendered.pod("loadbalancer");
    assert_eq!(pod["containers"][0]["envFrom"], json!([{"secretRef": {"name": "openstack-login"}}]));
    let source = json!({"name": "cloud-config", "items": [{"key": "cloud.conf", "path": "config"}]});
    assert!(items(&pod["volumes"]).contains(&json!({"name": "cloud-config", "configMap": source})));
    let everything = json!(rendered.0).to_string();
    assert!(!everything.contains("-azure-") && !everything.contains("aks-managed"));
}

#[test]
fn stocks_secret_serves_as_it_is() {
    let settings =
        "cloud.provider=openstack cloud.config.secretName=cloud-config cloud.config.key=cloud.conf";
    let Some(rendered) = Rendered::with(settings) else { return };
    assert_eq!(rendered.pods_with(r#""secretName":"cloud-config""#), WITH_CREDENTIALS);
    assert_eq!(rendered.pods_with("envFrom"), [""; 0]);
    // Its other keys are where its `ca-file` and `clouds-file` expect them.
    let pod = rendered.pod("routes");
    let mount = json!({"name": "cloud-files", "mountPath": "/etc/config", "readOnly": true});
    assert!(items(&pod["containers"][0]["volumeMounts"]).contains(&mount));
    let whole = json!({"name": "cloud-files", "secret": {"secretName": "cloud-config"}});
    assert!(items(&pod["volumes"]).contains(&whole));
}

#[test]
fn the_cinder_adapter_has_its_sidecars_a_certificate_and_stocks_leases() {
    let Some(rendered) = example() else { return };
    let (pod, arguments) = (rendered.pod("csi-cinder"), rendered.arguments("csi-cinder"));
    assert!(arguments.contains(&"--driver=cinder") && arguments.contains(&"--cluster-name=kubernetes"));
    let names = Vec::from_iter(items(&pod["containers"]).iter().map(|one| text(&one["name"])));
    assert_eq!(names, ["cloudgate", "attacher", "provisioner", "resizer"]);
    assert_eq!(
        pod["volumes"][0]["secret"]["secretName"],
        rendered.one("Secret", "csi-disk-tls")["metadata"]["name"]
    );
    let leases = ["", "external-resizer-", "external-attacher-leader-"]
        .map(|one| format!("{one}cinder-csi-openstack-org"));
    assert_eq!(rendered.one("Role", "csi-cinder-leader")["rules"][1]["resourceNames"], json!(leases));
    assert!(rendered.one("NetworkPolicy", "gateway").to_string().contains("csi-cinder"));
}
