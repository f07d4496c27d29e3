//! The decisions for one circuit: what to report, and whether to hold it open.
//!
//! There is no I/O here: snapshots, responses and the time come in, and requests and decisions go out.

use std::time::Duration;

use super::evidence::Evidence;
use super::protocol::{Request, Response};
use super::schedule::{FleetSize, MAX_PROBE_INTERVAL, ProbeSchedule};
use super::store::MAX_TTL;
use crate::time::Timestamp;
use crate::{Outcome, Reason, Snapshot};

/// How long a circuit's own success keeps the fleet from opening it.
const SUCCESS_PRECEDENCE: Duration = Duration::from_secs(2);
/// How long after an outage a replica reports its successes, and trusts them until a call fails.
const POST_OUTAGE_PERIOD: Duration = Duration::from_mins(2);
/// An outcome that could not be reported within this time is discarded.
const MAX_REPORT_DELAY: Duration = Duration::from_secs(3);
const MIN_HOLD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HOLD_TIMEOUT: Duration = Duration::from_mins(4);

/// What to do to a circuit after an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    HoldOpen,
    EndWait,
}

/// The order in which requests are kept when an exchange cannot carry them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    ProbeResult,
    OpenCircuit,
    ClosedCircuit,
}

#[derive(Default)]
pub(super) struct Member {
    evidence: Evidence,
    unreported_outcome: Option<(Outcome, Timestamp)>,
    /// Successes are reported only while they can cancel a vote or an outage.
    report_successes_until: Option<Timestamp>,
    post_outage_until: Option<Timestamp>,
    /// The fleet cannot open the circuit before this time, unless the circuit trips.
    recent_success_until: Option<Timestamp>,
    /// The same, unless a call fails. It protects a healthy replica from a broken majority.
    post_outage_success_until: Option<Timestamp>,
    /// From this time the circuit may probe. Only the outcome of a call resets it, so no sequence
    /// of replies keeps a circuit from probing.
    hold_deadline: Option<Timestamp>,
    /// Present while the store lists an outage.
    probe_schedule: Option<ProbeSchedule>,
    is_held: bool,
    is_forced: bool,
}

impl Member {
    pub(super) fn record_snapshot(
        &mut self,
        snapshot: &Snapshot,
        has_waiters: bool,
        now: Timestamp,
    ) {
        self.is_forced = snapshot.reason == Reason::Forced;
        let outcome = self.evidence.record_snapshot(snapshot, now);
        if let Some(schedule) = &mut self.probe_schedule {
            schedule.record_demand(self.evidence.count_calls(), has_waiters);
        }
        let Some(outcome) = outcome else { return };
        self.hold_deadline = None;
        self.unreported_outcome = Some((outcome, now));
        self.post_outage_success_until = None;
        if outcome == Outcome::Success {
            self.recent_success_until = Some(now + SUCCESS_PRECEDENCE);
            if is_before(now, self.post_outage_until) {
                self.post_outage_success_until = Some(now + POST_OUTAGE_PERIOD);
            }
            if !is_before(now, self.report_successes_until.max(self.post_outage_until)) {
                self.unreported_outcome = None;
            }
        } else if self.evidence.has_tripped() {
            self.recent_success_until = None;
        }
    }

