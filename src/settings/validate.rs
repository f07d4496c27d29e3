//! Validates settings, with errors that name the setting and its valid values.

use std::error::Error;
use std::fmt::{self, Display};

use super::{DEFAULT_BACKOFF_MULTIPLIER, OpenDuration, Settings};
use crate::rule::{RateConfig, RuleConfig, Window};

const MIN_ONE_MESSAGE: &str = "must be at least 1";
const NON_ZERO_MESSAGE: &str = "must be above zero";

/// An invalid setting. The message names it and gives the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidSetting {
    setting: String,
    message: String,
}

impl InvalidSetting {
    pub(crate) fn new(setting: impl Display, message: impl Display) -> Self {
        Self {
            setting: setting.to_string(),
            message: message.to_string(),
        }
    }

    /// The setting's key in a settings file, such as `failure_rate.window`.
    pub fn setting(&self) -> &str {
        &self.setting
    }
}

impl Display for InvalidSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.setting, self.message)
    }
}

impl Error for InvalidSetting {}

type ValidationResult = Result<(), InvalidSetting>;

pub(crate) fn ensure_setting(
    is_valid: bool,
    setting: impl Display,
    message: impl Display,
) -> ValidationResult {
    if is_valid {
        return Ok(());
    }
    Err(InvalidSetting::new(setting, message))
}

impl Settings {
    pub(crate) fn validate_values(&self) -> ValidationResult {
        self.validate_rules()?;
        self.validate_backoff()?;
        self.validate_probes()?;
        for (duration, setting) in [
            (self.min_stall_duration, "min_stall_duration"),
            (self.probe_timeout, "probe_timeout"),
        ] {
            ensure_setting(!duration.is_zero(), setting, NON_ZERO_MESSAGE)?;
        }
        validate_ratio(self.max_ejection_ratio, "max_ejection_ratio")?;
        ensure_setting(self.max_keys > 0, "max_keys", MIN_ONE_MESSAGE)
    }

    /// Validates settings that are to replace those of a running circuit called `name`.
    pub(crate) fn validate_reconfiguration(&self, name: Option<&str>) -> ValidationResult {
        ensure_setting(
            self.name.is_none() || self.name.as_deref() == name,
            "name",
            "cannot change on a running circuit: omit it, or build a new circuit",
        )?;
        self.validate_values()
    }

    pub(super) fn validate_rules(&self) -> ValidationResult {
        for rule in self.rules.iter() {
            match rule {
                RuleConfig::ConsecutiveFailures(count) => {
                    ensure_setting(*count > 0, "consecutive_failures", MIN_ONE_MESSAGE)?;
                }
                RuleConfig::FailureRate(rate) => validate_rate(rate, "failure_rate")?,
                RuleConfig::SlowCallRate(rate) => validate_rate(rate, "slow_call_rate")?,
                RuleConfig::Custom(_) => {}
            }
        }
        match self.slow_call_limit {
            Some(limit) => ensure_setting(!limit.is_zero(), "slow_call_limit", NON_ZERO_MESSAGE),
            None => ensure_setting(
                !self.has_slow_call_rule(),
                "slow_call_limit",
                "must be set when `slow_call_rate` is set",
            ),
        }
    }

    pub(super) fn validate_backoff(&self) -> ValidationResult {
        let multiplier = self.backoff_multiplier;
        let OpenDuration::Backoff {
            initial,
            max,
            jitter,
        } = self.wait
        else {
            return ensure_setting(
                multiplier == DEFAULT_BACKOFF_MULTIPLIER,
                "backoff",
                format_args!(
                    "must be set when `backoff_multiplier` is {multiplier}: set it, or restore the \
                     default multiplier of {DEFAULT_BACKOFF_MULTIPLIER}"
                ),
            );
        };
        ensure_setting(!initial.is_zero(), "backoff.initial", NON_ZERO_MESSAGE)?;
        ensure_setting(
            max >= initial,
            "backoff.max",
            format_args!("must be at least `backoff.initial` ({initial:?}), but is {max:?}"),
        )?;
        ensure_setting(
            multiplier.is_finite() && multiplier >= 1.0,
            "backoff.multiplier",
            format_args!("must be finite and at least 1, but is {multiplier}"),
        )?;
        validate_ratio(jitter, "backoff.jitter")
    }

    pub(super) fn validate_probes(&self) -> ValidationResult {
        for (count, setting) in [
            (self.probes, "probes"),
            (self.successes_to_close, "successes_to_close"),
        ] {
            ensure_setting(count != Some(0), setting, MIN_ONE_MESSAGE)?;
        }
        let Some(threshold) = self.probe_failure_rate else {
            return Ok(());
        };
        validate_threshold(threshold, "probe_failure_rate")?;
        ensure_setting(
            self.probes.is_some(),
            "probes",
            "must be set to the number of calls that `probe_failure_rate` evaluates, such as 10",
        )?;
        ensure_setting(
            self.successes_to_close.is_none(),
            "successes_to_close",
            "must not be set together with `probe_failure_rate`: remove one",
        )
    }
}

fn validate_rate(rate: &RateConfig, rule_name: &str) -> ValidationResult {
    validate_threshold(rate.threshold, format_args!("{rule_name}.threshold"))?;
    let (is_empty, max_calls) = match rate.window {
        Window::Calls(call_count) => (call_count == 0, call_count),
        Window::Time(duration) => (duration.is_zero(), u32::MAX),
    };
    let setting = format_args!("{rule_name}.window");
    ensure_setting(!is_empty, setting, NON_ZERO_MESSAGE)?;
    let minimum_calls = rate.minimum_calls;
    let setting = format_args!("{rule_name}.minimum_calls");
    ensure_setting(minimum_calls > 0, setting, MIN_ONE_MESSAGE)?;
    ensure_setting(
        minimum_calls <= max_calls,
        setting,
        format_args!("must be at most the window of {max_calls} calls, but is {minimum_calls}"),
    )
}

fn validate_threshold(threshold: f64, setting: impl Display) -> ValidationResult {
    ensure_setting(
        threshold > 0.0 && threshold <= 1.0,
        setting,
        format_args!("must be above 0 and at most 1 (0.5 is 50%), but is {threshold}"),
    )
}

fn validate_ratio(ratio: f64, setting: &str) -> ValidationResult {
    ensure_setting(
        (0.0..=1.0).contains(&ratio),
        setting,
        format_args!("must be from 0 to 1 (0.2 is 20%), but is {ratio}"),
    )
}
