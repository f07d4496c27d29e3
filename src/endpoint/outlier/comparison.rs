//! The statistical test of one endpoint's recent calls against those of its peers.
//!
//! It is a two-sample likelihood-ratio test over windows of equal length. A fault that the peers
//! share raises both samples at once, so the test has no baseline that could lag behind it.

use std::iter::Sum;
use std::time::Duration;

use crate::time::Timestamp;

/// The log-likelihood ratio above which an endpoint that is seldom tested is an outlier.
const BASE_THRESHOLD: f64 = 9.0;
/// The threshold for an endpoint that has just returned from an ejection.
const READMITTED_THRESHOLD: f64 = 2.0;
/// The time constant of [`OutlierTest::recent_test_count`].
const TEST_COUNT_DECAY: Duration = Duration::from_secs(10);
const SHORT_WINDOW_LENGTH: u32 = 8;
/// Each tested window extends back to the n-th latest bad call, for one of these values of n.
const WINDOW_BAD_COUNTS: [u32; 14] = [3, 4, 5, 6, 7, 8, 10, 12, 16, 22, 30, 44, 64, 96];

/// The latest calls of one endpoint. A call is bad if it failed or, in the latency test, was slow.
#[derive(Clone, Copy, Default)]
pub(super) struct CallWindow {
    /// Bit 0 is the latest call.
    bad_bits: u128,
    call_count: u32,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    bad_count: u32,
    call_count: u32,
}

/// Runs the test for one endpoint. The threshold rises with the rate of tests, which keeps the rate
/// of false ejections per second the same at any call rate and background failure ratio.
#[derive(Default)]
pub(super) struct OutlierTest {
    recent_test_count: f64,
    last_tested_at: Option<Timestamp>,
}

impl OutlierTest {
    /// Returns the bad ratio of a window in which `own` is significantly worse than `peers`.
    pub(super) fn find_outlier_ratio(
        &mut self,
        own: CallWindow,
        peers: &[CallWindow],
        is_readmitted: bool,
        now: Timestamp,
    ) -> Option<f64> {
        let threshold = self.update_threshold(now);
        // The ejection was prior evidence, so the peers' whole history may serve as the baseline.
        let all_calls = own.count_latest(u128::BITS);
        if is_readmitted && is_outlier(all_calls, peers, u128::BITS, READMITTED_THRESHOLD) {
            return Some(all_calls.estimate_ratio());
        }
        (0..own.call_count)
            .filter(|index| own.bad_bits >> index & 1 == 1)
            .zip(1..)
            .filter(|(_, bad_count)| WINDOW_BAD_COUNTS.contains(bad_count))
            .map(|(index, _)| own.count_latest(index + 1))
            .find(|&counts| is_outlier(counts, peers, counts.call_count, threshold))
            .map(Counts::estimate_ratio)
    }

    fn update_threshold(&mut self, now: Timestamp) -> f64 {
        let elapsed = now - self.last_tested_at.replace(now).unwrap_or(now);
        self.recent_test_count *= (-elapsed.div_duration_f64(TEST_COUNT_DECAY)).exp();
        self.recent_test_count += 1.0;
        let tests_per_second = self.recent_test_count / TEST_COUNT_DECAY.as_secs_f64();
        BASE_THRESHOLD + 1.5 * tests_per_second.ln_1p()
    }
}

impl CallWindow {
    pub(super) fn push_call(&mut self, is_bad: bool) {
        self.bad_bits = self.bad_bits << 1 | u128::from(is_bad);
        self.call_count = u128::BITS.min(self.call_count + 1);
    }

    pub(super) fn is_full(&self) -> bool {
        self.call_count == u128::BITS
    }

    /// Returns the bad ratio of the latest few calls, if at least half of them were bad.
    pub(super) fn find_high_ratio(&self) -> Option<f64> {
        let counts = self.count_latest(SHORT_WINDOW_LENGTH);
        (2 * counts.bad_count >= SHORT_WINDOW_LENGTH).then(|| counts.estimate_ratio())
    }

    fn count_latest(&self, window_length: u32) -> Counts {
        Counts {
            bad_count: (self.bad_bits << (u128::BITS - window_length)).count_ones(),
            call_count: self.call_count.min(window_length),
        }
    }
}

impl Counts {
    fn compute_ratio(self) -> f64 {
        f64::from(self.bad_count) / f64::from(self.call_count)
    }

    /// Shrinks the ratio of a short window towards 0, so that one failure does not rank as 100%.
    fn estimate_ratio(self) -> f64 {
        f64::from(self.bad_count) / f64::from(self.call_count + 2)
    }

    /// The binomial log-likelihood of the calls at their own bad ratio.
    fn compute_log_likelihood(self) -> f64 {
        [self.bad_count, self.call_count - self.bad_count]
            .into_iter()
            .filter(|&count| count > 0)
            .map(|count| f64::from(count) * (f64::from(count) / f64::from(self.call_count)).ln())
            .sum()
    }
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |total, next| Self {
            bad_count: total.bad_count + next.bad_count,
            call_count: total.call_count + next.call_count,
        })
    }
}

/// Whether `own` scores at least `threshold` against the latest `window_length` calls of each peer.
///
/// Other outliers would hide this one, so the best third and the best two thirds of the peers are
/// tried too. Selecting them is penalised by the logarithm of the number of possible selections.
fn is_outlier(own: Counts, peers: &[CallWindow], window_length: u32, threshold: f64) -> bool {
    let peers = peers
        .iter()
        .map(|peer| peer.count_latest(window_length))
        .filter(|counts| counts.call_count > 0);
    // No selection scores higher than all the peers would at the best one's ratio. With that
    // bound, nearly every test skips the sort.
    let (call_count, min_ratio) = peers.clone().fold((0, 1.0), |(total, ratio), peer| {
        (total + peer.call_count, peer.compute_ratio().min(ratio))
    });
    let best_case = Counts {
        bad_count: (min_ratio * f64::from(call_count)) as u32,
        call_count,
    };
    if compute_score(own, best_case) < threshold {
        return false;
    }
    let mut peers = Vec::from_iter(peers);
    peers.sort_unstable_by(|left, right| left.compute_ratio().total_cmp(&right.compute_ratio()));
    (1..=3).any(|third_count| {
        let selected_count = (peers.len() * third_count).div_ceil(3);
        let selected = peers[..selected_count].iter().copied().sum();
        compute_score(own, selected) - compute_log_binomial(peers.len(), selected_count)
            >= threshold
    })
}

/// A small difference is not worth an endpoint's capacity, however significant it is.
fn is_materially_worse(own: Counts, peers: Counts) -> bool {
    peers.call_count > 0 && {
        let doubled_ratio = 2.0 * peers.compute_ratio();
        own.compute_ratio() > (doubled_ratio + 0.04).min((doubled_ratio + 1.0) / 3.0)
    }
}

/// The log-likelihood ratio, or zero if `own` is not materially worse.
fn compute_score(own: Counts, peers: Counts) -> f64 {
    if !is_materially_worse(own, peers) {
        return 0.0;
    }
    let pooled: Counts = [own, peers].into_iter().sum();
    own.compute_log_likelihood() + peers.compute_log_likelihood() - pooled.compute_log_likelihood()
}

fn compute_log_binomial(total_count: usize, selected_count: usize) -> f64 {
    (0..selected_count)
        .map(|index| (total_count - index) as f64 / (index + 1) as f64)
        .product::<f64>()
        .ln()
}
