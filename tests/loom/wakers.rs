//! A caller that received `Pending` is woken by whatever makes it ready.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::task::{Context, Poll};

use tokio_test::task;
use tower::{Layer, Service};

use super::{build_half_open_circuit, build_single_failure_settings, check_model, spawn_thread};
use crate::when_open::Wait;
use crate::{Circuit, CircuitBreaker, CircuitBreakerLayer, Outcome, classify};

#[derive(Clone)]
struct MockService {
    readiness: Poll<Result<(), Infallible>>,
}

impl Service<()> for MockService {
    type Response = ();
    type Error = Infallible;
    type Future = Ready<Result<(), Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.readiness
    }

    fn call(&mut self, (): ()) -> Self::Future {
        ready(Ok(()))
    }
}

type WaitingService = CircuitBreaker<MockService, classify::Errors, Circuit, Wait>;

fn build_layer(circuit: &Circuit) -> CircuitBreakerLayer<classify::Errors> {
    CircuitBreakerLayer::new(classify::Errors).with_circuit(circuit.clone())
}

fn build_waiting_service(circuit: &Circuit) -> WaitingService {
    let readiness = Poll::Ready(Ok(()));
    build_layer(circuit)
        .wait_when_open()
        .layer(MockService { readiness })
}

fn poll_readiness(service: &mut WaitingService) -> bool {
    task::spawn(()).enter(|cx, _| service.poll_ready(cx).is_ready())
}

/// Races a poll of `service` with `unblock`, then polls for as long as an executor would.
fn assert_woken_by(mut service: impl Service<()>, unblock: impl FnOnce() + Send + 'static) {
    let mut task = task::spawn(std::future::poll_fn(|cx| service.poll_ready(cx)));

    let other = spawn_thread(&(), |()| unblock());
    let mut is_ready = task.poll().is_ready();
    other.join().unwrap();

    while !is_ready {
        assert!(task.is_woken(), "the wake-up was lost");
        is_ready = task.poll().is_ready();
    }
}

#[test]
fn waiter_wakes_on_release() {
    check_model(|| {
        let circuit = Circuit::default();
        circuit.force_open();
        assert_woken_by(build_waiting_service(&circuit), move || circuit.release());
    });
}

#[test]
fn waiter_wakes_on_successful_probe() {
    check_model(|| {
        let circuit = build_half_open_circuit(build_single_failure_settings());
        let probe = circuit.try_acquire().unwrap();
        assert_woken_by(build_waiting_service(&circuit), || {
            probe.record(Outcome::Success)
        });
    });
}

#[test]
fn waiter_wakes_on_dropped_probe() {
    check_model(|| {
        let circuit = build_half_open_circuit(build_single_failure_settings());
        let probe = circuit.try_acquire().unwrap();
        assert_woken_by(build_waiting_service(&circuit), || drop(probe));
    });
}

#[test]
fn waiter_wakes_when_lease_holder_is_dropped() {
    check_model(|| {
        let circuit = build_half_open_circuit(build_single_failure_settings());
        let mut lease_holder = build_waiting_service(&circuit);
        assert!(poll_readiness(&mut lease_holder));
        assert_woken_by(build_waiting_service(&circuit), || drop(lease_holder));
    });
}

#[test]
fn client_pending_on_inner_service_wakes_when_circuit_opens() {
    check_model(|| {
        let circuit = Circuit::default();
        let readiness = Poll::Pending;
        let service = build_layer(&circuit).layer(MockService { readiness });
        assert_woken_by(service, move || circuit.trip());
    });
}

#[test]
fn one_of_two_concurrent_waiters_gets_lease() {
    check_model(|| {
        let circuit = build_half_open_circuit(build_single_failure_settings());
        let (mut first, mut second) = (
            build_waiting_service(&circuit),
            build_waiting_service(&circuit),
        );

        let other = spawn_thread(&(), |()| (poll_readiness(&mut second), second));
        let is_first_ready = poll_readiness(&mut first);
        let (is_second_ready, _lease_holder) = other.join().unwrap();

        assert_ne!(is_first_ready, is_second_ready);
    });
}

#[test]
fn second_waiter_wakes_when_first_is_dropped_as_slot_is_freed() {
    check_model(|| {
        let circuit = build_half_open_circuit(build_single_failure_settings());
        let probe = circuit.try_acquire().unwrap();
        let mut first = build_waiting_service(&circuit);
        assert!(!poll_readiness(&mut first));

        assert_woken_by(build_waiting_service(&circuit), || {
            let canceller = spawn_thread(&(), |()| drop(first));
            probe.record(Outcome::Ignored);
            canceller.join().unwrap();
        });
    });
}

#[test]
fn first_waiter_hands_second_free_slot_to_next_waiter() {
    check_model(|| {
        let circuit = build_half_open_circuit(build_single_failure_settings().probes(2));
        let [first_probe, second_probe] = [(); 2].map(|()| circuit.try_acquire().unwrap());
        let mut waiters = [(); 2].map(|()| task::spawn(circuit.acquire_permit()));
        assert!(waiters.iter_mut().all(|waiter| waiter.poll().is_pending()));

        let other = spawn_thread(&(), |()| second_probe.record(Outcome::Ignored));
        first_probe.record(Outcome::Ignored);
        assert!(waiters[0].is_woken());
        let first_permit = waiters[0].poll();
        other.join().unwrap();

        assert!(first_permit.is_ready());
        assert!(waiters[1].is_woken(), "the wake-up was lost");
        assert!(waiters[1].poll().is_ready());
    });
}

#[test]
fn acquire_permit_survives_concurrent_force_open_and_release() {
    check_model(|| {
        let circuit = Circuit::default();
        let mut waiter = task::spawn(circuit.acquire_permit());

        let operator = spawn_thread(&circuit, |circuit| {
            circuit.force_open();
            circuit.release();
        });
        let is_ready = waiter.poll().is_ready();
        operator.join().unwrap();

        assert!(is_ready || (waiter.is_woken() && waiter.poll().is_ready()));
    });
}
