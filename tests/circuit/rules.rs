//! The explicit rules at their boundaries, and custom rules.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::{Instant, advance};
use tower_breaker::{Call, Circuit, Outcome, Reason, Settings, State, TripRule, Window};

use crate::support::{
    TotalFailuresRule, fail_until_open, millis, record_outcomes, secs, succeed_until_closed,
};
use crate::{ONE_NANOSECOND, build_half_open_circuit};

fn build_rate_settings(threshold: f64, window: Window, minimum_calls: u32) -> Settings {
    Circuit::builder().failure_rate(threshold, window, minimum_calls)
}

/// Makes a call for each letter: `s`uccess, `f`ailure or `i`gnored. Each must be admitted.
#[track_caller]
fn run_script(circuit: &Circuit, script: &str) -> State {
    for letter in script.chars() {
        let outcome = match letter {
            's' => Outcome::Success,
            'f' => Outcome::Failure,
            _ => Outcome::Ignored,
        };
        record_outcomes(circuit, outcome, 1);
    }
    circuit.state()
}

/// The last call of `script` opens a new circuit, and no earlier one does.
#[track_caller]
fn assert_script_opens_circuit(settings: &Settings, script: &str, reason: Reason) {
    let circuit = settings.clone().build().unwrap();
    assert_eq!(run_script(&circuit, script), State::Open, "{script}");
    assert_eq!(circuit.snapshot().reason, reason, "{script}");
}

#[tokio::test(start_paused = true)]
async fn consecutive_failures_reset_on_success_but_not_on_ignored_call() {
    let settings = Circuit::builder().consecutive_failures(3);
    for script in ["fff", "ffsffsfff", "fifif"] {
        assert_script_opens_circuit(&settings, script, Reason::ConsecutiveFailures);
    }
}

#[tokio::test(start_paused = true)]
async fn explicit_rule_replaces_default_rule() {
    let settings = Circuit::builder().consecutive_failures(500);
    assert_eq!(fail_until_open(&settings.build().unwrap()), 500);
}

