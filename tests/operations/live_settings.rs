//! Reconfiguration of running circuits and of their members.

use tokio::time::advance;
use tokio_test::{assert_pending, assert_ready_ok};
use tower_breaker::{Circuit, Outcome, Reason, Settings, State, Window};

use crate::fixture::{
    CallResult, Fixture, OPEN_DURATION, build_all_fixtures, build_fixed_settings,
    build_keyed_client, build_threshold_settings, drain_transitions, send_call,
};
use crate::support::{fail_until_open, secs};

#[tokio::test(start_paused = true)]
async fn open_circuit_keeps_deadline_when_reconfigured() {
    for fixture in build_all_fixtures(build_fixed_settings().name("billing")) {
        fixture.fail_calls(3);
        advance(secs(10)).await;
        let (initial_snapshot, transitions) = (fixture.circuit.snapshot(), fixture.subscribe());
        let settings = build_threshold_settings(9).wait(secs(2));
        fixture.parent_circuit.reconfigure(settings).unwrap();
        assert_eq!(fixture.circuit.snapshot(), initial_snapshot);
        assert_eq!(drain_transitions(&transitions), []);

        advance(OPEN_DURATION - secs(10)).await;
        fixture.fail_calls(1);
        assert_eq!(fixture.circuit.snapshot().next_probe_in, Some(secs(2)));
    }
}

