//! The parameters of a rule that opens when the failure ratio in a sliding window reaches a threshold.

use std::time::Duration;

use crate::telemetry::Evidence;

/// The calls over which a rate is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Window {
    /// This number of most recent calls.
    Calls(u32),
    /// The calls that ended within this time. Calls less than a 64th of it apart may leave the
    /// window together, when the first of them does.
    Time(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RateConfig {
    pub(crate) threshold: f64,
    pub(crate) window: Window,
    pub(crate) minimum_calls: u32,
}

impl RateConfig {
    pub(super) fn check_threshold(&self, failure_count: u64, call_count: u64) -> Option<Evidence> {
        let is_reached = call_count >= self.minimum_calls.into()
            && failure_count as f64 / call_count as f64 >= self.threshold;
        is_reached.then(|| Evidence::new(failure_count, call_count))
    }
}
