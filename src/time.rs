//! The crate's time: tokio's clock as one integer.

use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::Instant;

/// Longer durations are clamped to this.
pub(crate) const MAX_DURATION: Duration = Duration::from_hours(10 * 365 * 24);

static EPOCH: LazyLock<Instant> = LazyLock::new(|| std::time::Instant::now().into());
/// The middle of the range, since a paused clock may be behind `EPOCH`.
const EPOCH_TIMESTAMP: Timestamp = Timestamp(NonZeroU64::new(1 << 63).unwrap());

/// An [`Instant`] in nanoseconds. It fits in an atomic, and its arithmetic is inlined and saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub(crate) NonZeroU64);

impl Timestamp {
    #[inline]
    pub(crate) fn now() -> Self {
        Instant::now().into()
    }

    #[inline]
    pub(crate) fn elapsed(self) -> Duration {
        Self::now() - self
    }
}

impl From<Instant> for Timestamp {
    #[inline]
    fn from(instant: Instant) -> Self {
        let epoch = *EPOCH;
        match instant.checked_duration_since(epoch) {
            Some(offset) => Self(EPOCH_TIMESTAMP.0.saturating_add(to_nanos(offset))),
            None => EPOCH_TIMESTAMP - (epoch - instant),
        }
    }
}

impl From<Timestamp> for Instant {
    fn from(time: Timestamp) -> Self {
        *EPOCH + (time - EPOCH_TIMESTAMP) - (EPOCH_TIMESTAMP - time)
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(to_nanos(duration.min(MAX_DURATION))))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Duration) -> Self {
        let nanos = self.0.get().saturating_sub(to_nanos(duration));
        Self(NonZeroU64::new(nanos).unwrap_or(NonZeroU64::MIN))
    }
}

/// Zero if `earlier` is in fact later.
impl Sub for Timestamp {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.get().saturating_sub(earlier.0.get()))
    }
}

#[inline]
fn to_nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
