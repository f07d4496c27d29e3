//! An admitted call, which reports its completion to the circuit exactly once.

use std::mem::{DropGuard, ManuallyDrop};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, hint, thread};

use super::counters::{CounterKind, Stripe};
use super::shared::Shared;
use crate::error::{CircuitId, CircuitOpen};
use crate::latency::ResponseProgress;
use crate::machine::CallId;
use crate::outcome::{CallerLocation, Completion, Failure, FailureKind, Outcome};
use crate::telemetry::{KeyKind, TotalKind};

/// Permission to make one call. [`record`](Self::record) its outcome.
///
/// A permit that is dropped counts as a [dropped call](crate::DroppedCalls), or as a failure if its
/// thread is panicking. So `permit` followed by `query().await?` records errors as dropped calls:
/// prefer [`Circuit::run_future`](crate::Circuit::run_future).
///
/// A result counts only if the circuit has not changed state since the permit was issued.
#[must_use = "a permit that is dropped counts as a dropped call"]
#[repr(C)]
pub struct Permit {
    // Three plain words. With an enum, a narrow field or adjacent pointers, each move of a future is
    // a wide load after narrow stores, which stalls the processor for longer than the rest takes.
    /// Present for an untimed call.
    stripe: Option<&'static Stripe<Shared>>,
    /// The flags below, and above them a timed call's sequence number or any other's generation.
    bits: u64,
    /// Present for a timed call. Completing the call always takes it, and without its destructor the
    /// permit's is small enough to inline.
    circuit: ManuallyDrop<Option<Arc<Shared>>>,
}

const IS_PROBE: u64 = 1;
const IS_STREAMING: u64 = 1 << 1;
/// A future or body holds the permit, and a panic of its owner says nothing about the backend.
const IGNORES_PANIC: u64 = 1 << 2;
const HAS_REMOTE_CALLER: u64 = 1 << 3;
const ID_SHIFT: u32 = 4;

impl Permit {
    #[inline]
    pub(super) fn new(
        stripe: Option<&'static Stripe<Shared>>,
        circuit: Option<Arc<Shared>>,
        id: u64,
        is_probe: bool,
    ) -> Self {
        let bits = id << ID_SHIFT | (IS_PROBE * u64::from(is_probe));
        Self {
            stripe,
            circuit: ManuallyDrop::new(circuit),
            bits,
        }
    }

    #[inline]
    pub(crate) fn new_untracked() -> Self {
        Self::new(None, None, 0, false)
    }

    /// Reports how the call ended.
    #[inline(always)]
    pub fn record(self, outcome: Outcome) {
        // Nothing is left to drop, which the compiler cannot see.
        ManuallyDrop::new(self).complete_call(outcome);
    }

    /// Reports a failure with which the backend requested a pause. If the circuit opens or is open,
    /// its wait is at least `wait`, up to [`max_retry_after`](crate::Settings::max_retry_after).
    pub fn record_retry_after(self, wait: Duration) {
        self.record_failure(Failure {
            retry_after: wait,
            ..Failure::default()
        });
    }

    /// Reports that a streamed response has begun to arrive, with its outcome still to come.
    ///
    /// The call can no longer become slow or stall, and dropping it counts as a success. A probe
    /// counts as a success if it is still running a second later, or later still if the streams
    /// that opened the circuit lasted longer.
    #[inline]
    pub fn mark_delivering(&mut self) {
        self.record_progress(ResponseProgress::Streaming);
    }

    #[inline]
    pub(crate) fn record_failure(self, failure: Failure) {
        ManuallyDrop::new(self).complete_call(Completion::Failure(failure));
    }

    /// Reports that a breaker further down refused the call, which says nothing about the backend.
    pub(crate) fn record_refusal(mut self, refusal: &CircuitOpen) {
        self.complete_if_reentrant(refusal.circuit_id);
        self.complete_call(Completion::Ignored);
    }

    /// Ends a probe that its own circuit, `circuit_id`, refused further down the stack.
    pub(crate) fn complete_if_reentrant(&mut self, circuit_id: CircuitId) {
        if self.is_probe()
            && self
                .circuit
                .as_ref()
                .is_some_and(|shared| shared.get_id() == circuit_id)
        {
            self.complete_call(Completion::ReentrantRefusal);
        }
    }

    #[inline]
    pub(crate) fn record_progress(&mut self, progress: ResponseProgress) {
        self.bits |= IS_STREAMING * u64::from(progress == ResponseProgress::Streaming);
        if let Some(shared) = &*self.circuit {
            record_timed_progress(shared, self.bits >> ID_SHIFT, progress);
        }
    }

