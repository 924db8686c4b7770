//! What a user does in the simulated Compute Engine, through its API.

use cloudgate_simulators::gce::{NETWORK, PROJECT, REGION, SECRET};
use cloudgate_tests::{eventually, process::command};
use serde_json::{Value, json};

use crate::{bed::succeed, packets::variable};

async fn call(path: &str, arguments: &[&str]) -> Value {
    let mut curl = command("curl");
    curl.args(["--silent", "--fail", "--cacert", &format!("{}/ca.pem", variable("CLOUD_FOLDER"))]);
    let reply =
        succeed(curl.args(arguments).arg(format!("https://{}{path}", variable("CLOUD_ADDRESS")))).await;
    serde_json::from_str(&reply).unwrap()
}

/// Returns the resource once it is listed.
async fn insert(collection: &str, resource: Value) -> Value {
    let form = format!("grant_type=refresh_token&refresh_token={SECRET}&client_secret={SECRET}");
    let login = call("/token", &["--data", &form]).await;
    let token = login["access_token"].as_str().unwrap();
    let path = format!("/compute/v1/projects/{PROJECT}/{collection}");
    call(&path, &["--oauth2-bearer", token, "--json", &resource.to_string()]).await;
    eventually(&format!("{collection} has {}", resource["name"]), async || {
        let listed = call(&path, &["--oauth2-bearer", token]).await;
        listed["items"].as_array()?.iter().find(|item| item["name"] == resource["name"]).cloned()
    })
    .await
}

pub async fn reserve_address() -> String {
    let reserved = insert(&format!("regions/{REGION}/addresses"), json!({"name": "shared"})).await;
    reserved["address"].as_str().unwrap().into()
}

/// Overrules the installer's rule for the whole network, so that only the provider's rule can open the port.
pub async fn close_within_the_network(port: u16) {
    let rule = json!({"name": "close-port", "network": format!("projects/{PROJECT}/global/networks/{NETWORK}"),
        "priority": 60000, "sourceRanges": ["10.0.0.0/8"], "denied": [{"IPProtocol": "tcp", "ports": [port.to_string()]}]});
    insert("global/firewalls", rule).await;
}
