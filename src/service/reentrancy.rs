//! Detects a circuit that occurs twice in one stack.
//!
//! While half-open, the outer breaker takes the probe slot and the inner one finds none. What the
//! outer one then sees may be a handler's 500, a fallback's response or a hang, none of which says
//! anything about the backend. So the inner one leaves a record on the thread that polls both, and
//! the outer one adds a slot. A refusal that arrives from another task serves as that record.

use std::cell::Cell;
use std::hint;

use crate::circuit::Permit;
use crate::error::CircuitId;

thread_local! {
    /// How many times a caller on this thread has competed for a slot, and on which circuit last.
    static LAST_CONTENTION: Cell<(u64, CircuitId)> = const { Cell::new((0, CircuitId(0))) };
}

/// Records that the circuit has refused a caller, made it wait, or leased it a probe slot.
#[inline]
pub(super) fn record_contention(circuit_id: CircuitId) {
    LAST_CONTENTION.set((LAST_CONTENTION.get().0 + 1, circuit_id));
}

/// Created before code of the inner service runs, and consulted after it.
#[derive(Clone, Copy)]
pub(super) struct ReentrancyDetector(u64);

impl ReentrancyDetector {
    #[inline]
    pub(super) fn new() -> Self {
        Self(LAST_CONTENTION.get().0)
    }

    /// The circuit on which the inner service has contended meanwhile, if any.
    #[inline]
    pub(super) fn find_contention(self) -> Option<CircuitId> {
        let (count, circuit_id) = LAST_CONTENTION.get();
        (count != self.0).then_some(circuit_id)
    }

    /// Ends the call if its own circuit has denied it meanwhile.
    #[inline]
    pub(super) fn check_permit(self, permit: &mut Permit) {
        if let Some(circuit_id) = self.find_contention() {
            hint::cold_path();
            permit.complete_if_reentrant(circuit_id);
        }
    }
}
