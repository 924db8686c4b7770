//! The node controllers' flags.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, ensure};
use clap::Args;
use cloudgate_controllers::node::{Options, Safeguards};

use super::duration;

#[derive(Args)]
pub struct Nodes {
    /// How often Nodes' addresses are read again
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    node_status_update_frequency: Duration,
    /// How often the machines of Nodes that are not ready are looked at
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration)]
    node_monitor_period: Duration,
    /// The least time between the two looks that must find a machine gone
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration)]
    node_deletion_confirm_after: Duration,
    /// Hold deletions when more Nodes than this look gone, and more than the share below
    #[arg(long, value_name = "COUNT", default_value_t = 3)]
    node_deletion_hold_count: usize,
    /// That share of all Nodes, from 0 to 1 [default: a third]
    #[arg(long, value_name = "SHARE")]
    node_deletion_hold_share: Option<f64>,
    /// How long deletions are held
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    node_deletion_hold: Duration,
    /// Labels to give each new Node, unless it has a label of that key
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',')]
    node_labels: Vec<String>,
}

/// The syntax of a label's value, and of its key after the prefix.
fn is_label_word(word: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    word.len() <= 63 && word.chars().all(is_allowed) && word.trim_matches(['-', '_', '.']) == word
}

fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
    let is_dns_label = |part: &str| {
        !part.is_empty()
            && is_label_word(part)
            && !part.contains(|it: char| it == '_' || it.is_ascii_uppercase())
    };
    prefix.len() <= 253 && prefix.split('.').all(is_dns_label) && !name.is_empty() && is_label_word(name)
}

/// One that Kubernetes refuses would keep every new Node from being initialised.
fn labels(given: &[String]) -> anyhow::Result<BTreeMap<String, String>> {
    let mut labels = BTreeMap::new();
    for item in given.iter().filter(|item| !item.is_empty()) {
        let label = item.split_once('=').filter(|(key, value)| is_label_key(key) && is_label_word(value));
        let (key, value) =
            label.with_context(|| format!("--node-labels: {item:?} is not a valid KEY=VALUE"))?;
        let domain = format!(".{key}");
        if domain.contains(".kubernetes.io/") || domain.contains(".k8s.io/") {
            tracing::warn!(
                "--node-labels: {key} is left out, as in stock, since its prefix is Kubernetes' own"
            );
        } else {
            labels.insert(key.into(), value.into());
        }
    }
    Ok(labels)
}

impl Nodes {
    pub fn options(&self, initialise: bool, lifecycle: bool) -> anyhow::Result<Options> {
        let share = self.node_deletion_hold_share.unwrap_or(1.0 / 3.0);
        ensure!((0.0..=1.0).contains(&share), "--node-deletion-hold-share: must be from 0 to 1");
        ensure!(!self.node_monitor_period.is_zero(), "--node-monitor-period: must not be zero");
        ensure!(
            !self.node_status_update_frequency.is_zero(),
            "--node-status-update-frequency: must not be zero"
        );
        ensure!(
            !self.node_deletion_confirm_after.is_zero(),
            "--node-deletion-confirm-after: must not be zero"
        );
        let safeguards = Safeguards {
            confirm_after: self.node_deletion_confirm_after,
            hold_above_count: self.node_deletion_hold_count,
            hold_above_share: share,
            hold_for: self.node_deletion_hold,
        };
        let address_period = self.node_status_update_frequency;
        let monitor_period = self.node_monitor_period;
        let extra_labels = labels(&self.node_labels)?;
        Ok(Options { initialise, lifecycle, address_period, monitor_period, safeguards, extra_labels })
    }
}
