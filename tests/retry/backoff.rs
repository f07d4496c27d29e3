//! The delays between attempts.

use std::collections::BTreeSet;
use std::time::Duration;

use http::Request;
use tower::{Layer, ServiceExt};
use tower_breaker::retry::{RetryLayer, RetrySettings};

use crate::backend::Reply::{Headers, Status};
use crate::backend::{Backend, Reply};
use crate::build_layer;
use crate::support::{millis, secs};

async fn measure_delays(settings: RetrySettings, script: &[Reply]) -> Vec<Duration> {
    let backend = Backend::new(script.iter().copied());
    let service = build_layer(settings).layer(backend.clone());
    service.oneshot(Request::new(())).await.unwrap();
    let attempts = backend.list_attempts();
    attempts.array_windows().map(|[a, b]| b.0 - a.0).collect()
}

#[tokio::test(start_paused = true)]
async fn backoff_doubles_up_to_maximum_with_full_jitter() {
    fastrand::seed(1);
    let settings = RetrySettings::default()
        .max_attempts(5)
        .backoff(secs(1), secs(5));
    let mut samples = Vec::new();
    for _ in 0..200 {
        samples.push(measure_delays(settings.clone(), &[Status(503); 4]).await);
    }
    for (index, bound) in [1, 2, 4, 5].map(secs).into_iter().enumerate() {
        let delays: BTreeSet<_> = samples.iter().map(|delays| delays[index]).collect();
        assert!(delays.len() > 150, "requests share their jitter");
        assert!(*delays.first().unwrap() < bound / 10);
        assert!((bound * 9 / 10..=bound).contains(delays.last().unwrap()));
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_sets_minimum_delay() {
    for status in [429, 503] {
        let script = [Headers(status, &[("retry-after", "7")])];
        let delays = measure_delays(RetrySettings::default(), &script).await;
        assert!((secs(7)..=secs(7) + millis(50)).contains(&delays[0]));
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_above_maximum_ends_retries() {
    let replies = [
        Headers(503, &[("retry-after", "11")]),
        Headers(503, &[("retry-after", "99999999999999999999999")]),
    ];
    for reply in replies {
        assert_eq!(measure_delays(RetrySettings::default(), &[reply]).await, []);
    }
    let settings = RetrySettings::default().max_retry_after(secs(11));
    assert!(measure_delays(settings, &replies[..1]).await[0] >= secs(11));
}

#[tokio::test(start_paused = true)]
async fn malformed_retry_after_falls_back_to_backoff() {
    let script = [Headers(503, &[("retry-after", "-1")])];
    assert!(measure_delays(RetrySettings::default(), &script).await[0] <= millis(50));
}

#[tokio::test(start_paused = true)]
async fn dropped_future_starts_no_further_attempt() {
    let backend = Backend::new([Headers(503, &[("retry-after", "2")])]);
    let call = RetryLayer::http()
        .layer(backend.clone())
        .oneshot(Request::new(()));
    tokio::time::timeout(secs(1), call).await.unwrap_err();
    tokio::time::sleep(secs(10)).await;
    assert_eq!(backend.count_attempts(), 1);
}
