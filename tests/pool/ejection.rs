//! Which endpoints are ejected, and when they return.

use std::sync::{Arc, Mutex};

use tower_breaker::{Circuit, Reason, State};

use crate::cluster::{Cluster, DEAD, HEALTHY, HUNG, Request, SLOW};
use crate::support::{get_probe_delay, millis, secs};

#[tokio::test(start_paused = true)]
async fn partly_failing_endpoint_is_ejected_at_any_pool_size() {
    for (endpoint_count, rate, seconds) in
        [(2, 20, 20), (5, 100, 10), (40, 400, 10), (1000, 2000, 10)]
    {
        let mut cluster = Cluster::new(endpoint_count);
        cluster.set_behavior([1], HEALTHY.with_failure_ratio(0.4));
        let counts = cluster.send_traffic(rate, secs(seconds)).await;
        assert_eq!(
            cluster.list_ever_opened(),
            [1],
            "{endpoint_count} endpoints"
        );
        assert!(counts.failure_count <= 20, "{counts:?}");
        assert_eq!(counts.refusal_count, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn partly_failing_endpoint_is_ejected_when_calls_are_sampled() {
    let mut cluster = Cluster::new(3);
    cluster.send_traffic(12_000, secs(1)).await;
    cluster.set_behavior([1], HEALTHY.with_failure_ratio(0.2));
    let counts = cluster.send_traffic(12_000, secs(1)).await;
    assert_eq!(cluster.list_ever_opened(), [1]);
    assert!(counts.failure_count <= 80, "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn slow_endpoint_is_ejected_at_any_pool_size() {
    for (endpoint_count, rate) in [(2, 10), (5, 200), (1000, 2000)] {
        let mut cluster = Cluster::new(endpoint_count);
        cluster.set_behavior([1], SLOW);
        let counts = cluster.send_traffic(rate, secs(8)).await;
        assert_eq!(
            cluster.list_ever_opened(),
            [1],
            "{endpoint_count} endpoints"
        );
        assert_eq!(counts.failure_count + counts.refusal_count, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn hung_endpoint_is_ejected_with_growing_duration() {
    let mut cluster = Cluster::new(4);
    cluster.send_traffic(50, secs(60)).await;
    cluster.set_behavior([0], HUNG);
    let counts = cluster.send_traffic(50, secs(180)).await;
    assert_eq!(cluster.list_ever_opened(), [0]);
    assert!(counts.failure_count <= 14, "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn faulty_majority_is_ejected() {
    for behavior in [HEALTHY.with_failure_ratio(0.4), SLOW] {
        let mut cluster = Cluster::new(10);
        cluster.set_behavior(0..6, behavior);
        cluster.send_traffic(200, secs(10)).await;
        assert_eq!(cluster.list_ever_opened(), [0, 1, 2, 3, 4, 5]);
    }
}

#[tokio::test(start_paused = true)]
async fn small_latency_difference_ejects_no_endpoint() {
    for (peer_millis, own_millis) in [(2, 40), (100, 250)] {
        let mut cluster = Cluster::new(4);
        cluster.set_behavior(1..4, HEALTHY.with_latency(millis(peer_millis)));
        cluster.set_behavior([0], HEALTHY.with_latency(millis(own_millis)));
        cluster.send_traffic(100, secs(20)).await;
        assert_eq!(cluster.list_ever_opened(), [0; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn single_pause_ejects_no_endpoint() {
    let mut cluster = Cluster::new(3);
    cluster.send_traffic(2000, secs(2)).await;
    cluster.set_behavior([0], HEALTHY.with_latency(millis(300)));
    let counts = cluster.send_traffic(2000, millis(100)).await;
    assert!(counts.success_counts[0] >= 15, "{counts:?}");
    assert_eq!(cluster.list_ever_opened(), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn shared_fault_ejects_no_endpoint() {
    for behavior in [
        HEALTHY.with_failure_ratio(0.2),
        HEALTHY.with_failure_ratio(0.6),
        SLOW,
    ] {
        let mut cluster = Cluster::new(5);
        cluster.send_traffic(100, secs(10)).await;
        cluster.set_behavior(0..5, behavior);
        let counts = cluster.send_traffic(100, secs(30)).await;
        assert_eq!(counts.refusal_count, 0);
        assert_eq!(cluster.list_ever_opened(), [0; 0], "{behavior:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn returning_peer_without_completed_long_calls_ejects_no_endpoint() {
    for is_success in [true, false] {
        let mut cluster = Cluster::new(3);
        cluster.circuits[0].trip_for(secs(30));
        let build_request = |_| match fastrand::u32(..10) {
            ..4 => Request::Long { is_success },
            _ => Request::Valid,
        };
        // The assertion is made under traffic, and not after the last long calls have completed.
        let traffic = cluster.send_requests(60, secs(60), build_request);
        tokio::time::timeout(secs(60), traffic).await.unwrap_err();
        assert_eq!(cluster.list_ever_opened(), [0], "is_success: {is_success}");
    }
}

#[tokio::test(start_paused = true)]
async fn poison_request_bursts_cause_no_refusal() {
    let mut cluster = Cluster::new(3);
    let build_request = |index| match index % 400 {
        ..200 => Request::Valid,
        _ => Request::Poison,
    };
    let counts = cluster.send_requests(500, secs(8), build_request).await;
    assert_eq!((counts.failure_count, counts.refusal_count), (2000, 0));
}

#[tokio::test(start_paused = true)]
async fn slow_call_limit_does_not_empty_serving_pool() {
    let mut cluster = Cluster::with_settings(4, Circuit::builder().slow_call_limit(millis(100)));
    cluster.send_traffic(100, secs(5)).await;
    cluster.set_behavior(0..4, SLOW);
    let counts = cluster.send_traffic(100, secs(20)).await;
    assert_eq!(counts.success_counts.iter().sum::<usize>(), 2000);
}

#[tokio::test(start_paused = true)]
async fn slow_call_limit_does_not_keep_uniformly_slow_pool_open() {
    let mut cluster = Cluster::with_settings(3, Circuit::builder().slow_call_limit(millis(100)));
    cluster.set_behavior(0..3, SLOW);
    cluster.parent.trip();
    cluster.send_traffic(100, secs(5)).await;
    assert_eq!(cluster.list_unclosed(), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn slow_call_limit_lowers_latency_threshold() {
    let mut cluster = Cluster::with_settings(4, Circuit::builder().slow_call_limit(millis(30)));
    cluster.set_behavior([2], HEALTHY.with_latency(millis(40)));
    cluster.send_traffic(100, secs(5)).await;
    assert_eq!(cluster.list_ever_opened(), [2]);
}

#[tokio::test(start_paused = true)]
async fn dead_pool_fails_fast_and_recovers() {
    let mut cluster = Cluster::new(5);
    cluster.send_traffic(200, secs(5)).await;
    cluster.set_behavior(0..5, DEAD);
    cluster.send_traffic(200, secs(2)).await;
    let counts = cluster.send_traffic(200, secs(10)).await;
    assert!(counts.refusal_count >= 1900, "{counts:?}");

    cluster.set_behavior(0..5, HEALTHY);
    cluster.send_traffic(200, secs(11)).await;
    assert_eq!(cluster.list_unclosed(), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn ejection_duration_grows_until_endpoint_recovers() {
    let mut cluster = Cluster::new(3);
    cluster.send_traffic(20, secs(5)).await;
    let ejections = Arc::new(Mutex::new(Vec::new()));
    let recorded = ejections.clone();
    cluster.parent.on_change(move |transition, _| {
        let ejection = transition
            .next_probe_in
            .map(|delay| (transition.reason, delay));
        recorded.lock().unwrap().extend(ejection);
    });
    cluster.set_behavior([0], DEAD);
    let counts = cluster.send_traffic(20, secs(120)).await;
    assert!(counts.failure_count <= 12, "{counts:?}");

    cluster.set_behavior([0], HEALTHY);
    cluster.send_traffic(20, secs(100)).await;
    cluster.set_behavior([0], DEAD);
    cluster.send_traffic(20, secs(3)).await;
    let expected = [4, 12, 36, 60, 60, 4].map(|seconds| (Reason::Outlier, secs(seconds)));
    assert_eq!(*ejections.lock().unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn explicit_wait_replaces_ejection_duration() {
    let mut cluster = Cluster::with_settings(3, Circuit::builder().wait(secs(500)));
    cluster.set_behavior([0], HEALTHY.with_failure_ratio(0.4));
    cluster.send_traffic(100, secs(3)).await;
    assert!(get_probe_delay(&cluster.circuits[0]) > secs(490));
}

#[tokio::test(start_paused = true)]
async fn returning_endpoint_receives_few_calls_while_still_faulty() {
    for behavior in [DEAD, SLOW] {
        let mut cluster = Cluster::new(3);
        cluster.set_behavior([0], behavior);
        cluster.send_traffic(1000, secs(3)).await;
        let counts = cluster.send_traffic(1000, secs(5)).await;
        assert!(cluster.circuits[0].snapshot().totals.opened >= 2);
        assert!(
            counts.failure_count + counts.success_counts[0] <= 30,
            "{counts:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn explicit_rule_has_no_outlier_detection() {
    let mut cluster = Cluster::with_settings(4, Circuit::builder().consecutive_failures(15));
    cluster.set_behavior([0], HEALTHY.with_failure_ratio(0.3));
    cluster.set_behavior([1], SLOW);
    cluster.send_traffic(100, secs(10)).await;
    assert_eq!(cluster.list_ever_opened(), [0; 0]);

    cluster.set_behavior(0..4, DEAD);
    cluster.send_traffic(100, millis(800)).await;
    assert_eq!(cluster.list_ever_opened(), [0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn forced_closed_endpoint_is_not_ejected() {
    let mut cluster = Cluster::new(2);
    cluster.circuits[0].force_closed();
    cluster.set_behavior([0], DEAD);
    cluster.send_traffic(100, secs(3)).await;
    assert_eq!(cluster.circuits[0].state(), State::Closed);

    cluster.circuits[0].release();
    cluster.send_traffic(100, secs(1)).await;
    assert_eq!(cluster.list_unclosed(), [0]);
}
