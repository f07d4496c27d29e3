//! A pool ejects a dead endpoint, and fails fast when all are dead.
//!
//! `cargo run --example balancer --features pool`

mod support;

use http::{Request, StatusCode};
use tower::{BoxError, ServiceExt};
use tower_breaker::CircuitBreakerLayer;
use tower_breaker::pool::Pool;

use crate::support::{
    build_fixed_status_router, format_status, print_result_counts, start_backend,
};

const UP: StatusCode = StatusCode::OK;
const DOWN: StatusCode = StatusCode::SERVICE_UNAVAILABLE;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    for (title, statuses) in [
        ("One of three dead", [DOWN, UP, UP]),
        ("All dead", [DOWN; 3]),
    ] {
        let mut endpoints = Vec::new();
        for (key, status) in ["alpha", "beta", "gamma"].into_iter().zip(statuses) {
            endpoints.push((key, start_backend(build_fixed_status_router(status)).await?));
        }
        let pool = Pool::from_endpoints(CircuitBreakerLayer::http(), endpoints);

        print_result_counts(title, 1500, async || {
            format_status(pool.clone().oneshot(Request::new(())).await)
        })
        .await;
        for circuit in pool.circuits() {
            let key = circuit.key().unwrap_or_default();
            println!("{key:>8} is {}", circuit.state());
        }
    }
    Ok(())
}
