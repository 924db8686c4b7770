//! What the comparison with stock's binary shows, and no other test holds.

use cloudgate_proto::loadbalancer::v1::IpFamily;
use cloudgate_simulators::openstack::NETWORK;

use super::*;

fn members(bed: &Bed) -> Vec<Value> {
    bed.simulator.all(&format!("members/{}", text(&bed.only("pools")["id"])))
}

#[tokio::test(start_paused = true)]
async fn a_takeover_gives_a_pool_the_affinity_whose_edit_stock_ignored() {
    let bed = Bed::new(GROUPS);
    let web = Service { client_ip_affinity: true, adopted: true, ..bed.as_stock_left_it("prod") };
    bed.writes();
    bed.serve(web).await;
    assert_eq!(bed.writes(), ["PUT pools"]);
    assert_eq!(bed.only("pools")["session_persistence"]["type"], "SOURCE_IP");
}

#[tokio::test(start_paused = true)]
async fn in_serial_mode_members_have_the_services_family_and_its_health_check_port() {
    let bed = Bed::new(SERIAL);
    let web = service(1, &[80], &[MONITOR]);
    let ip_families = vec![IpFamily::Ipv6.into()];
    bed.serve(Service { ip_families, local_traffic_only: true, health_check_node_port: 32_000, ..web }).await;
    let members = members(&bed);
    assert_eq!(members.len(), 3);
    for member in members {
        assert!(
            text(&member["address"]).starts_with("fd00:") && member["monitor_port"] == 32_000,
            "{member}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_that_moves_in_the_list_keeps_its_monitor_as_it_is() {
    let bed = Bed::new("");
    let mut web = bed.serve(service(1, &[80, 443], &[MONITOR])).await;
    web.ports.reverse();
    bed.assert_settled(&[&web]).await;
}

#[tokio::test(start_paused = true)]
async fn with_a_network_and_no_subnet_a_new_node_joins_and_the_others_are_not_written_again() {
    let mut bed = Bed::new(GROUPS);
    let web = bed.serve(service(1, &[80], &[("network-id", NETWORK)])).await;
    bed.add_node();
    assert_eq!(bed.sync(&[&web], None).await, []);
    assert_eq!(members(&bed).len(), 4);
    bed.assert_settled(&[&web]).await;
}
