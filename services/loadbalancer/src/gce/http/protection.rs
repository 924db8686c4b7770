//! A URL map must not move from a backend service that somebody has protected to one that is open.

use std::collections::BTreeSet;

use cloudgate_gce::Link;
use cloudgate_runtime::Failure;
use serde_json::Value;

use super::handover::routes;
use crate::gce::plan::CloudView;

const PROTECTIONS: [(&str, &str); 4] = [
    ("Identity-Aware Proxy", "/iap/enabled"),
    ("a security policy", "/securityPolicy"),
    ("an edge security policy", "/edgeSecurityPolicy"),
    ("a key for signed URLs", "/cdnPolicy/signedUrlKeyNames/0"),
];

fn services(map: &Value) -> BTreeSet<&str> {
    routes(map).into_values().collect()
}

pub fn check(cloud: CloudView<'_>, link: &Link, wanted: &Value) -> Result<(), Failure> {
    let before = cloud.world.get(link).map(services).unwrap_or_default();
    let after = services(wanted);
    for (protection, pointer) in PROTECTIONS {
        let has_it = |service: &&&str| {
            let setting =
                cloud.settings.location.link(service).and_then(|it| cloud.world.get(&it)?.pointer(pointer));
            setting.is_some_and(|it| *it != false && *it != "")
        };
        let old = before.difference(&after).find(has_it);
        let new = after.difference(&before).find(|it| !has_it(it));
        if let Some((old, new)) = old.zip(new) {
            let message = format!(
                "{old} has {protection}, and {new}, which would take its place, has not; set it on the new one, or \
                 take it off the old one"
            );
            return Err(Failure::precondition("ProtectionWouldBeLost", message));
        }
    }
    Ok(())
}
