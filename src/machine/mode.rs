//! The terms of a request for admission, and of its denial.

use crate::time::Timestamp;

/// Identifies a waiting caller and its lease. Earlier callers have lower values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaiterId(pub(crate) u64);

/// How a caller responds to a denial.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AdmissionMode {
    FailFast,
    /// Fails fast, and its demand was already recorded when it was told "not ready".
    FailFastAfterYield,
    /// Waits until it is admitted.
    Wait(Option<WaiterId>),
    /// Has waited, and was told "ready".
    Reserved(Option<WaiterId>),
}

impl AdmissionMode {
    pub(super) fn get_waiter_id(self) -> Option<WaiterId> {
        match self {
            Self::FailFast | Self::FailFastAfterYield => None,
            Self::Wait(waiter_id) | Self::Reserved(waiter_id) => waiter_id,
        }
    }
}

pub(crate) struct AdmissionDenied {
    /// When time alone may change the decision, if it can.
    pub(crate) retry_at: Option<Timestamp>,
}
