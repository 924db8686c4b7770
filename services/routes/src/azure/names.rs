//! Stock's route names, which are all that marks a route as a node's.

use ipnet::IpNet;

const SEPARATOR: &str = "____";
/// ARM's limit.
pub const LONGEST: usize = 80;

pub fn route(node: &str, range: IpNet) -> String {
    format!("{node}{SEPARATOR}{}", range.to_string().replace(['.', ':', '/'], ""))
}

/// The node that a route is named for. An old-style name, which is the node's alone, shows none.
pub fn node_of(route: &str) -> Option<&str> {
    let (node, range) = route.split_once(SEPARATOR)?;
    (!range.is_empty() && range.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(node)
}
