use std::time::Duration;

use tokio::time::advance;
use tokio_test::{assert_pending, assert_ready_ok};
use tower::{Layer, ServiceExt};
use tower_breaker::State::{Closed, HalfOpen, Open};
use tower_breaker::{Circuit, CircuitOpen, Outcome, Reason};

use crate::fixture::{
    self, CallResult, Fixture, OPEN_DURATION, build_all_fixtures, build_fixed_settings,
};
use crate::support::{fail_until_open, get_probe_delay, record_outcomes, secs};

#[tokio::test(start_paused = true)]
async fn force_open_overrides_deadline_late_results_and_other_commands() {
    for fixture in build_all_fixtures(build_fixed_settings()) {
        fixture.fail_calls(3);
        advance(OPEN_DURATION).await;
        let probe = fixture.circuit.try_acquire().unwrap();
        fixture.parent_circuit.force_open();
        probe.record(Outcome::Success);
        fixture.parent_circuit.reset();
        fixture.parent_circuit.trip();
        fixture
            .parent_circuit
            .reconfigure(Circuit::builder())
            .unwrap();
        advance(OPEN_DURATION * 1000).await;

        assert_eq!(fixture.get_status(), (Open, Reason::Forced));
        assert_eq!(fixture.send_call(), CallResult::Blocked);
        assert_eq!(
            fixture.circuit.try_acquire().unwrap_err().retry_after(),
            None
        );
        fixture.parent_circuit.release();
        assert_eq!(fixture.get_status(), (HalfOpen, Reason::Released));
    }
}

#[tokio::test(start_paused = true)]
async fn force_closed_admits_all_calls_and_release_resets_rules() {
    for fixture in build_all_fixtures(build_fixed_settings().slow_call_limit(secs(1))) {
        fixture.fail_calls(3);
        fixture.parent_circuit.force_closed();
        let slow = [(); 5].map(|()| fixture.circuit.try_acquire().unwrap());
        advance(OPEN_DURATION).await;
        fixture.fail_calls(50);
        fixture.parent_circuit.trip();
        assert_eq!(fixture.get_status(), (Closed, Reason::Forced));
        assert_eq!(fixture.circuit.snapshot().totals.failed, 53);

        fixture.parent_circuit.release();
        for permit in slow {
            permit.record(Outcome::Failure);
        }
        fixture.fail_calls(2);
        assert_eq!(fixture.get_status(), (Closed, Reason::Released));
        fixture.fail_calls(1);
        assert_eq!(fixture.circuit.state(), Open);
    }
}

#[tokio::test(start_paused = true)]
async fn reset_closes_circuit_and_discards_failures_and_backoff() {
    for fixture in build_all_fixtures(build_fixed_settings().backoff(secs(1), secs(60), 0.0)) {
        fixture.fail_calls(3);
        advance(secs(1)).await;
        fixture.fail_calls(1);
        fixture.parent_circuit.reset();
        fixture.fail_calls(2);
        fixture.parent_circuit.reset();
        fixture.fail_calls(2);
        assert_eq!(fixture.get_status(), (Closed, Reason::Reset));
        fixture.fail_calls(1);
        assert_eq!(fixture.circuit.snapshot().next_probe_in, Some(secs(1)));
    }
}

#[tokio::test(start_paused = true)]
async fn reset_discards_baseline_of_default_rule() {
    let count_failures_after_reset = |earlier_outcome| {
        let circuit = Circuit::default();
        for _ in 0..100 {
            record_outcomes(&circuit, Outcome::Success, 1);
            record_outcomes(&circuit, earlier_outcome, 1);
        }
        circuit.reset();
        fail_until_open(&circuit)
    };
    assert_eq!(
        count_failures_after_reset(Outcome::Failure),
        count_failures_after_reset(Outcome::Success)
    );
}

#[tokio::test(start_paused = true)]
async fn trip_does_not_extend_open_duration() {
    for fixture in build_all_fixtures(build_fixed_settings()) {
        fixture.parent_circuit.trip();
        advance(OPEN_DURATION - secs(1)).await;
        fixture.parent_circuit.trip();
        fixture.parent_circuit.release();
        assert_eq!(fixture.get_status(), (Open, Reason::Tripped));
        assert_eq!(fixture.send_call(), CallResult::Blocked);

        advance(secs(1)).await;
        assert_eq!(fixture.send_call(), CallResult::Succeeded);
        assert_eq!(fixture.get_status(), (Closed, Reason::Recovered));
    }
}

