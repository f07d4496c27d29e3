//! One waiting time at which stall detection tests calls.

use std::time::Duration;

use super::sequential_test::SequentialTest;
use crate::latency::CallLog;
use crate::time::Timestamp;

/// The duration of each level, as a multiple of `min_stall_duration`.
pub(super) const LEVEL_MULTIPLIERS: [u32; 4] = [1, 3, 9, 27];
/// One late success may be a long poll from before a real hang, but this many are not.
const REFUTATIONS_TO_SUSPEND: u8 = 3;
const REFUTATION_EXPIRY: Duration = Duration::from_mins(5);
/// Longer than a day, so that a nightly batch of slow calls opens the circuit only once.
const SUSPENSION_DURATION: Duration = Duration::from_hours(25);

#[derive(Default)]
pub(super) struct Level {
    pub(super) test: SequentialTest,
    /// The calls before this one are not awaiting a response, or are already late.
    pub(super) cursor: u64,
    /// The first call that the test has not counted.
    uncounted_sequence: u64,
    index: usize,
    refutation_count: u8,
    refuted_at: Option<Timestamp>,
    max_refuting_latency: Duration,
}

impl Level {
    pub(super) fn new(index: usize) -> Self {
        Self {
            index,
            ..Self::default()
        }
    }

    pub(super) fn is_highest(&self) -> bool {
        self.index == LEVEL_MULTIPLIERS.len() - 1
    }

    /// The highest level is never suspended. It moves above the calls that refuted it instead.
    pub(super) fn compute_duration(&self, min_duration: Duration, now: Timestamp) -> Duration {
        let duration = min_duration.saturating_mul(LEVEL_MULTIPLIERS[self.index]);
        let is_extended = self.is_highest() && self.was_refuted_within(SUSPENSION_DURATION, now);
        duration.max(self.max_refuting_latency * 2 * u32::from(is_extended))
    }

    pub(super) fn is_suspended(&self, now: Timestamp) -> bool {
        !self.is_highest()
            && self.refutation_count >= REFUTATIONS_TO_SUSPEND
            && self.was_refuted_within(SUSPENSION_DURATION, now)
    }

    pub(super) fn renew_suspension(&mut self, now: Timestamp) {
        self.refuted_at = Some(now);
    }

    /// Records that a stalled call succeeded after `latency`.
    pub(super) fn record_refutation(
        &mut self,
        min_duration: Duration,
        latency: Duration,
        now: Timestamp,
    ) {
        if latency < min_duration.saturating_mul(LEVEL_MULTIPLIERS[self.index]) {
            return;
        }
        if !self.was_refuted_within(REFUTATION_EXPIRY, now) && !self.is_suspended(now) {
            (self.refutation_count, self.max_refuting_latency) = (0, Duration::ZERO);
        }
        self.refutation_count = self.refutation_count.saturating_add(1);
        self.max_refuting_latency = self.max_refuting_latency.max(latency);
        self.refuted_at = Some(now);
    }

    /// Counts the calls up to `sequence` that succeeded in time. Failures count for neither side, so
    /// that quick errors do not mask a hang.
    pub(super) fn count_timely_calls(&self, sequence: u64, log: &CallLog) -> u64 {
        // The log's first count may reach back before `uncounted_sequence`.
        let response_count = log.count_responses(self.uncounted_sequence, sequence);
        response_count.min(sequence - self.uncounted_sequence)
    }

    pub(super) fn skip_to(&mut self, sequence: u64) {
        (self.cursor, self.uncounted_sequence) = (sequence, sequence);
    }

    fn was_refuted_within(&self, duration: Duration, now: Timestamp) -> bool {
        self.refuted_at
            .is_some_and(|refuted_at| now < refuted_at + duration)
    }
}
