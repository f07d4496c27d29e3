//! Detects that nearly all calls fail.

use std::iter;
use std::time::Duration;

use super::false_alarm::FalseAlarmGuard;
use super::run::{FALSE_ALARM_BASELINE, LaterCalls, MAX_SCAN_LENGTH, MIN_BASELINE, Run, Weights};
use crate::latency::{CallLog, LatencyEstimate, Sample};
use crate::outcome::Outcome;
use crate::time::Timestamp;

const BASE_THRESHOLD: f64 = 6.5;
const THRESHOLD_PER_LOG_RATE: f64 = 0.7;
/// At high rates a few more failures cost little, and a false alarm refuses many calls.
const MIN_THRESHOLD_PER_LOG_RATE: f64 = 2.0;
const MAX_THRESHOLD: f64 = 16.0;
/// The baseline is the failure ratio of this many calls.
const BASELINE_CALL_COUNT: u64 = 200;
/// A partial failure that has just begun shows only in this many calls before a run.
const RECENT_CALL_COUNT: u64 = 20;
/// The maximum keeps 90% failing distinct from any baseline.
pub(crate) const MAX_BASELINE: f64 = 0.65;
/// The search for a longer run ends this far below the best score.
const MAX_SCORE_DECLINE: f64 = 20.0;
/// Failures this far apart are unrelated.
const FAILURE_EXPIRY: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(crate) struct FailureDetector {
    /// Earlier calls count towards the baseline, but join no run.
    first_sequence: u64,
    guard: Option<Box<FalseAlarmGuard>>,
}

impl FailureDetector {
    pub(crate) fn discard_runs(&mut self, log: &CallLog) {
        self.first_sequence = log.get_next_sequence();
    }

    pub(crate) fn record_false_alarm(&mut self, now: Timestamp) {
        let previous = self.guard.take().filter(|guard| !guard.has_expired(now));
        self.guard = Some(Box::new(FalseAlarmGuard::new(previous.as_deref(), now)));
    }

    pub(crate) fn record_success(&mut self, now: Timestamp) {
        if let Some(guard) = &mut self.guard {
            guard.record_call(false, now);
        }
    }

    /// Returns the run around the failure `sequence`, if that run shows an outage.
    pub(crate) fn record_failure(
        &mut self,
        sequence: u64,
        log: &CallLog,
        latency: &LatencyEstimate,
        now: Timestamp,
    ) -> Option<Run> {
        self.guard.take_if(|guard| guard.has_expired(now));
        let mut min_baseline = MIN_BASELINE;
        if let Some(guard) = &mut self.guard {
            guard.record_call(true, now);
            min_baseline = FALSE_ALARM_BASELINE;
        }
        let sample = log
            .iter_from(sequence)
            .next()
            .filter(|_| sequence >= self.first_sequence)?;
        let baseline = compute_failure_ratio(iter_earlier(sample, log), BASELINE_CALL_COUNT)
            .clamp(min_baseline, MAX_BASELINE);
        let weights = Weights::from_baseline(baseline);

        let is_current = |(_, other): &(u32, &Sample)| other.sequence >= self.first_sequence;
        let earlier = iter_earlier(sample, log).take_while(is_current);
        let later = log
            .iter_from(sequence + 1)
            .map(|other| (other.preceding_success_count, other));
        let run = extend_run(Run::from_sample(sample), earlier, weights);
        let run = extend_run(run, later, weights);

        let first_sample = log.iter_from(run.first_sequence).next()?;
        let recent_ratio = compute_failure_ratio(
            iter_earlier(first_sample, log).take_while(is_current),
            RECENT_CALL_COUNT,
        );
        let weights = Weights::from_baseline(recent_ratio.clamp(baseline, MAX_BASELINE));
        let log_rate = run.compute_log_rate();
        let threshold = (BASE_THRESHOLD + THRESHOLD_PER_LOG_RATE * log_rate)
            .max(MIN_THRESHOLD_PER_LOG_RATE * log_rate)
            .min(MAX_THRESHOLD);
        let is_outage = run.compute_score(weights) > threshold
            && run.is_batch_majority(sample, log)
            && !LaterCalls::new(sample, log, latency, now).is_serving()
            && self
                .guard
                .as_mut()
                .is_none_or(|guard| guard.confirm_outage(now));
        is_outage.then_some(run)
    }
}

/// The entries before `sample`, newest first, each with the count of successes that follow it.
fn iter_earlier<'a>(
    sample: &'a Sample,
    log: &'a CallLog,
) -> impl Iterator<Item = (u32, &'a Sample)> {
    let earlier = log.iter_before(sample.sequence);
    let successors = iter::once(sample).chain(earlier.clone());
    successors
        .map(|successor| successor.preceding_success_count)
        .zip(earlier)
}

/// The failure ratio of the first `window_size` calls of `earlier`, padded with successes.
fn compute_failure_ratio<'a>(
    earlier: impl Iterator<Item = (u32, &'a Sample)>,
    window_size: u64,
) -> f64 {
    let (mut call_count, mut failure_count) = (0, 0_u32);
    for (success_count, other) in earlier.take(MAX_SCAN_LENGTH) {
        call_count += u64::from(success_count) + u64::from(other.outcome != Some(Outcome::Ignored));
        if call_count > window_size {
            break;
        }
        failure_count += u32::from(other.outcome == Some(Outcome::Failure));
    }
    f64::from(failure_count) / window_size as f64
}

/// Extends `run` over the prefix of `neighbours` that gives the highest score.
fn extend_run<'a>(
    mut run: Run,
    neighbours: impl Iterator<Item = (u32, &'a Sample)>,
    weights: Weights,
) -> Run {
    let mut best = run;
    for (success_count, sample) in neighbours.take(MAX_SCAN_LENGTH) {
        let has_expired = sample.started_at + FAILURE_EXPIRY <= run.started_at;
        run.good_count += u64::from(success_count);
        match sample.outcome {
            _ if has_expired => break,
            Some(Outcome::Failure) => run.add_bad_call(sample),
            Some(Outcome::Ignored) => {}
            // A call in flight is presumed good, since failures often return first.
            Some(Outcome::Success) | None => run.good_count += 1,
        }
        let gain = run.compute_score(weights) - best.compute_score(weights);
        if gain > 0.0 {
            best = run;
        } else if gain < -MAX_SCORE_DECLINE {
            break;
        }
    }
    best
}
