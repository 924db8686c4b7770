//! Failures, interruptions and random histories.

use std::time::Duration;

use super::*;

#[tokio::test(start_paused = true)]
async fn f25_a_new_load_balancer_in_error_is_replaced_and_the_users_address_is_kept() {
    let bed = Bed::new("");
    let floating = bed.make_floating_ip("198.18.7.7");
    let web = Service { load_balancer_ip: "198.18.7.7".into(), ..service(1, &[80], &[]) };
    bed.simulator
        .inject(Fault::on("POST", "loadbalancers", Effect::FailOperation).with_body("shop_s1").times(2));
    let (failed, other) = tokio::join!(bed.ensure(&web), bed.serve(service(2, &[80], &[INTERNAL])));
    assert!(failed.unwrap_err().to_string().contains("went to ERROR before it served"));
    assert_eq!(bed.only("loadbalancers")["id"], id_of(&other));

    // This time the service stops before it has removed the failed one.
    bed.simulator.inject(Fault::on("DELETE", "", Effect::Refuse(403)).times(1));
    assert_eq!(reason(bed.ensure(&web).await), "CloudAccessDenied");
    let bed = bed.restarted("");
    assert_eq!(reason(bed.ensure(&web).await), "LoadBalancerFailed");
    let web = bed.serve(web).await;
    let (balancer, attached) =
        (bed.simulator.get("loadbalancers", id_of(&web)).unwrap(), bed.only("floatingips"));
    assert_eq!((&attached["id"], &attached["port_id"]), (&floating["id"], &balancer["vip_port_id"]));
    assert_eq!(bed.census()[0], 2);
}

