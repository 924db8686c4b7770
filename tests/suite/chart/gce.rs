//! The chart with the values for Compute Engine.

use serde_json::json;

use super::*;

fn example(settings: &str) -> Option<Rendered> {
    Rendered::with_flags(
        &format!("--values {}", repository().join("examples/gce/values.yaml").display()),
        settings,
    )
}

#[test]
fn the_controller_may_read_and_make_the_config_map_of_the_clusters_id() {
    let Some(rendered) = example("tls.ingress=true,tls.client=true") else { return };
    assert_eq!(
        rendered.pods_with("--cloud-provider=gce"),
        ["bootstrap", "instances", "loadbalancer", "routes", "storage"]
    );
    let read = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"], "resourceNames": ["ingress-uid"]});
    assert!(items(&rendered.one("ClusterRole", "read-only")["rules"]).contains(&read));
    let role = rendered.one("Role", "controller-id");
    assert_eq!(role["metadata"]["namespace"], "kube-system");
    assert_eq!(role["rules"], json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]}]));
    for secret in ["ingress-tls", "client-tls"] {
        assert!(rendered.one("Secret", secret)["data"]["tls.crt"].is_string());
    }
    assert!(!json!(rendered.0).to_string().contains("-azure-"));
}

#[test]
fn the_pd_adapter_has_stocks_leases() {
    let Some(rendered) = example("tls.ingress=false") else { return };
    assert!(rendered.arguments("csi-pd").contains(&"--driver=pd"));
    let leases = ["", "external-resizer-", "external-attacher-leader-"]
        .map(|one| format!("{one}pd-csi-storage-gke-io"));
    assert_eq!(rendered.one("Role", "csi-pd-leader")["rules"][1]["resourceNames"], json!(leases));
    assert!(!json!(rendered.0).to_string().contains("ingress-tls"));
}
