//! Logs and counts retries and failovers.

use std::time::Duration;

use super::protocol::Cause;
use super::safety::StopReason;

const TARGET: &str = "tower_breaker::retry";

/// Increments a counter whose labels are the layer's name and one `$label`.
macro_rules! increment_counter {
    ($counter:literal, $name:expr, $label:literal => $value:expr) => {
        #[cfg(feature = "metrics")]
        metrics::counter!($counter, "name" => $name.unwrap_or_default().to_owned(), $label => $value)
            .increment(1);
    };
}

/// `attempt` is the number of the attempt that failed, from 1.
pub(super) fn record_retry(name: Option<&str>, attempt: u32, cause: Cause, delay: Duration) {
    tracing::debug!(target: TARGET, name, attempt, %cause, ?delay, "retrying request");
    increment_counter!("tower_breaker_retries_total", name, "cause" => cause.as_label());
}

/// `to_service` is the index of the next service, from 0.
pub(super) fn record_failover(name: Option<&str>, to_service: usize, cause: Cause) {
    tracing::debug!(target: TARGET, name, to_service, %cause, "failing over");
    increment_counter!("tower_breaker_failovers_total", name, "cause" => cause.as_label());
}

pub(super) fn record_stop(name: Option<&str>, attempt: u32, cause: Cause, reason: StopReason) {
    let reason = reason.as_label();
    tracing::debug!(target: TARGET, name, attempt, %cause, reason, "not retrying request");
    increment_counter!("tower_breaker_retries_stopped_total", name, "reason" => reason);
}
