//! The one error type that crosses process boundaries, and its gRPC forms.

use std::{collections::HashMap, error::Error, time::Duration};

use cloudgate_proto::common::v1 as api;
use prost::Message;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt, pb};

const DOMAIN: &str = "cloudgate";
const CLOUD_CODE: &str = "cloudCode";
const CLOUD_REQUEST_ID: &str = "cloudRequestId";
const CLOCK: &str = "clock";
const EPOCH: &str = "epoch";
const RETRY_WITHIN: &str = "retryWithinSeconds";
/// A status travels in HTTP/2 trailers, twice and escaped, and peers drop trailers past 8 or 16 KiB.
const MAX_MESSAGE_BYTES: usize = 1500;
const MAX_ATTACHMENT_BYTES: usize = 2000;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Failure(Box<api::Error>);

impl Failure {
    /// `reason` is one CamelCase word, which becomes the reason of a Kubernetes condition.
    pub fn new(code: Code, reason: &str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > MAX_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            message.push_str("...");
        }
        Self(Box::new(api::Error { code: code as i32, reason: reason.into(), message, ..Default::default() }))
    }

    pub fn invalid(field: &str, problem: impl std::fmt::Display) -> Self {
        Self::new(Code::InvalidArgument, "InvalidSetting", format!("{field}: {problem}")).at(field)
    }

    /// Not `UNIMPLEMENTED`, which tells a controller to switch its whole loop off.
    pub fn unsupported(field: &str, what: &str) -> Self {
        let message = format!("{field}: cloudgate does not support {what} yet");
        Self::new(Code::InvalidArgument, "UnsupportedSetting", message).at(field)
    }

    pub fn precondition(reason: &str, message: impl Into<String>) -> Self {
        Self::new(Code::FailedPrecondition, reason, message)
    }

    pub fn cancelled() -> Self {
        Self::new(
            Code::Aborted,
            "Superseded",
            "a newer request took this one's place, its caller left, or the service is stopping",
        )
    }

    pub fn at(mut self, field: &str) -> Self {
        self.0.field = field.into();
        self
    }

    pub fn from_cloud(mut self, code: &str, request_id: &str) -> Self {
        self.0.cloud_code = code.into();
        self.0.cloud_request_id = request_id.into();
        self
    }

    pub fn retry_after(mut self, wait: Duration) -> Self {
        self.0.retry_after_seconds = u32::try_from(wait.as_millis().div_ceil(1000)).unwrap_or(u32::MAX);
        self
    }

    /// Limits the caller's back-off.
    pub fn retry_within(mut self, wait: Duration) -> Self {
        self.0.retry_within_seconds = u32::try_from(wait.as_secs()).unwrap_or(u32::MAX);
        self
    }

    /// Tells the caller this process's time, in nanoseconds of Unix time.
    pub fn with_clock(mut self, now: u64) -> Self {
        self.0.clock = now;
        self
    }

    /// Tells the caller the epoch that has replaced its own.
    pub fn with_epoch(mut self, epoch: u64) -> Self {
        self.0.epoch = epoch;
        self
    }

    /// How long a caller whose own back-off is `backoff` should wait.
    pub fn wait_given(&self, backoff: Duration) -> Duration {
        let limited = match self.0.retry_within_seconds {
            0 => backoff,
            limit => backoff.min(Duration::from_secs(limit.into())),
        };
        limited.max(self.wait())
    }

    pub fn code(&self) -> Code {
        Code::from(self.0.code)
    }

    pub fn detail(&self) -> &api::Error {
        &self.0
    }

    pub fn wait(&self) -> Duration {
        Duration::from_secs(self.0.retry_after_seconds.into())
    }

    /// The status of this failure with one more detail, which is left out if it would not fit.
    pub fn into_status_with(self, type_url: &str, attachment: &impl Message) -> Status {
        let status = Status::from(self);
        match pb::Status::decode(status.details()) {
            Ok(mut rich) if (1..=MAX_ATTACHMENT_BYTES).contains(&attachment.encoded_len()) => {
                rich.details
                    .push(prost_types::Any { type_url: type_url.into(), value: attachment.encode_to_vec() });
                Status::with_details(status.code(), status.message(), rich.encode_to_vec().into())
            }
            _ => status,
        }
    }
}

/// The detail that [`Failure::into_status_with`] added.
pub fn attachment<M: Message + Default>(status: &Status, type_url: &str) -> Option<M> {
    let rich = pb::Status::decode(status.details()).ok()?;
    M::decode(rich.details.iter().find(|detail| detail.type_url == type_url)?.value.as_slice()).ok()
}

/// An error with its causes, since transport errors keep the useful part at the bottom.
pub fn with_causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

impl From<api::Error> for Failure {
    fn from(error: api::Error) -> Self {
        Self(Box::new(error))
    }
}

impl From<Failure> for api::Error {
    fn from(failure: Failure) -> Self {
        *failure.0
    }
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let error = failure.detail();
        let mut metadata = [(CLOUD_CODE, &error.cloud_code), (CLOUD_REQUEST_ID, &error.cloud_request_id)]
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| (key.to_owned(), value.clone()))
            .collect::<HashMap<_, _>>();
        if error.retry_within_seconds != 0 {
            metadata.insert(RETRY_WITHIN.into(), error.retry_within_seconds.to_string());
        }
        for (key, number) in [(CLOCK, error.clock), (EPOCH, error.epoch)] {
            if number != 0 {
                metadata.insert(key.into(), number.to_string());
            }
        }
        let mut details = ErrorDetails::with_error_info(&error.reason, DOMAIN, metadata);
        if !error.field.is_empty() {
            details.add_bad_request_violation(&error.field, &error.reason);
        }
        if !failure.wait().is_zero() {
            details.set_retry_info(Some(failure.wait()));
        }
        Status::with_error_details(failure.code(), &error.message, details)
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let details = status.get_error_details();
        let Some(info) = details.error_info() else {
            return Self::new(status.code(), &format!("{:?}", status.code()), status.message());
        };
        let metadata = |key: &str| info.metadata.get(key).map_or("", String::as_str);
        let violation = details.bad_request().and_then(|bad| bad.field_violations.first());
        Self::new(status.code(), &info.reason, status.message())
            .from_cloud(metadata(CLOUD_CODE), metadata(CLOUD_REQUEST_ID))
            .at(violation.map_or("", |violation| &violation.field))
            .with_clock(metadata(CLOCK).parse().unwrap_or_default())
            .with_epoch(metadata(EPOCH).parse().unwrap_or_default())
            .retry_within(Duration::from_secs(metadata(RETRY_WITHIN).parse().unwrap_or_default()))
            .retry_after(details.retry_info().and_then(|retry| retry.retry_delay).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fact_survives_the_wire() {
        let failure = Failure::invalid("spec.ports", "empty")
            .from_cloud("Quota", "id-1")
            .with_clock(5)
            .with_epoch(6)
            .retry_within(Duration::from_secs(9))
            .retry_after(Duration::from_secs(7));
        let warning = api::Warning::new("Odd", "but fine");
        let status = failure.clone().into_status_with("example/Warning", &warning);
        assert_eq!(attachment(&status, "example/Warning"), Some(warning));
        assert_eq!(Failure::from(status), failure);
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let failure = Failure::precondition("Long", format!("x{}", "é".repeat(5000)));
        assert_eq!(failure.to_string().len(), MAX_MESSAGE_BYTES + 2);
    }
}
