//! A store that fails, hangs, loses its contents or holds invalid data.

use tokio::time::sleep;
use tower_breaker::Outcome::{Failure, Success};
use tower_breaker::{Circuit, Reason, State};

use crate::faulty_store::{Fault, FaultyStore, insert_member};
use crate::fleet::*;
use crate::logs::find_log_lines;
use crate::support::{millis, secs};

#[tokio::test(start_paused = true)]
async fn circuit_behaves_as_an_unshared_one_while_the_store_is_unavailable() {
    for fault in [Fault::Error, Fault::Hang, Fault::MalformedReplies] {
        let store = FaultyStore::default();
        store.set_fault(fault);
        let settings = Circuit::builder().consecutive_failures(3).wait(secs(7));
        let unshared = settings.clone().build().unwrap();
        let replicas = [(); 3].map(|()| Replica::with_settings(store.clone(), settings.clone()));
        for step in 0..900 {
            let outcome = if step % 300 < 150 { Failure } else { Success };
            let is_admitted = unshared.try_acquire().map(|permit| permit.record(outcome));
            let counts = run_traffic(&replicas, millis(100), millis(100), |_| Some(outcome)).await;
            let expected = 3 * usize::from(is_admitted.is_ok());
            assert_eq!(count_sent(&counts), expected, "{fault:?}, step {step}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn remote_opening_ends_when_the_store_fails_and_resumes_when_it_returns() {
    for fault in [Fault::Error, Fault::Hang] {
        let store = FaultyStore::default();
        let replicas = start_fleet(&store, 5).await;
        trip_replicas(&replicas[..3]).await;
        assert_states(&replicas, State::Open);

        store.set_fault(fault);
        sleep(secs(4)).await;
        assert_states(&replicas, State::HalfOpen);
        assert!(!replicas[0].coordinator.is_store_available());

        store.erase_contents();
        store.set_fault(Fault::None);
        let get_outcome = |index| (index < 3).then_some(Failure);
        run_traffic(&replicas, secs(12), millis(100), get_outcome).await;
        assert_eq!(replicas[4].get_status(), (State::Open, Reason::Remote));
        assert!(replicas[0].coordinator.is_store_available());
    }
}

#[tokio::test(start_paused = true)]
async fn broken_minority_opens_no_replica_when_it_reaches_an_empty_store_first() {
    let store = FaultyStore::default();
    let settings = Circuit::builder().consecutive_failures(1).wait(secs(600));
    let broken = [(); 3].map(|()| Replica::with_settings(store.clone(), settings.clone()));
    run_traffic(&broken, millis(1900), millis(100), |_| Some(Failure)).await;
    let healthy = start_fleet(&store, 6).await;
    for _ in 0..20 {
        store.erase_contents();
        sleep(millis(4321)).await;
    }
    for replica in &healthy {
        assert_eq!(replica.circuit.snapshot().totals.opened, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn each_store_problem_is_logged_once() {
    let store = FaultyStore::default();
    store.set_fault(Fault::Error);
    let _replica = Replica::new(store.clone());
    sleep(secs(30)).await;
    store.set_fault(Fault::None);
    sleep(secs(30)).await;
    insert_member(&store, "v1:billing:overrides", "garbage").await;
    sleep(secs(30)).await;

    let lines = find_log_lines("tower_breaker");
    let expected = [
        ("WARN", "connection refused"),
        ("INFO", "succeed again"),
        ("WARN", "record_count=1"),
    ];
    assert_eq!(lines.len(), expected.len(), "{lines:#?}");
    for (line, (level, text)) in lines.iter().zip(expected) {
        assert!(line.contains(level) && line.contains(text), "{line}");
    }
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn metric_counts_exchanges_by_outcome() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let store = FaultyStore::default();
    let _replica = Replica::new(store.clone());
    sleep(millis(500)).await;
    store.set_fault(Fault::Error);
    sleep(millis(2400)).await;
    store.set_fault(Fault::None);
    insert_member(&store, "v1:billing:outages", "garbage").await;
    sleep(millis(800)).await;

    let page = recorder.handle().render();
    for (outcome, count) in [("succeeded", 1), ("failed", 2), ("ignored_records", 1)] {
        let sample = format!("tower_breaker_store_exchanges_total{{outcome={outcome:?}}} {count}");
        assert!(page.contains(&sample), "{page}");
    }
}
