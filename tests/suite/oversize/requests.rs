//! Requests that are too large, in bytes or in entries.

use cloudgate_proto::{
    MAX_MESSAGE_BYTES,
    common::v1::Cluster,
    instances::v1 as instances,
    loadbalancer::v1::{EnsureRequest, ListOrphansRequest, Port, Service},
    routes::v1 as routes,
    storage::v1::{CreateVolumeRequest, GetVolumeRequest},
};
use cloudgate_runtime::client::Channel;
use cloudgate_tests::{
    azure::Azure,
    openstack::OpenStack,
    process::{Process, cloudgate, have},
};
use tonic::{Request, Status, client::Grpc, transport::Endpoint};
use tonic_prost::ProstCodec;

use super::{capped, refused};
use crate::{
    azure::load_balancers::{Bed, cluster, nodes, service},
    controller::QUICK,
    transport::{describe, path},
};

struct Server {
    process: Process,
    url: String,
    channel: Channel,
}

impl Server {
    async fn start(command: &std::process::Command) -> Self {
        let mut process = Process::start(&mut capped(command));
        let address = process.says("listening address=").await;
        Self { channel: Channel::new(&address.parse().unwrap()), process, url: format!("http://{address}") }
    }

    async fn of(azure: &Azure, capability: &str) -> Self {
        Self::start(&azure.cloudgate(&format!("serve {capability}"))).await
    }

