//! IPv6, HA ports, prefixes, IP tags, edge zones, private link services and limits.

use super::*;

const BALANCER: &str = "loadBalancers/lb";
const POOL: &str = "loadBalancers/lb/backendAddressPools/pool";
const LINK: &str = "privateLinkServices/link";
const NODES: &str = "virtualNetworks/cluster-vnet/subnets/nodes";
const FRONTEND: &str = "/properties/frontendIPConfigurations/0";
const RULE: &str = "/properties/loadBalancingRules/0/properties";

fn cloud(settings: Settings) -> Simulator {
    let settings = Settings { write_time: Duration::ZERO, ..settings };
    let simulator = Simulator::with_dual_stack_cluster(settings).unwrap();
    simulator.add_dual_stack_fleet(2, 1, 1);
    simulator
}

fn reference(path: &str) -> Value {
    json!({"id": network_id(GROUP, path)})
}

/// The code that a write is refused with, or `ok`.
fn put(simulator: &Simulator, path: &str, body: Value) -> String {
    simulator.put(&network_id(GROUP, path), body).map_or_else(|refusal| refusal.code, |()| "ok".into())
}

fn get(simulator: &Simulator, path: &str) -> Value {
    simulator.get(&network_id(GROUP, path)).unwrap()
}

/// `body` with these fields set in the object at `pointer`.
fn with(mut body: Value, pointer: &str, fields: Value) -> Value {
    let object = body.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
    object.extend(fields.as_object().unwrap().clone());
    body
}

fn address(properties: Value) -> Value {
    let plain = json!({"location": LOCATION, "sku": {"name": "Standard"},
        "properties": {"publicIPAllocationMethod": "Static"}});
    with(plain, "/properties", properties)
}

fn internal(version: &str) -> Value {
    let properties = json!({"subnet": reference(NODES), "privateIPAddressVersion": version});
    with(balancer(), FRONTEND, json!({"properties": properties}))
}

fn pool(addresses: &[&str]) -> Value {
    let member =
        |(index, address)| json!({"name": format!("n{index}"), "properties": {"ipAddress": address}});
    json!({"properties": {"virtualNetwork": reference("virtualNetworks/cluster-vnet"),
        "loadBalancerBackendAddresses": Value::from_iter(addresses.iter().enumerate().map(member))}})
}

fn join(simulator: &Simulator, configuration: usize) -> String {
    let (path, pointer) =
        ("networkInterfaces/node-0-nic", format!("/properties/ipConfigurations/{configuration}/properties"));
    let pools = json!({"loadBalancerBackendAddressPools": [reference(POOL)]});
    put(simulator, path, with(get(simulator, path), &pointer, pools))
}

fn link() -> Value {
    json!({"location": LOCATION, "properties": {
        "loadBalancerFrontendIpConfigurations": [part("frontendIPConfigurations", "f")],
        "ipConfigurations": [{"name": "nat", "properties": {"subnet": reference(NODES)}}],
    }})
}

fn set_link_policies(simulator: &Simulator, state: &str) -> String {
    let subnet = get(simulator, "virtualNetworks/cluster-vnet")["properties"]["subnets"][0].clone();
    put(simulator, NODES, with(subnet, "/properties", json!({"privateLinkServiceNetworkPolicies": state})))
}

#[test]
fn addresses_come_from_the_range_of_their_version() {
    let simulator = cloud(Settings::default());
    for (name, version, expected) in [("four", "IPv4", "198.18.0.10"), ("six", "IPv6", "2001:db8:0:1::b")] {
        let path = format!("publicIPAddresses/{name}");
        let body =
            address(json!({"publicIPAddressVersion": version, "dnsSettings": {"domainNameLabel": "both"}}));
        assert_eq!(put(&simulator, &path, body), "ok");
        assert_eq!(get(&simulator, &path)["properties"]["ipAddress"], expected);
    }
    assert_eq!(put(&simulator, BALANCER, internal("IPv6")), "ok");
    assert_eq!(
        get(&simulator, BALANCER).pointer(FRONTEND).unwrap()["properties"]["privateIPAddress"],
        "fd00:0:0:1::4"
    );
    let single_stack = Simulator::with_cluster(Settings::default()).unwrap();
    assert_eq!(put(&single_stack, BALANCER, internal("IPv6")), "SubnetHasNoAddressPrefixOfIpVersion");
    assert_eq!(
        simulator.put_subnet("odd", &["fd00:0:0:9::/80"]).unwrap_err().code,
        "InvalidIPv6SubnetPrefixLength"
    );
}

