//! What a `Pool` does with a request when its endpoints are open, busy or returning.

use std::future::{pending, ready};
use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep, timeout};
use tower::limit::ConcurrencyLimit;
use tower::{BoxError, Service, ServiceExt, service_fn};
use tower_breaker::classify::Errors;
use tower_breaker::pool::Pool;
use tower_breaker::{CircuitBreakerLayer, CircuitOpen, State};

use crate::cluster::{Cluster, DEAD, HEALTHY, Request};
use crate::support::{get_probe_delay, millis, secs};

/// Returns a pool of two endpoints that each serve one call at a time.
fn build_limited_pool<F>(respond: fn() -> F) -> Pool<(), ()>
where
    F: Future<Output = ()> + Send + 'static,
{
    let endpoint = service_fn(move |()| respond().map(Ok::<_, BoxError>));
    let endpoints = [0, 1].map(|key| (key, ConcurrencyLimit::new(endpoint, 1)));
    Pool::from_endpoints(CircuitBreakerLayer::new(Errors), endpoints)
}

#[tokio::test(start_paused = true)]
async fn open_pool_returns_circuit_open_and_counts_refusal() {
    let mut cluster = Cluster::new_pool(3).await;
    cluster.set_behavior(0..3, DEAD);
    let counts = cluster.send_traffic(200, secs(5)).await;
    assert!(counts.refusal_count > 900, "{counts:?}");
    let refused_total = cluster.parent.snapshot().totals.refused;
    assert_eq!(refused_total, counts.refusal_count as u64);

    cluster.set_behavior(0..3, HEALTHY);
    cluster.send_traffic(200, secs(11)).await;
    assert_eq!(cluster.list_unclosed(), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn refusal_reports_earliest_probe() {
    let cluster = Cluster::new_pool(3).await;
    cluster.circuits[0].force_open();
    cluster.circuits[1].trip_for(secs(9));
    cluster.circuits[2].trip_for(secs(5));
    let expected = get_probe_delay(&cluster.circuits[2]);
    let error = cluster.client.oneshot(Request::Valid).await.unwrap_err();
    let refusal = CircuitOpen::find(&*error).unwrap();
    assert_eq!(refusal.retry_after(), Some(expected));
}

#[tokio::test(start_paused = true)]
async fn refusal_reports_probe_time_that_forced_endpoint_shared() {
    let mut cluster = Cluster::new_pool(2).await;
    cluster.parent.trip_for(secs(5));
    assert_eq!(cluster.send_traffic(1, secs(1)).await.refusal_count, 1);
    cluster.circuits[0].force_open();
    let expected = get_probe_delay(&cluster.circuits[1]);
    let error = cluster.client.oneshot(Request::Valid).await.unwrap_err();
    assert_eq!(
        CircuitOpen::find(&*error).unwrap().retry_after(),
        Some(expected)
    );
}

#[tokio::test(start_paused = true)]
async fn busy_pool_queues_requests_while_peer_is_open() {
    let pool = build_limited_pool(|| sleep(millis(10)));
    pool.clone().oneshot(()).await.unwrap();
    pool.circuits()[0].force_open();
    let start = Instant::now();
    let calls = (0..50).map(|_| tokio::spawn(pool.clone().oneshot(())));
    let results = try_join_all(calls).await.unwrap();
    assert!(results.iter().all(Result::is_ok));
    assert!(start.elapsed() >= millis(500));
}

#[tokio::test(start_paused = true)]
async fn busy_pool_refuses_no_request_in_dry_run() {
    let pool = build_limited_pool(|| sleep(millis(10)));
    let settings = pool.circuit().settings().dry_run(true);
    pool.circuit().reconfigure(settings).unwrap();
    pool.circuit().force_open();
    let calls = (0..10).map(|_| tokio::spawn(pool.clone().oneshot(())));
    let results = try_join_all(calls).await.unwrap();
    assert!(results.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn busy_pool_applies_backpressure_then_refuses_queue_when_opened() {
    let mut pool = build_limited_pool(pending);
    let mut calls = Vec::new();
    while let Ok(ready_pool) = tokio::time::timeout(millis(1), pool.ready()).await {
        calls.push(ready_pool.unwrap().call(()));
    }
    // Two calls are in flight, the worker holds one, and the rest fill the queue.
    assert_eq!(calls.len(), 2 + 1 + 1024);

    pool.circuit().force_open();
    for call in calls.drain(2..) {
        assert!(call.await.unwrap_err().is::<CircuitOpen>());
    }
}

#[tokio::test(start_paused = true)]
async fn returning_endpoint_regains_share_gradually() {
    let mut cluster = Cluster::new_pool(2).await;
    cluster.set_behavior([0], DEAD);
    cluster.send_traffic(500, secs(1)).await;
    cluster.set_behavior([0], HEALTHY);
    while cluster.circuits[0].state() != State::Closed {
        cluster.send_traffic(500, millis(50)).await;
    }
    let first_second = cluster.send_traffic(500, secs(1)).await;
    assert!(
        (10..125).contains(&first_second.success_counts[0]),
        "{first_second:?}"
    );
    cluster.send_traffic(500, secs(4)).await;
    let sixth_second = cluster.send_traffic(500, secs(1)).await;
    assert!(sixth_second.success_counts[0] > 225, "{sixth_second:?}");
}

#[tokio::test]
async fn endpoint_error_passes_through_unwrapped() {
    let endpoint = service_fn(|()| ready(Err::<(), _>(io::Error::other("failure"))));
    let pool = Pool::from_endpoints(CircuitBreakerLayer::new(Errors), [("only", endpoint)]);
    assert!(pool.oneshot(()).await.unwrap_err().is::<io::Error>());
}

#[tokio::test(start_paused = true)]
async fn last_clone_drop_releases_endpoints() {
    let endpoint_state = Arc::new(());
    let weak_state = Arc::downgrade(&endpoint_state);
    let endpoint = service_fn(move |()| ready(Ok::<_, BoxError>(endpoint_state.clone())));
    let pool = Pool::from_endpoints(CircuitBreakerLayer::new(Errors), [("only", endpoint)]);
    pool.clone().oneshot(()).await.unwrap();
    assert_eq!(weak_state.strong_count(), 1);
    drop(pool);
    sleep(millis(1)).await;
    assert_eq!(weak_state.strong_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn cancelled_last_request_releases_busy_endpoints() {
    let endpoint_state = Arc::new(());
    let weak_state = Arc::downgrade(&endpoint_state);
    let endpoint = service_fn(move |()| ready(Ok::<_, BoxError>(endpoint_state.clone())));
    let endpoints = [("busy", ConcurrencyLimit::new(endpoint, 0))];
    let pool = Pool::from_endpoints(CircuitBreakerLayer::new(Errors), endpoints);
    timeout(secs(1), pool.oneshot(())).await.unwrap_err();
    sleep(secs(10)).await;
    assert_eq!(weak_state.strong_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn pools_from_one_layer_are_not_compared() {
    let layer = CircuitBreakerLayer::new(Errors).per_endpoint();
    let pools = [millis(1), millis(500)].map(|latency| {
        let endpoint = service_fn(move |()| sleep(latency).map(Ok::<_, BoxError>));
        Pool::from_endpoints(layer.clone(), [(0, endpoint), (1, endpoint)])
    });
    for pool in pools.iter().cycle().take(200) {
        pool.clone().oneshot(()).await.unwrap();
    }
    let opened_totals = layer
        .circuits()
        .into_iter()
        .map(|c| c.snapshot().totals.opened);
    assert_eq!(opened_totals.collect::<Vec<_>>(), [0; 4]);
}
