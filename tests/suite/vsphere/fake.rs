//! A stand-in for a vCenter, written from the API reference. Unlike vcsim it pages, minds types and single keys
//! of `extraConfig`, refuses what the user may not read, and can hang.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use cloudgate_http::{Client, Error, Request, Response};
use cloudgate_tests::{
    azure::{items, text},
    vsphere::PASSWORD,
};
use quick_xml::{
    Reader,
    escape::{escape, unescape},
    events::Event,
};
use serde_json::{Value, json};

/// Whatever the client asks for, as a vCenter's own policy may.
const PAGE_SIZE: usize = 100;
const TAGGING: &str = "/rest/com/vmware/cis/tagging/";

pub fn uuid(number: u32) -> String {
    format!("421a0b2c-3d4e-5f60-7182-{number:012x}")
}

#[derive(Default)]
pub struct Object {
    kind: &'static str,
    /// As XML.
    values: BTreeMap<String, String>,
    links: BTreeMap<&'static str, Vec<String>>,
    /// Each is `category=name`.
    pub tags: Vec<&'static str>,
    /// The user has no rights on it.
    pub is_hidden: bool,
    /// One property that cannot be read.
    pub unreadable: &'static str,
}

impl Object {
    pub fn set(&mut self, path: &str, text: &str) -> &mut Self {
        self.values.insert(path.into(), escape(text).into());
        self
    }

    /// Each has its network, or none if the guest made it, and its addresses.
    pub fn nics(&mut self, nics: &[(&str, &str)]) -> &mut Self {
        let nic = |(network, addresses): &(&str, &str)| {
            let addresses =
                String::from_iter(addresses.split(' ').map(|it| format!("<ipAddress>{it}</ipAddress>")));
            let (device, network) = (if network.is_empty() { -1 } else { 4000 }, escape(*network));
            format!(
                "<GuestNicInfo><network>{network}</network>{addresses}<deviceConfigId>{device}</deviceConfigId></GuestNicInfo>"
            )
        };
        self.values.insert("guest.net".into(), nics.iter().map(nic).collect());
        self
    }

    pub fn metadata(&mut self, yaml: &str) {
        let mut all = String::new();
        for (key, value) in [
            ("guestinfo.metadata", &*BASE64_STANDARD.encode(yaml)),
            ("guestinfo.metadata.encoding", "base64"),
        ] {
            let option = format!("<key>{key}</key><value xsi:type=\"xsd:string\">{value}</value>");
            all += &format!("<OptionValue>{option}</OptionValue>");
            self.values.insert(format!("config.extraConfig[\"{key}\"]"), option);
        }
        self.values.insert("config.extraConfig".into(), all);
    }

    pub fn lose_datastore(&mut self) {
        self.values.retain(|path, _| path == "name");
        self.set("runtime.connectionState", "inaccessible").set("runtime.powerState", "poweredOff");
    }
}

