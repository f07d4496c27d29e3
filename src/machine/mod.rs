//! The state machine of one circuit. It has no lock, runs no listener and wakes no task: time is
//! passed in, and what must follow a step is left for its owner to take.
//!
//! This file holds the phases and the transitions between them. `admission` decides who may call,
//! `completion` records how calls end, `detection` runs the rules of a closed circuit, `recovery`
//! opens and closes it, `probing` evaluates probes, and `commands` is the operator's side.

mod admission;
mod burst;
mod cancellation;
mod commands;
mod completion;
mod detection;
mod fast_path;
mod half_open;
mod mode;
mod outage;
mod peers;
mod probe_policy;
mod probing;
mod ramp;
mod recovery;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::admission::Admission;
use self::cancellation::DropClassifier;
pub(crate) use self::commands::Command;
pub(crate) use self::completion::CallId;
pub(crate) use self::fast_path::FastPathState;
pub(crate) use self::mode::{AdmissionMode, WaiterId};
use self::outage::Outage;
pub(crate) use self::peers::{DeferredAction, PeerComparison};
use self::ramp::Ramp;
use crate::latency::{CallLog, LatencyEstimate, Sampler};
use crate::outcome::FailureKind;
use crate::rule::default::{FailureDetector, StallDetector};
use crate::rule::{FastPathCounts, RuleSet};
use crate::settings::Settings;
use crate::telemetry::{Evidence, Reason, Snapshot, State, Totals, Transition};
use crate::time::Timestamp;

pub(crate) struct StateMachine {
    /// The time of the current step.
    now: Timestamp,
    settings: Arc<Settings>,
    phase: Phase,
    reason: Reason,
    state_entered_at: Timestamp,
    /// Increases at each change of phase. A result counts in the generation that admitted its call.
    generation: u32,
    /// The sequence number of the generation's first timed call.
    generation_start: u64,
    sampler: Sampler,
    log: CallLog,
    latency: LatencyEstimate,
    /// The timed calls before this one have been checked against the slow-call limit.
    slow_call_cursor: u64,
    explicit_rules: RuleSet,
    failures: FailureDetector,
    stalls: StallDetector,
    drops: DropClassifier,
    last_failure: Option<FailureKind>,
    /// How long the last failed call had run, if it was a stream. Otherwise zero.
    stream_failure_latency: Duration,
    /// Present while open or half-open, unless forced, and kept afterwards in case of a relapse.
    outage: Option<Box<Outage>>,
    peers: Option<Box<dyn PeerComparison>>,
    /// Both exclude the calls that bypassed the machine.
    in_flight_count: u64,
    totals: Totals,
    fast_path: Option<Box<dyn FastPathCounts>>,
    /// These two are for the owner to take once it has released its lock.
    transitions: VecDeque<Transition>,
    wake_scope: WakeScope,
}

enum Phase {
    Closed,
    /// Closed, with traffic still returning.
    Ramping(Box<Ramp>),
    Open {
        until: Timestamp,
    },
    HalfOpen,
    ForcedOpen,
    ForcedClosed,
}

/// Which pending callers a step must wake.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WakeScope {
    #[default]
    Nobody,
    /// The probe slots changed. Each waiter that takes one changes them again, and so wakes the next.
    FirstWaiter,
    Everyone,
}

/// Bounds the memory that a blocked listener can hold. Beyond it, the oldest transition is lost.
const MAX_QUEUED_TRANSITIONS: usize = 10_000;

impl StateMachine {
    pub(crate) fn new(settings: Arc<Settings>, now: Timestamp) -> Self {
        Self {
            explicit_rules: RuleSet::new(&settings.rules),
            now,
            settings,
            phase: Phase::Closed,
            reason: Reason::New,
            state_entered_at: now,
            generation: 0,
            generation_start: 0,
            sampler: Sampler::default(),
            log: CallLog::default(),
            latency: LatencyEstimate::default(),
            slow_call_cursor: 0,
            failures: FailureDetector::default(),
            stalls: StallDetector::default(),
            drops: DropClassifier::default(),
            last_failure: None,
            stream_failure_latency: Duration::ZERO,
            outage: None,
            peers: None,
            in_flight_count: 0,
            totals: Totals::default(),
            fast_path: None,
            transitions: VecDeque::new(),
            wake_scope: WakeScope::Nobody,
        }
    }