#[tokio::test(start_paused = true)]
async fn unchanged_rule_keeps_history() {
    for fixture in build_all_fixtures(build_fixed_settings()) {
        fixture.fail_calls(2);
        let settings = build_fixed_settings().failure_rate(0.5, Window::Calls(10), 10);
        fixture
            .parent_circuit
            .reconfigure(settings.wait(secs(1)))
            .unwrap();
        fixture.fail_calls(1);
        assert_eq!(
            fixture.get_status(),
            (State::Open, Reason::ConsecutiveFailures)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn changed_rule_resets_history() {
    for fixture in build_all_fixtures(build_fixed_settings()) {
        fixture.fail_calls(2);
        fixture
            .parent_circuit
            .reconfigure(build_threshold_settings(4))
            .unwrap();
        assert_eq!(fail_until_open(&fixture.circuit), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn default_rule_opens_when_reloaded_between_failures() {
    let circuit = Circuit::default();
    for _ in 0..crate::support::MAX_FAILURES_TO_OPEN {
        circuit.reconfigure(Circuit::builder()).unwrap();
        if let Ok(permit) = circuit.try_acquire() {
            permit.record(Outcome::Failure);
        }
    }
    assert_eq!(circuit.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn invalid_settings_are_rejected_without_effect() {
    for fixture in build_all_fixtures(build_fixed_settings().name("billing")) {
        fixture.fail_calls(2);
        let build_changed_settings = || build_threshold_settings(50).dry_run(true);
        for (settings, name) in [
            (build_changed_settings().probes(0), "probes"),
            (build_changed_settings().name("x"), "name"),
        ] {
            let error = fixture.parent_circuit.reconfigure(settings).unwrap_err();
            assert_eq!(error.setting(), name);
        }
        fixture.fail_calls(1);
        assert_eq!(fixture.send_call(), CallResult::Blocked);
    }
}

#[tokio::test(start_paused = true)]
async fn higher_probe_count_wakes_waiters_and_keeps_probe_in_flight() {
    for fixture in
        build_all_fixtures(build_fixed_settings()).filter(|fixture| fixture.waits_when_open)
    {
        fixture.fail_calls(3);
        advance(OPEN_DURATION).await;
        let probe = fixture.circuit.try_acquire().unwrap();
        let mut caller = fixture.start_call();
        assert_pending!(caller.poll());

        fixture
            .parent_circuit
            .reconfigure(build_fixed_settings().probes(2))
            .unwrap();
        assert!(caller.is_woken());
        assert_ready_ok!(caller.poll());
        assert_eq!(fixture.circuit.state(), State::HalfOpen);
        probe.record(Outcome::Success);
        assert_eq!(fixture.circuit.state(), State::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn slow_call_limit_toggles_with_calls_in_flight() {
    for fixture in build_all_fixtures(build_threshold_settings(1)) {
        let build_slow_call_settings = || build_threshold_settings(1).slow_call_limit(secs(1));
        fixture
            .parent_circuit
            .reconfigure(build_slow_call_settings())
            .unwrap();
        let permit = fixture.circuit.try_acquire().unwrap();
        fixture
            .parent_circuit
            .reconfigure(build_threshold_settings(1))
            .unwrap();
        advance(secs(5)).await;
        permit.record(Outcome::Success);

        fixture
            .parent_circuit
            .reconfigure(build_slow_call_settings())
            .unwrap();
        assert_eq!(fixture.circuit.state(), State::Closed);
        let _slow_permit = fixture.circuit.try_acquire().unwrap();
        advance(secs(2)).await;
        assert_eq!(fixture.circuit.state(), State::Open);
    }
}

#[test]
fn new_members_inherit_settings_unless_overridden() {
    let parent = build_fixed_settings().build().unwrap();
    let (_, circuits) = build_keyed_client(&parent);
    parent.reconfigure(build_threshold_settings(5)).unwrap();
    let [overridden, inheriting] =
        ["a", "b"].map(|key| circuits.get_or_insert(key.into()).unwrap());
    overridden.reconfigure(build_threshold_settings(7)).unwrap();
    assert_eq!(fail_until_open(&overridden), 7);
    assert_eq!(fail_until_open(&inheriting), 5);
}

#[test]
fn lower_max_keys_shrinks_map_on_insertion() {
    let parent = build_fixed_settings().build().unwrap();
    let (client, circuits) = build_keyed_client(&parent);
    for key in 0..60 {
        if key == 50 {
            assert_eq!(circuits.list().len(), 50);
            parent
                .reconfigure(build_fixed_settings().max_keys(5))
                .unwrap();
        }
        send_call(&client, &key.to_string(), true);
    }
    assert_eq!(circuits.list().len(), 5);
}

#[test]
fn current_settings_allow_partial_change() {
    let circuit = build_fixed_settings().dry_run(true).build().unwrap();
    circuit
        .reconfigure(circuit.settings().dry_run(false))
        .unwrap();
    assert_eq!(circuit.settings(), build_fixed_settings());
}

#[tokio::test(start_paused = true)]
async fn rule_replaces_current_rule_of_same_kind() {
    for fixture in build_all_fixtures(build_threshold_settings(5)) {
        let parent = &fixture.parent_circuit;
        let settings = parent.settings().consecutive_failures(10);
        parent.reconfigure(settings).unwrap();
        assert_eq!(fail_until_open(&fixture.circuit), 10);
    }
}

#[tokio::test(start_paused = true)]
async fn current_settings_keep_name_after_unnamed_reconfiguration() {
    for fixture in build_all_fixtures(build_fixed_settings().name("billing")) {
        let settings = build_threshold_settings(9);
        fixture
            .parent_circuit
            .reconfigure(settings.clone())
            .unwrap();
        for circuit in [&fixture.parent_circuit, &fixture.circuit] {
            assert_eq!(circuit.settings(), settings.clone().name("billing"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn member_override_survives_parent_reconfiguration() {
    for build_fixture in [Fixture::new_keyed, Fixture::new_per_endpoint] {
        let fixture = build_fixture(build_fixed_settings());
        let (parent, member) = (&fixture.parent_circuit, &fixture.circuit);
        let member_settings = member.settings().consecutive_failures(7);
        member.reconfigure(member_settings).unwrap();
        // In the second step the parent equals the override, which must not erase it.
        for failure_count in [5, 7, 2] {
            let settings = build_threshold_settings(failure_count).wait(secs(4));
            parent.reconfigure(settings).unwrap();
        }
        assert_eq!(fail_until_open(member), 7);
        assert_eq!(member.snapshot().next_probe_in, Some(secs(4)));
    }
}

#[test]
fn member_override_ends_when_set_to_parent_settings() {
    let fixture = Fixture::new_keyed(build_fixed_settings());
    let (parent, member) = (&fixture.parent_circuit, &fixture.circuit);
    member.reconfigure(build_threshold_settings(7)).unwrap();
    member.reconfigure(parent.settings()).unwrap();
    parent.reconfigure(build_threshold_settings(5)).unwrap();
    assert_eq!(fail_until_open(member), 5);
}

#[test]
fn member_inherits_unrelated_settings_when_override_conflicts() {
    let build_base = || {
        let settings = Circuit::builder().slow_call_limit(secs(1)).probes(10);
        settings.backoff(secs(1), secs(9), 0.0)
    };
    let overrides: [fn(Settings) -> Settings; 3] = [
        |settings| (settings.slow_call_limit(secs(1))).slow_call_rate(0.5, Window::Calls(9), 9),
        |settings| (settings.backoff(secs(1), secs(9), 0.0)).backoff_multiplier(1.5),
        |settings| settings.probes(10).probe_failure_rate(0.5),
    ];
    for apply_override in overrides {
        let fixture = Fixture::new_keyed(build_base().dry_run(true));
        let (parent, member) = (&fixture.parent_circuit, &fixture.circuit);
        member
            .reconfigure(apply_override(member.settings()))
            .unwrap();
        // Removes the setting that each override requires, and ends the dry run.
        parent.reconfigure(Circuit::builder()).unwrap();
        assert_eq!(member.settings(), apply_override(Circuit::builder()));
    }
}
