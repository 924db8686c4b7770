//! Seeded runs of edits, mistakes and refusals, judged by where packets get to.

use std::time::Duration;

use fastrand::Rng;

use super::{
    crashes::dies_in,
    firewalls::{edit_by_hand, hand_edits},
    reach::{PORTS, Reach},
    *,
};

const SEEDS: u64 = 12;
const EDITS: usize = 14;

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

/// One setting is changed, for better or worse. `addresses` are reserved, other Services' or nodes'.
fn edited(random: &mut Rng, mut web: Service, addresses: &[String]) -> Service {
    match random.u8(..9) {
        0 | 1 => {
            let ports =
                BTreeSet::from_iter((0..pick(random, &[1, 2, 12])).map(|_| i32::from(pick(random, &PORTS))));
            let protocol = pick(random, &[Protocol::Tcp, Protocol::Tcp, Protocol::Udp]);
            return with_ports(web, protocol, &Vec::from_iter(ports));
        }
        2 => return annotated(web, TYPE, pick(random, &["Internal", "External", "Interal"])),
        3 => return annotated(web, TIER, pick(random, &["Standard", "Premium", "cheap"])),
        4 => return annotated(web, SUBNET, pick(random, &["apps", "default", "none"])),
        5 => web.load_balancer_ip = pick(random, addresses),
        6 => web.source_ranges = vec![pick(random, &["192.0.2.7/24", "0.0.0.0/0", "10.0.0.0/33"]).into()],
        7 => web.client_ip_affinity ^= true,
        _ => web.local_traffic_only ^= true,
    }
    web
}

/// Nothing here refuses what the Service has already, since then nothing could put that back.
fn make_the_cloud_refuse(random: &mut Rng, bed: &Bed, number: usize) {
    let rule = bed.rule(number);
    let shape =
        |rule: &Value| json!([rule["IPAddress"], rule["IPProtocol"], rule["portRange"], rule["ports"]]);
    let firewall = bed.firewall(number);
    let access = |rule: &Value| json!([rule["allowed"], rule["sourceRanges"], rule["destinationRanges"]]);
    match random.u8(..8) {
        0 => bed.cloud.forbid(|it| is_kind(it, "addresses")),
        1 => bed.cloud.forbid(|it| is_kind(it, "forwardingRules")),
        2 => bed.cloud.forbid(move |it| {
            is_kind(it, "forwardingRules") && it["name"] == rule["name"] && shape(it) != shape(&rule)
        }),
        3 => bed.cloud.forbid(move |it| it["name"] == firewall["name"] && access(it) != access(&firewall)),
        _ => {}
    }
}

fn reach_of_others(bed: &Bed, all: &[Service], number: usize) -> Vec<Reach> {
    let others = all.iter().enumerate().filter(|(index, _)| *index != number);
    others.map(|(_, other)| bed.reach_of(other)).chain([bed.reach_of_instances()]).collect()
}

#[tokio::test(start_paused = true)]
async fn refused_edits_change_nothing_no_edit_reaches_further_and_ready_means_served() {
    let (mut refused, mut ready) = (0, 0);
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let mut bed = Bed::start().await;
        let has_empty_zone = seed % 2 == 1;
        if has_empty_zone {
            bed.nodes.pop();
        }
        // A machine that is no node, and has the nodes' tag.
        bed.cloud.add_instances(3..4);
        let shared = json!({"addressType": "INTERNAL", "purpose": "SHARED_LOADBALANCER_VIP"});
        let mut known = vec![String::new(), bed.reserve("public", json!({})), bed.reserve("private", shared)];
        known.extend(["10.128.0.1", "10.128.0.4", "10.128.7.7"].map(String::from));
        let reserved = bed.cloud.made();
        let mut all = Vec::new();
        for (number, side) in ["External", "Internal", "External"].into_iter().enumerate() {
            all.push(bed.serve(service(number, &[80], &[(TYPE, side)])).await);
        }
        for step in 0..EDITS {
            let number = random.usize(..all.len());
            let addresses = [known.clone(), all.iter().map(|it| it.ingress[0].ip.clone()).collect()].concat();
            let mut web = all[number].clone();
            for _ in 0..random.u8(1..3) {
                web = edited(&mut random, web, &addresses);
            }
            let story = format!("seed {seed}, step {step}: {web:?}");
            let own = bed.reach_of(&web);
            let others = reach_of_others(&bed, &all, number);
            if random.u8(..5) == 0 {
                let path = text(&bed.firewall(number)["selfLink"]).to_owned();
                edit_by_hand(&bed, &path, &pick(&mut random, &hand_edits()));
                bed.ensure(&all[number]).await;
            }
            make_the_cloud_refuse(&mut random, &bed, number);
            match random.u8(..6) {
                0 => lists::hide(&bed, pick(&mut random, &lists::KINDS)),
                1 | 2 if has_empty_zone => bed.cloud.fail_zone(zone_of(2)),
                _ => {}
            }
            if random.u8(..3) == 0 {
                dies_in(&mut bed, &web, random.usize(1..9)).await;
                tokio::time::sleep(Duration::from_secs(60)).await;
                assert_eq!(reach_of_others(&bed, &all, number), others, "{story}");
            }
            let (method, status) = [("GET", 403), ("POST", 429), ("DELETE", 403), ("PATCH", 429)][step % 4];
            bed.cloud.inject(
                method,
                "",
                cloudgate_simulators::gce::Effect::Refuse(status, "rateLimitExceeded"),
                step % 3,
            );
            match bed.try_ensure(&web).await {
                Ok(outcome) => {
                    assert_eq!(outcome.unserved, [], "{story}");
                    bed.assert_served(&web, &outcome.ingress[0].ip);
                    all[number] = Service { ingress: outcome.ingress, ..web };
                    ready += 1;
                }
                Err(refusal) => {
                    assert_eq!(bed.reach_of(&web), own, "{story}: {refusal}");
                    refused += 1;
                }
            }
            assert_eq!(reach_of_others(&bed, &all, number), others, "{story}");
            bed.cloud.clear_faults();
        }
        for service in &all {
            bed.delete(service).await;
        }
        assert_eq!(bed.cloud.made(), reserved, "seed {seed}");
    }
    assert!(refused > 30 && ready > 30, "{refused} refused, {ready} ready");
}
