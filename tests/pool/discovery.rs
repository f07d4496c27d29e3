//! How a `Pool` follows its `Discover`, and how endpoints are named.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use tokio::runtime::Builder;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tower::discover::Change;
use tower::util::BoxService;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_breaker::classify::Errors;
use tower_breaker::pool::{NoEndpoints, Pool};
use tower_breaker::{CircuitBreakerLayer, State};

use crate::support::{get_probe_delay, millis, secs};

/// The response is the key of the endpoint.
type Endpoint = BoxService<(), String, BoxError>;

struct DynamicPool {
    pool: Pool<(), String>,
    changes: mpsc::Sender<Result<Change<String, Endpoint>, BoxError>>,
}

impl DynamicPool {
    fn new() -> Self {
        let (changes, receiver) = mpsc::channel(1);
        // `unfold` is not `Unpin`, and panics if it is polled after its end.
        let discover = stream::unfold(receiver, async |mut receiver| {
            Some((receiver.recv().await?, receiver))
        });
        let pool = Pool::new(CircuitBreakerLayer::new(Errors), discover);
        Self { pool, changes }
    }

    async fn insert_endpoint(&self, key: &str, latency: Duration) {
        let response = key.to_owned();
        let endpoint = service_fn(move |()| {
            let response = response.clone();
            async move {
                sleep(latency).await;
                Ok(response)
            }
        });
        self.send_change(Ok(Change::Insert(key.to_owned(), endpoint.boxed())))
            .await;
    }

    async fn remove_endpoint(&self, key: &str) {
        self.send_change(Ok(Change::Remove(key.to_owned()))).await;
    }

    /// Returns once the pool's task has applied `change`.
    async fn send_change(&self, change: Result<Change<String, Endpoint>, BoxError>) {
        assert!(self.changes.send(change).await.is_ok());
        drop(self.changes.reserve().await);
    }

    async fn send_request(&self) -> Result<String, BoxError> {
        self.pool.clone().oneshot(()).await
    }

    fn list_keys(&self) -> Vec<String> {
        let circuits = self.pool.circuits();
        circuits
            .iter()
            .map(|circuit| circuit.key().unwrap().to_owned())
            .collect()
    }

