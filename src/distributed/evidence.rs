//! What one circuit has observed of its backend, derived from successive snapshots.

use crate::rule::default::{MAX_BASELINE, MIN_BASELINE, OUTAGE_RATIO};
use crate::time::Timestamp;
use crate::{Outcome, Reason, Snapshot, State, Totals};

/// The log-likelihood ratio of "95% of calls fail" that the votes of a quorum must add up to.
const FLEET_SCORE_THRESHOLD: f64 = 10.0;
/// The approximate number of recent calls that the baseline averages.
const BASELINE_CALL_COUNT: f64 = 32.0;

#[derive(Default)]
pub(super) struct Evidence {
    totals: Totals,
    /// Failures since the last snapshot that showed a success.
    consecutive_failure_count: u64,
    /// The failure ratio outside outages.
    baseline: f64,
    /// Whether the circuit has opened by its own rule since its last success.
    has_tripped: bool,
    /// The end of a wait that the circuit chose itself.
    local_wait_end: Option<Timestamp>,
    was_closed: bool,
}

impl Evidence {
    /// Returns the outcome that summarises the calls since the previous snapshot, if there were any.
    pub(super) fn record_snapshot(
        &mut self,
        snapshot: &Snapshot,
        now: Timestamp,
    ) -> Option<Outcome> {
        let previous = std::mem::replace(&mut self.totals, snapshot.totals);
        let success_count = self.totals.succeeded.saturating_sub(previous.succeeded);
        let failure_count = self.totals.failed.saturating_sub(previous.failed);
        let is_closed = snapshot.state == State::Closed;
        // A stream can close the circuit long before it ends and is counted.
        let has_recovered = is_closed && !self.was_closed && snapshot.reason == Reason::Recovered;
        self.was_closed = is_closed;

        let has_opened_locally = self.totals.opened > previous.opened
            && !is_closed
            && !matches!(
                snapshot.reason,
                Reason::Remote | Reason::Forced | Reason::Released
            );
        if has_opened_locally || snapshot.state != State::Open {
            self.local_wait_end = snapshot.next_probe_in.map(|wait| now + wait);
        }
        // An outlier is worse than its peers, which is not evidence that all of its calls fail.
        let has_tripped = has_opened_locally && snapshot.reason != Reason::Outlier;
        self.has_tripped |= has_tripped;
        self.consecutive_failure_count += failure_count;

        if !has_tripped && (success_count > 0 || has_recovered) {
            self.end_failure_run(success_count);
            Some(Outcome::Success)
        } else {
            (has_tripped || failure_count > 0).then_some(Outcome::Failure)
        }
    }

    /// Excludes from the evidence an opening that the coordinator has just caused.
    pub(super) fn record_remote_opening(&mut self) {
        self.totals.opened += 1;
        self.was_closed = false;
    }

    fn end_failure_run(&mut self, success_count: u64) {
        let failure_count = std::mem::take(&mut self.consecutive_failure_count) as f64;
        let call_count = failure_count + success_count as f64;
        if !std::mem::take(&mut self.has_tripped) && call_count > 0.0 {
            let weight = (call_count / BASELINE_CALL_COUNT).min(1.0);
            self.baseline += weight * (failure_count / call_count - self.baseline);
        }
    }

    /// Whether the failures are this replica's share of the evidence that `quorum` replicas need.
    pub(super) fn is_sufficient_for_vote(&self, quorum: u32) -> bool {
        let baseline = self.baseline.clamp(MIN_BASELINE, MAX_BASELINE);
        let score = self.consecutive_failure_count as f64 * (OUTAGE_RATIO / baseline).ln();
        self.has_tripped || score * f64::from(quorum) >= FLEET_SCORE_THRESHOLD
    }

    pub(super) fn has_tripped(&self) -> bool {
        self.has_tripped
    }

    pub(super) fn is_in_local_wait(&self, now: Timestamp) -> bool {
        self.local_wait_end.is_some_and(|end| now < end)
    }

    /// Calls that were sent or refused since the circuit was created.
    pub(super) fn count_calls(&self) -> u64 {
        self.totals.succeeded + self.totals.failed + self.totals.refused
    }
}
