//! Tells a pool whose circuits all refuse from one that is busy, without visiting its endpoints.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::sync::ignore_poison;
use crate::telemetry::Reason;
use crate::time::Timestamp;

/// Only the pool's task locks this, and only when an endpoint changes or none is ready.
#[derive(Clone, Default)]
pub(super) struct Availability(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    created_count: u64,
    endpoint_count: usize,
    refusing_count: usize,
    /// The time of each open endpoint's next probe, with the endpoint's id.
    probe_times: BTreeSet<(Timestamp, u64)>,
    /// Why the circuit that began to refuse most recently is open.
    last_reason: Option<Reason>,
}

/// Why no endpoint is ready.
pub(super) enum Unavailability {
    /// There is no endpoint.
    Empty,
    /// An endpoint has a closed circuit, but its service is not ready.
    Busy,
    /// Every circuit is open, or half-open with no probe slot.
    Refusing(Refusal),
}

#[derive(Clone, Copy)]
pub(super) struct Refusal {
    pub(super) reason: Reason,
    pub(super) retry_after: Option<Duration>,
}

/// One endpoint's entry, which is removed on drop.
pub(super) struct AvailabilityEntry {
    availability: Availability,
    endpoint_id: u64,
    is_refusing: bool,
    next_probe_at: Option<Timestamp>,
}

impl Availability {
    pub(super) fn add_entry(&self) -> AvailabilityEntry {
        let mut counts = self.lock_counts();
        counts.created_count += 1;
        counts.endpoint_count += 1;
        AvailabilityEntry {
            availability: self.clone(),
            endpoint_id: counts.created_count,
            is_refusing: false,
            next_probe_at: None,
        }
    }

    /// Call after the balancer has returned `Pending`.
    pub(super) fn get_unavailability(&self) -> Unavailability {
        let counts = self.lock_counts();
        match counts.last_reason {
            _ if counts.endpoint_count == 0 => Unavailability::Empty,
            Some(reason) if counts.refusing_count == counts.endpoint_count => {
                let earliest_probe = counts.probe_times.first();
                let retry_after = earliest_probe.map(|&(time, _)| time - Timestamp::now());
                Unavailability::Refusing(Refusal {
                    reason,
                    retry_after,
                })
            }
            _ => Unavailability::Busy,
        }
    }

    fn lock_counts(&self) -> MutexGuard<'_, Counts> {
        ignore_poison(self.0.lock())
    }
}

impl AvailabilityEntry {
    pub(super) fn mark_refusing(&mut self, reason: Reason, next_probe_at: Option<Timestamp>) {
        self.clear_refusing();
        self.is_refusing = true;
        self.next_probe_at = next_probe_at;
        let mut counts = self.availability.lock_counts();
        counts.refusing_count += 1;
        counts.last_reason = Some(reason);
        let probe_time = self.next_probe_at.map(|time| (time, self.endpoint_id));
        counts.probe_times.extend(probe_time);
    }

    pub(super) fn clear_refusing(&mut self) {
        if !self.is_refusing {
            return;
        }
        self.is_refusing = false;
        let mut counts = self.availability.lock_counts();
        counts.refusing_count -= 1;
        if let Some(time) = self.next_probe_at.take() {
            counts.probe_times.remove(&(time, self.endpoint_id));
        }
    }
}

impl Drop for AvailabilityEntry {
    fn drop(&mut self) {
        self.clear_refusing();
        self.availability.lock_counts().endpoint_count -= 1;
    }
}
