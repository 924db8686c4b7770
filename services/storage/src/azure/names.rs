//! The names of disks, shares and accounts. None is random, so a repeated call arrives at the same resource.

use md5::{Digest, Md5};

pub const DISK_RULE: &str = "a disk name: up to 80 letters, digits, _, . and -, starting with a letter or digit and not ending in . or -";
pub const SHARE_RULE: &str =
    "a share name: 3 to 63 lower-case letters, digits and single hyphens between them";
pub const ACCOUNT_RULE: &str = "an account name: 3 to 24 lower-case letters and digits";

const LONGEST_DISK: usize = 80;
const LONGEST_SHARE: usize = 63;

/// `length` is at most 32.
pub fn digest(text: &str, length: usize) -> String {
    let hex = Md5::digest(text).into_iter().map(|byte| format!("{byte:02x}"));
    hex.collect::<String>().chars().take(length).collect()
}

/// Stock only cuts a long name, which makes one volume of two that differ at their ends.
fn shortened(name: &str, limit: usize) -> String {
    if name.len() <= limit {
        return name.into();
    }
    name.chars().take(limit - 12).chain(digest(name, 12).chars()).collect()
}

pub fn disk(name: &str) -> Option<String> {
    let is_valid = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && !name.ends_with(['.', '-'])
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.-".contains(letter));
    is_valid.then(|| shortened(name, LONGEST_DISK))
}

fn is_lower_alphanumeric(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| letter.is_ascii_lowercase() || letter.is_ascii_digit())
}

pub fn is_share(name: &str) -> bool {
    (3..=LONGEST_SHARE).contains(&name.len()) && name.split('-').all(is_lower_alphanumeric)
}

pub fn share_for(volume: &str) -> Option<String> {
    let name = volume.to_ascii_lowercase();
    name.split('-')
        .all(is_lower_alphanumeric)
        .then(|| shortened(&name, LONGEST_SHARE))
        .filter(|name| is_share(name))
}

pub fn is_account(name: &str) -> bool {
    (3..=24).contains(&name.len()) && is_lower_alphanumeric(name)
}

/// Whether Kubernetes could accept it as the name of a namespace or a Secret.
pub fn is_object(name: &str) -> bool {
    let is_label =
        |label: &str| label.trim_matches('-') == label && is_lower_alphanumeric(&label.replace('-', ""));
    name.len() <= 253 && name.split('.').all(is_label)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn names_fit_and_stay_apart(stem in "([a-zA-Z0-9]{2,20}-){1,6}") {
            let [one, other] = ["a", "b"].map(|end| format!("{stem}{end}"));
            prop_assert!(is_share(&share_for(&one).unwrap()) && disk(&one).unwrap().len() <= 80);
            prop_assert!(share_for(&one) != share_for(&other) && disk(&one) != disk(&other));
        }

        #[test]
        fn a_name_never_holds_a_separator(name in "[a/#?%é .-]{0,5}") {
            for made in [disk(&name), share_for(&name)].into_iter().flatten() {
                prop_assert!(!made.contains(['/', '#', '?', '%', 'é', ' ']));
            }
        }
    }
}
