//! Logs each problem with the store once, and counts every exchange.

use tower::BoxError;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum ExchangeOutcome {
    #[default]
    Succeeded,
    IgnoredRecords,
    Failed,
}

#[derive(Default)]
pub(super) struct ExchangeReporter {
    previous_outcome: ExchangeOutcome,
}

impl ExchangeReporter {
    /// `result` holds the number of ignored records.
    pub(super) fn report_exchange(&mut self, result: &Result<usize, BoxError>) {
        let outcome = match result {
            Ok(0) => ExchangeOutcome::Succeeded,
            Ok(_) => ExchangeOutcome::IgnoredRecords,
            Err(_) => ExchangeOutcome::Failed,
        };
        #[cfg(feature = "metrics")]
        count_exchange(outcome);
        if std::mem::replace(&mut self.previous_outcome, outcome) == outcome {
            return;
        }
        match result {
            Ok(0) => tracing::info!(target: "tower_breaker", "store exchanges succeed again"),
            Ok(record_count) => tracing::warn!(
                target: "tower_breaker",
                record_count,
                "ignoring store records that are malformed or have an unknown format version"
            ),
            Err(error) => tracing::warn!(
                target: "tower_breaker",
                error = error.to_string(),
                "store exchange failed; circuits decide locally until one succeeds"
            ),
        }
    }
}

#[cfg(feature = "metrics")]
fn count_exchange(outcome: ExchangeOutcome) {
    const EXCHANGES: &str = "tower_breaker_store_exchanges_total";
    let label = match outcome {
        ExchangeOutcome::Succeeded => "succeeded",
        ExchangeOutcome::IgnoredRecords => "ignored_records",
        ExchangeOutcome::Failed => "failed",
    };
    metrics::describe_counter!(EXCHANGES, "Round trips to the shared store, by outcome.");
    metrics::counter!(EXCHANGES, "outcome" => label).increment(1);
}
