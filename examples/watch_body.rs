//! A stream that fails after its 200 counts only if the breaker watches the body.
//!
//! `cargo run --example watch_body`

mod support;

use std::time::Duration;

use axum::{Router, body::Body};
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::{BoxError, Layer, ServiceExt};
use tower_breaker::CircuitBreakerLayer;

use crate::support::{print_result_counts, start_backend};

async fn build_failing_body() -> Body {
    let chunks = stream::iter([Ok("the first half"), Err("the disk failed")]);
    Body::from_stream(chunks.then(async |chunk| {
        tokio::time::sleep(Duration::from_millis(1)).await;
        chunk
    }))
}

async fn read_body<B: http_body::Body>(result: Result<Response<B>, BoxError>) -> String {
    match result {
        Ok(response) => match response.collect().await {
            Ok(_) => "a complete body".to_owned(),
            Err(_) => "a 200, and then a body error".to_owned(),
        },
        Err(error) => error.to_string(),
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = start_backend(Router::new().fallback(build_failing_body)).await?;

    let by_head = CircuitBreakerLayer::http().layer(client.clone());
    let call = async || read_body(by_head.clone().oneshot(Request::new(())).await).await;
    print_result_counts("http()", 50, call).await;

    let by_body = CircuitBreakerLayer::http().watch_body().layer(client);
    let call = async || read_body(by_body.clone().oneshot(Request::new(())).await).await;
    print_result_counts("http().watch_body()", 50, call).await;
    Ok(())
}
