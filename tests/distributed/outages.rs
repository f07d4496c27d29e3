//! Detection, probing and recovery.

use std::sync::{Arc, Mutex};

use tokio::time::{Instant, sleep};
use tower_breaker::Outcome::{Failure, Success};
use tower_breaker::distributed::{Coordinator, MemoryStore};
use tower_breaker::{Circuit, Reason, State};

use crate::fleet::*;
use crate::logs::find_log_lines;
use crate::support::{millis, record_outcomes, secs};

#[tokio::test(start_paused = true)]
async fn majority_opens_the_other_replicas() {
    let replicas = start_fleet(&MemoryStore::default(), 5).await;
    trip_replicas(&replicas[..3]).await;
    for replica in &replicas[3..] {
        assert_eq!(replica.get_status(), (State::Open, Reason::Remote));
    }
    assert!(!find_log_lines("reason=Remote").is_empty());
}

#[tokio::test(start_paused = true)]
async fn fleet_opens_before_any_replica_trips() {
    let replicas = start_fleet(&MemoryStore::default(), 20).await;
    for replica in &replicas[..11] {
        record_outcomes(&replica.circuit, Failure, 1);
    }
    assert_states(&replicas, State::Closed);
    sleep(2 * EXCHANGE_INTERVAL).await;
    assert_states(&replicas, State::Open);
}

