//! Retries over a `Pool`.

use std::iter;

use http::Method;
use tower::{Layer, Service, ServiceExt};
use tower_breaker::CircuitBreakerLayer;
use tower_breaker::pool::Pool;
use tower_breaker::retry::{Failover, RetryLayer, RetrySettings};

use crate::backend::Reply::Status;
use crate::backend::{Backend, CONNECT_ERROR, build_streamed_body};
use crate::support::millis;
use crate::{build_breaker, build_layer, build_request};

#[tokio::test(start_paused = true)]
async fn retries_hide_failing_endpoint_until_ejection() {
    for (method, reply) in [(Method::PUT, Status(503)), (Method::POST, CONNECT_ERROR)] {
        let failing = Backend::new(iter::repeat_n(reply, 3000));
        let backends = [failing.clone(), Backend::default(), Backend::default()];
        let pool = Pool::from_endpoints(CircuitBreakerLayer::http(), (0..).zip(backends));
        // The balancer can select the failing endpoint for several attempts of one request.
        let client = build_layer(RetrySettings::default().max_attempts(15)).layer(pool);
        for _ in 0..1000 {
            let request = build_request(method.clone(), build_streamed_body(["a".into()], None));
            let task = tokio::spawn(client.clone().oneshot(request));
            assert_eq!(task.await.unwrap().unwrap().status(), 200);
            tokio::time::sleep(millis(10)).await;
        }
        assert!((1..100).contains(&failing.count_attempts()));
    }
}

#[tokio::test(start_paused = true)]
async fn refusal_by_pool_returns_last_real_response() {
    let backend = Backend::new([Status(502); 3]);
    let pool = Pool::from_endpoints(build_breaker(1), [("only", backend.clone())]);
    let mut client = RetryLayer::http().layer(pool);
    let call = client
        .ready()
        .await
        .unwrap()
        .call(build_request(Method::GET, ()));
    assert_eq!(call.await.unwrap().status(), 502);
    assert_eq!(backend.count_attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn post_fails_over_from_empty_pool() {
    let pools = [None, Some(("only", Backend::default()))]
        .map(|endpoint| Pool::from_endpoints(CircuitBreakerLayer::http(), endpoint));
    let call = Failover::http(pools).oneshot(build_request(Method::POST, ()));
    assert_eq!(call.await.unwrap().status(), 200);
}
