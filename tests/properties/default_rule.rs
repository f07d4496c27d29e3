//! Long histories under the default rule, on both sides of the rate at which it begins to sample.

use std::time::Duration;

use allocation_counter::measure;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use tokio::time::advance;
use tower_breaker::{Circuit, Permit, Totals};

use crate::run_case;
use crate::steps::{Command, Completion, generate_command, generate_completion};
use crate::support::{millis, secs};

/// The call log keeps a failure for at most 4,096 later completions.
const MAX_BASE_BYTES: u64 = 512 * 1024;
/// Includes the test's own list of permits.
const MAX_BYTES_PER_CALL_IN_FLIGHT: u64 = 256;
const MAX_HEALTHY_BYTES: i64 = 8 * 1024;
/// Time advances after this many calls of a batch.
const CALLS_PER_INTERVAL: usize = 20;

#[derive(Clone, Debug)]
pub enum Batch {
    /// Repeats `pattern`, in which `None` leaves the call in flight.
    Start {
        call_count: usize,
        pattern: Vec<Option<Completion>>,
        interval: Duration,
    },
    /// Completes every `stride`th call in flight.
    Complete {
        stride: usize,
        completion: Completion,
    },
    Advance(Duration),
    Command(Command),
}

pub fn generate_history() -> impl Strategy<Value = Vec<Batch>> {
    let call_count = prop_oneof![3 => 1..200_usize, 2 => 1_000..8_000_usize];
    let pattern = vec(
        proptest::option::weighted(0.85, generate_completion()),
        1..6,
    );
    let interval = select(vec![Duration::ZERO, millis(2), millis(25), secs(1)]);
    let batch = prop_oneof![
        6 => (call_count, pattern, interval)
            .prop_map(|(call_count, pattern, interval)| Batch::Start { call_count, pattern, interval }),
        2 => (1..4_usize, generate_completion())
            .prop_map(|(stride, completion)| Batch::Complete { stride, completion }),
        2 => select(vec![millis(300), secs(3), secs(70), secs(4_000)]).prop_map(Batch::Advance),
        1 => generate_command().prop_map(Batch::Command),
    ];
    vec(batch, 1..30)
}

#[derive(Default)]
struct Accounting {
    circuit: Circuit,
    expected: Totals,
    permits: Vec<Permit>,
    peak_in_flight_count: u64,
}

impl Accounting {
    async fn apply_batch(&mut self, batch: Batch) {
        match batch {
            Batch::Start {
                call_count,
                pattern,
                interval,
            } => {
                for (index, &completion) in pattern.iter().cycle().take(call_count).enumerate() {
                    self.start_call(completion);
                    if index % CALLS_PER_INTERVAL == 0 {
                        advance(interval).await;
                    }
                }
            }
            Batch::Complete { stride, completion } => {
                let mut indices = 0..;
                for permit in self
                    .permits
                    .extract_if(.., |_| indices.next().unwrap() % stride == 0)
                {
                    completion.add_to_totals(&mut self.expected);
                    completion.complete_permit(permit);
                }
            }
            Batch::Advance(duration) => advance(duration).await,
            Batch::Command(command) => command.apply_to(&self.circuit),
        }
        let snapshot = self.circuit.snapshot();
        self.expected.opened = snapshot.totals.opened;
        assert_eq!(snapshot.totals, self.expected);
        assert_eq!(snapshot.in_flight, self.permits.len() as u64);
        self.peak_in_flight_count = self.peak_in_flight_count.max(snapshot.in_flight);
    }

    fn start_call(&mut self, completion: Option<Completion>) {
        match (self.circuit.try_acquire(), completion) {
            (Err(_), _) => self.expected.refused += 1,
            (Ok(permit), None) => self.permits.push(permit),
            (Ok(permit), Some(completion)) => {
                completion.add_to_totals(&mut self.expected);
                completion.complete_permit(permit);
            }
        }
    }
}

/// Applies `batches` and then a healthy period, after which the circuit must be small again.
pub fn assert_exact_and_bounded(batches: Vec<Batch>) {
    let healthy_period = [
        Batch::Command(Command::Release),
        Batch::Complete {
            stride: 1,
            completion: Completion::Success,
        },
        Batch::Advance(secs(60)),
        Batch::Start {
            call_count: 20_000,
            pattern: vec![Some(Completion::Success)],
            interval: millis(25),
        },
    ];
    let mut accounting = None;
    let allocations = measure(|| {
        run_case(async {
            let accounting = accounting.insert(Accounting::default());
            for batch in batches.into_iter().chain(healthy_period) {
                accounting.apply_batch(batch).await;
            }
        });
    });
    let Accounting {
        circuit,
        peak_in_flight_count,
        ..
    } = accounting.unwrap();
    let max_bytes = MAX_BASE_BYTES + MAX_BYTES_PER_CALL_IN_FLIGHT * peak_in_flight_count;
    assert!(
        allocations.bytes_max <= max_bytes,
        "{} bytes at the peak, with up to {peak_in_flight_count} calls in flight",
        allocations.bytes_max
    );
    let retained_bytes = -measure(|| drop(circuit)).bytes_current;
    assert!(
        (1..=MAX_HEALTHY_BYTES).contains(&retained_bytes),
        "{retained_bytes} bytes retained"
    );
}
