//! An edit that is refused leaves the Service served as before, on the same address.

use std::sync::{Arc, Mutex};

use super::{traffic::*, *};

const TLS: (&str, &str) = ("default-tls-container-ref", "vault://shop");
const EXTERNAL_STORE: &str = "container-store=external";

type Edit = fn(Service) -> Service;

fn local(service: Service) -> Service {
    Service { local_traffic_only: true, health_check_node_port: 32000, ..service }
}

fn on_port(number: i32, mut service: Service) -> Service {
    service.ports[0].port = number;
    service
}

/// Each changes something that Octavia cannot change in place, or the address.
const EDITS: [(&str, Edit); 7] = [
    ("PROXY", |web| annotated(web, &[("proxy-protocol", "v2")])),
    ("HTTP", |web| annotated(web, &[("x-forwarded-for", "true")])),
    ("TLS", |web| annotated(web, &[TLS])),
    ("Local", local),
    ("port", |web| on_port(81, web)),
    ("internal", |web| annotated(on_port(81, web), &[INTERNAL, ("lb-method", "SOURCE_IP")])),
    ("internal and open", |web| Service { source_ranges: Vec::new(), ..annotated(web, &[INTERNAL, TLS]) }),
];

async fn served(ports: &[i32]) -> (Bed, Service) {
    let mut bed = Bed::new(EXTERNAL_STORE);
    bed.nodes.truncate(1);
    let web = bed.serve(limited_to(OFFICE, service(1, ports, &[MONITOR]))).await;
    (bed, web)
}

