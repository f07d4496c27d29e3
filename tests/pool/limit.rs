//! The ejection limit, and the early return of outliers that the pool needs.

use tower::Layer;
use tower_breaker::classify::Errors;
use tower_breaker::{Circuit, CircuitBreakerLayer, Outcome, State};

use crate::cluster::{Cluster, DEAD, HEALTHY, SLOW, is_round_selected, record_rounds};
use crate::support::{get_probe_delay, millis, record_outcomes, secs};

/// Returns a pool of two whose endpoint 0 is slow, and is open for at least another 30 s.
async fn build_pool_with_long_ejection() -> Cluster {
    let mut cluster = Cluster::new(2);
    cluster.set_behavior([0], SLOW);
    cluster.send_traffic(20, secs(65)).await;
    assert!(get_probe_delay(&cluster.circuits[0]) > secs(30));
    cluster
}

#[tokio::test(start_paused = true)]
async fn ejections_stop_at_max_ejection_ratio() {
    let default_ratio = Circuit::builder();
    let build_settings = |ratio| Circuit::builder().max_ejection_ratio(ratio);
    for (settings, expected_count) in [
        (default_ratio, 6),
        (build_settings(0.0), 0),
        (build_settings(0.25), 2),
        (build_settings(1.0), 7),
    ] {
        let mut cluster = Cluster::with_settings(9, settings);
        cluster.set_behavior(0..7, HEALTHY.with_failure_ratio(0.5));
        let mut max_unclosed_count = 0;
        for _ in 0..20 {
            cluster.send_traffic(200, secs(1)).await;
            max_unclosed_count = cluster.list_unclosed().len().max(max_unclosed_count);
        }
        assert_eq!(max_unclosed_count, expected_count);
    }
}

#[tokio::test(start_paused = true)]
async fn failing_endpoint_takes_slot_of_slow_endpoint() {
    let mut cluster = Cluster::with_settings(4, Circuit::builder().max_ejection_ratio(0.25));
    cluster.set_behavior([0], SLOW);
    cluster.send_traffic(50, secs(65)).await;
    assert!(get_probe_delay(&cluster.circuits[0]) > secs(30));

    cluster.set_behavior([1], HEALTHY.with_failure_ratio(0.5));
    cluster.send_traffic(50, secs(4)).await;
    assert_eq!(cluster.list_unclosed(), [1]);
    let counts = cluster.send_traffic(50, secs(60)).await;
    assert!(counts.failure_count <= 15, "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn dead_endpoints_open_above_limit() {
    let mut cluster = Cluster::new(5);
    cluster.send_traffic(100, secs(5)).await;
    cluster.set_behavior(0..4, DEAD);
    cluster.send_traffic(100, secs(3)).await;
    assert_eq!(cluster.list_unclosed(), [0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn outlier_returns_early_when_last_peer_fails() {
    for behavior in [DEAD, HEALTHY.with_failure_ratio(0.5)] {
        let mut cluster = build_pool_with_long_ejection().await;
        cluster.set_behavior([1], behavior);
        cluster.send_traffic(50, secs(4)).await;
        assert_eq!(cluster.list_unclosed(), [1], "{behavior:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn outlier_returns_early_when_last_peer_is_forced_open() {
    let mut cluster = build_pool_with_long_ejection().await;
    cluster.circuits[1].force_open();
    cluster.send_traffic(20, secs(1)).await;
    let counts = cluster.send_traffic(20, secs(10)).await;
    assert_eq!(counts.success_counts, [200, 0]);
}

#[tokio::test(start_paused = true)]
async fn single_endpoint_opens_like_plain_circuit() {
    let mut cluster = Cluster::new(1);
    cluster.send_traffic(20, secs(5)).await;
    cluster.set_behavior([0], DEAD);
    let counts = cluster.send_traffic(20, secs(1)).await;
    assert!(counts.refusal_count > 0, "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn worse_outlier_replaces_mildest_one() {
    let settings = Circuit::builder().max_ejection_ratio(0.25).wait(secs(600));
    let cluster = Cluster::with_settings(8, settings);
    // Each row gives the failure percentages of the first endpoints. Two can be ejected.
    for (percents, expected) in [
        ([20, 50, 0, 0], [0, 1]),
        ([20, 50, 10, 0], [0, 1]),
        ([20, 50, 10, 80], [1, 3]),
        ([20, 50, 70, 80], [2, 3]),
    ] {
        let is_failure = |index, round| {
            (percents.get(index)).is_some_and(|&percent| is_round_selected(round, percent))
        };
        record_rounds(&cluster.circuits, 300, millis(50), is_failure).await;
        assert_eq!(cluster.list_unclosed(), expected, "{percents:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn outlier_stays_ejected_after_isolated_failure_of_last_peer() {
    let cluster = build_pool_with_long_ejection().await;
    record_outcomes(&cluster.circuits[1], Outcome::Failure, 1);
    assert_eq!(cluster.circuits[0].state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn removed_endpoints_do_not_count_against_limit() {
    let layer = CircuitBreakerLayer::new(Errors).per_endpoint();
    let mut endpoints: Vec<_> = (0..20).map(|_| layer.layer(())).collect();
    endpoints.truncate(3);
    let circuits = layer.circuits();
    let is_failure = |index, round| index == 0 && is_round_selected(round, 50);
    record_rounds(&circuits, 50, millis(20), is_failure).await;
    assert_eq!(circuits[0].state(), State::Open);
}
