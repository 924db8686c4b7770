//! HTTP(S) load balancers.

use std::sync::{Arc, Mutex};

use cloudgate_proto::loadbalancer::v1::{
    http_backend::Target, http_load_balancer_service_server::HttpLoadBalancerService,
};
use cloudgate_simulators::gce::Resources;

use super::*;

fn certificate() -> Certificate {
    let made = rcgen::generate_simple_self_signed(["shop.example.com".into()]).unwrap();
    Certificate {
        chain: made.cert.pem(),
        private_key: made.signing_key.serialize_pem(),
        cloud_name: String::new(),
    }
}

fn on_nodes(name: &str, port: i32) -> HttpBackend {
    HttpBackend { name: name.into(), target: Some(Target::NodePort(port)), ..Default::default() }
}

fn on_pods(name: &str, pods: std::ops::Range<usize>, node_of: fn(usize) -> usize) -> HttpBackend {
    let pod = |index| Endpoint {
        ip: format!("10.4.{}.{}", index / 250, index % 250),
        port: 8080,
        node_name: format!("node-{}", node_of(index)),
    };
    HttpBackend {
        name: name.into(),
        target: Some(Target::Endpoints(EndpointList { items: pods.map(pod).collect() })),
        ..Default::default()
    }
}

fn path(path: &str, exact: bool, backend: &str) -> PathRule {
    PathRule { path: path.into(), exact, backend: backend.into() }
}

fn shop() -> HttpLoadBalancer {
    HttpLoadBalancer {
        namespace: "default".into(),
        name: "shop".into(),
        backends: vec![on_nodes("web", 30_080)],
        default_backend: "web".into(),
        certificates: vec![certificate()],
        ..Default::default()
    }
}

fn of_kind<'a>(all: &'a Resources, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    all.iter().filter(move |(path, _)| path.rsplit('/').nth(1) == Some(kind)).map(|(_, resource)| resource)
}

impl Bed {
    /// Returns the address and the writes, which the plan must have foretold.
    async fn ensure_http(&self, balancer: &HttpLoadBalancer) -> Result<(String, Vec<String>), Failure> {
        self.give_pod_ranges(balancer);
        let planned = self.plan_http(balancer, false).await?;
        let (load_balancer, nodes) = (Some(balancer.clone()), self.node_list());
        let request = HttpLoadBalancerServiceEnsureRequest {
            cluster: the_cluster(),
            load_balancer,
            nodes,
            order: None,
        };
        let (reply, calls) = self.cloud.during(self.balancers.http().ensure(Request::new(request))).await;
        let (address, mut written) = (reply?.into_inner().ingress.remove(0).ip, writes(&calls));
        assert!(calls.iter().all(|call| call.status == 200 || call.method == "GET" && call.status == 404));
        assert_eq!(self.plan_http(balancer, false).await?, 0);
        let all = written.clone();
        written.retain(|write| !write.ends_with("NetworkEndpoints"));
        assert!((written.len()..=all.len()).contains(&planned), "{planned} planned for {all:?}");
        Ok((address, all))
    }

    fn give_pod_ranges(&self, balancer: &HttpLoadBalancer) {
        for index in 0..4 {
            let pods = balancer.backends.iter().flat_map(|backend| match &backend.target {
                Some(Target::Endpoints(pods)) => &pods.items[..],
                _ => &[],
            });
            let own = pods.filter(|pod| pod.node_name == format!("node-{index}"));
            let ranges = own.map(|pod| format!("{}.0/24", pod.ip.rsplit_once('.').unwrap().0));
            self.cloud.set_alias_ranges(&instance(index), BTreeSet::from_iter(ranges));
        }
    }

    async fn plan_http(&self, balancer: &HttpLoadBalancer, delete: bool) -> Result<usize, Failure> {
        let (load_balancer, nodes) = (Some(balancer.clone()), self.node_list());
        let request =
            HttpLoadBalancerServicePlanRequest { cluster: the_cluster(), load_balancer, nodes, delete };
        let plan = self.balancers.http().plan(Request::new(request)).await?.into_inner();
        assert!(!format!("{plan:?}").contains("PRIVATE"));
        Ok(plan.changes.len())
    }

