//! How much worse than its peers an outlier must be.

use tokio::time::sleep;

use crate::cluster::{Cluster, HEALTHY, SLOW, is_round_selected, record_rounds};
use crate::support::{millis, secs};

#[tokio::test(start_paused = true)]
async fn outlier_must_exceed_margin_over_failure_ratio_of_peers() {
    // The margin is the lower of 2p + 0.04 and (2p + 1) / 3.
    for (peer_percent, own_percent, is_ejected) in [
        (0, 2, false),
        (0, 3, false),
        (0, 5, true),
        (20, 40, false),
        (20, 50, true),
        (50, 80, true),
    ] {
        let cluster = Cluster::new(13);
        let is_failure = |index, round| {
            is_round_selected(
                round,
                if index == 0 {
                    own_percent
                } else {
                    peer_percent
                },
            )
        };
        record_rounds(&cluster.circuits, 300, secs(1), is_failure).await;
        assert_eq!(
            cluster.list_ever_opened(),
            Vec::from_iter(is_ejected.then_some(0)),
            "{own_percent}% against {peer_percent}%"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn latency_threshold_is_three_times_median_of_peers() {
    for (latencies, expected) in [
        ([310, 100, 100, 100, 100], &[0][..]),
        ([290, 100, 100, 100, 100], &[]),
        ([10, 100, 100, 100, 100], &[]),
    ] {
        let mut cluster = Cluster::new(latencies.len());
        for (index, latency) in latencies.into_iter().enumerate() {
            cluster.set_behavior([index], HEALTHY.with_latency(millis(latency)));
        }
        cluster.send_traffic(50, secs(20)).await;
        assert_eq!(cluster.list_ever_opened(), expected, "{latencies:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn slow_endpoint_is_ejected_when_its_peers_become_quick() {
    for idle_time in [secs(0), secs(60)] {
        let mut cluster = Cluster::new(4);
        cluster.set_behavior(0..4, SLOW);
        cluster.send_traffic(50, secs(10)).await;
        sleep(idle_time).await;
        cluster.set_behavior(1..4, HEALTHY);
        cluster.send_traffic(50, secs(15)).await;
        assert_eq!(cluster.list_ever_opened(), [0], "{idle_time:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn quick_minority_of_calls_to_peers_does_not_lower_latency_threshold() {
    let cluster = Cluster::new(13);
    let (own, peers) = cluster.circuits.split_at(1);
    for round in 0..100 {
        let peer_millis = if is_round_selected(round, 40) {
            10
        } else {
            100
        };
        record_rounds(peers, 1, millis(peer_millis), |_, _| false).await;
        record_rounds(own, 1, millis(250), |_, _| false).await;
    }
    assert_eq!(cluster.list_ever_opened(), [0; 0]);
}
