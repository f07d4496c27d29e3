//! `RetryLayer` and `Failover`, on requests of two sizes.

use std::cell::{Cell, LazyCell};
use std::collections::VecDeque;
use std::hint::black_box;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use tower::{Layer, Service, ServiceExt};
use tower_breaker::retry::{Failover, RetryLayer, RetrySettings};
use tower_breaker::{Circuit, CircuitBreakerLayer};

use crate::backend::{
    PendingOnce, build_open_circuit, build_runtime, create_context, run_tasks, send_call,
    wait_until_ready,
};
use crate::peers::RESILIENCE;
use crate::row::{BARE, Row, TOWER_BREAKER};
use crate::sampling::Candidate;
use crate::traffic::{CallPlan, Traffic};

type HttpRequest = Request<Full<Bytes>>;

#[derive(Clone, Copy)]
struct RequestSize {
    header_count: usize,
    body_size: usize,
}

const SMALL: RequestSize = RequestSize {
    header_count: 2,
    body_size: 1 << 10,
};
const LARGE: RequestSize = RequestSize {
    header_count: 30,
    body_size: 1 << 16,
};

const BACKOFF: Duration = Duration::from_millis(1);

thread_local! {
    /// Set by the caller and cleared by the backend, so that only a first attempt fails.
    static SHOULD_FAIL: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
struct HttpBackend;

impl Service<HttpRequest> for HttpBackend {
    type Response = Response<()>;
    type Error = io::Error;
    type Future = PendingOnce<io::Result<Response<()>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: HttpRequest) -> Self::Future {
        black_box(&request);
        let mut response = Response::new(());
        if SHOULD_FAIL.take() {
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        }
        PendingOnce::new(Ok(response))
    }
}

pub fn build_rows() -> Vec<Row> {
    vec![
        Row::new("retry, small request", || compare_retries(SMALL)),
        Row::new("retry, large request", || compare_retries(LARGE)),
        Row::new("mixed, small request", || build_mixed_candidates(SMALL)),
        Row::new("mixed, large request", || build_mixed_candidates(LARGE)),
        Row::new("failover", build_failover_candidates),
        Row::new("http, two threads", build_parallel_candidates),
    ]
}

/// Every first attempt succeeds. A retry layer cannot add less than the clone of the request.
fn compare_retries(size: RequestSize) -> Vec<Candidate> {
    let cloning = HttpBackend.map_request(|request: HttpRequest| black_box(&request).clone());
    let peer =
        tower_resilience_retry::RetryLayer::<HttpRequest, Response<()>, io::Error>::builder()
            .max_attempts(3)
            .retry_on_response(|response| response.status().is_server_error())
            .build();
    let retrying = RetryLayer::http().layer(HttpBackend);
    vec![
        build_candidate(BARE, HttpBackend, size),
        build_candidate("clone only", cloning, size),
        build_candidate(RESILIENCE, peer.layer(HttpBackend), size),
        build_candidate(TOWER_BREAKER, retrying, size),
    ]
}

fn build_mixed_candidates(size: RequestSize) -> Vec<Candidate> {
    let settings = RetrySettings::default().backoff(BACKOFF, BACKOFF);
    let retrying = RetryLayer::http().with_settings(settings).unwrap();
    let retrying = retrying.layer(HttpBackend);
    let failover = Failover::http([HttpBackend; 2]);
    vec![
        build_mixed_candidate(BARE, HttpBackend, size),
        build_mixed_candidate("retry", retrying, size),
        build_mixed_candidate("failover", failover, size),
    ]
}

/// Each service has a breaker, and so does the bare one.
fn build_failover_candidates() -> Vec<Candidate> {
    let build_service = |circuit| {
        let layer = CircuitBreakerLayer::http().with_circuit(circuit);
        layer.layer(HttpBackend)
    };
    let build_failover = |name, service_count: usize, open_count| {
        let circuits = (0..service_count).map(|index| match index < open_count {
            true => build_open_circuit(),
            false => Circuit::default(),
        });
        let failover = Failover::http(circuits.map(build_service));
        build_candidate(name, failover, SMALL)
    };
    vec![
        build_candidate(BARE, build_service(Circuit::default()), SMALL),
        build_failover("2 services", 2, 0),
        build_failover("20 services", 20, 0),
        build_failover("2 services, 1 open", 2, 1),
        build_failover("20 services, 19 open", 20, 19),
    ]
}

