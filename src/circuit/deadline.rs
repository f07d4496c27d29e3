//! A deadline that calls can check without the circuit's lock.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use crate::sync::AtomicU64;
use crate::time::Timestamp;

/// Zero if the deadline is unset.
#[derive(Default)]
pub(super) struct AtomicDeadline(AtomicU64);

impl AtomicDeadline {
    #[inline]
    pub(super) fn store_deadline(&self, deadline: Option<Timestamp>) {
        store_if_changed(&self.0, deadline.map_or(0, |deadline| deadline.0.get()));
    }

    /// `None` if the deadline is unset or has passed.
    #[inline]
    pub(super) fn load_remaining(&self) -> Option<Duration> {
        let deadline = Timestamp(NonZeroU64::new(self.0.load(Acquire))?);
        let now = Timestamp::now();
        (now < deadline).then(|| deadline - now)
    }
}

/// A redundant store would evict the value from other cores' caches.
#[inline]
pub(super) fn store_if_changed(atomic: &AtomicU64, value: u64) {
    if atomic.load(Acquire) != value {
        atomic.store(value, Release);
    }
}
