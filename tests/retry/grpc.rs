//! The rules of gRFC A6, and generated tonic clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use http::{HeaderMap, Method, Request};
use tokio::time::Instant;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_breaker::CircuitBreakerLayer;
use tower_breaker::classify::Grpc;
use tower_breaker::retry::{Failover, RetryLayer};

use crate::backend::Reply::Headers;
use crate::backend::{Backend, CONNECT_ERROR, RESET_ERROR, Reply, bind_closed_port};
use crate::build_request;
use crate::support::{bind_loopback, millis, secs};

const UNAVAILABLE: Reply = Headers(200, &[("grpc-status", "14")]);
const PUSHBACK: Reply = Headers(
    200,
    &[("grpc-status", "8"), ("grpc-retry-pushback-ms", "2000")],
);
const NO_RETRY: Reply = Headers(
    200,
    &[("grpc-status", "14"), ("grpc-retry-pushback-ms", "-1")],
);

async fn list_attempts(
    request: Request<()>,
    reply: Reply,
    is_idempotent: Option<bool>,
) -> Vec<(Instant, HeaderMap)> {
    let backend = Backend::new([reply; 10]);
    let layer = RetryLayer::grpc().with_idempotency_rule(move |_| is_idempotent);
    let _ = layer.layer(backend.clone()).oneshot(request).await;
    backend.list_attempts()
}

#[tokio::test(start_paused = true)]
async fn attempt_count_depends_on_result_and_idempotency() {
    // The expected counts are for the default, an idempotent call and a non-idempotent call.
    for (reply, expected) in [
        (CONNECT_ERROR, [3, 3, 3]),
        (UNAVAILABLE, [1, 3, 1]),
        (PUSHBACK, [1, 3, 1]),
        (RESET_ERROR, [1, 3, 1]),
        (Headers(200, &[("grpc-status", "13")]), [1, 3, 1]),
        (Headers(200, &[("grpc-status", "8")]), [1, 3, 1]),
        (Headers(504, &[]), [1, 3, 1]),
        (Headers(429, &[]), [1, 3, 1]),
        (NO_RETRY, [1, 1, 1]),
        (Headers(200, &[("grpc-status", "5")]), [1, 1, 1]),
        (
            Headers(200, &[("content-type", "application/grpc")]),
            [1, 1, 1],
        ),
    ] {
        for (is_idempotent, expected) in [None, Some(true), Some(false)].into_iter().zip(expected) {
            let attempts =
                list_attempts(build_request(Method::POST, ()), reply, is_idempotent).await;
            assert_eq!(attempts.len(), expected, "{reply:?}, {is_idempotent:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn grpc_timeout_covers_all_attempts_and_pushback() {
    let request = Request::post("/").header("grpc-timeout", "3S").body(());
    let attempts = list_attempts(request.unwrap(), PUSHBACK, Some(true)).await;
    let [(start, first_headers), (retried_at, headers)] = &attempts[..] else {
        panic!("{} attempts", attempts.len());
    };
    let delay = *retried_at - *start;
    assert!((secs(2)..=secs(2) + millis(50)).contains(&delay));
    assert_eq!(
        headers["grpc-timeout"],
        format!("{}u", (secs(3) - delay).as_micros())
    );
    assert_eq!(headers["grpc-previous-rpc-attempts"], "1");
    assert!(!first_headers.contains_key("grpc-previous-rpc-attempts"));
}

#[tokio::test(start_paused = true)]
async fn ignored_code_is_not_retried() {
    let backend = Backend::new([UNAVAILABLE; 3]);
    let layer = RetryLayer::new(Grpc::new().ignored([Code::Unavailable]));
    let service = layer.layer(backend.clone());
    service.oneshot(Request::new(())).await.unwrap();
    assert_eq!(backend.count_attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn skipped_service_is_not_previous_attempt() {
    let backends = [Backend::new([Reply::ReadinessError]), Backend::default()];
    let failover = Failover::grpc(backends.clone());
    failover.oneshot(Request::new(())).await.unwrap();
    let (_, headers) = &backends[1].list_attempts()[0];
    assert!(!headers.contains_key("grpc-previous-rpc-attempts"));
}

/// Starts a health server that responds with `UNAVAILABLE` to its first `failure_count` calls.
async fn start_server(failure_count: usize) -> (Channel, Arc<AtomicUsize>) {
    let call_count = Arc::new(AtomicUsize::new(0));
    let counter = call_count.clone();
    let interceptor = move |request| match counter.fetch_add(1, Relaxed) < failure_count {
        true => Err(Status::unavailable("restarting")),
        false => Ok(request),
    };
    let (_, health) = tonic_health::server::health_reporter();
    let (listener, address) = bind_loopback().await;
    let server = Server::builder().add_service(InterceptedService::new(health, interceptor));
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    (connect_lazily(format!("http://{address}")), call_count)
}

fn connect_lazily(url: String) -> Channel {
    Endpoint::from_shared(url).unwrap().connect_lazy()
}

#[tokio::test]
async fn generated_client_retries_inside_spawned_task() {
    let (channel, call_count) = start_server(2).await;
    let stack = ServiceBuilder::new()
        .layer(RetryLayer::grpc().with_idempotency_rule(|_| Some(true)))
        .layer(CircuitBreakerLayer::grpc())
        .timeout(Duration::from_secs(10));
    let mut client = HealthClient::new(stack.service(channel));
    let task = tokio::spawn(async move {
        client.check(HealthCheckRequest::default()).await.unwrap();
        let service = "unregistered".into();
        let status = client
            .check(HealthCheckRequest { service })
            .await
            .unwrap_err();
        assert_eq!(status.code(), Code::NotFound);
        let mut stream = client.watch(HealthCheckRequest::default()).await.unwrap();
        stream.get_mut().message().await.unwrap().unwrap();
    });
    task.await.unwrap();
    assert_eq!(call_count.load(Relaxed), 5);
}

#[tokio::test]
async fn generated_client_fails_over_after_unavailable_only_if_idempotent() {
    let (_socket, closed_url) = bind_closed_port();
    let (failing, failing_count) = start_server(usize::MAX).await;
    let (healthy, healthy_count) = start_server(0).await;
    let channels = [connect_lazily(closed_url), failing, healthy];
    let services = channels.map(|channel| CircuitBreakerLayer::grpc().layer(channel));
    let mut client = HealthClient::with_interceptor(Failover::grpc(services), Ok);
    let count_calls = move || (failing_count.load(Relaxed), healthy_count.load(Relaxed));
    let task = tokio::spawn(async move {
        let result = client.check(HealthCheckRequest::default()).await;
        assert_eq!(result.unwrap_err().code(), Code::Unavailable);
        assert_eq!(count_calls(), (1, 0));

        let mut request = tonic::Request::new(HealthCheckRequest::default());
        let key = "check-1".parse().unwrap();
        request.metadata_mut().insert("idempotency-key", key);
        client.check(request).await.unwrap();
        assert_eq!(count_calls(), (2, 1));
    });
    task.await.unwrap();
}
