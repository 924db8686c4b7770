//! The node controllers' flags.

use std::time::Duration;

use anyhow::ensure;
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
        let (address_period, monitor_period) = (self.node_status_update_frequency, self.node_monitor_period);
        Ok(Options { initialise, lifecycle, address_period, monitor_period, safeguards })
    }
}
