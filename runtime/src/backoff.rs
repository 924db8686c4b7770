//! How long to wait after repeated failures.

use std::time::Duration;

const FIRST: Duration = Duration::from_secs(5);
const LONGEST: Duration = Duration::from_secs(300);

/// The wait after `failures` failures in a row: 5 s, doubling to 300 s.
pub fn after(failures: u32) -> Duration {
    FIRST.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(LONGEST)
}

#[cfg(test)]
mod tests {
    #[test]
    fn doubles_from_five_seconds_to_five_minutes() {
        let waits = [1, 2, 3, 6, 7, u32::MAX].map(|failures| super::after(failures).as_secs());
        assert_eq!(waits, [5, 10, 20, 160, 300, 300]);
    }
}
