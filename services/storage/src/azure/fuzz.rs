//! What must hold of volume handles and StorageClass parameters. Each target says whether its input was taken.

use std::{collections::BTreeMap, sync::LazyLock};

use cloudgate_azure::{ResourceId, is_resource_name, storage::file_service};
use cloudgate_proto::storage::v1::CreateVolumeRequest;
use cloudgate_runtime::Failure;

use super::{
    Settings,
    disk::{self, class::Wanted},
    file::{Class, handle::Handle},
    names,
};

static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::example);
const VOLUME: &str = "pvc-1";

/// The handle of a disk or a share.
pub fn handles(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let handle = Handle::parse(&text);
    assert_eq!(Handle::parse(&handle.text("default")), handle);
    let share = handle.share_id(&SETTINGS);
    let disk = disk::id_of(&text);
    // A handle decides what is deleted, so it must lead to one volume and to nothing above or beside it.
    let is_one = |id: &ResourceId, kind: &str, segments| {
        id.head(segments - 1).is_named(kind)
            && id.segments().count() == segments
            && id.segments().all(is_resource_name)
    };
    if let Some(id) = &share {
        assert!(
            is_one(id, "shares", 12) && text.split('#').nth(2) == Some(id.name()) && disk.is_none(),
            "{id}"
        );
    }
    if let Some(id) = &disk {
        assert!(is_one(id, "disks", 8) && text.ends_with(id.name()), "{id}");
    }
    share.or(disk).is_some()
}

/// A `name=value` a line, read for a disk and for a share.
pub fn parameters(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let spelt = |spell: fn(&str) -> String| -> BTreeMap<String, String> {
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        pairs.map(|(name, value)| (spell(name), value.into())).collect()
    };
    let given = spelt(str::to_owned);
    let shouted = spelt(str::to_ascii_uppercase);
    let outcomes = [disk, share].map(|read| {
        let outcome = read(given.clone()).inspect_err(|failure| names_its_cause(failure, &given)).ok();
        if shouted.len() == given.len() {
            assert_eq!(outcome, read(shouted.clone()).ok(), "the case of a name matters");
        }
        outcome
    });
    outcomes.iter().any(Option::is_some)
}

fn names_its_cause(failure: &Failure, given: &BTreeMap<String, String>) {
    let field = failure.detail().field.to_ascii_lowercase();
    let message = failure.to_string();
    let is_given = |name| given.keys().any(|given| given.to_ascii_lowercase().starts_with(name));
    let is_named =
        field.strip_prefix("parameters.").is_some_and(|name| is_given(name) || message.contains("must be"));
    assert!(is_named && message.to_ascii_lowercase().starts_with(&field), "{message}");
}

fn disk(parameters: BTreeMap<String, String>) -> Result<String, Failure> {
    let request = CreateVolumeRequest { name: VOLUME.into(), parameters, ..Default::default() };
    let Wanted { id, body, .. } = Wanted::read(&SETTINGS, &request)?;
    assert_eq!(disk::id_of(&id.to_string()).as_ref(), Some(&id), "its handle does not lead back to the disk");
    Ok(format!("{id} {body}"))
}

fn share(parameters: BTreeMap<String, String>) -> Result<String, Failure> {
    let class = Class::read(&SETTINGS, None, VOLUME, parameters)?;
    let account = class.account.collection.join("account");
    let name = class.share_name(VOLUME)?;
    assert!(names::is_share(&name), "{name}");
    let handle = class.handle(&SETTINGS, &account, &name, VOLUME);
    // Azure makes no share in a subscription whose id is no GUID.
    if Handle::parse(&handle).subscription.len() == handle.split('#').nth(6).map_or(0, str::len) {
        let id = file_service(&account).child("shares", &name);
        assert_eq!(
            Handle::parse(&handle).share_id(&SETTINGS),
            Some(id),
            "{handle} does not lead back to the share"
        );
    }
    Ok(format!("{handle} {} {:?}", class.protocol(), class.key_secret(&account)))
}

#[test]
fn handles_hold_on_seeded_inputs() {
    cloudgate_fuzz::replay("handles", 2000, handles);
}

#[test]
fn parameters_hold_on_seeded_inputs() {
    cloudgate_fuzz::replay("parameters", 1000, parameters);
}
