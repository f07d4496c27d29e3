//! Stall detection: calls that get no response open a default circuit, with no timeout anywhere.

use std::time::Duration;

use tokio::time::{Instant, advance};
use tower_breaker::{Circuit, FailureKind, Outcome, Permit, Reason, State};

use crate::admit_calls;
use crate::load::{LoadGenerator, ScriptedResult, mix_with_successes, sample_quick_success};
use crate::support::{advance_to_half_open, millis, record_outcomes, secs};

/// Records a healthy history, and admits calls that then get no response for 2 s.
async fn stall_calls(circuit: &Circuit) -> Vec<Permit> {
    for _ in 0..1000 {
        record_outcomes(circuit, Outcome::Success, 1);
        advance(millis(10)).await;
    }
    let permits = admit_calls(circuit, 50);
    advance(secs(2)).await;
    permits
}

#[tokio::test(start_paused = true)]
async fn hang_after_healthy_history_opens_circuit_and_bounds_calls_in_flight() {
    for mut load in LoadGenerator::from_rates(&[1.0, 20.0, 400.0]) {
        load.generate_successes(1000);
        load.generate_load(secs(120), |_| ScriptedResult::Hang);
        load.assert_opened();
        let in_flight = load.circuit.snapshot().in_flight;
        // About 2 s of calls before the trip, and then the probes.
        assert!(
            (in_flight as f64) < 40.0 + load.calls_per_second * 4.0,
            "{in_flight} in flight at {load}"
        );

        load.generate_load(secs(30), sample_quick_success);
        load.assert_closed();
    }
}

#[tokio::test(start_paused = true)]
async fn hang_without_history_opens_circuit() {
    for mut load in LoadGenerator::from_rates(&[1.0, 20.0, 200.0]) {
        load.generate_load(secs(60) + load.compute_arrival_time(100), |_| {
            ScriptedResult::Hang
        });
        load.assert_opened();
        load.generate_load(secs(30), sample_quick_success);
        load.assert_closed();
    }
}

#[tokio::test(start_paused = true)]
async fn hang_after_short_history_opens_circuit() {
    for success_count in [1, 3, 10, 30] {
        let mut load = LoadGenerator::new(20.0, 0);
        record_outcomes(&load.circuit, Outcome::Success, success_count);
        load.generate_load(secs(120), |_| ScriptedResult::Hang);
        load.assert_opened();
    }
}

