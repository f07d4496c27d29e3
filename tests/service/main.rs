//! The breaker as a Tower service and around direct calls, on paused time.

mod backend;
mod bounds;
mod classifiers;
mod composition;
mod direct_calls;
mod errors;
mod fixture;
mod http_statuses;
mod nesting;
mod readiness;
mod refusing;
#[path = "../support/mod.rs"]
mod support;
mod waiting;

use std::fmt::Debug;
use std::time::Duration;

use tower::BoxError;
use tower_breaker::{Circuit, CircuitBreakerLayer, CircuitOpen, classify};

const OPEN_DURATION: Duration = Duration::from_secs(5);

/// Opens at the first failure, for exactly [`OPEN_DURATION`], and closes at the first successful probe.
fn build_single_failure_circuit() -> Circuit {
    let settings = Circuit::builder().consecutive_failures(1);
    settings.wait(OPEN_DURATION).probes(1).build().unwrap()
}

fn build_layer(circuit: &Circuit) -> CircuitBreakerLayer<classify::Errors> {
    CircuitBreakerLayer::new(classify::Errors).with_circuit(circuit.clone())
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T, BoxError>) -> CircuitOpen {
    *result.unwrap_err().downcast().expect("a refusal")
}
