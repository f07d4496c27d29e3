//! What the timed calls show about the backend's latency.

use std::time::Duration;

use crate::outcome::Outcome;

/// A call that waited less than this is never overdue.
const MIN_OVERDUE_LATENCY: Duration = Duration::from_millis(100);
const OVERDUE_MULTIPLIER: u32 = 2;
/// The moving average gives the newest success a weight of one in this many.
const SMOOTHING: u64 = 8;

#[derive(Default)]
pub(crate) struct LatencyEstimate {
    /// In nanoseconds, where division is cheaper than on `Duration`.
    mean_success: u64,
    min_success: Option<Duration>,
    min_failure: Option<Duration>,
}

impl LatencyEstimate {
    pub(crate) fn record_latency(&mut self, outcome: Outcome, latency: Duration) {
        let nanos = latency.as_nanos() as u64;
        let min = match outcome {
            Outcome::Success => {
                let mean = if self.mean_success == 0 {
                    nanos
                } else {
                    self.mean_success
                };
                self.mean_success = mean - mean / SMOOTHING + nanos / SMOOTHING;
                &mut self.min_success
            }
            Outcome::Failure => &mut self.min_failure,
            Outcome::Ignored => return,
        };
        *min = Some(min.map_or(latency, |min| min.min(latency)));
    }

    /// Starts the minima again, so that they describe one outage.
    pub(crate) fn reset_minima(&mut self) {
        (self.min_success, self.min_failure) = (None, None);
    }

    /// The moving average of successes, or zero before the first.
    pub(crate) fn get_typical(&self) -> Duration {
        Duration::from_nanos(self.mean_success)
    }

    pub(crate) fn get_min_success(&self) -> Option<Duration> {
        self.min_success
    }

    pub(crate) fn get_min_failure(&self) -> Option<Duration> {
        self.min_failure
    }

    /// Whether a call that has waited for `elapsed` would normally have its response.
    pub(crate) fn is_overdue(&self, elapsed: Duration) -> bool {
        elapsed >= MIN_OVERDUE_LATENCY && elapsed > self.get_typical() * OVERDUE_MULTIPLIER
    }
}
