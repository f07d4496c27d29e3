//! Readiness under `wait_when_open`: pending until a call would be admitted.

use std::future::poll_fn;
use std::sync::mpsc;

use futures_util::future::join_all;
use http::{Request, Response, StatusCode};
use tokio::runtime;
use tokio::task::JoinSet;
use tokio::time::{Instant, advance, sleep, timeout};
use tokio_test::assert_ready_ok;
use tower::{Layer, ServiceExt, service_fn};
use tower_breaker::{Circuit, CircuitBreakerLayer, Outcome, Reason, State};

use crate::backend::{MockRequest, Readiness};
use crate::fixture::Mode::Waiting;
use crate::fixture::{Fixture, ManualClient};
use crate::support::{fail_until_open, millis, record_outcomes, secs};
use crate::{OPEN_DURATION, assert_refused};

fn create_pending_clients(fixture: &Fixture) -> Vec<ManualClient> {
    (0..50)
        .map(|_| fixture.create_pending_client(Waiting))
        .collect()
}

/// Advances time by `duration`, and asserts that `client` is not woken before the last millisecond.
async fn assert_pending_for(client: &ManualClient, duration: std::time::Duration) {
    advance(duration - millis(1)).await;
    assert!(!client.is_woken(), "woken before {duration:?}");
    advance(millis(1)).await;
}

