//! What each setting of a Service comes to in Azure.

use cloudgate_tests::azure::text;

use super::*;

/// `protocol:port path interval x count` of the probe behind each rule, in the order of the rules.
async fn probes(service: Service) -> Vec<String> {
    let bed = Bed::new().await;
    bed.ensure(&service).await.unwrap();
    let state = bed.state();
    let describe = |rule: &Value| match state
        .entries("probes")
        .iter()
        .find(|probe| probe["id"] == rule["properties"]["probe"]["id"])
    {
        Some(probe) => {
            let probe = &probe["properties"];
            let (protocol, path) = (text(&probe["protocol"]), text(&probe["requestPath"]));
            format!(
                "{protocol}:{}{path} {}x{}",
                probe["port"], probe["intervalInSeconds"], probe["probeThreshold"]
            )
        }
        None => "none".into(),
    };
    state.entries("loadBalancingRules").into_iter().map(describe).collect()
}

#[tokio::test(start_paused = true)]
async fn each_port_gets_the_probe_that_its_settings_ask_for() {
    const PROTOCOL: &str = "azure-load-balancer-health-probe-protocol";
    const PATH: &str = "azure-load-balancer-health-probe-request-path";
    const TIMING: [(&str, &str); 4] = [
        ("azure-load-balancer-health-probe-interval", "10"),
        ("azure-load-balancer-health-probe-num-of-probe", "3"),
        ("port_443_health-probe_interval", "20"),
        ("port_80_health-probe_num-of-probe", "4"),
    ];
    let web = |annotations: &[(&str, &str)]| service(1, &[80, 443], annotations);
    let local =
        |annotations| Service { local_traffic_only: true, health_check_node_port: 32100, ..web(annotations) };
    let first = |mut service: Service, change: fn(&mut Port)| {
        change(&mut service.ports[0]);
        service
    };
    let cases = [
        (web(&[]), ["Tcp:30010 5x2", "Tcp:30011 5x2"]),
        (web(&[(PATH, "/up")]), ["Tcp:30010 5x2", "Tcp:30011 5x2"]),
        (web(&[(PROTOCOL, "HTTP")]), ["Http:30010/ 5x2", "Http:30011/ 5x2"]),
        (web(&[(PROTOCOL, "gopher")]), ["Tcp:30010 5x2", "Tcp:30011 5x2"]),
        (web(&TIMING), ["Tcp:30010 10x4", "Tcp:30011 20x3"]),
        (
            web(&[
                (PROTOCOL, "http"),
                (PATH, "/up"),
                ("port_443_health-probe_protocol", "https"),
                ("port_443_health-probe_request-path", "/tls"),
            ]),
            ["Http:30010/up 5x2", "Https:30011/tls 5x2"],
        ),
        (
            first(web(&[(PROTOCOL, "http")]), |port| port.app_protocol = "https".into()),
            ["Https:30010/ 5x2", "Http:30011/ 5x2"],
        ),
        (
            first(web(&[("port_80_health-probe_protocol", "tcp")]), |port| port.app_protocol = "http".into()),
            ["Tcp:30010 5x2", "Tcp:30011 5x2"],
        ),
        (
            web(&[("port_80_health-probe_port", "P443"), ("port_443_health-probe_port", "80")]),
            ["Tcp:30011 5x2", "Tcp:30010 5x2"],
        ),
        (
            web(&[("port_80_health-probe_port", "10256"), ("port_443_no_probe_rule", "True")]),
            ["Tcp:10256 5x2", "none"],
        ),
        (first(web(&[]), |port| port.node_port = 0), ["Http:10256/healthz 5x2", "Tcp:30011 5x2"]),
        (first(web(&[]), |port| port.set_protocol(Protocol::Udp)), ["none", "Tcp:30011 5x2"]),
        (
            first(local(&[("port_32100_health-probe_interval", "7")]), |port| {
                port.set_protocol(Protocol::Udp)
            }),
            ["Http:32100/healthz 7x2"; 2],
        ),
        (local(&[("port_80_health-probe_port", "9000")]), ["Tcp:9000 5x2", "Http:32100/healthz 5x2"]),
    ];
    for (service, expected) in cases {
        assert_eq!(probes(service.clone()).await, expected, "{:?}", service.annotations);
    }
}

