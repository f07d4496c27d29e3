//! A circuit for each tenant, so that a failing shard affects only its own tenant.
//!
//! `cargo run --example tenants`

mod support;

use axum::Router;
use http::{HeaderMap, Request, StatusCode};
use tower::{BoxError, Layer, ServiceExt};
use tower_breaker::CircuitBreakerLayer;

use crate::support::{format_status, print_result_counts, start_backend};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let shards = Router::new().fallback(async |headers: HeaderMap| {
        if headers["tenant"] == "acme" {
            StatusCode::INTERNAL_SERVER_ERROR
        } else {
            StatusCode::OK
        }
    });
    let client = CircuitBreakerLayer::http()
        .per_key(|request: &Request<()>| request.headers().get("tenant").cloned())
        .layer(start_backend(shards).await?);

    for tenant in ["acme", "globex"] {
        let request = || Request::get("/").header("tenant", tenant).body(()).unwrap();
        print_result_counts(tenant, 50, async || {
            format_status(client.clone().oneshot(request()).await)
        })
        .await;
    }
    Ok(())
}
