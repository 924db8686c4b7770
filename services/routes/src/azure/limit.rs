//! How many routes the table may have. It differs between subscriptions, so it is learnt from refusals.

use cloudgate_azure::{ArmError, ErrorClass};
use cloudgate_runtime::Failure;
use tonic::Code;

pub struct Limit {
    /// No more routes than this fit.
    pub most: usize,
    /// Whether ARM gave the number. If not, fewer may fit.
    pub is_stated: bool,
    cause: ArmError,
}

impl Limit {
    /// What a refusal to grow the table from `before` to `after` routes says about its limit.
    pub fn shown_by(error: &ArmError, before: usize, after: usize) -> Option<Self> {
        // The code is not documented.
        let speaks_of_limit =
            ["limit", "maximum", "toomany"].iter().any(|word| error.code.to_lowercase().contains(word));
        let is_limit =
            error.class == ErrorClass::Quota || error.class == ErrorClass::Rejected && speaks_of_limit;
        if !is_limit || after <= before {
            return None;
        }
        let words = error
            .message
            .split_whitespace()
            .map(|word| word.trim_matches(|letter: char| letter.is_ascii_punctuation()));
        let numbers = words.filter_map(|word| word.replace(',', "").parse().ok());
        let stated = numbers.filter(|number| (before..after).contains(number)).max();
        Some(Self { most: stated.unwrap_or(after - 1), is_stated: stated.is_some(), cause: error.clone() })
    }

    pub fn failure(&self) -> Failure {
        let message = format!("the route table is at its limit of {} routes: {}", self.most, self.cause);
        Failure::new(Code::ResourceExhausted, "RouteTableFull", message)
            .from_cloud(&self.cause.code, &self.cause.request_id)
    }
}
