//! Races on the real circuit, in every interleaving that loom can find.
//!
//! `src/lib.rs` mounts these as unit tests under `cfg(loom)`, which replaces the circuit's locks and
//! atomics with loom's. In that build the sampler's budget is zero, so a circuit uses its lock-free
//! path after its first call. The flag must reach this crate only, since tokio also reads it, so
//! `.ci/run` builds these with `cargo rustc --lib --profile test -- --cfg loom`.

mod counters;
#[cfg(feature = "distributed")]
mod distributed;
mod group;
mod lock_free;
mod pool;
#[cfg(feature = "retry")]
mod retry;
pub(crate) mod shims;
mod stalls;
mod transitions;
mod wakers;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use loom::thread::JoinHandle;

use crate::{Circuit, Outcome, Settings, State};

/// Summing the striped counters alone takes hundreds of atomic loads on a large machine.
const MAX_BRANCH_COUNT: usize = 100_000;

fn check_model(model: fn()) {
    explore_interleavings(3, model);
}

/// For models of three threads, in which a third preemption takes too long.
fn check_large_model(model: fn()) {
    explore_interleavings(2, model);
}

/// Runs `model` once for each interleaving of its threads, on a paused clock.
/// `LOOM_MAX_PREEMPTIONS` overrides `max_preemption_count`.
fn explore_interleavings(max_preemption_count: usize, model: fn()) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _runtime_guard = runtime.enter();

    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(max_preemption_count);
    builder.max_branches = MAX_BRANCH_COUNT;
    builder.check(move || {
        shims::LAST_THREAD_ID.set(0);
        // Jitter must be the same in each replay.
        fastrand::seed(1);
        model();
    });
}

/// Runs `action` on a new thread, with a clone of `value`.
fn spawn_thread<T: Clone + Send + 'static, R: Send + 'static>(
    value: &T,
    action: impl FnOnce(&T) -> R + Send + 'static,
) -> JoinHandle<R> {
    let value = value.clone();
    loom::thread::spawn(move || action(&value))
}

fn advance_clock(duration: Duration) {
    // The first poll moves the clock, and the rest only yields to the runtime.
    tokio::time::advance(duration).now_or_never();
}

fn record_call(circuit: &Circuit, outcome: Outcome) {
    circuit.try_acquire().unwrap().record(outcome);
}

/// One failure opens the circuit, and one probe closes it.
fn build_single_failure_settings() -> Settings {
    Circuit::builder().consecutive_failures(1).probes(1)
}

/// A circuit that has made one successful call, and so admits the next without its lock.
fn build_sampling_circuit(settings: Settings) -> Circuit {
    let circuit = settings.build().unwrap();
    record_call(&circuit, Outcome::Success);
    circuit
}

/// A circuit that becomes half-open at the first call or read after a trip.
fn build_zero_wait_circuit(settings: Settings) -> Circuit {
    settings.wait(Duration::ZERO).build().unwrap()
}

fn build_half_open_circuit(settings: Settings) -> Circuit {
    let circuit = build_zero_wait_circuit(settings);
    circuit.trip();
    assert_eq!(circuit.state(), State::HalfOpen);
    circuit
}

/// The states that a circuit has dispatched to its listeners.
struct TransitionLog(Arc<Mutex<Vec<State>>>);

impl TransitionLog {
    fn from_circuit(circuit: &Circuit) -> Self {
        let states = Arc::<Mutex<Vec<State>>>::default();
        let listener_states = states.clone();
        let preemption_point = shims::AtomicU64::new(0);
        circuit.on_change(move |transition, _| {
            // Lets loom run another thread before the transition is recorded.
            preemption_point.fetch_add(1, Relaxed);
            listener_states.lock().unwrap().push(transition.to);
        });
        Self(states)
    }

    fn list_states(&self) -> Vec<State> {
        self.0.lock().unwrap().clone()
    }
}
