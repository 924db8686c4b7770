pub(crate) async fn run(_: crate::Shared) {}
