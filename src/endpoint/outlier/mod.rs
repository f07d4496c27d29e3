//! Outlier detection: opens the circuit of an endpoint that is worse than its peers, and keeps the
//! default rule from opening one that is merely as bad as they are.

mod comparison;
mod group;
mod history;
mod streak;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use self::comparison::OutlierTest;
pub(super) use self::group::PeerGroup;
use self::group::{Member, Severity};
use self::history::{History, compute_slow_threshold};
use self::streak::FailureStreak;
use crate::circuit::{Circuit, WeakCircuit};
use crate::machine::{Command, DeferredAction, PeerComparison};
use crate::settings::Settings;
use crate::telemetry::{Reason, State};
use crate::time::Timestamp;

const INITIAL_EJECTION_DURATION: Duration = Duration::from_secs(4);
const MAX_EJECTION_DURATION: Duration = Duration::from_mins(1);
const EJECTION_BACKOFF_FACTOR: u32 = 3;
/// An ejection within this time of the end of the previous one continues its backoff.
const BACKOFF_RESET_INTERVAL: Duration = Duration::from_secs(30);
/// The calls that one pause delays complete together, and must count as one slow sample.
const LATENCY_SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// The maximum age of [`OutlierDetector::slow_threshold`].
const SLOW_THRESHOLD_LIFETIME: Duration = Duration::from_secs(5);

/// The part of an endpoint's circuit that knows its peers.
pub(super) struct OutlierDetector {
    group: Arc<PeerGroup>,
    member: Arc<Member>,
    test: OutlierTest,
    failure_streak: FailureStreak,
    /// The maximum latency of recent failures, which halves at each shorter one.
    failure_latency: Duration,
    next_latency_sample_at: Timestamp,
    /// A cached threshold and its expiry. A call below it does not read the peers.
    slow_threshold: Option<(Duration, Timestamp)>,
    last_ejection: Option<Ejection>,
    /// Peers to make half-open once this endpoint's lock is released.
    readmissions: Vec<WeakCircuit>,
}

#[derive(Clone, Copy)]
struct Ejection {
    severity: Severity,
    duration: Duration,
    started_at: Timestamp,
}

impl OutlierDetector {
    pub(super) fn new(group: Arc<PeerGroup>, circuit: &Circuit) -> Self {
        // A circuit is created open if its parent is forced open.
        let is_closed = circuit.state() == State::Closed;
        let member = group
            .write_registry()
            .add_member(circuit.downgrade(), is_closed);
        Self {
            group,
            member,
            test: OutlierTest::default(),
            failure_streak: FailureStreak::default(),
            failure_latency: Duration::ZERO,
            next_latency_sample_at: Timestamp::now(),
            slow_threshold: None,
            last_ejection: None,
            readmissions: Vec::new(),
        }
    }

    fn compare_failures(&mut self, latency: Duration, now: Timestamp) -> Option<Severity> {
        self.failure_latency = latency.max(self.failure_latency / 2);
        let own = *self.member.lock_history();
        let peers = self.group.read_registry().copy_peer_histories(&self.member);
        if peers.is_empty() {
            // The last closed endpoint has no peer to compare with until an outlier returns.
            let severity = Severity::FailureRatio(own.failures.find_high_ratio()?);
            let readmission = (self.group.write_registry()).claim_slot(&self.member, severity, now);
            self.readmissions.extend(readmission);
            return None;
        }
        let peers: Vec<_> = peers
            .iter()
            .filter(|peer| peer.is_representative(self.failure_latency, now))
            .map(|peer| peer.failures)
            .collect();
        let is_readmitted = matches!(
            self.find_recent_ejection(&own),
            Some(Severity::FailureRatio(_))
        );
        self.test
            .find_outlier_ratio(own.failures, &peers, is_readmitted, now)
            .map(Severity::FailureRatio)
    }

    fn compare_latency(
        &mut self,
        latency: Duration,
        settings: &Settings,
        now: Timestamp,
    ) -> Option<Severity> {
        if now < self.next_latency_sample_at {
            return None;
        }
        self.next_latency_sample_at = now + LATENCY_SAMPLE_INTERVAL;
        let is_first_sample = self.slow_threshold.is_none();
        if is_first_sample {
            // The first call to a new or returning endpoint may include a connection handshake.
            self.slow_threshold = Some((Duration::ZERO, now));
            return None;
        }
        self.member.lock_history().latencies.push_latency(latency);
        if (self.slow_threshold).is_some_and(|(cached, expiry)| latency <= cached && now < expiry) {
            return None;
        }

        let peers = self.group.read_registry().copy_peer_histories(&self.member);
        let slow_call_limit = settings.slow_call_limit.unwrap_or(Duration::MAX);
        let threshold = compute_slow_threshold(&peers)?.min(slow_call_limit);
        self.slow_threshold = Some((threshold, now + SLOW_THRESHOLD_LIFETIME));
        if latency <= threshold {
            return None;
        }
        let own = *self.member.lock_history();
        let to_window = |history: &History| history.latencies.to_call_window(threshold);
        let max_latency = own.latencies.find_max();
        let peers: Vec<_> = peers
            .iter()
            .filter(|peer| peer.is_representative(max_latency, now))
            .map(to_window)
            .collect();
        let is_readmitted = matches!(self.find_recent_ejection(&own), Some(Severity::Latency(_)));
        self.test
            .find_outlier_ratio(to_window(&own), &peers, is_readmitted, now)
            .map(|_| Severity::Latency(latency))
    }