    /// Begins a step.
    pub(crate) fn set_time(&mut self, now: Timestamp) {
        self.now = now;
    }

    pub(crate) fn get_time(&self) -> Timestamp {
        self.now
    }

    pub(crate) fn set_fast_path_counts(&mut self, counts: Box<dyn FastPathCounts>) {
        self.fast_path = Some(counts);
    }

    fn count_demand(&self) -> u64 {
        self.fast_path
            .as_deref()
            .map_or(0, FastPathCounts::count_demand)
    }

    pub(crate) fn get_state(&self) -> State {
        match self.phase {
            Phase::Closed | Phase::Ramping(_) | Phase::ForcedClosed => State::Closed,
            Phase::Open { .. } | Phase::ForcedOpen => State::Open,
            Phase::HalfOpen => State::HalfOpen,
        }
    }

    pub(crate) fn get_reason(&self) -> Reason {
        self.reason
    }

    pub(crate) fn get_settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    pub(crate) fn get_totals(&self) -> &Totals {
        &self.totals
    }

    pub(crate) fn get_in_flight_count(&self) -> u64 {
        self.in_flight_count
    }

    /// When the wait ends, if the circuit is open and not forced.
    pub(crate) fn get_next_probe(&self) -> Option<Timestamp> {
        match self.phase {
            Phase::Open { until } => Some(until),
            _ => None,
        }
    }

    pub(crate) fn compute_probe_delay(&self) -> Option<Duration> {
        Some(self.get_next_probe()? - self.now)
    }

    /// The caller adds the circuit's identity and the counts of the fast path.
    pub(crate) fn build_snapshot(&self) -> Snapshot {
        Snapshot {
            name: None,
            key: None,
            key_label: None,
            state: self.get_state(),
            since: self.state_entered_at.into(),
            reason: self.reason,
            next_probe_in: self.compute_probe_delay(),
            ramping: matches!(self.phase, Phase::Ramping(_)),
            dry_run: self.settings.dry_run,
            in_flight: self.in_flight_count,
            totals: self.totals,
        }
    }

    #[inline]
    pub(crate) fn has_effects(&self) -> bool {
        self.wake_scope != WakeScope::Nobody || !self.transitions.is_empty()
    }

    pub(crate) fn take_wake_scope(&mut self) -> WakeScope {
        mem::take(&mut self.wake_scope)
    }

    /// The caller adds the circuit's identity.
    pub(crate) fn pop_transition(&mut self) -> Option<Transition> {
        self.transitions.pop_front()
    }

    /// Catches up with the clock. Every step begins here, which is why a circuit needs no task.
    #[inline]
    pub(crate) fn apply_elapsed_time(&mut self) {
        self.apply_time_before_response(None);
    }

    /// `responding_call` is the timed call whose success this step is about to record, if any.
    #[inline]
    fn apply_time_before_response(&mut self, responding_call: Option<u64>) {
        if let Some(limit) = self.settings.slow_call_limit {
            self.record_slow_calls(limit);
        }
        match self.phase {
            Phase::Closed => self.check_stalls(responding_call),
            Phase::ForcedOpen | Phase::ForcedClosed => {}
            _ => self.advance_recovery(responding_call),
        }
    }

    /// Starts a generation.
    fn enter_phase(&mut self, phase: Phase, reason: Reason, evidence: Option<Evidence>) {
        let from = self.get_state();
        self.phase = phase;
        self.reason = reason;
        self.generation = self.generation.wrapping_add(1);
        self.generation_start = self.log.get_next_sequence();
        self.sampler = Sampler::default();
        self.failures.discard_runs(&self.log);
        self.stalls.discard_runs(&self.log);
        self.wake_scope = WakeScope::Everyone;

        let to = self.get_state();
        if let Some(peers) = &mut self.peers {
            peers.record_state(to);
        }
        if to == from {
            return;
        }
        self.state_entered_at = self.now;
        self.totals.opened += u64::from(to == State::Open);
        if self.transitions.len() == MAX_QUEUED_TRANSITIONS {
            self.transitions.pop_front();
        }
        self.transitions.push_back(Transition {
            name: None,
            key: None,
            key_label: None,
            from,
            to,
            reason,
            next_probe_in: self.compute_probe_delay(),
            evidence: evidence.map(|evidence| Evidence {
                last_failure: self.last_failure,
                ..evidence
            }),
        });
    }
}
