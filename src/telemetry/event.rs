//! States, and the transitions between them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::outcome::FailureKind;

/// Whether a circuit admits calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(rename_all = "snake_case")
)]
pub enum State {
    /// Calls are admitted, though not all of them while the circuit is [ramping](crate::Snapshot::ramping).
    Closed,
    /// Calls are refused.
    Open,
    /// A few calls are admitted as probes, and the rest are refused.
    HalfOpen,
}

/// Why a circuit is in its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum Reason {
    /// It has been closed since it was created.
    New,
    /// The default rule opened it: nearly all recent calls failed.
    FailureDebt,
    /// The [consecutive-failures rule](crate::Settings::consecutive_failures) opened it.
    ConsecutiveFailures,
    /// The [failure-rate rule](crate::Settings::failure_rate) opened it.
    FailureRate,
    /// The [slow-call-rate rule](crate::Settings::slow_call_rate) opened it.
    SlowCallRate,
    /// A [`TripRule`](crate::TripRule) of your own opened it.
    CustomRule,
    /// The open duration has elapsed.
    WaitEnded,
    /// A probe failed.
    ProbeFailed,
    /// Enough probes succeeded.
    Recovered,
    /// [`Circuit::trip`](crate::Circuit::trip) or [`trip_for`](crate::Circuit::trip_for) opened it.
    Tripped,
    /// It is forced open or closed, until released.
    Forced,
    /// [`Circuit::release`](crate::Circuit::release) ended a forced state.
    Released,
    /// [`Circuit::reset`](crate::Circuit::reset) closed it.
    Reset,
    /// [Stall detection](crate::Settings::stall_detection) opened it: nearly all recent calls have
    /// no response.
    Stalled,
    /// Its endpoint was ejected for failing more, or being slower, than its peers.
    Outlier,
    /// Evidence from other replicas opened it.
    Remote,
    /// One response with `Retry-After` opened it, which its classifier is configured to allow.
    RetryAfter,
}

impl Reason {
    /// In the order of the discriminants.
    pub(crate) const VALUES: [Self; 17] = [
        Self::New,
        Self::FailureDebt,
        Self::ConsecutiveFailures,
        Self::FailureRate,
        Self::SlowCallRate,
        Self::CustomRule,
        Self::WaitEnded,
        Self::ProbeFailed,
        Self::Recovered,
        Self::Tripped,
        Self::Forced,
        Self::Released,
        Self::Reset,
        Self::Stalled,
        Self::Outlier,
        Self::Remote,
        Self::RetryAfter,
    ];
}

/// The calls on which a rule, or a round of probes, opened a circuit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evidence {
    /// How many of them failed, were slow or stalled.
    pub failure_count: u64,
    /// How many there were. The default rule counts only the calls that it timed.
    pub call_count: u64,
    /// How the last failure occurred.
    pub last_failure: Option<FailureKind>,
}

impl Evidence {
    pub(crate) fn new(failure_count: u64, call_count: u64) -> Self {
        Self {
            failure_count,
            call_count,
            last_failure: None,
        }
    }
}

/// A change of state, as [`Circuit::on_change`](crate::Circuit::on_change) reports it.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transition {
    /// The circuit's name.
    pub name: Option<Arc<str>>,
    /// The circuit's [key](crate::Circuit::key).
    pub key: Option<Arc<str>>,
    /// The key as logs, metrics, stores and `Debug` show it: for `per_key`, a digest by default.
    pub key_label: Option<Arc<str>>,
    /// The state before.
    pub from: State,
    /// The state after.
    pub to: State,
    /// The cause.
    pub reason: Reason,
    /// The time from the transition to the next probe, if the circuit opened and is not forced.
    pub next_probe_in: Option<Duration>,
    /// The calls that caused the transition, if calls opened the circuit.
    pub evidence: Option<Evidence>,
}

/// Omits `key`, which may be a secret.
impl fmt::Debug for Transition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transition")
            .field("name", &self.name)
            .field("key_label", &self.key_label)
            .field("from", &self.from)
            .field("to", &self.to)
            .field("reason", &self.reason)
            .field("next_probe_in", &self.next_probe_in)
            .field("evidence", &self.evidence)
            .finish_non_exhaustive()
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half-open",
        })
    }
}
