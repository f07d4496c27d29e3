//! How many probes may be in flight, and which results close or reopen the circuit.

use crate::settings::Settings;
use crate::telemetry::Evidence;

/// What a success adds to the score. Each point allows one more probe in flight, so a slow backend
/// shows its last two successes in one round trip.
const SUCCESS_SCORE: u64 = 3;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ProbePolicy {
    /// With the probe count and the successes that close. Any failure reopens the circuit.
    Fixed(u32, u32),
    /// With the probe count and the failure rate among them that reopens the circuit.
    FailureRate(u32, f64),
    /// Under an explicit rule: successes must clearly outnumber failures.
    Adaptive,
    /// Under the default rule: closes unless nearly all probes fail, and waits for no probe.
    RateLimited,
}

impl ProbePolicy {
    pub(super) fn from_settings(settings: &Settings) -> Self {
        let probe_count = settings.probes.unwrap_or(1);
        let successes_to_close = settings.successes_to_close.or(settings.probes);
        match (settings.probe_failure_rate, successes_to_close) {
            (Some(threshold), _) => Self::FailureRate(probe_count, threshold),
            (_, Some(success_count)) => Self::Fixed(probe_count, success_count),
            _ if settings.has_failure_rule() => Self::Adaptive,
            _ => Self::RateLimited,
        }
    }

    pub(super) fn is_adaptive(self) -> bool {
        matches!(self, Self::Adaptive | Self::RateLimited)
    }
}

/// What the probes of one outage have shown.
#[derive(Default)]
pub(super) struct ProbeResults {
    /// Successes less a penalty for each failure, from 0.
    score: u64,
    /// These two are of the current round.
    success_count: u32,
    failure_count: u32,
    has_failed: bool,
    has_mixed_results: bool,
}

impl ProbeResults {
    pub(super) fn start_round(&mut self) {
        (self.success_count, self.failure_count) = (0, 0);
    }

    pub(super) fn reset_score(&mut self) {
        self.score = 0;
    }

    pub(super) fn record_success(&mut self) {
        self.score += SUCCESS_SCORE;
        self.success_count = self.success_count.saturating_add(1);
    }

    /// Returns the evidence on which the circuit must reopen, if it must.
    pub(super) fn record_failure(&mut self, policy: ProbePolicy) -> Option<Evidence> {
        self.failure_count = self.failure_count.saturating_add(1);
        self.has_failed = true;
        self.has_mixed_results |= self.score > 0;
        let (must_reopen, penalty) = match policy {
            ProbePolicy::Fixed(..) => (true, self.score),
            ProbePolicy::FailureRate(count, rate) => (self.reaches_rate(count, rate), self.score),
            ProbePolicy::Adaptive => (self.score == 0, 2 * SUCCESS_SCORE),
            ProbePolicy::RateLimited => (self.score == 0, 1),
        };
        self.score = self.score.saturating_sub(penalty);
        must_reopen.then(|| Evidence::new(self.failure_count.into(), self.count_results().into()))
    }

    pub(super) fn has_recovered(&self, policy: ProbePolicy) -> bool {
        match policy {
            ProbePolicy::Fixed(_, success_count) => {
                self.score / SUCCESS_SCORE >= success_count.into()
            }
            ProbePolicy::FailureRate(count, rate) => {
                self.count_results() >= count && !self.reaches_rate(count, rate)
            }
            ProbePolicy::Adaptive => self.score >= 3 * SUCCESS_SCORE,
            ProbePolicy::RateLimited => self.score >= 3 * SUCCESS_SCORE - 1,
        }
    }

    /// Whether the backend never stopped serving.
    pub(super) fn is_false_alarm(&self) -> bool {
        !self.has_failed || self.has_mixed_results
    }

    pub(super) fn compute_slot_count(&self, policy: ProbePolicy) -> usize {
        match policy {
            ProbePolicy::Fixed(count, _) => count as usize,
            ProbePolicy::FailureRate(count, _) => {
                count.saturating_sub(self.count_results()) as usize
            }
            _ => 1 + self.score as usize,
        }
    }

    fn reaches_rate(&self, probe_count: u32, threshold: f64) -> bool {
        f64::from(self.failure_count) / f64::from(probe_count) >= threshold
    }

    fn count_results(&self) -> u32 {
        self.success_count.saturating_add(self.failure_count)
    }
}
