//! cloudgate against OpenStack's real servers and a real kube-apiserver. `scripts/test openstack` runs this.
//!
//! The steps tell one cluster's story, and each builds on those before it.

mod api;
mod bed;
mod logins;
mod nodes;
mod services;
mod volumes;

use std::time::Instant;

use self::bed::Bed;

async fn step<T>(name: &str, work: impl Future<Output = T>) -> T {
    let began = Instant::now();
    println!("{name} ...");
    let result = work.await;
    println!("    ok, {:.0} s", began.elapsed().as_secs_f64());
    result
}

#[tokio::main(worker_threads = 2)]
async fn main() {
    let bed = &Bed::new().await;
    step("a cluster is set up as stock would leave it", async {
        let address = nodes::as_stock_leaves_one(bed).await;
        services::as_stock_leaves_one(bed, &address).await;
    })
    .await;
    step("taking it over writes nothing", bed.pass_without_writes()).await;
    step("every kind of login works, and a wrong one is named", logins::all(bed)).await;

    let mut cloudgate = bed.standalone();
    let servers = step("nodes are initialised and routed", nodes::join(bed)).await;
    step("a Service gets a floating IP and is edited", services::create_and_edit(bed)).await;
    assert!(cloudgate.stop("TERM").await.success());
    step("a second pass writes nothing", bed.pass_without_writes()).await;

    let _cloudgate = bed.standalone();
    step("a deleted server's node and route go, and make room", nodes::leave(bed, &servers[1])).await;
    step("deleted Services leave nothing", services::delete(bed)).await;
    step("a volume is made, labelled, attached, grown and deleted", volumes::live(bed, &servers[0])).await;
    step("csi-sanity passes, if it is given", volumes::sanity(bed, &servers[0])).await;
}
