//! Whatever is done by hand to one of our firewall rules, its Service ends up as open as it asks.

use super::*;

/// Each field of a rule, as an administrator might leave it. The last three need it deleted and made again.
pub fn hand_edits() -> Vec<Value> {
    let account = ["admin@demo-project.iam.gserviceaccount.com"];
    vec![
        json!({"sourceRanges": ["0.0.0.0/0"]}),
        json!({"sourceRanges": []}),
        json!({"sourceTags": ["bastion"]}),
        json!({"sourceServiceAccounts": account, "targetTags": []}),
        json!({"targetServiceAccounts": account, "targetTags": []}),
        json!({"targetTags": []}),
        json!({"targetTags": ["node", "ssh"]}),
        json!({"targetTags": ["database"]}),
        json!({"destinationRanges": ["10.128.0.0/16"]}),
        json!({"allowed": [{"IPProtocol": "all"}]}),
        json!({"allowed": [{"IPProtocol": "tcp", "ports": ["22-443"]}]}),
        json!({"priority": 0}),
        json!({"description": "mine"}),
        json!({"direction": "EGRESS"}),
        json!({"allowed": [], "denied": [{"IPProtocol": "all"}]}),
        json!({"network": global("networks", "other")}),
    ]
}

pub fn edit_by_hand(bed: &Bed, path: &str, edit: &Value) {
    bed.cloud.edit(path, |rule| rule.as_object_mut().unwrap().extend(edit.as_object().unwrap().clone()));
}

/// Without what is empty or false, as the API shows them, and without their ids.
pub fn firewalls(bed: &Bed) -> Vec<Value> {
    let mut all = bed.cloud.all("firewalls");
    for rule in &mut all {
        let fields = rule.as_object_mut().unwrap();
        fields.retain(|key, value| key != "id" && *value != false && *value != json!([]));
    }
    all
}

