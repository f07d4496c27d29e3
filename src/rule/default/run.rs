//! A run of consecutive calls, and the test of whether it shows an outage.

use crate::latency::{CallLog, LatencyEstimate, Sample};
use crate::outcome::Outcome;
use crate::telemetry::Evidence;
use crate::time::Timestamp;

/// The share of calls that are bad in an outage.
pub(crate) const OUTAGE_RATIO: f64 = 0.95;
/// A lower baseline would let two or three bad calls open the circuit.
pub(crate) const MIN_BASELINE: f64 = 0.15;
/// The minimum baseline after a false alarm.
pub(super) const FALSE_ALARM_BASELINE: f64 = 0.5;
/// Simultaneous calls count as this many a second.
const MAX_CALL_RATE: f64 = 1e6;
/// A backend is serving while it has more than one success for this many bad calls.
pub(super) const BAD_CALLS_PER_SUCCESS: u64 = 4;
/// Bounds the cost of one pass over the log.
pub(super) const MAX_SCAN_LENGTH: usize = 4096;

/// What one call adds to a run's log-likelihood ratio.
#[derive(Clone, Copy)]
pub(super) struct Weights {
    pub(super) bad: f64,
    pub(super) good: f64,
}

impl Weights {
    pub(super) fn from_baseline(baseline: f64) -> Self {
        Self {
            bad: (OUTAGE_RATIO / baseline).ln(),
            good: ((1.0 - OUTAGE_RATIO) / (1.0 - baseline)).ln(),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) first_sequence: u64,
    pub(crate) started_at: Timestamp,
    /// When the last bad call was admitted.
    pub(crate) ended_at: Timestamp,
    pub(super) bad_count: u64,
    pub(super) good_count: u64,
}

impl Run {
    /// The run of the one bad call `sample`.
    pub(super) fn from_sample(sample: &Sample) -> Self {
        Self {
            first_sequence: sample.sequence,
            started_at: sample.started_at,
            ended_at: sample.started_at,
            bad_count: 1,
            good_count: 0,
        }
    }

    /// Extends the run, at either end, to the bad call `sample`.
    pub(super) fn add_bad_call(&mut self, sample: &Sample) {
        self.first_sequence = self.first_sequence.min(sample.sequence);
        self.started_at = self.started_at.min(sample.started_at);
        self.ended_at = self.ended_at.max(sample.started_at);
        self.bad_count += 1;
    }

    pub(super) fn compute_score(&self, weights: Weights) -> f64 {
        self.bad_count as f64 * weights.bad + self.good_count as f64 * weights.good
    }

    /// The natural logarithm of the calls per second, from 0. A faster rate gives chance more
    /// attempts at a false alarm, so thresholds rise with it.
    pub(super) fn compute_log_rate(&self) -> f64 {
        let duration = self.ended_at - self.started_at;
        let rate = (self.bad_count + self.good_count) as f64 / duration.as_secs_f64();
        rate.clamp(1.0, MAX_CALL_RATE).ln()
    }

    /// Order within a batch is arbitrary, so a run that is a minority of its batch proves nothing.
    pub(super) fn is_batch_majority(&self, sample: &Sample, log: &CallLog) -> bool {
        self.bad_count * 2 > log.get_batch_size(sample).into()
    }

    pub(crate) fn to_evidence(self) -> Evidence {
        Evidence::new(self.bad_count, self.bad_count + self.good_count)
    }
}

/// The calls admitted well after a bad one, which show whether the backend still serves.
pub(super) struct LaterCalls {
    success_count: u64,
    /// Failed or overdue.
    bad_count: u64,
    pub(super) awaiting_count: u64,
}

impl LaterCalls {
    pub(super) fn new(
        sample: &Sample,
        log: &CallLog,
        latency: &LatencyEstimate,
        now: Timestamp,
    ) -> Self {
        // Long polls that began together also end together, while later calls succeed.
        let cutoff = sample.started_at + (now - sample.started_at) / 8;
        let later_samples = log.iter_before(u64::MAX).take(MAX_SCAN_LENGTH);
        let (mut success_count, mut bad_count) = (0, 0);
        let mut awaiting_count = 0;
        for later in later_samples.take_while(|later| later.started_at > cutoff) {
            success_count += u64::from(later.preceding_success_count);
            match later.outcome {
                Some(Outcome::Success) => success_count += 1,
                Some(Outcome::Failure) => bad_count += 1,
                None if later.is_awaiting_response() => {
                    let elapsed = now - later.started_at;
                    awaiting_count += 1;
                    bad_count += u64::from(latency.is_overdue(elapsed));
                }
                _ => {}
            }
        }
        Self {
            success_count,
            bad_count,
            awaiting_count,
        }
    }

    pub(super) fn is_serving(&self) -> bool {
        self.success_count * BAD_CALLS_PER_SUCCESS > self.bad_count
    }
}
