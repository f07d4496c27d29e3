//! Runs the rules of a closed circuit.

use std::time::Duration;

use super::{DeferredAction, PeerComparison, Phase, StateMachine};
use crate::latency::Sample;
use crate::outcome::{FailureKind, Outcome};
use crate::rule::default::{IdleStream, Run, StallDetector};
use crate::rule::{Call, RuleSubject};
use crate::settings::OpenDuration;
use crate::telemetry::{Evidence, Reason};
use crate::time::Timestamp;

/// With no step for this long after a call became late, its callers are not adding calls.
const BLOCKED_CALLER_DELAY: Duration = Duration::from_millis(250);

/// A rule's decision to open.
struct Trip {
    reason: Reason,
    evidence: Evidence,
    /// Shows when the outage began, if the rule knows.
    run: Option<Run>,
}

impl Trip {
    fn from_run(reason: Reason, run: Run) -> Self {
        Self {
            reason,
            evidence: run.to_evidence(),
            run: Some(run),
        }
    }
}

impl StateMachine {
    pub(crate) fn set_peer_comparison(&mut self, peers: Box<dyn PeerComparison>) {
        self.peers = Some(peers);
    }

    pub(crate) fn take_peer_comparison(&mut self) -> Option<Box<dyn PeerComparison>> {
        self.peers.take()
    }

    #[inline]
    pub(crate) fn take_deferred_action(&mut self) -> Option<DeferredAction> {
        self.peers.as_mut()?.take_deferred()
    }

    /// Returns whether the call made this endpoint an outlier, and so opened it.
    pub(super) fn compare_with_peers(&mut self, sample: &Sample, outcome: Outcome) -> bool {
        let Some(peers) = &mut self.peers else {
            return false;
        };
        let latency = self.now - sample.started_at;
        let ejection = peers.record_sample(
            outcome == Outcome::Failure,
            latency,
            &self.settings,
            self.now,
        );
        match ejection {
            Some(duration) if self.settings.wait == OpenDuration::Adaptive => {
                self.open_for_duration(Reason::Outlier, duration)
            }
            Some(_) => self.open_circuit(Reason::Outlier, None, None),
            None => {}
        }
        ejection.is_some()
    }

    pub(super) fn evaluate_call(&mut self, sample: Option<&Sample>, outcome: Outcome) {
        let is_slow = sample.is_some_and(|sample| sample.is_slow);
        // Without a rule of their own, slow calls counted as failures when they became slow.
        if outcome == Outcome::Ignored || (is_slow && !self.settings.has_slow_call_rule()) {
            return;
        }
        let sequence = sample.map(|sample| sample.sequence);
        let mut trip = self.evaluate_failure_rules(sequence, outcome == Outcome::Failure);
        if trip.is_none() && !is_slow && self.settings.slow_call_limit.is_some() {
            trip = self.evaluate_explicit_rules(RuleSubject::SlowCalls, false);
        }
        self.apply_trip(trip);
    }

    pub(super) fn record_slow_calls(&mut self, limit: Duration) {
        while let Some(sample) = self.log.find_awaiting_call(&mut self.slow_call_cursor)
            && self.now - sample.started_at > limit
        {
            let sequence = sample.sequence;
            self.slow_call_cursor = sequence + 1;
            self.totals.slow += 1;
            // An endpoint's peers decide whether a slow probe keeps it open.
            if let (Phase::HalfOpen, Some(peers)) = (&self.phase, &mut self.peers)
                && !peers.allows_trip(Reason::ProbeFailed, &self.settings, self.now)
            {
                continue;
            }
            sample.is_slow = true;
            if sequence < self.generation_start {
                continue;
            }
            self.last_failure = Some(FailureKind::Slow);
            let trip = match self.phase {
                Phase::HalfOpen => {
                    let sample = *sample;
                    self.record_failed_probe(&sample, self.now);
                    continue;
                }
                Phase::ForcedClosed => continue,
                _ if self.settings.has_slow_call_rule() => {
                    self.evaluate_explicit_rules(RuleSubject::SlowCalls, true)
                }
                _ => {
                    sample.outcome = Some(Outcome::Failure);
                    self.evaluate_failure_rules(Some(sequence), true)
                }
            };
            self.apply_trip(trip);
        }
    }

