//! The other breakers, as Tower services whose error is `BoxError`.
//!
//! Each opens at a failure ratio of 50%, or at 20 consecutive failures, and stays open for the whole run.
//! Their refusals are zero-sized errors, which need no allocation.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use failsafe::{FailurePolicy, StateMachine, backoff, failure_policy};
use pin_project_lite::pin_project;
use recloser::{AsyncRecloser, Recloser};
use seatbelt::breaker::{Breaker, BreakerLayer};
use seatbelt::{RecoveryInfo, ResilienceContext};
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_resilience_circuitbreaker::{CircuitBreakerLayer, SlidingWindowType};

use crate::backend::{BackendFuture, BackendService, MockRequest, MockService, ONE_HOUR};

pub const FAILSAFE: &str = "failsafe";
pub const RECLOSER: &str = "recloser";
pub const SEATBELT: &str = "seatbelt";
pub const RESILIENCE: &str = "tower-resilience";

pub const WINDOW_TIME: Duration = Duration::from_secs(30);
pub const WINDOW_CALL_COUNT: u32 = 100;

fn build_refusal() -> BoxError {
    Box::new(fmt::Error)
}

/// Uses consecutive failures, its fastest policy, which reads no clock. Its default is slower.
pub fn build_failsafe(inner: impl BackendService) -> impl MockService {
    let policy = failure_policy::consecutive_failures(20, backoff::constant(ONE_HOUR));
    FailsafeService {
        inner,
        machine: StateMachine::new(policy, ()),
    }
}

pub fn build_windowed_failsafe(inner: impl BackendService) -> impl MockService {
    let wait = backoff::constant(ONE_HOUR);
    let policy =
        failure_policy::success_rate_over_time_window(0.5, WINDOW_CALL_COUNT, WINDOW_TIME, wait);
    FailsafeService {
        inner,
        machine: StateMachine::new(policy, ()),
    }
}

/// Its only rule is a count window.
pub fn build_recloser(inner: impl BackendService) -> impl MockService {
    let recloser = Recloser::custom()
        .error_rate(0.5)
        .closed_len(WINDOW_CALL_COUNT as usize)
        .open_wait(ONE_HOUR);
    RecloserService {
        inner,
        recloser: recloser.build().into(),
    }
}

/// Its only rule is a time window.
pub fn build_seatbelt(inner: impl BackendService) -> impl MockService {
    build_seatbelt_layer(|_| false).layer(inner)
}

pub fn build_seatbelt_layer<Req, Res>(
    is_failure: impl Fn(&Res) -> bool + Send + Sync + 'static,
) -> BreakerLayer<Req, Result<Res, BoxError>> {
    let context = ResilienceContext::new(tick::Clock::new_tokio());
    Breaker::layer("bench", &context)
        .recovery_with(move |result: &Result<Res, BoxError>, _| match result {
            Ok(response) if !is_failure(response) => RecoveryInfo::never(),
            _ => RecoveryInfo::retry(),
        })
        .rejected_input_error(|_, _| build_refusal())
        .failure_threshold(0.5)
        .sampling_duration(WINDOW_TIME)
        .break_duration(ONE_HOUR)
}

/// A count window is its default.
pub fn build_resilience(inner: impl BackendService, window: SlidingWindowType) -> impl MockService {
    CircuitBreakerLayer::builder()
        .sliding_window_type(window)
        .sliding_window_size(WINDOW_CALL_COUNT as usize)
        .sliding_window_duration(WINDOW_TIME)
        .wait_duration_in_open(ONE_HOUR)
        .build()
        .unwrap()
        .layer_fn(inner)
        .map_err(
            |error: tower_resilience_circuitbreaker::CircuitBreakerError<BoxError>| {
                error.into_inner().unwrap_or_else(build_refusal)
            },
        )
}

/// One check before the call and one report after it, which is the minimum for failsafe.
struct FailsafeService<S, P> {
    inner: S,
    machine: StateMachine<P, ()>,
}

impl<S: Clone, P> Clone for FailsafeService<S, P> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            machine: self.machine.clone(),
        }
    }
}

impl<S: BackendService, P: FailurePolicy> Service<MockRequest> for FailsafeService<S, P> {
    type Response = u32;
    type Error = BoxError;
    type Future = FailsafeFuture<P>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: MockRequest) -> Self::Future {
        FailsafeFuture(
            self.machine
                .is_call_permitted()
                .then(|| (self.inner.call(request), self.machine.clone())),
        )
    }
}

/// `None` for a refusal.
struct FailsafeFuture<P>(Option<(BackendFuture, StateMachine<P, ()>)>);

impl<P: FailurePolicy> Future for FailsafeFuture<P> {
    type Output = Result<u32, BoxError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some((future, machine)) = &mut self.0 else {
            return Poll::Ready(Err(build_refusal()));
        };
        let result = ready!(Pin::new(future).poll(cx));
        match result {
            Ok(_) => machine.on_success(),
            Err(_) => machine.on_error(),
        }
        Poll::Ready(result)
    }
}

/// recloser keeps its state machine private, so this uses its own future.
#[derive(Clone)]
struct RecloserService<S> {
    inner: S,
    recloser: AsyncRecloser,
}

impl<S: BackendService> Service<MockRequest> for RecloserService<S> {
    type Response = u32;
    type Error = BoxError;
    type Future = RecloserResponseFuture;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: MockRequest) -> Self::Future {
        RecloserResponseFuture {
            inner: self.recloser.call(self.inner.call(request)),
        }
    }
}

pin_project! {
    struct RecloserResponseFuture {
        #[pin]
        inner: recloser::RecloserFuture<BackendFuture, recloser::AnyError>,
    }
}

impl Future for RecloserResponseFuture {
    type Output = Result<u32, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().inner.poll(cx).map_err(|error| match error {
            recloser::Error::Inner(error) => error,
            recloser::Error::Rejected => build_refusal(),
        })
    }
}
