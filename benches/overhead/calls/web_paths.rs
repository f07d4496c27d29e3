//! The HTTP, gRPC and reqwest code paths. Responses are mocked, since socket I/O would dominate.

use std::convert::Infallible;
use std::hint::black_box;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Extensions, HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use tower::{BoxError, Layer, Service, service_fn};
use tower_breaker::{Circuit, CircuitBreakerLayer};

use crate::backend::{PendingOnce, build_open_circuit, poll_to_completion, send_call};
use crate::row::{BARE, Row};
use crate::sampling::Candidate;

pub fn build_rows() -> Vec<Row> {
    vec![
        Row::new("http", build_http_candidates),
        Row::new("body of 1 frame", || build_body_candidates(1)),
        Row::new("body of 10,000 frames, per frame", || {
            build_body_candidates(10_000)
        }),
        Row::new("reqwest", build_reqwest_candidates),
        Row::new("reqwest-middleware", build_middleware_candidates),
    ]
}

/// Asserts that one sample of `candidate` records only successes in `circuit`.
fn verify_successes(circuit: &Circuit, mut candidate: Candidate) -> Candidate {
    candidate.record_sample();
    let totals = circuit.snapshot().totals;
    assert!(
        totals.succeeded > 0 && totals.failed + totals.dropped == 0,
        "{totals:?}"
    );
    candidate
}

fn build_http_candidates() -> Vec<Candidate> {
    let backend =
        service_fn(|_: Request<()>| PendingOnce::new(Ok::<_, Infallible>(Response::new(()))));
    let build_layer = CircuitBreakerLayer::http;
    let (plain, responding) = (build_layer(), build_layer().respond_when_open());
    let open = build_layer()
        .with_circuit(build_open_circuit())
        .respond_when_open();
    vec![
        build_status_candidate(BARE, backend, StatusCode::OK),
        verify_successes(
            responding.circuit(),
            build_status_candidate(
                "respond_when_open, closed",
                responding.layer(backend),
                StatusCode::OK,
            ),
        ),
        build_status_candidate(
            "respond_when_open, open",
            open.layer(backend),
            StatusCode::SERVICE_UNAVAILABLE,
        ),
        verify_successes(
            plain.circuit(),
            build_status_candidate("healthy call", plain.layer(backend), StatusCode::OK),
        ),
    ]
}

fn build_status_candidate(
    name: &'static str,
    mut service: impl Service<Request<()>, Response = Response<()>> + 'static,
    expected_status: StatusCode,
) -> Candidate {
    Candidate::new(name, move || {
        let result = send_call(&mut service, black_box(Request::new(())));
        assert!(result.is_ok_and(|response| response.status() == expected_status));
    })
}

/// A body of `remaining_count` messages, followed by the gRPC status OK.
struct MockBody {
    remaining_count: usize,
    has_ended: bool,
}

impl Body for MockBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = if self.remaining_count > 0 {
            self.remaining_count -= 1;
            Frame::data(Bytes::from_static(b"message"))
        } else if self.has_ended {
            return Poll::Ready(None);
        } else {
            self.has_ended = true;
            let mut trailers = HeaderMap::new();
            trailers.insert("grpc-status", HeaderValue::from_static("0"));
            Frame::trailers(trailers)
        };
        Poll::Ready(Some(Ok(frame)))
    }
}

fn build_body_candidates(message_count: usize) -> Vec<Candidate> {
    let (http, grpc) = (
        CircuitBreakerLayer::http().watch_body(),
        CircuitBreakerLayer::grpc(),
    );
    let backend = service_fn(move |_: Request<()>| {
        let body = MockBody {
            remaining_count: message_count,
            has_ended: false,
        };
        PendingOnce::new(Ok::<_, BoxError>(Response::new(body)))
    });
    vec![
        build_body_candidate(BARE, backend, message_count),
        verify_successes(
            http.circuit(),
            build_body_candidate("watch_body", http.layer(backend), message_count),
        ),
        verify_successes(
            grpc.circuit(),
            build_body_candidate("grpc", grpc.layer(backend), message_count),
        ),
    ]
}

/// Times whole calls, and divides the time by `message_count`.
fn build_body_candidate<B: Body<Error = BoxError> + Unpin>(
    name: &'static str,
    mut service: impl Service<Request<()>, Response = Response<B>, Error = BoxError> + 'static,
    message_count: usize,
) -> Candidate {
    let call_count = 100_usize.div_ceil(message_count);
    Candidate::new_batched(name, move || {
        let mut read_count = 0;
        for _ in 0..call_count {
            let mut body = send_call(&mut service, black_box(Request::new(())))
                .unwrap()
                .into_body();
            while let Some(frame) = poll_to_completion(body.frame()) {
                read_count += usize::from(frame.unwrap().is_data());
            }
        }
        assert_eq!(read_count, call_count * message_count);
        read_count
    })
}

fn create_request_factory() -> impl Fn() -> reqwest::Request {
    let url = reqwest::Url::parse("http://localhost/orders").unwrap();
    move || black_box(reqwest::Request::new(http::Method::GET, url.clone()))
}

fn build_reqwest_response<E>() -> PendingOnce<Result<reqwest::Response, E>> {
    PendingOnce::new(Ok(Response::new("").into()))
}

fn build_reqwest_candidates() -> Vec<Candidate> {
    let (single, per_host) = (
        CircuitBreakerLayer::http(),
        CircuitBreakerLayer::http().per_host(),
    );
    let backend = service_fn(|_: reqwest::Request| build_reqwest_response::<BoxError>());
    vec![
        build_reqwest_candidate(BARE, backend),
        build_reqwest_candidate("per_host", per_host.layer(backend)),
        verify_successes(
            single.circuit(),
            build_reqwest_candidate("one circuit", single.layer(backend)),
        ),
    ]
}

fn build_reqwest_candidate(
    name: &'static str,
    mut service: impl Service<reqwest::Request> + 'static,
) -> Candidate {
    let build_request = create_request_factory();
    Candidate::new(name, move || {
        assert!(send_call(&mut service, build_request()).is_ok())
    })
}

/// The last middleware, which responds without network I/O.
struct StubMiddleware;

#[async_trait::async_trait]
impl Middleware for StubMiddleware {
    async fn handle(
        &self,
        _: reqwest::Request,
        _: &mut Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        build_reqwest_response().await
    }
}

fn build_middleware_candidates() -> Vec<Candidate> {
    let create_builder = || ClientBuilder::new(reqwest::Client::new());
    let build_candidate = |name, client: ClientBuilder| {
        let (client, build_request) = (
            client.with(StubMiddleware).build(),
            create_request_factory(),
        );
        Candidate::new(name, move || {
            assert!(poll_to_completion(client.execute(build_request())).is_ok())
        })
    };
    let single = CircuitBreakerLayer::http();
    vec![
        build_candidate(BARE, create_builder()),
        build_candidate(
            "per_host",
            create_builder().with(CircuitBreakerLayer::http().per_host()),
        ),
        verify_successes(
            single.circuit(),
            build_candidate("one circuit", create_builder().with(single.clone())),
        ),
    ]
}
