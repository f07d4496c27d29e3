//! Records how a call ends.

use std::time::Duration;

use super::{Phase, StateMachine};
use crate::latency::{ResponseProgress, Sample};
use crate::outcome::{CallerLocation, Completion, Failure, FailureKind, Outcome};
use crate::settings::DroppedCalls;
use crate::telemetry::{Reason, TotalKind};

#[derive(Clone, Copy, Debug)]
pub(crate) enum CallId {
    Timed { sequence: u64 },
    Untimed { generation: u32 },
}

impl StateMachine {
    /// Catches up with the clock, and records the end of an admitted call.
    pub(crate) fn complete_call(&mut self, call: CallId, completion: Completion) {
        let sequence = match call {
            CallId::Timed { sequence } => Some(sequence),
            CallId::Untimed { .. } => None,
        };
        let responding_call = sequence.filter(|_| matches!(completion, Completion::Success));
        self.apply_time_before_response(responding_call);
        let sample = sequence.and_then(|sequence| self.log.complete_call(sequence));
        self.in_flight_count -= u64::from(sample.is_some());
        let completion = match (completion, &sample) {
            (Completion::StreamDropped(idle_time), Some(sample))
                if self.record_stream_drop(sample, idle_time) =>
            {
                completion
            }
            (Completion::StreamDropped(_), _) => Completion::Success,
            _ => completion,
        };
        *self.totals.get_mut(TotalKind::from(&completion)) += 1;

        let is_current = match call {
            CallId::Timed { sequence } => sequence >= self.generation_start,
            CallId::Untimed { generation } => generation == self.generation,
        };
        let sample = sample.as_ref();
        let (outcome, failure) = match completion {
            Completion::Success => (Outcome::Success, None),
            _ => match self.record_unsuccessful_call(completion, sample, is_current) {
                None => (Outcome::Ignored, None),
                failure => (Outcome::Failure, failure),
            },
        };
        if let Some(sample) = sample {
            self.record_timed_outcome(sample, outcome);
        }
        if outcome != Outcome::Ignored {
            self.log.advance_retention();
        }

        let retry_after = failure.map_or(Duration::ZERO, |failure| {
            failure.retry_after.min(self.settings.max_retry_after)
        });
        let is_forced = matches!(self.phase, Phase::ForcedOpen | Phase::ForcedClosed);
        if is_current && !is_forced && outcome != Outcome::Ignored {
            if !retry_after.is_zero() && failure.is_some_and(|failure| failure.opens_circuit) {
                return self.open_for_duration(Reason::RetryAfter, retry_after);
            }
            if sample.is_some_and(|sample| self.compare_with_peers(sample, outcome)) {
                return;
            }
        }
        match (&self.phase, sample) {
            (Phase::Closed | Phase::Ramping(_), _) if is_current => {
                self.evaluate_call(sample, outcome)
            }
            (Phase::Open { .. } | Phase::HalfOpen, Some(sample)) => {
                self.evaluate_probe(sample, outcome, completion)
            }
            _ => {}
        }
        if !retry_after.is_zero() {
            self.hold_open(retry_after);
        }
    }

    /// Returns the failure that `completion` counts as, if any.
    fn record_unsuccessful_call(
        &mut self,
        completion: Completion,
        sample: Option<&Sample>,
        is_current: bool,
    ) -> Option<Failure> {
        if matches!(completion, Completion::Dropped(_)) && sample.is_none() {
            // Only a timed drop can be classified.
            self.sampler.record_failure();
        }
        let failure = match completion {
            Completion::Failure(failure) => failure,
            Completion::Dropped(caller) if is_current => self.classify_drop(sample, caller)?,
            Completion::ReentrantRefusal if is_current => {
                self.add_reentrant_slot();
                return None;
            }
            _ => return None,
        };
        if is_current {
            self.last_failure = Some(failure.kind);
            if !self.settings.has_failure_rule() {
                self.sampler.record_failure();
            }
            let stream = sample.filter(|sample| !sample.is_awaiting_response());
            self.stream_failure_latency =
                stream.map_or(Duration::ZERO, |stream| self.now - stream.started_at);
        }
        Some(failure)
    }

    /// Catches up with the clock, and records that a response has begun, with its outcome to follow.
    pub(crate) fn record_progress(&mut self, sequence: u64, progress: ResponseProgress) {
        let is_streaming = progress == ResponseProgress::Streaming;
        self.apply_time_before_response(is_streaming.then_some(sequence));
        let Some(sample) = self
            .log
            .get_sample_mut(sequence)
            .filter(|sample| sample.progress < progress)
        else {
            return;
        };
        let before = *sample;
        sample.progress = progress;
        self.stalls.record_progress(self.now);
        if is_streaming {
            self.record_response(&before, Outcome::Success);
        }
        if sequence >= self.generation_start && !before.is_slow {
            self.schedule_stream_probe(&before, progress);
        }
    }

    fn record_timed_outcome(&mut self, sample: &Sample, outcome: Outcome) {
        // The failures of an outage must not raise the baseline that follows it.
        let is_in_rule = sample.sequence >= self.generation_start
            && !matches!(self.phase, Phase::HalfOpen)
            && !self.settings.has_failure_rule();
        let logged_outcome = if is_in_rule || outcome == Outcome::Success {
            outcome
        } else {
            Outcome::Ignored
        };
        if let Some(entry) = self.log.get_sample_mut(sample.sequence) {
            entry.outcome.get_or_insert(logged_outcome);
        }
        if outcome == Outcome::Success {
            self.sampler.record_success();
            self.stalls.record_success(self.now);
        }
        if sample.is_awaiting_response() {
            self.record_response(sample, outcome);
        }
    }

    /// Updates the parts that learn from latency, when a timed call stops waiting.
    fn record_response(&mut self, sample: &Sample, outcome: Outcome) {
        let latency = self.now - sample.started_at;
        let is_current = sample.sequence >= self.generation_start;
        if let (Phase::Ramping(ramp), true) = (&mut self.phase, is_current) {
            ramp.record_response(outcome, latency, self.now);
        }
        if outcome == Outcome::Success {
            self.latency.record_latency(outcome, latency);
            self.drops.record_success();

            if sample.is_stalled {
                self.refute_stall(sample);
            }
        } else if is_current && !matches!(self.phase, Phase::Closed) {
            self.latency.record_latency(outcome, latency);
        }
    }

    fn classify_drop(
        &mut self,
        sample: Option<&Sample>,
        caller: CallerLocation,
    ) -> Option<Failure> {
        let is_failure = match (self.settings.dropped_calls, sample) {
            (DroppedCalls::Ignore, _) => false,
            (DroppedCalls::Fail, _) => true,
            (DroppedCalls::Judge, None) => {
                self.settings.has_failure_rule() && self.drops.is_untimed_drop_failure()
            }
            (DroppedCalls::Judge, Some(sample)) => {
                let elapsed = self.now - sample.started_at;
                // A remote client may leave at any time, and a long poll is meant to be left late.
                let is_late_drop_normal = || {
                    let is_covered = |min_duration| self.stalls.covers_drop(min_duration, elapsed);
                    caller == CallerLocation::Remote
                        || self.settings.get_stall_duration().is_some_and(is_covered)
                };
                let is_overdue = self.drops.check_comparable(sample.started_at, self.now)
                    && self.latency.is_overdue(elapsed)
                    && (self.settings.has_failure_rule() || !is_late_drop_normal());
                let could_succeed = elapsed >= self.latency.get_typical();
                self.drops
                    .classify_drop(is_overdue, could_succeed, self.now)
            }
        };
        is_failure.then_some(FailureKind::Dropped.into())
    }
}
