//! A circuit in a keyed layer's map, and the test of whether it may be evicted.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::circuit::{Circuit, Permit};
use crate::error::CircuitOpen;
use crate::machine::AdmissionMode;
use crate::telemetry::{MemberKey, Reason, State};

/// A circuit that is not closed may be evicted once it has not been accessed for this long.
const OPEN_CIRCUIT_IDLE_TIMEOUT: Duration = Duration::from_mins(5);

pub(super) struct Member {
    pub(super) circuit: Circuit,
    is_initialized: AtomicBool,
    /// Set by each hit and cleared by the eviction scan, so that a hit reads no clock.
    is_referenced: AtomicBool,
}

impl Member {
    /// Runs no hook and no listener, so the caller may hold a lock.
    pub(super) fn new(parent: &Circuit, key: Option<MemberKey>) -> Self {
        Self {
            circuit: parent.register_member(|_| key),
            is_initialized: AtomicBool::new(false),
            is_referenced: AtomicBool::new(false),
        }
    }

    /// Concurrent first callers each run the hooks. Waiting for one of them would deadlock a listener
    /// that uses the same key.
    #[inline]
    pub(super) fn ensure_initialized(&self) -> &Circuit {
        if !self.is_initialized.load(Acquire) {
            self.circuit.initialize_member();
            self.is_initialized.store(true, Release);
        }
        &self.circuit
    }

    #[inline(always)]
    pub(super) fn admit_call(&self) -> Result<Permit, CircuitOpen> {
        self.ensure_initialized()
            .admit_call(AdmissionMode::FailFast)
    }

    #[inline]
    pub(super) fn mark_referenced(&self) {
        // A redundant store would evict the line from other cores' caches.
        if !self.is_referenced.load(Relaxed) {
            self.is_referenced.store(true, Relaxed);
        }
    }

    /// Returns whether the member had a hit since the last call.
    pub(super) fn take_referenced(&self) -> bool {
        self.is_referenced.swap(false, Relaxed)
    }

    /// Whether eviction would lose state that is still needed after `idle_duration` without a hit.
    pub(super) fn is_pinned(&self, parent: &Circuit, idle_duration: Duration) -> bool {
        if self.circuit.count_in_flight() > 0 || self.circuit.has_own_settings() {
            return true;
        }
        match read_status(&self.circuit) {
            // A new member would inherit the parent's forced state again.
            status @ (_, Reason::Forced) => status != read_status(parent),
            (state, _) => state != State::Closed && idle_duration < OPEN_CIRCUIT_IDLE_TIMEOUT,
        }
    }
}

/// Runs no listener.
pub(super) fn read_status(circuit: &Circuit) -> (State, Reason) {
    circuit.read_machine(|machine| (machine.get_state(), machine.get_reason()))
}
