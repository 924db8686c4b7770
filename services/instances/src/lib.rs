pub mod azure {
    pub struct Azure;
    impl Azure {
        pub fn new(_: &cloudgate_azure::Config, _: cloudgate_azure::Arm) -> Self {
            Self
        }
    }
}
pub async fn serve(
    _: cloudgate_runtime::server::Listener,
    _: azure::Azure,
    stop: cloudgate_runtime::CancellationToken,
) -> Result<(), cloudgate_runtime::server::ServeError> {
    stop.cancelled().await;
    Ok(())
}
