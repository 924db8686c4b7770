//! Each refusal says what to do, and holds up no other Service.

use std::time::Duration;

use cloudgate_simulators::gce::HOST_PROJECT;
use futures::StreamExt;
use tokio::time::Instant;

use super::*;

#[tokio::test(start_paused = true)]
async fn bad_services_fail_alone_with_a_message_that_says_what_to_do() {
    let bed = Bed::start().await;
    let mut mixed = service(0, &[53, 54], &[]);
    mixed.ports[0].set_protocol(Protocol::Udp);
    let standard = bed.reserve("standard", json!({"networkTier": "STANDARD"}));
    let asking = |number, ip: &str| Service {
        load_balancer_ip: ip.into(),
        ..service(number, &[80], &[(TIER, "Premium")])
    };
    let cases = [
        (mixed, "either TCP or UDP. Make a Service for each"),
        (
            service(1, &[80], &[(TYPE, "Interal")]),
            r#"load-balancer-type: "Interal" is not known; write Internal or External"#,
        ),
        (service(2, &[80], &[(TIER, "cheap")]), "write Premium or Standard"),
        (service(3, &[80], &[INTERNAL, (GLOBAL_ACCESS, "yes")]), "write true or false"),
        (service(4, &[80], &[INTERNAL, (SUBNET, "../x")]), "write the name of a subnetwork"),
        (Service { source_ranges: vec!["::/0".into()], ..service(5, &[80], &[]) }, "has no IPv4 range"),
        (asking(6, "192.0.2.1"), "is not reserved in us-central1; reserve it"),
        (asking(7, &standard), "is of tier STANDARD; set cloud.google.com/network-tier"),
        (service(8, &[80], &[]), ""),
    ];
    let items = cases
        .iter()
        .map(|(service, _)| EnsureItem { service: Some(service.clone()), ..Default::default() })
        .collect();
    let request = EnsureManyRequest {
        cluster: the_cluster(),
        items,
        nodes: bed.node_list(),
        nodes_order: bed.order(),
        ..Default::default()
    };
    let replies: Vec<_> =
        bed.balancers.ensure_many(Request::new(request)).await.unwrap().into_inner().collect().await;
    assert_eq!(replies.len(), cases.len());
    for reply in replies.into_iter().map(Result::unwrap) {
        let (expected, message) = (cases[reply.index() as usize].1, reply.error.unwrap_or_default().message);
        assert!(message.contains(expected) && message.is_empty() == expected.is_empty(), "{message}");
    }
    bed.delete(&cases[8].0).await;
    assert_eq!(bed.cloud.made(), [regional("addresses", "standard")]);
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_cannot_be_made_leaves_the_service_served() {
    let (bed, [web, internal]) =
        (Bed::start().await, [service(1, &[80], &[]), service(2, &[80], &[INTERNAL])]);
    let before = [bed.ensure(&web).await, bed.ensure(&internal).await];
    let missing = bed.try_ensure(&service(2, &[80], &[INTERNAL, (SUBNET, "none")])).await.unwrap_err();
    assert!(missing.to_string().contains("subnetworks/none' was not found"), "{missing}");

    bed.cloud.set_quota("addresses", 0);
    let (edited, other) = (service(1, &[80, 81], &[]), service(3, &[80], &[]));
    let (refusal, _) = tokio::join!(bed.try_ensure(&edited), bed.ensure(&other));
    let refusal = refusal.unwrap_err();
    assert_eq!(
        (refusal.detail().reason.as_str(), refusal.detail().cloud_code.as_str()),
        ("QuotaExceeded", "QUOTA_EXCEEDED")
    );
    assert!(
        refusal.to_string().contains("Quota 'ADDRESSES' exceeded")
            && refusal.to_string().contains("Raise the quota")
    );
    assert_eq!([1, 2].map(|number| text(&bed.rule(number)["IPAddress"]).to_owned()), before);
}

#[tokio::test(start_paused = true)]
async fn an_operation_that_never_ends_times_out_and_delays_no_other_service() {
    let (bed, [stuck, other]) = (Bed::start().await, [1, 2].map(|number| service(number, &[80], &[])));
    bed.cloud.inject(
        "POST",
        &format!("targetPools/{}", name(1)),
        Effect::Linger(Duration::from_secs(86_400)),
        1,
    );
    let began = Instant::now();
    let (refusal, took) =
        tokio::join!(bed.try_ensure(&stuck), async { (bed.ensure(&other).await, began.elapsed()).1 });
    assert!(refusal.unwrap_err().to_string().contains("has not ended after 15 minutes"));
    assert!(took < Duration::from_secs(15), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn in_a_shared_vpc_a_refused_firewall_rule_becomes_a_command_for_its_administrator() {
    let settings = Settings { shared_vpc: true, ..Settings::default() };
    let bed = Bed::with(settings, &format!("network-project-id = {HOST_PROJECT}"), Flags::default()).await;
    let (web, internal) = (service(1, &[80, 443], &[]), service(2, &[80], &[INTERNAL]));
    let (outcome, _) = tokio::join!(bed.try_ensure(&web), bed.ensure(&internal));
    let Outcome { ingress, warnings, .. } = outcome.unwrap();
    assert_eq!(
        Vec::from_iter(warnings.iter().map(|warning| &warning.reason)),
        ["LoadBalancerManualChange"; 2]
    );
    let command = format!(
        "`gcloud compute firewall-rules create k8s-fw-{} --project host-project --network 'default' --action 'allow' \
         --rules 'tcp:80,tcp:443' --source-ranges '0.0.0.0/0' --destination-ranges '{}' --target-tags 'node' --priority '1000'",
        name(1),
        ingress[0].ip
    );
    assert!(warnings[1].message.contains(&command), "{}", warnings[1].message);

    let rule = json!({"network": "global/networks/default", "allowed": [{"IPProtocol": "tcp"}]});
    let path = format!("projects/{HOST_PROJECT}/global/firewalls/k8s-fw-{}", name(1));
    bed.insert(&path, rule);
    assert!(bed.delete(&web).await.warnings[0].message.contains("firewall-rules delete k8s-fw-"));
    bed.delete(&internal).await;
    assert_eq!(bed.cloud.made(), [path]);
}

#[tokio::test(start_paused = true)]
async fn outside_a_shared_vpc_a_refused_firewall_rule_is_a_failure_and_no_rule_is_made_without_tags() {
    let (bed, web) = (Bed::start().await, service(1, &[80], &[]));
    bed.cloud.inject("POST", "firewalls", Effect::Refuse(403, "forbidden"), 1);
    assert_eq!(bed.try_ensure(&web).await.unwrap_err().detail().reason, "CloudAccessDenied");

    let bed = Bed::start().await;
    (0..3).for_each(|index| bed.cloud.edit(&instance(index), |machine| machine["tags"] = json!({})));
    assert!(
        bed.try_ensure(&web).await.unwrap_err().to_string().ends_with("set node-tags in the cloud config")
    );
    bed.assert_nothing_is_left();
}

#[tokio::test(start_paused = true)]
async fn a_service_that_cannot_turn_internal_is_served_as_before() {
    let bed = Bed::start().await;
    let web = bed.serve(service(1, &[80], &[])).await;
    bed.try_ensure(&service(1, &[80], &[INTERNAL, (SUBNET, "none")])).await.unwrap_err();
    bed.assert_served(&web, &web.ingress[0].ip);
    let internal = service(1, &[80], &[INTERNAL]);
    bed.ensure(&internal).await;
    bed.delete(&internal).await;
    bed.assert_nothing_is_left();
}
