//! A cloud that answers with too much.

use std::sync::{Arc, Mutex};

use cloudgate_http::{Client, Request, Response};
use cloudgate_proto::loadbalancer::v1::ListOrphansRequest;
use cloudgate_runtime::client::Channel;
use cloudgate_simulators::{
    azure::{Settings, Simulator, write_config_files},
    https::Server,
};
use cloudgate_tests::{
    azure::against,
    openstack,
    process::{Process, have},
};
use tower::ServiceExt;

use super::{capped, refused};
use crate::azure::load_balancers::cluster;

/// Each case is a name, the limit, and what every page of a list without end holds beside its link.
async fn refuses_and_goes_on(cases: Vec<(&str, &str, String)>) {
    if !have(&["prlimit"]) {
        return;
    }
    let (simulator, fields) =
        (Simulator::with_cluster(Settings::default()).unwrap(), Arc::<Mutex<String>>::default());
    let answer = {
        let fields = fields.clone();
        move |request: Request| {
            let (simulator, fields) = (simulator.clone(), fields.lock().unwrap());
            let is_flooded = !fields.is_empty() && request.uri().path().ends_with("publicIPAddresses");
            let page = is_flooded.then(|| format!(r#"{{"nextLink": "{}&next", {fields}}}"#, request.uri()));
            async move {
                match page {
                    Some(page) => Some(Response::new(page.into())),
                    None => simulator.handle(request).await,
                }
            }
        }
    };
    let (cloud, folder) = (
        Server::start(([127, 0, 0, 1], 0).into(), None, answer).await.unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let command = against(&write_config_files(&cloud, folder.path()).unwrap(), "serve loadbalancer");
    let mut service = Process::start(&mut capped(&command));
    let channel = Channel::new(&service.says("listening address=").await.parse().unwrap());
    let list = async || {
        channel
            .load_balancers()
            .list_orphans(ListOrphansRequest { cluster: cluster(), services: Vec::new() })
            .await
    };
    for (case, limit, flood) in cases {
        *fields.lock().unwrap() = flood;
        refused(case, limit, &service, list()).await;
        fields.lock().unwrap().clear();
        list().await.unwrap();
    }
}

fn beside_no_items(value: String) -> String {
    format!(r#""value": [], "other": {value}"#)
}

fn zeros(count: usize) -> String {
    format!("[{}0]", "0,".repeat(count - 1))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_or_a_list_past_a_limit_fails_its_call_and_the_next_call_works() {
    refuses_and_goes_on(vec![
        ("a reply of 80 MiB", "limit of 64 MiB", beside_no_items(" ".repeat(80 << 20))),
        ("a reply a million levels deep", "limit of 64 levels", beside_no_items("[".repeat(1 << 20))),
        ("a reply of 10 million values", "limit of 2000000 values", beside_no_items(zeros(10_000_000))),
        ("a page of a million items", "limit of 200000 items", format!(r#""value": {}"#, zeros(1_000_000))),
        ("endless pages of a million values", "limit of 5000000 values", beside_no_items(zeros(1_000_000))),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_list_from_openstack_has_the_same_limits() {
    let simulator = cloudgate_simulators::openstack::Simulator::new(Default::default());
    let (config, _) = openstack::in_process(&simulator, "");
    let flooding = openstack::transport(&simulator).map_response(|mut reply: Response| {
        if reply.body().windows(9).any(|word| word == br#""servers""#) {
            *reply.body_mut() = format!(r#"{{"servers": {}}}"#, zeros(200_001)).into();
        }
        reply
    });
    let error =
        cloudgate_openstack::OpenStack::over(&config, Client::new(flooding)).servers().await.unwrap_err();
    assert!(error.message.contains("limit of 200000 items"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a debug build is slow to read 256 MiB; scripts/test fuzz runs it"]
async fn a_list_of_endless_large_pages_ends_at_256_mib() {
    let page = beside_no_items(format!("\"{}\"", "x".repeat(16 << 20)));
    refuses_and_goes_on(vec![("endless pages of 16 MiB", "limit of 256 MiB", page)]).await;
}
