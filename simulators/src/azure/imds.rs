//! The instance metadata service of one machine, with its managed identities.

use std::{collections::VecDeque, io, net::SocketAddr, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Cloud, GROUP, LOCATION, SUBSCRIPTION, Simulator, TENANT,
    front_door::{Call, header},
    login::{TOKEN_LIFETIME, is_audience, refuse, vault},
    reply::{empty, with_json},
};
use crate::https::{Request, Response, Server};

/// The client id of the machine's user-assigned identity.
pub const IDENTITY_CLIENT_ID: &str = "55555555-5555-5555-5555-555555555555";
const PATHS: [&str; 3] = ["/metadata/instance", "/metadata/loadbalancer", "/metadata/identity/oauth2/token"];

/// The resource id of the same identity.
pub fn identity_resource_id() -> String {
    format!(
        "/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/cluster"
    )
}

pub struct Metadata {
    pub instance: Value,
    /// `None` for a machine that is behind no Standard load balancer.
    pub balancer: Option<Value>,
    pub has_system_identity: bool,
    pub has_user_identity: bool,
    /// The last second's requests: for documents, and for tokens.
    recent: [VecDeque<Instant>; 2],
}

impl Default for Metadata {
    fn default() -> Self {
        let group = format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}");
        let compute = json!({
            "name": "node-0",
            "resourceId": format!("{group}/providers/Microsoft.Compute/virtualMachines/node-0"),
            "subscriptionId": SUBSCRIPTION,
            "resourceGroupName": GROUP,
            "location": LOCATION,
            "zone": "1",
            "vmSize": "Standard_D2s_v5",
            "vmScaleSetName": "",
            "osProfile": {"computerName": "node-0"},
            "platformFaultDomain": "0",
            "platformSubFaultDomain": "",
            "tagsList": [],
        });
        let interface = json!({
            "ipv4": {"ipAddress": [{"privateIpAddress": "10.224.0.4", "publicIpAddress": ""}]},
            "ipv6": {"ipAddress": []},
        });
        Self {
            instance: json!({"compute": compute, "network": {"interface": [interface]}}),
            balancer: None,
            has_system_identity: true,
            has_user_identity: true,
            recent: Default::default(),
        }
    }
}

impl Metadata {
    fn admits(&mut self, is_token: bool) -> bool {
        let recent = &mut self.recent[usize::from(is_token)];
        recent.retain(|at| at.elapsed() < Duration::from_secs(1));
        let has_room = recent.len() < if is_token { 20 } else { 5 };
        recent.extend(has_room.then(Instant::now));
        has_room
    }
}

impl Simulator {
    /// Serves the metadata service, and nothing else, over plain HTTP. Its URL is for `AZURE_IMDS_ENDPOINT`.
    pub async fn serve_metadata(&self, address: SocketAddr) -> io::Result<Server> {
        let simulator = self.clone();
        let handle = move |request: Request| {
            let simulator = simulator.clone();
            async move {
                if request.method() == "GET" && PATHS.contains(&request.uri().path()) {
                    simulator.handle(request).await
                } else {
                    Some(empty(404))
                }
            }
        };
        Server::start_plain(address, handle).await
    }

    /// `change` must not call the simulator.
    pub fn change_metadata(&self, change: impl FnOnce(&mut Metadata)) {
        change(&mut self.cloud().logins.metadata);
    }
}

impl Cloud {
    pub(super) fn answer_metadata(&mut self, call: &Call<'_>, topic: &[&str]) -> Option<Response> {
        let metadata = &mut self.logins.metadata;
        let (version, is_token) = match topic {
            ["instance"] => ("2021-10-01", false),
            ["loadbalancer"] => ("2020-10-01", false),
            ["identity", "oauth2", "token"] => ("2018-02-01", true),
            _ => return None,
        };
        let bad = |text| refuse(400, "invalid_request", text);
        Some(if header(call.request, "metadata") != Some("true") {
            bad("The header 'Metadata: true' is required.")
        } else if ["x-forwarded-for", "authorization"].iter().any(|name| header(call.request, name).is_some())
        {
            bad("The request came through a proxy, or was meant for another server.")
        } else if call.version() != version {
            bad("The api-version is missing, or is not the one that is simulated.")
        } else if self.settings.rate_limits && !metadata.admits(is_token) {
            refuse(429, "too_many_requests", "The machine's rate limit is reached.")
        } else if is_token {
            self.identity_token(call)
        } else if topic == ["instance"] {
            with_json(200, &metadata.instance)
        } else {
            let none = || refuse(404, "not_found", "The machine is behind no load balancer.");
            metadata.balancer.as_ref().map_or_else(none, |balancer| with_json(200, balancer))
        })
    }

    fn identity_token(&mut self, call: &Call<'_>) -> Response {
        let machine = &self.logins.metadata;
        let is_assigned = match (call.query("client_id"), call.query("msi_res_id")) {
            (None, None) => machine.has_system_identity,
            (Some(id), None) => machine.has_user_identity && id.eq_ignore_ascii_case(IDENTITY_CLIENT_ID),
            (None, Some(id)) => machine.has_user_identity && id.eq_ignore_ascii_case(&identity_resource_id()),
            (Some(_), Some(_)) => false,
        };
        if !is_assigned {
            return refuse(400, "invalid_request", "Identity not found");
        }
        let Some(resource) =
            call.query("resource").filter(|resource| is_audience(resource) || resource == vault::AUDIENCE)
        else {
            return refuse(400, "invalid_resource", "AADSTS500011: No such resource principal.");
        };
        let token =
            if resource == vault::AUDIENCE { self.issue_vault_token() } else { self.issue_token(TENANT) };
        // Unlike the login server, this one sends numbers as text.
        let seconds = TOKEN_LIFETIME.as_secs().to_string();
        with_json(
            200,
            &json!({"token_type": "Bearer", "resource": resource, "expires_in": seconds, "access_token": token}),
        )
    }
}
