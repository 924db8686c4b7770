//! Nova's servers, and which of them a node is.

use std::{collections::BTreeMap, net::IpAddr};

use serde::Deserialize;

use crate::{ApiError, ErrorClass, OpenStack, Service};

/// The first that shows a server's hostname to an ordinary user.
const WITH_HOSTNAMES: &str = "2.90";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Server {
    pub id: String,
    pub name: String,
    pub status: String,
    pub flavor: Flavor,
    /// By the network's name.
    pub addresses: BTreeMap<String, Vec<ServerAddress>>,
    #[serde(rename = "accessIPv4")]
    pub access_ipv4: Option<String>,
    #[serde(rename = "accessIPv6")]
    pub access_ipv6: Option<String>,
    pub metadata: ServerMetadata,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    pub zone: Option<String>,
    #[serde(rename = "OS-EXT-SRV-ATTR:hostname")]
    pub hostname: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Flavor {
    pub id: String,
    #[serde(alias = "original_name")]
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct ServerMetadata {
    pub hostname: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ServerAddress {
    pub addr: IpAddr,
    /// `fixed` or `floating`.
    #[serde(default, rename = "OS-EXT-IPS:type")]
    pub kind: String,
}

impl OpenStack {
    pub async fn server(&self, id: &str) -> Result<Option<Server>, ApiError> {
        self.get(&Service::Compute.at(["servers", id]), "server").await
    }

    /// In the API's first version, the last that shows a flavor's ID.
    pub async fn servers(&self) -> Result<Vec<Server>, ApiError> {
        self.list(&Service::Compute.at(["servers", "detail"]), "servers").await
    }

    /// With each server's hostname, unless the cloud is too old to show it.
    pub async fn servers_with_hostnames(&self) -> Result<Vec<Server>, ApiError> {
        let at = Service::Compute.at(["servers", "detail"]).microversion(WITH_HOSTNAMES);
        match self.list(&at, "servers").await {
            Err(error) if error.status == 406 => self.servers().await,
            listed => listed,
        }
    }
}

impl Server {
    pub fn fixed_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses
            .values()
            .flatten()
            .filter(|address| address.kind != "floating")
            .map(|address| address.addr)
    }

    /// A node may have the hostname with or without the cloud's domain, such as `.novalocal`.
    fn has_hostname(&self, node: &str, with_domain: bool) -> bool {
        let matches = |hostname: &str| match node.strip_prefix(hostname) {
            Some(rest) if with_domain => !hostname.is_empty() && rest.starts_with('.'),
            rest => rest == Some(""),
        };
        match self.hostname.as_deref().filter(|hostname| !hostname.is_empty()) {
            Some(hostname) => matches(&hostname.to_ascii_lowercase()),
            // Nova has kept dots in some releases, and replaced them in others.
            None => ['.', '-'].into_iter().any(|dot| matches(&sanitised(&self.name, dot))),
        }
    }
}

/// The hostname that Nova makes of a server's name.
fn sanitised(name: &str, dot: char) -> String {
    let letters = name.chars().take(63).filter_map(|letter| match letter {
        ' ' | '_' | '-' => Some('-'),
        '.' => Some(dot),
        _ => letter.is_ascii_alphanumeric().then(|| letter.to_ascii_lowercase()),
    });
    letters.collect::<String>().trim_matches(['.', '-']).into()
}

/// The server of that very name. Several are an error, since a wrong guess would bind a Node for good.
pub fn named<'a>(servers: &'a [Server], node: &str) -> Result<Option<&'a Server>, ApiError> {
    only(servers.iter().filter(|server| server.name == node), node)
}

/// Like [`named`], but failing that, the server of that hostname.
pub fn known_as<'a>(servers: &'a [Server], node: &str) -> Result<Option<&'a Server>, ApiError> {
    let mut found = named(servers, node)?;
    for with_domain in [false, true] {
        if found.is_none() {
            found = only(servers.iter().filter(|server| server.has_hostname(node, with_domain)), node)?;
        }
    }
    Ok(found)
}

fn only<'a>(
    mut servers: impl Iterator<Item = &'a Server>,
    node: &str,
) -> Result<Option<&'a Server>, ApiError> {
    match (servers.next(), servers.next()) {
        (Some(one), Some(other)) => {
            let message =
                format!("both {} and {} go by that name; give the Node a provider ID", one.id, other.id);
            Err(ApiError::new(ErrorClass::Misconfigured, format!("find the server of node {node}"), message))
        }
        (found, _) => Ok(found),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_found_by_name_then_by_hostname_and_never_by_a_guess() {
        let names = ["team/web", "DB_1 b", "a.b", "twin", "Twin", "x/1", "x:1", "///"];
        let mut servers = Vec::from(names.map(|name| Server { name: name.into(), ..Server::default() }));
        servers.push(Server { name: "renamed".into(), hostname: Some("first".into()), ..Server::default() });
        let find = |node| known_as(&servers, node).map(|found| found.map(|server| server.name.as_str())).ok();
        for (node, server) in [
            ("teamweb", "team/web"),
            ("teamweb.novalocal", "team/web"),
            ("db-1-b", "DB_1 b"),
            ("a-b", "a.b"),
            ("a.b.novalocal", "a.b"),
            ("twin", "twin"),
            ("first", "renamed"),
        ] {
            assert_eq!(find(node), Some(Some(server)), "{node}");
        }
        assert_eq!(
            [find("team"), find("teamweb2"), find(".x"), find("x1")],
            [Some(None), Some(None), Some(None), None]
        );
    }
}
