//! The paths that must not take the circuit's lock. Each runs while the lock is held, so loom would
//! report a deadlock.

use std::time::Duration;

use super::{build_sampling_circuit, check_model, record_call};
use crate::machine::AdmissionMode;
use crate::{Circuit, Outcome, Window};

#[test]
fn untimed_success_takes_no_lock() {
    check_model(|| {
        for settings in [
            Circuit::builder(),
            Circuit::builder().consecutive_failures(5),
            Circuit::builder().failure_rate(1.0, Window::Calls(2), 2),
            Circuit::builder().failure_rate(1.0, Window::Time(Duration::from_secs(1)), 2),
        ] {
            let circuit = build_sampling_circuit(settings);
            for outcome in [Outcome::Failure, Outcome::Success, Outcome::Success] {
                record_call(&circuit, outcome);
            }

            circuit.read_machine(|_| record_call(&circuit, Outcome::Success));
            assert_eq!(circuit.snapshot().totals.succeeded, 4);
        }
    });
}

#[test]
fn untimed_failure_and_drop_take_no_lock_under_default_rule() {
    check_model(|| {
        let circuit = build_sampling_circuit(Circuit::builder());
        record_call(&circuit, Outcome::Failure);
        record_call(&circuit, Outcome::Success);

        circuit.read_machine(|_| {
            record_call(&circuit, Outcome::Failure);
            drop(circuit.try_acquire().unwrap());
        });
        let totals = circuit.snapshot().totals;
        assert_eq!((totals.failed, totals.dropped), (2, 1));
    });
}

#[test]
fn refusal_takes_no_lock_before_open_deadline() {
    check_model(|| {
        let circuit = build_sampling_circuit(Circuit::builder());
        circuit.trip();
        circuit.read_machine(|_| {
            assert_eq!(circuit.check_capacity(AdmissionMode::FailFast), None);
            assert!(circuit.try_acquire().is_err());
        });
        assert_eq!(circuit.snapshot().totals.refused, 1);
    });
}
