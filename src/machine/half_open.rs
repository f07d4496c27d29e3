//! The probe slots of a half-open circuit.

use std::time::Duration;

use super::burst::Bursts;
use super::mode::WaiterId;
use super::probe_policy::{ProbePolicy, ProbeResults};
use crate::time::Timestamp;

/// After this long without demand, the outage says nothing about the backend's present state.
const EVIDENCE_EXPIRY: Duration = Duration::from_mins(1);
const MAX_QUICK_FAILURE_LATENCY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SlotHolder {
    /// With its sequence number.
    Probe(u64),
    Lease(WaiterId),
}

pub(super) struct HalfOpenState {
    pub(super) policy: ProbePolicy,
    pub(super) results: ProbeResults,
    pub(super) bursts: Bursts,
    pub(super) last_failure_latency: Duration,
    /// The probes before this one have been checked for a stall.
    pub(super) stall_cursor: u64,
    /// Each with the time at which it expires.
    slots: Vec<(SlotHolder, Timestamp)>,
    /// Probes whose response has begun, each with the time at which it counts as a success.
    pending_streams: Vec<(u64, Timestamp)>,
    /// Slots added because one call needs several: the circuit occurs more than once in its stack.
    reentrant_slot_count: usize,
    last_demand_at: Timestamp,
}

impl HalfOpenState {
    pub(super) fn new(policy: ProbePolicy, last_failure_latency: Duration, now: Timestamp) -> Self {
        Self {
            policy,
            results: ProbeResults::default(),
            bursts: Bursts::new(now),
            last_failure_latency,
            stall_cursor: 0,
            slots: Vec::new(),
            pending_streams: Vec::new(),
            reentrant_slot_count: 0,
            last_demand_at: now,
        }
    }

    pub(super) fn start_round(&mut self, first_sequence: u64, now: Timestamp) {
        self.slots.clear();
        self.pending_streams.clear();
        self.results.start_round();
        self.bursts.start_round(now);
        self.reentrant_slot_count = 0;
        self.stall_cursor = first_sequence;
        self.last_demand_at = now;
    }

    /// Frees the slots that have expired, and counts the streams that have lasted.
    pub(super) fn expire_deadlines(&mut self, now: Timestamp) {
        self.bursts.expire_burst(now);
        // A probe that outlasts the failures may be a long poll, which must not exclude quick calls.
        let is_failure_quick = self.last_failure_latency < MAX_QUICK_FAILURE_LATENCY;
        for (holder, _) in self.slots.extract_if(.., |(_, end)| *end <= now) {
            if is_failure_quick && matches!(holder, SlotHolder::Probe(_)) {
                self.bursts.schedule_after_denial();
            }
        }
        for (sequence, _) in self.pending_streams.extract_if(.., |(_, end)| *end <= now) {
            remove_entry(&mut self.slots, SlotHolder::Probe(sequence));
            self.results.record_success();
        }
    }

    /// After an idle period, admits every call until one fails or `stall_duration` passes.
    pub(super) fn expire_evidence(&mut self, stall_duration: Duration, now: Timestamp) {
        if self.policy == ProbePolicy::RateLimited && now >= self.last_demand_at + EVIDENCE_EXPIRY {
            self.bursts.schedule_unlimited_burst(stall_duration);
        }
    }

    /// Whether a caller that may hold the lease `waiter_id` can probe.
    pub(super) fn has_capacity(&self, waiter_id: Option<WaiterId>) -> bool {
        (self.policy.is_adaptive() && self.bursts.is_active())
            || self.has_free_slot()
            || waiter_id.is_some_and(|id| self.has_lease(id))
    }

    /// When time alone may next free a slot.
    pub(super) fn find_next_deadline(&self) -> Option<Timestamp> {
        let stream_deadlines = self.pending_streams.iter().map(|stream| stream.1);
        stream_deadlines
            .chain(self.slots.iter().map(|slot| slot.1))
            .min()
    }

    pub(super) fn record_denial(&mut self, now: Timestamp) {
        self.bursts.record_denial();
        self.last_demand_at = now;
    }

    /// Returns whether the lease is new. A holder keeps its first deadline, or one that only ever
    /// polled could keep a slot indefinitely.
    pub(super) fn acquire_lease(
        &mut self,
        id: WaiterId,
        expires_at: Timestamp,
        now: Timestamp,
    ) -> bool {
        let is_new = !self.has_lease(id);
        if is_new {
            self.bursts.record_admission(now);
            self.slots.push((SlotHolder::Lease(id), expires_at));
        }
        is_new
    }

    pub(super) fn acquire_slot(
        &mut self,
        sequence: u64,
        lease: Option<WaiterId>,
        expires_at: Timestamp,
        now: Timestamp,
    ) {
        self.last_demand_at = now;
        if !lease.is_some_and(|id| self.release_slot(SlotHolder::Lease(id))) {
            self.bursts.record_admission(now);
        }
        if !self.policy.is_adaptive() || self.has_free_slot() {
            self.slots.push((SlotHolder::Probe(sequence), expires_at));
        }
    }

    /// Returns whether `holder` had one.
    pub(super) fn release_slot(&mut self, holder: SlotHolder) -> bool {
        remove_entry(&mut self.slots, holder)
    }

    pub(super) fn add_reentrant_slot(&mut self) {
        self.reentrant_slot_count += 1;
    }

    pub(super) fn schedule_stream_success(&mut self, sequence: u64, success_at: Timestamp) {
        self.pending_streams.push((sequence, success_at));
    }

    /// Returns whether the stream had yet to count as a success.
    pub(super) fn remove_pending_stream(&mut self, sequence: u64) -> bool {
        remove_entry(&mut self.pending_streams, sequence)
    }

    fn has_lease(&self, id: WaiterId) -> bool {
        self.slots
            .iter()
            .any(|slot| slot.0 == SlotHolder::Lease(id))
    }

    fn has_free_slot(&self) -> bool {
        self.slots.len()
            < self
                .results
                .compute_slot_count(self.policy)
                .saturating_add(self.reentrant_slot_count)
    }
}

fn remove_entry<K: PartialEq>(entries: &mut Vec<(K, Timestamp)>, key: K) -> bool {
    entries.extract_if(.., |entry| entry.0 == key).count() > 0
}
