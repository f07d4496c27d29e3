//! Endpoints that apply backpressure, or that have keys.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_breaker::classify::Errors;
use tower_breaker::pool::Pool;
use tower_breaker::{Circuit, CircuitBreakerLayer, CircuitOpen};

#[tokio::test(start_paused = true)]
async fn pool_refuses_when_hung_endpoints_are_at_their_concurrency_limit() {
    let endpoints = (0..3).map(|index| {
        let backend = service_fn(|should_hang: bool| async move {
            if should_hang {
                std::future::pending::<()>().await;
            }
            sleep(Duration::from_millis(5)).await;
            Ok::<_, BoxError>(())
        });
        (
            index,
            ServiceBuilder::new().concurrency_limit(50).service(backend),
        )
    });
    let pool = Pool::from_endpoints(CircuitBreakerLayer::new(Errors), endpoints);
    for call_index in 0..5_000 {
        tokio::spawn(pool.clone().oneshot(call_index >= 2_000));
        sleep(Duration::from_millis(5)).await;
    }
    let result = timeout(Duration::from_mins(10), pool.clone().oneshot(true)).await;
    let error = result.expect("the request is still queued").unwrap_err();
    assert!(CircuitOpen::find(&*error).is_some(), "{error}");
}

#[tokio::test]
async fn endpoint_label_omits_userinfo() {
    let url: http::Uri = "http://user:secret@backend.invalid/".parse().unwrap();
    let pool = Pool::from_endpoints(
        CircuitBreakerLayer::new(Errors),
        [(url, service_fn(|()| async { Ok::<_, BoxError>(()) }))],
    );
    pool.clone().oneshot(()).await.unwrap();
    let label = pool.circuits()[0].snapshot().key_label.unwrap();
    assert_eq!(&*label, "http://backend.invalid/");
}

#[test]
fn endpoint_key_is_kept_by_later_with_circuit() {
    let layer = CircuitBreakerLayer::new(Errors).per_endpoint();
    let layer = layer
        .with_endpoint_key("eu")
        .with_circuit(Circuit::default());
    assert_eq!(layer.layer(()).circuit().key(), Some("eu"));
}