#[test]
fn pools_and_security_rules_keep_to_one_version_and_kind() {
    let simulator = cloud(Settings::default());
    assert_eq!(put(&simulator, BALANCER, internal("IPv6")), "ok");
    assert_eq!(put(&simulator, POOL, pool(&["10.224.16.0"])), "LoadBalancerMixesIpVersionsInBackendPool");
    assert_eq!(join(&simulator, 0), "LoadBalancerMixesIpVersionsInBackendPool");
    assert_eq!(join(&simulator, 1), "ok");
    assert_eq!(
        put(&simulator, POOL, pool(&["fd00:0:0:1::16:1"])),
        "BackendAddressPoolMixesAddressesAndInterfaces"
    );
    let mixed = with(
        security_group(),
        "/properties/securityRules/0/properties",
        json!({"destinationAddressPrefix": "fd00::1"}),
    );
    assert_eq!(
        put(&simulator, "networkSecurityGroups/nsg", mixed),
        "ResourceCannotContainAddressPrefixesFromDifferentAddressFamilies"
    );
}

#[test]
fn an_interface_stays_in_its_pool_until_the_pool_goes() {
    let simulator = cloud(Settings::default());
    assert_eq!(
        [
            put(&simulator, BALANCER, internal("IPv4")),
            join(&simulator, 0),
            put(&simulator, BALANCER, internal("IPv4"))
        ],
        ["ok"; 3]
    );
    assert!(get(&simulator, BALANCER).to_string().contains("node-0-nic/ipConfigurations/ip0"));
    let bare =
        with(internal("IPv4"), "/properties", json!({"backendAddressPools": [], "loadBalancingRules": []}));
    assert_eq!(put(&simulator, BALANCER, bare), "ok");
    assert!(!get(&simulator, "networkInterfaces/node-0-nic").to_string().contains(POOL));
}

#[test]
fn ha_ports_need_an_internal_frontend_and_the_protocol_all() {
    let simulator = cloud(Settings::default());
    put(&simulator, "publicIPAddresses/ip", address(json!({})));
    let all_ports =
        |body| with(body, RULE, json!({"protocol": "All", "frontendPort": 0, "enableFloatingIP": true}));
    let (good, other) = (all_ports(internal("IPv4")), "/properties/loadBalancingRules/1/properties");
    for (body, code) in [
        (all_ports(balancer()), "HAPortsRuleRequiresInternalStandardLoadBalancer"),
        (with(good.clone(), RULE, json!({"protocol": "Tcp"})), "InvalidHAPortsRule"),
        (good.clone(), "HAPortsRuleConflictsWithAnotherRule"),
        (
            with(good.clone(), other, json!({"protocol": "All", "frontendPort": 0})),
            "RulesUseSameFrontendPortAndProtocol",
        ),
        (with(good, other, json!({"enableFloatingIP": true})), "ok"),
    ] {
        assert_eq!(put(&simulator, BALANCER, body), code);
    }
}

#[test]
fn a_prefix_gives_its_addresses_until_it_is_empty() {
    let simulator = cloud(Settings::default());
    let prefix = json!({"id": simulator.add_prefix("edge", 31).unwrap()});
    let take = |name: &str, version| {
        let body = address(json!({"publicIPPrefix": prefix, "publicIPAddressVersion": version}));
        put(&simulator, &format!("publicIPAddresses/{name}"), body)
    };
    assert_eq!(take("a", "IPv6"), "PublicIpAndPrefixVersionDoNotMatch");
    assert_eq!(
        ["a", "b", "a", "c"].map(|name| take(name, "IPv4")),
        ["ok", "ok", "ok", "PublicIpPrefixOutOfIpAddressesForPublicIp"]
    );
    assert_eq!(get(&simulator, "publicIPAddresses/b")["properties"]["ipAddress"], "198.19.1.1");
    assert_eq!(put(&simulator, "publicIPAddresses/a", address(json!({}))), "PublicIpPrefixCannotBeChanged");
}

#[test]
fn routing_preferences_and_edge_zones_are_fixed() {
    let simulator = cloud(Settings::default());
    let tagged = |kind: &str, tag: &str| address(json!({"ipTags": [{"ipTagType": kind, "tag": tag}]}));
    let at_edge =
        |body| with(body, "", json!({"extendedLocation": {"name": "losangeles", "type": "EdgeZone"}}));
    for (path, body, code) in [
        ("publicIPAddresses/tagged", tagged("Colour", "red"), "InvalidIpTag"),
        ("publicIPAddresses/tagged", tagged("FirstPartyUsage", "/a"), "ok"),
        ("publicIPAddresses/tagged", tagged("FirstPartyUsage", "/b"), "ok"),
        ("publicIPAddresses/tagged", tagged("RoutingPreference", "Internet"), "IpTagsCannotBeModified"),
        (
            "publicIPAddresses/ip",
            at_edge(with(address(json!({})), "", json!({"zones": ["1"]}))),
            "ExtendedLocationDoesNotSupportZones",
        ),
        ("publicIPAddresses/ip", at_edge(address(json!({}))), "ok"),
        ("publicIPAddresses/ip", address(json!({})), "ExtendedLocationCannotBeChanged"),
        (BALANCER, balancer(), "ExtendedLocationsDoNotMatch"),
        (BALANCER, at_edge(balancer()), "ok"),
    ] {
        assert_eq!(put(&simulator, path, body), code);
    }
}

