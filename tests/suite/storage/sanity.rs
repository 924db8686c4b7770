//! Kubernetes' own conformance suite for CSI drivers. `CSI_SANITY` names its binary, `csi-sanity`.

use std::convert::Infallible;

use cloudgate_tests::{
    azure::Azure,
    cluster::Cluster,
    process::{announce_skip, command, run},
    storage::{Driver, add_node},
};
use tokio::net::UnixListener;
use tonic::{
    Request, Response, Status,
    body::Body,
    server::Grpc,
    transport::{Channel, Endpoint, Server},
};
use tower::{ServiceExt, service_fn};

use crate::controller::QUICK;

/// A node plugin that mounts nothing and says that it is `node-0`. Identity calls go on to the adapter.
async fn stand_in(
    adapter: Channel,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Infallible> {
    // On the wire a text is a message with that text as field 1, which is where the node's id goes.
    let reply = match request.uri().path().strip_prefix("/csi.v1.Node/") {
        Some("NodeGetInfo") => "node-0",
        Some(_) => "",
        None => return Ok(adapter.oneshot(request).await.unwrap()),
    };
    let answer =
        service_fn(move |_: Request<()>| async move { Ok::<_, Status>(Response::new(reply.to_owned())) });
    Ok(Grpc::new(tonic_prost::ProstCodec::default()).unary(answer, request).await)
}

/// `cases` is how many apply to the capabilities that the driver has, so that dropping one is noticed.
async fn judge(name: &str, cases: usize) {
    let Some(sanity) = std::env::var_os("CSI_SANITY") else { return announce_skip("CSI_SANITY is not set") };
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    add_node(&azure, &cluster, 0).await;
    let driver = Driver::start(name, &azure, &cluster, &[]).await;

    let (folder, adapter) =
        (driver.folder.path(), Endpoint::from_shared(driver.endpoint()).unwrap().connect_lazy());
    let listener = UnixListener::bind(folder.join("node.sock")).unwrap();
    let connections = futures::stream::poll_fn(move |context| {
        listener.poll_accept(context).map(|accepted| Some(accepted.map(|pair| pair.0)))
    });
    tokio::spawn(
        Server::builder()
            .serve_with_incoming(service_fn(move |request| stand_in(adapter.clone(), request)), connections),
    );

    let folder = folder.display();
    let (code, output) = run(command(sanity).args([
        format!("--csi.endpoint=unix://{folder}/node.sock"),
        format!("--csi.controllerendpoint={}", driver.endpoint()),
        format!("--csi.mountdir={folder}/mount"),
        format!("--csi.stagingdir={folder}/staging"),
        r"--ginkgo.focus=Identity Service|\[Controller Server\]".into(),
        "--ginkgo.no-color".into(),
    ]))
    .await;
    println!("{name}: {}", output.lines().rfind(|line| line.contains(" Passed | ")).unwrap_or_default());
    let passed = output
        .rsplit_once(" Passed | ")
        .and_then(|(before, _)| before.rsplit(' ').next()?.parse::<usize>().ok());
    assert!(code == Some(0) && passed >= Some(cases), "{output}");
    let state = azure.state();
    assert_eq!((state.of_kind("disks").len(), state.of_kind("shares").len()), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_disk_adapter_passes_csi_sanity() {
    judge("disk", 29).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_file_adapter_passes_csi_sanity() {
    judge("file", 21).await;
}
