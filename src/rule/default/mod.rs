//! The default rule: one likelihood-ratio test, applied to failures and to stalls.
//!
//! Both read the [log of timed calls](crate::latency::CallLog) in admission order, and ask whether a
//! run of consecutive calls fits "nearly all calls are bad" much better than the backend's baseline.

mod failures;
mod false_alarm;
mod run;
mod sequential_test;
mod stall_level;
mod stalls;

pub(crate) use self::failures::FailureDetector;
pub(crate) use self::run::Run;
pub(crate) use self::stalls::{IdleStream, StallDetector};
#[cfg(feature = "distributed")]
pub(crate) use self::{
    failures::MAX_BASELINE,
    run::{MIN_BASELINE, OUTAGE_RATIO},
};
