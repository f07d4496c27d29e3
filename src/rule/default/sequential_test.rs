//! Tests a sequence of timely and late calls against the share of them that is normally late.

use super::run::{FALSE_ALARM_BASELINE, MIN_BASELINE, OUTAGE_RATIO, Run, Weights};
use crate::latency::Sample;

const BASE_THRESHOLD: f64 = 7.5;
const THRESHOLD_PER_LOG_RATE: f64 = 3.5;
const MAX_THRESHOLD: f64 = 24.0;
/// A level at which more calls than this are normally late cannot detect an outage.
pub(super) const MAX_BASELINE: f64 = 0.8;
/// Late drops are normal below the first baseline, and permanently once the second was reached.
const MAX_BASELINE_FOR_DROPS: f64 = 0.92;
const SERVING_BASELINE: f64 = 0.88;
/// The baseline is a moving average over about this many calls.
const BASELINE_CALL_COUNT: f64 = 200.0;
/// Until this many calls outweigh it, late calls are presumed normal.
const PRIOR_CALL_COUNT: f64 = 20.0;

/// A cumulative-sum test against a learned baseline, which is frozen during a run.
#[derive(Default)]
pub(super) struct SequentialTest {
    late_weight: f64,
    total_weight: f64,
    /// A substantial share of calls has been timely at some point.
    has_shown_service: bool,
    pub(super) run: Option<Run>,
}

impl SequentialTest {
    pub(super) fn compute_baseline(&self) -> f64 {
        // The prior fades as the total approaches its limit.
        let prior_weight = PRIOR_CALL_COUNT * (1.0 - self.total_weight / BASELINE_CALL_COUNT);
        let late_weight = self.late_weight + OUTAGE_RATIO * prior_weight;
        (late_weight / (self.total_weight + prior_weight)).max(MIN_BASELINE)
    }

    pub(super) fn update_baseline(&mut self, late_count: u64, call_count: u64) {
        let decay = (-(call_count as f64) / BASELINE_CALL_COUNT).exp();
        let new_weight = (1.0 - decay) * BASELINE_CALL_COUNT;
        self.late_weight =
            self.late_weight * decay + new_weight * late_count as f64 / call_count.max(1) as f64;
        self.total_weight = self.total_weight * decay + new_weight;
        self.has_shown_service |= self.total_weight > BASELINE_CALL_COUNT / 4.0
            && self.compute_baseline() < SERVING_BASELINE;
    }

    /// A run may begin with calls that were late by chance, whose success would refute nothing.
    pub(super) fn exclude_normal_prefix(&self, mut run: Run) -> Run {
        let late_ratio = self.late_weight / self.total_weight.max(1.0);
        run.first_sequence += (run.bad_count as f64 * (late_ratio * 3.0).min(0.75)) as u64;
        run
    }

    /// Accepts the current run as normal.
    pub(super) fn learn_run(&mut self) {
        if let Some(run) = self.run.take() {
            self.update_baseline(run.bad_count, run.bad_count + run.good_count);
        }
    }

    /// Records `timely_count` timely calls and then the late call `sample`. Returns the run if it
    /// is significant.
    pub(super) fn record_late_call(
        &mut self,
        timely_count: u64,
        sample: &Sample,
        max_baseline: f64,
    ) -> Option<Run> {
        let weights = Weights::from_baseline(self.compute_baseline().min(max_baseline));
        if let Some(run) = &mut self.run
            && run.compute_score(weights) + timely_count as f64 * weights.good > 0.0
        {
            run.good_count += timely_count;
            run.add_bad_call(sample);
            let threshold = (BASE_THRESHOLD + THRESHOLD_PER_LOG_RATE * run.compute_log_rate())
                .min(MAX_THRESHOLD);
            return (run.compute_score(weights) > threshold).then_some(*run);
        }
        self.learn_run();
        self.update_baseline(0, timely_count);
        self.run = Some(Run::from_sample(sample));
        if self.compute_baseline().min(max_baseline) > MAX_BASELINE {
            self.learn_run();
        }
        None
    }

    pub(super) fn record_false_alarm(&mut self) {
        self.late_weight = self
            .late_weight
            .max(self.total_weight * FALSE_ALARM_BASELINE);
    }

    /// Whether enough calls are timely that an outage would differ from the baseline.
    pub(super) fn has_timely_calls(&self) -> bool {
        self.has_shown_service || self.compute_baseline() < MAX_BASELINE_FOR_DROPS
    }
}
