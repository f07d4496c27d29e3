//! Results that arrive after the state has changed, and concurrent callers.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{advance, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_breaker::{Circuit, CircuitBreakerLayer, Outcome, State, classify};

use crate::support::{
    advance_to_half_open, fail_until_open, get_probe_delay, millis, record_outcomes, secs,
    succeed_until_closed,
};
use crate::{admit_calls, admit_until_refused, build_half_open_circuit};

#[tokio::test(start_paused = true)]
async fn late_failure_changes_open_deadline_only_with_longer_retry_after() {
    let circuit = Circuit::default();
    let [plain, shorter, longer] = [(); 3].map(|()| circuit.try_acquire().unwrap());
    fail_until_open(&circuit);
    advance(millis(10)).await;
    let probe_delay = get_probe_delay(&circuit);

    plain.record(Outcome::Failure);
    shorter.record_retry_after(probe_delay / 2);
    assert_eq!(get_probe_delay(&circuit), probe_delay);
    longer.record_retry_after(secs(30));
    assert_eq!(get_probe_delay(&circuit), secs(30));
}

#[tokio::test(start_paused = true)]
async fn late_results_change_nothing_while_half_open() {
    let expected_success_count =
        succeed_until_closed(&build_half_open_circuit(Circuit::builder()).await);
    for outcome in [Outcome::Success, Outcome::Failure, Outcome::Ignored] {
        let circuit = Circuit::default();
        let late = admit_calls(&circuit, 10);
        fail_until_open(&circuit);
        advance_to_half_open(&circuit).await;
        let probe = circuit.try_acquire().unwrap();

        late.into_iter().for_each(|call| call.record(outcome));
        assert_eq!(circuit.state(), State::HalfOpen);
        assert!(
            circuit.try_acquire().is_err(),
            "{outcome:?} freed the probe's slot"
        );
        probe.record(Outcome::Success);
        assert_eq!(1 + succeed_until_closed(&circuit), expected_success_count);
    }
}

#[tokio::test(start_paused = true)]
async fn late_failure_does_not_reopen_recovered_circuit() {
    let circuit = Circuit::builder().consecutive_failures(1).build().unwrap();
    let late = circuit.try_acquire().unwrap();
    record_outcomes(&circuit, Outcome::Failure, 1);
    advance_to_half_open(&circuit).await;
    succeed_until_closed(&circuit);

    late.record(Outcome::Failure);
    assert_eq!(circuit.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn concurrent_failures_open_circuit_once_and_keep_their_errors() {
    let layer = CircuitBreakerLayer::new(classify::Errors);
    let (sender, transitions) = std::sync::mpsc::channel();
    layer.circuit().on_change(move |transition, _| {
        let deadline = transition
            .next_probe_in
            .map(|delay| tokio::time::Instant::now() + delay);
        sender.send((transition.to, deadline)).unwrap();
    });
    let service = layer.layer(service_fn(|index: u64| async move {
        sleep(millis(1 + index)).await;
        Err::<(), _>(index.to_string())
    }));

    let results = join_all((0..100).map(|index| service.clone().oneshot(index))).await;

    for (index, result) in results.into_iter().enumerate() {
        assert_eq!(result.unwrap_err().to_string(), index.to_string());
    }
    let deadline = tokio::time::Instant::now() + layer.circuit().snapshot().next_probe_in.unwrap();
    let transitions: Vec<_> = transitions.try_iter().collect();
    assert_eq!(transitions, [(State::Open, Some(deadline))]);
}

#[tokio::test(start_paused = true)]
async fn half_open_admits_one_of_many_concurrent_calls() {
    let circuit = build_half_open_circuit(Circuit::builder()).await;
    assert_eq!(admit_until_refused(&circuit).len(), 1);
}

#[test]
fn half_open_admits_exactly_probe_count_across_threads() {
    const THREAD_COUNT: usize = 8;
    for probe_count in [1, 3, 50] {
        let settings = Circuit::builder().wait(millis(1)).probes(probe_count);
        let circuit = settings.probe_timeout(Duration::MAX).build().unwrap();
        circuit.trip();
        // Nothing reads the state meanwhile, so the threads also race to enter half-open.
        thread::sleep(millis(2));

        let barrier = Barrier::new(THREAD_COUNT);
        let acquire_permits = || -> Vec<_> {
            barrier.wait();
            (0..1000 / THREAD_COUNT)
                .filter_map(|_| circuit.try_acquire().ok())
                .collect()
        };
        let admitted: Vec<_> = thread::scope(|scope| {
            let threads = [(); THREAD_COUNT].map(|()| scope.spawn(acquire_permits));
            threads
                .into_iter()
                .flat_map(|thread| thread.join().unwrap())
                .collect()
        });
        assert_eq!(admitted.len(), probe_count as usize);
    }
}

#[tokio::test(start_paused = true)]
async fn stream_from_earlier_probe_round_does_not_close_circuit() {
    let circuit = crate::build_half_open_circuit(Circuit::builder().probes(1)).await;
    let mut stream = circuit.try_acquire().unwrap();
    circuit.trip();
    advance_to_half_open(&circuit).await;
    stream.mark_delivering();
    tokio::time::advance(secs(5)).await;
    assert_eq!(circuit.state(), State::HalfOpen);
}
