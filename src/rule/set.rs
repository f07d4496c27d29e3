//! The explicit rules of one circuit, with their state.

use std::mem;

use super::consecutive::ConsecutiveFailures;
use super::count_window::CountWindow;
use super::custom::{Call, RuleTemplate, TripRule};
use super::rate::{RateConfig, Window};
use super::time_window::TimeWindow;
use crate::telemetry::{Evidence, Reason};
use crate::time::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RuleConfig {
    ConsecutiveFailures(u32),
    FailureRate(RateConfig),
    SlowCallRate(RateConfig),
    Custom(RuleTemplate),
}

/// What a rule counts as a failure.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RuleSubject {
    Failures,
    SlowCalls,
}

impl RuleConfig {
    pub(crate) fn get_subject(&self) -> RuleSubject {
        match self {
            Self::SlowCallRate(_) => RuleSubject::SlowCalls,
            _ => RuleSubject::Failures,
        }
    }

    fn get_reason(&self) -> Reason {
        match self {
            Self::ConsecutiveFailures(_) => Reason::ConsecutiveFailures,
            Self::FailureRate(_) => Reason::FailureRate,
            Self::SlowCallRate(_) => Reason::SlowCallRate,
            Self::Custom(_) => Reason::CustomRule,
        }
    }
}

enum RuleState {
    Consecutive(ConsecutiveFailures),
    CountWindow(CountWindow),
    TimeWindow(TimeWindow),
    Custom(Box<dyn TripRule>),
}

impl RuleState {
    fn new(config: &RuleConfig) -> Self {
        match config {
            RuleConfig::ConsecutiveFailures(threshold) => {
                Self::Consecutive(ConsecutiveFailures::new(*threshold))
            }
            RuleConfig::FailureRate(rate) | RuleConfig::SlowCallRate(rate) => match rate.window {
                Window::Calls(size) => Self::CountWindow(CountWindow::new(*rate, size)),
                Window::Time(duration) => Self::TimeWindow(TimeWindow::new(*rate, duration)),
            },
            RuleConfig::Custom(template) => Self::Custom(template.create_rule()),
        }
    }

    fn record_call(&mut self, call: &Call<'_>) -> Option<Evidence> {
        match self {
            Self::Consecutive(rule) => rule.record_call(call.is_failure),
            Self::CountWindow(rule) => rule.record_call(call),
            Self::TimeWindow(rule) => rule.record_call(call),
            Self::Custom(rule) if !call.is_failure && rule.is_at_rest() => None,
            Self::Custom(rule) => rule
                .trips(call)
                .then(|| Evidence::new(call.is_failure.into(), 1)),
        }
    }

    fn can_skip_successes(&self) -> bool {
        match self {
            Self::Consecutive(rule) => rule.can_skip_successes(),
            Self::CountWindow(rule) => rule.can_skip_successes(),
            Self::TimeWindow(_) => false,
            Self::Custom(rule) => rule.is_at_rest(),
        }
    }
}

#[derive(Default)]
pub(crate) struct RuleSet(Vec<(RuleConfig, RuleState)>);

impl RuleSet {
    pub(crate) fn new(configs: &[RuleConfig]) -> Self {
        let mut rules = Self::default();
        rules.apply_configs(configs);
        rules
    }

    /// Keeps the state of each rule that is unchanged.
    pub(crate) fn apply_configs(&mut self, configs: &[RuleConfig]) {
        let mut previous = mem::take(&mut self.0);
        for config in configs {
            self.0
                .push(match previous.iter().position(|(kept, _)| kept == config) {
                    Some(index) => previous.swap_remove(index),
                    None => (config.clone(), RuleState::new(config)),
                });
        }
    }

    /// Records `call` in the rules about `subject`, and returns the cause to open, if any.
    pub(crate) fn record_call(
        &mut self,
        subject: RuleSubject,
        call: &Call<'_>,
    ) -> Option<(Reason, Evidence)> {
        let mut rules = self
            .0
            .iter_mut()
            .filter(|(config, _)| config.get_subject() == subject);
        rules.find_map(|(config, state)| Some((config.get_reason(), state.record_call(call)?)))
    }

    pub(crate) fn can_skip_successes(&self) -> bool {
        self.0.iter().all(|(_, state)| state.can_skip_successes())
    }

    /// If only time windows need successes, the time until which they can merge them later.
    #[inline]
    pub(crate) fn compute_skip_deadline(&self) -> Option<Timestamp> {
        let active_rules = self
            .0
            .iter()
            .filter(|(_, state)| !state.can_skip_successes());
        let deadlines = active_rules.map(|(_, state)| match state {
            RuleState::TimeWindow(window) => window.compute_skip_deadline(),
            _ => None,
        });
        // `None` is the minimum.
        deadlines.min()?
    }
}