#[derive(Default)]
pub struct World {
    objects: BTreeMap<String, Object>,
    pages: BTreeMap<String, Vec<String>>,
    pub sessions: BTreeSet<String>,
    pub calls: Vec<String>,
    pub password: String,
    /// A method, and how long it takes. With an empty name, every method.
    pub delay: (&'static str, Duration),
    pub failing: &'static str,
    pub lacks_keyed_paths: bool,
}

#[derive(Clone)]
pub struct Fake(Arc<Mutex<World>>);

impl Fake {
    /// With the datacenters `dc`, in the folder `eu`, and `lab`.
    pub fn new() -> Self {
        let mut world = World { password: PASSWORD.into(), ..World::default() };
        world.objects.insert("root".into(), Object { kind: "Folder", ..Object::default() });
        for (kind, id, parent, path) in [
            ("Folder", "eu", "root", "childEntity"),
            ("Datacenter", "dc", "eu", "childEntity"),
            ("Folder", "vms", "dc", "vmFolder"),
            ("VirtualApp", "vapp", "vms", "childEntity"),
            ("Folder", "hosts", "dc", "hostFolder"),
            ("ClusterComputeResource", "cluster", "hosts", "childEntity"),
            ("HostSystem", "host", "cluster", "host"),
            ("ResourcePool", "pool", "cluster", "resourcePool"),
            ("Datacenter", "lab", "root", "childEntity"),
            ("Folder", "lab-vms", "lab", "vmFolder"),
        ] {
            world.objects.insert(id.into(), Object { kind, ..Object::default() });
            world.at(id).set("name", id);
            world.put(id, parent, path);
        }
        Self(Arc::new(world.into()))
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    pub fn count(&self, call: &str) -> usize {
        self.world().calls.iter().filter(|made| *made == call).count()
    }

    pub async fn handle(self, request: Request) -> Response {
        let (method, delay) = self.world().delay;
        if String::from_utf8_lossy(request.body()).contains(method) {
            tokio::time::sleep(delay).await;
        }
        let mut world = self.world();
        if request.uri().path() == "/sdk" { world.soap(&request) } else { world.rest(&request) }
    }

    pub fn transport(&self) -> Client {
        let fake = self.clone();
        Client::new(tower::service_fn(move |request| {
            let answering = tokio::time::timeout(Duration::from_secs(45), fake.clone().handle(request));
            async move { answering.await.map_err(|_| Error::Transport("timed out".into())) }
        }))
    }
}

/// The method, and the text of each innermost element with its path below the method.
fn leaves(xml: &str) -> (String, Vec<(String, String)>) {
    let (mut reader, mut open, mut found) = (Reader::from_str(xml), Vec::new(), (String::new(), Vec::new()));
    let mut start = None;
    loop {
        let before = reader.buffer_position() as usize;
        match reader.read_event().unwrap() {
            Event::Start(element) => {
                open.push(element.name().0.to_owned());
                start = Some(reader.buffer_position() as usize);
            }
            Event::End(_) => {
                if let Some(start) = start.take() {
                    found.0.clone_from(&open[2]);
                    found.1.push((open[3..].join("/"), unescape(&xml[start..before]).unwrap().into()));
                }
                open.pop();
            }
            Event::Eof => return found,
            _ => {}
        }
    }
}

fn reply(status: u16, body: String) -> Response {
    http::Response::builder().status(status).body(body.into()).unwrap()
}

fn envelope(status: u16, body: &str) -> Response {
    let prefixes = "xmlns:s='http://schemas.xmlsoap.org/soap/envelope/' xmlns:xsi='http://www.w3.org/2001/XMLSchema-instance'";
    reply(
        status,
        format!("<?xml version='1.0'?>\n<s:Envelope {prefixes}>\n<s:Body>\n{body}\n</s:Body>\n</s:Envelope>"),
    )
}

fn fault(kind: &str, said: &str) -> Response {
    let (detail, said) =
        (format!("<detail><{kind}Fault xmlns='urn:vim25' xsi:type='{kind}'/></detail>"), escape(said));
    envelope(
        500,
        &format!(
            "<s:Fault><faultcode>ServerFaultCode</faultcode><faultstring>{said}</faultstring>{detail}</s:Fault>"
        ),
    )
}

impl World {
    pub fn at(&mut self, id: &str) -> &mut Object {
        self.objects.get_mut(id).unwrap()
    }

    /// Moves an object into the list `path` of `parent`.
    pub fn put(&mut self, id: &str, parent: &str, path: &'static str) {
        self.objects
            .values_mut()
            .filter_map(|it| it.links.get_mut("childEntity"))
            .for_each(|all| all.retain(|it| it != id));
        self.at(parent).links.entry(path).or_default().push(id.into());
        self.at(id).links.remove("parent");
        self.at(id).links.insert(if path == "vm" { "parentVApp" } else { "parent" }, vec![parent.into()]);
    }

    /// `vm-N`, which runs as `node-N`.
    pub fn add(&mut self, number: u32) -> &mut Object {
        let (id, address) = (format!("vm-{number}"), format!("10.0.{}.{}", number / 256, number % 256));
        let links = [("runtime.host", vec!["host".into()]), ("resourcePool", vec!["pool".into()])].into();
        self.objects.insert(id.clone(), Object { kind: "VirtualMachine", links, ..Object::default() });
        self.put(&id, "vms", "childEntity");
        let vm = self.at(&id).nics(&[("VM Network", &address)]).set("guest.ipAddress", &address);
        vm.set("name", &format!("<{id}> & co")).set("guest.hostName", &format!("node-{number}"));
        vm.set("runtime.powerState", "poweredOn").set("runtime.connectionState", "connected");
        vm.set("summary.config.uuid", &uuid(number)).set("summary.config.guestId", "ubuntu64Guest");
        vm.set("summary.config.numCpu", "4").set("summary.config.memorySizeMB", "8000")
    }

