//! Stall detection, concurrent with the late success that refutes it.

use std::iter;
use std::time::Duration;

use super::{TransitionLog, advance_clock, check_model, record_call, spawn_thread};
use crate::State::{Closed, Open};
use crate::{Circuit, Outcome, Permit};

/// A circuit whose next step detects a stall, and the calls that have stalled.
fn build_stalled_circuit() -> (Circuit, Vec<Permit>) {
    // A slow-call limit makes every call timed, although the sampler's budget is zero.
    let settings = Circuit::builder().slow_call_limit(Duration::from_hours(1));
    let circuit = settings.build().unwrap();
    (0..100).for_each(|_| record_call(&circuit, Outcome::Success));
    let start_call = || {
        advance_clock(Duration::from_millis(20));
        circuit.try_acquire().unwrap()
    };
    let permits = iter::repeat_with(start_call).take(50).collect();
    advance_clock(Duration::from_secs(3));
    (circuit, permits)
}

#[test]
fn late_success_concurrent_with_stall_detection_leaves_circuit_closed() {
    check_model(|| {
        let (circuit, mut permits) = build_stalled_circuit();
        let transitions = TransitionLog::from_circuit(&circuit);
        let late_permit = permits.pop().unwrap();

        let other = spawn_thread(&(), |()| late_permit.record(Outcome::Success));
        let observed_state = circuit.state();
        other.join().unwrap();

        let expected: &[_] = if observed_state == Open {
            &[Open, Closed]
        } else {
            &[]
        };
        assert_eq!(transitions.list_states(), expected);
        assert_eq!(circuit.state(), Closed);
    });
}

#[test]
fn concurrent_stall_detections_open_circuit_once() {
    check_model(|| {
        let (circuit, _permits) = build_stalled_circuit();
        let transitions = TransitionLog::from_circuit(&circuit);

        let other = spawn_thread(&circuit, Circuit::try_acquire);
        assert!(circuit.try_acquire().is_err());
        assert!(other.join().unwrap().is_err());

        assert_eq!(transitions.list_states(), [Open]);
    });
}
