//! 5,000 nodes and 2,000 Services on eight load balancers, and a tenth of that, as separate processes.

use serde_json::{Value, json};

use cloudgate_tests::cluster::NAME;

use crate::{
    bed::{Bed, Fleet, service_names},
    provider::Provider,
    services::{LEAST_TO_CREATE, LEAST_TO_DELETE},
};

const BALANCERS: usize = 8;
const RAISED_LIMITS: &str = "--rate-limit-factor 100 --public-ip-quota 4000";

pub const STEPS: [&str; 5] =
    ["initialise the nodes", "create the Services", "add a node", "restart", "delete the Services"];

#[derive(Clone, Copy)]
pub struct Size {
    fleet: Fleet,
    pub services: usize,
}

pub const TENTH: Size = Size { fleet: Fleet { sets: 20, set_size: 25 }, services: 200 };
pub const FULL: Size = Size { fleet: Fleet { sets: 20, set_size: 250 }, services: 2000 };

impl Size {
    pub fn case(self, step: &str) -> String {
        format!("{} nodes, {} Services: {step}", self.fleet.size(), self.services)
    }
}

pub async fn run(size: Size) {
    let entry = |index| {
        let name = if index == 0 { NAME.into() } else { format!("extra-{index}") };
        json!({"name": name, "primaryVMSet": format!("pool{index}-")})
    };
    let config =
        json!({"multipleStandardLoadBalancerConfigurations": Value::from_iter((0..BALANCERS).map(entry))});
    let flags = format!("{} {RAISED_LIMITS}", size.fleet.flags());
    let mut bed = Bed::start(&Provider::Processes, &flags, config, 0).await;
    let [initialise, create, add_node, restart, delete] = STEPS.map(|step| size.case(step));
    let names = service_names(size.services);

    let seconds = bed.register(&size.fleet.names()).await;
    bed.record(&initialise, 0.0, seconds).await;
    let seconds = bed.create(&names).await;
    bed.record(&create, LEAST_TO_CREATE, seconds).await;
    assert_eq!(bed.cloud.balancers().await.0.len(), BALANCERS);
    let seconds = bed.join(0..1).await;
    bed.record(&add_node, 1.0, seconds).await;
    print_parts(&bed);
    let seconds = bed.restart(size.services).await;
    bed.record(&restart, 0.0, seconds).await;
    let seconds = bed.delete(&names).await;
    bed.record(&delete, LEAST_TO_DELETE, seconds).await;
    print_parts(&bed);
}

fn print_parts(bed: &Bed) {
    let parts = bed.parts.iter().map(|part| {
        format!("{} {:.0} MiB, {:.1} s", part.role, part.process.peak_mebibytes(), part.process.cpu_seconds())
    });
    eprintln!("Peak memory and CPU since the start: {}", Vec::from_iter(parts).join("; "));
}
