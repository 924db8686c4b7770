//! The test's own way to the servers, which shares no code with the client that it judges.

use std::time::{Duration, Instant};

use cloudgate_tests::azure::{items, text};
use serde_json::{Value, json};

pub const KEYSTONE: &str = "http://127.0.0.1:5000/v3";
pub const NOVA: &str = "http://127.0.0.1:8774/v2.1";
pub const NEUTRON: &str = "http://127.0.0.1:9696/v2.0";
pub const OCTAVIA: &str = "http://127.0.0.1:9876/v2/lbaas";
pub const CINDER: &str = "http://127.0.0.1:8776/v3";
/// Of every user.
pub const PASSWORD: &str = "secret";

/// Only reached when a step fails. The servers are slow on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(600);

pub async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

pub struct Api {
    http: reqwest::Client,
    pub token: String,
    pub user: String,
    pub project: String,
}

impl Api {
    pub async fn log_in(user: &str, project: Option<&str>) -> Self {
        let named = |name| json!({"name": name, "domain": {"id": "default"}, "password": PASSWORD});
        let mut auth = json!({"identity": {"methods": ["password"], "password": {"user": named(user)}}});
        if let Some(project) = project {
            auth["scope"] = json!({"project": {"name": project, "domain": {"id": "default"}}});
        }
        // A connection that the server has closed as idle would fail a call.
        let http = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap();
        let reply =
            http.post(format!("{KEYSTONE}/auth/tokens")).json(&json!({"auth": auth})).send().await.unwrap();
        let token = reply.headers()["x-subject-token"].to_str().unwrap().into();
        let body: Value = reply.json().await.unwrap();
        let [user, project] = ["user", "project"].map(|key| text(&body["token"][key]["id"]).into());
        Self { http, token, user, project }
    }

    /// Null for a 404 or an empty reply.
    pub async fn call(&self, method: &str, url: String, body: Value) -> Value {
        let request = self.http.request(method.parse().unwrap(), &url).header("x-auth-token", &self.token);
        let reply = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        let (status, reply) = (reply.status(), reply.text().await.unwrap());
        assert!(status.is_success() || status == 404 && method == "GET", "{method} {url}: {status} {reply}");
        serde_json::from_str(&reply).ok().filter(|_| status.is_success()).unwrap_or_default()
    }

    pub async fn get(&self, url: String, key: &str) -> Value {
        self.call("GET", url, Value::Null).await[key].take()
    }

    /// The first page.
    pub async fn list(&self, url: String, key: &str) -> Vec<Value> {
        let listed = self.get(url, key).await;
        assert!(listed.is_array(), "there is no list of {key}");
        items(&listed).into()
    }

    pub async fn create(&self, url: String, key: &str, fields: Value) -> Value {
        self.call("POST", url, json!({key: fields})).await[key].take()
    }
}
