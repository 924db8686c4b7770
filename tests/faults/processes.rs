//! Starting and killing the product's processes: two replicas of the services, and the controllers.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use cloudgate_azure::{Arm, Config, Environment};
use cloudgate_controllers::{Options, election, node};
use cloudgate_proto::{
    instances::v1::instance_service_server::InstanceServiceServer,
    loadbalancer::v1::load_balancer_service_server::LoadBalancerServiceServer,
    routes::v1::route_service_server::RouteServiceServer,
};
use cloudgate_runtime::{CancellationToken, client::Channel, lock};
use cloudgate_simulators::azure::{LOCATION, SUBSCRIPTION, cloud_config};
use cloudgate_tests::invariants::BALANCER_LABEL;
use serde_json::json;
use tokio::{task::spawn_local, time::Instant};
use tonic::service::Routes;

use crate::{
    api, arm,
    fault::Pools,
    gateway,
    mistakes::Mistake,
    users::ROLE,
    world::{CLUSTER, World},
};

pub const DRIFT_INTERVAL: Duration = Duration::from_secs(30);
const MAX_RESTARTS: usize = 5;

pub struct Process {
    pub name: String,
    pub dead: CancellationToken,
    /// Cancelled when it loses its way to Kubernetes, and so its Lease.
    pub cut_off: CancellationToken,
    /// Its calls are stuck in the network until then, and arrive even if it has ended.
    pub held_until: OnceLock<Instant>,
    /// Its cluster name, Kubernetes cluster and cloud config do not belong together.
    pub is_misdirected: bool,
    /// When the load balancer service first showed it the evidence.
    pub informed: OnceLock<Instant>,
}

impl Process {
    pub fn new(world: &World, name: String) -> Arc<Self> {
        Self::start(world, name, false)
    }

    fn start(world: &World, name: String, is_misdirected: bool) -> Arc<Self> {
        let (dead, cut_off) = (world.over.child_token(), CancellationToken::new());
        Arc::new(Self {
            name,
            dead,
            cut_off,
            held_until: OnceLock::new(),
            is_misdirected,
            informed: OnceLock::new(),
        })
    }
}

#[derive(Clone)]
pub struct Replica {
    pub process: Arc<Process>,
    pub services: Channel,
    /// Since when it can be reached. It has missed any fence before that.
    pub found: Instant,
}

#[derive(Default)]
pub struct Processes {
    /// Oldest first.
    pub replicas: Vec<Replica>,
    pub controller: Option<Arc<Process>>,
    spares: Vec<(Arc<Process>, Arm)>,
    /// For a run on behalf of another cluster.
    pub stranger: Option<(Arc<Process>, Arm)>,
    /// The `--cluster-name` of the next controller, if it is not the right one.
    wrong_name: Option<&'static str>,
}

impl Processes {
    pub fn can_restart_replica(&self) -> bool {
        !self.spares.is_empty()
    }

    pub fn reachable(&self) -> Vec<Replica> {
        self.replicas.iter().filter(|replica| replica.found <= Instant::now()).cloned().collect()
    }

    /// It lives on and can write to the cloud.
    pub fn lose_replica(&mut self, name: &str, period: Duration) {
        let lost = self.replicas.iter_mut().filter(|replica| replica.process.name == name);
        lost.for_each(|replica| replica.found = Instant::now() + period);
    }
}

fn config(pools: Pools) -> Config {
    let mut config = cloud_config("https://arm.simulated.invalid");
    if pools == Pools::Interfaces {
        config["loadBalancerBackendPoolConfigurationType"] = "nodeIPConfiguration".into();
    } else if pools == Pools::SeveralBalancers {
        config["multipleStandardLoadBalancerConfigurations"] = json!([
            {"name": CLUSTER, "primaryVMSet": "system"},
            {"name": "blue", "primaryVMSet": "blue", "nodeSelector": {"matchLabels": {BALANCER_LABEL: "blue"}},
                "serviceLabelSelector": {"matchLabels": {ROLE: "mover"}}},
        ]);
    }
    Config::parse(Path::new("azure.json"), &config.to_string(), &Environment::default()).unwrap()
}

async fn log_in(world: &Arc<World>, process: Arc<Process>) -> (Arc<Process>, Arm) {
    let transport = arm::transport(world, &process);
    let arm = Arm::connect(&config(world.mix.pools), &Environment::default(), transport).await.unwrap();
    arm.zones(SUBSCRIPTION, LOCATION).await.unwrap();
    (process, arm)
}