    /// Returns the cause of the last ejection, until the calls since then fill its window.
    fn find_recent_ejection(&self, history: &History) -> Option<Severity> {
        let severity = self.last_ejection?.severity;
        let has_ended = match severity {
            Severity::Latency(_) => history.latencies.is_full(),
            Severity::FailureRatio(_) => history.failures.is_full(),
        };
        (!has_ended).then_some(severity)
    }

    /// Returns the open duration, or `None` if the pool is at its ejection limit.
    fn try_eject(
        &mut self,
        severity: Severity,
        settings: &Settings,
        now: Timestamp,
    ) -> Option<Duration> {
        let mut registry = self.group.write_registry();
        if !registry.try_eject(&self.member, severity, settings.max_ejection_ratio, now) {
            let readmission = registry.claim_slot(&self.member, severity, now);
            self.readmissions.extend(readmission);
            return None;
        }
        drop(registry);

        let history = mem::take(&mut *self.member.lock_history());
        self.slow_threshold = None;
        let is_readmitted = self.find_recent_ejection(&history).is_some();
        let duration = self
            .last_ejection
            .filter(|last| {
                is_readmitted || now - last.started_at < last.duration + BACKOFF_RESET_INTERVAL
            })
            .map_or(INITIAL_EJECTION_DURATION, |last| {
                MAX_EJECTION_DURATION.min(last.duration * EJECTION_BACKOFF_FACTOR)
            });
        self.last_ejection = Some(Ejection {
            severity,
            duration,
            started_at: now,
        });
        Some(duration)
    }
}

impl PeerComparison for OutlierDetector {
    fn record_sample(
        &mut self,
        failed: bool,
        latency: Duration,
        settings: &Settings,
        now: Timestamp,
    ) -> Option<Duration> {
        if has_explicit_rule(settings) {
            return None;
        }
        self.failure_streak.record_call(failed, now);
        self.group.failure_streak.record_call(failed, now);
        let mut history = self.member.lock_history();
        history.serving_since.get_or_insert(now);
        history.failures.push_call(failed);
        drop(history);
        let severity = if failed {
            self.compare_failures(latency, now)
        } else {
            self.compare_latency(latency, settings, now)
        };
        self.try_eject(severity?, settings, now)
    }

    /// A dead endpoint adds no capacity, so it opens even above the ejection limit.
    fn allows_trip(&mut self, reason: Reason, settings: &Settings, now: Timestamp) -> bool {
        has_explicit_rule(settings)
            || reason == Reason::Stalled
            || self.failure_streak.is_backend_dead(now)
            || self.group.failure_streak.is_backend_dead(now)
            || self.group.read_registry().has_single_member()
    }

    fn record_state(&mut self, state: State) {
        if state != State::Closed {
            self.member.lock_history().serving_since = None;
        }
        let mut registry = self.group.write_registry();
        match state {
            State::Closed => registry.mark_closed(&self.member),
            State::Open => registry.mark_open(&self.member),
            State::HalfOpen => registry.mark_half_open(&self.member),
        }
        self.readmissions.extend(registry.take_excess_outliers());
    }

    fn take_deferred(&mut self) -> Option<DeferredAction> {
        let circuits = mem::take(&mut self.readmissions);
        (!circuits.is_empty()).then(|| Box::new(|| readmit_endpoints(circuits)) as _)
    }
}

impl Drop for OutlierDetector {
    fn drop(&mut self) {
        let mut registry = self.group.write_registry();
        registry.remove_member(&self.member);
        self.readmissions.extend(registry.take_excess_outliers());
        drop(registry);
        readmit_endpoints(mem::take(&mut self.readmissions));
    }
}

/// This is read at each call, since `reconfigure` can add or remove a rule.
fn has_explicit_rule(settings: &Settings) -> bool {
    !settings.rules.is_empty()
}

fn readmit_endpoints(circuits: Vec<WeakCircuit>) {
    for circuit in circuits.iter().filter_map(WeakCircuit::upgrade) {
        circuit.apply_command(Command::EndWait);
    }
}
