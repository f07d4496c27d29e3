//! Distinguishes a hung backend from callers that cancel early. Both appear only as dropped calls.

use std::mem;
use std::time::Duration;

use crate::time::Timestamp;

/// Early drops count after this many without a success, once `CONSECUTIVE_DROP_DELAY` has passed.
const CONSECUTIVE_DROP_THRESHOLD: u32 = 100;
/// Keeps one mass cancellation from counting.
const CONSECUTIVE_DROP_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct DropClassifier {
    drop_count: u32,
    follows_success: bool,
    has_succeeded: bool,
    first_drop_at: Option<Timestamp>,
    was_last_drop_failure: bool,
    threshold_reached_at: Option<Timestamp>,
}

impl DropClassifier {
    pub(super) fn record_success(&mut self) {
        *self = Self {
            follows_success: true,
            has_succeeded: true,
            ..Self::default()
        };
    }

    /// Records a drop, and returns whether its call, admitted at `started_at`, can be overdue. With
    /// no success to compare with, the calls in flight at the first drop are one cancellation.
    pub(super) fn check_comparable(&mut self, started_at: Timestamp, now: Timestamp) -> bool {
        self.has_succeeded || started_at >= *self.first_drop_at.get_or_insert(now)
    }

    /// A drop that was not timed counts as the last timed one did.
    pub(super) fn is_untimed_drop_failure(&self) -> bool {
        self.was_last_drop_failure
    }

    /// Records a dropped call, and returns whether it counts as a failure.
    pub(super) fn classify_drop(
        &mut self,
        is_overdue: bool,
        could_succeed: bool,
        now: Timestamp,
    ) -> bool {
        // The loser of a hedge is dropped right after the winner succeeds.
        let may_be_hedge = mem::take(&mut self.follows_success);
        self.drop_count = self.drop_count.saturating_add(could_succeed.into());
        let is_persistent = could_succeed
            && self.drop_count > CONSECUTIVE_DROP_THRESHOLD
            && now >= *self.threshold_reached_at.get_or_insert(now) + CONSECUTIVE_DROP_DELAY;

        self.was_last_drop_failure = (is_overdue && !may_be_hedge) || is_persistent;
        self.was_last_drop_failure
    }
}