#[tokio::test(start_paused = true)]
async fn broken_minority_opens_no_idle_replica() {
    for (replica_count, broken_count) in [(2, 1), (3, 2), (9, 3), (30, 10), (30, 15)] {
        let replicas = start_fleet(&MemoryStore::default(), replica_count).await;
        let get_outcome = |index| (index < broken_count).then_some(Failure);
        run_traffic(&replicas, secs(60), millis(100), get_outcome).await;
        for replica in &replicas[broken_count..] {
            assert_eq!(replica.circuit.snapshot().totals.opened, 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn broken_majority_refuses_no_call_of_a_replica_that_succeeds() {
    let replicas = start_fleet(&MemoryStore::default(), 5).await;
    let get_outcome = |index| Some(if index < 4 { Failure } else { Success });
    let counts = run_traffic(&replicas, secs(300), millis(500), get_outcome).await;
    assert!(count_refused(&counts[..4]) > 0);
    assert_eq!(counts[4].refused, 0);
}

#[tokio::test(start_paused = true)]
async fn healthy_replica_with_rare_calls_recovers_from_a_broken_majority() {
    let replicas = start_fleet(&MemoryStore::default(), 5).await;
    trip_replicas(&replicas[..4]).await;
    let mut round = 0;
    let mut get_outcome = |index| {
        round += usize::from(index == 0);
        match index {
            4 => (round % 20 == 0).then_some(Success),
            _ => Some(Failure),
        }
    };
    run_traffic(&replicas, secs(120), millis(500), &mut get_outcome).await;
    let counts = run_traffic(&replicas, secs(600), millis(500), &mut get_outcome).await;
    assert_eq!((counts[4].sent, counts[4].refused), (60, 0));
}

#[tokio::test(start_paused = true)]
async fn background_failures_cause_no_outage() {
    fastrand::seed(1);
    for replica_count in [3, 10, 50] {
        let replicas = start_fleet(&MemoryStore::default(), replica_count).await;
        let get_outcome = |_| {
            let outcome = if fastrand::f64() < 0.1 {
                Failure
            } else {
                Success
            };
            (fastrand::f64() < 0.1).then_some(outcome)
        };
        // A replica's own rule may trip on a run of failures, so refusals are no measure here.
        run_traffic(&replicas, secs(600), millis(200), get_outcome).await;
        assert_eq!(find_log_lines("reason=Remote"), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn new_replica_opens_at_its_first_exchange() {
    let store = MemoryStore::default();
    let replicas = start_fleet(&store, 3).await;
    run_traffic(&replicas, secs(90), millis(100), |_| Some(Failure)).await;

    let new_replica = Replica::new(store);
    sleep(millis(1)).await;
    assert_eq!(new_replica.get_status(), (State::Open, Reason::Remote));
}

#[tokio::test(start_paused = true)]
async fn replicas_probe_one_at_a_time() {
    fastrand::seed(2);
    let replicas = start_fleet(&MemoryStore::default(), 20).await;
    run_traffic(&replicas, secs(20), millis(200), |_| Some(Failure)).await;

    let mut probe_counts = Vec::new();
    for _ in 0..500 {
        let counts = run_traffic(&replicas, millis(200), millis(200), |_| Some(Failure)).await;
        probe_counts.push(count_sent(&counts));
    }
    assert_eq!(probe_counts.iter().max(), Some(&1));
    let probe_count: usize = probe_counts.iter().sum();
    assert!((20..120).contains(&probe_count), "{probe_count} probes");
}

#[tokio::test(start_paused = true)]
async fn busiest_replica_does_not_get_consecutive_leases() {
    fastrand::seed(3);
    let store = MemoryStore::default();
    let settings = Circuit::builder().consecutive_failures(1).wait(millis(300));
    let replicas = [(); 9].map(|()| Replica::with_settings(store.clone(), settings.clone()));
    run_traffic(&replicas, secs(30), millis(500), |_| Some(Failure)).await;

    let mut prober_indexes = Vec::new();
    for step in 0..6_000 {
        let get_outcome = |index| (index == 0 || step % 50 == 0).then_some(Failure);
        let counts = run_traffic(&replicas, millis(10), millis(10), get_outcome).await;
        prober_indexes.extend((0..replicas.len()).filter(|&index| counts[index].sent > 0));
    }
    assert!(prober_indexes.contains(&0));
    let has_repeat = prober_indexes.array_windows().any(|pair| pair == &[0, 0]);
    assert!(!has_repeat, "{prober_indexes:?}");
}

#[tokio::test(start_paused = true)]
async fn fleet_of_two_declares_an_outage_when_both_fail() {
    let replicas = start_fleet(&MemoryStore::default(), 2).await;
    trip_replicas(&replicas).await;
    let view = replicas[0].coordinator.read_fleet_view(NAME).await;
    assert!(view.unwrap().circuits[0].is_outage);
}

#[tokio::test(start_paused = true)]
async fn lease_passes_to_another_replica_when_its_holder_stops() {
    let mut replicas = start_fleet(&MemoryStore::default(), 5).await;
    run_traffic(&replicas, secs(20), millis(100), |_| Some(Failure)).await;
    let is_holder = |replica: &Replica| replica.circuit.state() == State::HalfOpen;
    let holder_index = loop {
        if let Some(index) = replicas.iter().position(is_holder) {
            break index;
        }
        run_traffic(&replicas, millis(10), millis(10), |_| Some(Failure)).await;
    };
    replicas.remove(holder_index);

    run_traffic(&replicas, secs(5), millis(100), |_| Some(Success)).await;
    assert_states(&replicas, State::Closed);
}

#[tokio::test(start_paused = true)]
async fn successful_probe_makes_the_others_half_open_at_different_times() {
    let replicas = start_fleet(&MemoryStore::default(), 10).await;
    run_traffic(&replicas, secs(60), millis(100), |_| Some(Failure)).await;
    let times = Arc::new(Mutex::new(Vec::new()));
    for replica in &replicas[1..] {
        let times = times.clone();
        replica.circuit.on_change(move |transition, _| {
            if transition.to == State::HalfOpen {
                times.lock().unwrap().push(Instant::now());
            }
        });
    }

    let get_outcome = |index| (index == 0).then_some(Success);
    run_traffic(&replicas, secs(15), millis(100), get_outcome).await;
    assert_states(&replicas[..1], State::Closed);
    assert_states(&replicas[1..], State::HalfOpen);
    let mut times = times.lock().unwrap();
    times.dedup();
    assert!(times.len() > 4, "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn broken_replicas_do_not_delay_recovery_after_an_outage() {
    let replicas = start_fleet(&MemoryStore::default(), 9).await;
    run_traffic(&replicas, secs(60), millis(100), |_| Some(Failure)).await;
    let get_outcome = |index| Some(if index < 3 { Failure } else { Success });
    run_traffic(&replicas, secs(10), millis(100), get_outcome).await;
    assert_states(&replicas[3..], State::Closed);
}

#[tokio::test(start_paused = true)]
async fn outage_expires_without_new_failures() {
    let replicas = start_fleet(&MemoryStore::default(), 5).await;
    trip_replicas(&replicas[..3]).await;
    assert_states(&replicas, State::Open);
    sleep(secs(35)).await;
    assert_states(&replicas, State::HalfOpen);
}

#[tokio::test(start_paused = true)]
async fn lease_does_not_shorten_a_fixed_wait() {
    let store = MemoryStore::default();
    let settings = Circuit::builder().consecutive_failures(2).wait(secs(100));
    let replicas = [(); 3].map(|()| Replica::with_settings(store.clone(), settings.clone()));
    let counts = run_traffic(&replicas, secs(90), millis(100), |_| Some(Failure)).await;
    assert_eq!(count_sent(&counts), 6);

    let new_replica = Replica::new(store);
    sleep(millis(1)).await;
    assert_eq!(new_replica.get_status(), (State::Open, Reason::Remote));
}

#[tokio::test(start_paused = true)]
async fn recovery_does_not_shorten_a_wait_from_trip_for() {
    let replicas = start_fleet(&MemoryStore::default(), 5).await;
    replicas[0].circuit.trip_for(secs(50));
    trip_replicas(&replicas[1..]).await;
    run_traffic(&replicas, secs(10), millis(100), |_| Some(Success)).await;
    assert_states(&replicas[..1], State::Open);
    assert_states(&replicas[1..], State::Closed);
}

#[tokio::test(start_paused = true)]
async fn waiting_callers_get_the_lease() {
    let replicas = start_fleet(&MemoryStore::default(), 5).await;
    trip_replicas(&replicas[..3]).await;
    let permit = tokio::time::timeout(secs(2), replicas[4].circuit.acquire_permit()).await;
    assert!(permit.is_ok());
}

#[tokio::test(start_paused = true)]
async fn configured_quorum_replaces_the_majority() {
    let mut replicas = start_fleet(&MemoryStore::default(), 10).await;
    for replica in &mut replicas {
        replica.coordinator = replica.coordinator.clone().with_quorum(2).unwrap();
    }
    trip_replicas(&replicas[..1]).await;
    assert_states(&replicas[1..], State::Closed);
    trip_replicas(&replicas[1..2]).await;
    assert_states(&replicas, State::Open);

    let error = Coordinator::new(MemoryStore::default()).with_quorum(0);
    assert_eq!(error.unwrap_err().setting(), "quorum");
}