#[tokio::test(start_paused = true)]
async fn whichever_write_of_an_edit_is_refused_the_service_is_served_as_before_or_as_it_asks() {
    for (name, edit) in EDITS {
        let ports: &[i32] = if name == "PROXY" { &[80, 443] } else { &[80] };
        let (reference, web) = served(ports).await;
        reference.writes();
        reference.serve(edit(web)).await;
        let writes = reference.writes();
        let (bed, web) = served(ports).await;
        let before = (bed.flows(), bed.census());
        let edited = edit(web);
        for spared in 0.. {
            bed.simulator.clear_faults();
            bed.simulator.inject(Fault::on_writes(Effect::Refuse(400)).after(spared).times(1));
            let result = bed.ensure(&edited).await;
            if result.is_err() && (bed.flows(), bed.census()) == before {
                continue;
            }
            // Only the removal of a leftover is refused without a rollback. A new address is then published.
            let place = format!("{name}, after {spared} writes: {result:?}");
            // Once the floating IP is released, the record in the load balancer's tags is a leftover too.
            let is_released = bed.simulator.all("floatingips").is_empty();
            let mut rest = writes[spared as usize..].iter().peekable();
            rest.next_if(|write| is_released && *write == "PUT loadbalancers");
            assert!(rest.all(|write| write.starts_with("DELETE")), "{place}");
            assert!(reference.flows().is_subset(&bed.flows()), "{place}");
            assert_eq!(
                result.is_ok_and(|outcome| outcome.unserved.len() == 1),
                name.contains("internal"),
                "{place}"
            );
            break;
        }
        bed.serve(edited).await;
        assert_eq!((bed.flows(), bed.census()), (reference.flows(), reference.census()), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_at_any_write_an_edit_is_finished_or_taken_back_on_the_same_address() {
    for (name, edit) in [EDITS[0], EDITS[6]] {
        let (reference, web) = served(&[80]).await;
        let before = (reference.flows(), reference.census());
        reference.writes();
        reference.serve(edit(web)).await;
        for (spared, is_taken_back) in (0..reference.writes().len()).flat_map(|at| [(at, false), (at, true)])
        {
            let (bed, web) = served(&[80]).await;
            bed.simulator.inject(Fault::on_writes(Effect::Refuse(503)).after(spared as u32));
            let _ = bed.ensure(&edit(web.clone())).await;
            // Only an address that has been released is beyond recall.
            let has_address = !bed.simulator.all("floatingips").is_empty();
            bed.simulator.clear_faults();
            let bed = bed.restarted(EXTERNAL_STORE);
            let expected = if is_taken_back && has_address {
                bed.serve(web).await;
                before.clone()
            } else {
                bed.serve(edit(web)).await;
                (reference.flows(), reference.census())
            };
            assert_eq!((bed.flows(), bed.census()), expected, "{name}, after {spared} writes");
        }
    }
}

/// Runs `Ensure` in a process that dies as it has sent one more than `spared` writes. Says whether it did.
pub async fn dies_in(bed: &Bed, service: &Service, peers: &[&Service], spared: u32) -> bool {
    let death = Arc::new(tokio::sync::Notify::new());
    let tell = death.clone();
    let kill = Effect::Before(Arc::new(move |_| tell.notify_one()));
    bed.simulator.inject(Fault::on_writes(kill).after(spared).times(1));
    let has_died = tokio::select! {
        biased;
        () = death.notified() => true,
        _ = bed.ensure_beside(service, peers) => false,
    };
    tokio::time::sleep(std::time::Duration::from_secs(60)).await;
    bed.simulator.clear_faults();
    has_died
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_at_any_write_a_refused_edit_leaves_the_service_served_as_before() {
    let ovn = format!("{OVN}\n{GROUPS}");
    let outside = limited_to(OFFICE, service(1, &[80, 443], &[]));
    let inside = service(1, &[80, 443], &[INTERNAL]);
    let open_inside: Edit =
        |web| Service { source_ranges: Vec::new(), ..annotated(on_port(81, web), &[INTERNAL]) };
    let expose: Edit = |web| limited_to(OFFICE, on_port(81, without(INTERNAL.0, web)));
    // What the cloud refuses is the last write that the edit needs, so it never gets further than that.
    let cases = [
        (EXTERNAL_STORE, &outside, EDITS[2].1, ("POST", "listeners", "HTTPS\",\"protocol_port\":443")),
        (EXTERNAL_STORE, &outside, EDITS[6].1, ("POST", "listeners", "HTTPS\",\"protocol_port\":443")),
        (&ovn, &outside, open_inside, ("POST", "listeners", "\"protocol_port\":81")),
        ("", &inside, expose, ("POST", "floatingips", "")),
        (&ovn, &inside, expose, ("POST", "floatingips", "")),
    ];
    for (case, (config, web, edit, (method, target, body))) in cases.into_iter().enumerate() {
        for spared in 0.. {
            let mut bed = Bed::new(config);
            bed.nodes.truncate(1);
            let web = bed.serve(web.clone()).await;
            let before = bed.flows();
            let edited = edit(web);
            let refuse =
                || bed.simulator.inject(Fault::on(method, target, Effect::Refuse(400)).with_body(body));
            refuse();
            if !dies_in(&bed, &edited, &[], spared).await {
                assert!(spared > 5, "case {case} has only {spared} writes");
                break;
            }
            refuse();
            // The next request may be one that never gets as far as the cloud.
            let next = if spared % 2 == 0 { edited } else { annotated(edited, &[("lb-method", "FASTEST")]) };
            bed.restarted(config).ensure(&next).await.unwrap_err();
            assert_eq!(bed.flows(), before, "case {case}, after {spared} writes");
            assert!(!bed.only("loadbalancers")["tags"].to_string().contains("cloudgate_undo"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_is_deleted_in_the_middle_of_an_edit_leaves_no_tag() {
    for spared in 0.. {
        let bed = Bed::new("");
        let owner = bed.serve(service(1, &[80], &[])).await;
        let before = (bed.only("loadbalancers")["tags"].take(), bed.census());
        let guest = bed.serve(service(2, &[81], &[(ID, id_of(&owner))])).await;
        let edited = annotated(guest, &[("x-forwarded-for", "true")]);
        if !dies_in(&bed, &edited, &[], spared).await {
            break;
        }
        bed.restarted("").delete(&edited).await.unwrap();
        assert_eq!((bed.only("loadbalancers")["tags"].take(), bed.census()), before);
    }
}

/// Records whether the Service was served as at first before each write.
fn watch(bed: &Bed) -> Arc<Mutex<Vec<bool>>> {
    let (onlooker, before) = (bed.restarted(""), bed.flows());
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = seen.clone();
    let look = move |_: &Simulator| record.lock().unwrap().push(onlooker.flows() == before);
    bed.simulator.inject(Fault::on_writes(Effect::Before(Arc::new(look))));
    seen
}

#[tokio::test(start_paused = true)]
async fn settings_that_octavia_refuses_or_fails_interrupt_nothing_however_often_they_are_tried() {
    let cases: [(Annotations<'_>, &str); 5] = [
        (&[TLS], "vault://shop"),
        (&[TLS, INTERNAL], "vault://shop"),
        (&[("proxy-protocol", "v2")], "PROXYV2"),
        (&[("x-forwarded-for", "true")], "X-Forwarded-For"),
        (&[("proxy-protocol", "v1"), INTERNAL], "healthmonitor"),
    ];
    for (annotations, culprit) in cases {
        for fails_later in [false, true] {
            let (bed, web) = served(&[80]).await;
            let before = (bed.flows(), bed.census());
            if fails_later {
                bed.simulator.inject(Fault::on("POST", "", Effect::FailOperation).with_body(culprit));
                bed.simulator.inject(Fault::on("PUT", "", Effect::FailOperation).with_body("\"name\""));
            } else {
                bed.simulator.inject(Fault::on_writes(Effect::Refuse(400)).with_body(culprit));
            }
            let seen = watch(&bed);
            for _ in 0..2 {
                bed.ensure(&annotated(web.clone(), annotations)).await.unwrap_err();
            }
            assert!(seen.lock().unwrap().iter().all(|is_served| *is_served), "{annotations:?}");
            assert_eq!((bed.flows(), bed.census()), before, "{annotations:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_ovn_cannot_do_is_refused_and_costs_no_port() {
    for annotation in [("proxy-protocol", "true"), ("x-forwarded-for", "true"), ("lb-method", "ROUND_ROBIN")]
    {
        let bed = Bed::new(OVN);
        let web = bed.serve(service(1, &[80], &[])).await;
        let before = bed.flows();
        assert_eq!(reason(bed.ensure(&annotated(web, &[annotation, INTERNAL])).await), "CloudRefused");
        assert_eq!(bed.flows(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn an_internal_service_that_gets_no_floating_ip_keeps_its_ports_and_clients() {
    let bed = Bed::with(Settings { max_floating_ips: 0, ..Settings::default() }, "");
    let inside = bed.serve(service(1, &[80, 8080], &[INTERNAL])).await;
    let before = bed.flows();
    let mut outside = limited_to(OFFICE, without(INTERNAL.0, inside));
    outside.ports.pop();
    assert_eq!(reason(bed.ensure(&outside).await), "QuotaExceeded");
    assert_eq!(bed.flows(), before);
}

#[tokio::test(start_paused = true)]
async fn nothing_that_is_meant_for_the_inside_is_ever_open_on_the_public_address() {
    for config in [String::new(), format!("{OVN}\n{GROUPS}")] {
        let bed = Bed::new(&config);
        let outside = bed.serve(limited_to(OFFICE, service(1, &[80], &[]))).await;
        let onlooker = bed.restarted(&config);
        let look = move |_: &Simulator| {
            let mut public = onlooker.flows().into_iter().filter(|flow| flow.address.starts_with("198.18."));
            assert_eq!(public.find(|flow| (flow.port, flow.client) != (80, CLIENTS[0])), None);
        };
        bed.simulator.inject(Fault::on("", "", Effect::Before(Arc::new(look))));
        let wish = Service {
            ports: service(1, &[80, 8080], &[]).ports,
            source_ranges: Vec::new(),
            ..outside.clone()
        };
        let inside = bed.serve(annotated(wish, &[INTERNAL])).await;
        assert_eq!(bed.clients_of(&inside).len(), 3);
        let outside = bed.serve(Service { ingress: inside.ingress, ..outside }).await;
        assert_eq!(bed.clients_of(&outside).len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_pool_keeps_the_weights_that_somebody_gave_the_members() {
    let bed = Bed::new("");
    let web = bed.serve(service(1, &[80], &[])).await;
    let members = || format!("members/{}", text(&bed.only("pools")["id"]));
    bed.simulator
        .edit(&members(), text(&bed.simulator.all(&members())[0]["id"]), |one| one["weight"] = 7.into());
    bed.serve(annotated(web, &[("proxy-protocol", "true")])).await;
    assert_eq!(bed.simulator.all(&members())[0]["weight"], 7);
}

#[tokio::test(start_paused = true)]
async fn a_refused_edit_does_not_harm_the_service_when_the_nodes_change() {
    let edits: [Annotations<'_>; 4] = [
        &[("node-selector", "name=nobody")],
        &[("member-subnet-id", ROUTER)],
        &[(MONITOR.0, "false"), ("lb-method", "FASTEST")],
        &[(ID, "none")],
    ];
    for annotations in edits {
        let mut bed = Bed::new(GROUPS);
        let web = annotated(bed.serve(local(service(1, &[80], &[MONITOR]))).await, annotations);
        let before = bed.flows();
        bed.ensure(&web).await.unwrap_err();
        bed.add_node();
        assert_eq!(bed.sync(&[&web], None).await, [], "{annotations:?}");
        assert!(bed.flows().is_superset(&before), "{annotations:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn another_subnet_is_named_as_ignored_and_closes_no_node_port() {
    let bed = Bed::new(GROUPS);
    let web = bed.serve(service(1, &[80], &[])).await;
    let before = bed.flows();
    let subnet = bed.make("subnet", json!({"network_id": NETWORK, "cidr": "10.9.0.0/24"}));
    for (key, expected) in [("subnet-id", vec!["PlacementIgnored"]), ("member-subnet-id", vec![])] {
        let outcome = bed.ensure(&annotated(web.clone(), &[(key, text(&subnet["id"]))])).await.unwrap();
        assert_eq!((reasons(&outcome.unserved), bed.flows()), (expected, before.clone()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_internal_lb_in_the_config_moves_no_address_until_the_service_asks() {
    for (first, second) in [(false, true), (true, false)] {
        let bed = Bed::new(&format!("internal-lb={first}"));
        let web = bed.serve(service(1, &[80], &[])).await;
        let bed = bed.restarted(&format!("internal-lb={second}"));
        bed.writes();
        let outcome = bed.ensure(&web).await.unwrap();
        assert_eq!(
            (reasons(&outcome.unserved), &outcome.ingress),
            (vec!["AddressWouldChange"], &web.ingress)
        );
        assert_eq!(bed.writes(), [""; 0]);
        let moved = bed.serve(annotated(web, &[(INTERNAL.0, &second.to_string())])).await;
        assert_eq!(moved.ingress[0].ip.starts_with("10."), second);
    }
}

#[tokio::test(start_paused = true)]
async fn what_another_provider_made_internal_stays_so_when_internal_lb_is_switched_off() {
    let bed = Bed::new("internal-lb=true");
    let web = bed.serve(service(1, &[80], &[])).await;
    bed.simulator.edit("loadbalancers", id_of(&web), |one| one["tags"] = json!([one["name"]]));
    let bed = bed.restarted("");
    bed.writes();
    let outcome = bed.ensure(&web).await.unwrap();
    assert_eq!((&outcome.ingress, bed.writes()), (&web.ingress, vec![]));
    assert_eq!(reasons(&outcome.unserved), ["AddressWouldChange"]);
    assert!(bed.serve(annotated(web, &[(INTERNAL.0, "false")])).await.ingress[0].ip.starts_with("198.18."));
}

#[tokio::test(start_paused = true)]
async fn an_annotation_that_was_removed_under_internal_lb_exposes_nothing_when_that_is_switched_off() {
    let bed = Bed::new("internal-lb=true");
    let web = bed.serve(service(1, &[80], &[INTERNAL])).await;
    let web = bed.serve(without(INTERNAL.0, web)).await;
    assert_eq!(bed.restarted("").ensure(&web).await.unwrap().ingress, web.ingress);
}

#[tokio::test(start_paused = true)]
async fn a_mistyped_id_does_not_cost_a_failed_load_balancer_its_address() {
    let bed = Bed::new("");
    let web = bed.serve(service(1, &[80], &[INTERNAL])).await;
    bed.simulator.edit("loadbalancers", id_of(&web), |one| one["provisioning_status"] = "ERROR".into());
    assert_eq!(reason(bed.ensure(&annotated(web, &[(ID, ROUTER)])).await), "LoadBalancerInError");
    assert_eq!(bed.census()[0], 1);
}

#[tokio::test(start_paused = true)]
async fn a_floating_ip_that_has_come_loose_returns_even_without_the_annotations() {
    let bed = Bed::new("");
    let web = bed.serve(service(1, &[80], &[])).await;
    bed.delete_balancer_by_hand(&web);
    assert_eq!(
        bed.serve(Service { annotations: Default::default(), ..web.clone() }).await.ingress,
        web.ingress
    );
}

#[tokio::test(start_paused = true)]
async fn an_internal_service_gets_its_vip_again_after_its_load_balancer_was_deleted_by_hand() {
    let bed = Bed::new("");
    // Its deletion frees a lower address, which Neutron would give out first.
    let first = bed.serve(service(1, &[80], &[INTERNAL])).await;
    let web = bed.serve(service(2, &[80], &[INTERNAL])).await;
    bed.delete_balancer_by_hand(&first);
    bed.delete_balancer_by_hand(&web);
    let again = bed.serve(web.clone()).await;
    assert_eq!(again.ingress, web.ingress);

    bed.delete_balancer_by_hand(&again);
    let rival = bed.serve(asking(&web.ingress[0].ip, service(3, &[80], &[INTERNAL]))).await;
    assert_ne!(bed.serve(again).await.ingress, rival.ingress);
}

#[tokio::test(start_paused = true)]
async fn a_deposed_leaders_delete_spares_a_restored_service_on_a_replica_that_missed_the_fence() {
    let bed = Bed::new("");
    let old = bed.serve(service(1, &[80], &[])).await;
    let leader_until = cloudgate_runtime::clock::unix_nanos(tokio::time::Instant::now());
    let restored = bed.serve(Service { uid: service(9, &[], &[]).uid, ..service(1, &[80], &[]) }).await;
    assert_eq!(restored.ingress, old.ingress);
    let before = bed.census();

    let mut late = bed.restarted("");
    late.cluster.leader_until = leader_until;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(reason(late.delete(&old).await), "RequestExpired");
    assert_eq!(bed.census(), before);
}
