//! An endpoint that has returned from an ejection.

use std::time::Duration;

use futures_util::future::join;
use tokio::time::sleep;
use tower_breaker::State;

use crate::cluster::{Cluster, record_rounds};
use crate::support::{advance_to_half_open, get_probe_delay, millis, secs};

/// Long enough for every call to be a latency sample.
const LATENCY: Duration = millis(100);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Failure,
    Latency,
}

async fn record_successes(cluster: &Cluster, round_count: usize) {
    record_rounds(&cluster.circuits, round_count, LATENCY, |_, _| false).await;
}

/// Returns the number of calls with `fault` that eject endpoint 0.
async fn count_calls_to_eject(cluster: &Cluster, fault: Fault) -> usize {
    let (own, peers) = cluster.circuits.split_at(1);
    let (round_count, is_failure) = match fault {
        Fault::Failure => (1, true),
        Fault::Latency => (5, false),
    };
    for call_count in 1..=20 {
        join(
            record_rounds(own, 1, LATENCY * round_count, |_, _| is_failure),
            record_rounds(peers, round_count as usize, LATENCY, |_, _| false),
        )
        .await;
        if own[0].state() == State::Open {
            return call_count;
        }
    }
    panic!("endpoint 0 is still closed with {fault:?}");
}

/// A pool whose endpoint 0 was ejected for `fault`, and has since had `success_count` successes.
async fn build_pool_after_return(fault: Fault, success_count: usize) -> Cluster {
    let cluster = Cluster::new(5);
    record_successes(&cluster, 200).await;
    count_calls_to_eject(&cluster, fault).await;
    advance_to_half_open(&cluster.circuits[0]).await;
    record_successes(&cluster, success_count).await;
    cluster
}

#[tokio::test(start_paused = true)]
async fn two_bad_calls_eject_endpoint_only_soon_after_its_return() {
    for fault in [Fault::Failure, Fault::Latency] {
        for (success_count, is_recently_readmitted) in [(10, true), (200, false)] {
            let cluster = build_pool_after_return(fault, success_count).await;
            let call_count = count_calls_to_eject(&cluster, fault).await;
            assert_eq!(
                call_count <= 2,
                is_recently_readmitted,
                "{call_count} calls with {fault:?} after {success_count} successes"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn ejection_duration_resets_only_after_both_successes_and_time() {
    for (success_count, idle_secs, expected_secs) in [(10, 600, 12), (150, 0, 12), (150, 600, 4)] {
        let cluster = build_pool_after_return(Fault::Failure, success_count).await;
        sleep(secs(idle_secs)).await;
        count_calls_to_eject(&cluster, Fault::Failure).await;
        assert_eq!(
            get_probe_delay(&cluster.circuits[0]),
            secs(expected_secs),
            "{success_count} successes, {idle_secs} s"
        );
    }
}
