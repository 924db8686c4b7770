//! The chart with the values for vSphere.

use cloudgate_vsphere::Config;
use serde_json::json;

use super::*;

#[test]
fn only_instances_are_deployed_and_only_they_get_stocks_config_map_and_secret() {
    let values = format!("--values {}", repository().join("examples/vsphere/values.yaml").display());
    let Some(rendered) = Rendered::with_flags(&values, "clusterCIDR=10.244.0.0/16") else { return };
    assert_eq!(rendered.names("Deployment"), ["bootstrap", "controller", "gateway", "instances"]);
    for off in ["--loadbalancer=", "--routes=", "--storage="] {
        assert!(rendered.arguments("gateway").contains(&off), "{off}");
    }
    assert!(rendered.arguments("controller").contains(&"--controllers=*,-service"));
    assert_eq!(rendered.pods_with("--cluster-cidr"), [""; 0]);
    assert_eq!(rendered.arguments("check").last(), Some(&"instances"));
    assert!(!rendered.one("ClusterRole", "controller-write").to_string().contains("services/status"));
    for marker in ["--cloud-provider=vsphere", r#""secretName":"vsphere-cloud-secret""#, r#""/etc/cloud""#] {
        assert_eq!(rendered.pods_with(marker), ["bootstrap", "instances"], "{marker}");
    }

    // The example's config finds the Secret where the pod has it.
    let container = &rendered.pod("instances")["containers"][0];
    let folder = "/etc/cloudgate/logins";
    assert!(
        items(&container["env"]).contains(&json!({"name": "VSPHERE_SECRETS_DIRECTORY", "value": folder}))
    );
    let mount =
        items(&container["volumeMounts"]).iter().find(|mount| mount["name"] == "cloud-login-0").unwrap();
    let root = TempDir::new().unwrap();
    let secret =
        root.path().join(std::path::Path::new(text(&mount["mountPath"])).strip_prefix(folder).unwrap());
    std::fs::create_dir(&secret).unwrap();
    for key in [
        "east.example.com.username",
        "east.example.com.password",
        "west.example.com.username",
        "west.example.com.password",
    ] {
        std::fs::write(secret.join(key), "x").unwrap();
    }
    let environment = [("VSPHERE_SECRETS_DIRECTORY", root.path().to_str().unwrap())].into_iter().collect();
    let config = Config::load(&repository().join("examples/vsphere/vsphere.conf"), &environment).unwrap();
    assert_eq!((config.servers.len(), config.warnings), (2, vec![]));
}
