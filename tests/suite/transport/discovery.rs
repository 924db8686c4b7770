//! Following a name whose addresses change, as a headless Service's do.

use std::{io, net::SocketAddr, sync::Arc};

use cloudgate_proto::routes::v1::SERVICE_NAME;
use cloudgate_runtime::{
    client::Channel,
    replicas::{Peer, Replicas, Resolver},
    tls::{Identity, Tls},
};
use cloudgate_tests::{
    deployment::{Deployment, Server},
    eventually,
};
use tokio::sync::{Mutex, mpsc};

use super::{describe, under_load};
use crate::controller::QUICK;

#[tokio::test(flavor = "multi_thread")]
async fn replicas_come_and_go_with_their_name_and_a_look_up_that_fails_or_hangs_blocks_nothing() {
    let deployment = Deployment::start(QUICK).await;
    let [mut first, mut second] = [deployment.service("routes").await, deployment.service("routes").await];
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    // A look-up hangs until the test gives it an answer.
    let (answers, asked) = mpsc::channel::<io::Result<Vec<SocketAddr>>>(1);
    let asked = Arc::new(Mutex::new(asked));
    let resolver: Resolver = Arc::new(move |name| {
        let asked = asked.clone();
        Box::pin(async move {
            if name == "hung.invalid:1" {
                std::future::pending().await
            } else {
                asked.lock().await.recv().await.unwrap()
            }
        })
    });
    let answer = async |found| {
        answers.send(found).await.unwrap();
        drop(answers.reserve().await);
    };
    let at = |server: &Server| server.address.parse::<SocketAddr>().unwrap();
    let tls_dir = deployment.authority.issue("gateway").mount();
    let peer = Peer {
        service: SERVICE_NAME,
        tls: Some((Tls::load(tls_dir.path(), None).unwrap(), Identity::Routes)),
    };
    let names = "hung.invalid:1,routes.invalid:1".parse().unwrap();
    let channel = Channel::from(Replicas::with_resolver(&names, peer, resolver));

    answer(Ok(vec![at(&first), silent.local_addr().unwrap()])).await;
    let changes = async {
        answer(Err(io::Error::other("the name server is down"))).await;
        answer(Ok(vec![at(&first), at(&second)])).await;
        eventually("the new replica gets calls", async || (second.calls("Describe").await > 0).then_some(()))
            .await;
        answer(Ok(vec![at(&second)])).await;
        answer(Ok(Vec::new())).await;
    };
    under_load(async || describe(&channel, "routes").await.unwrap(), changes).await;

    let before = first.calls("Describe").await;
    for _ in 0..4 {
        describe(&channel, "routes").await.unwrap();
    }
    assert!(before > 0 && first.calls("Describe").await == before);
}
