//! Short periods in which a half-open circuit admits calls without a probe slot.
//!
//! A job of several concurrent or nested calls fails, and cancels its own probe, if any of them is
//! refused. Only a burst lets such a job succeed.

use std::mem;
use std::time::Duration;

use crate::time::Timestamp;

/// The size of the smallest burst. Every second burst is twice as large, every fourth four times.
const MIN_DURATION: Duration = Duration::from_millis(5);
const MIN_CALL_COUNT: u32 = 32;
const MAX_DOUBLINGS: u32 = 8;
/// A failed round is followed by a burst at most this often.
const INTERVAL: Duration = Duration::from_secs(15);
/// A refusal seldom makes a probe stall, and calls to a hung backend are the most expensive.
const STALL_INTERVAL: Duration = Duration::from_mins(2);

struct Burst {
    /// Becomes `burst_count` at the first call, so that an unused burst skips no size.
    number: u32,
    duration: Duration,
    remaining_count: u32,
    /// `duration` starts after this many calls, since a job's first calls may be cancelled or ignored.
    leading_count: u32,
    ends_at: Option<Timestamp>,
}

pub(super) struct Bursts {
    current: Option<Burst>,
    burst_count: u32,
    last_burst_at: Timestamp,
    /// Only a probe that was in flight during a denial can have failed because of it.
    has_denial: bool,
    /// If the last probe failed by a refusal further down its stack, that came within this time.
    nesting_delay: Duration,
    interval: Duration,
}

impl Bursts {
    pub(super) fn new(now: Timestamp) -> Self {
        Self {
            current: None,
            burst_count: 0,
            last_burst_at: now,
            has_denial: false,
            nesting_delay: Duration::ZERO,
            interval: INTERVAL,
        }
    }

    pub(super) fn is_active(&self) -> bool {
        self.current.is_some()
    }

    pub(super) fn record_denial(&mut self) {
        self.has_denial = true;
    }

    pub(super) fn record_failure(&mut self, nesting_delay: Duration, is_hang: bool) {
        self.interval = if is_hang { STALL_INTERVAL } else { INTERVAL };
        // A burst that this failure ends before its first call is still due in the next round.
        self.has_denial |= self.current.is_some();
        (self.current, self.nesting_delay) = (None, nesting_delay);
    }

    pub(super) fn start_round(&mut self, now: Timestamp) {
        self.current = None;
        self.has_denial &= now >= self.last_burst_at + self.interval;
        self.schedule_after_denial();
    }

    pub(super) fn schedule_after_denial(&mut self) {
        if mem::take(&mut self.has_denial) && self.current.is_none() {
            let number = self.burst_count.wrapping_add(1);
            let multiplier = 1 << number.trailing_zeros().min(MAX_DOUBLINGS);
            let nesting_delay = self.nesting_delay * u32::from(multiplier > 1);
            self.current = Some(Burst {
                number,
                duration: MIN_DURATION * multiplier + nesting_delay,
                remaining_count: MIN_CALL_COUNT * multiplier,
                leading_count: 2 * (multiplier - 1),
                ends_at: None,
            });
        }
    }

    pub(super) fn schedule_unlimited_burst(&mut self, duration: Duration) {
        self.current = Some(Burst {
            number: self.burst_count,
            duration,
            remaining_count: u32::MAX,
            leading_count: 0,
            ends_at: None,
        });
    }

    pub(super) fn record_admission(&mut self, now: Timestamp) {
        if let Some(burst) = &mut self.current {
            (self.burst_count, self.last_burst_at) = (burst.number, now);
            match burst.leading_count.checked_sub(1) {
                Some(leading_count) => burst.leading_count = leading_count,
                None => _ = (burst.ends_at).get_or_insert(now + burst.duration),
            }
            burst.remaining_count -= 1;
            self.expire_burst(now);
        }
    }

    pub(super) fn expire_burst(&mut self, now: Timestamp) {
        let has_ended = |burst: &mut Burst| {
            burst.remaining_count == 0 || burst.ends_at.is_some_and(|end| end < now)
        };
        self.current.take_if(has_ended);
    }
}