/// Each call clones its service, as a server does.
fn build_parallel_candidates() -> Vec<Candidate> {
    fn build_candidate(
        name: &'static str,
        service: impl Service<HttpRequest, Response = Response<()>> + Clone + Send + 'static,
    ) -> Candidate {
        let steps = [service.clone(), service].map(|service| {
            // Built on its own thread, so that the two requests share no cache line.
            let request = LazyCell::new(|| build_request(SMALL));
            move || assert_success(&mut black_box(&service).clone(), &request)
        });
        Candidate::new_parallel(name, steps)
    }
    let build_layer = CircuitBreakerLayer::http;
    vec![
        build_candidate(BARE, HttpBackend),
        build_candidate("breaker", build_layer().layer(HttpBackend)),
        build_candidate("per_host", build_layer().per_host().layer(HttpBackend)),
        build_candidate("retry", RetryLayer::http().layer(HttpBackend)),
        build_candidate("failover", Failover::http([HttpBackend; 2])),
    ]
}

#[inline(always)]
fn assert_success(
    service: &mut impl Service<HttpRequest, Response = Response<()>>,
    request: &HttpRequest,
) {
    let result = send_call(service, request.clone());
    assert!(result.is_ok_and(|response| response.status().is_success()));
}

fn build_candidate(
    name: &'static str,
    mut service: impl Service<HttpRequest, Response = Response<()>> + 'static,
    size: RequestSize,
) -> Candidate {
    let request = build_request(size);
    Candidate::new(name, move || assert_success(&mut service, &request))
}

/// A call in its backoff is set aside until its timer fires, so the wait itself is not timed.
fn build_mixed_candidate(
    name: &'static str,
    mut service: impl Service<HttpRequest, Response = Response<()>> + 'static,
    size: RequestSize,
) -> Candidate {
    const BATCH_SIZE: usize = 256;
    let (request, runtime) = (build_request(size), build_runtime());
    let (mut get_next_plan, mut delayed_calls) = (Traffic::Mixed.create_planner(), VecDeque::new());
    Candidate::new_batched(name, move || {
        let _context = runtime.enter();
        let expects_success = name != BARE;
        for _ in 0..BATCH_SIZE {
            let plan = get_next_plan();
            SHOULD_FAIL.set(plan == CallPlan::Fail);
            let service = wait_until_ready(&mut service).ok().unwrap();
            let mut future = Box::pin(service.call(request.clone()));
            if plan == CallPlan::Cancel {
                plan.run_future(future);
            } else if !try_complete(future.as_mut(), expects_success) {
                delayed_calls.push_back(future);
            }
        }
        run_tasks(&runtime);
        while delayed_calls
            .pop_front_if(|future| try_complete(future.as_mut(), expects_success))
            .is_some()
        {}
        BATCH_SIZE
    })
}

/// Polls `future` as often as two attempts need, and returns whether it has completed.
fn try_complete<E>(
    mut future: Pin<&mut impl Future<Output = Result<Response<()>, E>>>,
    expects_success: bool,
) -> bool {
    (0..3).any(|_| {
        let poll = future.as_mut().poll(&mut create_context()).map(|result| {
            let status = result.ok().unwrap().status();
            assert!(status.is_success() || !expects_success);
        });
        poll.is_ready()
    })
}

fn build_request(size: RequestSize) -> HttpRequest {
    (0..size.header_count)
        .fold(Request::put("http://example.test/a"), |request, index| {
            request.header(format!("x-header-{index}"), "value")
        })
        .body(Full::new(Bytes::from(vec![0; size.body_size])))
        .unwrap()
}