    async fn delete_http(&self, balancer: &HttpLoadBalancer) {
        let only_named = HttpLoadBalancer {
            namespace: balancer.namespace.clone(),
            name: balancer.name.clone(),
            ..Default::default()
        };
        let planned = self.plan_http(&only_named, true).await.unwrap();
        let request = HttpLoadBalancerServiceDeleteRequest {
            cluster: the_cluster(),
            load_balancer: Some(only_named),
            order: None,
        };
        let (reply, calls) = self.cloud.during(self.balancers.http().delete(Request::new(request))).await;
        reply.unwrap();
        assert_eq!(writes(&calls).len(), planned);
    }

    /// The backend service that a request gets to, by the cloud's rule that the longest pattern wins.
    fn route(&self, host: &str, path: &str) -> Value {
        let map = self.cloud.all("urlMaps").remove(0);
        let matcher = items(&map["hostRules"])
            .iter()
            .find(|rule| rule["hosts"][0] == host)
            .map(|rule| &rule["pathMatcher"]);
        let rules = items(&map["pathMatchers"])
            .iter()
            .filter(|it| Some(&it["name"]) == matcher)
            .flat_map(|it| items(&it["pathRules"]));
        let matches = |pattern: &str| {
            pattern.strip_suffix('*').map_or(pattern == path, |prefix| path.starts_with(prefix))
        };
        let best = rules
            .filter(|rule| matches(text(&rule["paths"][0])))
            .max_by_key(|rule| text(&rule["paths"][0]).len());
        self.cloud.get(text(best.map_or(&map["defaultService"], |rule| &rule["service"]))).unwrap()
    }

