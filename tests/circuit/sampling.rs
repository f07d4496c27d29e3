//! Above about 1,000 calls per second the default rule times only a sample, and must miss nothing.

use std::convert::Infallible;
use std::thread;

use http::{Request, Response};
use tokio::runtime::Handle;
use tokio::time::advance;
use tower::{Layer, ServiceExt, service_fn};
use tower_breaker::classify::Http;
use tower_breaker::{Circuit, CircuitBreakerLayer, Outcome, Reason, State};

use crate::load::{LoadGenerator, ScriptedResult};
use crate::support::{
    MAX_FAILURES_TO_OPEN, fail_until_open, get_probe_delay, millis, record_outcomes, secs,
};

const BURST_SIZE: usize = 100_000;

/// Runs `run_calls` on `thread_count` threads that share the test's paused clock.
fn run_on_threads<T: Send>(thread_count: usize, run_calls: impl Fn() -> T + Sync) -> Vec<T> {
    let runtime = Handle::current();
    let run_thread = || {
        let _guard = runtime.enter();
        run_calls()
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..thread_count).map(|_| scope.spawn(run_thread)).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

fn record_burst(circuit: &Circuit, thread_count: usize) {
    let call_count = BURST_SIZE / thread_count;
    if thread_count == 1 {
        return record_outcomes(circuit, Outcome::Success, call_count);
    }
    run_on_threads(thread_count, || {
        record_outcomes(circuit, Outcome::Success, call_count)
    });
}

#[tokio::test(start_paused = true)]
async fn outage_after_burst_opens_circuit_as_soon_as_without_burst() {
    for thread_count in [1, 4] {
        let circuit = Circuit::default();
        record_burst(&circuit, thread_count);
        assert_eq!(
            fail_until_open(&circuit),
            fail_until_open(&Circuit::default())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn outage_on_several_threads_after_burst_opens_circuit() {
    let circuit = Circuit::default();
    record_burst(&circuit, 4);
    let failure_counts = run_on_threads(4, || {
        let permits = (0..BURST_SIZE).map_while(|_| circuit.try_acquire().ok());
        permits
            .map(|permit| permit.record(Outcome::Failure))
            .count()
    });
    // A thread that is preempted with a call in flight splits the run of failures.
    assert!(
        failure_counts.iter().sum::<usize>() < 10 * MAX_FAILURES_TO_OPEN,
        "{failure_counts:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn slow_failures_after_burst_open_circuit() {
    for thread_count in [1, 4] {
        for rate in [2.0, 100.0] {
            for result in [
                ScriptedResult::Failure(secs(1)),
                ScriptedResult::Dropped(secs(1)),
            ] {
                let mut load = LoadGenerator::new(rate, 0);
                record_burst(&load.circuit, thread_count);
                load.generate_load(secs(1) + load.compute_arrival_time(50), |_| result);
                load.assert_opened();
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn hang_after_burst_opens_circuit() {
    for thread_count in [1, 4] {
        for rate in [2.0, 100.0, 20_000.0] {
            let mut load = LoadGenerator::new(rate, 0);
            record_burst(&load.circuit, thread_count);
            load.generate_load(millis(2100) + load.compute_arrival_time(100), |_| {
                ScriptedResult::Hang
            });
            load.assert_opened();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn hang_on_several_threads_after_burst_opens_circuit() {
    let circuit = Circuit::default();
    record_burst(&circuit, 4);
    let mut permits = Vec::new();
    for _ in 0..20 {
        permits.extend(run_on_threads(4, || crate::admit_calls(&circuit, 10)));
        advance(millis(10)).await;
    }
    advance(secs(2)).await;
    assert_eq!(circuit.snapshot().reason, Reason::Stalled);
}

#[tokio::test(start_paused = true)]
async fn totals_count_every_call_while_sampling() {
    let circuit = Circuit::default();
    run_on_threads(4, || {
        for _ in 0..250 {
            record_outcomes(&circuit, Outcome::Success, 97);
            record_outcomes(&circuit, Outcome::Failure, 1);
            record_outcomes(&circuit, Outcome::Ignored, 1);
            drop(circuit.try_acquire().unwrap());
        }
    });
    let snapshot = circuit.snapshot();
    let totals = snapshot.totals;
    assert_eq!(
        (
            totals.succeeded,
            totals.failed,
            totals.ignored,
            totals.dropped
        ),
        (97_000, 1000, 1000, 1000)
    );
    assert_eq!((snapshot.in_flight, totals.opened), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn isolated_failure_during_burst_does_not_delay_next_opening() {
    let circuit = Circuit::default();
    record_burst(&circuit, 1);
    record_outcomes(&circuit, Outcome::Failure, 1);
    record_burst(&circuit, 1);
    assert_eq!(
        fail_until_open(&circuit),
        fail_until_open(&Circuit::default())
    );
}

#[tokio::test(start_paused = true)]
async fn refusals_after_burst_have_same_reason_and_open_duration_as_without_burst() {
    let refuse_calls = async |circuit: &Circuit| {
        fastrand::seed(1);
        let mut results = Vec::new();
        // The second outage must not count the refusals of the first.
        for _ in 0..2 {
            circuit.trip();
            assert!((0..400).all(|_| circuit.try_acquire().is_err()));
            let reason = circuit.try_acquire().unwrap_err().reason();
            advance(secs(30)).await;
            record_outcomes(circuit, Outcome::Failure, 1);
            results.push((reason, get_probe_delay(circuit)));
            circuit.reset();
        }
        results
    };
    let circuit = Circuit::default();
    record_burst(&circuit, 1);
    assert_eq!(
        refuse_calls(&circuit).await,
        refuse_calls(&Circuit::default()).await
    );
}

#[tokio::test(start_paused = true)]
async fn explicit_rule_counts_drops_after_burst_only_if_overdue() {
    for (drop_delay, expected) in [(millis(10), State::Closed), (secs(1), State::Open)] {
        let circuit = Circuit::builder()
            .consecutive_failures(1000)
            .build()
            .unwrap();
        record_burst(&circuit, 1);
        let calls = crate::admit_calls(&circuit, 5000);
        advance(drop_delay).await;
        drop(calls);
        assert_eq!(circuit.state(), expected, "{drop_delay:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_opens_circuit_during_burst_with_recent_failure() {
    let layer = CircuitBreakerLayer::new(Http::new().trip_on_retry_after());
    let service = layer.layer(service_fn(async |_: Request<()>| {
        let response = Response::builder().status(503).header("retry-after", "7");
        Ok::<_, Infallible>(response.body(String::new()).unwrap())
    }));
    record_burst(layer.circuit(), 1);
    // For a while after this failure, the default rule reads only the failures that it samples.
    record_outcomes(layer.circuit(), Outcome::Failure, 1);
    record_outcomes(layer.circuit(), Outcome::Success, 1);
    service.oneshot(Request::new(())).await.unwrap();
    assert_eq!(get_probe_delay(layer.circuit()), secs(7));
}
