//! A failure rate over a number of most recent calls.

use std::collections::VecDeque;

use super::custom::Call;
use super::rate::RateConfig;
use crate::telemetry::Evidence;

pub(super) struct CountWindow {
    config: RateConfig,
    window_size: u64,
    call_count: u64,
    /// The index, among all calls, of each failure still in the window.
    failure_indices: VecDeque<u64>,
    /// The circuit's count of fast-path successes at the previous call.
    merged_success_count: Option<u64>,
}

impl CountWindow {
    pub(super) fn new(config: RateConfig, window_size: u32) -> Self {
        Self {
            config,
            window_size: window_size.into(),
            call_count: 0,
            failure_indices: VecDeque::new(),
            merged_success_count: None,
        }
    }

    pub(super) fn record_call(&mut self, call: &Call<'_>) -> Option<Evidence> {
        let success_count = call.count_fast_path_successes();
        let previous = self.merged_success_count.replace(success_count);
        self.call_count += 1 + previous.map_or(0, |previous| success_count - previous);

        let has_left = |index: &mut u64| self.call_count - *index >= self.window_size;
        while self.failure_indices.pop_front_if(has_left).is_some() {}
        if call.is_failure {
            self.failure_indices.push_back(self.call_count);
        }
        let failure_count = self.failure_indices.len() as u64;
        self.config
            .check_threshold(failure_count, self.call_count.min(self.window_size))
    }

    /// Past the minimum, a success can only lower the rate, so it can be merged at the next failure.
    pub(super) fn can_skip_successes(&self) -> bool {
        self.call_count >= self.config.minimum_calls.into()
    }
}
