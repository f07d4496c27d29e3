//! Circuits that report to a metrics recorder or to a `Coordinator`, beside ones that do not.

use std::hint::black_box;
use std::mem;

use metrics::{set_default_local_recorder, with_local_recorder};
use metrics_exporter_prometheus::PrometheusBuilder;
use tower::Layer;
use tower_breaker::classify::Errors;
use tower_breaker::distributed::{Coordinator, MemoryStore};
use tower_breaker::{Circuit, CircuitBreakerLayer};

use crate::backend::{
    MockBackend, MockRequest, MockService, ONE_HOUR, build_open_circuit, build_runtime, run_tasks,
    wait_until_ready, wrap_with_breaker,
};
use crate::loads::{build_healthy_candidate, cycle_items, shuffle_indices};
use crate::row::{BARE, Row};
use crate::sampling::Candidate;
use crate::traffic::Traffic::{self, Healthy, Mixed};

/// Enough calls that entering a recorder's scope or running a task once adds little to each.
const BATCH_SIZE: usize = 2_000;
const KEY_COUNT: u32 = 10_000;

pub fn build_rows() -> Vec<Row> {
    let build_row = |name, traffic| {
        Row::new(name, move || {
            build_candidates(traffic, 1, |circuit| {
                wrap_with_breaker(MockBackend, circuit)
            })
        })
    };
    vec![
        build_row("reporting, healthy", Healthy),
        build_row("reporting, mixed", Mixed),
        Row::new("reporting, slow-call limit", || {
            build_candidates(Healthy, 1, |circuit| {
                let settings = circuit.settings().slow_call_limit(ONE_HOUR);
                circuit.reconfigure(settings).unwrap();
                wrap_with_breaker(MockBackend, circuit)
            })
        }),
        Row::new("reporting, 10,000 keys, mixed", || {
            build_candidates(Mixed, KEY_COUNT, |circuit| {
                let layer = CircuitBreakerLayer::new(Errors).with_circuit(circuit);
                let layer = layer.per_key(|request: &MockRequest| request.key);
                layer.layer(MockBackend)
            })
        }),
        Row::new("reporting, refusal", build_refusal_candidates),
        Row::new("reporting, two threads", build_parallel_candidates),
    ]
}

fn build_candidates<S: MockService>(
    traffic: Traffic,
    key_count: u32,
    build_service: impl Fn(Circuit) -> S,
) -> Vec<Candidate> {
    let [plain, exported, shared] = ["plain", "exported", "shared"].map(|name| {
        let settings = Circuit::builder().name(name).max_keys(KEY_COUNT as usize);
        settings.build().unwrap()
    });
    let build_batch =
        |circuit: &Circuit| build_batch(build_service(circuit.clone()), traffic, key_count);
    vec![
        Candidate::new_batched(BARE, self::build_batch(MockBackend, traffic, key_count)),
        Candidate::new_batched("none", build_batch(&plain)),
        build_metrics_candidate(&exported, "succeeded", build_batch(&exported)),
        build_shared_candidate(&shared, build_batch(&shared)),
    ]
}

fn build_refusal_candidates() -> Vec<Candidate> {
    let build_batch = |circuit| {
        let mut service = wrap_with_breaker(MockBackend, circuit);
        move || {
            (0..BATCH_SIZE)
                .inspect(|_| service.assert_refused())
                .count()
        }
    };
    let exported = build_open_circuit();
    vec![
        Candidate::new_batched(BARE, self::build_batch(MockBackend, Healthy, 1)),
        Candidate::new_batched("none", build_batch(build_open_circuit())),
        build_metrics_candidate(&exported, "refused", build_batch(exported.clone())),
    ]
}

fn build_parallel_candidates() -> Vec<Candidate> {
    let recorder = &*Box::leak(Box::new(PrometheusBuilder::new().build_recorder()));
    let exported = Circuit::builder().name("parallel").build().unwrap();
    with_local_recorder(recorder, || exported.export_metrics());
    let build_candidate = |name, circuit| {
        let service = wrap_with_breaker(MockBackend, circuit);
        let steps = [service.clone(), service].map(|mut service| {
            let mut uninstalled_recorder = Some(recorder);
            move || {
                if let Some(recorder) = uninstalled_recorder.take() {
                    mem::forget(set_default_local_recorder(recorder));
                }
                service.assert_admitted(black_box(MockRequest::SUCCESS));
            }
        });
        Candidate::new_parallel(name, steps)
    };
    let counter = with_local_recorder(recorder, || metrics::counter!("shared"));
    let increment_counter = move || counter.increment(1);
    vec![
        build_healthy_candidate(BARE, MockBackend),
        build_candidate("none", Circuit::default()),
        Candidate::new_parallel(
            "counter only",
            [increment_counter.clone(), increment_counter],
        ),
        build_candidate("metrics", exported),
    ]
}

fn build_batch<S: MockService>(
    mut service: S,
    traffic: Traffic,
    key_count: u32,
) -> impl FnMut() -> usize + use<S> {
    let mut get_next_plan = traffic.create_planner();
    let mut get_next_key = cycle_items(shuffle_indices(key_count).collect());
    move || {
        let mut refusal_count = 0;
        for _ in 0..BATCH_SIZE {
            let (plan, service) = (get_next_plan(), wait_until_ready(&mut service).unwrap());
            let future = service.call(plan.build_request(get_next_key()));
            refusal_count += usize::from(!plan.check_admitted(future));
        }
        // Among many keys, random failures can open a few circuits.
        assert!(refusal_count < BATCH_SIZE / 100, "{refusal_count} refusals");
        BATCH_SIZE
    }
}

/// Asserts that `run_batch` increments a Prometheus counter of `outcome`.
fn build_metrics_candidate(
    circuit: &Circuit,
    outcome: &str,
    mut run_batch: impl FnMut() -> usize + 'static,
) -> Candidate {
    let recorder = PrometheusBuilder::new().build_recorder();
    with_local_recorder(&recorder, || {
        circuit.export_metrics();
        run_batch();
    });
    let metrics_text = recorder.handle().render();
    let is_incremented = |line: &str| line.contains(outcome) && !line.ends_with(" 0");
    assert!(metrics_text.lines().any(is_incremented), "{metrics_text}");
    Candidate::new_batched("metrics", move || {
        with_local_recorder(&recorder, &mut run_batch)
    })
}

/// The coordinator's task runs between batches. Its exchanges are too rare to affect a median.
fn build_shared_candidate(
    circuit: &Circuit,
    mut run_batch: impl FnMut() -> usize + 'static,
) -> Candidate {
    let runtime = build_runtime();
    let coordinator = runtime.block_on(async { Coordinator::new(MemoryStore::default()) });
    coordinator.register_circuit(circuit).unwrap();
    while !coordinator.is_store_available() {
        run_tasks(&runtime);
    }
    Candidate::new_batched("Coordinator", move || {
        run_tasks(&runtime);
        assert!(coordinator.is_store_available());
        run_batch()
    })
}
