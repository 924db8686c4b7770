//! A Service that takes its address to another load balancer.

use super::*;

const ON_BLUE: (&str, &str) = ("azure-load-balancer-configurations", "blue");
const ON_PROD: (&str, &str) = ("azure-load-balancer-configurations", "prod");
const SIDES: [(&str, &str); 2] = [("azure-load-balancer-internal", "false"), INTERNAL];

pub(super) fn prod_and_blue() -> Value {
    let entries =
        [json!({"name": "prod", "primaryVMSet": "a"}), json!({"name": "blue", "primaryVMSet": "b"})];
    json!({"multipleStandardLoadBalancerConfigurations": entries})
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_that_refuses_a_service_does_so_before_it_leaves_the_old_one() {
    for side in SIDES {
        let bed = Bed::with(Settings::default(), prod_and_blue()).await;
        let web = serve(&bed, &service(1, &[80], &[side, OFFICE, ON_PROD])).await;
        let before = traffic(&bed);
        bed.simulator.inject(Fault::on("PUT", "loadBalancers/blue", Effect::refuse(400, "Odd")));
        bed.writes();
        bed.ensure(&annotated(&web, &[side, OFFICE, ON_BLUE])).await.unwrap_err();
        assert_eq!(traffic(&bed), before);
        assert!(!bed.writes().iter().any(|write| write.path.contains("loadBalancers/prod")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_is_put_back_if_only_its_address_is_refused_wherever_the_process_dies() {
    for side in SIDES {
        for writes in 1.. {
            let bed = Bed::with(Settings::default(), prod_and_blue()).await;
            let web = serve(&bed, &service(1, &[80], &[side, OFFICE, ON_PROD])).await;
            let before = traffic(&bed);
            let frontend = format!(r#""name":"{}""#, prefix(1));
            bed.simulator.inject(
                Fault::on("PUT", "loadBalancers/blue", Effect::refuse(400, "Odd")).with_body(&frontend),
            );
            let moved = annotated(&web, &[side, OFFICE, ON_BLUE]);
            let Some(bed) = killed_after(&bed, writes, &moved).await else { break };
            bed.ensure(&moved).await.unwrap_err();
            assert_eq!(traffic(&bed), before, "{side:?} after {writes} writes");
            assert_eq!(bed.state().members().len(), 3);
            bed.delete(&moved).await.unwrap();
            bed.assert_nothing_is_left();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_move_keeps_the_address_and_leaves_nothing_wherever_the_process_dies() {
    for side in SIDES {
        for writes in 1.. {
            let bed = Bed::with(Settings::default(), prod_and_blue()).await;
            let web = serve(&bed, &service(1, &[80], &[side, OFFICE, ON_PROD])).await;
            let before = traffic(&bed);
            let moved = annotated(&web, &[side, OFFICE, ON_BLUE]);
            let Some(bed) = killed_after(&bed, writes, &moved).await else { break };
            assert_eq!(serve(&bed, &moved).await, moved, "{side:?} after {writes} writes");
            assert_eq!(traffic(&bed), before);
            assert_eq!(bed.names("frontendIPConfigurations"), set([prefix(1)]));
            assert_eq!(bed.state().of_kind("publicIPAddresses").len(), usize::from(side != INTERNAL));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_move_that_is_overtaken_by_another_keeps_the_address_and_leaves_nothing() {
    let entries = ["prod", "blue", "gold"].map(|name| json!({"name": name, "primaryVMSet": name}));
    let config = json!({"multipleStandardLoadBalancerConfigurations": entries});
    for writes in 1.. {
        let bed = Bed::with(Settings::default(), config.clone()).await;
        let web = serve(&bed, &service(1, &[80], &[ON_PROD])).await;
        let Some(bed) = killed_after(&bed, writes, &annotated(&web, &[ON_BLUE])).await else { break };
        let on_gold = annotated(&web, &[("azure-load-balancer-configurations", "gold")]);
        assert_eq!(serve(&bed, &on_gold).await, on_gold, "after {writes} writes");
        bed.delete(&on_gold).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_does_not_move_to_a_load_balancer_that_would_have_no_node() {
    for side in SIDES {
        let bed = Bed::with(Settings::default(), prod_and_blue()).await;
        // It keeps prod in being, and so the nodes there.
        serve(&bed, &service(2, &[80], &[ON_PROD])).await;
        let web = serve(&bed, &service(1, &[80], &[side, ON_PROD])).await;
        bed.writes();
        let refusal = bed.ensure(&annotated(&web, &[side, ON_BLUE])).await.unwrap_err();
        assert_eq!(refusal.detail().reason, "NoBackends");
        assert_eq!(bed.writes().len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_whose_emptying_failed_is_written_again() {
    let bed = Bed::with(Settings::default(), prod_and_blue()).await;
    let inner = serve(&bed, &service(1, &[80], &[INTERNAL, ON_BLUE])).await;
    tamper(&bed.simulator, "loadBalancers/blue-internal", |balancer| {
        push(balancer, "probes", json!({"name": "theirs", "properties": {"protocol": "Tcp", "port": 22}}));
    });
    let fails = Effect::FailOperation { code: "InternalServerError".into() };
    bed.simulator.inject(Fault::on("PUT", "loadBalancers/blue-internal", fails));
    bed.delete(&inner).await.unwrap_err();
    bed.simulator.clear_faults();
    bed.restarted().await.delete(&inner).await.unwrap();
    assert_eq!(bed.get("loadBalancers/blue-internal")["properties"]["provisioningState"], "Succeeded");
}

#[tokio::test(start_paused = true)]
async fn a_private_address_waits_for_its_service_wherever_the_process_dies_also_without_a_status() {
    let mut refusals = 0;
    for has_status in [true, false] {
        for writes in 1.. {
            let bed = Bed::with(Settings::default(), prod_and_blue()).await;
            // The lowest address becomes free, so Azure would not give the mover its own again by chance.
            let gone = serve(&bed, &service(3, &[80], &[INTERNAL, ON_PROD])).await;
            let spare = serve(&bed, &service(4, &[80], &[INTERNAL, ON_PROD])).await;
            let inner = serve(&bed, &service(1, &[80], &[INTERNAL, ON_PROD])).await;
            bed.delete(&gone).await.unwrap();
            bed.delete(&spare).await.unwrap();
            let mut moved = annotated(&inner, &[INTERNAL, ON_BLUE]);
            moved.ingress.retain(|_| has_status);
            let Some(bed) = killed_after(&bed, writes, &moved).await else { break };
            let newcomers = [5, 6].map(|number| service(number, &[80], &[INTERNAL, ON_BLUE]));
            for newcomer in &newcomers {
                if let Err(failure) = bed.ensure(newcomer).await {
                    assert_eq!(failure.detail().reason, "AddressReserved");
                    refusals += 1;
                }
            }
            assert_eq!(serve(&bed, &moved).await.ingress, inner.ingress, "after {writes} writes");
            bed.ensure(&newcomers[0]).await.unwrap();
        }
    }
    assert!(refusals > 0);
}

#[tokio::test(start_paused = true)]
async fn the_address_of_a_mover_that_no_longer_exists_is_not_reserved() {
    for writes in 1.. {
        let bed = Bed::with(Settings::default(), prod_and_blue()).await;
        let inner = serve(&bed, &service(1, &[80], &[INTERNAL, ON_PROD])).await;
        let bed = killed_after(&bed, writes, &annotated(&inner, &[INTERNAL, ON_BLUE])).await.unwrap();
        let newcomer = service(2, &[80], &[INTERNAL, ON_BLUE]);
        if bed.ensure(&newcomer).await.is_ok() {
            continue;
        }
        let gone_uids = failure_of(&bed, &newcomer, &[]).await.0.peer_uids;
        bed.ensure(&Service { gone_uids, ..newcomer }).await.unwrap();
        break;
    }
}
