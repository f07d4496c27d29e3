//! Opens the circuit, makes it half-open, and closes it again.

use std::time::Duration;

use super::half_open::HalfOpenState;
use super::outage::Outage;
use super::probe_policy::ProbePolicy;
use super::ramp::Ramp;
use super::{Phase, StateMachine};
use crate::latency::Sample;
use crate::rule::RuleSet;
use crate::rule::default::Run;
use crate::telemetry::{Evidence, Reason, State};
use crate::time::Timestamp;

impl StateMachine {
    /// Opens for the duration that the settings give.
    pub(super) fn open_circuit(
        &mut self,
        reason: Reason,
        evidence: Option<Evidence>,
        run: Option<Run>,
    ) {
        self.begin_outage(reason, run);
        self.start_wait(reason, evidence, self.now);
    }

    /// Opens for exactly `duration`, or extends the wait of an open circuit to it.
    pub(super) fn open_for_duration(&mut self, reason: Reason, duration: Duration) {
        let deadline = self.now + duration;
        if let Phase::Open { until } = &mut self.phase {
            *until = deadline.max(*until);
        } else {
            self.begin_outage(reason, None);
            self.enter_phase(Phase::Open { until: deadline }, reason, None);
        }
        if matches!(reason, Reason::Tripped | Reason::RetryAfter) {
            self.hold_open(duration);
        }
    }

    /// Keeps an open circuit open for at least `duration`, whatever later evidence says.
    pub(super) fn hold_open(&mut self, duration: Duration) {
        if let (Phase::Open { until }, Some(outage)) = (&mut self.phase, &mut self.outage) {
            let deadline = self.now + duration;
            *until = deadline.max(*until);
            outage.record_hold(deadline, self.log.get_next_sequence(), self.now);
            // The transition may be this very step's, and has yet to be reported.
            if self.state_entered_at == self.now
                && let Some(transition) = self.transitions.back_mut()
            {
                transition.next_probe_in = Some(*until - self.now);
            }
        }
    }

    /// Starts an outage, or continues the last one if it ended recently.
    pub(super) fn begin_outage(&mut self, cause: Reason, run: Option<Run>) {
        let (now, next_sequence) = (self.now, self.log.get_next_sequence());
        let (was_closed, demand_count) = (self.get_state() == State::Closed, self.count_demand());
        self.outage.take_if(|outage| outage.has_expired(now));
        match &mut self.outage {
            Some(outage) if was_closed => outage.record_relapse(),
            Some(_) => {}
            None => self.latency.reset_minima(),
        }
        let outage = self.outage.get_or_insert_with(|| {
            let (started_at, ended_at) =
                run.map_or((now, now), |run| (run.started_at, run.ended_at));
            let call_count = run.map_or(0, |run| next_sequence - run.first_sequence);
            let policy = ProbePolicy::from_settings(&self.settings);
            let probes = HalfOpenState::new(policy, now - ended_at, now);
            Box::new(Outage::new(probes, started_at, call_count, demand_count))
        });
        outage.record_cause(cause, next_sequence);
    }

    pub(super) fn start_wait(
        &mut self,
        reason: Reason,
        evidence: Option<Evidence>,
        start: Timestamp,
    ) {
        let demand_count = self.count_demand();
        if let Some(outage) = &mut self.outage {
            let duration = outage.compute_open_duration(&self.settings, demand_count, self.now);
            let until = start + duration;
            self.enter_phase(Phase::Open { until }, reason, evidence);
        }
    }

    pub(super) fn enter_half_open(&mut self, reason: Reason, since: Timestamp) {
        self.enter_phase(Phase::HalfOpen, reason, None);
        self.state_entered_at = since;
        let first_sequence = self.generation_start;
        self.update_probes(|probes| probes.start_round(first_sequence, since));
    }

    /// Catches up with the clock while open, half-open or ramping.
    pub(super) fn advance_recovery(&mut self, responding_call: Option<u64>) {
        let now = self.now;
        let stall_duration = self
            .stalls
            .compute_stall_duration(self.settings.min_stall_duration, now);
        if let (Phase::HalfOpen, Some(outage)) = (&self.phase, &mut self.outage) {
            outage.probes.expire_deadlines(now);
            self.close_if_recovered();
        }
        if self.settings.get_stall_duration().is_some() {
            self.record_stalled_probes(stall_duration, responding_call);
        }
        match &mut self.phase {
            &mut Phase::Open { until } if until <= now => {
                self.enter_half_open(Reason::WaitEnded, until)
            }
            Phase::Ramping(ramp) if ramp.is_complete(now) => self.phase = self.finish_recovery(),
            Phase::Ramping(ramp) => {
                ramp.raise_stalled_limit(now);
                self.check_stalls(responding_call);
            }
            _ => {}
        }
        if let (Phase::HalfOpen, Some(outage)) = (&self.phase, &mut self.outage)
            && !outage.has_waiters
        {
            outage.probes.expire_evidence(stall_duration, now);
        }
    }

    /// A call that seemed stalled has succeeded, so the backend is only slow.
    pub(super) fn refute_stall(&mut self, sample: &Sample) {
        let (min_duration, latency) = (
            self.settings.min_stall_duration,
            self.now - sample.started_at,
        );
        self.stalls
            .record_refutation(min_duration, latency, self.now);
        if let (Phase::Open { .. } | Phase::HalfOpen, Some(outage)) = (&self.phase, &self.outage)
            && outage.accepts_refutation(sample.sequence, self.now)
        {
            self.close_circuit();
        }
    }

    pub(super) fn close_if_recovered(&mut self) {
        if let (Phase::Open { .. } | Phase::HalfOpen, Some(outage)) = (&self.phase, &self.outage)
            && outage.probes.results.has_recovered(outage.probes.policy)
        {
            match (outage.probes.results.is_false_alarm(), outage.cause) {
                (true, Reason::FailureDebt) => self.failures.record_false_alarm(self.now),
                (true, Reason::Stalled) => self.stalls.record_false_alarm(self.now),
                _ => {}
            }
            self.close_circuit();
        }
    }

    /// Records that all traffic is back, and returns the phase for that.
    pub(super) fn finish_recovery(&mut self) -> Phase {
        if let Some(outage) = &mut self.outage {
            outage.recovered_at = Some(self.now);
        }
        Phase::Closed
    }

    fn close_circuit(&mut self) {
        self.explicit_rules = RuleSet::new(&self.settings.rules);
        self.stream_failure_latency = Duration::ZERO;
        let outage = self.outage.as_ref();
        let overload = outage.and_then(|outage| outage.detect_overload(&self.latency));
        let phase = match Ramp::from_settings(&self.settings, overload, self.now) {
            Some(ramp) => Phase::Ramping(Box::new(ramp)),
            None => self.finish_recovery(),
        };
        self.enter_phase(phase, Reason::Recovered, None);
    }
}
