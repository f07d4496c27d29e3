//! Opens after a number of consecutive failures.

use crate::telemetry::Evidence;

pub(super) struct ConsecutiveFailures {
    threshold: u32,
    failure_count: u32,
}

impl ConsecutiveFailures {
    pub(super) fn new(threshold: u32) -> Self {
        Self {
            threshold,
            failure_count: 0,
        }
    }

    pub(super) fn record_call(&mut self, is_failure: bool) -> Option<Evidence> {
        self.failure_count = if is_failure {
            self.failure_count.saturating_add(1)
        } else {
            0
        };
        let count = self.failure_count.into();
        (self.failure_count >= self.threshold).then(|| Evidence::new(count, count))
    }

    pub(super) fn can_skip_successes(&self) -> bool {
        self.failure_count == 0
    }
}