    /// `can_declare_outage` is false while `fleet` may omit live replicas.
    pub(super) fn plan_request(
        &mut self,
        fleet: FleetSize,
        can_declare_outage: bool,
        now: Timestamp,
    ) -> Option<(Priority, Request)> {
        let is_outage = self.probe_schedule.is_some();
        let is_in_local_wait = self.evidence.is_in_local_wait(now);
        let has_tripped = self.evidence.has_tripped();
        let has_lease_demand =
            (self.probe_schedule.as_mut()).is_some_and(|schedule| schedule.take_lease_demand(now));
        let outcome = (self.unreported_outcome)
            .filter(|&(_, observed_at)| now - observed_at <= MAX_REPORT_DELAY)
            .map(|(outcome, _)| outcome);

        let quorum = if is_outage {
            Some(1)
        } else {
            can_declare_outage.then_some(fleet.quorum)
        };
        let request = match outcome {
            Some(Outcome::Success) if is_before(now, self.post_outage_until) => Request::EndOutage,
            Some(Outcome::Success) => Request::CancelVotes,
            Some(_) if is_outage || self.evidence.is_sufficient_for_vote(fleet.quorum) => {
                Request::ReportFailure { quorum }
            }
            // A tripped circuit makes no calls, so it repeats its vote until its wait ends.
            _ if is_in_local_wait && has_tripped => Request::ReportFailure { quorum },
            _ if self.is_held && has_lease_demand && !is_in_local_wait => {
                Request::AcquireLease(self.compute_probe_interval(fleet, now)?)
            }
            _ => return None,
        };
        let priority = match (is_outage, outcome) {
            (true, Some(_)) => Priority::ProbeResult,
            _ if is_outage || has_tripped => Priority::OpenCircuit,
            _ => Priority::ClosedCircuit,
        };
        Some((priority, request))
    }

    /// Records that the store executed `request`.
    pub(super) fn record_request(&mut self, request: Request, now: Timestamp) {
        self.unreported_outcome = None;
        if let Request::ReportFailure { .. } = request {
            self.report_successes_until = Some(now + MAX_TTL);
        }
    }

    /// Records whether the store lists an outage. Returns whether there is anything to decide.
    pub(super) fn record_outage(&mut self, is_outage: bool, now: Timestamp) -> bool {
        if is_outage {
            self.post_outage_until = Some(now + POST_OUTAGE_PERIOD);
            let call_count = self.evidence.count_calls();
            (self.probe_schedule).get_or_insert_with(|| ProbeSchedule::new(call_count, now));
        } else {
            self.probe_schedule = None;
        }
        is_outage || self.is_held
    }

    pub(super) fn decide_state(
        &mut self,
        response: Option<Response>,
        fleet: FleetSize,
        now: Timestamp,
    ) -> Option<Decision> {
        let success_until = (self.recent_success_until).max(self.post_outage_success_until);
        let should_hold = match &mut self.probe_schedule {
            Some(schedule) if !self.is_forced && !is_before(now, success_until) => {
                if let Some(Response::LeaseGranted(ttl)) = response {
                    schedule.record_lease(ttl, fleet, now);
                    self.hold_deadline = Some(now);
                }
                let compute_deadline = || now + compute_hold_timeout(fleet);
                now < *self.hold_deadline.get_or_insert_with(compute_deadline)
            }
            _ => false,
        };
        let was_held = std::mem::replace(&mut self.is_held, should_hold);
        if should_hold {
            return Some(Decision::HoldOpen);
        }
        // The circuit's own wait is shortened only for a success, never for an expired or lost outage.
        let may_end_wait =
            !self.evidence.is_in_local_wait(now) || response == Some(Response::FailureContradicted);
        (was_held && may_end_wait).then_some(Decision::EndWait)
    }

    pub(super) fn record_remote_opening(&mut self) {
        self.evidence.record_remote_opening();
    }

    /// Returns `None` outside an outage.
    pub(super) fn compute_probe_interval(
        &self,
        fleet: FleetSize,
        now: Timestamp,
    ) -> Option<Duration> {
        let schedule = self.probe_schedule.as_ref().filter(|_| !self.is_forced)?;
        Some(schedule.compute_probe_interval(fleet, now))
    }
}

/// The time after which a circuit probes without a lease: long enough for every replica to have
/// had one, within bounds, plus up to 50% of jitter.
fn compute_hold_timeout(fleet: FleetSize) -> Duration {
    (MAX_PROBE_INTERVAL * fleet.replica_count)
        .clamp(MIN_HOLD_TIMEOUT, MAX_HOLD_TIMEOUT)
        .mul_f64(1.0 + fastrand::f64() / 2.0)
}

fn is_before(now: Timestamp, deadline: Option<Timestamp>) -> bool {
    deadline.is_some_and(|deadline| now < deadline)
}
