//! Kubernetes' own conformance suite for CSI drivers. `CSI_SANITY` names its binary, `csi-sanity`.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
};

use tokio::net::UnixListener;
use tonic::{
    Request, Response, Status,
    body::Body,
    server::Grpc,
    transport::{Channel, Endpoint, Server},
};
use tower::{ServiceExt, service_fn};

use crate::{
    process::{announce_skip, command, run},
    storage::Driver,
};

/// `None` if it is not given, which has then been announced.
pub fn program() -> Option<PathBuf> {
    let program = std::env::var_os("CSI_SANITY").map(Into::into);
    if program.is_none() {
        announce_skip("CSI_SANITY is not set");
    }
    program
}

/// A node plugin that mounts nothing and says that it is `node`. Identity calls go on to the adapter.
async fn stand_in(
    adapter: Channel,
    node: String,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Infallible> {
    // On the wire a text is a message with that text as field 1, which is where the node's id goes.
    let reply = match request.uri().path().strip_prefix("/csi.v1.Node/") {
        Some("NodeGetInfo") => &node,
        Some(_) => "",
        None => return Ok(adapter.oneshot(request).await.unwrap()),
    };
    let answer =
        service_fn(|_: Request<()>| std::future::ready(Ok::<_, Status>(Response::new(reply.to_owned()))));
    Ok(Grpc::new(tonic_prost::ProstCodec::default()).unary(answer, request).await)
}

/// `cases` is how many apply to the capabilities that the driver has, so that dropping one is noticed.
pub async fn judge(program: &Path, driver: &Driver, node: &str, cases: usize) {
    let (folder, adapter) =
        (driver.folder.path(), Endpoint::from_shared(driver.endpoint()).unwrap().connect_lazy());
    let listener = UnixListener::bind(folder.join("node.sock")).unwrap();
    let connections = futures::stream::poll_fn(move |context| {
        listener.poll_accept(context).map(|accepted| Some(accepted.map(|pair| pair.0)))
    });
    let node = node.to_owned();
    tokio::spawn(Server::builder().serve_with_incoming(
        service_fn(move |request| stand_in(adapter.clone(), node.clone(), request)),
        connections,
    ));

    let folder = folder.display();
    let (code, output) = run(command(program).args([
        format!("--csi.endpoint=unix://{folder}/node.sock"),
        format!("--csi.controllerendpoint={}", driver.endpoint()),
        format!("--csi.mountdir={folder}/mount"),
        format!("--csi.stagingdir={folder}/staging"),
        r"--ginkgo.focus=Identity Service|\[Controller Server\]".into(),
        "--ginkgo.no-color".into(),
    ]))
    .await;
    println!("csi-sanity: {}", output.lines().rfind(|line| line.contains(" Passed | ")).unwrap_or_default());
    let passed = output
        .rsplit_once(" Passed | ")
        .and_then(|(before, _)| before.rsplit(' ').next()?.parse::<usize>().ok());
    assert!(code == Some(0) && passed >= Some(cases), "{output}");
}
