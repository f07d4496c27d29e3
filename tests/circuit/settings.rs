//! Validation of settings, extreme values, and use without a runtime.

mod recovery;
mod rules;
mod stalls;

use std::time::Duration;

use tokio::time::advance;
use tower_breaker::{Circuit, Outcome, Settings, State, Window};

use crate::support::{millis, record_outcomes, secs, succeed_until_closed};

const ZERO: Duration = Duration::ZERO;
const MAX: Duration = Duration::MAX;

#[track_caller]
fn assert_rejected(settings: Settings, name: &str) {
    let error = settings.build().unwrap_err();
    assert_eq!(error.setting(), name);
    assert!(
        error.to_string().starts_with(&format!("`{name}` must ")),
        "{error}"
    );
}

fn build_backoff(multiplier: f64) -> Settings {
    let settings = Circuit::builder().backoff(secs(8), secs(30), 0.0);
    settings.backoff_multiplier(multiplier)
}

fn build_probe_rate(threshold: f64) -> Settings {
    Circuit::builder().probes(10).probe_failure_rate(threshold)
}

#[test]
fn invalid_setting_is_named_in_error() {
    for (settings, name) in [
        (
            Settings::default().consecutive_failures(0),
            "consecutive_failures",
        ),
        (
            Settings::default()
                .consecutive_failures(1)
                .consecutive_failures(0),
            "consecutive_failures",
        ),
        (Settings::default().slow_call_limit(ZERO), "slow_call_limit"),
        (
            Settings::default().slow_call_rate(0.5, Window::Calls(10), 5),
            "slow_call_limit",
        ),
        (
            Settings::default().backoff(ZERO, secs(1), 0.0),
            "backoff.initial",
        ),
        (
            Settings::default().backoff(secs(2), secs(1), 0.0),
            "backoff.max",
        ),
        (
            Settings::default().backoff(secs(1), secs(2), -0.1),
            "backoff.jitter",
        ),
        (
            Settings::default().backoff(secs(1), secs(2), 20.0),
            "backoff.jitter",
        ),
        (
            Settings::default().backoff(secs(1), secs(2), f64::NAN),
            "backoff.jitter",
        ),
        (Settings::default().probes(0), "probes"),
        (
            Settings::default().successes_to_close(0),
            "successes_to_close",
        ),
        (Settings::default().probe_timeout(ZERO), "probe_timeout"),
        (Settings::default().max_keys(0), "max_keys"),
        (
            Settings::default().min_stall_duration(ZERO),
            "min_stall_duration",
        ),
        (
            Settings::default().max_ejection_ratio(1.1),
            "max_ejection_ratio",
        ),
        (
            Settings::default().max_ejection_ratio(f64::NAN),
            "max_ejection_ratio",
        ),
        (Settings::default().backoff_multiplier(1.5), "backoff"),
        (
            Settings::default().wait(secs(1)).backoff_multiplier(1.5),
            "backoff",
        ),
        (build_backoff(0.9), "backoff.multiplier"),
        (build_backoff(f64::NAN), "backoff.multiplier"),
        (build_backoff(f64::INFINITY), "backoff.multiplier"),
        (build_probe_rate(0.0), "probe_failure_rate"),
        (build_probe_rate(50.0), "probe_failure_rate"),
        (build_probe_rate(f64::NAN), "probe_failure_rate"),
        (
            build_probe_rate(0.5).successes_to_close(3),
            "successes_to_close",
        ),
        (Settings::default().probe_failure_rate(0.5), "probes"),
    ] {
        assert_rejected(settings, name);
    }
}

#[test]
fn invalid_rate_field_is_named_in_error() {
    let count_window = Window::Calls(10);
    for (threshold, window, minimum_calls, field) in [
        (f64::NAN, count_window, 5, "threshold"),
        (f64::INFINITY, count_window, 5, "threshold"),
        (0.0, count_window, 5, "threshold"),
        (-0.5, count_window, 5, "threshold"),
        (50.0, count_window, 5, "threshold"),
        (0.5, Window::Calls(0), 5, "window"),
        (0.5, Window::Time(ZERO), 5, "window"),
        (0.5, count_window, 0, "minimum_calls"),
        (0.5, count_window, 11, "minimum_calls"),
    ] {
        let build_settings = || Circuit::builder().slow_call_limit(secs(1));
        let failures = build_settings().failure_rate(threshold, window, minimum_calls);
        assert_rejected(failures, &format!("failure_rate.{field}"));
        let slow_calls = build_settings().slow_call_rate(threshold, window, minimum_calls);
        assert_rejected(slow_calls, &format!("slow_call_rate.{field}"));
    }
}

#[tokio::test(start_paused = true)]
async fn extreme_values_cause_no_panic() {
    for duration in [MAX, Duration::from_nanos(1)] {
        for settings in [
            Settings::default().wait(duration),
            Settings::default().wait(ZERO),
            Settings::default().backoff(duration, duration, 1.0),
            Settings::default().backoff(duration, MAX, 0.0),
            Settings::default().backoff(MAX, MAX, f64::EPSILON),
            Settings::default().max_retry_after(duration),
            Settings::default().probe_timeout(duration),
            Settings::default().ramp(duration),
            Settings::default().min_stall_duration(duration),
            build_backoff(f64::MAX),
            build_probe_rate(f64::MIN_POSITIVE).probes(u32::MAX),
            Settings::default().slow_call_limit(duration),
            Settings::default()
                .slow_call_limit(duration)
                .slow_call_rate(1.0, Window::Time(duration), 1),
            Settings::default().failure_rate(f64::MIN_POSITIVE, Window::Time(duration), 1),
            Settings::default().failure_rate(1.0, Window::Calls(u32::MAX), u32::MAX),
            Settings::default().consecutive_failures(u32::MAX),
            Settings::default()
                .probes(u32::MAX)
                .successes_to_close(u32::MAX),
        ] {
            let circuit = settings.build().unwrap();
            circuit.trip();
            for call_index in 0..500 {
                let permit = circuit.try_acquire();
                advance(secs(call_index)).await;
                match permit {
                    Ok(permit) if call_index % 100 < 50 => permit.record(Outcome::Success),
                    Ok(permit) => permit.record_retry_after(MAX),
                    Err(_) => {}
                }
            }
            let totals = circuit.snapshot().totals;
            assert_eq!(totals.succeeded + totals.failed + totals.refused, 500);
        }
    }
}

#[test]
fn circuit_opens_and_recovers_without_runtime() {
    let settings = Circuit::builder().consecutive_failures(3).wait(millis(1));
    let circuit = settings.slow_call_limit(secs(3600)).build().unwrap();
    drop(circuit.try_acquire());
    record_outcomes(&circuit, Outcome::Failure, 3);
    assert_eq!(circuit.snapshot().totals.opened, 1);

    std::thread::sleep(millis(2));
    assert_eq!(circuit.state(), State::HalfOpen);
    succeed_until_closed(&circuit);
}
