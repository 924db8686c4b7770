//! Two replicas that work on one Service, as at a failover.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_throttled_write_is_not_sent_after_its_service_was_deleted_through_another_replica() {
    for config in ["", GROUPS] {
        let cut_off = Bed::new(config);
        let web = service(1, &[80], &[]);
        cut_off.simulator.inject(Fault::on_writes(Effect::Refuse(429)));
        timeout(Duration::from_secs(21), cut_off.ensure(&web)).await.unwrap_err();
        cut_off.restarted(config).delete(&web).await.unwrap();
        cut_off.simulator.clear_faults();
        sleep(Duration::from_secs(600)).await;
        cut_off.assert_nothing_is_left();
    }
}

/// Serves a Service while another replica's POST of its load balancer is on the way.
async fn served_twice(bed: &Bed, web: Service) -> Service {
    let slow = bed.restarted("");
    bed.simulator.inject(Fault::on("POST", "loadbalancers", Effect::Delay(Duration::from_secs(60))).times(1));
    timeout(Duration::from_secs(10), slow.ensure(&web)).await.unwrap_err();
    let web = bed.serve(web).await;
    sleep(Duration::from_secs(120)).await;
    assert_eq!(bed.census()[0], 2);
    web
}

#[tokio::test(start_paused = true)]
async fn of_two_load_balancers_for_one_service_the_one_that_it_does_not_use_is_deleted() {
    for annotations in [&[][..], &[INTERNAL]] {
        let bed = Bed::new("");
        let web = served_twice(&bed, service(1, &[80], annotations)).await;
        let changes = bed.plan(&[&web]).await.results.remove(0).changes;
        assert!(changes.len() == 1 && !changes[0].changes_address, "{changes:?}");
        assert_eq!(bed.ensure(&web).await.unwrap().ingress, web.ingress);
        assert_eq!(bed.only("loadbalancers")["id"], id_of(&web));
        bed.assert_settled(&[&web]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_takes_both() {
    let bed = Bed::new("");
    let web = served_twice(&bed, service(1, &[80], &[])).await;
    bed.delete(&web).await.unwrap();
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_namesake_that_this_cluster_did_not_make_is_no_duplicate() {
    let bed = Bed::new("");
    let web = bed.serve(service(1, &[80], &[])).await;
    let namesake = json!({"name": "kube_service_prod_shop_s1", "vip_subnet_id": SUBNET});
    bed.simulator.call("POST", BALANCERS, json!({"loadbalancer": namesake})).unwrap();
    bed.writes();
    bed.ensure(&web).await.unwrap();
    assert_eq!((bed.census()[0], bed.writes()), (2, vec![]));
}

#[tokio::test(start_paused = true)]
async fn one_that_somebody_may_use_is_left_as_an_orphan() {
    let uses: [fn(&Bed, &Value); 4] = [
        |bed, other| {
            let floating = json!({"floating_network_id": PUBLIC_NETWORK, "port_id": other["vip_port_id"]});
            bed.make("floatingip", floating);
        },
        |bed, other| {
            let listener = json!({"loadbalancer_id": other["id"], "protocol": "TCP", "protocol_port": 22});
            bed.simulator
                .call("POST", "/load-balancer/v2/lbaas/listeners", json!({"listener": listener}))
                .unwrap();
        },
        |bed, other| {
            bed.simulator.edit("loadbalancers", text(&other["id"]), |it| {
                it["created_at"] = "2020-01-01T00:00:00".into()
            });
        },
        |bed, other| {
            bed.simulator
                .edit("loadbalancers", text(&other["id"]), |it| it["provisioning_status"] = "ERROR".into());
        },
    ];
    for put_to_use in uses {
        let bed = Bed::new("");
        let web = served_twice(&bed, service(1, &[80], &[])).await;
        put_to_use(&bed, &bed.simulator.all("loadbalancers")[1]);
        bed.assert_settled(&[&web]).await;
        assert_eq!(bed.plan(&[&web]).await.orphans.len(), 1);
    }
}
