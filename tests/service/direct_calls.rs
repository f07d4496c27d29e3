//! A circuit without Tower: `run_future`, `run_closure` and `acquire_permit`.

use std::assert_matches;
use std::error::Error;
use std::future::{pending, ready};
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures_util::FutureExt;
use tokio::time::{Instant, advance, sleep, timeout};
use tokio_test::{assert_pending, assert_ready, task};
use tower::BoxError;
use tower_breaker::{Circuit, CircuitOpen, Outcome, Reason, RunError, State};

use crate::support::{advance_to_half_open, millis, record_outcomes, secs};
use crate::{OPEN_DURATION, build_single_failure_circuit};

fn fail_with(kind: ErrorKind) -> io::Result<u32> {
    Err(kind.into())
}

fn panic_in_call() -> io::Result<u32> {
    panic!("scripted panic")
}

/// Ignores `NotFound`, and counts a value of 0 as a failure.
fn classify_lookup(result: &io::Result<u32>) -> Outcome {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Outcome::Ignored,
        Ok(0) | Err(_) => Outcome::Failure,
        Ok(_) => Outcome::Success,
    }
}

/// Succeeded, failed, ignored, dropped and refused.
fn get_counts(circuit: &Circuit) -> [u64; 5] {
    let totals = circuit.snapshot().totals;
    [
        totals.succeeded,
        totals.failed,
        totals.ignored,
        totals.dropped,
        totals.refused,
    ]
}

#[tokio::test(start_paused = true)]
async fn run_future_returns_result_and_does_not_poll_refused_future() {
    let circuit = build_single_failure_circuit();
    assert_matches!(circuit.run_future(ready(io::Result::Ok(7))).await, Ok(7));
    let result = circuit
        .run_future(ready(fail_with(ErrorKind::BrokenPipe)))
        .await;
    assert_matches!(result, Err(RunError::Inner(error)) if error.kind() == ErrorKind::BrokenPipe);
    let result = circuit.run_future(async { panic_in_call() }).await;
    assert_matches!(result, Err(RunError::Refused(refusal)) if refusal.retry_after() == Some(OPEN_DURATION));

    advance_to_half_open(&circuit).await;
    assert_matches!(circuit.run_future(ready(io::Result::Ok(8))).await, Ok(8));
    assert_eq!(
        (circuit.state(), get_counts(&circuit)),
        (State::Closed, [2, 1, 0, 0, 1])
    );
}

