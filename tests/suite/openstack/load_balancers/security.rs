//! Security groups on the nodes' ports.

use futures::future::join_all;

use super::{traffic::*, *};

fn rules(bed: &Bed) -> BTreeSet<String> {
    let line = |rule: &Value| {
        let [direction, protocol, source] =
            ["direction", "protocol", "remote_ip_prefix"].map(|key| text(&rule[key]));
        format!("{direction} {protocol} {} {source}", rule["port_range_min"])
    };
    bed.simulator.all("security_group_rules").iter().map(line).collect()
}

fn groups_per_port(bed: &Bed) -> Vec<usize> {
    bed.node_ports().iter().map(|port| items(&port["security_groups"]).len()).collect()
}

#[tokio::test(start_paused = true)]
async fn node_ports_are_opened_to_the_member_subnet_and_nothing_else_is() {
    let mut bed = Bed::new(GROUPS);
    bed.simulator.edit("ports", text(&bed.node_ports()[2]["id"]), |port| {
        (port["port_security_enabled"], port["security_groups"]) = (false.into(), json!([]));
    });
    let web = Service { local_traffic_only: true, health_check_node_port: 32000, ..service(1, &[80], &[]) };
    let mut web = bed.serve(web).await;
    assert_eq!(rules(&bed), set(["ingress tcp 30010 10.0.0.0/16", "ingress tcp 32000 10.0.0.0/16"]));
    let writes = bed.writes();
    assert!(writes.ends_with(
        &["DELETE security-group-rules", "PUT ports", "PUT ports", "POST floatingips"].map(String::from)
    ));
    bed.assert_settled(&[&web]).await;

    let group = &bed.simulator.all("security_groups")[1]["id"];
    bed.make(
        "security_group_rule",
        json!({"security_group_id": group, "direction": "ingress", "protocol": "icmp"}),
    );
    (web.ports[0].node_port, web.local_traffic_only) = (31000, false);
    bed.ensure(&web).await.unwrap();
    assert_eq!(rules(&bed), set(["ingress icmp null ", "ingress tcp 31000 10.0.0.0/16"]));
    bed.add_node();
    bed.sync(&[&web], None).await;
    assert_eq!(groups_per_port(&bed), [2, 2, 0, 2]);

    bed.restarted("").ensure(&web).await.unwrap();
    assert_eq!((groups_per_port(&bed), bed.census()[6]), (vec![1, 1, 0, 1], 0), "it goes with the option");
}

#[tokio::test(start_paused = true)]
async fn with_ovn_the_source_ranges_are_enforced_on_the_nodes() {
    let bed = Bed::new(&format!("{OVN}\n{GROUPS}"));
    let web = bed.serve(service(1, &[80], &[])).await;
    assert_eq!(rules(&bed), set(["ingress tcp 30010 0.0.0.0/0"]));
    bed.serve(Service { source_ranges: vec!["203.0.113.0/24".into()], ..web }).await;
    assert_eq!(rules(&bed), set(["ingress tcp 30010 203.0.113.0/24"]));
}

