//! Invariants over seeded random fleets, traffic and store faults.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tower_breaker::Outcome::{Failure, Success};
use tower_breaker::State;

use crate::faulty_store::{Fault, FaultyStore};
use crate::fleet::*;
use crate::support::{millis, secs};

const CALL_INTERVAL: Duration = millis(500);
/// The longest hold timeout with its jitter, plus a local wait and the probes that close a circuit.
const RECOVERY_TIMEOUT: Duration = secs(360 + 30);

#[derive(Clone, Debug)]
struct Phase {
    fault: Fault,
    erases_store: bool,
    duration: Duration,
}

fn generate_phases(faults: &'static [Fault]) -> impl Strategy<Value = Vec<Phase>> {
    let fields = (prop::sample::select(faults), any::<bool>(), 500..40_000u64);
    let phase = fields.prop_map(|(fault, erases_store, duration_millis)| Phase {
        fault,
        erases_store,
        duration: millis(duration_millis),
    });
    prop::collection::vec(phase, 1..6)
}

fn start_phase(store: &FaultyStore, phase: &Phase) {
    store.set_fault(phase.fault);
    if phase.erases_store {
        store.erase_contents();
    }
}

fn run_paused<T>(seed: u64, future: impl Future<Output = T>) -> T {
    fastrand::seed(seed);
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(future)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(15),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn broken_minority_never_opens_a_healthy_replica(
        seed: u64,
        broken_count in 1..7usize,
        extra_healthy_count in 0..4usize,
        healthy_call_probability in prop::sample::select(&[0.0, 0.02, 1.0]),
        phases in generate_phases(&[Fault::None, Fault::None, Fault::Error, Fault::Hang]),
    ) {
        let opened_count: u64 = run_paused(seed, async {
            let store = FaultyStore::default();
            let replica_count = 2 * broken_count + extra_healthy_count;
            let replicas = Vec::from_iter((0..replica_count).map(|_| Replica::new(store.clone())));
            for phase in &phases {
                start_phase(&store, phase);
                let get_outcome = |index| match index < broken_count {
                    true => Some(Failure),
                    false => (fastrand::f64() < healthy_call_probability).then_some(Success),
                };
                run_traffic(&replicas, phase.duration, CALL_INTERVAL, get_outcome).await;
            }
            let healthy = replicas[broken_count..].iter();
            healthy.map(|replica| replica.circuit.snapshot().totals.opened).sum()
        });
        prop_assert_eq!(opened_count, 0);
    }

    #[test]
    fn every_replica_recovers_in_bounded_time_whatever_the_store_does(
        seed: u64,
        replica_count in 1..6usize,
        phases in generate_phases(&[
            Fault::None,
            Fault::Error,
            Fault::Hang,
            Fault::MalformedReplies,
            Fault::PermanentOutage,
            Fault::IntermittentOutage,
        ]),
    ) {
        run_paused(seed, async {
            let store = FaultyStore::default();
            let replicas = start_fleet(&store, replica_count).await;
            for phase in &phases {
                start_phase(&store, phase);
                run_traffic(&replicas, phase.duration, CALL_INTERVAL, |_| Some(Failure)).await;
            }
            // The last fault continues.
            run_traffic(&replicas, RECOVERY_TIMEOUT, CALL_INTERVAL, |_| Some(Success)).await;
            assert_states(&replicas, State::Closed);
            let counts = run_traffic(&replicas, secs(30), CALL_INTERVAL, |_| Some(Success)).await;
            assert_eq!(count_refused(&counts), 0);
        });
    }
}
