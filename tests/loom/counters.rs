//! The striped counters of calls that bypass the lock.

use std::sync::Arc;

use super::{build_sampling_circuit, check_large_model, check_model, record_call, spawn_thread};
use crate::{Circuit, Outcome};

#[track_caller]
fn assert_all_succeeded(circuit: &Circuit, call_count: u64) {
    let snapshot = circuit.snapshot();
    assert_eq!(
        (snapshot.totals.succeeded, snapshot.in_flight),
        (call_count, 0)
    );
}

#[test]
fn concurrent_counter_allocation_preserves_counts() {
    check_model(|| {
        let circuit = Circuit::default();

        let other = spawn_thread(&circuit, |circuit| record_call(circuit, Outcome::Success));
        record_call(&circuit, Outcome::Success);
        other.join().unwrap();

        assert_all_succeeded(&circuit, 2);
    });
}

#[test]
fn concurrent_stripe_and_shard_initialization_preserves_counts() {
    check_large_model(|| {
        // Behind an `Arc`, so that both threads clone the root shard.
        let circuit = Arc::new(build_sampling_circuit(Circuit::builder()));

        let run_call =
            |circuit: &Arc<Circuit>| record_call(&Circuit::clone(circuit), Outcome::Success);
        for caller in [(); 2].map(|()| spawn_thread(&circuit, run_call)) {
            caller.join().unwrap();
        }

        assert_all_succeeded(&circuit, 3);
    });
}

#[test]
fn completion_on_non_owner_thread_is_counted() {
    check_model(|| {
        let circuit = build_sampling_circuit(Circuit::builder());
        let permit = circuit.try_acquire().unwrap();
        assert!(!permit.is_timed());

        let other = spawn_thread(&(), |()| permit.record(Outcome::Success));
        record_call(&circuit, Outcome::Success);
        other.join().unwrap();

        assert_all_succeeded(&circuit, 3);
    });
}

#[test]
fn in_flight_count_includes_held_permit_during_concurrent_call() {
    check_model(|| {
        let circuit = build_sampling_circuit(Circuit::builder());
        let _in_flight = circuit.try_acquire().unwrap();

        let reader = spawn_thread(&circuit, Circuit::count_in_flight);
        record_call(&circuit, Outcome::Success);

        let in_flight_count = reader.join().unwrap();
        assert!(
            (1..=2).contains(&in_flight_count),
            "{in_flight_count} in flight"
        );
    });
}

#[test]
fn untimed_permit_outlives_circuit_without_keeping_listeners_alive() {
    check_model(|| {
        let circuit = build_sampling_circuit(Circuit::builder());
        let captured = Arc::new(());
        let weak_captured = Arc::downgrade(&captured);
        circuit.on_change(move |_, _| drop(captured.clone()));
        let [failing, _in_flight] = [(); 2].map(|()| circuit.try_acquire().unwrap());

        let other = spawn_thread(&(), |()| failing.record(Outcome::Failure));
        drop(circuit);
        other.join().unwrap();

        assert_eq!(weak_captured.strong_count(), 0);
    });
}
