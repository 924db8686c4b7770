//! docs/compatibility.md, row by row: each example is tried, and must behave as its status says.

use std::{collections::BTreeSet, path::Path};

use cloudgate_azure::{Config, Environment};
use cloudgate_loadbalancer::azure;
use cloudgate_proto::loadbalancer::v1::{
    IpFamily, PlanRequest, load_balancer_service_server::LoadBalancerService,
};
use cloudgate_simulators::azure::{GROUP, LOCATION, Settings, Simulator, cloud_config, network_id};
use cloudgate_tests::{azure::Azure, process::repository};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::Printed;
use crate::{
    azure::load_balancers::{Bed, INTERNAL, URL, cluster, nodes, service},
    controller::QUICK,
};

const WORKS: &str = "works";
const NO_EFFECT: &str = "no effect";
const REFUSED: &str = "refused";

struct Row {
    name: String,
    example: String,
    status: String,
}

fn rows(kind: &str) -> Vec<Row> {
    let page = std::fs::read_to_string(repository().join("docs/compatibility.md")).unwrap();
    let row = |line: &str| {
        let mut cells = line
            .strip_prefix(&format!("| {kind} |"))?
            .split('|')
            .map(|cell| cell.trim().trim_matches('`').to_owned());
        Some(Row { name: cells.next()?, example: cells.next()?, status: cells.next()? })
    };
    let rows: Vec<Row> = page.lines().filter_map(row).collect();
    // As many as stock has at the commit that the page names.
    let least = match kind {
        "annotation" => 46,
        "key" => 88,
        _ => 76,
    };
    assert!(rows.len() >= least, "the table has lost its rows of kind {kind}");
    rows
}

#[track_caller]
fn assert_true(found: impl IntoIterator<Item = (Row, String)>) {
    let wrong = found.into_iter().filter(|(row, found)| row.status != *found);
    let wrong: String = wrong
        .map(|(row, found)| format!("\n{} {}: not {} but {found}", row.name, row.example, row.status))
        .collect();
    assert!(wrong.is_empty(), "{wrong}");
}

/// The plan for a Service that has what this annotation depends on, and the annotation if it has a value.
async fn plan_with(name: &str, value: Option<&str>) -> Result<String, String> {
    let simulator = Simulator::with_cluster(Settings::default()).unwrap();
    simulator.add_group("edge");
    simulator.put_subnet("nodes", &["10.224.0.0/16", "fd00::/64"]).unwrap();
    for (suffix, version, length) in [("", "IPv4", 28), ("-v6", "IPv6", 124)] {
        simulator.add_prefix(&format!("range{suffix}"), length).unwrap();
        let address = json!({"location": LOCATION, "sku": {"name": "Standard"},
            "properties": {"publicIPAllocationMethod": "Static", "publicIPAddressVersion": version}});
        simulator.put(&network_id(GROUP, &format!("publicIPAddresses/mine{suffix}")), address).unwrap();
    }
    let several = json!({"multipleStandardLoadBalancerConfigurations":
        [{"name": "prod", "primaryVMSet": "a"}, {"name": "second", "primaryVMSet": "b"}]});
    let bed = Bed::on(simulator, if name.ends_with("configurations") { several } else { json!({}) }).await;

    let is_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let needs = [
        (is_any(&["-pls-", "-subnet", "high-availability", "balancer-ipv"]), INTERNAL),
        (is_any(&["-pls-"]) && !is_any(&["create"]), ("azure-pls-create", "true")),
        (is_any(&["auto-approval"]), ("azure-pls-visibility", "*")),
        (is_any(&["request-path"]), ("azure-load-balancer-health-probe-protocol", "http")),
        (is_any(&["deny-all"]), ("azure-allowed-ip-ranges", "203.0.113.0/24")),
    ];
    let (name, value) =
        (name.replace("{N}", "80"), value.map(|value| value.replace(".../", &network_id(GROUP, ""))));
    let needed = needs.into_iter().filter_map(|(is_needed, annotation)| is_needed.then_some(annotation));
    let mut service = service(
        1,
        &[80, 443],
        &Vec::from_iter(needed.chain(value.as_deref().map(|value| (name.as_str(), value)))),
    );
    if name.ends_with("ipv6") {
        service.ip_families = vec![IpFamily::Ipv4.into(), IpFamily::Ipv6.into()];
    }
    let request = PlanRequest {
        cluster: cluster(),
        service: Some(service),
        nodes: Some(nodes(0..1)),
        ..Default::default()
    };
    let plan = bed
        .api
        .plan(tonic::Request::new(request))
        .await
        .map_err(|status| status.message().to_owned())?
        .into_inner();
    assert!(plan.warnings.iter().all(|warning| warning.reason != "UnknownAnnotation"), "{name}");
    Ok(format!("{:?}", plan.changes))
}

