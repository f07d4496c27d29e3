//! The rate limit of log lines and of new metric labels.

use std::time::Duration;

use crate::time::Timestamp;

#[derive(Clone, Copy)]
pub(super) struct RateLimit {
    pub(super) burst_size: u32,
    pub(super) refill_interval: Duration,
}

/// Starts full.
#[derive(Default)]
pub(super) struct TokenBucket {
    full_at: Option<Timestamp>,
}

impl TokenBucket {
    pub(super) fn try_take(&mut self, limit: RateLimit, now: Timestamp) -> bool {
        let full_at = self.full_at.unwrap_or(now).max(now) + limit.refill_interval;
        let has_token = full_at - now <= limit.refill_interval * limit.burst_size;
        if has_token {
            self.full_at = Some(full_at);
        }
        has_token
    }
}
