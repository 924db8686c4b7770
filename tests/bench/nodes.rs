//! 1,000 nodes in 10 scale sets joining at once.

use serde_json::json;

use crate::{
    bed::{Bed, Fleet},
    provider::Provider,
};

const FLEET: Fleet = Fleet { sets: 10, set_size: 100 };
const MAX_READS: usize = 60;
const MAX_MEBIBYTES: f64 = 100.0;

pub async fn run() -> bool {
    let mut bed = Bed::start(&Provider::Standalone, &FLEET.flags(), json!({}), 0).await;
    let seconds = bed.register(&FLEET.names()).await;
    let cost = bed.cost(seconds).await;
    println!(
        "{} nodes in {} scale sets are initialised after {seconds:.1} s, with {} reads (target {MAX_READS}), peak {:.0} MiB.",
        FLEET.size(),
        FLEET.sets,
        cost.reads,
        cost.mebibytes
    );
    cost.reads <= MAX_READS && cost.writes == 0 && cost.mebibytes < MAX_MEBIBYTES
}
