//! The map of a keyed layer is bounded, and evicts only circuits that are not pinned.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tower::util::BoxCloneService;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_breaker::keyed::Circuits;
use tower_breaker::{Call, Circuit, CircuitBreakerLayer, Settings, State, TripRule, classify};

use crate::support::secs;
use crate::{build_single_failure_settings, is_refusal};

struct Fixture {
    service: BoxCloneService<(u32, bool), (), BoxError>,
    circuits: Circuits<u32>,
    parent: Circuit,
}

impl Fixture {
    fn new(settings: Settings) -> Self {
        let layer = CircuitBreakerLayer::new(classify::Errors)
            .with_circuit(settings.build().unwrap())
            .per_key(|&(key, _): &(u32, bool)| key);
        let inner =
            service_fn(async |(_, should_fail)| if should_fail { Err("down") } else { Ok(()) });
        Self {
            service: BoxCloneService::new(layer.layer(inner)),
            circuits: layer.circuits().clone(),
            parent: layer.circuit().clone(),
        }
    }

    async fn send_successes(&self, keys: Range<u32>) {
        for key in keys {
            self.service.clone().oneshot((key, false)).await.unwrap();
        }
    }

    /// Makes a call that would fail, and returns whether it was refused.
    async fn send_failure(&self, key: u32) -> bool {
        is_refusal(&self.service.clone().oneshot((key, true)).await)
    }

    fn get_state(&self, key: u32) -> Option<State> {
        self.circuits.get(&key).map(|circuit| circuit.state())
    }
}

#[tokio::test(start_paused = true)]
async fn million_keys_stay_within_max_keys_and_evict_no_open_circuit() {
    let fixture = Fixture::new(build_single_failure_settings());
    fixture.send_failure(0).await;
    for batch in 0..20 {
        fixture
            .send_successes(1 + batch * 50_000..1 + (batch + 1) * 50_000)
            .await;
        assert_eq!(fixture.circuits.list().len(), 10_000);
        assert!(fixture.send_failure(0).await);
        tokio::time::advance(secs(60)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn new_keys_evict_idle_circuits_but_not_busy_ones() {
    let fixture = Fixture::new(Circuit::builder().consecutive_failures(50).max_keys(10));
    fixture.send_successes(1..2).await;
    for round in 0..50 {
        assert!(!fixture.send_failure(0).await);
        fixture
            .send_successes(100 + round * 3..103 + round * 3)
            .await;
    }
    assert_eq!(
        (fixture.get_state(0), fixture.get_state(1)),
        (Some(State::Open), None)
    );
}

#[tokio::test(start_paused = true)]
async fn new_keys_pass_untracked_when_all_circuits_are_open() {
    let fixture = Fixture::new(build_single_failure_settings().max_keys(3));
    for key in 0..3 {
        fixture.send_failure(key).await;
    }
    for _ in 0..10 {
        assert!(!fixture.send_failure(3).await);
    }
    assert!(fixture.circuits.get_or_insert(3).is_none());
    assert_eq!(fixture.circuits.count_untracked_calls(), 10);
    let states = [0, 1, 2].map(|key| fixture.get_state(key));
    assert_eq!(states, [Some(State::Open); 3]);

    fixture.parent.force_open();
    assert!(
        fixture.send_failure(3).await,
        "a forced layer refuses every key"
    );
}

#[tokio::test(start_paused = true)]
async fn idle_open_circuit_is_evicted_after_five_minutes() {
    let fixture = Fixture::new(build_single_failure_settings().max_keys(2));
    fixture.send_failure(0).await;
    tokio::time::advance(secs(299)).await;
    fixture.send_successes(10..20).await;
    assert_eq!(fixture.get_state(0), Some(State::Open));

    tokio::time::advance(secs(1)).await;
    fixture.send_successes(20..30).await;
    assert_eq!(fixture.get_state(0), None);
}

#[tokio::test(start_paused = true)]
async fn forced_circuit_is_kept_until_released() {
    for force in [Circuit::force_open, Circuit::force_closed] {
        let fixture = Fixture::new(build_single_failure_settings().max_keys(2));
        let circuit = fixture.circuits.get_or_insert(0).unwrap();
        force(&circuit);
        tokio::time::advance(secs(86_400)).await;
        fixture.send_successes(10..20).await;
        assert!(fixture.get_state(0).is_some());

        circuit.release();
        fixture.send_successes(20..30).await;
        assert_eq!(fixture.get_state(0), None);
    }
}

#[tokio::test(start_paused = true)]
async fn lower_max_keys_applies_at_next_new_key() {
    let fixture = Fixture::new(build_single_failure_settings().max_keys(100));
    fixture.send_successes(0..100).await;
    fixture
        .parent
        .reconfigure(build_single_failure_settings().max_keys(5))
        .unwrap();
    fixture.send_successes(100..101).await;
    assert_eq!(fixture.circuits.list().len(), 5);
}

#[test]
fn concurrent_insertions_create_one_circuit_per_key() {
    let circuits = Fixture::new(build_single_failure_settings()).circuits;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for key in 0..500 {
                    let permit = circuits.get_or_insert(key).unwrap().try_acquire();
                    permit.unwrap().record(tower_breaker::Outcome::Success);
                }
            });
        }
    });
    let count_successes = |circuit: &Circuit| circuit.snapshot().totals.succeeded;
    assert_eq!(
        circuits
            .list()
            .iter()
            .map(count_successes)
            .collect::<Vec<_>>(),
        [4; 500]
    );
}

