//! What allocates, how much a circuit holds, and that nothing grows or leaks.
//!
//! The allocator counts per thread, so tests are independent.

#[path = "support/mod.rs"]
mod support;

use std::convert::Infallible;
use std::future::ready;
use std::pin::pin;
use std::sync::{Arc, Barrier};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use allocation_counter::measure;
use http::{Request, Response, Uri};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_breaker::classify::Errors;
use tower_breaker::{Circuit, CircuitBreakerLayer, CircuitOpen, Outcome, State, Window};

use self::support::{
    advance_to_half_open, build_paused_runtime, fail_until_open, millis, record_outcomes, secs,
    succeed_until_closed,
};

const KIB: i64 = 1024;
const MILLION: u64 = 1_000_000;
/// The first calls allocate the call log. A circuit above 1,000 calls per second takes counters once.
const WARM_UP_CALL_COUNTS: [u64; 2] = [10, 2_000];
const MEASURED_CALL_COUNT: u64 = 100;
/// How often `count_allocations` runs its argument.
const TOTAL_CALL_COUNT: u64 =
    WARM_UP_CALL_COUNTS[0] + WARM_UP_CALL_COUNTS[1] + 2 * MEASURED_CALL_COUNT;
/// Enough calls at one instant for a circuit to take counters.
const SATURATING_CALL_COUNT: usize = 1_100;
const MAX_CIRCUIT_BYTES: i64 = KIB;
/// Includes the entry in the map.
const MAX_KEYED_CIRCUIT_BYTES: i64 = KIB;

/// Polls `future` without an executor, which would allocate.
fn poll_to_completion<F: Future>(future: F) -> F::Output {
    let mut future = pin!(tokio::task::unconstrained(future));
    loop {
        if let Poll::Ready(output) = future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            return output;
        }
    }
}

fn build_backend<Req>()
-> impl Service<Req, Response = Response<String>, Error = Infallible> + Clone + Send {
    service_fn(|_| ready(Ok(Response::new(String::new()))))
}

fn build_request() -> Request<()> {
    let mut request = Request::new(());
    *request.uri_mut() = Uri::from_static("https://API.example.com/orders");
    request
}

fn assert_call_succeeds<Req>(service: impl Service<Req>, request: Req) {
    assert!(poll_to_completion(service.oneshot(request)).is_ok());
}

/// The allocations in `MEASURED_CALL_COUNT` runs of `work`, after a warm-up. This is the larger of the
/// counts for timed calls and for calls beyond the sampler's budget. The clock must be paused.
fn count_allocations(mut work: impl FnMut()) -> u64 {
    let [timed_count, untimed_count] = WARM_UP_CALL_COUNTS.map(|call_count| {
        (0..call_count).for_each(|_| work());
        measure(|| (0..MEASURED_CALL_COUNT).for_each(|_| work())).count_total
    });
    timed_count.max(untimed_count)
}

fn get_core_count() -> i64 {
    thread::available_parallelism().unwrap().get() as i64
}

/// The bytes that `work` allocates on this thread and does not free.
fn measure_heap_growth(work: impl FnOnce()) -> i64 {
    measure(work).bytes_current
}

/// Runs `work` on `thread_count` concurrent threads, and returns their total heap growth.
fn measure_heap_growth_on_threads(thread_count: usize, work: impl Fn() + Sync) -> i64 {
    let barrier = Barrier::new(thread_count);
    let run = || {
        barrier.wait();
        measure_heap_growth(&work)
    };
    thread::scope(|scope| {
        let handles: Vec<_> = (0..thread_count).map(|_| scope.spawn(run)).collect();
        handles
            .into_iter()
            .map(|handle| handle.join().unwrap())
            .sum()
    })
}

#[tokio::test(start_paused = true)]
async fn healthy_call_does_not_allocate() {
    let mut errors = CircuitBreakerLayer::new(Errors).layer(build_backend());
    let mut http = CircuitBreakerLayer::http().layer(build_backend());
    let mut watched = CircuitBreakerLayer::http()
        .watch_body()
        .layer(build_backend());
    let mut waiting = CircuitBreakerLayer::http()
        .wait_when_open()
        .layer(build_backend());
    assert_eq!(
        count_allocations(|| assert_call_succeeds(&mut errors, ())),
        0
    );
    assert_eq!(
        count_allocations(|| assert_call_succeeds(&mut http, build_request())),
        0
    );
    assert_eq!(
        count_allocations(|| assert_call_succeeds(&mut watched, build_request())),
        0
    );
    assert_eq!(
        count_allocations(|| assert_call_succeeds(&mut waiting, build_request())),
        0
    );
    for circuit in [
        errors.circuit(),
        http.circuit(),
        watched.circuit(),
        waiting.circuit(),
    ] {
        assert_eq!(circuit.snapshot().totals.succeeded, TOTAL_CALL_COUNT);
    }
}

