//! What must hold of reading vsphere.conf and a vCenter's replies, whatever they say.

use crate::{
    Config, cloud_init, collector, link,
    vm::Vm,
    xml::{self, Element, Markup},
};

/// libFuzzer learns it from comparisons. Input that holds it is skipped, since a message may quote a key or a name.
const SECRET: &str = "no-message-may-hold-this";

/// Says whether the text was taken.
pub fn config(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input).replace(['\r', '\u{feff}'], "");
    if text.contains(SECRET) {
        return false;
    }
    let read = |text: &str| {
        let variables = [("VSPHERE_SECRETS_DIRECTORY", "/nonexistent"), ("VSPHERE_PASSWORD", SECRET)];
        let config = Config::parse("f".as_ref(), text, &variables.into_iter().collect());
        let shown = config.map(|config| format!("{config:?}")).map_err(|error| error.to_string());
        assert!(!format!("{shown:?}").contains(SECRET));
        shown.ok()
    };
    let clean = read(&text);
    assert_eq!(clean, read(&format!("\u{feff}{}", text.replace('\n', "\r\n"))));
    clean.is_some()
}

/// Says whether the input was taken as a page of VMs.
pub fn soap(input: &[u8]) -> bool {
    use base64::Engine;
    let text = String::from_utf8_lossy(input);
    if xml::can_carry(&text) {
        let read = Element::parse(Markup::text("password", &text).to_string().as_bytes());
        assert_eq!(read.map(|element| (element.text, element.children.len())), Ok((text.into_owned(), 0)));
    }
    let _ = cloud_init::static_addresses(&base64::prelude::BASE64_STANDARD.encode(input), "base64");
    let page = |bytes: &[u8]| {
        link::answer("RetrievePropertiesEx", &http::Response::new(bytes.to_vec().into()))
            .and_then(collector::page)
    };
    let Ok((objects, _)) = page(input) else { return false };
    for vm in objects.iter().map(Vm::of) {
        assert!(!vm.summary.reference.id.is_empty());
    }
    // A reply that is cut short must never pass for a shorter list.
    assert!(page(&input[..input.len() / 2]).ok().is_none_or(|(fewer, _)| fewer.len() == objects.len()));
    true
}

#[test]
fn config_holds_on_seeded_inputs() {
    cloudgate_fuzz::replay("vsphere-conf", 1000, config);
}

#[test]
fn soap_holds_on_seeded_inputs() {
    cloudgate_fuzz::replay("soap", 1000, soap);
}
