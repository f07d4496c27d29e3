//! A circuit for each host of one reqwest client.
//!
//! `cargo run --example reqwest_hosts --features reqwest-middleware`

mod support;

use http::StatusCode;
use tower::BoxError;
use tower_breaker::{CircuitBreakerLayer, CircuitOpen};

use crate::support::{build_fixed_status_router, print_result_counts, serve_router};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let failing = serve_router(build_fixed_status_router(StatusCode::SERVICE_UNAVAILABLE)).await?;
    let healthy = serve_router(build_fixed_status_router(StatusCode::OK)).await?;

    let breaker = CircuitBreakerLayer::http().per_host();
    let client = reqwest::Client::builder().no_proxy().build()?;
    let client = reqwest_middleware::ClientBuilder::new(client)
        .with(breaker.clone())
        .build();

    for url in [failing, healthy] {
        let call = async || match client.get(&url).send().await {
            Ok(response) => response.status().to_string(),
            Err(error) if CircuitOpen::find(&error).is_some() => {
                "refused by the breaker".to_owned()
            }
            Err(error) => error.to_string(),
        };
        print_result_counts(&url, 50, call).await;
    }
    for circuit in breaker.circuits().list() {
        println!(
            "{} is {}",
            circuit.key().unwrap_or("(no host)"),
            circuit.state()
        );
    }
    Ok(())
}
