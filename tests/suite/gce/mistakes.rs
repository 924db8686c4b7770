//! A slip in the cloud config, a Service or the console opens nothing, and costs no address.

use cloudgate_proto::common::v1::{ClusterObjects, NodeReference, ServiceReference};

use super::{
    readiness::{RANGES, unserved},
    *,
};

const AWS_INTERNAL: (&str, &str) = ("service.beta.kubernetes.io/aws-load-balancer-internal", "true");
/// Each seems to ask for an internal load balancer, and does not.
const NOT_INTERNAL: [(&str, &str); 8] = [
    (TYPE, ""),
    ("cloud.google.com/load-balancer-type", ""),
    ("networking.gke.io/internal-load-balancer", "true"),
    ("cloud.google.com/internal", "true"),
    ("cloud.google.com/load-balancer-scheme", "Internal"),
    ("service.beta.kubernetes.io/gce-load-balancer-internal", "true"),
    (SUBNET, "apps"),
    (GLOBAL_ACCESS, "true"),
];

fn with_only(served: &Service, annotations: &[(&str, &str)]) -> Service {
    Service { annotations: service(0, &[], annotations).annotations, ..served.clone() }
}

async fn assert_refused(bed: &Bed, service: &Service, key: &str) {
    let (result, calls) = bed.cloud.during(bed.try_ensure(service)).await;
    assert_eq!(result.unwrap_err().detail().field, key);
    assert_eq!(writes(&calls), [""; 0], "{key}");
}

async fn assert_only_warned(bed: &Bed, service: &Service, key: &str) {
    let (result, calls) = bed.cloud.during(bed.try_ensure(service)).await;
    let outcome = result.unwrap();
    assert_eq!((outcome.unserved, writes(&calls)), (vec![], vec![]), "{key}");
    assert!(
        matches!(&outcome.warnings[..], [only] if only.message.starts_with(key)),
        "{:?}",
        outcome.warnings
    );
}

fn delete_rule(bed: &Bed, number: usize) {
    bed.cloud.write("DELETE", &regional("forwardingRules", &name(number)), Value::Null).unwrap();
}

