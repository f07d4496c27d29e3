//! Detects that nearly all calls stall, with no timeout and no task.
//!
//! A call is late at a level once it has waited for that level's duration. Each level learns how
//! often that is normal, so long polls and slow APIs need no setting.

use std::time::Duration;
use std::{array, mem};

use super::run::{LaterCalls, OUTAGE_RATIO, Run};
use super::sequential_test::{MAX_BASELINE, SequentialTest};
use super::stall_level::{LEVEL_MULTIPLIERS, Level};
use crate::latency::{CallLog, LatencyEstimate, Sample};
use crate::time::Timestamp;

/// For this long after a false alarm, a stall must also show in later calls.
const FALSE_ALARM_LIFETIME: Duration = Duration::from_mins(10);

/// What it means that a stream was dropped while it waited for a frame.
pub(crate) enum IdleStream {
    Normal,
    /// With the run that shows a stall of the backend, if there is one.
    Stalled(Option<Run>),
}

struct Tests {
    levels: [Level; LEVEL_MULTIPLIERS.len()],
    /// Of streams that their reader dropped while it waited for a frame.
    stream_test: SequentialTest,
    /// The value of `success_count` at the last such stream.
    stream_success_count: u64,
    /// The fast path's count of successes when it was last read.
    untimed_success_count: u64,
    untimed_success_at: Option<Timestamp>,
    false_alarm_at: Option<Timestamp>,
}

impl Default for Tests {
    fn default() -> Self {
        Self {
            levels: array::from_fn(Level::new),
            stream_test: SequentialTest::default(),
            stream_success_count: 0,
            untimed_success_count: 0,
            untimed_success_at: None,
            false_alarm_at: None,
        }
    }
}

#[derive(Default)]
pub(crate) struct StallDetector {
    /// Allocated at the first late call, which most circuits never have.
    tests: Option<Box<Tests>>,
    /// No call can become late before then.
    next_check_at: Option<Timestamp>,
    success_count: u64,
    /// When a timed call last succeeded or made progress.
    last_response_at: Option<Timestamp>,
}

impl StallDetector {
    /// A detector that knows nothing of the calls so far.
    pub(crate) fn from_log_end(log: &CallLog) -> Self {
        let mut detector = Self::default();
        for level in &mut detector.tests.get_or_insert_default().levels {
            level.skip_to(log.get_next_sequence());
        }
        detector
    }

    pub(crate) fn record_admission(&mut self, min_duration: Duration, now: Timestamp) {
        lower_deadline(&mut self.next_check_at, now + min_duration);
    }

    pub(crate) fn record_progress(&mut self, now: Timestamp) {
        self.last_response_at = Some(now);
    }

    pub(crate) fn record_success(&mut self, now: Timestamp) {
        self.record_progress(now);
        self.success_count += 1;
    }

    pub(crate) fn record_false_alarm(&mut self, now: Timestamp) {
        let tests = self.tests.get_or_insert_default();
        tests.false_alarm_at = Some(now);
        for level in &mut tests.levels {
            level.test.record_false_alarm();
        }
    }

    /// Whether a call that was dropped after `elapsed` is left to this detector. It is not if nearly
    /// all calls have always been late, which this detector would take for normal.
    pub(crate) fn covers_drop(&self, min_duration: Duration, elapsed: Duration) -> bool {
        let is_covered = |tests: &Tests| tests.levels[0].test.has_timely_calls();
        elapsed >= min_duration && self.tests.as_deref().is_some_and(is_covered)
    }

    pub(crate) fn get_next_check(&self) -> Option<Timestamp> {
        self.next_check_at
    }

