//! What must hold of the reader of manifests, whatever the input.

use serde_json::{Value, json};

use super::manifests::Manifests;

/// libFuzzer learns it from comparisons. Input that holds it is skipped, since a message may quote a key or a name.
const SECRET: &str = "no-message-may-hold-this";

/// The text of a file. Says whether it gave a Service.
pub fn manifests(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    if text.contains(SECRET) {
        return false;
    }
    let _ = read(&format!("apiVersion: v1\nkind: Secret\nstringData: {{password: {SECRET}}}\n---\n{text}"));
    let Some(services) = read(&text) else { return false };
    for service in &services {
        assert!(service["kind"] == "Service" && service["metadata"]["name"].is_string(), "{service}");
    }
    // JSON is YAML too, but for a comment it is not read as such.
    let list = json!({"apiVersion": "v1", "kind": "List", "items": services}).to_string();
    if list.matches(['{', '[']).count() < 64 {
        assert_eq!(read(&list).map(|again| again.len()), Some(services.len()), "{list}");
        let is_plain = list.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && list.len() < 1000;
        assert!(!is_plain || read(&format!("# YAML\n{list}")) == read(&list), "{list}");
    }
    !services.is_empty()
}

fn read(text: &str) -> Option<Vec<Value>> {
    let mut manifests = Manifests::default();
    if let Err(error) = manifests.add_text(text, "f", &mut Default::default()) {
        let error = format!("{error:#}");
        let says_where =
            error.starts_with("document ") || error.contains("line ") || error.contains("limit of");
        assert!(says_where && !error.contains(SECRET), "{error}");
        return None;
    }
    Some(manifests.services.into_iter().map(|manifest| manifest.object).collect())
}

#[test]
fn manifests_hold_on_seeded_inputs() {
    cloudgate_fuzz::replay("manifests", 500, manifests);
}
