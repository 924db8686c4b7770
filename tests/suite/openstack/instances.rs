//! Nova's servers as Nodes.

use std::time::Duration;

use cloudgate_instances::{Backend, openstack::Nova};
use cloudgate_proto::instances::v1::{Metadata, Node, State};
use cloudgate_simulators::openstack::*;
use cloudgate_tests::openstack::in_process;
use futures::future::{join_all, try_join_all};
use serde_json::json;
use tonic::Code;

fn nova(simulator: &Simulator) -> Nova {
    let (config, cloud) = in_process(simulator, "");
    Nova::new(&config, cloud)
}

fn named(name: &str) -> Node {
    Node { name: name.into(), ..Default::default() }
}

fn identified(provider_id: String) -> Node {
    Node { provider_id, ..named("any") }
}

fn addresses(metadata: &Metadata) -> Vec<String> {
    metadata.addresses.iter().map(|address| format!("{} {}", address.r#type, address.address)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_node_gets_what_stock_would_give_it() {
    let simulator = Simulator::new(Settings::default());
    let odd = simulator.load("flavors", json!({"name": "4 vCPU (large)"}));
    let fields = json!({"name": "team/web", "OS-EXT-AZ:availability_zone": "Hall 1", "flavor": {"id": odd}});
    let web = simulator.add_server_with(fields, &[SUBNET, SUBNET_V6]).unwrap();
    let floating = json!({"floatingip": {"floating_network_id": PUBLIC_NETWORK, "port_id": web.port}});
    simulator.call("POST", "/network/v2.0/floatingips", floating).unwrap();
    let vlan = simulator.load("networks", json!({"name": "vlan"}));
    let subport =
        simulator.load("ports", json!({"network_id": vlan, "fixed_ips": [{"ip_address": "172.16.0.2"}]}));
    simulator.edit("ports", &web.port, |port| {
        port["trunk_details"] = json!({"sub_ports": [{"port_id": subport}]})
    });
    let plain = simulator.add_server("plain").unwrap();
    let nova = nova(&simulator);

    let metadata = nova.metadata(&named("teamweb.novalocal")).await.unwrap();
    assert_eq!(
        [&metadata.provider_id, &metadata.instance_type, &metadata.zone, &metadata.region],
        [&web.provider_id(), &odd, "Hall-1", REGION]
    );
    assert_eq!(
        addresses(&metadata),
        ["InternalIP 10.0.0.2", "InternalIP fd00:1::2", "ExternalIP 198.18.0.2", "InternalIP 172.16.0.2"]
    );
    let regional = format!("openstack://{REGION}/{}", plain.id);
    assert_eq!(nova.metadata(&identified(regional.clone())).await.unwrap().instance_type, FLAVOR);

    let (mut config, cloud) = in_process(&simulator, "");
    config.regional_provider_ids = true;
    assert_eq!(Nova::new(&config, cloud).metadata(&named("plain")).await.unwrap().provider_id, regional);
}

#[tokio::test(start_paused = true)]
async fn a_name_never_leads_to_the_server_that_had_it_before() {
    let simulator = Simulator::new(Settings::default());
    let (old, nova) = (simulator.add_server("node").unwrap(), nova(&simulator));
    assert_eq!(nova.metadata(&named("node")).await.unwrap().provider_id, old.provider_id());
    simulator.add_server("other").unwrap();
    simulator.delete_server(&old.id).unwrap();
    simulator.add_server("takes-the-old-address").unwrap();
    let new = simulator.add_server("node").unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let metadata = nova.metadata(&named("node")).await.unwrap();
    assert_eq!(
        (addresses(&metadata), metadata.provider_id),
        (vec![format!("InternalIP {}", new.address)], new.provider_id())
    );
}

#[tokio::test(start_paused = true)]
async fn only_novas_own_word_about_an_id_means_gone() {
    let simulator = Simulator::new(Settings::default());
    let [server, ..] = ["node", "twin", "twin"].map(|name| simulator.add_server(name).unwrap());
    let (nova, node) = (nova(&simulator), identified(server.provider_id()));
    assert_eq!(nova.state(&node).await, Ok(State::Present));
    simulator.edit("servers", &server.id, |server| server["status"] = "SHUTOFF".into());
    assert_eq!(nova.state(&node).await, Ok(State::ShutDown));
    simulator.delete_server(&server.id).unwrap();
    assert_eq!(nova.state(&node).await, Ok(State::Gone));

    for effect in [
        Effect::ProxyPage(404),
        Effect::Refuse(404),
        Effect::Refuse(403),
        Effect::Refuse(500),
        Effect::LoseReply,
    ] {
        simulator.inject(Fault::on("GET", "/servers/", effect));
        assert!(nova.state(&node).await.is_err());
        simulator.clear_faults();
    }
    for (node, code) in [
        (named("node"), Code::NotFound),
        (named("twin"), Code::FailedPrecondition),
        (identified(format!("openstack://RegionTwo/{}", server.id)), Code::InvalidArgument),
        (identified("metal://rack/7".into()), Code::InvalidArgument),
    ] {
        assert_eq!(nova.state(&node).await.unwrap_err().code(), code, "{node:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn many_nodes_share_their_reads() {
    let simulator = Simulator::new(Settings { page_size: 20, ..Settings::default() });
    let servers =
        Vec::from_iter((0..50).map(|index| simulator.add_server(&format!("team/node-{index}")).unwrap()));
    let nova = nova(&simulator);
    let reads = || simulator.take_records().iter().filter(|record| !record.is_login()).count();
    let nodes = Vec::from_iter((0..50).map(|index| named(&format!("teamnode-{index}"))));
    let found = try_join_all(nodes.iter().map(|node| nova.metadata(node))).await.unwrap();
    assert!(
        found.iter().zip(&servers).all(|(metadata, server)| metadata.provider_id == server.provider_id())
    );
    // Three pages each of servers, hostnames and ports, and one flavor.
    assert_eq!(reads(), 10);

    simulator.delete_server(&servers[7].id).unwrap();
    let nodes = Vec::from_iter(servers.iter().map(|server| identified(server.provider_id())));
    let states = join_all(nodes.iter().map(|node| nova.state(node))).await;
    assert!(
        states
            .iter()
            .enumerate()
            .all(|(index, state)| *state == Ok(if index == 7 { State::Gone } else { State::Present }))
    );
    assert_eq!(reads(), 4);
}
