//! The commands of docs/debugging.md, run as they are written.

use std::{fs, os::unix::fs::symlink};

use cloudgate_tests::{
    deployment::Deployment,
    process::{command, have, repository, run},
};

use super::create_route;
use crate::controller::QUICK;

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_grpcurl_lines_print_what_the_page_says() {
    if !have(&["grpcurl"]) {
        return;
    }
    let environment = vec![("RUST_LOG", "info,cloudgate=debug".into())];
    let deployment = Deployment { environment, ..Deployment::start(QUICK).await };
    let mut services = deployment.services().await;
    let gateway = deployment.gateway(&services, "").await;
    create_route(&deployment.client("controller", &gateway.address).channel, 0).await.unwrap();
    let (home, debug) = (tempfile::tempdir().unwrap(), deployment.authority.issue("debug").mount());
    symlink(debug.path(), home.path().join("debug")).unwrap();

    let page = fs::read_to_string(repository().join("docs/debugging.md")).unwrap();
    let page = page.split_once("\n## Connect\n").unwrap().1.replace("127.0.0.1:7400", &gateway.address);
    let blocks = page.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0);
    let (mut lines, mut definitions, mut calls) = (blocks.flat_map(str::lines), String::new(), 0);
    while let Some(line) = lines.next() {
        if !line.starts_with("call ") {
            definitions += &format!("{line}\n");
            continue;
        }
        let claim = lines.next().unwrap();
        let (code, output) =
            run(command("sh").current_dir(&home).args(["-c", &format!("{definitions}{line}")])).await;
        let expected = claim.strip_prefix(if code == Some(0) { "# prints " } else { "# fails with " });
        assert!(expected.is_some_and(|text| output.contains(text)), "{line}\n{claim}\n{output}");
        calls += 1;
    }
    assert!(calls >= 8);
    services[1].process.says("trace_id=4bf92f3577b34da6a3ce929d0e0e4736").await;
}
