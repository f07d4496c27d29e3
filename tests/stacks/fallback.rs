//! `fallback(service)` responds while the circuit is open.

use std::convert::Infallible;

use axum::body::Body;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::client::legacy::Error;
use tower::limit::ConcurrencyLimit;
use tower::util::BoxCloneService;
use tower::{Layer, ServiceExt, service_fn};
use tower_breaker::{CircuitBreakerLayer, CircuitOpen, classify};

use crate::RecordedOutcome::Failed;
use crate::backend::{Backend, build_client, build_get_request};
use crate::{
    build_single_failure_circuit, build_single_failure_settings, is_refusal, list_recorded_outcomes,
};

fn build_backend_client(
    backend: &Backend,
) -> BoxCloneService<Request<Body>, Response<Incoming>, Error> {
    let uri: http::Uri = backend.url.parse().unwrap();
    BoxCloneService::new(
        build_client().map_request(move |mut request: Request<Body>| {
            *request.uri_mut() = uri.clone();
            request
        }),
    )
}

#[tokio::test]
async fn fallback_receives_only_refused_requests_with_bodies() {
    let (east, west) = (
        Backend::start_with_status(500).await,
        Backend::start_with_status(200).await,
    );
    let layer = CircuitBreakerLayer::http().with_circuit(build_single_failure_circuit());
    let service = layer
        .clone()
        .fallback(build_backend_client(&west))
        .layer(build_backend_client(&east));
    // `Body` is not `Clone`.
    let build_order = || Request::post("/").body(Body::from("order")).unwrap();

    assert_eq!(
        service
            .clone()
            .oneshot(build_order())
            .await
            .unwrap()
            .status(),
        500
    );
    let response = service.clone().oneshot(build_order()).await.unwrap();
    assert_eq!(response.status(), 200);
    assert_eq!(response.collect().await.unwrap().to_bytes(), "order");
    assert_eq!((east.get_request_count(), west.get_request_count()), (1, 1));
    assert_eq!(list_recorded_outcomes(layer.circuit()), [Failed]);

    layer.circuit().reset();
    service.oneshot(build_order()).await.unwrap();
    assert_eq!((east.get_request_count(), west.get_request_count()), (2, 1));
}

#[tokio::test]
async fn fallback_is_polled_ready_for_each_refusal() {
    // This panics when called unready, and admits one call at a time.
    let cache = service_fn(async |key: u32| Ok::<_, Infallible>(key + 100));
    let layer =
        CircuitBreakerLayer::new(classify::Errors).fallback(ConcurrencyLimit::new(cache, 1));
    layer.circuit().force_open();
    let service = layer.layer(service_fn(async |key: u32| Ok::<_, Infallible>(key)));

    let calls = (0..3).map(|key| service.clone().oneshot(key));
    let responses = futures_util::future::try_join_all(calls).await.unwrap();
    assert_eq!(responses, [100, 101, 102]);
}

#[tokio::test]
async fn fallback_with_own_breaker_returns_own_refusal() {
    let (east, west) = (
        Backend::start_with_status(500).await,
        Backend::start_with_status(502).await,
    );
    let build_layer = |name| {
        let circuit = build_single_failure_settings().name(name).build().unwrap();
        CircuitBreakerLayer::http()
            .with_circuit(circuit)
            .watch_body()
    };
    let west_service = build_layer("west").layer(build_backend_client(&west));
    let service = build_layer("east")
        .fallback(west_service)
        .layer(build_backend_client(&east));

    for status in [500, 502] {
        assert_eq!(
            service
                .clone()
                .oneshot(build_get_request("/"))
                .await
                .unwrap()
                .status(),
            status
        );
    }
    let error = service.oneshot(build_get_request("/")).await.unwrap_err();
    assert_eq!(CircuitOpen::find(&*error).unwrap().name(), Some("west"));
}

#[tokio::test]
async fn keyed_layer_falls_back_only_for_open_keys() {
    let [failing, healthy, fallback_backend] = [500, 200, 203].map(Backend::start_with_status);
    let (failing, healthy, fallback_backend) =
        (failing.await, healthy.await, fallback_backend.await);
    let layer = CircuitBreakerLayer::http().with_circuit(build_single_failure_circuit());
    // The fallback's body is plain, and the caller's is a `WatchedBody`.
    let layer = layer
        .watch_body()
        .per_host()
        .fallback(build_backend_client(&fallback_backend));
    let service = layer.layer(build_client());

    for (backend, status) in [(&failing, 500), (&failing, 203), (&healthy, 200)] {
        let response = service
            .clone()
            .oneshot(build_get_request(&backend.url))
            .await;
        assert_eq!(response.unwrap().status(), status);
    }
}

#[tokio::test]
async fn fallback_error_propagates_to_caller() {
    let failing_fallback = service_fn(async |()| Err::<(), _>(std::fmt::Error));
    let layer = CircuitBreakerLayer::new(classify::Errors).fallback(failing_fallback);
    layer.circuit().force_open();
    let service = layer.layer(service_fn(async |()| Ok::<_, Infallible>(())));
    let result = service.oneshot(()).await;
    assert!(!is_refusal(&result));
    assert!(result.unwrap_err().is::<std::fmt::Error>());
}
