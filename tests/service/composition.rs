//! The breaker among Tower's other middleware.

use std::future::{Ready, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, advance, sleep};
use tower::hedge::{self, Hedge};
use tower::load_shed::{LoadShed, error::Overloaded};
use tower::timeout::error::Elapsed;
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt, retry, service_fn};
use tower_breaker::{Circuit, State, StopWhenOpen};

use crate::backend::{MockRequest, MockService};
use crate::fixture::{Fixture, Mode};
use crate::support::{
    MAX_FAILURES_TO_OPEN, advance_to_half_open, millis, secs, succeed_until_closed,
};
use crate::{OPEN_DURATION, assert_refused, build_layer};

async fn send_request<S: Service<MockRequest>>(
    service: &mut S,
    request: MockRequest,
) -> Result<S::Response, S::Error> {
    service.ready().await?.call(request).await
}

/// Retries any error without delay, until the budget that its clones share is exhausted.
#[derive(Clone)]
struct CountedPolicy(Arc<AtomicUsize>);

impl CountedPolicy {
    fn new(budget: usize) -> Self {
        Self(Arc::new(budget.into()))
    }

    fn get_balance(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl retry::Policy<MockRequest, (), BoxError> for CountedPolicy {
    type Future = Ready<()>;

    fn retry(
        &mut self,
        _: &mut MockRequest,
        result: &mut Result<(), BoxError>,
    ) -> Option<Ready<()>> {
        (result.is_err() && self.get_balance() > 0).then(|| {
            self.0.fetch_sub(1, Ordering::Relaxed);
            ready(())
        })
    }

    fn clone_request(&mut self, request: &MockRequest) -> Option<MockRequest> {
        Some(*request)
    }
}

#[tokio::test(start_paused = true)]
async fn outer_retries_do_not_reach_backend_after_circuit_opens() {
    let (fixture, policy) = (Fixture::new_closed(), CountedPolicy::new(10));
    let stack = ServiceBuilder::new()
        .retry(policy.clone())
        .layer(build_layer(&fixture.circuit));
    assert_refused(
        stack
            .service(fixture.backend.clone())
            .oneshot(MockRequest::Fail)
            .await,
    );
    assert_eq!(
        (fixture.backend.get_call_count(), policy.get_balance()),
        (1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn stop_when_open_spends_no_budget_on_refusal_and_counts_earlier_attempts() {
    let circuit = Circuit::builder().consecutive_failures(3).build().unwrap();
    let (backend, policy) = (MockService::default(), CountedPolicy::new(10));
    let mut stack = ServiceBuilder::new()
        .retry(StopWhenOpen::new(policy.clone()))
        .layer(build_layer(&circuit))
        .service(backend.clone());
    for expected_attempts in [3, 0] {
        let refusal = assert_refused(send_request(&mut stack, MockRequest::Fail).await);
        assert_eq!(refusal.earlier_attempts(), expected_attempts);
        assert_eq!((backend.get_call_count(), policy.get_balance()), (3, 7));
    }
}

#[tokio::test(start_paused = true)]
async fn inner_retries_count_as_one_call() {
    let fixture = Fixture::new_closed();
    let stack = ServiceBuilder::new()
        .layer(build_layer(&fixture.circuit))
        .retry(CountedPolicy::new(4))
        .map_err(BoxError::from);
    stack
        .service(fixture.backend.clone())
        .oneshot(MockRequest::Fail)
        .await
        .unwrap_err();
    assert_eq!(
        (
            fixture.backend.get_call_count(),
            fixture.circuit.snapshot().totals.failed
        ),
        (5, 1)
    );
}

/// A hung backend opens the default circuit, refusals take no time, and recovery closes the circuit.
async fn assert_recovers_from_hang(
    circuit: &Circuit,
    mut stack: impl Service<MockRequest, Response = (), Error = BoxError>,
) {
    let mut timeout_count = 0;
    while circuit.state() == State::Closed {
        assert!(
            send_request(&mut stack, MockRequest::Hang)
                .await
                .unwrap_err()
                .is::<Elapsed>()
        );
        timeout_count += 1;
        assert!(timeout_count <= 2 * MAX_FAILURES_TO_OPEN);
    }
    let start = Instant::now();
    assert_refused(send_request(&mut stack, MockRequest::Hang).await);
    assert_eq!(start.elapsed(), Duration::ZERO);

    advance_to_half_open(circuit).await;
    for _ in 0..20 {
        send_request(&mut stack, MockRequest::Succeed)
            .await
            .unwrap();
    }
    assert_eq!(circuit.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn inner_timeout_turns_hang_into_failures() {
    let circuit = Circuit::default();
    let stack = ServiceBuilder::new()
        .layer(build_layer(&circuit))
        .timeout(secs(1));
    assert_recovers_from_hang(&circuit, stack.service(MockService::default())).await;
    assert_eq!(circuit.snapshot().totals.dropped, 0);
}

#[tokio::test(start_paused = true)]
async fn outer_timeout_turns_hang_into_counted_drops() {
    let circuit = Circuit::default();
    let stack = ServiceBuilder::new()
        .timeout(secs(1))
        .layer(build_layer(&circuit));
    assert_recovers_from_hang(&circuit, stack.service(MockService::default())).await;
    assert_eq!(circuit.snapshot().totals.failed, 0);
}

#[tokio::test(start_paused = true)]
async fn outer_buffer_stays_usable_after_outage() {
    let circuit = Circuit::default();
    let stack = ServiceBuilder::new()
        .buffer(1)
        .layer(build_layer(&circuit))
        .timeout(secs(1));
    assert_recovers_from_hang(&circuit, stack.service(MockService::default())).await;
}

#[tokio::test(start_paused = true)]
async fn inner_buffer_stays_usable_after_outage() {
    let circuit = Circuit::default();
    let stack = ServiceBuilder::new()
        .layer(build_layer(&circuit))
        .buffer(1)
        .timeout(secs(1));
    assert_recovers_from_hang(&circuit, stack.service(MockService::default())).await;
}

#[tokio::test(start_paused = true)]
async fn buffer_over_waiting_breaker_holds_queue_until_recovery() {
    let fixture = Fixture::new_open();
    let stack = ServiceBuilder::new()
        .buffer(4)
        .service(fixture.build_service(Mode::Waiting));
    let start = Instant::now();
    let results = join_all((0..10).map(|_| stack.clone().oneshot(MockRequest::Succeed))).await;
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(start.elapsed(), OPEN_DURATION);
}

#[tokio::test(start_paused = true)]
async fn refusals_release_permits_of_outer_concurrency_limit() {
    let circuit = Circuit::default();
    let stack = ServiceBuilder::new()
        .concurrency_limit(1)
        .layer(build_layer(&circuit))
        .timeout(secs(1));
    assert_recovers_from_hang(&circuit, stack.service(MockService::default())).await;
}

#[tokio::test(start_paused = true)]
async fn callers_queued_on_inner_concurrency_limit_are_refused_when_circuit_opens() {
    let fixture = Fixture::new_closed();
    let stack = ServiceBuilder::new()
        .layer(build_layer(&fixture.circuit))
        .concurrency_limit(1);
    let mut stack = stack.service(fixture.backend.clone());
    let _hung = stack.ready().await.unwrap().call(MockRequest::Hang);
    let queued = tokio::spawn(stack.oneshot(MockRequest::Succeed));
    sleep(secs(1)).await;
    assert!(!queued.is_finished());

    fixture.circuit.trip();
    assert_refused(
        tokio::time::timeout(millis(1), queued)
            .await
            .unwrap()
            .unwrap(),
    );
}

#[tokio::test(start_paused = true)]
async fn outer_load_shed_fails_fast_while_open_and_allows_recovery() {
    for mode in crate::fixture::MODES {
        let fixture = Fixture::new_open();
        let build_stack = || {
            ServiceBuilder::new()
                .load_shed()
                .service(fixture.build_service(mode))
        };
        assert!(
            build_stack()
                .oneshot(MockRequest::Succeed)
                .await
                .unwrap_err()
                .is::<Overloaded>()
        );

        advance(OPEN_DURATION).await;
        build_stack().oneshot(MockRequest::Succeed).await.unwrap();
        assert_eq!(fixture.circuit.state(), State::Closed);
    }
}

#[derive(Clone)]
struct AlwaysHedge;

impl hedge::Policy<MockRequest> for AlwaysHedge {
    fn clone_request(&self, request: &MockRequest) -> Option<MockRequest> {
        Some(*request)
    }

    fn can_retry(&self, _: &MockRequest) -> bool {
        true
    }
}

/// Sends a copy of any call that takes longer than about 150 ms.
fn wrap_with_hedge<S>(inner: S) -> Hedge<S, AlwaysHedge>
where
    S: Service<MockRequest, Error: Into<BoxError>> + Clone,
{
    Hedge::new_with_mock_latencies(inner, AlwaysHedge, 1, 0.5, secs(3600), &[150])
}

#[tokio::test(start_paused = true)]
async fn cancelled_requests_of_outer_hedge_keep_circuit_closed() {
    let (circuit, backend) = (Circuit::default(), MockService::default());
    let every_third_hangs = service_fn(move |request| {
        let request = if backend.get_call_count() % 3 == 0 {
            MockRequest::Hang
        } else {
            request
        };
        backend.clone().oneshot(request)
    });
    let mut stack = wrap_with_hedge(build_layer(&circuit).layer(every_third_hangs));
    for _ in 0..200 {
        send_request(&mut stack, MockRequest::SucceedAfter(millis(20)))
            .await
            .unwrap();
    }
    let totals = circuit.snapshot().totals;
    assert_eq!(
        (totals.succeeded, totals.dropped, totals.opened),
        (200, 100, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn inner_hedge_does_not_cancel_slow_probe() {
    let fixture = Fixture::new_half_open().await;
    let stack = build_layer(&fixture.circuit).layer(wrap_with_hedge(fixture.backend.clone()));
    stack
        .oneshot(MockRequest::SucceedAfter(secs(1)))
        .await
        .unwrap();
    assert_eq!(
        (fixture.backend.get_call_count(), fixture.circuit.state()),
        (2, State::Closed)
    );
}

#[tokio::test(start_paused = true)]
async fn calls_rejected_by_load_shed_shorten_open_duration() {
    let circuit = Circuit::default();
    let shedding = LoadShed::new(build_layer(&circuit).layer(MockService::default()));
    for _ in 0..10_000 {
        assert!(shedding.clone().oneshot(MockRequest::Fail).await.is_err());
        advance(millis(2)).await;
    }
    // The open duration is near 2 × 20 s / √10,000 calls.
    advance(millis(450)).await;
    assert_eq!(circuit.state(), State::HalfOpen);
}

#[tokio::test(start_paused = true)]
async fn ramp_admits_same_ratio_with_and_without_load_shed() {
    for has_load_shed in [false, true] {
        let circuit = Circuit::builder().ramp(secs(10)).build().unwrap();
        circuit.trip();
        advance_to_half_open(&circuit).await;
        succeed_until_closed(&circuit);
        let backend = MockService::default();
        let service = build_layer(&circuit).layer(backend.clone());
        for _ in 0..1000 {
            let _ = match service.clone() {
                service if has_load_shed => {
                    LoadShed::new(service).oneshot(MockRequest::Succeed).await
                }
                service => service.oneshot(MockRequest::Succeed).await,
            };
            advance(millis(10)).await;
        }
        assert!(
            backend.get_call_count().abs_diff(500) <= 2,
            "{}",
            backend.get_call_count()
        );
    }
}
