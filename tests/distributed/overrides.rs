//! An operator's commands to a fleet, and the fleet's view.

use tokio::time::sleep;
use tower_breaker::Outcome::Failure;
use tower_breaker::distributed::{Coordinator, MemoryStore, Override};
use tower_breaker::keyed::Host;
use tower_breaker::{CircuitBreakerLayer, Reason, State};

use crate::faulty_store::{Fault, FaultyStore};
use crate::fleet::*;
use crate::support::{millis, secs};

#[tokio::test(start_paused = true)]
async fn overrides_reach_every_replica_at_its_next_exchange() {
    let store = MemoryStore::default();
    let replicas = start_fleet(&store, 3).await;
    let operator = Coordinator::new(store);

    operator.force_closed(NAME).await.unwrap();
    sleep(EXCHANGE_INTERVAL).await;
    let counts = run_traffic(&replicas, secs(20), millis(100), |_| Some(Failure)).await;
    assert_eq!(count_refused(&counts), 0);

    operator.force_open(NAME).await.unwrap();
    sleep(EXCHANGE_INTERVAL).await;
    let counts = run_traffic(&replicas, secs(60), millis(100), |_| Some(Failure)).await;
    assert_eq!(count_sent(&counts), 0);

    operator.release_override(NAME).await.unwrap();
    sleep(EXCHANGE_INTERVAL).await;
    assert_states(&replicas, State::HalfOpen);
}

#[tokio::test(start_paused = true)]
async fn override_survives_the_restart_of_every_replica() {
    let store = MemoryStore::default();
    let replicas = start_fleet(&store, 3).await;
    replicas[0].coordinator.force_open(NAME).await.unwrap();
    drop(replicas);
    sleep(secs(86_400)).await;

    let replica = Replica::new(store);
    sleep(millis(1)).await;
    assert_eq!(replica.get_status(), (State::Open, Reason::Forced));
}

#[tokio::test(start_paused = true)]
async fn exchanges_do_not_undo_a_local_command() {
    let replicas = start_fleet(&MemoryStore::default(), 2).await;
    replicas[0].circuit.force_open();
    sleep(secs(10)).await;
    assert_states(&replicas[..1], State::Open);
    assert_states(&replicas[1..], State::Closed);

    replicas[0].coordinator.force_open(NAME).await.unwrap();
    sleep(EXCHANGE_INTERVAL).await;
    replicas[0].circuit.force_closed();
    sleep(secs(10)).await;
    assert_states(&replicas[..1], State::Closed);
    assert_states(&replicas[1..], State::Open);
}

#[tokio::test(start_paused = true)]
async fn override_outlasts_the_store_for_one_minute() {
    let store = FaultyStore::default();
    let replicas = start_fleet(&store, 1).await;
    replicas[0].coordinator.force_open(NAME).await.unwrap();
    sleep(EXCHANGE_INTERVAL).await;

    store.set_fault(Fault::Error);
    sleep(secs(55)).await;
    assert_states(&replicas, State::Open);
    sleep(secs(10)).await;
    assert_states(&replicas, State::HalfOpen);

    store.set_fault(Fault::None);
    sleep(EXCHANGE_INTERVAL).await;
    assert_eq!(replicas[0].get_status(), (State::Open, Reason::Forced));
}

#[tokio::test(start_paused = true)]
async fn operator_gets_an_error_from_an_unavailable_store() {
    let store = FaultyStore::default();
    let operator = Coordinator::new(store.clone());
    for (fault, expected) in [
        (Fault::Error, "connection refused"),
        (Fault::Hang, "the store did not reply within 2s"),
    ] {
        store.set_fault(fault);
        let error = operator.force_open(NAME).await.unwrap_err();
        assert_eq!(error.to_string(), expected);
        let error = operator.read_fleet_view(NAME).await.unwrap_err();
        assert_eq!(error.to_string(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn override_beyond_the_limit_is_an_error() {
    let operator = Coordinator::new(MemoryStore::default());
    for index in 0..1024 {
        let key = index.to_string();
        operator.force_open((NAME, &*key)).await.unwrap();
    }
    let error = operator.force_open(NAME).await.unwrap_err();
    assert!(error.to_string().contains("1024 overrides"), "{error}");
    operator.force_closed((NAME, "7")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn fleet_view_shows_replicas_votes_outages_and_overrides() {
    let store = MemoryStore::default();
    let replicas = start_fleet(&store, 5).await;
    let operator = Coordinator::new(store);
    let read_view = async || {
        let view = operator.read_fleet_view(NAME).await.unwrap();
        assert_eq!(view.replica_count, 5);
        let circuits = view.circuits.iter();
        Vec::from_iter(circuits.map(|view| {
            let (vote_count, is_outage) = (view.failing_replica_count, view.is_outage);
            (vote_count, is_outage, view.active_override)
        }))
    };
    assert_eq!(read_view().await, []);

    trip_replicas(&replicas[..2]).await;
    assert_eq!(read_view().await, [(2, false, None)]);
    trip_replicas(&replicas[2..3]).await;
    operator.force_closed(NAME).await.unwrap();
    assert_eq!(read_view().await, [(3, true, Some(Override::ForcedClosed))]);
}

#[tokio::test(start_paused = true)]
async fn separators_in_a_name_address_no_other_circuit() {
    let operator = Coordinator::new(MemoryStore::default());
    let names = ["a", "a:votes:=b", "a%3Avotes%3A=b", "{a} \n"];
    for name in names {
        operator.force_open((name, name)).await.unwrap();
    }
    for name in names {
        let view = operator.read_fleet_view(name).await.unwrap();
        let keys = Vec::from_iter(view.circuits.iter().map(|view| view.key.as_deref()));
        assert_eq!(keys, [Some(name)]);
    }
}

#[tokio::test(start_paused = true)]
async fn host_override_may_omit_only_default_port() {
    let replica = Replica::new(MemoryStore::default());
    let layer = CircuitBreakerLayer::http().with_circuit(replica.circuit.clone());
    let layer = layer.per_host();
    let members = ["https://a.example", "https://a.example:8443"].map(|url| {
        let host = Host::of(&url.parse().unwrap()).unwrap();
        layer.circuits().get_or_insert(host).unwrap()
    });
    let scope = (replica.circuit.name().unwrap(), "https://a.example");
    replica.coordinator.force_open(scope).await.unwrap();
    sleep(2 * EXCHANGE_INTERVAL).await;
    assert_eq!(
        members.map(|member| member.state()),
        [State::Open, State::Closed]
    );
}
