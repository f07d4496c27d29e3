//! Ramp-up after a circuit closes: the linear ramp and the AIMD concurrency limit.

use std::time::Duration;

use tokio::time::advance;
use tower_breaker::{Circuit, Outcome, Settings, State};

use crate::load::{LoadGenerator, ScriptedResult};
use crate::support::{advance_to_half_open, fail_until_open, millis, secs, succeed_until_closed};
use crate::{
    ONE_NANOSECOND, admit_calls, admit_until_refused, build_half_open_circuit, complete_calls_after,
};

const SUCCESS_LATENCY: Duration = millis(200);
const TIMEOUT: Duration = secs(1);
/// `SUCCESS_LATENCY` plus an eighth of the difference to `TIMEOUT`.
const TARGET_LATENCY: Duration = millis(300);

/// An outage in which one probe fails after `failure_latency`, and the next ones succeed.
async fn simulate_outage(circuit: &Circuit, failure_latency: Duration) {
    fail_until_open(circuit);
    advance_to_half_open(circuit).await;
    complete_calls_after(failure_latency, Outcome::Failure, admit_calls(circuit, 1)).await;
    advance_to_half_open(circuit).await;
    while circuit.state() != State::Closed {
        complete_calls_after(SUCCESS_LATENCY, Outcome::Success, admit_calls(circuit, 1)).await;
    }
}

/// A circuit that has just recovered from its second consecutive outage.
async fn build_reopened_circuit(settings: Settings, failure_latency: Duration) -> Circuit {
    let circuit = settings.build().unwrap();
    simulate_outage(&circuit, failure_latency).await;
    assert!(
        !circuit.snapshot().ramping,
        "the first outage must not start a ramp"
    );
    simulate_outage(&circuit, failure_latency).await;
    circuit
}

async fn build_overloaded_circuit() -> Circuit {
    build_reopened_circuit(Circuit::builder(), TIMEOUT).await
}

/// How many calls may be in flight.
fn measure_concurrency_limit(circuit: &Circuit) -> usize {
    let calls = admit_until_refused(circuit).into_iter();
    calls.map(|call| call.record(Outcome::Ignored)).count()
}

