//! One vCenter's settings. What its section lacks comes from the global one.

use std::{fmt, net::Ipv6Addr, path::PathBuf};

use url::{Host, Url};

use super::{Credentials, keys::Keys};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Ipv4,
    Ipv6,
}

/// The SHA-1 or SHA-256 digest of a certificate.
#[derive(Clone, Debug, PartialEq)]
pub struct Thumbprint(pub Vec<u8>);

#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    pub insecure: bool,
    pub ca_files: Vec<PathBuf>,
    pub thumbprint: Option<Thumbprint>,
}

#[derive(Clone, Debug)]
pub struct Server {
    /// The name of its section.
    pub name: String,
    pub origin: Url,
    pub credentials: Credentials,
    pub tls: Tls,
    /// Empty for all.
    pub datacenters: Vec<String>,
    /// In the order that a node's addresses get.
    pub families: Vec<Family>,
}

impl Server {
    pub(super) fn new(
        name: &str,
        own: &Keys,
        global: &Keys,
        warnings: &mut Vec<String>,
    ) -> Result<Self, String> {
        let keys = own.or(global);
        let host = own.text("server").unwrap_or(name.trim());
        let tls = Tls {
            // As in stock, a section cannot switch the global one off.
            insecure: own.flag("insecure-flag")? || global.flag("insecure-flag")?,
            ca_files: keys.text("ca-file").into_iter().flat_map(std::env::split_paths).collect(),
            thumbprint: keys.text("thumbprint").map(|text| Thumbprint::parse(text, &keys)).transpose()?,
        };
        if tls.insecure && (tls.thumbprint.is_some() || !tls.ca_files.is_empty()) {
            warnings.push(format!(
                "vCenter {name}: insecureFlag is set, so caFile and thumbprint are not checked"
            ));
        }
        Ok(Self {
            name: name.into(),
            origin: origin(host, &keys).map_err(|problem| format!("vCenter {name}: {problem}"))?,
            credentials: Credentials::find(host, &keys)
                .map_err(|problem| format!("vCenter {name}: {problem}"))?,
            tls,
            datacenters: keys.list("datacenters").map(Into::into).collect(),
            families: families(&keys)?,
        })
    }
}

fn origin(host: &str, keys: &Keys) -> Result<Url, String> {
    let port = keys.text("port").map_or(Ok(0), str::parse::<u16>);
    let port = port.map_err(|_| keys.problem("port", "must be a number up to 65535"))?;
    let host = host.parse::<Ipv6Addr>().map(Host::Ipv6).or_else(|_| Host::parse(host));
    let url =
        host.and_then(|host| Url::parse(&format!("https://{host}:{}", if port == 0 { 443 } else { port })));
    url.map_err(|_| "server: must be a host name or IP address, without https:// or a port".into())
}

fn families(keys: &Keys) -> Result<Vec<Family>, String> {
    let mut families = Vec::new();
    for name in keys.list("ip-family") {
        let family = match name.to_ascii_lowercase().as_str() {
            "ipv4" => Family::Ipv4,
            "ipv6" => Family::Ipv6,
            _ => return Err(keys.problem("ip-family", "must list ipv4, ipv6 or both")),
        };
        families.extend((!families.contains(&family)).then_some(family));
    }
    Ok(if families.is_empty() { vec![Family::Ipv4] } else { families })
}

impl Thumbprint {
    fn parse(text: &str, keys: &Keys) -> Result<Self, String> {
        let digits =
            text.chars().filter(|letter| !matches!(letter, ':' | ' ')).map(|digit| digit.to_digit(16));
        let digits = digits.collect::<Option<Vec<_>>>().filter(|digits| matches!(digits.len(), 40 | 64));
        let digits = digits.ok_or_else(|| {
            keys.problem("thumbprint", "must be a SHA-1 or SHA-256 digest, such as 4C:3D:58:...")
        })?;
        Ok(Self(
            digits
                .chunks(2)
                .map(|pair| pair.iter().fold(0, |byte, digit| byte * 16 + *digit as u8))
                .collect(),
        ))
    }
}

impl fmt::Display for Thumbprint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&Vec::from_iter(self.0.iter().map(|byte| format!("{byte:02X}"))).join(":"))
    }
}
