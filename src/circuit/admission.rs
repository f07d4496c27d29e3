//! Admits a call, without the lock where it can.

use std::hint;
use std::sync::Arc;
use std::time::Duration;

use super::Circuit;
use super::counters::CounterKind;
use super::permit::Permit;
use crate::error::CircuitOpen;
use crate::machine::{Admission, AdmissionMode, FastPathState};
use crate::telemetry::{Reason, TotalKind};

impl Circuit {
    /// Requests permission for one call.
    ///
    /// # Errors
    ///
    /// If the circuit refuses it.
    #[inline(always)]
    pub fn try_acquire(&self) -> Result<Permit, CircuitOpen> {
        self.admit_call(AdmissionMode::FailFast)
    }

    /// `false` guarantees that a call would pass now.
    #[inline]
    pub(crate) fn may_refuse(&self) -> bool {
        self.shared.load_fast_path_state().may_refuse()
    }

    // A permit that is returned through memory stalls the processor for longer than the rest takes.
    #[inline(always)]
    pub(crate) fn admit_call(&self, mode: AdmissionMode) -> Result<Permit, CircuitOpen> {
        let shared = &*self.shared;
        let state = shared.load_fast_path_state();
        if let Some(counters) = shared.counters.get()
            && let Some(stripe) = counters.try_admit(state.get_sampling_level())
        {
            return Ok(Permit::new(
                Some(stripe),
                None,
                state.get_generation().into(),
                false,
            ));
        }
        hint::cold_path();
        let (sequence, is_probe) = match self.admit_timed_call(state, mode) {
            Admission::Call(sequence) => (sequence, false),
            Admission::Probe(sequence) => (sequence, true),
            Admission::Untracked => return Ok(Permit::new_untracked()),
            Admission::Refused {
                reason,
                retry_after,
            } => return Err(self.build_open_error(reason, retry_after)),
        };
        Ok(Permit::new(
            None,
            Some(Arc::clone(shared)),
            sequence,
            is_probe,
        ))
    }

    /// Returns the rest of the wait, if the circuit is open and can say so without its lock.
    #[inline]
    pub(super) fn deny_without_lock(
        &self,
        state: FastPathState,
        mode: AdmissionMode,
    ) -> Option<Duration> {
        let counters = self.shared.counters.get().filter(|_| state.is_open())?;
        let remaining = counters.header.open_until.load_remaining()?;
        if mode != AdmissionMode::FailFastAfterYield {
            counters
                .select_stripe()
                .increment_counter(CounterKind::Demand);
        }
        Some(remaining)
    }

    /// Counts a refusal that was decided outside this circuit.
    #[cfg_attr(not(feature = "pool"), allow(dead_code))]
    pub(crate) fn refuse_call(&self, reason: Reason, retry_after: Option<Duration>) -> CircuitOpen {
        self.shared.run_step(|state| state.machine.record_refusal());
        self.build_open_error(reason, retry_after)
    }

    #[inline]
    pub(crate) fn build_open_error(
        &self,
        reason: Reason,
        retry_after: Option<Duration>,
    ) -> CircuitOpen {
        CircuitOpen {
            circuit_id: self.get_id(),
            identity: self.shared.observer.get_identity().cloned(),
            reason,
            retry_after,
            earlier_attempts: 0,
            source: None,
        }
    }

    /// Why the circuit does not admit every call.
    pub(crate) fn get_refusal_reason(&self) -> Reason {
        self.shared.load_fast_path_state().get_reason()
    }

    #[inline(never)]
    fn admit_timed_call(&self, state: FastPathState, mode: AdmissionMode) -> Admission {
        if let Some((remaining, counters)) = self
            .deny_without_lock(state, mode)
            .zip(self.shared.counters.get())
        {
            counters
                .select_stripe()
                .count_call(TotalKind::Refused, state);
            return Admission::Refused {
                reason: state.get_reason(),
                retry_after: Some(remaining),
            };
        }
        self.shared.run_step(|state| state.machine.admit_call(mode))
    }
}