#[tokio::test(start_paused = true)]
async fn sources_come_to_these_security_rules() {
    const RANGES: &str = "azure-allowed-ip-ranges";
    type Case<'a> = (Annotations<'a>, &'a [&'a str], bool, &'a [&'a str]);
    let cases: [Case<'_>; 10] = [
        (&[], &["Internet"], false, &[]),
        (&[INTERNAL], &[], false, &[]),
        (&[DENY], &["Internet"], false, &["AnnotationWithoutEffect"]),
        (&[(RANGES, "0.0.0.0/0")], &["0.0.0.0/0"], false, &[]),
        (
            &[(RANGES, "10.0.0.0/24, 10.0.0.8/29"), ("load-balancer-source-ranges", "10.0.1.0/24"), DENY],
            &["10.0.0.0/23"],
            true,
            &[],
        ),
        (
            &[("azure-allowed-service-tags", "AzureCloud, Storage"), (RANGES, "10.0.0.0/8")],
            &["AzureCloud", "Storage", "10.0.0.0/8"],
            false,
            &[],
        ),
        (&[(RANGES, "2001:db8::/32")], &[], false, &[]),
        (&[(RANGES, "10.0.0.1/24")], &[], true, &["InvalidAllowedIPRanges"]),
        (&[(RANGES, "nonsense,10.1.0.0/16")], &["10.1.0.0/16"], true, &["InvalidAllowedIPRanges"]),
        (&[("azure-favourite-colour", "blue")], &["Internet"], false, &["UnknownAnnotation"]),
    ];
    for (annotations, sources, denies, warnings) in cases {
        let bed = Bed::new().await;
        let outcome = bed.send(Bed::request(&service(1, &[80], annotations), &[])).await.unwrap();
        let address = &outcome.ingress[0].ip;
        let allowed = sources.iter().map(|source| format!("Allow Tcp {source}>{address}:80"));
        let expected: BTreeSet<_> = allowed.chain(denies.then(|| format!("Deny * *>{address}:*"))).collect();
        assert_eq!(bed.state().security(), expected, "{annotations:?}");
        assert_eq!(
            outcome.warnings.iter().map(|warning| warning.reason.as_str()).collect::<Vec<_>>(),
            warnings
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_without_a_rule_is_still_opened_and_sctp_is_balanced_as_all() {
    let bed = Bed::new().await;
    let mut internal = service(
        1,
        &[80, 90],
        &[INTERNAL, ("port_80_no_lb_rule", "true"), ("azure-allowed-ip-ranges", "10.0.0.0/8")],
    );
    internal.ports[1].set_protocol(Protocol::Sctp);
    assert_eq!(bed.ensure(&internal).await.unwrap(), "10.224.0.4");
    assert_eq!(bed.state().served(), set(["All 10.224.0.4:90"]));
    assert_eq!(
        bed.state().security(),
        set(["Allow Tcp 10.0.0.0/8>10.224.0.4:80", "Allow * 10.0.0.0/8>10.224.0.4:90"])
    );
    assert_eq!(bed.state().entries("loadBalancingRules")[0]["name"], format!("{}-SCTP-90", prefix(1)));
}

#[tokio::test(start_paused = true)]
async fn the_config_moves_and_renames_resources() {
    let simulator = Simulator::with_cluster(Settings::default()).unwrap();
    simulator.add_group("Balancers");
    let changes = json!({"loadBalancerName": "edge", "loadBalancerResourceGroup": "balancers",
        "disableOutboundSNAT": true, "tags": "a=1"});
    let bed = Bed::on(simulator, changes).await;
    bed.ensure(&service(1, &[80], &[("azure-pip-tags", "A=2,b=3")])).await.unwrap();
    let balancer = bed.simulator.get(&network_id("Balancers", "loadBalancers/edge")).unwrap();
    assert_eq!(balancer["properties"]["backendAddressPools"][0]["name"], "prod");
    assert_eq!(balancer["properties"]["loadBalancingRules"][0]["properties"]["disableOutboundSnat"], true);
    let tags = json!({"k8s-azure-service": "shop/s1", "k8s-azure-cluster-name": "prod", "a": "2", "b": "3"});
    assert_eq!(bed.get(&format!("publicIPAddresses/prod-{}", prefix(1)))["tags"], tags);
    assert_eq!(
        [&balancer["tags"], &bed.get("networkSecurityGroups/cluster-nsg")["tags"]],
        [&json!({"a": "1"}); 2]
    );
}

#[tokio::test(start_paused = true)]
async fn a_plan_names_each_change_and_writes_nothing() {
    let bed = Bed::new().await;
    let lines = async |service: &Service, delete| {
        let changes = bed.plan(Bed::request(service, &[]), delete).await.unwrap();
        let line = |change: &Change| {
            let resource =
                change.resource.rsplit("Microsoft.Network/").next().unwrap().replace(&prefix(1), "P");
            let details = if change.action().as_str_name() == "ACTION_UPDATE" {
                change.details.join(", ")
            } else {
                String::new()
            };
            format!("{:?} {resource} {details}", change.action()).trim().to_owned()
        };
        changes.iter().map(line).collect::<Vec<_>>()
    };
    let all = [
        "publicIPAddresses/prod-P",
        "loadBalancers/prod",
        "loadBalancers/prod/frontendIPConfigurations/P",
        "loadBalancers/prod/loadBalancingRules/P-TCP-80",
        "loadBalancers/prod/probes/P-TCP-80",
        "loadBalancers/prod/backendAddressPools/prod",
        "networkSecurityGroups/cluster-nsg/securityRules/k8s-azure-lb_allow_IPv4_d39272f7f57ed937951650d93992ad77",
    ];
    let web = service(1, &[80], &[]);
    assert_eq!(lines(&web, false).await, all.map(|resource| format!("Create {resource}")));
    assert!(bed.writes().is_empty());

    bed.ensure(&web).await.unwrap();
    bed.writes();
    let edited = service(1, &[80], &[("azure-load-balancer-tcp-idle-timeout", "30")]);
    assert_eq!(
        lines(&edited, false).await,
        ["Update loadBalancers/prod/loadBalancingRules/P-TCP-80 idleTimeoutInMinutes: 4 -> 30"]
    );
    assert_eq!(lines(&web, true).await, all.map(|resource| format!("Delete {resource}")));
    assert!(bed.writes().is_empty());
}
