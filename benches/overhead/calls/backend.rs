//! The service behind every breaker, and a caller that polls it without an executor.

use std::error::Error;
use std::future::poll_fn;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fmt, mem};

use tokio::runtime::Runtime;
use tower::{BoxError, Layer, Service};
use tower_breaker::classify::Errors;
use tower_breaker::{Circuit, CircuitBreaker, CircuitBreakerLayer};

/// A duration that exceeds any run.
pub const ONE_HOUR: Duration = Duration::from_hours(1);

#[derive(Clone, Copy)]
pub struct MockRequest {
    pub key: u32,
    pub should_fail: bool,
}

impl MockRequest {
    pub const SUCCESS: Self = Self {
        key: 0,
        should_fail: false,
    };
    pub const FAILURE: Self = Self {
        key: 0,
        should_fail: true,
    };
}

/// It is zero-sized, so boxing it does not allocate.
#[derive(Debug)]
pub struct BackendError;

impl fmt::Display for BackendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the request has `should_fail` set")
    }
}

impl Error for BackendError {}

pub type BackendFuture = PendingOnce<Result<u32, BoxError>>;

/// Returns the result that each [`MockRequest`] specifies.
#[derive(Clone, Copy)]
pub struct MockBackend;

impl Service<MockRequest> for MockBackend {
    type Response = u32;
    type Error = BoxError;
    type Future = BackendFuture;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: MockRequest) -> Self::Future {
        PendingOnce::new(if request.should_fail {
            Err(BackendError.into())
        } else {
            Ok(request.key)
        })
    }
}

/// A [`MockBackend`] whose `poll_ready` returns `Pending` once before each call.
#[derive(Clone, Copy, Default)]
pub struct BackpressureBackend {
    is_ready: bool,
}

impl Service<MockRequest> for BackpressureBackend {
    type Response = u32;
    type Error = BoxError;
    type Future = BackendFuture;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if black_box(mem::replace(&mut self.is_ready, true)) {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    }

    #[inline]
    fn call(&mut self, request: MockRequest) -> Self::Future {
        self.is_ready = false;
        MockBackend.call(request)
    }
}

/// Returns `Pending` once, like a network call. It wakes no task, since callers poll in a loop.
pub struct PendingOnce<T> {
    output: Option<T>,
    was_polled: bool,
}

impl<T> PendingOnce<T> {
    #[inline]
    pub fn new(output: T) -> Self {
        Self {
            output: Some(output),
            was_polled: false,
        }
    }
}

impl<T: Unpin> Future for PendingOnce<T> {
    type Output = T;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<T> {
        if mem::replace(&mut self.was_polled, true) {
            Poll::Ready(self.output.take().expect("polled after completion"))
        } else {
            Poll::Pending
        }
    }
}

#[inline(always)]
pub fn create_context() -> Context<'static> {
    Context::from_waker(black_box(Waker::noop()))
}

/// `black_box` keeps `future` in memory between polls, as a task does.
#[inline(always)]
pub fn poll_to_completion<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    let mut cx = create_context();
    loop {
        if let Poll::Ready(output) = black_box(future.as_mut()).poll(&mut cx) {
            return output;
        }
    }
}

/// Polls `service` until it is ready.
#[inline(always)]
pub fn wait_until_ready<S: Service<Req>, Req>(service: &mut S) -> Result<&mut S, S::Error> {
    let service = black_box(service);
    let mut cx = create_context();
    while service.poll_ready(&mut cx)?.is_pending() {}
    Ok(service)
}

#[inline(always)]
pub fn send_call<S: Service<Req>, Req>(
    service: &mut S,
    request: Req,
) -> Result<S::Response, S::Error> {
    poll_to_completion(wait_until_ready(service)?.call(request))
}

/// A backend, with or without a breaker.
pub trait MockService:
    Service<MockRequest, Response = u32, Error = BoxError, Future: Send> + Clone + Send + 'static
{
    /// Sends a call that must reach the backend, so that no row times an open circuit by mistake.
    #[inline(always)]
    fn assert_admitted(&mut self, request: MockRequest) {
        match send_call(self, request) {
            Ok(_) => assert!(!request.should_fail),
            Err(error) => assert!(error.is::<BackendError>(), "the call was refused"),
        }
    }

    #[inline(always)]
    fn assert_refused(&mut self) {
        let result = send_call(self, black_box(MockRequest::SUCCESS));
        assert!(result.is_err(), "the call was admitted");
    }

    /// Inside a task, a breaker that yields also pays for being rescheduled.
    fn assert_refused_in_task(&mut self) -> impl Future<Output = ()> + Send {
        async {
            poll_fn(|cx| self.poll_ready(cx)).await.unwrap();
            let result = self.call(black_box(MockRequest::SUCCESS)).await;
            assert!(result.is_err(), "the call was admitted");
        }
    }

    /// Sends failing calls until one is refused.
    fn into_open(mut self) -> Self {
        let is_refusal =
            |result: Result<_, BoxError>| result.is_err_and(|error| !error.is::<BackendError>());
        assert!(
            (0..10_000).any(|_| is_refusal(send_call(&mut self, MockRequest::FAILURE))),
            "10,000 failures did not open the circuit"
        );
        self
    }
}

impl<S> MockService for S where
    S: Service<MockRequest, Response = u32, Error = BoxError, Future: Send>
        + Clone
        + Send
        + 'static
{
}

/// A backend with no breaker.
pub trait BackendService: MockService<Future = BackendFuture> + Copy + Sync {}

impl BackendService for MockBackend {}
impl BackendService for BackpressureBackend {}

pub fn wrap_with_breaker<S: BackendService>(
    inner: S,
    circuit: Circuit,
) -> CircuitBreaker<S, Errors> {
    CircuitBreakerLayer::new(Errors)
        .with_circuit(circuit)
        .layer(inner)
}

/// Returns a circuit that stays open, but that still checks its deadline on each call.
pub fn build_open_circuit() -> Circuit {
    let circuit = Circuit::builder().wait(ONE_HOUR).build().unwrap();
    circuit.trip();
    circuit
}

pub fn build_runtime() -> Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().build().unwrap()
}

/// Polls the tasks of `runtime` that are ready.
pub fn run_tasks(runtime: &Runtime) {
    runtime.block_on(tokio::task::yield_now());
}