    pub fn destroy(&mut self, id: &str) {
        self.objects.remove(id).unwrap();
    }

    fn open_session(&mut self, prefix: &str) -> String {
        let session = format!("{prefix}\"{}\"", self.calls.len());
        self.sessions.insert(session.clone());
        session
    }

    fn soap(&mut self, request: &Request) -> Response {
        let (method, leaves) = leaves(str::from_utf8(request.body()).unwrap());
        let one = |path: &str| leaves.iter().find(|leaf| leaf.0 == path).map_or("", |leaf| &leaf.1);
        let cookie = request.headers().get("cookie").map_or("", |cookie| cookie.to_str().unwrap());
        let answer = |body: &str| {
            envelope(200, &format!("<{method}Response xmlns='urn:vim25'>{body}</{method}Response>"))
        };
        let has_session = self.sessions.contains(cookie);
        self.calls.push(method.clone());
        let having = |path: &str, part: String| {
            let has =
                |it: &Object| !it.is_hidden && it.values.get(path).is_some_and(|value| value.contains(&part));
            let found = self.objects.iter().filter(|(_, object)| has(object));
            answer(&String::from_iter(
                found.map(|(id, _)| format!("<returnval type='VirtualMachine'>{id}</returnval>")),
            ))
        };
        match method.as_str() {
            _ if method == self.failing => fault("SystemError", "the database is busy"),
            "RetrieveServiceContent" => answer(
                "<returnval><rootFolder type='Folder'>root</rootFolder>\
                 <propertyCollector type='PropertyCollector'>collector</propertyCollector>\
                 <about><apiVersion>8.0.3.0</apiVersion></about><searchIndex type='SearchIndex'>index</searchIndex>\
                 <sessionManager type='SessionManager'>sessions</sessionManager></returnval>",
            ),
            _ if request.headers()["soapaction"] != "\"urn:vim25/8.0.3.0\"" => {
                fault("InvalidRequest", "old version")
            }
            "Login" if (one("userName"), one("password")) == ("user", &self.password) => {
                let cookie = self.open_session("vmware_soap_session=") + "; Path=/; HttpOnly; Secure;";
                let mut response = answer("<returnval/>");
                response.headers_mut().insert("set-cookie", cookie.parse().unwrap());
                response
            }
            "Login" => fault("InvalidLogin", &format!("{} is not the password", one("password"))),
            "RetrievePropertiesEx"
                if self.lacks_keyed_paths && leaves.iter().any(|leaf| leaf.1.ends_with(']')) =>
            {
                fault("InvalidProperty", "")
            }
            "RetrievePropertiesEx" => match self.collect(&leaves, has_session) {
                Some(objects) => answer(&self.page(objects)),
                None => fault("ManagedObjectNotFound", ""),
            },
            _ if !has_session => fault("NotAuthenticated", "The session is not authenticated."),
            "ContinueRetrievePropertiesEx" => match self.pages.remove(one("token")) {
                Some(rest) => answer(&self.page(rest)),
                None => fault("InvalidArgument", "token"),
            },
            "FindByUuid" => having("summary.config.uuid", one("uuid").into()),
            "FindAllByIp" => having("guest.net", format!(">{}<", one("ip"))),
            "Logout" if self.sessions.remove(cookie) => answer(""),
            _ => fault("MethodNotFound", &method),
        }
    }

