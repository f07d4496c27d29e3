//! Probes and closing.

use std::future::ready;
use std::time::Duration;

use http::{Request, Response};
use tokio::time::advance;
use tower::{Layer, ServiceExt, service_fn};
use tower_breaker::{Circuit, CircuitBreakerLayer, Outcome, Reason, State, Window};

use crate::load::{LoadGenerator, ScriptedResult};
use crate::support::{
    MAX_FAILURES_TO_OPEN, advance_to_half_open, fail_until_open, millis, record_outcomes, secs,
    succeed_until_closed,
};
use crate::{ONE_NANOSECOND, admit_until_refused, build_half_open_circuit};

#[tokio::test(start_paused = true)]
async fn hung_probe_does_not_block_recovery() {
    let circuit = build_half_open_circuit(Circuit::builder()).await;
    let _hung = circuit.try_acquire().unwrap();
    assert_eq!(circuit.try_acquire().unwrap_err().retry_after(), None);

    advance(secs(60)).await;
    succeed_until_closed(&circuit);
    assert_eq!(circuit.snapshot().reason, Reason::Recovered);
}

#[tokio::test(start_paused = true)]
async fn dropped_probes_do_not_close_circuit_but_later_successes_do() {
    for timeout in [Duration::ZERO, millis(20), secs(5)] {
        let circuit = build_half_open_circuit(Circuit::builder()).await;
        for _ in 0..10 {
            let probe = circuit.try_acquire().unwrap();
            advance(timeout).await;
            drop(probe);
            assert_ne!(circuit.state(), State::Closed);
            advance(circuit.snapshot().next_probe_in.unwrap_or_default()).await;
        }
        succeed_until_closed(&circuit);
    }
}

