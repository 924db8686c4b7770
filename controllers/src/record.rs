//! What the next leader must know, and can learn from neither the cloud nor the objects that still exist.
//!
//! Each record is an annotation of a Lease, because stock's role may write Leases and no ConfigMaps.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt, api::ObjectMeta};
use tokio::time::Instant;

use crate::{
    persist,
    request::{Problem, bounded},
};

pub const NAMESPACE: &str = "kube-system";
/// A record that has not changed is compared with its Lease this often, since somebody may have deleted that.
pub const RECHECK: Duration = Duration::from_secs(300);
const ENTRIES: &str = "cloudgate.io/record";
/// The UID of the Lease that the entries were written to. A copy that is restored from a backup has another.
const WRITTEN_TO: &str = "cloudgate.io/written-to";

pub struct Kind {
    pub lease: &'static str,
    /// What goes wrong if it cannot be kept.
    pub without_it: &'static str,
    /// Whether a copy counts. A record of Nodes would make a clone of the cluster take them all for deleted.
    trusts_copies: bool,
}

/// A machine that is in a pool and has no Node may be about to register, or be somebody else's.
pub const MACHINES: Kind = Kind {
    lease: "cloudgate-machines",
    without_it: "the machine of a Node that is deleted while no controller runs stays in its pool",
    trusts_copies: false,
};

/// A route to a machine that has no Node may be another cluster's.
pub const ROUTED_NODES: Kind = Kind {
    lease: "cloudgate-routed-nodes",
    without_it: "the routes of a Node that is deleted while no controller runs stay until its machine goes",
    trusts_copies: false,
};

/// A takeover writes nothing to the cloud, so nothing there need show a Service's name.
pub const NAME_MARKS: Kind = Kind {
    lease: "cloudgate-services",
    without_it: "an internal Service that was taken over gets a new address when it is restored",
    trusts_copies: true,
};

impl Kind {
    /// Controllers of different classes have different resources, so each has a record of its own.
    pub fn name(&self, class: Option<&str>) -> String {
        let Some(class) = class else { return self.lease.into() };
        let suffix = class.to_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        format!("{}-{suffix}", self.lease)
    }

    fn entries_of(&self, lease: &Lease) -> Entries {
        let annotations = lease.annotations();
        let Some(text) = annotations.get(ENTRIES) else { return Entries::new() };
        if is_copy(lease) && !self.trusts_copies {
            tracing::warn!("the Lease {NAMESPACE}/{} is a copy, and is ignored", lease.name_any());
            return Entries::new();
        }
        decode(text).unwrap_or_else(|error| {
            let name = lease.name_any();
            tracing::warn!(
                "{ENTRIES} of the Lease {NAMESPACE}/{name} is unreadable, and is ignored: {error}"
            );
            Entries::new()
        })
    }

    /// For a preview, which may lack the right to read it.
    pub async fn look_up(&self, client: &Client, class: Option<&str>) -> Result<Entries, Problem> {
        Ok(self
            .lease_if_allowed(client, class)
            .await?
            .map(|lease| self.entries_of(&lease))
            .unwrap_or_default())
    }

    /// The entries of a Lease that was restored from a backup, and that no controller has written since.
    pub async fn look_up_restored(&self, client: &Client) -> Result<Entries, Problem> {
        let copy = self.lease_if_allowed(client, None).await?.filter(is_copy);
        Ok(copy.map(|lease| self.entries_of(&lease)).unwrap_or_default())
    }

    async fn lease_if_allowed(&self, client: &Client, class: Option<&str>) -> Result<Option<Lease>, Problem> {
        match bounded(Api::<Lease>::namespaced(client.clone(), NAMESPACE).get_opt(&self.name(class))).await {
            Err(problem) if problem.code == Some(403) => Ok(None),
            lease => lease,
        }
    }
}

fn is_copy(lease: &Lease) -> bool {
    lease.annotations().get(WRITTEN_TO) != Some(&lease.uid().unwrap_or_default())
}

pub type Entries = BTreeMap<String, String>;

/// Provider IDs of one scale set or resource group differ only after the last slash, so the rest is written once.
fn encode(entries: &Entries) -> String {
    let mut groups = BTreeMap::<&str, BTreeMap<&str, &str>>::new();
    for (key, value) in entries {
        let (start, end) = key.split_at(key.rfind('/').map_or(0, |slash| slash + 1));
        groups.entry(start).or_default().insert(end, value);
    }
    serde_json::json!(groups).to_string()
}

fn decode(text: &str) -> serde_json::Result<Entries> {
    let mut entries = Entries::new();
    for (start, group) in serde_json::from_str::<BTreeMap<String, Entries>>(text)? {
        entries.extend(group.into_iter().map(|(end, value)| (format!("{start}{end}"), value)));
    }
    Ok(entries)
}

pub struct Record {
    kind: &'static Kind,
    leases: Api<Lease>,
    name: String,
    entries: Entries,
    stored_at: Instant,
}

