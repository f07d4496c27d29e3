//! Random settings, in a form that the tests can read back.

use std::ops::RangeInclusive;
use std::time::Duration;

use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use tower_breaker::{Circuit, DroppedCalls, Settings, Window};

use crate::support::{TotalFailuresRule, millis};

/// `None` leaves a setting at its default.
#[derive(Clone, Debug)]
pub struct SettingsSpec {
    pub consecutive_failures: Option<u32>,
    pub failure_rate: Option<RateSpec>,
    pub total_failure_threshold: Option<u32>,
    pub slow: Option<SlowCallSpec>,
    pub dropped_calls: DroppedCalls,
    pub wait: Option<WaitSpec>,
    pub max_retry_after: Duration,
    pub probes: Option<u32>,
    pub successes_to_close: Option<u32>,
    /// `probe_failure_rate`, in quarters.
    pub probe_failure_quarters: Option<u32>,
    pub probe_timeout: Duration,
    pub ramp: Option<Duration>,
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateSpec {
    pub quarters: u32,
    pub window: Window,
    pub minimum_calls: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct ProbeRateSpec {
    probe_count: u32,
    quarters: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct SlowCallSpec {
    pub limit: Duration,
    pub rate: Option<RateSpec>,
}

#[derive(Clone, Copy, Debug)]
pub enum WaitSpec {
    Fixed(Duration),
    Backoff {
        initial: Duration,
        max: Duration,
        jitter: f64,
        multiplier: u32,
    },
}

impl SettingsSpec {
    pub fn build_settings(&self) -> Settings {
        fn apply_option<T>(
            settings: Settings,
            value: Option<T>,
            setter: fn(Settings, T) -> Settings,
        ) -> Settings {
            value.into_iter().fold(settings, setter)
        }
        let mut settings = Circuit::builder()
            .dropped_calls(self.dropped_calls)
            .max_retry_after(self.max_retry_after)
            .probe_timeout(self.probe_timeout)
            .dry_run(self.dry_run);
        settings = apply_option(
            settings,
            self.consecutive_failures,
            Settings::consecutive_failures,
        );
        settings = apply_option(settings, self.failure_rate, |settings, rate| {
            settings.failure_rate(rate.get_threshold(), rate.window, rate.minimum_calls)
        });
        settings = apply_option(
            settings,
            self.total_failure_threshold.map(TotalFailuresRule),
            Settings::rule,
        );
        settings = apply_option(
            settings,
            self.get_slow_call_limit(),
            Settings::slow_call_limit,
        );
        settings = apply_option(settings, self.get_slow_call_rate(), |settings, rate| {
            settings.slow_call_rate(rate.get_threshold(), rate.window, rate.minimum_calls)
        });
        settings = apply_option(settings, self.wait, |settings, wait| match wait {
            WaitSpec::Fixed(wait) => settings.wait(wait),
            WaitSpec::Backoff {
                initial,
                max,
                jitter,
                multiplier,
            } => settings
                .backoff(initial, max, jitter)
                .backoff_multiplier(multiplier.into()),
        });
        settings = apply_option(settings, self.probes, Settings::probes);
        settings = apply_option(
            settings,
            self.successes_to_close,
            Settings::successes_to_close,
        );
        settings = apply_option(
            settings,
            self.probe_failure_quarters,
            |settings, quarters| settings.probe_failure_rate(f64::from(quarters) / 4.0),
        );
        apply_option(settings, self.ramp, Settings::ramp)
    }

    /// Replaces the probe policy, if `probe_rate` is set.
    pub fn with_probe_rate(self, probe_rate: Option<ProbeRateSpec>) -> Self {
        let Some(ProbeRateSpec {
            probe_count,
            quarters,
        }) = probe_rate
        else {
            return self;
        };
        Self {
            probes: Some(probe_count),
            successes_to_close: None,
            probe_failure_quarters: Some(quarters),
            ..self
        }
    }

    pub fn get_slow_call_limit(&self) -> Option<Duration> {
        self.slow.map(|slow| slow.limit)
    }

    pub fn get_slow_call_rate(&self) -> Option<RateSpec> {
        self.slow?.rate
    }

    /// `None` if probes are adaptive.
    pub fn get_probe_limit(&self) -> Option<usize> {
        let limit = self.probes.or(self.successes_to_close.and(Some(1)));
        limit.map(|limit| limit as usize)
    }

    /// The minimum time for which a probe with no outcome keeps its slot.
    pub fn get_min_slot_duration(&self) -> Duration {
        let has_failure_rule = self
            .consecutive_failures
            .or(self.total_failure_threshold)
            .is_some()
            || self.failure_rate.is_some();
        let min_probe_interval = match self.wait {
            _ if has_failure_rule || self.get_probe_limit().is_some() => Duration::MAX,
            Some(WaitSpec::Fixed(wait)) => wait,
            Some(WaitSpec::Backoff {
                initial, jitter, ..
            }) => initial.mul_f64(1.0 - jitter),
            None => millis(250),
        };
        self.probe_timeout.min(min_probe_interval)
    }
}

impl RateSpec {
    fn get_threshold(self) -> f64 {
        f64::from(self.quarters) / 4.0
    }
}

/// All durations are multiples of 100 ms, so that steps often land exactly on a deadline.
pub fn generate_duration(range: RangeInclusive<u64>) -> impl Strategy<Value = Duration> {
    range.prop_map(|tenths| millis(100 * tenths))
}

fn generate_rate() -> impl Strategy<Value = RateSpec> {
    // A 64th of these windows is under 100 ms, so no call leaves one early.
    let by_time = (generate_duration(1..=60).prop_map(Window::Time), 1..=4u32);
    let by_calls = (1..=6u32).prop_flat_map(|size| (Just(Window::Calls(size)), 1..=size));
    (1..=4u32, prop_oneof![by_time, by_calls]).prop_map(|(quarters, (window, minimum_calls))| {
        RateSpec {
            quarters,
            window,
            minimum_calls,
        }
    })
}

pub fn generate_slow_call_spec() -> impl Strategy<Value = Option<SlowCallSpec>> {
    let slow = (generate_duration(5..=20), option::of(generate_rate()));
    option::weighted(
        0.4,
        slow.prop_map(|(limit, rate)| SlowCallSpec { limit, rate }),
    )
}

pub fn generate_probe_rate() -> impl Strategy<Value = Option<ProbeRateSpec>> {
    let probe_rate = (1..=5u32, 1..=4u32).prop_map(|(probe_count, quarters)| ProbeRateSpec {
        probe_count,
        quarters,
    });
    option::weighted(0.25, probe_rate)
}

fn generate_wait(jitter: f64) -> impl Strategy<Value = WaitSpec> {
    let backoff = move |(initial, extra, multiplier)| WaitSpec::Backoff {
        multiplier,
        initial,
        max: initial + extra,
        jitter,
    };
    prop_oneof![
        generate_duration(0..=10).prop_map(WaitSpec::Fixed),
        (
            generate_duration(1..=5),
            generate_duration(0..=120),
            1..=3u32
        )
            .prop_map(backoff),
    ]
}

prop_compose! {
    /// Settings whose every effect is documented exactly.
    pub fn generate_fixed_spec(slow: Option<SlowCallSpec>)(
        failures in 1..=3u32,
        failure_rate in option::of(generate_rate()),
        has_both_rules in any::<bool>(),
        dropped_calls in select(&[DroppedCalls::Ignore, DroppedCalls::Fail]),
        wait in generate_wait(0.0),
        max_retry_after in generate_duration(0..=150),
        (probes, successes_to_close) in (option::of(1..=3u32), option::of(1..=3u32))
            .prop_filter("one is set", |(probes, successes)| probes.or(*successes).is_some()),
        probe_timeout in generate_duration(1..=30),
        dry_run in proptest::bool::weighted(0.1),
    ) -> SettingsSpec {
        SettingsSpec {
            consecutive_failures: (has_both_rules || failure_rate.is_none()).then_some(failures),
            failure_rate,
            total_failure_threshold: None,
            slow,
            dropped_calls,
            wait: Some(wait),
            max_retry_after,
            probes,
            successes_to_close,
            probe_failure_quarters: None,
            probe_timeout,
            ramp: None,
            dry_run,
        }
    }
}

prop_compose! {
    /// Any mix of default and explicit settings. The AIMD ramp needs all of them to be default.
    pub fn generate_any_spec()(
        fixed in generate_fixed_spec(None),
        [has_rules, has_wait, has_probes, has_drop_policy] in prop_oneof![Just([false; 4]), any::<[bool; 4]>()],
        total_failure_threshold in option::weighted(0.3, 1..=4u32),
        slow in generate_slow_call_spec(),
        wait in generate_wait(0.5),
        probe_rate in generate_probe_rate(),
        ramp in option::weighted(0.3, generate_duration(0..=100)),
    ) -> SettingsSpec {
        SettingsSpec {
            consecutive_failures: fixed.consecutive_failures.filter(|_| has_rules),
            failure_rate: fixed.failure_rate.filter(|_| has_rules),
            total_failure_threshold: total_failure_threshold.filter(|_| has_rules),
            slow,
            dropped_calls: if has_drop_policy { fixed.dropped_calls } else { DroppedCalls::Judge },
            wait: has_wait.then_some(wait),
            probes: fixed.probes.filter(|_| has_probes),
            successes_to_close: fixed.successes_to_close.filter(|_| has_probes),
            ramp,
            ..fixed
        }
        .with_probe_rate(probe_rate.filter(|_| has_probes))
    }
}
