//! What must hold of reading gce.conf, credentials and links, whatever they say.

use crate::{Config, Link, login::Grant};

/// libFuzzer learns it from comparisons. Input that holds it is skipped, since a message may quote a key or a name.
const SECRET: &str = "no-message-may-hold-this";

/// Each says whether the input was taken.
pub fn config(input: &[u8]) -> bool {
    let read = |text: &str| {
        let read = Config::parse("f".as_ref(), text)
            .map(|config| format!("{config:?}"))
            .map_err(|it| it.to_string());
        assert!(!format!("{read:?}").contains(SECRET));
        read
    };
    let text = String::from_utf8_lossy(input).replace(['\r', '\u{feff}'], "");
    if text.contains(SECRET) {
        return false;
    }
    let clean = read(&text);
    assert_eq!(clean, read(&format!("\u{feff}{}", text.replace('\n', "\r\n"))));
    let _ = read(&format!("{text}\n\n[global]\ntoken-body = {SECRET}"));
    assert!(
        clean
            .as_ref()
            .err()
            .is_none_or(|problem| problem.starts_with("f: line ") || problem.starts_with("f: ["))
    );
    clean.is_ok()
}

pub fn credentials(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input).replace("SECRET", SECRET);
    Grant::parse(&text).inspect_err(|problem| assert!(!problem.contains(SECRET))).is_ok()
}

pub fn links(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let Some(link) = Link::parse(&text, "p").or_else(|| Link::of_provider_id(&text)) else { return false };
    assert!(link.is_valid() && link.collection().at(link.name()) == link);
    let url = url::Url::parse(&format!("https://api.invalid/{link}"));
    assert!(url.is_ok_and(|url| url.path() == format!("/{link}")), "{link} changes its meaning in a URL");
    true
}

#[test]
fn parsers_hold_on_seeded_inputs() {
    cloudgate_fuzz::replay("gce-conf", 1000, config);
    cloudgate_fuzz::replay("gce-credentials", 1000, credentials);
    cloudgate_fuzz::replay("gce-links", 1000, links);
}