#[tokio::test(start_paused = true)]
async fn failure_rate_requires_minimum_calls_but_not_full_window() {
    for window in [Window::Calls(100), Window::Time(secs(100))] {
        // In the last script it is a success that brings the calls up to the minimum.
        for script in ["fffff", "ffiiiiiifff", "ssfff", "ffffs"] {
            assert_script_opens_circuit(
                &build_rate_settings(0.5, window, 5),
                script,
                Reason::FailureRate,
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn failure_rate_opens_exactly_at_threshold() {
    for window in [Window::Calls(100), Window::Time(secs(100))] {
        for failure_count in 1..=100 {
            let circuit = build_rate_settings(failure_count as f64 / 100.0, window, 100)
                .build()
                .unwrap();
            record_outcomes(&circuit, Outcome::Success, 100 - failure_count);
            assert_eq!(fail_until_open(&circuit), failure_count);

            let circuit = build_rate_settings(failure_count as f64 / 100.0, window, 100)
                .build()
                .unwrap();
            record_outcomes(&circuit, Outcome::Failure, failure_count - 1);
            record_outcomes(&circuit, Outcome::Success, 101 - failure_count);
            assert_eq!(circuit.state(), State::Closed);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn count_window_slides_by_one_call() {
    let settings = build_rate_settings(0.5, Window::Calls(4), 4);
    for script in ["fssf", "fsssfsssfssf", "fssssssssff"] {
        assert_script_opens_circuit(&settings, script, Reason::FailureRate);
    }
    assert_script_opens_circuit(
        &build_rate_settings(1.0, Window::Calls(1), 1),
        "sssf",
        Reason::FailureRate,
    );
}

#[tokio::test(start_paused = true)]
async fn call_leaves_time_window_exactly_at_expiry() {
    for (interval, state) in [
        (secs(10) - ONE_NANOSECOND, State::Open),
        (secs(10), State::Closed),
    ] {
        let circuit = build_rate_settings(1.0, Window::Time(secs(10)), 3)
            .build()
            .unwrap();
        run_script(&circuit, "f");
        advance(secs(4)).await;
        run_script(&circuit, "f");
        advance(interval - secs(4)).await;
        assert_eq!(run_script(&circuit, "f"), state);
    }
}

#[tokio::test(start_paused = true)]
async fn failure_rate_matches_reference_model_on_random_calls() {
    let window_duration = secs(10);
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let window_size = rng.u32(5..40);
        let (threshold, minimum_calls) = (0.3 + rng.f64() * 0.4, rng.u32(1..=5));
        for window in [Window::Calls(window_size), Window::Time(window_duration)] {
            let circuit = build_rate_settings(threshold, window, minimum_calls)
                .build()
                .unwrap();
            let mut calls = VecDeque::new();
            for call_index in 0.. {
                // Further apart than a 64th of the window, so that none leave the window together.
                advance(millis(rng.u64(200..1500))).await;
                let is_failure = rng.u32(..200) < call_index;
                calls.push_front((Instant::now(), is_failure));
                match window {
                    Window::Calls(_) => calls.truncate(window_size as usize),
                    _ => calls.retain(|(ended, _)| ended.elapsed() < window_duration),
                }
                let failure_count = calls.iter().filter(|(_, is_failure)| *is_failure).count();
                let should_open = calls.len() >= minimum_calls as usize
                    && failure_count as f64 / calls.len() as f64 >= threshold;

                let state = run_script(&circuit, if is_failure { "f" } else { "s" });
                assert_eq!(state == State::Open, should_open, "seed {seed}, {window:?}");
                if should_open {
                    break;
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn expired_successes_do_not_delay_opening() {
    for (settings, interval, failure_count) in [
        (
            Circuit::builder().consecutive_failures(5),
            Duration::ZERO,
            5,
        ),
        (
            build_rate_settings(0.5, Window::Calls(20), 5),
            Duration::ZERO,
            10,
        ),
        (
            build_rate_settings(0.5, Window::Time(secs(10)), 5),
            secs(10),
            5,
        ),
    ] {
        for success_count in [20, 100_000] {
            let circuit = settings.clone().build().unwrap();
            record_outcomes(&circuit, Outcome::Success, success_count);
            advance(interval).await;
            assert_eq!(fail_until_open(&circuit), failure_count, "{settings:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn first_satisfied_rule_opens_circuit() {
    let settings = build_rate_settings(0.5, Window::Calls(6), 6)
        .consecutive_failures(3)
        .rule(TotalFailuresRule(5));
    assert_script_opens_circuit(&settings, "fff", Reason::ConsecutiveFailures);
    assert_script_opens_circuit(&settings, "sfsfsf", Reason::FailureRate);
    assert_script_opens_circuit(&settings, "fssfssfssfssf", Reason::CustomRule);
}

#[tokio::test(start_paused = true)]
async fn every_rule_resets_when_circuit_closes() {
    for settings in [
        Circuit::builder().consecutive_failures(4),
        build_rate_settings(0.5, Window::Calls(10), 4),
        build_rate_settings(0.5, Window::Time(secs(3600)), 4),
        Circuit::builder().rule(TotalFailuresRule(4)),
    ] {
        let circuit = build_half_open_circuit(settings).await;
        succeed_until_closed(&circuit);
        assert_eq!(fail_until_open(&circuit), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn custom_rule_is_cloned_for_each_circuit() {
    let settings = Circuit::builder().rule(TotalFailuresRule(2));
    let [first, second] = [(); 2].map(|()| settings.clone().build().unwrap());
    assert_eq!(run_script(&first, "f"), State::Closed);
    assert_eq!(run_script(&second, "f"), State::Closed);
    assert_eq!(run_script(&first, "f"), State::Open);
}

#[tokio::test(start_paused = true)]
async fn custom_rule_receives_outcomes_with_their_times() {
    #[derive(Clone)]
    struct RecordingRule(std::sync::mpsc::Sender<(bool, Instant)>);

    impl TripRule for RecordingRule {
        fn trips(&mut self, call: &Call<'_>) -> bool {
            self.0.send((call.failed(), call.now())).unwrap();
            false
        }
    }

    let (sender, received) = std::sync::mpsc::channel();
    let circuit = Circuit::builder()
        .rule(RecordingRule(sender))
        .build()
        .unwrap();
    let start = Instant::now();
    run_script(&circuit, "si");
    advance(secs(1)).await;
    run_script(&circuit, "if");

    let received: Vec<_> = received.try_iter().collect();
    assert_eq!(received, [(false, start), (true, start + secs(1))]);
}

#[tokio::test(start_paused = true)]
async fn simultaneous_failures_leave_time_window_together() {
    let settings = Circuit::builder().failure_rate(0.5, Window::Time(secs(10)), 4);
    let circuit = settings.build().unwrap();
    record_outcomes(&circuit, Outcome::Failure, 3);
    advance(secs(10)).await;
    record_outcomes(&circuit, Outcome::Success, 3);
    assert_eq!(fail_until_open(&circuit), 3);
}

#[test]
fn successes_skip_rule_while_is_at_rest() {
    #[derive(Clone)]
    struct SkippableRule;
    impl TripRule for SkippableRule {
        fn trips(&mut self, _: &Call<'_>) -> bool {
            true
        }

        fn is_at_rest(&self) -> bool {
            true
        }
    }

    let circuit = Circuit::builder().rule(SkippableRule).build().unwrap();
    record_outcomes(&circuit, Outcome::Success, 10);
    assert_eq!(fail_until_open(&circuit), 1);
}

#[tokio::test(start_paused = true)]
async fn simultaneous_successes_enter_and_leave_time_window_together() {
    // 40 successes at the start, and 20 at 5 s.
    for (interval, expected_count) in [(0, 60), (4, 60), (5, 20), (10, 4)] {
        let settings = Circuit::builder().failure_rate(0.5, Window::Time(secs(10)), 4);
        let circuit = settings.build().unwrap();
        record_outcomes(&circuit, Outcome::Success, 40);
        advance(secs(5)).await;
        record_outcomes(&circuit, Outcome::Success, 20);
        advance(secs(interval)).await;
        assert_eq!(fail_until_open(&circuit), expected_count, "{interval}");
    }
}

#[tokio::test(start_paused = true)]
async fn success_resets_consecutive_failures_beside_time_window() {
    let settings = Circuit::builder().failure_rate(0.9, Window::Time(secs(10)), 1);
    let circuit = settings.consecutive_failures(3).build().unwrap();
    record_outcomes(&circuit, Outcome::Success, 10);
    record_outcomes(&circuit, Outcome::Failure, 2);
    record_outcomes(&circuit, Outcome::Success, 1);
    assert_eq!(fail_until_open(&circuit), 3);
}
