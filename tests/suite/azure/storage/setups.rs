//! Each cloud with two machines and the storage service as a process, for stories that hold on all of them.

use cloudgate_proto::{common::v1::Cluster, storage::v1 as api};
use cloudgate_runtime::client::Channel;
use cloudgate_tests::{gce::instance, process::Process, storage::add_large_machine};
use tonic::Status;

use super::*;
use crate::formats::clouds::{Cloud, Config};

/// The drivers that attach.
pub const DISKS: [&str; 3] = ["disk", "cinder", "pd"];
/// The ids of two clusters, both named `kubernetes`.
pub const OURS: &str = "11111111-0000-4000-8000-000000000001";
pub const THEIRS: &str = "22222222-0000-4000-8000-000000000002";

pub struct Setup {
    pub driver: &'static str,
    pub cloud: Cloud,
    /// In one zone.
    pub nodes: [Node; 2],
    channel: Channel,
    _service: Process,
}

fn cluster(id: &str) -> Option<Cluster> {
    Some(Cluster { name: "kubernetes".into(), id: id.into(), ..Default::default() })
}

pub fn reason<T>(result: Result<T, Status>) -> String {
    result.err().map_or("none".into(), |status| Failure::from(status).detail().reason.clone())
}

fn add_machine(cloud: &Cloud, index: usize) -> Node {
    let name = format!("node-{index}");
    let provider_id = match cloud {
        Cloud::Azure(azure) => format!("azure://{}", add_large_machine(&azure.simulator, index)),
        Cloud::OpenStack(openstack) => openstack.simulator.add_server(&name).unwrap().provider_id(),
        Cloud::Gce(served) => {
            served.cloud.add_instances(index..index + 1);
            cloudgate_gce::Link::parse(&instance(index), "").unwrap().provider_id()
        }
    };
    Node { name, provider_id }
}

impl Setup {
    pub async fn start(driver: &'static str) -> Self {
        let config = match driver {
            "cinder" => Config::OpenStack(String::new()),
            "pd" => Config::Gce(String::new()),
            _ => Config::Azure(json!({})),
        };
        let cloud = Cloud::start(&config).await;
        let nodes = [0, 3].map(|index| add_machine(&cloud, index));
        let mut service = Process::start(&mut cloud.cloudgate("serve storage"));
        let channel = Channel::new(&service.says("listening address=").await.parse().unwrap());
        Self { driver, cloud, nodes, channel, _service: service }
    }

    pub fn api(&self) -> api::Client<Channel> {
        self.channel.storage()
    }

    pub fn azure(&self) -> &Simulator {
        let Cloud::Azure(azure) = &self.cloud else { panic!("{} is not on Azure", self.driver) };
        &azure.simulator
    }

    pub fn creation(&self, id: &str, name: &str, parameters: Pairs<'_>) -> CreateVolumeRequest {
        CreateVolumeRequest { cluster: cluster(id), ..wish(self.driver, name, parameters) }
    }

    /// Returns the handle.
    pub async fn create(&self, id: &str, name: &str, parameters: Pairs<'_>) -> Result<String, Status> {
        let created = self.api().create_volume(self.creation(id, name, parameters)).await?;
        Ok(created.into_inner().volume.unwrap().handle)
    }

    pub fn deletion(&self, id: &str, handle: &str) -> DeleteVolumeRequest {
        DeleteVolumeRequest {
            driver: self.driver.into(),
            handle: handle.into(),
            cluster: cluster(id),
            cluster_nodes: self.nodes.to_vec(),
            ..Default::default()
        }
    }

    pub async fn delete(&self, id: &str, handle: &str) -> Result<(), Status> {
        self.api().delete_volume(self.deletion(id, handle)).await.map(drop)
    }

    pub async fn expand(&self, id: &str, handle: &str) -> Result<(), Status> {
        let request = ExpandVolumeRequest {
            driver: self.driver.into(),
            handle: handle.into(),
            capacity: size(20),
            cluster: cluster(id),
            cluster_nodes: self.nodes.to_vec(),
        };
        self.api().expand_volume(request).await.map(drop)
    }

    pub async fn attach(&self, handle: &str, node: &Node) {
        let request = AttachVolumeRequest { driver: self.driver.into(), ..attaching(handle, node.clone()) };
        self.api().attach_volume(request).await.unwrap();
    }

    pub async fn detach(&self, handle: &str, node: &Node) -> Result<(), Status> {
        let request = DetachVolumeRequest {
            driver: self.driver.into(),
            cluster_nodes: self.nodes.to_vec(),
            ..detaching(handle, node.clone())
        };
        self.api().detach_volume(request).await.map(drop)
    }

    /// `None` if it does not exist.
    pub async fn get(&self, handle: &str) -> Option<Volume> {
        let request =
            GetVolumeRequest { driver: self.driver.into(), handle: handle.into(), ..Default::default() };
        match self.api().get_volume(request).await {
            Err(status) if status.code() == tonic::Code::NotFound => None,
            reply => reply.unwrap().into_inner().volume,
        }
    }

    /// The names of the nodes that it is attached to.
    pub async fn holders(&self, handle: &str) -> Vec<&str> {
        let holders = self.get(handle).await.unwrap().attached_to;
        let holds =
            |node: &&Node| holders.iter().any(|holder| holder.eq_ignore_ascii_case(&node.provider_id));
        self.nodes.iter().filter(holds).map(|node| node.name.as_str()).collect()
    }

    /// Loads a share of 10 GiB that was made long ago, and returns its id.
    pub fn add_share(&self, account: &str, name: &str, metadata: Value) -> String {
        let path = format!("{account}/fileServices/default/shares/{name}");
        let id = cloudgate_simulators::azure::account_id(cloudgate_simulators::azure::GROUP, &path);
        self.azure().load(json!({"id": id, "name": name, "type": "Microsoft.Storage/storageAccounts/fileServices/shares",
            "etag": "\"0x1\"", "properties": {"shareQuota": 10, "metadata": metadata, "lastModifiedTime": "2025-01-01T00:00:00Z"}}));
        id
    }
}
