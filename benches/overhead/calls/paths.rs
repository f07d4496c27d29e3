//! The code paths that need no HTTP types. A path with a size parameter is timed at two sizes.

use std::collections::VecDeque;
use std::hint::black_box;
use std::task::Poll;

use tower::{Layer, Service};
use tower_breaker::classify::Errors;
use tower_breaker::{Circuit, CircuitBreakerLayer, Outcome, State, Window};

use crate::backend::{
    MockBackend, MockRequest, MockService, ONE_HOUR, build_open_circuit, create_context,
    wrap_with_breaker,
};
use crate::loads::{build_healthy_candidate, build_partial_failure_candidate};
use crate::peers::WINDOW_TIME;
use crate::row::{BARE, Row};
use crate::sampling::Candidate;

pub fn build_rows() -> Vec<Row> {
    vec![
        Row::new("waiting mode", build_waiting_candidates),
        Row::new("slow-call limit, permits", build_slow_call_candidates),
        Row::new("count window, 10% failing", build_count_window_candidates),
        Row::new("time window, 10% failing", build_time_window_candidates),
        Row::new("fallback", build_fallback_candidates),
        Row::new("keyed miss with eviction", || {
            vec![
                build_healthy_candidate(BARE, MockBackend),
                build_eviction_candidate("10 keys", 10),
                build_eviction_candidate("100,000 keys", 100_000),
            ]
        }),
    ]
}

fn build_waiting_candidates() -> Vec<Candidate> {
    vec![
        build_healthy_candidate(BARE, MockBackend),
        build_healthy_candidate(
            "closed",
            CircuitBreakerLayer::new(Errors)
                .wait_when_open()
                .layer(MockBackend),
        ),
        build_waiter_candidate("each of 10 waiters", 10),
        build_waiter_candidate("each of 10,000 waiters", 10_000),
    ]
}

/// Each waiter parks on an open circuit, is woken as it closes, and makes its call.
fn build_waiter_candidate(name: &'static str, waiter_count: usize) -> Candidate {
    let circuit = build_open_circuit();
    let layer = CircuitBreakerLayer::new(Errors)
        .with_circuit(circuit.clone())
        .wait_when_open();
    let mut services = vec![layer.layer(MockBackend); waiter_count];
    Candidate::new_batched(name, move || {
        circuit.trip();
        for service in &mut services {
            assert!(matches!(
                service.poll_ready(&mut create_context()),
                Poll::Pending
            ));
        }
        circuit.reset();
        services
            .iter_mut()
            .for_each(|service| service.assert_admitted(MockRequest::SUCCESS));
        waiter_count
    })
}

fn build_slow_call_candidates() -> Vec<Candidate> {
    vec![
        Candidate::new(BARE, || black_box(())),
        build_in_flight_candidate("1 permit in flight", 1),
        build_in_flight_candidate("10,000 permits in flight", 10_000),
    ]
}

/// Each step completes the oldest call and starts a new one.
fn build_in_flight_candidate(name: &'static str, permit_count: u64) -> Candidate {
    let circuit = Circuit::builder()
        .slow_call_limit(ONE_HOUR)
        .build()
        .unwrap();
    let mut permits: VecDeque<_> = (0..permit_count)
        .map(|_| circuit.try_acquire().unwrap())
        .collect();
    assert_eq!(circuit.snapshot().in_flight, permit_count);
    Candidate::new(name, move || {
        permits.pop_front().unwrap().record(Outcome::Success);
        permits.push_back(circuit.try_acquire().unwrap());
    })
}

fn build_count_window_candidates() -> Vec<Candidate> {
    let build_candidate = |name, window_size| {
        let mut service = wrap_with_breaker(
            MockBackend,
            Circuit::builder()
                .failure_rate(0.5, Window::Calls(window_size), 100)
                .build()
                .unwrap(),
        );
        (0..window_size).for_each(|index| {
            service.assert_admitted(MockRequest {
                key: 0,
                should_fail: index % 10 == 0,
            })
        });
        build_partial_failure_candidate(name, service)
    };
    vec![
        build_partial_failure_candidate(BARE, MockBackend),
        build_candidate("100 calls", 100),
        build_candidate("1,000,000 calls", 1_000_000),
    ]
}

fn build_time_window_candidates() -> Vec<Candidate> {
    let settings = Circuit::builder().failure_rate(0.5, Window::Time(WINDOW_TIME), 100);
    vec![
        build_partial_failure_candidate(BARE, MockBackend),
        build_partial_failure_candidate(
            "30 s",
            wrap_with_breaker(MockBackend, settings.build().unwrap()),
        ),
    ]
}

fn build_fallback_candidates() -> Vec<Candidate> {
    let build_candidate = |name, circuit: Circuit, state| {
        assert_eq!(circuit.state(), state);
        build_healthy_candidate(
            name,
            CircuitBreakerLayer::new(Errors)
                .with_circuit(circuit)
                .fallback(MockBackend)
                .layer(MockBackend),
        )
    };
    vec![
        build_healthy_candidate(BARE, MockBackend),
        build_candidate("closed", Circuit::default(), State::Closed),
        build_candidate("open", build_open_circuit(), State::Open),
    ]
}

/// Each call inserts a new key into a map that holds `max_keys`.
fn build_eviction_candidate(name: &'static str, max_keys: usize) -> Candidate {
    let circuit = Circuit::builder().max_keys(max_keys).build().unwrap();
    let layer = CircuitBreakerLayer::new(Errors)
        .with_circuit(circuit)
        .per_key(|request: &MockRequest| request.key);
    let mut service = layer.layer(MockBackend);
    let mut key = 0;
    let mut insert_key = move || {
        key += 1;
        service.assert_admitted(MockRequest {
            key,
            should_fail: false,
        });
    };
    (0..=max_keys).for_each(|_| insert_key());
    assert_eq!(layer.circuits().list().len(), max_keys);
    assert!(
        layer.circuits().get(&1).is_none(),
        "the oldest key was evicted"
    );
    Candidate::new(name, insert_key)
}
