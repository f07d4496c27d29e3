//! The retry budget.

use std::iter;

use http::Request;
use tower::{Layer, ServiceExt};
use tower_breaker::classify::Http;
use tower_breaker::retry::{RetryLayer, RetrySettings};

use crate::backend::Backend;
use crate::backend::Reply::Status;
use crate::support::secs;
use crate::{build_breaker, build_layer};

/// Sends `request_count` concurrent requests that get `status`, each through a new service.
async fn count_retries(layer: &RetryLayer<Http>, status: u16, request_count: usize) -> usize {
    let backend = Backend::new(iter::repeat_n(Status(status), 3 * request_count));
    let calls = (0..request_count).map(|_| layer.layer(backend.clone()).oneshot(Request::new(())));
    futures_util::future::join_all(calls).await;
    backend.count_attempts() - request_count
}

fn build_quarter_budget_layer() -> RetryLayer<Http> {
    build_layer(RetrySettings::default().max_attempts(2).budget(0.25, 10))
}

#[tokio::test(start_paused = true)]
async fn total_outage_spends_only_reserve() {
    let layer = build_quarter_budget_layer();
    // A retried request costs 1.25 tokens: one for the retry, and the ratio for the failure.
    assert_eq!(count_retries(&layer, 503, 1000).await, 8);
    tokio::time::sleep(secs(600)).await;
    assert_eq!(count_retries(&layer, 503, 1000).await, 0);
}

#[tokio::test(start_paused = true)]
async fn successes_add_ratio_of_retries() {
    let layer = build_quarter_budget_layer();
    count_retries(&layer, 200, 400).await;
    assert_eq!(count_retries(&layer, 503, 1000).await, 88);
}

#[tokio::test(start_paused = true)]
async fn failed_retries_shrink_balance_above_reserve() {
    let layer = build_quarter_budget_layer();
    count_retries(&layer, 200, 40_000).await;
    let mut retry_count = 0;
    for _ in 0..1000 {
        retry_count += count_retries(&layer, 503, 1).await;
    }
    // The balance began at 10,010.
    assert!((10..200).contains(&retry_count), "{retry_count}");
}

#[tokio::test(start_paused = true)]
async fn retries_cease_when_half_of_requests_fail() {
    let layer = build_quarter_budget_layer();
    let mut retry_count = 0;
    for _ in 0..500 {
        count_retries(&layer, 200, 1).await;
        retry_count += count_retries(&layer, 503, 1).await;
    }
    assert!((9..=10).contains(&retry_count), "{retry_count}");
}

#[tokio::test(start_paused = true)]
async fn retries_resume_after_outage() {
    let layer = build_quarter_budget_layer();
    count_retries(&layer, 503, 1000).await;
    for _ in 0..30 {
        tokio::time::sleep(secs(1)).await;
        count_retries(&layer, 200, 20).await;
    }
    assert_eq!(count_retries(&layer, 503, 1).await, 1);
}

#[tokio::test(start_paused = true)]
async fn balance_above_reserve_expires() {
    let layer = build_quarter_budget_layer();
    count_retries(&layer, 200, 400).await;
    tokio::time::sleep(secs(3600)).await;
    assert_eq!(count_retries(&layer, 503, 1000).await, 8);
}

#[tokio::test(start_paused = true)]
async fn refused_retry_spends_no_budget() {
    let layer = build_layer(RetrySettings::default().budget(0.0, 1));
    let service = layer.layer(build_breaker(1).layer(Backend::new([Status(503)])));
    assert_eq!(
        service.oneshot(Request::new(())).await.unwrap().status(),
        503
    );
    assert_eq!(count_retries(&layer, 503, 10).await, 1);
}

#[tokio::test(start_paused = true)]
async fn refused_requests_add_no_budget() {
    let (layer, breaker) = (build_quarter_budget_layer(), build_breaker(1));
    breaker.circuit().force_open();
    for _ in 0..400 {
        let service = layer.layer(breaker.layer(Backend::default()));
        service.oneshot(Request::new(())).await.unwrap_err();
    }
    assert_eq!(count_retries(&layer, 503, 1000).await, 8);
}
