//! A failure rate over a duration.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use super::custom::Call;
use super::rate::RateConfig;
use crate::telemetry::Evidence;
use crate::time::Timestamp;

/// Bounds a window's memory at any call rate.
const BUCKET_COUNT: u32 = 64;

pub(super) struct TimeWindow {
    config: RateConfig,
    window_duration: Duration,
    buckets: VecDeque<Bucket>,
    call_count: u64,
    failure_count: u64,
    /// The circuit's count of fast-path successes at the last merge.
    merged_success_count: u64,
}

struct Bucket {
    closes_at: Timestamp,
    expires_at: Timestamp,
    call_count: u64,
    failure_count: u64,
}

impl TimeWindow {
    pub(super) fn new(config: RateConfig, window_duration: Duration) -> Self {
        Self {
            config,
            window_duration,
            buckets: VecDeque::new(),
            call_count: 0,
            failure_count: 0,
            merged_success_count: 0,
        }
    }

    /// Until then a success would join the newest bucket, and could only lower the rate.
    pub(super) fn compute_skip_deadline(&self) -> Option<Timestamp> {
        let (oldest, newest) = self.buckets.front().zip(self.buckets.back())?;
        let has_minimum = self.call_count >= self.config.minimum_calls.into();
        has_minimum.then(|| newest.closes_at.min(oldest.expires_at))
    }

    pub(super) fn record_call(&mut self, call: &Call<'_>) -> Option<Evidence> {
        let now = call.now;
        if self
            .compute_skip_deadline()
            .is_none_or(|deadline| now >= deadline)
        {
            self.merge_fast_path_successes(call);
        }
        while let Some(oldest) = self.buckets.pop_front_if(|oldest| oldest.expires_at <= now) {
            self.call_count -= oldest.call_count;
            self.failure_count -= oldest.failure_count;
        }
        let failure_count = u64::from(call.is_failure);
        match self
            .buckets
            .back_mut()
            .filter(|newest| now <= newest.closes_at)
        {
            Some(newest) => {
                newest.call_count += 1;
                newest.failure_count += failure_count;
            }
            None => self.buckets.push_back(Bucket {
                closes_at: now + self.window_duration / BUCKET_COUNT,
                expires_at: now + self.window_duration,
                call_count: 1,
                failure_count,
            }),
        }
        self.call_count += 1;
        self.failure_count += failure_count;

        self.config
            .check_threshold(self.failure_count, self.call_count)?;
        self.merge_fast_path_successes(call);
        self.config
            .check_threshold(self.failure_count, self.call_count)
    }

    /// This reads every thread's counter, so it is deferred until the result can change a decision.
    fn merge_fast_path_successes(&mut self, call: &Call<'_>) {
        let success_count = call.count_fast_path_successes();
        let new_count = success_count - mem::replace(&mut self.merged_success_count, success_count);
        if let Some(newest) = self.buckets.back_mut() {
            newest.call_count += new_count;
            self.call_count += new_count;
        }
    }
}
