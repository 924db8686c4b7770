//! Bounds on YAML, in which a few aliases can stand for more than any memory holds.

use serde_saphyr::{Error, ExternalMessageSource, Options, budget::BudgetBreach, granit_parser::ErrorKind};

use crate::limits::Excess;

const MAX_DOCUMENTS: usize = 100_000;
const MAX_ALIASES: usize = 50_000;
/// The parser keeps what an anchor holds, at several times the size of the values.
const MAX_ANCHORED: usize = 250_000;

/// For a cloud's config file.
pub const CONFIG: Limits = Limits { levels: 32, nodes: 250_000, text_bytes: 2 << 20 };

/// Each counts what an alias stands for every time that it is used.
#[derive(Clone, Copy)]
pub struct Limits {
    pub levels: usize,
    /// Keys, values, lists and mappings.
    pub nodes: usize,
    pub text_bytes: usize,
}

impl Limits {
    /// No error quotes the text, which may hold a secret. The parser's other bounds are set so that ours come first.
    pub fn options(self) -> Options {
        serde_saphyr::options! {
            with_snippet: false,
            budget: serde_saphyr::budget! {
                max_depth: self.levels,
                max_nodes: self.nodes,
                max_total_scalar_bytes: self.text_bytes,
                max_documents: MAX_DOCUMENTS,
                max_aliases: MAX_ALIASES,
                max_anchors: MAX_ALIASES,
                max_merge_keys: MAX_ALIASES,
                max_events: usize::MAX,
                max_recorded_anchor_events: MAX_ANCHORED,
                max_recorded_anchor_bytes: self.text_bytes,
                enforce_alias_anchor_ratio: false,
            },
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 2 * self.nodes },
        }
    }

    /// The limit that the text is past, if that is the error.
    pub fn excess(self, error: &Error) -> Option<Excess> {
        let nodes = Excess::Count(self.nodes, "keys and values, with aliases written out");
        match error.without_snippet() {
            Error::AliasError { error, .. } => self.excess(error),
            Error::AliasReplayLimitExceeded { .. } => Some(nodes),
            Error::ExternalMessage { source, .. } => match &**source {
                ExternalMessageSource::Parser(error)
                    if *error.kind() == ErrorKind::RecursionLimitExceeded =>
                {
                    Some(Excess::Levels(self.levels))
                }
                _ => None,
            },
            Error::Budget { breach, .. } => Some(match breach {
                BudgetBreach::Depth { .. } => Excess::Levels(self.levels),
                BudgetBreach::Documents { .. } => Excess::Count(MAX_DOCUMENTS, "documents"),
                BudgetBreach::Aliases { .. }
                | BudgetBreach::Anchors { .. }
                | BudgetBreach::MergeKeys { .. } => {
                    Excess::Count(MAX_ALIASES, "anchors, aliases or merge keys")
                }
                BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
                    Excess::Count(self.text_bytes >> 20, "MiB of text, with aliases written out")
                }
                BudgetBreach::RecordedAnchorEvents { .. } => {
                    Excess::Count(MAX_ANCHORED, "keys and values in anchors, with aliases written out")
                }
                BudgetBreach::Nodes { .. } => nodes,
                _ => return None,
            }),
            _ => None,
        }
    }
}
