//! Azure's load balancers.

mod addresses;
mod compare;
mod coverage;
mod defects;
mod draft;
mod features;
mod run;
mod safer;
mod scenario;
mod set;
mod setup;
mod story;

use self::scenario::Scenario;
use super::{cache, provider, seeds, session};

/// More than the least, since stock's defects spoil some.
const SETS: u64 = 280;
const JOBS: usize = 6;
const LEAST_UNCHANGED: usize = 200;

#[test]
#[ignore = "needs the stock provider's binary in STOCK_AZURE_CCM"]
fn sets_end_alike_and_either_provider_takes_over() {
    let Some(stock) = provider::Provider::isolated_stock("STOCK_AZURE_CCM") else { return };
    let summary = seeds::run(SETS, JOBS, async |seed| {
        let scenario = Scenario::new(seed);
        let mut verdict = set::check(&stock.binary(), &scenario).await;
        let (services, edits, deletions) = scenario.size();
        verdict.count("Services", services);
        verdict.count("edits", edits);
        verdict.count("deletions", deletions);
        verdict
    });
    summary.assert_covers(coverage::inputs());
    if summary.is_full {
        let unchanged = summary.totals[set::UNCHANGED] + summary.totals[set::ONLY_SAFER];
        assert!(unchanged >= LEAST_UNCHANGED, "too few sets were taken over with no change");
    }
}
