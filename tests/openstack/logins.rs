//! Each way into Keystone. A plan that finds nothing to change has read Nova, Neutron and Octavia.

use cloudgate_tests::azure::text;
use serde_json::json;

use crate::{
    api::{Api, KEYSTONE, PASSWORD},
    bed::Bed,
};

pub async fn all(bed: &Bed) {
    let Api { token, user, project, .. } = &bed.api;
    let url = format!("{KEYSTONE}/users/{user}/application_credentials");
    let credential = bed.api.create(url, "application_credential", json!({"name": "cluster"})).await;
    let [id, secret] = ["id", "secret"].map(|key| text(&credential[key]));
    let trustee = Api::log_in("trustee", None).await.user;
    let trust = json!({"trustor_user_id": user, "trustee_user_id": trustee, "project_id": project,
        "impersonation": true, "roles": [{"name": "member"}]});
    let trust = bed.api.create(format!("{KEYSTONE}/OS-TRUST/trusts"), "trust", trust).await;
    let clouds = bed.folder.path().join("clouds.yaml");
    let entry = json!({"auth": {"application_credential_id": id, "application_credential_secret": secret}, "interface": "internal"});
    std::fs::write(&clouds, format!("clouds:\n  openstack: {entry}\n")).unwrap();

    for login in [
        format!("use-clouds=true\nclouds-file={}", clouds.display()),
        format!("application-credential-name=cluster\napplication-credential-secret={secret}\nusername=demo"),
        format!("trust-id={}\nuser-id={trustee}\npassword={PASSWORD}", text(&trust["id"])),
        format!("token={token}\ntenant-id={project}"),
        format!("token={token}"),
    ] {
        let (code, output) = bed.plan(Some(Bed::config(&login))).await;
        assert_eq!(code, Some(0), "{login}: {output}");
    }
    for (login, cause) in [
        (
            format!("user-id={user}\npassword=hunter2\ntenant-id={project}"),
            "Keystone refused the password login",
        ),
        (format!("token={token}\nos-endpoint-type=admin"), "the catalog has no admin endpoint"),
    ] {
        let (code, output) = bed.plan(Some(Bed::config(&login))).await;
        assert!(code == Some(2) && output.contains(cause) && !output.contains("hunter2"), "{output}");
    }
}
