//! Returns traffic gradually to a circuit that has closed.

use std::time::Duration;

use super::mode::{AdmissionDenied, AdmissionMode};
use crate::outcome::Outcome;
use crate::settings::Settings;
use crate::time::Timestamp;

/// The limit is lifted once it has refused nothing for this long.
const LIMIT_IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// The limit is lifted after this long in any case.
const MAX_LIMIT_DURATION: Duration = Duration::from_mins(1);
/// A queue is short while it adds under this fraction of the time left before a timeout.
const QUEUE_DELAY_DIVISOR: u32 = 8;
/// A waiting caller that a linear ramp denies tries again after this fraction of it.
const RAMP_STEP_COUNT: u32 = 1000;

/// What an outage has shown of a backend that seems overloaded.
pub(super) struct OverloadEstimate {
    pub(super) failure_latency: Duration,
    /// The latency of a success when there is no queue.
    pub(super) baseline_latency: Duration,
}

pub(super) struct Ramp {
    started_at: Timestamp,
    strategy: RampStrategy,
}

enum RampStrategy {
    /// The admitted share of calls rises evenly. Each call adds that share of a token.
    Linear {
        duration: Duration,
        tokens: f64,
    },
    Aimd(AimdLimit),
}

/// A limit on calls in flight that rises by one for each quick success, and halves for each slow
/// failure. It settles where an overloaded backend is busy but its queue is short.
struct AimdLimit {
    max_in_flight: u64,
    in_flight_count: u64,
    last_refusal_at: Timestamp,
    /// When a call last had an outcome, or the limit was raised for lack of one.
    last_sample_at: Timestamp,
    overload: OverloadEstimate,
}

impl Ramp {
    /// The ramp that `settings` require after a recovery, if any.
    pub(super) fn from_settings(
        settings: &Settings,
        overload: Option<OverloadEstimate>,
        now: Timestamp,
    ) -> Option<Self> {
        let strategy = match settings.ramp {
            Some(Duration::ZERO) => return None,
            Some(duration) => RampStrategy::Linear {
                duration,
                tokens: 0.0,
            },
            None if settings.has_explicit_policy() => return None,
            None => RampStrategy::Aimd(AimdLimit {
                max_in_flight: 1,
                in_flight_count: 0,
                last_refusal_at: now,
                last_sample_at: now,
                overload: overload?,
            }),
        };
        Some(Self {
            started_at: now,
            strategy,
        })
    }

    /// Long polls and streams must not hold the limit down.
    pub(super) fn raise_stalled_limit(&mut self, now: Timestamp) {
        if let RampStrategy::Aimd(limit) = &mut self.strategy
            && now - limit.last_sample_at >= limit.overload.failure_latency
        {
            limit.max_in_flight = limit.max_in_flight.saturating_mul(2);
            limit.last_sample_at = now;
        }
    }

    pub(super) fn is_complete(&self, now: Timestamp) -> bool {
        let elapsed = now - self.started_at;
        match &self.strategy {
            RampStrategy::Linear { duration, .. } => elapsed >= *duration,
            RampStrategy::Aimd(limit) => {
                now - limit.last_refusal_at >= LIMIT_IDLE_TIMEOUT || elapsed >= MAX_LIMIT_DURATION
            }
        }
    }

    pub(super) fn check_admission(
        &self,
        mode: AdmissionMode,
        now: Timestamp,
    ) -> Result<(), AdmissionDenied> {
        use AdmissionMode::{FailFast, FailFastAfterYield, Wait};
        let retry_at = match (&self.strategy, mode) {
            (RampStrategy::Linear { duration, tokens }, FailFast | Wait(_))
                if tokens + self.compute_admission_ratio(now) < 1.0 =>
            {
                Some(now + *duration / RAMP_STEP_COUNT)
            }
            // Its share was added when it was told "not ready".
            (RampStrategy::Linear { tokens, .. }, FailFastAfterYield) if *tokens < 1.0 => None,
            // Waiting callers are exempt: each response would have to wake one.
            (RampStrategy::Aimd(limit), FailFast | FailFastAfterYield)
                if limit.in_flight_count >= limit.max_in_flight =>
            {
                None
            }
            _ => return Ok(()),
        };
        Err(AdmissionDenied { retry_at })
    }

    pub(super) fn record_refusal(&mut self, now: Timestamp) {
        let ratio = self.compute_admission_ratio(now);
        match &mut self.strategy {
            RampStrategy::Linear { tokens, .. } => *tokens += ratio,
            RampStrategy::Aimd(limit) => limit.last_refusal_at = now,
        }
    }

    pub(super) fn record_admission(&mut self, now: Timestamp) {
        let ratio = self.compute_admission_ratio(now);
        match &mut self.strategy {
            RampStrategy::Linear { tokens, .. } => *tokens = (*tokens + ratio - 1.0).max(0.0),
            RampStrategy::Aimd(limit) => limit.in_flight_count += 1,
        }
    }

    /// A call has its response, or was dropped.
    pub(super) fn record_response(&mut self, outcome: Outcome, latency: Duration, now: Timestamp) {
        let RampStrategy::Aimd(limit) = &mut self.strategy else {
            return;
        };
        limit.in_flight_count = limit.in_flight_count.saturating_sub(1);
        if outcome != Outcome::Ignored {
            limit.last_sample_at = now;
            limit.adjust_limit(outcome, latency);
        }
    }

    fn compute_admission_ratio(&self, now: Timestamp) -> f64 {
        match self.strategy {
            RampStrategy::Linear { duration, .. } => {
                (now - self.started_at).div_duration_f64(duration)
            }
            RampStrategy::Aimd(_) => 1.0,
        }
    }
}

impl AimdLimit {
    fn adjust_limit(&mut self, outcome: Outcome, latency: Duration) {
        let OverloadEstimate {
            failure_latency,
            baseline_latency,
        } = &mut self.overload;
        if outcome == Outcome::Success && self.max_in_flight == 1 {
            // No lower limit could reduce this latency.
            *baseline_latency = latency.max(*baseline_latency);
        }
        let max_queue_delay =
            failure_latency.saturating_sub(*baseline_latency) / QUEUE_DELAY_DIVISOR;
        match (outcome, latency <= *baseline_latency + max_queue_delay) {
            (Outcome::Success, true) => self.max_in_flight = self.max_in_flight.saturating_add(1),
            (Outcome::Failure, false) => self.max_in_flight = self.max_in_flight.div_ceil(2),
            _ => {}
        }
    }
}
