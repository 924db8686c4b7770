//! A changed cloud config or cluster name changes no address.

use super::*;

const SIDES: [Annotations<'static>; 2] = [&[OFFICE], &[OFFICE, INTERNAL]];

#[tokio::test(start_paused = true)]
async fn another_name_for_the_load_balancer_is_refused_without_a_write() {
    for side in SIDES {
        let bed = Bed::new().await;
        let web = serve(&bed, &service(1, &[80], side)).await;
        let wrong = Bed::on(bed.simulator.clone(), json!({"loadBalancerName": "edge"})).await;
        bed.writes();
        let failure = wrong.ensure(&web).await.unwrap_err();
        assert_eq!(failure.detail().reason, "AddressWouldChange");
        assert!(failure.to_string().contains("load balancer prod") && bed.writes().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_reaches_a_load_balancer_that_the_config_no_longer_names() {
    for side in SIDES {
        let bed = Bed::new().await;
        let web = serve(&bed, &service(1, &[80], side)).await;
        Bed::on(bed.simulator.clone(), json!({"loadBalancerName": "edge"})).await.delete(&web).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn another_group_for_load_balancers_gives_no_service_a_second_private_address() {
    let bed = Bed::new().await;
    let inner = serve(&bed, &service(1, &[80], &[INTERNAL])).await;
    bed.simulator.add_group("edge");
    let before = bed.state();
    let wrong = Bed::on(bed.simulator.clone(), json!({"loadBalancerResourceGroup": "edge"})).await;
    assert_eq!(wrong.ensure(&inner).await.unwrap_err().detail().reason, "AddressWouldChange");
    assert_eq!(bed.state(), before);
}

#[tokio::test(start_paused = true)]
async fn services_leave_an_entry_that_is_removed_from_the_config_with_their_addresses() {
    for side in SIDES {
        let bed = Bed::with(Settings::default(), moves::prod_and_blue()).await;
        serve(&bed, &service(1, &[80], side)).await;
        let web = service(2, &[80], side);
        let web = published(web.clone(), &bed.ensure(&web).await.unwrap());
        assert_eq!(bed.state().of_kind("loadBalancers").len(), 2);
        let before = traffic(&bed);
        let fewer =
            json!({"multipleStandardLoadBalancerConfigurations": [{"name": "prod", "primaryVMSet": "a"}]});
        assert_eq!(serve(&Bed::on(bed.simulator.clone(), fewer).await, &web).await, web);
        assert_eq!(traffic(&bed), before);
        assert_eq!(bed.state().of_kind("loadBalancers").len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_private_address_moves_in_its_own_subnet_after_the_default_has_changed() {
    let on = |name| [INTERNAL, ("azure-load-balancer-configurations", name)];
    let bed = Bed::with(Settings::default(), moves::prod_and_blue()).await;
    let inner = serve(&bed, &service(1, &[80], &on("prod"))).await;
    let mut changes = moves::prod_and_blue();
    changes["subnetName"] = "frontends".into();
    let bed = Bed::on(bed.simulator.clone(), changes).await;
    assert_eq!(serve(&bed, &annotated(&inner, &on("blue"))).await.ingress, inner.ingress);
}

#[tokio::test(start_paused = true)]
async fn a_public_ip_that_has_an_earlier_cluster_name_is_kept() {
    let bed = Bed::with(Settings::default(), json!({"loadBalancerName": "edge"})).await;
    let web = serve(&bed, &service(1, &[80], &[])).await;
    let renamed = Cluster { name: "renamed".into(), ..Cluster::default() };
    let outcome =
        bed.send(EnsureRequest { cluster: Some(renamed), ..Bed::request(&web, &[]) }).await.unwrap();
    assert_eq!(outcome.ingress, web.ingress);
}

#[tokio::test(start_paused = true)]
async fn after_an_accepted_rename_services_move_with_their_addresses_and_leave_nothing() {
    let renamed = || Some(Cluster { name: "renamed".into(), mismatch_accepted: true, ..Cluster::default() });
    for side in SIDES {
        let bed = Bed::new().await;
        let web = serve(&bed, &service(1, &[80], side)).await;
        let before = traffic(&bed);
        let request = EnsureRequest { cluster: renamed(), ..Bed::request(&web, &[]) };
        assert!(bed.plan(request.clone(), false).await.unwrap().iter().all(|change| !change.changes_address));
        assert_eq!(bed.send(request).await.unwrap().ingress, web.ingress);
        assert_eq!((traffic(&bed), bed.pools().len()), (before, 1));
        let cluster = renamed().map(|cluster| Cluster { mismatch_accepted: false, ..cluster });
        let request = DeleteRequest { cluster, service: Some(web), ..DeleteRequest::default() };
        bed.api.delete(Request::new(request)).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn an_inherited_address_stays_through_a_rename_and_goes_with_its_service() {
    // A Service that is refused during the rename comes to it when the acceptance has ended.
    for (config, is_accepted) in [
        (json!({}), true),
        (json!({"loadBalancerName": "edge"}), true),
        (json!({"loadBalancerName": "edge"}), false),
    ] {
        let bed = Bed::with(Settings::default(), config).await;
        let old = serve(&bed, &service(1, &[80], &[(LABEL, "shop")])).await;
        let web = serve(&bed, &Service { uid: service(9, &[80], &[]).uid, ingress: Vec::new(), ..old }).await;
        let renamed = Cluster { name: "renamed".into(), ..Cluster::default() };
        let cluster = Some(Cluster { mismatch_accepted: is_accepted, ..renamed.clone() });
        let outcome = bed.send(EnsureRequest { cluster, ..Bed::request(&web, &[]) }).await.unwrap();
        assert_eq!(outcome.ingress, web.ingress);
        let request =
            DeleteRequest { cluster: Some(renamed), service: Some(web), ..DeleteRequest::default() };
        bed.api.delete(Request::new(request)).await.unwrap();
        assert!(bed.state().of_kind("publicIPAddresses").is_empty());
        if is_accepted {
            bed.assert_nothing_is_left();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_rename_does_not_take_the_pinned_address_of_a_namesake_in_another_cluster() {
    let bed = Bed::new().await;
    let tags = json!({"k8s-azure-cluster-name": "staging", "k8s-azure-service": "shop/s1"});
    let theirs = json!({"location": "eastus", "sku": {"name": "Standard"}, "tags": tags,
        "properties": {"publicIPAllocationMethod": "Static"}});
    bed.simulator.put(&network_id(GROUP, "publicIPAddresses/theirs"), theirs).unwrap();
    let web = serve(&bed, &service(1, &[80], &[("azure-pip-name", "theirs")])).await;
    assert_eq!(format!("{}/{}", web.namespace, web.name), tags["k8s-azure-service"]);
    bed.send(after_rename(&web, &[], nodes(0..3))).await.unwrap();
    assert_eq!(
        Vec::from_iter(bed.state().of_kind("publicIPAddresses").iter().map(|it| &it["tags"])),
        [&tags]
    );
}

#[tokio::test(start_paused = true)]
async fn of_two_clusters_that_both_found_no_load_balancer_only_one_writes_to_it() {
    let first = Bed::new().await;
    let second = first.restarted().await;
    let founding = |number: i32| {
        let cluster = Cluster { found_no_services: true, ..cluster().unwrap() };
        let own_nodes = Some(nodes([number as usize]));
        EnsureRequest {
            cluster: Some(cluster),
            nodes: own_nodes,
            ..Bed::request(&service(number, &[80], &[]), &[])
        }
    };
    let (one, other) = tokio::join!(first.send(founding(1)), second.send(founding(2)));
    let (winner, number, refusal) = if one.is_ok() { (&first, 1, other) } else { (&second, 2, one) };
    assert_eq!(refusal.unwrap_err().detail().reason, "PlaceChanged");
    assert_eq!(first.names("loadBalancingRules"), set([format!("{}-TCP-80", prefix(number))]));
    assert_eq!(first.pools()["prod/prod"], set([node_address(number as usize)]));
    winner.send(founding(3)).await.unwrap();
}

pub(super) fn after_rename(service: &Service, peers: &[&Service], nodes: NodeList) -> EnsureRequest {
    let cluster = Some(Cluster { name: "renamed".into(), mismatch_accepted: true, ..Cluster::default() });
    let service = Service { peers_are_complete: true, ..service.clone() };
    EnsureRequest { cluster, nodes: Some(nodes), ..Bed::request(&service, peers) }
}

#[tokio::test(start_paused = true)]
async fn no_service_takes_the_private_address_of_one_that_is_between_load_balancers() {
    for tenths in (0..60).step_by(5) {
        let bed = Bed::new().await;
        let first = serve(&bed, &service(1, &[80], &[INTERNAL])).await;
        let second = serve(&bed, &service(2, &[80], &[INTERNAL])).await;
        let late = async |service: &Service| {
            sleep(Duration::from_millis(100 * tenths)).await;
            bed.send(after_rename(service, &[], nodes(0..3))).await.unwrap().ingress
        };
        let newcomer = service(3, &[80], &[INTERNAL]);
        let (moved, moved_late, _) =
            tokio::join!(bed.send(after_rename(&first, &[], nodes(0..3))), late(&second), late(&newcomer));
        assert_eq!([moved.unwrap().ingress, moved_late], [first.ingress, second.ingress], "{tenths}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_pools_of_interfaces_a_rename_moves_no_service_until_all_can_move() {
    let bed = interfaces::bed().await;
    let machines = || interfaces::list(0..5);
    let served = async |service: Service| {
        let request = EnsureRequest { nodes: Some(machines()), ..Bed::request(&service, &[]) };
        Service { ingress: bed.send(request).await.unwrap().ingress, ..service }
    };
    let web = served(service(1, &[80], &[])).await;
    let db = served(service(2, &[5432], &[INTERNAL])).await;
    let mistyped = annotated(&db, &[INTERNAL, ("azure-load-balancer-tcp-idle-timeout", "30m")]);
    bed.writes();

    let status = bed.api.ensure(Request::new(after_rename(&web, &[], machines()))).await.unwrap_err();
    let asked: Outcome = cloudgate_runtime::failure::attachment(&status, OUTCOME_TYPE_URL).unwrap();
    assert!(asked.peer_uids.iter().any(|start| db.uid.starts_with(start)));
    for (peer, obstacle) in
        [(mistyped, "tcp-idle-timeout"), (annotated(&db, &[INTERNAL, LINK]), "Private Link")]
    {
        let refusal = bed.send(after_rename(&web, &[&peer], machines())).await.unwrap_err().to_string();
        assert!(refusal.contains("shop/s2") && refusal.contains(obstacle), "{refusal}");
    }
    assert!(bed.writes().is_empty());

    let move_beside = async |service, peer| bed.send(after_rename(service, &[peer], machines())).await;
    let _ = tokio::join!(move_beside(&web, &db), move_beside(&db, &web));
    for (service, peer) in [(&web, &db), (&db, &web)] {
        let outcome = move_beside(service, peer).await.unwrap();
        assert_eq!((&outcome.ingress, outcome.unserved), (&service.ingress, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_internal_load_balancer_that_is_in_neither_the_config_nor_the_list_is_still_found() {
    use cloudgate_simulators::azure::{Effect, Fault};

    let elsewhere = [INTERNAL, ("azure-load-balancer-internal-subnet", "frontends")];
    for annotations in [&[INTERNAL][..], &elsewhere] {
        let bed = Bed::new().await;
        let inner = serve(&bed, &service(1, &[80], annotations)).await;
        bed.simulator.inject(Fault::on("GET", "Microsoft.Network", Effect::EmptyList));
        let renamed = async || Bed::on(bed.simulator.clone(), json!({"loadBalancerName": "edge"})).await;
        bed.writes();
        assert_eq!(renamed().await.ensure(&inner).await.unwrap_err().detail().reason, "AddressWouldChange");
        assert_eq!(bed.writes().len(), 0);
        renamed().await.delete(&inner).await.unwrap();
        bed.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_clusters_first_service_is_not_made_in_another_region_than_its_security_group() {
    let bed = Bed::with(Settings::default(), json!({"location": "westus"})).await;
    let refusal = bed.ensure(&service(1, &[80], &[])).await.unwrap_err();
    assert!(refusal.to_string().ends_with("cluster-nsg is in eastus"), "{refusal}");
    assert!(bed.writes().is_empty());
    Bed::on(bed.simulator, json!({"location": "East US"}))
        .await
        .ensure(&service(1, &[80], &[]))
        .await
        .unwrap();
}
