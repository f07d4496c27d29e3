//! Consecutive failures, which distinguish a dead endpoint or pool from a degraded one.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use crate::time::Timestamp;

/// A streak shows a dead backend once it has this many failures and lasts [`MIN_DEAD_DURATION`].
const MIN_DEAD_FAILURE_COUNT: u32 = 30;
/// The retries of one request that fails everywhere can form a long streak between two successes.
const MIN_DEAD_DURATION: Duration = Duration::from_secs(1);
/// A streak of this many failures shows a dead backend regardless of its duration.
const CONCLUSIVE_FAILURE_COUNT: u32 = 500;

/// A success writes only if it ends a streak, so healthy endpoints share this without contention.
#[derive(Default)]
pub(super) struct FailureStreak {
    failure_count: AtomicU32,
    /// The [`Timestamp`] of the streak's first failure, or 0 if no call has ever succeeded.
    started_at: AtomicU64,
}

impl FailureStreak {
    pub(super) fn record_call(&self, failed: bool, now: Timestamp) {
        let failure_count = self.failure_count.load(Relaxed);
        let has_succeeded = self.started_at.load(Relaxed) != 0;
        if failed && failure_count < CONCLUSIVE_FAILURE_COUNT {
            self.failure_count.fetch_add(1, Relaxed);
        } else if !failed && failure_count > 0 {
            self.failure_count.store(0, Relaxed);
        }
        let starts_streak = failed && has_succeeded && failure_count == 0;
        if starts_streak || !(failed || has_succeeded) {
            self.started_at.store(now.0.get(), Relaxed);
        }
    }

    pub(super) fn is_backend_dead(&self, now: Timestamp) -> bool {
        let failure_count = self.failure_count.load(Relaxed);
        let started_at = NonZeroU64::new(self.started_at.load(Relaxed)).map(Timestamp);
        let has_lasted = started_at.is_none_or(|started_at| now - started_at >= MIN_DEAD_DURATION);
        failure_count >= CONCLUSIVE_FAILURE_COUNT
            || (failure_count >= MIN_DEAD_FAILURE_COUNT && has_lasted)
    }
}