#[tokio::test(start_paused = true)]
async fn a_hand_edit_of_any_field_of_any_rule_is_planned_and_undone() {
    for (side, is_local) in [("External", false), ("External", true), ("Internal", false), ("Internal", true)]
    {
        let flags = Flags { denies: is_local, ..Flags::default() };
        let bed = Bed::with(Settings::default(), "", flags).await;
        let source_ranges = vec!["192.0.2.0/24".into()];
        let web =
            Service { local_traffic_only: is_local, source_ranges, ..service(1, &[80], &[(TYPE, side)]) };
        let web = bed.serve(web).await;
        let before = firewalls(&bed);
        for rule in &before {
            for edit in hand_edits() {
                edit_by_hand(&bed, text(&rule["selfLink"]), &edit);
                if firewalls(&bed) == before {
                    continue;
                }
                let plan = bed.plan(std::slice::from_ref(&web)).await;
                let is_planned = !plan.node_changes.is_empty() || !plan.results[0].changes.is_empty();
                assert!(is_planned, "{edit} of {}", rule["name"]);
                bed.ensure(&web).await;
                assert_eq!(firewalls(&bed), before, "{edit} of {}", rule["name"]);
            }
        }
        bed.assert_served(&web, &web.ingress[0].ip);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_goes_with_its_service_whatever_was_done_to_it() {
    for edit in hand_edits() {
        let bed = Bed::start().await;
        let web = bed.serve(service(1, &[80], &[])).await;
        for rule in bed.cloud.all("firewalls") {
            edit_by_hand(&bed, text(&rule["selfLink"]), &edit);
        }
        bed.delete(&web).await;
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn the_open_rule_of_an_early_stock_goes_even_if_the_service_is_not_edited() {
    let bed = Bed::start().await;
    let web = Service { source_ranges: vec!["192.0.2.0/24".into()], ..service(1, &[80], &[INTERNAL]) };
    let web = Service { adopted: true, ..bed.serve(web).await };
    let allowed = [json!({"IPProtocol": "tcp", "ports": ["80"]})];
    bed.insert(
        &global("firewalls", &name(1)),
        json!({"network": global("networks", "default"), "allowed": allowed}),
    );
    bed.assert_served(&web, &bed.ensure(&web).await);
}

#[tokio::test(start_paused = true)]
async fn a_cloud_config_with_another_network_moves_no_rule() {
    let mut bed = Bed::start().await;
    let web = bed.serve(service(1, &[80], &[])).await;
    bed.extra = "network-name = staging".into();
    bed.restart().await;
    let (result, calls) = bed.cloud.during(bed.try_ensure(&web)).await;
    assert!(result.unwrap_err().to_string().contains("network-name"));
    assert_eq!(writes(&calls), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_a_shared_vpcs_administrator_has_yet_to_delete_is_an_orphan() {
    let settings = Settings { shared_vpc: true, ..Settings::default() };
    let bed = Bed::with(settings, "network-project-id = host-project", Flags::default()).await;
    let web = service(1, &[80], &[]);
    let (_, calls) = bed.cloud.during(bed.ensure(&web)).await;
    let own = format!("k8s-fw-{}", name(1));
    let refused = calls.iter().find(|call| call.request["name"] == own).unwrap();
    let path = format!("projects/host-project/global/firewalls/{own}");
    bed.insert(&path, refused.request.clone());
    bed.delete(&web).await;
    assert_eq!(Vec::from_iter(bed.plan(&[]).await.orphans.into_iter().map(|it| it.resource)), [path]);
}

#[tokio::test(start_paused = true)]
async fn the_tag_of_a_pool_of_nodes_that_has_gone_leaves_every_rule() {
    let mut bed = Bed::start().await;
    let machine = bed.cloud.add_instance("batch-0", zone_of(0));
    bed.cloud.edit(text(&machine["selfLink"]), |it| it["tags"] = json!({"items": ["batch"]}));
    let provider_id = format!("gce://{PROJECT}/{}/batch-0", zone_of(0));
    bed.nodes.push(Node { name: "batch-0".into(), provider_id, ..Node::default() });
    let all = [bed.serve(service(1, &[80], &[])).await, bed.serve(service(2, &[80], &[INTERNAL])).await];
    let tags = |bed: &Bed| Vec::from_iter(firewalls(bed).iter().map(|rule| rule["targetTags"].clone()));
    assert_eq!(tags(&bed), vec![json!(["batch", "node"]); 4]);
    bed.nodes.pop();
    bed.sync(&all).await;
    assert_eq!(tags(&bed), vec![json!(["node"]); 4]);
}

#[tokio::test(start_paused = true)]
async fn r20_a_rule_that_somebody_has_disabled_stays_off_and_the_service_says_so() {
    for side in ["External", "Internal"] {
        let bed = Bed::with(Settings::default(), "", Flags { denies: true, ..Flags::default() }).await;
        let web = bed.serve(service(1, &[80], &[(TYPE, side)])).await;
        for (round, rule) in firewalls(&bed).iter().enumerate() {
            let path = text(&rule["selfLink"]);
            edit_by_hand(&bed, path, &json!({"disabled": true}));
            assert_eq!(bed.writes_for(&web).await, [""; 0], "{path}");

            let edited = with_ports(web.clone(), Protocol::Tcp, &[81 + round as i32]);
            let outcome = bed.try_ensure(&edited).await.unwrap();
            assert_eq!(bed.cloud.get(path).unwrap()["disabled"], true, "{path}");
            // Neither a rule that denies, nor that of a target pool's health checks, decides what arrives.
            let is_needed = !path.ends_with("-deny") && !path.ends_with("-http-hc");
            let said = if is_needed { &outcome.unserved } else { &outcome.warnings };
            assert!(
                said[0].reason == "FirewallRuleDisabled" && said[0].message.contains(text(&rule["name"])),
                "{path}"
            );
            assert_eq!(outcome.unserved.len(), usize::from(is_needed), "{path}");

            edit_by_hand(&bed, path, &json!({"disabled": false}));
            assert_eq!(bed.try_ensure(&web).await.unwrap().unserved, []);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn r20_a_restored_service_inherits_that_its_rule_is_disabled() {
    let bed = Bed::start().await;
    let old = bed.serve(service(1, &[80], &[])).await;
    edit_by_hand(&bed, text(&bed.firewall(1)["selfLink"]), &json!({"disabled": true}));
    let outcome = bed.try_ensure(&Service { name: old.name, ..service(2, &[80], &[]) }).await.unwrap();
    assert_eq!(outcome.ingress, old.ingress);
    assert_eq!(bed.firewall(2)["disabled"], true);
}

#[tokio::test(start_paused = true)]
async fn what_was_opened_by_hand_is_closed_while_the_service_is_refused_and_nothing_of_its_edit_is_applied() {
    let opening_edits = [
        json!({"sourceRanges": ["0.0.0.0/0"]}),
        json!({"sourceRanges": []}),
        json!({"sourceTags": ["bastion"]}),
        json!({"sourceRanges": ["0.0.0.0/0"], "destinationRanges": ["10.128.0.0/16"], "targetTags": [], "allowed": [{"IPProtocol": "all"}]}),
        json!({"allowed": [{"IPProtocol": "tcp", "ports": ["22-443"]}]}),
    ];
    for side in ["External", "Internal"] {
        let bed = Bed::start().await;
        let source_ranges = vec!["192.0.2.0/24".into()];
        let web = bed
            .serve(Service { local_traffic_only: true, source_ranges, ..service(1, &[80], &[(TYPE, side)]) })
            .await;
        let web = Service { served_access: bed.try_ensure(&web).await.unwrap().access, ..web };
        let before = firewalls(&bed);
        let narrowed = Service {
            load_balancer_ip: "no address".into(),
            source_ranges: vec!["192.0.2.0/25".into()],
            ports: service(1, &[8080], &[]).ports,
            ..web.clone()
        };
        let unreadable = Service { source_ranges: vec!["no range".into()], ..web.clone() };
        let mut misspelt = Service { source_ranges: Vec::new(), ..web.clone() };
        misspelt
            .annotations
            .insert("service.beta.kubernetes.io/load-balancer-source-range".into(), "192.0.2.0/24".into());
        misspelt.load_balancer_ip = "no address".into();
        for refused in [narrowed, unreadable, misspelt] {
            let (_, calls) = bed.cloud.during(async { bed.try_ensure(&refused).await.unwrap_err() }).await;
            assert!(writes(&calls).is_empty());
            for rule in &before {
                for edit in &opening_edits {
                    edit_by_hand(&bed, text(&rule["selfLink"]), edit);
                    bed.try_ensure(&refused).await.unwrap_err();
                    assert_eq!(firewalls(&bed), before, "{side}: {edit} of {}", rule["name"]);
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_service_whose_new_ranges_are_in_effect_has_those_put_on_record() {
    let bed = Bed::start().await;
    let limited = |range: &str| Service { source_ranges: vec![range.into()], ..service(1, &[80], &[]) };
    let served_access = bed.try_ensure(&limited("192.0.2.0/24")).await.unwrap().access;
    let web = bed.serve(limited("198.51.100.0/24")).await;
    let refused = Service { served_access, load_balancer_ip: "no address".into(), ..web };
    let request = EnsureRequest { cluster: the_cluster(), service: Some(refused), ..Default::default() };
    let (status, calls) = bed.cloud.during(bed.balancers.ensure(Request::new(request))).await;
    let outcome: Outcome =
        cloudgate_runtime::failure::attachment(&status.unwrap_err(), OUTCOME_TYPE_URL).unwrap();
    assert_eq!((outcome.access.as_str(), writes(&calls).len()), ("Ports 80 are open to 198.51.100.0/24", 0));
}