#[cfg(feature = "tonic")]
#[tokio::test(start_paused = true)]
async fn healthy_grpc_call_does_not_allocate() {
    use bytes::Bytes;
    use http_body::Frame;
    use http_body_util::{BodyExt, StreamBody};

    let build_response = |_| {
        let trailers = [("grpc-status".parse().unwrap(), 0.into())]
            .into_iter()
            .collect();
        let frames = [
            Frame::data(Bytes::from("message")),
            Frame::trailers(trailers),
        ];
        Response::new(StreamBody::new(futures_util::stream::iter(
            frames.map(Ok::<_, Infallible>),
        )))
    };
    let mut responses: Vec<_> = (0..TOTAL_CALL_COUNT).map(build_response).collect();
    let backend = service_fn(|_| ready(responses.pop().ok_or("no response is left")));
    let mut service = CircuitBreakerLayer::grpc().layer(backend);

    let count = count_allocations(|| {
        let mut body = poll_to_completion((&mut service).oneshot(build_request()))
            .unwrap()
            .into_body();
        while poll_to_completion(body.frame()).is_some() {}
    });
    assert_eq!(count, 0);
    assert_eq!(
        service.circuit().snapshot().totals.succeeded,
        TOTAL_CALL_COUNT
    );
}

#[tokio::test(start_paused = true)]
async fn permit_does_not_allocate() {
    let circuit = Circuit::default();
    assert_eq!(
        count_allocations(|| record_outcomes(&circuit, Outcome::Success, 1)),
        0
    );
}

#[tokio::test(start_paused = true)]
async fn clone_does_not_allocate() {
    let layer = CircuitBreakerLayer::http();
    let service = layer.layer(build_backend());
    assert_eq!(count_allocations(|| drop(layer.circuit().clone())), 0);
    assert_eq!(
        count_allocations(|| assert_call_succeeds(service.clone(), build_request())),
        0
    );
    assert_eq!(
        count_allocations(|| assert_call_succeeds(
            layer.clone().layer(build_backend()),
            build_request()
        )),
        0
    );
}

#[tokio::test(start_paused = true)]
async fn keyed_hit_does_not_allocate() {
    let per_host = CircuitBreakerLayer::http()
        .per_host()
        .layer(build_backend());
    let per_key = CircuitBreakerLayer::new(Errors)
        .per_key(|key: &u32| *key)
        .layer(build_backend());
    let call_both = || {
        assert_call_succeeds(per_host.clone(), build_request());
        assert_call_succeeds(per_key.clone(), 7);
    };

    assert_eq!(count_allocations(call_both), 0);
    for circuits in [per_host.circuits().list(), per_key.circuits().list()] {
        assert_eq!(circuits[0].snapshot().totals.succeeded, TOTAL_CALL_COUNT);
    }
}

#[tokio::test(start_paused = true)]
async fn refusal_allocates_at_most_once() {
    fn assert_refusal_allocates_once(mut service: impl Service<Request<()>, Error = BoxError>) {
        let assert_refused = || {
            let error = poll_to_completion((&mut service).oneshot(build_request()))
                .err()
                .unwrap();
            assert!(CircuitOpen::find(&*error).is_some());
        };

        assert!(count_allocations(assert_refused) <= MEASURED_CALL_COUNT);
    }

    let circuit = Circuit::builder()
        .name("billing")
        .wait(secs(3600))
        .build()
        .unwrap();
    let layer = CircuitBreakerLayer::http().with_circuit(circuit.clone());
    let per_host = layer.clone().per_host().layer(build_backend());
    assert_call_succeeds(per_host.clone(), build_request());
    assert_call_succeeds(layer.layer(build_backend()), build_request());
    circuit.trip();

    assert_eq!(
        count_allocations(|| assert!(circuit.try_acquire().is_err())),
        0
    );
    assert_refusal_allocates_once(layer.layer(build_backend()));
    assert_refusal_allocates_once(per_host);
    #[cfg(feature = "tonic")]
    assert_refusal_allocates_once(
        CircuitBreakerLayer::grpc()
            .with_circuit(circuit)
            .layer(build_backend()),
    );
}

#[tokio::test(start_paused = true)]
async fn default_circuit_size_is_bounded() {
    // The first circuit allocates the shared default settings.
    drop(Circuit::default());
    let mut circuit = None;
    let bytes = measure_heap_growth(|| {
        record_outcomes(circuit.insert(Circuit::default()), Outcome::Success, 100)
    });
    println!("a default circuit: {bytes} bytes");
    assert!((1..=MAX_CIRCUIT_BYTES).contains(&bytes), "{bytes} bytes");
}

