//! Network resources in a second tenant. A call carries the token of the tenant that holds its resource,
//! and the other tenant's beside it, since ARM also checks access to the resources that a write links to.

use cloudgate_http::{Client, Error, Middleware, Request, Response, bearer::Bearer, send};
use http::{StatusCode, header::AUTHORIZATION};

use super::Login;
use crate::config::{Access, Credential, Network};

const AUXILIARY: &str = "x-ms-authorization-auxiliary";

/// Refuses the credentials that cannot log in to a second tenant.
pub fn check(access: &Access) -> Result<(), String> {
    let with = match access.credential {
        _ if access.network_tenant_id.is_none() => return Ok(()),
        Some(Credential::WorkloadIdentity { .. }) => "workload identity",
        _ if access.uses_adfs => "ADFS",
        _ => return Ok(()),
    };
    Err(format!(
        "networkResourceTenantID: cloudgate does not support a second tenant with {with}; \
         use aadClientSecret, aadClientCertPath or useManagedIdentityExtension at Microsoft Entra ID"
    ))
}

pub(super) struct TwoTenants {
    own: Bearer<Login>,
    network: Bearer<Login>,
    /// Set when the network resources have a subscription to themselves.
    network_subscription: Option<String>,
}

impl TwoTenants {
    pub fn new(own: Bearer<Login>, network: Bearer<Login>, places: &Network) -> Self {
        let apart = !places.subscription.eq_ignore_ascii_case(&places.machine_subscription);
        Self { own, network, network_subscription: apart.then(|| places.subscription.clone()) }
    }

    /// The subscription decides where it can: NICs are Microsoft.Network too, but live with their machines.
    fn is_network(&self, path: &str) -> bool {
        let after = |name| path.split('/').skip_while(|part| !part.eq_ignore_ascii_case(name)).nth(1);
        let (found, wanted) = match &self.network_subscription {
            Some(subscription) => (after("subscriptions"), subscription.as_str()),
            None => (after("providers"), "Microsoft.Network"),
        };
        found.is_some_and(|found| found.eq_ignore_ascii_case(wanted))
    }
}

impl Middleware for TwoTenants {
    async fn call(&self, mut request: Request, next: Client) -> Result<Response, Error> {
        let (main, other) = if self.is_network(request.uri().path()) {
            (&self.network, &self.own)
        } else {
            (&self.own, &self.network)
        };
        let first = main.header(None).await?;
        let second = other.header(None).await?;
        request.headers_mut().insert(AUTHORIZATION, first.clone());
        request.headers_mut().insert(AUXILIARY, second.clone());
        let response = send(&next, request.clone()).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        // Either token may be the one that was turned down.
        request.headers_mut().insert(AUTHORIZATION, main.header(Some(&first)).await?);
        request.headers_mut().insert(AUXILIARY, other.header(Some(&second)).await?);
        send(&next, request).await
    }
}
