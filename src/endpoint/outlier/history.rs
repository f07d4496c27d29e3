//! The recent calls of one endpoint, which its peers read.

use std::time::Duration;

use super::comparison::CallWindow;
use crate::time::Timestamp;

const LATENCY_CAPACITY: usize = 32;
/// A call is slow above this multiple of the peers' latency, and at least [`MIN_LATENCY_EXCESS`]
/// above that latency.
const SLOW_LATENCY_FACTOR: u32 = 3;
const MIN_LATENCY_EXCESS: Duration = Duration::from_millis(50);
/// The minimum age of a peer's history, as a multiple of the latency of the compared calls.
const MIN_AGE_FACTOR: u32 = 4;

#[derive(Clone, Copy, Default)]
pub(super) struct History {
    pub(super) failures: CallWindow,
    pub(super) latencies: LatencyWindow,
    /// The completion time of the first call since the endpoint was added or returned.
    pub(super) serving_since: Option<Timestamp>,
}

impl History {
    /// Whether calls as long as `latency` have had time to appear in this history.
    ///
    /// A new or returning endpoint completes its short calls first. Until its long polls and
    /// timeouts complete too, it would make every other endpoint look like an outlier.
    pub(super) fn is_representative(&self, latency: Duration, now: Timestamp) -> bool {
        (self.serving_since).is_some_and(|since| (now - since) / MIN_AGE_FACTOR >= latency)
    }
}

/// Holds latencies and not slow flags, so that one threshold applies to both sides of a comparison.
#[derive(Clone, Copy, Default)]
pub(super) struct LatencyWindow {
    /// Index 0 is the latest sample.
    millis: [u32; LATENCY_CAPACITY],
    sample_count: usize,
}

impl LatencyWindow {
    pub(super) fn push_latency(&mut self, latency: Duration) {
        self.millis.rotate_right(1);
        self.millis[0] = latency.as_millis().try_into().unwrap_or(u32::MAX);
        self.sample_count = LATENCY_CAPACITY.min(self.sample_count + 1);
    }

    pub(super) fn is_full(&self) -> bool {
        self.sample_count == LATENCY_CAPACITY
    }

    pub(super) fn find_max(&self) -> Duration {
        Duration::from_millis(self.millis.into_iter().fold(0, u32::max).into())
    }

    /// Marks the samples above `slow_threshold` as bad.
    pub(super) fn to_call_window(self, slow_threshold: Duration) -> CallWindow {
        let mut window = CallWindow::default();
        for &millis in self.millis[..self.sample_count].iter().rev() {
            window.push_call(Duration::from_millis(millis.into()) > slow_threshold);
        }
        window
    }

    fn compute_median(mut self) -> Option<Duration> {
        let samples = &mut self.millis[..self.sample_count];
        let median_index = samples.len().checked_sub(1)? / 2;
        let (_, &mut millis, _) = samples.select_nth_unstable(median_index);
        Some(Duration::from_millis(millis.into()))
    }
}

/// Returns the latency above which a call is slow, or `None` if no peer has a sample.
///
/// The reference is the lower tercile of the peers' medians, which a slow majority does not move.
pub(super) fn compute_slow_threshold(peers: &[History]) -> Option<Duration> {
    let mut medians: Vec<_> = peers
        .iter()
        .filter_map(|peer| peer.latencies.compute_median())
        .collect();
    medians.sort_unstable();
    let reference = medians[medians.len().checked_sub(1)? / 3];
    Some((reference * SLOW_LATENCY_FACTOR).max(reference + MIN_LATENCY_EXCESS))
}
