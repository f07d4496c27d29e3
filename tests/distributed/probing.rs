//! What ends a replica's wait during an outage, and how often it asks the store.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_breaker::Outcome::{Failure, Success};
use tower_breaker::distributed::MemoryStore;
use tower_breaker::{Circuit, State};

use crate::faulty_store::{FaultyStore, insert_member};
use crate::fleet::*;
use crate::support::{millis, secs};

/// For 30 s, lists an outage and `peer_count` other replicas, of which one holds the lease.
async fn insert_outage(store: &FaultyStore, peer_count: usize) {
    let memory = store.lock_state().memory.clone();
    for index in 0..peer_count {
        insert_member(&memory, "v1:billing:replicas", &index.to_string()).await;
    }
    insert_member(&memory, "v1:billing:outages", "v1 outage *").await;
    insert_member(&memory, "v1:billing:lease:*", "0").await;
}

/// The time until a replica that never gets the lease sends a probe.
async fn measure_probe_delay(peer_count: usize) -> Duration {
    let (store, start) = (FaultyStore::default(), Instant::now());
    insert_outage(&store, peer_count).await;
    let replica = Replica::new(store.clone());
    sleep(millis(1)).await;
    while replica.circuit.try_acquire().is_err() && start.elapsed() < secs(600) {
        insert_outage(&store, peer_count).await;
        sleep(secs(1)).await;
    }
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn replica_without_lease_probes_later_in_larger_fleet() {
    fastrand::seed(1);
    for (peer_count, expected) in [(2, secs(30)..secs(60)), (30, secs(60)..secs(362))] {
        let delay = measure_probe_delay(peer_count).await;
        assert!(
            expected.contains(&delay),
            "{delay:?} with {peer_count} peers"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn replica_makes_fewer_round_trips_during_outage_of_large_fleet() {
    for (peer_count, expected) in [(2, 50..=100), (2000, 8..=11)] {
        let store = FaultyStore::default();
        insert_outage(&store, peer_count).await;
        let replicas = [Replica::new(store.clone())];
        sleep(millis(1)).await;
        run_traffic(&replicas, secs(10), millis(10), |_| Some(Failure)).await;
        let round_trip_count = store.lock_state().round_trip_count;
        assert!(
            expected.contains(&round_trip_count),
            "{round_trip_count} round trips with {peer_count} peers"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn recovery_shortens_fixed_wait_of_tripped_replicas() {
    let store = MemoryStore::default();
    let settings = Circuit::builder().wait(secs(100));
    let replicas = [(); 5].map(|()| Replica::with_settings(store.clone(), settings.clone()));
    sleep(WARM_UP).await;
    trip_replicas(&replicas[..3]).await;
    assert_states(&replicas, State::Open);

    run_traffic(&replicas, secs(10), millis(100), |_| Some(Success)).await;
    assert_states(&replicas, State::Closed);
}
