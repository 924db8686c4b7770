//! The benchmark: a release build, and stock if its path is given, between a real kube-apiserver and the simulator.

mod bed;
mod chart;
mod cloud;
mod gateway;
mod gce;
mod nodes;
mod openstack;
mod plan;
mod provider;
mod results;
mod routes;
mod scale;
mod services;
mod stopwatch;
mod storage;
mod targets;
mod timeline;
mod vsphere;

use std::{os::unix::process::CommandExt, path::PathBuf, process::ExitCode};

use cloudgate_tests::stock;

use self::{provider::Provider, results::Results, services::MANY};

const NODES: usize = 20;

/// Parts that store their figures, which `report` then judges.
const STORED: [&str; 8] =
    ["services", "interfaces", "processes", "settled", "real-times", "scale-tenth", "scale", "stock"];
/// Parts that print and judge their own figures.
const OTHERS: [&str; 9] =
    ["routes", "nodes", "plan", "storage", "gateway", "openstack", "gce", "vsphere", "report"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let stock_binary = std::env::var_os("STOCK_AZURE_CCM").map(PathBuf::from);
    let mut names: Vec<String> = std::env::args().skip(1).collect();
    let known = STORED.into_iter().chain(OTHERS);
    if let Some(unknown) = names.iter().find(|name| known.clone().all(|known| known != *name)) {
        eprintln!("The benchmark has no part named {unknown}. It has {}.", Vec::from_iter(known).join(", "));
        return ExitCode::from(2);
    }
    if names.is_empty() {
        names = known.filter(|name| *name != "stock" || stock_binary.is_some()).map(String::from).collect();
    }
    if names.iter().any(|name| name == "stock") {
        if !stock_binary.as_ref().is_some_and(|binary| binary.is_file()) {
            eprintln!("STOCK_AZURE_CCM must be the path of stock's cloud-controller-manager.");
            return ExitCode::from(2);
        }
        if let Some(mut isolated) = stock::isolate() {
            eprintln!(
                "Stock needs a network namespace, and unshare did not start: {}",
                isolated.args(names).exec()
            );
            return ExitCode::from(2);
        }
    }
    let is_stored = |name: &String| STORED.contains(&name.as_str());
    if names.iter().any(is_stored) {
        println!("{}", results::HEADING);
        names.retain(|name| name != "report");
        names.push("report".into());
    }
    let mut met = true;
    for name in names {
        match name.as_str() {
            "services" => {
                services::plain(&Provider::Standalone, &[1, 20]).await;
                services::plain(&Provider::Standalone, &[MANY]).await;
            }
            "interfaces" => services::by_interface(&Provider::Standalone).await,
            "processes" => services::plain(&Provider::Processes, &[MANY]).await,
            "settled" => services::settled(&Provider::Standalone).await,
            "real-times" => services::real_times().await,
            "scale-tenth" => scale::run(scale::TENTH).await,
            "scale" => scale::run(scale::FULL).await,
            "stock" => services::stock(stock_binary.clone().unwrap()).await,
            "routes" => met &= routes::run().await,
            "nodes" => met &= nodes::run().await,
            "plan" => met &= plan::run().await,
            "storage" => met &= storage::run().await,
            "gateway" => met &= gateway::run().await,
            "openstack" => met &= openstack::run().await,
            "gce" => met &= gce::run().await,
            "vsphere" => met &= vsphere::run().await,
            _ => met &= report(),
        }
    }
    println!("\n{}", if met { "Every target is met." } else { "A target is MISSED." });
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints the stored figures, draws the chart, and returns whether they meet the targets.
fn report() -> bool {
    let results = Results::load();
    println!("\nThe newest figures, from this run or an earlier one\n\n{}", results::HEADING);
    results.0.iter().for_each(|row| println!("{row}"));
    println!();
    if let Some(chart) = chart::draw(&results) {
        std::fs::write(results::path("svg"), chart).unwrap();
    }
    targets::are_met(&results)
}
