//! A fleet's override, concurrent with the creation of a member that it names.

use std::time::Duration;

use tokio::runtime::Builder;
use tokio::time::sleep;

use super::{check_model, spawn_thread};
use crate::distributed::{Coordinator, MemoryStore, Scope};
use crate::{Circuit, CircuitBreakerLayer, State, classify};

/// Longer than the interval between two exchanges with the store.
const EXCHANGE_DELAY: Duration = Duration::from_millis(1_500);

/// loom's default stack is too small for a tokio runtime in a debug build.
fn run_on_large_stack(model: fn() -> State) -> State {
    let builder = loom::thread::Builder::new().stack_size(64 * 1024);
    builder.spawn(model).unwrap().join().unwrap()
}

/// Creates a member while the coordinator applies an override to its key, or releases one.
fn create_member_during_exchange(is_release: bool) -> State {
    let mut builder = Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let _runtime_guard = runtime.enter();
    let parent = Circuit::builder().name("billing").build().unwrap();
    let layer = CircuitBreakerLayer::new(classify::Errors).with_circuit(parent);
    let layer = layer.per_key(|key: &&str| *key);
    let coordinator = Coordinator::new(MemoryStore::default());
    coordinator.register_circuit(layer.circuit()).unwrap();
    let scope = Scope::from(("billing", "tenant"));
    runtime.block_on(async {
        sleep(Duration::from_millis(1)).await;
        coordinator.force_open(scope.clone()).await.unwrap();
        if is_release {
            sleep(EXCHANGE_DELAY).await;
            coordinator.release_override(scope).await.unwrap();
        }
    });

    let creator = spawn_thread(layer.circuits(), |circuits| {
        circuits.get_or_insert("tenant")
    });
    runtime.block_on(sleep(EXCHANGE_DELAY));
    creator.join().unwrap().unwrap().state()
}

#[test]
fn member_created_during_override_is_forced() {
    check_model(|| {
        assert_eq!(
            run_on_large_stack(|| create_member_during_exchange(false)),
            State::Open
        )
    });
}

#[test]
fn member_created_during_release_is_released() {
    check_model(|| {
        assert_ne!(
            run_on_large_stack(|| create_member_during_exchange(true)),
            State::Open
        )
    });
}
