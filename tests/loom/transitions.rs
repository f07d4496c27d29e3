//! Probes, transitions and their dispatch.

use std::time::Duration;

use super::{
    TransitionLog, build_half_open_circuit, build_sampling_circuit, build_single_failure_settings,
    build_zero_wait_circuit, check_large_model, check_model, record_call, spawn_thread,
};
use crate::State::{Closed, HalfOpen, Open};
use crate::{Circuit, Outcome};

#[test]
fn half_open_admits_exactly_probe_count_of_concurrent_calls() {
    check_large_model(|| {
        let circuit = build_zero_wait_circuit(build_single_failure_settings().probes(2));
        circuit.try_acquire().unwrap().record(Outcome::Failure);
        let transitions = TransitionLog::from_circuit(&circuit);

        let others = [(); 2].map(|()| spawn_thread(&circuit, Circuit::try_acquire));
        let first = circuit.try_acquire();
        let [second, third] = others.map(|caller| caller.join().unwrap());

        assert_eq!([first, second, third].iter().flatten().count(), 2);
        assert_eq!(transitions.list_states(), [HalfOpen]);
    });
}

#[test]
fn concurrent_failures_open_circuit_once() {
    check_model(|| {
        let circuit = build_single_failure_settings().build().unwrap();
        let transitions = TransitionLog::from_circuit(&circuit);
        let [first, second] = [(); 2].map(|()| circuit.try_acquire().unwrap());

        let other = spawn_thread(&(), |()| second.record(Outcome::Failure));
        first.record(Outcome::Failure);
        other.join().unwrap();

        let snapshot = circuit.snapshot();
        assert_eq!(transitions.list_states(), [Open]);
        assert_eq!(snapshot.reason, crate::Reason::ConsecutiveFailures);
        assert_eq!((snapshot.totals.opened, snapshot.totals.failed), (1, 2));
    });
}

#[test]
fn first_of_two_conflicting_probes_decides() {
    check_model(|| {
        let circuit = build_single_failure_settings()
            .probes(2)
            .successes_to_close(1)
            .build()
            .unwrap();
        circuit.force_open();
        circuit.release();
        let transitions = TransitionLog::from_circuit(&circuit);
        let [successful_probe, failed_probe] = [(); 2].map(|()| circuit.try_acquire().unwrap());

        let other = spawn_thread(&(), |()| failed_probe.record(Outcome::Failure));
        successful_probe.record(Outcome::Success);
        other.join().unwrap();

        assert_eq!(transitions.list_states(), [circuit.state()]);
    });
}

#[test]
fn call_admitted_before_trip_is_not_probe() {
    check_model(|| {
        let circuit = build_zero_wait_circuit(build_single_failure_settings());

        let caller = spawn_thread(&circuit, Circuit::try_acquire);
        circuit.trip();
        let probe = circuit.try_acquire();

        if let Ok(call) = caller.join().unwrap() {
            call.record(Outcome::Success);
        }
        // If the slot was taken, the other call was the probe.
        let expected = if probe.is_ok() { HalfOpen } else { Closed };
        assert_eq!(circuit.state(), expected);
    });
}

#[test]
fn failure_concurrent_with_reset_leaves_circuit_closed() {
    check_model(|| {
        let circuit = build_single_failure_settings().build().unwrap();
        let call = circuit.try_acquire().unwrap();

        let caller = spawn_thread(&(), |()| call.record(Outcome::Failure));
        circuit.reset();
        caller.join().unwrap();

        assert_eq!(circuit.state(), Closed);
    });
}

#[test]
fn fast_path_agrees_with_last_concurrent_command() {
    check_model(|| {
        let circuit = build_single_failure_settings().build().unwrap();

        let operator = spawn_thread(&circuit, Circuit::reset);
        circuit.trip();
        operator.join().unwrap();

        let call = circuit.try_acquire();
        assert_eq!(call.is_ok(), circuit.snapshot().state == Closed);
    });
}

#[test]
fn concurrent_transitions_are_dispatched_once_in_order() {
    check_model(|| {
        let circuit = build_half_open_circuit(build_single_failure_settings());
        let transitions = TransitionLog::from_circuit(&circuit);
        let probe = circuit.try_acquire().unwrap();

        let caller = spawn_thread(&(), |()| probe.record(Outcome::Success));
        let operator = spawn_thread(&circuit, Circuit::force_closed);
        circuit.force_open();
        caller.join().unwrap();
        operator.join().unwrap();

        // Read first, since `snapshot` would dispatch a transition that is still queued.
        let states = transitions.list_states();
        let snapshot = circuit.snapshot();
        let valid_sequences: [&[_]; 3] =
            [&[Open, Closed], &[Closed, Open], &[Closed, Open, Closed]];
        assert!(valid_sequences.contains(&&*states), "{states:?}");
        assert_eq!(states.last(), Some(&snapshot.state));
    });
}

#[test]
fn concurrent_untimed_failures_reach_explicit_threshold() {
    check_model(|| {
        let circuit = build_sampling_circuit(Circuit::builder().consecutive_failures(2));

        let other = spawn_thread(&circuit, |circuit| record_call(circuit, Outcome::Failure));
        record_call(&circuit, Outcome::Failure);
        other.join().unwrap();

        assert_eq!(circuit.state(), Open);
    });
}

#[test]
fn untimed_success_resets_consecutive_failures_recorded_on_other_thread() {
    check_model(|| {
        let circuit = build_sampling_circuit(Circuit::builder().consecutive_failures(2));

        let other = spawn_thread(&circuit, |circuit| record_call(circuit, Outcome::Failure));
        let permit = circuit.try_acquire().unwrap();
        other.join().unwrap();
        permit.record(Outcome::Success);
        record_call(&circuit, Outcome::Failure);

        assert_eq!(circuit.state(), Closed);
    });
}

#[test]
fn untimed_call_concurrent_with_trip_is_not_probe() {
    check_model(|| {
        let circuit = build_sampling_circuit(build_single_failure_settings().wait(Duration::ZERO));

        let caller = spawn_thread(&circuit, Circuit::try_acquire);
        circuit.trip();
        let permit = caller.join().unwrap().unwrap();

        let expected = if permit.is_probe() { Closed } else { HalfOpen };
        permit.record(Outcome::Success);
        assert_eq!(circuit.state(), expected);
    });
}
