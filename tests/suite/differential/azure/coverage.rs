//! The check that the sets really use every input.

use std::collections::BTreeSet;

use cloudgate_tests::azure::{items, text};

use super::{
    draft,
    scenario::{Scenario, Step},
    setup::{MULTIPLE, POOL_TYPE},
};

/// Listed apart from the generator, so that one which stops making something is caught.
const ANNOTATIONS: &str = "
    azure-additional-public-ips azure-allowed-ip-ranges azure-allowed-service-tags
    azure-deny-all-except-load-balancer-source-ranges azure-disable-load-balancer-floating-ip
    azure-disable-load-balancer-nsg-rule azure-dns-label-name azure-load-balancer-configurations
    azure-load-balancer-disable-tcp-reset azure-load-balancer-enable-high-availability-ports
    azure-load-balancer-health-probe-interval azure-load-balancer-health-probe-num-of-probe
    azure-load-balancer-health-probe-protocol azure-load-balancer-health-probe-request-path
    azure-load-balancer-internal azure-load-balancer-internal-subnet azure-load-balancer-ipv4
    azure-load-balancer-ipv6 azure-load-balancer-mode azure-load-balancer-resource-group
    azure-load-balancer-tcp-idle-timeout azure-pip-ip-tags azure-pip-name azure-pip-name-ipv6
    azure-pip-prefix-id azure-pip-prefix-id-ipv6 azure-pip-tags azure-pls-auto-approval azure-pls-create
    azure-pls-fqdns azure-pls-ip-configuration-ip-address azure-pls-ip-configuration-ip-address-count
    azure-pls-ip-configuration-subnet azure-pls-name azure-pls-proxy-protocol azure-pls-resource-group
    azure-pls-visibility load-balancer-source-ranges port_N_health-probe_interval
    port_N_health-probe_num-of-probe port_N_health-probe_port port_N_health-probe_protocol
    port_N_health-probe_request-path port_N_no_lb_rule port_N_no_probe_rule";
const FIELDS: &str = "
    spec.allocateLoadBalancerNodePorts spec.externalIPs spec.healthCheckNodePort spec.loadBalancerIP
    spec.loadBalancerSourceRanges appProtocol TCP UDP SCTP ClientIP Cluster Local NodePort
    IPv4 IPv6 IPv4+IPv6 IPv6+IPv4 deletion node-change shared-address node-local-pool";
const CONFIG: &str = "
    nodeIP nodeIPConfiguration vmss standard clusterServiceLoadBalancerHealthProbeMode
    clusterServiceSharedLoadBalancerHealthProbePath clusterServiceSharedLoadBalancerHealthProbePort
    disableOutboundSNAT enableIPTagMutationForExistingPublicIP excludeMasterFromStandardLB
    extendedLocationName loadBalancerName loadBalancerResourceGroup
    multipleStandardLoadBalancerConfigurations allowServicePlacement nodeSelector primaryVMSet
    serviceLabelSelector serviceNamespaceSelector preConfiguredBackendPoolLoadBalancerTypes
    privateLinkServiceResourceGroup securityGroupResourceGroup systemTags tags tagsMap vnetResourceGroup";

/// What the config uses, and the steps whose numbers pass `counts`.
pub fn used(scenario: &Scenario, counts: impl Fn(usize) -> bool) -> BTreeSet<String> {
    let config = &scenario.setup.config;
    let objects = items(&config[MULTIPLE]).iter().chain([config]);
    let mut used: BTreeSet<String> =
        objects.flat_map(|object| object.as_object().unwrap().keys().cloned()).collect();
    used.extend([POOL_TYPE, "vmType"].map(|key| text(&config[key]).into()));
    for (_, step) in scenario.steps.iter().enumerate().filter(|(number, _)| counts(*number)) {
        let Step::Apply { manifest, endpoints, .. } = step else {
            used.insert(if matches!(step, Step::Node(_)) { "node-change" } else { "deletion" }.into());
            continue;
        };
        let spec = &manifest["spec"];
        used.extend(draft::keys(manifest).iter().map(|key| draft::generic(key)));
        used.extend(
            ["type", "sessionAffinity", "externalTrafficPolicy"].map(|field| text(&spec[field]).into()),
        );
        used.insert(Vec::from_iter(items(&spec["ipFamilies"]).iter().map(text)).join("+"));
        for port in items(&spec["ports"]) {
            used.extend(port.as_object().unwrap().keys().cloned().chain([text(&port["protocol"]).into()]));
        }
        used.extend(manifest.to_string().contains("\"@").then(|| "shared-address".into()));
        used.extend((endpoints.is_some() && scenario.setup.has(MULTIPLE)).then(|| "node-local-pool".into()));
    }
    used
}

pub fn inputs() -> impl Iterator<Item = &'static str> {
    [ANNOTATIONS, FIELDS, CONFIG].into_iter().flat_map(str::split_whitespace)
}

#[test]
fn the_default_sets_have_five_services_with_edits_and_use_every_input() {
    let scenarios: Vec<Scenario> = (0..super::SETS).map(Scenario::new).collect();
    for scenario in &scenarios {
        let (services, edits, deletions) = scenario.size();
        assert!(services >= 5 && edits >= 1 && deletions >= 1);
    }
    let sets = Vec::from_iter(scenarios.iter().map(|scenario| used(scenario, |_| true)));
    for input in inputs() {
        assert!(sets.iter().filter(|set| set.contains(input)).count() >= 3, "{input}");
    }
}