#[test]
fn shards_are_allocated_once_for_any_thread_count() {
    let circuit = Circuit::default();
    record_outcomes(&circuit, Outcome::Success, 10);
    let call = || record_outcomes(&circuit.clone(), Outcome::Success, 1);
    let bytes = measure_heap_growth_on_threads(1, call);
    let core_count = get_core_count();
    println!("a second thread, on {core_count} cores: {bytes} bytes more");
    assert!((1..=KIB * core_count).contains(&bytes), "{bytes} bytes");
    assert_eq!(measure_heap_growth_on_threads(32, call), 0);
}

#[test]
fn keyed_circuit_size_is_bounded_after_use_by_many_threads() {
    const KEY_COUNT: i64 = 1_000;
    let layer = CircuitBreakerLayer::new(Errors).per_key(|key: &i64| *key);
    let call_all_keys =
        || (0..KEY_COUNT).for_each(|key| assert_call_succeeds(layer.layer(build_backend()), key));
    let single_thread_bytes = measure_heap_growth(call_all_keys) / KEY_COUNT;
    let multi_thread_bytes =
        single_thread_bytes + measure_heap_growth_on_threads(32, call_all_keys) / KEY_COUNT;
    println!(
        "a keyed circuit with its map entry: {single_thread_bytes} bytes, then {multi_thread_bytes}"
    );
    assert_eq!(layer.circuits().list().len() as i64, KEY_COUNT);
    assert!(
        multi_thread_bytes <= MAX_KEYED_CIRCUIT_BYTES,
        "{multi_thread_bytes} bytes"
    );
}

#[test]
fn heap_is_constant_over_a_million_open_close_cycles() {
    // Waiting 1 ns on the real clock is much faster than advancing a paused one.
    let settings = Circuit::builder().consecutive_failures(1).probes(1);
    let circuit = settings.wait(Duration::from_nanos(1)).build().unwrap();
    let run_cycle = || {
        record_outcomes(&circuit, Outcome::Failure, 1);
        let probe = std::iter::repeat_with(|| circuit.try_acquire()).find_map(Result::ok);
        probe.unwrap().record(Outcome::Success);
    };
    (0..1_000).for_each(|_| run_cycle());
    assert_eq!(
        measure_heap_growth(|| (1_000..MILLION).for_each(|_| run_cycle())),
        0
    );
    let snapshot = circuit.snapshot();
    assert_eq!(
        (snapshot.state, snapshot.totals.opened),
        (State::Closed, MILLION)
    );
}

#[test]
fn heap_is_constant_over_outages_under_default_rule() {
    let (runtime, circuit) = (build_paused_runtime(), Circuit::default());
    let run_outages = |count| {
        runtime.block_on(async {
            for _ in 0..count {
                fail_until_open(&circuit);
                advance_to_half_open(&circuit).await;
                succeed_until_closed(&circuit);
                tokio::time::advance(secs(3600)).await;
            }
        });
    };
    // The call log grows until it holds the failures among the last 256 calls.
    run_outages(500);
    assert_eq!(measure_heap_growth(|| run_outages(2_000)), 0);
}

#[test]
fn dropped_circuits_retain_no_memory() {
    let create_and_call = || record_outcomes(&Circuit::default(), Outcome::Success, 1);
    create_and_call();
    assert_eq!(
        measure_heap_growth(|| (0..MILLION).for_each(|_| create_and_call())),
        0
    );
}

#[cfg(feature = "metrics")]
#[test]
fn dropped_exported_circuits_retain_no_memory() {
    let create_and_export = |index: u32| {
        let circuit = Circuit::builder().name(index.to_string()).build().unwrap();
        circuit.export_metrics();
    };
    let growth = measure_heap_growth(|| (0..1_000).for_each(create_and_export));
    // The registry of series keeps its root node.
    assert!(growth < 4 * KIB, "{growth} bytes");
}

#[test]
fn dropped_endpoints_retain_no_memory_in_layer() {
    let layer = CircuitBreakerLayer::new(Errors).per_endpoint();
    let create_and_call = || assert_call_succeeds(layer.layer(build_backend()), ());
    create_and_call();
    assert_eq!(
        measure_heap_growth(|| (0..50_000).for_each(|_| create_and_call())),
        0
    );
}