#[tokio::test(start_paused = true)]
async fn ignored_probe_frees_slot_for_next_call() {
    let circuit = build_half_open_circuit(Circuit::builder()).await;
    record_outcomes(&circuit, Outcome::Ignored, 100);
    assert_eq!(circuit.state(), State::HalfOpen);
    assert_eq!(admit_until_refused(&circuit).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn circuit_closes_when_backend_returns_only_404() {
    let layer = CircuitBreakerLayer::http();
    let echo_status = layer.layer(service_fn(|request: Request<u16>| {
        ready(Response::builder().status(*request.body()).body(()))
    }));
    for (status, state) in [(500, State::Open), (404, State::Closed)] {
        advance(secs(60)).await;
        for _ in 0..MAX_FAILURES_TO_OPEN {
            let _ = echo_status.clone().oneshot(Request::new(status)).await;
        }
        assert_eq!(layer.circuit().state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn probes_close_circuit_after_rate_window_empties() {
    let settings = Circuit::builder().failure_rate(0.5, Window::Time(secs(1)), 10);
    let circuit = build_half_open_circuit(settings.wait(secs(60))).await;
    record_outcomes(&circuit, Outcome::Failure, 1);
    assert_eq!(circuit.snapshot().reason, Reason::ProbeFailed);

    advance_to_half_open(&circuit).await;
    assert!(succeed_until_closed(&circuit) < 10);
}

#[tokio::test(start_paused = true)]
async fn circuit_admits_every_call_after_recovery_with_high_latency() {
    for mut load in LoadGenerator::from_rates(&[0.2, 5.0, 50.0]) {
        load.generate_load(secs(120), |_| ScriptedResult::Failure(millis(5)));
        load.assert_opened();

        load.generate_load(secs(240), |_| ScriptedResult::Success(secs(45)));
        let counts = load.generate_load(secs(90), |_| ScriptedResult::Success(secs(45)));
        assert_eq!(counts.refused_count, 0, "{load}");
    }
}

#[tokio::test(start_paused = true)]
async fn reopened_circuit_admits_every_call_after_recovery_with_high_latency() {
    for mut load in LoadGenerator::from_rates(&[0.2, 5.0, 50.0]) {
        fail_until_open(&load.circuit);
        advance_to_half_open(&load.circuit).await;
        succeed_until_closed(&load.circuit);
        fail_until_open(&load.circuit);

        load.generate_load(secs(600), |_| ScriptedResult::Success(secs(45)));
        let counts = load.generate_load(secs(90), |_| ScriptedResult::Success(secs(45)));
        assert_eq!(counts.refused_count, 0, "{load}");
    }
}

#[tokio::test(start_paused = true)]
async fn successful_probe_adds_three_slots_by_default() {
    let circuit = build_half_open_circuit(Circuit::builder()).await;
    record_outcomes(&circuit, Outcome::Success, 1);
    assert_eq!(admit_until_refused(&circuit).len(), 4);
}

#[tokio::test(start_paused = true)]
async fn probes_and_successes_to_close_are_exact() {
    let build_default = Circuit::builder;
    for (settings, probe_count, success_count) in [
        (build_default().probes(1), 1, 1),
        (build_default().probes(4), 4, 4),
        (build_default().successes_to_close(5), 1, 5),
        (build_default().probes(2).successes_to_close(7), 2, 7),
        (build_default().probes(6).successes_to_close(2), 6, 2),
    ] {
        let circuit = build_half_open_circuit(settings).await;
        for _ in 0..success_count {
            assert_eq!(circuit.state(), State::HalfOpen);
            let in_flight = admit_until_refused(&circuit);
            assert_eq!(in_flight.len(), probe_count);
            in_flight
                .into_iter()
                .for_each(|probe| probe.record(Outcome::Ignored));
            record_outcomes(&circuit, Outcome::Success, 1);
        }
        assert_eq!(circuit.state(), State::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn failed_probe_resets_successes_to_close_count() {
    let circuit = build_half_open_circuit(Circuit::builder().successes_to_close(10)).await;
    record_outcomes(&circuit, Outcome::Success, 9);
    record_outcomes(&circuit, Outcome::Failure, 1);
    advance_to_half_open(&circuit).await;
    assert_eq!(succeed_until_closed(&circuit), 10);
}

#[tokio::test(start_paused = true)]
async fn probe_timeout_frees_slot_and_keeps_outcome() {
    for (outcome, state) in [
        (Outcome::Success, State::Closed),
        (Outcome::Failure, State::Open),
    ] {
        let circuit =
            build_half_open_circuit(Circuit::builder().probes(1).probe_timeout(secs(3))).await;
        let slow_probe = circuit.try_acquire().unwrap();
        advance(secs(3) - ONE_NANOSECOND).await;
        assert!(circuit.try_acquire().is_err());

        advance(ONE_NANOSECOND).await;
        let next_probes = admit_until_refused(&circuit);
        assert_eq!(next_probes.len(), 1);
        slow_probe.record(outcome);
        assert_eq!(circuit.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn streaming_probe_frees_slot_and_succeeds_after_one_second() {
    for (settings, stream_count) in [(Circuit::builder().probes(1), 1), (Circuit::builder(), 3)] {
        let circuit = build_half_open_circuit(settings).await;
        let mut streams = Vec::new();
        for _ in 0..stream_count {
            streams
                .push_mut(circuit.try_acquire().unwrap())
                .mark_delivering();
        }
        record_outcomes(&circuit, Outcome::Ignored, 1);

        advance(secs(1) - ONE_NANOSECOND).await;
        assert_eq!(circuit.state(), State::HalfOpen);
        advance(ONE_NANOSECOND).await;
        assert_eq!(circuit.state(), State::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn streaming_probe_reopens_circuit_on_early_failure() {
    let circuit = build_half_open_circuit(Circuit::builder().probes(1)).await;
    let mut stream = circuit.try_acquire().unwrap();
    stream.mark_delivering();
    advance(millis(500)).await;
    stream.record(Outcome::Failure);
    assert_eq!(circuit.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn streaming_probe_counts_as_one_success() {
    for stream_duration in [millis(500), secs(5)] {
        let circuit = build_half_open_circuit(Circuit::builder().successes_to_close(3)).await;
        let mut stream = circuit.try_acquire().unwrap();
        stream.mark_delivering();
        stream.mark_delivering();
        advance(stream_duration).await;
        stream.record(Outcome::Success);
        advance(secs(5)).await;
        assert_eq!(succeed_until_closed(&circuit), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn half_open_circuit_recovers_after_probe_count_is_lowered() {
    let settings = Circuit::builder().probes(10).probe_failure_rate(0.5);
    let circuit = build_half_open_circuit(settings.clone()).await;
    record_outcomes(&circuit, Outcome::Failure, 1);
    record_outcomes(&circuit, Outcome::Success, 1);
    circuit.reconfigure(settings.probes(2)).unwrap();
    assert_eq!(succeed_until_closed(&circuit), 2);
}
