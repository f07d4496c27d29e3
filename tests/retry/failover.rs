//! Failover across services in order.

use std::io;

use http::{Method, Request, Response};
use tokio::time::Instant;
use tower::{BoxError, Layer, ServiceExt};
use tower_breaker::classify::Http;
use tower_breaker::retry::Failover;
use tower_breaker::{CircuitBreaker, CircuitOpen};

use crate::backend::Reply::{Headers, ReadinessError, Status};
use crate::backend::{Backend, CONNECT_ERROR, RESET_ERROR, Reply};
use crate::support::secs;
use crate::{build_breaker, build_request};

/// Three backends, each behind a circuit that opens at the first failure.
struct Fixture([CircuitBreaker<Backend, Http>; 3]);

impl Fixture {
    fn new(scripts: [&[Reply]; 3]) -> Self {
        Self(scripts.map(|script| build_breaker(1).layer(Backend::new(script.iter().copied()))))
    }

    async fn send_request(&self, method: Method) -> Result<Response<String>, BoxError> {
        let failover = Failover::http(self.0.clone());
        failover.oneshot(build_request(method, ())).await
    }

    fn count_attempts(&self) -> [usize; 3] {
        (self.0.each_ref()).map(|service| service.get_ref().count_attempts())
    }
}

#[tokio::test(start_paused = true)]
async fn failover_tries_services_in_order_without_delay() {
    let fixture = Fixture::new([
        &[Headers(429, &[("retry-after", "30")])],
        &[RESET_ERROR],
        &[],
    ]);
    let start = Instant::now();
    assert_eq!(
        fixture.send_request(Method::GET).await.unwrap().status(),
        200
    );
    assert_eq!(
        (fixture.count_attempts(), Instant::now()),
        ([1, 1, 1], start)
    );
}

#[tokio::test(start_paused = true)]
async fn failover_stops_at_first_final_response() {
    let fixture = Fixture::new([&[Status(404)], &[], &[]]);
    assert_eq!(
        fixture.send_request(Method::GET).await.unwrap().status(),
        404
    );
    assert_eq!(fixture.count_attempts(), [1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn traffic_skips_open_primary_and_returns_after_recovery() {
    let fixture = Fixture::new([&[Status(503)], &[], &[]]);
    fixture.send_request(Method::GET).await.unwrap();
    for _ in 0..500 {
        assert_eq!(
            fixture.send_request(Method::POST).await.unwrap().status(),
            200
        );
    }
    assert_eq!(fixture.count_attempts(), [1, 501, 0]);

    tokio::time::sleep(secs(60)).await;
    for _ in 0..10 {
        fixture.send_request(Method::POST).await.unwrap();
    }
    assert_eq!(fixture.count_attempts(), [11, 501, 0]);
}

#[tokio::test(start_paused = true)]
async fn post_fails_over_only_if_unsent() {
    for (reply, expected) in [
        (Status(503), [1, 0, 0]),
        (RESET_ERROR, [1, 0, 0]),
        (CONNECT_ERROR, [1, 1, 0]),
        (ReadinessError, [0, 1, 0]),
    ] {
        let fixture = Fixture::new([&[reply], &[], &[]]);
        let _ = fixture.send_request(Method::POST).await;
        assert_eq!(fixture.count_attempts(), expected, "{reply:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn opted_in_post_fails_over_up_to_body_limit() {
    for (body, expected) in [("1234", 200), ("12345", 503)] {
        let failover = Failover::http([Backend::new([Status(503)]), Backend::default()])
            .with_idempotency_rule(|_| Some(true))
            .with_max_body_size(4);
        let response = failover.oneshot(build_request(Method::POST, body.to_owned()));
        assert_eq!(response.await.unwrap().status(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn failover_returns_last_real_result_before_any_refusal() {
    let fixture = Fixture::new([&[Status(500)], &[Status(502)], &[]]);
    fixture.0[2].circuit().trip();
    assert_eq!(
        fixture.send_request(Method::GET).await.unwrap().status(),
        502
    );

    let error = fixture.send_request(Method::GET).await.unwrap_err();
    assert_eq!(CircuitOpen::find(&*error).unwrap().earlier_attempts(), 0);
    assert_eq!(fixture.count_attempts(), [1, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn readiness_error_reaches_caller_unwrapped() {
    let failover = Failover::http([Backend::new([ReadinessError])]);
    let error = failover.oneshot(Request::new(())).await.unwrap_err();
    assert!(error.is::<io::Error>());
}

#[tokio::test(start_paused = true)]
async fn empty_failover_returns_error() {
    let failover = Failover::http(Vec::<Backend>::new());
    let error = failover.oneshot(Request::new(())).await.unwrap_err();
    assert!(error.to_string().contains("no services"));
}
