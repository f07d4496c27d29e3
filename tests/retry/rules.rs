//! Which HTTP results and requests are retried.

use std::convert::Infallible;
use std::io;
use std::sync::mpsc;

use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_breaker::CircuitOpen;
use tower_breaker::classify::Http;
use tower_breaker::retry::{RetryLayer, RetrySettings};

use crate::backend::Reply::{ReadinessError, Status};
use crate::backend::{Backend, CONNECT_ERROR, RESET_ERROR, Reply};
use crate::{build_breaker, build_layer, build_request};

async fn count_attempts(layer: RetryLayer<Http>, request: Request<()>, reply: Reply) -> usize {
    let backend = Backend::new([reply; 10]);
    let _ = layer.layer(backend.clone()).oneshot(request).await;
    backend.count_attempts()
}

#[tokio::test(start_paused = true)]
async fn retry_returns_first_success() {
    let service = RetryLayer::http().layer(Backend::new([Status(503), RESET_ERROR]));
    let response = service.oneshot(Request::new(())).await.unwrap();
    assert_eq!((response.status().as_u16(), &**response.body()), (200, "3"));
}

#[tokio::test(start_paused = true)]
async fn retry_returns_last_result_after_three_attempts() {
    for kind in [
        io::ErrorKind::ConnectionReset,
        io::ErrorKind::ConnectionRefused,
    ] {
        let backend = Backend::new([Status(500), Status(502), Reply::Error(kind)]);
        let result = RetryLayer::http()
            .layer(backend)
            .oneshot(Request::new(()))
            .await;
        let error = result.unwrap_err().downcast::<io::Error>().unwrap();
        assert_eq!(error.kind(), kind);
    }
}

#[tokio::test(start_paused = true)]
async fn every_attempt_has_identical_head() {
    for uri in [
        "https://user@example.test:8443/a?b=c",
        "HTTP://[::1]",
        "custom+scheme://example.test?query",
        "example.test:443",
        "//a/{b}/\u{e9}?",
        "*",
    ] {
        assert_heads_identical(uri).await;
    }
}

async fn assert_heads_identical(uri: &str) {
    let mut secret = HeaderValue::from_static("Bearer secret");
    secret.set_sensitive(true);
    let original = Request::put(uri)
        .version(Version::HTTP_2)
        .header("cookie", "a=1")
        .header("authorization", secret)
        .header("x-empty", "")
        .header("cookie", "b=2")
        .header("x-binary", &b"\xff\t\x80"[..])
        .header("x-long", "v".repeat(70_000))
        .extension(7_u32)
        .body(())
        .unwrap();
    let (sender, attempts) = mpsc::channel();
    let backend = Backend::new([Status(503); 2]).map_request(move |request: Request<()>| {
        sender.send(request.clone()).unwrap();
        request
    });
    let service = RetryLayer::http().layer(backend);
    service.oneshot(original.clone()).await.unwrap();

    // `Debug` shows the order of the headers, and hides a value only if it is sensitive.
    let heads: Vec<_> = (attempts.try_iter())
        .map(|request| (format!("{request:?}"), request.extensions().get().copied()))
        .collect();
    assert_eq!(heads, vec![(format!("{original:?}"), Some(7_u32)); 3]);
}

#[tokio::test(start_paused = true)]
async fn retry_applies_to_failure_statuses_and_429() {
    for status in [200, 301, 400, 404, 429, 500, 501, 502, 503, 504, 505] {
        let expected = if [429, 500, 502, 503, 504].contains(&status) {
            3
        } else {
            1
        };
        let actual = count_attempts(RetryLayer::http(), Request::new(()), Status(status)).await;
        assert_eq!(actual, expected, "status {status}");
    }
}

#[tokio::test(start_paused = true)]
async fn retry_follows_custom_classifier() {
    let layer = RetryLayer::new(Http::new().failures([StatusCode::CONFLICT]));
    assert_eq!(
        count_attempts(layer.clone(), Request::new(()), Status(409)).await,
        3
    );
    assert_eq!(
        count_attempts(layer.clone(), Request::new(()), Status(500)).await,
        1
    );
}