    /// Sends any message, by a client that has no limit of its own.
    async fn send(&self, path: &str, message: impl prost::Message + 'static) -> Result<(), Status> {
        let channel = Endpoint::from_shared(self.url.clone()).unwrap().connect().await;
        let mut client = Grpc::new(channel.unwrap());
        client.ready().await.unwrap();
        client
            .unary(Request::new(message), path.parse().unwrap(), ProstCodec::<_, ()>::default())
            .await
            .map(drop)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_server_refuses_a_message_past_32_mib_and_takes_one_just_below() {
    if !have(&["prlimit"]) {
        return;
    }
    let azure = Azure::start(QUICK).await;
    for capability in cloudgate_tests::deployment::CAPABILITIES {
        let service = Server::of(&azure, capability).await;
        let mut servers = vec![(capability, service)];
        if capability == "storage" {
            let flags = format!(
                "--loadbalancer= --routes= --instances= --storage {}",
                servers[0].1.url.trim_start_matches("http://")
            );
            servers.push((
                "gateway",
                Server::start(&cloudgate(&format!("gateway --listen 127.0.0.1:0 {flags}"))).await,
            ));
        }
        for (role, server) in &servers {
            let send = |length| server.send(path(capability, "Describe"), vec![0u8; length]);
            let case = format!("64 MiB to {role}");
            refused(&case, "limit of 32 MiB", &server.process, send(2 * MAX_MESSAGE_BYTES)).await;
            // The field's number and length take five bytes.
            assert!(send(MAX_MESSAGE_BYTES - 4).await.is_err());
            // Storage reads that field as a driver's name.
            let refused_field =
                send(MAX_MESSAGE_BYTES - 5).await.err().map(|it| format!("{:.7}", it.message()));
            assert_eq!(refused_field.as_deref(), (capability == "storage").then_some("driver:"));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_load_balancer_service_refuses_every_list_past_its_limit_and_goes_on() {
    if !have(&["prlimit"]) {
        return;
    }
    let azure = Azure::start(QUICK).await;
    let server = Server::of(&azure, "loadbalancer").await;
    let ensure = async |request| server.channel.load_balancers().ensure(request).await;
    let plain = || Bed::request(&service(1, &[80], &[]), &[]);
    let with = |service| EnsureRequest { service: Some(service), ..plain() };
    let annotated = |key, count, item: fn(usize) -> String| {
        with(service(1, &[80], &[(key, &Vec::from_iter((0..count).map(item)).join(","))]))
    };
    let range = |index| format!("10.{}.{}.0/32", index / 256, index % 256);
    let long_name = Some(Cluster { name: "x".repeat(1 << 20), ..Default::default() });
    let cases = [
        (
            "20,001 peers",
            "limit of 20000",
            EnsureRequest { peers: vec![Service::default(); 20_001], ..plain() },
        ),
        ("20,001 nodes", "limit of 20000", EnsureRequest { nodes: Some(nodes(0..20_001)), ..plain() }),
        ("a cluster name of 1 MiB", "limit of 1024 bytes", EnsureRequest { cluster: long_name, ..plain() }),
        (
            "1,501 ports",
            "limit of 1500",
            with(Service { ports: vec![Port::default(); 1501], ..service(1, &[], &[]) }),
        ),
        ("3 MiB of annotations", "limit of 256 KiB", annotated("azure-allowed-ip-ranges", 200_000, range)),
        ("4,001 source ranges", "limit of 4000", annotated("azure-allowed-ip-ranges", 4001, range)),
        (
            "4,001 service tags",
            "1 to 4000 tags",
            annotated("azure-allowed-service-tags", 4001, |it| it.to_string()),
        ),
        (
            "101 additional addresses",
            "limit is 100",
            annotated("azure-additional-public-ips", 101, |it| format!("::{it}")),
        ),
        ("30,000 tags", "limit of 50 tags", annotated("azure-pip-tags", 30_000, |it| format!("{it}="))),
        ("51 IP tags", "limit of 50 tags", annotated("azure-pip-ip-tags", 51, |it| format!("{it}="))),
    ];
    for (case, limit, request) in cases {
        refused(case, limit, &server.process, ensure(request)).await;
    }
    let call = server.send(path("loadbalancer", "ListOrphans"), EmptyEntries { entries: vec![(); 4 << 20] });
    refused("4 million empty Services in 8 MiB", "limit of 256 MiB", &server.process, call).await;

    assert_eq!(azure.state().leftovers(), [""; 0]);
    ensure(annotated("azure-pip-tags", 40, |it| format!("{it}=x"))).await.unwrap();

    let orphans = async |name: String| {
        let cluster = Some(Cluster { name, ..Default::default() });
        server
            .channel
            .load_balancers()
            .list_orphans(ListOrphansRequest { cluster, services: Vec::new() })
            .await
    };
    futures::future::try_join_all((1..64).map(|number| orphans(format!("c{number}")))).await.unwrap();
    refused("a 65th cluster name", "64 other names", &server.process, orphans("c64".into())).await;
    orphans("prod".into()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn octavia_refuses_a_long_pattern_and_goes_on() {
    if !have(&["prlimit"]) {
        return;
    }
    let cloud = OpenStack::start(Default::default(), "").await;
    let server = Server::start(&cloud.cloudgate("serve loadbalancer")).await;
    let mut web = service(1, &[80], &[]);
    let pattern = format!("~{}", r"\w".repeat(100_000));
    web.annotations.insert("loadbalancer.openstack.org/floating-subnet".into(), pattern);
    let call = async { server.channel.load_balancers().ensure(Bed::request(&web, &[])).await };
    refused("a subnet pattern of 200 kB", "limit of 1024 bytes", &server.process, call).await;
    describe(&server.channel, "loadbalancer").await.unwrap();
}

/// Stands for any request whose second field is a list of messages, without the memory that those take.
#[derive(prost::Message)]
struct EmptyEntries {
    #[prost(message, repeated, tag = 2)]
    entries: Vec<()>,
}

#[tokio::test(flavor = "multi_thread")]
async fn the_other_services_refuse_long_lists_and_names_and_go_on() {
    if !have(&["prlimit"]) {
        return;
    }
    let azure = Azure::start(QUICK).await;
    let server = Server::of(&azure, "instances").await;
    let request = instances::BatchGetStateRequest { nodes: vec![Default::default(); 20_001] };
    let call = async { server.channel.instances().batch_get_state(request).await };
    refused("20,001 nodes to instances", "limit of 20000", &server.process, call).await;
    describe(&server.channel, "instances").await.unwrap();

    let server = Server::of(&azure, "routes").await;
    let nodes = Some(routes::NodeList { items: vec![Default::default(); 20_001] });
    let request = routes::SyncRequest { cluster: cluster(), nodes, ..Default::default() };
    let call = async { server.channel.routes().sync(request).await };
    refused("20,001 nodes to routes", "limit of 20000", &server.process, call).await;
    describe(&server.channel, "routes").await.unwrap();

    let server = Server::of(&azure, "storage").await;
    let plain = || CreateVolumeRequest { driver: "disk".into(), name: "pvc-1".into(), ..Default::default() };
    let with = |parameters| CreateVolumeRequest { parameters, ..plain() };
    for (case, limit, request) in [
        (
            "513 parameters",
            "limit of 512",
            with((0..513).map(|it| (it.to_string(), String::new())).collect()),
        ),
        ("51 tags of a volume", "limit of 50 tags", with([("tags".into(), "a=1,".repeat(51))].into())),
        (
            "a name of 129 bytes",
            "limit of 128 bytes",
            CreateVolumeRequest { name: "x".repeat(129), ..plain() },
        ),
        (
            "20,001 zones",
            "limit of 20000",
            CreateVolumeRequest { requisite: vec![Default::default(); 20_001], ..plain() },
        ),
    ] {
        refused(case, limit, &server.process, server.channel.storage().create_volume(request)).await;
    }
    let request = GetVolumeRequest { handle: "#".repeat(8 << 20), ..Default::default() };
    refused(
        "a handle of 8 MiB",
        "limit of 1024 bytes",
        &server.process,
        server.channel.storage().get_volume(request),
    )
    .await;
    server.channel.storage().create_volume(plain()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_csi_adapter_refuses_a_message_past_4_mib_and_goes_on() {
    if !have(&["prlimit"]) {
        return;
    }
    let Some(kubernetes) = cloudgate_tests::cluster::Cluster::start(0).await else { return };
    let (azure, folder) = (Azure::start(QUICK).await, tempfile::tempdir().unwrap());
    let (storage, url) =
        (Server::of(&azure, "storage").await, format!("unix://{}/csi.sock", folder.path().display()));
    let mut command =
        cloudgate(&format!("csi --driver disk --gateway {}", storage.url.trim_start_matches("http://")));
    let mut process = Process::start(&mut capped(
        command.args(["--endpoint", &url, "--kubeconfig"]).arg(&kubernetes.kubeconfig),
    ));
    process.says("ready as").await;
    let adapter = Server { process, url, channel: storage.channel.clone() };
    let send = |length| adapter.send("/csi.v1.Identity/GetPluginInfo", vec![0u8; length]);
    refused("8 MiB to a CSI adapter", "limit is: 4194304 bytes", &adapter.process, send(8 << 20)).await;
    send(1 << 20).await.unwrap();
}
