//! `tokio::spawn` erases lifetimes, and so rejects some services that compile elsewhere.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_breaker::{CircuitBreakerLayer, Outcome, classify};

use crate::TEST_TIMEOUT;
use crate::backend::{Backend, build_client, build_get_request};

/// The `dyn Error` in this type has a lifetime.
type BoxedBody = UnsyncBoxBody<Bytes, BoxError>;

/// Accepts any request body type, which a `service_fn` closure cannot.
#[derive(Clone)]
struct BoxedBodyService;

impl<B> Service<Request<B>> for BoxedBodyService {
    type Response = Response<BoxedBody>;
    type Error = BoxError;
    type Future = Ready<Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<B>) -> Self::Future {
        ready(Ok(Response::default()))
    }
}

/// A function would state the bounds, and so hide the problem.
macro_rules! assert_spawns {
    ($inner:expr, $request:expr, [$($layer:expr),+ $(,)?]) => {$({
        let (service, request) = ($layer.layer($inner), $request);
        let call = tokio::spawn(async move { service.oneshot(request).await });
        assert_eq!(call.await.unwrap().unwrap().status(), 200);
    })+};
}

macro_rules! assert_built_in_layers_spawn {
    ($inner:expr, $request:expr) => {
        assert_spawns!(
            $inner,
            $request,
            [
                CircuitBreakerLayer::new(classify::Errors),
                CircuitBreakerLayer::new(
                    classify::Http::new().judge(|_, _| None).exempt(|_| false)
                ),
                CircuitBreakerLayer::http(),
                CircuitBreakerLayer::http().watch_body(),
                CircuitBreakerLayer::http().wait_when_open(),
                CircuitBreakerLayer::http().per_endpoint(),
                CircuitBreakerLayer::http().per_host(),
                CircuitBreakerLayer::http().fallback($inner),
                CircuitBreakerLayer::http().watch_body().fallback($inner),
            ]
        );
        #[cfg(feature = "tonic")]
        assert_spawns!(
            $inner,
            $request,
            [CircuitBreakerLayer::grpc().per_grpc_method()]
        );
    };
}

macro_rules! assert_closures_spawn {
    ($inner:expr, $request:expr) => {
        assert_spawns!(
            $inner,
            $request,
            [
                CircuitBreakerLayer::http().per_key(|request: &Request<_>| request.uri().clone()),
                CircuitBreakerLayer::new(classify::from_fn(|result| match result {
                    Ok(_) => Outcome::Success,
                    Err(error) => error.outcome(),
                })),
            ]
        );
    };
}

#[tokio::test]
async fn every_layer_spawns_over_client() {
    let backend = Backend::start_with_status(200).await;
    assert_built_in_layers_spawn!(build_client(), build_get_request(&backend.url));
    assert_closures_spawn!(build_client(), build_get_request(&backend.url));
}

#[tokio::test]
async fn every_layer_spawns_over_boxed_error() {
    let backend = Backend::start_with_status(200).await;
    let timeout_service = ServiceBuilder::new()
        .timeout(TEST_TIMEOUT)
        .service(build_client());
    assert_built_in_layers_spawn!(timeout_service.clone(), build_get_request(&backend.url));
    assert_closures_spawn!(timeout_service.clone(), build_get_request(&backend.url));
}

#[tokio::test]
async fn every_layer_spawns_over_boxed_bodies() {
    assert_built_in_layers_spawn!(BoxedBodyService, Request::new(BoxedBody::default()));
    let echo = service_fn(|request: Request<_>| {
        ready(Ok::<_, Infallible>(Response::new(request.into_body())))
    });
    assert_closures_spawn!(echo, build_get_request("/").map(BodyExt::boxed_unsync));
}

/// The documented workaround, since the compiler rejects `oneshot` here.
#[tokio::test]
async fn types_with_lifetimes_spawn_with_ready_and_call() {
    let classifier = classify::from_fn(|_| Outcome::Success);
    let layer = CircuitBreakerLayer::new(classifier).per_key(|_: &Request<_>| "borrowed");
    let mut service = layer.layer(BoxedBodyService.boxed());
    let request = Request::new(BoxedBody::default());
    let call = tokio::spawn(async move { service.ready().await?.call(request).await });
    assert_eq!(call.await.unwrap().unwrap().status(), 200);
}
