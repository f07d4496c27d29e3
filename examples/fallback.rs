//! While one region's circuit is open, its requests go to another.
//!
//! `cargo run --example fallback`

mod support;

use http::{Request, StatusCode};
use tower::{BoxError, Layer, ServiceExt};
use tower_breaker::CircuitBreakerLayer;

use crate::support::{
    build_fixed_status_router, format_status, print_result_counts, start_backend,
};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let east = start_backend(build_fixed_status_router(StatusCode::SERVICE_UNAVAILABLE)).await?;
    let west = start_backend(build_fixed_status_router(StatusCode::OK)).await?;

    let west = CircuitBreakerLayer::http().layer(west);
    let client = CircuitBreakerLayer::http().fallback(west).layer(east);

    let call = async || format_status(client.clone().oneshot(Request::new(())).await);
    print_result_counts("East returns 503, and west 200", 50, call).await;
    Ok(())
}
