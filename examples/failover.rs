//! Failover with reqwest across two providers that have different base URLs and stream responses.
//!
//! `cargo run --example failover --features reqwest,retry`

mod support;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use reqwest::{Client, Request, Url};
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_breaker::CircuitBreakerLayer;
use tower_breaker::retry::Failover;

use crate::support::{print_result_counts, serve_router};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let is_primary_down = Arc::new(AtomicBool::new(false));
    let base_urls = [
        start_provider("primary", "/v1", is_primary_down.clone()).await?,
        start_provider("secondary", "/api/v2", Arc::default()).await?,
    ];

    let http_client = Client::new();
    let providers = base_urls.map(|base_url| {
        ServiceBuilder::new()
            .layer(CircuitBreakerLayer::http())
            .timeout(Duration::from_secs(5))
            // Also set the provider's API key here, so that no other provider receives it.
            .map_request(move |request| apply_base_url(request, &base_url))
            .service(http_client.clone())
    });
    // A completion has no side effect, so a second provider may process the POST.
    let client = Failover::http(providers).with_idempotency_rule(|_| Some(true));

    let request_completion = async || -> Result<String, BoxError> {
        // `apply_base_url` replaces the host.
        let request = http_client.post("http://provider.invalid/completions");
        let request = request.body("hello").build()?;
        let mut response = client.clone().oneshot(request).await?.error_for_status()?;
        let mut text = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            text.extend(chunk);
        }
        Ok(String::from_utf8(text)?)
    };
    for (title, is_down) in [
        ("The primary is healthy", false),
        ("The primary is down", true),
        ("The primary has recovered", false),
    ] {
        is_primary_down.store(is_down, Relaxed);
        let format_result = async || request_completion().await.unwrap_or_else(|e| e.to_string());
        print_result_counts(title, 50, format_result).await;
    }
    Ok(())
}

/// Appends the path and query of the request's URL to `base_url`.
fn apply_base_url(mut request: Request, base_url: &Url) -> Request {
    let mut url = base_url.clone();
    url.set_path(&format!(
        "{}{}",
        base_url.path().trim_end_matches('/'),
        request.url().path()
    ));
    url.set_query(request.url().query());
    *request.url_mut() = url;
    request
}

/// Starts a loopback server that streams its response in three chunks, and returns its base URL.
async fn start_provider(
    name: &'static str,
    base_path: &str,
    is_down: Arc<AtomicBool>,
) -> Result<Url, BoxError> {
    let stream_completion = async move |prompt: String| {
        if is_down.load(Relaxed) {
            return Err(StatusCode::SERVICE_UNAVAILABLE);
        }
        let chunks = stream::iter([prompt, " from the ".into(), name.into()]);
        Ok(Body::from_stream(chunks.then(async |chunk| {
            tokio::time::sleep(Duration::from_millis(10)).await;
            Ok::<_, Infallible>(chunk)
        })))
    };
    let router = Router::new().route(&format!("{base_path}/completions"), post(stream_completion));
    Ok(format!("{}{base_path}", serve_router(router).await?).parse()?)
}