    /// Replaces the single endpoint once for each index, and calls some of the new ones.
    async fn replace_endpoints(&self, indices: Range<u32>) {
        for index in indices {
            self.insert_endpoint(&format!("pod-{:06}", index + 1), Duration::ZERO)
                .await;
            self.remove_endpoint(&format!("pod-{index:06}")).await;
            if index % 10 == 0 {
                self.send_request().await.unwrap();
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn idle_pool_follows_insertions_and_removals() {
    let dynamic = DynamicPool::new();
    dynamic.insert_endpoint("a", millis(1)).await;
    dynamic.insert_endpoint("b", millis(1)).await;
    dynamic.insert_endpoint("b", millis(2)).await;
    assert_eq!(dynamic.list_keys(), ["a", "b"]);

    dynamic.remove_endpoint("a").await;
    assert_eq!(dynamic.list_keys(), ["b"]);
    assert_eq!(dynamic.send_request().await.unwrap(), "b");
}

#[tokio::test(start_paused = true)]
async fn empty_pool_waits_for_discovery() {
    let dynamic = DynamicPool::new();
    let call = tokio::spawn(dynamic.pool.clone().oneshot(()));
    sleep(secs(4)).await;
    dynamic.insert_endpoint("a", millis(1)).await;
    assert_eq!(call.await.unwrap().unwrap(), "a");
}

#[tokio::test(start_paused = true)]
async fn empty_pool_fails_after_discovery_timeout_and_then_recovers() {
    let dynamic = DynamicPool::new();
    for _ in 0..2 {
        let start = Instant::now();
        for _ in 0..3 {
            assert!(
                dynamic
                    .send_request()
                    .await
                    .unwrap_err()
                    .is::<NoEndpoints>()
            );
            assert_eq!(start.elapsed(), secs(5));
        }
        dynamic.insert_endpoint("a", millis(1)).await;
        assert_eq!(dynamic.send_request().await.unwrap(), "a");
        dynamic.remove_endpoint("a").await;
    }
}

#[tokio::test(start_paused = true)]
async fn empty_list_fails_immediately() {
    let endpoints: [(u8, Endpoint); 0] = [];
    let pool = Pool::from_endpoints(CircuitBreakerLayer::new(Errors), endpoints);
    let start = Instant::now();
    let error = pool.oneshot(()).await.unwrap_err();
    assert_eq!(error.to_string(), "the pool has no endpoints");
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn pool_keeps_endpoints_after_discovery_error_and_end() {
    let dynamic = DynamicPool::new();
    dynamic.insert_endpoint("a", millis(1)).await;
    dynamic.send_change(Err("lookup failed".into())).await;
    assert_eq!(dynamic.send_request().await.unwrap(), "a");
    dynamic.insert_endpoint("b", millis(1)).await;
    assert_eq!(dynamic.list_keys(), ["a", "b"]);

    drop(dynamic.changes);
    for _ in 0..3 {
        dynamic.pool.clone().oneshot(()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn outlier_returns_early_when_last_peer_is_removed() {
    let dynamic = DynamicPool::new();
    dynamic.insert_endpoint("slow", millis(300)).await;
    dynamic.insert_endpoint("fast", millis(20)).await;
    // These handles outlive the removal, and must not keep "fast" among the peers.
    let circuits = dynamic.pool.circuits();
    for _ in 0..100 {
        if circuits[0].state() == State::Closed {
            dynamic.send_request().await.unwrap();
        }
    }
    assert!(get_probe_delay(&circuits[0]) > secs(1));

    dynamic.remove_endpoint("fast").await;
    for _ in 0..50 {
        assert_eq!(dynamic.send_request().await.unwrap(), "slow");
    }
}

#[test]
fn endpoint_replacements_leak_no_memory_or_label() {
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let dynamic = runtime.block_on(async { DynamicPool::new() });
    #[cfg(feature = "metrics")]
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    #[cfg(feature = "metrics")]
    let _recorder_guard = metrics::set_default_local_recorder(&recorder);
    #[cfg(feature = "metrics")]
    runtime.block_on(async { dynamic.pool.circuit().export_metrics() });

    runtime.block_on(dynamic.replace_endpoints(0..1000));
    // This includes the recorder's memory, so each leaked series would count.
    let allocations = allocation_counter::measure(|| {
        runtime.block_on(dynamic.replace_endpoints(1000..101_000));
    });
    assert!(allocations.bytes_current < 4096, "{allocations:?}");
    assert_eq!(dynamic.list_keys(), ["pod-101000"]);

    #[cfg(feature = "metrics")]
    {
        for _ in 0..3 {
            runtime.block_on(dynamic.send_request()).unwrap();
        }
        assert!(recorder.handle().render().contains(r#"key="pod-101000""#));
    }
}

#[tokio::test]
async fn snapshots_name_endpoints_by_key() {
    let address = SocketAddr::from(([127, 0, 0, 1], 8080));
    let endpoint = service_fn(async |()| Ok::<_, BoxError>(()));
    let layer = CircuitBreakerLayer::new(Errors).per_endpoint();
    let pool = Pool::from_endpoints(layer.clone(), [(address, endpoint)]);
    pool.clone().oneshot(()).await.unwrap();
    let _service = layer.clone().with_endpoint_key("replica").layer(endpoint);

    let keys = layer
        .circuits()
        .into_iter()
        .map(|circuit| circuit.snapshot().key.unwrap());
    assert_eq!(
        keys.collect::<Vec<_>>(),
        ["127.0.0.1:8080", "replica"].map(Arc::<str>::from)
    );
}
