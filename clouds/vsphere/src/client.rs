//! One vCenter's inventory.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use cloudgate_http::{Client, ErrorClass, layer, trace::Trace};
use http::HeaderValue;
use tower::ServiceBuilder;

use crate::{
    ApiError, Config, Reference, Uuid,
    collector::{Object, Query, Step},
    config::Server,
    datacenters::{self, Tree},
    link::Link,
    session::{Api, Session},
    vm::{self, Summary, Vm},
    xml::Markup,
};

const VM: &str = "VirtualMachine";
const INTO_FOLDERS: Step = Step { from: "Folder", path: "childEntity", is_last: false };
const UPWARDS: Step = Step { from: "ManagedEntity", path: "parent", is_last: false };
const DOWN_TO_VMS: [Step; 4] = [
    INTO_FOLDERS,
    Step { from: "Datacenter", path: "vmFolder", is_last: false },
    // A vApp's VMs are in no folder. vcsim minds no step's type, and would go from VM to pool for ever.
    Step { from: "VirtualApp", path: "resourcePool", is_last: false },
    Step { from: "VirtualApp", path: "vm", is_last: true },
];
const PAGE_SIZE: usize = 1000;
const DETAILED_PAGE_SIZE: usize = 100;

#[derive(Clone)]
pub struct VCenter(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    server: Server,
    pub link: Arc<Link>,
    soap: Session,
    pub tagging: Session,
    /// Set once it has refused to read single keys of `extraConfig`.
    needs_all_extra_config: AtomicBool,
}

impl VCenter {
    /// Logs in on first use.
    pub fn over(config: &Config, server: &Server, transport: Client) -> Self {
        let traced = ServiceBuilder::new().layer(layer(Trace)).service(transport);
        let link = Arc::new(Link::new(server.origin.clone(), traced));
        let session = |api| Session::new(api, link.clone(), config.current_credentials(server));
        let soap = session(Api::Soap);
        let tagging = session(Api::Tagging);
        Self(Arc::new(Inner {
            server: server.clone(),
            link,
            soap,
            tagging,
            needs_all_extra_config: false.into(),
        }))
    }

    pub fn server(&self) -> &Server {
        &self.0.server
    }

    pub(crate) fn blame(&self, error: ApiError) -> ApiError {
        error.within(format!("vCenter {}", self.0.server.name))
    }

    pub async fn log_in(&self) -> Result<(), ApiError> {
        self.0.soap.token().await.map(drop).map_err(|error| self.blame(error))
    }

    pub(crate) async fn log_out(&self) {
        let ended = tokio::join!(self.0.soap.close(), self.0.tagging.close());
        if let Err(error) = ended.0.and(ended.1) {
            tracing::warn!("cannot log out of {}", self.blame(error));
        }
    }

    /// Whether it answers at all.
    pub async fn ping(&self) -> Result<(), ApiError> {
        self.0.link.read_content().await.map(drop).map_err(|error| self.blame(error))
    }

    async fn in_session<T, F>(&self, read: impl Fn(HeaderValue) -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        self.0.soap.run(read).await.map_err(|error| self.blame(error))
    }

    /// Every VM of the config's datacenters. If one of those cannot be found, the error comes with the rest's VMs.
    pub async fn vms(&self) -> Result<(Vec<Summary>, Option<ApiError>), ApiError> {
        let read = |cookie| async move {
            let (from, mut doubt) = self.starting_points(&cookie).await?;
            let wanted: [(_, &[_]); 2] = [(VM, &vm::SUMMARY), ("Datacenter", &["name"])];
            let query = Query { from: &from, steps: &DOWN_TO_VMS, wanted: &wanted, page_size: PAGE_SIZE };
            let convert = |object: Object| Ok((object.reference.kind == VM).then(|| Summary::of(&object)));
            let found = query.run(&self.0.link, &cookie, convert).await?;
            // A list that lacks its own datacenters is no proof of anything.
            if found.iter().filter(|vm| vm.is_none()).count() < from.len() {
                doubt = Some(ApiError::new(ErrorClass::Misconfigured, "the user can see no datacenter"));
            }
            if doubt.is_some() {
                // An empty list has no property to show that the session has ended, but a search fails then.
                self.search("FindAllByIp", Markup::text("ip", "0.0.0.0"), &cookie).await?;
            }
            Ok((found.into_iter().flatten().collect(), doubt.map(|doubt| self.blame(doubt))))
        };
        self.in_session(read).await
    }