#[tokio::test(start_paused = true)]
async fn non_idempotent_method_is_retried_only_if_unsent() {
    for (method, expected) in [
        ("GET", 3),
        ("PUT", 3),
        ("DELETE", 3),
        ("POST", 1),
        ("PATCH", 1),
        ("LOCK", 1),
    ] {
        let count = |reply| {
            count_attempts(
                RetryLayer::http(),
                build_request(method.parse().unwrap(), ()),
                reply,
            )
        };
        for reply in [Status(503), Status(429), RESET_ERROR] {
            assert_eq!(count(reply).await, expected, "{method} after {reply:?}");
        }
        assert_eq!(count(CONNECT_ERROR).await, 3, "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn post_is_retried_with_nonempty_idempotency_key() {
    for (key, expected) in [("order-17", 3), ("", 1)] {
        let request = Request::post("/").header("Idempotency-Key", key).body(());
        let actual = count_attempts(RetryLayer::http(), request.unwrap(), Status(503)).await;
        assert_eq!(actual, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn idempotency_rule_overrides_settings() {
    let layer = build_layer(RetrySettings::default().assume_idempotent(true))
        .with_idempotency_rule(|request| (request.path == "/charge").then_some(false));
    for (path, expected) in [("/search", 3), ("/charge", 1)] {
        let request = Request::post(path).body(()).unwrap();
        assert_eq!(
            count_attempts(layer.clone(), request, Status(503)).await,
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn refusal_of_retry_returns_last_real_result() {
    let call = async |script: [Reply; 2]| {
        let backend = Backend::new(script);
        let stack = ServiceBuilder::new()
            .layer(build_layer(RetrySettings::default().max_attempts(9)))
            .layer(build_breaker(2));
        let result = stack
            .service(backend.clone())
            .oneshot(Request::new(()))
            .await;
        assert_eq!(backend.count_attempts(), 2);
        result
    };
    let response = call([RESET_ERROR, Status(502)]).await.unwrap();
    assert_eq!((response.status().as_u16(), &**response.body()), (502, "2"));
    assert!(
        call([Status(502), RESET_ERROR])
            .await
            .unwrap_err()
            .is::<io::Error>()
    );
}

#[tokio::test(start_paused = true)]
async fn refusal_of_first_attempt_is_returned_without_retry() {
    let breaker = build_breaker(1);
    breaker.circuit().trip();
    let service = RetryLayer::http().layer(breaker.layer(Backend::default()));
    let error = service.oneshot(Request::new(())).await.unwrap_err();
    assert_eq!(CircuitOpen::find(&*error).unwrap().earlier_attempts(), 0);
    assert_eq!(breaker.circuit().snapshot().totals.refused, 1);
}

#[tokio::test(start_paused = true)]
async fn refusal_as_response_ends_retries() {
    let breaker = build_breaker(1).respond_when_open();
    let backend = tower::service_fn(async |_| {
        Ok::<_, Infallible>(Response::builder().status(500).body(()).unwrap())
    });
    let service = RetryLayer::http().layer(breaker.layer(backend));
    let response = service.oneshot(Request::new(())).await.unwrap();
    assert_eq!(response.status(), 500);
    assert_eq!(breaker.circuit().snapshot().totals.refused, 1);
}

#[tokio::test(start_paused = true)]
async fn readiness_error_before_retry_returns_last_real_result() {
    let service = RetryLayer::http().layer(Backend::new([Status(502), ReadinessError]));
    assert_eq!(
        service.oneshot(Request::new(())).await.unwrap().status(),
        502
    );
}

#[tokio::test(start_paused = true)]
async fn retry_releases_concurrency_permit_between_attempts() {
    let stack = ServiceBuilder::new()
        .layer(RetryLayer::http())
        .concurrency_limit(1);
    let service = stack.service(Backend::new([Status(503); 2]));
    let call = service.oneshot(build_request(Method::GET, ()));
    let response = tokio::time::timeout(crate::secs(1), call).await.unwrap();
    assert_eq!(response.unwrap().status(), 200);
}
