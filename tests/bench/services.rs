//! The cases that cloudgate and stock both run: public Services with one port, over 20 plain machines.

use std::path::PathBuf;

use serde_json::json;

use crate::{
    NODES,
    bed::{Bed, service_names},
    provider::Provider,
};

pub const MANY: usize = 200;
const CROWD: usize = 100;

pub const BY_INTERFACE: &str = ", interface pools";
pub const REAL_TIMES: &str = ", real write times";
pub const NODE_ADDED: &str = "add a node under 200 Services";
pub const NODES_JOIN: &str = "add 100 nodes under 200 Services";
pub const RESTART: &str = "restart over 200 Services";
pub const ONE_MORE: &str = "create 1 during that restart";

/// The first Service needs its address, then the load balancer, then members in the pool.
pub const LEAST_TO_CREATE: f64 = 3.0;
/// An address can go only after its frontend.
pub const LEAST_TO_DELETE: f64 = 2.0;

/// Seconds, from logs of real ARM calls. The first is the middle of the slow updates' range, 50 to 92 s.
const BALANCER_WRITE: u32 = 71;
const BALANCER_DELETE: u32 = 10;

pub fn case(action: &str, count: usize, variant: &str) -> String {
    format!("{action} {count} Service{}{variant}", if count == 1 { "" } else { "s" })
}

async fn start(provider: &Provider, pool_type: &str) -> Bed {
    let config = json!({"vmType": "standard", "cloudProviderRateLimit": false,
        "loadBalancerBackendPoolConfigurationType": pool_type});
    Bed::start(provider, &format!("--machines {}", NODES + 1 + CROWD), config, NODES).await
}

async fn create_and_delete(bed: &mut Bed, count: usize, variant: &str, least: [f64; 2]) {
    let names = service_names(count);
    let seconds = bed.create(&names).await;
    bed.record(&case("create", count, variant), least[0], seconds).await;
    let seconds = bed.delete(&names).await;
    bed.record(&case("delete", count, variant), least[1], seconds).await;
}

pub async fn plain(provider: &Provider, counts: &[usize]) {
    let mut bed = start(provider, "nodeIP").await;
    for count in counts {
        create_and_delete(&mut bed, *count, "", [LEAST_TO_CREATE, LEAST_TO_DELETE]).await;
    }
}

pub async fn by_interface(provider: &Provider) {
    let mut bed = start(provider, "nodeIPConfiguration").await;
    create_and_delete(&mut bed, MANY, BY_INTERFACE, [LEAST_TO_CREATE, LEAST_TO_DELETE]).await;
}

/// Addresses and the security group keep their second, which is their real median.
pub async fn real_times() {
    let mut bed = start(&Provider::Standalone, "nodeIP").await;
    bed.cloud.slow_down("PUT", "loadBalancers", BALANCER_WRITE).await;
    bed.cloud.slow_down("DELETE", "loadBalancers", BALANCER_DELETE).await;
    let least = [1 + 2 * BALANCER_WRITE, BALANCER_DELETE + 1].map(f64::from);
    create_and_delete(&mut bed, MANY, REAL_TIMES, least).await;
}

pub async fn settled(provider: &Provider) {
    let mut bed = start(provider, "nodeIP").await;
    bed.create(&service_names(MANY)).await;
    bed.cost(0.0).await;
    for (case, nodes) in [(NODE_ADDED, NODES..NODES + 1), (NODES_JOIN, NODES + 1..NODES + 1 + CROWD)] {
        let seconds = bed.join(nodes).await;
        bed.record(case, 1.0, seconds).await;
    }
    let seconds = bed.restart(MANY).await;
    bed.record(RESTART, 0.0, seconds).await;

    // It comes when the provider has just begun to check the others, and should not queue behind them.
    bed.stop_provider().await;
    bed.parts = provider.start(&bed.cluster, &bed.cloud).await;
    bed.parts[0].process.says(provider.greeting()).await;
    let seconds = bed.create(&["late".into()]).await;
    bed.record(ONE_MORE, 2.0, seconds).await;
}

/// Stock mostly waits, so its long cases run side by side, each with an API server and a simulator of its own.
pub async fn stock(binary: PathBuf) {
    let stock = &Provider::Stock(binary);
    plain(stock, &[1, 20]).await;
    std::thread::scope(|scope| {
        scope.spawn(|| block_on(plain(stock, &[MANY])));
        scope.spawn(|| block_on(by_interface(stock)));
        scope.spawn(|| block_on(settled(stock)));
    });
}

fn block_on(case: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(case);
}