impl Record {
    /// Call it before listing the objects. Otherwise one that has just been recorded could seem deleted.
    pub async fn read(kind: &'static Kind, client: Client, class: Option<&str>) -> Self {
        let leases = Api::namespaced(client, NAMESPACE);
        let mut record =
            Self { kind, leases, name: kind.name(class), entries: Entries::new(), stored_at: Instant::now() };
        let read = || async { record.unless_refused(bounded(record.leases.get_opt(&record.name)).await) };
        if let Some(lease) = persist(&format!("read the Lease {}", record.name), read).await.flatten() {
            record.entries = kind.entries_of(&lease);
        }
        record
    }

    pub fn entries(&self) -> &Entries {
        &self.entries
    }

    pub async fn store(&mut self, entries: Entries) {
        if entries == self.entries && (entries.is_empty() || self.stored_at.elapsed() < RECHECK) {
            return;
        }
        let text = encode(&entries);
        let write = || async { self.unless_refused(self.write(&text).await) };
        persist(&format!("write the Lease {}", self.name), write).await;
        self.entries = entries;
        self.stored_at = Instant::now();
    }

    async fn write(&self, text: &str) -> Result<Lease, Problem> {
        let mut lease = match bounded(self.leases.get_opt(&self.name)).await? {
            Some(existing) => existing,
            None => {
                let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                bounded(self.leases.create(&Default::default(), &Lease { metadata, spec: None })).await?
            }
        };
        let before = lease.annotations().clone();
        let uid = lease.uid().unwrap_or_default();
        lease.annotations_mut().extend([(ENTRIES.into(), text.into()), (WRITTEN_TO.into(), uid)]);
        if *lease.annotations() == before {
            return Ok(lease);
        }
        bounded(self.leases.replace(&self.name, &Default::default(), &lease)).await
    }

    /// A missing right, a webhook's denial or an oversized record does not pass, and must not hold up the controller.
    fn unless_refused<T>(&self, result: Result<T, Problem>) -> Result<Option<T>, Problem> {
        match result {
            Err(problem) if matches!(problem.code, Some(400 | 403 | 413 | 422)) => {
                let consequence = self.kind.without_it;
                tracing::warn!(
                    "cannot keep the Lease {NAMESPACE}/{}, so {consequence}: {problem}",
                    self.name
                );
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use cloudgate_runtime::lock;
    use kube::client::Body;
    use serde_json::json;

    use super::*;

    const STORED: &str = r#"{"":{"odd":""},"azure:///set/":{"0":"","12":""},"azure:///vm/":{"a b":"1 2"}}"#;

    fn entries() -> Entries {
        let all = [("azure:///set/0", ""), ("azure:///set/12", ""), ("azure:///vm/a b", "1 2"), ("odd", "")];
        all.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
    }

    fn lease(uid: &str, text: &str) -> Lease {
        let annotations = json!({"cloudgate.io/record": text, "cloudgate.io/written-to": "first"});
        serde_json::from_value(json!({"metadata": {"uid": uid, "annotations": annotations}})).unwrap()
    }

    #[test]
    fn the_stored_form_is_read_back_whole() {
        assert_eq!(encode(&entries()), STORED);
        assert_eq!(MACHINES.entries_of(&lease("first", STORED)), entries());
    }

    #[test]
    fn a_restored_copy_names_no_nodes_but_keeps_the_services() {
        let copy = lease("second", STORED);
        assert_eq!([MACHINES, ROUTED_NODES].map(|kind| kind.entries_of(&copy).len()), [0, 0]);
        assert_eq!(NAME_MARKS.entries_of(&copy), entries());
    }

    #[test]
    fn a_record_that_was_cut_short_names_nothing() {
        for end in 0..STORED.len() {
            assert_eq!(MACHINES.entries_of(&lease("first", STORED.split_at(end).0)), Entries::new());
        }
    }

    #[test]
    fn the_documented_number_of_machines_fits_in_an_annotation() {
        let group = "azure:///subscriptions/0/resourceGroups/g/providers/Microsoft.Compute/virtualMachines";
        let entry = |number| (format!("{group}/{number:048}"), "01234567 01234567 01234567".into());
        assert!(encode(&(0..3000).map(entry).collect()).len() < 250 << 10);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_that_was_deleted_is_written_again_although_nothing_has_changed() {
        let stored = Arc::new(Mutex::new(None::<Vec<u8>>));
        let server = stored.clone();
        let answer = move |request: http::Request<Body>| {
            let server = server.clone();
            async move {
                if request.method() != "GET" {
                    let body = request.into_body().collect_bytes().await.unwrap();
                    *lock(&server) = Some(body.to_vec());
                }
                let missing = json!({"status": "Failure", "reason": "NotFound", "message": "", "code": 404});
                let (code, body) =
                    lock(&server).clone().map_or((404, missing.to_string().into()), |lease| (200, lease));
                http::Response::builder().status(code).body(Body::from(body))
            }
        };
        let client = Client::new(tower::service_fn(answer), "default");
        let mut record = Record::read(&MACHINES, client.clone(), None).await;
        record.store(entries()).await;
        assert!(lock(&stored).take().is_some());
        tokio::time::sleep(RECHECK).await;
        record.store(entries()).await;
        assert_eq!(MACHINES.look_up(&client, None).await.unwrap(), entries());
    }

    #[test]
    fn a_class_gives_a_valid_name_of_its_own() {
        assert_eq!(MACHINES.name(Some("example.com/Trial_1")), "cloudgate-machines-example-com-trial-1");
    }
}