#[tokio::test(start_paused = true)]
async fn one_that_has_served_is_not_replaced_in_error_but_can_be_deleted() {
    let bed = Bed::new("cascade-delete=false");
    let web = bed.serve(service(1, &[80], &[INTERNAL])).await;
    bed.simulator.edit("loadbalancers", id_of(&web), |one| one["provisioning_status"] = "ERROR".into());
    bed.writes();
    assert_eq!((reason(bed.ensure(&web).await), bed.writes()), ("LoadBalancerInError".into(), vec![]));
    bed.delete(&web).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_part_that_fails_is_written_again_but_not_for_ever() {
    let bed = Bed::new("");
    let web = annotated(bed.serve(service(1, &[80], &[])).await, &[("connection-limit", "9")]);
    bed.simulator.inject(Fault::on("PUT", "listeners", Effect::FailOperation).times(5));
    assert_eq!(reason(bed.ensure(&web).await), "CloudOperationFailed");
    bed.ensure(&web).await.unwrap();
    assert_eq!(bed.only("listeners")["provisioning_status"], "ACTIVE");
}

#[tokio::test(start_paused = true)]
async fn a_read_that_fails_is_never_taken_for_absence() {
    for effect in [Effect::Refuse(403), Effect::Refuse(503), Effect::ProxyPage(404), Effect::ProxyPage(200)] {
        for target in [
            "/load-balancer",
            "/loadbalancers",
            "/listeners",
            "/pools?",
            "/members",
            "/floatingips",
            "/security",
        ] {
            let first = Bed::new(GROUPS);
            let (web, bed) = (first.serve(service(1, &[80], &[])).await, first.restarted(GROUPS));
            bed.simulator.inject(Fault::on("GET", target, effect.clone()));
            bed.writes();
            assert!(bed.ensure(&web).await.is_err(), "{target}");
            assert!(target == "/members" || bed.delete(&web).await.is_err(), "{target}");
            assert_eq!(bed.writes(), [""; 0], "{target}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_and_a_load_balancer_that_stays_pending_are_named() {
    let bed = Bed::with(Settings { max_balancers: 1, ..Settings::default() }, "");
    bed.simulator
        .inject(Fault::on("POST", "loadbalancers", Effect::SlowOperation(Duration::from_secs(400))).times(1));
    assert_eq!(reason(bed.ensure(&service(1, &[80], &[])).await), "CloudTimedOut");
    assert_eq!(reason(bed.ensure(&service(2, &[80], &[])).await), "QuotaExceeded");
    bed.serve(service(1, &[80], &[])).await;
}

/// Create, share, edit and delete. After a failure the service starts afresh, as after a crash.
/// Returns what the cloud held after each stage, and whether anything failed.
async fn history(config: &str, fault: Option<Fault>) -> (Vec<([usize; 7], BTreeSet<String>)>, bool) {
    let (mut bed, mut seen, mut has_failed) = (Bed::new(config), Vec::new(), false);
    bed.nodes.truncate(2);
    fault.into_iter().for_each(|fault| bed.simulator.inject(fault));
    let mut both = [service(1, &[80], &[MONITOR]), service(2, &[81], &[])];
    for (stage, who) in [0, 1, 0, 0, 1].into_iter().enumerate() {
        let id = both[0].annotations.get(&full_name(ID)).cloned().unwrap_or_default();
        match stage {
            1 => both[1] = annotated(both[1].clone(), &[(ID, &id)]),
            2 => both[0] = annotated(both[0].clone(), &[("x-forwarded-for", "true")]),
            _ => {}
        }
        let attempt = async |bed: &Bed| {
            if stage < 3 { bed.ensure(&both[who]).await } else { bed.delete(&both[who]).await }
        };
        let outcome = match attempt(&bed).await {
            Ok(outcome) => outcome,
            Err(_) => {
                (has_failed, bed) = (true, bed.restarted(config));
                bed.simulator.clear_faults();
                attempt(&bed).await.unwrap()
            }
        };
        both[who].annotations.extend(outcome.set_annotations);
        seen.push((bed.census(), bed.served()));
    }
    (seen, has_failed)
}

#[tokio::test(start_paused = true)]
async fn an_interruption_at_any_write_converges_and_leaks_nothing() {
    for config in [GROUPS.to_owned(), format!("{SERIAL}\ncascade-delete=false")] {
        let (expected, _) = history(&config, None).await;
        assert_eq!(expected[4].0, [0; 7]);
        for effect in [Effect::Refuse(403), Effect::LoseReply] {
            let mut spared = 0;
            loop {
                let (seen, has_failed) =
                    history(&config, Some(Fault::on_writes(effect.clone()).after(spared))).await;
                assert_eq!(seen, expected, "{config}: after {spared} writes");
                if !has_failed {
                    break;
                }
                spared += 1;
            }
            assert!(spared > 20, "{spared}");
        }
    }
}

fn random_service(number: i32, random: &mut fastrand::Rng) -> Service {
    let choices = [
        INTERNAL,
        MONITOR,
        ("connection-limit", "9"),
        ("lb-method", "SOURCE_IP"),
        ("node-selector", "name=node-0"),
    ];
    let mut annotations = Vec::from_iter(choices.into_iter().filter(|_| random.bool()));
    annotations.extend(random.choice([
        ("x-forwarded-for", "true"),
        ("proxy-protocol", "v2"),
        ("hostname", ""),
    ]));
    let count = random.usize(1..4);
    let mut service = service(number, &random.choose_multiple([53, 80, 443, 8080], count), &annotations);
    service
        .ports
        .iter_mut()
        .filter(|_| random.u8(..4) == 0)
        .for_each(|port| port.set_protocol(Protocol::Udp));
    service.source_ranges.extend(random.bool().then(|| "10.0.0.0/8".into()));
    (service.client_ip_affinity, service.local_traffic_only) = (random.bool(), random.bool());
    Service { health_check_node_port: 32000 + number, ..service }
}

/// What the cloud holds, without ids, and without names, which keep the place that a port first had.
fn substance(bed: &Bed) -> BTreeSet<String> {
    let pools = bed.simulator.all("pools").into_iter().map(|pool| format!("members/{}", text(&pool["id"])));
    let collections = ["listeners", "pools", "healthmonitors", "security_group_rules"].map(String::from);
    let items =
        pools.chain(collections).flat_map(|collection| bed.simulator.all(&collection)).map(|mut item| {
            item.as_object_mut().unwrap().retain(|key, _| !key.ends_with("id") && key != "name");
            item.to_string()
        });
    items.chain(bed.served()).chain([format!("{:?}", bed.census())]).collect()
}

#[tokio::test(start_paused = true)]
async fn any_history_of_edits_ends_where_a_fresh_start_does() {
    for seed in 0..12 {
        let (mut random, config) = (fastrand::Rng::with_seed(seed), ["", GROUPS, SERIAL][seed as usize % 3]);
        let (mut bed, mut web) = (Bed::new(config), Service::default());
        let all_nodes = bed.nodes.clone();
        for _ in 0..5 {
            let (mut wish, mut fresh) = (random_service(1, &mut random), Bed::new(config));
            // Without managed groups, only a new Service gets a monitor without asking.
            if wish.local_traffic_only && config != GROUPS {
                wish = annotated(wish, &[MONITOR]);
            }
            bed.nodes = all_nodes[..random.usize(1..4)].to_vec();
            fresh.nodes.clone_from(&bed.nodes);
            web.annotations.retain(|key, _| key.contains("/load-balancer-"));
            web.annotations.extend(wish.annotations.clone());
            web = Service { annotations: web.annotations, ingress: web.ingress, ..wish.clone() };
            let foretold = bed.plan(&[&web]).await;
            bed.writes();
            web = bed.serve(web).await;
            bed.sync(&[&web], None).await;
            let is_quiet = foretold.results[0].changes.is_empty() && foretold.node_changes.is_empty();
            assert_eq!(is_quiet, bed.writes().is_empty(), "seed {seed}");
            fresh.serve(wish).await;
            assert_eq!(substance(&bed), substance(&fresh), "seed {seed}");
            bed.assert_settled(&[&web]).await;
        }
        bed.delete(&web).await.unwrap();
        bed.assert_nothing_is_left();
    }
}