    fn endpoints_of(&self, service: &Value) -> usize {
        items(&service["backends"]).iter().map(|entry| self.cloud.members(text(&entry["group"])).len()).sum()
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_created_gains_a_path_and_a_thousand_endpoints_changes_its_certificate_and_is_deleted() {
    let (bed, mut shop) = (Bed::start().await, shop());
    let (address, _) = bed.ensure_http(&shop).await.unwrap();
    let fronts = bed.cloud.all("forwardingRules");
    let fronts = Vec::from_iter(fronts.iter().map(|rule| json!([rule["IPAddress"], rule["portRange"]])));
    assert_eq!(fronts, [json!([address, "80-80"]), json!([address, "443-443"])]);
    let web = bed.route("any", "/");
    assert_eq!((&web["portName"], bed.endpoints_of(&web)), (&json!("port30080"), 3));
    assert_eq!(
        bed.cloud.get(&group(zone_of(0))).unwrap()["namedPorts"],
        json!([{"name": "port30080", "port": 30_080}])
    );

    // From here on, every state of the cloud must serve HTTPS at that address, with a certificate that exists.
    let (served, own) = (Arc::new(Mutex::new(Vec::new())), address.clone());
    let seen = served.clone();
    bed.cloud.watch(move |all| {
        let rule = of_kind(all, "forwardingRules")
            .find(|rule| rule["portRange"] == "443-443" && rule["IPAddress"] == own);
        let first = rule.and_then(|rule| all.get(text(&all[text(&rule["target"])]["sslCertificates"][0])));
        seen.lock().unwrap().push(first.map(|certificate| text(&certificate["certificate"]).to_owned()));
    });
    shop.backends.push(on_pods("api", 0..1000, |index| usize::from(index >= 900)));
    let paths = vec![path("/api/", false, "api"), path("/api", true, "web")];
    shop.hosts = vec![HostRule { host: "shop.example.com".into(), paths }];
    let (same, written) = bed.ensure_http(&shop).await.unwrap();
    assert_eq!(
        (same, written.iter().filter(|write| write.ends_with("attachNetworkEndpoints")).count()),
        (address.clone(), 3)
    );
    let reached =
        ["/api/v1", "/api", "/apiary"].map(|path| bed.endpoints_of(&bed.route("shop.example.com", path)));
    assert_eq!((reached, bed.endpoints_of(&bed.route("other", "/api/v1"))), ([1000, 3, 3], 3));
    assert_eq!(bed.cloud.all("firewalls")[0]["allowed"][0]["ports"], json!(["8080", "30080"]));

    let (old, new) = (shop.certificates[0].clone(), certificate());
    shop.certificates = vec![Certificate { private_key: old.private_key.clone(), ..new.clone() }];
    let refusal = bed.ensure_http(&shop).await.unwrap_err().to_string();
    assert!(
        refusal.contains("do not match") && !refusal.contains(old.private_key.lines().nth(1).unwrap()),
        "{refusal}"
    );
    shop.certificates = vec![new.clone()];
    let (_, written) = bed.ensure_http(&shop).await.unwrap();
    assert!(
        written.len() == 3
            && written[1].ends_with("setSslCertificates")
            && written[2].starts_with("DELETE ssl"),
        "{written:?}"
    );
    let mut states = served.lock().unwrap().clone();
    assert!(states.len() >= 12, "{}", states.len());
    states.dedup();
    assert_eq!(states, [Some(old.chain), Some(new.chain)]);

    bed.delete_http(&shop).await;
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn pods_join_before_others_leave_even_in_another_zone_and_an_address_may_change_nodes() {
    let (bed, mut shop) = (Bed::start().await, shop());
    bed.cloud.add_instances(3..4);
    shop.backends = vec![on_pods("web", 0..600, |_| 0)];
    bed.ensure_http(&shop).await.unwrap();
    shop.backends = vec![on_pods("web", 600..610, |_| 1)];
    let (_, written) = bed.ensure_http(&shop).await.unwrap();
    let steps = Vec::from_iter(written.iter().map(|write| write.rsplit('/').next().unwrap()));
    assert_eq!(steps[3..], ["detachNetworkEndpoints"; 2], "{written:?}");
    for node_of in [(|_| 0) as fn(usize) -> usize, |_| 3] {
        shop.backends = vec![on_pods("web", 0..5, node_of)];
        bed.ensure_http(&shop).await.unwrap();
    }
    assert_eq!(bed.endpoints_of(&bed.route("any", "/")), 5);
}

#[tokio::test(start_paused = true)]
async fn the_groups_are_shared_with_internal_services_and_a_users_address_and_certificate_stay() {
    let (bed, mut shop, internal) = (Bed::start().await, shop(), service(1, &[80], &[INTERNAL]));
    let (first, _) = bed.ensure_http(&shop).await.unwrap();
    bed.ensure(&internal).await;
    bed.delete(&internal).await;
    assert_eq!(bed.plan_http(&shop, false).await, Ok(0));
    bed.ensure(&internal).await;

    let Certificate { chain, private_key, .. } = certificate();
    bed.insert(&global("sslCertificates", "mine"), json!({"certificate": chain, "privateKey": private_key}));
    bed.insert(&global("addresses", "mine"), json!({}));
    (shop.address_name, shop.https_only, shop.backends) =
        ("mine".into(), true, vec![on_nodes("web", 30_081)]);
    shop.certificates = vec![Certificate { cloud_name: "mine".into(), ..Default::default() }];
    assert_ne!(bed.ensure_http(&shop).await.unwrap().0, first);
    assert_eq!(
        ["addresses", "sslCertificates", "targetHttpProxies"].map(|kind| bed.cloud.all(kind).len()),
        [1, 1, 0]
    );
    assert_eq!(
        bed.cloud.get(&group(zone_of(0))).unwrap()["namedPorts"],
        json!([{"name": "port30081", "port": 30_081}])
    );

    bed.delete_http(&shop).await;
    bed.assert_in_step(std::slice::from_ref(&internal)).await;
    bed.delete(&internal).await;
    assert_eq!(bed.cloud.made(), [global("addresses", "mine"), global("sslCertificates", "mine")]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_names_its_field_and_writes_nothing() {
    let (bed, good) = (Bed::start().await, shop());
    fn hosts(host: &str, rule: PathRule) -> Vec<HostRule> {
        vec![HostRule { host: host.into(), paths: vec![rule] }]
    }
    type Edit = fn(&mut HttpLoadBalancer);
    let cases: [(&str, Edit); 11] = [
        ("name", |it| it.name = "Shop\"".into()),
        ("default_backend", |it| it.default_backend = "none".into()),
        ("backends", |it| it.backends.push(on_nodes("unused", 1))),
        ("backends.node_port", |it| it.backends = vec![on_nodes("web", 70_000)]),
        ("backends.endpoints", |it| it.backends = vec![on_pods("web", 0..20_001, |_| 0)]),
        ("hosts.host", |it| it.hosts = hosts("a.*.com", path("/", false, "web"))),
        ("hosts.paths.path", |it| it.hosts = hosts("", path("/a*", false, "web"))),
        ("hosts.paths.backend", |it| it.hosts = hosts("", path("/", false, "none"))),
        ("certificates.chain", |it| it.certificates[0].chain += &certificate().private_key),
        ("https_only", |it| (it.https_only, it.certificates) = (true, Vec::new())),
        ("address_name", |it| it.address_name = "none".into()),
    ];
    for (field, edit) in cases {
        let mut bad = good.clone();
        edit(&mut bad);
        let request = HttpLoadBalancerServiceEnsureRequest {
            cluster: the_cluster(),
            load_balancer: Some(bad),
            nodes: bed.node_list(),
            order: None,
        };
        let refusal = Failure::from(bed.balancers.http().ensure(Request::new(request)).await.unwrap_err());
        assert_eq!(refusal.detail().field, format!("load_balancer.{field}"));
    }
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_protected_backend_gives_way_only_to_another_and_a_redirect_stays() {
    let signed = ("cdnPolicy", json!({"signedUrlKeyNames": ["first"]}));
    for (key, setting) in [("iap", json!({"enabled": true})), ("securityPolicy", json!("armor")), signed] {
        let (bed, mut shop) = (Bed::start().await, shop());
        bed.ensure_http(&shop).await.unwrap();
        let (old, redirect) = (bed.route("any", "/"), global("urlMaps", "k8s2-rm-shop"));
        let protect =
            |service: &Value| bed.cloud.edit(text(&service["selfLink"]), |it| it[key] = setting.clone());
        protect(&old);
        let proxy = bed.cloud.all("targetHttpProxies").remove(0);
        bed.cloud.edit(text(&proxy["selfLink"]), |proxy| proxy["urlMap"] = redirect.as_str().into());

        shop.backends = vec![on_nodes("web", 30_081)];
        let (load_balancer, nodes) = (Some(shop.clone()), bed.node_list());
        let request = HttpLoadBalancerServiceEnsureRequest {
            cluster: the_cluster(),
            load_balancer,
            nodes,
            order: None,
        };
        let refusal = Failure::from(bed.balancers.http().ensure(Request::new(request)).await.unwrap_err());
        assert_eq!(
            (refusal.detail().reason.as_str(), &bed.route("any", "/")["name"]),
            ("ProtectionWouldBeLost", &old["name"])
        );

        bed.cloud.all("backendServices").iter().for_each(protect);
        bed.ensure_http(&shop).await.unwrap();
        assert_eq!(bed.route("any", "/")["portName"], "port30081");
        assert_eq!(bed.cloud.all("targetHttpProxies")[0]["urlMap"], redirect);
    }
}

#[tokio::test(start_paused = true)]
async fn a_backend_keeps_what_somebody_has_set_when_its_node_port_changes() {
    let (bed, mut shop) = (Bed::start().await, shop());
    shop.backends = vec![on_nodes("web", 30_080)];
    bed.ensure_http(&shop).await.unwrap();
    let settings = [
        ("sessionAffinity", json!("GENERATED_COOKIE")),
        ("customRequestHeaders", json!(["X-City:{client_city}"])),
    ];
    for (key, setting) in &settings {
        bed.cloud.edit(text(&bed.route("any", "/")["selfLink"]), |service| service[key] = setting.clone());
    }
    shop.backends = vec![on_nodes("web", 30_081), on_nodes("other", 30_082)];
    let paths = vec![PathRule { path: "/other".into(), exact: false, backend: "other".into() }];
    shop.hosts = vec![HostRule { host: "shop.example.com".into(), paths }];
    bed.ensure_http(&shop).await.unwrap();
    assert_eq!(bed.route("any", "/")["portName"], "port30081");
    for service in bed.cloud.all("backendServices") {
        let has_them = settings.iter().all(|(key, setting)| service[key] == *setting);
        assert_eq!(has_them, service["portName"] == "port30081", "{service}");
    }
}

#[tokio::test]
async fn another_cloud_answers_unimplemented() {
    let simulator = cloudgate_simulators::openstack::Simulator::new(Default::default());
    let (config, cloud) = cloudgate_tests::openstack::in_process(&simulator, "");
    let http = LoadBalancers::new(cloudgate_loadbalancer::openstack::Octavia::new(&config, cloud)).http();
    let codes = [
        http.get(Request::new(Default::default())).await.unwrap_err().code(),
        http.ensure(Request::new(Default::default())).await.unwrap_err().code(),
        http.delete(Request::new(Default::default())).await.unwrap_err().code(),
        http.plan(Request::new(Default::default())).await.unwrap_err().code(),
    ];
    assert_eq!(codes, [tonic::Code::Unimplemented; 4]);
}

fn fronts_of(bed: &Bed) -> Vec<Value> {
    let all = bed.cloud.all("forwardingRules");
    all.iter()
        .map(|rule| json!([rule["name"], rule["IPAddress"], rule["portRange"], rule["target"]]))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_refused_move_to_another_address_leaves_both_ports_on_the_old_one() {
    for refused_ports in ["", "443-443"] {
        let (bed, mut shop) = (Bed::start().await, shop());
        bed.ensure_http(&shop).await.unwrap();
        let before = fronts_of(&bed);
        bed.insert(&global("addresses", "mine"), json!({}));
        let address = bed.cloud.get(&global("addresses", "mine")).unwrap()["address"].take();
        match refused_ports {
            "" => bed.cloud.set_quota("forwardingRules", 0),
            ports => bed.cloud.forbid(move |it| it["IPAddress"] == address && it["portRange"] == ports),
        }
        shop.address_name = "mine".into();
        bed.ensure_http(&shop).await.unwrap_err();
        assert_eq!(fronts_of(&bed), before);
    }
}

#[tokio::test(start_paused = true)]
async fn an_ingress_cannot_use_what_was_made_for_another() {
    let bed = Bed::start().await;
    let bank = HttpLoadBalancer { name: "bank".into(), https_only: true, ..shop() };
    bed.ensure_http(&bank).await.unwrap();
    let name_of = |kind| text(&bed.cloud.all(kind)[0]["name"]).to_owned();
    let theirs = Certificate { cloud_name: name_of("sslCertificates"), ..Default::default() };
    for shop in [
        HttpLoadBalancer { address_name: name_of("addresses"), certificates: Vec::new(), ..shop() },
        HttpLoadBalancer { certificates: vec![theirs], ..shop() },
    ] {
        let refusal = bed.ensure_http(&shop).await.unwrap_err();
        assert!(refusal.to_string().contains("Ingress default/bank"), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_backend_cannot_publish_a_nodes_own_port() {
    let bed = Bed::start().await;
    for port in [22, 10_250] {
        let shop = HttpLoadBalancer { backends: vec![on_nodes("web", port)], ..shop() };
        assert_eq!(bed.ensure_http(&shop).await.unwrap_err().detail().reason, "ReachesBeyondService");
    }
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_hand_edit_of_an_ingresss_firewall_rule_is_undone() {
    let (bed, shop) = (Bed::start().await, shop());
    bed.ensure_http(&shop).await.unwrap();
    let before = firewalls::firewalls(&bed);
    for edit in firewalls::hand_edits() {
        firewalls::edit_by_hand(&bed, text(&before[0]["selfLink"]), &edit);
        bed.ensure_http(&shop).await.unwrap();
        assert_eq!(firewalls::firewalls(&bed), before, "{edit}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_moves_to_another_backend_only_once_that_is_healthy_and_holds_up_no_other_route() {
    for (successor, port) in [(on_nodes("web", 30_081), 30_081), (on_pods("web", 0..2, |_| 0), 8080)] {
        let (mut bed, mut shop) = (Bed::start().await, shop());
        shop.backends.push(on_nodes("admin", 30_090));
        shop.hosts =
            vec![HostRule { host: "shop.example.com".into(), paths: vec![path("/admin", false, "admin")] }];
        bed.ensure_http(&shop).await.unwrap();
        let old = bed.route("any", "/");

        bed.cloud.set_silent_ports(&[port]);
        shop.backends = vec![successor];
        shop.hosts.clear();
        let result = bed.ensure_http(&shop).await;
        assert_eq!(bed.route("any", "/"), old);
        assert_eq!(bed.route("shop.example.com", "/admin"), old, "a path that was removed is closed at once");
        assert!(bed.cloud.all("firewalls")[0]["allowed"].to_string().contains("30080"));
        assert_eq!(result.unwrap_err().detail().reason, "BackendNotHealthy");

        bed.cloud.set_silent_ports(&[]);
        bed.restart().await;
        bed.ensure_http(&shop).await.unwrap();
        assert_ne!(bed.route("any", "/")["name"], old["name"]);
        assert_eq!(bed.cloud.all("backendServices").len(), 1);
        assert!(items(&bed.cloud.all("urlMaps")[0]["hostRules"]).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_is_down_itself_holds_no_route() {
    let (bed, mut shop) = (Bed::start().await, shop());
    bed.ensure_http(&shop).await.unwrap();
    bed.cloud.set_silent_ports(&[30_080, 30_081]);
    shop.backends = vec![on_nodes("web", 30_081)];
    bed.ensure_http(&shop).await.unwrap();
    assert_eq!(bed.route("any", "/")["portName"], "port30081");
}

#[tokio::test(start_paused = true)]
async fn a_new_host_or_path_stays_with_the_backend_that_served_it_until_its_own_is_healthy() {
    // The host that exists, the new host and path, and the node port that has served them so far.
    let cases = [
        ("shop.example.com", "shop.example.com", "/api/v2", "port30090"),
        ("shop.example.com", "shop.example.com", "/apiary", "port30080"),
        ("shop.example.com", "new.example.com", "/api/v2", "port30080"),
        ("*.example.com", "new.example.com", "/api/v2", "port30090"),
        ("", "new.example.com", "/api", "port30090"),
    ];
    for (old_host, host, new_path, expected) in cases {
        let (bed, mut shop) = (Bed::start().await, shop());
        shop.backends.push(on_nodes("api", 30_090));
        shop.hosts = vec![HostRule { host: old_host.into(), paths: vec![path("/api", false, "api")] }];
        bed.ensure_http(&shop).await.unwrap();

        bed.cloud.set_silent_ports(&[30_091]);
        shop.backends.push(on_nodes("next", 30_091));
        if host != old_host {
            shop.hosts.push(HostRule { host: host.into(), paths: Vec::new() });
        }
        shop.hosts.last_mut().unwrap().paths.push(path(new_path, false, "next"));
        let result = bed.ensure_http(&shop).await;
        let reached =
            || [new_path, &format!("{new_path}/x")].map(|it| bed.route(host, it)["portName"].take());
        assert_eq!(reached(), [expected; 2], "{host}{new_path} beside {old_host:?}");
        assert_eq!(result.unwrap_err().detail().reason, "BackendNotHealthy");

        bed.cloud.set_silent_ports(&[]);
        bed.ensure_http(&shop).await.unwrap();
        assert_eq!(reached(), ["port30091"; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_process_deletes_every_part_while_lists_are_empty() {
    let (mut bed, mut shop) = (Bed::start().await, shop());
    shop.backends.push(on_pods("api", 0..2, |_| 0));
    shop.hosts = vec![HostRule { host: "shop.example.com".into(), paths: vec![path("/api", false, "api")] }];
    bed.ensure_http(&shop).await.unwrap();
    super::lists::hide(&bed, "");
    super::lists::hide(&bed, "networkEndpointGroups");
    bed.restart().await;
    let request = HttpLoadBalancerServiceDeleteRequest {
        cluster: the_cluster(),
        load_balancer: Some(shop),
        order: None,
    };
    bed.balancers.http().delete(Request::new(request)).await.unwrap();
    assert_eq!(bed.cloud.made(), [""; 0]);
}
