//! Transitions, as listeners receive them.

use std::sync::{Arc, Barrier, Once, mpsc};
use std::thread;

use tokio::time::advance;
use tower::Layer;
use tower_breaker::State::{Closed, HalfOpen, Open};
use tower_breaker::{FailureKind, Outcome, Reason};

use crate::fixture::{
    self, CallResult, Fixture, OPEN_DURATION, build_all_fixtures, build_fixed_settings,
    drain_transitions,
};
use crate::support::secs;

#[tokio::test(start_paused = true)]
async fn transitions_are_reported_once_and_in_order() {
    for fixture in build_all_fixtures(build_fixed_settings().name("billing")) {
        let transitions = fixture.subscribe();
        fixture.fail_calls(3);
        fixture.send_call();
        advance(OPEN_DURATION).await;
        fixture.fail_calls(1);
        advance(OPEN_DURATION).await;
        fixture.send_call();
        fixture.send_call();

        let reported = transitions.try_iter().map(|transition| {
            assert_eq!(transition.name.as_deref(), Some("billing"));
            (
                transition.from,
                transition.to,
                transition.reason,
                transition.next_probe_in,
            )
        });
        let expected = [
            (
                Closed,
                Open,
                Reason::ConsecutiveFailures,
                Some(OPEN_DURATION),
            ),
            (Open, HalfOpen, Reason::WaitEnded, None),
            (HalfOpen, Open, Reason::ProbeFailed, Some(OPEN_DURATION)),
            (Open, HalfOpen, Reason::WaitEnded, None),
            (HalfOpen, Closed, Reason::Recovered, None),
        ];
        assert_eq!(reported.collect::<Vec<_>>(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn command_reports_nothing_when_state_is_unchanged() {
    for fixture in build_all_fixtures(build_fixed_settings()) {
        let transitions = fixture.subscribe();
        fixture.parent_circuit.reset();
        fixture.parent_circuit.release();
        fixture.parent_circuit.force_open();
        fixture.parent_circuit.force_open();
        fixture.parent_circuit.trip();
        assert_eq!(drain_transitions(&transitions), [(Open, Reason::Forced)]);
    }
}

#[test]
fn parent_listener_receives_existing_and_later_members() {
    let parent = build_fixed_settings().build().unwrap();
    let (_, circuits) = fixture::build_keyed_client(&parent);
    let old = circuits.get_or_insert("old".into()).unwrap();
    let (sender, keys) = mpsc::channel();
    parent.on_change(move |transition, circuit| {
        assert_eq!(transition.key.as_deref(), circuit.key());
        sender.send(circuit.key().unwrap().to_owned()).unwrap();
    });
    old.trip();
    circuits.get_or_insert("new".into()).unwrap().trip();
    assert_eq!(keys.try_iter().collect::<Vec<_>>(), ["old", "new"]);
}

#[test]
fn endpoint_listener_receives_no_other_endpoint() {
    let layer = fixture::build_layer(&build_fixed_settings().build().unwrap()).per_endpoint();
    let [first, second] = [(); 2].map(|()| layer.layer(fixture::build_backend()));
    let (sender, transitions) = mpsc::channel();
    second
        .circuit()
        .on_change(move |transition, _| sender.send(transition.key.clone()).unwrap());
    first.circuit().trip();
    second.circuit().trip();
    assert_eq!(
        transitions.try_iter().collect::<Vec<_>>(),
        [Some("1".into())]
    );
}

#[tokio::test(start_paused = true)]
async fn listener_can_read_call_subscribe_and_reset() {
    for fixture in build_all_fixtures(build_fixed_settings()) {
        let (sender, observations) = mpsc::channel();
        fixture
            .parent_circuit
            .on_change(move |transition, circuit| {
                if transition.to == Open {
                    let refused = circuit.try_acquire().is_err();
                    sender.send((circuit.snapshot().state, refused)).unwrap();
                    circuit.on_change(|_, _| {});
                    circuit.reset();
                }
            });
        let transitions = fixture.subscribe();
        fixture.fail_calls(3);

        assert_eq!(observations.try_iter().collect::<Vec<_>>(), [(Open, true)]);
        let expected = [(Open, Reason::ConsecutiveFailures), (Closed, Reason::Reset)];
        assert_eq!(drain_transitions(&transitions), expected);
        assert_eq!(fixture.send_call(), CallResult::Succeeded);
    }
}

#[test]
fn listener_can_insert_and_list_keys() {
    let parent = build_fixed_settings().build().unwrap();
    let (client, circuits) = fixture::build_keyed_client(&parent);
    let (sender, counts) = mpsc::channel();
    parent.on_change(move |_, _| {
        circuits.get_or_insert("spare".into());
        sender.send(circuits.list().len()).unwrap();
    });
    for _ in 0..3 {
        fixture::send_call(&client, "failing", false);
    }
    assert_eq!(counts.try_recv(), Ok(2));
}

#[tokio::test(start_paused = true)]
async fn listener_panic_affects_no_call_or_other_listener() {
    for fixture in build_all_fixtures(build_fixed_settings()) {
        fixture
            .parent_circuit
            .on_change(|_, _| panic!("a bug in a listener"));
        let transitions = fixture.subscribe();
        fixture.fail_calls(3);
        advance(OPEN_DURATION).await;
        assert_eq!(fixture.send_call(), CallResult::Succeeded);

        let states: Vec<_> = transitions
            .try_iter()
            .map(|transition| transition.to)
            .collect();
        assert_eq!(states, [Open, HalfOpen, Closed]);
        assert_eq!(fixture.circuit.snapshot().totals.failed, 3);
    }
}

#[test]
fn blocked_listener_delays_no_other_thread() {
    let fixture = Fixture::new_single(build_fixed_settings());
    let (entry_sender, entry_receiver) = mpsc::channel();
    let exit_barrier = Arc::new(Barrier::new(2));
    let listener_barrier = exit_barrier.clone();
    fixture.parent_circuit.on_change(move |transition, _| {
        if transition.to == Open {
            entry_sender.send(()).unwrap();
            listener_barrier.wait();
        }
    });
    let transitions = fixture.subscribe();
    let circuit = fixture.circuit.clone();
    let trip_thread = thread::spawn(move || circuit.trip());
    entry_receiver.recv_timeout(secs(60)).unwrap();

    fixture.circuit.reset();
    assert_eq!(fixture.send_call(), CallResult::Succeeded);
    exit_barrier.wait();
    trip_thread.join().unwrap();
    let expected = [(Open, Reason::Tripped), (Closed, Reason::Reset)];
    assert_eq!(drain_transitions(&transitions), expected);
}

#[test]
fn concurrent_transitions_form_contiguous_sequence() {
    for fixture in build_all_fixtures(build_fixed_settings().wait(secs(0))) {
        let (transitions, circuit) = (fixture.subscribe(), &fixture.circuit);
        thread::scope(|scope| {
            for seed in 0..4 {
                let mut random = fastrand::Rng::with_seed(seed);
                scope.spawn(move || {
                    for _ in 0..3_000 {
                        match (random.u8(..4), circuit.try_acquire()) {
                            (0, _) => circuit.reset(),
                            (1, _) | (_, Err(_)) => circuit.trip(),
                            (2, Ok(permit)) => permit.record(Outcome::Success),
                            (_, Ok(permit)) => permit.record(Outcome::Failure),
                        }
                    }
                });
            }
        });

        // One step dispatches a bounded number of transitions.
        for _ in 0..1_000 {
            circuit.state();
        }
        let snapshot = circuit.snapshot();
        let (mut state, mut open_count) = (Closed, 0);
        for transition in transitions.try_iter() {
            assert_eq!(transition.from, state);
            state = transition.to;
            open_count += u64::from(state == Open);
        }
        assert!(open_count > 100);
        assert_eq!(
            (state, open_count),
            (snapshot.state, snapshot.totals.opened)
        );
    }
}

#[test]
fn caller_dispatches_bounded_backlog_after_slow_listener() {
    let circuit = build_fixed_settings().build().unwrap();
    let barrier = Arc::new(Barrier::new(2));
    let (listener_barrier, first_call) = (barrier.clone(), Once::new());
    let (sender, transitions) = mpsc::channel();
    circuit.on_change(move |transition, _| {
        first_call.call_once(|| {
            listener_barrier.wait();
            listener_barrier.wait();
        });
        sender.send(transition.to).unwrap();
    });
    thread::scope(|scope| {
        scope.spawn(|| circuit.trip());
        barrier.wait();
        for _ in 0..1_000 {
            circuit.reset();
            circuit.trip();
        }
        barrier.wait();
    });

    let mut states = Vec::from_iter(transitions.try_iter());
    assert_eq!(states.len(), 16);
    for _ in 0..1_000 {
        circuit.state();
        let batch = Vec::from_iter(transitions.try_iter());
        assert!(batch.len() <= 16);
        states.extend(batch);
    }
    let expected = [Open, Closed].into_iter().cycle().take(2_001);
    assert_eq!(states, Vec::from_iter(expected));
}

#[tokio::test(start_paused = true)]
async fn transition_gives_evidence_only_when_calls_opened_circuit() {
    for fixture in build_all_fixtures(build_fixed_settings()) {
        let transitions = fixture.subscribe();
        fixture.fail_calls(3);
        fixture.parent_circuit.reset();
        fixture.parent_circuit.trip_for(secs(90));

        let [opened, reset, tripped] = Vec::from_iter(transitions.try_iter()).try_into().unwrap();
        let evidence = opened.evidence.unwrap();
        assert_eq!((evidence.failure_count, evidence.call_count), (3, 3));
        assert_eq!(evidence.last_failure, Some(FailureKind::Error));
        assert_eq!((reset.evidence, tripped.evidence), (None, None));
        assert_eq!(tripped.next_probe_in, Some(secs(90)));
    }
}

#[tokio::test(start_paused = true)]
async fn debug_output_causes_no_transition() {
    let parent = build_fixed_settings().build().unwrap();
    let layer = fixture::build_layer(&parent).per_key(|key: &u8| *key);
    let circuit = layer.circuits().get_or_insert(1).unwrap();
    circuit.trip();
    let (sender, states) = mpsc::channel();
    parent.on_change(move |transition, _| sender.send(transition.to).unwrap());
    advance(OPEN_DURATION).await;

    let output = format!("{layer:?} {:?} {circuit:?}", layer.layer(()));
    assert!(output.contains("state: Open"), "{output}");
    assert!(states.try_recv().is_err());
    assert_eq!(
        (circuit.state(), states.try_recv()),
        (HalfOpen, Ok(HalfOpen))
    );
}
