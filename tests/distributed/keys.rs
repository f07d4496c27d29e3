//! Keyed and per-endpoint layers, and the bounds on what they send to the store.

use std::collections::BTreeSet;
use std::future::{Ready, ready};

use tokio::time::sleep;
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_breaker::Outcome::{self, Failure, Success};
use tower_breaker::distributed::store::{Action, Store};
use tower_breaker::distributed::{Coordinator, MemoryStore};
use tower_breaker::{Circuit, CircuitBreakerLayer, CircuitOpen, Reason, State, classify};

use crate::faulty_store::{FaultyStore, insert_member};
use crate::fleet::*;
use crate::support::{MAX_FAILURES_TO_OPEN, millis, secs};

type Request = (String, Outcome);

fn call_backend((_, outcome): Request) -> Ready<Result<(), &'static str>> {
    ready(if outcome == Success {
        Ok(())
    } else {
        Err("down")
    })
}

struct KeyedReplica {
    service: BoxCloneService<Request, (), BoxError>,
    replica: Replica,
}

impl KeyedReplica {
    fn new(store: impl Store) -> Self {
        let replica = Replica::with_settings(store, Circuit::builder().max_keys(10_000));
        let layer = CircuitBreakerLayer::new(classify::Errors)
            .with_circuit(replica.circuit.clone())
            .per_key(|request: &Request| request.0.clone());
        let service = BoxCloneService::new(layer.layer(service_fn(call_backend)));
        Self { service, replica }
    }

    /// Returns whether the call was admitted.
    async fn send_call(&self, key: &str, outcome: Outcome) -> bool {
        let result = self.service.clone().oneshot((key.into(), outcome)).await;
        !result.is_err_and(|error| CircuitOpen::find(&*error).is_some())
    }

    async fn trip_key(&self, key: &str) {
        for _ in 0..MAX_FAILURES_TO_OPEN {
            self.send_call(key, Failure).await;
        }
    }
}

async fn start_keyed_fleet<const N: usize>(store: &(impl Store + Clone)) -> [KeyedReplica; N] {
    let replicas = [(); N].map(|()| KeyedReplica::new(store.clone()));
    sleep(WARM_UP).await;
    replicas
}

#[tokio::test(start_paused = true)]
async fn outage_of_one_key_opens_that_key_only_even_before_its_first_call() {
    let store = FaultyStore::default();
    let replicas: [_; 5] = start_keyed_fleet(&store).await;
    replicas[3].send_call("secret-token", Success).await;
    sleep(secs(5)).await;
    for replica in &replicas[..3] {
        replica.trip_key("secret-token").await;
    }
    sleep(2 * EXCHANGE_INTERVAL).await;

    for replica in &replicas[3..] {
        assert!(!replica.send_call("secret-token", Success).await);
        assert!(replica.send_call("other", Success).await);
    }
    assert!(!format!("{:?}", store.lock_state().actions).contains("secret-token"));

    sleep(secs(5)).await;
    for replica in &replicas[3..] {
        replica.send_call("secret-token", Success).await;
    }
    sleep(secs(3)).await;
    for replica in &replicas {
        assert!(replica.send_call("secret-token", Success).await);
    }
}

#[tokio::test(start_paused = true)]
async fn override_of_a_key_takes_precedence_over_that_of_its_name() {
    let [keyed] = start_keyed_fleet(&MemoryStore::default()).await;
    let operator = &keyed.replica.coordinator;
    let send_calls = async |keys: [&str; 2]| {
        sleep(EXCHANGE_INTERVAL).await;
        let is_first_admitted = keyed.send_call(keys[0], Success).await;
        [is_first_admitted, keyed.send_call(keys[1], Success).await]
    };

    operator.force_closed((NAME, "a")).await.unwrap();
    operator.force_open(NAME).await.unwrap();
    assert_eq!(send_calls(["a", "b"]).await, [true, false]);
    operator.release_override((NAME, "a")).await.unwrap();
    assert_eq!(send_calls(["a", "c"]).await, [false, false]);
    operator.force_open((NAME, "b")).await.unwrap();
    assert_eq!(send_calls(["a", "b"]).await, [false, false]);
    operator.release_override(NAME).await.unwrap();
    assert_eq!(send_calls(["a", "b"]).await, [true, false]);
    operator.release_override((NAME, "b")).await.unwrap();
    assert_eq!(send_calls(["b", "d"]).await, [true, true]);
}

#[tokio::test(start_paused = true)]
async fn override_accepts_the_label_that_the_fleet_view_shows() {
    let [failing, healthy] = start_keyed_fleet(&MemoryStore::default()).await;
    failing.trip_key("a").await;
    sleep(EXCHANGE_INTERVAL).await;

    let operator = &healthy.replica.coordinator;
    let view = operator.read_fleet_view(NAME).await.unwrap();
    let label = view.circuits[0].key.as_deref().unwrap();
    operator.force_open((NAME, label)).await.unwrap();
    sleep(EXCHANGE_INTERVAL).await;
    assert!(!healthy.send_call("a", Success).await);
}