#[tokio::test(start_paused = true)]
async fn every_annotation_has_its_status() {
    let mut found = Vec::new();
    for row in rows("annotation") {
        let without = plan_with(&row.name, None).await.unwrap();
        let status = match plan_with(&row.name, Some(&row.example)).await {
            Ok(with) => if with == without { NO_EFFECT } else { WORKS }.into(),
            Err(error) if error.contains(&row.name) => REFUSED.into(),
            Err(error) => error,
        };
        found.push((row, status));
    }
    assert_true(found);
}

/// What a key depends on, or is outranked by.
fn setting_for(key: &str) -> Value {
    match key {
        "aadClientSecret" | "aadClientCertPath" | "aadMSIDataPlaneIdentityPath" => {
            json!({"aadClientSecret": null})
        }
        "aadClientCertPassword" => json!({"aadClientSecret": null, "aadClientCertPath": "client.pfx"}),
        "aadFederatedTokenFile" => {
            json!({"useFederatedWorkloadIdentityExtension": true, "aadFederatedTokenFile": "other"})
        }
        "useFederatedWorkloadIdentityExtension" => json!({"aadFederatedTokenFile": "token"}),
        "userAssignedIdentityID" => json!({"useManagedIdentityExtension": true}),
        "auxiliaryTokenProvider" => {
            json!({"useManagedIdentityExtension": true, "networkResourceTenantID": "other",
            key: {"subscriptionID": "a", "resourceGroup": "b", "vaultName": "c", "secretName": "d"}})
        }
        "enableVmssFlexNodes" => json!({"disableAvailabilitySetNodes": true}),
        "extendedLocationName" => json!({"extendedLocationType": "EdgeZone"}),
        "extendedLocationType" => json!({"extendedLocationName": "losangeles"}),
        _ if key.starts_with("clusterServiceShared") => {
            json!({"clusterServiceLoadBalancerHealthProbeMode": "shared"})
        }
        _ => json!({}),
    }
}

#[test]
fn every_config_key_has_its_status() {
    let status = |row: &Row| {
        let read = |value: Option<Value>| {
            let mut text = cloud_config(URL);
            let fields = text.as_object_mut().unwrap();
            fields.extend(setting_for(&row.name).as_object().unwrap().clone());
            fields.extend(value.map(|value| (row.name.clone(), value)));
            Config::parse(Path::new("azure.json"), &text.to_string(), &Environment::default())
        };
        let settings = |config: &Config| {
            // Debug hides secrets.
            let password = match &config.access.credential {
                Some(cloudgate_azure::config::Credential::Certificate { password, .. }) => {
                    secrecy::ExposeSecret::expose_secret(password)
                }
                _ => "",
            };
            format!("{:?} {password}", (&config.access, &config.network, &config.machines, &config.balancing))
        };
        let usable = read(Some(serde_json::from_str(&row.example).unwrap()))
            .and_then(|config| azure::Settings::new(&config).map(|_| config));
        match usable {
            Err(error) if error.to_string().contains(&row.name) => REFUSED.into(),
            Err(error) => error.to_string(),
            Ok(config) if config.unsupported.contains(&row.name.as_str()) => REFUSED.into(),
            Ok(config) => match (
                config.without_effect.contains(&row.name),
                settings(&config) == settings(&read(None).unwrap()),
            ) {
                (true, true) => NO_EFFECT.into(),
                (false, false) => WORKS.into(),
                _ => format!("ignored in silence, or wrongly said to be: {:?}", config.warnings),
            },
        }
    };
    assert_true(rows("key").into_iter().map(|row| {
        let found: String = status(&row);
        (row, found)
    }));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_flag_has_its_status() {
    let azure = Azure::start(QUICK).await;
    // It gets as far as the missing kubeconfig, and says on the way how it has read the flags.
    let start = async |flag: Option<String>| {
        let mut command =
            azure.cloudgate("standalone --kubeconfig missing.yaml --cluster-cidr 10.244.0.0/16");
        let printed = Printed::by(
            {
                command.args(flag).env("RUST_LOG", "cloudgate::=debug");
                command
            },
            "",
        )
        .await;
        let untimed = printed
            .errors
            .lines()
            .map(|line| line.trim_start_matches(|letter| "0123456789-:.TZ".contains(letter)));
        untimed.chain(printed.out.lines()).collect::<Vec<_>>().join("\n")
    };
    let plain = start(None).await;
    assert_eq!(start(None).await, plain);
    let tried = stream::iter(rows("flag")).map(async |row| {
        let said = start(Some(if row.example.is_empty() {
            row.name.clone()
        } else {
            format!("{}={}", row.name, row.example)
        }))
        .await;
        let status = if said.contains(&format!("have no effect: {}\n", row.name)) {
            NO_EFFECT
        } else if said.contains(&format!("cloudgate: {}: ", row.name))
            || said.contains(&format!("for '{} <", row.name))
        {
            REFUSED
        } else if said != plain && !said.starts_with("error: ") {
            WORKS
        } else {
            &said
        };
        (row, status.to_owned())
    });
    assert_true(tried.buffered(4).collect::<Vec<_>>().await);
}

pub fn documented_flags() -> BTreeSet<String> {
    rows("flag").into_iter().map(|row| row.name).collect()
}
