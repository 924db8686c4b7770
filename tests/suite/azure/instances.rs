//! The instance service against the simulator, in paused time.

use std::time::Duration;

use cloudgate_azure::{Arm, Environment};
use cloudgate_instances::{Instances, azure::Azure};
use cloudgate_proto::instances::v1::{instance_service_server::InstanceService, *};
use cloudgate_simulators::azure::{
    Effect, Fault, GROUP, Machine, Settings, Simulator, compute_id, instance_name, network_id,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tonic::{Code, Request};

use crate::azure::load_balancers::{config, transport};

struct Bed {
    simulator: Simulator,
    api: Instances<Azure>,
}

pub fn provider_id(path: &str) -> String {
    format!("azure://{}", compute_id(GROUP, path))
}

fn named(name: &str) -> Node {
    Node { name: name.into(), ..Node::default() }
}

fn identified(path: &str) -> Node {
    Node { provider_id: provider_id(path), ..named("node") }
}

fn instance(set: u8, instance: u32) -> Node {
    identified(&format!("virtualMachineScaleSets/pool{set}-/virtualMachines/{instance}"))
}

impl Bed {
    async fn new(machines: u8, sets: u8, set_size: u8) -> Self {
        let simulator = Simulator::with_cluster(Settings::default()).unwrap();
        simulator.add_fleet(machines, sets, set_size);
        let config = config(&json!({}));
        let arm = Arm::connect(&config, &Environment::default(), transport(&simulator)).await.unwrap();
        Self { api: Instances(Azure::new(&config, arm)), simulator }
    }

    /// One line for each node: its metadata, or the reason why there is none.
    async fn metadata(&self, nodes: impl IntoIterator<Item = Node>) -> Vec<String> {
        sleep(Duration::from_millis(1)).await;
        let reply = self
            .api
            .batch_get_metadata(Request::new(BatchGetMetadataRequest { nodes: nodes.into_iter().collect() }))
            .await;
        let line = |result: MetadataResult| match (result.metadata, result.error) {
            (Some(found), _) if found.unmanaged => "unmanaged".into(),
            (Some(found), _) => {
                let addresses: Vec<_> = found
                    .addresses
                    .iter()
                    .map(|address| format!("{}={}", address.r#type, address.address))
                    .collect();
                format!(
                    "{} {} {}",
                    found.provider_id.replace(&provider_id(""), ""),
                    found.zone,
                    addresses.join(",")
                )
            }
            (_, error) => error
                .map(|error| format!("{:?} {}{}", Code::from(error.code), error.reason, error.field))
                .unwrap(),
        };
        reply.unwrap().into_inner().results.into_iter().map(line).collect()
    }

    async fn states(&self, nodes: impl IntoIterator<Item = Node>) -> Vec<State> {
        sleep(Duration::from_millis(1)).await;
        let reply = self
            .api
            .batch_get_state(Request::new(BatchGetStateRequest { nodes: nodes.into_iter().collect() }))
            .await;
        let results = reply.unwrap().into_inner().results;
        assert!(
            results.iter().all(|result| result.error.is_some() == (result.state() == State::Unspecified))
        );
        results.iter().map(StateResult::state).collect()
    }

    fn paths_read(&self) -> Vec<String> {
        self.simulator
            .take_records()
            .into_iter()
            .map(|record| record.path.rsplit("Microsoft.Compute/").next().unwrap().into())
            .collect()
    }
}

#[tokio::test(start_paused = true)]
async fn f20_a_mixed_cluster_is_found_with_no_vm_type_set() {
    let bed = Bed::new(0, 0, 0).await;
    let dual = |name| Machine {
        addresses: vec!["10.224.0.9".into(), "fd00::9".into()],
        public_address: Some("203.0.113.9".into()),
        ..Machine::new(name, "")
    };
    bed.simulator.add_machine("Plain", &dual("other"));
    bed.simulator.add_machine(
        "zoneless",
        &Machine { zone: None, fault_domain: 2, ..Machine::new("zoneless", "10.224.0.5") },
    );
    bed.simulator.add_machine("far", &Machine { group: "Edge".into(), ..Machine::new("far", "10.224.0.6") });
    let uniform = bed.simulator.add_scale_set(GROUP, "Web", false);
    bed.simulator.add_instance(&uniform, 36, &Machine { zone: None, fault_domain: 4, ..dual("WEB000010") });
    let flexible = bed.simulator.add_scale_set(GROUP, "flex", true);
    let member = bed.simulator.add_machine("flex_1a2b", &Machine::new("FLEXQRSTUV", "10.224.0.7"));
    bed.simulator
        .edit(&member, |machine| machine["properties"]["virtualMachineScaleSet"] = json!({"id": flexible}));

    let labelled = |name, key: &str, value: &str| Node {
        labels: [(format!("kubernetes.azure.com/{key}"), value.into())].into(),
        ..named(name)
    };
    let nodes = [
        named("plain"),
        named("zoneless"),
        named("web000010"),
        named("flexqrstuv"),
        labelled("far", "resource-group", "edge"),
        labelled("on-premises", "managed", "False"),
        Node { provider_id: "kind://docker/node".into(), ..named("kind") },
        named("far"),
    ];
    let far = format!(
        "azure://{} eastus-1 InternalIP=10.224.0.6,Hostname=far",
        compute_id("edge", "virtualMachines/far")
    );
    let expected = [
        "virtualMachines/Plain eastus-1 InternalIP=10.224.0.9,Hostname=plain,ExternalIP=203.0.113.9,InternalIP=fd00::9",
        "virtualMachines/zoneless 2 InternalIP=10.224.0.5,Hostname=zoneless",
        "virtualMachineScaleSets/Web/virtualMachines/36 4 InternalIP=10.224.0.9,Hostname=web000010,ExternalIP=203.0.113.9,InternalIP=fd00::9",
        "virtualMachines/flex_1a2b eastus-1 InternalIP=10.224.0.7,Hostname=flexqrstuv",
        &far,
        "unmanaged",
        "unmanaged",
        "NotFound MachineNotFound",
    ];
    assert_eq!(bed.metadata(nodes.clone()).await, expected);
    // A name that is not found proves nothing.
    assert_eq!(bed.states(nodes).await, [&[State::Present; 7][..], &[State::Unspecified]].concat());
    let one = bed
        .api
        .get_metadata(Request::new(GetMetadataRequest { node: Some(identified("virtualMachines/plain")) }))
        .await;
    let one = one.unwrap().into_inner().metadata.unwrap();
    assert_eq!((one.instance_type.as_str(), one.region.as_str()), ("Standard_D4s_v5", "eastus"));
}

#[tokio::test(start_paused = true)]
async fn a_bad_node_or_an_incomplete_machine_fails_alone() {
    let bed = Bed::new(3, 0, 0).await;
    bed.simulator.edit(&compute_id(GROUP, "virtualMachines/node-0"), |machine| {
        machine["properties"]["networkProfile"]["networkInterfaces"] = json!([{"id": "/a"}, {"id": "/b"}]);
    });
    bed.simulator.edit(&network_id(GROUP, "networkInterfaces/node-1-nic"), |interface| {
        interface["properties"]["ipConfigurations"] = Value::Null
    });
    let malformed = Node { provider_id: "azure:///subscriptions/s/oops".into(), ..named("node-2") };
    let lines = bed
        .metadata([named("node-0"), named("node-1"), malformed.clone(), Node::default(), named("node-2")])
        .await;
    let incomplete = "FailedPrecondition MachineIncomplete";
    assert_eq!(
        lines[..4],
        [
            incomplete,
            incomplete,
            "InvalidArgument InvalidSettingnode.provider_id",
            "InvalidArgument InvalidSettingnode.name"
        ]
    );
    assert!(lines[4].starts_with("virtualMachines/node-2 "));
    assert_eq!(bed.states([malformed, named("node-2")]).await, [State::Unspecified, State::Present]);
    let ssh = bed.api.add_ssh_key_to_all_instances(Request::new(Default::default())).await;
    assert_eq!(ssh.unwrap_err().code(), Code::Unimplemented);
}

#[tokio::test(start_paused = true)]
async fn power_and_provisioning_state_decide_together() {
    let cases = [
        ("running", "Succeeded", State::Present),
        ("stopping", "Succeeded", State::Present),
        ("stopped", "Succeeded", State::ShutDown),
        ("deallocating", "Succeeded", State::ShutDown),
        ("deallocated", "Succeeded", State::ShutDown),
        ("deallocated", "Updating", State::Present),
        ("stopped", "Failed", State::Present),
        ("running", "Deleting", State::Gone),
    ];
    let (bed, nodes) = (Bed::new(1, 1, 1).await, [identified("virtualMachines/node-0"), instance(0, 0)]);
    let ids = nodes.clone().map(|node| node.provider_id.replace("azure://", ""));
    for (power, provisioning, expected) in cases {
        for id in &ids {
            bed.simulator.set_power(id, power);
            bed.simulator
                .edit(id, |machine| machine["properties"]["provisioningState"] = provisioning.into());
        }
        assert_eq!(bed.states(nodes.clone()).await, [expected; 2], "{power} {provisioning}");
    }
    ids.iter().for_each(|id| bed.simulator.remove(id));
    assert_eq!(bed.states(nodes).await, [State::Gone; 2]);
}

#[tokio::test(start_paused = true)]
async fn f13_an_error_is_never_absence_and_absence_is_never_cached() {
    let (bed, nodes) = (Bed::new(1, 1, 1).await, [identified("virtualMachines/node-0"), instance(0, 0)]);
    let refusals = [
        (500, "InternalServerError"),
        (403, "AuthorizationFailed"),
        (404, "SubscriptionNotFound"),
        (404, "ResourceGroupNotFound"),
        (404, "Odd"),
    ];
    let throttle = Effect::Refuse { status: 429, code: "TooManyRequests".into(), retry_after: Some(400) };
    for effect in refusals
        .map(|(status, code)| Effect::refuse(status, code))
        .into_iter()
        .chain([Effect::LoseReply, throttle])
    {
        bed.simulator.inject(Fault::on("GET", "Microsoft.Compute", effect));
        assert_eq!(bed.states(nodes.clone()).await, [State::Unspecified; 2]);
        bed.simulator.clear_faults();
    }
    bed.simulator.remove(&compute_id(GROUP, "virtualMachines/node-0"));
    bed.simulator.remove(&compute_id(GROUP, "virtualMachineScaleSets/pool0-"));
    assert_eq!(bed.states(nodes.clone()).await, [State::Gone; 2]);
    bed.simulator.add_fleet(1, 1, 1);
    assert_eq!(bed.states(nodes).await, [State::Present; 2]);
}

#[tokio::test(start_paused = true)]
async fn f03_throttled_reads_wait_it_out_and_a_refresh_is_a_few_lists() {
    let (bed, start) = (Bed::new(0, 5, 100).await, Instant::now());
    let throttle = Effect::Refuse { status: 429, code: "OperationNotAllowed".into(), retry_after: Some(60) };
    bed.simulator.inject(Fault::on("GET", "Microsoft.Compute", throttle).times(1));
    let all = (0..5)
        .flat_map(|set| (0..100).map(move |index| named(&instance_name(&format!("pool{set}-"), index))));
    let meanwhile = async {
        sleep(Duration::from_secs(10)).await;
        bed.states([instance(0, 0)]).await
    };
    let (lines, states) = tokio::join!(bed.metadata(all), meanwhile);
    assert!(
        lines.iter().all(|line| line.starts_with("virtualMachineScaleSets/")) && states == [State::Present]
    );
    let records = bed.simulator.take_records();
    assert!(records[1..].iter().all(|record| record.at >= Duration::from_secs(60) && record.status == 200));
    assert!(records.len() <= 13 && start.elapsed() < Duration::from_secs(63), "{}", records.len());
}

#[tokio::test(start_paused = true)]
async fn f14_a_vanished_scale_set_or_a_new_instance_costs_no_list_of_the_others() {
    let bed = Bed::new(0, 3, 3).await;
    bed.metadata((0..3).map(|set| instance(set, 0))).await;
    bed.simulator.remove(&compute_id(GROUP, "virtualMachineScaleSets/pool2-"));
    bed.paths_read();
    let labels = [("topology.kubernetes.io/region".into(), "eastus".into())];
    let initialised = |index| Node { labels: labels.clone().into(), ..instance(2, index) };
    assert_eq!(bed.states((0..3).map(initialised)).await, [State::Gone; 3]);
    assert!(bed.paths_read().iter().all(|path| path.starts_with("virtualMachineScaleSets/pool2-/")));

    let name = instance_name("pool1-", 3);
    bed.simulator.add_instance(
        &compute_id(GROUP, "virtualMachineScaleSets/pool1-"),
        3,
        &Machine::new(&name, "10.224.101.3"),
    );
    assert!(bed.metadata([named(&name)]).await[0].contains("10.224.101.3"));
    assert!(!bed.paths_read().iter().any(|path| path.contains("pool0-")));
}

#[tokio::test(start_paused = true)]
async fn a_slow_scale_set_or_an_ambiguous_name_holds_up_no_other_node() {
    let (bed, start) = (Bed::new(0, 2, 1).await, Instant::now());
    bed.simulator.inject(Fault::on("GET", "pool1-", Effect::Delay { seconds: 600 }).times(1));
    assert_eq!(bed.states([instance(0, 0), instance(1, 0)]).await, [State::Present, State::Unspecified]);
    assert!(start.elapsed().as_secs() < 20);

    let (twin, name) = (bed.simulator.add_scale_set(GROUP, "twin", false), instance_name("pool0-", 0));
    bed.simulator.edit(&twin, |set| {
        set["properties"]["virtualMachineProfile"]["osProfile"]["computerNamePrefix"] = "pool0-".into()
    });
    bed.simulator.add_instance(&twin, 0, &Machine::new(&name, "10.224.0.9"));
    assert_eq!(bed.metadata([named(&name)]).await, ["FailedPrecondition AmbiguousMachine"]);
}

#[tokio::test(start_paused = true)]
async fn a_fault_domain_is_read_once_for_each_incarnation_of_a_machine() {
    let bed = Bed::new(0, 0, 0).await;
    for fault_domain in [1, 2] {
        bed.simulator.add_machine(
            "plain",
            &Machine { zone: None, fault_domain, ..Machine::new("plain", "10.224.0.5") },
        );
        for _ in 0..2 {
            assert!(
                bed.metadata([named("plain")]).await[0]
                    .starts_with(&format!("virtualMachines/plain {fault_domain} "))
            );
        }
        assert_eq!(bed.paths_read().iter().filter(|path| *path == "virtualMachines/plain").count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_mistyped_provider_id_does_not_make_a_running_machine_look_gone() {
    let bed = Bed::new(2, 0, 0).await;
    let state_of = async |name: &str| {
        let node = Node { name: name.into(), ..identified("virtualMachines/node1") };
        bed.api.get_state(Request::new(GetStateRequest { node: Some(node) })).await
    };
    let refusal = state_of("node-1").await.unwrap_err();
    assert!(
        refusal.message().to_lowercase().ends_with(&provider_id("virtualMachines/node-1").to_lowercase()),
        "{refusal}"
    );
    assert_eq!(state_of("node1").await.unwrap().into_inner().state(), State::Gone);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_fails_does_not_hide_the_machine_of_a_nodes_name() {
    for (status, code) in [(429, "TooManyRequests"), (400, "BadRequest"), (403, "AuthorizationFailed")] {
        let bed = Bed::new(2, 0, 0).await;
        let state_of = async |name: &str| {
            let node = Node { name: name.into(), ..identified("virtualMachines/node1") };
            let reply = bed.api.get_state(Request::new(GetStateRequest { node: Some(node) })).await;
            reply.ok().map(|reply| reply.into_inner().state())
        };
        // Only the search by name lists the scale sets.
        bed.simulator.inject(Fault::on("GET", "virtualMachineScaleSets?", Effect::refuse(status, code)));
        assert_eq!(state_of("node-1").await, None, "{code}");
        assert_eq!(state_of("node1").await, (status == 403).then_some(State::Gone), "{code}");
    }
}
