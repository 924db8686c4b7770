//! `cloudgate metadata`.

use std::fs;

use cloudgate_simulators::https::{Request, Response, Server};
use cloudgate_tests::process::{cloudgate, run};
use serde_json::{Value, json};

#[tokio::test]
async fn each_source_is_tried_in_the_configured_order_and_no_secret_is_shown() {
    let document = |uuid| {
        json!({"uuid": uuid, "name": "team/web", "hostname": "teamweb.novalocal", "availability_zone": "az1", "admin_pass": "hunter2"}).to_string()
    };
    let answer = move |request: Request| async move {
        (request.uri().path() == "/openstack/latest/meta_data.json")
            .then(|| Response::new(document("served").into()))
    };
    let service = Server::start_plain(([127, 0, 0, 1], 0).into(), answer).await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let ask = async |order: &str| {
        fs::write(folder.path().join("cloud.conf"), format!("[Metadata]\nsearch-order={order}")).unwrap();
        let flags =
            format!("--config-drive . --cloud-config cloud.conf --metadata-endpoint {}", service.url());
        let (code, output) =
            run(cloudgate(&format!("metadata --cloud-provider openstack {flags}")).current_dir(&folder))
                .await;
        assert!(!output.contains("hunter2"));
        if code == Some(0) { Ok(serde_json::from_str::<Value>(&output).unwrap()) } else { Err(output) }
    };
    assert_eq!(ask("").await.unwrap()["providerID"], "openstack:///served");
    assert!(ask("configDrive").await.unwrap_err().contains("configDrive at .: No such file"));
    fs::create_dir_all(folder.path().join("openstack/latest")).unwrap();
    fs::write(folder.path().join("openstack/latest/meta_data.json"), document("on-drive")).unwrap();
    let report = ask("").await.unwrap();
    assert_eq!(
        [&report["providerID"], &report["hostname"], &report["zone"]],
        ["openstack:///on-drive", "teamweb.novalocal", "az1"]
    );
    assert_eq!(ask("metadataService, configDrive").await.unwrap()["source"], "metadataService");
}
