//! The storage service against the simulator in paused time, and the CSI adapters as processes.

mod accounts;
pub mod adapter;
mod aliases;
mod attachments;
mod disks;
mod interruptions;
mod other_people;
mod provisioner;
mod requests;
mod sanity;
mod setups;
mod shared_shares;
mod shares;
mod simulator;
mod wrong_place;

use std::collections::BTreeMap;

use cloudgate_azure::{Arm, Environment};
use cloudgate_http::Client;
use cloudgate_proto::storage::v1::{storage_service_server::StorageService, *};
use cloudgate_runtime::Failure;
use cloudgate_simulators::azure::{Settings, Simulator};
use cloudgate_storage::{Storage, azure::Azure};
use cloudgate_tests::azure::{State, items, text};
use serde_json::{Value, json};
use tonic::Request;

use crate::azure::load_balancers::{config, transport};

type Pairs<'a> = &'a [(&'a str, &'a str)];

const GIB: i64 = 1 << 30;
const PREMIUM: (&str, &str) = ("skuName", "Premium_LRS");
const NFS: (&str, &str) = ("protocol", "nfs");
const PRIVATE: (&str, &str) = ("networkEndpointType", "privateEndpoint");

fn map(pairs: Pairs<'_>) -> BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect()
}

fn size(gibibytes: i64) -> Option<Capacity> {
    Some(Capacity { required_bytes: gibibytes * GIB, limit_bytes: 0 })
}

/// A request for 10 GiB.
fn wish(driver: &str, name: &str, parameters: Pairs<'_>) -> CreateVolumeRequest {
    CreateVolumeRequest {
        driver: driver.into(),
        name: name.into(),
        capacity: size(10),
        parameters: map(parameters),
        ..Default::default()
    }
}

fn node(machine: &str) -> Node {
    Node { name: machine.rsplit('/').next().unwrap().into(), provider_id: format!("azure://{machine}") }
}

fn driver_of(handle: &str) -> String {
    if handle.contains('#') { "file" } else { "disk" }.into()
}

fn attaching(handle: &str, node: Node) -> AttachVolumeRequest {
    AttachVolumeRequest {
        driver: "disk".into(),
        handle: handle.into(),
        node: Some(node),
        ..Default::default()
    }
}

fn detaching(handle: &str, node: Node) -> DetachVolumeRequest {
    DetachVolumeRequest {
        driver: "disk".into(),
        handle: handle.into(),
        node: Some(node),
        ..Default::default()
    }
}

struct Bed {
    simulator: Simulator,
    api: Storage<Azure>,
}

impl Bed {
    async fn new() -> Self {
        Self::with(Settings::default()).await
    }

    async fn with(settings: Settings) -> Self {
        Self::on(&Simulator::with_cluster(settings).unwrap()).await
    }

    /// Another process, which remembers nothing.
    async fn on(simulator: &Simulator) -> Self {
        Self::through(simulator, transport(simulator), json!({})).await
    }

    async fn through(simulator: &Simulator, transport: Client, changes: Value) -> Self {
        let config = config(&changes);
        let arm = Arm::connect(&config, &Environment::default(), transport).await.unwrap();
        Self {
            simulator: simulator.clone(),
            api: Storage::new(Azure::new(&config, arm, &["Shared-RG".into()])),
        }
    }

    async fn create(&self, request: CreateVolumeRequest) -> Result<Volume, Failure> {
        Ok(self.api.create_volume(Request::new(request)).await?.into_inner().volume.unwrap())
    }

    async fn share(&self, name: &str, parameters: Pairs<'_>) -> Volume {
        self.create(wish("file", name, parameters)).await.unwrap()
    }

    async fn disk(&self, name: &str, parameters: Pairs<'_>) -> String {
        self.create(wish("disk", name, parameters)).await.unwrap().handle
    }

    async fn get(&self, handle: &str) -> Result<Volume, Failure> {
        let request =
            GetVolumeRequest { driver: driver_of(handle), handle: handle.into(), ..Default::default() };
        Ok(self.api.get_volume(Request::new(request)).await?.into_inner().volume.unwrap())
    }

    async fn expand(&self, handle: &str, gibibytes: i64) -> Result<i64, Failure> {
        let request = ExpandVolumeRequest {
            driver: driver_of(handle),
            handle: handle.into(),
            capacity: size(gibibytes),
            ..Default::default()
        };
        Ok(self.api.expand_volume(Request::new(request)).await?.into_inner().capacity_bytes / GIB)
    }

    async fn delete(&self, handle: &str) -> Result<(), Failure> {
        let request =
            DeleteVolumeRequest { driver: driver_of(handle), handle: handle.into(), ..Default::default() };
        Ok(self.api.delete_volume(Request::new(request)).await.map(drop)?)
    }

    async fn publish(&self, request: AttachVolumeRequest) -> Result<BTreeMap<String, String>, Failure> {
        Ok(self.api.attach_volume(Request::new(request)).await?.into_inner().attachment.unwrap().context)
    }

    /// Returns the LUN.
    async fn attach(&self, handle: &str, machine: &str) -> Result<u64, Failure> {
        Ok(self.publish(attaching(handle, node(machine))).await?["LUN"].parse().unwrap())
    }

    async fn detach(&self, handle: &str, node: Node) -> Result<(), Failure> {
        Ok(self.api.detach_volume(Request::new(detaching(handle, node))).await.map(drop)?)
    }

    fn all(&self, kind: &str) -> Vec<Value> {
        State(self.simulator.resources()).of_kind(kind).into_iter().cloned().collect()
    }

    fn only(&self, kind: &str) -> Value {
        let [one] = self.all(kind).try_into().unwrap_or_else(|all| panic!("not one of {kind}: {all:#?}"));
        one
    }

    /// The names of a machine's data disks, by LUN.
    fn luns(&self, machine: &str) -> BTreeMap<u64, String> {
        let machine = self.simulator.get(machine).unwrap();
        let disks = items(&machine["properties"]["storageProfile"]["dataDisks"]).iter();
        disks.map(|disk| (disk["lun"].as_u64().unwrap(), text(&disk["name"]).into())).collect()
    }

    /// How many writes there have been since the last look at the records.
    fn writes(&self) -> usize {
        self.simulator.take_records().iter().filter(|record| record.is_write()).count()
    }
}