#[tokio::test]
async fn circuit_is_kept_while_call_is_in_flight() {
    let fixture = Fixture::new(build_single_failure_settings().max_keys(2));
    let permit = fixture.circuits.get_or_insert(0).unwrap().try_acquire();
    fixture.send_successes(1..10).await;
    assert!(fixture.get_state(0).is_some());
    drop(permit);
    fixture.send_successes(10..20).await;
    assert!(fixture.get_state(0).is_none());
}

#[test]
fn panic_in_rule_clone_blocks_no_later_key() {
    static SHOULD_PANIC: AtomicBool = AtomicBool::new(false);
    struct PanickingCloneRule;
    impl Clone for PanickingCloneRule {
        fn clone(&self) -> Self {
            assert!(!SHOULD_PANIC.swap(false, Relaxed), "`clone` panicked");
            Self
        }
    }
    impl TripRule for PanickingCloneRule {
        fn trips(&mut self, _: &Call<'_>) -> bool {
            false
        }
    }

    let circuits = Fixture::new(Circuit::builder().rule(PanickingCloneRule)).circuits;
    SHOULD_PANIC.store(true, Relaxed);
    assert!(catch_unwind(AssertUnwindSafe(|| circuits.get_or_insert(1))).is_err());
    assert!(circuits.get_or_insert(2).is_some());
}

#[tokio::test]
async fn circuit_with_own_settings_is_not_evicted() {
    let fixture = Fixture::new(build_single_failure_settings().max_keys(2));
    let circuit = fixture.circuits.get_or_insert(0).unwrap();
    circuit
        .reconfigure(circuit.settings().dry_run(true))
        .unwrap();
    fixture.send_successes(1..10).await;
    assert!(fixture.circuits.get(&0).unwrap().snapshot().dry_run);
}

#[test]
fn eviction_runs_no_listener_under_map_lock() {
    let parent = Circuit::builder().max_keys(1).build().unwrap();
    let layer = CircuitBreakerLayer::new(tower_breaker::classify::Errors)
        .with_circuit(parent.clone())
        .per_key(|key: &u8| *key);
    let circuits = layer.circuits().clone();
    circuits.get_or_insert(1);
    parent.on_change(move |_, _| drop(circuits.get_or_insert(2)));
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        parent.force_open();
        sender.send(())
    });
    assert_eq!(receiver.recv_timeout(crate::TEST_TIMEOUT), Ok(()));
}
