//! The coordinator's background task: one round trip for all registered circuits, repeated.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until};
use tower::BoxError;

use super::client::StoreClient;
use super::registration::Registration;
use super::telemetry::ExchangeReporter;

const HEALTHY_INTERVAL: Duration = Duration::from_secs(1);
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// During an outage, exchanges are frequent enough to add little to the time until recovery.
const EXCHANGES_PER_PROBE: u32 = 8;
/// A fleet shortens its interval only while it sends less than one transaction in this time.
const MIN_TRANSACTION_SPACING: Duration = Duration::from_micros(400);

/// What the task shares with the coordinator's handles.
#[derive(Debug, Default)]
pub(super) struct TaskState {
    /// 0 selects the default.
    pub(super) quorum: AtomicU32,
    pub(super) is_store_available: AtomicBool,
}

pub(super) async fn run_exchanges(
    store: StoreClient,
    state: Arc<TaskState>,
    mut new_registrations: UnboundedReceiver<Registration>,
) {
    let replica_id = generate_replica_id();
    let mut registrations = Vec::new();
    let mut reporter = ExchangeReporter::default();
    loop {
        registrations.retain(Registration::is_alive);
        if registrations.is_empty() || !new_registrations.is_empty() {
            new_registrations
                .recv_many(&mut registrations, usize::MAX)
                .await;
        }
        let started_at = Instant::now();
        let quorum = Some(state.quorum.load(Relaxed)).filter(|&quorum| quorum > 0);
        let batches: Vec<_> = (registrations.iter_mut())
            .map(|registration| registration.build_transactions(&replica_id, quorum))
            .collect();
        let batch_lengths: Vec<_> = batches.iter().map(Vec::len).collect();
        let transactions: Vec<_> = batches.into_iter().flatten().collect();

        let result = store.execute_transactions(&transactions).await;
        let result = result.and_then(|replies| {
            let mut replies = replies.into_iter();
            (registrations.iter_mut().zip(batch_lengths))
                .map(|(registration, length)| {
                    registration.apply_replies(&Vec::from_iter(replies.by_ref().take(length)))
                })
                .sum::<Result<usize, BoxError>>()
        });
        if result.is_err() {
            (registrations.iter_mut()).for_each(Registration::apply_store_failure);
        }
        state.is_store_available.store(result.is_ok(), Relaxed);
        reporter.report_exchange(&result);
        sleep_until(started_at + compute_interval(&registrations, transactions.len())).await;
    }
}

/// `fastrand` could be seeded alike in every replica, but the keys of `RandomState` come from the
/// operating system.
fn generate_replica_id() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}

fn compute_interval(registrations: &[Registration], transaction_count: usize) -> Duration {
    let compute_outage_interval = |registration: &Registration| {
        let load_limit = (MIN_TRANSACTION_SPACING * registration.get_replica_count())
            .saturating_mul(transaction_count as u32);
        let interval = registration.compute_probe_interval()? / EXCHANGES_PER_PROBE;
        Some(
            interval
                .max(load_limit)
                .clamp(MIN_INTERVAL, HEALTHY_INTERVAL),
        )
    };
    let interval = registrations
        .iter()
        .filter_map(compute_outage_interval)
        .min();
    // The jitter spreads the exchanges of a fleet, and so the times at which its circuits half-open.
    (interval.unwrap_or(HEALTHY_INTERVAL)).mul_f64(1.0 + fastrand::f64() / 5.0)
}
