//! The hook through which a pool compares an endpoint with its peers.

use std::time::Duration;

use crate::settings::Settings;
use crate::telemetry::{Reason, State};
use crate::time::Timestamp;

pub(crate) type DeferredAction = Box<dyn FnOnce() + Send>;

/// The methods run under the endpoint's lock, so they must not use any circuit.
pub(crate) trait PeerComparison: Send {
    /// Records a timed call of a closed or half-open endpoint. `Some` ejects it for that duration.
    fn record_sample(
        &mut self,
        is_failure: bool,
        latency: Duration,
        settings: &Settings,
        now: Timestamp,
    ) -> Option<Duration>;

    /// Whether a rule may open the closed endpoint.
    fn allows_trip(&mut self, reason: Reason, settings: &Settings, now: Timestamp) -> bool;

    /// Runs at every change of phase.
    fn record_state(&mut self, state: State);

    /// An action to run once the lock is released, which may use other circuits.
    fn take_deferred(&mut self) -> Option<DeferredAction>;
}
