//! Version 1 of the record format. `fixtures/v1.tsv` has a set name and a member on each line, and
//! never changes: later releases must read it.

use std::collections::BTreeSet;

use tokio::time::sleep;
use tower_breaker::Outcome::{Failure, Success};
use tower_breaker::distributed::store::{Action, Store};
use tower_breaker::distributed::{Coordinator, MemoryStore, Override};
use tower_breaker::{Reason, State};

use crate::faulty_store::{FaultyStore, insert_member};
use crate::fleet::*;
use crate::support::{millis, secs};

const ESCAPED_NAME: &str = "eu:100%";
const HOST: &str = "https://example.com:443";

pub fn read_fixture() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("fixtures/v1.tsv").lines();
    lines.map(|line| line.split_once('\t').unwrap())
}

pub async fn assert_fixture_is_read(store: impl Store) {
    let operator = Coordinator::new(store);
    let view = operator.read_fleet_view(NAME).await.unwrap();
    let circuit = &view.circuits[0];
    assert_eq!((view.replica_count, view.circuits.len()), (3, 1));
    assert_eq!(
        (circuit.failing_replica_count, circuit.is_outage),
        (3, true)
    );

    let view = operator.read_fleet_view(ESCAPED_NAME).await.unwrap();
    let overrides = (view.circuits.iter()).map(|view| (view.key.as_deref(), view.active_override));
    let expected = [
        (None, Some(Override::ForcedClosed)),
        (Some(HOST), Some(Override::ForcedOpen)),
    ];
    assert_eq!(Vec::from_iter(overrides), expected);
}

#[tokio::test(start_paused = true)]
async fn version_1_records_are_read() {
    let store = MemoryStore::default();
    for (set_name, member) in read_fixture() {
        insert_member(&store, set_name, member).await;
    }
    assert_fixture_is_read(store.clone()).await;

    let replica = Replica::new(store);
    sleep(millis(1)).await;
    assert_eq!(replica.get_status(), (State::Open, Reason::Remote));
}

#[tokio::test(start_paused = true)]
async fn version_1_records_are_written() {
    let store = FaultyStore::default();
    let replicas = start_fleet(&store, 3).await;
    run_traffic(&replicas, secs(20), millis(100), |_| Some(Failure)).await;
    run_traffic(&replicas, secs(20), millis(100), |_| Some(Success)).await;
    let operator = &replicas[0].coordinator;
    operator.force_closed(ESCAPED_NAME).await.unwrap();
    operator.force_open((ESCAPED_NAME, HOST)).await.unwrap();

    let mask_replica_id = |(set_name, member): (&str, &str)| {
        let is_replica_id = member.len() == 16 && u64::from_str_radix(member, 16).is_ok();
        format!("{set_name} {}", if is_replica_id { "ID" } else { member })
    };
    let state = store.lock_state();
    let written = (state.actions.iter()).filter_map(|(set_name, action)| match action {
        Action::Insert { member, .. } => Some((&**set_name, &**member)),
        _ => None,
    });
    assert_eq!(
        BTreeSet::from_iter(written.map(mask_replica_id)),
        BTreeSet::from_iter(read_fixture().map(mask_replica_id))
    );
}

#[tokio::test(start_paused = true)]
async fn unknown_versions_and_malformed_records_are_ignored() {
    let store = MemoryStore::default();
    for (set_name, member) in [
        ("v1:billing:outages", "v2 outage *"),
        ("v1:billing:outages", "v10 outage *"),
        ("v1:billing:outages", "v1 open *"),
        ("v1:billing:outages", "v1 outage * extra"),
        ("v1:billing:overrides", "v2 open *"),
        ("v1:billing:overrides", "v1 open"),
        ("v1:billing:overrides", ""),
        ("v2:billing:overrides", "v1 open *"),
    ] {
        insert_member(&store, set_name, member).await;
    }
    let replicas = start_fleet(&store, 5).await;
    assert_states(&replicas, State::Closed);
    trip_replicas(&replicas[..3]).await;
    assert_states(&replicas, State::Open);
}