#[test]
fn time_window_size_is_independent_of_call_rate() {
    let measure_peak_bytes = |calls_per_tick| {
        let runtime = build_paused_runtime();
        let settings = Circuit::builder().failure_rate(0.5, Window::Time(secs(10)), 20);
        let circuit = settings.build().unwrap();
        let three_windows = async {
            for _ in 0..300 {
                record_outcomes(&circuit, Outcome::Success, 3 * calls_per_tick);
                record_outcomes(&circuit, Outcome::Failure, calls_per_tick);
                tokio::time::advance(millis(100)).await;
            }
        };
        measure(|| runtime.block_on(three_windows)).bytes_max
    };
    let low_rate_bytes = measure_peak_bytes(1);
    let high_rate_bytes = measure_peak_bytes(250);
    // The busy circuit also takes counters and a longer call log. Its window spans 100,000 calls.
    let tolerance = 16 * KIB as u64 + KIB as u64 * get_core_count() as u64;
    assert!(
        high_rate_bytes <= low_rate_bytes + tolerance,
        "{high_rate_bytes} bytes against {low_rate_bytes}"
    );
    println!(
        "a time window: {low_rate_bytes} bytes at 40 calls per second, {high_rate_bytes} at 10,000"
    );
}

#[test]
fn circuit_is_freed_with_last_handle_or_timed_call() {
    let (circuit, captured) = (Circuit::default(), Arc::new(()));
    let weak_captured = Arc::downgrade(&captured);
    circuit.on_change(move |_, _| drop(captured.clone()));

    // The threads outlive the circuit, so that nothing is freed merely because they end.
    let (used, checked) = (Barrier::new(5), Barrier::new(5));
    let (sender, permits) = std::sync::mpsc::channel();
    let reference_counts = thread::scope(|scope| {
        for _ in 0..4 {
            let (circuit, sender, used, checked) =
                (circuit.clone(), sender.clone(), &used, &checked);
            scope.spawn(move || {
                record_outcomes(&circuit.clone(), Outcome::Success, 10);
                sender.send(circuit.try_acquire().unwrap()).unwrap();
                drop(circuit);
                used.wait();
                checked.wait();
            });
        }
        used.wait();
        drop(circuit);
        let count_in_flight = weak_captured.strong_count();
        permits
            .try_iter()
            .for_each(|permit| permit.record(Outcome::Success));
        let count_after_completion = weak_captured.strong_count();
        checked.wait();
        (count_in_flight, count_after_completion)
    });
    assert_eq!(reference_counts, (1, 0));
}

#[tokio::test(start_paused = true)]
async fn counters_of_dropped_circuits_are_recycled() {
    let create_busy_circuit = || {
        let circuit = Circuit::default();
        record_outcomes(&circuit, Outcome::Success, SATURATING_CALL_COUNT);
        circuit
    };
    // Other tests share the free list, so this takes more counters than they can have released.
    let mut circuits: Vec<_> = (0..30).map(|_| create_busy_circuit()).collect();
    circuits.reserve(1);
    let busy_circuit_bytes = measure_heap_growth(|| circuits.push(create_busy_circuit()));
    println!(
        "a circuit above 1,000 calls per second, on {} cores: {busy_circuit_bytes} bytes",
        get_core_count()
    );
    drop(circuits);

    let bytes = measure_heap_growth(|| (0..200).for_each(|_| drop(create_busy_circuit())));
    assert!(bytes <= 10 * busy_circuit_bytes, "{bytes} bytes");
}

#[tokio::test(start_paused = true)]
async fn calls_in_flight_beyond_sampling_budget_retain_little_memory() {
    const CALL_COUNT: usize = 100_000;
    let (circuit, mut permits) = (Circuit::default(), Vec::with_capacity(CALL_COUNT));
    let bytes = measure_heap_growth(|| {
        permits.extend((0..CALL_COUNT).map(|_| circuit.try_acquire().unwrap()))
    });
    println!("{CALL_COUNT} calls in flight: {bytes} bytes");
    assert!(bytes < 4 * CALL_COUNT as i64, "{bytes} bytes");
}

#[test]
fn heap_is_bounded_under_sustained_partial_failure() {
    let (runtime, circuit) = (build_paused_runtime(), Circuit::default());
    let run_seconds = |second_count| {
        runtime.block_on(async {
            for _ in 0..second_count * 100 {
                record_outcomes(&circuit, Outcome::Success, 6);
                record_outcomes(&circuit, Outcome::Failure, 3);
                tokio::time::advance(millis(10)).await;
            }
        });
    };
    let initial_bytes = measure(|| run_seconds(20)).bytes_max;
    println!("a third of 900 calls per second failing: {initial_bytes} bytes at the peak");
    let later_bytes = measure(|| run_seconds(100)).bytes_max;
    assert!(later_bytes <= initial_bytes, "{later_bytes} more bytes");
}
