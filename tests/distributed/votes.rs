//! When a replica votes, and when its own calls take precedence over the fleet's votes.

use tokio::time::{advance, sleep};
use tower_breaker::Outcome::{self, Failure, Success};
use tower_breaker::distributed::MemoryStore;
use tower_breaker::{Circuit, Reason, State};

use crate::faulty_store::insert_member;
use crate::fleet::*;
use crate::support::{
    advance_to_half_open, fail_until_open, millis, record_outcomes, secs, succeed_until_closed,
};

async fn has_votes(replica: &Replica) -> bool {
    let view = replica.coordinator.read_fleet_view(NAME).await.unwrap();
    !view.circuits.is_empty()
}

/// Records one failure before each exchange, and returns how many the replica's vote took.
async fn count_failures_to_vote(replica: &Replica) -> usize {
    assert!(!has_votes(replica).await);
    for failure_count in 1..=20 {
        record_outcomes(&replica.circuit, Failure, 1);
        sleep(EXCHANGE_INTERVAL).await;
        if has_votes(replica).await {
            return failure_count;
        }
    }
    panic!("the replica has not voted");
}

/// Records `outcomes` before each of `exchange_count` exchanges.
async fn record_history(circuit: &Circuit, outcomes: &[Outcome], exchange_count: usize) {
    for _ in 0..exchange_count {
        for &outcome in outcomes {
            record_outcomes(circuit, outcome, 1);
        }
        sleep(EXCHANGE_INTERVAL).await;
    }
}

#[tokio::test(start_paused = true)]
async fn vote_takes_more_failures_in_small_fleet_and_while_backend_often_fails() {
    const HEALTHY: &[Outcome] = &[Success; 4];
    const MIXED: &[Outcome] = &[Failure, Success, Failure, Success];
    const RARE: &[Outcome] = &[
        Success, Success, Success, Failure, Success, Success, Success,
    ];
    for (replica_count, history, expected) in [
        (20, &[(HEALTHY, 50)][..], 1..=1),
        (3, &[(HEALTHY, 50)], 2..=2),
        (3, &[(RARE, 50)], 2..=2),
        (3, &[(MIXED, 50)], 4..=7),
        (3, &[(HEALTHY, 50), (MIXED, 1)], 2..=2),
        (3, &[(MIXED, 50), (HEALTHY, 50)], 2..=2),
    ] {
        let replicas = start_fleet(&MemoryStore::default(), replica_count).await;
        for &(outcomes, exchange_count) in history {
            record_history(&replicas[0].circuit, outcomes, exchange_count).await;
        }
        let failure_count = count_failures_to_vote(&replicas[0]).await;
        assert!(
            expected.contains(&failure_count),
            "{failure_count} failures in a fleet of {replica_count} after {history:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn recovery_cancels_vote_and_does_not_delay_next_one() {
    let store = MemoryStore::default();
    let settings = Circuit::builder().consecutive_failures(15).wait(secs(5));
    let replica = Replica::with_settings(store.clone(), settings);
    let _peers = start_fleet(&store, 2).await;
    fail_until_open(&replica.circuit);
    sleep(EXCHANGE_INTERVAL).await;
    assert!(has_votes(&replica).await);

    advance_to_half_open(&replica.circuit).await;
    succeed_until_closed(&replica.circuit);
    sleep(EXCHANGE_INTERVAL).await;
    assert_eq!(count_failures_to_vote(&replica).await, 2);
}

#[tokio::test(start_paused = true)]
async fn success_delays_remote_opening_despite_later_failure() {
    let store = MemoryStore::default();
    let replica = Replica::new(store.clone());
    record_outcomes(&replica.circuit, Success, 1);
    sleep(millis(1)).await;
    record_outcomes(&replica.circuit, Failure, 1);
    insert_member(&store, "v1:billing:outages", "v1 outage *").await;

    sleep(millis(1990)).await;
    assert_eq!(replica.circuit.state(), State::Closed);
    sleep(EXCHANGE_INTERVAL).await;
    assert_eq!(replica.get_status(), (State::Open, Reason::Remote));
}

#[tokio::test(start_paused = true)]
async fn remote_opening_is_no_vote_when_next_exchange_is_late() {
    let store = MemoryStore::default();
    insert_member(&store, "v1:billing:outages", "v1 outage *").await;
    let replica = Replica::new(store);
    sleep(millis(1)).await;
    assert_eq!(replica.get_status(), (State::Open, Reason::Remote));

    // Unlike `sleep`, this runs no exchange until the circuit has become half-open.
    advance(secs(10)).await;
    sleep(EXCHANGE_INTERVAL).await;
    let view = replica.coordinator.read_fleet_view(NAME).await.unwrap();
    assert_eq!(view.circuits[0].failing_replica_count, 0);
}
