//! Storage on Compute Engine: zonal and regional disks, as `pd.csi.storage.gke.io` makes them.

mod attach;
mod class;
mod create;
mod disk;
mod handle;

use cloudgate_common::gce::{Inventory, failure};
use cloudgate_gce::{Compute, Config, Link, Verb};
use cloudgate_proto::{
    common::v1::{Action, Change},
    storage::v1::*,
};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use crate::{
    Backend, Run,
    ownership::require_own,
    refusals::not_found,
    size::{Size, bytes},
};

const DRIVER: &str = "pd";
const PLUGIN: &str = "pd.csi.storage.gke.io";
/// The stock node plugin reports its instance's zone under this key.
const ZONE_KEY: &str = "topology.gke.io/zone";
/// In a volume's context: take a regional disk from a machine that does not let go.
const FORCE_ATTACH: &str = "force-attach";
const LARGEST: u32 = 65_536;

pub struct PersistentDisks {
    compute: Compute,
    inventory: Inventory,
}

fn require_driver(name: &str) -> Result<(), Failure> {
    if name.eq_ignore_ascii_case(DRIVER) {
        return Ok(());
    }
    Err(Failure::invalid("driver", format!("Compute Engine has pd, not {name:.100?}")))
}

fn missing(handle: &str) -> Failure {
    not_found(format_args!("disk {handle:.300}"))
}

impl PersistentDisks {
    pub fn new(config: &Config, compute: Compute) -> Self {
        Self { inventory: Inventory::new(config, compute.clone(), true), compute }
    }

    /// Says whether it was written, which in a preview it is not.
    async fn write(
        &self,
        run: &Run,
        link: &Link,
        verb: Verb,
        body: Value,
        details: Vec<String>,
    ) -> Result<bool, Failure> {
        let action = match verb {
            Verb::Insert => Action::Create,
            Verb::Delete => Action::Delete,
            _ => Action::Update,
        };
        let change =
            Change { action: action.into(), resource: link.to_string(), details, ..Change::default() };
        if !run.goes_ahead(change)? {
            return Ok(false);
        }
        self.compute.write(link, &verb, &body).await.map(|()| true).map_err(failure)
    }
}

impl Backend for PersistentDisks {
    fn describe(&self, request: DescribeRequest) -> Result<DescribeResponse, Failure> {
        let all = DescribeResponse { drivers: vec![DRIVER.into()], ..Default::default() };
        if request.driver.is_empty() {
            return Ok(all);
        }
        require_driver(&request.driver)?;
        Ok(DescribeResponse {
            plugin_name: PLUGIN.into(),
            attaches: true,
            attaches_read_only: true,
            has_topology: true,
            ..all
        })
    }

    fn is_alias(&self, driver: &str, handle: &str, other: &VolumeReference) -> Result<bool, Failure> {
        require_driver(driver)?;
        Ok(handle::is_alias(self.compute.location(), handle, &other.handle))
    }

    async fn get(&self, request: GetVolumeRequest) -> Result<GetVolumeResponse, Failure> {
        require_driver(&request.driver)?;
        let disk = self.find(&request.handle, &[]).await?.ok_or_else(|| missing(&request.handle))?;
        let refusal = class::refusal(&request.accesses, disk.fields.access_mode == "READ_WRITE_MANY");
        Ok(GetVolumeResponse {
            volume: Some(Volume { context: request.context, ..disk.shown() }),
            unsupported_access: refusal.unwrap_or_default().into(),
        })
    }

    async fn create(&self, request: CreateVolumeRequest, run: &Run) -> Result<CreateVolumeResponse, Failure> {
        require_driver(&request.driver)?;
        Ok(CreateVolumeResponse { volume: Some(self.provide(request, run).await?), key_secret: None })
    }

    async fn expand(&self, request: ExpandVolumeRequest, run: &Run) -> Result<ExpandVolumeResponse, Failure> {
        require_driver(&request.driver)?;
        let disk = self.find(&request.handle, &request.cluster_nodes).await?;
        let disk = disk.ok_or_else(|| missing(&request.handle))?;
        require_own(&disk.link, disk.cluster(), &request.cluster)?;
        let size = Size::from(request.capacity).grow(disk.size(), LARGEST)?;
        if size > disk.size() {
            let details = vec![format!("sizeGb: {} -> {size}", disk.size())];
            self.write(run, &disk.link, Verb::Call("resize"), json!({"sizeGb": size.to_string()}), details)
                .await?;
        }
        Ok(ExpandVolumeResponse { capacity_bytes: bytes(size), node_expansion_required: true })
    }

    async fn delete(&self, request: DeleteVolumeRequest, run: &Run) -> Result<(), Failure> {
        require_driver(&request.driver)?;
        if request.shared {
            return Ok(());
        }
        let Some(disk) = self.find(&request.handle, &request.cluster_nodes).await? else { return Ok(()) };
        require_own(&disk.link, disk.cluster(), &request.cluster)?;
        if let Some(user) = disk.users.first() {
            let message = format!("disk {} is attached to {}", disk.link.name(), user.name());
            return Err(Failure::precondition("VolumeInUse", message));
        }
        self.write(run, &disk.link, Verb::Delete, Value::Null, Vec::new()).await.map(drop)
    }

    async fn attach(&self, request: AttachVolumeRequest, run: &Run) -> Result<Attachment, Failure> {
        require_driver(&request.driver)?;
        self.attach_to(request, run).await.map(|()| Attachment::default())
    }

    async fn detach(&self, request: DetachVolumeRequest, run: &Run) -> Result<(), Failure> {
        require_driver(&request.driver)?;
        if request.force {
            return Err(Failure::invalid("force", "Compute Engine cannot detach a disk by force"));
        }
        self.detach_from(request, run).await
    }
}
