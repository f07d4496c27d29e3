//! Registering circuits, and the lifetime of the coordinator's task.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::time::sleep;
use tower_breaker::distributed::{Coordinator, MemoryStore};
use tower_breaker::{Circuit, State};

use crate::faulty_store::FaultyStore;
use crate::fleet::*;
use crate::support::{millis, secs};

fn build_circuit(name: &str) -> Circuit {
    Circuit::builder().name(name).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn registration_requires_a_unique_name() {
    let coordinator = Coordinator::new(MemoryStore::default());
    let error = coordinator.register_circuit(&Circuit::default());
    assert!(
        error
            .unwrap_err()
            .to_string()
            .contains("`name` is required")
    );

    let circuit = build_circuit(NAME);
    coordinator.register_circuit(&circuit).unwrap();
    coordinator.register_circuit(&circuit.clone()).unwrap();
    let error = coordinator.register_circuit(&build_circuit(NAME));
    assert!(error.unwrap_err().to_string().contains("must be unique"));

    drop(circuit);
    coordinator.register_circuit(&build_circuit(NAME)).unwrap();
}

#[tokio::test(start_paused = true)]
async fn circuits_of_different_names_share_one_round_trip_and_no_state() {
    let store = FaultyStore::default();
    let coordinator = Coordinator::new(store.clone());
    coordinator.force_open("b").await.unwrap();
    let circuits = ["a", "b", "c"].map(build_circuit);
    for circuit in &circuits {
        coordinator.register_circuit(circuit).unwrap();
    }
    sleep(millis(900)).await;
    assert_eq!(store.lock_state().round_trip_count, 2);
    let states = circuits.map(|circuit| circuit.state());
    assert_eq!(states, [State::Closed, State::Open, State::Closed]);
}

#[tokio::test(start_paused = true)]
async fn dropped_coordinator_stops_its_task_and_releases_its_circuits() {
    let store = FaultyStore::default();
    let Replica {
        circuit,
        coordinator,
    } = Replica::new(store.clone());
    coordinator.force_open(NAME).await.unwrap();
    sleep(EXCHANGE_INTERVAL).await;
    assert_eq!(circuit.state(), State::Open);
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 1);

    drop(coordinator);
    let round_trip_count = store.lock_state().round_trip_count;
    sleep(secs(10)).await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
    assert_eq!(store.lock_state().round_trip_count, round_trip_count);
    assert_eq!(circuit.state(), State::HalfOpen);
}

#[tokio::test(start_paused = true)]
async fn coordinator_does_not_keep_a_circuit_alive() {
    let store = FaultyStore::default();
    let Replica {
        circuit,
        coordinator: _coordinator,
    } = Replica::new(store.clone());
    let captured = Arc::new(());
    let weak_captured = Arc::downgrade(&captured);
    circuit.on_change(move |_, _| _ = Arc::strong_count(&captured));
    sleep(secs(3)).await;

    drop(circuit);
    let round_trip_count = store.lock_state().round_trip_count;
    sleep(secs(10)).await;
    assert_eq!(weak_captured.strong_count(), 0);
    assert_eq!(store.lock_state().round_trip_count, round_trip_count);
}
