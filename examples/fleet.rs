//! Twenty replicas go through an outage and an operator's override, beside twenty that share nothing.
//!
//! ```sh
//! cargo run --example fleet --all-features                              # on the embedded store
//! cargo run --example fleet --all-features -- redis://127.0.0.1:6379    # on Redis or Valkey
//! ```

use std::env;
use std::time::Duration;

use tower::BoxError;
use tower_breaker::distributed::{Coordinator, MemoryStore, RedisStore};
use tower_breaker::{Circuit, Outcome, State};

const REPLICA_COUNT: usize = 20;
const CALLS_PER_SECOND: u32 = 40;
const NAME: &str = "billing";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let store_url = env::args().nth(1);
    let memory_store = MemoryStore::default();
    // Overrides do not expire, so an interrupted run must not share its prefix with the next.
    let key_prefix = format!("fleet-example-{}", std::process::id());
    let create_coordinator = || -> Result<Coordinator, BoxError> {
        Ok(match &store_url {
            Some(url) => Coordinator::new(RedisStore::new(url)?.with_key_prefix(&key_prefix)?),
            None => Coordinator::new(memory_store.clone()),
        })
    };

    let (mut shared, mut separate) = (Fleet::default(), Fleet::default());
    let mut coordinators = Vec::new();
    for _ in 0..REPLICA_COUNT {
        // A real replica runs these three lines.
        let circuit = Circuit::builder().name(NAME).build()?;
        let coordinator = create_coordinator()?;
        coordinator.register_circuit(&circuit)?;

        coordinators.push(coordinator);
        shared.circuits.push(circuit);
        separate.circuits.push(Circuit::default());
    }
    let operator = create_coordinator()?;
    // It fails here if the store is unreachable. The replicas would go on, each by itself.
    operator.read_fleet_view(NAME).await?;

    println!("{:<10}{:<36}separate", "backend", "shared");
    let mut run_phase = async |label: &str, seconds: u32, outcome: Outcome| {
        let mut ticks = tokio::time::interval(Duration::from_secs(1) / CALLS_PER_SECOND);
        for _ in 0..seconds {
            for _ in 0..CALLS_PER_SECOND {
                ticks.tick().await;
                let replica_index = fastrand::usize(..REPLICA_COUNT);
                shared.send_call(replica_index, outcome);
                separate.send_call(replica_index, outcome);
            }
            let (shared, separate) = (shared.take_summary(), separate.take_summary());
            println!("{label:<10}{shared:<36}{separate}");
        }
        (shared.failure_count, separate.failure_count)
    };

    run_phase("healthy", 4, Outcome::Success).await;
    let (shared_count, separate_count) = run_phase("down", 10, Outcome::Failure).await;
    println!(
        "\nCalls that reached the failed backend: {shared_count} shared, {separate_count} separate"
    );
    println!("{:?}\n", operator.read_fleet_view(NAME).await?);
    run_phase("healthy", 5, Outcome::Success).await;

    operator.force_open(NAME).await?;
    run_phase("override", 3, Outcome::Success).await;
    operator.release_override(NAME).await?;
    run_phase("released", 3, Outcome::Success).await;
    Ok(())
}

#[derive(Default)]
struct Fleet {
    circuits: Vec<Circuit>,
    /// Since the last summary.
    sent_count: u32,
    failure_count: u32,
}

impl Fleet {
    fn send_call(&mut self, replica_index: usize, outcome: Outcome) {
        if let Ok(permit) = self.circuits[replica_index].try_acquire() {
            permit.record(outcome);
            self.sent_count += 1;
            self.failure_count += u32::from(outcome == Outcome::Failure);
        }
    }

    fn take_summary(&mut self) -> String {
        let sent_count = std::mem::take(&mut self.sent_count);
        let states = self.circuits.iter().map(Circuit::state);
        let open_count = states.filter(|&state| state == State::Open).count();
        format!("{open_count:>2} open, {sent_count:>2} of {CALLS_PER_SECOND} calls sent")
    }
}