#[tokio::test(start_paused = true)]
async fn quick_failures_do_not_mask_hang() {
    for (success_count, duration) in [(0, secs(60)), (1000, secs(3))] {
        for mut load in LoadGenerator::from_rates(&[1.0, 20.0, 200.0]) {
            load.generate_successes(success_count);
            let workload = |rng: &mut fastrand::Rng| {
                if rng.f64() < 0.8 {
                    ScriptedResult::Hang
                } else {
                    ScriptedResult::Failure(millis(5))
                }
            };
            load.generate_load(duration + load.compute_arrival_time(100), workload);
            load.assert_opened();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn hang_opens_circuit_when_long_polls_are_normal() {
    for mut load in LoadGenerator::from_rates(&[5.0, 50.0]) {
        load.generate_load(
            secs(120),
            mix_with_successes(0.2, ScriptedResult::Success(secs(25))),
        );
        load.assert_never_opened();
        load.generate_load(secs(15), |_| ScriptedResult::Hang);
        load.assert_opened();
    }
}

#[tokio::test(start_paused = true)]
async fn stall_reports_reason_and_evidence_and_cancels_no_call() {
    let circuit = Circuit::default();
    let (sender, transitions) = std::sync::mpsc::channel();
    circuit.on_change(move |transition, _| sender.send(transition.clone()).unwrap());
    let _permits = stall_calls(&circuit).await;

    assert_eq!(circuit.try_acquire().unwrap_err().reason(), Reason::Stalled);
    let transition = transitions.try_recv().unwrap();
    assert_eq!(
        (transition.to, transition.reason),
        (State::Open, Reason::Stalled)
    );
    let evidence = transition.evidence.unwrap();
    assert_eq!((evidence.failure_count, evidence.call_count), (50, 50));
    assert_eq!(evidence.last_failure, Some(FailureKind::Stalled));
    let snapshot = circuit.snapshot();
    assert_eq!((snapshot.in_flight, snapshot.totals.failed), (50, 0));
}

#[tokio::test(start_paused = true)]
async fn only_success_of_stalled_call_refutes_stall() {
    for is_half_open in [false, true] {
        for outcome in [Outcome::Success, Outcome::Failure, Outcome::Ignored] {
            let circuit = Circuit::default();
            let mut permits = stall_calls(&circuit).await;
            if is_half_open {
                advance_to_half_open(&circuit).await;
            }
            let state_before = circuit.state();
            assert_ne!(state_before, State::Closed);
            permits.pop().unwrap().record(outcome);
            let expected = if outcome == Outcome::Success {
                State::Closed
            } else {
                state_before
            };
            assert_eq!(circuit.state(), expected, "{outcome:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn success_of_call_from_before_hang_does_not_refute_stall() {
    let circuit = Circuit::default();
    let long_poll = circuit.try_acquire().unwrap();
    let _permits = stall_calls(&circuit).await;
    assert_eq!(circuit.state(), State::Open);
    long_poll.record(Outcome::Success);
    assert_eq!(circuit.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn refutation_does_not_override_operator_command() {
    for apply_command in [Circuit::force_open, |circuit: &Circuit| {
        circuit.trip_for(secs(60))
    }] {
        let circuit = Circuit::default();
        let mut permits = stall_calls(&circuit).await;
        assert_eq!(circuit.state(), State::Open);
        apply_command(&circuit);
        permits.pop().unwrap().record(Outcome::Success);
        assert_eq!(circuit.state(), State::Open);
    }
}

#[tokio::test(start_paused = true)]
async fn refuted_stall_duration_is_suspended_for_one_day() {
    let circuit = Circuit::default();
    for (idle_hours, expected) in [
        (0, State::Open),
        (24, State::Closed),
        (24, State::Closed),
        (26, State::Open),
    ] {
        advance(Duration::from_hours(idle_hours)).await;
        let permits = stall_calls(&circuit).await;
        assert_eq!(circuit.state(), expected, "after {idle_hours} h");
        advance(secs(1)).await;
        permits
            .into_iter()
            .for_each(|permit| permit.record(Outcome::Success));
        assert_eq!(circuit.state(), State::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn hang_opens_circuit_at_next_duration_during_suspension() {
    let circuit = Circuit::default();
    let permits = stall_calls(&circuit).await;
    assert_eq!(circuit.state(), State::Open);
    permits
        .into_iter()
        .for_each(|permit| permit.record(Outcome::Success));

    let _permits = stall_calls(&circuit).await;
    assert_eq!(circuit.state(), State::Closed);
    advance(secs(4)).await;
    assert_eq!(circuit.snapshot().reason, Reason::Stalled);
}

#[tokio::test(start_paused = true)]
async fn disabled_stall_detection_ignores_hang_until_reenabled() {
    let mut load = LoadGenerator::new(100.0, 0);
    load.circuit = Circuit::builder().stall_detection(false).build().unwrap();
    load.generate_successes(1000);
    load.generate_load(secs(70), |_| ScriptedResult::Hang);
    load.complete_calls_until(Instant::now() + secs(3600));
    load.assert_never_opened();

    load.circuit.reconfigure(Circuit::builder()).unwrap();
    load.generate_successes(1000);
    load.assert_never_opened();
    load.generate_load(secs(3), |_| ScriptedResult::Hang);
    load.assert_opened();
}

#[tokio::test(start_paused = true)]
async fn hang_opens_circuit_after_every_stall_duration_was_refuted() {
    let mut load = LoadGenerator::new(20.0, 0);
    load.generate_successes(1000);
    load.generate_load(secs(100), |_| ScriptedResult::Success(secs(60)));
    load.generate_successes(4000);
    load.assert_closed();
    load.generate_load(secs(150), |_| ScriptedResult::Hang);
    assert_ne!(load.circuit.state(), State::Closed, "{load}");
}
