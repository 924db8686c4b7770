//! What is read of a VM.

use std::net::IpAddr;

use crate::{Reference, Uuid, cloud_init, collector::Object, xml::Element};

/// Few and small, since they are read of every VM, whether or not it is a node.
pub(crate) const SUMMARY: [&str; 6] = [
    "name",
    "summary.config.uuid",
    "runtime.powerState",
    "runtime.connectionState",
    "guest.hostName",
    "guest.ipAddress",
];
pub(crate) const DETAILS: [&str; 8] = [
    "summary.config.numCpu",
    "summary.config.memorySizeMB",
    "summary.config.guestId",
    "guest.net",
    "runtime.host",
    "resourcePool",
    "parent",
    "parentVApp",
];
/// The rest of `extraConfig` is large, and its user data often holds a cluster's keys.
pub(crate) const METADATA: [&str; 2] =
    ["config.extraConfig[\"guestinfo.metadata\"]", "config.extraConfig[\"guestinfo.metadata.encoding\"]"];
pub(crate) const ALL_EXTRA_CONFIG: [&str; 1] = ["config.extraConfig"];

#[derive(Clone, Debug)]
pub struct Summary {
    pub reference: Reference,
    pub name: String,
    /// A VM whose files cannot be read may have none.
    pub uuid: Option<Uuid>,
    pub is_powered_on: bool,
    /// Why vCenter cannot tell its state, such as `inaccessible` or `disconnected`.
    pub trouble: Option<String>,
    pub host_name: String,
    pub primary_address: Option<IpAddr>,
}

#[derive(Clone, Debug, Default)]
pub struct Nic {
    pub network: String,
    /// False for what the guest has made itself, such as a bridge.
    pub is_device: bool,
    pub addresses: Vec<IpAddr>,
}

/// The objects whose tags can give a VM its zone.
#[derive(Clone, Debug)]
pub struct Placement {
    pub vm: Reference,
    pub host: Option<Reference>,
    pub pool: Option<Reference>,
    /// Its folder or vApp.
    pub parent: Option<Reference>,
}

#[derive(Clone, Debug)]
pub struct Vm {
    pub summary: Summary,
    pub cpus: u32,
    pub mebibytes: u32,
    pub guest_id: String,
    pub nics: Vec<Nic>,
    /// Those that cloud-init was given, or why they are not known.
    pub static_addresses: Result<Vec<IpAddr>, String>,
    pub placement: Placement,
    /// A property that could not be read, and its fault. What depends on it is empty, and so wrong.
    pub unread: Option<(String, String)>,
}

impl Summary {
    pub(crate) fn of(object: &Object) -> Self {
        let fault = object.faults.iter().find(|(path, _)| SUMMARY.contains(&path.as_str()));
        let power = object.text("runtime.powerState");
        let trouble = match (object.text("runtime.connectionState"), fault) {
            (state, _) if !matches!(state, "" | "connected") => Some(state.into()),
            (_, Some((path, fault))) => Some(format!("unreadable ({path}: {fault})")),
            _ => power.is_empty().then(|| "unreadable".into()),
        };
        Self {
            reference: object.reference.clone(),
            name: object.text("name").into(),
            uuid: Uuid::parse(object.text("summary.config.uuid")),
            is_powered_on: power == "poweredOn",
            trouble,
            host_name: object.text("guest.hostName").into(),
            primary_address: object.text("guest.ipAddress").parse().ok(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.is_powered_on && self.trouble.is_none()
    }
}

impl Vm {
    pub(crate) fn of(object: &Object) -> Self {
        let nic = |nic: &Element| Nic {
            network: nic.text_of("network").into(),
            is_device: nic.text_of("deviceConfigId").trim() != "-1",
            addresses: nic.all("ipAddress").filter_map(|address| address.text.trim().parse().ok()).collect(),
        };
        let items = |path| object.value(path).into_iter().flat_map(|array| &array.children);
        let option = |key: &str| {
            let keyed = METADATA.iter().filter_map(|path| object.value(path));
            let mut options = keyed.chain(items(ALL_EXTRA_CONFIG[0]));
            options.find(|option| option.text_of("key") == key).map_or("", |option| option.text_of("value"))
        };
        Self {
            summary: Summary::of(object),
            cpus: object.text("summary.config.numCpu").parse().unwrap_or_default(),
            mebibytes: object.text("summary.config.memorySizeMB").parse().unwrap_or_default(),
            guest_id: object.text("summary.config.guestId").into(),
            nics: items("guest.net").map(nic).collect(),
            static_addresses: cloud_init::static_addresses(
                option("guestinfo.metadata"),
                option("guestinfo.metadata.encoding"),
            ),
            unread: object.faults.iter().find(|(path, _)| DETAILS.contains(&path.as_str())).cloned(),
            placement: Placement {
                vm: object.reference.clone(),
                host: object.link("runtime.host"),
                pool: object.link("resourcePool"),
                parent: object.link("parent").or(object.link("parentVApp")),
            },
        }
    }
}
