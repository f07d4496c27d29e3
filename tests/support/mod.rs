//! Helpers that several test crates share.

#![allow(dead_code, reason = "each test crate uses its own part")]

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tower_breaker::{Call, Circuit, Outcome, State, TripRule};

/// The default rule opens within this many sequential failures.
pub const MAX_FAILURES_TO_OPEN: usize = 20;

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Makes `count` calls, one at a time. Each must be admitted.
#[track_caller]
pub fn record_outcomes(circuit: &Circuit, outcome: Outcome, count: usize) {
    for _ in 0..count {
        circuit.try_acquire().expect("admitted").record(outcome);
    }
}

/// Records failures until the circuit opens, and returns how many that took.
#[track_caller]
pub fn fail_until_open(circuit: &Circuit) -> usize {
    record_until(circuit, Outcome::Failure, State::Open)
}

/// Records successes until the circuit closes, and returns how many that took.
#[track_caller]
pub fn succeed_until_closed(circuit: &Circuit) -> usize {
    record_until(circuit, Outcome::Success, State::Closed)
}

#[track_caller]
fn record_until(circuit: &Circuit, outcome: Outcome, state: State) -> usize {
    for call_count in 0..10_000 {
        if circuit.state() == state {
            return call_count;
        }
        record_outcomes(circuit, outcome, 1);
    }
    panic!("the circuit never became {state}");
}

/// The time until an open circuit admits a probe.
#[track_caller]
pub fn get_probe_delay(circuit: &Circuit) -> Duration {
    circuit.snapshot().next_probe_in.expect("an open deadline")
}

/// Advances paused time to an open circuit's deadline.
pub async fn advance_to_half_open(circuit: &Circuit) {
    tokio::time::advance(get_probe_delay(circuit)).await;
}

/// A custom rule that trips at this many failures in total, consecutive or not.
#[derive(Clone)]
pub struct TotalFailuresRule(pub u32);

impl TripRule for TotalFailuresRule {
    fn trips(&mut self, call: &Call<'_>) -> bool {
        self.0 -= u32::from(call.failed());
        self.0 == 0
    }
}

/// Listens on a free loopback port.
pub async fn bind_loopback() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub fn build_paused_runtime() -> Runtime {
    let mut builder = Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap()
}