#[tokio::test(start_paused = true)]
async fn command_that_admits_calls_wakes_all_waiters() {
    type Command = fn(&Circuit);
    let pairs: [(Command, Command); 4] = [
        (Circuit::trip, Circuit::reset),
        (Circuit::trip, Circuit::force_closed),
        (Circuit::force_open, Circuit::force_closed),
        (Circuit::force_open, Circuit::release),
    ];
    for (open_command, resume_command) in pairs {
        for fixture in
            build_all_fixtures(build_fixed_settings()).filter(|fixture| fixture.waits_when_open)
        {
            open_command(&fixture.parent_circuit);
            let mut callers = [
                fixture.start_call(),
                fixture.start_call(),
                fixture.start_call(),
            ];
            for caller in &mut callers {
                assert_pending!(caller.poll());
                assert!(!caller.is_woken());
            }
            resume_command(&fixture.parent_circuit);
            for caller in &mut callers {
                assert!(caller.is_woken());
                assert_ready_ok!(caller.poll());
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn waiter_stays_pending_when_open_circuit_is_forced_open() {
    let fixture = Fixture::new_per_endpoint(build_fixed_settings());
    fixture.fail_calls(3);
    let mut caller = fixture.start_call();
    assert_pending!(caller.poll());
    fixture.parent_circuit.force_open();
    assert_pending!(caller.poll());
    advance(OPEN_DURATION * 2).await;
    assert!(!caller.is_woken());
    assert_pending!(caller.poll());
}

#[tokio::test(start_paused = true)]
async fn open_command_refuses_caller_pending_on_inner_service() {
    for open in [Circuit::trip, Circuit::force_open] {
        let circuit = Circuit::default();
        let never_ready = tower::limit::ConcurrencyLimit::new(fixture::build_backend(), 0);
        let client = fixture::build_layer(&circuit)
            .layer(never_ready)
            .boxed_clone();
        let mut caller = fixture::start_call(&client, "", true);
        assert_pending!(caller.poll());

        open(&circuit);
        assert!(caller.is_woken());
        assert!(CircuitOpen::find(&*caller.await.unwrap_err()).is_some());
    }
}

#[test]
fn force_open_applies_to_new_keys_beyond_max_keys() {
    let parent = build_fixed_settings().max_keys(2).build().unwrap();
    let (client, _) = fixture::build_keyed_client(&parent);
    let call_all_keys =
        || ["a", "b", "a", "b", "c", "d", "e"].map(|key| fixture::send_call(&client, key, true));
    parent.force_open();
    assert_eq!(call_all_keys(), [CallResult::Blocked; 7]);
    parent.release();
    assert_eq!(call_all_keys(), [CallResult::Succeeded; 7]);
}

#[test]
fn force_open_applies_to_new_endpoints() {
    let layer = fixture::build_layer(&Circuit::default()).per_endpoint();
    layer.circuit().force_open();
    let endpoint = layer.layer(fixture::build_backend());
    assert_eq!(endpoint.circuit().state(), Open);
    layer.circuit().release();
    assert_eq!(endpoint.circuit().state(), HalfOpen);
}

#[test]
fn forced_key_survives_high_key_cardinality() {
    let (client, circuits) =
        fixture::build_keyed_client(&build_fixed_settings().max_keys(4).build().unwrap());
    circuits
        .get_or_insert("banned".into())
        .unwrap()
        .force_open();
    for key in 0..100 {
        assert_eq!(
            fixture::send_call(&client, &key.to_string(), true),
            CallResult::Succeeded
        );
    }
    assert_eq!(
        fixture::send_call(&client, "banned", true),
        CallResult::Blocked
    );
}

#[tokio::test(start_paused = true)]
async fn parent_is_closed_after_members_recover() {
    for fixture in build_all_fixtures(build_fixed_settings()) {
        fixture.parent_circuit.trip();
        advance(OPEN_DURATION).await;
        fixture.send_call();
        assert_eq!(fixture.parent_circuit.state(), Closed);

        fixture.parent_circuit.force_open();
        assert_eq!(fixture.parent_circuit.state(), Open);
        fixture.parent_circuit.release();
        fixture.send_call();
        assert_eq!(fixture.parent_circuit.state(), Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn parent_with_own_service_trips_before_first_call() {
    let circuit = Circuit::default();
    let _keys = fixture::build_keyed_client(&circuit);
    let _service = fixture::build_layer(&circuit).layer(fixture::build_backend());
    circuit.trip();
    assert_eq!(circuit.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn new_key_inherits_forced_state() {
    for (force, state) in [
        (Circuit::force_open as fn(&_), Open),
        (Circuit::force_closed, Closed),
    ] {
        let parent = build_fixed_settings().name("billing").build().unwrap();
        let (_, circuits) = fixture::build_keyed_client(&parent);
        force(&parent);
        let key = circuits.get_or_insert("new".into()).unwrap();
        key.trip();
        key.reset();
        let snapshot = key.snapshot();
        assert_eq!((snapshot.state, snapshot.reason), (state, Reason::Forced));
        assert_eq!(key.name(), Some("billing"));
    }
}

#[tokio::test(start_paused = true)]
async fn trip_for_opens_for_given_duration_and_keeps_later_deadline() {
    for fixture in build_all_fixtures(build_fixed_settings()) {
        for (duration, expected_delay) in [(2, 2), (90, 90), (10, 90)] {
            fixture.parent_circuit.trip_for(secs(duration));
            assert_eq!(get_probe_delay(&fixture.circuit), secs(expected_delay));
        }
        advance(secs(89)).await;
        assert_eq!(fixture.get_status(), (Open, Reason::Tripped));
        assert_eq!(fixture.send_call(), CallResult::Blocked);

        advance(secs(1)).await;
        assert_eq!(fixture.send_call(), CallResult::Succeeded);
        assert_eq!(fixture.circuit.snapshot().totals.opened, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn trip_for_leaves_forced_state_and_accepts_extreme_durations() {
    let circuit = Circuit::default();
    circuit.force_closed();
    circuit.trip_for(secs(1));
    assert_eq!(circuit.state(), Closed);

    circuit.release();
    circuit.trip_for(Duration::ZERO);
    assert_eq!(circuit.state(), HalfOpen);
    circuit.trip_for(Duration::MAX);
    advance(Duration::from_hours(365 * 24)).await;
    assert_eq!(circuit.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn trip_for_is_not_shortened_by_late_successes() {
    let circuit = Circuit::default();
    let permits = [(); 10].map(|()| circuit.try_acquire().unwrap());
    circuit.trip_for(secs(60));
    for permit in permits {
        permit.record(Outcome::Success);
    }
    assert_eq!(get_probe_delay(&circuit), secs(60));
}