#[tokio::test(start_paused = true)]
async fn healthy_replica_makes_at_most_one_round_trip_a_second_for_10_000_keys() {
    let store = FaultyStore::default();
    let keyed = KeyedReplica::new(store.clone());
    for round in 0..10 {
        for index in 0..10_000 {
            let outcome = if index % 1000 == round {
                Failure
            } else {
                Success
            };
            assert!(keyed.send_call(&index.to_string(), outcome).await);
        }
        sleep(millis(999)).await;
    }
    let state = store.lock_state();
    assert!((8..=10).contains(&state.round_trip_count));
    assert_eq!(state.actions.len(), 4 * state.round_trip_count);
}

#[tokio::test(start_paused = true)]
async fn failing_keys_create_a_bounded_number_of_sets_which_all_expire() {
    let store = FaultyStore::default();
    let [keyed] = start_keyed_fleet(&store).await;
    for round in 0..20 {
        for index in 0..300 {
            for _ in 0..2 {
                keyed.send_call(&format!("{round} {index}"), Failure).await;
            }
        }
        sleep(secs(1)).await;
    }
    drop(keyed);

    let set_names = BTreeSet::from_iter(store.lock_state().actions.drain(..).map(|pair| pair.0));
    assert!(set_names.len() > 4_000);
    let count_non_empty_sets = async || {
        let build_query = |name: &String| vec![(name.clone(), Action::Count { required: 1..=!0 })];
        let queries = Vec::from_iter(set_names.iter().map(build_query));
        let replies = store.execute_transactions(&queries).await.unwrap();
        replies.iter().flatten().count()
    };
    // One set of votes for each key, the set of those keys, and the set of replicas.
    assert_eq!(count_non_empty_sets().await, 1024 + 2);
    sleep(secs(31)).await;
    assert_eq!(count_non_empty_sets().await, 0);
}

#[tokio::test(start_paused = true)]
async fn endpoints_are_shared_by_key_and_never_by_index() {
    let replicas = start_fleet(&MemoryStore::default(), 5).await;
    let mut services = Vec::new();
    let mut endpoints = Vec::new();
    for (index, replica) in replicas.iter().enumerate() {
        let layer = CircuitBreakerLayer::new(classify::Errors)
            .with_circuit(replica.circuit.clone())
            .per_endpoint();
        services.push(layer.layer(()));
        let addresses = if index < 3 { ["a", "b"] } else { ["b", "a"] };
        for address in addresses {
            services.push(layer.clone().with_endpoint_key(address).layer(()));
        }
        endpoints.push(layer.circuits());
    }
    for circuits in &endpoints[..3] {
        circuits[0].trip();
        circuits[1].trip();
    }
    sleep(2 * EXCHANGE_INTERVAL).await;

    let states = Vec::from_iter(endpoints[4].iter().map(Circuit::state));
    assert_eq!(states, [State::Closed, State::Closed, State::Open]);
    assert_eq!(get_status(&endpoints[4][2]).1, Reason::Remote);

    let coordinator = Coordinator::new(MemoryStore::default());
    let error = coordinator.register_circuit(&endpoints[0][0]).unwrap_err();
    assert_eq!(error.setting(), "circuit");
}

#[tokio::test(start_paused = true)]
async fn outage_of_tripped_key_is_shared_when_other_votes_exceed_limits() {
    fastrand::seed(1);
    let [voters @ .., idle] = start_keyed_fleet::<4>(&MemoryStore::default()).await;
    for voter in &voters {
        // More keys vote than one exchange carries, and than the store holds.
        for key in (0..2000).flat_map(|index| [index; 2]) {
            voter.send_call(&key.to_string(), Failure).await;
        }
        voter.trip_key("down").await;
    }
    sleep(2 * EXCHANGE_INTERVAL).await;
    assert!(!idle.send_call("down", Success).await);
}

#[tokio::test(start_paused = true)]
async fn replica_of_large_fleet_sends_at_most_four_votes_in_one_exchange() {
    let store = MemoryStore::default();
    for index in 0..10_000 {
        insert_member(&store, "v1:billing:replicas", &index.to_string()).await;
    }
    let keyed = KeyedReplica::new(store);
    sleep(millis(1)).await;
    for key in 0..20 {
        keyed.trip_key(&key.to_string()).await;
    }
    sleep(EXCHANGE_INTERVAL).await;
    let view = keyed.replica.coordinator.read_fleet_view(NAME).await;
    assert_eq!(view.unwrap().circuits.len(), 4);
}
