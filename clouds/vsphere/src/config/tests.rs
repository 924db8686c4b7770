use std::fs;

use secrecy::ExposeSecret;

use super::*;

const YAML: &str = r##"
# Two sites.
global:
  user: admin@vsphere.local
  password: 'p<&"#1'
  port: 8443
  thumbprint: 4C:3D:58:00:01:02:03:04:05:06:07:08:09:0A:0B:0C:0D:0E:0F:10
  soapRoundtripCount: 5
vcenter:
  east:
    server: vc.example.com
    datacenters:
      - a
      - eu/b
  west:
    server: fd00::1
    port: 443
    password: 0123
    ipFamily: [ipv6, IPv4]
labels:
  zone: k8s-zone
  region: k8s-region
nodes:
  internalNetworkSubnetCidr: 10.0.0.0/24, fd00::/64
  externalVmNetworkName: VM Network
"##;
const INI: &str = r##"; Two sites.
[Global]
user = admin@vsphere.local
password = "p<&\"#1"
port = "8443"
thumbprint = 4c3d58000102030405060708090a0b0c0d0e0f10
soap-roundtrip-count = 5
[VirtualCenter "east"]
server = vc.example.com
datacenters = "a, eu/b"
[VirtualCenter "west"]
server = fd00::1
port = 443
password = 0123
ip-family = ipv6,ipv4
[Labels]
zone = k8s-zone
region = k8s-region
[Nodes]
internal-network-subnet-cidr = 10.0.0.0/24,fd00::/64
external-vm-network-name = VM Network
"##;
const PLAIN: &str = "global: {server: vc, user: u, password: hunter2}\n";

fn parse(text: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
    let nowhere = [("VSPHERE_SECRETS_DIRECTORY", "/nonexistent")];
    Config::build("f".as_ref(), text, &nowhere.iter().chain(variables).copied().collect())
}

fn servers(config: &Config) -> Vec<String> {
    let line = |Server { origin, credentials, datacenters, families, .. }: &Server| {
        format!(
            "{origin} {} {} {datacenters:?} {families:?}",
            credentials.user,
            credentials.password.expose_secret()
        )
    };
    config.servers.iter().map(line).collect()
}

#[test]
fn both_forms_say_the_same_however_they_are_saved() {
    for text in [YAML, INI] {
        for text in [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            let config = parse(&text, &[]).unwrap();
            assert_eq!(
                servers(&config),
                [
                    r##"https://vc.example.com:8443/ admin@vsphere.local p<&"#1 ["a", "eu/b"] [Ipv4]"##,
                    "https://[fd00::1]/ admin@vsphere.local 0123 [] [Ipv6, Ipv4]"
                ]
            );
            assert!(
                config.servers[1].tls.thumbprint.as_ref().unwrap().to_string().starts_with("4C:3D:58:00:01")
            );
            assert_eq!(
                config.categories,
                Some(Categories { zone: "k8s-zone".into(), region: "k8s-region".into() })
            );
            assert_eq!(format!("{:?}", config.internal.subnets), "[10.0.0.0/24, fd00::/64]");
            assert_eq!(config.external.network.as_deref(), Some("VM Network"));
            assert_eq!(
                (config.warnings, config.without_effect.len(), config.keeps_nodes),
                (vec![], 1, false)
            );
        }
    }
}

#[test]
fn variables_override_the_global_section_and_can_name_vcenters() {
    let variables = [
        ("VSPHERE_VCENTER", "other"),
        ("VSPHERE_VCENTER_PORT", "9443"),
        ("VSPHERE_PASSWORD", " a=b \n"),
        ("VSPHERE_DATACENTER", "x,y"),
        ("VSPHERE_INSECURE", "1"),
        ("VSPHERE_VCENTER_2", "second"),
        ("VCENTER_2_USERNAME", "v"),
        ("VSPHERE_LABEL_ZONE", "z"),
        ("VSPHERE_LABEL_REGION", "r"),
        ("VSPHERE_NODES_INTERNAL_VM_NETWORK_NAME", "n"),
        ("SKIP_NODE_DELETION", ""),
    ];
    let config = parse(PLAIN, &variables).unwrap();
    let rest = r#" a=b  ["x", "y"] [Ipv4]"#;
    assert_eq!(
        servers(&config),
        [format!("https://other:9443/ u {rest}"), format!("https://second:9443/ v {rest}")]
    );
    assert!(config.keeps_nodes && config.categories.is_some() && config.servers[1].tls.insecure);
    assert_eq!(config.internal.network.as_deref(), Some("n"));
    let alone = parse("", &[("VSPHERE_VCENTER", "vc"), ("VSPHERE_USER", "u"), ("VSPHERE_PASSWORD", "p")]);
    assert_eq!(servers(&alone.unwrap()), ["https://vc/ u p [] [Ipv4]"]);
}

