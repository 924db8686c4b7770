//! Several Services on one load balancer.

use futures::future::join_all;

use super::*;

#[tokio::test(start_paused = true)]
async fn the_last_to_leave_takes_the_load_balancer_along_whoever_it_is() {
    for first_to_leave in [0, 1] {
        let bed = Bed::new("");
        let owner = bed.serve(service(1, &[80], &[])).await;
        let guest = bed.serve(service(2, &[443], &[(ID, id_of(&owner))])).await;
        assert_eq!(guest.ingress, owner.ingress);
        let mut both = vec![&owner, &guest];
        bed.assert_settled(&both).await;
        bed.delete(both.remove(first_to_leave)).await.unwrap();
        assert_eq!(bed.census(), [1, 1, 1, 0, 1, 0, 0]);
        bed.assert_settled(&both).await;
        assert_eq!(bed.plan(&both).await.orphans, []);
        bed.delete(both[0]).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn writes_to_one_load_balancer_queue_and_its_limit_holds() {
    let bed = Bed::new("max-shared-lb=5");
    let owner = bed.serve(service(1, &[80], &[])).await;
    let guests = Vec::from_iter((2..8).map(|number| service(number, &[80 + number], &[(ID, id_of(&owner))])));
    let planned = bed.plan(&Vec::from_iter(&guests)).await.results;
    assert_eq!(planned.iter().filter(|result| result.error.is_some()).count(), 2);
    let results = join_all(guests.iter().map(|guest| bed.ensure(guest))).await;
    let refused = results.into_iter().filter(Result::is_err).map(reason);
    assert_eq!((Vec::from_iter(refused), bed.served().len()), (vec!["CannotShare".to_owned(); 2], 5));
    join_all(guests.iter().chain([&owner]).map(async |one| bed.delete(one).await.unwrap())).await;
    assert!(bed.simulator.take_records().iter().all(|record| record.status != 409));
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_guest_takes_no_port_exposes_nothing_and_its_refusal_changes_nothing() {
    let bed = Bed::new("");
    let outside = bed.serve(service(1, &[80], &[])).await;
    let inside = bed.serve(service(2, &[80], &[INTERNAL])).await;
    bed.writes();
    let cases = [
        (service(3, &[80], &[(ID, id_of(&outside)), ("x-forwarded-for", "true")]), "PortInUse"),
        (service(3, &[81], &[(ID, id_of(&outside)), INTERNAL]), "CannotShare"),
        (service(3, &[81], &[(ID, id_of(&inside))]), "CannotShare"),
        (service(3, &[81], &[(ID, ROUTER)]), "LoadBalancerNotFound"),
    ];
    for (guest, expected) in cases {
        assert_eq!(reason(bed.ensure(&guest).await), expected);
        bed.delete(&guest).await.unwrap();
    }
    assert_eq!(bed.writes(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_that_a_user_made_is_left_as_it_was_found() {
    let bed = Bed::new("");
    let body = json!({"name": "mine", "vip_subnet_id": SUBNET, "listeners": [{"protocol": "TCP", "protocol_port": 22}]});
    let made = &bed.simulator.call("POST", BALANCERS, json!({"loadbalancer": body})).unwrap()["loadbalancer"];
    bed.make("floatingip", json!({"floating_network_id": PUBLIC_NETWORK, "port_id": made["vip_port_id"]}));
    let before = (bed.only("loadbalancers"), bed.census());
    let guest = bed.serve(service(1, &[80], &[(ID, text(&made["id"]))])).await;
    assert_eq!(bed.served().len(), 2);
    bed.delete(&guest).await.unwrap();
    assert_eq!((bed.only("loadbalancers"), bed.census()), before);
}

#[tokio::test(start_paused = true)]
async fn an_owner_cannot_take_the_address_from_its_guest_and_a_guest_makes_no_load_balancer() {
    let bed = Bed::new("");
    let owner = bed.serve(service(1, &[80], &[])).await;
    let guest = bed.serve(service(2, &[81], &[(ID, id_of(&owner))])).await;
    bed.writes();
    assert_eq!(reason(bed.ensure(&annotated(owner.clone(), &[INTERNAL])).await), "CannotShare");
    bed.simulator
        .call("DELETE", &format!("{BALANCERS}/{}?cascade=true", id_of(&owner)), Value::Null)
        .unwrap();
    assert_eq!((reason(bed.ensure(&guest).await), bed.writes()), ("LoadBalancerNotFound".into(), vec![]));
}