#[tokio::test(start_paused = true)]
async fn a_private_link_service_holds_its_frontend_and_connections_hold_it() {
    let arm = Plain::new(cloud(Settings::default())).await;
    let (simulator, etag) = (&arm.simulator, || get(&arm.simulator, BALANCER)["etag"].clone());
    let delete = async |path: &str| {
        let reply = arm.call("DELETE", path, &Value::Null).await;
        reply.body()["error"]["code"].as_str().unwrap_or("ok").to_owned()
    };
    assert_eq!(put(simulator, BALANCER, internal("IPv4")), "ok");
    assert_eq!(
        put(simulator, LINK, link()),
        "PrivateLinkServiceCannotBeCreatedInSubnetThatHasNetworkPoliciesEnabled"
    );
    let without_link = etag();
    assert_eq!([set_link_policies(simulator, "Disabled"), put(simulator, LINK, link())], ["ok"; 2]);
    assert_ne!(etag(), without_link);
    assert_eq!(
        put(simulator, "privateLinkServices/second", link()),
        "LoadBalancerFrontendIsUsedByAnotherPrivateLinkService"
    );
    assert_eq!(
        set_link_policies(simulator, "Enabled"),
        "PrivateLinkServiceNetworkPoliciesCannotBeEnabledOnPrivateLinkServiceSubnet"
    );
    let bare = json!({"location": LOCATION, "sku": {"name": "Standard"}});
    assert_eq!(
        put(simulator, BALANCER, bare),
        "LoadBalancerFrontendIPConfigurationInUseByPrivateLinkService"
    );
    assert_eq!(delete(BALANCER).await, "CannotDeleteLoadBalancerWithPrivateLinkService");

    simulator.connect_endpoint(&network_id(GROUP, LINK), "guest").unwrap();
    assert_eq!(put(simulator, LINK, link()), "ok");
    let listed = arm.call("GET", "privateLinkServices", &Value::Null).await;
    assert_eq!(listed.body()["value"][0]["properties"]["privateEndpointConnections"][0]["name"], "guest");
    assert_eq!(delete(LINK).await, "PrivateLinkServiceWithPrivateEndpointConnectionsCannotBeDeleted");
    assert_eq!(delete("privateLinkServices/link/privateEndpointConnections/guest").await, "ok");
    let with_link = etag();
    assert_eq!(delete(LINK).await, "ok");
    assert_ne!(etag(), with_link);
    assert_eq!(delete(BALANCER).await, "ok");
}

#[test]
fn a_private_link_service_needs_ipv4_and_pools_of_interfaces() {
    for (version, members, code) in [
        ("IPv6", &[][..], "PrivateLinkServiceDoesNotSupportIPv6"),
        ("IPv4", &["10.224.16.0"], "PrivateLinkServiceIsNotSupportedForIPBasedLoadBalancer"),
    ] {
        let simulator = cloud(Settings::default());
        put(&simulator, BALANCER, internal(version));
        put(&simulator, POOL, pool(members));
        set_link_policies(&simulator, "Disabled");
        assert_eq!(put(&simulator, LINK, link()), code);
    }
}

#[test]
fn each_limit_admits_its_value_and_no_more() {
    type Limit = fn(&mut Settings) -> &mut usize;
    let limits: [(Limit, usize, &str); 7] = [
        (|all| &mut all.max_rules, 2, "LoadBalancerRuleCountLimitReached"),
        (|all| &mut all.max_private_links, 1, "PrivateLinkServicesPerLoadBalancerLimitReached"),
        (|all| &mut all.max_rules_per_interface, 2, "LoadBalancerRulesPerNicLimitReached"),
        (|all| &mut all.max_pool_members, 2, "BackendAddressCountLimitReached"),
        (|all| &mut all.max_members_times_rules, 4, "BackendIPConfigurationsPerFrontendLimitReached"),
        (|all| &mut all.max_security_rules, 2, "SecurityRuleCountLimitReached"),
        (
            |all| &mut all.max_security_addresses,
            2,
            "SecurityRuleAddressesOrPortsPerSecurityGroupLimitReached",
        ),
    ];
    for (limit, needed, code) in limits {
        for (value, expected) in [(needed, None), (needed - 1, Some(code))] {
            let mut settings = Settings::default();
            *limit(&mut settings) = value;
            let simulator = cloud(settings);
            set_link_policies(&simulator, "Disabled");
            let results = [
                put(&simulator, BALANCER, internal("IPv4")),
                put(&simulator, LINK, link()),
                put(&simulator, POOL, pool(&["10.224.16.0", "10.224.16.1"])),
                put(&simulator, "networkSecurityGroups/nsg", security_group()),
            ];
            assert_eq!(results.iter().map(String::as_str).find(|result| *result != "ok"), expected);
        }
    }
    let simulator = cloud(Settings { max_rules_per_interface: 1, ..Settings::default() });
    assert_eq!(
        [put(&simulator, BALANCER, internal("IPv4")), join(&simulator, 0)],
        ["ok", "LoadBalancerRulesPerNicLimitReached"]
    );
}