    async fn starting_points(
        &self,
        cookie: &HeaderValue,
    ) -> Result<(Vec<Reference>, Option<ApiError>), ApiError> {
        let root = &self.0.link.content().await?.root_folder;
        if self.0.server.datacenters.is_empty() {
            return Ok((vec![root.clone()], None));
        }
        let tree = self.tree(std::slice::from_ref(root), INTO_FOLDERS, cookie).await?;
        let mut found = Vec::new();
        let mut doubt = None;
        for wanted in &self.0.server.datacenters {
            match datacenters::find(&tree, root, wanted) {
                Ok(datacenter) if found.contains(&datacenter) => {}
                Ok(datacenter) => found.push(datacenter),
                Err(error) => doubt = Some(error),
            }
        }
        Ok((found, doubt))
    }

    async fn tree(&self, from: &[Reference], step: Step, cookie: &HeaderValue) -> Result<Tree, ApiError> {
        let wanted: [(_, &[_]); 1] = [("ManagedEntity", &["name", "parent"])];
        let query = Query { from, steps: &[step], wanted: &wanted, page_size: PAGE_SIZE };
        let convert = |it: Object| Ok((it.reference.clone(), (it.text("name").into(), it.link("parent"))));
        Ok(query.run(&self.0.link, cookie, convert).await?.into_iter().collect())
    }

    /// For each object: itself, and then each one above it.
    pub async fn lineages(&self, objects: &[Reference]) -> Result<Vec<Vec<Reference>>, ApiError> {
        let read = |cookie| async move { self.tree(objects, UPWARDS, &cookie).await };
        let tree = self.in_session(read).await?;
        Ok(objects.iter().map(|start| datacenters::lineage(&tree, start).cloned().collect()).collect())
    }

    /// Those of `vms` that still exist.
    pub async fn details(&self, vms: &[Reference]) -> Result<Vec<Vm>, ApiError> {
        let needs_all = &self.0.needs_all_extra_config;
        if !needs_all.load(Ordering::Relaxed) {
            match self.details_with(vms, &vm::METADATA).await {
                Err(error) if error.code == "InvalidProperty" => needs_all.store(true, Ordering::Relaxed),
                result => return result,
            }
        }
        self.details_with(vms, &vm::ALL_EXTRA_CONFIG).await
    }

    async fn details_with(&self, from: &[Reference], extra: &[&'static str]) -> Result<Vec<Vm>, ApiError> {
        let paths = [&vm::SUMMARY, vm::DETAILS.as_slice(), extra].concat();
        let query = &Query { from, steps: &[], wanted: &[(VM, &paths)], page_size: DETAILED_PAGE_SIZE };
        let convert = |object: Object| {
            let is_key_refused =
                |(path, fault): &(String, String)| path.ends_with(']') && fault == "InvalidProperty";
            if object.faults.iter().any(is_key_refused) {
                return Err(ApiError::fault("InvalidProperty", "a key of extraConfig"));
            }
            Ok(Vm::of(&object))
        };
        self.in_session(|cookie| async move { query.run(&self.0.link, &cookie, convert).await }).await
    }

    /// Searches the whole vCenter.
    pub async fn find_by_uuid(&self, uuid: Uuid) -> Result<Vec<Reference>, ApiError> {
        self.in_session(|cookie| async move {
            self.search("FindByUuid", Markup::text("uuid", uuid), &cookie).await
        })
        .await
    }

    /// Searches the whole vCenter, and every address of each guest.
    pub async fn find_by_address(&self, address: IpAddr) -> Result<Vec<Reference>, ApiError> {
        self.in_session(|cookie| async move {
            self.search("FindAllByIp", Markup::text("ip", address), &cookie).await
        })
        .await
    }

    async fn search(
        &self,
        method: &'static str,
        key: Markup,
        cookie: &HeaderValue,
    ) -> Result<Vec<Reference>, ApiError> {
        let this = self.0.link.content().await?.search_index.markup("_this");
        let (reply, _) =
            self.0.link.soap(method, vec![this, key, Markup::text("vmSearch", true)], Some(cookie)).await?;
        let found: Option<Vec<_>> = reply.all("returnval").map(Reference::of).collect();
        found.ok_or_else(|| ApiError::unreadable("a result is no reference"))
    }
}
