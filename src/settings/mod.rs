//! The settings of a circuit, and their defaults.

mod builder;
#[cfg(feature = "serde")]
mod deserialize;
#[cfg(feature = "serde")]
pub(crate) mod format;
mod overrides;
mod rule_list;
#[cfg(feature = "serde")]
mod serialize;
mod validate;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::overrides::SettingsOverride;
use self::rule_list::RuleList;
pub use self::validate::InvalidSetting;
#[cfg(feature = "retry")]
pub(crate) use self::validate::ensure_setting;
use crate::rule::RuleSubject;

const DEFAULT_BACKOFF_MULTIPLIER: f64 = 2.0;

/// The settings of a circuit, and its builder. Each is optional.
///
/// Pass them to [`build`](Self::build) for a new circuit, or to
/// [`Circuit::reconfigure`](crate::Circuit::reconfigure) for a running one. With the `serde`
/// feature they also serialize and deserialize.
///
/// ```
/// use std::time::Duration;
/// use tower_breaker::{Circuit, Window};
///
/// let circuit = Circuit::builder()
///     .name("billing")
///     .consecutive_failures(5)
///     .failure_rate(0.5, Window::Time(Duration::from_secs(10)), 20)
///     .backoff(Duration::from_secs(1), Duration::from_secs(60), 0.2)
///     .build()?;
/// # Ok::<(), tower_breaker::InvalidSetting>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Settings {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) rules: RuleList,
    pub(crate) slow_call_limit: Option<Duration>,
    pub(crate) stall_detection: Option<bool>,
    pub(crate) min_stall_duration: Duration,
    pub(crate) dropped_calls: DroppedCalls,
    pub(crate) wait: OpenDuration,
    pub(crate) backoff_multiplier: f64,
    pub(crate) max_retry_after: Duration,
    pub(crate) probes: Option<u32>,
    pub(crate) successes_to_close: Option<u32>,
    pub(crate) probe_failure_rate: Option<f64>,
    pub(crate) probe_timeout: Duration,
    pub(crate) ramp: Option<Duration>,
    pub(crate) max_keys: usize,
    pub(crate) max_ejection_ratio: f64,
    pub(crate) dry_run: bool,
}

/// How to count a call whose future is dropped before it completes, as by an outer timeout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DroppedCalls {
    /// Classifies each drop by its latency. It is a failure in two cases:
    ///
    /// - The call had waited at least 100 ms and over twice the typical latency. The first drop after
    ///   a success is exempt, since it may be a cancelled hedged request.
    /// - Over 100 drops that each waited the typical latency, and then one second, have passed
    ///   without a success.
    ///
    /// With `respond_when_open()` and the default rule only the second case applies, since remote
    /// clients cause the drops.
    #[default]
    Judge,
    /// Never as a failure. A backend that hangs behind an outer timeout may go undetected.
    Ignore,
    /// Always as a failure. Callers with short timeouts can open the circuit for all callers.
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OpenDuration {
    Adaptive,
    Fixed(Duration),
    Backoff {
        initial: Duration,
        max: Duration,
        jitter: f64,
    },
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: None,
            rules: RuleList::default(),
            slow_call_limit: None,
            stall_detection: None,
            min_stall_duration: Duration::from_secs(2),
            dropped_calls: DroppedCalls::Judge,
            wait: OpenDuration::Adaptive,
            backoff_multiplier: DEFAULT_BACKOFF_MULTIPLIER,
            max_retry_after: Duration::from_secs(60),
            probes: None,
            successes_to_close: None,
            probe_failure_rate: None,
            probe_timeout: Duration::from_secs(10),
            ramp: None,
            max_keys: 10_000,
            max_ejection_ratio: 2.0 / 3.0,
            dry_run: false,
        }
    }
}

impl Settings {
    pub(crate) fn has_failure_rule(&self) -> bool {
        self.rules
            .iter()
            .any(|rule| rule.get_subject() == RuleSubject::Failures)
    }

    pub(crate) fn has_slow_call_rule(&self) -> bool {
        self.rules
            .iter()
            .any(|rule| rule.get_subject() == RuleSubject::SlowCalls)
    }

    /// The minimum stall duration, if stall detection is enabled.
    #[inline]
    pub(crate) fn get_stall_duration(&self) -> Option<Duration> {
        let is_enabled = self
            .stall_detection
            .unwrap_or_else(|| !self.has_failure_rule());
        is_enabled.then_some(self.min_stall_duration)
    }

    /// Whether a rule, open duration or probe count is set, which disables the default ramp-up.
    pub(crate) fn has_explicit_policy(&self) -> bool {
        self.has_failure_rule()
            || self.wait != OpenDuration::Adaptive
            || self.probes.or(self.successes_to_close).is_some()
    }
}
