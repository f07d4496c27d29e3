//! One outage, from its first trip through any relapses, and the open durations within it.

use std::time::Duration;

use super::half_open::HalfOpenState;
use super::ramp::OverloadEstimate;
use crate::latency::LatencyEstimate;
use crate::settings::{OpenDuration, Settings};
use crate::telemetry::Reason;
use crate::time::{MAX_DURATION, Timestamp};

/// 250 ms after the largest jitter.
const MIN_INTERVAL: Duration = Duration::from_micros(312_500);
const MAX_INTERVAL: Duration = Duration::from_secs(10);
const JITTER_RATIO: f64 = 0.2;
/// Probing every `w` seconds wastes `age / w` calls, and detecting recovery late wastes
/// `demand * w / 2`. Over a whole outage their sum is minimal near `2 * sqrt(age / demand)`.
const INTERVAL_FACTOR: f64 = 2.0;
/// A brief stall ends with the success of its own calls, so probes need only find the end of a
/// long one.
const MIN_STALL_AGE_SECS: f64 = 60.0;
/// Waiting callers cause no refusals by which to measure demand.
const WAITER_CALLS_PER_SEC: f64 = 4.0;
/// Opening again within this time of recovery continues the outage.
const RELAPSE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Outage {
    pub(super) probes: HalfOpenState,
    pub(super) cause: Reason,
    started_at: Timestamp,
    /// The success of a call from this sequence number on is evidence of recovery.
    first_sequence: u64,
    /// The backend or an operator asked that the circuit stay open until then.
    pub(super) held_until: Option<Timestamp>,
    /// The calls that the machine has seen, whether or not they were sent.
    pub(super) call_count: u64,
    initial_demand_count: u64,
    pub(super) has_waiters: bool,
    open_count: u32,
    last_open_duration: Duration,
    /// When all traffic last returned, if the circuit has not opened since.
    pub(super) recovered_at: Option<Timestamp>,
    has_relapsed: bool,
}

impl Outage {
    pub(super) fn new(
        probes: HalfOpenState,
        started_at: Timestamp,
        call_count: u64,
        demand_count: u64,
    ) -> Self {
        Self {
            probes,
            cause: Reason::Tripped,
            started_at,
            first_sequence: 0,
            held_until: None,
            call_count,
            initial_demand_count: demand_count,
            has_waiters: false,
            open_count: 0,
            last_open_duration: Duration::ZERO,
            recovered_at: None,
            has_relapsed: false,
        }
    }

    pub(super) fn record_cause(&mut self, cause: Reason, first_sequence: u64) {
        self.cause = cause;
        self.first_sequence = first_sequence;
        self.probes.results.reset_score();
    }

    pub(super) fn record_hold(&mut self, deadline: Timestamp, next_sequence: u64, now: Timestamp) {
        self.held_until = self.held_until.max(Some(deadline));
        self.last_open_duration = self.last_open_duration.max(deadline - now);
        self.first_sequence = next_sequence;
    }

    pub(super) fn accepts_evidence(&self, sequence: u64) -> bool {
        sequence >= self.first_sequence
    }

    /// Whether the success of the stalled call `sequence` ends this outage.
    pub(super) fn accepts_refutation(&self, sequence: u64, now: Timestamp) -> bool {
        self.accepts_evidence(sequence)
            || (self.cause == Reason::Stalled && self.held_until < Some(now))
    }

    pub(super) fn record_relapse(&mut self) {
        self.recovered_at = None;
        self.has_relapsed = true;
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        let interval = RELAPSE_INTERVAL.max(self.last_open_duration);
        self.recovered_at
            .is_some_and(|recovered_at| now - recovered_at >= interval)
    }

    /// The signs of overload are a relapse, and failures that all took twice as long as a success.
    pub(super) fn detect_overload(&self, latency: &LatencyEstimate) -> Option<OverloadEstimate> {
        let (failure_latency, baseline_latency) =
            latency.get_min_failure().zip(latency.get_min_success())?;
        (self.has_relapsed && failure_latency > baseline_latency * 2).then_some(OverloadEstimate {
            failure_latency,
            baseline_latency,
        })
    }

    /// The duration for a circuit that opens now. `demand_count` is of the fast path.
    pub(super) fn compute_open_duration(
        &mut self,
        settings: &Settings,
        demand_count: u64,
        now: Timestamp,
    ) -> Duration {
        // Calls were refused while the probe was in flight, so its latency is part of the interval.
        let elapsed = self.probes.last_failure_latency;
        self.last_open_duration = self.compute_probe_delay(settings, demand_count, elapsed, now);
        self.open_count = self.open_count.saturating_add(1);
        self.last_open_duration
    }

    /// The time until the next probe, when the last one started `elapsed` ago.
    pub(super) fn compute_probe_delay(
        &self,
        settings: &Settings,
        demand_count: u64,
        elapsed: Duration,
        now: Timestamp,
    ) -> Duration {
        match settings.wait {
            OpenDuration::Adaptive => {
                let mut age = (now - self.started_at).as_secs_f64();
                let call_count =
                    (self.call_count + demand_count - self.initial_demand_count).max(1);
                let min_rate = WAITER_CALLS_PER_SEC * f64::from(self.has_waiters);
                let call_rate = (call_count as f64 / age).max(min_rate);
                if self.cause == Reason::Stalled {
                    age = age.max(MIN_STALL_AGE_SECS);
                }
                let interval = Duration::from_secs_f64(INTERVAL_FACTOR * (age / call_rate).sqrt());
                let delay = interval.min(MAX_INTERVAL).saturating_sub(elapsed);
                apply_jitter(delay.max(MIN_INTERVAL), JITTER_RATIO)
            }
            OpenDuration::Fixed(duration) => duration.min(MAX_DURATION),
            OpenDuration::Backoff {
                initial,
                max,
                jitter,
            } => {
                let factor = settings.backoff_multiplier.powf(self.open_count.into());
                let duration =
                    Duration::try_from_secs_f64(initial.as_secs_f64() * factor).unwrap_or(max);
                apply_jitter(duration.min(max).min(MAX_DURATION), jitter)
            }
        }
    }
}

/// Jitter only shortens a duration, so that durations at a cap are spread too.
fn apply_jitter(duration: Duration, jitter: f64) -> Duration {
    duration.saturating_sub(duration.mul_f64(jitter * fastrand::f64()))
}
