//! Reporting each capability's health under its own name. The gateway's own, named "", is unaffected.

use std::time::Duration;

use tonic_health::{
    ServingStatus,
    pb::{HealthCheckRequest, health_check_response, health_client::HealthClient},
    server::HealthReporter,
};

use crate::Capability;

const PERIOD: Duration = Duration::from_secs(1);

pub async fn mirror(capability: Capability, reporter: HealthReporter) {
    let mut client = HealthClient::new(capability.channel);
    let mut reported = ServingStatus::NotServing;
    loop {
        let check = client.check(HealthCheckRequest { service: capability.service.into() });
        let status = match tokio::time::timeout(PERIOD * 2, check).await {
            Ok(Ok(reply)) if reply.get_ref().status() == health_check_response::ServingStatus::Serving => {
                ServingStatus::Serving
            }
            _ => ServingStatus::NotServing,
        };
        if status != reported {
            tracing::info!(service = capability.service, %status, "health changed");
            reporter.set_service_status(capability.service, status).await;
            reported = status;
        }
        tokio::time::sleep(PERIOD).await;
    }
}
