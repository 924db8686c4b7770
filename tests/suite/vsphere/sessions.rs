//! Logging in and out.

use std::{fs, time::Duration};

use tokio::time::sleep;

use super::*;

#[tokio::test(start_paused = true)]
async fn sessions_are_shared_renewed_and_closed() {
    let bed = Bed::new("labels: {zone: zone, region: region}");
    bed.east.world().add(1);
    bed.east.world().at("host").tags = vec!["zone=a", "region=r"];
    for logins in 1..=2 {
        for _ in 0..3 {
            assert_eq!(bed.provider_id(&named("node-1")).await, provider_id(1));
            sleep(Duration::from_secs(61)).await;
        }
        assert_eq!([bed.east.count("Login"), bed.east.count("POST session")], [logins; 2]);
        assert_eq!(std::mem::take(&mut bed.east.world().sessions).len(), 2);
    }
    // The property collector says that a session has ended with no fault of its own.
    assert_eq!(bed.state(1).await, "Present");
    bed.east.world().sessions.clear();
    assert_eq!(bed.provider_id(&identified(1)).await, provider_id(1));
    assert_eq!(bed.east.world().sessions.len(), 2);

    cloudgate_vsphere::log_out(&bed.vcenters).await;
    assert_has(&bed.state(1).await, "the process is stopping");
    assert!(bed.east.world().sessions.is_empty() && bed.west.world().sessions.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_wrong_password_is_seldom_tried_and_a_rotated_secret_needs_no_restart() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("vsphere.conf", &config_text(""));
    write("east.invalid.username", "user\n");
    write("east.invalid.password", "stale\n");
    let environment =
        Environment::from_iter([("VSPHERE_SECRETS_DIRECTORY", folder.path().to_str().unwrap())]);
    let bed = Bed::of(Config::load(&folder.path().join("vsphere.conf"), &environment).unwrap());
    bed.east.world().add(1);
    for _ in 0..60 {
        assert_has(&bed.state(1).await, "the login is refused");
        sleep(Duration::from_secs(5)).await;
    }
    assert_eq!(bed.east.count("Login"), 3);
    write("east.invalid.password", PASSWORD);
    assert_eq!(bed.state(1).await, "Present");
}
