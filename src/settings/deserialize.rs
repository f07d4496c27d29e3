//! The keys from which `Settings` deserializes.

use std::sync::Arc;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::format::{OneOrMany, ParseScalar, Scalar, Table, TableSchema, deserialize_root};
use super::{DEFAULT_BACKOFF_MULTIPLIER, DroppedCalls, OpenDuration, Settings};
use crate::rule::{RateConfig, RuleConfig, Window};

/// The keys are the names of the builder's methods, in snake_case, camelCase or kebab-case. A
/// missing, null or empty value takes its default. An unknown key or an invalid value is an error
/// that names the key.
///
/// ```
/// let settings: tower_breaker::Settings = toml::from_str(r#"
///     name = "billing"
///     failure_rate = { threshold = "50%", window = "10s", minimum_calls = 20 }
///     wait = "1m 30s"
/// "#)?;
/// let circuit = settings.build()?;
/// # Ok::<(), tower::BoxError>(())
/// ```
impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_root::<RawSettings, D>(deserializer)
    }
}

/// Stored files must load in every later release: add keys, and never rename or remove one.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct RawSettings {
    name: Scalar<Arc<str>>,
    consecutive_failures: Scalar<u32>,
    failure_rate: OneOrMany<RawRate>,
    slow_call_rate: OneOrMany<RawRate>,
    slow_call_limit: Scalar<Duration>,
    stall_detection: Scalar<bool>,
    min_stall_duration: Scalar<Duration>,
    dropped_calls: Scalar<DroppedCalls>,
    wait: Scalar<Duration>,
    backoff: Table<RawBackoff>,
    max_retry_after: Scalar<Duration>,
    probes: Scalar<u32>,
    successes_to_close: Scalar<u32>,
    probe_failure_rate: Scalar<f64>,
    probe_timeout: Scalar<Duration>,
    ramp: Scalar<Duration>,
    max_keys: Scalar<usize>,
    max_ejection_ratio: Scalar<f64>,
    dry_run: Scalar<bool>,
}

impl TableSchema for RawSettings {
    const EXPECTED_KEYS: &str = "circuit settings";
    type Value = Settings;

    fn into_value<E: Error>(self) -> Result<Settings, E> {
        let defaults = Settings::default();
        let (wait, backoff_multiplier) = match (self.wait.0, self.backoff.0) {
            (None, None) => (defaults.wait, defaults.backoff_multiplier),
            (Some(wait), None) => (OpenDuration::Fixed(wait), defaults.backoff_multiplier),
            (None, Some(backoff)) => backoff,
            (Some(_), Some(_)) => {
                return Err(E::custom(
                    "`wait` and `backoff` are mutually exclusive: remove one",
                ));
            }
        };
        let rules = (self.consecutive_failures.0.into_iter())
            .map(RuleConfig::ConsecutiveFailures)
            .chain(self.failure_rate.0.into_iter().map(RuleConfig::FailureRate))
            .chain((self.slow_call_rate.0.into_iter()).map(RuleConfig::SlowCallRate));
        let settings = Settings {
            name: self.name.0,
            rules: rules.collect(),
            slow_call_limit: self.slow_call_limit.0,
            stall_detection: self.stall_detection.0,
            min_stall_duration: (self.min_stall_duration.0).unwrap_or(defaults.min_stall_duration),
            dropped_calls: self.dropped_calls.0.unwrap_or(defaults.dropped_calls),
            wait,
            backoff_multiplier,
            max_retry_after: self.max_retry_after.0.unwrap_or(defaults.max_retry_after),
            probes: self.probes.0,
            successes_to_close: self.successes_to_close.0,
            probe_failure_rate: self.probe_failure_rate.0,
            probe_timeout: self.probe_timeout.0.unwrap_or(defaults.probe_timeout),
            ramp: self.ramp.0,
            max_keys: self.max_keys.0.unwrap_or(defaults.max_keys),
            max_ejection_ratio: (self.max_ejection_ratio.0).unwrap_or(defaults.max_ejection_ratio),
            dry_run: self.dry_run.0.unwrap_or(defaults.dry_run),
        };
        settings.validate_values().map_err(E::custom)?;
        Ok(settings)
    }
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct RawRate {
    threshold: Scalar<f64>,
    window: Scalar<Window>,
    minimum_calls: Scalar<u32>,
}

impl TableSchema for RawRate {
    const EXPECTED_KEYS: &str = "`threshold`, `window` and `minimum_calls`";
    type Value = RateConfig;

    fn into_value<E: Error>(self) -> Result<RateConfig, E> {
        Ok(RateConfig {
            threshold: self.threshold.require("threshold")?,
            window: self.window.require("window")?,
            minimum_calls: self.minimum_calls.require("minimum_calls")?,
        })
    }
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct RawBackoff {
    initial: Scalar<Duration>,
    max: Scalar<Duration>,
    jitter: Scalar<f64>,
    multiplier: Scalar<Multiplier>,
}

impl TableSchema for RawBackoff {
    const EXPECTED_KEYS: &str = "`initial`, `max` and optionally `jitter` and `multiplier`";
    type Value = (OpenDuration, f64);

    fn into_value<E: Error>(self) -> Result<Self::Value, E> {
        let backoff = OpenDuration::Backoff {
            initial: self.initial.require("initial")?,
            max: self.max.require("max")?,
            jitter: self.jitter.0.unwrap_or(0.0),
        };
        let multiplier = self.multiplier.0.map(|Multiplier(value)| value);
        Ok((backoff, multiplier.unwrap_or(DEFAULT_BACKOFF_MULTIPLIER)))
    }
}

/// Unlike a ratio, it is not a percentage.
#[derive(PartialEq)]
struct Multiplier(f64);

impl ParseScalar for Multiplier {
    const EXPECTED: &str = "a number of at least 1, such as 1.5";

    fn parse_scalar(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }
}

impl ParseScalar for Window {
    const EXPECTED: &str = r#"a number of calls, such as 100, or a duration, such as "10s""#;

    fn parse_scalar(text: &str) -> Option<Self> {
        let count_window = u32::parse_scalar(text).map(Self::Calls);
        count_window.or_else(|| Duration::parse_scalar(text).map(Self::Time))
    }
}

impl ParseScalar for DroppedCalls {
    const EXPECTED: &str = r#""judge", "ignore" or "fail""#;

    fn parse_scalar(text: &str) -> Option<Self> {
        match text {
            "judge" => Some(Self::Judge),
            "ignore" => Some(Self::Ignore),
            "fail" => Some(Self::Fail),
            _ => None,
        }
    }
}