#[tokio::test(start_paused = true)]
async fn linear_ramp_raises_admission_ratio_evenly() {
    let circuit = build_half_open_circuit(Circuit::builder().ramp(secs(10))).await;
    succeed_until_closed(&circuit);

    for second in 0..12 {
        let mut admitted_count = 0_u32;
        for _ in 0..1000 {
            advance(millis(1)).await;
            if let Ok(permit) = circuit.try_acquire() {
                permit.record(Outcome::Success);
                admitted_count += 1;
            }
        }
        let expected = (second * 100 + 50).min(1000);
        assert!(
            admitted_count.abs_diff(expected) <= 2,
            "{admitted_count} in second {second}"
        );
        assert_eq!(circuit.state(), State::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn failures_during_ramp_reopen_circuit() {
    let circuit =
        build_half_open_circuit(Circuit::builder().consecutive_failures(2).ramp(secs(10))).await;
    succeed_until_closed(&circuit);
    advance(secs(5)).await;
    for permit in (0..4).filter_map(|_| circuit.try_acquire().ok()) {
        permit.record(Outcome::Failure);
    }
    assert_eq!(circuit.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn zero_ramp_or_explicit_setting_disables_concurrency_limit() {
    let build_default = Circuit::builder;
    for settings in [
        build_default().ramp(Duration::ZERO),
        build_default().consecutive_failures(3),
        build_default().wait(secs(1)),
        build_default().probes(1),
    ] {
        assert_eq!(
            measure_concurrency_limit(&build_reopened_circuit(settings, TIMEOUT).await),
            1000
        );
    }
}

#[tokio::test(start_paused = true)]
async fn concurrency_limit_applies_only_if_failure_latency_exceeds_twice_success_latency() {
    for (failure_latency, expected) in [
        (SUCCESS_LATENCY * 2, 1000),
        (SUCCESS_LATENCY * 2 + ONE_NANOSECOND, 1),
    ] {
        let circuit = build_reopened_circuit(Circuit::builder(), failure_latency).await;
        assert_eq!(circuit.snapshot().ramping, expected == 1);
        assert_eq!(measure_concurrency_limit(&circuit), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn concurrency_limit_rises_with_quick_successes_and_halves_with_slow_failures() {
    let circuit = build_overloaded_circuit().await;
    for (latency, outcome, call_count, expected) in [
        (SUCCESS_LATENCY, Outcome::Success, 1, 2),
        (TARGET_LATENCY, Outcome::Success, 2, 4),
        (SUCCESS_LATENCY, Outcome::Success, 3, 7),
        (TARGET_LATENCY + ONE_NANOSECOND, Outcome::Success, 7, 7),
        (TARGET_LATENCY, Outcome::Failure, 1, 7),
        (TARGET_LATENCY + ONE_NANOSECOND, Outcome::Failure, 1, 4),
    ] {
        complete_calls_after(latency, outcome, admit_calls(&circuit, call_count)).await;
        assert_eq!(
            measure_concurrency_limit(&circuit),
            expected,
            "{outcome:?} after {latency:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn concurrency_limit_doubles_while_calls_have_no_outcome() {
    let circuit = build_overloaded_circuit().await;
    let mut polls = Vec::new();
    for expected in [1, 2, 4, 8] {
        polls.extend(admit_until_refused(&circuit));
        assert_eq!(polls.len(), expected);
        advance(TIMEOUT).await;
    }
}

#[tokio::test(start_paused = true)]
async fn concurrency_limit_ends_when_latency_is_high_at_any_load() {
    for mut load in LoadGenerator::from_rates(&[100.0]) {
        load.circuit = build_overloaded_circuit().await;
        load.generate_load(secs(6), |_| ScriptedResult::Success(millis(600)));
        let counts = load.generate_load(secs(10), |_| ScriptedResult::Success(millis(600)));
        assert_eq!(counts.refused_count, 0, "{load}");
    }
}

#[tokio::test(start_paused = true)]
async fn concurrency_limit_ends_after_five_seconds_without_refusal() {
    let circuit = build_overloaded_circuit().await;
    advance(secs(3)).await;
    assert!(measure_concurrency_limit(&circuit) < 1000);
    advance(secs(5) - ONE_NANOSECOND).await;
    assert!(circuit.snapshot().ramping);
    advance(ONE_NANOSECOND).await;
    assert_eq!(measure_concurrency_limit(&circuit), 1000);
}

#[tokio::test(start_paused = true)]
async fn concurrency_limit_ends_after_one_minute() {
    let circuit = build_overloaded_circuit().await;
    complete_calls_after(SUCCESS_LATENCY, Outcome::Success, admit_calls(&circuit, 1)).await;
    for _ in 0..119 {
        complete_calls_after(millis(500), Outcome::Success, admit_until_refused(&circuit)).await;
    }
    assert_eq!(measure_concurrency_limit(&circuit), 2);
    advance(millis(300)).await;
    assert_eq!(measure_concurrency_limit(&circuit), 1000);
}

#[tokio::test(start_paused = true)]
async fn reconfigure_ends_ramp_only_if_ramp_duration_changes() {
    let build_settings = |seconds| Circuit::builder().ramp(secs(seconds));
    let circuit = build_half_open_circuit(build_settings(20)).await;
    circuit.reconfigure(build_settings(10)).unwrap();
    assert_eq!(circuit.state(), State::HalfOpen);
    succeed_until_closed(&circuit);

    circuit.reconfigure(build_settings(10).probes(2)).unwrap();
    assert!(circuit.snapshot().ramping);
    circuit.reconfigure(build_settings(0)).unwrap();
    assert!(!circuit.snapshot().ramping);
}

#[tokio::test(start_paused = true)]
async fn trip_while_half_open_is_no_relapse() {
    let circuit = build_half_open_circuit(Circuit::builder()).await;
    circuit.trip();
    simulate_outage(&circuit, TIMEOUT).await;
    assert!(!circuit.snapshot().ramping);
}

#[tokio::test(start_paused = true)]
async fn concurrency_limit_applies_despite_quick_failures_in_earlier_outage() {
    let circuit = Circuit::default();
    simulate_outage(&circuit, millis(1)).await;
    advance(secs(3600)).await;
    for _ in 0..2 {
        simulate_outage(&circuit, TIMEOUT).await;
    }
    assert_eq!(measure_concurrency_limit(&circuit), 1);
}