#[test]
fn run_closure_returns_result_and_skips_refused_closure_without_runtime() {
    let circuit = build_single_failure_circuit();
    assert_matches!(circuit.run_closure(|| io::Result::Ok(7)), Ok(7));
    let result = circuit.run_closure(|| fail_with(ErrorKind::BrokenPipe));
    assert_matches!(result, Err(RunError::Inner(error)) if error.kind() == ErrorKind::BrokenPipe);
    assert_matches!(
        circuit.run_closure(panic_in_call),
        Err(RunError::Refused(_))
    );
    assert_eq!(get_counts(&circuit), [1, 1, 0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn classifier_sets_outcome_and_leaves_result_unchanged() {
    for is_async in [false, true] {
        let circuit = build_single_failure_circuit();
        let run_call = async |result| match is_async {
            true => {
                circuit
                    .run_future_with(ready(result), classify_lookup)
                    .await
            }
            false => circuit.run_closure_with(|| result, classify_lookup),
        };
        assert_matches!(
            run_call(fail_with(ErrorKind::NotFound)).await,
            Err(RunError::Inner(_))
        );
        assert_matches!(run_call(Ok(1)).await, Ok(1));
        assert_matches!(run_call(Ok(0)).await, Ok(0));
        assert_matches!(run_call(Ok(1)).await, Err(RunError::Refused(_)));
        assert_eq!(get_counts(&circuit), [1, 1, 1, 0, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn run_future_counts_as_dropped_only_after_first_poll() {
    let circuit = Circuit::default();
    drop(circuit.run_future(pending::<io::Result<()>>()));
    assert_eq!(get_counts(&circuit), [0; 5]);

    let call = circuit.run_future(pending::<io::Result<()>>());
    assert!(timeout(millis(1), call).await.is_err());
    assert_eq!(
        (get_counts(&circuit), circuit.snapshot().in_flight),
        ([0, 0, 0, 1, 0], 0)
    );
}

#[tokio::test(start_paused = true)]
async fn panic_in_call_counts_as_failure_and_panic_in_owner_as_drop() {
    let circuit = Circuit::default();
    catch_unwind(AssertUnwindSafe(|| circuit.run_closure(panic_in_call))).unwrap_err();
    let call = AssertUnwindSafe(circuit.run_future(async { panic_in_call() }));
    call.catch_unwind().await.unwrap_err();
    assert_eq!(get_counts(&circuit), [0, 2, 0, 0, 0]);

    let run_owner = || {
        let mut call = task::spawn(circuit.run_future(pending::<io::Result<()>>()));
        assert_pending!(call.poll());
        panic_in_call()
    };
    catch_unwind(AssertUnwindSafe(run_owner)).unwrap_err();
    assert_eq!(get_counts(&circuit), [0, 2, 0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn run_future_refusal_loop_yields_to_other_tasks() {
    let circuit = Circuit::default();
    circuit.force_open();
    let other_task = tokio::spawn(ready(()));
    for _ in 0..1_000 {
        assert_matches!(
            circuit.run_future(ready(io::Result::Ok(()))).await,
            Err(RunError::Refused(_))
        );
    }
    assert!(other_task.is_finished());
}

#[tokio::test(start_paused = true)]
async fn run_future_refuses_calls_during_hang_and_cancels_none() {
    let circuit = Circuit::default();
    record_outcomes(&circuit, Outcome::Success, 500);
    let mut hung_calls = Vec::new();
    while circuit.state() == State::Closed {
        assert!(hung_calls.len() < 100, "the hang was not detected");
        let circuit = circuit.clone();
        hung_calls.push(tokio::spawn(async move {
            circuit.run_future(pending::<io::Result<()>>()).await
        }));
        sleep(millis(100)).await;
    }
    let result = circuit.run_future(ready(io::Result::Ok(()))).await;
    assert_matches!(result, Err(RunError::Refused(refusal)) if refusal.reason() == Reason::Stalled);
    assert_eq!(circuit.snapshot().in_flight, hung_calls.len() as u64);
}

#[test]
fn run_error_exposes_message_and_cause() {
    let circuit = Circuit::builder().name("billing").build().unwrap();
    let inner_error = circuit
        .run_closure(|| Err::<(), _>(io::Error::other("disk full")))
        .unwrap_err();
    assert_eq!(inner_error.to_string(), "disk full");
    assert!(inner_error.source().unwrap().is::<io::Error>());
    assert!(CircuitOpen::find(&inner_error).is_none());

    circuit.trip();
    let refusal: BoxError = circuit.run_closure(panic_in_call).unwrap_err().into();
    assert_eq!(refusal.to_string(), "circuit \"billing\" is open");
    assert_eq!(
        CircuitOpen::find(&*refusal).unwrap().reason(),
        Reason::Tripped
    );
}

#[test]
fn run_error_flattens_both_variants() {
    let circuit = build_single_failure_circuit();
    let run_failing_call = || {
        let result =
            circuit.run_closure(|| fail_with(ErrorKind::BrokenPipe).map_err(BoxError::from));
        result.unwrap_err().flatten()
    };
    assert!(run_failing_call().is::<io::Error>());
    assert!(run_failing_call().is::<CircuitOpen>());
}

#[test]
fn acquire_permit_is_ready_at_first_poll_while_closed() {
    let circuit = Circuit::default();
    circuit
        .acquire_permit()
        .now_or_never()
        .unwrap()
        .record(Outcome::Success);
    assert_eq!(get_counts(&circuit), [1, 0, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn acquire_permit_waits_for_open_duration_and_admits_one_probe() {
    let (circuit, tripped_at) = (build_single_failure_circuit(), Instant::now());
    circuit.trip();
    let probe = circuit.acquire_permit().await;
    assert_eq!(tripped_at.elapsed(), OPEN_DURATION);

    let mut waiter = task::spawn(circuit.acquire_permit());
    assert_pending!(waiter.poll());
    probe.record(Outcome::Success);
    assert!(waiter.is_woken());
    assert_ready!(waiter.poll()).record(Outcome::Success);
    assert_eq!(get_counts(&circuit), [2, 0, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn cancelled_acquire_permit_counts_no_call_and_wakes_next_waiter() {
    let circuit = build_single_failure_circuit();
    circuit.trip();
    advance_to_half_open(&circuit).await;
    let probe = circuit.try_acquire().unwrap();
    let [mut first, mut second] = [(); 2].map(|()| task::spawn(circuit.acquire_permit()));
    assert_pending!(first.poll());
    assert_pending!(second.poll());

    probe.record(Outcome::Ignored);
    drop(first);
    assert!(second.is_woken());
    let _probe = assert_ready!(second.poll());
    assert_eq!(get_counts(&circuit), [0, 0, 1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn acquire_permit_waits_for_extended_deadline_of_trip_for() {
    let circuit = Circuit::default();
    circuit.trip_for(secs(10));
    let mut waiter = task::spawn(circuit.acquire_permit());
    assert_pending!(waiter.poll());
    circuit.trip_for(secs(3_600));
    advance(secs(3_599)).await;
    assert_pending!(waiter.poll());

    advance(secs(1)).await;
    assert!(waiter.is_woken());
    assert_ready!(waiter.poll()).record(Outcome::Success);
}