pub async fn start(world: &Arc<World>) {
    // A login uses a second thread, so all are done while nothing else runs that it could race with.
    for number in (0..2 + MAX_RESTARTS).rev() {
        let spare = log_in(world, Process::new(world, format!("replica-{number}"))).await;
        lock(&world.processes).spares.push(spare);
    }
    if world.mix.mistakes.contains(&Mistake::AnotherClustersObjects) {
        let stranger = log_in(world, Process::start(world, "stranger".into(), true)).await;
        lock(&world.processes).stranger = Some(stranger);
    }
    for _ in 0..2 {
        start_replica(world, Duration::ZERO);
    }
    spawn_local(world.over.clone().run_until_cancelled_owned(keep_a_controller(world.clone())));
}

pub fn services(world: &World, arm: Arm) -> Channel {
    use cloudgate_instances as instances;
    use cloudgate_loadbalancer as balancers;
    use cloudgate_routes as routes;
    let config = config(world.mix.pools);
    let balancers =
        balancers::azure::Azure::new(balancers::azure::Settings::new(&config).unwrap(), arm.clone());
    let routes = routes::azure::Azure::new(&config, arm.clone());
    let instances = instances::azure::Azure::new(&config, arm);
    Channel::local(
        Routes::new(LoadBalancerServiceServer::new(balancers::LoadBalancers::new(balancers)))
            .add_service(RouteServiceServer::new(routes::Routes::new(routes)))
            .add_service(InstanceServiceServer::new(instances::Instances(instances))),
    )
}

fn start_replica(world: &Arc<World>, after: Duration) {
    let ((process, arm), later) = (lock(&world.processes).spares.pop().unwrap(), world.clone());
    world.spawn(async move {
        tokio::time::sleep(after).await;
        later.note(format_args!("{} starts", process.name));
        let replica = Replica { process, services: services(&later, arm), found: Instant::now() };
        lock(&later.processes).replicas.push(replica);
    });
}

pub fn crash_replica(world: &Arc<World>, process: &Process) {
    world.note(format_args!("{} crashes", process.name));
    process.dead.cancel();
    lock(&world.processes).replicas.retain(|replica| !replica.process.dead.is_cancelled());
    start_replica(world, world.span(300..4000));
}

pub fn crash_controller(world: &World) {
    if let Some(process) = lock(&world.processes).controller.take() {
        world.note(format_args!("{} crashes", process.name));
        process.dead.cancel();
    }
}

pub fn restart_controller_as(world: &World, wrong_name: Option<&'static str>) {
    world.note(format_args!("OWNER sets the cluster name {}", wrong_name.unwrap_or(CLUSTER)));
    lock(&world.processes).wrong_name = wrong_name;
    crash_controller(world);
}

/// The defaults, except that the Lease is renewed less often and drift is looked for more often.
pub fn options(cluster_name: &str) -> Options {
    let seconds = Duration::from_secs;
    Options {
        cluster_name: cluster_name.into(),
        election: Some(election::Options {
            namespace: "kube-system".into(),
            name: "cloud-controller-manager".into(),
            lease_duration: seconds(15),
            renew_deadline: seconds(10),
            retry_period: seconds(3),
        }),
        read_only: false,
        service_controller: true,
        class: None,
        takes_write_lease: true,
        drift_interval: DRIFT_INTERVAL,
        nodes: node::Options {
            extra_labels: Default::default(),
            initialise: true,
            lifecycle: true,
            address_period: seconds(300),
            monitor_period: seconds(5),
            safeguards: node::Safeguards {
                confirm_after: seconds(5),
                hold_above_count: 3,
                hold_above_share: 1.0 / 3.0,
                hold_for: seconds(600),
            },
        },
        pod_cidrs: vec!["10.244.0.0/16".parse().unwrap()],
        routed_cidrs: vec!["10.244.0.0/16".parse().unwrap()],
    }
}

/// One that is cut off runs on beside its successor, until it steps down by itself.
async fn keep_a_controller(world: Arc<World>) {
    for number in 0.. {
        let wrong_name = lock(&world.processes).wrong_name;
        let process = Process::start(&world, format!("controller-{number}"), wrong_name.is_some());
        let options = options(wrong_name.unwrap_or(CLUSTER));
        let (client, gateway) = (api::client(&world, &process), gateway::channel(&world, &process));
        world.note(format_args!("{} starts", process.name));
        lock(&world.processes).controller = Some(process.clone());
        let (dead, on_exit) = (process.dead.clone(), process.dead.clone().drop_guard());
        spawn_local(dead.run_until_cancelled_owned(async move {
            let _on_exit = on_exit;
            cloudgate_controllers::run(client, gateway, options, CancellationToken::new(), async {}).await
        }));
        process.dead.run_until_cancelled(process.cut_off.cancelled()).await;
        world.pause(200..2000).await;
    }
}
