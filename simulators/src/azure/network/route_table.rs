use crate::azure::{Cloud, reply::Checked};
use serde_json::Value;
pub fn check(_: &Cloud, _: &mut Value) -> Checked {
    Ok(())
}
