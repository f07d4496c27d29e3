//! The keys from which `RetrySettings` deserializes.

use std::sync::Arc;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::RetrySettings;
use crate::settings::format::{ParseScalar, Scalar, Table, TableSchema, deserialize_root};

/// The keys are the names of the builder's methods, with the syntax of
/// [`Settings`](crate::Settings). `backoff` is a table of `initial` and `max`, and `budget` is a
/// table of `ratio` and `reserve`. Every key is optional.
impl<'de> Deserialize<'de> for RetrySettings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_root::<RawRetrySettings, D>(deserializer)
    }
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct RawRetrySettings {
    name: Scalar<Arc<str>>,
    max_attempts: Scalar<u32>,
    backoff: Table<RawBackoff>,
    budget: Table<RawBudget>,
    max_retry_after: Scalar<Duration>,
    max_body_size: Scalar<ByteSize>,
    assume_idempotent: Scalar<bool>,
    assume_no_redirects: Scalar<bool>,
}

impl TableSchema for RawRetrySettings {
    const EXPECTED_KEYS: &str = "retry settings";
    type Value = RetrySettings;

    fn into_value<E: Error>(self) -> Result<RetrySettings, E> {
        let defaults = RetrySettings::default();
        let backoff = self.backoff.0.unwrap_or_default();
        let budget = self.budget.0.unwrap_or_default();
        let settings = RetrySettings {
            name: self.name.0,
            max_attempts: self.max_attempts.0.unwrap_or(defaults.max_attempts),
            initial_backoff: backoff.initial.0.unwrap_or(defaults.initial_backoff),
            max_backoff: backoff.max.0.unwrap_or(defaults.max_backoff),
            budget_ratio: budget.ratio.0.unwrap_or(defaults.budget_ratio),
            budget_reserve: budget.reserve.0.unwrap_or(defaults.budget_reserve),
            max_retry_after: self.max_retry_after.0.unwrap_or(defaults.max_retry_after),
            max_body_size: (self.max_body_size.0).map_or(defaults.max_body_size, |size| size.0),
            assume_idempotent: (self.assume_idempotent.0).unwrap_or(defaults.assume_idempotent),
            assume_no_redirects: (self.assume_no_redirects.0)
                .unwrap_or(defaults.assume_no_redirects),
        };
        settings.validate_values().map_err(E::custom)?;
        Ok(settings)
    }
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct RawBackoff {
    initial: Scalar<Duration>,
    max: Scalar<Duration>,
}

impl TableSchema for RawBackoff {
    const EXPECTED_KEYS: &str = "`initial` and `max`";
    type Value = Self;

    fn into_value<E: Error>(self) -> Result<Self, E> {
        Ok(self)
    }
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct RawBudget {
    ratio: Scalar<f64>,
    reserve: Scalar<u32>,
}

impl TableSchema for RawBudget {
    const EXPECTED_KEYS: &str = "`ratio` and `reserve`";
    type Value = Self;

    fn into_value<E: Error>(self) -> Result<Self, E> {
        Ok(self)
    }
}

#[derive(PartialEq)]
struct ByteSize(usize);

impl ParseScalar for ByteSize {
    const EXPECTED: &str =
        r#"a whole number of bytes, or of kB, MB, GB, KiB, MiB or GiB, such as "64 KiB""#;

    fn parse_scalar(text: &str) -> Option<Self> {
        let digits = text.trim_end_matches(char::is_alphabetic);
        let multiplier = match text[digits.len()..].trim_end_matches('b') {
            "" => 1,
            "k" => 1_000,
            "m" => 1_000_000,
            "g" => 1_000_000_000,
            "ki" => 1 << 10,
            "mi" => 1 << 20,
            "gi" => 1 << 30,
            _ => return None,
        };
        let count: usize = digits.trim_end().parse().ok()?;
        count.checked_mul(multiplier).map(Self)
    }
}
