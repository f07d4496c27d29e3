//! Limits timed calls to about 1,000 a second.

use std::time::Duration;

use crate::time::Timestamp;

/// The budget that one timed call spends. These three are in nanoseconds, which divide cheaply.
const SAMPLE_COST: u64 = MILLISECOND;
/// Every call is timed until this much is spent. loom cannot afford 1,000 calls.
const BUDGET: u64 = MILLISECOND * if cfg!(loom) { 0 } else { 1000 };
/// Each further excess of this size halves the share of calls that is timed.
const EXCESS_PER_LEVEL: u64 = MILLISECOND * if cfg!(loom) { 1 } else { 16 };
const MILLISECOND: u64 = 1_000_000;
const MAX_LEVEL: u32 = 8;
/// After this many timed successes, a failure is rare enough to be worth the lock.
const SUCCESSES_TO_EXPECT_NO_FAILURE: u8 = 64;

/// A token bucket that thins the sample when it is empty. At level `n`, one call in 2ⁿ is timed.
#[derive(Default)]
pub(crate) struct Sampler {
    refilled_at: Option<Timestamp>,
    level: u32,
    /// Counts down the timed successes after a failure.
    remaining_success_count: u8,
    needs_next_call: bool,
}

impl Sampler {
    pub(crate) fn get_level(&self) -> u32 {
        self.level
    }

    pub(crate) fn record_call(&mut self, now: Timestamp) {
        let max_spent = BUDGET + EXCESS_PER_LEVEL * u64::from(MAX_LEVEL);
        let spent = (self.refilled_at.unwrap_or(now) - now).as_nanos() as u64;
        let spent = (spent + SAMPLE_COST).min(max_spent);
        self.refilled_at = Some(now + Duration::from_nanos(spent));
        self.level = (spent.saturating_sub(BUDGET) / EXCESS_PER_LEVEL) as u32;
        self.needs_next_call = false;
    }

    pub(crate) fn record_success(&mut self) {
        self.remaining_success_count = self.remaining_success_count.saturating_sub(1);
    }

    /// The call after a failure is timed too, so the sample follows an outage call by call.
    pub(crate) fn record_failure(&mut self) {
        self.remaining_success_count = SUCCESSES_TO_EXPECT_NO_FAILURE;
        self.needs_next_call = true;
    }

    pub(crate) fn needs_next_call(&self) -> bool {
        self.needs_next_call
    }

    /// Whether the next failure must be reported even if it was not timed.
    pub(crate) fn needs_failure(&self) -> bool {
        self.remaining_success_count == 0
    }
}

/// Selects one `call_index` in 2^`level`. A fixed stride could align with a pattern in the requests,
/// such as two hosts in alternation, so this steps by the golden ratio.
#[inline]
pub(crate) fn is_call_sampled(call_index: u64, level: u32) -> bool {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    level == 0 || (!cfg!(loom) && call_index.wrapping_mul(GOLDEN_RATIO) <= u64::MAX >> level)
}
