//! The namespaces of machines and clients, their links to the cloud's network, and its routes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    process::Command,
};

use ipnet::IpNet;
use serde_json::Value;

use super::{
    Delivery, Machine, Network,
    tools::{ip, run},
};

/// The address of the cloud's network itself. Machines and clients reach whatever listens on it.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
/// Azure's, from which it also probes.
pub(super) const GATEWAY_V6: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0x1234, 0x5678, 0x9abc);

/// A namespace beyond the cloud.
pub struct Client {
    pub name: &'static str,
    pub ipv4: Ipv4Addr,
    pub ipv6: Ipv6Addr,
}

/// There are two, so that a test can allow one and refuse the other.
pub const CLIENTS: [Client; 2] = [
    Client {
        name: "internet-1",
        ipv4: Ipv4Addr::new(203, 0, 113, 1),
        ipv6: Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 1),
    },
    Client {
        name: "internet-2",
        ipv4: Ipv4Addr::new(203, 0, 113, 2),
        ipv6: Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 2),
    },
];
/// The clients' links, as nftables matches them.
pub(super) const INTERNET: &str = "\"internet-*\"";

/// The devices that the kernel may put into every new network namespace.
const BUILT_IN: [&str; 10] =
    ["lo", "erspan0", "gre0", "gretap0", "ip6_vti0", "ip6gre0", "ip6tnl0", "ip_vti0", "sit0", "tunl0"];

/// Lower numbers include the kernel's own routing tables.
const FIRST_LINK: u32 = 1001;

/// A machine's link. Its number is also a packet mark and a routing table, which lead to the machine.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Link(pub u32);

impl fmt::Display for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "machine{}", self.0)
    }
}

struct Plugged {
    link: Link,
    addresses: Vec<IpAddr>,
    local_addresses: BTreeSet<IpAddr>,
}

pub struct Links {
    /// Those that were made here, and so are to be removed.
    namespaces: BTreeSet<String>,
    machines: BTreeMap<String, Plugged>,
    next_link: u32,
    /// What each range leads to, as `ip route` takes it.
    routes: BTreeMap<IpNet, String>,
    /// The addresses that probes are sent from.
    own_addresses: BTreeSet<IpAddr>,
}

impl Links {
    pub async fn open() -> io::Result<Self> {
        require_unused_namespace().await?;
        for (setting, value) in [
            ("ipv4/ip_forward", "1"),
            ("ipv6/conf/all/forwarding", "1"),
            ("ipv6/conf/default/accept_dad", "0"),
            // A machine answers from a frontend's address, to which no route leads.
            ("ipv4/conf/all/rp_filter", "0"),
            ("ipv4/conf/default/rp_filter", "0"),
            ("ipv4/conf/all/send_redirects", "0"),
            ("ipv4/conf/default/send_redirects", "0"),
        ] {
            let path = format!("/proc/sys/net/{setting}");
            fs::write(&path, value)
                .map_err(|error| io::Error::other(format!("cannot set {path}: {error}")))?;
        }
        let own = [
            "link set lo up".into(),
            format!("address replace {GATEWAY} dev lo"),
            // A cloud drops what it has no route for, and sends no error.
            "route add blackhole 0.0.0.0/0".into(),
            "route add blackhole ::/0".into(),
        ];
        ip(None, &own).await?;
        let mut links = Self {
            namespaces: BTreeSet::new(),
            machines: BTreeMap::new(),
            next_link: FIRST_LINK,
            routes: BTreeMap::new(),
            own_addresses: BTreeSet::new(),
        };
        for client in CLIENTS {
            links.add_namespace(client.name).await?;
            connect(client.name, client.name, &[client.ipv4.into(), client.ipv6.into()]).await?;
        }
        Ok(links)
    }