    fn collect(&self, leaves: &[(String, String)], has_session: bool) -> Option<Vec<String>> {
        let all =
            |path: &'static str| leaves.iter().filter(move |leaf| leaf.0 == path).map(|leaf| leaf.1.as_str());
        let steps = BTreeSet::from_iter(
            all("specSet/objectSet/selectSet/type").zip(all("specSet/objectSet/selectSet/path")),
        );
        let is_a = |object: &Object, kind: &str| kind == object.kind || kind == "ManagedEntity";
        let (mut due, mut reached) = (Vec::from_iter(all("specSet/objectSet/obj")), BTreeMap::new());
        if due.iter().any(|id| !self.objects.contains_key(*id)) {
            all("specSet/reportMissingObjectsInResults").find(|flag| *flag == "true")?;
        }
        while let Some(id) = due.pop() {
            let Some(object) = self.objects.get(id) else { continue };
            if reached.insert(id, object).is_none() && has_session {
                let onward = steps.iter().filter(|(kind, _)| is_a(object, kind));
                let linked = onward.filter_map(|(_, path)| object.links.get(path)).flatten();
                due.extend(
                    linked
                        .map(String::as_str)
                        .filter(|id| self.objects.get(*id).is_some_and(|it| !it.is_hidden)),
                );
            }
        }
        let content = |(id, object): (&str, &Object)| {
            let (mut kind, mut is_wanted, mut properties) = ("", false, String::new());
            for (place, text) in leaves.iter().filter(|leaf| leaf.0.starts_with("specSet/propSet/")) {
                if place.ends_with("/type") {
                    kind = text;
                } else if is_a(object, kind) {
                    is_wanted = true;
                    properties += &self.property(object, text, has_session);
                }
            }
            is_wanted
                .then(|| format!("<objects><obj type='{}'>{id}</obj>{properties}</objects>", object.kind))
        };
        Some(reached.into_iter().filter_map(content).collect())
    }

    fn property(&self, object: &Object, path: &str, has_session: bool) -> String {
        let name = escape(path);
        if !has_session || object.is_hidden || path == object.unreadable {
            let kind = if has_session { "NoPermission" } else { "NotAuthenticated" };
            return format!(
                "<missingSet><path>{name}</path><fault><fault xsi:type='{kind}'/></fault></missingSet>"
            );
        }
        let link = |ids: &Vec<String>| {
            format!(
                "<val type='{}' xsi:type='ManagedObjectReference'>{}</val>",
                self.objects[&ids[0]].kind, ids[0]
            )
        };
        let value = object
            .values
            .get(path)
            .map(|xml| format!("<val>{xml}</val>"))
            .or(object.links.get(path).map(link));
        value.map(|value| format!("<propSet><name>{name}</name>{value}</propSet>")).unwrap_or_default()
    }

    fn page(&mut self, mut objects: Vec<String>) -> String {
        let mut token = String::new();
        if objects.len() > PAGE_SIZE {
            self.pages.insert(self.calls.len().to_string(), objects.split_off(PAGE_SIZE));
            token = format!("<token>{}</token>", self.calls.len());
        }
        if objects.is_empty() { token } else { format!("<returnval>{token}{}</returnval>", objects.concat()) }
    }

    fn rest(&mut self, request: &Request) -> Response {
        let header = |name| request.headers().get(name).map_or("", |value| value.to_str().unwrap());
        let (session, target) =
            (header("vmware-api-session-id"), request.uri().path_and_query().unwrap().as_str());
        let call = format!(
            "{} {}",
            request.method(),
            target.trim_start_matches(TAGGING).rsplit("/cis/").next().unwrap()
        );
        let value = |value: Value| reply(200, json!({"value": value}).to_string());
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("user:{}", self.password)));
        self.calls.push(call.clone());
        match call.split_once("/id:").unwrap_or((&call, "")) {
            ("POST session", _) if header("authorization") == basic => {
                value(self.open_session("rest").into())
            }
            _ if !self.sessions.contains(session) => reply(401, String::new()),
            ("DELETE session", _) if self.sessions.remove(session) => reply(200, String::new()),
            ("GET category", id) => value(json!({"name": id})),
            ("GET tag", "secret") => reply(403, String::new()),
            ("GET tag", id) => {
                let (category, name) = id.split_once('=').unwrap();
                value(json!({"name": name, "category_id": category}))
            }
            ("POST tag-association?~action=list-attached-tags-on-objects", _) => {
                let body: Value = serde_json::from_slice(request.body()).unwrap();
                let attached = items(&body["object_ids"]).iter().map(|id| {
                    let object = self.objects.get(text(&id["id"])).filter(|it| it.kind == id["type"])?;
                    // The user has no rights on the root folder.
                    (id["id"] != "root").then(|| json!({"object_id": id, "tag_ids": object.tags}))
                });
                attached.collect::<Option<Value>>().map_or(reply(403, String::new()), value)
            }
            _ => reply(404, String::new()),
        }
    }
}