#[tokio::test(start_paused = true)]
async fn node_tags_replace_the_working_tags_only_if_they_find_every_node() {
    let mut bed = Bed::with(Settings::default(), "node-tags = node", Flags::default()).await;
    let all = [bed.serve(service(1, &[80], &[])).await, bed.serve(service(2, &[80], &[INTERNAL])).await];
    bed.cloud.edit(&instance(0), |machine| machine["tags"] = json!({"items": ["node", "ssh", "first"]}));
    for (configured, expected) in [("nod", &["node"][..]), ("first", &["first", "node"]), ("ssh", &["ssh"])] {
        bed.extra = format!("node-tags = {configured}");
        bed.restart().await;
        bed.sync(&all).await;
        for web in &all {
            let outcome = bed.try_ensure(web).await.unwrap();
            assert_eq!(outcome.unserved, []);
            assert_eq!(outcome.warnings.iter().any(|it| it.reason == "NoNodeTags"), configured != "ssh");
            bed.assert_served(web, &web.ingress[0].ip);
        }
        assert!(
            bed.cloud.all("firewalls").iter().all(|rule| rule["targetTags"] == json!(expected)),
            "{configured}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_only_seems_to_make_a_service_internal_never_makes_one_public() {
    let bed = Bed::start().await;
    let public = bed.serve(service(1, &[80], &[])).await;
    let internal = bed.serve(service(2, &[80], &[INTERNAL])).await;
    for slip in NOT_INTERNAL {
        assert_refused(&bed, &service(3, &[80], &[slip]), slip.0).await;
        assert_refused(&bed, &with_only(&internal, &[slip]), slip.0).await;
        assert_only_warned(&bed, &with_only(&public, &[slip]), slip.0).await;
    }
    delete_rule(&bed, 2);
    assert_refused(&bed, &with_only(&internal, &[(TYPE, "")]), TYPE).await;
}

#[tokio::test(start_paused = true)]
async fn another_clouds_annotation_may_stand_beside_the_type_but_not_replace_it() {
    let bed = Bed::start().await;
    let others = [
        AWS_INTERNAL,
        ("service.beta.kubernetes.io/aws-load-balancer-scheme", "internal"),
        ("service.beta.kubernetes.io/azure-load-balancer-internal", "true"),
        ("service.beta.kubernetes.io/openstack-internal-load-balancer", "true"),
    ];
    let internal = bed.serve(annotated(service(1, &[80], &others), TYPE, "Internal")).await;
    assert_eq!(bed.try_ensure(&internal).await.unwrap().warnings, []);
    for other in others {
        assert_refused(&bed, &with_only(&internal, &[other]), other.0).await;
    }
    bed.ensure(&with_only(&internal, &[AWS_INTERNAL, (TYPE, "External")])).await;
    assert!(bed.rule(1)["target"].is_string());

    let switched_off = ("networking.gke.io/internal-load-balancer", "false");
    let public = service(2, &[80], &[AWS_INTERNAL, switched_off, ("cloud.google.com/neg", "{}")]);
    assert_eq!(bed.try_ensure(&public).await.unwrap().warnings, []);
}

#[tokio::test(start_paused = true)]
async fn an_empty_source_range_annotation_opens_nothing() {
    let bed = Bed::start().await;
    assert_refused(&bed, &service(1, &[80], &[(RANGES, "")]), RANGES).await;
    let limited =
        Service { source_ranges: vec!["192.0.2.0/24".into()], ..service(1, &[80], &[(RANGES, "")]) };
    let limited = bed.serve(limited).await;
    assert_refused(&bed, &Service { source_ranges: Vec::new(), ..limited }, RANGES).await;
    let open = bed.serve(service(2, &[80], &[])).await;
    assert_only_warned(&bed, &annotated(open, RANGES, ""), RANGES).await;
}

#[tokio::test(start_paused = true)]
async fn an_empty_subnet_annotation_costs_no_address() {
    let bed = Bed::start().await;
    assert_refused(&bed, &service(1, &[80], &[INTERNAL, (SUBNET, "")]), SUBNET).await;
    let placed = bed.serve(service(1, &[80], &[INTERNAL, (SUBNET, "apps")])).await;
    assert_refused(&bed, &annotated(placed, SUBNET, ""), SUBNET).await;
    let plain = bed.serve(service(2, &[80], &[INTERNAL])).await;
    assert_only_warned(&bed, &annotated(plain, SUBNET, ""), SUBNET).await;
}

#[tokio::test(start_paused = true)]
async fn an_internal_rule_that_was_deleted_by_hand_gets_its_address_back_unless_that_is_taken() {
    let bed = Bed::start().await;
    let web = bed.serve(service(1, &[80], &[INTERNAL])).await;
    let address = web.ingress[0].ip.clone();
    delete_rule(&bed, 1);
    // A refusal for any other cause does not give the address up.
    bed.cloud.inject("POST", "forwardingRules", Effect::Refuse(400, "invalid"), 1);
    bed.try_ensure(&web).await.unwrap_err();
    assert_eq!(bed.ensure(&web).await, address);

    delete_rule(&bed, 1);
    bed.cloud.add_instances(3..4);
    bed.cloud.edit(&instance(3), |machine| machine["networkInterfaces"][0]["networkIP"] = json!(address));
    let other = bed.ensure(&web).await;
    assert_ne!(other, address);
    bed.assert_served(&web, &other);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_network_project_is_evidence_for_a_hold_and_changes_no_load_balancer() {
    let mut bed = Bed::start().await;
    let web = bed.serve(service(1, &[80], &[])).await;
    bed.extra = "network-project-id = host-project".into();
    bed.restart().await;
    let objects = ClusterObjects {
        services: vec![ServiceReference {
            namespace: web.namespace.clone(),
            name: web.name.clone(),
            uid: web.uid.clone(),
            ..Default::default()
        }],
        nodes: vec![NodeReference { name: "node-0".into(), ..Default::default() }],
        ..Default::default()
    };
    let request = ListEvidenceRequest { cluster: the_cluster(), objects: Some(objects) };
    let evidence = bed.balancers.list_evidence(Request::new(request)).await.unwrap().into_inner().evidence;
    assert_eq!(evidence[0].correction, format!("network-project-id = {PROJECT} in the cloud config"));

    let (result, calls) = bed.cloud.during(bed.try_ensure(&web)).await;
    assert!(result.unwrap_err().to_string().contains("network-project-id"));
    assert_eq!(writes(&calls), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_is_sure_to_deny_the_health_checks_is_named() {
    let bed = Bed::start().await;
    bed.cloud.edit(&instance(0), |machine| machine["tags"] = json!({"items": ["node", "first"]}));
    let internal = service(1, &[80], &[INTERNAL]);
    let path = global("firewalls", "lockdown");
    let rule = json!({
        "network": global("networks", "default"),
        "denied": [{"IPProtocol": "tcp", "ports": ["10256"]}],
        "sourceRanges": ["0.0.0.0/0"],
        "targetTags": ["node"],
        "priority": 100,
    });
    bed.insert(&path, rule.clone());
    assert!(unserved(&bed, &internal).await.starts_with("DeniedByFirewall: firewall rule lockdown"));
    assert_eq!(unserved(&bed, &service(2, &[80], &[])).await, "");
    assert_eq!(
        unserved(&bed, &Service { local_traffic_only: true, ..service(3, &[80], &[INTERNAL]) }).await,
        ""
    );
    for harmless in
        [json!({"priority": 1001}), json!({"sourceRanges": ["10.0.0.0/8"]}), json!({"targetTags": ["first"]})]
    {
        firewalls::edit_by_hand(&bed, &path, &harmless);
        assert_eq!(unserved(&bed, &internal).await, "", "{harmless}");
        firewalls::edit_by_hand(&bed, &path, &rule);
    }
    let exception = json!({
        "network": global("networks", "default"),
        "allowed": [{"IPProtocol": "tcp"}],
        "sourceRanges": ["35.191.0.0/16", "130.211.0.0/22"],
        "priority": 99,
    });
    bed.insert(&global("firewalls", "probes"), exception);
    assert_eq!(unserved(&bed, &internal).await, "");
}

#[tokio::test(start_paused = true)]
async fn another_products_source_ranges_may_not_replace_the_services() {
    let bed = Bed::start().await;
    let lookalike = ("service.beta.kubernetes.io/azure-allowed-ip-ranges", "192.0.2.0/24");
    let limited = bed.serve(service(1, &[80], &[(RANGES, "192.0.2.0/24"), lookalike])).await;
    assert_refused(&bed, &with_only(&limited, &[lookalike]), lookalike.0).await;
    assert_eq!(bed.try_ensure(&service(2, &[80], &[lookalike])).await.unwrap().warnings, []);
}
