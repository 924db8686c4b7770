//! What must hold of reading cloud.conf, whatever it says.

use cloudgate_http::ini::Sections;

use super::Config;

/// libFuzzer learns it from comparisons. Input that holds it is skipped, since a message may quote a key or a name.
const SECRET: &str = "no-message-may-hold-this";

/// Says whether the text was taken.
pub fn cloud_conf(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input).replace(['\r', '\u{feff}'], "");
    if text.contains(SECRET) {
        return false;
    }
    // It would read whatever file the input names.
    let global = Sections::parse(&text).map(|mut sections| sections.take("Global"));
    if global.is_ok_and(|mut global| global.flag("use-clouds", false) == Ok(true)) {
        return false;
    }
    let clean = read(&text);
    assert_eq!(clean, read(&format!("\u{feff}{}", text.replace('\n', "\r\n"))));
    let _ = read(&format!("{text}\n\n[Global]\npassword = {SECRET}"));
    clean.is_ok()
}

/// What a config says, as text to compare.
fn read(text: &str) -> Result<String, String> {
    let read = Config::build("f".as_ref(), text, &Default::default()).map(|config| {
        let Config { access, tls, region, balancing, networking, metadata, warnings, .. } = config;
        format!("{access:?} {tls:?} {region:?} {balancing:?} {networking:?} {metadata:?} {warnings:?}")
    });
    assert!(!format!("{read:?}").contains(SECRET));
    if let Err(problem) = &read {
        assert!(problem.starts_with("line ") || problem.starts_with('['), "no place is named: {problem}");
    }
    read
}

#[test]
fn cloud_conf_holds_on_seeded_inputs() {
    cloudgate_fuzz::replay("cloud-conf", 1000, cloud_conf);
}
