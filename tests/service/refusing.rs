//! Readiness in the default mode: one `Pending`, and then an immediate refusal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::time::advance;
use tokio_test::{assert_pending, assert_ready_ok, task};
use tower::steer::Steer;
use tower::{Layer, Service, ServiceExt};
use tower_breaker::State;

use crate::backend::{MockRequest, Readiness};
use crate::fixture::Mode::Refusing;
use crate::fixture::{Fixture, ManualClient};
use crate::support::succeed_until_closed;
use crate::{OPEN_DURATION, assert_refused, build_layer};

fn create_client_ready_to_refuse(fixture: &Fixture) -> ManualClient {
    let mut client = fixture.create_client(Refusing);
    client.assert_yields_once();
    client
}

// With no runtime, any timer would panic.
#[test]
fn open_circuit_yields_once_then_refuses_without_runtime() {
    let fixture = Fixture::new_closed();
    let mut client = fixture.create_ready_client(Refusing);
    client.call(MockRequest::Succeed).unwrap();
    fixture.circuit.force_open();
    for _ in 0..3 {
        client.assert_yields_once();
        assert_refused(client.call(MockRequest::Succeed));
    }

    fixture.circuit.release();
    fixture.backend.set_readiness(Readiness::Pending);
    client.assert_pending();
    fixture.backend.set_readiness(Readiness::Ready);
    client.assert_wakes_ready();
    client.call(MockRequest::Succeed).unwrap();
    assert_eq!(fixture.circuit.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn ready_service_stays_ready_until_call() {
    let fixture = Fixture::new_closed();
    let mut ready_while_closed = fixture.create_ready_client(Refusing);
    fixture.circuit.trip();
    let mut ready_while_open = create_client_ready_to_refuse(&fixture);
    fixture.backend.set_readiness(Readiness::Pending);
    for _open_then_half_open in 0..2 {
        assert_ready_ok!(ready_while_closed.poll_ready());
        assert_ready_ok!(ready_while_open.poll_ready());
        advance(OPEN_DURATION).await;
    }
}

#[tokio::test(start_paused = true)]
async fn clone_does_not_inherit_readiness() {
    let fixture = Fixture::new_open();
    let mut service = build_layer(&fixture.circuit).layer(fixture.backend.clone());
    service.ready().await.unwrap();
    assert!(
        task::spawn(service.clone().ready_oneshot())
            .poll()
            .is_pending()
    );
}

#[tokio::test(start_paused = true)]
async fn calls_are_refused_while_probe_is_in_flight() {
    let fixture = Fixture::new_half_open().await;
    let mut earlier_client = fixture.create_ready_client(Refusing);
    let _probe = fixture
        .create_ready_client(Refusing)
        .start_call(MockRequest::Hang);

    assert_refused(earlier_client.call(MockRequest::Succeed));
    assert_refused(create_client_ready_to_refuse(&fixture).call(MockRequest::Succeed));
    assert_eq!(fixture.backend.get_call_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn yielded_client_waits_for_inner_service_after_circuit_closes() {
    let fixture = Fixture::new_open();
    let mut client = fixture.create_client(Refusing);
    assert_pending!(client.poll_ready());

    fixture.circuit.reset();
    fixture.backend.set_readiness(Readiness::Pending);
    client.assert_pending();
}

#[tokio::test(start_paused = true)]
async fn stale_refusal_is_reevaluated_under_steer() {
    let (recovering, other) = (Fixture::new_open(), Fixture::new_closed());
    let services = [
        recovering.build_service(Refusing),
        other.build_service(Refusing),
    ];
    let select_index =
        |request: &MockRequest, _: &[_]| usize::from(matches!(request, MockRequest::Fail));
    let mut steer = Steer::new(services, select_index);
    steer.ready().await.unwrap();

    advance(OPEN_DURATION).await;
    steer
        .ready()
        .await
        .unwrap()
        .call(MockRequest::Succeed)
        .await
        .unwrap();
    assert_eq!(recovering.circuit.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn stale_refusal_uses_no_probe_slot_when_inner_service_is_pending() {
    let fixture = Fixture::new_open();
    let mut client = create_client_ready_to_refuse(&fixture);
    advance(OPEN_DURATION).await;
    fixture.backend.set_readiness(Readiness::Pending);

    assert_refused(client.call(MockRequest::Succeed));
    assert_eq!(fixture.backend.get_call_count(), 0);
    assert!(fixture.circuit.try_acquire().is_ok());
}

#[tokio::test(start_paused = true)]
async fn stale_refusal_is_replaced_by_readiness_error() {
    let fixture = Fixture::new_open();
    let mut client = create_client_ready_to_refuse(&fixture);
    advance(OPEN_DURATION).await;
    fixture.backend.set_readiness(Readiness::Error);

    assert!(
        client
            .call(MockRequest::Succeed)
            .unwrap_err()
            .is::<std::io::Error>()
    );
    assert_eq!(fixture.circuit.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn refusal_loop_yields_to_other_tasks() {
    let fixture = Fixture::new_open();
    let mut service = fixture.build_service(Refusing);
    let has_run = Arc::new(AtomicBool::new(false));
    let flag = has_run.clone();
    tokio::spawn(async move { flag.store(true, Ordering::Relaxed) });

    for _ in 0..1000 {
        assert_refused(
            service
                .ready()
                .await
                .unwrap()
                .call(MockRequest::Succeed)
                .await,
        );
    }
    assert!(has_run.load(Ordering::Relaxed));
}

#[tokio::test(start_paused = true)]
async fn yielded_client_waits_for_inner_service_after_recovery_with_slow_call_limit() {
    let fixture = Fixture::new_open();
    let settings = fixture.circuit.settings().slow_call_limit(OPEN_DURATION);
    fixture.circuit.reconfigure(settings).unwrap();
    let mut client = fixture.create_client(Refusing);
    assert_pending!(client.poll_ready());

    advance(OPEN_DURATION).await;
    succeed_until_closed(&fixture.circuit);
    fixture.backend.set_readiness(Readiness::Pending);
    client.assert_pending();
    fixture.backend.set_readiness(Readiness::Ready);
    client.assert_wakes_ready();
    client.call(MockRequest::Succeed).unwrap();
}
