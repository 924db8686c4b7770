//! What a cloud's error means for the caller.

use std::time::Duration;

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// The resource definitely does not exist. No other class says anything about existence.
    Absent,
    /// Someone else changed it first, or is changing it. Read it again.
    Conflict,
    /// A passing fault. A write may have landed.
    Transient,
    Throttled,
    /// The credentials, or the rights that they carry.
    Denied,
    /// The account, group or API cannot be reached as configured.
    Misconfigured,
    /// A limit of the account or resource.
    Quota,
    /// Something in the request is wrong, and would be again.
    Rejected,
    /// An operation ran past its deadline and may still finish.
    TimedOut,
}

impl Error {
    /// The class, and how long to wait before asking again.
    pub fn class(&self) -> (ErrorClass, Option<Duration>) {
        match self {
            Self::Transport(_) | Self::TooLarge(_) => (ErrorClass::Transient, None),
            Self::Login(_) => (ErrorClass::Denied, None),
            Self::Throttled(notice) => (ErrorClass::Throttled, Some(notice.wait)),
            Self::Withdrawn => (ErrorClass::Conflict, None),
        }
    }
}
