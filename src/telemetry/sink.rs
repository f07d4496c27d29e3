//! The interface to metrics, which keeps the `metrics` feature out of the observer's code.

use super::event::State;
use super::snapshot::{TotalKind, Totals};
use crate::time::Timestamp;

/// The effect of one step of a circuit's state machine.
#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
pub(super) struct Step<'a> {
    pub(super) totals_before: &'a Totals,
    pub(super) totals_after: &'a Totals,
    pub(super) state: State,
    pub(super) next_probe_at: Option<Timestamp>,
    pub(super) now: Timestamp,
}

/// The metrics of one circuit.
pub(super) trait MetricsSink: Send + Sync {
    fn create_member_sink(&self, key_label: &str) -> Box<dyn MetricsSink>;

    /// Creates any series that the recorder lacks.
    fn register_series(&self);

    /// Counts a call that bypassed the state machine, and returns a handle for those that follow.
    fn record_call(&self, kind: TotalKind) -> Box<dyn CounterHandle>;

    fn record_step(&self, step: &Step<'_>);

    fn record_transition(&self, to: State);

    fn record_untracked_call(&self);

    /// Permanently removes the circuit from its gauges, and releases its label.
    fn detach_circuit(&self);
}

/// Counts further calls of one kind for a short time, without access to their circuit.
pub(super) trait CounterHandle: Send {
    /// Returns `false`, and counts nothing, if the handle has expired.
    fn try_increment(&self) -> bool;
}