    /// When a call in flight next becomes late, if the circuit is closed.
    pub(crate) fn get_next_stall_check(&self) -> Option<Timestamp> {
        self.stalls
            .get_next_check()
            .filter(|_| matches!(self.phase, Phase::Closed | Phase::Ramping(_)))
    }

    #[inline]
    pub(super) fn check_stalls(&mut self, responding_call: Option<u64>) {
        if let Some(check_at) = self.stalls.get_next_check()
            && check_at <= self.now
            && let Some(min_duration) = self.settings.get_stall_duration()
        {
            let has_untimed_response = self.detect_untimed_response(check_at, min_duration);
            let Some(run) =
                self.stalls
                    .detect_stall(min_duration, &mut self.log, &self.latency, self.now)
            else {
                return;
            };
            let mut is_refuted = has_untimed_response;
            for sample in self.log.iter_mut_from(run.first_sequence) {
                sample.is_stalled |= self.now - sample.started_at >= min_duration;
                is_refuted |= sample.is_stalled && Some(sample.sequence) == responding_call;
            }
            if is_refuted {
                self.stalls.discard_runs(&self.log);
            } else {
                self.last_failure = Some(FailureKind::Stalled);
                self.apply_trip(Some(Trip::from_run(Reason::Stalled, run)));
            }
        }
    }

    /// A fixed set of callers that is blocked adds no calls until one has a response. Those calls
    /// may be untimed, so only the fast path's count shows that they succeed.
    fn detect_untimed_response(&mut self, check_at: Timestamp, min_duration: Duration) -> bool {
        let Some(fast_path) = &self.fast_path else {
            return false;
        };
        let was_blocked = self.now - check_at >= BLOCKED_CALLER_DELAY;
        let is_sampling = self.is_sampling();
        let is_recent = |stalls: &StallDetector| {
            stalls.has_untimed_success_within(min_duration.saturating_mul(2), self.now)
        };
        if was_blocked || (is_recent(&self.stalls) && !is_sampling) {
            self.stalls
                .record_untimed_successes(fast_path.count_successes(), self.now);
        }
        is_recent(&self.stalls)
    }

    /// Returns whether a stream that was dropped after `idle_time` without a frame has stalled.
    pub(super) fn record_stream_drop(&mut self, sample: &Sample, idle_time: Duration) -> bool {
        let is_candidate = matches!(self.phase, Phase::Closed)
            && sample.sequence >= self.generation_start
            && self
                .settings
                .get_stall_duration()
                .is_some_and(|min_duration| idle_time >= min_duration);
        if !is_candidate {
            return false;
        }
        let IdleStream::Stalled(run) =
            (self.stalls).record_idle_stream(sample, &self.log, &self.latency, self.now)
        else {
            return false;
        };
        self.last_failure = Some(FailureKind::Stalled);
        self.apply_trip(run.map(|run| Trip::from_run(Reason::Stalled, run)));
        true
    }

    fn evaluate_failure_rules(&mut self, sequence: Option<u64>, is_failure: bool) -> Option<Trip> {
        if self.settings.has_failure_rule() {
            return self.evaluate_explicit_rules(RuleSubject::Failures, is_failure);
        }
        if !is_failure {
            self.failures.record_success(self.now);
            return None;
        }
        let now = self.now;
        let sequence = sequence.unwrap_or_else(|| self.log.insert_failure(now));
        let run = self
            .failures
            .record_failure(sequence, &self.log, &self.latency, now)?;
        Some(Trip::from_run(Reason::FailureDebt, run))
    }

    fn evaluate_explicit_rules(&mut self, subject: RuleSubject, is_failure: bool) -> Option<Trip> {
        let (reason, evidence) = self.explicit_rules.record_call(
            subject,
            &Call {
                is_failure,
                now: self.now,
                fast_path: self.fast_path.as_deref(),
            },
        )?;
        Some(Trip {
            reason,
            evidence,
            run: None,
        })
    }

    #[inline]
    fn apply_trip(&mut self, trip: Option<Trip>) {
        if let Some(Trip {
            reason,
            evidence,
            run,
        }) = trip
            && self
                .peers
                .as_mut()
                .is_none_or(|peers| peers.allows_trip(reason, &self.settings, self.now))
        {
            self.open_circuit(reason, Some(evidence), run);
        }
    }
}