#[tokio::test(start_paused = true)]
async fn services_share_the_writes_to_a_port_and_lose_nobodys_change() {
    let bed = Bed::new(GROUPS);
    let theirs = bed.make("security_group", json!({"name": "theirs"}))["id"].take();
    let target = format!("/network/v2.0/ports/{}", text(&bed.node_ports()[0]["id"]));
    let (path, body) = (target.clone(), json!({"port": {"security_groups": [DEFAULT_GROUP, theirs]}}));
    let add = move |simulator: &Simulator| drop(simulator.call("PUT", &path, body.clone()).unwrap());
    bed.simulator.inject(Fault::on("PUT", &target, Effect::Before(std::sync::Arc::new(add))).times(1));
    let all = join_all((0..20).map(|number| bed.serve(service(number, &[80], &[])))).await;
    assert_eq!(groups_per_port(&bed), [22, 21, 21]);
    assert_eq!(bed.writes().iter().filter(|write| *write == "PUT ports").count(), 4);
    join_all(all.iter().map(async |one| bed.delete(one).await.unwrap())).await;
    assert_eq!(groups_per_port(&bed), [2, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn however_somebody_has_changed_our_rule_the_service_ends_up_no_more_open_than_it_asks() {
    let changes = [
        json!({"description": "for the audit"}),
        json!({"port_range_min": 30000, "port_range_max": 32767}),
        json!({"port_range_min": null, "port_range_max": null}),
        json!({"protocol": null, "port_range_min": null, "port_range_max": null}),
        json!({"protocol": "6", "description": "by number"}),
        json!({"remote_ip_prefix": null}),
        json!({"remote_ip_prefix": PARTNER, "description": "partner"}),
    ];
    for change in changes {
        let bed = Bed::new(&format!("{OVN}\n{GROUPS}"));
        let web = bed.serve(service(1, &[80], &[])).await;
        bed.simulator.edit("security_group_rules", text(&bed.only("security_group_rules")["id"]), |rule| {
            change.as_object().unwrap().iter().for_each(|(field, value)| rule[field] = value.clone());
        });
        let web = bed.serve(limited_to(OFFICE, web)).await;
        assert_eq!(bed.clients_of(&web), [CLIENTS[0]].into(), "{change}");
        bed.delete(&web).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_somebody_has_opened_and_retagged_is_narrowed_again() {
    let bed = Bed::new("");
    let web = bed.serve(limited_to(OFFICE, service(1, &[80], &[]))).await;
    bed.simulator.edit("listeners", text(&bed.only("listeners")["id"]), |listener| {
        listener["allowed_cidrs"] = Value::Null;
        listener["tags"] = json!(["ops"]);
    });
    assert_ne!(bed.plan(&[&web]).await.results[0].changes, []);
    assert_eq!(bed.clients_of(&bed.serve(web).await), [CLIENTS[0]].into());
}

#[tokio::test(start_paused = true)]
async fn a_group_that_somebody_has_renamed_or_described_anew_is_still_narrowed() {
    for field in ["name", "description"] {
        let bed = Bed::new(&format!("{OVN}\n{GROUPS}"));
        let web = bed.serve(service(1, &[80], &[])).await;
        let group = bed.simulator.all("security_groups").pop().unwrap();
        bed.simulator.edit("security_groups", text(&group["id"]), |group| group[field] = "shop".into());
        let web = bed.serve(limited_to(OFFICE, web)).await;
        assert_eq!((bed.clients_of(&web), bed.census()[6]), ([CLIENTS[0]].into(), 1), "{field}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_left_while_nothing_watched_loses_the_group() {
    let mut bed = Bed::new(GROUPS);
    let web = bed.serve(service(1, &[80], &[])).await;
    bed.nodes.pop();
    bed.restarted(GROUPS).sync(&[&web], None).await;
    assert_eq!(groups_per_port(&bed), [2, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn what_was_opened_by_hand_is_closed_while_the_service_is_refused_and_nothing_of_its_edit_is_applied() {
    let refused_edits: [fn(Service) -> Service; 4] = [
        |web| annotated(web, &[("lb-method", "FASTEST")]),
        |web| limited_to(PARTNER, annotated(web, &[("lb-method", "FASTEST")])),
        |web| limited_to("no range", web),
        |web| {
            let misspelt = ("service.beta.kubernetes.io/load-balancer-source-range", OFFICE);
            annotated(Service { source_ranges: Vec::new(), ..web }, &[misspelt, ("lb-method", "FASTEST")])
        },
    ];
    for (number, edit) in refused_edits.into_iter().enumerate() {
        for (config, collection, field) in [
            (String::new(), "listeners", "allowed_cidrs"),
            (format!("{OVN}\n{GROUPS}"), "security_group_rules", "remote_ip_prefix"),
        ] {
            let bed = Bed::new(&config);
            let web = bed.serve(limited_to(OFFICE, service(1, &[80], &[]))).await;
            let refused = edit(Service { served_access: bed.ensure(&web).await.unwrap().access, ..web });
            bed.writes();
            bed.ensure(&refused).await.unwrap_err();
            assert_eq!(bed.writes(), [""; 0]);

            bed.simulator
                .edit(collection, text(&bed.only(collection)["id"]), |rule| rule[field] = Value::Null);
            assert!(bed.clients_of(&refused).len() > 1);
            bed.restarted(&config).ensure(&refused).await.unwrap_err();
            assert_eq!(bed.clients_of(&refused), [CLIENTS[0]].into(), "edit {number} of {collection}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn closing_a_rule_for_all_ports_opens_none_that_the_refused_edit_adds() {
    let bed = Bed::new(GROUPS);
    let web = bed.serve(limited_to(OFFICE, service(1, &[80], &[]))).await;
    let served_access = bed.ensure(&web).await.unwrap().access;
    let before = rules(&bed);
    let group = &bed.simulator.all("security_groups")[1]["id"];
    bed.make("security_group_rule", json!({"security_group_id": group, "direction": "ingress"}));
    let refused = Service { served_access, ports: service(1, &[80, 443], &[]).ports, ..web };
    bed.ensure(&annotated(refused, &[("lb-method", "FASTEST")])).await.unwrap_err();
    assert_eq!(rules(&bed), before);
}
