//! Running beside another provider: previews on a timer, told in logs and metrics alone.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use cloudgate_runtime::{backoff, client::Channel, lock};
use kube::Client;
use opentelemetry::{KeyValue, metrics::Meter};
use tracing::Instrument;

use crate::{
    Options,
    changes::in_one_line,
    identity,
    preview::{Area, Preview, Survey},
    rounds::Rounds,
};

/// Empty while it is not known what differs, so that no gauge says "nothing" for "cannot tell".
type Latest = Arc<Mutex<Option<Preview>>>;

/// Runs until it is dropped.
pub async fn run(client: Client, gateway: Channel, options: Options) {
    tracing::info!("read-only: taking no Lease and writing nothing");
    let meter = opentelemetry::global::meter("cloudgate");
    let latest = Latest::default();
    export(&meter, &latest);
    let runs = Rounds::new("cloudgate.plan.runs", "Read-only comparisons");
    let mut told = None;
    let mut failures = 0u32;
    loop {
        let comparing = async {
            let survey = Survey::take(Some(&client), &gateway, &options).await;
            let survey = survey
                .inspect_err(|error| tracing::warn!(%error, "cannot compare the cluster with the cloud"));
            Some(survey.ok()?.preview(&gateway, &options).await)
        };
        let preview = comparing.instrument(tracing::info_span!("compare")).await;
        if let Some(preview) = &preview {
            tell(preview, &mut told);
        }
        let is_whole = preview.as_ref().is_some_and(|preview| preview.failed.is_empty());
        *lock(&latest) = preview;
        runs.count(is_whole);
        failures = if is_whole { 0 } else { failures.saturating_add(1) };
        let period = options.drift_interval;
        tokio::time::sleep(if is_whole { period } else { backoff::after(failures).min(period) }).await;
    }
}

/// Logs each finding once, for as long as it lasts.
fn tell(preview: &Preview, told: &mut Option<BTreeSet<(String, String)>>) {
    let mut findings = BTreeSet::new();
    for entry in &preview.entries {
        let changes = entry.changes.iter().map(|change| format!("would {}", in_one_line(change)));
        let warnings = entry.warnings.iter().map(|warning| format!("would warn: {}", warning.message));
        let error = entry.error.iter().map(|error| format!("would fail: {}", error.message));
        let about = format!("{} {}", entry.area.name(), entry.name).trim_end().to_owned();
        findings.extend(changes.chain(warnings).chain(error).map(|finding| (about.clone(), finding)));
    }
    let holds =
        preview.mismatches.iter().map(|one| format!("would hold writes: {}; {}", one.found, one.correction));
    findings.extend(holds.map(|finding| ("cluster".to_owned(), finding)));
    let orphans = preview.orphans.iter().map(|orphan| format!("{}: {}", orphan.resource, orphan.reason));
    findings.extend(orphans.map(|finding| ("orphans".to_owned(), finding)));
    findings.extend(preview.warnings.iter().map(|warning| ("cluster".to_owned(), warning.message.clone())));
    if told.as_ref() == Some(&findings) {
        return;
    }
    for (about, finding) in findings.difference(&told.take().unwrap_or_default()) {
        tracing::warn!(about, "{finding}");
    }
    let changes = preview.count(|_| true);
    let errors = preview.errors();
    let orphans = preview.orphans.len();
    tracing::info!(changes, errors, orphans, "compared the cluster with the cloud");
    *told = Some(findings);
}

/// The gauges are read from the latest preview, so that a series goes when its difference does.
fn export(meter: &Meter, latest: &Latest) {
    let previewed = latest.clone();
    identity::export(move || lock(&previewed).as_ref().map(|preview| preview.mismatches.clone()));
    type Series = Vec<(Option<KeyValue>, usize)>;
    let gauge = |name: &'static str, description: &'static str, read: fn(&Preview) -> Series| {
        let latest = latest.clone();
        let gauge = meter.u64_observable_gauge(name).with_description(description);
        let gauge = gauge.with_callback(move |observer| {
            for (label, value) in lock(&latest).iter().flat_map(read) {
                observer.observe(value as u64, label.as_slice());
            }
        });
        gauge.build();
    };
    fn by_area(count: impl Fn(Area) -> Option<usize>) -> Series {
        let series = |area: Area| Some((Some(KeyValue::new("area", area.name())), count(area)?));
        Area::ALL.into_iter().filter_map(series).collect()
    }
    gauge("cloudgate.plan.changes", "Changes that would be made", |preview| {
        by_area(|area| {
            preview.knows(area).then(|| preview.within(area).map(|entry| entry.changes.len()).sum())
        })
    });
    gauge("cloudgate.plan.errors", "What would be refused, or could not be planned", |preview| {
        by_area(|area| Some(preview.within(area).filter(|entry| entry.error.is_some()).count()))
    });
    gauge("cloudgate.plan.service_changes", "Changes that would be made for each Service", |preview| {
        let differing = preview.within(Area::Services).filter(|entry| !entry.changes.is_empty());
        differing
            .map(|entry| (Some(KeyValue::new("name", entry.name.clone())), entry.changes.len()))
            .collect()
    });
    gauge("cloudgate.plan.risky_changes", "Changes that can cut traffic or change an address", |preview| {
        vec![
            (Some(KeyValue::new("risk", "can_cut_traffic")), preview.count(|change| change.can_cut_traffic)),
            (Some(KeyValue::new("risk", "changes_address")), preview.count(|change| change.changes_address)),
        ]
    });
    gauge("cloudgate.plan.orphans", "Cloud resources that no Service accounts for", |preview| {
        Vec::from_iter(preview.knows(Area::Services).then_some((None, preview.orphans.len())))
    });
}
