//! Calls that exceed the slow-call limit count while they are still in flight.

use std::time::Duration;

use tokio::time::advance;
use tower_breaker::{Circuit, Outcome, Reason, Settings, State, Window};

use crate::support::{advance_to_half_open, fail_until_open, millis, record_outcomes, secs};
use crate::{ONE_NANOSECOND, admit_calls, build_half_open_circuit};

const LIMIT: Duration = secs(2);
const SLOW_LATENCY: Duration = secs(3);

fn build_slow_call_settings() -> Settings {
    Circuit::builder().slow_call_limit(LIMIT)
}

async fn record_call_after(circuit: &Circuit, latency: Duration, outcome: Outcome) {
    let permit = circuit.try_acquire().unwrap();
    advance(latency).await;
    permit.record(outcome);
}

#[tokio::test(start_paused = true)]
async fn slow_calls_open_circuit_after_limit_and_stay_in_flight() {
    let circuit = build_slow_call_settings().build().unwrap();
    let hung = admit_calls(&circuit, 20);
    advance(LIMIT).await;
    assert_eq!(circuit.state(), State::Closed);

    advance(ONE_NANOSECOND).await;
    assert!(circuit.try_acquire().is_err());
    let snapshot = circuit.snapshot();
    assert_eq!((snapshot.in_flight, snapshot.totals.slow), (20, 20));

    hung.into_iter()
        .for_each(|call| call.record(Outcome::Success));
    assert_eq!(circuit.snapshot().totals.succeeded, 20);
    assert_eq!(circuit.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn no_call_is_slow_without_slow_call_limit() {
    for (stall_detection, expected) in [(true, Reason::Stalled), (false, Reason::New)] {
        let circuit = Circuit::builder()
            .stall_detection(stall_detection)
            .build()
            .unwrap();
        let _hung = admit_calls(&circuit, 1000);
        advance(secs(3600)).await;
        let snapshot = circuit.snapshot();
        assert_eq!((snapshot.reason, snapshot.totals.slow), (expected, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn slow_call_counts_as_one_failure_for_any_outcome() {
    for outcome in [Outcome::Success, Outcome::Failure, Outcome::Ignored] {
        let circuit = build_slow_call_settings()
            .consecutive_failures(2)
            .build()
            .unwrap();
        record_call_after(&circuit, SLOW_LATENCY, outcome).await;
        assert_eq!(circuit.state(), State::Closed, "{outcome:?}");
        record_outcomes(&circuit, Outcome::Failure, 1);
        assert_eq!(circuit.state(), State::Open, "{outcome:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn slow_call_rate_opens_exactly_at_threshold() {
    for window in [Window::Calls(10), Window::Time(secs(60))] {
        let circuit = build_slow_call_settings()
            .slow_call_rate(0.5, window, 4)
            .build()
            .unwrap();
        for latency in [LIMIT, SLOW_LATENCY, millis(1), millis(1), SLOW_LATENCY] {
            record_call_after(&circuit, latency, Outcome::Success).await;
        }
        let _third_of_six = admit_calls(&circuit, 1);
        assert_eq!(circuit.state(), State::Closed);

        advance(SLOW_LATENCY).await;
        assert_eq!(circuit.snapshot().reason, Reason::SlowCallRate);
    }
}

#[tokio::test(start_paused = true)]
async fn failure_rules_use_outcome_of_slow_call_under_slow_call_rate() {
    let settings = build_slow_call_settings().slow_call_rate(1.0, Window::Calls(10), 10);
    let circuit = settings.consecutive_failures(2).build().unwrap();
    for outcome in [
        Outcome::Failure,
        Outcome::Success,
        Outcome::Failure,
        Outcome::Failure,
    ] {
        record_call_after(&circuit, SLOW_LATENCY, outcome).await;
    }
    assert_eq!(circuit.snapshot().reason, Reason::ConsecutiveFailures);
}

#[tokio::test(start_paused = true)]
async fn quick_failures_reach_default_rule_but_not_slow_call_rate() {
    let settings = build_slow_call_settings().slow_call_rate(0.1, Window::Calls(2), 1);
    let circuit = settings.build().unwrap();
    fail_until_open(&circuit);
    assert_eq!(circuit.snapshot().reason, Reason::FailureDebt);
}

#[tokio::test(start_paused = true)]
async fn slow_probe_reopens_circuit() {
    let circuit = build_half_open_circuit(build_slow_call_settings().probes(1)).await;
    record_call_after(&circuit, LIMIT + ONE_NANOSECOND, Outcome::Success).await;
    assert_eq!(circuit.snapshot().reason, Reason::ProbeFailed);

    advance_to_half_open(&circuit).await;
    record_call_after(&circuit, LIMIT, Outcome::Success).await;
    assert_eq!(circuit.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn streaming_call_never_becomes_slow() {
    let circuit = build_slow_call_settings()
        .consecutive_failures(1)
        .build()
        .unwrap();
    let mut stream = circuit.try_acquire().unwrap();
    advance(LIMIT).await;
    stream.mark_delivering();
    advance(secs(3600)).await;
    assert_eq!(circuit.state(), State::Closed);

    stream.record(Outcome::Failure);
    assert_eq!(circuit.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn slow_call_from_before_reset_does_not_open_circuit() {
    let circuit = build_slow_call_settings()
        .consecutive_failures(1)
        .build()
        .unwrap();
    let _old = admit_calls(&circuit, 1);
    circuit.reset();
    advance(SLOW_LATENCY).await;
    assert_eq!(circuit.state(), State::Closed);
    assert_eq!(circuit.snapshot().totals.slow, 1);
}
