//! Replicas in one process, and their traffic.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_breaker::distributed::Coordinator;
use tower_breaker::distributed::store::Store;
use tower_breaker::{Circuit, Outcome, Reason, Settings, State};

use crate::logs::install_subscriber;
use crate::support::{fail_until_open, millis, secs};

pub const NAME: &str = "billing";
/// The longest interval between two exchanges, with its jitter.
pub const EXCHANGE_INTERVAL: Duration = millis(1250);
/// Long enough for every replica to be able to declare an outage.
pub const WARM_UP: Duration = secs(5);

pub struct Replica {
    pub circuit: Circuit,
    pub coordinator: Coordinator,
}

impl Replica {
    pub fn new(store: impl Store) -> Self {
        Self::with_settings(store, Circuit::builder())
    }

    pub fn with_settings(store: impl Store, settings: Settings) -> Self {
        install_subscriber();
        let circuit = settings.name(NAME).build().unwrap();
        let coordinator = Coordinator::new(store);
        coordinator.register_circuit(&circuit).unwrap();
        Self {
            circuit,
            coordinator,
        }
    }

    pub fn get_status(&self) -> (State, Reason) {
        get_status(&self.circuit)
    }
}

pub fn get_status(circuit: &Circuit) -> (State, Reason) {
    let snapshot = circuit.snapshot();
    (snapshot.state, snapshot.reason)
}

pub async fn start_fleet(store: &(impl Store + Clone), replica_count: usize) -> Vec<Replica> {
    let replicas = (0..replica_count).map(|_| Replica::new(store.clone()));
    let replicas = replicas.collect();
    sleep(WARM_UP).await;
    replicas
}

/// Trips `replicas`, and waits until the rest of their fleet has read their votes.
pub async fn trip_replicas(replicas: &[Replica]) {
    for replica in replicas {
        fail_until_open(&replica.circuit);
    }
    sleep(2 * EXCHANGE_INTERVAL).await;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CallCounts {
    pub sent: usize,
    pub refused: usize,
}

/// Every `interval`, offers one call to each replica for whose index `get_outcome` gives an outcome.
pub async fn run_traffic(
    replicas: &[Replica],
    duration: Duration,
    interval: Duration,
    mut get_outcome: impl FnMut(usize) -> Option<Outcome>,
) -> Vec<CallCounts> {
    let mut counts = vec![CallCounts::default(); replicas.len()];
    let end = Instant::now() + duration;
    while Instant::now() < end {
        for (index, replica) in replicas.iter().enumerate() {
            let Some(outcome) = get_outcome(index) else {
                continue;
            };
            match replica.circuit.try_acquire() {
                Ok(permit) => {
                    permit.record(outcome);
                    counts[index].sent += 1;
                }
                Err(_) => counts[index].refused += 1,
            }
        }
        sleep(interval).await;
    }
    counts
}

pub fn count_sent(counts: &[CallCounts]) -> usize {
    counts.iter().map(|counts| counts.sent).sum()
}

pub fn count_refused(counts: &[CallCounts]) -> usize {
    counts.iter().map(|counts| counts.refused).sum()
}

#[track_caller]
pub fn assert_states(replicas: &[Replica], expected: State) {
    let statuses: Vec<_> = replicas.iter().map(Replica::get_status).collect();
    let is_expected = statuses.iter().all(|&(state, _)| state == expected);
    assert!(is_expected, "expected {expected}: {statuses:?}");
}