#[test]
fn a_mounted_secret_wins_in_either_form_and_under_its_name() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("west")).unwrap();
    let write = |name, text| fs::write(folder.path().join(name), text).unwrap();
    let read = |text: &str| parse(text, &[("VSPHERE_SECRETS_DIRECTORY", folder.path().to_str().unwrap())]);
    write("vc.username", "DOMAIN\\k8s\n");
    assert!(read(PLAIN).unwrap_err().ends_with("vc.password: is missing or empty"));
    write("vc.password", "one\r\n");
    write("west/server_0", "fd00::1");
    write("west/username_0", "w");
    write("west/password_0", "two");
    for section in ["{server: 'fd00::1', secretName: west}", "{server: 'fd00::1'}"] {
        assert_eq!(
            servers(&read(&format!("{PLAIN}vcenter: {{west: {section}}}")).unwrap()),
            ["https://vc/ DOMAIN\\k8s one [] [Ipv4]", "https://[fd00::1]/ w two [] [Ipv4]"]
        );
    }
    write("shared.vc-session-manager-url", "https://manager.invalid");
    assert!(read("global: {server: shared}").unwrap_err().contains("does not support a session manager"));
}

#[test]
fn what_cannot_work_is_refused_by_name_and_no_value_is_quoted() {
    let ini = "[Global]\nserver=vc\nuser=u\npassword=hunter2\n";
    for (text, named) in [
        (format!("{PLAIN}nsxt: {{host: n, password: hunter2}}"), "nsxt: cloudgate does not support NSX-T"),
        (format!("{PLAIN}loadBalancer: {{size: SMALL}}"), "loadBalancer: cloudgate does not support NSX-T"),
        (format!("{PLAIN}loadBalancerClass: {{a: {{}}}}"), "loadBalancerClass: cloudgate does not"),
        (format!("{PLAIN}route: {{routerPath: /t1}}"), "route: cloudgate does not"),
        (format!("{ini}[NSXT]\nhost=n"), "[nsxt]: cloudgate does not support NSX-T"),
        (
            format!("{ini}[LoadBalancerClass \"a\"]\nip-pool-name=p"),
            "[loadBalancerClass]: cloudgate does not",
        ),
        (format!("{ini}thumbprint=hunter2"), "[Global] thumbprint: must be a SHA-1"),
        (format!("{ini}port=hunter2"), "[Global] port: must be a number"),
        (format!("{ini}ip-family=ipv5"), "[Global] ip-family: must list"),
        (format!("{ini}user=-----BEGIN CERTIFICATE"), "with a certificate"),
        (format!("{ini}user=\"a\\b\""), "control character"),
        (
            format!("{PLAIN}vcenter: {{a: {{server: 'https://u:hunter2@vc'}}}}"),
            "vCenter a: server: must be a host",
        ),
        (
            format!("{PLAIN}vcenter: {{a: {{insecureFlag: maybe}}}}"),
            "vcenter.a.insecureFlag: must be true or",
        ),
        (format!("{PLAIN}nodes: {{internalNetworkSubnetCidr: 10.0.0.1}}"), "Cidr: item 1 is not a CIDR"),
        ("global: {server: vc, secretName: s}".into(), "global.secretName: services do not read Secrets"),
        ("global: {server: vc, user: u}".into(), "user and password: must be set"),
        ("global:\n  password: [hunter2]".into(), "line 2: not valid YAML"),
        ("global:\n  password: *hunter2".into(), "line 2: not valid YAML"),
        (format!("{PLAIN}a: {}{}", "[".repeat(100), "]".repeat(100)), "limit of 32 levels"),
        ("# empty".into(), "no vCenter is named"),
    ] {
        let error = parse(&text, &[]).unwrap_err();
        assert!(error.contains(named) && !error.contains("hunter2"), "{text}: {error}");
    }
}

#[test]
fn nothing_is_dropped_in_silence() {
    let text = format!("{PLAIN}labels: {{zone: z, regoin: r}}\nnsxt:\nWorkspace: {{a: [b]}}\nnodes:\n");
    assert_eq!(
        parse(&text, &[]).unwrap().warnings,
        [
            "labels.regoin: unknown key, ignored",
            "Workspace: unknown section, ignored",
            "labels.zone: ignored, since zone and region are needed together"
        ]
    );
    let config =
        parse("[VirtualCenter \"vc\"]\nuser=u\npassword=a#b\ninsecure-flag\nca-file=c\ncafile=d", &[]);
    let warnings = config.unwrap().warnings.join("\n");
    for named in ["password: the value ends at a #", "cafile: unknown key", "insecureFlag is set"] {
        assert!(warnings.contains(named), "{warnings}");
    }
}

#[test]
fn a_spelling_that_stock_drops_does_not_switch_checks_off() {
    let config = parse(&format!("{PLAIN}vcenter: {{a: {{insecure-flag: true}}}}"), &[]).unwrap();
    assert!(config.servers.iter().all(|server| !server.tls.insecure));
    assert!(config.warnings.concat().contains("only insecureFlag switches checks off"));
}
