//! The simulator refuses what Azure refuses.

mod extended;
mod inspection;

use std::time::Duration;

use cloudgate_simulators::azure::*;
use serde_json::{Value, json};

use crate::azure::load_balancers::{URL, add_address};

/// A client with no retries, polling or throttling of its own.
pub struct Plain {
    pub simulator: Simulator,
    token: String,
}

impl Plain {
    pub async fn new(simulator: Simulator) -> Self {
        let fields = [
            ("grant_type", "client_credentials"),
            ("client_id", CLIENT_ID),
            ("client_secret", CLIENT_SECRET),
            ("scope", &format!("{AUDIENCE}.default")),
        ];
        let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let login =
            http::Request::post(format!("{URL}/{TENANT}/oauth2/v2.0/token")).body(form.into()).unwrap();
        let reply: Value = serde_json::from_slice(simulator.handle(login).await.unwrap().body()).unwrap();
        Self { simulator, token: reply["access_token"].as_str().unwrap().into() }
    }

    pub async fn send(
        &self,
        method: &str,
        url: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> http::Response<Value> {
        let request = http::Request::builder()
            .method(method)
            .uri(url)
            .header("authorization", format!("Bearer {}", self.token));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response = self.simulator.handle(request.body(body.into()).unwrap()).await.unwrap();
        response.map(|body| serde_json::from_slice(&body).unwrap_or_default())
    }

    async fn call(&self, method: &str, path: &str, body: &Value) -> http::Response<Value> {
        self.send(
            method,
            &format!("{URL}{}?api-version=2025-05-01", network_id(GROUP, path)),
            &[],
            body.to_string(),
        )
        .await
    }
}

fn part(list: &str, name: &str) -> Value {
    json!({"id": network_id(GROUP, &format!("loadBalancers/lb/{list}/{name}"))})
}

fn balancer() -> Value {
    let rule = |name, port| {
        let (frontend, pool, probe) =
            (part("frontendIPConfigurations", "f"), part("backendAddressPools", "pool"), part("probes", "p"));
        json!({"name": name, "properties": {"frontendIPConfiguration": frontend, "backendAddressPool": pool,
            "probe": probe, "protocol": "Tcp", "frontendPort": port}})
    };
    json!({"location": LOCATION, "sku": {"name": "Standard"}, "properties": {
        "frontendIPConfigurations": [{"name": "f", "properties": {"publicIPAddress": {"id": network_id(GROUP,
            "publicIPAddresses/ip")}}}],
        "backendAddressPools": [{"name": "pool"}],
        "probes": [{"name": "p", "properties": {"protocol": "Tcp", "port": 80}}],
        "loadBalancingRules": [rule("a", 80), rule("b", 81)],
    }})
}

fn security_group() -> Value {
    let rule = |name, priority| {
        json!({"name": name, "properties": {
            "priority": priority, "access": "Allow", "direction": "Inbound", "protocol": "Tcp",
                "sourcePortRange": "*",
            "destinationPortRange": "80", "sourceAddressPrefixes": ["10.0.0.0/8"], "destinationAddressPrefix": "*",
        }})
    };
    json!({"location": LOCATION, "properties": {"securityRules": [rule("a", 100), rule("b", 101)]}})
}

fn with_addresses(settings: Settings) -> Simulator {
    let simulator = Simulator::with_cluster(settings).unwrap();
    add_address(&simulator, GROUP, "ip", "203.0.113.1", "Standard", json!({}));
    add_address(&simulator, GROUP, "basic", "203.0.113.2", "Basic", json!({}));
    simulator
}

#[test]
fn one_wrong_field_in_a_good_write_is_refused() {
    let address = json!({"location": LOCATION, "sku": {"name": "Standard"},
        "properties": {"publicIPAllocationMethod": "Static"}});
    let subnet = json!({"id": network_id(GROUP, "virtualNetworks/cluster-vnet/subnets/frontends")});
    let private = json!({"location": LOCATION, "properties": {"frontendIPConfigurations": [
        {"name": "f", "properties": {"subnet": subnet, "privateIPAllocationMethod": "Static",
            "privateIPAddress": "10.225.0.4"}},
    ]}});
    let public = |name: &str| json!({"id": network_id(GROUP, &format!("publicIPAddresses/{name}"))});
    let many: Value = (0..4001u32).map(|index| std::net::Ipv4Addr::from(index).to_string()).collect();
    let (lb, ip, nsg) = (
        ("loadBalancers/lb", balancer()),
        ("publicIPAddresses/ip", address),
        ("networkSecurityGroups/nsg", security_group()),
    );
    let internal = ("loadBalancers/lb", private);
    const FRONTEND: &str = "/properties/frontendIPConfigurations/0/properties";
    const RULE: &str = "/properties/loadBalancingRules/1/properties";
    const PROBE: &str = "/properties/probes/0/properties";
    const SECURITY: &str = "/properties/securityRules/1/properties";
    let cases = [
        (&lb, "", "location", Value::Null, "LocationRequired"),
        (&lb, "", "location", json!("westus"), "InvalidResourceReference"),
        (&lb, "/properties", "probes", json!(7), "InvalidRequestFormat"),
        (&lb, "/properties/probes/0", "name", json!("p".repeat(81)), "InvalidResourceName"),
        (&lb, FRONTEND, "publicIPAddress", public("basic"), "PublicIPAndLBSkuDoNotMatch"),
        (&lb, FRONTEND, "publicIPAddress", public("missing"), "InvalidResourceReference"),
        (&lb, FRONTEND, "publicIPAddress", json!({"id": "ip"}), "LinkedInvalidPropertyId"),
        (&lb, RULE, "probe", part("probes", "missing"), "InvalidResourceReference"),
        (&lb, RULE, "frontendPort", json!(80), "RulesUseSameFrontendPortAndProtocol"),
        (&lb, RULE, "backendPort", json!(80), "RulesUseSameBackendPortProtocolAndPool"),
        (&lb, RULE, "frontendPort", json!(65535), "InvalidRequestFormat"),
        (&lb, RULE, "idleTimeoutInMinutes", json!(3), "InvalidRequestFormat"),
        (&lb, PROBE, "intervalInSeconds", json!(4), "InvalidRequestFormat"),
        (&lb, PROBE, "requestPath", json!("/"), "ProbeRequestPathMustBeNull"),
        (&lb, PROBE, "protocol", json!("Http"), "ProbeRequestPathIsRequired"),
        (&internal, FRONTEND, "privateIPAddress", json!("10.224.0.4"), "PrivateIPAddressNotInSubnet"),
        (&internal, FRONTEND, "privateIPAddress", json!("10.225.0.3"), "PrivateIPAddressInReservedRange"),
        (
            &ip,
            "/properties",
            "publicIPAllocationMethod",
            json!("Dynamic"),
            "StandardSkuPublicIPAddressesMustBeStatic",
        ),
        (&ip, "/sku", "name", json!("Basic"), "SkuCannotBeChangedOnUpdate"),
        (&ip, "", "zones", json!(["1"]), "ResourceAvailabilityZonesCannotBeModified"),
        (&ip, "/properties", "dnsSettings", json!({"domainNameLabel": "No_Good"}), "InvalidDomainNameLabel"),
        (&nsg, SECURITY, "priority", json!(100), "SecurityRuleConflict"),
        (&nsg, SECURITY, "priority", json!(4097), "InvalidRequestFormat"),
        (
            &nsg,
            SECURITY,
            "sourceAddressPrefix",
            json!("*"),
            "SecurityRuleParameterContainsBothSingularAndPlural",
        ),
        (
            &nsg,
            SECURITY,
            "sourceAddressPrefixes",
            json!(["10.0.0.0/8", "10.1.0.1"]),
            "OverlappingSubnetsNotPermittedInSecurityRule",
        ),
        (&nsg, SECURITY, "sourceAddressPrefixes", json!(["Internet"]), "SecurityRuleInvalidAddressPrefix"),
        (
            &nsg,
            SECURITY,
            "sourceAddressPrefixes",
            many,
            "SecurityRuleAddressesOrPortsPerSecurityGroupLimitReached",
        ),
    ];
    for ((path, good), pointer, field, value, code) in cases {
        let (simulator, id, mut bad) =
            (with_addresses(Settings::default()), network_id(GROUP, path), good.clone());
        bad.pointer_mut(pointer).unwrap()[field] = value;
        assert_eq!(simulator.put(&id, bad).unwrap_err().code, code, "{pointer} {field}");
        simulator.put(&id, good.clone()).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_takes_its_time_and_an_address_stays_attached_until_its_end() {
    let arm = Plain::new(with_addresses(Settings::default())).await;
    let first = arm.call("PUT", "loadBalancers/lb", &balancer()).await;
    assert_eq!(
        arm.call("PUT", "loadBalancers/lb", &balancer()).await.body()["error"]["details"][0]["code"],
        "RetryableErrorDueToAnotherOperation"
    );
    tokio::time::sleep(Duration::from_secs(1)).await;
    let done = arm.call("GET", "loadBalancers/LB", &Value::Null).await;
    assert_eq!(
        [&first, &done].map(|reply| reply.body()["properties"]["provisioningState"].clone()),
        ["Updating", "Succeeded"]
    );
    assert_ne!(first.body()["etag"], done.body()["etag"]);

    assert_eq!(arm.call("DELETE", "loadBalancers/lb", &Value::Null).await.status(), 202);
    assert_eq!(
        arm.call("DELETE", "publicIPAddresses/ip", &Value::Null).await.body()["error"]["code"],
        "PublicIPAddressCannotBeDeleted"
    );
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(arm.call("DELETE", "publicIPAddresses/ip", &Value::Null).await.status(), 202);
    assert_eq!(arm.call("DELETE", "loadBalancers/lb", &Value::Null).await.status(), 204);
}

#[tokio::test(start_paused = true)]
async fn a_newer_write_can_cancel_an_older_and_members_change_only_through_their_pool() {
    let arm =
        Plain::new(with_addresses(Settings { overlap: Overlap::CancelOlder, ..Settings::default() })).await;
    let members = [json!({"name": "n", "properties": {"ipAddress": "10.224.0.9"}})];
    let pool = json!({"name": "pool", "properties": {"virtualNetwork": {"id": network_id(GROUP,
        "virtualNetworks/cluster-vnet")}, "loadBalancerBackendAddresses": members}});
    let mut whole = balancer();
    whole["properties"]["backendAddressPools"][0] = pool.clone();
    let older = arm.call("PUT", "loadBalancers/lb", &whole).await;
    assert_eq!(
        older.body()["properties"]["backendAddressPools"][0]["properties"]["loadBalancerBackendAddresses"],
        json!([])
    );
    let newer = arm.call("PUT", "loadBalancers/lb/backendAddressPools/pool", &pool).await;
    let shown = &newer.body()["properties"]["loadBalancerBackendAddresses"];
    assert_eq!((&shown[0]["properties"]["ipAddress"], &shown[1]), (&json!("10.224.0.9"), &Value::Null));
    let poll =
        arm.send("GET", older.headers()["azure-asyncoperation"].to_str().unwrap(), &[], String::new()).await;
    assert_eq!((poll.status().as_u16(), &poll.body()["status"]), (200, &json!("Canceled")));
}

#[tokio::test(start_paused = true)]
async fn reads_are_throttled_after_250_and_refill_at_25_a_second() {
    let arm = Plain::new(with_addresses(Settings::default())).await;
    for allowed in [250, 25] {
        for left in (0..allowed).rev() {
            let reply = arm.call("GET", "publicIPAddresses", &Value::Null).await;
            assert_eq!(reply.headers()["x-ms-ratelimit-remaining-subscription-reads"], left.to_string());
        }
        let refused = arm.call("GET", "publicIPAddresses", &Value::Null).await;
        assert!(refused.status() == 429 && refused.headers()["retry-after"] == "1");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
