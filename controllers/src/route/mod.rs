pub(crate) async fn run(_: crate::Shared, _cluster_cidrs: Vec<ipnet::IpNet>) {}