    /// Prepares the permit to be held by a future or a body.
    #[inline]
    pub(crate) fn ignore_owner_panics(&mut self) {
        self.bits |= IGNORES_PANIC;
    }

    #[inline]
    pub(crate) fn set_caller_location(&mut self, caller: CallerLocation) {
        self.bits |= HAS_REMOTE_CALLER * u64::from(caller == CallerLocation::Remote);
    }

    /// Moves the call into a new permit for a classifier, and leaves this one untracked.
    #[inline]
    pub(crate) fn take_permit(&mut self) -> Self {
        Self {
            stripe: self.stripe.take(),
            circuit: ManuallyDrop::new(self.circuit.take()),
            bits: self.bits & !IGNORES_PANIC,
        }
    }

    /// Runs code of the inner service. If that panics, the call has failed.
    #[inline(always)]
    pub(crate) fn run_with_panic_guard<R>(&mut self, run_inner: impl FnOnce() -> R) -> R {
        let guard = DropGuard::new(self, |permit| {
            permit.complete_call(Completion::Failure(FailureKind::Panic.into()))
        });
        let result = run_inner();
        DropGuard::dismiss(guard);
        result
    }

    #[inline]
    pub(crate) fn is_probe(&self) -> bool {
        self.bits & IS_PROBE != 0
    }

    #[inline]
    pub(crate) fn is_timed(&self) -> bool {
        self.circuit.is_some()
    }

    /// The [key](crate::Circuit::key) of the permit's circuit, if it is one of `per_host()`.
    #[cfg_attr(not(feature = "reqwest"), allow(dead_code))]
    pub(crate) fn get_host_key(&self) -> Option<Arc<str>> {
        let shared = Option::clone(&self.circuit).or_else(|| self.stripe?.upgrade_circuit())?;
        let key = shared.observer.get_key()?;
        (key.kind == KeyKind::Host).then(|| key.text.clone())
    }

    #[inline(always)]
    pub(crate) fn complete_call(&mut self, completion: impl Into<Completion> + Copy) {
        if !self.try_count_completion(completion) {
            hint::cold_path();
            complete_call_slow(
                self.stripe.take(),
                self.circuit.take(),
                self.bits >> ID_SHIFT,
                completion.into(),
            );
        }
    }

    /// Ends the call and returns `true` if the circuit needs nothing but a count of `completion`.
    #[inline(always)]
    pub(crate) fn try_count_completion(
        &mut self,
        completion: impl Into<Completion> + Copy,
    ) -> bool {
        let generation = (self.bits >> ID_SHIFT) as u32;
        if let Some(stripe) = self.stripe
            && let state = stripe.load_fast_path_state()
            && !state.has_metrics()
            && state.can_skip(generation, &completion.into())
        {
            stripe.increment_counter(CounterKind::Total(TotalKind::from(&completion.into())));
            self.stripe = None;
            return true;
        }
        false
    }

    #[cold]
    fn complete_dropped_call(&mut self) {
        self.complete_call(if self.bits & IGNORES_PANIC == 0 && thread::panicking() {
            Completion::Failure(FailureKind::Panic.into())
        } else if self.bits & IS_STREAMING != 0 {
            Completion::Success
        } else if self.bits & HAS_REMOTE_CALLER != 0 {
            Completion::Dropped(CallerLocation::Remote)
        } else {
            Completion::Dropped(CallerLocation::Local)
        });
    }
}

#[inline(never)]
fn record_timed_progress(shared: &Arc<Shared>, sequence: u64, progress: ResponseProgress) {
    shared.run_step(|state| state.machine.record_progress(sequence, progress));
}

fn complete_call_slow(
    stripe: Option<&Stripe<Shared>>,
    mut circuit: Option<Arc<Shared>>,
    id: u64,
    completion: Completion,
) {
    let mut call = CallId::Timed { sequence: id };
    if let Some(stripe) = stripe {
        let (state, generation) = (stripe.load_fast_path_state(), id as u32);
        let is_success =
            matches!(completion, Completion::Success) && state.get_generation() == generation;
        if state.can_skip(generation, &completion) || (is_success && stripe.is_skipping_successes())
        {
            return stripe.count_call(TotalKind::from(&completion), state);
        }
        // Once the call is counted, the stripe may be recycled for another circuit.
        circuit = stripe.upgrade_circuit();
        stripe.increment_counter(CounterKind::Reported);
        call = CallId::Untimed { generation };
    }
    if let Some(shared) = circuit {
        shared.run_step(|state| state.machine.complete_call(call, completion));
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        if self.stripe.is_some() || self.circuit.is_some() {
            self.complete_dropped_call();
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("is_probe", &self.is_probe())
            .finish_non_exhaustive()
    }
}
