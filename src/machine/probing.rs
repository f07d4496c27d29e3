//! Evaluates the probes of a half-open circuit.

use std::time::Duration;

use super::half_open::{HalfOpenState, SlotHolder};
use super::mode::WaiterId;
use super::probe_policy::ProbePolicy;
use super::{Phase, StateMachine, WakeScope};
use crate::latency::{ResponseProgress, Sample};
use crate::outcome::{Completion, FailureKind, Outcome};
use crate::telemetry::Reason;
use crate::time::Timestamp;

/// A stream counts as a successful probe after this long without a failure.
const STREAM_SUCCESS_DELAY: Duration = Duration::from_secs(1);

impl StateMachine {
    /// Every change to the probe slots goes through here, and so wakes the next waiter.
    pub(super) fn update_probes<R>(
        &mut self,
        update: impl FnOnce(&mut HalfOpenState) -> R,
    ) -> Option<R> {
        let (Phase::HalfOpen, Some(outage)) = (&self.phase, &mut self.outage) else {
            return None;
        };
        self.wake_scope = self.wake_scope.max(WakeScope::FirstWaiter);
        Some(update(&mut outage.probes))
    }

    pub(super) fn start_probe(&mut self, sequence: u64, lease: Option<WaiterId>) {
        let (now, mut slot_duration) = (self.now, self.settings.probe_timeout);
        if let Some(outage) = &self.outage
            && outage.probes.policy == ProbePolicy::RateLimited
        {
            let interval = outage.compute_probe_delay(
                &self.settings,
                self.count_demand(),
                Duration::ZERO,
                now,
            );
            slot_duration = slot_duration.min(interval);
        }
        let expires_at = now + slot_duration;
        self.update_probes(|probes| probes.acquire_slot(sequence, lease, expires_at, now));
    }

    /// Lets a probe whose response has begun count as a success if it lasts.
    pub(super) fn schedule_stream_probe(&mut self, sample: &Sample, progress: ResponseProgress) {
        let (now, probe_timeout) = (self.now, self.settings.probe_timeout);
        let stream_failure_latency = self.stream_failure_latency;
        self.update_probes(|probes| {
            if !take_uncounted(probes, sample) {
                return;
            }
            let delay = if progress == ResponseProgress::HeadersReceived {
                probe_timeout
            } else if probes.policy == ProbePolicy::RateLimited && !stream_failure_latency.is_zero()
            {
                // It must outlast the streams that broke, and keeps its slot so that they stay few.
                (stream_failure_latency * 2)
                    .min(probe_timeout)
                    .max(STREAM_SUCCESS_DELAY)
            } else {
                probes.release_slot(SlotHolder::Probe(sample.sequence));
                STREAM_SUCCESS_DELAY
            };
            probes.schedule_stream_success(sample.sequence, now + delay);
        });
    }

    /// Records the end of a timed call while the circuit is open or half-open.
    pub(super) fn evaluate_probe(
        &mut self,
        sample: &Sample,
        outcome: Outcome,
        completion: Completion,
    ) {
        let Some(outage) = &mut self.outage else {
            return;
        };
        let is_current = sample.sequence >= self.generation_start;
        // Failures often return first, so the successes of a round that they ended still count.
        let counts_success = is_current
            || (outage.probes.policy == ProbePolicy::RateLimited
                && outage.accepts_evidence(sample.sequence));
        let is_uncounted = take_uncounted(&mut outage.probes, sample) && !sample.is_slow;
        match outcome {
            Outcome::Success if is_uncounted && counts_success => {
                outage.probes.results.record_success()
            }
            _ if !is_current => return,
            Outcome::Failure if !sample.is_slow && !sample.is_stalled => {
                self.record_failed_probe(sample, self.now)
            }
            // It may have been cancelled because another call of its job was refused.
            Outcome::Ignored if matches!(completion, Completion::Dropped(_)) => {
                outage.probes.bursts.schedule_after_denial()
            }
            _ => {}
        }
        self.update_probes(|probes| probes.release_slot(SlotHolder::Probe(sample.sequence)));
        self.close_if_recovered();
    }

    pub(super) fn record_failed_probe(&mut self, sample: &Sample, failed_at: Timestamp) {
        let latency = failed_at - sample.started_at;
        // A refusal further down the stack comes sooner than a success would.
        let is_timeout = !self.latency.get_typical().is_zero() && self.latency.is_overdue(latency);
        let nesting_delay = latency * 2 * u32::from(!is_timeout && !sample.is_stalled);
        // An inner breaker that waits makes the probe stall.
        let is_hang = sample.is_stalled
            && self
                .outage
                .as_ref()
                .is_some_and(|outage| !outage.has_waiters);
        let evidence = self.update_probes(|probes| {
            probes.release_slot(SlotHolder::Probe(sample.sequence));
            probes.last_failure_latency = latency;
            probes.bursts.record_failure(nesting_delay, is_hang);
            probes.results.record_failure(probes.policy)
        });
        match evidence.flatten() {
            None => self.close_if_recovered(),
            evidence => self.start_wait(Reason::ProbeFailed, evidence, failed_at),
        }
    }

    /// A probe with no response counts as a failure, as of the time at which it stalled.
    pub(super) fn record_stalled_probes(
        &mut self,
        stall_duration: Duration,
        responding_call: Option<u64>,
    ) {
        while let (Phase::HalfOpen, Some(outage)) = (&self.phase, &mut self.outage)
            && outage.probes.policy.is_adaptive()
            && let Some(entry) = self.log.find_awaiting_call(&mut outage.probes.stall_cursor)
            && self.now - entry.started_at >= stall_duration
        {
            outage.probes.stall_cursor = entry.sequence + 1;
            // A head is a response, and `probe_timeout` decides what it means.
            entry.is_stalled =
                !entry.is_slow && entry.progress == ResponseProgress::AwaitingHeaders;
            let sample = *entry;
            if Some(sample.sequence) == responding_call {
                return;
            }
            if sample.is_stalled {
                self.last_failure = Some(FailureKind::Stalled);
                self.latency
                    .record_latency(Outcome::Failure, stall_duration);
                if !self.compare_with_peers(&sample, Outcome::Failure) {
                    self.record_failed_probe(&sample, sample.started_at + stall_duration);
                }
            }
        }
    }
}

/// Returns whether the probe has yet to count as a success, and cancels any scheduled one.
fn take_uncounted(probes: &mut HalfOpenState, sample: &Sample) -> bool {
    probes.remove_pending_stream(sample.sequence)
        || sample.progress == ResponseProgress::AwaitingHeaders
}