    /// Evaluates the calls that have become late, and returns the run that shows a stall, if any.
    #[cold]
    pub(crate) fn detect_stall(
        &mut self,
        min_duration: Duration,
        log: &mut CallLog,
        latency: &LatencyEstimate,
        now: Timestamp,
    ) -> Option<Run> {
        if self.tests.is_none() {
            let oldest = log.find_awaiting_call(&mut 0);
            self.next_check_at = oldest.map(|sample| sample.started_at + min_duration);
            self.next_check_at.filter(|&late_at| late_at <= now)?;
        }
        self.next_check_at = None;
        let mut stall = None;
        let tests = self.tests.get_or_insert_default();
        for level in &mut tests.levels {
            let duration = level.compute_duration(min_duration, now);
            // No response at all for the longest duration is a hang, not a baseline.
            let is_silent = level.is_highest()
                && self
                    .last_response_at
                    .is_none_or(|responded_at| now - responded_at >= duration);
            let max_baseline = if is_silent {
                MAX_BASELINE
            } else {
                OUTAGE_RATIO
            };
            let mut alarm = None;
            while let Some(&mut sample) = log.find_awaiting_call(&mut level.cursor) {
                let late_at = sample.started_at + duration;
                if late_at > now {
                    lower_deadline(&mut self.next_check_at, late_at);
                    break;
                }
                let timely_count = level.count_timely_calls(sample.sequence, log);
                level.skip_to(sample.sequence + 1);
                alarm = level
                    .test
                    .record_late_call(timely_count, &sample, max_baseline)
                    .zip(Some(sample));
            }
            let Some((run, sample)) =
                alarm.filter(|(run, sample)| run.is_batch_majority(sample, log))
            else {
                continue;
            };
            let later_calls = LaterCalls::new(&sample, log, latency, now);
            tests
                .false_alarm_at
                .take_if(|time| now >= *time + FALSE_ALARM_LIFETIME);
            if level.is_suspended(now) {
                level.renew_suspension(now);
            } else if tests.false_alarm_at.is_some() && later_calls.awaiting_count == 0 {
                tests.false_alarm_at = Some(now);
            } else if !later_calls.is_serving() {
                stall = stall.or(Some(level.test.exclude_normal_prefix(run)));
                continue;
            }
            level.test.learn_run();
        }
        stall
    }

    /// Records a stream that its reader dropped after a long wait for a frame.
    pub(crate) fn record_idle_stream(
        &mut self,
        sample: &Sample,
        log: &CallLog,
        latency: &LatencyEstimate,
        now: Timestamp,
    ) -> IdleStream {
        let tests = self.tests.get_or_insert_default();
        let timely_count = self.success_count - tests.stream_success_count;
        tests.stream_success_count = self.success_count;
        let test = &mut tests.stream_test;
        let run = test
            .record_late_call(timely_count, sample, OUTAGE_RATIO)
            .filter(|run| run.is_batch_majority(sample, log));
        if test.run.is_none() {
            return IdleStream::Normal;
        }
        if run.is_some() {
            // No later result can refute it, so each alarm raises the baseline.
            test.learn_run();
        }
        IdleStream::Stalled(
            run.filter(|_| !LaterCalls::new(sample, log, latency, now).is_serving()),
        )
    }

    /// Records that a stalled call succeeded after `latency`.
    pub(crate) fn record_refutation(
        &mut self,
        min_duration: Duration,
        latency: Duration,
        now: Timestamp,
    ) {
        for level in &mut self.tests.get_or_insert_default().levels {
            level.record_refutation(min_duration, latency, now);
        }
    }

    /// The shortest wait that is unusual for this backend.
    pub(crate) fn compute_stall_duration(
        &self,
        min_duration: Duration,
        now: Timestamp,
    ) -> Duration {
        let is_unusual = |level: &&Level| {
            level.is_highest() || (!level.is_suspended(now) && level.test.compute_baseline() < 0.5)
        };
        let level = self
            .tests
            .iter()
            .flat_map(|tests| &tests.levels)
            .find(is_unusual);
        level.map_or(min_duration, |level| {
            level.compute_duration(min_duration, now)
        })
    }

    /// Takes the fast path's count of successes, and records the time if that has changed.
    pub(crate) fn record_untimed_successes(&mut self, success_count: u64, now: Timestamp) {
        let tests = self.tests.get_or_insert_default();
        if mem::replace(&mut tests.untimed_success_count, success_count) != success_count {
            tests.untimed_success_at = Some(now);
        }
    }

    pub(crate) fn has_untimed_success_within(&self, duration: Duration, now: Timestamp) -> bool {
        let success_at = self
            .tests
            .as_ref()
            .and_then(|tests| tests.untimed_success_at);
        success_at.is_some_and(|success_at| now - success_at < duration)
    }

    /// Excludes the calls so far from every run, and keeps the baselines.
    pub(crate) fn discard_runs(&mut self, log: &CallLog) {
        let next_sequence = log.get_next_sequence();
        self.next_check_at = None;
        for level in &mut self.tests.get_or_insert_default().levels {
            let timely_count = level.count_timely_calls(next_sequence, log);
            if level.test.run.take().is_none() {
                level.test.update_baseline(0, timely_count);
            }
            level.skip_to(next_sequence);
        }
    }
}

fn lower_deadline(deadline: &mut Option<Timestamp>, time: Timestamp) {
    *deadline = Some(deadline.map_or(time, |deadline| deadline.min(time)));
}
