//! Spans as a collector receives them, and their ids in logs and Events.

use std::{collections::BTreeSet, time::Instant};

use cloudgate_runtime::{
    CancellationToken,
    server::Listener,
    tls::{Identity, Tls},
};
use cloudgate_simulators::azure::{CLIENT_SECRET, Effect, Fault};
use cloudgate_tests::{
    cluster::{Cluster, manifest, new_node},
    deployment::Deployment,
    eventually,
    otlp::{Collector, Inbox, Span},
};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{controller, create_route, describe, ensure};
use crate::controller::QUICK;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

async fn exporting_to(url: &str) -> Deployment {
    let environment = vec![(ENDPOINT, url.into()), ("OTEL_BSP_SCHEDULE_DELAY", "100".into())];
    Deployment { environment, ..Deployment::start(QUICK).await }
}

fn collector() -> Collector {
    Collector::start(([127, 0, 0, 1], 0).into())
}

async fn trace_of(cluster: &Cluster, name: &str, reason: &str) -> String {
    let message = cluster.event(name, reason).await.message.unwrap();
    message.split_once(" (trace_id=").unwrap().1.trim_end_matches(')').into()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nodes_warnings_name_the_traces_that_failed() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let collector = collector();
    let deployment = exporting_to(&collector.url).await;
    let services = [deployment.service("routes").await, deployment.service("instances").await];
    let gateway = deployment.gateway(&services, "").await;
    let mut node = new_node("lost");
    node["spec"]["podCIDR"] = json!("10.244.9.0/24");
    cluster.nodes.create(&Default::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
    let flags = format!("--gateway {} --cluster-cidr 10.244.0.0/16", gateway.address);
    let _controller = controller(&deployment, &cluster, &flags);
    for (reason, process) in
        [("NodeInitializationFailed", "cloudgate-instances"), ("FailedToCreateRoute", "cloudgate-routes")]
    {
        let trace_id = trace_of(&cluster, "lost", reason).await;
        let reaches = async || {
            collector
                .tree(&trace_id)?
                .into_iter()
                .find(|span| span.process == process && span.name == "cloud")
        };
        eventually(&format!("the trace of {reason} reaches the cloud"), reaches).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reconcile_is_one_tree_across_three_processes_down_to_each_cloud_call_and_poll() {
    let Some(cluster) = Cluster::start(3).await else { return };
    let collector = collector();
    let mut deployment = exporting_to(&collector.url).await;
    let services = [deployment.service("loadbalancer").await];
    let gateway = deployment.gateway(&services, "").await;
    // Logs are filtered apart from spans.
    deployment.environment.push(("RUST_LOG", "warn".into()));
    let flags = format!("--gateway {} --controllers service --log-format json", gateway.address);
    let (controller, _tls_dir) = controller(&deployment, &cluster, &flags);
    let has_synced = async || collector.spans().into_iter().find(|span| span.name.ends_with("/SyncNodes"));
    eventually("the nodes are synced", has_synced).await;

    deployment.azure.simulator.take_records();
    cluster.create(manifest("web", 80, &[])).await;
    cluster.address("web").await;
    let records = deployment.azure.simulator.take_records().into_iter();
    // Reads of the whole group also serve passes that run beside the reconcile.
    let is_own = |method: &str, path: &str| method != "GET" || path.contains("/operations/");
    let mut made =
        Vec::from_iter(records.map(|it| (it.method, it.path)).filter(|(method, path)| is_own(method, path)));
    made.sort();
    assert!(made.iter().filter(|(method, _)| method == "GET").count() >= 3, "{made:?}");
    let is_whole = async || {
        let spans = collector.spans();
        let root = spans.iter().find(|span| span.name == "reconcile" && span.attribute("name") == "web")?;
        let tree = collector.tree(&root.trace_id)?;
        let calls = tree.iter().filter(|span| span.name == "cloud");
        let mut seen = Vec::from_iter(
            calls.map(|span| (span.attribute("http.request.method"), span.attribute("url.path"))),
        );
        seen.retain(|(method, path)| is_own(method, path));
        seen.sort();
        (seen == made).then_some(tree)
    };
    let tree = eventually("every write and poll is in the reconcile's tree", is_whole).await;
    let write = tree.iter().find(|span| {
        span.attribute("url.path").ends_with("/cluster-nsg") && span.attribute("http.request.method") == "PUT"
    });
    let step = |span: &Span| {
        format!("{} {}", &span.process["cloudgate-".len()..], span.name.rsplit('/').next().unwrap())
    };
    assert_eq!(
        Vec::from_iter(write.unwrap().lineage(&tree).unwrap().into_iter().map(step)).join(", "),
        "controller reconcile, controller ensure, controller EnsureMany, gateway EnsureMany, gateway EnsureMany, \
         loadbalancer EnsureMany, loadbalancer apply, loadbalancer commit, loadbalancer cloud"
    );

    deployment.azure.simulator.inject(Fault::on(
        "PUT",
        "publicIPAddresses",
        Effect::refuse(403, "AuthorizationFailed"),
    ));
    cluster.create(manifest("bad", 80, &[])).await;
    let trace_id = &trace_of(&cluster, "bad", "SyncLoadBalancerFailed").await;
    let shows_why = async || {
        collector
            .tree(trace_id)?
            .into_iter()
            .find(|span| span.attribute("http.response.status_code") == "403")
    };
    let refused = eventually("the Event's trace shows the refusal", shows_why).await;
    assert_eq!(refused.raw.status.unwrap().code().as_str_name(), "STATUS_CODE_ERROR");
    let lines =
        Vec::from_iter(controller.log().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(
        lines.iter().any(|line| line["trace_id"] == *trace_id && line["reason"] == "SyncLoadBalancerFailed")
    );
    assert!(!format!("{:?}", collector.spans()).contains(CLIENT_SECRET));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batched_write_links_to_every_request_in_it() {
    const REQUESTS: usize = 150;
    let collector = collector();
    let deployment = exporting_to(&collector.url).await;
    let services = [deployment.service("routes").await];
    let gateway = deployment.gateway(&services, "").await;
    let client = deployment.client("controller", &gateway.address);
    // The rest gather behind the first write.
    deployment
        .azure
        .simulator
        .inject(Fault::on("PUT", "routeTables", Effect::SlowOperation { seconds: 5 }).times(1));
    let create = |index| create_route(&client.channel, index);
    let rest = async {
        let is_writing =
            async || deployment.azure.simulator.take_records().into_iter().find(|it| it.is_write());
        eventually("the first write has begun", is_writing).await;
        try_join_all((1..=REQUESTS).map(create)).await
    };
    tokio::try_join!(create(0), rest).unwrap();

    let all_linked = async || {
        let spans = collector.spans();
        let of_service = || spans.iter().filter(|span| span.process == "cloudgate-routes");
        let requests = BTreeSet::from_iter(
            of_service().filter(|it| it.name.ends_with("/Create")).map(|it| &it.raw.span_id),
        );
        let commits = Vec::from_iter(of_service().filter(|span| span.name == "commit"));
        let linked =
            BTreeSet::from_iter(commits.iter().flat_map(|span| &span.raw.links).map(|link| &link.span_id));
        let sizes = commits
            .iter()
            .map(|span| (span.attribute("jobs").parse::<usize>().unwrap(), span.raw.links.len()));
        (requests.len() == REQUESTS + 1 && linked == requests).then(|| Vec::from_iter(sizes))
    };
    assert_eq!(eventually("every request is linked", all_linked).await, [(1, 1), (REQUESTS, REQUESTS)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_that_never_answers_holds_up_no_call_and_no_exit() {
    let hung = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut deployment = exporting_to(&format!("http://{}", hung.local_addr().unwrap())).await;
    // An export never ends and the queue is soon full, so any call that waited for either would hang.
    deployment
        .environment
        .extend([("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000".into()), ("OTEL_BSP_MAX_QUEUE_SIZE", "8".into())]);
    let mut services = [deployment.service("loadbalancer").await];
    let mut gateway = deployment.gateway(&services, "").await;
    let client = deployment.client("controller", &gateway.address);
    ensure(&client.channel, 1).await.unwrap();
    for _ in 0..200 {
        describe(&client.channel, "loadbalancer").await.unwrap();
    }
    for server in [&mut gateway, &mut services[0]] {
        let began = Instant::now();
        assert!(server.process.stop("TERM").await.success());
        println!("{} ended after {:.1?}", server.role, began.elapsed());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_standard_variables_choose_tls_and_the_name_and_what_is_unsupported_is_named() {
    let mut deployment = Deployment::start(QUICK).await;
    let (inbox, folder) = (Inbox::default(), deployment.authority.issue_until("127.0.0.1", 2200).mount());
    let listener = Listener::bind_tls(([127, 0, 0, 1], 0).into(), Tls::load(folder.path(), None).unwrap())
        .await
        .unwrap();
    let (url, stop) = (format!("https://{}", listener.address), CancellationToken::new());
    let listener = listener.into_gateway(|caller, _| caller == Identity::Debug);
    tokio::spawn(listener.serve(inbox.routes(), &[], Default::default(), stop.clone()));
    let own = deployment.authority.issue("debug").mount();
    let file = |name| own.path().join(name).display().to_string();
    let base = [
        (ENDPOINT, url),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", file("ca.crt")),
        ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", file("tls.crt")),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", file("tls.key")),
        ("OTEL_EXPORTER_OTLP_HEADERS", "api-key=very-secret".into()),
        ("RUST_LOG", "debug".into()),
    ];
    let cases = [
        ("OTEL_SERVICE_NAME", "front", Some("front"), ""),
        ("OTEL_RESOURCE_ATTRIBUTES", "a=b,service.name=door", Some("door"), ""),
        ("OTEL_SDK_DISABLED", "True", None, ""),
        ("OTEL_TRACES_EXPORTER", "none", None, ""),
        ("OTEL_TRACES_SAMPLER", "always_off", None, ""),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf", None, "only grpc is supported"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "", None, "dropping spans until the collector takes them"),
    ];
    for (name, value, process, warning) in cases {
        deployment.environment = base.iter().cloned().chain([(name, value.into())]).collect();
        let (before, mut gateway) = (inbox.spans().len(), deployment.gateway(&[], "").await);
        ensure(&deployment.client("debug", &gateway.address).channel, 1).await.unwrap_err();
        let logged = gateway.process.says("/Ensure trace_id=").await;
        gateway.process.stop("TERM").await;
        let received = inbox.spans().split_off(before).pop().map(|span| (span.process, span.trace_id));
        assert_eq!(received, process.map(|process| (process.to_owned(), logged)), "{name}");
        assert!(
            gateway.process.log().contains(warning) && !gateway.process.log().contains("very-secret"),
            "{name}"
        );
    }
}
