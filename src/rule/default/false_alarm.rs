//! Requires more evidence from a backend whose last outage was a false alarm.

use std::time::Duration;

use super::run::BAD_CALLS_PER_SUCCESS;
use crate::time::Timestamp;

const WINDOW: Duration = Duration::from_secs(1);
/// These two double with each further false alarm, up to `MAX_MULTIPLIER` times.
const MIN_WINDOW_CALL_COUNT: u32 = 2;
const LIFETIME: Duration = Duration::from_mins(5);
const MAX_MULTIPLIER: u32 = 16;

pub(super) struct FalseAlarmGuard {
    multiplier: u32,
    renewed_at: Timestamp,
    /// Counts that decay exponentially over the window.
    success_weight: f64,
    failure_weight: f64,
    updated_at: Timestamp,
}

impl FalseAlarmGuard {
    pub(super) fn new(previous: Option<&Self>, now: Timestamp) -> Self {
        Self {
            multiplier: previous.map_or(1, |guard| (guard.multiplier * 2).min(MAX_MULTIPLIER)),
            renewed_at: now,
            success_weight: 0.0,
            failure_weight: 0.0,
            updated_at: now,
        }
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        now >= self.renewed_at + LIFETIME * self.multiplier
    }

    pub(super) fn record_call(&mut self, is_failure: bool, now: Timestamp) {
        let window_share = (now - self.updated_at).div_duration_f64(WINDOW);
        let decay =
            (-window_share.min(1.0 / f64::from(MIN_WINDOW_CALL_COUNT * self.multiplier))).exp();
        self.success_weight = self.success_weight * decay + f64::from(!is_failure);
        self.failure_weight = self.failure_weight * decay + f64::from(is_failure);
        self.updated_at = now;
    }

    /// Takes an alarm, and returns whether nearly all calls in the window have failed too.
    pub(super) fn confirm_outage(&mut self, now: Timestamp) -> bool {
        self.renewed_at = now;
        self.failure_weight >= self.success_weight * BAD_CALLS_PER_SUCCESS as f64
    }
}
