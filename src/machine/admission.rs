//! Decides who may call.

use std::time::Duration;

use super::fast_path::FastPathState;
use super::half_open::{HalfOpenState, SlotHolder};
use super::mode::{AdmissionDenied, AdmissionMode, WaiterId};
use super::{Phase, StateMachine, WakeScope};
use crate::telemetry::Reason;
use crate::time::Timestamp;

/// How long a probe slot is kept for a caller that was told "ready".
const LEASE_DURATION: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub(crate) enum Admission {
    /// With the call's sequence number.
    Call(u64),
    Probe(u64),
    /// Only a dry run lets the call pass.
    Untracked,
    Refused {
        reason: Reason,
        retry_after: Option<Duration>,
    },
}

impl StateMachine {
    /// Whether a call would pass now. In a dry run every call does.
    pub(crate) fn check_admission(&self, mode: AdmissionMode) -> Result<(), AdmissionDenied> {
        if self.settings.dry_run {
            return Ok(());
        }
        self.evaluate_admission(mode)
    }

    /// Catches up with the clock, and admits a timed call or counts its refusal.
    pub(crate) fn admit_call(&mut self, mode: AdmissionMode) -> Admission {
        // A stall that this very step detects must not fail a caller that was told "ready".
        let is_guaranteed = matches!(
            (mode, &self.phase),
            (AdmissionMode::Reserved(_), Phase::Closed)
        );
        if !is_guaranteed {
            self.apply_elapsed_time();
        }
        let now = self.now;
        self.sampler.record_call(now);
        if self.evaluate_admission(mode).is_err() {
            self.totals.refused += 1;
            self.record_demand(mode);
            return match self.settings.dry_run {
                true => Admission::Untracked,
                false => Admission::Refused {
                    reason: self.get_refusal_reason(),
                    retry_after: self.compute_probe_delay(),
                },
            };
        }

        self.in_flight_count += 1;
        if let Some(outage) = &mut self.outage {
            outage.call_count += 1;
        }
        let sequence = self.log.insert_call(now);
        if let Some(min_duration) = self.settings.get_stall_duration() {
            self.stalls.record_admission(min_duration, now);
        }
        match &mut self.phase {
            Phase::HalfOpen => {
                self.start_probe(sequence, mode.get_waiter_id());
                return Admission::Probe(sequence);
            }
            Phase::Ramping(ramp) => ramp.record_admission(self.now),
            _ if is_guaranteed => self.apply_elapsed_time(),
            _ => {}
        }
        Admission::Call(sequence)
    }

    /// Checks admission for a caller that is not calling yet, and records a denial as demand.
    pub(crate) fn check_capacity(&mut self, mode: AdmissionMode) -> Result<(), AdmissionDenied> {
        self.check_admission(mode).inspect_err(|_| {
            self.sampler.record_call(self.now);
            self.record_demand(mode);
        })
    }

    fn record_demand(&mut self, mode: AdmissionMode) {
        if let Some(outage) = &mut self.outage {
            match mode {
                AdmissionMode::FailFast => outage.call_count += 1,
                AdmissionMode::Wait(_) => outage.has_waiters = true,
                _ => {}
            }
            if matches!(self.phase, Phase::HalfOpen) {
                outage.probes.record_denial(self.now);
            }
        }
        if let Phase::Ramping(ramp) = &mut self.phase
            && mode != AdmissionMode::FailFastAfterYield
        {
            ramp.record_refusal(self.now);
        }
    }

    /// Reserves a probe slot, if a call needs one, for a waiter that has passed the admission check.
    pub(crate) fn acquire_lease(&mut self, waiter_id: WaiterId) {
        let (now, expires_at) = (self.now, self.now + LEASE_DURATION);
        if let (false, Phase::HalfOpen, Some(outage)) =
            (self.settings.dry_run, &self.phase, &mut self.outage)
            && outage.probes.acquire_lease(waiter_id, expires_at, now)
        {
            self.wake_scope = self.wake_scope.max(WakeScope::FirstWaiter);
        }
    }

    /// The departing waiter may have been the one that was woken, so another is.
    pub(crate) fn release_lease(&mut self, waiter_id: WaiterId) {
        self.update_probes(|probes| probes.release_slot(SlotHolder::Lease(waiter_id)));
    }

    /// Counts a refusal that was decided elsewhere.
    #[cfg_attr(not(feature = "pool"), allow(dead_code))]
    pub(crate) fn record_refusal(&mut self) {
        self.totals.refused += 1;
    }

    /// A caller is blocked by its own probe slot, since the circuit occurs twice in its stack.
    pub(crate) fn add_reentrant_slot(&mut self) {
        self.update_probes(HalfOpenState::add_reentrant_slot);
    }

    /// Whether calls arrive faster than they are timed.
    pub(crate) fn is_sampling(&self) -> bool {
        self.sampler.get_level() > 0
    }

    #[inline]
    pub(crate) fn compute_fast_path_state(&self) -> FastPathState {
        let mut flags = 0;
        let mut set_flag = |flag, is_set| flags |= if is_set { flag } else { 0 };
        let admits_all = matches!(self.phase, Phase::Closed | Phase::ForcedClosed);
        let may_refuse = !admits_all && !self.settings.dry_run;
        set_flag(FastPathState::MAY_REFUSE, may_refuse);
        set_flag(
            FastPathState::IS_OPEN,
            may_refuse && self.get_next_probe().is_some(),
        );
        set_flag(
            FastPathState::TRACKS_SUCCESSES,
            !self.explicit_rules.can_skip_successes(),
        );
        set_flag(
            FastPathState::TRACKS_FAILURES,
            self.settings.has_failure_rule() || self.sampler.needs_failure(),
        );
        let times_all = !admits_all
            || self.settings.slow_call_limit.is_some()
            || self.sampler.needs_next_call();
        let level = if times_all {
            0
        } else {
            self.sampler.get_level()
        };
        FastPathState::new(self.generation, self.get_refusal_reason(), level, flags)
    }

    /// Until then, a time window can merge successes later.
    #[inline]
    pub(crate) fn compute_skip_deadline(&self) -> Option<Timestamp> {
        self.explicit_rules.compute_skip_deadline()
    }

    /// Why the circuit stopped admitting every call.
    pub(crate) fn get_refusal_reason(&self) -> Reason {
        self.outage
            .as_ref()
            .map_or(self.reason, |outage| outage.cause)
    }

    fn evaluate_admission(&self, mode: AdmissionMode) -> Result<(), AdmissionDenied> {
        let retry_at = match (&self.phase, &self.outage) {
            (Phase::Closed | Phase::ForcedClosed, _) | (Phase::HalfOpen, None) => return Ok(()),
            (Phase::Ramping(ramp), _) => return ramp.check_admission(mode, self.now),
            (Phase::Open { until }, _) => Some(*until),
            (Phase::ForcedOpen, _) => None,
            (Phase::HalfOpen, Some(outage)) => {
                if outage.probes.has_capacity(mode.get_waiter_id()) {
                    return Ok(());
                }
                outage.probes.find_next_deadline()
            }
        };
        Err(AdmissionDenied { retry_at })
    }
}
