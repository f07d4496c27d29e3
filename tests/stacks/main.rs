//! The breaker in common stacks, against servers on loopback.

#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "axum")]
mod axum_server;
mod backend;
mod balancer;
mod bodies;
mod failure_kinds;
mod fallback;
#[cfg(feature = "tonic")]
mod grpc;
mod key_limits;
mod keys;
#[cfg(feature = "reqwest")]
mod reqwest_client;
mod spawning;

use std::iter::repeat_n;
use std::time::Duration;

use tower_breaker::{Circuit, CircuitOpen, Settings};

use crate::support::secs;

/// Long enough for a loaded machine. Only a failing test reaches it.
const TEST_TIMEOUT: Duration = secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
enum RecordedOutcome {
    Succeeded,
    Failed,
    Ignored,
    Dropped,
}

/// Returns one outcome per completed call, in the order of the enum.
fn list_recorded_outcomes(circuit: &Circuit) -> Vec<RecordedOutcome> {
    let totals = circuit.snapshot().totals;
    let counts = [
        (RecordedOutcome::Succeeded, totals.succeeded),
        (RecordedOutcome::Failed, totals.failed),
        (RecordedOutcome::Ignored, totals.ignored),
        (RecordedOutcome::Dropped, totals.dropped),
    ];
    let repeat = |(outcome, count)| repeat_n(outcome, count as usize);
    counts.into_iter().flat_map(repeat).collect()
}

/// Settings that open at the first failure, and stay open for longer than any test runs.
fn build_single_failure_settings() -> Settings {
    Circuit::builder().consecutive_failures(1).wait(secs(3600))
}

fn build_single_failure_circuit() -> Circuit {
    build_single_failure_settings().build().unwrap()
}

fn is_refusal<T>(result: &Result<T, tower::BoxError>) -> bool {
    matches!(result, Err(error) if CircuitOpen::find(&**error).is_some())
}

/// Fails the test if `future` hangs.
async fn run_with_timeout<T>(future: impl Future<Output = T>) -> T {
    let result = tokio::time::timeout(TEST_TIMEOUT, future).await;
    result.expect("`future` exceeded TEST_TIMEOUT")
}
