//! Stock falls back to the public cloud when a setting matches nothing, so it never gets a route out.

use std::process::Command;

const INSIDE: &str = "DIFFERENTIAL_IS_ISOLATED";

pub fn has_only_loopback() -> bool {
    let devices = std::fs::read_to_string("/proc/self/net/dev").unwrap();
    devices.lines().filter_map(|line| line.split_once(':')).all(|(name, _)| name.trim() == "lo")
}

/// Whether this is the run inside the namespace. Outside, it runs the current test again in a new one.
pub fn is_inside() -> bool {
    if std::env::var_os(INSIDE).is_some() {
        assert!(has_only_loopback(), "the network namespace has a device other than loopback");
        return true;
    }
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]);
    unshare.arg(std::env::current_exe().unwrap()).args(["--ignored", "--nocapture", "--exact"]);
    let status = unshare.arg(std::thread::current().name().unwrap()).env(INSIDE, "true").status();
    assert!(status.expect("unshare must be on PATH").success(), "the run in the network namespace failed");
    false
}
