//! Retries, a breaker and a timeout on a hyper client.
//!
//! `cargo run --example retry --features retry`

mod support;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use http::{Method, Request, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_breaker::CircuitBreakerLayer;
use tower_breaker::retry::RetryLayer;

use crate::support::{build_fixed_status_router, format_status, print_result_counts, serve_router};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = ServiceBuilder::new()
        .layer(RetryLayer::http())
        .layer(CircuitBreakerLayer::http().per_host())
        .timeout(Duration::from_secs(1))
        .service(Client::builder(TokioExecutor::new()).build_http());

    let flaky_url = serve_router(build_flaky_router()).await?;
    let failing_url = serve_router(build_fixed_status_router(StatusCode::BAD_GATEWAY)).await?;
    for (title, method, url) in [
        (
            "PUT, 10% of attempts fail: retried",
            Method::PUT,
            &flaky_url,
        ),
        (
            "POST, 10% of attempts fail: not retried",
            Method::POST,
            &flaky_url,
        ),
        (
            "PUT, all attempts fail: retried until the circuit opens",
            Method::PUT,
            &failing_url,
        ),
    ] {
        let request = Request::builder().method(method).uri(url);
        let request = request.body("data".to_owned())?;
        let send_request = async || format_status(client.clone().oneshot(request.clone()).await);
        print_result_counts(title, 50, send_request).await;
    }
    Ok(())
}

/// Responds with 503 to every tenth request.
fn build_flaky_router() -> Router {
    let request_count = Arc::new(AtomicUsize::new(0));
    Router::new().fallback(
        async move || match request_count.fetch_add(1, Relaxed) % 10 {
            0 => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::OK,
        },
    )
}
