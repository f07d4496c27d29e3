//! One fleet through one incident. Each call goes to a random replica.

use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::runtime::{Builder, LocalOptions};
use tokio::time::{Instant, sleep, sleep_until};
use tower::{BoxError, Layer, service_fn};
use tower_breaker::distributed::store::{Reply, Store, Transaction};
use tower_breaker::distributed::{Coordinator, MemoryStore};
use tower_breaker::{Circuit, CircuitBreakerLayer, classify};

use crate::arrivals::generate_poisson_arrivals;
use crate::call::CallProfile;
use crate::client::{Client, call_backend};

const HEALTHY_SECS: f64 = 120.0;
const EPISODE_GAP_SECS: f64 = 20.0;
const ONE_WAY_STORE_LATENCY: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub struct FleetShape {
    pub replica_count: usize,
    /// Calls a second, for the whole fleet.
    pub call_rate: f64,
    pub seed_count: u64,
}

impl FleetShape {
    pub const fn new(replica_count: usize, call_rate: f64, seed_count: u64) -> Self {
        Self {
            replica_count,
            call_rate,
            seed_count,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Incident {
    pub label: &'static str,
    /// Each episode multiplies it by a random 0.5 to 1.5.
    pub episode_secs: f64,
    pub episode_count: usize,
    pub profile: CallProfile,
}

impl Incident {
    pub const fn new(label: &'static str, episode_secs: f64, profile: CallProfile) -> Self {
        Self {
            label,
            episode_secs,
            episode_count: 1,
            profile,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    Separate,
    Coordinated,
    SingleCircuit,
}

impl Sharing {
    pub const ALL: [Self; 3] = [Self::Separate, Self::Coordinated, Self::SingleCircuit];
}

#[derive(Clone, Default)]
struct DelayedStore(MemoryStore);

impl Store for DelayedStore {
    async fn execute_transactions(
        &self,
        transactions: &[Transaction],
    ) -> Result<Vec<Vec<Reply>>, BoxError> {
        sleep(ONE_WAY_STORE_LATENCY).await;
        let replies = self.0.execute_transactions(transactions).await;
        sleep(ONE_WAY_STORE_LATENCY).await;
        replies
    }
}

/// Counts the failed calls sent during an episode, and the refused calls that would have succeeded.
pub fn count_wrong_decisions(
    fleet: FleetShape,
    incident: Incident,
    sharing: Sharing,
    seed: u64,
) -> u32 {
    // Circuits and coordinators sample their jitter from this thread's generator.
    fastrand::seed(seed);
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build_local(LocalOptions::default())
        .expect("a runtime without I/O always builds");
    runtime.block_on(run_fleet(fleet, incident, sharing, seed))
}

async fn run_fleet(fleet: FleetShape, incident: Incident, sharing: Sharing, seed: u64) -> u32 {
    let circuit_count = match sharing {
        Sharing::SingleCircuit => 1,
        _ => fleet.replica_count,
    };
    let store = DelayedStore::default();
    let mut coordinators = Vec::new();
    let mut clients = Vec::from_iter((0..circuit_count).map(|_| {
        let circuit = (Circuit::builder().name("backend").build()).expect("valid settings");
        if sharing == Sharing::Coordinated {
            let coordinator = coordinators.push_mut(Coordinator::new(store.clone()));
            (coordinator.register_circuit(&circuit)).expect("the circuit has a name");
        }
        let layer = CircuitBreakerLayer::new(classify::Errors).with_circuit(circuit);
        Client::new(layer.layer(service_fn(call_backend)))
    }));

    let mut rng = Xoshiro256PlusPlus::seed_from_u64(!seed);
    let mut incident_end = HEALTHY_SECS - EPISODE_GAP_SECS;
    let episodes = Vec::from_iter((0..incident.episode_count).map(|_| {
        let start = incident_end + EPISODE_GAP_SECS;
        incident_end = start + incident.episode_secs * rng.random_range(0.5..1.5);
        start..incident_end
    }));
    let start_times = generate_poisson_arrivals(fleet.call_rate, seed);
    let epoch = Instant::now();
    let mut wrong_decision_count = 0;
    for start in start_times.take_while(|&start| start < incident_end + HEALTHY_SECS) {
        let call = incident.profile.sample_call(start, &episodes, &mut rng);
        let client = &mut clients[rng.random_range(0..fleet.replica_count) % circuit_count];
        sleep_until(epoch + Duration::from_secs_f64(start)).await;
        let is_wrong = match client.send_call(call.result) {
            Some(in_flight_call) => {
                tokio::task::spawn_local(async move {
                    sleep(Duration::from_secs_f64(call.duration)).await;
                    in_flight_call.complete_call();
                });
                call.is_in_episode && call.result.will_fail()
            }
            None => !call.result.will_fail(),
        };
        wrong_decision_count += u32::from(is_wrong);
    }
    wrong_decision_count
}
