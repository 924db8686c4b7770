//! No Service takes, relabels or releases what another Service, a node or another cluster uses.

use std::time::Duration;

use super::{ownership::second_cluster, traffic::*, *};

const KEEP: (&str, &str) = ("keep-floatingip", "true");

async fn sharers(bed: &Bed, annotations: [Annotations<'_>; 2]) -> [Service; 2] {
    let owner = bed.serve(service(1, &[80], annotations[0])).await;
    let guest = bed.serve(annotated(service(2, &[81], &[(ID, id_of(&owner))]), annotations[1])).await;
    [owner, guest]
}

#[tokio::test(start_paused = true)]
async fn any_sharers_keep_floatingip_counts_whoever_leaves_last() {
    for (keeper, first) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let bed = Bed::new("");
        let mut annotations: [Annotations<'_>; 2] = [&[], &[]];
        annotations[keeper] = &[KEEP];
        let both = sharers(&bed, annotations).await;
        for leaver in [first, 1 - first, first, 1 - first] {
            bed.delete(&both[leaver]).await.unwrap();
        }
        assert_eq!(bed.census(), [0, 0, 0, 0, 1, 0, 0], "{keeper} keeps, {first} leaves first");
        assert_eq!(bed.plan(&[]).await.orphans.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn every_clash_names_the_holder_and_writes_nothing() {
    let bed = Bed::new("");
    let port = bed.make("port", json!({"network_id": NETWORK}));
    let owner = bed.serve(service(1, &[80], &[("port-id", text(&port["id"]))])).await;
    let inside = bed.serve(service(2, &[80], &[INTERNAL])).await;
    let node_port = bed.node_ports().remove(0);
    let cases = [
        (service(3, &[80], &[(ID, id_of(&owner))]), "Service shop/s1"),
        (service(3, &[81], &[(ID, id_of(&inside))]), "Service shop/s2"),
        (service(3, &[80], &[("port-id", text(&port["id"])), INTERNAL]), "Service shop/s1"),
        (service(3, &[80], &[("port-id", text(&node_port["id"]))]), "node node-0"),
        (asking(&owner.ingress[0].ip, service(3, &[80], &[])), "Service shop/s1"),
        (asking(&inside.ingress[0].ip, service(3, &[80], &[INTERNAL])), "Service shop/s2"),
        (asking("10.0.0.3", service(3, &[80], &[INTERNAL])), "node node-1"),
    ];
    bed.writes();
    for (rival, holder) in cases {
        let message = refusal(bed.ensure(&rival).await);
        assert!(message.contains(holder), "{message}");
        bed.delete(&rival).await.unwrap();
    }
    assert_eq!(bed.writes(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn another_services_address_is_not_free_while_it_is_loose() {
    let bed = Bed::new("");
    let web = bed.serve(service(1, &[80], &[])).await;
    bed.delete_balancer_by_hand(&web);
    let rival = asking(&web.ingress[0].ip, service(2, &[80], &[]));
    let message = refusal(bed.ensure_beside(&rival, &[&web]).await);
    assert!(message.starts_with("AddressInUse") && message.contains("Service shop/s1"), "{message}");
    assert_eq!(bed.serve(web.clone()).await.ingress, web.ingress);
}

#[tokio::test(start_paused = true)]
async fn a_guest_whose_tags_were_removed_by_hand_keeps_its_listener_and_its_address() {
    let bed = Bed::new("");
    let [owner, guest] = sharers(&bed, [&[], &[]]).await;
    let before = bed.flows();
    bed.simulator
        .edit("listeners", text(&bed.simulator.all("listeners")[1]["id"]), |one| one["tags"] = json!([]));
    bed.serve(owner.clone()).await;
    bed.serve(guest).await;
    bed.simulator.edit("loadbalancers", id_of(&owner), |one| drop(one["tags"].as_array_mut().unwrap().pop()));
    assert!(refusal(bed.ensure(&annotated(owner, &[INTERNAL])).await).contains("Service shop/s2"));
    assert_eq!(bed.flows(), before);
}

#[tokio::test(start_paused = true)]
async fn the_guard_stops_a_write_to_a_pool_that_a_sharers_listener_uses_and_previews_say_so() {
    let bed = Bed::new("");
    let [owner, guest] = sharers(&bed, [&[], &[]]).await;
    let listeners = bed.simulator.all("listeners");
    let owners_pool = listeners[0]["default_pool_id"].clone();
    bed.simulator.edit("listeners", text(&listeners[1]["id"]), |one| one["default_pool_id"] = owners_pool);
    bed.writes();
    assert_eq!(bed.plan(&[&guest]).await.results[0].error.as_ref().unwrap().reason, "ReachesBeyondService");
    assert!(refusal(bed.ensure(&guest).await).contains("which Service shop/s1 uses"));
    assert_eq!((bed.writes(), bed.clients_of(&owner).len()), (vec![], 3));
}

#[tokio::test(start_paused = true)]
async fn sharers_that_swap_their_ports_are_both_served() {
    let bed = Bed::new("");
    let [mut owner, mut guest] = sharers(&bed, [&[], &[]]).await;
    owner.ports[0].port = 81;
    let before = bed.flows();
    assert_eq!(reason(bed.ensure_beside(&owner, &[&guest]).await), "PortInUse");
    assert_eq!(bed.flows(), before, "the guest still wants its port");

    guest.ports[0].port = 80;
    assert_eq!(reason(bed.ensure_beside(&owner, &[&guest]).await), "PortSwapPending");
    assert_eq!(bed.flows(), before, "the guest has yet to show that it can move");
    assert_eq!(reason(bed.ensure_beside(&guest, &[&owner]).await), "PortSwapPending");
    assert_eq!(reason(bed.ensure_beside(&guest, &[&owner]).await), "PortSwapPending");
    assert_eq!(
        reason(bed.ensure_beside(&owner, &[&guest]).await),
        "PortSwapPending",
        "the guest has no port"
    );
    bed.ensure_beside(&guest, &[&owner]).await.unwrap();
    bed.ensure_beside(&owner, &[&guest]).await.unwrap();
    assert_eq!(bed.census(), [1, 2, 2, 0, 1, 0, 0]);
    let expected = ["TCP 80 > TCP .2:30020 .3:30020 .4:30020", "TCP 81 > TCP .2:30010 .3:30010 .4:30010"];
    assert_eq!(bed.served(), set(expected));
}

#[tokio::test(start_paused = true)]
async fn a_swap_of_ports_that_is_refused_for_one_sharer_leaves_both_on_their_old_ports() {
    for (target, first) in [("listeners", 0), ("listeners", 1), ("pools", 0)] {
        let bed = Bed::new("");
        let mut both = sharers(&bed, [&[], &[]]).await;
        let before = bed.flows();
        (both[0].ports[0].port, both[1].ports[0].port) = (81, 80);
        bed.simulator.inject(Fault::on("POST", target, Effect::Refuse(400)).with_body("shop_s1"));
        // The owner is tried until the cloud refuses it, and the guest once more.
        for who in [first, 1 - first].into_iter().cycle().take(6) {
            if reason(bed.restarted("").ensure_beside(&both[who], &[&both[1 - who]]).await) == "CloudRefused"
            {
                break;
            }
        }
        bed.restarted("").ensure_beside(&both[1], &[&both[0]]).await.unwrap_err();
        assert_eq!(bed.flows(), before, "{target}, {first} first");
    }
}

/// Services on one load balancer, each edited to ask for the port of the next.
async fn ring(bed: &Bed, size: i32) -> (Vec<Service>, BTreeSet<Flow>) {
    let mut all = vec![bed.serve(service(1, &[80], &[])).await];
    for number in 2..=size {
        all.push(bed.serve(service(number, &[79 + number], &[(ID, id_of(&all[0]))])).await);
    }
    for (index, one) in (1..).zip(&mut all) {
        one.ports[0].port = 80 + index % size;
    }
    (all, bed.flows())
}

async fn turn_of(bed: &Bed, all: &[Service], who: usize) -> Result<Outcome, Failure> {
    let peers = Vec::from_iter(all.iter().filter(|other| other.uid != all[who].uid));
    bed.ensure_beside(&all[who], &peers).await
}

#[tokio::test(start_paused = true)]
async fn a_swap_whose_real_listener_is_refused_is_taken_back_and_tried_again_only_later() {
    for (size, port) in [(2, 80), (2, 81), (3, 80), (3, 81), (3, 82)] {
        let bed = Bed::new("max-shared-lb=3");
        let (all, before) = ring(&bed, size).await;
        let refused = all.iter().find(|one| one.ports[0].port == port).unwrap();
        let fault =
            Fault::on("POST", "listeners", Effect::Refuse(400)).with_body(&format!("shop_{}", refused.name));
        bed.simulator.inject(fault.with_body(&format!("\"protocol_port\":{port}")));
        let rounds = async |count: usize| {
            let mut served = 0;
            for who in (0..all.len()).cycle().take(count * all.len()) {
                let result = turn_of(&bed, &all, who).await;
                let is_closed = all.iter().any(|one| bed.clients_of(one).is_empty());
                let wait = result.as_ref().err().map(|failure| failure.wait_given(Duration::from_secs(300)));
                assert!(
                    !is_closed || wait.is_none_or(|wait| wait.as_secs() <= 10),
                    "{size}, {port}: {result:?}"
                );
                served += usize::from(result.is_ok());
            }
            served
        };
        assert_eq!(rounds(7).await, 0, "{size}, {port}");
        assert_eq!(bed.flows(), before, "{size}, {port}");
        bed.writes();
        rounds(1).await;
        assert_eq!(bed.writes(), [""; 0], "{size}, {port}");

        bed.simulator.clear_faults();
        tokio::time::advance(Duration::from_secs(600)).await;
        rounds(4).await;
        assert_eq!(
            (rounds(1).await, &bed.census()[1..3]),
            (all.len(), &[all.len(); 2][..]),
            "{size}, {port}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn new_processes_take_back_a_half_done_swap_after_a_failed_listener_or_a_change_of_mind() {
    for changes_mind in [false, true] {
        let bed = Bed::new("");
        let (mut all, before) = ring(&bed, 2).await;
        // The guest gives way, and the owner moves.
        for who in [0, 1, 0] {
            assert_eq!(reason(turn_of(&bed.restarted(""), &all, who).await), "PortSwapPending");
        }
        if changes_mind {
            all[1].ports[0].port = 81;
        } else {
            let fault = Fault::on("POST", "listeners", Effect::FailOperation).with_body("listener_0");
            bed.simulator.inject(fault.times(1));
            bed.simulator.inject(Fault::on("PUT", "listeners", Effect::FailOperation));
            assert_eq!(reason(turn_of(&bed.restarted(""), &all, 1).await), "CloudOperationFailed");
        }
        assert_eq!(reason(turn_of(&bed.restarted(""), &all, 0).await), "PortInUse");
        assert_eq!(turn_of(&bed.restarted(""), &all, 1).await.is_ok(), changes_mind);
        assert_eq!((bed.flows(), bed.census()), (before, [1, 2, 2, 0, 1, 0, 0]), "{changes_mind}");
    }
}

const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

fn misspelling_its_ranges(service: Service) -> Service {
    annotated(without(RANGES, service), &[("service.beta.kubernetes.io/load-balancer-source-range", OFFICE)])
}

#[tokio::test(start_paused = true)]
async fn a_sharer_whose_edit_will_be_refused_does_not_give_way() {
    type Mistake = fn(Service) -> Service;
    let mistakes: [(&str, Mistake); 5] = [
        ("method", |web| annotated(web, &[("lb-method", "SOURCE_IP_PORT")])),
        ("ranges", misspelling_its_ranges),
        ("monitor", |web| annotated(web, &[MONITOR])),
        ("unreadable", |web| annotated(web, &[("proxy-protocol", "yes")])),
        ("internal", |web| annotated(web, &[INTERNAL])),
    ];
    for (name, mistake) in mistakes {
        let bed = Bed::new("");
        let [mut owner, mut guest] = sharers(&bed, [&[(RANGES, OFFICE)], &[]]).await;
        let before = bed.flows();
        (owner.ports[0].port, guest.ports[0].port) = (81, 80);
        let owner = mistake(owner);
        bed.simulator.inject(Fault::on("POST", "healthmonitors", Effect::Refuse(400)));
        for _ in 0..2 {
            assert_eq!(reason(bed.ensure_beside(&guest, &[&owner]).await), "PortSwapPending", "{name}");
            let refused = reason(bed.ensure_beside(&owner, &[&guest]).await);
            assert_eq!(bed.flows(), before, "{name}");
            assert_ne!(refused, "PortSwapPending", "{name}");
        }
        // The guest's trial and its new pool wait for the owner. Nothing of the owner's is left over.
        assert_eq!(bed.census()[1..4], [3, 3, 0], "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sharer_that_has_given_way_is_not_opened_to_all_by_a_typing_error() {
    let bed = Bed::new("");
    let [mut owner, mut guest] = sharers(&bed, [&[(RANGES, OFFICE)], &[]]).await;
    (owner.ports[0].port, guest.ports[0].port) = (81, 80);
    bed.ensure_beside(&guest, &[&owner]).await.unwrap_err();
    bed.ensure_beside(&owner, &[&guest]).await.unwrap_err();
    assert_eq!(reason(bed.ensure_beside(&guest, &[&owner]).await), "PortSwapPending");
    let mistyped = misspelling_its_ranges(owner.clone());
    for _ in 0..2 {
        assert_eq!(reason(bed.ensure_beside(&mistyped, &[&guest]).await), "MisspeltAnnotation");
    }
    bed.ensure_beside(&owner, &[&guest]).await.unwrap();
    bed.ensure_beside(&guest, &[&owner]).await.unwrap();
    assert_eq!((bed.clients_of(&owner).len(), bed.census()), (1, [1, 2, 2, 0, 1, 0, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_moves_between_load_balancers_leaves_nothing_on_the_old_one() {
    let bed = Bed::new("");
    let host = bed.serve(service(1, &[80], &[])).await;
    let alone = bed.serve(service(2, &[81], &[])).await;
    let guest = bed.serve(annotated(alone, &[(ID, id_of(&host))])).await;
    assert_eq!((&guest.ingress, bed.census()), (&host.ingress, [1, 2, 2, 0, 1, 0, 0]));
    let alone = bed.serve(without(ID, guest)).await;
    assert_eq!(bed.census(), [2, 2, 2, 0, 2, 0, 0]);
    assert_eq!(bed.plan(&[&host, &alone]).await.orphans, []);
}

#[tokio::test(start_paused = true)]
async fn a_refused_move_keeps_no_place_and_the_service_still_follows_the_nodes() {
    let mut bed = Bed::new("");
    let host = bed.serve(service(1, &[80], &[])).await;
    let moving = annotated(bed.serve(service(2, &[81], &[])).await, &[(ID, id_of(&host))]);
    let before = (bed.flows(), bed.census(), bed.simulator.all("loadbalancers"));
    bed.simulator.inject(Fault::on("POST", "pools", Effect::Refuse(400)));
    bed.ensure(&moving).await.unwrap_err();
    assert_eq!((bed.flows(), bed.census(), bed.simulator.all("loadbalancers")), before);
    bed.nodes.truncate(1);
    bed.sync(&[&moving], None).await;
    assert!(bed.served().contains("TCP 81 > TCP .2:30020"));
}

#[tokio::test(start_paused = true)]
async fn a_service_with_a_wrong_load_balancer_id_is_deleted_completely() {
    for leaver in [0, 1] {
        for case in 0..4 {
            let bed = Bed::new("");
            let other = bed.serve(service(3, &[80], &[])).await;
            let hidden = bed.simulator.load("loadbalancers", json!({"project_id": "another"}));
            let before = bed.census();
            let both = sharers(&bed, [&[], &[]]).await;
            bed.delete(&both[1 - leaver]).await.unwrap();
            let id = [ROUTER, "the one of shop", id_of(&other), &hidden][case];
            bed.delete(&annotated(both[leaver].clone(), &[(ID, id)])).await.unwrap();
            assert_eq!(bed.census(), before, "{id}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_is_not_ended_by_a_login_that_sees_neither_the_load_balancer_nor_the_nodes() {
    let bed = Bed::new("");
    let web = bed.serve(service(1, &[80], &[])).await;
    bed.simulator.edit("loadbalancers", id_of(&web), |one| one["project_id"] = "another".into());
    bed.simulator.forget("ports");
    assert!(refusal(bed.delete(&web).await).contains("is in another project"));
}

#[tokio::test(start_paused = true)]
async fn what_somebody_renamed_or_half_deleted_still_goes_with_its_service() {
    let meddlings: [fn(&Bed, &Service); 3] = [
        |bed, web| {
            assert!(bed.simulator.edit("loadbalancers", id_of(web), |one| one["name"] = "shop".into()))
        },
        |bed, web| bed.delete_balancer_by_hand(web),
        |bed, _| {
            let group = bed.simulator.all("security_groups").pop().unwrap();
            bed.simulator.edit("security_groups", text(&group["id"]), |one| one["name"] = "shop".into());
        },
    ];
    for meddle in meddlings {
        let bed = Bed::new(GROUPS);
        let web = bed.serve(service(1, &[80], &[])).await;
        meddle(&bed, &web);
        bed.delete(&web).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_kept_address_that_its_service_no_longer_has_is_an_orphan() {
    let bed = Bed::new("");
    let web = bed.serve(service(1, &[80], &[KEEP])).await;
    let inside = bed.serve(annotated(web.clone(), &[INTERNAL])).await;
    let orphans = bed.plan(&[&inside]).await.orphans;
    assert!(orphans.len() == 1 && orphans[0].reason.contains(&web.ingress[0].ip), "{orphans:?}");
}

#[tokio::test(start_paused = true)]
async fn a_backup_that_is_restored_into_a_second_cluster_of_the_same_name_touches_nothing() {
    for is_stocks in [true, false] {
        let first = Bed::new(GROUPS);
        let web = if is_stocks {
            first.as_stock_left_it("prod")
        } else {
            first.serve(service(1, &[80], &[])).await
        };
        let (second, twin) = second_cluster(&first, "second");
        let second = second.restarted(GROUPS);
        second.writes();
        for copy in [Service { uid: twin.uid, ..web.clone() }, service(3, &[81], &[(ID, id_of(&web))])] {
            assert_eq!(reason(second.ensure(&copy).await), "LoadBalancerConflict");
            second.sync(&[&copy], None).await;
            second.delete(&copy).await.unwrap();
        }
        assert_eq!(second.writes(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_cluster_with_the_same_node_names_and_addresses_is_told_apart_by_its_network() {
    let first = Bed::new(GROUPS);
    let web = first.as_stock_left_it("prod");
    let network = first.make("network", json!({}));
    let subnet = first.make("subnet", json!({"network_id": network["id"], "cidr": "10.0.0.0/16"}));
    let server = first.simulator.add_server_with(json!({"name": "node-0"}), &[text(&subnet["id"])]).unwrap();
    first
        .simulator
        .edit("ports", &server.port, |port| port["fixed_ips"][0]["ip_address"] = "10.0.0.2".into());
    let (mut second, twin) = second_cluster(&first, "second");
    second.nodes = vec![Node { provider_id: server.provider_id(), ..first.nodes[0].clone() }];
    second.writes();
    assert_eq!(reason(second.ensure(&twin).await), "LoadBalancerConflict");
    assert_eq!(second.writes(), [""; 0]);
    first.assert_settled(&[&web]).await;
}

#[tokio::test(start_paused = true)]
async fn clusters_of_one_name_keep_their_own_security_groups_and_do_not_call_the_others_orphans() {
    let first = Bed::new(GROUPS);
    let web = first.serve(service(1, &[80], &[])).await;
    let before = first.census();
    let (second, twin) = second_cluster(&first, "second");
    let second = second.restarted(GROUPS);
    let twin = second.serve(twin).await;
    assert_eq!(second.plan(&[&twin]).await.orphans, []);
    assert_eq!(first.clients_of(&twin), CLIENTS.into());
    second.delete(&twin).await.unwrap();
    assert_eq!(first.census(), before);
    first.assert_settled(&[&web]).await;
}
