//! A circuit for each route of an axum server, and a client with a breaker in its state.
//!
//! `cargo run --example axum_routes --features axum`

mod support;

use axum::extract::State;
use axum::{Router, routing::get};
use http::{Request, StatusCode};
use tower::{BoxError, Layer, ServiceExt};
use tower_breaker::{CircuitBreaker, CircuitBreakerLayer, CircuitOpen, classify};

use crate::support::{
    Backend, build_fixed_status_router, format_status, print_result_counts, start_backend,
};

type Billing = CircuitBreaker<Backend, classify::Http>;

/// Queues the order while billing is down.
async fn place_order(State(billing): State<Billing>) -> StatusCode {
    match billing.oneshot(Request::new(())).await {
        Ok(response) if response.status().is_success() => StatusCode::OK,
        Err(error) if CircuitOpen::find(&*error).is_some() => StatusCode::ACCEPTED,
        _ => StatusCode::PAYMENT_REQUIRED,
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let billing = start_backend(build_fixed_status_router(StatusCode::BAD_GATEWAY)).await?;
    let app = Router::new()
        .route("/reports/{id}", get(StatusCode::INTERNAL_SERVER_ERROR))
        .route("/users/{id}", get("a user"))
        .route("/order", get(place_order))
        .layer(CircuitBreakerLayer::http().per_route().respond_when_open())
        .with_state(CircuitBreakerLayer::http().layer(billing));

    let client = start_backend(app).await?;
    for path in ["/reports/1", "/users/1", "/order"] {
        let request = Request::get(path).body(())?;
        print_result_counts(path, 50, async || {
            format_status(client.clone().oneshot(request.clone()).await)
        })
        .await;
    }
    Ok(())
}
