//! The backoff and budget of retries on one service.

use std::time::Duration;

use tower::retry::budget::Budget;

use super::attempt::Progress;
use super::budget::RatioBudget;
use super::policy::Strategy;
use super::protocol::{AttemptFailure, Cause};
use super::safety::{SafetyRules, StopReason};
use super::settings::RetrySettings;
use super::telemetry;
use crate::shards::ShardedArc;

/// The state that a layer shares with all its services.
#[derive(Debug)]
pub(super) struct Shared<C> {
    pub(super) rules: SafetyRules<C>,
    pub(super) settings: RetrySettings,
    pub(super) budget: RatioBudget,
}

impl<C> Shared<C> {
    pub(super) fn new(rules: SafetyRules<C>, settings: RetrySettings) -> Self {
        Self {
            budget: RatioBudget::new(settings.budget_ratio, settings.budget_reserve),
            rules,
            settings,
        }
    }
}

#[derive(Clone)]
pub(super) struct RetryStrategy<C> {
    shared: ShardedArc<Shared<C>>,
    backoff_exponent: u32,
}

impl<C> RetryStrategy<C> {
    pub(super) fn new(shared: ShardedArc<Shared<C>>) -> Self {
        Self {
            shared,
            backoff_exponent: 0,
        }
    }

    /// Adds jitter to `retry_after` too, so that clients given the same time do not return together.
    fn compute_delay(&mut self, retry_after: Duration) -> Duration {
        if !retry_after.is_zero() {
            self.backoff_exponent = 0;
        }
        let settings = &self.shared.settings;
        let multiplier = 2_u32.saturating_pow(self.backoff_exponent);
        let upper_bound = settings.initial_backoff.saturating_mul(multiplier);
        self.backoff_exponent += u32::from(retry_after.is_zero());
        let backoff = upper_bound.min(settings.max_backoff);
        retry_after.saturating_add(backoff.mul_f64(fastrand::f64()))
    }
}

impl<C: Clone + Send + Sync + 'static> Strategy for RetryStrategy<C> {
    type Classifier = C;

    fn get_rules(&self) -> &SafetyRules<C> {
        &self.shared.rules
    }

    fn record_failure(&mut self, failure: &AttemptFailure, progress: Progress) {
        let budget = &self.shared.budget;
        match (progress.failure_count, failure.is_skip()) {
            (1, true) => budget.cancel_deposit(),
            (1, false) => budget.charge_failure(),
            (_, true) => budget.refund_token(),
            (_, false) => budget.charge_failed_retry(),
        }
    }

    fn schedule_attempt(
        &mut self,
        failure: &AttemptFailure,
        progress: Progress,
    ) -> Result<Duration, StopReason> {
        match failure.cause {
            Cause::Refusal => return Err(StopReason::CircuitOpen),
            Cause::ReadinessError => return Err(StopReason::ReadinessError),
            _ => {}
        }
        let delay = self.compute_delay(failure.retry_after);
        let shared = &self.shared;
        if progress.failure_count >= shared.settings.max_attempts {
            return Err(StopReason::AttemptsExhausted);
        }
        if failure.retry_after > shared.settings.max_retry_after {
            return Err(StopReason::RetryAfterTooLong);
        }
        progress.limits.check_deadline(delay)?;
        if !shared.budget.withdraw() {
            return Err(StopReason::BudgetExhausted);
        }
        let name = shared.rules.name.as_deref();
        telemetry::record_retry(name, progress.failure_count, failure.cause, delay);
        Ok(delay)
    }
}
