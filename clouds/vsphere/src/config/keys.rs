//! One section's keys, from whichever form of the file or variable they came. Keys go by their INI names.
//! No message quotes a value, since any of them could be a misplaced secret.

use std::collections::BTreeMap;

pub const SERVER: &[&str] = &[
    "server",
    "port",
    "user",
    "password",
    "datacenters",
    "insecure-flag",
    "ca-file",
    "thumbprint",
    "soap-roundtrip-count",
    "secret-name",
    "secret-namespace",
    "ip-family",
];
pub const ONLY_GLOBAL: &[&str] = &["secrets-directory", "api-disable", "api-binding"];
pub const LABELS: &[&str] = &["zone", "region"];
pub const NODES: &[&str] = &[
    "internal-network-subnet-cidr",
    "external-network-subnet-cidr",
    "internal-vm-network-name",
    "external-vm-network-name",
    "exclude-internal-network-subnet-cidr",
    "exclude-external-network-subnet-cidr",
];

/// Each value, and the place that the user knows it by, such as `global.caFile` or `VSPHERE_CAFILE`.
#[derive(Clone, Default)]
pub struct Keys(BTreeMap<&'static str, (String, String)>);

impl Keys {
    /// An empty value is no value.
    pub fn set(&mut self, key: &'static str, place: String, value: &str) {
        if !value.trim().is_empty() {
            self.0.insert(key, (value.into(), place));
        }
    }

    /// These keys, and those of `fallback` that they lack.
    pub fn or(&self, fallback: &Self) -> Self {
        Self(fallback.0.clone().into_iter().chain(self.0.clone()).collect())
    }

    /// With the spaces at its ends, which a password may have.
    pub fn verbatim(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|(value, _)| value.as_str())
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.verbatim(key).map(str::trim)
    }

    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.text(key).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
    }

    pub fn flag(&self, key: &str) -> Result<bool, String> {
        match self.text(key).map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "t" | "yes" | "y" | "on" | "1") => Ok(true),
            None | Some("false" | "f" | "no" | "n" | "off" | "0") => Ok(false),
            _ => Err(self.problem(key, "must be true or false")),
        }
    }

    pub fn place(&self, key: &str) -> Option<String> {
        self.0.get(key).map(|(_, place)| place.clone())
    }

    pub fn problem(&self, key: &str, problem: &str) -> String {
        format!("{}: {problem}", self.place(key).unwrap_or_else(|| key.into()))
    }
}
