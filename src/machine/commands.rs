//! What an operator, a pool or a coordinator can tell the machine.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::cancellation::DropClassifier;
use super::probe_policy::ProbePolicy;
use super::{Phase, StateMachine, WakeScope};
use crate::rule::RuleSet;
use crate::rule::default::{FailureDetector, StallDetector};
use crate::settings::Settings;
use crate::telemetry::Reason;
use crate::time::Timestamp;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Command {
    ForceOpen,
    ForceClosed,
    Release,
    /// For a group's own circuit, which gets no calls and so could never leave half-open.
    ReleaseToClosed,
    Reset,
    /// Opens for the duration that the settings give.
    Trip,
    /// Opens for `duration`, or extends the wait of an open circuit to it.
    Open {
        reason: Reason,
        duration: Duration,
    },
    /// Ends the wait, but not before a deadline that the backend or an operator set.
    EndWait,
}

impl StateMachine {
    pub(crate) fn apply_command(&mut self, command: Command) {
        match (command, &mut self.phase) {
            (Command::ForceOpen, _) => self.reset_to_phase(Phase::ForcedOpen, Reason::Forced),
            (Command::ForceClosed, _) => self.reset_to_phase(Phase::ForcedClosed, Reason::Forced),
            // Nothing is known of the backend after a period without calls.
            (Command::Release, Phase::ForcedOpen) => {
                self.begin_outage(Reason::Released, None);
                self.enter_half_open(Reason::Released, self.now);
            }
            (
                Command::Release | Command::ReleaseToClosed,
                Phase::ForcedClosed | Phase::ForcedOpen,
            ) => {
                self.reset_to_phase(Phase::Closed, Reason::Released);
            }
            (Command::EndWait, Phase::Open { until }) => {
                let held_until = self.outage.as_ref().and_then(|outage| outage.held_until);
                *until = held_until.unwrap_or(self.now).max(self.now);
                self.wake_scope = WakeScope::Everyone;
                self.apply_elapsed_time();
            }
            (Command::Release | Command::ReleaseToClosed | Command::EndWait, _)
            | (_, Phase::ForcedOpen | Phase::ForcedClosed)
            | (Command::Trip, Phase::Open { .. }) => {}
            (Command::Reset, _) => self.reset_to_phase(Phase::Closed, Reason::Reset),
            (Command::Trip, _) => self.open_circuit(Reason::Tripped, None, None),
            (Command::Open { reason, duration }, _) => self.open_for_duration(reason, duration),
        }
    }

    pub(crate) fn apply_settings(&mut self, settings: Arc<Settings>) {
        if settings.ramp != self.settings.ramp && matches!(self.phase, Phase::Ramping(_)) {
            self.phase = self.finish_recovery();
        }
        if settings.has_failure_rule() != self.settings.has_failure_rule() {
            self.failures.discard_runs(&self.log);
        }
        if settings.get_stall_duration() != self.settings.get_stall_duration() {
            self.stalls = StallDetector::from_log_end(&self.log);
        }
        if let Some(outage) = &mut self.outage {
            let policy = ProbePolicy::from_settings(&settings);
            // Results so far could fill a smaller round, which would then have no slot and no decision.
            if mem::replace(&mut outage.probes.policy, policy) != policy {
                outage.probes.results.start_round();
            }
        }
        self.explicit_rules.apply_configs(&settings.rules);
        self.settings = settings;
        self.wake_scope = WakeScope::Everyone;
        self.apply_elapsed_time();
    }

    /// A new machine with the same settings, which is forced if this one is.
    pub(crate) fn create_member_machine(&self, now: Timestamp) -> Self {
        let mut member = Self::new(self.settings.clone(), now);
        (member.phase, member.reason) = match self.phase {
            Phase::ForcedOpen => (Phase::ForcedOpen, Reason::Forced),
            Phase::ForcedClosed => (Phase::ForcedClosed, Reason::Forced),
            _ => (Phase::Closed, Reason::New),
        };
        member
    }

    /// Discards all evidence. What was learned about normal latency stays.
    fn reset_to_phase(&mut self, phase: Phase, reason: Reason) {
        self.explicit_rules = RuleSet::new(&self.settings.rules);
        self.failures = FailureDetector::default();
        self.log.discard_failures();
        self.drops = DropClassifier::default();
        self.outage = None;
        self.enter_phase(phase, reason, None);
    }
}