#[tokio::test(start_paused = true)]
async fn waiter_becomes_probe_after_open_duration() {
    let fixture = Fixture::new_open();
    let mut client = fixture.create_pending_client(Waiting);
    assert_pending_for(&client, OPEN_DURATION).await;
    client.assert_wakes_ready();
    client.call(MockRequest::Succeed).unwrap();
    assert_eq!(fixture.circuit.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn waiter_stays_pending_until_release() {
    let fixture = Fixture::new_closed();
    fixture.circuit.force_open();
    let mut client = fixture.create_pending_client(Waiting);
    assert_pending_for(&client, secs(3600)).await;
    fixture.circuit.release();
    client.assert_wakes_ready();
}

#[tokio::test(start_paused = true)]
async fn ready_waiter_returns_to_pending_when_circuit_opens() {
    let fixture = Fixture::new_closed();
    let mut client = fixture.create_ready_client(Waiting);
    fixture.circuit.trip();
    client.assert_pending();
}

#[tokio::test(start_paused = true)]
async fn all_waiters_wake_on_probe_success_or_reset() {
    for is_reset in [false, true] {
        let fixture = Fixture::new_half_open().await;
        let probe = fixture.circuit.try_acquire().unwrap();
        let mut clients = create_pending_clients(&fixture);
        advance(secs(5)).await;
        assert!(!clients.iter().any(ManualClient::is_woken));

        if is_reset {
            fixture.circuit.reset();
        } else {
            probe.record(Outcome::Success);
        }
        for client in &mut clients {
            client.assert_wakes_ready();
            client.call(MockRequest::Succeed).unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn waiter_stays_pending_for_new_open_duration_after_failed_probe() {
    let fixture = Fixture::new_half_open().await;
    let probe = fixture.circuit.try_acquire().unwrap();
    let mut client = fixture.create_pending_client(Waiting);

    probe.record(Outcome::Failure);
    assert!(client.is_woken());
    client.assert_pending();
    assert_pending_for(&client, OPEN_DURATION).await;
    client.assert_wakes_ready();
}

#[tokio::test(start_paused = true)]
async fn waiter_behind_hung_probe_wakes_at_probe_timeout() {
    let fixture = Fixture::new_half_open().await;
    let settings = Circuit::builder().probe_timeout(secs(3));
    fixture.circuit.reconfigure(settings).unwrap();
    let _hung = fixture
        .create_ready_client(Waiting)
        .start_call(MockRequest::Hang);
    let mut client = fixture.create_pending_client(Waiting);
    assert_pending_for(&client, secs(3)).await;
    client.assert_wakes_ready();
}

#[tokio::test(start_paused = true)]
async fn half_open_admits_one_waiter_after_first_is_dropped() {
    let fixture = Fixture::new_open();
    let mut clients = create_pending_clients(&fixture);
    clients.remove(0);
    advance(OPEN_DURATION).await;

    assert!(clients.iter().all(ManualClient::is_woken));
    clients[0].assert_wakes_ready();
    clients[1..]
        .iter_mut()
        .for_each(ManualClient::assert_pending);
}

#[tokio::test(start_paused = true)]
async fn lease_reserves_probe_slot() {
    let fixture = Fixture::new_half_open().await;
    let mut holder = fixture.create_ready_client(Waiting);
    advance(millis(999)).await;
    assert!(fixture.circuit.try_acquire().is_err());
    holder.call(MockRequest::Succeed).unwrap();
}

#[tokio::test(start_paused = true)]
async fn lease_ends_when_holder_is_dropped() {
    let fixture = Fixture::new_half_open().await;
    let holder = fixture.create_ready_client(Waiting);
    let mut next = fixture.create_pending_client(Waiting);
    drop(holder);
    next.assert_wakes_ready();
}

#[tokio::test(start_paused = true)]
async fn lease_expires_after_one_second() {
    let fixture = Fixture::new_half_open().await;
    let mut idle = fixture.create_ready_client(Waiting);
    let mut next = fixture.create_pending_client(Waiting);
    assert_pending_for(&next, secs(1)).await;

    next.assert_wakes_ready();
    assert_refused(idle.call(MockRequest::Succeed));
    next.call(MockRequest::Succeed).unwrap();
}

#[tokio::test(start_paused = true)]
async fn expired_lease_holder_probes_if_slot_is_free() {
    let fixture = Fixture::new_half_open().await;
    let mut client = fixture.create_ready_client(Waiting);
    advance(secs(60)).await;
    client.call(MockRequest::Succeed).unwrap();
}

#[tokio::test(start_paused = true)]
async fn repeated_poll_does_not_extend_lease() {
    let fixture = Fixture::new_half_open().await;
    let mut idle = fixture.create_ready_client(Waiting);
    let mut next = fixture.create_pending_client(Waiting);
    advance(millis(600)).await;
    assert_ready_ok!(idle.poll_ready());

    advance(millis(400)).await;
    next.assert_wakes_ready();
}

#[tokio::test(start_paused = true)]
async fn consumers_wait_through_outage_without_refusals() {
    for settings in [Circuit::builder(), Circuit::builder().ramp(secs(10))] {
        let fixture = Fixture::new_closed();
        fixture.circuit.reconfigure(settings).unwrap();
        let recovers_at = Instant::now() + secs(60);
        let run_consumer = async |_| {
            while Instant::now() < recovers_at + secs(30) {
                let service = fixture.build_service(Waiting).ready_oneshot().await;
                let is_down = Instant::now() < recovers_at;
                let request = if is_down {
                    MockRequest::Fail
                } else {
                    MockRequest::SucceedAfter(millis(100))
                };
                let result = tower::Service::call(&mut service.unwrap(), request).await;
                assert_eq!(result.is_err(), is_down);
            }
        };
        join_all((0..10).map(run_consumer)).await;

        let totals = fixture.circuit.snapshot().totals;
        assert_eq!(totals.refused, 0);
        assert!(totals.failed < 200 && totals.succeeded > 1000, "{totals:?}");
        assert_eq!(fixture.circuit.state(), State::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn free_probe_slot_wakes_only_first_waiter() {
    let fixture = Fixture::new_half_open().await;
    let probe = fixture.circuit.try_acquire().unwrap();
    let mut clients = create_pending_clients(&fixture);

    probe.record(Outcome::Ignored);
    assert!(!clients[1..].iter().any(ManualClient::is_woken));
    clients[0].assert_wakes_ready();
}

#[tokio::test(start_paused = true)]
async fn later_waiter_takes_slot_when_first_waiter_is_never_polled() {
    let fixture = Fixture::new_half_open().await;
    let probe = fixture.circuit.try_acquire().unwrap();
    let mut clients = create_pending_clients(&fixture);

    probe.record(Outcome::Ignored);
    advance(secs(16)).await;
    clients[1].assert_wakes_ready();
}

#[tokio::test(start_paused = true)]
async fn poll_count_is_linear_in_waiter_count_when_probes_are_ignored() {
    const WAITER_COUNT: usize = 4_000;
    let circuit = Circuit::default();
    fail_until_open(&circuit);
    let backend = service_fn(async |_: Request<()>| {
        sleep(millis(1)).await;
        Response::builder()
            .status(StatusCode::TOO_MANY_REQUESTS)
            .body(())
    });
    let layer = CircuitBreakerLayer::http().with_circuit(circuit.clone());
    let service = layer.wait_when_open().layer(backend);

    let run_waiter = |_| {
        let (mut call, mut poll_count) = (Box::pin(service.clone().oneshot(Request::new(()))), 0);
        poll_fn(move |cx| {
            poll_count += 1;
            call.as_mut().poll(cx).map_ok(|_| poll_count)
        })
    };
    let waiters: JoinSet<_> = (0..WAITER_COUNT).map(run_waiter).collect();
    let poll_count: usize = waiters
        .join_all()
        .await
        .into_iter()
        .map(Result::unwrap)
        .sum();

    assert_eq!(circuit.snapshot().totals.ignored, WAITER_COUNT as u64);
    assert!(poll_count < 10 * WAITER_COUNT, "{poll_count} polls");
}

#[test]
fn waiting_service_works_after_first_runtime_shuts_down() {
    let build_runtime = || {
        runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap()
    };
    let first_runtime = build_runtime();
    let (fixture, mut service) = first_runtime.block_on(async {
        let fixture = Fixture::new_open();
        let mut service = fixture.build_service(Waiting);
        assert!(timeout(millis(1), service.ready()).await.is_err());
        (fixture, service)
    });
    drop(first_runtime);

    build_runtime().block_on(async {
        let call = timeout(
            OPEN_DURATION * 2,
            (&mut service).oneshot(MockRequest::Succeed),
        );
        call.await.expect("admitted after `OPEN_DURATION`").unwrap();
        assert_eq!(fixture.circuit.state(), State::Closed);
    });
}

#[tokio::test(start_paused = true)]
async fn ready_waiter_is_admitted_when_own_call_detects_slow_call() {
    let fixture = Fixture::new_closed();
    let settings = fixture.circuit.settings().slow_call_limit(secs(1));
    fixture.circuit.reconfigure(settings).unwrap();
    let _slow_call = fixture.circuit.try_acquire().unwrap();
    advance(secs(2)).await;

    let mut client = fixture.create_ready_client(Waiting);
    client.call(MockRequest::Succeed).unwrap();
    assert_eq!(fixture.circuit.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn waiter_pending_on_inner_service_detects_stall_without_other_calls() {
    let fixture = Fixture::new_closed();
    fixture.circuit.reconfigure(Circuit::builder()).unwrap();
    // Reading the state would detect the stall too, so a listener observes it.
    let (sender, reasons) = mpsc::channel();
    (fixture.circuit).on_change(move |transition, _| sender.send(transition.reason).unwrap());
    record_outcomes(&fixture.circuit, Outcome::Success, 500);
    let mut hung_calls = Vec::new();
    for _ in 0..50 {
        hung_calls.push(fixture.circuit.try_acquire().unwrap());
        advance(millis(20)).await;
    }

    fixture.backend.set_readiness(Readiness::Pending);
    let mut service = fixture.build_service(Waiting);
    assert!(timeout(secs(5), service.ready()).await.is_err());
    assert_eq!(reasons.try_recv(), Ok(Reason::Stalled));
}

#[tokio::test(start_paused = true)]
async fn waiters_wake_at_deadlines_below_one_second() {
    let fixture = Fixture::new_closed();
    let settings = fixture.circuit.settings().probe_timeout(millis(200));
    fixture.circuit.reconfigure(settings).unwrap();
    fixture.circuit.trip_for(millis(300));
    let [mut first, mut second] = [(); 2].map(|()| fixture.create_pending_client(Waiting));
    assert_pending_for(&second, millis(300)).await;
    second.assert_wakes_ready();

    let _hung = second.start_call(MockRequest::Hang);
    first.assert_pending();
    assert_pending_for(&first, millis(200)).await;
    assert!(first.is_woken());
}
