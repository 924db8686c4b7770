//! Replays real ARM traffic against the simulator, and compares the replies.
//!
//! `ARM_RECORDINGS` names a folder with the go-vcr cassettes of cloud-provider-azure's `pkg/azclient`,
//! each saved as `<client>.yaml`. They are not part of this repository.

use std::{path::Path, time::Duration};

use cloudgate_simulators::azure::{SUBSCRIPTION, Settings, Simulator};
use cloudgate_tests::azure::{items, text};
use serde_json::{Value, json};

use crate::{azure::load_balancers::URL, azure::simulator::Plain};

const CLIENTS: [&str; 8] = [
    "account",
    "fileshare",
    "disk",
    "loadbalancer",
    "backendaddresspool",
    "publicipaddress",
    "securitygroup",
    "subnet",
];
const HEADERS: [&str; 4] = ["Azure-Asyncoperation", "Location", "Etag", "X-Ms-Failure-Cause"];
/// Chosen by the server, or prose. Only their presence is compared.
const ARBITRARY: [&str; 6] = ["uniqueId", "etag", "resourceGuid", "ipAddress", "message", "description"];
const SCRUBBED: &str = "/subscriptions/00000000-0000-0000-0000-000000000000";

fn comparable(value: &Value) -> Value {
    let field = |(name, value): (&String, &Value)| {
        (name.clone(), if ARBITRARY.contains(&name.as_str()) { "...".into() } else { comparable(value) })
    };
    match value {
        Value::Object(fields) if fields.contains_key("keyName") => {
            json!([fields.keys().collect::<Vec<_>>(), fields["keyName"]])
        }
        // A timestamp, or an operation's id.
        Value::String(text)
            if text.len() == 20 && text.ends_with('Z')
                || text.len() == 36 && text.matches('-').count() == 4 =>
        {
            "...".into()
        }
        Value::Object(fields) => fields.iter().map(field).collect(),
        Value::Array(items) => items.iter().map(comparable).collect(),
        other => other.clone(),
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs recordings in ARM_RECORDINGS"]
async fn the_simulator_answers_as_azure_was_recorded_to() {
    let folder = std::env::var_os("ARM_RECORDINGS").expect("ARM_RECORDINGS is not set");
    let localised = |recorded: &Value| {
        text(recorded)
            .replace(SCRUBBED, &format!("/subscriptions/{SUBSCRIPTION}"))
            .replace("https://management.azure.com", URL)
    };
    let (mut compared, mut differences) = (0, Vec::new());
    for client in CLIENTS {
        let cassette = std::fs::read_to_string(Path::new(&folder).join(format!("{client}.yaml"))).unwrap();
        let cassette: Value = serde_saphyr::from_str(&cassette).unwrap();
        let (arm, mut last_write) =
            (Plain::new(Simulator::new(Settings::default())).await, http::HeaderMap::new());
        for interaction in items(&cassette["interactions"]) {
            let (request, recorded) = (&interaction["request"], &interaction["response"]);
            let (method, mut url) = (text(&request["method"]), localised(&request["url"]));
            if !url.contains("/providers/") {
                if method == "PUT" {
                    arm.simulator.add_group(url.split(['/', '?']).nth(6).unwrap());
                }
                continue;
            }
            // Operation ids are the server's own, so the poll goes where the simulator said.
            if url.contains("/locations/") {
                let header = if url.to_lowercase().contains("operations/") && !url.contains("monitor=true") {
                    "azure-asyncoperation"
                } else {
                    "location"
                };
                let Some(link) = last_write.get(header) else { continue };
                url = link.to_str().unwrap().into();
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            let condition: Vec<_> =
                items(&request["headers"]["If-Match"]).iter().map(|etag| ("if-match", text(etag))).collect();
            let reply = arm.send(method, &url, &condition, localised(&request["body"])).await;
            if method != "GET" {
                last_write = reply.headers().clone();
            }
            let ours = (
                u64::from(reply.status().as_u16()),
                HEADERS.map(|name| reply.headers().contains_key(name)),
                comparable(reply.body()),
            );
            let body = serde_json::from_str(&localised(&recorded["body"])).unwrap_or_default();
            let theirs = (
                recorded["code"].as_u64().unwrap(),
                HEADERS.map(|name| recorded["headers"].get(name).is_some()),
                comparable(&body),
            );
            compared += 1;
            if ours != theirs {
                differences.push(format!(
                    "{method} {url}\n  ours:   {} {:?} {}\n  theirs: {} {:?} {}",
                    ours.0, ours.1, ours.2, theirs.0, theirs.1, theirs.2
                ));
            }
        }
    }
    println!("compared {compared} replies");
    assert!(
        compared >= 80 && differences.is_empty(),
        "{} of {compared} differ:\n{}",
        differences.len(),
        differences.join("\n")
    );
}
