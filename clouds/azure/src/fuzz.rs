//! What must hold of ids and of azure.json, whatever the input. Each target says whether its input was taken.
#![allow(clippy::unwrap_used, reason = "a panic is how a fuzz target fails")]

use serde_json::{Map, Value};

pub use crate::login::certificate::fuzz::certificate;
use crate::{Config, ResourceId, cloud::extended, compute::MachineId, is_resource_name};

/// One id or name a line.
pub fn ids(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let lines = Vec::from_iter(text.lines().take(3));
    lines.iter().for_each(|line| stays_one_segment(line));
    let mut sorted = Vec::from_iter(lines.iter().map(|line| ResourceId::from(*line)));
    sorted.sort();
    assert!(sorted.first() <= sorted.last(), "ids have no total order");
    lines.iter().filter(|line| resource_id(line) | provider_id(line)).count() > 0
}

fn stays_one_segment(name: &str) {
    let disks = ResourceId::compute("s", "rg", "disks");
    let id = disks.join(name);
    let url = extended(&"https://arm.invalid".parse().unwrap(), id.segments());
    let last = url.path().strip_prefix(&format!("{disks}/")).filter(|last| !last.is_empty());
    assert!(id.is_within(&disks) && last.is_some_and(|last| !last.contains('/')), "{name:?} leads to {url}");
    assert_eq!((url.query(), url.fragment()), (None, None));
}

fn resource_id(text: &str) -> bool {
    let parse = |text: &str| ResourceId::parse(text, "Microsoft.Compute", "disks");
    assert_eq!(parse(text), parse(&text.to_ascii_uppercase()));
    let Some(id) = parse(text) else { return false };
    assert_eq!((&id, id.segments().count()), (&text.into(), 8));
    assert_eq!(parse(&id.to_string()).map(|again| again.to_string()), Some(id.to_string()));
    true
}

fn provider_id(text: &str) -> bool {
    let read = MachineId::from_provider_id;
    assert_eq!(read(text).ok(), read(&text.to_ascii_uppercase()).ok());
    match read(text) {
        Ok(Some(machine)) => {
            assert_eq!(read(&machine.provider_id()), Ok(Some(machine.clone())));
            assert_eq!(MachineId::of(&machine.resource()), Some(machine));
            return true;
        }
        // A Node of another provider is left alone, so one of Azure's must never pass for it.
        Ok(None) => assert!(!text.to_ascii_lowercase().starts_with("azure://")),
        Err(problem) => assert!(problem.contains("provider ID"), "{problem}"),
    }
    false
}

/// libFuzzer learns it from comparisons. Input that holds it is skipped, since a message may quote a key or a name.
const SECRET: &str = "no-message-may-hold-this";

/// The text of azure.json.
pub fn config(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    if text.contains(SECRET) {
        return false;
    }
    if let Ok(fields) = serde_json::from_str(&text) {
        every_form_reads_alike(fields);
    }
    read(&text).is_some()
}

/// What a config says, as text to compare.
fn read(text: &str) -> Option<String> {
    let read = Config::parse("f".as_ref(), text, &Default::default());
    assert!(!format!("{read:?}").contains(SECRET));
    match read {
        Ok(Config { access, network, machines, balancing, unsupported, .. }) => {
            let names = [&network.subscription, &network.resource_group, &network.balancer_group];
            assert!(names.into_iter().chain(&network.vnet).all(|name| is_resource_name(name)));
            Some(format!("{access:?} {network:?} {machines:?} {balancing:?} {unsupported:?}"))
        }
        Err(error) => {
            let error = error.to_string().to_ascii_lowercase();
            let key = error.split([':', '[', '.']).nth(1).unwrap_or_default().trim();
            let names_key = text.to_ascii_lowercase().contains(key) || text.contains('\\');
            let is_named = [": must be set", ": set twice", " at line ", " limit of "]
                .iter()
                .any(|it| error.contains(it));
            assert!(is_named || names_key, "{error}");
            None
        }
    }
}

fn every_form_reads_alike(mut fields: Map<String, Value>) {
    fields.insert("aadClientSecret".into(), SECRET.into());
    let json = Value::from(fields.clone()).to_string();
    let pairs = |spell: fn(&str) -> String, separator: &str| {
        let pairs = fields.iter().map(|(key, value)| format!("{}: {value:#}", Value::from(spell(key))));
        Vec::from_iter(pairs).join(separator)
    };
    let edited =
        format!("// saved by hand\r\n{{\r\n{}\r\n}}", pairs(str::to_ascii_uppercase, ", /* next */\r\n"));
    assert_eq!(read(&json), read(&edited), "{edited}");
    // YAML bounds the length of a key, and has rules of its own for other characters.
    if json.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && json.split('"').all(|text| text.len() < 500)
    {
        let yaml = format!(
            "# saved by hand\n{}",
            pairs(str::to_owned, "\r").replace('\n', "\n ").replace('\r', "\n")
        );
        assert_eq!(read(&json), read(&yaml), "{yaml}");
    }
}

#[test]
fn ids_hold_on_seeded_inputs() {
    cloudgate_fuzz::replay("ids", 2000, ids);
}

#[test]
fn config_holds_on_seeded_inputs() {
    cloudgate_fuzz::replay("config", 1000, config);
}
