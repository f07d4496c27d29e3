//! Serializes `Settings` to the keys from which it deserializes.

use std::time::Duration;

use serde::ser::Error;
use serde::{Serialize, Serializer};

use super::format::format_duration;
use super::{DroppedCalls, OpenDuration, Settings};
use crate::rule::{RateConfig, RuleConfig, Window};

/// Writes each setting that differs from its default, so that the output deserializes to equal
/// settings. Invalid settings and a custom [`rule`](Settings::rule) are errors.
///
/// ```
/// let settings = tower_breaker::Circuit::builder().wait(std::time::Duration::from_secs(90));
/// assert_eq!(serde_json::to_string(&settings)?, r#"{"wait":"1m 30s"}"#);
/// # Ok::<(), tower::BoxError>(())
/// ```
impl Serialize for Settings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.validate_values().map_err(S::Error::custom)?;
        let defaults = Self::default();
        let (mut entries, default_entries) = (list_entries(self)?, list_entries(&defaults)?);
        entries.retain(|entry| !default_entries.contains(entry));
        serializer.collect_map(entries)
    }
}

type Entry<'a> = (&'static str, Value<'a>);

#[derive(PartialEq, Serialize)]
#[serde(untagged)]
enum Value<'a> {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Str(&'a str),
    String(String),
    List(Vec<Self>),
    #[serde(serialize_with = "serialize_entries")]
    Table(Vec<Entry<'a>>),
}

fn serialize_entries<S: Serializer>(
    entries: &[Entry<'_>],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|(key, value)| (key, value)))
}

fn list_entries<E: Error>(settings: &Settings) -> Result<Vec<Entry<'_>>, E> {
    // Without `..`, so that a new field does not compile until it is serialized.
    let Settings {
        ref name,
        ref rules,
        slow_call_limit,
        stall_detection,
        min_stall_duration,
        dropped_calls,
        wait,
        backoff_multiplier,
        max_retry_after,
        probes,
        successes_to_close,
        probe_failure_rate,
        probe_timeout,
        ramp,
        max_keys,
        max_ejection_ratio,
        dry_run,
    } = *settings;
    let mut consecutive_failures = None;
    let (mut failure_rates, mut slow_call_rates) = (Vec::new(), Vec::new());
    for rule in rules.iter() {
        match *rule {
            RuleConfig::ConsecutiveFailures(count) => consecutive_failures = Some(count.into()),
            RuleConfig::FailureRate(rate) => failure_rates.push(rate.into()),
            RuleConfig::SlowCallRate(rate) => slow_call_rates.push(rate.into()),
            RuleConfig::Custom(_) => {
                return Err(E::custom(
                    "a custom `rule` is code and cannot be serialized",
                ));
            }
        }
    }
    let open_duration = match wait {
        OpenDuration::Adaptive => ("wait", None),
        OpenDuration::Fixed(duration) => ("wait", Some(duration.into())),
        OpenDuration::Backoff {
            initial,
            max,
            jitter,
        } => {
            let entries = vec![
                ("initial", initial.into()),
                ("max", max.into()),
                ("jitter", Value::Float(jitter)),
                ("multiplier", Value::Float(backoff_multiplier)),
            ];
            ("backoff", Some(Value::Table(entries)))
        }
    };
    let entries = [
        ("name", name.as_deref().map(Value::Str)),
        ("consecutive_failures", consecutive_failures),
        ("failure_rate", Some(failure_rates.into())),
        ("slow_call_rate", Some(slow_call_rates.into())),
        ("slow_call_limit", slow_call_limit.map(Value::from)),
        ("stall_detection", stall_detection.map(Value::Bool)),
        ("min_stall_duration", Some(min_stall_duration.into())),
        ("dropped_calls", Some(dropped_calls.into())),
        open_duration,
        ("max_retry_after", Some(max_retry_after.into())),
        ("probes", probes.map(Value::from)),
        ("successes_to_close", successes_to_close.map(Value::from)),
        ("probe_failure_rate", probe_failure_rate.map(Value::Float)),
        ("probe_timeout", Some(probe_timeout.into())),
        ("ramp", ramp.map(Value::from)),
        ("max_keys", Some(max_keys.into())),
        ("max_ejection_ratio", Some(Value::Float(max_ejection_ratio))),
        ("dry_run", Some(Value::Bool(dry_run))),
    ];
    let entries = entries.into_iter();
    Ok(entries
        .filter_map(|(key, value)| Some((key, value?)))
        .collect())
}

impl From<u32> for Value<'_> {
    fn from(count: u32) -> Self {
        Self::Integer(count.into())
    }
}

/// A TOML integer cannot exceed `i64::MAX`.
impl From<usize> for Value<'_> {
    fn from(count: usize) -> Self {
        i64::try_from(count).map_or_else(|_| Self::String(count.to_string()), Self::Integer)
    }
}

impl From<Duration> for Value<'_> {
    fn from(duration: Duration) -> Self {
        Self::String(format_duration(duration))
    }
}

impl From<DroppedCalls> for Value<'_> {
    fn from(policy: DroppedCalls) -> Self {
        Self::Str(match policy {
            DroppedCalls::Judge => "judge",
            DroppedCalls::Ignore => "ignore",
            DroppedCalls::Fail => "fail",
        })
    }
}

impl From<RateConfig> for Value<'_> {
    fn from(rate: RateConfig) -> Self {
        let window = match rate.window {
            Window::Calls(call_count) => call_count.into(),
            Window::Time(duration) => duration.into(),
        };
        Self::Table(vec![
            ("threshold", Self::Float(rate.threshold)),
            ("window", window),
            ("minimum_calls", rate.minimum_calls.into()),
        ])
    }
}

/// A single table is written without a list, so that an environment variable can override its keys.
impl From<Vec<Self>> for Value<'_> {
    fn from(tables: Vec<Self>) -> Self {
        <[Self; 1]>::try_from(tables).map_or_else(Self::List, |[table]| table)
    }
}
