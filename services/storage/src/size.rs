//! Sizes, which clouds sell in whole GiB.

use std::ops::RangeInclusive;

use cloudgate_proto::storage::v1::Capacity;
use cloudgate_runtime::Failure;
use tonic::Code;

const GIB: u64 = 1 << 30;

pub fn bytes(gibibytes: u32) -> i64 {
    i64::from(gibibytes) << 30
}

fn out_of_range(problem: String) -> Failure {
    Failure::new(Code::OutOfRange, "SizeOutOfRange", format!("capacity: {problem}")).at("capacity")
}

/// The whole GiB that a request allows.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    least: u64,
    most: u64,
}

impl From<Option<Capacity>> for Size {
    fn from(capacity: Option<Capacity>) -> Self {
        let Capacity { required_bytes, limit_bytes } = capacity.unwrap_or_default();
        Self {
            least: required_bytes.unsigned_abs().div_ceil(GIB),
            most: if limit_bytes == 0 { u64::MAX } else { limit_bytes.unsigned_abs() / GIB },
        }
    }
}

impl Size {
    pub fn allows(self, gibibytes: u32) -> bool {
        (self.least..=self.most).contains(&gibibytes.into())
    }

    /// The smallest size on offer that the request allows, or the one nearest to `default` if it asks for none.
    pub fn choose(self, default: u32, offered: RangeInclusive<u32>) -> Result<u32, Failure> {
        let wanted = if self.least == 0 { self.most.min(default.into()) } else { self.least };
        let (least, most) = offered.into_inner();
        match u32::try_from(wanted.max(least.into())) {
            Ok(size) if size <= most && self.allows(size) => Ok(size),
            Ok(size) if size <= most => Err(out_of_range(format!(
                "the smallest size that would do, {size} GiB, is over the request's limit"
            ))),
            _ => Err(out_of_range(format!("{wanted} GiB is over the largest size, {most} GiB"))),
        }
    }

    pub fn grow(self, present: u32, largest: u32) -> Result<u32, Failure> {
        if self.least < present.into() {
            return Err(out_of_range(format!("cannot shrink from {present} GiB to {} GiB", self.least)));
        }
        self.choose(present, present..=largest.max(present))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_chosen_size_is_the_smallest_within_the_request_and_the_offer(
            required_bytes in prop_oneof![1..bytes(300), 1..=i64::MAX],
            limit_bytes in prop_oneof![Just(0), 1..bytes(300)],
        ) {
            let fits = |size: &u32| bytes(*size) >= required_bytes && (limit_bytes == 0 || bytes(*size) <= limit_bytes);
            let chosen = Size::from(Some(Capacity { required_bytes, limit_bytes })).choose(1, 32..=200);
            prop_assert_eq!(chosen.map_err(|failure| failure.code()), (32..=200).find(fits).ok_or(Code::OutOfRange));
        }
    }
}
