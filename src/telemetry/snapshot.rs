//! A circuit's state and totals at one moment.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::event::{Reason, State};
use crate::outcome::Completion;

/// A circuit at one moment, from [`Circuit::snapshot`](crate::Circuit::snapshot).
#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Snapshot {
    /// The circuit's name.
    pub name: Option<Arc<str>>,
    /// The circuit's [key](crate::Circuit::key). It is serialized, so clear it if it is a secret.
    pub key: Option<Arc<str>>,
    /// The key as logs, metrics, stores and `Debug` show it: for `per_key`, a digest by default.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub key_label: Option<Arc<str>>,
    /// The state.
    pub state: State,
    /// When the state began. It serializes as an RFC 3339 time.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize_timestamp"))]
    pub since: Instant,
    /// Why the circuit is in that state.
    pub reason: Reason,
    /// The time to the next probe, while open and not forced. It serializes as text: `1s 250ms`.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize_duration"))]
    pub next_probe_in: Option<Duration>,
    /// Whether a closed circuit is still ramping up, so that some calls are refused.
    pub ramping: bool,
    /// Whether refusals are only counted, while every call is admitted.
    pub dry_run: bool,
    /// Calls that were admitted and have not ended.
    pub in_flight: u64,
    /// Counts since the circuit was created.
    pub totals: Totals,
}

/// Omits `key`, which may be a secret.
impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot")
            .field("name", &self.name)
            .field("key_label", &self.key_label)
            .field("state", &self.state)
            .field("since", &self.since)
            .field("reason", &self.reason)
            .field("next_probe_in", &self.next_probe_in)
            .field("ramping", &self.ramping)
            .field("dry_run", &self.dry_run)
            .field("in_flight", &self.in_flight)
            .field("totals", &self.totals)
            .finish_non_exhaustive()
    }
}

/// Exact counts since a circuit was created. Nothing resets them.
///
/// A call that has ended is in exactly one of the first five. Exempt calls that are sent are in
/// none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Totals {
    /// Calls that succeeded.
    pub succeeded: u64,
    /// Calls that failed.
    pub failed: u64,
    /// Calls whose outcome was ignored.
    pub ignored: u64,
    /// Calls that were dropped without an outcome, whether or not that counted as a failure.
    pub dropped: u64,
    /// Calls that were refused, or in a dry run would have been.
    pub refused: u64,
    /// Calls that exceeded the slow-call limit, however they ended.
    pub slow: u64,
    /// Times that the circuit opened, failed probes included.
    pub opened: u64,
}

/// The total in which a call is counted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TotalKind {
    Succeeded,
    Failed,
    Ignored,
    Dropped,
    Refused,
}

impl TotalKind {
    pub(crate) const VALUES: [Self; 5] = [
        Self::Succeeded,
        Self::Failed,
        Self::Ignored,
        Self::Dropped,
        Self::Refused,
    ];
}

impl From<&Completion> for TotalKind {
    #[inline]
    fn from(completion: &Completion) -> Self {
        match completion {
            Completion::Success => Self::Succeeded,
            Completion::Failure(_) => Self::Failed,
            Completion::Ignored | Completion::ReentrantRefusal => Self::Ignored,
            Completion::Dropped(_) | Completion::StreamDropped(_) => Self::Dropped,
            Completion::InnerNotReady => Self::Refused,
        }
    }
}

impl Totals {
    pub(crate) fn get_mut(&mut self, kind: TotalKind) -> &mut u64 {
        match kind {
            TotalKind::Succeeded => &mut self.succeeded,
            TotalKind::Failed => &mut self.failed,
            TotalKind::Ignored => &mut self.ignored,
            TotalKind::Dropped => &mut self.dropped,
            TotalKind::Refused => &mut self.refused,
        }
    }
}

#[cfg(feature = "serde")]
fn serialize_timestamp<S: serde::Serializer>(
    since: &Instant,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    use std::time::{SystemTime, UNIX_EPOCH};
    let date = SystemTime::now().checked_sub(since.elapsed());
    // The formatter panics on earlier dates, which a paused clock can produce.
    let date = date.unwrap_or(UNIX_EPOCH).max(UNIX_EPOCH);
    serializer.collect_str(&humantime::format_rfc3339_millis(date))
}

#[cfg(feature = "serde")]
fn serialize_duration<S: serde::Serializer>(
    duration: &Option<Duration>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let whole_millis = duration.map(|duration| Duration::from_millis(duration.as_millis() as u64));
    let text = whole_millis.map(|duration| humantime::format_duration(duration).to_string());
    serde::Serialize::serialize(&text, serializer)
}
