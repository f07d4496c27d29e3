//! How earlier calls decide whether late calls are a stall.

use tokio::time::advance;
use tower_breaker::{Circuit, Outcome, Reason, State};

use crate::load::{LoadGenerator, ScriptedResult};
use crate::support::{millis, record_outcomes, secs};
use crate::{ONE_NANOSECOND, admit_calls, build_healthy_circuit, complete_calls_after};

#[tokio::test(start_paused = true)]
async fn stall_evidence_spans_successes_only_if_earlier_late_calls_outweigh_them() {
    for (earlier_count, success_count, expected) in [(1, 3, (30, 30)), (10, 2, (40, 42))] {
        let circuit = build_healthy_circuit(Circuit::builder());
        let (sender, evidence) = std::sync::mpsc::channel();
        circuit.on_change(move |transition, _| sender.send(transition.evidence).unwrap());
        let _earlier_calls = admit_calls(&circuit, earlier_count);
        record_outcomes(&circuit, Outcome::Success, success_count);
        let _later_calls = admit_calls(&circuit, 30);
        advance(secs(2)).await;

        assert_eq!(circuit.state(), State::Open);
        let evidence = evidence.try_recv().unwrap().unwrap();
        assert_eq!((evidence.failure_count, evidence.call_count), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn long_poll_at_start_of_hang_does_not_refute_stall_when_long_polls_are_normal() {
    let circuit = Circuit::default();
    for _ in 0..100 {
        complete_calls_after(secs(3), Outcome::Success, admit_calls(&circuit, 1)).await;
        record_outcomes(&circuit, Outcome::Success, 9);
    }
    let long_poll = circuit.try_acquire().unwrap();
    let mut hung_calls = admit_calls(&circuit, 100);
    advance(secs(2)).await;
    assert_eq!(circuit.state(), State::Open);

    long_poll.record(Outcome::Success);
    assert_eq!(circuit.state(), State::Open);
    hung_calls.remove(50).record(Outcome::Success);
    assert_eq!(circuit.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn long_polls_beside_later_successes_raise_stall_threshold() {
    for (poll_count, expected) in [(1, State::Open), (200, State::Closed)] {
        let circuit = build_healthy_circuit(Circuit::builder());
        let _earlier_polls = admit_calls(&circuit, poll_count);
        advance(secs(1)).await;
        record_outcomes(&circuit, Outcome::Success, 5);
        advance(secs(1)).await;
        let _later_polls = admit_calls(&circuit, 40);
        advance(secs(2)).await;
        assert_eq!(circuit.state(), expected, "{poll_count} earlier polls");
    }
}

#[tokio::test(start_paused = true)]
async fn late_drops_are_left_to_stall_detection_unless_calls_were_always_late() {
    // A batch of 12 is above the failure threshold and below the stall threshold.
    for (quick_count, late_count, drop_delay, expected) in [
        (500, 0, secs(2) - ONE_NANOSECOND, Reason::FailureDebt),
        (500, 0, secs(2), Reason::New),
        (20, 0, secs(10), Reason::New),
        (0, 1000, secs(10), Reason::FailureDebt),
        (1, 1000, secs(10), Reason::FailureDebt),
        (500, 1000, secs(10), Reason::New),
    ] {
        let circuit = Circuit::default();
        complete_calls_after(secs(3), Outcome::Ignored, admit_calls(&circuit, 1)).await;
        record_outcomes(&circuit, Outcome::Success, quick_count);
        for _ in 0..late_count {
            complete_calls_after(secs(3), Outcome::Success, admit_calls(&circuit, 1)).await;
        }
        let calls = admit_calls(&circuit, 12);
        advance(drop_delay).await;
        drop(calls);
        assert_eq!(
            circuit.snapshot().reason,
            expected,
            "{quick_count} quick and {late_count} late calls, drops after {drop_delay:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn highest_stall_duration_moves_to_twice_latency_of_refuting_calls() {
    let circuit = build_healthy_circuit(Circuit::builder());
    let calls = admit_calls(&circuit, 50);
    advance(secs(2)).await;
    assert_eq!(circuit.state(), State::Open);
    complete_calls_after(secs(58), Outcome::Success, calls).await;

    record_outcomes(&circuit, Outcome::Success, 500);
    let _hung_calls = admit_calls(&circuit, 50);
    advance(secs(120) - ONE_NANOSECOND).await;
    assert_eq!(circuit.state(), State::Closed);
    advance(ONE_NANOSECOND).await;
    assert_eq!(circuit.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn new_circuit_stays_closed_when_calls_succeed_after_highest_stall_duration() {
    for mut load in LoadGenerator::from_rates(&[0.5]) {
        load.generate_load(secs(600), |_| ScriptedResult::Success(secs(60)));
        load.assert_never_opened();
    }
}

#[tokio::test(start_paused = true)]
async fn reconfigure_keeps_stall_baseline_when_other_setting_changes() {
    let circuit = build_healthy_circuit(Circuit::builder());
    let _hung_calls = admit_calls(&circuit, 50);
    circuit
        .reconfigure(Circuit::builder().wait(millis(500)))
        .unwrap();
    advance(secs(2)).await;
    assert_eq!(circuit.snapshot().reason, Reason::Stalled);
}

#[tokio::test(start_paused = true)]
async fn calls_from_before_stall_detection_was_enabled_are_no_evidence() {
    let circuit = build_healthy_circuit(Circuit::builder().stall_detection(false));
    let _earlier_calls = admit_calls(&circuit, 200);
    circuit.reconfigure(Circuit::builder()).unwrap();
    let _later_call = admit_calls(&circuit, 1);
    advance(secs(60)).await;
    assert_eq!(circuit.state(), State::Closed);
}
