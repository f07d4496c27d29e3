//! `tokio::spawn` erases lifetimes, and so rejects some services whose types name `BoxError`.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use tower::timeout::Timeout;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_breaker::retry::{Failover, RetryLayer};

use crate::backend::Backend;
use crate::build_breaker;
use crate::support::secs;

type BoxedBody = UnsyncBoxBody<Bytes, BoxError>;

/// A function would state the bounds, and so hide the problem.
macro_rules! assert_spawns {
    ($inner:expr, $request:expr, |$service:ident, $name:ident| $call:expr) => {
        assert_spawns!(@ RetryLayer::http().layer($inner), $request, $service, $name, $call);
        assert_spawns!(@ Failover::http([$inner, $inner]), $request, $service, $name, $call);
    };
    (@ $stack:expr, $request:expr, $service:ident, $name:ident, $call:expr) => {
        #[allow(unused_mut, reason = "only `ready` needs it")]
        let (mut $service, $name) = ($stack, $request);
        let task = tokio::spawn(async move { $call });
        assert_eq!(task.await.unwrap().unwrap().status(), 200);
    };
}

#[tokio::test]
async fn oneshot_spawns_over_breaker_and_timeout() {
    let inner = Timeout::new(build_breaker(1).layer(Backend::default()), secs(10));
    assert_spawns!(inner.clone(), Request::new(()), |service, request| service
        .oneshot(request)
        .await);
}

#[tokio::test]
async fn call_spawns_with_boxed_request_body() {
    assert_spawns!(
        Backend::default(),
        Request::new(BoxedBody::default()),
        |service, request| {
            ServiceExt::<Request<BoxedBody>>::ready(&mut service)
                .await?
                .call(request)
                .await
        }
    );
}

#[tokio::test]
async fn call_spawns_over_boxed_service() {
    let backend = tower::service_fn(async |_: Request<String>| {
        Ok::<_, BoxError>(Response::new(BoxedBody::default()))
    });
    assert_spawns!(
        backend.boxed_clone(),
        Request::new(String::new()),
        |service, request| service.ready().await?.call(request).await
    );
}
