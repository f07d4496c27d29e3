//! The circuit's decisions, on paused time.

mod availability;
mod bursts;
mod default_numbers;
mod dropped_calls;
mod false_alarms;
mod high_latency;
mod late_results;
mod load;
mod mock_http;
mod open_duration;
mod opening;
mod ramps;
mod recovery;
mod rules;
mod sampling;
mod settings;
mod slow_calls;
mod stall_history;
mod stalled_probes;
mod stalls;
mod streams;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use tower_breaker::{Circuit, Outcome, Permit, Settings, State};

/// The smallest duration, for tests on either side of a boundary.
const ONE_NANOSECOND: Duration = Duration::from_nanos(1);

/// Admits `call_count` calls and leaves them in flight.
#[track_caller]
fn admit_calls(circuit: &Circuit, call_count: usize) -> Vec<Permit> {
    let permits: Result<_, _> = (0..call_count).map(|_| circuit.try_acquire()).collect();
    permits.expect("admitted")
}

/// Admits calls until one is refused, up to 1,000, and leaves them in flight.
fn admit_until_refused(circuit: &Circuit) -> Vec<Permit> {
    (0..1000)
        .map_while(|_| circuit.try_acquire().ok())
        .collect()
}

async fn complete_calls_after(latency: Duration, outcome: Outcome, permits: Vec<Permit>) {
    tokio::time::advance(latency).await;
    permits.into_iter().for_each(|call| call.record(outcome));
}

/// A circuit whose 500 immediate successes make a wait of `min_stall_duration` unusual.
fn build_healthy_circuit(settings: Settings) -> Circuit {
    let circuit = settings.build().unwrap();
    support::record_outcomes(&circuit, Outcome::Success, 500);
    circuit
}

/// A circuit that failures have opened, at the end of its first open duration.
async fn build_half_open_circuit(settings: Settings) -> Circuit {
    let circuit = settings.build().unwrap();
    support::fail_until_open(&circuit);
    support::advance_to_half_open(&circuit).await;
    circuit
}

/// Records one failure after each `interval` until the circuit opens, and returns their count.
async fn count_failures_to_open(circuit: &Circuit, interval: Duration) -> usize {
    for failure_count in 1..=support::MAX_FAILURES_TO_OPEN {
        tokio::time::advance(interval).await;
        support::record_outcomes(circuit, Outcome::Failure, 1);
        if circuit.state() == State::Open {
            return failure_count;
        }
    }
    panic!("the circuit is still closed with failures {interval:?} apart");
}
