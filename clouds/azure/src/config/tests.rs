use proptest::{prelude::*, test_runner::RngSeed};
use secrecy::ExposeSecret;

use super::*;

const JSON: &str = r#"{
  "cloud": "AZUREPUBLICCLOUD",
  "tenantID": "tenant",
  "aadClientId": "client",
  "aadClientSecret": "hunter2#//",
  "subscriptionId": "sub",
  "resourceGroup": "rg",
  "location": "eastus",
  "cloudProviderRatelimit": true,
  "loadBalancerSku": "Standard",
  "routeTabelName": "routes"
}"#;

const YAML: &str = "cloud: AZUREPUBLICCLOUD\ntenantID: tenant\naadClientId: client\naadClientSecret: hunter2#//\n\
    subscriptionId: sub\nresourceGroup: rg\nlocation: eastus\ncloudProviderRatelimit: true\n\
    loadBalancerSku: Standard\nrouteTabelName: routes\n";

fn load(bytes: impl AsRef<[u8]>) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("azure.json");
    std::fs::write(&file, bytes).unwrap();
    Config::load(&file, &Environment::default()).map_err(|error| error.to_string())
}

fn with(line: &str) -> Result<Config, String> {
    load(format!("{YAML}{line}\n"))
}

#[test]
fn f20_keys_and_names_match_in_any_case_and_a_misspelt_key_is_named() {
    for text in [JSON, YAML] {
        let config = load(text).unwrap();
        assert_eq!(config.access.tenant_id.as_deref(), Some("tenant"));
        assert_eq!(config.warnings, ["routeTabelName: unknown key, ignored"]);
        assert_eq!(config.without_effect, ["cloudProviderRateLimit"]);
        assert!(config.unsupported.is_empty());
        let endpoints = crate::Endpoints::built_in(config.access.cloud.as_deref().unwrap()).unwrap();
        assert_eq!(endpoints.resource_manager.as_str(), "https://management.azure.com/");
    }
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let utf16: Vec<u8> = format!("\u{feff}{JSON}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        format!("\u{feff}{JSON}").into_bytes(),
        format!("\u{feff}---\n# notes\n{YAML}").replace('\n', "\r\n").into_bytes(),
        format!("// notes\n{}", JSON.replace("\"rg\",", "\"rg\", /* ours */").replace("\n}", ",\n}"))
            .into_bytes(),
        JSON.replace("{\n", "{\n  # notes\n").into_bytes(),
        JSON.replace("  ", "\t").replace("resourceGroup", "RESOURCEGROUP").into_bytes(),
        utf16,
    ];
    let clean = load(JSON).unwrap();
    for (index, variant) in variants.iter().enumerate() {
        let config = load(variant).unwrap_or_else(|error| panic!("variant {index}: {error}"));
        assert_eq!(config.network, clean.network, "variant {index}");
        assert_eq!(config.access.client_secret.unwrap().expose_secret(), "hunter2#//", "variant {index}");
    }
}

