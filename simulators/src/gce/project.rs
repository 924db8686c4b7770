//! The project that the simulator starts with, and its instances.

use serde_json::{Value, json};

use super::{Refusal, Resources, Settings, Simulator, State, items, text};

pub const PROJECT: &str = "demo-project";
pub const PROJECT_NUMBER: &str = "123456789012";
pub const HOST_PROJECT: &str = "host-project";
pub const REGION: &str = "us-central1";
pub const ZONES: [&str; 3] = ["us-central1-a", "us-central1-b", "us-central1-c"];
/// In auto mode. Beside its own subnetwork of this name, it has one called `apps`.
pub const NETWORK: &str = "default";

/// `endpoint` is the origin and [`Settings::base_path`].
pub fn gce_conf(endpoint: &str) -> String {
    format!("[global]\napi-endpoint = {endpoint}\nmultizone = true\n")
}

pub fn network_project(settings: &Settings) -> &'static str {
    if settings.shared_vpc { HOST_PROJECT } else { PROJECT }
}

pub fn networks(settings: &Settings) -> Resources {
    let project = network_project(settings);
    let network = format!("projects/{project}/global/networks/{NETWORK}");
    let subnet = |name, range| {
        let path = format!("projects/{project}/regions/{REGION}/subnetworks/{name}");
        (path.clone(), json!({"name": name, "selfLink": path, "network": network, "ipCidrRange": range}))
    };
    let own = json!({"name": NETWORK, "selfLink": network, "autoCreateSubnetworks": true});
    [subnet(NETWORK, "10.128.0.0/16"), subnet("apps", "10.10.0.0/16"), (network.clone(), own)].into()
}

impl State {
    pub(super) fn default_subnet(&self) -> String {
        format!("projects/{}/regions/{REGION}/subnetworks/{NETWORK}", network_project(&self.settings))
    }
}

impl Simulator {
    /// Does an installer's job: lets instances and pods reach each other.
    pub fn allow_internal_traffic(&self) -> Result<(), Refusal> {
        let project = network_project(&self.state().settings);
        let rule = json!({
            "name": "allow-internal",
            "network": format!("projects/{project}/global/networks/{NETWORK}"),
            "priority": 65534,
            "sourceRanges": ["10.0.0.0/8"],
            "allowed": [{"IPProtocol": "all"}],
        });
        self.write("POST", &format!("projects/{project}/global/firewalls"), rule)
    }

    /// Adds a running instance, tagged with its name up to the last hyphen, and returns it.
    pub fn add_instance(&self, name: &str, zone: &str) -> Value {
        let mut state = self.state();
        state.serial += 1;
        let [.., high, low] = state.serial.to_be_bytes();
        let place = format!("projects/{PROJECT}/zones/{zone}");
        let path = format!("{place}/instances/{name}");
        let instance = json!({
            "kind": "compute#instance",
            "id": state.serial.to_string(),
            "name": name,
            "selfLink": path,
            "zone": place,
            "status": "RUNNING",
            "machineType": format!("{place}/machineTypes/e2-standard-4"),
            "tags": {"items": ["ssh", name.rsplit_once('-').map_or(name, |(pool, _)| pool)]},
            "metadata": {"items": [{"key": "startup-script", "value": "# kubelet\n".repeat(200)}]},
            "disks": [],
            "canIpForward": true,
            "networkInterfaces": [{
                "name": "nic0",
                "network": format!("projects/{}/global/networks/{NETWORK}", network_project(&state.settings)),
                "subnetwork": state.default_subnet(),
                "networkIP": format!("10.128.{high}.{low}"),
                "accessConfigs": [{"type": "ONE_TO_ONE_NAT", "natIP": format!("198.19.{high}.{low}")}],
            }],
        });
        state.resources.insert(path, instance.clone());
        instance
    }

    /// The ranges that its pods' addresses come from, in a VPC-native cluster.
    pub fn set_alias_ranges(&self, path: &str, ranges: impl IntoIterator<Item = String>) {
        if let Some(instance) = self.state().resources.get_mut(path) {
            let ranges = ranges.into_iter().map(|range| json!({"ipCidrRange": range}));
            instance["networkInterfaces"][0]["aliasIpRanges"] = ranges.collect();
        }
    }

    /// It leaves its groups and lets its disks go. A target pool goes on naming it.
    pub fn remove_instance(&self, path: &str) {
        let mut state = self.state();
        let instance = state.resources.remove(path).unwrap_or_default();
        for members in state.members.values_mut() {
            members.retain(|member| member["instance"] != path && member["instance"] != instance["name"]);
        }
        for entry in items(&instance["disks"]) {
            let users = state
                .resources
                .get_mut(text(&entry["source"]))
                .and_then(|disk| disk.get_mut("users")?.as_array_mut());
            users.into_iter().for_each(|users| users.retain(|user| user != path));
        }
    }
}