    async fn add_namespace(&mut self, name: &str) -> io::Result<()> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
        if !name.starts_with(|first: char| first.is_ascii_alphanumeric()) || !name.chars().all(is_plain) {
            return Err(io::Error::other(format!("{name:?} cannot be the name of a network namespace")));
        }
        run("ip", &["netns", "add", name], "").await?;
        self.namespaces.insert(name.into());
        Ok(())
    }

    pub fn of_machine(&self, name: &str) -> Option<Link> {
        self.machines.get(name).map(|machine| machine.link)
    }

    /// The link of the machine that has this address.
    pub fn to(&self, address: IpAddr) -> Option<Link> {
        self.machines
            .values()
            .find(|machine| machine.addresses.contains(&address))
            .map(|machine| machine.link)
    }

    pub async fn apply(&mut self, network: &Network) -> io::Result<()> {
        self.unplug_departed(network).await?;
        for machine in &network.machines {
            self.plug(machine).await?;
            self.act_as_guest_agent(machine).await?;
        }
        self.add_own_addresses(network).await?;
        self.set_routes(network).await
    }

    async fn unplug_departed(&mut self, network: &Network) -> io::Result<()> {
        let is_running = |name: &String| network.machines.iter().any(|machine| machine.name == *name);
        let mut commands = Vec::new();
        for (name, machine) in self.machines.extract_if(.., |name, _| !is_running(name)) {
            // The routes through a link go with it.
            self.routes.retain(|_, target| !target.contains(&format!("dev {} ", machine.link)));
            self.namespaces.remove(&name);
            commands.extend([format!("link delete {}", machine.link), format!("netns delete {name}")]);
        }
        ip(None, &commands).await
    }

    async fn plug(&mut self, machine: &Machine) -> io::Result<()> {
        if self.machines.contains_key(&machine.name) {
            return Ok(());
        }
        let link = Link(self.next_link);
        self.next_link += 1;
        self.add_namespace(&machine.name).await?;
        connect(&machine.name, &link.to_string(), &machine.addresses).await?;
        let plugged =
            Plugged { link, addresses: machine.addresses.clone(), local_addresses: BTreeSet::new() };
        self.machines.insert(machine.name.clone(), plugged);

        // A packet for a frontend finds the machine by its mark, and a probe by the link that it is bound to.
        let table = link.0;
        for (family, is_ipv4) in [("-4", true), ("-6", false)] {
            let Some(address) = machine.addresses.iter().find(|address| address.is_ipv4() == is_ipv4) else {
                continue;
            };
            let commands = format!(
                "route add default via {address} dev {link} onlink table {table}\n\
                 rule add fwmark {table} table {table}\n\
                 rule add oif {link} table {table}\n"
            );
            run("ip", &[family, "-batch", "-"], &commands).await?;
        }
        Ok(())
    }

    async fn act_as_guest_agent(&mut self, machine: &Machine) -> io::Result<()> {
        let Some(plugged) = self.machines.get_mut(&machine.name) else { return Ok(()) };
        let wanted = BTreeSet::from_iter(machine.local_addresses.iter().copied());
        let removals = plugged.local_addresses.difference(&wanted).map(|address| ("delete", address));
        let additions = wanted.difference(&plugged.local_addresses).map(|address| ("add", address));
        let commands = Vec::from_iter(
            removals.chain(additions).map(|(verb, address)| format!("route {verb} local {address} dev eth0")),
        );
        plugged.local_addresses = wanted;
        ip(Some(&machine.name), &commands).await
    }

    async fn add_own_addresses(&mut self, network: &Network) -> io::Result<()> {
        let mut commands = Vec::new();
        for backend in network.frontends.iter().flat_map(|frontend| &frontend.backends) {
            let proxy = match backend.delivery {
                Delivery::Proxied { source, .. } => Some(source),
                Delivery::Direct { .. } | Delivery::Translated { .. } => None,
            };
            for source in backend.probes.iter().map(|probe| probe.source).chain(proxy) {
                if source != GATEWAY_V6 && self.own_addresses.insert(source) {
                    commands.push(format!("address replace {source} dev lo"));
                }
            }
        }
        ip(None, &commands).await
    }

    async fn set_routes(&mut self, network: &Network) -> io::Result<()> {
        let mut wanted = BTreeMap::new();
        for route in &network.routes {
            let hop = route.next_hop.filter(|hop| hop.is_ipv4() == route.range.addr().is_ipv4());
            // The metric keeps it apart from the routes to machines and clients, which then win.
            let target = match hop.and_then(|hop| Some((hop, self.to(hop)?))) {
                Some((hop, link)) => format!("{} via {hop} dev {link} onlink metric 2000", route.range),
                None => format!("blackhole {} metric 2000", route.range),
            };
            wanted.insert(route.range, target);
        }
        let removed = self.routes.iter().filter(|(range, _)| !wanted.contains_key(range));
        let changed = wanted.iter().filter(|(range, target)| self.routes.get(range) != Some(target));
        let mut commands = Vec::from_iter(removed.map(|(_, target)| format!("route delete {target}")));
        commands.extend(changed.map(|(_, target)| format!("route replace {target}")));
        self.routes = wanted;
        ip(None, &commands).await
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        for name in &self.namespaces {
            let _ = Command::new("ip").args(["netns", "delete", name]).status();
        }
    }
}

/// Anywhere else, the rules would cut a real machine off from its network.
async fn require_unused_namespace() -> io::Result<()> {
    let devices: Vec<Value> = serde_json::from_str(&run("ip", &["-json", "link", "show"], "").await?)?;
    match devices.iter().filter_map(|device| device["ifname"].as_str()).find(|name| !BUILT_IN.contains(name))
    {
        None => Ok(()),
        Some(name) => Err(io::Error::other(format!(
            "this network namespace has the device {name}; run the command under \
             `unshare --net --mount`, with a tmpfs on /run"
        ))),
    }
}

/// Gives a namespace an `eth0` that has these addresses, and leads to `link` in this one.
async fn connect(namespace: &str, link: &str, addresses: &[IpAddr]) -> io::Result<()> {
    let mut here = vec![
        format!("link add {link} type veth peer eth0 netns {namespace}"),
        format!("address add {GATEWAY} dev {link}"),
        format!("address add {GATEWAY_V6}/64 dev {link} nodad"),
        format!("link set {link} up"),
    ];
    let mut there = vec!["link set lo up".to_owned(), "link set eth0 up".to_owned()];
    for address in addresses {
        here.push(format!("route add {address} dev {link}"));
        let at_once = if address.is_ipv6() { "nodad" } else { "" };
        there.push(format!("address add {address} dev eth0 {at_once}"));
    }
    there.push(format!("route add default via {GATEWAY} dev eth0 onlink"));
    there.push(format!("route add default via {GATEWAY_V6} dev eth0"));
    ip(None, &here).await?;
    ip(Some(namespace), &there).await
}