#[test]
fn a_broken_file_names_the_file_and_the_key_and_never_the_secret() {
    let cases = [
        (load(JSON.replace("hunter2#//\"", "hunter2")), "near aadClientSecret"),
        (load(YAML.replace("hunter2#//", "[hunter2")), "not a valid YAML mapping at line"),
        (load(YAML.replace("hunter2#//", "0123")), "aadClientSecret: must be text"),
        (load(YAML.replace("resourceGroup: rg\n", "")), "resourceGroup: must be set"),
        (with("disableOutboundSNAT: 3"), "disableOutboundSNAT: must be true or false"),
        (with("RESOURCEGROUP: other"), "RESOURCEGROUP: set twice"),
        (load(JSON.replace("\n}", ",\"location\": \"westus\"}")), "location: set twice"),
        (with("vnetName: a/../b"), "vnetName: not a valid Azure name"),
        (with(&format!("x: {}", "[".repeat(100_000))), "limit of 32 levels"),
        (with(&format!("x:\n {}", "- ".repeat(100_000))), "limit of 32 levels"),
        (with(&"#".repeat(1 << 20)), "limit of 1 MiB"),
        (load(""), "subscriptionId: must be set"),
    ];
    for (loaded, expected) in cases {
        let error = loaded.unwrap_err();
        assert!(
            error.contains("azure.json: ") && error.contains(expected) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn a_setting_that_is_not_built_is_named_only_when_it_would_change_the_result() {
    let unsupported = |line| with(line).unwrap().unsupported;
    assert_eq!(unsupported("serviceGatewayEnabled: true"), ["serviceGatewayEnabled"]);
    let identity_file = format!("{}aadMSIDataPlaneIdentityPath: /identity", YAML.replace("hunter2#//", ""));
    assert_eq!(load(identity_file).unwrap().unsupported, ["aadMSIDataPlaneIdentityPath"]);
    assert!(unsupported("aadMSIDataPlaneIdentityPath: /identity").is_empty());
    let harmless =
        "systemTags: ''\nuseManagedIdentityExtension: false\nmultipleStandardLoadBalancerConfigurations: []";
    assert!(unsupported(harmless).is_empty());
}

#[test]
fn the_environment_beats_the_file_and_the_tag_map_beats_the_list() {
    let environment = [("AZURE_CLIENT_SECRET", "newer")].into_iter().collect();
    let text = format!("{YAML}tags: a=1, B=2\ntagsMap: {{b: three}}");
    let config = Config::parse(Path::new("azure.json"), &text, &environment).unwrap();
    assert_eq!(config.network.tags.iter().collect::<Vec<_>>(), [("a", "1"), ("b", "three")]);
    assert!(!format!("{config:?}").contains("newer"));
    assert_eq!(config.access.client_secret.unwrap().expose_secret(), "newer");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_file_never_panics_or_shows_the_secret(
        json in any::<bool>(), at in 0..200usize, cut in 0..12usize, junk in "[\\[\\]{}:,\"'#&*!|>\n é-]{0,4}",
    ) {
        let mut text = String::from(if json { JSON } else { YAML });
        let at = at.min(text.len());
        text.replace_range(at..(at + cut).min(text.len()), &junk);
        if let Err(error) = Config::parse(Path::new("azure.json"), &text, &Environment::default()) {
            prop_assert!(!error.to_string().contains("hunter2"), "{}", error);
        }
    }
}

#[test]
fn a_bad_load_balancer_setting_is_named() {
    let several = |entries: &str| format!("multipleStandardLoadBalancerConfigurations: [{entries}]");
    let selecting =
        |selector: &str| several(&format!("{{name: a, primaryVMSet: a, nodeSelector: {selector}}}"));
    let cases = [
        ("loadBalancerSku: Basic".into(), "load-balancer-basic-upgrade-guidance"),
        ("clusterServiceLoadBalancerHealthProbeMode: own".into(), "must be servicenodeport or shared"),
        ("clusterServiceSharedLoadBalancerHealthProbePort: 70000".into(), "must be a port number"),
        ("preConfiguredBackendPoolLoadBalancerTypes: public".into(), "internal or external or all"),
        ("cloudgateLimits: {securityRules: 0}".into(), "securityRules must be a whole number"),
        (several("{name: a}"), "[0]: primaryVMSet: must be set"),
        (several("{name: a, primaryVMSet: a}, {name: A, primaryVMSet: b}"), "[1]: an earlier entry"),
        (selecting("{matchLabel: {a: b}}"), "nodeSelector: matchLabel: unknown key"),
        (selecting("{matchExpressions: [{key: a, operator: In}]}"), "matchExpressions: operator"),
    ];
    for (line, expected) in cases {
        let error =
            load(format!("{}{line}", YAML.replace("loadBalancerSku: Standard", ""))).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn selectors_match_as_in_kubernetes() {
    let labels = [("tier".to_owned(), "web".to_owned())].into();
    let cases = [
        ("tier", "In", r#"["web"]"#, true),
        ("tier", "NotIn", r#"["web"]"#, false),
        ("team", "In", r#"["web"]"#, false),
        ("team", "NotIn", r#"["web"]"#, true),
        ("tier", "Exists", "[]", true),
        ("tier", "DoesNotExist", "[]", false),
    ];
    for (key, operator, values, expected) in cases {
        let json = format!(
            r#"{{"MatchExpressions": [{{"key": "{key}", "operator": "{operator}", "values": {values}}}]}}"#
        );
        let selector = Selector::read(&serde_json::from_str(&json).unwrap()).unwrap();
        assert_eq!(selector.matches(&labels), expected, "{json}");
    }
}

#[test]
fn brackets_in_text_are_no_nesting() {
    let nested =
        |levels| JSON.replace("\"routes\"", &format!("{}{}", "[".repeat(levels), "]".repeat(levels)));
    assert!(load(JSON.replace("hunter2", &"[{".repeat(40))).is_ok() && load(nested(31)).is_ok());
    assert!(load(nested(32)).unwrap_err().contains("limit of 32 levels"));
}
