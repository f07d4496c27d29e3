//! The transition that opens a circuit reports the kind of the last failure.

use std::future::pending;
use std::io;
use std::sync::mpsc;

use axum::Router;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_breaker::classify::{self, Classify, Http};
use tower_breaker::{CircuitBreakerLayer, FailureKind, Outcome};

use crate::backend::{Backend, bind_closed_port, build_client, build_get_request, serve_router};
use crate::build_single_failure_circuit;
use crate::support::millis;

/// Makes one call that fails, and returns the kind in the evidence for the trip.
async fn get_failure_kind<S, Req>(
    classifier: impl Classify<Req, S::Response>,
    service: S,
    request: Req,
) -> FailureKind
where
    S: Service<Req, Error: Into<BoxError>>,
{
    let circuit = build_single_failure_circuit();
    let (sender, evidence) = mpsc::channel();
    circuit.on_change(move |transition, _| sender.send(transition.evidence).unwrap());
    let layer = CircuitBreakerLayer::new(classifier).with_circuit(circuit);
    let _ = layer.layer(service).oneshot(request).await;
    evidence.try_recv().unwrap().unwrap().last_failure.unwrap()
}

async fn serve_hang() -> String {
    serve_router(Router::new().fallback(pending::<()>)).await
}

#[tokio::test]
async fn http_failure_reports_status_or_io_error_kind() {
    let ((_socket, closed_url), backend) =
        (bind_closed_port(), Backend::start_with_status(502).await);
    for (url, expected) in [
        (backend.url, FailureKind::HttpStatus(502)),
        (
            closed_url,
            FailureKind::Io(io::ErrorKind::ConnectionRefused),
        ),
    ] {
        let kind = get_failure_kind(Http::new(), build_client(), build_get_request(url));
        assert_eq!(kind.await, expected);
    }
}

#[tokio::test]
async fn tokio_timeout_reports_timeout_through_closure() {
    let url = serve_hang().await;
    let client =
        service_fn(|request| tokio::time::timeout(millis(10), build_client().request(request)));
    let classifier = classify::from_fn(|_| Outcome::Failure);
    let kind = get_failure_kind(classifier, client, build_get_request(url));
    assert_eq!(kind.await, FailureKind::Timeout);
}

#[tokio::test]
async fn tower_timeout_reports_timeout() {
    let client = tower::timeout::Timeout::new(build_client(), millis(10));
    let kind = get_failure_kind(Http::new(), client, build_get_request(serve_hang().await));
    assert_eq!(kind.await, FailureKind::Timeout);
}

#[cfg(feature = "reqwest")]
#[tokio::test]
async fn reqwest_timeout_reports_timeout() {
    let client = reqwest::Client::builder()
        .no_proxy()
        .timeout(millis(10))
        .build()
        .unwrap();
    let request = client.get(serve_hang().await).build().unwrap();
    let kind = get_failure_kind(Http::new(), client, request);
    assert_eq!(kind.await, FailureKind::Timeout);
}

#[cfg(feature = "tonic")]
#[tokio::test]
async fn grpc_failure_reports_code_status_or_timeout() {
    let data_loss = crate::backend::serve_response(|| tonic::Status::data_loss("").into_http());
    for (url, expected) in [
        (data_loss.await, FailureKind::GrpcCode(15)),
        (
            Backend::start_with_status(502).await.url,
            FailureKind::HttpStatus(502),
        ),
        (serve_hang().await, FailureKind::Timeout),
    ] {
        let mut endpoint = tonic::transport::Endpoint::from_shared(url).unwrap();
        if expected == FailureKind::Timeout {
            endpoint = endpoint.timeout(millis(10));
        }
        let kind = get_failure_kind(
            classify::Grpc::new(),
            endpoint.connect_lazy(),
            http::Request::default(),
        );
        assert_eq!(kind.await, expected);
    }
}
