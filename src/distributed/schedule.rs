//! One replica's estimate of how often the fleet should probe during an outage.

use std::time::Duration;

use crate::time::Timestamp;

const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(250);
pub(super) const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// The typical time from the first failure until a replica reads the outage.
const DETECTION_DELAY: Duration = Duration::from_secs(2);
/// Calls a second assumed for waiting callers, which cause no refusals to count.
const WAITER_CALL_RATE: f64 = 4.0;
/// Probes at an interval `w` waste `age / w` calls. A lease is used at its holder's next call, so
/// probes arrive at random, and late recovery wastes up to `rate * w` calls.
const PROBE_INTERVAL_SCALE: f64 = 1.5;

/// The number of live replicas of one circuit name, and how many of them declare an outage.
#[derive(Clone, Copy)]
pub(super) struct FleetSize {
    pub(super) replica_count: u32,
    pub(super) quorum: u32,
}

impl FleetSize {
    pub(super) fn new(replica_count: u32, configured_quorum: Option<u32>) -> Self {
        let majority = replica_count / 2 + 1;
        // Two replicas that both fail open no other, and can take turns to probe.
        let min_quorum = if replica_count == 2 { 2 } else { 3 };
        Self {
            replica_count: replica_count.max(1),
            quorum: configured_quorum.unwrap_or(majority.max(min_quorum)),
        }
    }
}

pub(super) struct ProbeSchedule {
    started_at: Timestamp,
    initial_call_count: u64,
    call_count: u64,
    has_waiters: bool,
    /// Whether a caller has been refused since the last lease request.
    has_new_calls: bool,
    next_lease_at: Timestamp,
}

impl ProbeSchedule {
    pub(super) fn new(call_count: u64, now: Timestamp) -> Self {
        Self {
            started_at: now,
            initial_call_count: call_count,
            call_count,
            has_waiters: false,
            has_new_calls: false,
            next_lease_at: now,
        }
    }

    pub(super) fn record_demand(&mut self, call_count: u64, has_waiters: bool) {
        self.has_new_calls |= call_count > self.call_count;
        self.call_count = call_count;
        self.has_waiters = has_waiters;
    }

    /// Assumes that every replica has the call rate of this one.
    pub(super) fn compute_probe_interval(&self, fleet: FleetSize, now: Timestamp) -> Duration {
        let elapsed = (now - self.started_at).max(MIN_PROBE_INTERVAL);
        let call_count = self.call_count.saturating_sub(self.initial_call_count);
        let mut call_rate = call_count.max(1) as f64 / elapsed.as_secs_f64();
        if self.has_waiters {
            call_rate = call_rate.max(WAITER_CALL_RATE);
        }
        let age = (elapsed + DETECTION_DELAY).as_secs_f64();
        let fleet_call_rate = call_rate * f64::from(fleet.replica_count);
        let seconds = PROBE_INTERVAL_SCALE * (age / fleet_call_rate).sqrt();
        Duration::from_secs_f64(seconds.min(MAX_PROBE_INTERVAL.as_secs_f64()))
            .max(MIN_PROBE_INTERVAL)
    }

    /// Whether to request the lease now. A replica without callers would hold it and not probe.
    pub(super) fn take_lease_demand(&mut self, now: Timestamp) -> bool {
        let has_demand = std::mem::take(&mut self.has_new_calls) || self.has_waiters;
        has_demand && now >= self.next_lease_at
    }

    /// Defers the next request until a quorum could have probed, so that broken replicas cannot
    /// keep the lease from the healthy ones.
    pub(super) fn record_lease(&mut self, ttl: Duration, fleet: FleetSize, now: Timestamp) {
        let turn_count = fleet.quorum.min(fleet.replica_count);
        self.next_lease_at = now + ttl * turn_count;
    }
}
